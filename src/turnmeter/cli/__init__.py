"""Parses arguments and dispatches. Each command is `command` in the module of its name, loaded on use."""

import atexit
import gc
import io
import sys
from functools import partial
from importlib import import_module
from typing import Any

import click

from turnmeter.errors import TurnmeterError

# Summaries are kept here so that `--help` loads no command.
COMMANDS = {
    "run": "Record a program, unchanged.",
    "prepare": "Let run record programs on another version of Python.",
    "report": "Say what to fix, and show the figures behind it.",
    "whatif": "Bill the recorded traffic again under a change.",
    "show": "Print the receipt of one turn or session.",
    "turns": "List turns, by start, cost, time or calls.",
    "sessions": "List sessions, by start, cost, time or calls.",
    "sql": "Query the recorded data.",
    "budgets": "List what each wide budget has spent and has left.",
    "statement": "Print a month's bill for each tenant, as text or CSV.",
    "check": "Hold recorded turns against the budgets, for CI.",
    "compare": "Set two runs, labels or periods side by side.",
    "catalog": "Keep a tool catalog in git, weigh it and guard it.",
    "serve": "Show the dashboard, receive OTLP and serve metrics.",
    "proxy": "Record a program in any language, through its base URL.",
    "probe": "Call a tool that does no I/O, to measure the hop to it.",
    "replay": "Replay a team's messages under another cap or routing.",
    "prices": "Show the rates that models get, or update them.",
    "fields": "List every recorded field and the question it answers.",
    "import": "Read agents' own logs, traces and other tools' files.",
    "export": "Write the data as OTLP spans, Parquet, CSV or JSON Lines.",
    "ship": "Send the data to ClickHouse.",
    "prune": "Delete old data, by age or size.",
}
_LONG_LIVED = ("run", "serve", "proxy", "ship")


class _CouldNotCheck(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        if sys.platform == "win32":  # where a pipe or a file would get a code page that lacks most characters
            for stream in (sys.stdout, sys.stderr):
                if isinstance(stream, io.TextIOWrapper):
                    stream.reconfigure(encoding="utf-8", errors=stream.errors)
        return super().main(*args, **kwargs, windows_expand_args=False)  # a filter's * is no file name

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = import_module(f"{__name__}.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TurnmeterError as error:
            raise _CouldNotCheck(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="turnmeter")
@click.pass_context
def main(ctx: click.Context) -> None:
    """An itemised receipt for every turn of an LLM agent."""
    atexit.register(gc.freeze)  # collecting on the way out would add a tenth of a second
    if ctx.invoked_subcommand not in _LONG_LIVED:  # the others make many small objects, few cycles, and soon exit
        ctx.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
        gc.set_threshold(500_000)
