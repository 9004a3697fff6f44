"""What the record lacks."""

from collections.abc import Iterator

from turnmeter.analysis.findings.turns import example
from turnmeter.analysis.sums import sums
from turnmeter.report import Finding, counted
from turnmeter.store import Store

_FIXES = {
    "torn_line": "A writer was killed, or its disk filled, in the middle of a line. The rest of its events are whole.",
    "unreadable_line": "The files are kept in unreadable/ in the data directory. Upgrade turnmeter and import them.",
    "read_only": "Point TURNMETER_DIR at a directory that the program may write to.",
    "disk_full": "Free some space, or point TURNMETER_DIR at a larger disk.",
}


def gaps(store: Store) -> Iterator[Finding]:
    if not store.has("gap") or store.filter.turn:  # a gap belongs to no turn
        return
    for row in store.query(
        'SELECT kind, reason, sum("count") AS missing FROM gap_events GROUP BY kind, reason ORDER BY kind, reason'
    ):
        if row["kind"] == "lost":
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
        elif row["reason"] != "empty_run":
            yield Finding(
                rule="not_observed",
                title="Some model traffic was not observed",
                evidence=f"It went by {row['reason']}, which turnmeter cannot see ({counted(row['missing'], 'time')})."
                " Every total is a lower bound.",
                fix="Switch that library to its HTTP transport.",
            )


def missing_usage(store: Store) -> Iterator[Finding]:
    row = sums(store, "usage_missing AND stream AND outcome = 'ok' AND api IN ('openai-chat', 'openai-completions')")
    if row["calls"]:
        yield Finding(
            rule="include_usage",
            title=f"{counted(row['calls'], 'stream')} carried no token counts",
            evidence="Chat Completions streams report usage only when asked, so their tokens and cost are unknown.",
            fix='Pass stream_options={"include_usage": True} (in LangChain, stream_usage=True).'
            " The last chunk then has no choices.",
            turn_ids=example(row),
        )
