"""What recording adds to a program's start, and what it holds in a long run.

    python benchmarks/startup.py [--rounds N] [--calls N]

Start-up is the CPU time and peak memory of a fresh process that imports openai and makes one call, with and without
what `turnmeter run` sets up. Memory is the resident size as streamed calls go by, a tenth of them abandoned.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from turnmeter import launch

REPLY = b'data: {"model":"m","choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
ONE_CALL = """
import os, resource, sys, time, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="key")
list(client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}], stream=True))
print(time.process_time() * 1000, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
MANY_CALLS = """
import resource, sys, httpx2
calls = int(sys.argv[2])
with httpx2.Client() as client:
    for n in range(1, calls + 1):
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": f"{n} " + "x" * 5000}]}
        with client.stream("POST", sys.argv[1] + "/chat/completions", json=body) as response:
            if n % 10:
                response.read()
        if n % (calls // 5) == 0:
            print(f"  after {n:>7,} calls: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.1f} MB")
"""


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = 2**16

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", str(len(REPLY)))
        self.end_headers()
        self.wfile.write(REPLY)

    def log_message(self, *arguments):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--calls", type=int, default=200_000)
    options = parser.parse_args()
    compileall.compile_dir(os.path.dirname(launch.__file__), quiet=1)  # as installing does
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    server.handle_error = lambda *arguments: None  # abandoned streams hang up
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    with tempfile.TemporaryDirectory() as data:
        recorded = launch.environment() | {"TURNMETER_DIR": data}

        def start(environment):
            printed = subprocess.check_output([sys.executable, "-c", ONE_CALL, url], env=environment)
            return [float(figure) for figure in printed.split()]

        pairs = [(start(os.environ), start(recorded)) for _ in range(options.rounds)]
        assert len(os.listdir(f"{data}/segments")) == options.rounds
        for index, unit in enumerate(("ms of CPU", "MB")):
            bare = statistics.median(without[index] for without, _ in pairs)
            added = statistics.median(with_it[index] - without[index] for without, with_it in pairs)
            print(f"start-up: {added:+.1f} {unit}, beside {bare:.0f} without turnmeter", flush=True)
        if options.calls:
            subprocess.run([sys.executable, "-c", MANY_CALLS, url, str(options.calls)], env=recorded, check=True)


main()
