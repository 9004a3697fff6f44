"""LiveKit Agents with a scripted microphone, voice detector, transcriber, voice and speaker."""

import asyncio
import time
from contextlib import asynccontextmanager

import aiohttp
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
from livekit import rtc
from livekit.agents import Agent, AgentSession, AgentTask, APIConnectOptions, function_tool, llm, stt, tts, vad
from livekit.agents.voice import io
from livekit.agents.voice.agent_session import SessionConnectOptions
from livekit.plugins import openai

import turnmeter

caller = Caller()


class Microphone(io.AudioInput):
    def __init__(self):
        super().__init__(label="microphone")
        self.sounds = asyncio.Queue()

    async def __anext__(self):
        data = await self.sounds.get()
        return rtc.AudioFrame(data, 24000, 1, len(data) // 2)


class Detector(vad.VAD):
    def __init__(self):
        super().__init__(capabilities=vad.VADCapabilities(update_interval=0.1))

    def stream(self):
        return Detection(self)


class Detection(vad.VADStream):
    async def _main_task(self):
        async for frame in self._input_ch:
            if isinstance(frame, rtc.AudioFrame) and any(frame.data):
                self._event_ch.send_nowait(vad.VADEvent(vad.VADEventType.START_OF_SPEECH, 0, time.time(), 0, 0))
                await asyncio.sleep(0.05)
                ended = vad.VADEvent(vad.VADEventType.END_OF_SPEECH, 0, time.time(), 0, 0.05, [frame])
                self._event_ch.send_nowait(ended)


class Transcriber(stt.STT):
    def __init__(self):
        super().__init__(capabilities=stt.STTCapabilities(streaming=True, interim_results=False))

    async def _recognize_impl(self, buffer, **options):
        raise NotImplementedError

    def stream(self, *, conn_options, **options):
        return Transcription(stt=self, conn_options=conn_options)


class Transcription(stt.RecognizeStream):
    async def _run(self):
        async for frame in self._input_ch:
            if isinstance(frame, rtc.AudioFrame) and any(frame.data):
                await asyncio.sleep(TRANSCRIPTION_S + 0.05)
                said = [stt.SpeechData("en", TRANSCRIPT)]
                self._event_ch.send_nowait(stt.SpeechEvent(stt.SpeechEventType.FINAL_TRANSCRIPT, alternatives=said))


class Voice(tts.TTS):
    def __init__(self):
        super().__init__(capabilities=tts.TTSCapabilities(streaming=False), sample_rate=24000, num_channels=1)

    def synthesize(self, text, *, conn_options):
        return Synthesis(tts=self, input_text=text, conn_options=conn_options)


class Synthesis(tts.ChunkedStream):
    async def _run(self, output):
        await asyncio.sleep(SYNTHESIS_S)
        output.initialize(request_id="r", sample_rate=24000, num_channels=1, mime_type="audio/pcm")
        output.push(SOUND)
        output.flush()


class Speaker(io.AudioOutput):
    playing = False

    def __init__(self):
        super().__init__(label="speaker", capabilities=io.AudioOutputCapabilities(pause=False))

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self.playing:
            self.playing = True
            self.on_playback_started(created_at=time.time())
            caller.hears()

    def flush(self):
        super().flush()
        self.clear_buffer()

    def clear_buffer(self):
        if self.playing:
            self.playing = False
            self.on_playback_finished(playback_position=0.2, interrupted=False)


class Desk(Agent):
    def __init__(self, **options):
        super().__init__(instructions=INSTRUCTIONS, **options)

    @function_tool
    async def lookup(self, order: str):
        """PLANTED_description was said."""
        return await look_up()

    @function_tool
    async def transfer(self):
        """Hand the caller over."""
        return Billing(chat_ctx=self.chat_ctx.copy(exclude_instructions=True))

    @function_tool
    async def ask_name(self):
        """Find out who is calling."""
        return await Naming(instructions=INSTRUCTIONS)


class Billing(Desk):
    async def on_enter(self):
        await self.session.generate_reply(instructions="PLANTED_greeting was said")


class Naming(AgentTask):
    async def on_enter(self):
        await self.session.generate_reply(instructions="PLANTED_greeting was said")

    @function_tool
    async def named(self, name: str):
        """Note the name."""
        self.complete(name)


@asynccontextmanager
async def started(model, agent=None, audio=False, retry_interval=0.01, **options):
    turns = {"turn_detection": "manual", "interruption": {"mode": "vad"}} | options.pop("turns", {})
    retries = SessionConnectOptions(llm_conn_options=APIConnectOptions(retry_interval=retry_interval))
    options = {"vad": None, "aec_warmup_duration": None} | options
    async with AgentSession(llm=model, turn_handling=turns, conn_options=retries, **options) as session:
        session.on("close", lambda event: event.error and caller.outcomes.append("closed"))
        if audio:
            session.input.audio, session.output.audio = Microphone(), Speaker()
        await session.start(agent or Desk())
        yield session


async def type_to(session, inputs, **options):
    for _ in range(int(inputs)):
        try:
            await session.run(user_input="PLANTED_message was said", **options)
            caller.outcomes.append("answered")
        except turnmeter.BudgetExceeded:
            caller.outcomes.append("stopped")


async def speak_to(session, inputs, commit=False):
    for _ in range(int(inputs)):
        speeches = []
        session.on("speech_created", lambda event, speeches=speeches: speeches.append(event.speech_handle))
        caller.falls_silent()
        for sound in (SOUND, SILENCE, SILENCE):
            session.input.audio.sounds.put_nowait(sound)
        if commit:
            await until(session.input.audio.sounds.empty)
            session.commit_user_turn()
        await until(lambda speeches=speeches: speeches and all(speech.done() for speech in speeches))
        await session.wait_for_idle()


async def typed(inputs, retry_interval=0.01):
    async with started(openai.LLM(model="gpt-4o"), retry_interval=float(retry_interval)) as session:
        await type_to(session, inputs)


async def with_fallback(inputs):
    models = llm.FallbackAdapter([openai.LLM(model="gpt-4o"), openai.LLM(model="gpt-4o-mini")], attempt_timeout=60)
    models.on("llm_availability_changed", lambda event: caller.outcomes.append("unavailable"))
    async with started(models) as session:
        await type_to(session, inputs)


async def structured():
    async with started(openai.LLM(model="gpt-4o"), Naming(instructions=INSTRUCTIONS)) as session:
        await session.wait_for_idle()
        await type_to(session, 1, output_type=str)


async def unprompted():
    """The agent speaks after a silence, and is then replaced, by tasks that inherit the last turn's context."""

    async def later():
        await over.wait()
        await session.generate_reply(instructions="PLANTED_reminder was said")
        session.update_agent(Billing())

    over, tasks = asyncio.Event(), []
    async with started(openai.LLM(model="gpt-4o")) as session:
        session.once("function_tools_executed", lambda event: tasks.append(asyncio.create_task(later())))
        await type_to(session, 1)
        over.set()
        await tasks[0]
        await until(lambda: any(item.type == "message" for item in session.current_agent.chat_ctx.items[2:]))


async def reacting(inputs):
    def react(event):
        if getattr(event.item, "role", None) == "assistant":
            caller.outcomes.append("answered")
            if len(caller.outcomes) < int(inputs):
                session.generate_reply(user_input="PLANTED_message was said")

    async with started(openai.LLM(model="gpt-4o")) as session:
        session.on("conversation_item_added", react)
        session.generate_reply(user_input="PLANTED_message was said")
        await until(lambda: len(caller.outcomes) == int(inputs))


async def marked():
    async with started(openai.LLM(model="gpt-4o")) as session:
        for _ in range(2):
            with turnmeter.turn("chat", tenant="acme"):
                await type_to(session, 1)


async def two_sessions():
    await asyncio.gather(typed(2), typed(2))


async def spoken(inputs, preemptive="", **parts):
    turns = {
        "turn_detection": "vad",
        "endpointing": {"min_delay": SILENCE_S * (4 if preemptive else 1)},
        "preemptive_generation": {"enabled": bool(preemptive)},
    }
    parts = {"vad": Detector(), "stt": Transcriber(), "tts": Voice(), "turns": turns} | parts
    agent = Editor() if preemptive == "discarded" else Desk()
    async with started(openai.LLM(model="gpt-4o"), agent, audio=True, **parts) as session:
        await speak_to(session, inputs)


async def billed(inputs):
    await spoken(inputs, stt=openai.STT(use_realtime=False), tts=openai.TTS(model="tts-1", response_format="pcm"))


class Editor(Desk):
    async def on_user_turn_completed(self, turn_ctx, new_message):
        turn_ctx.add_message(role="assistant", content="PLANTED_retrieved was said")


async def realtime(url, inputs, commit=""):
    async with aiohttp.ClientSession() as http:
        detection = {"turn_detection": None} if commit else {}
        model = openai.realtime.RealtimeModel(base_url=url, http_session=http, **detection)
        async with started(model, audio=True, turns={} if commit else {"turn_detection": "realtime_llm"}) as session:
            await speak_to(session, inputs, commit)
            await type_to(session, 2)


caller.plays(globals())
