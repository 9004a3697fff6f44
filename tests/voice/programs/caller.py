"""What the programs share: the stand-ins' delays, and a caller who times each wait for themselves."""

import asyncio
import json
import sys
import time
from pathlib import Path

SILENCE_S, TRANSCRIPTION_S, TOOL_S, SYNTHESIS_S = 0.3, 0.1, 0.25, 0.15
INSTRUCTIONS, TRANSCRIPT = "PLANTED_system was said", "PLANTED_transcript was said"
SOUND, SILENCE = b"\x10" * 9600, bytes(9600)


async def look_up():
    await asyncio.sleep(TOOL_S)
    return "PLANTED_result was said"


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


class Caller:
    def __init__(self):
        self.waits_ms, self.outcomes, self._silent_since = [], [], None

    def falls_silent(self):
        self._silent_since = time.monotonic()

    def hears(self):
        if self._silent_since:
            self.waits_ms.append((time.monotonic() - self._silent_since) * 1000)
        self._silent_since = None

    def plays(self, scenes):
        """Runs the scene that the command line names."""
        asyncio.run(scenes[sys.argv[1]](*sys.argv[2:]))
        Path("truth.json").write_text(json.dumps({"waits_ms": self.waits_ms, "outcomes": self.outcomes}))
