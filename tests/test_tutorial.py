"""The tutorial, followed as a reader would: its files are saved, its commands run, and they print what it shows."""

import re
import shlex
import sys
from pathlib import Path

from support import ROOT, turnmeter

STEPS = re.compile(r"(?:Save it as `(\S+)`:\s*)?```(\w+)\n(.*?)```", re.DOTALL)


def comparable(text):
    return re.sub(r"[\d.]+ m?s\b|\s", "", text)


def run(line):
    program, *words = shlex.split(line, comments=True)
    assert program == "turnmeter"
    done = turnmeter(*(sys.executable if word == "python" else word for word in words), status=int("with 1" in line))
    return done.stdout + done.stderr


def test_the_tutorial_works_as_written():
    _, after_installing = (ROOT / "docs/tutorial.md").read_text().split("## 1. ")
    printed, shown = "", 0
    for name, language, block in STEPS.findall(after_installing):
        if language == "python":
            Path(name).write_text(block)
        elif language == "diff":
            old, new = (line[1:] for line in block.splitlines())
            program = Path("agent.py").read_text()
            assert old in program
            Path("agent.py").write_text(program.replace(old, new))
        elif language == "sh":
            printed = "".join(map(run, block.splitlines()))
        else:
            shown += 1
            for passage in block.split("...\n"):
                assert comparable(passage) in comparable(printed), printed
    assert shown == 7
