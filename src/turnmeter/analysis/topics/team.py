RULES = ()


def tables(store):
    return ()
