"""A session's context as stacked bands. The heaviest results lie just above the system prompt, so each is a stripe."""

from itertools import groupby

from turnmeter.render.html.plot import ORIGIN_COLOURS, Picture, Spec, axis, tips
from turnmeter.report import Row, Table

_COLOURS = ORIGIN_COLOURS | {"result_1": "--orange", "result_2": "--pine", "result_3": "--plum"}
_MARKS = {
    "cache break": ("triangle-down", "--red"),
    "cache miss": ("circle", "--rose"),
    "compaction": ("diamond", "--ink"),
}
_MOST_TURNS = 60  # whose starts can be told apart


def context_bands(table: Table) -> Picture:
    rows, bands = table.rows, [column for column in table.columns if column.key in _COLOURS]
    calls = [row["position"] for row in rows]
    edges = [*(call - 0.5 for call in calls), calls[-1] + 0.5]
    traces: list[Spec] = [
        {"type": "scatter", "mode": "lines", "stackgroup": "context", "hoverinfo": "skip", "x": edges}
        | {"y": [row.get(band.key, 0) for row in (*rows, rows[-1])], "line": {"shape": "hv", "width": 0}}
        | {"fillcolor": _COLOURS[band.key]}
        for band in bands
    ]
    traces.append(_points(rows, {"opacity": 0}) | tips(table, rows))
    legend = {band.label: _COLOURS[band.key] for band in bands}
    for mark, (symbol, colour) in _MARKS.items():
        if marked := [row for row in rows if row["mark"] == mark]:
            marker = {
                "symbol": symbol,
                "size": 8 if symbol == "circle" else 13,
                "color": colour,
                "line": {"color": "--card", "width": 1},
            }
            traces.append(_points(marked, marker) | {"hoverinfo": "skip"})
            legend[mark] = colour
    starts = [next(turn)["position"] - 0.5 for _, turn in groupby(rows, lambda row: row["turn_id"])][1:]
    rule = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "opacity": 0.45,
        "line": {"color": "--muted", "width": 1},
    }
    shapes = [rule | {"x0": start, "x1": start} for start in starts] if len(starts) < _MOST_TURNS else []
    ticks = {"tickvals": calls} if len(calls) <= 12 else {"nticks": 12}
    layout = {
        "hovermode": "x",
        "shapes": shapes,
        "xaxis": axis("call", showgrid=False, range=[edges[0], edges[-1]], **ticks),
        "yaxis": axis("tokens", tickformat="~s", rangemode="tozero"),
    }
    return Picture(traces, layout, legend, 340, "A thin line starts a turn." * bool(shapes))


def _points(rows: list[Row], marker: Spec) -> Spec:
    place = {"x": [row["position"] for row in rows], "y": [row["tokens"] for row in rows]}
    return {"type": "scatter", "mode": "markers", "marker": marker, "cliponaxis": False, **place}
