"""Marked turns: nesting, and following work wherever it runs."""

import asyncio
import multiprocessing.pool
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context

import openai
import pytest
from support import sql
from support.clients import ask, openai_client
from support.provider import Call, Say

import turnmeter


@pytest.fixture
def client(provider):
    return openai_client(provider)


def test_a_call_belongs_to_its_innermost_turn_and_rolls_up(client, recorded):
    with turnmeter.turn("outer", agent="lead", tenant="a", labels={"plan": 2}):
        ask(client)
        with turnmeter.turn("inner", tenant="b"):
            ask(client), ask(client)
    assert recorded.column("labels") == [{"plan": "2", "tenant": "a"}] + [{"plan": "2", "tenant": "b"}] * 2
    assert recorded.column("agent") == ["lead"] * 3
    assert sql("SELECT turn_name, calls, inferred FROM turns ORDER BY 1") == [
        {"turn_name": "inner", "calls": 2, "inferred": False},
        {"turn_name": "outer", "calls": 3, "inferred": False},
    ]


def test_a_turn_records_only_the_type_of_its_error(recorded):
    with pytest.raises(KeyError), turnmeter.turn("answer"):
        raise KeyError("secret")
    assert recorded.column("error_type", "turn") == ["KeyError"]


def test_the_decorator_opens_a_turn_for_each_call(provider, client, recorded):
    @turnmeter.turn()
    def plain():
        ask(client)

    @turnmeter.turn("named")
    async def awaited():
        async with openai_client(provider, openai.AsyncOpenAI) as other:
            await asyncio.gather(ask(other), asyncio.to_thread(ask, client))

    plain(), plain(), asyncio.run(awaited())
    assert recorded.column("turn_name") == ["plain", "plain", "named", "named"]
    assert [len(causes) for causes in recorded.turns()] == [1, 1, 2]


def test_a_decorated_generator_is_in_its_turn_only_while_it_runs(client, recorded):
    @turnmeter.turn()
    def steps():
        yield ask(client)
        yield ask(client)

    @turnmeter.turn()
    async def async_steps():
        yield ask(client)
        yield ask(client)

    async def main():
        async for _ in async_steps():
            ask(client)

    for _ in steps():
        ask(client)
    asyncio.run(main())
    assert recorded.column("turn_name") == ["steps", None] * 2 + ["async_steps", None] * 2
    assert recorded.column("turn_name", "turn") == ["steps", "async_steps"]


def test_a_turn_inside_a_decorated_generator_lasts_past_a_yield(client, recorded):
    @turnmeter.turn("outer")
    def steps():
        with turnmeter.turn("inner"):
            yield ask(client)
            yield ask(client)
        yield ask(client)

    @turnmeter.turn("outer")
    async def async_steps():
        with turnmeter.turn("inner"):
            yield ask(client)
            yield ask(client)
        yield ask(client)

    async def main():
        async for _ in async_steps():
            ask(client)

    for _ in steps():
        ask(client)
    asyncio.run(main())
    assert recorded.column("turn_name") == ["inner", None, "inner", None, "outer", None] * 2


@pytest.mark.parametrize("decorated", [False, True])
@pytest.mark.parametrize(("max_calls", "error_type"), [(2, None), (1, "BudgetExceeded")])
def test_a_generator_whose_reader_leaves_closes_quietly(client, recorded, decorated, max_calls, error_type):
    def steps():
        with suppress(turnmeter.BudgetExceeded):
            ask(client), ask(client)
        yield

    def steps_in_block():
        with chat:
            yield from steps()

    chat = turnmeter.turn("chat", max_calls=max_calls)
    next(generator := chat(steps)() if decorated else steps_in_block())
    generator.close()
    assert recorded.column("error_type", "turn") == [error_type]


@pytest.mark.parametrize("make_pool", [ThreadPoolExecutor, multiprocessing.pool.ThreadPool])
def test_two_turns_share_a_pool_and_a_later_job_joins_neither(client, recorded, make_pool):
    both_open = threading.Barrier(2)

    def work(name):
        with turnmeter.turn(name):
            both_open.wait(30)
            list(pool.map(lambda _: ask(client), range(3)))
            both_open.wait(30)

    with make_pool(3) as pool:
        threads = [threading.Thread(target=work, args=(name,)) for name in "ab"]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        list(pool.map(lambda _: ask(client), range(3)))
    assert sorted(recorded.column("turn_name")[:6]) == list("aaabbb")
    assert recorded.column("inferred")[6:] == [True] * 3


def test_a_thread_is_in_the_turn_that_started_it_until_that_ends(client, recorded):
    jobs = queue.Queue()

    def work():
        while jobs.get():
            ask(client)
            jobs.task_done()

    with turnmeter.turn("first"):
        (worker := threading.Thread(target=work)).start()
        jobs.put(True), jobs.join()
    jobs.put(True), jobs.put(False), worker.join()
    assert recorded.column("turn_name") == ["first", None]


def test_tasks_and_executor_jobs_stay_in_a_turn_that_has_returned(client, recorded):
    async def later():
        await asyncio.get_running_loop().run_in_executor(None, ask, client)

    async def main():
        async with turnmeter.turn("answer"):
            task = asyncio.create_task(later())
        await task
        ask(client)

    asyncio.run(main())
    assert recorded.column("turn_name") == ["answer", None]


def test_a_generator_may_be_closed_from_another_task(client, recorded):
    async def steps():
        async with turnmeter.turn("generator"):
            yield ask(client)
            yield

    async def main():
        async for _ in (generator := steps()):
            break
        await asyncio.create_task(generator.aclose())
        ask(client)

    asyncio.run(main())
    assert recorded.column("turn_name") == ["generator", None]


def test_a_decorated_async_generator_that_is_abandoned_is_closed_once(recorded):
    @turnmeter.turn()
    async def steps():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            seen.append("closed")

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: seen.append(context))
        for generator in generators:
            await anext(generator)

    seen, generators = [], [steps() for _ in range(10)]
    asyncio.run(main())
    assert seen == ["closed"] * 10


def test_one_reader_that_leaves_does_not_end_the_turn_of_another(client, recorded):
    def steps():
        with chat:
            while True:
                with turnmeter.turn("step"):
                    turn_id = chat.id
                yield turn_id
                ask(client)

    chat = turnmeter.turn("chat", max_calls=1)
    leaves, stays, theirs, ours = steps(), steps(), Context(), Context()
    left_id, _ = theirs.run(next, leaves), ours.run(next, stays)
    assert theirs.run(next, leaves) == left_id
    ours.run(leaves.close)  # as the collector may
    assert [turn["turn_id"] for turn in recorded("turn") if turn["turn_name"] == "chat"] == [left_id]
    ours.run(next, stays)
    with pytest.raises(turnmeter.BudgetExceeded):
        ours.run(next, stays)


def test_a_turn_can_be_joined_by_its_id(client, recorded):
    with turnmeter.turn("answer") as opened:
        ask(client)
        turn_id = opened.id
    with turnmeter.turn("answer", join=turn_id):
        ask(client)
    assert sql("SELECT turn_id, calls FROM turns") == [{"turn_id": turn_id, "calls": 2}]


def test_a_plain_tool_is_recorded_in_the_inferred_turn_that_asked_for_it(provider, client, recorded):
    @turnmeter.tool
    def weather(city):
        return f"Sunny in {city}"

    @turnmeter.tool(name="lookup")
    async def failing():
        raise KeyError

    provider.play(Call("weather", {}), Say("done"))
    ask(client)
    assert weather(city="Rome") == "Sunny in Rome"
    with pytest.raises(KeyError):
        asyncio.run(failing())
    ran, failed = recorded("tool_run")
    assert (ran["tool"], ran["argument_chars"], ran["result_chars"]) == ("weather", len('{"city":"Rome"}'), 13)
    assert (failed["tool"], failed["error_type"]) == ("lookup", "KeyError")
    assert ran["turn_id"] == recorded()[0]["turn_id"]


def test_a_mistyped_budget_is_not_taken_for_a_label():
    with pytest.raises(TypeError, match="max_call is no budget"):
        turnmeter.turn(max_call=3)


def test_a_turn_writes_nothing_unless_recording(data_dir):
    with turnmeter.turn("answer"):
        pass
    assert not data_dir.exists()
