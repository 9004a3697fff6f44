"""CPU added to a call by turnmeter, OpenTelemetry's official instrumentors and OpenInference's, in one run.

    python benchmarks/overhead [--rounds N] [--against CHECKOUT] [WORKLOAD...]

Each contender is a long-lived process, restarted every five rounds. In a round they take turns, in shuffled order, at a
block of calls. The figure is the median over rounds of a contender's CPU per call less the bare SDK's.
With --against, another checkout of turnmeter takes the instrumentors' place, to show what a change has cost.
"""

import argparse
import gzip
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from workloads import WORKLOADS, answer

OURS = ("bare", "bare again", "turnmeter", "turnmeter+budget")
PEERS = ("otel", "openinference")
ROUNDS_PER_PROCESS = 5  # where a process lies in memory shifts its speed by a few percent
# Whether glibc hands a large buffer back to the kernel is chance, and costs more than what is measured.
STEADY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25), "PYTHONHASHSEED": "0"}
received = Counter()


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = 2**20  # a reply leaves in one write

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/traces":
            resources = ExportTraceServiceRequest.FromString(body).resource_spans
            received["spans"] += sum(len(scope.spans) for resource in resources for scope in resource.scope_spans)
            kind, chunks = "application/x-protobuf", []
        else:
            kind, chunks = answer(self.path, body)
        self.send_response(200)
        self.send_header("content-type", kind)
        if chunks and b"wants-gzip" in body:  # as a hosted provider answers
            chunks = [gzip.compress(chunks[0])]
            self.send_header("content-encoding", "gzip")
            for number in range(20):
                self.send_header(f"x-ratelimit-{number}", "149999000")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""]))

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        """The SDK hangs up at the end of a stream."""


def block(process, workload):
    print(workload, file=process.stdin, flush=True)
    return float(process.stdout.readline()) * 1e6


def measure(workloads, rounds, url, data, peers):
    environment = {**os.environ, "TURNMETER_DIR": data, "TURNMETER_SETTINGS": "", "ANTHROPIC_OPEN_TELEMETRY": "false"}
    environment |= STEADY
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    contenders = (*OURS, *peers)
    times, rng, calls = defaultdict(list), random.Random(0), 0
    for done in range(0, rounds, ROUNDS_PER_PROCESS):
        with ExitStack() as running:
            command = [sys.executable, str(Path(__file__).with_name("contender.py"))]
            processes = {
                name: running.enter_context(subprocess.Popen([*command, name, url], **pipes)) for name in contenders
            }
            for workload in workloads:
                for round_number in range(-1, min(ROUNDS_PER_PROCESS, rounds - done)):  # the first warms up
                    calls += WORKLOADS[workload][1] * WORKLOADS[workload][2]
                    for name in rng.sample(contenders, len(contenders)):
                        spent = block(processes[name], workload)
                        if round_number >= 0:
                            times[workload, name].append(spent)
    lines = sum(path.read_bytes().count(b'"type":"call"') for path in Path(data).glob("segments/*"))
    recorders = sum(name.startswith("turnmeter") for name in contenders)
    spans = calls * sum(name in PEERS for name in peers)
    assert lines == recorders * calls, f"turnmeter recorded {lines} of {recorders * calls} calls"
    assert received["spans"] == spans, f"the instrumentors sent {received['spans']} of {spans} spans"
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    options = parser.parse_args()
    server = Server(("127.0.0.1", 0), Provider)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    peers = [f"turnmeter@{options.against.absolute() / 'src'}"] if options.against else PEERS
    with tempfile.TemporaryDirectory() as data:
        times = measure(options.workloads, options.rounds, f"http://127.0.0.1:{server.server_port}", data, peers)
    titles = "".join(f"{'theirs' if options.against else peer:>15}{'ratio':>7}" for peer in peers)
    print(f"{'µs per call':18}{'bare':>7}{'noise':>7}{'ours':>7}{'+budget':>8}{titles}")
    for workload in options.workloads:
        bare = times[workload, "bare"]
        noise, ours, budgeted, *theirs = (
            statistics.median(one - other for one, other in zip(times[workload, name], bare, strict=True))
            for name in (*OURS[1:], *peers)
        )
        figures = f"{statistics.median(bare):7.0f}{noise:+7.0f}{ours:+7.0f}{budgeted:+8.0f}"
        print(f"{workload:18}{figures}" + "".join(f"{each:+15.0f}{ours / each:7.2f}" for each in theirs))


if __name__ == "__main__":
    main()
