"""What the record lacks."""

import re
from collections.abc import Iterator

from turnmeter.analysis.flagged import example
from turnmeter.analysis.summary import Summary
from turnmeter.events.turns import SENDER_SILENT
from turnmeter.report import Finding, counted, listed
from turnmeter.store.damage import Damaged

_FIXES = {
    "torn_line": "A writer was killed, or its disk filled, in the middle of a line. The rest of its events are whole.",
    "unreadable_line": "The files are kept in unreadable/ in the data directory. Upgrade turnmeter and import them.",
    "read_only": "Point TURNMETER_DIR at a directory that the program may write to.",
    "not_sent": "They were refused, or outgrew a sender's memory. Give each sender a writable TURNMETER_DIR.",
    "disk_full": "Free some space, or point TURNMETER_DIR at a larger disk.",
}
_UNRECORDED = {
    "isolated": (
        "It ran Python with -I, -E or -S.",
        "Leave out that option, or install turnmeter in its environment and call `turnmeter.install()`.",
    ),
    "escaped": (
        "A shell or another program started Python without turnmeter's PYTHONPATH, and it could use the network.",
        "Keep the environment, and add to the path: PYTHONPATH=$PYTHONPATH:src. Or leave it out on purpose, with"
        " `env -u PYTHONPATH -u TURNMETER_NOTES`.",
    ),
    "unwritable": (
        "It could not write its events, perhaps because it ran as another user.",
        "Point TURNMETER_DIR at a directory that it may write to.",
    ),
    "failed": ("turnmeter could not start in it.", "Look for turnmeter's warning in the program's stderr."),
}


def gaps(summary: Summary) -> Iterator[Finding]:
    store = summary.store
    yield from map(_damaged, store.damaged)
    if not store.has("gap") or summary.is_one_conversation:  # a gap belongs to no turn
        return
    for row in store.query(
        'SELECT kind, reason, sum("count") AS missing FROM gap_events GROUP BY kind, reason'
        ' HAVING sum("count") > 0 ORDER BY kind, reason'
    ):
        if row["reason"] == SENDER_SILENT:
            yield Finding(
                rule="lost_events",
                title=f"{counted(row['missing'], 'sender')} fell silent, perhaps with events unsent",
                evidence="It was killed, or cannot reach this server. Until it is back, every total is a lower bound.",
                fix="Stop containers with SIGTERM, or keep their TURNMETER_DIR on a volume that outlasts a restart.",
            )
        elif row["kind"] == "lost":
            yield Finding(
                rule="lost_events",
                title=f"{counted(row['missing'], 'event')} could not be recorded or read",
                evidence=f"The reason was {row['reason']}. Every total is a lower bound.",
                fix=_FIXES.get(row["reason"], "Look for turnmeter's warning in the program's stderr."),
            )
        elif (library := row["reason"].removeprefix("hook_")) != row["reason"]:
            yield Finding(
                rule="not_observed",
                title="Some model traffic may not have been observed",
                evidence=f"This version of {library} could not be hooked. Every total is a lower bound.",
                fix="Upgrade turnmeter, or record through `turnmeter run --proxy`.",
            )
        elif (reason := row["reason"].removeprefix("process_")) != row["reason"]:
            evidence, fix = _why_unrecorded(reason)
            yield Finding(
                rule="not_observed",
                title="A process of the run was not recorded",
                evidence=f"{evidence} No budget held it, and every total is a lower bound.",
                fix=fix,
            )
        elif (thing := row["reason"].removeprefix("billed_")) != row["reason"]:
            yield Finding(
                rule="not_observed",
                title=f"The cost leaves out {thing.replace('_', ' ')}",
                evidence=f"The provider bills for this ({counted(row['missing'], 'request')}), but its reply has no"
                " count to price. Every total is a lower bound.",
                fix="Read that part of the cost from the provider's own bill.",
            )
        elif row["reason"] != "empty_run":
            yield Finding(
                rule="not_observed",
                title="Some model traffic was not observed",
                evidence=f"It went by {row['reason']}, which turnmeter cannot see ({counted(row['missing'], 'time')})."
                " Every total is a lower bound.",
                fix="Switch that library to httpx, aiohttp or urllib3, or record through `turnmeter run --proxy`.",
            )


def _why_unrecorded(reason: str) -> tuple[str, str]:
    """The evidence and the fix."""
    if not (found := re.fullmatch(r"python_3_(\d+)", reason)):
        return _UNRECORDED.get(reason, _UNRECORDED["failed"])
    version = f"3.{found[1]}"
    evidence = f"It ran on Python {version}, and imported an HTTP library."
    if int(found[1]) < 11:
        return evidence, "Move it to Python 3.11 or later, or record it through `turnmeter proxy`."
    return evidence, f"Run `turnmeter prepare python{version}` once, or name that Python by its path."


def _damaged(file: Damaged) -> Finding:
    """Nothing says which run or period its events were of, so every reading is told."""
    events = "An unknown number of events" if file.events is None else counted(file.events, "event")
    return Finding(
        rule="lost_events",
        title=f"{events} could not be read",
        evidence=f"The file {file.path.parent.name}/{file.path.name} in the data directory is damaged."
        " Every total is a lower bound.",
        fix="Import a copy of the directory if you have one. Then delete the damaged file.",
    )


def unpriced_items(summary: Summary) -> Iterator[Finding]:
    by_item = summary.sums_by("unpriced_item", where=lambda call: call.unpriced_item)
    by_model = summary.sums_by("unpriced_item", "model", where=lambda call: call.unpriced_item)
    for row in by_item:
        item = row["unpriced_item"]
        models = [each["model"] or "a model with no name" for each in by_model if each["unpriced_item"] == item]
        has_key = item.endswith(("_tier", "_searches", "_rates", "_writes"))
        yield Finding(
            rule="unpriced_item",
            title=f"No price is known for {item.replace('_', ' ')}",
            evidence=f"It was billed on {counted(row['calls'] + row['embeddings'], 'call')} to {listed(models)},"
            " so the cost is a lower bound.",
            fix="Run `turnmeter prices update`, or add its rates under [[prices]]."
            if has_key
            else "Read that part of the cost from the provider's own bill.",
            turn_ids=example(row),
        )


def missing_usage(summary: Summary) -> Iterator[Finding]:
    apis = ("openai-chat", "openai-completions")
    row = summary.sums(lambda call: call.usage_missing and call.stream and call.outcome == "ok" and call.api in apis)
    if row["calls"]:
        yield Finding(
            rule="include_usage",
            title=f"{counted(row['calls'], 'stream')} carried no token counts",
            evidence="Chat Completions streams report usage only when asked, so their tokens and cost are unknown.",
            fix='Pass stream_options={"include_usage": True} (in LangChain, stream_usage=True).'
            " The last chunk then has no choices.",
            turn_ids=example(row),
        )
