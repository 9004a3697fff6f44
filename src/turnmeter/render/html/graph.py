"""The team as a ring of agents, with an arrow for each edge in use."""

from math import cos, hypot, pi, sin, sqrt

from turnmeter.render.html.plot import Picture, Spec, axis, label, tips
from turnmeter.report import Row, Table, figure

Point = tuple[float, float]

_MOST_AGENTS = 24
_MOST_EDGES = 160
_WIDEST = 7
_BEND = 0.14  # keeps the two directions of a pair apart
_CLEARANCE = 0.09
_STEPS = 12


def team_graph(table: Table) -> Picture:
    """The busiest edges. An arrow's width is its deliveries, and the red within it is the share that was dropped."""
    agents: dict[tuple[str, str], None] = {}
    rows = []
    for row in sorted(table.rows, key=lambda row: -row["deliveries"])[:_MOST_EDGES]:
        if len(more := agents | dict.fromkeys(_ends(row))) <= _MOST_AGENTS:
            agents = more
            rows.append(row)
    turns = {agent: 2 * pi * number / len(agents) for number, agent in enumerate(sorted(agents))}
    places = {agent: (sin(turn), cos(turn)) for agent, turn in turns.items()}

    traces: list[Spec] = []
    for row in reversed(rows):
        sender, recipient = _ends(row)
        traces += _arrow(table, row, _curve(places[sender], places[recipient]), rows[0]["deliveries"])
    traces.append(_agents(places))
    hidden = axis(visible=False, range=[-1.25, 1.25])
    layout = {"xaxis": hidden | {"range": [-1.6, 1.6]}, "yaxis": hidden | {"scaleanchor": "x"}}
    legend = {"deliveries": "--blue"} | ({"dropped": "--red"} if any(row["dropped"] for row in rows) else {})
    return Picture(traces, layout, legend, 460 if len(agents) > 6 else 340)


def _ends(row: Row) -> list[tuple[str, str]]:
    return [(row["team"] or "", figure(row[end], "text")) for end in ("sender", "recipient")]


def _curve(start: Point, end: Point) -> list[Point]:
    (x0, y0), (x1, y1) = start, end
    if start == end:
        turns = [2 * pi * step / _STEPS for step in range(1, _STEPS)]
        return [
            (x0 * (0.88 + 0.12 * cos(t)) + y0 * 0.12 * sin(t), y0 * (0.88 + 0.12 * cos(t)) - x0 * 0.12 * sin(t))
            for t in turns
        ]
    dx, dy = x1 - x0, y1 - y0
    margin = min(_CLEARANCE / hypot(dx, dy), 0.3)
    shares = [margin + (1 - 2 * margin) * step / _STEPS for step in range(_STEPS + 1)]
    return [(x0 + dx * t + dy * 2 * _BEND * t * (1 - t), y0 + dy * t - dx * 2 * _BEND * t * (1 - t)) for t in shares]


def _arrow(table: Table, row: Row, points: list[Point], busiest: int) -> list[Spec]:
    width = max(_WIDEST * sqrt(row["deliveries"] / max(busiest, 1)), 1)
    path = {"type": "scatter", "x": [round(x, 3) for x, _ in points], "y": [round(y, 3) for _, y in points]}
    head = {"symbol": "arrow", "angleref": "previous", "color": "--blue", "line": {"width": 0}, "opacity": 1}
    head["size"] = [0] * (len(points) - 1) + [7 + 1.5 * width]
    line = {"color": "--blue", "width": width}
    tip = {"hovertext": tips(table, [row])["hovertext"][0], "hoverinfo": "text"}
    traces = [path | {"mode": "lines+markers", "line": line, "marker": head, "opacity": 0.45, **tip}]
    if row["dropped"]:
        line = {"color": "--red", "width": max(width * row["dropped"] / row["deliveries"], 0.5)}
        traces.append(path | {"mode": "lines", "line": line, "hoverinfo": "skip"})
    return traces


def _agents(places: dict[tuple[str, str], Point]) -> Spec:
    several_teams = len({team for team, _ in places}) > 1
    return {
        "type": "scatter",
        "mode": "markers+text",
        "x": [x for x, _ in places.values()],
        "y": [y for _, y in places.values()],
        "text": [label(name) + (f"<br>({label(team)})" if several_teams and team else "") for team, name in places],
        "textposition": [_outward(*place) for place in places.values()],
        "textfont": {"color": "--ink", "size": 12},
        "marker": {"size": 15, "color": "--ink", "line": {"color": "--card", "width": 2}},
        "hoverinfo": "skip",
        "cliponaxis": False,
    }


def _outward(x: float, y: float) -> str:
    vertical = "top" if y > 0.6 else "bottom" if y < -0.6 else "middle"
    return f"{vertical} {'right' if x > 0.1 else 'left' if x < -0.1 else 'center'}"
