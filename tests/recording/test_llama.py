"""Opt-in: a real model, under instructor, against the server's own token counts."""

import instructor
import openai
import pydantic
import pytest
from instructor.core import InstructorRetryException
from support import sql
from support.llama import llama_server


class Person(pydantic.BaseModel):
    name: str

    @pydantic.field_validator("name")
    @classmethod
    def is_never_good_enough(cls, name):
        raise ValueError("give the full name")


def test_our_token_counts_equal_the_servers(recorded):
    reported = []
    with llama_server() as url:
        sdk = openai.OpenAI(base_url=url, api_key="none", default_headers={"connection": "close"})
        client = instructor.from_openai(sdk, mode=instructor.Mode.JSON_SCHEMA)
        client.on("completion:response", lambda answer: reported.append(answer.timings))
        with pytest.raises(InstructorRetryException):
            client.create(
                model="smol",
                messages=[{"role": "user", "content": "Ada is 36."}],
                response_model=Person,
                max_retries=2,
                max_tokens=60,
                temperature=0,
            )
    calls = sql("SELECT cause, input_tokens, output_tokens FROM calls ORDER BY n")
    assert [call["cause"] for call in calls] == ["first", "reask", "reask"]
    # llama.cpp's `timings` are its own counters, apart from the `usage` that we read.
    assert [(call["input_tokens"], call["output_tokens"]) for call in calls] == [
        (timings["prompt_n"] + timings["cache_n"], timings["predicted_n"]) for timings in reported
    ]
