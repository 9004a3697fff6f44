"""Is the hop to a PHP tool server worth removing? Needs php and the anthropic package, and no account.

    turnmeter run -q -- python examples/hop/agent.py
    turnmeter import server.log
    turnmeter report hop

A stand-in for the provider calls the server from 50 ms away. The server takes 82 ms, of which its handler takes 2.
"""

import json
import os
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

import anthropic

TOKEN = os.urandom(8).hex()
caught_up = threading.Semaphore(0)  # on a busy machine, a reader that lags would start its clock late


class StandInProvider(BaseHTTPRequestHandler):
    def do_POST(self):
        [server] = json.loads(self.rfile.read(int(self.headers["content-length"])))["mcp_servers"]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        message = {"model": "claude-sonnet-4-5", "content": [], "usage": {"input_tokens": 900}}
        self.emit("message_start", message=message)
        use = {"type": "mcp_tool_use", "id": "t", "name": "search_orders", "server_name": server["name"], "input": {}}
        self.emit("content_block_start", index=0, content_block=use)
        time.sleep(0.6)  # the model writes the arguments
        self.emit("content_block_stop", index=0)
        caught_up.acquire()
        time.sleep(0.05)  # the network
        call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": use["name"]}})
        headers = {"authorization": f"Bearer {server['authorization_token']}", "content-type": "application/json"}
        result = json.load(urlopen(Request(server["url"], call.encode(), headers)))["result"]
        self.emit(
            "content_block_start", index=1, content_block={"type": "mcp_tool_result", "tool_use_id": "t"} | result
        )
        self.emit("content_block_stop", index=1)
        self.emit("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 40})
        self.emit("message_stop")

    def emit(self, kind, **event):
        self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind} | event)}\n\n".encode())

    def log_message(self, *arguments):
        pass


with socket.create_server(("127.0.0.1", 0)) as free:
    address = f"127.0.0.1:{free.getsockname()[1]}"
provider = HTTPServer(("127.0.0.1", 0), StandInProvider)
threading.Thread(target=provider.serve_forever, daemon=True).start()

with open("server.log", "w") as log:
    command = ["php", "-S", address, Path(__file__).with_name("server.php")]
    php = subprocess.Popen(command, stderr=log, env=os.environ | {"TOOLS_TOKEN": TOKEN})
try:
    client = anthropic.Anthropic(base_url=f"http://127.0.0.1:{provider.server_port}", api_key="none")
    for customer in range(8):
        for event in client.beta.messages.create(
            model="claude-sonnet-4-5",
            max_tokens=200,
            messages=[{"role": "user", "content": f"What has customer {customer} ordered?"}],
            mcp_servers=[{"type": "url", "name": "shop", "url": f"http://{address}/", "authorization_token": TOKEN}],
            stream=True,
        ):
            if event.type == "content_block_stop" and event.index == 0:
                caught_up.release()
finally:
    php.terminate()
