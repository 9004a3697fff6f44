"""The real `turnmeter serve` on a free loopback port, and the programs that visit it."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families


def program(name):
    """Its path. CI must have it; elsewhere the test is skipped."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


@contextmanager
def serving(*arguments, **environment):
    """A client of the server."""
    command = [sys.executable, "-m", "turnmeter", "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as server:
        try:
            line = server.stderr.readline()
            url = re.search(r"http://\S+:\d+", line)
            assert url, line + server.stderr.read()
            options = {"timeout": 120, "trust_env": False}
            with httpx.Client(base_url=url[0], **options) as client:
                yield client
        finally:
            server.terminate()
            log = server.communicate(timeout=120)[1]
        assert "Traceback" not in log, log


def samples(client):
    """Each sample of /metrics, by its name and its labels' values in the order of their names."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {
        (sample.name.removeprefix("turnmeter_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def eventually(look, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found
