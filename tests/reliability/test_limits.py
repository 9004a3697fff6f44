"""Input past each stated limit, in a process whose memory and CPU time are capped."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import brotli
import pytest
import zstandard
from support.catalogs import tool
from support.provider import Raw, Say, events

MIB = 2**20
CAP = 'ulimit -d {kib} -t 60; exec "$@"'
# Reads the body as it came, as the proxy does: only turnmeter unpacks it.
PROGRAM = """
import sys, httpx2, turnmeter
turnmeter.install()
url = sys.argv[1] + "/chat/completions"
for _ in range(2):
    with httpx2.stream("POST", url, json={"model": "m", "messages": []}, timeout=60) as reply:
        print(sum(map(len, reply.iter_raw())))
"""


def capped(*arguments, mib):
    command = ["bash", "-c", CAP.format(kib=mib * 1024), "capped", sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def brotli_bomb(piece):
    packer = brotli.Compressor(quality=2, lgwin=24)
    return b"".join(packer.process(piece * (16 * MIB // len(piece))) for _ in range(32)) + packer.finish()


def filled(piece):
    return piece * (MIB // len(piece))


REPLIES = {
    "gzip lines": lambda: ("gzip", [gzip.compress(filled(b"x\n")) * 4000]),
    "gzip spaces": lambda: ("gzip", [gzip.compress(filled(b" ")) * 4000]),
    "zstd events": lambda: ("zstd", [zstandard.compress(filled(b"data: {}\n\n")) * 4000]),
    "brotli lines": lambda: ("br", [brotli_bomb(b"x\n")]),
    "plain body": lambda: ("identity", [b'{"id": "', *[filled(b"a")] * 400]),
    "plain event": lambda: ("identity", [b'data: {"id": "', *[filled(b"a")] * 400]),
}


@pytest.mark.parametrize("name", REPLIES)
def test_a_reply_that_is_too_large_reaches_the_program_and_is_kept_without_usage(provider, data_dir, name):
    encoding, chunks = REPLIES[name]()
    provider.play(Raw(chunks, 200, {"content-encoding": encoding}), Say("done"))
    done = capped("-c", PROGRAM, provider.url, mib=350)
    assert int(done.stdout.split()[0]) == sum(map(len, chunks))
    assert "[too_large]" in done.stderr
    assert [(event["type"], "usage" in event) for event in events(data_dir)] == [("call", False), ("call", True)]


def sparse(start, mib):
    with open("input", "wb") as file:
        file.write(start)
        file.truncate(mib * MIB)


def saved(content):
    Path("input").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def reference_chain():
    links = {f"a{n}": {"$ref": f"#/$defs/a{n + 1}"} for n in range(5000)} | {"a5000": {"type": "string"}}
    return [tool(schema={"type": "object", "properties": {"x": {"$ref": "#/$defs/a0"}}, "$defs": links})]


SPANS = b'{"resourceSpans": ['
FILES = {
    "a catalog's size": (lambda: sparse(b"[", 4000), "catalog weigh input", "limit of 32 MiB"),
    "an endless catalog": (lambda: Path("input").symlink_to("/dev/zero"), "catalog weigh input", "limit of 32 MiB"),
    "tools": (lambda: saved([tool(f"t{n}") for n in range(20_001)]), "catalog weigh input", "limit of 20,000"),
    "references": (lambda: saved(reference_chain()), "catalog diff input other.json", "limit of 100"),
    "spans": (lambda: sparse(SPANS, 4000), "import input", "over 64 MiB"),
    "zipped spans": (
        lambda: saved(gzip.compress(SPANS) + gzip.compress(filled(b" ")) * 4000),
        "import input",
        "over 64 MiB",
    ),
    "framed spans": (
        lambda: sparse(b"\4\xff\xff\xff\n\0\n\x0cservice.name\x12", 4000),
        "import input",
        "over 64 MiB",
    ),
    "conversations": (
        lambda: sparse(b'{"agent_id": "a", "conversation_id": "c", "transcript": [{"time_in_call_secs": 0', 4000),
        "import input",
        "limit of 512 MiB",
    ),
    "an event in a log": (lambda: sparse(b'{"turnmeter":1,"type":"call","model":"', 20), "import input", "damaged"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused(name, data_dir):
    make, command, message = FILES[name]
    make()
    Path("other.json").write_text(json.dumps([tool(schema={"type": "object", "properties": {"x": {"type": "null"}}})]))
    done = capped("-m", "turnmeter", *command.split(), mib=1500)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not data_dir.exists()
