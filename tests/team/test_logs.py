import gzip
import json
import random
from itertools import permutations
from pathlib import Path

import pytest
from support import shared, turnmeter
from support.deliveries import sample, tables
from support.events import text, values, write
from support.planted import assert_no_marker, stored_bytes

from turnmeter import analysis
from turnmeter.analysis.topics.team.replay import Policy, replay
from turnmeter.errors import TurnmeterError
from turnmeter.store import Filter, Store
from turnmeter.store.imports import import_file

LOG = """message_id,sender,recipient,round,kind,chars,state,sent_at,answered_at
1,lead,coder,1,request,1200,dropped,2026-03-14 09:00:00,2026-03-14 10:00:00
2,tester,coder,1,notice,30,shown,2026-03-14 09:10:00,
2,tester,lead,1,notice,30,shown,2026-03-14 09:10:00,
3,coder,lead,2,request,50,pending,2026-03-14 09:30:00,
"""
ROWS = (
    "SELECT message_id, recipient, kind, chars, state, epoch(sent_at), wait_ms, open_ms FROM deliveries ORDER BY 1, 2"
)
NINE = 1_773_478_800
EXPECTED = [
    ("1", "coder", "request", 1200, "dropped", NINE, 3_600_000, None),
    ("2", "coder", "notice", 30, "shown", NINE + 600, None, None),
    ("2", "lead", "notice", 30, "shown", NINE + 600, None, None),
    ("3", "lead", "request", 50, "pending", NINE + 1800, None, 1_800_000),
]


def load(content):
    Path("log").write_bytes(content if isinstance(content, bytes) else content.encode())
    with open("log", "rb") as file:
        return import_file(file).added


def report():
    with Store.open() as store:
        return analysis.report(store, ["team"])


def rows(printed, name):
    return next(table.rows for table in printed.tables if table.name == name)


def as_json_lines(log):
    header, *lines = (line.split(",") for line in log.splitlines())
    return "\n".join(json.dumps({key: cell or None for key, cell in zip(header, line, strict=True)}) for line in lines)


SAVED = {
    "plain": LOG,
    "semicolons, with a BOM": "\ufeff" + LOG.replace(",", ";").replace("\n", "\r\n").replace("1200", "1.200"),
    "tabs, in UTF-16": LOG.replace(",", "\t").encode("utf-16"),
    "titled": "Team log, March\n,,\n" + LOG.replace("message_id,sender", "Message ID, SENDER") + ",,,,,,,,\n\n",
    "capitals": LOG.upper().replace("CODER", "coder").replace("LEAD", "lead"),
    "retyped": LOG.replace("3,coder,lead", "3.0,Coder,LEAD.").replace("1200", "1.2E+03"),
    "fenced": f"```csv\n{LOG}```\n",
    "day first": LOG.replace("2026-03-14", "14/03/2026"),
    "month first": LOG.replace("2026-03-14", "3/14/26").replace(":00,", ":00 AM,"),
    "month by name": LOG.replace("2026-03-14", "14 Mar 2026"),
    "offset": LOG.replace("2026-03-14 10:00:00", "2026/03/14 12:00 GMT+2"),
    "epoch": LOG.replace("2026-03-14 09:00:00", f"{NINE}000"),
    "spreadsheet days": LOG.replace("2026-03-14 09:00:00", "46095.375"),
    "gzipped": gzip.compress(LOG.encode()),
    "JSON Lines": as_json_lines(LOG),
    "JSON Lines with NaN": as_json_lines(LOG).replace("null", "NaN"),
    "JSON array": json.dumps(list(map(json.loads, as_json_lines(LOG).splitlines())), indent=2),
    "JSON with long texts first": as_json_lines(LOG).replace("{", '{"text": "%s", ' % ("word " * 5000)),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(form):
    assert (load(SAVED[form]), values(ROWS)) == (4, EXPECTED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2026-03-14", "03/04/2026", "Line 2: sent_at is ambiguous"),
        ("2026-03-14 09:30:00", "14 Mar 2026 09:30 EST", "Line 5: sent_at is not a date"),
        ("2026-03-14 09:30:00", "09:30", "Line 5: sent_at is not a date"),
        ("10:00:00", "08:00:00", "Line 2: answered_at is before sent_at"),
        ("pending", "delivered", "Line 5: state must be one of"),
        ("1200", "12.5", "Line 2: chars must be a whole number"),
        ("1200", "1,200", "Line 2 has more cells"),
        ("3,coder", "3,", "Line 5 has no sender"),
        ("message_id", "id", "needs a column named message_id"),
    ],
)
def test_a_doubtful_log_is_refused_whole(old, new, message, data_dir):
    with pytest.raises(TurnmeterError, match=message):
        load(LOG.replace(old, new))
    assert not data_dir.exists()


def test_a_bad_json_row_is_named_by_its_line():
    with pytest.raises(TurnmeterError, match="Line 6 is not a JSON object"):
        load(f"# A remark\r\n{as_json_lines(LOG)}\r\n{{cut")


def test_importing_again_adds_only_what_changed():
    assert [load(LOG), load(LOG), load(SAVED["JSON Lines"])] == [4, 0, 0]
    later = LOG.replace("pending,2026-03-14 09:30:00,", "shown,2026-03-14 09:30:00,2026-03-14 09:31:00")
    assert load(later + "4,lead,coder,3,notice,5,shown,2026-03-14 11:00:00,\n") == 2
    assert values(ROWS)[:4] == [*EXPECTED[:3], ("3", "lead", "request", 50, "shown", NINE + 1800, 60_000, None)]
    assert [(team["runs"], team["deliveries"]) for team in rows(report(), "teams")] == [(1, 5)]


def test_a_log_that_grows_at_the_top_stays_one_team():
    header, *lines = LOG.replace("tester", "the one who tests it all").splitlines(keepends=True)
    assert load("".join([header, *reversed(lines)])) == 4
    assert load("".join([header, "4,writer,coder,3,notice,5,shown,2026-03-14 11:00:00,\n", *reversed(lines)])) == 1
    assert [(team["runs"], team["deliveries"]) for team in rows(report(), "teams")] == [(1, 5)]


def test_a_log_in_no_order_that_grows_at_the_bottom_stays_one_team():
    log = "message_id,sender,recipient,sent_at\n" + "".join(f"{n},x,y,2026-03-14 0{n}:00\n" for n in (5, 7, 3))
    assert (load(log), load(log + "9,x,y,2026-03-14 09:00\n")) == (3, 1)


def test_message_ids_may_repeat_across_runs_and_logs():
    assert load("run,message_id,sender,recipient\na,1,x,y\nb,1,x,y\nb,1,x,z\n") == 3
    [team] = rows(report(), "teams")
    assert (team["messages"], team["dropped"], team["rounds"], team["density"]) == (
        2,
        None,
        None,
        pytest.approx(5 / 12, abs=1e-5),
    )
    assert [load(f"message_id,sender,recipient\n1,x,y\n2,y,{last}\n") for last in "xzz"] == [2, 2, 0]


def test_our_own_events_are_not_taken_for_a_log(data_dir):
    write(*sample()[1:])
    [segment] = data_dir.glob("segments/*")
    lines = segment.read_bytes()
    segment.unlink()
    assert load(lines) == len(sample()) - 1


@pytest.mark.parametrize(
    "name", ["whoandwhen_magentic_one.csv", "whoandwhen_captainagent.csv", "autogen02_groupchat.csv"]
)
def test_public_logs_give_their_known_figures(name):
    expected = json.loads(shared("data/deliveries/expected.json").read_text())[name]
    turnmeter("import", shared(f"data/deliveries/{name}"))
    found = tables("report", "team")
    [team], total = found["teams"], expected["total"]
    assert dict(values("SELECT kind, count(*) FROM deliveries GROUP BY 1")) == total.pop("kinds")
    team |= {"mean_run_density": team["density"], "pooled_nodes": team["nodes"], "pooled_edges": team["edges"]}
    assert {key: team[key] for key in total} == pytest.approx(total, abs=1e-4)
    runs = {run["run"]: run for run in found["team_runs"]}
    for run, figures in expected["runs"].items():
        assert {key: runs[run][key] for key in figures} == pytest.approx(figures, abs=1e-4)


def test_a_large_teams_counts_give_its_ratios():
    """3,520 messages in 312 rounds among 12 agents: 11,845 deliveries on 100 edges, and 4,445 dropped."""
    edges = list(permutations(range(12), 2))
    reach = {sender: [to for start, to in edges if start == sender][: 9 if sender < 4 else 8] for sender in range(12)}
    lines = []
    for message in range(3520):
        others = reach[message % 12]
        for copy in range(4 if message < 1285 else 3):
            state = "dropped" if len(lines) < 4445 else "shown"
            lines.append(
                f"{message},a{message % 12},a{others[(message // 12 + copy) % len(others)]},{message % 312},{state}"
            )
    load("\n".join(["message_id,sender,recipient,round,state", *lines]))
    words = text(report()).split()
    assert {"11,845", "3.37", "37.96", "38%", "100", "76%"} <= set(words)


def test_the_report_names_drops_and_waits():
    load(LOG)
    printed = report()
    [team], [waits] = rows(printed, "teams"), rows(printed, "team_requests")
    assert (team["unseen_messages"], team["busiest_share"], team["deliveries_per_round"]) == (1, 1, 2)
    assert (waits["open"], waits["oldest_open_ms"], waits["longest_wait_ms"]) == (1, 1_800_000, 3_600_000)
    assert [finding.rule for finding in printed.findings] == ["dropped_requests", "slow_requests"]


def test_a_healthy_team_has_no_findings():
    load(LOG.replace("dropped", "shown").replace("10:00:00", "09:00:05").replace("pending", "shown"))
    assert report().findings == []


def test_one_agents_report_judges_each_message_by_all_its_copies():
    copies = [f"{n},lead,coder,{'shown' if n else 'dropped'}\n{n},lead,tester,dropped" for n in range(10)]
    load("\n".join(["message_id,sender,recipient,state", *copies]))
    with Store.open(Filter(agent="tester")) as store:
        [team] = rows(analysis.report(store, ["team"]), "teams")
    assert [team[key] for key in ("deliveries", "dropped", "unseen_messages", "fan_out")] == [10, 10, 1, 2]


def test_names_can_be_hidden_and_text_is_never_stored(data_dir):
    lines = [f"acme,merger,{n},hawk,owl,{n},dropped,PLANTED_kind was said,PLANTED_text" for n in range(6)]
    lines.append("acme,merger,9,ask who PLANTED it,owl,9,shown,notice,")
    load("\n".join(["team,run,message_id,sender,recipient,round,state,kind,text", *lines]))
    assert_no_marker(stored_bytes(data_dir))
    with Store.open() as store:
        printed, hidden = report(), analysis.report(store.anonymous(), ["team"])
    replayed = turnmeter("replay", "--cap", "owl=1", "--hide-names", "--json").stdout
    for name in ("acme", "merger", "hawk", "owl"):
        assert name in str(printed)
        assert name not in str(hidden) + replayed
    assert hidden.findings
    assert [row["dropped"] for row in rows(hidden, "team_edges")] == [6, 0]


def simulate(turns, cap, keep, requests_first=False, cut=None):
    """The numbers of the deliveries that are shown."""
    shown = set()
    for offered in turns:
        waiting = [each for each in offered if each[1] != cut][:: -1 if keep == "newest" else 1]
        waiting.sort(key=lambda each: requests_first and each[2] != "request")
        shown |= {number for number, _, _ in waiting[:cap]}
    return shown


@pytest.mark.parametrize("keep", ["newest", "oldest"])
def test_replay_agrees_with_a_simulation(keep):
    rng, numbers = random.Random(keep), iter(range(1, 10**6))
    turns = [
        [
            (next(numbers), rng.choice("abc"), rng.choice(["notice", "notice", "request"]))
            for _ in range(rng.randrange(9))
        ]
        for _ in range(40)
    ]
    recorded = simulate(turns, 3, keep)
    lines = [
        f"{number},{sender},z,{turn},{kind},{number},{'shown' if number in recorded else 'dropped'}"
        for turn, offered in enumerate(turns)
        for number, sender, kind in offered
    ]
    load("\n".join(["message_id,sender,recipient,round,kind,chars,state", *lines]))
    cases = [
        (Policy(), recorded),
        (Policy(cap=3), recorded),
        (Policy(cap=5), simulate(turns, 5, keep)),
        (Policy(caps={"z": 1}, keep="oldest"), simulate(turns, 1, "oldest")),
        (Policy(requests_first=True), simulate(turns, 3, keep, requests_first=True)),
        (Policy(cuts=(("a", "*"),)), simulate(turns, 3, keep, cut="a")),
    ]
    with Store.open() as store:
        for policy, shown in cases:
            _, replayed = rows(replay(store, policy), "replay")
            assert (replayed["shown"], replayed["chars"]) == (len(shown), sum(shown)), policy
            assert replayed["shown"] + replayed["dropped"] + replayed["cut"] == len(lines)


def test_an_edge_whose_places_would_be_refilled_or_that_carries_requests_ranks_low():
    lines = ["1,a,z,1,10,dropped", "2,b,z,1,900,shown", "3,c,y,1,20,shown"]
    load("\n".join(["message_id,sender,recipient,round,chars,state,kind", *lines, "4,d,x,1,99,shown,request"]))
    ranked = tables("replay")["edges_to_try"]
    assert [(row["sender"], row["admits"], row["saved_chars"]) for row in ranked] == [
        ("c", 0, 20),
        ("a", 0, 0),
        ("b", 1, 0),
        ("d", 0, 99),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cap", "2"], "round column"),
        (["--cut", "y", "x"], "Nothing went"),
        (["--cap", "q=1"], "Nothing was sent"),
        (["--since", "1d"], "None passes these filters"),
    ],
)
def test_a_replay_that_cannot_be_made_says_why(arguments, message):
    load("message_id,sender,recipient\n1,x,y\n")
    assert message in turnmeter("replay", *arguments, status=2).stderr
