import json
import subprocess
import sys
from pathlib import Path


def test_random_kills_lose_and_repeat_no_finished_call():
    soak = [sys.executable, Path(__file__).with_name("soak.py"), "--kills", "20"]
    done = subprocess.run(soak, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["killed"].keys() == {"write", "pack", "rebuild", "read", "serve"}
