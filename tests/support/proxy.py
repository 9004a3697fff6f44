"""The real proxy in a process of its own, and an environment in which nothing leaves loopback."""

import os
import re
import socket
import subprocess
import sys
import time

from support.events import call

BASE_URLS = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")


class Proxy:
    def __init__(self, upstream, *options, env=None):
        command = [sys.executable, "-m", "turnmeter", "proxy", "--upstream", upstream, "--port", "0", *options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env)
        self.output = ""
        while "Recording to" not in self.output:
            line = self.process.stdout.readline()
            assert line, self.output
            self.output += line
        self.url, port = re.search(r"=(http://127.0.0.1:(\d+))", self.output).groups()
        self.port = int(port)
        self.chat_url = f"{self.url}/v1/chat/completions"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        """Everything that it printed."""
        self.process.terminate()
        self.output += self.process.stdout.read()
        assert self.process.wait() == 0, self.output
        return self.output


def loopback_environment(url, **more):
    """For `run --proxy`, whose upstreams would otherwise be the providers' public hosts."""
    inherited = {
        name: value for name, value in os.environ.items() if not re.match("OPENAI|ANTHROPIC|GOOGLE|AZURE", name)
    }
    base_urls = dict.fromkeys(BASE_URLS, url) | {"OPENAI_BASE_URL": f"{url}/v1"}
    return inherited | base_urls | {"OPENAI_API_KEY": "key"} | more


def dead_port():
    """A socket that holds its port and refuses connections, and its URL."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held, f"http://127.0.0.1:{held.getsockname()[1]}"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def sample():
    """One call, as the hooks and the proxy each saw it."""
    proxied = call(20.001, source="proxy", turn_id="p1", turn_name=None, inferred=True)
    return [call(20, proxy_event_id=proxied.event_id), proxied]
