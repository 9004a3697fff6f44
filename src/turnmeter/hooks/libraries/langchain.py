"""LangChain and LangGraph, through a callback handler: an outermost chain or graph is a turn.

Callbacks do not wrap the work that they announce, so a variable set in one would leak into the caller. Instead each
run's scope is kept by its id, and found again through LangChain's own context. A model that is invoked outside any
chain opens no turn, so a hand-written tool loop around it is still inferred as one.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from turnmeter.hooks.libraries.langgraph_mail import AgentRun, messages_of
from turnmeter.hooks.libraries.retry_layers import before_backoff, before_wrapping
from turnmeter.hooks.patches import around, before, reject_next, summarises, undo, warn_changed
from turnmeter.recorder.context import current_scope, entered, innermost
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.regions import Region, run_region
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.tool_runs import ToolTimer

_MAX_RUNS = 100_000  # a run that is cancelled may never report its end
_UNNAMED_NODES = ("model", "tools", "agent", "__start__")


class _Run(NamedTuple):
    scope: Scope | None
    region: Region | None = None
    timer: ToolTimer | None = None
    agent_run: AgentRun | None = None  # the one that it is part of
    began_agent_run: bool = False


_runs: Recent[object, _Run] = Recent(_MAX_RUNS)


def _scope_of(run_id: object) -> Scope | None:
    run = _runs.get(run_id)
    return run.scope if run else None


def _find_scope() -> Scope | None:
    config = _runs and sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get()
    return _scope_of(getattr(config.get("callbacks"), "parent_run_id", None)) if config else None


class _Handler:
    run_inline = True
    raise_error = True  # so that a stopped turn cannot return normally
    ignore_llm = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: object, **run: Any) -> None:
        try:
            outer = innermost(current_scope(), _scope_of(run.get("parent_run_id")))
            metadata = run.get("metadata") or {}
            agent, node = metadata.get("lc_agent_name"), metadata.get("langgraph_node")
            if not agent and not (outer and outer.agent) and node not in _UNNAMED_NODES and "." not in (node or ""):
                agent = node
            name = agent_name(agent) if agent and agent == run.get("name") else run.get("name")
            thread_id = metadata.get("thread_id") or metadata.get("session_id")
            region = run_region(name, agent and agent_name(agent), outer, thread_id, "langchain")
            scope = region.scope
            parent = _runs.get(run.get("parent_run_id"))
            agent_run, began = parent.agent_run if parent else None, False
            if node and outer and scope.agent and scope.agent != outer.agent:
                graph = agent_run.graph if agent_run else outer
                agent_run, began = AgentRun(scope.agent, scope, graph, inputs, metadata.get("thread_id")), True
            _runs[run_id] = _Run(scope, region, None, agent_run, began)
        except Exception:
            warn_changed("langchain")

    def on_chat_model_start(self, serialized: Any, messages: Any, **run: Any) -> None:
        try:
            if (parent := _runs.get(run.get("parent_run_id"))) and parent.agent_run:
                parent.agent_run.calls_model()
        except Exception:
            warn_changed("langgraph")

    def on_chain_end(self, outputs: Any, *, run_id: object, **run: Any) -> None:
        self._end_agent_run(run_id, outputs)
        self._end(run_id, None, run.get("parent_run_id") is None)

    def on_chain_error(self, error: BaseException, *, run_id: object, **run: Any) -> None:
        # A subgraph hands off to another agent by raising its update.
        self._end_agent_run(run_id, error.args[0] if type(error).__name__ == "ParentCommand" else None)
        self._end(run_id, error, run.get("parent_run_id") is None)

    def _end_agent_run(self, run_id: object, outputs: Any) -> None:
        try:
            if (run := _runs.get(run_id)) and run.agent_run and run.began_agent_run:
                run.agent_run.ended(outputs)
        except Exception:
            warn_changed("langgraph")

    def _end(self, run_id: object, error: BaseException | None, outermost: bool) -> None:
        if (run := _runs.pop(run_id, None)) and run.region and (run.region.closes_turn or outermost):
            run.region.exit(error)

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: object, **run: Any) -> None:
        try:
            scope = innermost(current_scope(), _scope_of(run.get("parent_run_id")))
            timer = ToolTimer(run.get("name") or serialized["name"], run.get("inputs") or input_str, scope)
            _runs[run_id] = _Run(scope, timer=timer)
        except Exception:
            warn_changed("langchain")

    def on_tool_end(self, output: Any, *, run_id: object, **run: Any) -> None:
        if (found := _runs.pop(run_id, None)) and (timer := found.timer):
            if hasattr(output, "goto"):  # a `Command`, whose last message is the result
                output = next(reversed(messages_of(output)), None)
            timer.returned(getattr(output, "content", output))
            timer.error_type = "ToolException" if getattr(output, "status", None) == "error" else None
            timer.finish()

    def on_tool_error(self, error: BaseException, *, run_id: object, **run: Any) -> None:
        if (found := _runs.pop(run_id, None)) and (timer := found.timer):
            timer.finish(error)


def _hook(context: ModuleType) -> None:
    base = import_module("langchain_core.callbacks.base").BaseCallbackHandler
    # A config may be pickled, for a process that has no turnmeter. The copy gets a handler that does nothing.
    handler = type("TurnmeterHandler", (_Handler, base), {"__reduce__": lambda _: (base, ())})()
    context.register_configure_hook(ContextVar("turnmeter.langchain", default=handler), True)
    undo.append(partial(context._configure_hooks.remove, context._configure_hooks[-1]))
    undo.append(_runs.clear)


def _hook_structured_output(factory: ModuleType) -> None:
    """With `handle_errors` set to the user's own text, nothing on the wire tells this re-ask from a tool's result."""

    def rejected(exception: Exception, *args: Any, **kwargs: Any) -> None:
        reject_next("langchain", type(exception).__name__)

    before(factory, "_handle_structured_output_error", rejected)


def _hook_retries(retry: ModuleType) -> None:
    before(retry, "should_retry_exception", before_wrapping)
    before(retry, "calculate_delay", before_backoff)


def _in_parent_run(
    model: object, /, *args: Any, run_manager: Any = None, **kwargs: Any
) -> AbstractContextManager[None]:
    """`batch` hands each step its config without putting it in the context."""
    manager = run_manager or next((each for each in args if hasattr(each, "parent_run_id")), None)
    scope = _scope_of(getattr(manager, "parent_run_id", None))
    return entered(scope) if scope and scope is innermost(current_scope(), scope) else nullcontext()


def _hook_chat_models(chat_models: ModuleType) -> None:
    around(chat_models.BaseChatModel, "_generate_with_cache", _in_parent_run)
    around(chat_models.BaseChatModel, "_agenerate_with_cache", _in_parent_run)


_MIDDLEWARE = "langchain.agents.middleware"
_ASKS_AGAIN = ("Error: Failed to parse structured output", "Error: Model incorrectly returned multiple structured")
LIBRARY = Library(
    tried="1.7, with langchain-core 1.9",
    hooks={
        "langchain_core.tracers.context": _hook,
        "langchain_core.language_models.chat_models": _hook_chat_models,
        "langchain.agents.factory": _hook_structured_output,
        f"{_MIDDLEWARE}._retry": _hook_retries,
        f"{_MIDDLEWARE}.summarization": lambda module: summarises(
            module.SummarizationMiddleware, "_create_summary _acreate_summary"
        ),
    },
    layers=(
        Layer(
            "langchain",
            "reask",
            "handle_errors in LangChain's ToolStrategy, which has no cap of its own",
            openings=_ASKS_AGAIN,
        ),
        Layer(
            "langchain.middleware",
            "resend",
            "max_retries in LangChain's ModelRetryMiddleware",
            (f"{_MIDDLEWARE}.model_retry",),
        ),
        Layer(
            "langchain.with_retry",
            "resend",
            "stop_after_attempt in LangChain's with_retry",
            ("langchain_core.runnables.retry",),
        ),
        Layer(
            "langchain.fallbacks",
            "fallback",
            "the models in LangChain's with_fallbacks",
            ("langchain_core.runnables.fallbacks",),
        ),
        Layer(
            "langchain.middleware",
            "fallback",
            "the models in LangChain's ModelFallbackMiddleware",
            (f"{_MIDDLEWARE}.model_fallback",),
        ),
    ),
    current_scope=_find_scope,
    acceptances=("Returning structured response",),
)
