"""`turnmeter.Mailbox`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from turnmeter import hooks
from turnmeter.api.turn import turn
from turnmeter.events.deliveries import DeliveryUpdate
from turnmeter.recorder.clock import timestamp
from turnmeter.recorder.context import current_scope
from turnmeter.recorder.live import recorder, writer
from turnmeter.recorder.mail.inbox_checks import taking_turn
from turnmeter.recorder.mail.inboxes import Inbox, Message, delivery_id
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.mail.texts import Fingerprint
from turnmeter.recorder.process import new_id
from turnmeter.recorder.recent import Recent

_MAX_AGENTS = 1024


class Mailbox:
    """Measures a team's own mailbox. It carries no messages: tell it what yours does.

    Processes that share a team each make a `Mailbox` of the same name, and pass a message's id along with it.
    """

    def __init__(self, team: str = "team") -> None:
        self._team = agent_name(team)
        self._inboxes: Recent[str, Inbox] = Recent(_MAX_AGENTS)

    def __reduce__(self) -> tuple[type["Mailbox"], tuple[str]]:
        """Fingerprints mean nothing in another process, so a copy starts empty."""
        return Mailbox, (self._team,)

    def sent(
        self,
        sender: str,
        recipients: str | Iterable[str],
        text: str,
        *,
        kind: Literal["notice", "request"] = "notice",
        round: int | None = None,
    ) -> str:
        """Record a message, and return its id. The sender of a request waits until it is `answered`."""
        if kind not in ("notice", "request"):
            raise ValueError("kind must be 'notice' or 'request'")
        if not isinstance(round, int | None):
            raise TypeError("round must be a whole number")
        message_id = new_id()
        if hooks.ensure_recording():
            message, scope = _message(message_id, sender, text)._replace(kind=kind, round=round), current_scope()
            for recipient in dict.fromkeys([recipients] if isinstance(recipients, str) else recipients):
                self._inbox(recipient).deliver(message, scope)
        return message_id

    def received(self, message_id: str, sender: str, recipient: str, text: str) -> None:
        """Look for a message that another process sent. Call it for each one that arrives, before any cap."""
        if hooks.ensure_recording():
            inbox = self._inbox(recipient)
            inbox.expect(_message(message_id, sender, text))
            if inbox.batch:
                inbox.offer_waiting()

    @contextmanager
    def turn(self, agent: str, **options: Any) -> Iterator[turn]:
        """The agent's turn, with the options of `turnmeter.turn`.

        Each message that awaits the agent is shown if a model call made in here holds it, and dropped if none does.
        """
        inbox = self._inbox(agent)
        with turn(**{"name": self._team, "agent": inbox.agent, **options}) as opened:
            if writer.recording and (scope := current_scope()):
                with taking_turn(inbox, scope.turn):
                    yield opened
            else:
                yield opened

    def shown(self, message_id: str, recipient: str) -> None:
        """Say that the recipient saw a message, where its prompt is out of sight or holds only a summary."""
        self._update(message_id, recipient, "shown")

    def dropped(self, message_id: str, recipient: str) -> None:
        """Say that a message was discarded before its recipient saw it."""
        self._update(message_id, recipient, "dropped")

    def answered(self, message_id: str, recipient: str) -> None:
        """The recipient has answered a request, and its sender waits no longer."""
        self._update(message_id, recipient, "answered")

    def _update(self, message_id: str, recipient: str, state: Literal["shown", "dropped", "answered"]) -> None:
        if hooks.ensure_recording():
            inbox = self._inbox(recipient)
            delivery = delivery_id(message_id, inbox.agent)
            writer.write(DeliveryUpdate(started_at=timestamp(), delivery_id=delivery, state=state, batch=inbox.batch))

    def _inbox(self, agent: str) -> Inbox:
        name = agent_name(str(agent))
        with recorder.lock:
            return self._inboxes.use(name, lambda: Inbox(recorder, self._team, name))


def _message(message_id: str, sender: str, text: str) -> Message:
    if not isinstance(text, str):
        raise TypeError("text must be a string: the message as a prompt would hold it")
    fingerprint = Fingerprint(text)
    return Message(message_id, agent_name(str(sender)), fingerprint, as_reply=not fingerprint.is_short)
