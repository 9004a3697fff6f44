"""What replies have shown of each endpoint: whether it is a model's, and which model a deployment's name stands for."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from turnmeter.events.calls import Call
from turnmeter.recorder.recent import Recent
from turnmeter.wire.evidence import Evidence, confirms
from turnmeter.wire.reply import Reply

DOUBTED_REPLY_BYTES = 8 * 2**20  # no more is held of a reply that may be no model's

Endpoint = tuple[str | None, str]  # a host and a path


class Doubt(Struct, gc=False):
    """Of a request that only its reply can show to be a call."""

    endpoint: Endpoint
    evidence: Evidence
    admit: Callable[[Any], None] | None  # takes the attempt; None if it was likely enough to be counted at once


class Endpoints:
    def __init__(self) -> None:
        self.is_model: Recent[Endpoint, bool] = Recent(1024)
        self.served: Recent[tuple[str | None, str | None], str] = Recent(256)  # by host and the name asked for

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
