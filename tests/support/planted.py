"""Run as a program, this puts a marker in every kind of user text. Imported, it looks for them."""

import contextlib
import json
import logging
import os
import re
import sys
from pathlib import Path

MARKER = "PLANTED"


def assert_no_marker(text):
    assert not re.findall(rf".{{0,60}}{MARKER}.{{0,30}}", text, re.IGNORECASE)


def stored_bytes(directory):
    """Every file's name and bytes, and the rows of those that are compressed."""
    import duckdb

    files = [path for path in directory.rglob("*") if path.is_file()]
    compressed = [path for path in files if path.read_bytes().startswith(b"PAR1")]
    rows = [duckdb.execute("FROM read_parquet(?)", [str(path)]).fetchall() for path in compressed]
    return str([[path.relative_to(directory) for path in files], rows]) + "".join(
        path.read_bytes().decode("latin-1") for path in files
    )


def reading_outputs():
    """What every reading command prints, in each of its formats."""
    from support import turnmeter

    commands = [["report"], ["report", "--json"], ["show"], ["show", "--json"], ["sql", "--json", "FROM calls"]]
    return "".join(done.stdout + done.stderr for done in (turnmeter(*command) for command in commands))


def text(place):
    return f"{MARKER}_{place} was said"


def plant(provider):
    import anthropic
    import httpx2
    import openai
    import pydantic
    import requests
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    import turnmeter
    from support.provider import Call, Raw, Say, sse

    class Person(pydantic.BaseModel, extra="forbid"):
        ages: dict[str, int]

    def lookup(query: str) -> str:
        """PLANTED_tool_description was said."""
        return text("tool_result")

    @turnmeter.tool
    def failing(query):
        raise ValueError(text("exception"))

    error = {"message": text("error"), "type": text("type"), "code": text("code"), "failed_generation": text("draft")}
    said = Say(text("reply"))
    replies = [
        said,
        Call(text("made_up_tool"), {"query": text("arguments")}),
        Raw([json.dumps({"error": error}).encode()], 400, {"x-note": text("response_header")}),
        Raw([json.dumps({"error": text("bare_error")}).encode()], 400),
        Raw(sse({"type": "error", "error": error})),
        Raw([text("not_json").encode()]),
        Raw(sse({"id": text("id"), "service_tier": text("tier"), "choices": [{"finish_reason": text("stop")}]})),
    ]
    extras = {"default_headers": {"x-note": text("header")}, "default_query": {"q": text("query")}, "max_retries": 0}
    gpt = openai.OpenAI(base_url=provider.url + "/v1", api_key=text("key"), **extras)
    claude = anthropic.Anthropic(base_url=provider.url, api_key=text("key"), **extras)
    messages = [{"role": "user", "content": text("prompt")}]
    tool = {"name": "lookup", "description": text("description"), "input_schema": {"title": text("schema")}}
    calls = [
        lambda: list(gpt.chat.completions.create(model="m", messages=messages, user=text("user"), stream=True)),
        lambda: gpt.responses.create(model="m", input=text("prompt"), instructions=text("system")),
        lambda: claude.messages.create(model="m", max_tokens=9, messages=messages, system=text("system"), tools=[tool]),
    ]
    for reply in replies:
        provider.play(reply)
        for call in calls:
            with contextlib.suppress(Exception):
                call()
    provider.play(said)
    with_secrets = provider.url.replace("//", f"//{MARKER}_user:{MARKER}_password@") + f"/{MARKER}_path"
    requests.post(f"{with_secrets}/chat/completions?key={MARKER}_key", json={"model": "m", "messages": messages})
    httpx2.post(f"{with_secrets}/chat/completions", json={"model": "m", "messages": messages})

    provider.play(*[Call("lookup", {"query": text("arguments")})] * 4, said)
    model = ChatOpenAI(model="m", base_url=provider.url + "/v1", api_key="key")
    create_agent(model, tools=[lookup]).invoke({"messages": messages})

    with contextlib.suppress(ValueError), turnmeter.turn("answer"):
        failing(text("tool_argument"))
    with contextlib.suppress(turnmeter.RetriesExhausted):
        for attempt in turnmeter.retry(2):
            with attempt:
                Person.model_validate({"ages": {f"{MARKER}_key": text("value")}, f"{MARKER}_extra": 1})
    try:
        with turnmeter.turn("capped", max_calls=1):
            calls[0](), calls[0]()
    except turnmeter.BudgetExceeded as refusal:
        print(refusal, repr(refusal))


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    from support.provider import Provider

    logging.basicConfig()
    logging.getLogger("turnmeter").setLevel(logging.DEBUG)
    with Provider() as running:
        plant(running)
    segments = Path(os.environ["TURNMETER_DIR"]).glob("segments/*")  # before `run` packs them
    Path("as_written").write_text("".join(path.read_text() for path in segments))
