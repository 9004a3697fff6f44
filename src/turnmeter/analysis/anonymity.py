"""A report with the names of agents, teams and imported runs replaced by numbers, to share only its shape."""

import re
from collections import Counter
from typing import Any

from msgspec.structs import replace

from turnmeter.report import Report

_NAMED_BY = {"sender": "agent", "recipient": "agent", "agent": "agent", "team": "team"}


def hide_names(report: Report) -> Report:
    """Names are learned from the report's tables, and replaced wherever they occur in rows and findings."""
    rows = [row for table in report.tables for row in table.rows]
    aliases: dict[str, str] = {}
    numbers: Counter[str] = Counter()
    for key, noun in _NAMED_BY.items():
        for name in (row[key] for row in rows if isinstance(row.get(key), str)):
            if name not in aliases:
                numbers[noun] += 1
                aliases[name] = f"{noun}-{numbers[noun]}"
    runs = {run: f"run-{n}" for n, run in enumerate(dict.fromkeys(row["run"] for row in rows if "run" in row), 1)}
    worded = sorted((name for name in aliases if not name.isdigit()), key=len, reverse=True)
    in_prose = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, worded)) or '(?!)'})(?![\w-])")

    def hidden(value: Any) -> Any:
        if isinstance(value, str):
            return aliases.get(value) or in_prose.sub(lambda name: aliases[name[0]], value)
        if isinstance(value, dict):
            return {key: runs.get(part) if key == "run" else hidden(part) for key, part in value.items()}
        return list(map(hidden, value)) if isinstance(value, list | tuple) else value

    return replace(
        report,
        title=hidden(report.title),
        summary=hidden(report.summary),
        findings=[
            replace(finding, title=hidden(finding.title), evidence=hidden(finding.evidence), fix=hidden(finding.fix))
            for finding in report.findings
        ],
        tables=[replace(table, rows=hidden(table.rows)) for table in report.tables],
    )
