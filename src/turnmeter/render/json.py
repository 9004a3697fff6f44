"""A report as JSON, for scripts."""

from typing import Any

import msgspec

from turnmeter.report import Report

_encode = msgspec.json.Encoder(decimal_format="number").encode


def document(report: Report) -> dict[str, Any]:
    """Tables are keyed by name and hold their rows whole. Unknown figures are null."""
    return {
        "title": report.title,
        "summary": report.summary,
        **report.figures,
        "findings": report.findings,
        "tables": {
            table.name: {"title": table.title, "note": table.note, "rows": table.rows} for table in report.tables
        },
        "notes": report.notes,
    }


def dumps(value: Any) -> str:
    return msgspec.json.format(_encode(value), indent=2).decode()
