"""Reports as web pages: all in one file, or one at a time from a server."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import jinja2

from turnmeter.render.html import assets
from turnmeter.render.html.pictures import PICTURES
from turnmeter.report import Dashboard, Report, cell, counted, figure

Link = Callable[[str], str | None]


class View(NamedTuple):
    """Where on the server a visitor is."""

    name: str
    pages: list[str]
    query: tuple[tuple[str, str], ...]

    def url(self, path: str) -> str:
        return "/" + path.removeprefix("overview") + (f"?{urlencode(self.query)}" if self.query else "")

    def values(self, field: str) -> list[str]:
        return [value for key, value in self.query if key == field]


def document(dashboard: Dashboard) -> str:
    """One file that needs no server and no network."""
    anchors = {turn_id: f"#turn-{number}" for number, turn_id in enumerate(dashboard.receipts, 1)}
    return _render(
        "document.html", anchors.get, page_link="#{}".format, pages=dashboard.pages, dashboard=dashboard, live=False
    )


def live(view: View, pages: dict[str, Report], read_at_s: float) -> str:
    return _live(view, pages=pages, read_at_s=read_at_s)


def message(view: View, title: str, text: str | None = None) -> str:
    """A page with no report. With no text, it says how to get some data."""
    return _live(view, pages={}, title=title, text=text)


def _live(view: View, **context: Any) -> str:
    def link(turn_id: str) -> str:
        return view.url(f"turn/{quote(turn_id, safe='')}")

    return _render("live.html", link, page_link=view.url, view=view, live=True, **context)


def _render(template: str, link: Link, **context: Any) -> str:
    return _environment().get_template(template).render(link=link, **context)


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
    environment.globals.update(assets=assets, pictures=PICTURES, cell=cell, counted=counted, figure=figure)
    return environment
