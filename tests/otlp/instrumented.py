"""A program under real instrumentors, with content capture on. Arguments: the receiver's URL, then instrumentors."""

import contextlib
import os
import sys
from importlib import import_module
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ.update(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY")

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.clients import CLAUDE, GPT, anthropic_client, ask, openai_client, user
from support.planted import text
from support.provider import Call, Provider, Raw, Say

INSTRUMENTORS = {
    "official": {
        "opentelemetry.instrumentation.genai.openai": "OpenAIInstrumentor",
        "opentelemetry.instrumentation.genai.anthropic": "AnthropicInstrumentor",
    },
    "openinference": {
        "openinference.instrumentation.openai": "OpenAIInstrumentor",
        "openinference.instrumentation.anthropic": "AnthropicInstrumentor",
    },
    "langchain": {"openinference.instrumentation.langchain": "LangChainInstrumentor"},
}
JSON = {"content-type": "application/json"}
CACHED = b"""{"id": "msg_cached", "type": "message", "role": "assistant", "model": "claude-haiku-4-5", "content": [],
"stop_reason": "end_turn",
"usage": {"input_tokens": 5, "output_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 95}}"""


def lookup(query: str) -> str:
    """PLANTED_tool_description was said."""
    return text("tool_result")


def run_agent(provider):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    provider.play(Call("lookup", {"query": text("arguments")}), Say(text("reply")))
    model = ChatOpenAI(model=GPT, base_url=provider.url + "/v1", api_key="key")
    create_agent(model, tools=[lookup]).invoke({"messages": [user(text("prompt"))]}, {"run_name": text("run_name")})


def call_sdks(provider):
    gpt, claude = openai_client(provider, max_retries=0), anthropic_client(provider)
    message = {"model": CLAUDE, "max_tokens": 9, "system": text("system"), "messages": [user(text("prompt"))]}
    provider.play(Say(text("reply")))
    with trace.get_tracer("app").start_as_current_span(text("span_name")):
        ask(gpt, text("prompt"))
        list(ask(gpt, text("prompt"), stream=True, stream_options={"include_usage": True}))
        list(claude.messages.create(**message, stream=True))
        provider.play(Raw([CACHED], 200, JSON))
        claude.messages.create(**message)
        provider.play(Raw([b'{"error": {"message": "%b"}}' % text("error").encode()], 429, JSON))
        with contextlib.suppress(Exception):
            ask(gpt, text("prompt"))


if __name__ == "__main__":
    url, *chosen = sys.argv[1:]
    tracing, kept = TracerProvider(resource=Resource.create({"service.name": "shop"})), InMemorySpanExporter()
    for exporter in (kept, OTLPSpanExporter(url, compression=Compression.Gzip)):  # each span is a batch of its own
        tracing.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(tracing)
    for module, name in (each for family in chosen for each in INSTRUMENTORS[family].items()):
        getattr(import_module(module), name)().instrument()
    with Provider() as running:
        (run_agent if "langchain" in chosen else call_sdks)(running)
    Path("sent.pb").write_bytes(encode_spans(kept.get_finished_spans()).SerializeToString())
