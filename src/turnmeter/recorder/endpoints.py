"""What replies have shown of each endpoint: whether it is a model's, and which model a deployment's name stands for."""

from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from turnmeter.events.calls import Call
from turnmeter.recorder.recent import Recent
from turnmeter.wire.evidence import Evidence, confirms
from turnmeter.wire.reply import Reply

DOUBTED_REPLY_BYTES = 8 * 2**20  # no more is held of a reply that may be no model's
_MOST_FAILURES, _MOST_FAILED_CHARS = 256, 8 * 2**20

Endpoint = tuple[str | None, str]  # a host and a path


class Doubt(Struct, gc=False, eq=False):
    """Of a request that only its reply can show to be a call."""

    endpoint: Endpoint
    evidence: Evidence
    admit: Callable[[Any], None] | None  # takes the attempt; None if it was likely enough to be counted at once
    chars: int = 0  # that `admit` keeps in memory


class Endpoints:
    def __init__(self) -> None:
        self.is_model: Recent[Endpoint, bool] = Recent(1024)
        self.served: Recent[tuple[str | None, str | None], str] = Recent(256)  # by host and the name asked for
        self.failures: deque[tuple[Doubt, Callable[[], None]]] = deque(maxlen=_MOST_FAILURES)

    def clear(self) -> None:
        for known in (self.is_model, self.served, self.failures):
            known.clear()

    def hold(self, doubt: Doubt, record: Callable[[], None]) -> None:
        """Keep a failure that says nothing either way in memory, in case its endpoint proves to be a model's."""
        self.failures.append((doubt, record))
        while sum(each.chars for each, _ in self.failures) > _MOST_FAILED_CHARS:
            self.failures.popleft()

    def proven_failures(self) -> list[Callable[[], None]]:
        """Takes those that have turned out to be calls, oldest first."""
        proven = [each for each in self.failures if self.is_model.get(each[0].endpoint)]
        for each in proven:
            self.failures.remove(each)
        return [record for _, record in proven]

    def resolve(self, doubt: Doubt, call: Call, reply: Reply) -> bool:
        """Whether it was a call. If so, later ones need not wait for their replies."""
        if confirms(doubt.evidence, call.status, reply, call.stream):
            self.is_model[doubt.endpoint] = True
            return True
        if doubt.admit:
            return False
        # A failure says nothing either way. A success that is no answer is some other service's.
        if 200 < (call.status or 0) < 300 or call.error_type == "invalid_response":
            self.is_model[doubt.endpoint] = False
            return False
        return True
