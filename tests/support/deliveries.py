"""Deliveries for tests of the reading side."""

import json

from support import turnmeter
from support.events import T0, call, event
from turnmeter.events.calls import Usage
from turnmeter.events.deliveries import Appearance, Delivery, DeliveryUpdate


def delivery(at, message_id, sender, recipient, **fields):
    names = {"message_id": message_id, "sender": sender, "recipient": recipient, "agent": recipient}
    return event(Delivery, at, **{"delivery_id": f"{message_id}-{recipient}", "team": "crew", **names, **fields})


def update(at, delivery_id, state, batch=None):
    return event(DeliveryUpdate, at, delivery_id=delivery_id, state=state, batch=batch)


def sample():
    """Events in which every field of a delivery is set, and matters."""
    usage = Usage(input_tokens=1000, output_tokens=1, cache_read_tokens=500)
    reading = call(-20, turn_id="reading", agent="coder", model="gpt-4o", usage=usage)
    seen = {"call_event_id": reading.event_id, "agent": "coder", "turn_id": "reading", "team": "crew", "sender": "lead"}
    request = {"kind": "request", "answers_recorded": True}
    return [
        reading,
        delivery(-30, "m1", "lead", "coder", round=1, conversation_id="a", chars=40),
        delivery(-30, "m1", "lead", "tester", round=1, conversation_id="a", chars=40, state="dropped"),
        delivery(-29, "m2", "tester", "coder", round=1, conversation_id="b", chars=90, **request),
        delivery(-28, "m3", "coder", "lead", round=2, conversation_id="b", answered_at=T0 - 21, **request),
        delivery(-27, "m4", "lead", "tester", round=2, conversation_id="a"),
        update(-20, "m1-coder", "shown", 1),
        update(-20, "m2-coder", "dropped", 1),
        event(Appearance, -20, count=2, tokens=400.0, cached_tokens=300.0, **seen),
    ]


def tables(*arguments):
    """The rows of each table that a command prints."""
    printed = json.loads(turnmeter(*arguments, "--json").stdout)
    return {name: table["rows"] for name, table in printed["tables"].items()}
