"""One call as a log tells of it, in the same terms for every program. It holds text, so it never leaves memory."""

from msgspec import Struct

from turnmeter.wire.reply import Reply
from turnmeter.wire.request import Part


class Run(Struct, gc=False):
    """A tool that a reply asked for."""

    call: Part
    started: float
    ended: float | None = None  # if the log timed it
    result_chars: int | None = None  # if it has answered
    failed: bool = False


class LoggedCall(Struct, gc=False):
    id: str  # the same at every reading, and in every copy of the log
    session: str
    turn: str | None  # names the input that it is the first to answer, if there is one
    heard: list[Part]  # what was added to the context since the last reply
    compacted: bool  # then that is the whole context
    started: float
    ended: float | None
    reply: Reply
    said: list[Part] = []
    runs: list[Run] = []
    summariser: bool = False
    rejects: bool = False  # it asks again, because the last reply was malformed
    copied: bool = False  # from another log, in which it counts
