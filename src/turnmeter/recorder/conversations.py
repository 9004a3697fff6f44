"""Finds the earlier call that a request follows from, without ever merging two conversations."""

import threading
import time
import weakref
from collections import deque
from itertools import islice

from turnmeter.recorder.prompts import DIGEST_BYTES, Prompt
from turnmeter.recorder.steps import Step
from turnmeter.recorder.turns import Turn

MAX_STEPS = 4096
_MAX_CANDIDATES = 512
_RESEND_SECONDS = 120.0
_SDK_RETRY_SECONDS = 900.0
_UNIQUE_ID_CHARS = 12  # some servers number every conversation's tool calls from call_0


class Conversations:
    """The latest finished calls. The caller holds the lock."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.failures: dict[bytes, list[Step]] = {}
        self._successes: dict[bytes, list[Step]] = {}
        self._by_id: dict[str, Step] = {}
        self._steps: deque[Step] = deque()

    def add(self, step: Step) -> None:
        (self.failures if step.failure else self._successes).setdefault(step.last_input, []).append(step)
        for key in step.ids:
            if key:
                self._by_id[key] = step
        self._steps.append(step)
        if len(self._steps) > MAX_STEPS:
            self._forget(self._steps.popleft())

    def _forget(self, step: Step) -> None:
        index = self.failures if step.failure else self._successes
        alike = index[step.last_input]
        del alike[0]
        if not alike:
            del index[step.last_input]
        for key in step.ids:
            if key and self._by_id.get(key) is step:
                del self._by_id[key]

    def named(self, key: str | None) -> Step | None:
        return self._by_id.get(key) if key else None

    def repeated_by(self, step: Step, turn: Turn | None, sdk_retry: bool) -> Step | None:
        """The failed call that `step` sends again. The same prompt from a worker running beside it is no repeat."""
        since = time.monotonic() - (_SDK_RETRY_SECONDS if sdk_retry else _RESEND_SECONDS)
        from_elsewhere = None
        for failed in islice(reversed(self.failures[step.last_input]), _MAX_CANDIDATES):
            if failed.answered or failed.ended < since or not _may_repeat(failed, step, turn):
                continue
            same = (failed.history, failed.system, failed.follows) == (step.history, step.system, step.follows)
            # Another provider spells the same history differently.
            if failed.worker == step.worker and (same or failed.model != step.model):
                return failed
            if same and not from_elsewhere and (sdk_retry or _has_finished(failed.worker)):
                from_elsewhere = failed
        return from_elsewhere

    def asked_again_by(self, step: Step, prompt: Prompt) -> Step | None:
        """The call whose request this one repeats with one more message, leaving out the rejected answer."""
        earlier = prompt.history[:-DIGEST_BYTES]
        alike = islice(reversed(self._successes.get(earlier[-DIGEST_BYTES:], ())), _MAX_CANDIDATES)
        open_ones = [each for each in alike if each.history == earlier and not each.answered]
        return max(open_ones, key=lambda each: each.worker == step.worker, default=None)

    def answered_by(self, step: Step, prompt: Prompt, turn: Turn | None) -> Step | None:
        """The call whose reply this request quotes, or names by id."""
        if named := self.named(step.follows):
            return named
        if not prompt.reply:
            return None
        opening, call = prompt.quoted_reply()
        call_id = call.call_id if call else None
        candidates = self._successes.get(prompt.asked, [])[: -_MAX_CANDIDATES - 1 : -1]
        by_id = self.named(call_id)
        if by_id and (
            by_id.last_input == prompt.asked or (len(call_id or "") >= _UNIQUE_ID_CHARS and not by_id.answered)
        ):
            candidates.insert(0, by_id)
        best, best_rank = None, (False,) * 5
        for earlier in candidates:
            extends = earlier.history is not None and prompt.history.startswith(earlier.history)
            same_turn, same_worker = turn is None or earlier.turn is turn, earlier.worker == step.worker
            near = earlier.turn is turn or same_worker
            if call_id and earlier.first_call_id:
                quotes = call_id == earlier.first_call_id
            elif call:
                quotes = earlier.tool_calls[:1] == (call.tool,) and (extends or near)
            else:
                quotes = opening is not None and opening == earlier.opening
            if quotes or (extends and near and not earlier.answered):
                rank = (extends, quotes, same_turn, not earlier.answered, same_worker)
                if rank > best_rank:
                    best, best_rank = earlier, rank
                    if all(rank):
                        break
        return best


conversations = Conversations()


def _may_repeat(failed: Step, step: Step, turn: Turn | None) -> bool:
    earlier = failed.turn
    if turn is None or (turn.origin == "framework" and not turn.used):
        return is_open_ended(earlier) and failed.requester == step.requester
    return (earlier.outer_ids or (earlier.id,))[0] == (turn.outer_ids or (turn.id,))[0]


def is_open_ended(turn: Turn) -> bool:
    """Only the user's own `turn()` is known to have ended when it closed."""
    return turn.origin == "inferred" or (turn.origin == "framework" and turn.closed_at is not None)


def _has_finished(worker: object) -> bool:
    """A worker is a thread's id, a weak reference to a task or greenlet, or None where it is unknown."""
    if isinstance(worker, weakref.ref):
        task = worker()
        return task is None or (task.done() if hasattr(task, "done") else getattr(task, "dead", False))
    return all(thread.ident != worker for thread in threading.enumerate())
