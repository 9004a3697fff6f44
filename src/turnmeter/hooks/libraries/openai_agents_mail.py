"""Deliveries in the OpenAI Agents SDK. A handoff delivers each text of the history, as it was before any filter."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from turnmeter.hooks.patches import warn_changed
from turnmeter.recorder.context import current_scope
from turnmeter.recorder.live import recorder
from turnmeter.recorder.mail.inbox_checks import watch
from turnmeter.recorder.mail.inboxes import Inbox, new_message
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.process import new_id
from turnmeter.recorder.scopes import Scope


class _Run:
    def __init__(self) -> None:
        self.id, self.handoffs = new_id(), 0
        self.inboxes: dict[str, Inbox] = {}
        self.known: dict[str, set[int]] = {}  # the hashes of the texts that each agent has had


class _Handoff(NamedTuple):
    sender: str
    original_input: Any
    items: list[Any]


_runs: WeakKeyDictionary[Scope, _Run] = WeakKeyDictionary()


def handing_off(
    *, public_agent: Any, original_input: Any, pre_step_items: Any, new_step_items: Any, **others: Any
) -> AbstractContextManager[_Handoff]:
    history = [{"content": original_input}] if isinstance(original_input, str) else list(original_input)
    return nullcontext(_Handoff(agent_name(public_agent.name), history, [*pre_step_items, *new_step_items]))


def handed_off(handoff: _Handoff, result: Any) -> None:
    try:
        if (target := getattr(result.next_step, "new_agent", None)) and (step := current_scope()):
            _deliver(handoff, agent_name(target.name), step.outer or step)
    except Exception:
        warn_changed("agents")


def _deliver(handoff: _Handoff, recipient: str, scope: Scope) -> None:
    if recipient == handoff.sender:
        return
    run = _runs.setdefault(scope, _Run())
    run.handoffs += 1
    team = agent_name(scope.turn.name or handoff.sender)
    inbox = run.inboxes.setdefault(recipient, Inbox(recorder, team, recipient))
    history = [(text, False) for item in handoff.original_input for text in _texts(item)]
    history += [
        (text, True)
        for item in handoff.items
        if item.type in ("message_output_item", "tool_call_output_item")
        for text in _texts(item.to_input_item())
    ]
    run.known.setdefault(handoff.sender, set()).update(hash(text) for text, _ in history)
    known = run.known.setdefault(recipient, set())
    for text, by_agent in history:
        if hash(text) not in known:
            message = new_message(handoff.sender, text)
            inbox.deliver(
                message._replace(round=run.handoffs, conversation_id=run.id, as_reply=True, by_agent=by_agent), scope
            )
    known.update(run.known[handoff.sender])
    inbox.begin_turn()
    watch(inbox, scope)


def _texts(item: Any) -> Iterator[str]:
    content = (item.get("content") or item.get("output")) if isinstance(item, dict) else None
    if content and item.get("type") != "reasoning":
        for block in content if isinstance(content, list) else [content]:
            if isinstance(text := block.get("text") if isinstance(block, dict) else block, str) and text:
                yield text
