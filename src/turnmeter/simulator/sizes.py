"""How many tokens each block is. The provider's count grows by the size of what is new, and a block keeps its size."""

from collections import defaultdict
from itertools import accumulate, pairwise

from msgspec.structs import replace

from turnmeter.billing import CHARS_PER_TOKEN
from turnmeter.simulator.blocks import kept
from turnmeter.simulator.calls import Block, Call, History, Thread

_USUAL = 1 / CHARS_PER_TOKEN  # tokens in a character
_FEWEST, _MOST = 0.1, 1.5  # beyond these, a count is of something else than the text
_FRAME_TOKENS = 30  # at most, around a message
_PRIOR_CHARS = 200  # how much text it takes to move a rate halfway from the usual
_ROUNDS = 4

_Rates = dict[str, float]  # tokens in a character, by tool or else by origin


def measure(threads: list[Thread]) -> None:
    _size_openings(threads)
    for thread in threads:
        for last, call in pairwise(thread):
            if call.new and call.new[0].origin == "reply":
                call.new[0].tokens = _reply_tokens(call.new[0], last)
    rates = _learn_rates(threads)
    for thread in threads:
        _lay_out(thread, rates)


def _size_openings(threads: list[Thread]) -> None:
    """Each catalog and system prompt is sized once, by characters, in the call that holds the least besides."""
    calls = [call for thread in threads for call in thread]
    rates: dict[tuple[str | None, int, int], float] = {}
    catalogs: dict[tuple[str | None, int], float] = {}
    for call in sorted(calls, key=_doubt):
        key = call.model, call.catalog_chars, call.system_chars
        if (rate := rates.get(key)) is None:
            rate = call.context_size / max(call.chars, 1)
            rate = rates[key] = min(rate, _USUAL if call.media_count or call.server_history else _MOST)
        call.opening = min(rate * (call.catalog_chars + call.system_chars), call.context_size)
        catalog = catalogs.setdefault(key[:2], rate * call.catalog_chars)
        call.catalog = min(catalog, call.opening) if call.system_chars else call.opening


def _doubt(call: Call) -> float:
    unsized = call.media_count or call.server_history
    return (call.text_chars + call.tool_result_chars) / (call.catalog_chars + call.system_chars + 1) + 1e9 * unsized


def _reply_tokens(reply: Block, last: Call) -> float:
    """The last output, unless that is plainly not what was sent back: an early count, or one with hidden reasoning."""
    written = (last.output_tokens or 0) - (last.reasoning_tokens or 0)
    is_whole = reply.chars >= 0.8 * last.reply_chars
    most = 2 * max(last.context_size / max(last.chars, 1), _USUAL) * reply.chars + _FRAME_TOKENS
    if is_whole and _FEWEST * reply.chars <= written <= most:
        return written
    return reply.chars * _USUAL


def _growth(call: Call, last: Call) -> float:
    return call.context_size - call.opening - last.context_size + last.opening


def _learn_rates(threads: list[Thread]) -> _Rates:
    """Blocks that arrive alone show their kind's rate. Those that arrive together share by it, which refines it."""
    alone: defaultdict[str, list[float]] = defaultdict(lambda: [_PRIOR_CHARS * _USUAL, _PRIOR_CHARS])
    together = []
    for thread in threads:
        for last, call in pairwise(thread):
            blocks = [block for block in call.new if block.origin != "reply"]
            if call.rewritten or last.reasoning_tokens or not blocks:
                continue
            tokens = _growth(call, last) - call.new[0].tokens
            chars = sum(block.chars for block in blocks)
            if not _FEWEST * chars <= tokens <= _MOST * chars:
                continue
            if len(blocks) > 1:
                together.append((tokens, blocks))
            else:
                sums = alone[blocks[0].tool or blocks[0].origin]
                sums[0] += tokens
                sums[1] += chars
    rates = {kind: tokens / chars for kind, (tokens, chars) in alone.items()}
    for _ in range(_ROUNDS if together else 0):
        seen = {kind: sums.copy() for kind, sums in alone.items()}
        for tokens, blocks in together:
            guesses = [_guess(block, rates) for block in blocks]
            scale = tokens / (sum(guesses) or 1)
            for block, guess in zip(blocks, guesses, strict=True):
                sums = seen.setdefault(block.tool or block.origin, [_PRIOR_CHARS * _USUAL, _PRIOR_CHARS])
                sums[0] += guess * scale
                sums[1] += block.chars
        rates = {kind: tokens / chars for kind, (tokens, chars) in seen.items()}
    return rates


def _guess(block: Block, rates: _Rates) -> float:
    return block.tokens or block.chars * rates.get(block.tool or block.origin, _USUAL)


def _lay_out(thread: Thread, rates: _Rates) -> None:
    """Afterwards, each call's blocks add up to the provider's count."""
    history, last = History([], [0]), None
    for call in thread:
        tokens = call.context_size - call.opening
        if call.rewritten or tokens < history.ends[-1] - 1e-6:
            history = _shrunk(history, call, tokens, rates)
        else:
            _share(call, last, tokens - history.ends[-1], rates)
            for block in call.new:
                history.blocks.append(block)
                history.ends.append(history.ends[-1] + block.tokens)
        call.history, call.length, last = history, len(history.blocks), call


def _share(call: Call, last: Call | None, tokens: float, rates: _Rates) -> None:
    blocks = call.new
    guesses = [_guess(block, rates) for block in blocks]
    surplus = tokens - sum(guesses)
    if last and blocks and blocks[0].origin == "reply":
        reasoning = last.reasoning_tokens or 0
        if surplus > reasoning / 2:  # it was sent back
            guesses[0] += min(reasoning, surplus)
        if blocks[1:] and tokens - guesses[0] >= _FEWEST * sum(block.chars for block in blocks[1:]):
            blocks[0].tokens, tokens = guesses[0], tokens - guesses[0]
            blocks, guesses = blocks[1:], guesses[1:]
    # What the text cannot account for is history that the provider holds, its own tools' work, or unrecorded.
    most = sum(_MOST * block.chars + _FRAME_TOKENS for block in blocks)
    if tokens > 2 * most and not any(block.origin == "media" for block in blocks):
        call.new = [*call.new, Block("other", 0, turn=call.turn, tokens=tokens - sum(guesses))]
        tokens = sum(guesses)
    whole = sum(guesses)
    for block, guess in zip(blocks, guesses, strict=True):
        block.tokens = tokens * (guess / whole if whole else 1 / len(blocks))


def _shrunk(history: History, call: Call, tokens: float, rates: _Rates) -> History:
    """Messages were dropped, or the provider dropped something that has no text, such as old reasoning."""
    for block in call.new:
        block.tokens = _guess(block, rates)
    old = kept(history.blocks, call) if call.rewritten else history.blocks
    blocks = [*old, *call.new]
    sizes = [block.tokens for block in blocks]
    if (excess := sum(sizes) - tokens) > 0:
        spare = [max(b.tokens - b.chars * _USUAL, 0) if b.origin in ("reply", "other") else 0 for b in blocks]
        cut = min(excess / (sum(spare) or 1), 1)
        sizes = [size - cut * each for size, each in zip(sizes, spare, strict=True)]
    if not (whole := sum(sizes)):
        blocks, sizes, whole = [*blocks, Block("other", 0, turn=call.turn)], [*sizes, 1], 1
    same = next((n for n, (a, b) in enumerate(zip(old, history.blocks, strict=False)) if a is not b), len(old))
    resized = [replace(block, tokens=size * tokens / whole) for block, size in zip(blocks, sizes, strict=True)]
    call.new = resized[len(old) :]
    if call.rewritten and same == len(history.blocks):  # edited in place, somewhere
        same = 0
    return History(resized, list(accumulate((block.tokens for block in resized), initial=0)), same)
