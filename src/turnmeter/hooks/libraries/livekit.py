"""LiveKit Agents: an AgentSession is a session, and each input is a turn, until the agent has finished speaking."""

import asyncio
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any

from turnmeter.budgets import BudgetExceeded
from turnmeter.hooks.libraries.retry_layers import before_backoff, before_wrapping
from turnmeter.hooks.patches import Function, around, before, patch, reject_next, summarises, tolerant
from turnmeter.recorder.context import current_scope, entered, scope_variable
from turnmeter.recorder.dialogs import Dialog, Exchange, monotonic_at, running_exchange
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.tool_runs import ToolTimer
from turnmeter.recorder.waits import Wait

_NAME = "livekit"
_AGENTS = "livekit.agents"
_DEFAULT_ID = "default_agent"

_dialogs: weakref.WeakKeyDictionary[object, Dialog] = weakref.WeakKeyDictionary()  # by session
_runs: weakref.WeakKeyDictionary[object, Exchange] = weakref.WeakKeyDictionary()
_releases: weakref.WeakKeyDictionary[object, Callable[..., None]] = weakref.WeakKeyDictionary()  # by speech task
_prompters: weakref.WeakSet[object] = weakref.WeakSet()


def _dialog(session: object) -> Dialog:
    if session not in _dialogs:
        _dialogs[session] = Dialog(_NAME, "AgentSession")
    return _dialogs[session]


def _agent(activity: Any) -> str | None:
    return None if activity.agent.id == _DEFAULT_ID else agent_name(activity.agent.id)


def _inherited(session: object) -> Exchange | None:
    exchange = running_exchange()
    return exchange if exchange and exchange.dialog is _dialog(session) else None


def _task_info() -> Any:
    """LiveKit keeps it for the tasks of a speech, a tool or an agent's callback, and not for those that they start."""
    task = asyncio.current_task()
    return task and sys.modules[f"{_AGENTS}.voice.agent"]._get_activity_task_info(task)


def _cause(session: object, has_message: bool = False) -> Exchange:
    """Timers and the program's own tasks inherit a turn too, and what they ask for once it is over is no part of it."""
    exchange, dialog = _inherited(session), _dialog(session)
    if has_message:
        return exchange if exchange and _is_prompt() else dialog.begin()
    return (
        exchange if exchange and (_task_info() or exchange.is_working or exchange.rejections) else dialog.unanswered()
    )


def _is_prompt() -> bool:
    """A tool or a callback may put one message in the user's mouth. More are input, as is one from a listener."""
    info, task = _task_info(), asyncio.current_task()
    if not info or task in _prompters or (info.speech_handle and not info.function_call):
        return False
    _prompters.add(task)
    return True


def _replying(activity: Any, *, user_message: object = None, schedule_speech: bool = True, **options: Any) -> Any:
    dialog = _dialog(activity.session)
    if schedule_speech:
        exchange = _cause(activity.session, has_message=bool(user_message))
    else:  # pre-emptive generation
        exchange = dialog.utterance = dialog.utterance or dialog.begin()
    return entered(exchange.scope(_agent(activity)))


def _saying(activity: Any, /, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    return entered(_cause(activity.session).scope(_agent(activity)))


def _answering_unasked(activity: Any, event: object) -> AbstractContextManager[None]:
    return entered(_dialog(activity.session).current().scope(_agent(activity)))


def _heard_stop(activity: Any, event: object) -> None:
    """From a model that detects turns itself. On a socket that we read, that was seen already."""
    if not (dialog := _dialog(activity.session)).over_socket:
        dialog.begin().end_speech()


def _completing_turn(activity: Any, old_task: object, info: Any) -> AbstractContextManager[None]:
    dialog, metrics = _dialog(activity.session), info.metrics
    if activity.realtime_llm_session and (activity._rt_turn_detection_enabled or info.skip_reply):
        return nullcontext()
    exchange, dialog.utterance = dialog.utterance or dialog.begin(), None
    if metrics.stopped_speaking_at is not None:
        dialog.speech = Wait(spoke := monotonic_at(metrics.stopped_speaking_at))
        if metrics.transcription_delay is not None:
            dialog.speech.add("transcription", spoke, spoke + metrics.transcription_delay)
    exchange.end_speech()
    _hold(exchange, asyncio.current_task())
    return entered(exchange.scope(_agent(activity)))


def _forget_utterance(activity: Any) -> None:
    _dialog(activity.session).utterance = None


@contextmanager
def _working(exchange: Exchange, agent: str | None) -> Iterator[Exchange]:
    with exchange.dialog.listening(), entered(exchange.scope(agent)):
        yield exchange


def _creating_task(activity: Any, /, *args: Any, **kwargs: Any) -> AbstractContextManager[Exchange | None]:
    exchange = _inherited(activity.session)
    return _working(exchange, _agent(activity)) if exchange else nullcontext()


def _hold(exchange: Exchange, task: Any) -> None:
    _releases[task] = exchange.hold()
    task.add_done_callback(_releases[task])


def _starting(activity: Any, **options: Any) -> AbstractContextManager[object]:
    dialog = _dialog(activity.session)
    dialog.agent = _agent(activity)
    return _working(_inherited(activity.session) or dialog.begin(), dialog.agent)


def _listening(activity: Any, **options: Any) -> AbstractContextManager[None]:
    dialog = _dialog(activity.session)
    dialog.agent, dialog.utterance = _agent(activity), None
    return dialog.listening()


def _updating_agent(session: Any, agent: object) -> AbstractContextManager[object]:
    return _working(_cause(session), None) if session._started else nullcontext()


def _switching(session: Any, agent: object, *, blocked_tasks: Any = None, **options: Any) -> None:
    """A tool or a callback that awaits an AgentTask sleeps through several inputs, and the last of them wakes it."""
    exchange, latest = _inherited(session), _dialog(session).current()
    if blocked_tasks:
        speech = _task_info().speech_handle
        for task in [*blocked_tasks, *(speech._tasks if speech else ())]:
            if release := _releases.get(task):
                release()
    elif options.get("new_activity") == "resume" and exchange and exchange is not latest:
        exchange.successor = latest
        scope_variable.set(latest.scope(None))


def _generating(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    exchange = running_exchange()
    return exchange.during("model") if exchange else nullcontext()


def _forwarding(*, tts_data: Any = None, **options: Any) -> AbstractContextManager[Function | None]:
    exchange, scope = running_exchange(), current_scope()
    if exchange is None or scope is None:
        return nullcontext()

    def played(output: Any) -> None:
        if tts_data and tts_data.ttfb is not None:
            ended = monotonic_at(output.started_forwarding_at)
            if tts_data.synthesis_started_at is not None:  # it may have been ready before its turn to be played
                ended = time.monotonic() - (time.perf_counter() - tts_data.synthesis_started_at) + tts_data.ttfb
            exchange.wait.add("synthesis", ended - tts_data.ttfb, ended)
        exchange.wait.end(monotonic_at(output.first_frame_fut.result()), exchange.turn, scope.agent)

    return nullcontext(tolerant(played, _AGENTS))


def _forwarded(played: Function, result: Any) -> None:
    _, output = result
    output.first_frame_fut.add_done_callback(lambda first: first.cancelled() or played(output))


def _executing(executor: object, *, run_ctx: Any, **options: Any) -> AbstractContextManager[ToolTimer]:
    return _timed(ToolTimer(run_ctx.function_call.name, run_ctx.function_call.arguments), running_exchange())


@contextmanager
def _timed(timer: ToolTimer, exchange: Exchange | None) -> Iterator[ToolTimer]:
    try:
        with exchange.during("tools") if exchange else nullcontext():
            yield timer
    except BaseException as error:
        timer.finish(None if type(error).__name__ == "StopResponse" else error)  # which only asks for no reply
        raise
    timer.finish()


def _refusal() -> BudgetExceeded | None:
    """What a model call would raise here."""
    try:
        if scope := current_scope():
            scope.turn.refuse_if_spent(scope.agent)
    except BudgetExceeded as refusal:
        return refusal
    return None


def _before_fallbacks(stream: object) -> None:
    """Or each model would be marked as unavailable in turn."""
    if refusal := _refusal():
        raise refusal


def _before_retry(stream: object, error: object, recoverable: bool) -> None:
    if recoverable:
        before_backoff()


def _realtime_reply(original: Function) -> Function:
    """A refusal on the socket would be swallowed, and the reply waited for until it timed out."""

    def generate_reply(*args: Any, **kwargs: Any) -> Any:
        if refusal := tolerant(_refusal, _AGENTS)():
            failed = asyncio.get_running_loop().create_future()
            failed.set_exception(sys.modules[f"{_AGENTS}.llm"].RealtimeError(str(refusal)))
            return failed
        return original(*args, **kwargs)

    return generate_reply


def _counting_errors(original: Function) -> Function:
    """A few errors in a row close the session, and a stop is none."""

    def on_error(session: object, error: object) -> None:
        exchange = running_exchange()
        if not (exchange and exchange.turn.stopped):
            original(session, error)

    return on_error


def _note_run(session: object, run: object) -> None:
    _runs[run] = _dialog(session).current()


def _ending_run(run: Any) -> None:
    if (exchange := _runs.get(run)) and (stopped := exchange.turn.stopped) and not run.done():
        run._done_fut.set_exception(BudgetExceeded(*stopped.args))
        run._output_retries = 0


def _asking_for_output(run: Any) -> AbstractContextManager[None]:
    if run not in _runs or run._output_retries <= 0:
        return nullcontext()
    scope = _runs[run].scope(None)
    with entered(scope):
        reject_next(_NAME)
    return entered(scope)


def _hook_activity(module: ModuleType) -> None:
    activity = module.AgentActivity
    around(activity, "start", _starting)
    around(activity, "_start_session", _listening)
    around(activity, "_create_speech_task", _creating_task, _hold)
    around(activity, "_generate_reply", _replying)
    around(activity, "say", _saying)
    around(activity, "_user_turn_completed_task", _completing_turn)
    around(activity, "_on_generation_created", _answering_unasked)
    before(activity, "_on_input_speech_stopped", _heard_stop)
    before(activity, "clear_user_turn", _forget_utterance)


def _hook_session(module: ModuleType) -> None:
    around(module.AgentSession, "run", lambda session, **options: nullcontext(session), _note_run)
    around(module.AgentSession, "update_agent", _updating_agent)
    before(module.AgentSession, "_update_activity", _switching)
    patch(module.AgentSession, "_on_error", _counting_errors)


def _hook_generation(module: ModuleType) -> None:
    around(module, "_llm_inference_task", _generating)
    around(module, "perform_audio_forwarding", _forwarding, _forwarded)


def _hook_runs(module: ModuleType) -> None:
    before(module.RunResult, "_mark_done", _ending_run)
    around(module.RunResult, "_maybe_retry_output", _asking_for_output)


_HOOKS: dict[str, Callable[[ModuleType], None]] = {
    "voice.agent_activity": _hook_activity,
    "voice.agent_session": _hook_session,
    "voice.generation": _hook_generation,
    "voice.run_result": _hook_runs,
    "voice.tool_executor": lambda module: around(module._ToolExecutor, "execute", _executing, ToolTimer.returned),
    "_exceptions": lambda module: before(module.APIConnectionError, "__init__", before_wrapping),
    "llm.chat_context": lambda module: summarises(module.ChatContext, "_summarize"),
    "llm.llm": lambda module: before(module.LLMStream, "_emit_error", _before_retry),
    "llm.fallback_adapter": lambda module: before(module.FallbackLLMStream, "_run", _before_fallbacks),
    "llm._realtime.openai": lambda module: patch(module.RealtimeSession, "generate_reply", _realtime_reply),
}
LIBRARY = Library(
    tried="1.8",
    hooks={f"{_AGENTS}.{name}": hook for name, hook in _HOOKS.items()},
    layers=(
        Layer(_NAME, "resend", "max_retry in llm_conn_options of the AgentSession's conn_options"),
        Layer(_NAME, "fallback", "the models of LiveKit's FallbackAdapter"),
        Layer(
            _NAME,
            "reask",
            "max_tool_steps on the AgentSession, or max_retries in a run's output_options",
            openings=("Error parsing arguments for `", "Unknown function: "),
        ),
    ),
)
