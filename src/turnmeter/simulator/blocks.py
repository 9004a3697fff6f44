"""What each call added to its thread's messages, and what it kept of them, in characters."""

from collections.abc import Iterator

from msgspec.structs import replace

from turnmeter.simulator.calls import Block, Call, Thread
from turnmeter.simulator.linking import quotes_reply, reply_growth
from turnmeter.simulator.misses import is_compacted

_LOOP_REPEATS = 2  # the third identical answer, as for the finding
_MEDIA_CHARS = 4000  # an image is about a thousand tokens


def find_new(thread: Thread) -> None:
    last = None
    for call, is_looping in zip(thread, _looping(thread), strict=True):
        if last:
            call.rewritten = _is_rewritten(call, last)
            is_summary = call.turn_id == last.turn_id and is_compacted(call, last)  # which arrives as input does
            call.turn = last.turn + (call.opens_turn and not is_summary)
            if call.cause == "reask":
                call.repeat = f"reask:{call.layer or 'application'}"
            elif is_looping:
                call.repeat = "loop"
        call.new = [*_earlier(call, last), *_arrived(call, last)]
        if call.repeat:
            for block in call.new:
                block.repeat = call.repeat
        last = call


def kept(blocks: list[Block], call: Call) -> list[Block]:
    """What is left for a call that rewrote the history. The oldest text and results go, until the sizes agree."""
    excess = {True: -float(call.tool_result_chars), False: -float(call.text_chars)}
    for block in (*blocks, *call.new):
        if block.origin != "media":
            excess[block.is_result] += block.chars
    media = sum(block.chars for block in (*blocks, *call.new) if block.origin == "media")
    excess_media, left = media - call.media_count * _MEDIA_CHARS, []
    for block in blocks:
        if block.origin == "media":
            cut = min(max(excess_media, 0), block.chars)
            excess_media -= cut
        else:
            cut = min(max(excess[block.is_result], 0), block.chars)
            excess[block.is_result] -= cut
        if not cut:
            left.append(block)
        elif chars := block.chars - cut:
            left.append(replace(block, chars=chars, tokens=block.tokens * chars / block.chars))
    return left


def _is_rewritten(call: Call, last: Call) -> bool:
    if call.server_history:
        return False
    if call.tool_result_chars < last.tool_result_chars or call.text_chars < last.text_chars:
        return True
    if call.conversation_id == last.conversation_id and call.cache_break in (None, "history_rewritten"):
        return call.cache_break is not None
    # The messages were not compared. A window that drops one turn as it gains another shows as too short a reply.
    is_short = reply_growth(call, last) < last.reply_chars and not quotes_reply(call, last)
    return is_short and call.cause == "first" and not last.reasoning_tokens


def _looping(thread: Thread) -> list[bool]:
    """Which calls brought only old answers, in a loop. Running a test again after an edit is no loop."""
    looped = {
        (call.turn_id, result["tool"])
        for call in thread
        for result in call.tool_results
        if (result["repeats"] or 0) >= _LOOP_REPEATS
    }
    if not looped:
        return [False] * len(thread)
    answers = [[(result["tool"], result["chars"]) for result in call.tool_results] for call in thread]
    stale = [
        bool(call.tool_results)
        and all(result["repeats"] and (call.turn_id, result["tool"]) in looped for result in call.tool_results)
        for call in thread
    ] + [False]
    return [stale[n] and (stale[n - 1] or stale[n + 1] or answers[n] == answers[n - 1]) for n in range(len(thread))]


def _earlier(call: Call, last: Call | None) -> Iterator[Block]:
    """The last reply or, where a thread is first seen, the history that it came with."""
    if last is None:
        chars = call.history_chars
    elif call.server_history:
        chars = last.reply_chars or 1
    elif call.rewritten:
        chars = min(last.reply_chars, call.history_chars)
    else:
        chars = call.history_chars - last.history_chars - last.new_input_chars
    if chars > 0:
        yield Block("reply", chars, turn=last.turn if last else 0)


def _arrived(call: Call, last: Call | None) -> Iterator[Block]:
    before = last if last and not call.server_history else None
    results = call.tool_result_chars - (before.tool_result_chars if before else 0)
    mail = call.agent_message_chars - (before.agent_message_chars if before else 0)
    media = call.media_count - (before.media_count if before else 0)
    listed = sum(result["chars"] for result in call.tool_results)
    as_messages = listed > 0 and results <= 0 and call.new_input_chars >= listed
    if (unlisted := results - listed) > 0:
        asked = set(last.tool_calls) if last else set()
        yield Block("tool_result", unlisted, asked.pop() if len(asked) == 1 else None, call.turn, True)
    for result in call.tool_results:
        yield Block("tool_result", result["chars"], result["tool"], call.turn, not as_messages)
    if mail > 0:
        yield Block("agent_message", mail, turn=call.turn)
    if (chars := call.new_input_chars - listed * as_messages) > 0:
        yield Block("input", chars, turn=call.turn)
    if media > 0:
        yield Block("media", media * _MEDIA_CHARS, turn=call.turn)
