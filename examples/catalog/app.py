"""A voice app that can run 52 tools."""

THINGS = "alarm contact email event list message note photo playlist reminder route task timer".split()  # noqa: SIM905
VERBS = ["find", "read", "create", "delete"]


def handler(verb, thing):
    def run(parameters) -> dict:
        return {"did": verb, "to": thing, **parameters}

    return run


HANDLERS = {f"{verb}_{thing}": handler(verb, thing) for thing in THINGS for verb in VERBS}
