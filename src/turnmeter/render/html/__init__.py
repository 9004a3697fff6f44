"""Reports as web pages: all in one file, or one at a time from a server."""

import re
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup
from msgspec.structs import replace

from turnmeter.analysis import TOPICS
from turnmeter.analysis.browsing import PICKS
from turnmeter.render.html import assets
from turnmeter.render.html.addresses import CARRIED, Anchors, Links, View
from turnmeter.render.html.fields import label_fields
from turnmeter.render.html.flame import frames
from turnmeter.render.html.pictures import PICTURES
from turnmeter.report import Dashboard, Table, cell, counted, figure
from turnmeter.store.filter import GROUPS


def document(dashboard: Dashboard) -> str:
    """One file that needs no server and no network."""
    return _render("document.html", Anchors(dashboard), pages=dashboard.pages, dashboard=dashboard, live=False)


def live(view: View, **context: Any) -> str:
    """`pages` has the report of this view; or else a `title` and `text` say why there is none."""
    usual: dict[str, Any] = {"pages": {}, "choices": None, "text": None, "place": None}
    return _render("live.html", view, view=view, live=True, **usual | context)


def _render(template: str, links: Links, **context: Any) -> str:
    def linked(table: Table) -> Table:
        return replace(table, rows=[row | {"href": links.row(table, row)} for row in table.rows])

    return _environment().get_template(template).render(links=links, linked=linked, **context)


def _prose(text: str) -> Markup:
    """Whole words between backticks are set as code. Any other backtick is part of a name."""
    parts = re.split(r"(?<![^\s(])`([^`]+)`(?!\w)", text.replace(" +/- ", " ± ").replace(">=$", "≥$"))
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(assets.TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["prose"] = _prose
    environment.globals.update(
        assets=assets, pictures=PICTURES, frames=frames, CARRIED=CARRIED, PICKS=PICKS, TOPICS=TOPICS
    )
    environment.globals.update(cell=cell, counted=counted, figure=figure, label_fields=label_fields, GROUPS=GROUPS)
    environment.globals["pairs"] = lambda values: [(value, value) for value in values]
    return environment
