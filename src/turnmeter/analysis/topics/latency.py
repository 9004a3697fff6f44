"""Where the time goes. Waits show the tail first, beside their sample size."""

from collections.abc import Iterator

from turnmeter.analysis import percentiles
from turnmeter.analysis.groups import counted_turns, group_table, wait_columns
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, PREVIEW
from turnmeter.analysis.topics import voice
from turnmeter.analysis.topics.calls import repeats
from turnmeter.report import Column, Row, Table

RULES = (repeats.retries, voice.slow_answers)


def tables(summary: Summary) -> Iterator[Table]:
    yield from voice.tables(summary)

    shares = {"model_ms": "model", "waiting_ms": "backoff", "duration_ms - model_ms - waiting_ms": "rest"}
    in_sql = (f"round(sum({key}) / nullif(sum(duration_ms), 0), 6) AS {name}_share" for key, name in shares.items())
    counted = counted_turns(summary)
    turns = summary.grouped.query(f"""
        SELECT * EXCLUDE (count_ms)
        FROM (SELECT group_key, sum(turns) AS turns, {", ".join(in_sql)} FROM turn_groups WHERE {counted} GROUP BY 1)
        JOIN ({percentiles.of_turns(summary, "group_key", counted, ms="DOUBLE")}) USING (group_key)
        ORDER BY turns DESC, group_key
    """)
    columns = [Column("turns", "turns", "count"), *wait_columns("ms")]
    columns += [Column(f"{name}_share", name, "share") for name in shares.values()]
    yield group_table(summary, "turn_latency", "Time per turn", columns, turns)

    key = "group_key" if summary.grouping else "model"
    measures = dict.fromkeys(("ms", "first_token_ms", "first_byte_ms"), "DOUBLE")
    calls = summary.grouped.query(f"""
        SELECT
            sums.*, max_ms, p95_ms, median_ms, count_first_token_ms AS streams,
            max_first_token_ms, p95_first_token_ms, median_first_token_ms, median_first_byte_ms
        FROM (
            SELECT
                {key}, sum(attempts) AS calls,
                round(sum(reply_chars) / nullif(sum(replies), 0), 1) AS mean_reply_chars,
                round(sum(reply_chars) * 1000 / nullif(sum(reply_ms), 0), 1) AS chars_per_s
            FROM call_groups
            WHERE outcome = 'ok' AND NOT embedding AND timed
            GROUP BY {key}
        ) AS sums
        JOIN ({percentiles.of_calls(summary, key, **measures)}) AS spread
            ON spread.{key} IS NOT DISTINCT FROM sums.{key}
        ORDER BY calls DESC, sums.{key}
    """)
    columns = [CALLS, *wait_columns("ms"), Column("mean_reply_chars", "reply", "chars")]
    columns += [Column("chars_per_s", "chars/s", "count")]
    note = "A long reply (mean characters) takes time; a slow one has few chars/s."
    yield _of_calls(summary, "call_latency", "Time per successful call", columns, calls, note)

    columns = [Column("streams", "streams", "count"), *wait_columns("first_token_ms")]
    columns += [Column("median_first_byte_ms", "median to headers", "ms")]
    yield _of_calls(summary, "first_token", "Time to first token", columns, [row for row in calls if row["streams"]])


def _of_calls(
    summary: Summary, name: str, title: str, columns: list[Column], rows: list[Row], note: str | None = None
) -> Table:
    if summary.grouping:
        return group_table(summary, name, title, columns, rows, note)
    return Table(name, title, [Column("model", "model"), *columns], rows, note, preview=PREVIEW)
