"""The attributes that we write and read: the GenAI and OpenInference conventions, and some libraries' own.

A fact is written under its first name, and read from the first that a span has. This table is also the allow-list:
no other attribute is looked at. The other names are from sentry_sdk/consts.py, anthropic/lib/_tracing,
https://ai-sdk.dev/docs/ai-sdk-core/telemetry, https://docs.spring.io/spring-ai/reference/observability,
https://code.claude.com/docs/en/monitoring-usage and https://github.com/openai/codex/pull/19432
"""

# The live exporter names itself in the first header, and in the second once it has no more to send. A receiver that
# answers with the first is sent a request this often, though it be empty.
SENDER_HEADER, SENDER_DONE_HEADER = "turnmeter-sender", "turnmeter-sender-done"
HEARTBEAT_SECONDS = 15

_USAGE, _COUNT = "gen_ai.usage.", "llm.token_count."

# By the fields of Usage.
COUNTS = {
    "input_tokens": (
        *(_USAGE + "input_tokens", _USAGE + "prompt_tokens", _COUNT + "prompt"),
        *("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
    ),
    "output_tokens": (
        *(_USAGE + "output_tokens", _USAGE + "completion_tokens", _COUNT + "completion"),
        *("ai.usage.outputTokens", "ai.usage.completionTokens", "output_tokens"),
    ),
    "cache_read_tokens": (
        *(_USAGE + "cache_read.input_tokens", _USAGE + "cache_read_input_tokens", _USAGE + "input_tokens.cached"),
        *(_USAGE + "cache_read_tokens", _USAGE + "cached_tokens", _USAGE + "details.cache_read_tokens"),
        *(_COUNT + "prompt_details.cache_read", "ai.usage.inputTokenDetails.cacheReadTokens"),
        *("ai.usage.cachedInputTokens", "cache_read_tokens"),
    ),
    "cache_write_tokens": (
        *(_USAGE + "cache_write.input_tokens", _USAGE + "cache_creation.input_tokens"),
        *(_USAGE + "cache_creation_input_tokens", _USAGE + "input_tokens.cache_write"),
        *(_USAGE + "cache_write_tokens", _USAGE + "details.cache_write_tokens", _COUNT + "prompt_details.cache_write"),
        *("ai.usage.inputTokenDetails.cacheWriteTokens", "cache_creation_tokens"),
    ),
    "cache_write_1h_tokens": ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens",),
    "reasoning_tokens": (
        *(_USAGE + "reasoning.output_tokens", _USAGE + "output_tokens.reasoning", _USAGE + "reasoning_tokens"),
        *(_USAGE + "details.reasoning_tokens", _COUNT + "completion_details.reasoning"),
        *("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"),
        "codex.usage.reasoning_output_tokens",
    ),
    "input_audio_tokens": (_USAGE + "audio.input_tokens", _COUNT + "prompt_details.audio"),
    "output_audio_tokens": (_USAGE + "audio.output_tokens", _COUNT + "completion_details.audio"),
    "cache_read_audio_tokens": (_USAGE + "audio.cache_read.input_tokens",),
    "input_image_tokens": (_USAGE + "image.input_tokens",),
    "output_image_tokens": (_USAGE + "image.output_tokens",),
    "cache_read_image_tokens": (_USAGE + "image.cache_read.input_tokens",),
}

ATTRIBUTES = {
    "operation": ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type", "ai.operationId"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "ai.model.provider"),
    "host": ("server.address",),
    "model": (
        *("gen_ai.response.model", "llm.response.model_name", "llm.model_name", "embedding.model_name"),
        "ai.response.model",
    ),
    "request_model": ("gen_ai.request.model", "llm.request.model_name", "ai.model.id"),
    "bare_model": ("model",),  # any program may use this name, so it makes no span a call
    "parameters": ("llm.invocation_parameters",),  # JSON, read only for the model of a call that failed
    "service_tier": (
        *("openai.response.service_tier", "gen_ai.openai.response.service_tier", "anthropic.response.service_tier"),
    ),
    "speed": ("speed",),
    "refusal": ("anthropic.message.stop_details.category",),
    "stream": ("gen_ai.request.stream", "gen_ai.response.streaming"),
    "max_output_tokens": ("gen_ai.request.max_tokens",),
    "status": ("http.response.status_code", "status_code"),
    "success": ("success",),
    "error_type": ("error.type", "exception.type"),
    "stop_reason": (
        *("gen_ai.response.finish_reasons", "llm.finish_reason", "anthropic.message.stop_reason"),
        *("ai.response.finishReason", "stop_reason"),
    ),
    "response_id": ("gen_ai.response.id", "ai.response.id"),
    "first_token_s": ("gen_ai.response.time_to_first_chunk", "gen_ai.response.time_to_first_token"),
    "first_token_ms": ("ai.response.msToFirstChunk", "ttft_ms"),
    "conversation_id": ("gen_ai.conversation.id", "session.id"),
    "agent": ("gen_ai.agent.name", "agent.name"),
    "workflow": ("gen_ai.workflow.name",),
    "tool": ("gen_ai.tool.name", "tool.name", "tool_name"),
    "own_tool": ("ai.toolCall.name", "spring.ai.tool.definition.name"),  # only a tool's span has one
    "mcp_method": ("mcp.method.name",),
    "service": ("service.name",),
    "logfire_kind": ("logfire.span_type",),
    **COUNTS,
    "bare_input_tokens": ("input_tokens",),
    "total_tokens": (_USAGE + "total_tokens", _COUNT + "total", "ai.usage.totalTokens"),
    "codex_total_tokens": ("codex.usage.total_tokens",),
    "compaction_input_tokens": ("anthropic.usage.compaction.input_tokens",),
    "compaction_output_tokens": ("anthropic.usage.compaction.output_tokens",),
    "cost_usd": ("llm.cost.total", _USAGE + "cost"),
    # The event's own line, which makes our spans import without loss. Empty on a span that stands for no event.
    "event": ("turnmeter.event",),
}

# By what a span stands for. The first is the one that we write.
OPERATIONS = {
    "call": (
        *("chat", "generate_content", "text_completion", "completion", "llm", "responses"),
        *("ai.generatetext.dogenerate", "ai.streamtext.dostream"),
        *("ai.generateobject.dogenerate", "ai.streamobject.dostream"),
    ),
    "embedding": ("embeddings", "embedding", "ai.embed.doembed", "ai.embedmany.doembed"),
    "tool_run": ("execute_tool", "tool"),
    "turn": (
        *("invoke_workflow", "invoke_agent", "agent", "chain"),
        *("ai.generatetext", "ai.streamtext", "ai.generateobject", "ai.streamobject"),
    ),
}
# Coding agents tell that by a span's name. None is a part of another span.
SPAN_NAMES = {
    "claude_code.llm_request": "call",
    "claude_code.tool": "tool_run",
    "claude_code.tool.execution": None,
    "claude_code.tool.blocked_on_user": None,
    "claude_code.interaction": "turn",
    "session_task.turn": "turn",
}

# Each provider's host, or the part of it that all its regions share.
PROVIDER_HOSTS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "gcp.gemini": "generativelanguage.googleapis.com",
    "gcp.vertex_ai": "aiplatform.googleapis.com",
    "aws.bedrock": "bedrock-runtime.",
    "azure.ai.openai": ".openai.azure.com",
    "cohere": "api.cohere.ai",
    "deepseek": "api.deepseek.com",
    "groq": "api.groq.com",
    "mistral_ai": "api.mistral.ai",
    "perplexity": "api.perplexity.ai",
    "x_ai": "api.x.ai",
}
