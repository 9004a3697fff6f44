"""The server's pages, asked for in this process and read as a browser would parse them."""

import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import pytest
from msgspec import json
from support import shop
from support.events import PRICES, T0, call, event, failed, turn, write
from support.hops import trip

from turnmeter.analysis.dashboard import dashboard
from turnmeter.budgets import Budget
from turnmeter.budgets.amounts import NO_CEILING, NOTHING
from turnmeter.budgets.keys import Key
from turnmeter.budgets.store import Entry, open_store
from turnmeter.cli.serve import PARSERS
from turnmeter.events.calls import Catalog, DeclaredTool, ToolResult
from turnmeter.events.deliveries import Delivery
from turnmeter.otlp.outgoing import span_of
from turnmeter.render.html import document
from turnmeter.segments import data_directory
from turnmeter.server.pages import PAGES, Pages
from turnmeter.store import Store


class Page(HTMLParser):
    def __init__(self, address):
        super().__init__()
        _, _, path, query, _ = urlsplit(address)
        name, _, id = path[1:].partition("/")
        pairs = (*[("id", unquote(id))] * bool(id), *parse_qsl(query))
        self.status, self.source = Pages(data_directory(), None, PARSERS).answer(name or "overview", pairs)
        self.source = re.sub(r"<style>.*?</style>|<script>.*?</script>", "", self.source, flags=re.DOTALL)
        self.tags, self.text = [], ""
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def each(self, attribute, **having):
        return [found[attribute] for _, found in self.tags if attribute in found and having.items() <= found.items()]

    def leads(self):
        return self.each("href", **{"class": "lead"})

    @property
    def turns(self):
        return self.each("data-turn")

    @property
    def figures(self):
        return dict(re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", self.source))

    def picture(self, name):
        drawn = re.search(rf'data-picture="{name}".*?application/json">(.*?)</script>', self.source, re.DOTALL)
        return json.decode(drawn[1])


@pytest.fixture(autouse=True)
def prices():
    Path("turnmeter.toml").write_text(PRICES + '[[prices]]\nmodel = "cheap"\ninput = 100\noutput = 1000\n')


def two_users():
    events = []
    for at, id, user in ((0, "a1", "A"), (10, "a2", "A"), (20, "b1", "B")):
        where = {"turn_id": id, "labels": {"user": user, "plan": "free" if id == "a1" else "pro"}}
        events += call(at, **where), turn(at, **where)
    write(*events)


def test_a_list_is_paged_and_sorted_and_says_how_each_turn_ended():
    ids = [f"t{n:03}" for n in range(60)]
    write(
        *(call(n, (100 + n * 7 % 60, 1), turn_id=id) for n, id in enumerate(ids)),
        *(turn(n, turn_id=id, error_type="KeyError" if n == 3 else None) for n, id in enumerate(ids[:-1])),
    )
    first = Page("/turns?sort=cost")
    [following] = first.each("href", rel="next")
    assert first.turns + Page(following).turns == sorted(ids, key=lambda id: -(int(id[1:]) * 7 % 60))
    assert Page("/turns?order=asc").turns == ids[:50]
    assert Page("/turns?ending=raised+KeyError").turns == ["t003"]
    assert Page("/turns?ending=killed+or+still+running").turns == ["t059"]
    sessions = Page("/sessions?page=2")
    assert (len(sessions.each("href", **{"class": "turn id"})), "raised KeyError" in sessions.text) == (10, True)


def test_search_takes_any_id_and_a_labels_value():
    exported = call(3, turn_id="exported")
    write(
        call(turn_id="7f3a01", response_id="msg_01Ab", labels={"user": "Ada@example.com", "session": "chat 1"}),
        call(1, turn_id="7f3b02", trace_id="ab" * 16, labels={"user": "adam@example.com"}, agent="scout"),
        exported,
    )
    found = {
        " 7F3A ": "/turn/7f3a01",
        "msg_01Ab": "/turn/7f3a01",
        "AB" * 16: "/turn/7f3b02",
        span_of(exported)["traceId"]: "/turn/exported",
        "chat 1": "/session?id=chat+1",
        "ada@example.com": "/turns?label=user%3DAda%40example.com",
        "user=adam": "/turns?label=user%3Dadam%40example.com",
        "scout": "/turns?agent=scout",
    }
    assert {text: Page(f"/search?q={text}").source for text in found} == found
    assert [Page(address).turns for address in Page("/search?q=ada").leads()] == [["7f3a01"], ["7f3b02"]]
    assert "Nothing was found" in Page("/search?q=%25").text


def test_the_filter_offers_what_exists_and_takes_several_labels():
    two_users()
    page = Page("/turns?label=user=A&label=plan=pro")
    assert page.turns == ["a2"]
    assert {"m", "user=A", "user=B", "plan=free", "plan=pro"} <= {found.get("value") for _, found in page.tags}
    assert page.each("value", selected=None) == ["plan=pro", "user=A"]


def test_no_parameter_is_silently_ignored():
    two_users()
    assert "Turn a2" in Page("/turn/?label=user=A").text
    assert Page("/turn/?label=user=C").status == 404
    assert "not applied to this page" in Page("/turn/b1?label=user=A").text
    assert "not applied to this page" in Page("/turns?by=day").text
    assert "label=tenant=acme" in Page("/cost?tenant=acme").text
    refused = ["/cost?sort=cost", "/?agent=a&agent=b", "/turns?sort=size", "/turns?page=0", "/turns?page=2"]
    refused += ["/turns?order=up", "/whatif?tick=--help", "/whatif?keep-turns=few"]
    refused += ["/whatif?tick=--compact-at+9000&compact-at=5000", "/changes?before=latest"]
    refused += [f"/{name}?tenant=acme" for name in PAGES]
    assert {address: Page(address).status for address in refused} == dict.fromkeys(refused, 400)


def test_an_empty_page_says_why(data_dir):
    assert f"TURNMETER_DIR={data_dir} turnmeter run" in Page("/").text
    two_users()
    assert "Nothing in this period. The calls are from 2026-05-28" in Page("/?since=2030-01-01&agent=a").text
    assert "Names must match" in Page("/?since=2020-01-01&agent=a").text
    assert "Nothing in this period" not in Page("/?until=now").text


def test_a_row_leads_to_as_many_turns_as_it_counts():
    write(
        *(call(n * 86_400, turn_id=f"t{n}", agent=f"a{n % 2}", labels={"user": f"u{n % 3}"}) for n in range(7)),
        failed(50, turn_id="bad", agent="a0", labels={"user": "u0"}, turn_name="other"),
        turn(50, turn_id="bad", agent="a0", labels={"user": "u0"}, turn_name="other", error_type="KeyError"),
        call(60, turn_id="nameless"),
        call(86_399, turn_id="long", agent="a*", model="cheap", labels={"user": "u*"}),
        call(86_401, turn_id="long", agent="a1", labels={"user": "u*"}),
    )
    assert Page(next(href for href in Page("/cost").leads() if "none" in href)).turns == ["nameless"]
    for address in ("/stops", "/calls?by=label:user&by=agent", "/stops?by=model", "/calls?by=day", "/latency?by=month"):
        table = re.search(
            r'data-table="(turn_endings|calls_per_turn|turn_latency)".*?</table>', Page(address).source, re.S
        )
        rows = re.findall(r'class="lead" href="(.*?)".*?data-column="turns".*?>(\d+)<', table[0], re.DOTALL)
        assert sum(int(turns) for _, turns in rows) == 10
        for href, turns in rows:
            assert len(Page(href.replace("&amp;", "&")).turns) == int(turns), href


def test_a_nested_turn_is_found_by_its_ending():
    inner = {"turn_id": "t2", "outer_turn_ids": ("t1",)}
    write(call(**inner), turn(error_type="KeyError", **inner), turn())
    assert Page("/turns?ending=raised KeyError").turns == ["t2"]


def test_weeks_of_cost_start_on_monday():
    write(*(call(n * 86_400, turn_id=f"t{n}") for n in (0, 100)))
    assert {"2026-05-25 00:00:00", "2026-08-31 00:00:00"} <= set(re.findall(r"\d{4}[\d :-]{15}", Page("/cost").text))


def test_latency_and_stops_lead_to_the_slow_and_the_crashed_turn():
    usual = [each for n in range(9) for each in (call(n, turn_id=f"t{n}"), turn(n, turn_id=f"t{n}"))]
    write(*usual, call(turn_id="killed"), turn(turn_id="slow", duration_ms=9e4), turn(1, turn_id="bad", error_type="E"))
    assert Page("/latency").turns[0] == "slow"
    assert Page("/stops").turns[-2:] == ["bad", "killed"]


def test_bars_dots_and_frames_lead_to_their_turns():
    write(
        call(0, turn_id="asks", agent="a", tool_calls=("find",), new_input_chars=400),
        call(1, (300, 9), turn_id="asks", agent="a", cause="tool_result", history_chars=400, tool_result_chars=800,
             tool_results=(ToolResult(tool="find", chars=800),)),
        *(call(4000 + n, turn_id=f"alike{n}", agent="b", model="cheap") for n in range(2)),
    )  # fmt: skip
    page = Page("/")
    for name in ("cost_over_time", "calls_against_tokens"):
        marks = [href for trace in page.picture(name)["data"] for href in trace["customdata"]]
        reached = [[href.removeprefix("/turn/")] if "/turn/" in href else sorted(Page(href).turns) for href in marks]
        assert sorted(reached) == [["alike0", "alike1"], ["asks"]]
    frames = {
        found["title"].partition(":")[0]: found
        for _, found in page.tags
        if "--depth" in found.get("style", "") and "title" in found
    }
    assert Page(frames["find"]["href"]).turns == ["asks"]
    left, width = (
        {name: float(re.search(rf"{side}: ([\d.]+)", each["style"])[1]) for name, each in frames.items()}
        for side in ("left", "width")
    )
    assert (left["b"], left["b"] + width["b"]) == (width["a"], pytest.approx(100, abs=0.01))
    assert (left["find"], width["find"]) == (left["tool results"], width["tool results"])


def test_every_loop_is_marked_and_in_a_file_only_marks_with_a_receipt_are_solid():
    again = [(ToolResult(tool="t", chars=1, repeats=n),) for n in range(4)]
    loops = [call(9 * k + n, turn_id=f"loop{k}", tool_results=each) for k in range(7) for n, each in enumerate(again)]
    write(*loops, *(call(n, turn_id="alike") for n in range(4)))
    usual, looped = Page("/calls").picture("calls_against_tokens")["data"]
    assert sorted(looped["customdata"]) == [f"/turn/loop{k}" for k in range(7)]
    assert "alike" in Page(usual["customdata"][0]).turns
    with Store.open() as store:
        drawn = re.search(r'"symbol": \[("diamond.*?)\]', document(dashboard(store, ["calls"], receipts=1)))
    assert sorted(drawn[1].split(", ")) == ['"diamond"'] + ['"diamond-open"'] * 6


def test_an_edge_leads_to_the_turns_that_carried_its_messages():
    sent = {"team": "t", "sender": "a", "state": "shown"}
    write(
        *(call(turn_id=f"t{n}") for n in (0, 1)),
        *(
            event(Delivery, delivery_id=to, message_id=to, recipient=to, turn_id=f"t{n}", **sent)
            for n, to in enumerate("bc")
        ),
    )
    assert [Page(href).turns for href in Page("/team").leads()] == [["t0"], ["t1"]]


def test_a_receipt_leads_to_its_session_and_the_turns_around_and_within_it():
    inner = {"turn_id": "inner", "outer_turn_ids": ("t1",), "labels": {"session": "s"}}
    write(call(labels={"session": "s"}), call(0.6, **inner), turn(0.6, **inner), turn(labels={"session": "s"}))
    assert {"/turn/inner", "/session?id=s"} <= set(Page("/turn/t1").each("href"))
    assert "/turn/t1" in Page("/turn/inner").each("href")


def test_a_sessions_bands_add_up_and_show_the_result_that_was_carried():
    events, history, results = [], 0, 0
    for n in range(24):
        results = 0 if n == 22 else results + (size := 40_000 if n == 2 else 0)
        sizes = {"system_chars": 8000, "history_chars": history, "tool_result_chars": results, "new_input_chars": 200}
        broke = {10: "system_changed", 22: "history_rewritten"}.get(n)
        answers = (ToolResult(tool="dump", chars=size),) if size else ()
        where = {"turn_id": f"t{n}", "conversation_id": "c", "labels": {"session": "s"}, "api": "gemini"}
        tokens = sum(sizes.values()) // 4, 50
        events.append(call(n * 9, tokens, reply_chars=200, tool_results=answers, cache_break=broke, **where, **sizes))
        history += 400
    write(*events, call(5, turn_id="t0", agent="helper", labels={"session": "s"}))
    page = Page("/session?id=s")
    traces = page.picture("context_bands")["data"]
    bands = {trace["fillcolor"]: trace["y"][:-1] for trace in traces if "stackgroup" in trace}
    assert list(map(sum, zip(*bands.values(), strict=True))) == pytest.approx(
        [each.usage.input_tokens for each in events], abs=3
    )
    assert bands["--orange"] == pytest.approx([0] * 2 + [10_000] * 20 + [0] * 2, abs=100)
    assert "carried for 20 calls in 20 turns" in page.text
    marks = {trace["marker"].get("symbol"): trace["x"] for trace in traces if "marker" in trace}
    assert (marks["triangle-down"], marks["diamond"]) == ([11], [23])
    in_order = re.search(r'data-table="turns".*?</table>', page.source, re.DOTALL)[0]
    assert re.findall('data-turn="(.*?)"', in_order) == [f"t{n}" for n in range(24)]


def test_a_ticked_fix_saves_what_its_finding_says_and_a_model_reprices_all():
    write(*shop.days(60))
    page = Page("/whatif")
    offers = re.findall(r'name="tick" value="(.*?)".*?<b>saves (.*?)</b>', page.source, re.DOTALL)
    assert len(offers) > 2
    for options, saves in offers[:2]:
        assert Page(f"/whatif?tick={options}").figures["saved"] == saves
    assert "added" in Page("/whatif?to=m").figures
    assert "unheard-of is unpriced" in Page("/whatif?to=unheard-of").text
    with Path("turnmeter.toml").open("a") as settings:
        settings.write('\n[[prices]]\nmodel = "unheard-of"\ninput = 0\noutput = 0')
    assert "saved" in Page("/whatif?to=unheard-of").figures


def test_what_changed_compares_the_last_two_days_and_names_the_cause():
    write(*(call(day * 86_400 + n, (100 + 200 * day, 10), turn_id=f"{day}{n}") for day in (0, 1) for n in range(5)))
    page = Page("/changes")
    assert page.figures == {"bill before": "$1.00", "bill after": "$2.00", "rose by": "$1.00"}
    assert page.picture("change")["layout"]["yaxis"]["ticktext"] == ["context"]
    assert "No turn is recorded for '2020-01-01'" in Page("/changes?before=2020-01-01&after=2026-05-29").text


def spend(value, calls, key="tenant"):
    budget = Budget(per=f"label:{key}", max_calls=10)
    account, spent = json.encode(Key(budget.per, value)).decode(), (calls, 0, 0)
    stated, unlimited = json.encode([budget]).decode(), (NO_CEILING,) * 3
    store = open_store(None, data_directory())
    store.post([Entry(account, "a", stated, 0, T0, spent, spent, NOTHING, unlimited, NOTHING, NOTHING)])
    store.close()


def test_budgets_are_listed_closest_first_and_lead_to_their_turns():
    assert "max_usd = 20" in Page("/budgets").text
    write(call(labels={"tenant": "b"}), call(turn_id="t2", labels={"tenant": "c"}))
    for tenant, calls in (("a", 1), ("b", 10), ("c", 9)):
        spend(tenant, calls)
    page = Page("/budgets")
    assert page.figures == {"at the limit": "1", "close to it": "1", "with room": "1"}
    assert [Page(href).turns for href in page.leads()] == [["t1"], ["t2"], []]
    assert len(Page("/budgets?label=tenant=c").leads()) == 1
    assert "No budget has counted a call for that label" in Page("/budgets?label=tenant=d").text


def test_long_names_are_told_apart_and_an_edge_with_drops_is_drawn():
    names = [f"mcp__github__list_pull_request_{end}" for end in ("files", "reviews", "comments")]
    names += [f"mcp__{server}__create_or_update_a_file" for server in ("github", "gitlab")]
    edges = [(f"a{n}", f"a{n + 1}", "shown") for n in range(29)] * 2 + [("x", "y", "dropped")]
    write(
        event(Catalog, catalog_id="c", tools=tuple(DeclaredTool(name=name, chars=400) for name in names)),
        call(catalog_id="c", catalog_chars=2000),
        *(
            event(Delivery, delivery_id=f"d{n}", message_id=f"m{n}", team="t", sender=a, recipient=b, state=state)
            for n, (a, b, state) in enumerate(edges)
        ),
        trip(),
    )
    assert len(set(Page("/tools").picture("tool_weights")["layout"]["yaxis"]["ticktext"])) == 5
    assert {"x", "y"} <= set(Page("/team").picture("team_edges")["data"][-1]["text"])
    hop = Page("/hop")
    assert "<code>turnmeter import server.log</code>" in hop.source
    assert not hop.each("role", **{"class": "plot"})


@pytest.mark.parametrize("name", ["\"'><x-tag x-attribute=1>&amp; #%2F?by=a/{{ 1 }}$value\\\n", ".."])
def test_labels_names_and_search_text_stay_text_in_every_page_and_address(name):
    key = name.replace("=", "")
    where = {"agent": name, "turn_name": name, "turn_id": name, "labels": {key: name, "session": name}}
    asked = {"model": name, "reported_cost_usd": 1.0, "conversation_id": "c", "catalog_id": "c", "catalog_chars": 40}
    answer = {"cause": "tool_result", "tool_result_chars": 9000, "tool_results": (ToolResult(tool=name, chars=9000),)}
    write(
        event(Catalog, catalog_id="c", tools=(DeclaredTool(name=name, chars=40),)),
        call(tool_calls=(name,), **asked, **where),
        call(1, (2400, 9), **answer, **asked, **where),
        turn(error_type=name, **where),
    )
    spend(name, 1, "session")
    typed = [f"/search?{urlencode({'q': text})}" for text in (name[:-1], name + "?")]
    typed += [f"/{page}?{urlencode({key: name})}" for page, key in (("", name), ("whatif", "to"), ("changes", "after"))]
    pages = [Page(address) for address in (*(f"/{page}" for page in PAGES), *typed)]
    links = {
        href for page in pages for href in page.each("href") if re.match(r"/turns\?.*(%|\.\.)|/turn/|/session\?", href)
    }
    assert len(links) > 8
    for href in links:  # each comes back as the name that it was made from
        pages.append(Page(href))
        assert pages[-1].turns == [name] if href.startswith("/turns") else f" {name}  {name}" in pages[-1].text, href
    assert not [tag for page in pages for tag, attributes in page.tags if tag == "x-tag" or "x-attribute" in attributes]
    assert all(
        href.startswith(("/", "#", "data:")) and "//" not in href[:2] for page in pages for href in page.each("href")
    )
