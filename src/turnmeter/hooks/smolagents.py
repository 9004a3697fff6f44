"""smolagents: a run is a turn, streamed or not."""

from types import ModuleType
from typing import Any

from turnmeter.hooks import follow_workers
from turnmeter.hooks.patches import patch
from turnmeter.recorder.generators import generator_in_region
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.scopes import Region, framework_region


def _region(agent: object, /, *args: Any, **kwargs: Any) -> Region:
    name = (given := getattr(agent, "name", None)) and agent_name(given)
    return framework_region(name or type(agent).__name__, name)


def hook(agents: ModuleType) -> None:
    follow_workers()
    patch(agents.MultiStepAgent, "_run_stream", lambda original: generator_in_region(original, _region))
