import asyncio
import json

import openai
import pydantic
import pytest
from support.clients import ask, openai_client
from support.provider import Fail, Say

import turnmeter

GOOD, BAD = Say(json.dumps({"age": 36, "pets": {}})), Say(json.dumps({"age": "old", "pets": {"Rex": "four"}}))


class Person(pydantic.BaseModel):
    age: int
    pets: dict[str, int]


def parse(answer):
    return Person.model_validate_json(answer.choices[0].message.content)


def test_the_loop_is_one_turn_whose_repeats_have_their_causes(provider, recorded, caplog):
    provider.play(BAD, Fail(500), GOOD)
    client = openai_client(provider, max_retries=0)
    for attempt in turnmeter.retry(3, on=(ValueError, openai.APIError)):
        with attempt:
            person = parse(ask(client, "again" if attempt.last_error else "first"))
    assert person.age == 36
    assert recorded.turns() == [["first", "reask", "resend"]]
    assert recorded.column("provoked_by") == [None, "ValidationError", "500"]
    assert recorded.column("layer") == [None, "turnmeter.retry", "turnmeter.retry"]
    assert recorded.column("fields", "rejection") == [["age", "pets.*"], None]
    assert "attempt 1 of 3 failed: ValidationError in age, pets.*" in caplog.text
    assert len(recorded("turn")) == 1


def test_the_cap_raises_with_the_last_failure_as_its_cause(provider, recorded):
    @turnmeter.retry(2)
    async def extract():
        async with openai_client(provider, openai.AsyncOpenAI) as client:
            return parse(await ask(client))

    provider.play(BAD)
    with pytest.raises(turnmeter.RetriesExhausted, match="gave up after 2 attempts") as error:
        asyncio.run(extract())
    assert isinstance(error.value.__cause__, pydantic.ValidationError)
    assert recorded.turns() == [["first", "reask"]]
    assert recorded.column("gave_up", "rejection") == [None, True]
    provider.play(GOOD)
    assert asyncio.run(extract()).age == 36


def test_other_errors_are_not_retried(recorded):
    with pytest.raises(KeyError):
        turnmeter.retry(5)(lambda: {}["missing"])()
    assert recorded("rejection") == []


def test_a_budget_ends_the_loop_before_its_wait(provider, recorded):
    provider.play(BAD)
    extract = turnmeter.retry(5, on=Exception, wait_seconds=600)(lambda: parse(ask(openai_client(provider))))
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn(max_calls=1):
        extract()
    assert len(provider.requests) == 1


@pytest.mark.parametrize("cap", [0, None, float("inf")])
def test_the_cap_is_required(cap):
    with pytest.raises(ValueError, match="max_attempts"):
        turnmeter.retry(cap)
