"""What checking deliveries adds to a call, as the conversation grows, beside recording the same call without it.

    python benchmarks/deliveries.py

Each call holds every message so far, and one is new. Matching is linear if the time per message stays level. No
network is used: requests go straight to the recorder. Each figure is the median CPU time of 15 calls.
"""

import json
import random
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable

import turnmeter
from turnmeter.recorder import context
from turnmeter.wire.routes import find_route

CALLS = 15
REPLY = b'{"choices":[{"message":{"content":"done"},"finish_reason":"stop"}],"usage":{"prompt_tokens":9}}'
LAYOUTS: dict[str, Callable[[list[str]], list[str]]] = {
    "as sent": lambda texts: texts,
    "prefixed": lambda texts: [f"lead said: {text}" for text in texts],
    "in one text": lambda texts: ["\n".join(f"[lead] {text}" for text in texts)],
}
rng = random.Random(1)


def message() -> str:
    """All open alike and differ in length, which is the hard case."""
    return "Status of the work: " + " ".join(f"word{rng.randrange(3000)}" for _ in range(rng.randrange(20, 100)))


def call_ms(parts: list[str]) -> float:
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": part} for part in parts]}).encode()
    route = find_route("POST", "/v1/chat/completions")
    start = time.process_time()
    attempt = context.begin(route, "api.openai.com", {}, body, None)
    attempt.respond(200, {"content-type": "application/json"}, None)
    attempt.feed(REPLY)
    attempt.end()
    return (time.process_time() - start) * 1000


def compare(layout: Callable[[list[str]], list[str]], size: int) -> tuple[float, float]:
    mailbox, texts, plain, checked = turnmeter.Mailbox(), [], [], []
    for number in range(size + CALLS):
        texts.append(message())
        mailbox.sent("lead", "coder", texts[-1])
        if number >= size:
            with turnmeter.turn(agent="other"):
                plain.append(call_ms(layout(texts)))
            with mailbox.turn("coder"):
                checked.append(call_ms(layout(texts)))
    return statistics.median(plain), statistics.median(checked)


def main() -> None:
    with turnmeter.turn(agent="solo"):
        call_ms([message()])
    print(f"{'layout':12} {'messages':>8} {'plain ms':>9} {'checked ms':>10} {'ratio':>6} {'added us/message':>17}")
    for name, layout in LAYOUTS.items():
        for size in (30, 300, 3000):
            plain, checked = compare(layout, size)
            added = (checked - plain) * 1000 / (size + CALLS // 2)
            print(f"{name:12} {size:8} {plain:9.2f} {checked:10.2f} {checked / plain:6.1f} {added:17.1f}")

    mailbox, texts = turnmeter.Mailbox(), [message() for _ in range(1000)]
    start = time.process_time()
    for text in texts:
        mailbox.sent("lead", "coder", text)
    print(f"sending: {(time.process_time() - start) * 1000:.0f} us a message")

    mailbox = turnmeter.Mailbox()
    tracemalloc.start()
    for number in range(1, 15_001):
        mailbox.sent("lead", "coder", f"{number} {texts[number % 1000]}")
        if number % 5000 == 0:
            print(f"peak memory after {number:,} messages: {tracemalloc.get_traced_memory()[1] / 2**20:.1f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        turnmeter.install(directory)
        main()
        turnmeter.uninstall()
