"""Tells the program's own code on the stack from that of its libraries."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType


@lru_cache(maxsize=4096)
def _is_application(module: str, file: str) -> bool:
    package = module.partition(".")[0]
    return package != "turnmeter" and package not in sys.stdlib_module_names and "-packages" not in file


def is_application(frame: FrameType) -> bool:
    return _is_application(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


def stack() -> Iterator[FrameType]:
    """From the innermost frame out."""
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def library_entry() -> FrameType | None:
    """The frame through which the program's code last called into a library. It lasts as long as that call."""
    entry = None
    for frame in stack():
        if is_application(frame):
            return entry
        entry = frame
    return None
