"""Messages between agents: who sent what to whom, what became of it, and what it cost to read."""

from typing import Annotated, Literal

from turnmeter.events.base import Event, TurnEvent, asks

State = Literal["pending", "unknown", "dropped", "partial", "shown"]  # a later one overrules an earlier one


class Delivery(TurnEvent, kw_only=True, tag="delivery"):
    """One message on its way to one recipient. It starts at 0 if it comes from a log with no times."""

    delivery_id: Annotated[str, asks("Which delivery do later facts refer to?")]
    team: Annotated[str, asks("Which team was it sent in?")]
    conversation_id: Annotated[str | None, asks("Which of the team's conversations does its round belong to?")] = None
    round: Annotated[int | None, asks("In which round was it sent?")] = None
    message_id: Annotated[str, asks("Which deliveries are copies of one message?")] = ""
    sender: Annotated[str, asks("Who sent it?")]
    recipient: Annotated[str, asks("Who was it for?")]
    kind: Annotated[str, asks("Does the sender wait? Only a request blocks.")] = "notice"
    chars: Annotated[int | None, asks("How long was it?")] = None
    state: Annotated[State, asks("What was known of it when this was written?")] = "pending"
    answers_recorded: Annotated[bool, asks("If no answer is recorded, is the request still open?")] = False
    answered_at: Annotated[float | None, asks("When was it answered, according to an imported log?")] = None


class DeliveryUpdate(Event, kw_only=True, tag="delivery_update"):
    """What became of a delivery. Any process may write it."""

    delivery_id: Annotated[str, asks("Which delivery is it about?")]
    state: Annotated[
        Literal["unknown", "dropped", "partial", "shown", "answered"], asks("Did it reach the prompt, or get answered?")
    ]
    batch: Annotated[int | None, asks("Which deliveries competed for the same turn of the recipient?")] = None


class Appearance(TurnEvent, kw_only=True, tag="appearance"):
    """One sender's messages in one answered call of their recipient, which is the event's agent."""

    call_event_id: Annotated[str, asks("Which call's prices apply?")]
    team: Annotated[str, asks("Which team were they sent in?")]
    sender: Annotated[str, asks("Who sent them?")]
    count: Annotated[int, asks("How many of the sender's messages did the prompt hold?")] = 1
    tokens: Annotated[float | None, asks("What is their share of the call's input, by size?")] = None
    cached_tokens: Annotated[float, asks("How much of that lay in the prefix that came from the cache?")] = 0


EVENT_TYPES: tuple[type[Event], ...] = (Delivery, DeliveryUpdate, Appearance)
