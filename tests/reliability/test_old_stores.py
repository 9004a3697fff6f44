"""What a release stored must open, whole, in every later one. Never write these fixtures again."""

import json
import shutil
from contextlib import nullcontext

import pytest
from support import ROOT, sql, turnmeter

from turnmeter.locks import locked

# Of each of the two runs: one is in Parquet, and one in a segment.
EVENTS = {
    "call": 7,
    "amendment": 1,
    "catalog": 1,
    "turn": 4,
    "tool_run": 1,
    "rejection": 2,
    "breach": 1,
    "round_trip": 1,
    "served": 1,
    "delivery": 2,
    "delivery_update": 3,
    "appearance": 1,
}
PRICES = '[[prices]]\nmodel = "*"\ninput = 1000\noutput = 10000'


def rows(query):
    return [tuple(row.values()) for row in sql(query)]


@pytest.mark.parametrize("packed", [False, True])
def test_format_1_opens_whole(data_dir, tmp_path, packed):
    shutil.copytree(ROOT / "tests/fixtures/format-1", data_dir)
    (tmp_path / "turnmeter.toml").write_text(PRICES)
    with locked(data_dir / "segments", shared=True) if not packed else nullcontext():
        counts = " UNION ALL ".join(f"SELECT '{tag}' AS tag, count(*) AS n FROM {tag}_events" for tag in EVENTS)
        assert dict(rows(counts)) == {tag: 2 * count for tag, count in EVENTS.items()}
        assert rows("SELECT reason, sum(count) FROM gap_events GROUP BY 1 ORDER BY 1") == [
            ("disk_full", 7),
            ("websocket", 2),
        ]
        totals = "count(*), sum(input_tokens), sum(output_tokens), round(sum(cost_usd), 6)"
        assert rows(f"SELECT turn_name, {totals} FROM calls GROUP BY 1 ORDER BY 1") == [
            ("answer", 6, 400, 40, 0.8),
            ("extract", 4, 400, 40, 0.8),
            ("research", 2, 2000, 100, 3.0),
            ("studio", 2, 200, 20, 0.4),
        ]
        assert rows("SELECT state, count(*) FROM deliveries GROUP BY 1 ORDER BY 1") == [("dropped", 2), ("shown", 2)]
        assert rows("SELECT tool, traffic, hop_ms > 0 FROM hops") == [("ping", "own", True)] * 2
        assert json.loads(turnmeter("report", "--json", "--label", "plan=pro").stdout)["tables"]
    assert any((data_dir / "segments").iterdir()) != packed
    assert not (data_dir / "unreadable").exists()


def test_what_release_0_3_added_opens_whole(data_dir):
    shutil.copytree(ROOT / "tests/fixtures/format-1-release-0.3", data_dir)
    assert rows("SELECT count(*) FROM calls") == [(17,)]
    assert rows("SELECT turns, calls FROM sessions WHERE session_id = 's1'") == [(4, 3)]
    assert rows("SELECT duration_ms FROM voice_latency_events") == [(700,)] * 2
    assert rows("SELECT allowed FROM breach_events WHERE scope IS NOT NULL") == [(3,)]
    assert turnmeter("budgets").stdout.split()[-5:] == ["tenant=acme", "max_calls=3", "3", "0", "never"]
    assert not (data_dir / "unreadable").exists()
