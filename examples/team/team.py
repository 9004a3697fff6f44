"""A team whose mailbox shows each agent only its six newest messages, and silently loses the rest.

    turnmeter run -- python examples/team/team.py
    turnmeter report team
    turnmeter replay --cap 10 --requests-first

It needs the openai package and no key: the model is a stand-in on loopback.
"""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import openai

import turnmeter

AGENTS = ["lead", "planner", "researcher", "coder", "reviewer", "tester", "writer", "operator", "analyst", "designer"]
WORDS = ["parser", "queue", "schema", "index", "patch", "fails", "passes", "needs", "blocks", "the", "new", "old"]
CAP, ROUNDS = 6, 120
rng = random.Random(1)


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["content-length"]))
        message = {"role": "assistant", "content": " ".join(rng.choices(WORDS, k=60))}
        usage = {"prompt_tokens": len(request) // 4, "completion_tokens": 60}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}).encode()
        )

    def log_message(self, *arguments):
        pass


server = HTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
client = openai.OpenAI(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="none")

mailbox = turnmeter.Mailbox("studio")
inboxes = {agent: [] for agent in AGENTS}
lost = 0
for round in range(ROUNDS):
    agent = rng.choice(AGENTS)
    read, lost = inboxes[agent][-CAP:], lost + len(inboxes[agent][:-CAP])
    inboxes[agent] = []
    prompt = f"You are the {agent}. Your messages:\n" + "\n".join(f"[{sender}] {text}" for _, sender, text, _ in read)

    with mailbox.turn(agent):  # turnmeter sees for itself which messages reach the model
        reply = client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": prompt}])
    for message_id, _, _, kind in read:
        if kind == "request":
            mailbox.answered(message_id, agent)

    text, kind = reply.choices[0].message.content, "request" if rng.random() < 0.15 else "notice"
    recipients = rng.sample([other for other in AGENTS if other != agent], 1 if kind == "request" else 7)
    message_id = mailbox.sent(agent, recipients, text, kind=kind, round=round)
    for recipient in recipients:
        inboxes[recipient].append((message_id, agent, text, kind))

print(lost, "deliveries were lost to the cap")
