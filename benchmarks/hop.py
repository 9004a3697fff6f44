"""The CPU that turnmeter adds to an MCP call, at both ends together, beside the SDK's own OpenTelemetry spans.

    python benchmarks/hop.py [--calls 300] [--rounds 15]

A real client and server talk JSON-RPC over in-memory streams, so that no socket drowns the difference. Each set-up has
a process of its own, since a tracer provider cannot be taken back, and they take turns. Each figure is the best round.
turnmeter writes its lines to disk. The spans are batched and encoded as OTLP, but not sent, which favours them.
"""

import argparse
import asyncio
import multiprocessing
import tempfile
import time

SETUPS = ("nothing", "turnmeter", "opentelemetry")
RESULT_CHARS = (20, 50_000)


def trace():
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
    from opentelemetry.trace import set_tracer_provider

    class Encoding(SpanExporter):
        def export(self, spans):
            encode_spans(spans).SerializeToString()
            return SpanExportResult.SUCCESS

    set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(Encoding()))
    return provider.force_flush


async def measure(setup, pipe, directory):
    from mcp import Client
    from mcp.server.mcpserver import MCPServer

    import turnmeter

    flush = trace() if setup == "opentelemetry" else lambda: None
    if setup == "turnmeter":
        turnmeter.install(directory)
    server = MCPServer("shop")

    @server.tool(structured_output=False)
    async def search(chars: int) -> str:
        return "x" * chars

    async with Client(server, mode="legacy") as client:
        while job := pipe.recv():
            calls, chars = job
            started = time.process_time()
            for _ in range(calls):
                await client.call_tool("search", {"chars": chars})
            flush()
            pipe.send((time.process_time() - started) / calls * 1e6)


def work(*arguments):
    asyncio.run(measure(*arguments))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        pipes, workers = {}, []
        for setup in SETUPS:
            pipes[setup], theirs = multiprocessing.Pipe()
            workers.append(multiprocessing.Process(target=work, args=(setup, theirs, directory)))
            workers[-1].start()
        for chars in RESULT_CHARS:
            best = dict.fromkeys(SETUPS, float("inf"))
            for _ in range(options.rounds):
                for setup, pipe in pipes.items():
                    pipe.send((options.calls, chars))
                    best[setup] = min(best[setup], pipe.recv())
            ours, spans = (best[setup] - best["nothing"] for setup in SETUPS[1:])
            print(
                f"result of {chars:>6,} characters: {best['nothing']:.0f} us a call;"
                f" turnmeter adds {ours:.0f} us, the spans {spans:.0f} us ({spans / ours:.1f}x)"
            )
        for pipe, worker in zip(pipes.values(), workers, strict=True):
            pipe.send(None)
            worker.join()


if __name__ == "__main__":
    main()
