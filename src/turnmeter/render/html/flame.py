"""The tree of spend as a flame graph: each frame is as wide as its share of the bill, and lies under its parent."""

from typing import NamedTuple

from turnmeter.render.html.plot import ORIGIN_COLOURS
from turnmeter.report import Row, Table

_NARROWEST = 0.001


class Frame(NamedTuple):
    row: Row
    left: float  # shares of the whole width
    width: float
    colour: str


def frames(table: Table) -> list[Frame]:
    found, edges = [], [0.0]  # where the next frame of each depth starts
    for row in table.rows:
        left = edges[row["depth"]]
        edges[row["depth"] :] = left + row["share"], left
        if row["share"] >= _NARROWEST:
            found.append(Frame(row, left, row["share"], ORIGIN_COLOURS.get(row["origin"], "--muted")))
    return found
