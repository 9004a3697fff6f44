"""Billed endpoints beyond chat: each is a call, or leaves a notice."""

import asyncio
import json
import threading

import aiohttp
import boto3
import httpx2
import pytest
import requests
from google import genai
from support import sql, turnmeter
from support.clients import anthropic_client, ask, openai_client
from support.planted import assert_no_marker, stored_bytes, text
from support.provider import Raw, Say, sse
from support.replies import SAID, chat, cohere, generated, interaction, message, plain, response
from websockets.sync.server import serve

SOUND = ("a.wav", text("sound").encode())
COSTS = "SELECT api, model, round(cost_usd, 6) AS usd, cost_missing FROM calls ORDER BY started_at"


def costs():
    return [tuple(row.values()) for row in sql(COSTS)]


def gemini_client(provider):
    return genai.Client(api_key="k", vertexai=False, http_options={"base_url": provider.url})


def lines(*documents):
    return Raw(
        [json.dumps(each).encode() + b"\n" for each in documents], headers={"content-type": "application/binary"}
    )


def test_images_speech_and_transcription_are_calls(provider, recorded, data_dir):
    drawn = {"input_tokens": 100, "output_tokens": 1000, "input_tokens_details": {"image_tokens": 0}}
    heard = {"type": "tokens", "input_tokens": 1000, "output_tokens": 0, "input_token_details": {"audio_tokens": 1000}}
    provider.play(
        plain({"data": [{"revised_prompt": text("prompt")}], "usage": drawn}),
        plain({"data": [{"url": text("url")}]}),
        Raw([b"ID3\xff\xfb" * 99], headers={"content-type": "audio/mpeg"}),
        Raw([b"\0\0\0" * 99], headers={"content-type": "audio/pcm"}),
        plain({"text": text("speech"), "usage": {"type": "duration", "seconds": 600}}),
        plain({"text": text("speech"), "usage": heard}),
        Raw([text("speech").encode()], headers={"content-type": "text/plain"}),
    )
    client = openai_client(provider)
    for model in ("gpt-image-2", "dall-e-3"):
        client.images.generate(model=model, prompt=text("prompt"))
    for model in ("tts-1", "gpt-4o-mini-tts"):
        client.audio.speech.create(model=model, voice="alloy", input=text("input").ljust(1000))
    for model, form in (("whisper-1", "json"), ("gpt-4o-transcribe", "json"), ("whisper-1", "text")):
        client.audio.transcriptions.create(model=model, file=SOUND, prompt=text("hint"), response_format=form)
    assert recorded.column("outcome") == [None] * 7
    assert costs() == [
        ("images", "gpt-image-2", 0.0305, False),
        ("images", "dall-e-3", None, True),
        ("speech", "tts-1", 0.015, False),
        ("speech", "gpt-4o-mini-tts", None, True),
        ("transcription", "whisper-1", 0.06, False),
        ("transcription", "gpt-4o-transcribe", 0.006, False),
        ("transcription", "whisper-1", None, True),
    ]
    assert_no_marker(stored_bytes(data_dir))


def test_a_form_names_its_model_in_any_library(provider, recorded):
    async def with_aiohttp():
        form = aiohttp.FormData({"model": "whisper-1"})
        form.add_field("file", SOUND[1], filename=SOUND[0])
        async with aiohttp.ClientSession() as session, session.post(url, data=form) as reply:
            await reply.read()

    url = provider.url + "/v1/audio/transcriptions"
    provider.play(plain({"text": "Hello", "duration": 60}))
    for library in (requests, httpx2):
        library.post(url, data={"model": "whisper-1"}, files={"file": SOUND})
    asyncio.run(with_aiohttp())
    assert [(call["model"], call["usage"]) for call in recorded()] == [("whisper-1", {"audio_seconds": 60})] * 3


def test_reranking_cohere_and_databricks_are_calls(provider, recorded, data_dir):
    billed = {"billed_units": {"input_tokens": 1000, "output_tokens": 100}}
    streamed = sse(
        {"type": "content-delta", "delta": {"message": {"content": {"text": "Done."}}}},
        {"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": billed}},
    )
    in_lines = lines({"text": "Done."}, {"finish_reason": "COMPLETE", "response": {"text": "Done.", "meta": billed}})
    asked = {"model": "command-a-03-2025", "messages": SAID}
    ranked = {"model": "rerank-v3.5", "query": text("query"), "documents": [text("document")]}
    exchanges = [
        ("/v2/rerank", ranked, plain({"results": [{}], "meta": {"billed_units": {"search_units": 3}}})),
        ("/v2/chat", asked, plain(cohere())),
        ("/v2/chat", asked | {"stream": True}, Raw(streamed)),
        ("/v1/chat", {"model": asked["model"], "message": text("message"), "stream": True}, in_lines),
        ("/serving-endpoints/support/invocations", {"messages": SAID}, plain(chat())),
    ]
    for path, body, reply in exchanges:
        provider.play(reply)
        httpx2.post(provider.url + path, json=body)
    assert costs() == [
        ("rerank", "rerank-v3.5", 0.006, False),
        *[("cohere", "command-a-03-2025", 0.0035, False)] * 3,
        ("openai-chat", "gpt-4o", 0.0035, False),
    ]
    assert_no_marker(stored_bytes(data_dir))


def test_a_batchs_results_are_calls_at_batch_rates_however_often_they_are_read(provider, recorded, data_dir):
    def openais(body):
        return {"id": "batch_req_1", "custom_id": text("id"), "response": {"status_code": 200, "body": body}}

    failed = {"custom_id": "b", "result": {"type": "errored", "error": {"message": text("error")}}}
    results_url = provider.url + "/v1/messages/batches/b1/results"
    inlined = {"inlinedResponses": {"inlinedResponses": [{"response": generated() | {"responseId": "g1"}}]}}
    for _ in range(2):
        provider.play(lines(openais(chat()), openais(response(model="gpt-4o"))), lines({"messages": SAID}))
        for file in ("file-results", "file-training"):
            openai_client(provider).files.content(file).read()
        succeeded = {"custom_id": text("id"), "result": {"type": "succeeded", "message": message()}}
        provider.play(plain({"id": "b1", "results_url": results_url}), lines(failed, succeeded))
        assert len(list(anthropic_client(provider).messages.batches.results("b1"))) == 2
        provider.play(plain({"name": "batches/b2", "response": inlined}))
        with gemini_client(provider) as client:
            client.batches.get(name="batches/b2")
    assert sorted(row[1:] for row in costs()) == [
        ("claude-opus-5", 0.00375, False),
        ("gemini-3.5-flash", 0.0012, False),
        *[("gpt-4o", 0.00175, False)] * 2,
    ]
    assert_no_marker(stored_bytes(data_dir))


def test_a_background_interaction_is_amended_by_polling(provider, recorded):
    provider.play(plain({"id": "v1_1", "status": "in_progress"}), plain(interaction()))
    with gemini_client(provider) as client:
        begun = client.interactions.create(model="gemini-3.5-flash", input="Research", background=True)
        client.interactions.get(begun.id), client.interactions.get(begun.id)
    assert costs() == [("gemini-interactions", "gemini-3.5-flash", 0.0024, False)]


def test_what_has_no_count_is_named_and_check_cannot_pass(provider, recorded, data_dir):
    provider.play(Say("Done."))
    ask(gpt := openai_client(provider))
    turnmeter("check", "--max-usd", 1)
    provider.play(plain({"id": "x", "name": "cachedContents/x", "output": {"text": ""}, "sessionId": "s", "data": []}))
    keys = {"aws_access_key_id": "k", "aws_secret_access_key": "k", "region_name": "us-east-1"}
    gpt.batches.create(input_file_id="f", endpoint="/v1/responses", completion_window="24h")
    gpt.containers.create(name=text("name"))
    anthropic_client(provider).beta.sessions.events.send("sesn_PLANTED", events=[])
    with gemini_client(provider) as client:
        client.caches.create(model="gemini-3.5-flash", config={"contents": text("book")})
    boto3.client("bedrock-agent-runtime", endpoint_url=provider.url, **keys).retrieve_and_generate(input={"text": "?"})
    provider.play(plain({"error": {"code": "bad_request"}}, 400))
    httpx2.post(provider.url + "/v1/videos", json={"model": "sora-2", "prompt": "A cat"})
    things = ["batches", "code_containers", "hosted_agents", "cache_storage", "retrieval"]
    assert recorded.column("reason", "gap") == [f"billed_{thing}" for thing in things]
    assert ">=$" in turnmeter("report").stdout.splitlines()[0]
    assert "leaves out cache storage" in turnmeter("check", "--max-usd", 1, status=2).stdout
    assert_no_marker(stored_bytes(data_dir))


@pytest.mark.parametrize("model", ["whisper-1", None])
def test_transcribing_a_realtime_input_is_billed_apart(recorded, model):
    def talk(connection):
        session = {"audio": {"input": {"transcription": {"model": model}}}}
        connection.send(json.dumps({"type": "session.updated", "session": session}))
        heard = {"transcript": text("speech"), "usage": {"type": "duration", "seconds": 60}}
        connection.send(json.dumps({"type": "conversation.item.input_audio_transcription.completed", **heard}))

    with serve(talk, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1"
        client = openai_client(type("Nowhere", (), {"url": "http://127.0.0.1"}), websocket_base_url=url)
        with client.realtime.connect(model="gpt-realtime") as session:
            session.recv(), session.recv()
    assert costs() == [("transcription", model, model and 0.006, model is None)]
