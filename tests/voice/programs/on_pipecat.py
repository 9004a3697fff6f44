"""Pipecat with a scripted voice detector, transcriber, voice and speaker."""

import asyncio
from contextlib import asynccontextmanager

from caller import (
    INSTRUCTIONS,
    SILENCE,
    SILENCE_S,
    SOUND,
    SYNTHESIS_S,
    TRANSCRIPT,
    TRANSCRIPTION_S,
    Caller,
    look_up,
    until,
)
from pipecat.bus import BusBridgeProcessor
from pipecat.flows import FlowManager
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TTSService
from pipecat.turns.user_start import VADUserTurnStartStrategy
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import EagerUserTurnStrategies, ExternalUserTurnStrategies, UserTurnStrategies
from pipecat.workers.llm import LLMWorker, LLMWorkerActivationArgs, tool
from pipecat.workers.runner import WorkerRunner

import turnmeter

caller = Caller()


class Voice(TTSService):
    def __init__(self):
        settings = TTSSettings(model=None, voice=None, language=None)
        super().__init__(push_start_frame=True, push_stop_frames=True, settings=settings)

    async def run_tts(self, text, context_id):
        await asyncio.sleep(SYNTHESIS_S)
        yield frames.TTSAudioRawFrame(SOUND, 24000, 1, context_id=context_id)


class Speaker(FrameProcessor):
    """Tells of each answer once it is whole."""

    answering = False

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        await self.push_frame(frame, direction)
        if isinstance(frame, frames.TTSAudioRawFrame):
            caller.hears()
        if isinstance(frame, frames.TextFrame):
            self.answering = True
        elif isinstance(frame, frames.LLMFullResponseEndFrame) and self.answering:
            self.answering = False
            caller.outcomes.append("answered")


async def lookup(params, order: str):
    """PLANTED_description was said."""
    await params.result_callback(await look_up())
    await asyncio.sleep(0.2)  # the model is asked meanwhile


async def lookup_later(params):
    """Answers after it has returned."""

    async def answer():
        await params.result_callback(await look_up())

    params.llm.create_task(answer())


async def hang_up(params):
    """Gives no result."""
    caller.outcomes.append("hung up")


async def fail(params):
    """Raises."""
    raise ValueError("PLANTED_exception was said")


def model(**options):
    return OpenAILLMService(
        settings=OpenAILLMService.Settings(model="gpt-4o", system_instruction=INSTRUCTIONS), **options
    )


def by_silence():
    stop = SpeechTimeoutUserTurnStopStrategy(user_speech_timeout=SILENCE_S)
    return UserTurnStrategies([VADUserTurnStartStrategy()], [stop])


@asynccontextmanager
async def running(*services, turns=None, pair=None, others=(), runner=None, **options):
    context = LLMContext() if others else LLMContext(tools=[lookup, lookup_later, hang_up, fail])
    listening = LLMUserAggregatorParams(user_turn_strategies=turns or by_silence())
    pair = pair or LLMContextAggregatorPair(context, user_params=listening)
    worker = PipelineWorker(Pipeline([pair.user(), *services, Speaker(), pair.assistant()]), **options)
    started, runner = asyncio.Event(), runner or WorkerRunner(handle_sigint=False)
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    worker.add_event_handler("on_pipeline_error", note_error)
    await runner.add_workers(worker, *others)
    task = asyncio.create_task(runner.run())
    await started.wait()
    yield worker
    await runner.cancel()
    await task


def note_error(worker, frame):
    if isinstance(frame.exception, turnmeter.BudgetExceeded):
        caller.outcomes.append("stopped")


@asynccontextmanager
async def answered(worker):
    before = len(caller.outcomes)
    yield
    await until(lambda: len(caller.outcomes) > before)
    await worker.flush_pipeline()


async def type_to(worker, inputs):
    for _ in range(int(inputs)):
        async with answered(worker):
            message = {"role": "user", "content": "PLANTED_message was said"}
            await worker.queue_frame(frames.LLMMessagesAppendFrame([message], run_llm=True))


async def typed(inputs, sequential=""):
    async with running(model(run_in_parallel=not sequential), conversation_id="PLANTED_conversation") as worker:
        await type_to(worker, inputs)


async def reacting(inputs):
    class User(FrameProcessor):
        left = int(inputs)

        async def process_frame(self, frame, direction):
            await super().process_frame(frame, direction)
            await self.push_frame(frame, direction)
            if isinstance(frame, frames.StartFrame | frames.LLMFullResponseEndFrame) and self.left:
                self.left -= 1
                message = {"role": "user", "content": f"PLANTED_message {self.left} was said"}
                await self.pipeline_worker.queue_frames(
                    [frames.LLMMessagesAppendFrame([message]), frames.LLMRunFrame()]
                )

    async with running(model(), User()):
        await until(lambda: len(caller.outcomes) == int(inputs))


async def summarised():
    results = []
    (service := model()).add_event_handler("on_after_push_frame", lambda _, frame: results.append(type(frame)))
    async with running(service) as worker:
        await type_to(worker, 4)
        await worker.queue_frame(frames.LLMSummarizeContextFrame())
        await until(lambda: frames.LLMContextSummaryResultFrame in results)


async def impatient():
    async with running(model(retry_on_timeout=True, retry_timeout_secs=2)) as worker:
        await type_to(worker, 1)


async def billed(inputs):
    await spoken(inputs, OpenAITTSService(api_key="key"))


async def spoken(inputs, voice=None):
    async with running(model(), voice or Voice()) as worker:
        for _ in range(int(inputs)):
            async with answered(worker):
                await worker.queue_frame(frames.VADUserStartedSpeakingFrame())
                await asyncio.sleep(0.1)
                caller.falls_silent()
                await asyncio.sleep(0.05)
                await worker.queue_frame(frames.VADUserStoppedSpeakingFrame(stop_secs=0.05))
                await asyncio.sleep(TRANSCRIPTION_S)
                await worker.queue_frame(frames.TranscriptionFrame(TRANSCRIPT, "PLANTED_user", "", finalized=True))


async def eager():
    """The transcriber finds the end of each turn itself, and the first time it guesses the words wrongly."""
    seen = []
    (service := model()).add_event_handler("on_after_process_frame", lambda _, frame: seen.append(type(frame)))
    async with running(service, Voice(), turns=EagerUserTurnStrategies(speculation_timeout=60)) as worker:
        for guess in ("PLANTED_guess", TRANSCRIPT):
            async with answered(worker):
                await worker.queue_frame(frames.ProposedUserStartedSpeakingFrame())
                await asyncio.sleep(0.1)
                caller.falls_silent()
                seen.clear()
                await worker.queue_frame(frames.EagerTranscriptionFrame(guess, "PLANTED_user", ""))
                await until(lambda: frames.LLMContextFrame in seen)
                await worker.queue_frame(frames.TranscriptionFrame(TRANSCRIPT, "PLANTED_user", "", finalized=True))
                await asyncio.sleep(0.1)  # or the next frame, which is urgent, overtakes it
                await worker.queue_frame(frames.ProposedUserStoppedSpeakingFrame())


class Desk(LLMWorker):
    @tool
    async def transfer(self, params):
        """Hand the caller over."""
        greeting = LLMWorkerActivationArgs(messages=[{"role": "developer", "content": "PLANTED_greeting was said"}])
        await params.result_callback(None)
        await self.activate_worker("billing", args=greeting, deactivate_self=True)


async def team():
    runner = WorkerRunner(handle_sigint=False)
    agents = [Desk(name, llm=model(), bridged=(), active=name == "desk") for name in ("desk", "billing")]
    bridge = BusBridgeProcessor(bus=runner.bus, worker_name="main")
    ready = []
    for agent in agents:
        agent.add_event_handler("on_pipeline_started", lambda *_: ready.append(True))
    async with running(bridge, others=agents, runner=runner, name="main") as worker:
        await until(lambda: len(ready) == 2)
        await type_to(worker, 2)


async def flow():
    def node(name, **fields):
        return {"name": name, "task_messages": [{"role": "developer", "content": INSTRUCTIONS}], **fields}

    async def transfer(flow_manager):
        """Hand the caller over."""
        return {"status": "PLANTED_result was said"}, node("billing")

    pair = LLMContextAggregatorPair(
        LLMContext(), user_params=LLMUserAggregatorParams(user_turn_strategies=by_silence())
    )
    async with running(service := model(), pair=pair) as worker:
        async with answered(worker):
            manager = FlowManager(worker=worker, llm=service, context_aggregator=pair)
            await manager.initialize(node("desk", functions=[transfer]))
        await type_to(worker, 2)


async def realtime(url, inputs, commit=""):
    session = events.SessionProperties(audio=events.AudioConfiguration(input=events.AudioInput(turn_detection=False)))
    settings = OpenAIRealtimeLLMService.Settings(session_properties=session) if commit else None
    service = OpenAIRealtimeLLMService(api_key="key", base_url=url + "/realtime", settings=settings)
    turns = None if commit else ExternalUserTurnStrategies()
    async with running(service, turns=turns) as worker:
        async with answered(worker):
            await worker.queue_frame(frames.LLMRunFrame())
        for _ in range(int(inputs)):
            async with answered(worker):
                if commit:
                    await worker.queue_frame(frames.VADUserStartedSpeakingFrame())
                caller.falls_silent()
                await worker.queue_frames([frames.InputAudioRawFrame(sound, 24000, 1) for sound in (SOUND, SILENCE)])
                if commit:
                    await worker.queue_frame(frames.VADUserStoppedSpeakingFrame())


caller.plays(globals())
