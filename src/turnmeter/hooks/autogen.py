def hook(module):
    pass
