"""Finds the earlier call that a request follows from, without ever merging two conversations."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from itertools import islice

from turnmeter.recorder.exchanges import Exchanges
from turnmeter.recorder.prompts import DIGEST_BYTES, Prompt
from turnmeter.recorder.steps import Step
from turnmeter.recorder.turns import Turn

MAX_STEPS = 4096
_MAX_CANDIDATES = 512
_MAX_WAITING = 512
_MAX_SUMMARIES = 32
_MAX_UNANSWERED_PARTS = 6
_RESEND_SECONDS = 120.0
_SDK_RETRY_SECONDS = 900.0
_UNIQUE_ID_CHARS = 12  # some servers number every conversation's tool calls from call_0

_Index = dict[bytes, list[Step]]


class Conversations:
    """The latest finished calls. The caller holds the lock."""

    def __init__(self) -> None:
        self.failures: _Index = {}  # each index is by the digest of a request's last part
        self.waiting: dict[Step, None] = {}  # for their tools' results
        self.summaries: deque[Step] = deque(maxlen=_MAX_SUMMARIES)  # that no call has taken up yet
        self._successes: _Index = {}
        self._aliases: _Index = {}  # by an earlier part, for histories that will not keep what came after it
        self._by_id: dict[str, Step] = {}
        self._steps: deque[Step] = deque()
        self.of_other_workers: Exchanges | None = None

    def clear(self) -> None:
        for held in (
            self.failures,
            self.waiting,
            self.summaries,
            self._successes,
            self._aliases,
            self._by_id,
            self._steps,
        ):
            held.clear()

    def add(self, step: Step) -> None:
        (self.failures if step.failure else self._successes).setdefault(step.last_input, []).append(step)
        if not step.failure and (step.before_note or (step.opening and step.input != step.last_input)):
            # Programs drop a note once it is sent, and the steps between a question and its final answer.
            step.aliases = {step.before_note, b"" if step.tool_calls else step.input} - {b"", step.last_input}
            for alias in step.aliases:
                self._aliases.setdefault(alias, []).append(step)
        for key in step.ids:
            if key:
                self._by_id[key] = step
        if step.summariser and step.opening:
            self.summaries.append(step)
        elif step.tool_calls and not step.forced_tool:
            self.waiting[step] = None
            if len(self.waiting) > _MAX_WAITING:
                self.stop_waiting(next(iter(self.waiting)))
        if self.of_other_workers and step.opening and not step.tool_calls:
            self.of_other_workers.add(step)
        self._steps.append(step)
        if len(self._steps) > MAX_STEPS:
            self._forget(self._steps.popleft())

    def add_refused(self, step: Step) -> None:
        """So that its session can be taken up again. It was never sent, so nothing is a repeat of it."""
        if not any(each.history == step.history for each in self.failures.get(step.last_input, ())[-1:]):
            step.failure, step.answered = "refused", True
            self.add(step)

    def latest(self) -> Iterator[Step]:
        return islice(reversed(self._steps), _MAX_CANDIDATES)

    def stop_waiting(self, step: Step) -> None:
        self.waiting.pop(step, None)
        step.arguments = ""

    def _forget(self, step: Step) -> None:
        _drop_oldest(self.failures if step.failure else self._successes, step.last_input)
        for alias in step.aliases:
            _drop_oldest(self._aliases, alias)
        for key in step.ids:
            if key and self._by_id.get(key) is step:
                del self._by_id[key]
        if step.tool_calls:
            self.stop_waiting(step)

    def named(self, key: str | None) -> Step | None:
        return self._by_id.get(key) if key else None

    def repeated_by(self, step: Step, turn: Turn | None, now: float, sdk_retry: bool) -> Step | None:
        """The failed call that `step` sends again. The same prompt from a worker running beside it is no repeat."""
        since = now - (_SDK_RETRY_SECONDS if sdk_retry else _RESEND_SECONDS)
        from_elsewhere = None
        for failed in islice(reversed(self.failures[step.last_input]), _MAX_CANDIDATES):
            if failed.answered or failed.ended < since or not _may_repeat(failed, step, turn):
                continue
            same = _is_same_request(failed, step)
            # Another provider spells the same history differently.
            if failed.worker == step.worker and (same or failed.model != step.model):
                return failed
            if same and not from_elsewhere and (sdk_retry or _has_finished(failed.worker)):
                from_elsewhere = failed
        return from_elsewhere

    def sent_again_by(self, step: Step) -> Step | None:
        """The latest answered call, if `step` is the very same request."""
        alike = self._successes.get(step.last_input)
        return alike[-1] if alike and _is_same_request(alike[-1], step) and alike[-1].model == step.model else None

    def asked_again_by(self, step: Step, prompt: Prompt) -> Step | None:
        """The call whose request this one repeats with one more message, leaving out the answer."""
        earlier = prompt.history[:-DIGEST_BYTES]
        alike = islice(reversed(self._successes.get(earlier[-DIGEST_BYTES:], ())), _MAX_CANDIDATES)
        open_ones = [each for each in alike if each.history == earlier and not each.answered]
        return max(open_ones, key=lambda each: each.worker == step.worker, default=None)

    def abandoned_by(self, prompt: Prompt) -> Step | None:
        """The failed call that this request goes on from with new messages, such as an apology and a question."""
        history = prompt.history
        for end in range(len(history) - DIGEST_BYTES, 0, -DIGEST_BYTES)[:_MAX_UNANSWERED_PARTS]:
            alike = self.failures.get(history[end - DIGEST_BYTES : end])
            if alike and alike[-1].history == history[:end]:
                return alike[-1]
        return None

    def answered_by(self, step: Step, prompt: Prompt, turn: Turn | None) -> Step | None:
        """The call whose reply this request quotes, or names by id."""
        if named := self.named(step.follows):
            return named
        if not prompt.reply:
            return None
        opening, call = prompt.quoted_reply()
        call_id = call.call_id if call else None
        by_id = self.named(call_id)
        is_ours = by_id and by_id.worker == step.worker and (turn is None or by_id.turn is turn)
        if is_ours and by_id and by_id.history and prompt.history.startswith(by_id.history):
            return by_id  # as in most tool loops; nothing could rank higher
        candidates = self._successes.get(prompt.asked, [])[: -_MAX_CANDIDATES - 1 : -1]
        if self._aliases:
            candidates += self._aliases.get(prompt.asked, [])[: -_MAX_CANDIDATES - 1 : -1]
        if by_id and (
            by_id.last_input == prompt.asked or (len(call_id or "") >= _UNIQUE_ID_CHARS and not by_id.answered)
        ):
            candidates.insert(0, by_id)
        best, best_rank = None, (False,) * 5
        for earlier in candidates:
            kept = earlier.history
            if kept is not None and earlier.before_note == prompt.asked != earlier.last_input:
                kept = kept[:-DIGEST_BYTES]
            extends = kept is not None and prompt.history.startswith(kept)
            same_turn, same_worker = turn is None or earlier.turn is turn, earlier.worker == step.worker
            near = earlier.turn is turn or same_worker
            if call_id and earlier.first_call_id:
                quotes = call_id == earlier.first_call_id
            elif call:
                quotes = earlier.tool_calls[:1] == (call.tool,) and (extends or near)
            else:
                quotes = bool(opening) and opening == earlier.opening
            if quotes or (extends and near and not earlier.answered):
                rank = (extends, quotes, same_turn, not earlier.answered, same_worker)
                if rank > best_rank:
                    best, best_rank = earlier, rank
                    if all(rank):
                        break
        return best


def _drop_oldest(index: _Index, key: bytes) -> None:
    alike = index[key]
    del alike[0]
    if not alike:
        del index[key]


def _is_same_request(one: Step, other: Step) -> bool:
    return (one.history, one.system, one.follows) == (other.history, other.system, other.follows)


def _may_repeat(failed: Step, step: Step, turn: Turn | None) -> bool:
    earlier = failed.turn
    if turn is None or turn.is_new_run():
        return earlier.is_open_ended() and failed.requester == step.requester
    return (earlier.outer_ids or (earlier.id,))[0] == (turn.outer_ids or (turn.id,))[0]


def _has_finished(worker: object) -> bool:
    """A worker is a thread's id, a weak reference to a task or greenlet, or None where it is unknown."""
    if isinstance(worker, weakref.ref):
        task = worker()
        return task is None or (task.done() if hasattr(task, "done") else getattr(task, "dead", False))
    return all(thread.ident != worker for thread in threading.enumerate())
