"""What the programs share: a tool, and a user who goes on whatever becomes of each message."""

import asyncio
import inspect
import json
import time
from pathlib import Path

import turnmeter

INSTRUCTIONS, THREAD = "PLANTED_system was said", "PLANTED_thread"


def lookup(order: str) -> str:
    """PLANTED_description was said."""
    time.sleep(0.05)
    return "PLANTED_result was said"


def talk(*ways):
    """Sends one message in each way. A way may be async."""
    outcomes, loop = [], asyncio.new_event_loop()
    for number, way in enumerate(ways):
        try:
            if inspect.isawaitable(answer := way(f"PLANTED_message {number} was said")):
                loop.run_until_complete(answer)
            outcomes.append("answered")
        except turnmeter.BudgetExceeded:
            outcomes.append("stopped")
    Path("outcomes.json").write_text(json.dumps(outcomes))


def chat(ask, stream):
    talk(ask, ask, stream, stream, ask)


async def drain(events):
    async for _ in events:
        pass
