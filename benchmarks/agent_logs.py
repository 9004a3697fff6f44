"""Importing Claude Code's logs, beside ccusage reading them.

    python benchmarks/agent_logs.py [--megabytes N] [--ccusage PROGRAM] [--sample FOLDER] [--rounds N]

The logs are copies, under new ids and dates, of a generated session or of the logs in a sample folder. Each program
runs with an empty home. Times are the best of the rounds, with the files in the page cache. Memory is the peak of the
sum over a command's processes, read from /proc.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

TURNMETER = [sys.executable, "-m", "turnmeter"]


def generated_session():
    """A call for about 19 KB, as in real sessions, where hooks' progress takes up most lines."""
    rng, lines, at, context = random.Random(1), [], datetime(2026, 2, 1, tzinfo=UTC), 20_000

    def text(chars):
        return ("lorem ipsum dolor sit\n" * (chars // 22 + 1))[:chars] + str(rng.random())

    def add(kind, **fields):
        nonlocal at
        at += timedelta(seconds=1)
        common = {"parentUuid": lines[-1]["uuid"] if lines else None, "isSidechain": False, "cwd": "/srv/shop"}
        common |= {"sessionId": "s", "version": "2.1.0", "type": kind, "uuid": str(uuid.uuid4())}
        lines.append(common | {"timestamp": at.isoformat(timespec="milliseconds").replace("+00:00", "Z")} | fields)

    for n in range(150):
        if n % 25 == 0:
            add("user", message={"role": "user", "content": text(200)})
        result, tool_id = text(int(rng.expovariate(1 / 3000))), f"toolu_{n:024}"
        usage = {"input_tokens": 3, "cache_creation_input_tokens": 900, "cache_read_input_tokens": context}
        message = {"model": "claude-sonnet-4-5", "id": f"msg_{n:024}", "role": "assistant"}
        call = {"type": "tool_use", "id": tool_id, "name": "Bash", "input": {"command": text(500)}}
        for block in ({"type": "text", "text": text(200)}, call):
            told = {"content": [block], "usage": usage | {"output_tokens": 200}}
            add("assistant", message=message | told, requestId=f"req_{n:024}")
        for _ in range(7):
            add("progress", data={"type": "bash_progress", "fullOutput": text(1200)})
        answer = {"type": "tool_result", "tool_use_id": tool_id, "content": result}
        add("user", message={"role": "user", "content": [answer]}, toolUseResult={"stdout": result})
        context += 900
    return {Path("s.jsonl"): "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()}


def write_copies(logs, folder, megabytes):
    copies = -(-megabytes * 10**6 // sum(map(len, logs.values())))
    for n in range(copies):
        for name, content in logs.items():
            for mark in (b'"msg_', b'"req_', b'uuid":"', b'Uuid":"', b'"sessionId":"'):
                content = content.replace(mark, mark + b"%d-" % n)
            content = re.sub(rb'"timestamp":"\d+-\d+-\d+', b'"timestamp":"2026-03-%02d' % (n % 30 + 1), content)
            path = folder / "projects" / f"p{n % 10}" / f"{n}-{name}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def resident_mb(pid):
    with suppress(OSError, IndexError):
        children = [child for task in Path(f"/proc/{pid}/task").iterdir() for child in words(task / "children")]
        pages = int(words(Path(f"/proc/{pid}/statm"))[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6 + sum(map(resident_mb, children))
    return 0


def words(path):
    return path.read_text().split()


def measure(command, environment):
    """Seconds, CPU seconds, megabytes and output."""
    with tempfile.TemporaryFile() as output:
        started, before, peak = time.perf_counter(), os.times(), 0
        process = subprocess.Popen(command, env=environment, stdout=output)
        while process.poll() is None:
            peak = max(peak, resident_mb(process.pid))
            time.sleep(0.02)
        assert process.returncode == 0, command
        output.seek(0)
        return time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4]), peak, output.read()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--ccusage")
    parser.add_argument("--sample", type=Path, help="one project's folder")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    sample = options.sample
    logs = {path.relative_to(sample): path.read_bytes() for path in sample.rglob("*.jsonl")} if sample else None
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "claude")
        write_copies(logs or generated_session(), folder, options.megabytes)
        commands = {"ccusage": [options.ccusage, "claude", "daily", "--offline", "--json"]} if options.ccusage else {}
        commands |= {"import": [*TURNMETER, "import", folder], "first report": [*TURNMETER, "report"]}
        commands |= {"import again": commands["import"], "report again": commands["first report"]}
        results = {name: [] for name in commands}
        for n in range(options.rounds):
            environment = {"PATH": os.environ["PATH"], "HOME": scratch, "CLAUDE_CONFIG_DIR": str(folder)}
            environment["TURNMETER_DIR"] = f"{scratch}/data{n}"
            for name, command in commands.items():
                results[name].append(measure(command, environment))
        for name, rounds in results.items():
            print("{:<14}{:6.2f} s{:6.2f} s of CPU{:6.0f} MB".format(name, *min(rounds)))
        query = "SELECT count(*) AS calls, sum(input_tokens + output_tokens) AS tokens FROM calls"
        [ours] = json.loads(measure([*TURNMETER, "sql", "--json", query], environment)[-1])
        print(f"{ours['calls']:,} calls, {ours['tokens']:,} tokens")
        if options.ccusage:
            print(f"ccusage counts {json.loads(results['ccusage'][0][-1])['totals']['totalTokens']:,} tokens")


if __name__ == "__main__":
    main()
