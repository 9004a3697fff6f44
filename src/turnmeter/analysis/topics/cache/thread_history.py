"""What an agent's earlier threads say about the one that it is in."""

import time
from pathlib import Path
from typing import NamedTuple

from turnmeter.report import Row
from turnmeter.store import Filter, Store

_STEP_TOKENS = 500
_OPEN_SECONDS = 300

# A thread of the asking run that was active a moment ago may well go on, so its length is not known.
_ENDED = """
    SELECT s.*, coalesce(c.calls_after, 0) AS calls_after
    FROM agent_threads AS s
    LEFT JOIN (
        SELECT before_id, max(calls_after) AS calls_after FROM compactions WHERE kind <> 'restart' GROUP BY before_id
    ) AS c ON c.before_id = s.context_id
    WHERE c.before_id IS NOT NULL OR s.run_id <> $run_id OR s.ended_s < $open_since_s
"""


class History(NamedTuple):
    latest: Row  # the model, host and prefix of the newest thread
    usual: Row  # the share of cold calls, and what compactions left
    sizes: tuple[Row, ...]  # by size of context: the calls made at it, and the threads that ended at it

    def remaining_calls(self, context_tokens: int) -> tuple[float | None, int]:
        """The mean number of calls that threads made from this size on, and how many threads got this far."""
        beyond = [row for row in self.sizes if row["step"] >= context_tokens // _STEP_TOKENS]
        threads = sum(row["threads"] for row in beyond)
        return sum(row["calls"] for row in beyond) / threads if threads else None, threads


def read_history(root: Path, agent: str | None, run_id: str) -> History:
    with Store.open(Filter(agent=agent), root=root, pack=False) as store:
        if not store.has("call"):
            return History({}, {}, ())
        # A summariser's call is a thread of its own, and may use another model.
        latest = store.query("""
            SELECT model, host, prefix_tokens FROM agent_threads
            ORDER BY calls > 1 DESC, last_s DESC, context_id LIMIT 1
        """)
        [usual] = store.query("""
            SELECT * FROM (
                SELECT
                    sum(cold_calls) / nullif(sum(later_calls), 0) AS cold_share,
                    max(most_read + last_written) = 0 AND sum(later_calls) > 0 AS uncached
                FROM agent_threads
            ) AS usual CROSS JOIN (
                SELECT avg(after_tokens) AS after_tokens, avg(summary_tokens) AS summary_tokens
                FROM compactions WHERE kind <> 'restart'
            ) AS compacted
        """)
        sizes = store.query(
            f"""
            WITH ended AS ({_ENDED})
            SELECT floor(tokens / {_STEP_TOKENS}) AS step, sum(calls) AS calls, sum(threads) AS threads
            FROM (
                SELECT last_context AS tokens, calls_after AS calls, 1 AS threads FROM ended
                UNION ALL
                SELECT least(context_size, last_context), 1, 0
                FROM thread_calls JOIN ended ON ended.context_id = thread_calls.context_id
            ) AS counted
            GROUP BY 1
            """,
            {"run_id": run_id, "open_since_s": time.time() - _OPEN_SECONDS},
        )
        return History(latest[0] if latest else {}, usual, tuple(sizes))
