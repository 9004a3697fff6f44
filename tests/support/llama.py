"""A real llama.cpp server on loopback, from `$TURNMETER_TEST_LLAMA_SERVER` and `$TURNMETER_TEST_LLAMA_MODEL`."""

import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

# ChatML with the tools in it. Small models' own templates often leave the tools out.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
You may call these functions.
{% for tool in tools %}{{ tool.function | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content if message.content else "" }}
{%- if message.tool_calls %}{% for call in message.tool_calls %}<tool_call>
{"name": {{ call.function.name | tojson }}, "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}{% endif %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@contextmanager
def llama_server(template=TEMPLATE):
    """Yields the base URL for an OpenAI client, ending in /v1. With no template, the model's own is used."""
    binary, model = (os.environ.get(f"TURNMETER_TEST_LLAMA_{name}") for name in ("SERVER", "MODEL"))
    if not (binary and model):
        pytest.skip("TURNMETER_TEST_LLAMA_SERVER and TURNMETER_TEST_LLAMA_MODEL are not set")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as output:
        command = [binary, "--model", model, "--host", "127.0.0.1", "--port", str(port), "--offline", "--jinja"]
        command += ["--ctx-size", "8192", "--parallel", "1", "--threads", "1", "--cache-ram", "0"]
        if template:
            Path(folder, "chat.jinja").write_text(template)
            command += ["--chat-template-file", str(Path(folder, "chat.jinja"))]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        with subprocess.Popen(command, stdout=output, stderr=output, env=environment) as server:
            try:
                _wait_until_ready(f"http://127.0.0.1:{port}/health", server, log)
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                server.kill()


def _wait_until_ready(url, server, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return
        time.sleep(0.1)
    pytest.fail(f"llama-server did not start:\n{log.read_text(errors='replace')[-2000:]}")


@pytest.fixture(scope="module")
def llama():
    with llama_server() as url:
        yield url
