"""Why a call was made, and which library made it."""

import re
from collections.abc import Mapping

from turnmeter.events.calls import Cause
from turnmeter.recorder.conversations import Conversations
from turnmeter.recorder.libraries import Libraries
from turnmeter.recorder.prompts import Prompt
from turnmeter.recorder.scopes import Caller
from turnmeter.recorder.sequels import Sequel, Why
from turnmeter.recorder.steps import Step

FIRST = Why("first")


class Causes:
    """The caller holds the lock."""

    def __init__(self, conversations: Conversations, libraries: Libraries) -> None:
        self._conversations = conversations
        self._libraries = libraries

    def explain(self, step: Step, prompt: Prompt, caller: Caller, headers: Mapping[str, str], now: float) -> Why:
        conversations, scope = self._conversations, caller.scope
        turn = scope.turn if scope else None
        rejected = scope.take_rejection() if scope and scope.rejections else None
        if step.last_input in conversations.failures:
            numbered = _is_numbered_retry(headers)
            if failed := conversations.repeated_by(step, turn, now, numbered):
                if numbered:
                    sdk = self._libraries.sending("transport_retry", headers) or "stainless"
                    return Why("transport_retry", failed, failed.failure, sdk)
                cause: Cause = "resend" if failed.model == step.model else "fallback"
                layer = rejected.layer if rejected else self._libraries.sending(cause, headers)
                return Why(cause, failed, failed.failure, layer or self._libraries.running(scope, cause))
        if not (prompt.reply or step.follows or step.before_note or step.structured or scope):
            return FIRST

        dropped = conversations.asked_again_by(step, prompt) if step.before_note else None
        earlier = dropped or conversations.answered_by(step, prompt, turn)
        if earlier is None and conversations.of_other_workers and prompt.reply:
            earlier = conversations.of_other_workers.answered_by(step, prompt, now)
        same = conversations.sent_again_by(step) if rejected or step.structured else None
        if rejected:
            return Why("reask", same or earlier, rejected.error_type, rejected.layer)
        if same and (again := Sequel(step, prompt, caller, same, now, self._libraries).explain_same_request()):
            return again
        sequel = Sequel(step, prompt, caller, earlier, now, self._libraries)
        why = sequel.explain() if (prompt.reply or step.follows) and not dropped else sequel.explain_unanswered()
        if why.cause == "first" and why.after is None and conversations.failures:
            why.after = conversations.abandoned_by(prompt)
        return why


def _is_numbered_retry(headers: Mapping[str, str]) -> bool:
    if headers.get("x-stainless-retry-count", "0") != "0":
        return True
    attempt = re.search(r"attempt=(\d+)", headers.get("amz-sdk-request", ""))
    return attempt is not None and attempt[1] != "1"
