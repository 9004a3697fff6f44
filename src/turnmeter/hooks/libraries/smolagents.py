"""smolagents: a run is a turn, streamed or not."""

from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import runs
from turnmeter.recorder.libraries import Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.regions import Region, framework_region


def _region(agent: object, /, *args: Any, **kwargs: Any) -> Region:
    name = (given := getattr(agent, "name", None)) and agent_name(given)
    return framework_region(name or type(agent).__name__, name)


def _hook(agents: ModuleType) -> None:
    runs(agents.MultiStepAgent, "_run_stream", _region)


LIBRARY = Library(tried="1.26", hooks={"smolagents.agents": _hook})
