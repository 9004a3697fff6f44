"""A real Redis on loopback, which a test may kill and start again."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest
import redis


class RedisServer:
    def __init__(self, folder, persists=True):
        self._program = os.environ.get("TURNMETER_TEST_REDIS") or shutil.which("redis-server")
        if not self._program:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("install redis-server")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self._options = ["--dir", str(folder), "--save", "", "--appendonly", "yes" if persists else "no"]

    def start(self):
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), *self._options]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            with suppress(redis.ConnectionError), self.client() as client:
                client.dbsize()
                return self
            time.sleep(0.01)
        raise RuntimeError("redis-server did not start")

    def client(self):
        return redis.Redis.from_url(self.url, retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0))

    def kill(self, *error):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill
