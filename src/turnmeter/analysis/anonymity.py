"""Reports with the names of agents, teams and imported runs replaced by numbers, to share only their shape."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from turnmeter.analysis.summary import Summary
from turnmeter.report import Dashboard, Report, Row
from turnmeter.store import Store

_NAMED_BY = {"sender": "agent", "recipient": "agent", "agent": "agent", "team": "team"}


def hide_names(report: Report, store: Store | None = None) -> Report:
    return _Aliases([report], store).in_report(report)


def hide_names_in_pages(shown: Dashboard, store: Store) -> Dashboard:
    """An agent has the same number on every page."""
    aliases = _Aliases([*shown.pages.values(), *shown.receipts.values()], store)
    return Dashboard(
        pages={name: aliases.in_report(page) for name, page in shown.pages.items()},
        receipts={turn_id: aliases.in_report(receipt) for turn_id, receipt in shown.receipts.items()},
        scope=["what passed a filter"] if shown.scope else [],
    )


class _Aliases:
    """Names are learned from the tables, and from the store, since an agent may be named only in a sentence."""

    def __init__(self, reports: list[Report], store: Store | None) -> None:
        rows = [row for report in reports for table in report.tables for row in table.rows]
        rows += Summary(store).sums_by("agent") if store else []
        self._names: dict[str, str] = {}
        numbers: Counter[str] = Counter()
        for key, noun in _NAMED_BY.items():
            for name in _distinct(rows, key):
                if name not in self._names:
                    numbers[noun] += 1
                    self._names[name] = f"{noun}-{numbers[noun]}"
        self._runs = {run: f"run-{number}" for number, run in enumerate(_distinct(rows, "run"), 1)}
        worded = sorted((name for name in self._names if name and not name.isdigit()), key=len, reverse=True)
        self._in_prose = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, worded)) or '(?!)'})(?![\w-])")

    def in_report(self, report: Report) -> Report:
        hidden = self._hidden
        return replace(
            report,
            title=hidden(report.title),
            summary=hidden(report.summary),
            findings=[
                replace(each, title=hidden(each.title), evidence=hidden(each.evidence), fix=hidden(each.fix))
                for each in report.findings
            ],
            tables=[replace(table, rows=hidden(table.rows)) for table in report.tables],
            notes=hidden(report.notes),
        )

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._names.get(value) or self._in_prose.sub(lambda name: self._names[name[0]], value)
        if isinstance(value, dict):
            return {key: self._runs.get(part) if key == "run" else self._hidden(part) for key, part in value.items()}
        return list(map(self._hidden, value)) if isinstance(value, list | tuple) else value


def _distinct(rows: list[Row], key: str) -> Iterable[str]:
    return dict.fromkeys(row[key] for row in rows if isinstance(row.get(key), str))
