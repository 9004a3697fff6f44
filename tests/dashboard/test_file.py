"""`report --html` and `--hide-names`, without a browser."""

import re
import sys
from pathlib import Path

import pytest
from support import planted, shop, turnmeter
from support.events import call, turn, write
from support.serving import serving

from turnmeter.server.pages import PAGES


def page(*options):
    turnmeter("report", "--html", "out/report.html", *options)
    return re.sub(r'<script id="library".*?</script>', "", Path("out/report.html").read_text())


def test_topics_and_filters_choose_what_the_file_holds():
    write(call(agent="kept"), call(agent="left-out", turn_id="t2"))
    text = page("cost", "--agent", "kept")
    assert re.findall('class="page" id="(.*?)"', text) == ["overview", "cost", "turn-1"]
    assert "Only agent kept." in text
    assert "left-out" not in text


def test_what_cannot_be_written_is_explained_and_replaces_nothing():
    Path("kept.html").write_text("kept")
    assert "Nothing is recorded" in turnmeter("report", "--html", "kept.html", status=2).stderr
    write(call())
    assert "not both" in turnmeter("report", "--html", "kept.html", "--json", status=2).stderr
    assert "Cannot write" in turnmeter("report", "--html", "kept.html/a.html", status=2).stderr
    assert Path("kept.html").read_text() == "kept"


def test_a_dash_sends_the_page_to_stdout():
    write(call())
    assert turnmeter("report", "--html", "-").stdout.rstrip().endswith("</html>")
    assert not Path("-").exists()


def test_turns_with_no_calls_no_usage_or_no_price_have_pages():
    write(turn(turn_id="idle"))
    assert "<figure" not in page()
    write(call(1, None, turn_id="cut", cause=None, duration_ms=None), call(2, model="unheard-of"))
    assert "<dt>cost</dt><dd>unknown</dd>" in page()


@pytest.mark.parametrize("options", [(), ("--json",), ("cost", "--by", "agent"), ("--html",)])
def test_hidden_names_are_hidden_in_every_format(options):
    write(*shop.days(30))
    text = page("--hide-names") if "--html" in options else turnmeter("report", "--hide-names", *options).stdout
    assert "agent-1" in text
    assert not re.findall(r".{0,40}(?:front-desk|(?<!by )billing|fraud)", text)


def test_no_planted_marker_is_on_a_page_or_in_the_metrics():
    turnmeter("run", "--", sys.executable, planted.__file__, f"{planted.MARKER}_argv")
    with serving() as client:
        texts = [client.get(f"/{path}").raise_for_status().text for path in (*PAGES.keys() - {"session"}, "metrics")]
        receipts = set(re.findall(r'href="(/turn/\w+)"', "".join(texts)))
        sessions = re.findall(r'href="(/session\?id=[^"]+)"', "".join(texts))
        texts += [client.get(path).raise_for_status().text for path in (*sorted(receipts)[:4], min(sessions))]
    assert len(receipts) > 5
    planted.assert_no_marker("".join([*texts, page()]))
