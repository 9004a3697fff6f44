"""Turns tool use off in a request, so that the model has to answer. The tools stay, and so does their prompt cache."""

from typing import Any

from msgspec import DecodeError, json

Body = dict[str, Any]


def without_tool_use(api: str, body: bytes) -> bytes | None:
    """For a call that has tools. None if it is to go as it is."""
    try:
        request = json.decode(body, type=Body)
        return json.encode(request) if api in _SWITCHES and _SWITCHES[api](request) else None
    except (DecodeError, AttributeError, TypeError):  # the provider will say what is wrong with it
        return None


def _set(request: Body, tools: str, choice: str, off: object) -> bool:
    """Providers reject a choice where there are no tools."""
    if request.get(tools):
        request[choice] = off
    return bool(request.get(tools))


def _openai(request: Body) -> bool:
    return _set(request, "tools", "tool_choice", "none") or _set(request, "functions", "function_call", "none")


def _anthropic(request: Body) -> bool:
    """A thread that is continued holds the tools, and takes a choice for one request, as the SDK's `send` gives it."""
    request["tool_choice"] = {"type": "none"}
    return True


def _gemini(request: Body) -> bool:
    if not any(
        tool.get("functionDeclarations") or tool.get("function_declarations") for tool in request.get("tools", ())
    ):
        return False
    config = request.pop("tool_config", None) or request.get("toolConfig") or {}
    config.pop("function_calling_config", None)
    request["toolConfig"] = config | {"functionCallingConfig": {"mode": "NONE"}}
    return True


def _gemini_interactions(request: Body) -> bool:
    config = request.get("generation_config") or {}
    return _set(request, "tools", "generation_config", config | {"tool_choice": "none"})


_SWITCHES = {
    "openai-chat": _openai,
    "openai-responses": _openai,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "gemini-interactions": _gemini_interactions,
}
