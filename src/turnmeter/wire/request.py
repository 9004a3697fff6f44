"""A request in the same terms for every API. It holds the user's text, so it never leaves memory."""

from msgspec import Raw, Struct
from msgspec.json import Decoder
from xxhash import xxh3_64_hexdigest

from turnmeter.events.calls import CacheAsk
from turnmeter.wire.media import shorten

# Kinds of part. The model wrote those from REPLY up.
SYSTEM, USER, MEDIA, TOOL_RESULT, REPLY, TOOL_CALL = range(6)
ROLES: dict[str | None, int] = {
    "system": SYSTEM,
    "developer": SYSTEM,
    "assistant": REPLY,
    "model": REPLY,
    "tool": TOOL_RESULT,
    "function": TOOL_RESULT,
}
ABSENT = Raw()
MEDIA_CHARS = 16  # the text of a media part is its digest


class Part(Struct, gc=False):
    kind: int
    text: str
    message: int = 0  # its position in the request's list of messages, from 1
    call_id: str | None = None
    tool: str | None = None
    failed: bool = False  # a tool's result that is flagged as an error


class Request(Struct, gc=False):
    api: str
    model: str | None = None
    parts: list[Part] = []
    tools: Raw = ABSENT  # unparsed, since most calls repeat a catalog that is already known
    forced_tool: str | None = None
    stream: bool = False
    max_output_tokens: int | None = None
    follows: str | None = None  # the response or conversation whose history the provider holds
    conversation: str | None = None  # the provider's conversation, which this call's reply joins
    dialect: str | None = None  # the API whose shape the body has, where that is not `api`
    inherits: bool = False  # the provider also holds the tools and system prompt of what this follows
    unread: bool = False  # the body could not be read, so nothing else here is known
    unasked: bool = False  # the provider began this response by itself, so it cannot be refused
    structured: bool = False  # it asks for an answer in JSON
    aside: bool = False  # like an embedding, it is priced but is no call of a turn
    characters: int | None = None  # of the text that it asks to have spoken
    cache_asked: CacheAsk | None = None
    unpriced_item: str | None = None  # something that it asks for, which is billed apart from the model
    choices: int | None = None  # how many replies it asks for, each under the cap
    tools_digest: int = 0  # their hash, if it has been taken


class Block(Struct, gc=False):
    """An element of a message's content, in the APIs that mark each one with a `type`."""

    type: str = "text"
    text: str | None = None
    id: str | None = None
    name: str | None = None
    tool_use_id: str | None = None
    is_error: bool | None = None
    input: Raw = ABSENT
    content: Raw = ABSENT
    source: Raw = ABSENT
    image_url: Raw = ABSENT
    input_audio: Raw = ABSENT
    file: Raw = ABSENT
    file_data: Raw = ABSENT
    file_id: Raw = ABSENT
    data: Raw = ABSENT
    cache_control: Raw = ABSENT


Content = str | list[Block | str] | None

_MEDIA_WORDS = ("image", "audio", "video", "file", "document", "screenshot")
_decode_result: Decoder[Content | Block | float | bool] = Decoder(Content | Block | float | bool)


def as_text(raw: Raw) -> str:
    return str(raw, "utf-8", "replace")


def media(payload: Raw | bytes, message: int) -> Part:
    """It reads the same whether or not the body was shortened."""
    return Part(MEDIA, xxh3_64_hexdigest(shorten(bytes(payload))), message)


def add_content(parts: list[Part], kind: int, content: Content, message: int) -> None:
    """Text reads the same as a string or as one block, so moving a cache marker rewrites no history."""
    for block in (content,) if isinstance(content, str) else content or ():
        if isinstance(block, str):
            parts.append(Part(kind, block, message))
        elif block.text is not None:
            parts.append(Part(kind, block.text, message))
        elif block.type == "tool_use":
            parts.append(Part(TOOL_CALL, as_text(block.input), message, block.id, block.name))
        elif block.type == "tool_result":
            add_tool_result(parts, block.content, message, block.tool_use_id, failed=bool(block.is_error))
        elif any(word in block.type for word in _MEDIA_WORDS):
            payload = block.source or block.input_audio or block.file or block.file_data or block.data
            parts.append(media(payload or block.image_url or block.file_id, message))
        elif other := block.content or block.input:  # the work of the provider's own tools
            parts.append(Part(kind, as_text(other), message))


def add_tool_result(
    parts: list[Part],
    result: Raw | Content,
    message: int,
    call_id: str | None,
    tool: str | None = None,
    failed: bool = False,
) -> None:
    """One part for the result's text, however many blocks it has, and then its media."""
    content = (_decode_result.decode(result) if result else None) if isinstance(result, Raw) else result
    if isinstance(content, str):
        parts.append(Part(TOOL_RESULT, content, message, call_id, tool, failed))
    elif isinstance(content, list):
        inner: list[Part] = []
        add_content(inner, TOOL_RESULT, content, message)
        text = "".join([part.text for part in inner if part.kind != MEDIA])
        parts.append(Part(TOOL_RESULT, text, message, call_id, tool, failed))
        parts += [part for part in inner if part.kind == MEDIA]
    else:
        text = as_text(result) if isinstance(result, Raw) else ""
        parts.append(Part(TOOL_RESULT, text, message, call_id, tool, failed))


def ends_in_cache_mark(content: Content) -> bool:
    return (
        type(content) is list and bool(content) and type(last := content[-1]) is Block and _is_set(last.cache_control)
    )


def _is_set(setting: Raw) -> bool:
    return len(setting) > len("null")


def wants_json(output_format: Raw) -> bool:
    """Every API names JSON in its setting for structured output: `json_schema`, `json_object`, `application/json`."""
    return b"json" in bytes(output_format)


def forced_tool(choice: object) -> str | None:
    """The tool that a `tool_choice` names, in any API's spelling."""
    if not isinstance(choice, dict):
        return None
    name = choice.get("name") or forced_tool(choice.get("function") or choice.get("tool"))
    return name if isinstance(name, str) else None
