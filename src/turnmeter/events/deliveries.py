from turnmeter.events.base import Event

EVENT_TYPES: tuple[type[Event], ...] = ()
