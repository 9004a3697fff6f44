"""Whether the running code may block."""

import sys
from typing import Any


def this_event_loop() -> Any:
    """The module asyncio or trio, if its loop is running on this thread."""
    for name, running in (("asyncio", "get_running_loop"), ("trio.lowlevel", "current_trio_token")):
        try:
            getattr(sys.modules[name], running)()
        except (KeyError, AttributeError, RuntimeError):
            continue
        return sys.modules[name.partition(".")[0]]
    return None
