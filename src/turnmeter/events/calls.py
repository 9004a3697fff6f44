"""Model calls, and the facts that they refer to."""

from typing import Annotated, Literal

from turnmeter.events.base import Event, Record, TurnEvent, asks

Cause = Literal["first", "tool_result", "reask", "transport_retry", "resend", "fallback"]
Source = Literal["hooks", "proxy", "otlp", "elevenlabs", "logs"]
Outcome = Literal["ok", "error", "cancelled"]
CacheAsk = Literal["on", "long"]
CacheBreak = Literal[
    "tools_reordered", "tools_changed", "system_changed", "history_rewritten", "model_changed", "probably_expired"
]
LOGGED_ID_PREFIX = "log-"  # of the id that a response is given where an agent's log has none


class Usage(Record, kw_only=True):
    """Token counts as the provider reported them. None is "not reported", which is not zero."""

    model: Annotated[str | None, asks("Which model was billed, where a call bills several?")] = None
    input_tokens: Annotated[int | None, asks("How much input was billed, cache included?")] = None
    output_tokens: Annotated[int | None, asks("How much output was billed, reasoning included?")] = None
    cache_read_tokens: Annotated[int | None, asks("How much of the input came from the prompt cache?")] = None
    cache_write_tokens: Annotated[int | None, asks("How much of the input was written to the cache?")] = None
    cache_write_1h_tokens: Annotated[int | None, asks("How much of that was written at the long lifetime?")] = None
    reasoning_tokens: Annotated[int | None, asks("How much of the output was reasoning?")] = None
    input_audio_tokens: Annotated[int | None, asks("How much of the input is priced as audio?")] = None
    output_audio_tokens: Annotated[int | None, asks("How much of the output is priced as audio?")] = None
    web_searches: Annotated[int | None, asks("How many searches did the provider run and charge for?")] = None
    input_image_tokens: Annotated[int | None, asks("How much of the input is priced as images?")] = None
    input_video_tokens: Annotated[int | None, asks("How much of the input is priced as video?")] = None
    output_image_tokens: Annotated[int | None, asks("How much of the output is priced as images?")] = None
    output_video_tokens: Annotated[int | None, asks("How much of the output is priced as video?")] = None
    cache_read_audio_tokens: Annotated[int | None, asks("How much of the audio came from the cache?")] = None
    cache_read_image_tokens: Annotated[int | None, asks("How much of the images came from the cache?")] = None
    file_searches: Annotated[int | None, asks("How many searches of stored files did it charge for?")] = None
    search_units: Annotated[int | None, asks("How many searches did a reranker charge for?")] = None
    characters: Annotated[int | None, asks("How much text was spoken, where that is what is billed?")] = None
    audio_seconds: Annotated[float | None, asks("How much audio was heard, where that is what is billed?")] = None


class Compaction(Record, kw_only=True):
    """The provider shortened the context itself. These tokens are part of the call's usage."""

    input_tokens: Annotated[int | None, asks("How much did the provider's summariser read?")] = None
    output_tokens: Annotated[int | None, asks("How long was its summary?")] = None
    cleared_tokens: Annotated[int | None, asks("How much did the provider clear without a summary?")] = None


class ToolResult(Record, kw_only=True):
    """A tool's answer as the model received it, on the first call that carried it."""

    tool: Annotated[str | None, asks("Which tool answered?")] = None
    chars: Annotated[int, asks("How much of an answer did the model get?")]
    stock: Annotated[bool, asks("Was it a stock success phrase in place of a result?")] = False
    repeats: Annotated[int, asks("How often had the same tool, arguments and result come since a new one?")] = 0
    untimed: Annotated[bool, asks("Did no hook time its run, so that the wait before the call stands for it?")] = False


class Call(TurnEvent, kw_only=True, tag="call"):
    """One attempt sent to a model."""

    conversation_id: Annotated[str | None, asks("Which conversation does it continue, across turns?")] = None
    embedding: Annotated[bool, asks("Is it an embedding, which is priced but is no call of a turn?")] = False
    source: Annotated[Source, asks("Could retries be missing?")] = "hooks"
    proxy_event_id: Annotated[str | None, asks("Which event of the proxy's is the same call, to count once?")] = None
    api: Annotated[str | None, asks("Which API's settings apply?")] = None
    host: Annotated[str | None, asks("Whose prices apply?")] = None
    model: Annotated[str | None, asks("Which model answered, or else was asked?")] = None
    service_tier: Annotated[str | None, asks("Which tier served it, and so set its price?")] = None
    region: Annotated[str | None, asks("Was it kept to a region, which costs more?")] = None
    stream: Annotated[bool, asks("Was the reply streamed?")] = False

    cause: Annotated[Cause | None, asks("Why was the call made?")] = None
    summariser: Annotated[bool, asks("Was it made to summarise the conversation?")] = False
    provoked_by: Annotated[str | None, asks("Which failure (a status or an error type) led to it?")] = None
    layer: Annotated[str | None, asks("Which library repeated the call, and so has the setting to change?")] = None
    wait_ms: Annotated[float | None, asks("How long after the call that it follows was it sent?")] = None

    status: Annotated[int | None, asks("Which HTTP status came back?")] = None
    outcome: Annotated[Outcome, asks("Did it succeed, fail, or get abandoned by the caller?")] = "ok"
    error_type: Annotated[str | None, asks("What kind of failure was it?")] = None
    stop_reason: Annotated[str | None, asks("Why did the model stop, in the provider's word?")] = None
    max_output_tokens: Annotated[int | None, asks("Which cap on output did the request set?")] = None
    response_id: Annotated[str | None, asks("Which response do later facts and the provider's logs refer to?")] = None

    duration_ms: Annotated[float | None, asks("How long did the attempt take?")] = None
    first_byte_ms: Annotated[float | None, asks("How long until a stream's headers arrived?")] = None
    first_token_ms: Annotated[float | None, asks("How long until a stream's first real output?")] = None

    usage: Annotated[Usage | None, asks("What did the provider count?")] = None
    usage_by_model: Annotated[tuple[Usage, ...], asks("What was billed, by model, if not just that usage?")] = ()
    reported_cost_usd: Annotated[float | None, asks("What did the provider say that it cost?")] = None
    unpriced_item: Annotated[str | None, asks("What else did it bill for, with no count to price?")] = None
    context_tokens: Annotated[int | None, asks("How large was the context, where billed input is a sum?")] = None
    compaction: Annotated[Compaction | None, asks("Did the provider compact the context during the call?")] = None

    catalog_id: Annotated[str | None, asks("Which tools were declared?")] = None
    tool_count: Annotated[int | None, asks("How many tools were declared?")] = None
    tool_calls: Annotated[tuple[str, ...], asks("Which tools did the model ask the program to run?")] = ()
    tool_results: Annotated[tuple[ToolResult, ...], asks("Which tool answers were new in this request?")] = ()

    catalog_chars: Annotated[int, asks("How much of the input was the catalog, deferred tools aside?")] = 0
    system_chars: Annotated[int, asks("How much of the input was the system prompt?")] = 0
    history_chars: Annotated[int, asks("How much of the input was earlier messages?")] = 0
    tool_result_chars: Annotated[int, asks("How much of the input was tool results, old and new?")] = 0
    new_input_chars: Annotated[int, asks("How much of the input came after the model's last reply?")] = 0
    agent_message_chars: Annotated[int, asks("How much of the input was other agents' messages?")] = 0
    media_count: Annotated[int, asks("How many images, sounds and files did the input hold?")] = 0
    server_history: Annotated[bool, asks("Does the provider hold history that the request leaves out?")] = False
    reply_chars: Annotated[int, asks("Was a slow reply slow, or only long?")] = 0

    cache_asked: Annotated[CacheAsk | None, asks("Did the request ask for caching, or for its long lifetime?")] = None
    cache_break: Annotated[CacheBreak | None, asks("Why could the last call's cached prefix not be reused?")] = None
    rewritten_message: Annotated[int | None, asks("At which message, from 1, was the history rewritten?")] = None
    stable_prefix_chars: Annotated[int, asks("How much of the input repeated an earlier call's prefix?")] = 0


class Amendment(Event, kw_only=True, tag="amendment"):
    """A reply that was fetched later, from the background or a batch. The newest replaces these fields of its call."""

    response_id: Annotated[str, asks("Which call does it amend?")]
    host: Annotated[str | None, asks("Whose prices apply, if the call itself was not recorded?")] = None
    model: Annotated[str | None, asks("Which model answered?")] = None
    service_tier: Annotated[str | None, asks("Which tier served it, and so set its price?")] = None
    error_type: Annotated[str | None, asks("Did the response fail in the end, and how?")] = None
    stop_reason: Annotated[str | None, asks("Why did the model stop?")] = None
    usage: Annotated[Usage | None, asks("What did the provider count?")] = None
    tool_calls: Annotated[tuple[str, ...], asks("Which tools did the model ask the program to run?")] = ()
    reply_chars: Annotated[int, asks("How long was the reply?")] = 0
    region: Annotated[str | None, asks("Was it kept to a region, which costs more?")] = None
    usage_by_model: Annotated[tuple[Usage, ...], asks("What was billed, by model, if not just that usage?")] = ()
    reported_cost_usd: Annotated[float | None, asks("What did the provider say that it cost?")] = None
    unpriced_item: Annotated[str | None, asks("What else did it bill for, with no count to price?")] = None


class DeclaredTool(Record, kw_only=True):
    name: Annotated[str, asks("Which tool was declared?")]
    chars: Annotated[int, asks("How large is its definition?")]
    deferred: Annotated[bool, asks("Is it kept out of the prompt until the model searches for it?")] = False
    built_in: Annotated[bool, asks("Is it the provider's own, which may run with no call that we see?")] = False


class Catalog(Event, kw_only=True, tag="catalog"):
    """A list of declared tools, written once per segment for calls to refer to."""

    catalog_id: Annotated[str, asks("Which calls declared these tools?")]
    tools: Annotated[tuple[DeclaredTool, ...], asks("Which tools, in which order?")]
