"""A report on any topics, and the short one that ends a run."""

from collections.abc import Iterable

from turnmeter.analysis.caveats import caveats
from turnmeter.analysis.sums import cost_text, sums, tokens_text
from turnmeter.analysis.topics import TOPICS, findings
from turnmeter.errors import TurnmeterError
from turnmeter.report import Report, Row, Table, counted, figure
from turnmeter.store import Filter, Store

_SUMMARY_FINDINGS = 3


def report(store: Store, topics: Iterable[str] = ()) -> Report:
    """These topics, or all of them."""
    names = list(dict.fromkeys(topics)) or list(TOPICS)
    if store.is_empty():
        raise nothing_found(store)
    totals = _totals(store)
    found = findings(store, names)
    tables = [table for name in names for table in TOPICS[name].tables(store) if table.rows]
    period = " to ".join(dict.fromkeys(figure(totals[end], "time") for end in ("earliest_s", "latest_s")))
    return Report(
        title=_headline(totals),
        summary=[
            tokens_text(totals),
            *([f"{period} UTC"] if totals["earliest_s"] is not None else []),
            *([] if found else ["No findings."]),
        ],
        findings=found,
        tables=[Table("totals", "Totals", [], [totals]), *tables],
        notes=list(caveats(store)),
    )


def summary(run_id: str) -> Report | None:
    """A few lines on one run, or None if it recorded nothing."""
    with Store.open(Filter(run=run_id)) as store:
        if store.is_empty():
            return None
        totals, found = _totals(store), findings(store)
        hidden = len(found[_SUMMARY_FINDINGS:])
        more = f" ({counted(hidden, 'more finding')})" if hidden else ""
        return Report(
            title=f"turnmeter: {_headline(totals)}",
            summary=[tokens_text(totals)],
            findings=found[:_SUMMARY_FINDINGS],
            tables=[Table("totals", "Totals", [], [totals])],
            notes=[
                *caveats(store),
                *(["The last turn:  turnmeter show"] if totals["turns"] else []),
                f"The whole run:  turnmeter report --run {run_id}{more}",
            ],
        )


def nothing_found(store: Store) -> TurnmeterError:
    if store.filter and not store.where(Filter()).is_empty():
        return TurnmeterError("Nothing recorded matches the filter. Names must match in full, or use * for any text.")
    return TurnmeterError(f"Nothing is recorded in {store.root}. Record a program with: turnmeter run -- COMMAND")


def _totals(store: Store) -> Row:
    [rest] = store.query("""
        SELECT
            (SELECT count(*) FROM selected_turns WHERE parent_turn_id IS NULL) AS turns,
            min(earliest_s) AS earliest_s,
            max(latest_s) AS latest_s
        FROM call_groups
    """)
    return rest | sums(store)


def _headline(totals: Row) -> str:
    calls = counted(totals["calls"], "call") + (
        f" ({counted(totals['repeats'], 'repeat')})" if totals["repeats"] else ""
    )
    embeddings = [counted(totals["embeddings"], "embedding")] if totals["embeddings"] else []
    return "   ".join([counted(totals["turns"], "turn"), calls, *embeddings, cost_text(totals)])
