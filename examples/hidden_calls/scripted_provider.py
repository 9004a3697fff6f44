"""A stand-in for OpenAI on loopback: a rate limit, a tool call, two invalid answers, and then a good one."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

SEARCH = {"name": "search_orders", "arguments": '{"customer_id": "c-7"}'}
SCRIPT = [
    None,
    {"tool_calls": [{"id": "call_1", "type": "function", "function": SEARCH}]},
    {"content": '{"order_id": "A-19", "status": "shipped", "days_left": "about two"}'},
    {"content": '{"order_id": "A-19", "status": "shipped", "days_left": "two"}'},
    {"content": '{"order_id": "A-19", "status": "shipped", "days_left": 2}'},
]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["content-length"]))
        if (message := SCRIPT.pop(0)) is None:
            return self.reply(429, {"error": {"code": "rate_limit_exceeded"}})
        time.sleep(0.3)
        finish_reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
        usage = {"prompt_tokens": len(request) // 4, "completion_tokens": len(json.dumps(message)) // 4}
        return self.reply(200, {"model": "gpt-4o", "choices": [choice], "usage": usage})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


def serve() -> str:
    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
