"""Pipecat: a pipeline is a session. Its processors' tasks serve every turn, so a turn travels with its frames."""

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from types import ModuleType
from typing import Any

from turnmeter.events.hops import TOOL_ERROR
from turnmeter.hooks.patches import Function, around, before, patch, tolerant
from turnmeter.recorder.context import NOWHERE, entered
from turnmeter.recorder.dialogs import Dialog, Exchange, monotonic_at, running_dialog, running_exchange, running_scope
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.process import derived_id
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.tool_runs import ToolTimer
from turnmeter.recorder.waits import Stage, Wait

_NAME = "pipecat"
_NOTHING = nullcontext()

_dialogs: weakref.WeakKeyDictionary[object, Dialog] = weakref.WeakKeyDictionary()  # by worker
_activations: weakref.WeakKeyDictionary[object, dict[str, Exchange]] = weakref.WeakKeyDictionary()  # by bus and worker
# By the id of a frame or a tool call, since frames are copied and serialised with all that they hold.
_causes: dict[int, Exchange] = {}
_tool_runs: weakref.WeakKeyDictionary[object, dict[str, "_ToolRun"]] = weakref.WeakKeyDictionary()  # by worker and call


@cache
def _kinds(kind: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in kind.__mro__)


def _is(thing: Any, kind: str) -> bool:
    return kind in _kinds(thing.__class__)


def _worker(processor: Any) -> Any:
    return processor._setup.pipeline_worker if processor._setup else None


def _dialog(worker: Any) -> Dialog:
    if worker not in _dialogs:
        named = getattr(worker, "_conversation_id", None)  # a worker with no pipeline has none
        _dialogs[worker] = Dialog(_NAME, "Pipeline", named and derived_id(named))
        _dialogs[worker].agent = _agent(worker)
    return _dialogs[worker]


def _agent(worker: Any) -> str | None:
    """A worker that was given no name is called by its class and a number."""
    return None if worker.name.startswith(f"{type(worker).__name__}#") else agent_name(worker.name)


def _tag(thing: object, exchange: Exchange) -> None:
    _causes[id(thing)] = exchange
    weakref.finalize(thing, _causes.pop, id(thing), None).atexit = False


def _queueing(worker: Any, frame: Any, direction: object = None) -> None:
    """A frame belongs to the turn whose work made it. If it asks for an answer and has none, it is a new input."""
    if worker is None or id(frame) in _causes:
        return
    exchange, dialog = running_exchange(), _dialog(worker)
    _note_speech(dialog, frame)
    if _is(frame, "FunctionCallResultFrame"):
        _tool_answered(worker, frame)
    elif _is(frame, "LLMContextFrame") and dialog.over_socket:  # it only brings the model up to date
        exchange = exchange or dialog.current()
    elif _asks(frame):
        exchange = exchange if _goes_on(frame) else dialog.begin()
    if exchange and not (_is(frame, "SystemFrame") or _is(frame, "AudioRawFrame")):
        _tag(frame, exchange)


def _asks(frame: Any) -> bool:
    return _is(frame, "LLMContextFrame") or _is(frame, "LLMRunFrame") or bool(getattr(frame, "run_llm", False))


def _goes_on(frame: Any) -> bool:
    """Whoever hears the answer inherits its turn, as does a task that a tool leaves, and may bring the next input."""
    scope = running_scope()
    if scope is None or scope.delivers:
        return False
    if _is(frame, "LLMContextFrame"):
        return True
    typed = any(isinstance(each, dict) and each.get("role") == "user" for each in getattr(frame, "messages", ()))
    return not scope.turn.stopped and (scope.exchange.is_working or not typed)


def _queueing_at_processor(processor: Any, frame: Any, *args: Any, **kwargs: Any) -> None:
    _queueing(_worker(processor), frame)


def _but_for_audio(enter: Callable[..., AbstractContextManager[Any] | None]) -> Callable[[Function], Function]:
    """`around`, with a short way for audio, which passes each processor a hundred times a second."""

    def make(original: Function) -> Function:
        entering, speaking = tolerant(enter, _NAME), tolerant(_speaking, _NAME)

        async def method(processor: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
            if _is(frame, "AudioRawFrame"):
                if _is(frame, "TTSAudioRawFrame"):
                    speaking()
                return await original(processor, frame, *args, **kwargs)
            with entering(processor, frame) or _NOTHING:
                return await original(processor, frame, *args, **kwargs)

        return method

    return make


def _processing(processor: Any, frame: Any, *args: Any) -> AbstractContextManager[object]:
    exchange = _causes.get(id(frame))
    if exchange is None:  # an interruption starts the processor's task anew, in the context of whoever sent it
        worker = running_exchange() and _worker(processor)
        return entered(_dialog(worker).outer or NOWHERE) if worker else _NOTHING
    agent = _agent(_worker(processor))
    if _is(frame, "LLMContextFrame"):
        if _is(processor, "LLMService") and not exchange.dialog.over_socket:
            return _working(exchange, agent, "model")
        module = type(processor).__module__
        if module.startswith("pipecat.processors.frameworks") or not module.startswith("pipecat."):
            return _working(exchange, agent)  # it may call a model in its own way
    scope = exchange.scope(agent)
    scope.delivers = not (_asks(frame) or _is(frame, "FunctionCallResultFrame"))
    return entered(scope)


@contextmanager
def _working(exchange: Exchange, agent: str | None, stage: Stage | None = None) -> Iterator[Scope]:
    release, scope = exchange.hold(), exchange.scope(agent)
    try:
        with entered(scope), exchange.during(stage) if stage else _NOTHING:
            yield scope
    finally:
        release()


@contextmanager
def _summarising(*args: Any, **kwargs: Any) -> Iterator[None]:
    dialog = running_dialog.get()
    exchange = running_exchange() or (dialog and dialog.current())
    with _working(exchange, exchange.turn.agent) if exchange else _NOTHING as scope:
        if scope:
            scope.summariser = True
        yield


def _note_speech(dialog: Dialog, frame: Any) -> None:
    """A frame comes by once for each processor, within a moment."""
    speech, now = dialog.speech, time.monotonic()
    if _is(frame, "VADUserStartedSpeakingFrame") or _is(frame, "ProposedUserStartedSpeakingFrame"):
        dialog.speech = None
    elif _is(frame, "VADUserStoppedSpeakingFrame"):
        dialog.speech = speech if speech and not speech.from_detection else Wait()
        dialog.speech.start(monotonic_at(frame.timestamp) - frame.stop_secs)
    elif _is(frame, "ProposedUserStoppedSpeakingFrame"):
        dialog.speech = speech or Wait(now, from_detection=True)
    elif _is(frame, "TranscriptionFrame") and speech and speech.speech_ended:
        speech.add("transcription", speech.speech_ended, now)


def _utterance(dialog: Dialog) -> Exchange:
    """It is one turn, however often the model is run on what the caller has said so far."""
    dialog.utterance = dialog.utterance or dialog.begin()
    dialog.utterance.end_speech()
    return dialog.utterance


def _aggregating(aggregator: Any, speculation: object = None, **options: Any) -> AbstractContextManager[None]:
    dialog = _dialog(_worker(aggregator))
    if dialog.over_socket or aggregator._realtime_service_mode:  # it was answered before its transcript was known
        return entered(dialog.current().scope(dialog.agent))
    if speculation or aggregator._aggregation or dialog.utterance:
        return entered(_utterance(dialog).scope(dialog.agent))
    return _NOTHING


def _pushing_context(aggregator: Any, direction: Any = None) -> AbstractContextManager[None]:
    """The assistant's aggregator never has new input. Downstream, it only passes the finished context on."""
    exchange = running_exchange() or _dialog(_worker(aggregator)).current()
    return entered(exchange.scope(exchange.turn.agent))


def _turn_started(aggregator: Any, /, *args: Any) -> None:
    _dialog(_worker(aggregator)).utterance = None


def _turn_stopping(aggregator: Any, /, *args: Any) -> AbstractContextManager[Dialog]:
    dialog = _dialog(_worker(aggregator))
    if aggregator._realtime_service_mode and not dialog.over_socket:
        _utterance(dialog)
    return nullcontext(dialog)


def _turn_stopped(dialog: Dialog, _: object) -> None:
    dialog.utterance = None


def _synthesising(service: Any, /, *args: Any, **kwargs: Any) -> None:
    """Words that the program has it say while a turn is at work end the wait too."""
    latest = _dialog(_worker(service)).latest
    if exchange := running_exchange() or (latest if latest and latest.is_working else None):
        exchange.wait.add("synthesis", time.monotonic())


def _speaking() -> None:
    """The audio may come from a task of the synthesiser's, and may still be the last turn's."""
    dialog = running_dialog.get()
    exchange = dialog and dialog.latest
    if exchange and not exchange.wait.is_over and (exchange.wait.has("synthesis") or running_exchange() is exchange):
        exchange.wait.end(time.monotonic(), exchange.turn, exchange.turn.agent)


class _ToolRun:
    """It lasts until its result, which the handler may give before it returns, after it has, or never."""

    def __init__(self, exchange: Exchange, agent: str | None, call: Any) -> None:
        self.timer = ToolTimer(call.function_name, call.arguments, exchange.scope(agent))
        self.span = exchange.wait.add("tools", time.monotonic())

    def finish(self, error: BaseException | None = None) -> None:
        self.span.end = self.timer.ended = time.monotonic()
        self.timer.finish(error)


def _queueing_tools(service: Any, calls: Any) -> None:
    """Those that run one after another are started by a task that serves every turn."""
    exchange = running_exchange() or _dialog(_worker(service)).current()
    for call in calls:
        _tag(call, exchange)


def _starting_tool(service: Any, call: Any) -> AbstractContextManager[None]:
    worker = _worker(service)
    exchange = _causes.get(id(call)) or running_exchange() or _dialog(worker).current()
    return _running_tool(exchange, _agent(worker), call, _tool_runs.setdefault(worker, {}))


@contextmanager
def _running_tool(exchange: Exchange, agent: str | None, call: Any, runs: dict[str, _ToolRun]) -> Iterator[None]:
    run = runs[call.tool_call_id] = _ToolRun(exchange, agent, call)
    try:
        with _working(exchange, agent):
            yield
    except BaseException as error:
        if runs.pop(call.tool_call_id, None):
            run.finish(error)
        raise
    run.timer.ended = time.monotonic()


def _tool_answered(worker: Any, frame: Any) -> None:
    is_final = frame.properties is None or frame.properties.is_final
    if is_final and (run := _tool_runs.get(worker, {}).pop(frame.tool_call_id, None)):
        run.timer.returned(frame.result)
        run.timer.error_type = TOOL_ERROR if frame.error else None
        run.finish()


@contextmanager
def _running(worker: Any, dialog: Dialog) -> Iterator[None]:
    try:
        with dialog.listening():
            yield
    finally:
        for run in _tool_runs.pop(worker, {}).values():
            run.timer.finish()


def _activating(worker: Any, worker_name: str, **options: Any) -> None:
    """A hand-off, or the first agent's start."""
    _activations.setdefault(worker.bus, {})[worker_name] = running_exchange() or _dialog(worker).begin()


def _activated(worker: Any, arguments: object) -> AbstractContextManager[None]:
    exchange = _activations.get(worker.bus, {}).pop(worker.name, None)
    if exchange is None or not worker.bridged:
        return _NOTHING
    _dialogs[worker] = exchange.dialog  # it speaks through the other's transport
    return entered(exchange.scope(_agent(worker)))


def _asked_realtime(service: Any, _: object) -> None:
    """A response that was refused will never be done, and the next would wait for it."""
    if (exchange := _dialog(_worker(service)).latest) and exchange.turn.stopped:
        service._response_active = False


def _hook_processors(module: ModuleType) -> None:
    patch(module.FrameProcessor, "queue_frame", _but_for_audio(_queueing_at_processor))
    patch(module.FrameProcessor, "_FrameProcessor__process_frame", _but_for_audio(_processing))


def _hook_workers(module: ModuleType) -> None:
    around(module.PipelineWorker, "run", lambda worker, params: _running(worker, _dialog(worker)))
    before(module.PipelineWorker, "queue_frame", _queueing)


def _hook_aggregators(module: ModuleType) -> None:
    aggregator = module.LLMUserAggregator
    around(aggregator, "_push_aggregation", _aggregating)
    around(aggregator, "_run_speculative_inference", _aggregating)
    before(aggregator, "_on_user_turn_started", _turn_started)
    around(aggregator, "_on_user_turn_stopped", _turn_stopping, _turn_stopped)
    around(module.LLMAssistantAggregator, "push_context_frame", _pushing_context)


def _hook_models(module: ModuleType) -> None:
    before(module.LLMService, "push_frame", _queueing_at_processor)  # which holds a speculative answer back
    before(module.LLMService, "_run_sequential_function_calls", _queueing_tools)
    around(module.LLMService, "_run_function_call", _starting_tool)
    around(module.LLMService, "_generate_summary", _summarising)


def _hook_realtime(module: ModuleType) -> None:
    around(module.OpenAIRealtimeLLMService, "_create_response", nullcontext, _asked_realtime)


_HOOKS: dict[str, Callable[[ModuleType], None]] = {
    "processors.frame_processor": _hook_processors,
    "pipeline.worker": _hook_workers,
    "processors.aggregators.llm_response_universal": _hook_aggregators,
    "processors.aggregators.llm_context_summarizer": lambda module: around(
        module.LLMContextSummarizer, "_generate_summary_with_dedicated_llm", _summarising
    ),
    "services.llm_service": _hook_models,
    "services.tts_service": lambda module: before(module.TTSService, "_synthesize_text", _synthesising),
    "services.openai.realtime.llm": _hook_realtime,
    "workers.base_worker": lambda module: before(module.BaseWorker, "activate_worker", _activating),
    "workers.llm.llm_worker": lambda module: around(module.LLMWorker, "on_activated", _activated),
}
LIBRARY = Library(
    tried="1.15",
    hooks={f"{_NAME}.{name}": hook for name, hook in _HOOKS.items()},
    layers=(
        Layer(_NAME, "resend", "retry_on_timeout on Pipecat's LLM service"),
        Layer(
            _NAME,
            "reask",
            "the functions that are registered on Pipecat's LLM service",
            openings=("The function `", '"The function `'),
            proof="` is not currently available",
        ),
    ),
)
