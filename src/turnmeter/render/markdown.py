"""A report's summary, tables and notes as Markdown, for a pull request."""

import re

from turnmeter.report import Report, cell


def dumps(report: Report) -> str:
    blocks = [f"### {_escape(report.title)}", "\n".join(f"- {_escape(line)}" for line in report.summary)]
    for table in report.tables:
        rows = [
            [_escape(column.label) for column in table.columns],
            ["---"] * len(table.columns),
            *([_escape(cell(row, column)) for column in table.columns] for row in table.rows),
        ]
        blocks += [_escape(table.title), "\n".join(f"| {' | '.join(row)} |" for row in rows), _escape(table.note or "")]
    return "\n\n".join(filter(None, [*blocks, *map(_escape, report.notes)]))


def _escape(text: str) -> str:
    """A name stays text: no markup, link, table cell, formula, mention or issue number."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"[@#]|:(?=//)", "\\g<0>&#8203;", escaped)
