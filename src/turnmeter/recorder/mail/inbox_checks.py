"""Checks an agent's calls against its inbox, and records what they showed once they are answered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from turnmeter.billing import CHARS_PER_TOKEN
from turnmeter.events.calls import Call
from turnmeter.events.deliveries import Appearance
from turnmeter.recorder.mail.inboxes import Entry, Inbox, Match
from turnmeter.recorder.prompts import Prompt, text_chars
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.turns import Turn
from turnmeter.wire.request import SYSTEM, TOOL_RESULT, USER


class _Check(NamedTuple):
    team: str
    batch: int | None
    offered: list[Entry]
    matches: list[Match]
    offsets: list[int]  # where each part of the prompt starts, and then where it ends
    whole_prompt: bool


def watch(inbox: Inbox, within: Scope | Turn) -> None:
    """Check the calls that the inbox's agent makes anywhere inside a scope or a turn."""
    with inbox.recorder.lock:
        within.watchers = {**(within.watchers or {}), inbox.agent: partial(_observe, inbox)}


@contextmanager
def taking_turn(inbox: Inbox, within: Scope | Turn) -> Iterator[None]:
    watch(inbox, within)
    inbox.begin_turn()
    try:
        yield
    finally:
        inbox.end_turn()


def _observe(inbox: Inbox, prompt: Prompt, call: Call) -> Callable[[Call], None] | None:
    if not inbox.entries:
        return None
    try:
        matches, sizes = inbox.match(prompt), text_chars(prompt.parts)
        offsets = list(accumulate(sizes, initial=call.catalog_chars))
        _itemise(call, prompt, matches, sizes)
    except Exception as error:
        inbox.recorder.writer.internal_error(error)
        return None
    whole_prompt = bool(sizes) and not call.server_history
    return partial(_settle, inbox, _Check(inbox.team, inbox.batch, inbox.offered, matches, offsets, whole_prompt))


def _itemise(call: Call, prompt: Prompt, matches: list[Match], sizes: list[int]) -> None:
    """Move other agents' messages to their own line of the input. This uses `sizes` up."""
    parts = prompt.parts
    first_new = len(parts) - len(prompt.new)
    for entry, number, _, chars, _ in matches:
        if entry.message.by_agent:
            moved, kind = min(chars, sizes[number]), parts[number].kind
            sizes[number] -= moved
            call.agent_message_chars += moved
            if kind == SYSTEM:
                call.system_chars -= moved
            elif kind == TOOL_RESULT:
                call.tool_result_chars -= moved
            elif kind == USER and number >= first_new:
                call.new_input_chars -= moved
            else:
                call.history_chars -= moved


def _settle(inbox: Inbox, check: _Check, event: Call) -> None:
    """A failed attempt showed the model nothing, so its retry is no further appearance."""
    if event.outcome == "ok" or (event.outcome == "cancelled" and (event.reply_chars or event.tool_calls)):
        with inbox.recorder.lock:
            for match in check.matches:
                match.entry.learn("shown" if match.whole else "partial", check.batch)
            for entry in check.offered:
                entry.learn("dropped" if check.whole_prompt and entry.message.text.chars else "unknown", check.batch)
        for appearance in _appearances(event, check):
            inbox.recorder.writer.write(appearance)


def _appearances(call: Call, check: _Check) -> Iterator[Appearance]:
    """The provider's count is shared out by size, and its cached part is the start of the prompt."""
    input_tokens = call.usage.input_tokens if call.usage else None
    end = check.offsets[-1]
    per_char = (input_tokens or 0) / max(end, 1)
    if call.media_count or call.server_history:  # some of the input has no size here
        per_char = min(per_char, 1 / CHARS_PER_TOKEN)
    cache_read = (call.usage.cache_read_tokens if call.usage else None) or 0
    cached_to = end - ((input_tokens or 0) - cache_read) / per_char if cache_read and per_char else 0

    sums: dict[str, list[float]] = {}
    for entry, number, at, chars, _ in check.matches:
        each = sums.setdefault(entry.message.sender, [0, 0, 0])
        each[0] += 1
        each[1] += chars
        if (reach := cached_to - check.offsets[number] - at) > 0:
            each[2] += min(reach, chars)
    for sender, (count, size, cached) in sums.items():
        yield Appearance(
            **call.turn_fields(),
            started_at=call.started_at,
            call_event_id=call.event_id,
            team=check.team,
            sender=sender,
            count=int(count),
            tokens=None if input_tokens is None else round(size * per_char, 3),
            cached_tokens=round(cached * per_char, 3),
        )
