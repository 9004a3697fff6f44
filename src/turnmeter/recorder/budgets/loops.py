"""Whether the running code may block."""

import sys
from contextlib import suppress
from typing import Any


def this_event_loop() -> Any:
    """The module asyncio or trio, if its loop is running on this thread."""
    asyncio = sys.modules.get("asyncio")
    with suppress(AttributeError, RuntimeError):  # still being imported, or not running
        if asyncio and asyncio._get_running_loop():
            return asyncio
        if trio := sys.modules.get("trio"):
            trio.lowlevel.current_trio_token()
        return trio
    return None
