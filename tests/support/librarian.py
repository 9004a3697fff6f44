"""An agent with planted waste, and a provider that caches as OpenAI does and keeps its own bill.

The truth about a fix is the same traffic, billed again with that fix. Its sessions have no label, its model calls
several tools at once, and their results differ in tokens to the character.
"""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from support.provider import Raw

PRICES = "".join(
    f'[[prices]]\nmodel = "{model}"\ninput = {rate}\ncache_read = {rate / 10}\noutput = {rate * 8}\n'
    for model, rate in (("gpt-5-large", 10), ("gpt-5-small", 2))
)
USED, UNUSED = ["search", "records"], [f"admin_{n}" for n in range(10)]
_POLICY = "Answer from the catalogue, and say which shelf a book is on. " * 80
_TOKEN = re.compile(r" ?[A-Za-z]{1,6}|\d{1,3}|[^\sA-Za-z\d]{1,3}")


@dataclass(frozen=True)
class Setup:
    clock: bool = False  # in the system prompt
    model: str = "gpt-5-large"
    unused: bool = True
    cap: tuple[str, int] | None = None
    keep_turns: int = 99
    loops: bool = True
    caches: bool = True
    miss_rate: float = 0


@cache
def _tokens(text):
    return [*_TOKEN.findall(text), "<end>"]


class Account:
    def __init__(self, setup):
        self.by_origin, self._setup, self._cache = Counter(), setup, set()

    @property
    def usd(self):
        return sum(usd for origin, usd in self.by_origin.items() if isinstance(origin, str))

    def __call__(self, request):
        body = self.create(request.json, request.headers["x-move"])
        return Raw([json.dumps(body).encode()], headers={"content-type": "application/json"})

    def create(self, request, move):
        """`move` is an id for the reply, and the tools that it calls."""
        id, *tools = move.split()
        blocks = [(origin, _tokens(text)) for origin, text in _blocks(request)]
        prompt = [token for _, tokens in blocks for token in tokens]
        steps = (tuple(prompt[at : at + 128]) for at in range(0, len(prompt) - 127, 128))
        keys = list(accumulate(steps, lambda key, step: hash((key, step)), initial=request["model"]))[1:]
        read = 128 * sum(key in self._cache for key in keys)
        if read < 1024 or not self._setup.caches or random.Random(id).random() < self._setup.miss_rate:
            read = 0
        self._cache.update(keys)
        calls = [
            {"id": f"call_{id}_{tool}", "type": "function", "function": {"name": tool, "arguments": '{"q":"x"}'}}
            for tool in tools
        ]
        message = {"role": "assistant", "content": None if calls else f"Reply {id}. " + "It is on shelf nine. " * 20}
        message |= {"tool_calls": calls} if calls else {}
        output, rate, left = len(_tokens(_text(message))), (10 if "large" in request["model"] else 2) / 1e6, read
        self.by_origin["output"] += output * rate * 8
        for origin, tokens in blocks:
            hit, left = min(len(tokens), left), max(left - len(tokens), 0)
            for key in (origin, origin[0]) if isinstance(origin, tuple) else (origin,):
                self.by_origin[key] += (len(tokens) - 0.9 * hit) * rate
        usage = {"prompt_tokens": len(prompt), "completion_tokens": output}
        return {
            "id": id,
            "object": "chat.completion",
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": usage | {"prompt_tokens_details": {"cached_tokens": read}},
        }


def _text(message):
    return message["content"] or " ".join(str(call["function"]) for call in message["tool_calls"])


def _blocks(request):
    yield "catalog", json.dumps(request["tools"])
    for message in request["messages"]:
        origin = {"system": "system", "user": "input", "assistant": "reply"}.get(message["role"])
        yield origin or ("tool_result", message["tool_call_id"].rpartition("_")[2]), _text(message)


def _result(tool, seed):
    dice = random.Random(seed)
    if tool == "search":
        return f"Result {seed}. " + "This novel follows a family over three generations. " * dice.randint(10, 150)
    return json.dumps([[dice.randrange(10**7), dice.random()] for _ in range(dice.randint(5, 200))])


def serve(create, setup):
    """Six conversations, of which one is long."""
    dice = random.Random(3)
    purpose = "Use it when a reader asks about this subject, and explain what it returns. " * 6
    tools = [{"type": "function", "function": {"name": name, "description": purpose}} for name in USED + UNUSED]
    for chat in range(6):
        turns = []
        for turn in range(14 if chat == 2 else 4):
            id = f"{chat}x{turn}"
            rounds = dice.choice([[], ["search"], ["records"], ["search records"], ["search records"]])
            if turn == 2:
                rounds = ["search"] * (5 if setup.loops else 1)
            system = f"It is 10:{chat}{turn:02}. " * setup.clock + _POLICY
            earlier = [message for each in turns[max(len(turns) - setup.keep_turns, 0) :] for message in each]
            messages = [{"role": "user", "content": f"Question {id}: where is the book that I asked about?"}]
            for n, called in enumerate([*rounds, ""]):
                sent = [{"role": "system", "content": system}, *earlier, *messages]
                request = {"model": setup.model, "messages": sent, "tools": tools if setup.unused else tools[:2]}
                messages.append(reply := create(request, f"{id}y{n} {called}".strip())["choices"][0]["message"])
                for tool, call in zip(called.split(), reply.get("tool_calls", []), strict=True):
                    result = _result(tool, id)[: setup.cap[1] if setup.cap and setup.cap[0] in (tool, "*") else None]
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
            turns.append(messages)


@cache
def billed(setup):
    serve((account := Account(setup)).create, setup)
    return account
