"""What the catalog tests share: small tools, files, git, the command in this process, and a scripted server."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from click.testing import CliRunner

from turnmeter.cli import main

STRING = {"type": "string"}


def obj(required=(), **properties):
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


def tool(name="search", description="Search the orders.", schema=None, **fields):
    return {"name": name, "description": description, "inputSchema": schema or obj(query=STRING), **fields}


def client_tool(name, **fields):
    return {"type": "client", "name": name, "description": f"Run {name}.", "parameters": obj(query=STRING), **fields}


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


def catalog(*arguments, status=0, **options):
    result = CliRunner().invoke(main, ["catalog", *map(str, arguments)], catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    result.words = " ".join(result.output.split())
    return result


def as_json(*arguments, status=0):
    return json.loads(catalog(*arguments, "--json", status=status).stdout)


def exported(source, shape="mcp", *options):
    return json.loads(catalog("export", source, "--shape", shape, *options).stdout)["tools"]


def commit():
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "-A"], [*settings, "commit", "-qm", "Save"]):
        subprocess.run(["git", *arguments], check=True, capture_output=True)


@contextmanager
def serving(answer):
    """Serves `answer(request)`: a document, a (status, document) pair, or a generator of events to stream."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            url = urlsplit(self.path)
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            request = SimpleNamespace(path=url.path, query=dict(parse_qsl(url.query)), headers=self.headers, body=body)
            requests.append(request)
            result = answer(request)
            status, document = result if isinstance(result, tuple) else (200, result)
            whole = isinstance(document, dict)
            self.send_response(status)
            self.send_header("content-type", "application/json" if whole else "text/event-stream")
            self.end_headers()
            for part in [json.dumps(document)] if whole else (f"data: {json.dumps(event)}\n\n" for event in document):
                self.wfile.write(part.encode())

        do_GET = do_POST = reply

        def log_message(self, *_):
            pass

    requests = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()
