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
from turnmeter.events.calls import Catalog, DeclaredTool, ToolResult
from turnmeter.events.deliveries import Delivery
from turnmeter.render.html.pictures import PICTURES

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
HIDDEN_CELLS = """() => [...document.querySelectorAll("td")]
    .filter((cell) => cell.getBoundingClientRect().right > innerWidth).map((cell) => cell.dataset.label)"""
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
        expect(figure.locator(".point, .flame a").first).to_be_attached()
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
            assert page.evaluate(HIDDEN_CELLS) == []
    assert seen == {*PICTURES, "spend"} - {"context_bands", "change"}


@pytest.mark.parametrize("way", ["file", "server"])
def test_a_finding_leads_to_its_turn_by_keyboard_and_a_dot_by_mouse(page, way):
    write(*shop.days(60))
    with visiting(page, way):
        drawn(page)
        for _ in range(40):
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
                if name[-18:] in "".join(figure.locator("svg text, .legend, .flame").all_text_contents()):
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
        page.get_by_label("Agent", exact=True).fill("a")
        page.get_by_label("Agent", exact=True).press("Enter")
        expect(calls).to_have_text("1")
        page.get_by_role("link", name="Hop").click()
        expect(page.locator(".empty")).to_contain_text("turnmeter.asgi")
        assert page.url.endswith("/hop?agent=a")


def chat(turns=3):
    """A session of the user ada, whose first turn fetches a large result."""
    where = {"conversation_id": "c", "model": "gpt-4o", "labels": {"user": "ada", "session": "chat"}}
    answer = {"cause": "tool_result", "tool_results": (ToolResult(tool="dump", chars=40_000),)}
    yield call(0, turn_id="chat0", new_input_chars=400, **where)
    for n in range(turns):
        sizes = {"history_chars": 400 * (n + 1), "tool_result_chars": 40_000}
        yield call(9 * n + 1, (10_100 + 100 * n, 9), turn_id=f"chat{n}", **where, **sizes, **(answer if n == 0 else {}))


def click_at(page, mark):
    mark.scroll_into_view_if_needed()
    mark.hover(force=True)
    expect(page.locator(".hovertext")).to_be_attached()
    page.mouse.down(), page.mouse.up()


def test_a_label_leads_to_a_turn_its_session_and_the_bill_with_a_fix(page):
    write(*chat(), *(call(86_400 + n, model="gpt-4o", turn_id=f"other{n}") for n in range(3)))
    heading = page.locator("h1")
    with visiting(page, "server"):
        drawn(page)
        page.keyboard.press("/")
        page.keyboard.type("ada\n")
        expect(page.locator(".heading")).to_contain_text("3 turns")
        page.get_by_role("link", name="calls", exact=True).click()
        expect(page.locator("[aria-sort]")).to_have_text("calls")
        page.locator("td[data-column=cost_usd]").first.click()
        expect(heading).to_contain_text("Turn chat0")
        page.get_by_role("link", name="chat", exact=True).click()
        expect(heading).to_contain_text("Session chat")
        assert drawn(page) == {"context_bands", "spend"}
        click_at(page, page.locator("[data-picture=context_bands] .point").last)
        expect(heading).to_contain_text("Turn chat2")

        page.get_by_role("link", name="What if").click()
        expect(page.locator(".headline dd").last).to_have_text("$0")
        page.get_by_role("checkbox").first.check()
        expect(page.locator(".heading")).to_contain_text("It would have saved")
        expect(page.get_by_role("checkbox").first).to_be_focused()
        page.get_by_label("Remove label").click()
        expect(page.locator(".chips li")).to_have_count(0)
        page.get_by_role("link", name="What changed").click()
        expect(heading).to_have_text("What changed")
        assert drawn(page) == {"change"}


def test_a_file_keeps_the_readers_place_and_prints_every_page(page):
    write(*shop.days(60), *chat(9))
    scrolled = "() => Math.round(scrollY)"
    with visiting(page, "file"):
        drawn(page)
        page.get_by_role("navigation").get_by_text("Cost").click()
        expect(page.locator("h1:visible")).to_have_text("Cost")
        page.locator(".skip").press("Enter")
        link = page.locator("#cost .findings a").last
        link.scroll_into_view_if_needed()
        assert (place := page.evaluate(scrolled)) > 0
        link.click()
        expect(page.locator("h1:visible")).to_contain_text("Turn ")
        for move in (page.go_back, page.reload):
            move()
            expect(page.locator("h1:visible")).to_have_text("Cost")
            assert page.evaluate(scrolled) == place, move

        drawn(page)
        page.evaluate("""() => addEventListener("beforeprint", () => window.unprinted =
            [...document.querySelectorAll(".page[hidden], .plot:not(:has(svg))")].length)""")
        sheets = len(re.findall(rb"/Type /Page\b", printed := page.pdf()))
        assert b"/Font" in printed, "the sheets are blank"
        assert (page.evaluate("() => unprinted"), sheets >= page.locator(".page").count() > 20) == (0, True)
        expect(page.locator("h1:visible")).to_have_text("Cost")
        expect(page.locator("#session-1 [data-picture=context_bands]")).to_be_attached()
