"""The record types, which are the file format. Each field states the question that it answers."""

from turnmeter.events import deliveries, hops
from turnmeter.events.base import Event
from turnmeter.events.calls import Amendment, Call, Catalog
from turnmeter.events.turns import Breach, Gap, Rejection, ToolRun, Turn
from turnmeter.events.voice import VoiceLatency

EVENT_TYPES: tuple[type[Event], ...] = (
    *(Call, Amendment, Catalog, Turn, ToolRun, Rejection, Breach, Gap, VoiceLatency),
    *hops.EVENT_TYPES,
    *deliveries.EVENT_TYPES,
)
