"""What pictures share, in the terms of plotly.js. A colour is the name of a CSS variable, so it follows the theme."""

from collections.abc import Iterable
from html import escape
from itertools import cycle
from typing import Any, NamedTuple

from turnmeter.report import Row, Table, cell

Spec = dict[str, Any]

PALETTE = ("--blue", "--teal", "--amber", "--violet", "--rose", "--grey")
ORIGIN_COLOURS = {
    "catalog": "--violet",
    "system": "--grey",
    "input": "--amber",
    "agent_message": "--rose",
    "media": "--sand",
    "tool_result": "--teal",
    "reply": "--blue",
    "output": "--orange",
    "other": "--pale",
}
_LONGEST_LABEL, _LABEL_HEAD = 30, 8


class Picture(NamedTuple):
    traces: list[Spec]
    layout: Spec
    legend: dict[str, str]  # label to colour
    height: int = 230
    caption: str = ""  # how to read it, and what it leaves out


def colours(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(names), cycle(PALETTE)))


def plain(text: str) -> str:
    """Plotly reads tags in every string."""
    return escape(text, quote=False)


def labels(names: list[str]) -> list[str]:
    """Short, but no two alike. Tools of one server share their start, so the middle goes."""
    distinct = set(names)
    for width in range(_LONGEST_LABEL, max(map(len, distinct), default=0), 4):
        cut = [
            name if len(name) <= width else f"{name[:_LABEL_HEAD]}…{name[_LABEL_HEAD + 1 - width :]}" for name in names
        ]
        if len(set(cut)) == len(distinct):
            return list(map(plain, cut))
    return list(map(plain, names))


def tips(table: Table, rows: list[Row]) -> Spec:
    """Pointing at a mark shows its row of the table, and a click follows the row's link."""
    titled = [(plain(column.label), column) for column in table.columns]
    cells = ([(title, cell(row, column)) for title, column in titled] for row in rows)
    texts = ["<br>".join(f"{key}: <b>{plain(text)}</b>" for key, text in row if text != "-") for row in cells]
    return {"hovertext": texts, "hoverinfo": "text", "customdata": [row["href"] for row in rows]}


def bars(table: Table, rows: list[Row], colour: str, **spec: Any) -> Spec:
    return {"type": "bar", "marker": {"color": colour, "line": {"width": 0}}, **tips(table, rows), **spec}


def axis(title: str | None = None, **spec: Any) -> Spec:
    titled = {"title": {"text": title, "standoff": 6, "font": {"size": 11}}} if title else {}
    usual = {"automargin": True, "gridcolor": "--line", "zerolinecolor": "--rule", "fixedrange": True}
    return usual | {"ticks": "outside", "ticklen": 4, "tickcolor": "--card", "nticks": 6} | titled | spec


def lanes(names: list[str], every: int = 1) -> Spec:
    """An axis with a line for each name, from the top."""
    ticks: Spec = {"tickvals": list(range(0, len(names), every)), "ticktext": labels(names[::every])}
    return axis(showgrid=False, zeroline=False, range=[len(names) - 0.4, -0.6], tickfont={"color": "--ink"}, **ticks)


def part_of(table: Table, rows: list[Row]) -> str:
    return f"{len(rows):,} of {len(table.rows):,} rows are drawn." if len(rows) < len(table.rows) else ""


def lanes_height(count: int) -> int:
    return min(44 + 24 * count, 760)
