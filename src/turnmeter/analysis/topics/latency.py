"""Where the time goes. Waits show the tail first, beside their sample size."""

from collections.abc import Iterator

from turnmeter.analysis.sums import CALLS, PREVIEW
from turnmeter.analysis.topics import voice
from turnmeter.analysis.topics.groups import counted_turns, group_table, spread, wait_columns
from turnmeter.report import Column, Table
from turnmeter.store import Store


def tables(store: Store) -> Iterator[Table]:
    yield from voice.tables(store)

    shares = {"model_ms": "model", "waiting_ms": "backoff", "rest_ms": "rest"}
    in_sql = (f"round(sum({key}) / nullif(sum(duration_ms), 0), 6) AS {name}_share" for key, name in shares.items())
    turns = store.query(f"""
        SELECT group_key, count(*) AS turns, {spread("duration_ms", "ms")}, {", ".join(in_sql)}
        FROM turn_times
        WHERE {counted_turns(store)}
        GROUP BY group_key
        ORDER BY turns DESC, group_key
    """)
    columns = [Column("turns", "turns", "count"), *wait_columns("ms")]
    columns += [Column(f"{name}_share", name, "share") for name in shares.values()]
    yield group_table(store, "turn_latency", "Time per turn", columns, turns)

    by_model = store.grouping.by == "turn"
    key, label = ("model", "model") if by_model else ("group_key", store.grouping.name)
    calls = store.query(f"""
        SELECT
            {key},
            count(*) AS calls,
            {spread("duration_ms", "ms")},
            round(avg(nullif(reply_chars, 0)), 1) AS mean_reply_chars,
            round(sum(reply_chars) * 1000 / nullif(sum(CASE WHEN reply_chars > 0 THEN duration_ms END), 0), 1)
                AS chars_per_s,
            count(first_token_ms) AS streams,
            {spread("first_token_ms", "first_token_ms")},
            quantile_disc(first_byte_ms, 0.5) AS median_first_byte_ms
        FROM selected_calls
        WHERE outcome = 'ok' AND NOT embedding AND coalesce(duration_ms, first_token_ms) IS NOT NULL
        GROUP BY {key}
        ORDER BY calls DESC, {key}
    """)
    columns = [Column(key, label), CALLS, *wait_columns("ms"), Column("mean_reply_chars", "reply", "chars")]
    columns += [Column("chars_per_s", "chars/s", "count")]
    note = "A long reply (mean characters) takes time; a slow one has few chars/s."
    yield Table("call_latency", "Time per successful call", columns, calls, note, preview=PREVIEW)

    columns = [Column(key, label), Column("streams", "streams", "count"), *wait_columns("first_token_ms")]
    columns += [Column("median_first_byte_ms", "median to headers", "ms")]
    streamed = [row for row in calls if row["streams"]]
    yield Table("first_token", "Time to first token", columns, streamed, preview=PREVIEW)
