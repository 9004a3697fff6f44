def hook(module):
    pass


def hook_fastmcp(module):
    pass
