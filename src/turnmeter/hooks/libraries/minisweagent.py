"""mini-swe-agent: a task is a turn, and each command a run of the tool `bash`."""

from typing import Any

from turnmeter.hooks.patches import around, before, reject_next, runs
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.tool_runs import UNMEASURED, ToolTimer

_NAME = "mini-swe-agent"


def _task(agent: Any, /, *args: Any, **kwargs: Any) -> Region:
    if "execute" in vars(type(agent.env)):  # there is a class for each kind of sandbox
        around(type(agent.env), "execute", _command, _command_ended)
    return framework_region(_NAME, None, layer=_NAME)


def _command(environment: object, action: Any, *args: Any, **kwargs: Any) -> ToolTimer:
    return _Command("bash", action)


class _Command(ToolTimer):
    def finish(self, error: BaseException | None = None) -> None:
        """The last command hands in the work by raising."""
        super().finish(None if type(error).__name__ == "Submitted" else error)


def _command_ended(timer: ToolTimer, output: Any) -> None:
    timer.returned(UNMEASURED)  # it cuts a long output on purpose


LIBRARY = Library(
    tried="2.4",
    hooks={
        "minisweagent.agents.default": lambda module: runs(module.DefaultAgent, "run", _task),
        "minisweagent.exceptions": lambda module: before(
            module.FormatError, "__init__", lambda *args: reject_next(_NAME)
        ),
    },
    layers=(
        Layer(
            _NAME,
            "reask",
            "max_consecutive_format_errors in mini-swe-agent's config",
            openings=("Tool call error:", "Please always provide EXACTLY ONE action"),
        ),
        Layer(_NAME, "resend", "$MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT", ("minisweagent.models",)),
    ),
)
