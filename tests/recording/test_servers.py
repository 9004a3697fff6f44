"""Turns in web servers and task queues, where one thread serves many people and a response outlives its handler."""

import asyncio
import multiprocessing
import socket
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from itertools import islice
from types import SimpleNamespace

import anyio.to_thread
import httpx2
import openai
import pytest
import tenacity
import uvicorn
from aiohttp import test_utils, web
from celery import Celery
from django import conf, http, urls
from django.core import asgi, wsgi
from flask import Flask
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route, WebSocketRoute
from support.clients import ask, openai_client
from support.provider import Call, Fail
from websockets.sync.client import connect

import turnmeter
from turnmeter.recorder import context


def over_asgi(app):
    async def get():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
            return (await client.get("http://app/")).text

    return asyncio.run(get())


def over_wsgi(app):
    with httpx2.Client(transport=httpx2.WSGITransport(app)) as client:
        return client.get("http://app/").text


# Each of these serves one request with a view, which is given the class of a streamed response.
def starlette(view, streamed=StreamingResponse):
    return over_asgi(Starlette(routes=[Route("/", lambda request: view(streamed))]))


def sse_starlette(view):
    return starlette(view, EventSourceResponse)


def flask(view):
    app = Flask("app")
    app.get("/")(lambda: view(app.response_class))
    return over_wsgi(app)


def django_handler(view, kind):
    if not conf.settings.configured:
        conf.settings.configure(ALLOWED_HOSTS=["app"], ROOT_URLCONF="app_urls", LOGGING_CONFIG=None)
    routes = [urls.path("", lambda request: view(http.StreamingHttpResponse))]
    sys.modules["app_urls"] = SimpleNamespace(urlpatterns=routes)
    urls.clear_url_caches()
    return asgi.get_asgi_application() if kind == "asgi" else wsgi.get_wsgi_application()


def django(view):
    return over_wsgi(django_handler(view, "wsgi"))


def django_asgi(view):
    return over_asgi(django_handler(view, "asgi"))


def aiohttp(view):
    async def handle(request):
        return view(lambda body: web.Response(text="".join(body)))

    async def get():
        app = web.Application()
        app.router.add_get("/", handle)
        async with test_utils.TestClient(test_utils.TestServer(app)) as client:
            return await (await client.get("/")).text()

    return asyncio.run(get())


def celery(view):
    @Celery(set_as_current=False).task(shared=False)
    def answer():
        return view("".join)

    return answer.apply().get()


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("serve", [starlette, flask, django, django_asgi, aiohttp, celery])
def test_the_same_question_after_someone_elses_failure_is_a_new_turn(provider, recorded, serve):
    def view(streamed):
        for _ in range(2):
            with suppress(openai.InternalServerError):
                ask(client)
        return streamed(iter(["sorry"]))

    provider.play(Fail(500))
    client = openai_client(provider, max_retries=0)
    assert [serve(view), serve(view)] == ["sorry"] * 2
    assert recorded.turns() == [["first", "resend"]] * 2


def in_a_pool(pool, function):
    return pool.submit(function).result()


def in_a_thread(pool, function):
    (thread := threading.Thread(target=function)).start()
    thread.join()


@pytest.mark.parametrize("serve", [starlette, flask, celery])
@pytest.mark.parametrize("hand_over", [in_a_pool, in_a_thread])
def test_a_repeat_stays_within_its_request_on_another_thread(provider, recorded, serve, hand_over):
    def attempt():
        with suppress(openai.InternalServerError):
            ask(client)

    def view(streamed):
        hand_over(pool, attempt), hand_over(pool, attempt)
        return streamed(iter(["sorry"]))

    provider.play(Fail(500))
    client = openai_client(provider, max_retries=0)
    with ThreadPoolExecutor(1) as pool:
        serve(view), serve(view)
    assert recorded.turns() == [["first", "resend"]] * 2


def test_a_request_in_no_turn_hands_another_process_only_its_own_function(recorded):
    def view(streamed):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return streamed(iter([pool.submit(eval, "str('turnmeter' in __import__('sys').modules)").result()]))

    assert flask(view) == "False"


@pytest.mark.parametrize("serve", [flask, django, celery])
def test_a_tool_is_not_put_in_the_turn_of_the_request_before(provider, recorded, serve):
    def asks(streamed):
        ask(openai_client(provider))
        return runs_tool(streamed)

    def runs_tool(streamed):
        return streamed(iter([turnmeter.tool(name="weather")(lambda: "sunny")()]))

    provider.play(Call("weather", {}))
    serve(asks), serve(runs_tool)
    assert recorded.column("turn_id", "tool_run") == [*recorded.column("turn_id"), None]


def test_a_spent_turn_does_not_stop_a_retry_in_the_next_request(provider, request, tmp_path):
    def asks(streamed):
        with suppress(turnmeter.BudgetExceeded):
            ask(openai_client(provider))
        return streamed(iter(["sorry"]))

    @tenacity.retry(stop=tenacity.stop_after_attempt(2))
    def reads_database(streamed):
        return streamed(iter([str(1 // divisors.pop())]))

    (tmp_path / "turnmeter.toml").write_text("[[budgets]]\nmax_calls = 1\n")
    request.getfixturevalue("recorded")
    provider.play(Fail(500))
    divisors = [1, 0]
    assert [flask(asks), flask(reads_database)] == ["sorry", "1"]


def test_a_celery_task_that_is_retried_continues_its_turn(provider, recorded):
    provider.play(Fail(400))
    app = Celery(set_as_current=False)

    @app.task(shared=False, autoretry_for=(openai.APIError,), max_retries=1)
    def answer():
        ask(openai_client(provider))

    answer.apply()
    assert recorded.turns() == [["first", "resend"]]


def answers(client):
    for text in "abc":
        try:
            yield ask(client, text).choices[0].message.content
        except turnmeter.BudgetExceeded:
            yield "refused"


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("serve", [starlette, sse_starlette, flask, django, django_asgi])
def test_a_streamed_response_is_held_to_the_turn_that_made_it(provider, recorded, serve):
    client = openai_client(provider)
    body = serve(turnmeter.turn("chat", max_calls=2)(lambda streamed: streamed(answers(client))))
    ask(client)
    assert (body.count("done"), body.count("refused")) == (2, 1)
    assert recorded.column("turn_name") == ["chat", "chat", None]


def test_a_bare_generator_that_a_flask_view_returns_is_held_to_its_turn(provider, recorded):
    assert flask(turnmeter.turn(max_calls=2)(lambda _: answers(openai_client(provider)))) == "donedonerefused"


@pytest.fixture
def a_minute_later(monkeypatch):
    monkeypatch.setattr(context, "LINGER_SECONDS", 0.0)


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("serve", [starlette, flask, django, django_asgi])
def test_a_long_stream_does_not_escape_its_budget_once_stopped(provider, recorded, a_minute_later, serve):
    client = openai_client(provider)
    body = serve(turnmeter.turn("chat", max_calls=1)(lambda streamed: streamed(answers(client))))
    assert body == "donerefusedrefused"


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("serve", [starlette, django, django_asgi])
def test_an_async_body_is_held_to_its_turn(provider, recorded, serve):
    async def body():
        for answer in answers(openai_client(provider)):
            yield answer

    assert serve(turnmeter.turn("chat", max_calls=2)(lambda streamed: streamed(body()))) == "donedonerefused"


def test_a_worker_that_a_stream_starts_does_not_keep_its_turn(provider, recorded, a_minute_later):
    async def work():
        await served.wait()
        ask(openai_client(provider))

    async def body():
        workers.append(asyncio.create_task(work()))
        yield "started"

    async def chat(request):
        with turnmeter.turn("chat"):
            return StreamingResponse(body())

    async def main():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(Starlette(routes=[Route("/", chat)]))) as client:
            await client.get("http://app/")
        served.set()
        await workers[0]

    served, workers = asyncio.Event(), []
    asyncio.run(main())
    assert recorded.column("turn_name") == [None]


@pytest.mark.parametrize("serve", [flask, django])
def test_a_turn_that_a_body_leaves_open_does_not_reach_the_next_request(provider, recorded, serve):
    def body():
        with turnmeter.turn("abandoned"):
            yield from answers(client)

    client, unfinished = openai_client(provider), body()
    serve(lambda streamed: streamed(islice(unfinished, 2)))
    serve(lambda streamed: streamed(ask(client).choices[0].message.content))
    unfinished.close()
    assert recorded.column("turn_name") == ["abandoned", "abandoned", None]


def test_a_background_task_stays_in_the_turn_that_made_it(provider, recorded):
    starlette(turnmeter.turn("chat")(lambda _: Response(background=BackgroundTask(ask, openai_client(provider)))))
    assert recorded.column("turn_name") == ["chat"]


@pytest.mark.parametrize("serve", [starlette, flask, django])
@pytest.mark.parametrize("outer", [None, "outer"])
def test_a_turn_that_a_plain_generator_opens_lasts_past_its_first_yield(provider, recorded, serve, outer):
    def view(streamed):
        return streamed(body())

    def body():
        with suppress(turnmeter.BudgetExceeded), turnmeter.turn("chat", max_calls=2):
            yield from answers(client)
        yield ask(client).choices[0].message.content

    client = openai_client(provider)
    assert serve(turnmeter.turn(outer)(view) if outer else view) == "donedonerefuseddone"
    assert recorded.column("turn_name") == ["chat", "chat", outer]


@contextmanager
def under_uvicorn(app):
    server = uvicorn.Server(uvicorn.Config(app, loop="asyncio", lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def test_a_turn_does_not_leak_into_the_next_request_on_its_connection(provider, recorded):
    @turnmeter.turn("upload", max_calls=1)
    async def upload(request):
        await request.body()
        return Response(ask(openai_client(provider)).choices[0].message.content)

    with under_uvicorn(Starlette(routes=[Route("/", upload, methods=["POST"])])) as url, httpx2.Client() as client:
        assert [client.post(url, content=bytes(2**20), timeout=60).text for _ in range(2)] == ["done"] * 2
    assert recorded.column("outer_turn_ids") == [None, None]


def test_a_turn_does_not_leak_into_a_websocket_that_reuses_its_connection(provider, recorded):
    @turnmeter.turn("upload")
    async def upload(request):
        await request.body()
        return Response()

    async def chat(websocket):
        await websocket.accept()
        await websocket.send_text(ask(openai_client(provider)).choices[0].message.content)

    with under_uvicorn(Starlette(routes=[Route("/", upload, methods=["POST"]), WebSocketRoute("/", chat)])) as url:
        gateway = HTTPConnection(url.removeprefix("http://"))
        gateway.request("POST", "/", bytes(2**20))
        gateway.getresponse().read()
        with connect(url.replace("http", "ws"), sock=gateway.sock) as websocket:
            assert websocket.recv(60) == "done"
    assert recorded.column("turn_name") == [None]


def test_a_wait_for_a_thread_that_is_collected_elsewhere_brings_no_turn_along(provider, recorded):
    async def abandon():
        with turnmeter.turn("abandoned"):
            (waiting := anyio.to_thread.run_sync(int)).send(None)
        return waiting

    async def main():
        (await asyncio.create_task(abandon())).close()
        ask(openai_client(provider))

    asyncio.run(main())
    assert recorded.column("turn_name") == [None]
