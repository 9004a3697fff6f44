"""One long-lived process: reads a workload's name, runs a block of it, and prints the CPU seconds per call."""

import asyncio
import inspect
import logging
import os
import sys
import time
from importlib import import_module
from types import SimpleNamespace

from workloads import WORKLOADS

INSTRUMENTORS = {"otel": "opentelemetry.instrumentation.genai", "openinference": "openinference.instrumentation"}


def instrument(name, url):
    """Returns the function that flushes what was recorded."""
    if name.startswith("turnmeter"):
        sys.path[:0] = name.split("@", 1)[1:]
        import turnmeter

        if name == "turnmeter+budget":
            os.environ["TURNMETER_BUDGET"] = '{"max_calls": 1000, "max_tokens": 1000000000, "max_usd": 1000}'
        turnmeter.install()
    elif name in INSTRUMENTORS:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        logging.getLogger("opentelemetry").setLevel(logging.ERROR)  # or each attribute past the limit costs a warning
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
        import_module(f"{INSTRUMENTORS[name]}.openai").OpenAIInstrumentor().instrument(tracer_provider=provider)
        import_module(f"{INSTRUMENTORS[name]}.anthropic").AnthropicInstrumentor().instrument(tracer_provider=provider)
        return provider.force_flush
    return lambda: None


async def main(name, url):
    flush = instrument(name, url)
    import anthropic
    import openai

    clients = SimpleNamespace(
        sync=openai.OpenAI(base_url=f"{url}/v1", api_key="key"),
        awaited=openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key"),
        claude=anthropic.Anthropic(base_url=url, api_key="key"),
    )
    for line in sys.stdin:
        run, calls, repetitions = WORKLOADS[line.strip()]
        started = time.process_time()
        for _ in range(repetitions):
            if inspect.iscoroutine(result := run(clients)):
                await result
        flush()
        print((time.process_time() - started) / (calls * repetitions), flush=True)


asyncio.run(main(*sys.argv[1:]))
