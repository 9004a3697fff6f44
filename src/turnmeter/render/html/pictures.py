"""How each table that has a picture is drawn."""

from collections.abc import Callable
from datetime import timedelta
from math import ceil, log2
from typing import Any

from turnmeter.render.html.bands import context_bands
from turnmeter.render.html.graph import team_graph
from turnmeter.render.html.plot import (
    ORIGIN_COLOURS,
    Picture,
    Spec,
    axis,
    bars,
    colours,
    lanes,
    lanes_height,
    part_of,
    plain,
    tips,
)
from turnmeter.report import Row, Table, figure

_MOST_LANES = 20
_MOST_LABELS = 40
_NO_SERVER = (
    "Only the caller's side is recorded, so there is no hop to draw. Wrap the server with `turnmeter.asgi(app)` and,"
    " if it records somewhere else, bring its log here: `turnmeter import server.log`."
)
_SPANS = {
    "first": "--blue",
    "tool_result": "--teal",
    "reask": "--amber",
    "transport_retry": "--orange",
    "resend": "--rose",
    "fallback": "--violet",
    "backoff": "--sand",
    "waiting for tools": "--pale",
    "tool run": "--grey",
    "hop": "--ink",
}
_TURNS = {"turn": "--blue", "loop": "--amber", "long turn": "--violet", "runaway context": "--red"}
_SHAPES = {"turn": "circle", "loop": "diamond", "long turn": "square", "runaway context": "triangle-up"}
_CLOCKS = {"handler_ms": ("handler", "--teal"), "framework_ms": ("framework", "--blue"), "hop_ms": ("hop", "--amber")}


def waterfall(table: Table) -> Picture:
    by_kind = _split(table.rows, "kind")
    legend = {kind: _SPANS.get(kind, "--pale") for kind in [*_SPANS, *by_kind] if kind in by_kind}
    traces = []
    for kind, colour in legend.items():
        rows = by_kind[kind]
        place = {"y": _of(rows, "lane"), "base": _seconds(rows, "start_ms"), "x": _seconds(rows, "duration_ms")}
        trace = bars(table, rows, colour, orientation="h", width=0.62, **place)
        trace["marker"]["line"] = {"color": colour, "width": 1}  # so that the shortest step still shows
        traces.append(trace)
    if failed := [row for row in table.rows if row.get("failed")]:
        ends = [(row["start_ms"] + (row["duration_ms"] or 0)) / 1000 for row in failed]
        traces.append(_marks(table, failed, "x", x=ends, y=_of(failed, "lane")))
        legend["failed"] = "--red"
    names = list({row["lane"]: row["step"] for row in table.rows}.values())
    layout = {
        "barmode": "overlay",
        "xaxis": axis(ticksuffix=" s", nticks=10, rangemode="tozero", fixedrange=False),
        "yaxis": lanes(names, ceil(len(names) / _MOST_LABELS)) | {"fixedrange": len(names) <= _MOST_LABELS},
    }
    return Picture(traces, layout, legend, lanes_height(len(names)))


def context_growth(table: Table) -> Picture:
    rows, parts = table.rows, [column for column in table.columns if column.key in ORIGIN_COLOURS]
    legend = {part.label: ORIGIN_COLOURS[part.key] for part in parts}
    traces = [
        bars(table, rows, legend[part.label], x=_of(rows, "position"), y=[row.get(part.key) for row in rows])
        for part in parts
    ]
    if breaks := [row for row in rows if row["cache_break"]]:
        traces.append(_marks(table, breaks, "triangle-down", x=_of(breaks, "position"), y=_of(breaks, "tokens")))
        legend["cache break"] = "--red"
    first, last = rows[0]["position"], rows[-1]["position"]
    ticks = {"tickvals": _of(rows, "position")} if last <= 12 else {"nticks": 12}
    calls = axis("call", showgrid=False, range=[first - 0.6, max(last, first + 2) + 0.6], **ticks)
    layout = {"barmode": "stack", "bargap": 0.3 if last < 80 else 0, "xaxis": calls, "yaxis": axis(tickformat="~s")}
    return Picture(traces, layout, legend)


def calls_against_tokens(table: Table) -> Picture:
    by_kind = _split(table.rows, "kind")
    legend = {kind: colour for kind, colour in _TURNS.items() if kind in by_kind}
    traces = []
    for kind, colour in legend.items():
        rows, usual = by_kind[kind], kind == "turn"
        marker: Spec = {"color": colour, "opacity": 0.6 if usual else 1, "line": {"color": colour, "width": 1}}
        marker["size"] = [6 + 0.8 * log2(row["turns"]) for row in rows] if usual else 11
        marker["symbol"] = [_SHAPES[kind] + "-open" * (row["href"] is None) for row in rows]
        place = {"x": _of(rows, "calls"), "y": _of(rows, "tokens")}
        traces.append({"type": "scatter", "mode": "markers", "marker": marker, **place, **tips(table, rows)})
    calls = [1, 2, 3, *(step * 10**power for power in range(5) for step in (5, 10, 20))]
    tokens = {"tickvals": [step * 10**power for power in range(11) for step in (1, 3)], "tickformat": "~s"}
    if 3 * min(_of(table.rows, "tokens")) > max(_of(table.rows, "tokens")):
        tokens = {"type": "linear", "rangemode": "tozero"}
    layout = {"xaxis": axis("calls", type="log", tickvals=calls), "yaxis": axis("tokens", type="log") | tokens}
    hollow = "A hollow mark has no receipt in this file." * (not all(_of(table.rows, "href")))
    return Picture(traces, layout, legend, caption=hollow)


def cost_over_time(table: Table) -> Picture:
    by_model = _split(sorted(table.rows, key=lambda row: row["rank"]), "model")
    legend, period_ms = colours(by_model), table.rows[0]["period_ms"]

    def middle(row: Row, periods: float = 0.5) -> str:
        return f"{row['period'] + timedelta(milliseconds=period_ms * periods):%Y-%m-%d %H:%M:%S.%f}"

    traces = [
        bars(table, rows, legend[model], x=list(map(middle, rows)), y=_of(rows, "cost_usd"), width=period_ms * 0.8)
        for model, rows in by_model.items()
    ]
    dates = axis(type="date", showgrid=False, range=[middle(table.rows[0], -1), middle(table.rows[-1], 2)])
    in_cents = 0.05 <= max(row["cost_usd"] or 0 for row in table.rows) < 5
    layout = {"barmode": "stack", "xaxis": dates, "yaxis": axis(tickformat="$.2f" if in_cents else "$,~f")}
    return Picture(traces, layout, legend)


def tool_weights(table: Table) -> Picture:
    rows = [row | {"lane": lane} for lane, row in enumerate(table.rows[:_MOST_LANES])]
    by_use = _split([row | {"use": "never called" if row["calls"] == 0 else "called"} for row in rows], "use")
    legend = {use: colour for use, colour in {"called": "--violet", "never called": "--amber"}.items() if use in by_use}
    traces = [
        bars(table, some, legend[use], orientation="h", width=0.62, y=_of(some, "lane"), x=_of(some, "tokens"))
        for use, some in by_use.items()
    ]
    names = [key for key in ("agent", "tool") if any(column.key == key for column in table.columns)]
    layout = {
        "barmode": "overlay",
        "xaxis": axis("tokens a call"),
        "yaxis": lanes([": ".join(str(row[key]) for key in names if row[key]) for row in rows]),
    }
    return Picture(traces, layout, legend, lanes_height(len(rows)) + 20, part_of(table, rows))


def hop_by_tool(table: Table) -> Picture:
    rows = [row for row in table.rows if any(row[key] is not None for key in _CLOCKS)][:_MOST_LANES]
    if not rows:
        return Picture([], {}, {}, caption=_NO_SERVER)
    mixed = len(set(_of(rows, "traffic"))) > 1
    names = [figure(row["tool"], "text") for row in rows]
    traces = [
        bars(table, rows, colour, orientation="h", width=0.62, y=list(range(len(rows))), x=_of(rows, key))
        for key, (_, colour) in _CLOCKS.items()
    ]
    tools = lanes(names)
    if mixed:
        tools["ticktext"] = [
            f"{text} ({plain(str(row['traffic']))})" for text, row in zip(tools["ticktext"], rows, strict=True)
        ]
    layout = {"barmode": "relative", "xaxis": axis(ticksuffix=" ms"), "yaxis": tools}
    return Picture(traces, layout, dict(_CLOCKS.values()), lanes_height(len(rows)), part_of(table, rows))


def bill_change(table: Table) -> Picture:
    rows = [row | {"lane": lane} for lane, row in enumerate(table.rows)]
    by_way = _split([row | {"way": "added" if row["change_usd"] > 0 else "saved"} for row in rows], "way")
    legend = {way: colour for way, colour in {"added": "--orange", "saved": "--teal"}.items() if way in by_way}
    traces = [
        bars(table, some, legend[way], orientation="h", width=0.62, y=_of(some, "lane"), x=_of(some, "change_usd"))
        for way, some in by_way.items()
    ]
    layout = {"barmode": "overlay", "xaxis": axis(tickformat="$,~f"), "yaxis": lanes(_of(rows, "cause"))}
    return Picture(traces, layout, legend, lanes_height(len(rows)) + 20)


def _marks(table: Table, rows: list[Row], symbol: str, **place: object) -> Spec:
    marker = {"symbol": symbol, "size": 13, "color": "--red", "line": {"color": "--card", "width": 1}}
    return {"type": "scatter", "mode": "markers", "marker": marker, "cliponaxis": False, **tips(table, rows), **place}


def _split(rows: list[Row], key: str) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def _of(rows: list[Row], key: str) -> list[Any]:
    return [row[key] for row in rows]


def _seconds(rows: list[Row], key: str) -> list[float]:
    return [(row[key] or 0) / 1000 for row in rows]


PICTURES: dict[str, Callable[[Table], Picture]] = {
    "waterfall": waterfall,
    "context_growth": context_growth,
    "context_bands": context_bands,
    "change": bill_change,
    "calls_against_tokens": calls_against_tokens,
    "cost_over_time": cost_over_time,
    "tool_weights": tool_weights,
    "hop_by_tool": hop_by_tool,
    "team_edges": team_graph,
}
