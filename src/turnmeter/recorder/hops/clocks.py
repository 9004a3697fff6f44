"""What both ends of an MCP call share: the key in `_meta`, and how an answer is measured."""

import time
from collections.abc import Mapping
from typing import Any

from turnmeter.events.hops import TOOL_ERROR, ToolCallEnd
from turnmeter.recorder.live import writer
from turnmeter.recorder.tool_runs import chars

# In a request's `_meta` it holds a random id, and in a result's the server's clocks.
META_KEY = "turnmeter/hop"


def ms_since(started: float) -> float:
    return round((time.monotonic() - started) * 1000, 2)


def meta_of(message: Mapping[str, Any]) -> dict[str, Any]:
    meta = message.get("_meta")
    return meta if isinstance(meta, dict) else {}


def measure_result(end: ToolCallEnd, result: Mapping[str, Any]) -> None:
    content = result.get("content")
    blocks = content if content and isinstance(content, list) else [result.get("structuredContent")]
    # Text is counted as it is: encoding a large result again would cost more than all the rest.
    end.result_chars = sum(chars(each.get("text", each) if isinstance(each, dict) else each) or 0 for each in blocks)
    end.error_type = TOOL_ERROR if result.get("isError") else None


def record(end: ToolCallEnd) -> None:
    try:
        writer.write(end)
    except Exception as error:
        writer.internal_error(error)
