"""LlamaIndex: a run of a workflow, which each of its agents is, a query or a chat's message is a turn."""

import sys
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from turnmeter.hooks.patches import Function, around, before, patch, runs, tolerant
from turnmeter.recorder.context import entered
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.tool_runs import ToolTimer
from turnmeter.recorder.turns import Turn

_NAME = "llama-index"

_starting: ContextVar[list[Region] | None] = ContextVar("turnmeter.llama_index", default=None)
_latest_turns: WeakKeyDictionary[object, Turn] = WeakKeyDictionary()  # by what holds a conversation


def _agent(agent: Any, /, *args: Any, **kwargs: Any) -> Region:
    name = agent_name(agent.name) if hasattr(agent, "take_step") else None
    return framework_region(name or type(agent).__name__, name, layer=_NAME)


def _run(original: Function) -> Function:
    """`run` starts tasks and returns a handler, one of whose own tasks awaits the result."""

    def run(workflow: Any, *args: Any, **kwargs: Any) -> Any:
        region = _agent(workflow)
        token = _starting.set([region])
        try:
            with entered(region.scope):
                handler = original(workflow, *args, **kwargs)
        finally:
            _starting.reset(token)
        tolerant(_remember, "llama_index")(getattr(handler, "ctx", None), region.scope.turn)
        return handler

    return run


def _remember(holder: object, turn: Turn) -> None:
    if earlier := _latest_turns.get(holder):
        turn.continue_session(earlier)
    _latest_turns[holder] = turn


def _awaiting_result(handler: object) -> AbstractContextManager[None]:
    starting = _starting.get()
    return starting.pop().exiting() if starting else nullcontext()


def _sent(context: object, message: object, *args: Any, **kwargs: Any) -> None:
    if isinstance(message, sys.modules["workflows.events"].HumanResponseEvent) and context in _latest_turns:
        _latest_turns[context].renew()


def _tool(agent: Any, ctx: Any, tool: Any, tool_input: Any) -> ToolTimer:
    return ToolTimer(tool.metadata.get_name(), tool_input)


def _tool_ended(timer: ToolTimer, output: Any) -> None:
    timer.returned(output.content)
    timer.error_type = "ToolError" if output.is_error else None


def _hook_agents(agents: ModuleType) -> None:
    for kind in (agents.FunctionAgent, agents.ReActAgent, agents.CodeActAgent):
        runs(kind, "take_step", _agent)
    for kind in (agents.AgentWorkflow, agents.BaseWorkflowAgent):
        around(kind, "_call_tool", _tool, _tool_ended)


def _chat(engine: object, /, *args: Any, **kwargs: Any) -> Region:
    region = _agent(engine)
    _remember(engine, region.scope.turn)
    return region


def _hook_chat_engines(engines: ModuleType) -> None:
    for name in ("Simple", "Context", "CondenseQuestion", "CondensePlusContext"):
        runs(getattr(engines, f"{name}ChatEngine"), "chat achat stream_chat astream_chat", _chat)


def _hook_workflows(workflows: ModuleType) -> None:
    patch(workflows.Workflow, "run", _run)
    around(import_module("workflows.handler").WorkflowHandler, "_wait_for_result", _awaiting_result)
    before(workflows.Context, "send_event", _sent)


_ASKS_AGAIN = ("Error while parsing the output:", "FAILURE: Your previous response was empty")
LIBRARY = Library(
    tried="0.14",
    hooks={
        "llama_index.core.chat_engine": _hook_chat_engines,
        "llama_index.core.workflow": _hook_workflows,
        "llama_index.core.agent.workflow": _hook_agents,
        "llama_index.core.base.base_query_engine": lambda module: runs(module.BaseQueryEngine, "query aquery", _agent),
    },
    layers=(
        Layer(_NAME, "reask", "max_iterations in the LlamaIndex agent's run", openings=_ASKS_AGAIN),
        Layer(_NAME, "resend", "max_retries on the LlamaIndex LLM", ("llama_index.llms",)),
    ),
)
