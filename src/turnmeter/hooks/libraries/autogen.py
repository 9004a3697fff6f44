"""AutoGen AgentChat. A run is a turn, and each message that a team buffers for a member is a delivery."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any
from weakref import finalize

from turnmeter.hooks.patches import around, before, runs
from turnmeter.recorder.context import entered
from turnmeter.recorder.libraries import Library
from turnmeter.recorder.live import recorder
from turnmeter.recorder.mail.inbox_checks import taking_turn
from turnmeter.recorder.mail.inboxes import Inbox, Message, new_message
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.process import new_id
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.tool_runs import ToolTimer

_MAX_RECENT_MESSAGES = 1024


class _Team:
    scope: Scope  # of its latest run

    def __init__(self, name: str) -> None:
        self.name, self.id, self.round = name, new_id(), 0
        self.inboxes: dict[str, Inbox] = {}
        self.recent: Recent[str, Message] = Recent(_MAX_RECENT_MESSAGES)  # by AutoGen's id, which copies share

    def inbox(self, member: Any) -> Inbox:
        name = agent_name(member._agent.name)
        return self.inboxes.get(name) or self.inboxes.setdefault(name, Inbox(recorder, self.name, name))


_teams: dict[str, _Team] = {}  # by AutoGen's id, which is also the key of each member's address


def _team_run(team: Any, *args: Any, **kwargs: Any) -> Region:
    if team._team_id not in _teams:
        _teams[team._team_id] = _Team(agent_name(team.name))
        finalize(team, _teams.pop, team._team_id, None)
    known = _teams[team._team_id]
    region = framework_region(known.name, None)
    known.scope = region.scope
    known.recent.clear()
    return region


def _agent_run(agent: Any, *args: Any, **kwargs: Any) -> Region:
    return framework_region(agent_name(agent.name), agent_name(agent.name))


def _text_of(message: Any) -> str:
    """Blocks between images reach the prompt apart, so the longest stands for the message."""
    content = getattr(message, "content", None)
    if isinstance(content, list):
        return max((block for block in content if isinstance(block, str)), key=len, default="")
    try:
        return str(message.to_model_text())
    except Exception:  # the program's own message type
        return ""


def _buffered(member: Any, message: Any) -> None:
    if (team := _teams.get(member.id.key)) is None or message.source == member._agent.name:
        return
    if message.id not in team.recent:
        team.recent[message.id] = new_message(agent_name(message.source), _text_of(message))._replace(
            round=team.round, conversation_id=team.id, by_agent=message.source != "user"
        )
    team.inbox(member).deliver(team.recent[message.id], team.scope)


def _member_turn(member: Any, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    if (team := _teams.get(member.id.key)) is None:
        return nullcontext()
    team.round += 1
    inbox = team.inbox(member)
    # A team within the team makes no calls of its own: its members get deliveries of theirs.
    return _speaking(team.scope, inbox, None if hasattr(member._agent, "_team_id") else inbox.agent)


@contextmanager
def _speaking(team: Scope, inbox: Inbox, agent: str | None) -> Iterator[None]:
    with taking_turn(inbox, team), entered(Scope(team.turn, agent, team)):
        yield


def _manager_turn(manager: Any, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    """The manager reads everything to choose a speaker, which shows nothing to any member."""
    team = _teams.get(manager.id.key)
    return entered(Scope(team.scope.turn, agent_name(manager._name), team.scope)) if team else nullcontext()


def _reset(member: Any, *args: Any, **kwargs: Any) -> None:
    if team := _teams.get(member.id.key):
        team.inboxes.pop(agent_name(member._agent.name), None)


def _tool(tool: Any, args: Any, *more: Any, **kwargs: Any) -> ToolTimer:
    return ToolTimer(tool.name, args)


def _hook(teams: ModuleType) -> None:
    agent = import_module("autogen_agentchat.agents").BaseChatAgent
    runs(teams.BaseGroupChat, "run_stream", _team_run)
    runs(agent, "run run_stream", _agent_run)
    around(import_module("autogen_core.tools").BaseTool, "run_json", _tool, ToolTimer.returned)
    member = import_module(f"{teams.__name__}._group_chat._chat_agent_container").ChatAgentContainer
    before(member, "_buffer_message", _buffered)
    before(member, "handle_reset", _reset)
    around(member, "handle_request", _member_turn)
    selector = import_module(f"{teams.__name__}._group_chat._selector_group_chat").SelectorGroupChatManager
    around(selector, "select_speaker", _manager_turn)


LIBRARY = Library(tried="0.7", hooks={"autogen_agentchat.teams": _hook})
