"""The attributes of the GenAI and OpenInference conventions that we write and read.

A fact is written under its first name, and read from the first that a span has. This table is also the allow-list:
no other attribute is looked at.
"""

ATTRIBUTES = {
    "operation": ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider"),
    "host": ("server.address",),
    "model": ("gen_ai.response.model", "llm.response.model_name", "llm.model_name", "embedding.model_name"),
    "request_model": ("gen_ai.request.model", "llm.request.model_name"),
    "parameters": ("llm.invocation_parameters",),  # JSON, read only for the model of a call that failed
    "service_tier": ("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    "stream": ("gen_ai.request.stream",),
    "max_output_tokens": ("gen_ai.request.max_tokens",),
    "status": ("http.response.status_code",),
    "error_type": ("error.type", "exception.type"),
    "stop_reason": ("gen_ai.response.finish_reasons", "llm.finish_reason", "anthropic.message.stop_reason"),
    "response_id": ("gen_ai.response.id",),
    "first_token_s": ("gen_ai.response.time_to_first_chunk",),
    "conversation_id": ("gen_ai.conversation.id", "session.id"),
    "agent": ("gen_ai.agent.name", "agent.name"),
    "workflow": ("gen_ai.workflow.name",),
    "tool": ("gen_ai.tool.name", "tool.name"),
    "mcp_method": ("mcp.method.name",),
    "service": ("service.name",),
    "logfire_kind": ("logfire.span_type",),
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    "cache_read_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "reasoning_tokens": ("gen_ai.usage.reasoning.output_tokens", "llm.token_count.completion_details.reasoning"),
    # The event's own line, which makes our spans import without loss. Empty on a span that stands for no event.
    "event": ("turnmeter.event",),
}
TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")

# By what a span stands for. The first is the one that we write.
OPERATIONS = {
    "call": ("chat", "generate_content", "text_completion", "completion", "llm"),
    "embedding": ("embeddings", "embedding"),
    "tool_run": ("execute_tool", "tool"),
    "turn": ("invoke_workflow", "invoke_agent", "agent", "chain"),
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
