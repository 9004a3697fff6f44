"""The file and the server, in real Chromium. Any console error or outside request fails a test."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import shop, turnmeter
from support.events import call, event, turn, write
from support.hops import trip
from support.serving import program, serving

from turnmeter.analysis import TOPICS
from turnmeter.events.calls import Catalog, DeclaredTool
from turnmeter.events.deliveries import Delivery
from turnmeter.render.html.pictures import PICTURES

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    executable = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=[*FLAGS.split(), "--disable-sync"])
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@contextmanager
def address(way):
    if way == "file":
        turnmeter("report", "--html", "report.html")
        yield Path("report.html").absolute().as_uri()
    else:
        with serving() as client:
            yield str(client.base_url)


@contextmanager
def visiting(page, way):
    faults = []
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", faults.append)
    with address(way) as url:
        page.on("request", lambda request: request.url.startswith((url, "data:")) or faults.append(request.url))
        page.goto(url)
        yield
    assert not faults


def drawn(page):
    """The names of the pictures on show, once each has marks in it."""
    page.wait_for_load_state()
    figures = page.locator("figure:visible").all()
    for figure in figures:
        expect(figure.locator(".point").first).to_be_attached()
    return {figure.get_attribute("data-picture") for figure in figures}


def every_page(page):
    for name in (*TOPICS, "overview"):
        page.get_by_role("navigation").get_by_text(name.capitalize()).click()
        expect(page.locator("h1:visible")).to_have_text(name.capitalize())
        yield drawn(page)
    page.locator("[data-table=latest_turns] a").first.click()
    expect(page.locator("h1:visible")).to_contain_text("Turn ")
    yield drawn(page)


@pytest.mark.parametrize("way", ["file", "server"])
def test_every_picture_is_drawn_and_every_page_fits_a_phone(page, way):
    write(*shop.days(60))
    page.set_viewport_size({"width": 360, "height": 740})
    seen = set()
    with visiting(page, way):
        for pictures in every_page(page):
            seen |= pictures
            assert page.evaluate("() => document.documentElement.scrollWidth") == 360
    assert seen == set(PICTURES)


@pytest.mark.parametrize("way", ["file", "server"])
def test_a_finding_leads_to_its_turn_by_keyboard_and_a_dot_by_mouse(page, way):
    write(*shop.days(60))
    with visiting(page, way):
        drawn(page)
        for _ in range(20):
            page.keyboard.press("Tab")
            if turn_id := page.evaluate("() => document.activeElement.closest('.findings [data-turn]')?.dataset.turn"):
                break
        page.keyboard.press("Enter")
        expect(page.locator("h1:visible")).to_contain_text(f"Turn {turn_id}")
        page.go_back()
        expect(page.locator("h1:visible")).to_have_text("Overview")
        drawn(page)
        dot = page.locator("#overview, article").first.locator("[data-picture=calls_against_tokens] .trace").last
        dot.locator(".point").first.hover(force=True)
        expect(page.locator(".hovertext")).to_contain_text(re.compile("kind: (loop|runaway context)"))
        page.mouse.down(), page.mouse.up()
        expect(page.locator("h1:visible")).to_contain_text("Turn ")


@pytest.mark.parametrize("way", ["file", "server"])
def test_names_stay_text(page, way):
    name = '<script></script><a href="#">&lt;%{x}</a>'
    named = {"agent": name, "turn_name": name, "labels": {name: name}, "turn_id": name}
    ends = {"team": name, "sender": name, "recipient": "other", "state": "dropped"}
    write(
        event(Catalog, catalog_id="c", tools=(DeclaredTool(name=name, chars=400),)),
        call(model=name, catalog_id="c", catalog_chars=400, tool_calls=(name,), reported_cost_usd=1.0, **named),
        *(trip(0.5, tool=name, request_ms=80.0, handler_ms=2.0, **named) for _ in range(6)),
        event(Delivery, delivery_id="d", message_id="m", **ends),
        turn(**named),
    )
    in_pictures = set()
    with visiting(page, way):
        for _ in every_page(page):
            assert page.locator("main script:not([type='application/json']), a[href='#'], svg a").count() == 0
            for figure in page.locator("figure:visible").all():
                if name[:21] in "".join(figure.locator("svg text, .legend").all_text_contents()):
                    in_pictures.add(figure.get_attribute("data-picture"))
        expect(page.locator("h1:visible")).to_contain_text(name)
    assert in_pictures == {"cost_over_time", "tool_weights", "hop_by_tool", "team_edges", "waterfall"}


def test_the_theme_follows_the_system_until_it_is_switched_and_so_do_pictures(page):
    write(call(reported_cost_usd=1.0))
    light, dark = "rgb(53, 102, 214)", "rgb(107, 151, 245)"
    with visiting(page, "file"):
        bar = page.locator("[data-picture=cost_over_time]:visible .point path")
        expect(bar).to_have_css("fill", light)
        page.emulate_media(color_scheme="dark")
        expect(bar).to_have_css("fill", dark)
        page.get_by_label("Switch between light and dark").press("Enter")
        expect(bar).to_have_css("fill", light)
        page.reload()
        expect(bar).to_have_css("fill", light)


def test_the_server_starts_empty_shows_new_data_and_keeps_filters_in_the_address(page):
    calls = page.locator(".headline dd").nth(2)
    with visiting(page, "server"):
        expect(page.locator(".empty")).to_contain_text("turnmeter run")
        write(call(agent="a"), call(agent="b", turn_id="t2"))
        page.reload()
        expect(calls).to_have_text("2")
        expect(page.locator(".findings")).to_contain_text("No findings")
        page.get_by_text("Filter", exact=True).click()
        page.get_by_label("Agent").fill("a")
        page.get_by_label("Agent").press("Enter")
        expect(calls).to_have_text("1")
        page.get_by_role("link", name="Hop").click()
        expect(page.locator(".empty")).to_contain_text("turnmeter.asgi")
        assert page.url.endswith("/hop?agent=a")
