"""Which call each one follows. Sizes and order decide, since a worker knows only the calls that it made itself."""

from collections.abc import Iterable

from turnmeter.simulator.calls import Call, Thread

_MOST_OPEN = 32  # threads of one agent in one session, among which to look
_SLACK_CHARS = 32


def link(calls: Iterable[Call]) -> list[Thread]:
    threads: list[Thread] = []
    by_conversation: dict[tuple[str | None, str | None], Thread] = {}
    by_agent: dict[tuple[str | None, str | None], list[Thread]] = {}
    for call in calls:
        beside = by_agent.setdefault((call.session_id, call.agent), []) if call.session_id else []
        own = by_conversation.get((call.session_id, call.conversation_id)) if call.conversation_id else None
        if (thread := _followed(call, own, beside[-_MOST_OPEN:])) is None:
            threads.append(thread := [])
            beside.append(thread)
        thread.append(call)
        by_conversation[call.session_id, call.conversation_id] = thread
    return threads


def reply_growth(call: Call, last: Call) -> int:
    """How much text it has over the last call, apart from new input. That is the reply, unless something was cut."""
    return call.history_chars + call.agent_message_chars - last.text_chars


def quotes_reply(call: Call, last: Call) -> bool:
    """Whether it is the last call's messages, its reply and something new, to judge by size."""
    slack = _SLACK_CHARS + 0.05 * last.reply_chars * bool(last.tool_calls)  # arguments may be spelt anew
    fits = abs(reply_growth(call, last) - last.reply_chars) <= slack
    return fits and call.tool_result_chars >= last.tool_result_chars


def _followed(call: Call, own: Thread | None, beside: list[Thread]) -> Thread | None:
    if own and (call.cause != "first" or call.server_history or quotes_reply(call, own[-1])):
        return own
    if not (call.history_chars or call.tool_result_chars):
        return own
    # The same history in another conversation is a template, such as worked examples.
    others = [thread for thread in beside if thread[-1].history_chars != call.history_chars]
    latest = sorted(others, key=lambda thread: -thread[-1].started_s)
    if fitting := next((thread for thread in latest if quotes_reply(call, thread[-1])), None):
        return fitting
    return next((thread for thread in latest if thread is own or _may_be_trimmed(call, thread[-1])), own)


def _may_be_trimmed(call: Call, last: Call) -> bool:
    """A sub-agent with no name is told apart by its tools and instructions."""
    same_role = abs(call.system_chars - last.system_chars) <= 0.1 * last.system_chars
    same_role = same_role and call.catalog_chars == last.catalog_chars
    return same_role and call.turn_id != last.turn_id and reply_growth(call, last) <= 2 * last.reply_chars + 1000
