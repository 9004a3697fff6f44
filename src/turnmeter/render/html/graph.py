"""The team as a ring of agents, with an arrow for each edge in use."""

from math import ceil, cos, hypot, pi, sin, sqrt

from turnmeter.render.html.plot import Picture, Spec, axis, labels, part_of, tips
from turnmeter.report import Row, Table, figure

Point = tuple[float, float]

_MOST_AGENTS = 24
_MOST_EDGES = 160
_WIDEST = 5
_CROWDED = 20  # edges, past which arrows thin out
_BEND = 0.14  # keeps the two directions of a pair apart
_CLEARANCE = 0.09
_STEPS = 24


def team_graph(table: Table) -> Picture:
    """Where not all fit, the edges with drops go first, and then the busiest."""
    agents: dict[tuple[str, str], None] = {}
    rows = []
    for row in sorted(table.rows, key=lambda row: (-(row["dropped"] or 0), -row["deliveries"]))[:_MOST_EDGES]:
        if len(more := agents | dict.fromkeys(_ends(row))) <= _MOST_AGENTS:
            agents = more
            rows.append(row)
    turns = {agent: 2 * pi * number / len(agents) for number, agent in enumerate(sorted(agents))}
    places = {agent: (sin(turn), cos(turn)) for agent, turn in turns.items()}

    traces: list[Spec] = []
    widest = _WIDEST * min(sqrt(_CROWDED / len(rows)), 1)
    most = max(1, *(row["deliveries"] for row in rows))
    for row in reversed(rows):
        sender, recipient = _ends(row)
        width = max(widest * sqrt(row["deliveries"] / most), 0.8)
        traces += _arrow(table, row, _curve(places[sender], places[recipient]), width)
    traces.append(_agents(places))
    hidden = axis(visible=False, range=[-1.18, 1.18])
    reach = min(max(1.6, 1 + 0.09 * max(len(name) for _, name in agents)), 2.8)  # so that names fit on a phone
    layout = {"xaxis": hidden | {"range": [-reach, reach]}, "yaxis": hidden | {"scaleanchor": "x"}}
    legend = {"deliveries": "--blue"} | ({"dropped": "--red"} if any(row["dropped"] for row in rows) else {})
    caption = "A wider arrow carried more deliveries, and its red end is the share that was dropped. "
    return Picture(traces, layout, legend, 440 if len(agents) > 6 else 360, caption + part_of(table, rows))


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


def _arrow(table: Table, row: Row, points: list[Point], width: float) -> list[Spec]:
    """Its red end gathers at the recipient, so that even a dense graph shows who missed the most."""
    dropped_steps = ceil((len(points) - 1) * (row["dropped"] or 0) / max(row["deliveries"], 1))
    tip = tips(table, [row])
    tip |= {"hovertext": tip["hovertext"][0], "customdata": tip["customdata"] * len(points)}
    if not dropped_steps:
        return [_line(points, "--blue", width, headed=True) | tip]
    kept, dropped = points[:-dropped_steps], points[-dropped_steps - 1 :]
    return [_line(kept, "--blue", width, headed=False) | tip, _line(dropped, "--red", width, headed=True) | tip]


def _line(points: list[Point], colour: str, width: float, headed: bool) -> Spec:
    head = {"symbol": "arrow-wide", "angleref": "previous", "color": colour, "line": {"width": 0}, "opacity": 1}
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "x": [round(x, 3) for x, _ in points],
        "y": [round(y, 3) for _, y in points],
        "line": {"color": colour, "width": width, "backoff": 0},
        "marker": head | {"size": [0] * (len(points) - 1) + [(5 + 2.2 * width) * headed]},
        "opacity": 0.8 if colour == "--red" else 0.4,
    }


def _agents(places: dict[tuple[str, str], Point]) -> Spec:
    teams, names = (labels(list(column)) for column in zip(*places, strict=True))
    several_teams = len(set(teams)) > 1
    return {
        "type": "scatter",
        "mode": "markers+text",
        "x": [x for x, _ in places.values()],
        "y": [y for _, y in places.values()],
        "text": [
            name + (f"<br>({team})" if several_teams and team else "") for team, name in zip(teams, names, strict=True)
        ],
        "textposition": [_outward(*place) for place in places.values()],
        "textfont": {"color": "--ink", "size": 12},
        "marker": {"size": 15, "color": "--ink", "line": {"color": "--card", "width": 2}},
        "hoverinfo": "skip",
        "cliponaxis": False,
    }


def _outward(x: float, y: float) -> str:
    vertical = "top" if y > 0.6 else "bottom" if y < -0.6 else "middle"
    return f"{vertical} {'right' if x > 0.1 else 'left' if x < -0.1 else 'center'}"
