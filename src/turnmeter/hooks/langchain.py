"""LangChain and LangGraph, through a callback handler: an outermost chain or graph is a turn.

Callbacks do not wrap the work that they announce, so a variable set in one would leak into the caller. Instead each
run's scope is kept by its id, and found again through LangChain's own context. A model that is invoked outside any
chain opens no turn, so a hand-written tool loop around it is still inferred as one.
"""

import sys
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from turnmeter.hooks import follow_workers
from turnmeter.hooks.langgraph_mail import AgentRun
from turnmeter.hooks.patches import before, undo, warn_changed
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.scopes import Rejected, Scope, current_scope, framework_scope, innermost, leave, scope_finders
from turnmeter.recorder.tool_runs import ToolTimer

_MAX_RUNS = 100_000  # a run that is cancelled may never report its end
_UNNAMED_NODES = ("model", "tools", "agent", "__start__")


class _Run(NamedTuple):
    scope: Scope | None
    opened_turn: bool = False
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
            scope, opened_turn = framework_scope(name, agent and agent_name(agent), outer)
            parent = _runs.get(run.get("parent_run_id"))
            agent_run, began = parent.agent_run if parent else None, False
            if node and outer and scope.agent and scope.agent != outer.agent:
                graph = agent_run.graph if agent_run else outer
                agent_run, began = AgentRun(scope.agent, scope, graph, inputs, metadata.get("thread_id")), True
            _runs[run_id] = _Run(scope, opened_turn, None, agent_run, began)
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
        if (run := _runs.pop(run_id, None)) and run.scope and (run.opened_turn or outermost):
            leave(run.scope, run.opened_turn, error)

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: object, **run: Any) -> None:
        try:
            scope = innermost(current_scope(), _scope_of(run.get("parent_run_id")))
            timer = ToolTimer(run.get("name") or serialized["name"], run.get("inputs") or input_str, scope)
            _runs[run_id] = _Run(scope, timer=timer)
        except Exception:
            warn_changed("langchain")

    def on_tool_end(self, output: Any, *, run_id: object, **run: Any) -> None:
        if (found := _runs.pop(run_id, None)) and (timer := found.timer):
            timer.returned(getattr(output, "content", output))
            timer.error_type = "ToolException" if getattr(output, "status", None) == "error" else None
            timer.finish()

    def on_tool_error(self, error: BaseException, *, run_id: object, **run: Any) -> None:
        if (found := _runs.pop(run_id, None)) and (timer := found.timer):
            timer.finish(error)


def hook(context: ModuleType) -> None:
    follow_workers()
    base = import_module("langchain_core.callbacks.base").BaseCallbackHandler
    handler = type("TurnmeterHandler", (_Handler, base), {})()
    context.register_configure_hook(ContextVar("turnmeter.langchain", default=handler), True)
    scope_finders.append(_find_scope)
    undo.append(partial(context._configure_hooks.remove, context._configure_hooks[-1]))
    undo.append(partial(scope_finders.remove, _find_scope))


def hook_structured_output(factory: ModuleType) -> None:
    """With `handle_errors` set to the user's own text, nothing on the wire tells this re-ask from a tool's result."""

    def rejected(exception: Exception, *args: Any, **kwargs: Any) -> None:
        if scope := current_scope():
            scope.rejections[:] = [Rejected("langchain", type(exception).__name__, scope.agent)]

    before(factory, "_handle_structured_output_error", rejected)
