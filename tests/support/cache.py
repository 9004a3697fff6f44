"""Sample events for the cache and tools reports."""

from support.events import call, event, text
from turnmeter import analysis
from turnmeter.events.calls import Catalog, Compaction, DeclaredTool, ToolResult, Usage
from turnmeter.events.turns import ToolRun
from turnmeter.store import Filter, Store

# In dollars a token: 1 for input, 0.1 to read, 1.25 or 2 to write, and 5 for output, all over a thousand.
CACHE_PRICES = """
[[prices]]
model = "c"
input = 1000
output = 5000
cache_read = 100
cache_write = 1250
cache_write_1h = 2000
"""


def cached(at, context, read=0, written=0, output=0, prefix=0, long=None, **fields):
    """A call on a model that bills cache writes, with a character to the token. `prefix` is its system prompt."""
    usage = Usage(
        input_tokens=context,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=long,
    )
    history = fields.get("context_tokens", context) - prefix - fields.get("catalog_chars", 0)
    usual = {"api": "anthropic", "model": "c", "conversation_id": "a", "cause": "tool_result", "wait_ms": 10.0}
    return call(at, **usual | {"usage": usage, "system_chars": prefix, "history_chars": history} | fields)


def opening(at, context, **fields):
    return cached(at, context, **{"cause": "first", "wait_ms": None} | fields)


def catalog(catalog_id="k", deferred=(), **chars):
    tools = tuple(DeclaredTool(name=name, chars=size, deferred=name in deferred) for name, size in chars.items())
    return event(Catalog, catalog_id=catalog_id, tools=tools)


def sample():
    """Events in which every field that these two reports are the first to use is set, and matters."""
    own = {"model": "claude-sonnet-4-5", "host": "api.anthropic.com", "turn_id": "cached", "agent": "cacher"}
    tools = own | {"catalog_id": "weighed", "tool_count": 3, "catalog_chars": 3000, "conversation_id": "tools"}
    unheard = (ToolResult(tool="look", chars=30, stock=True),)
    summary = {"compaction": Compaction(input_tokens=40_000, output_tokens=900), "context_tokens": 5000}
    rewritten = {"cache_break": "history_rewritten", "rewritten_message": 4}
    plain = own | {"agent": "plain", "prefix": 5000, "stable_prefix_chars": 5000, "cache_asked": "on"}
    return [
        catalog("weighed", deferred=("rare",), look=2000, idle=1000, rare=700),
        opening(-90, 9000, written=9000, tool_calls=("look", "made_up"), **tools),
        event(ToolRun, -89.4, turn_id="cached", agent="cacher", tool="look", result_chars=90),
        cached(-89, 9500, read=3000, written=6500, tool_results=unheard, **rewritten, **tools),
        opening(-80, 40_000, written=40_000, conversation_id="long", **own),
        cached(-79, 45_000, read=40_000, output=950, conversation_id="long", **summary, **own),
        *(opening(-70 + n, 6000, conversation_id=f"p{n}", server_history=n == 4, **plain) for n in range(5)),
    ]


def carrying():
    """A long conversation that carries one large result."""
    own = {"agent": "carrier", "conversation_id": "carrier", "turn_id": "carrier", "model": "claude-sonnet-4-5"}
    first, *rest = thread(-200, [2000] + [40_000] * 30, 1900, host="api.anthropic.com", **own)
    for each in rest:
        each.history_chars, each.tool_result_chars = 100, 38_000
    rest[0].tool_results = (ToolResult(tool="export", chars=38_000),)
    return [first, *rest]


def read_report(*topics, **filter):
    """The findings by rule, and the rows of each table by its name."""
    with Store.open(Filter(**filter)) as store:
        report = analysis.report(store, topics)
    assert text(report)
    return {finding.rule: finding for finding in report.findings}, {table.name: table.rows for table in report.tables}


def picked(rows, keys):
    return [tuple(row[key] for key in keys.split()) for row in rows]


def thread(at, sizes, prefix=0, read=0, **fields):
    """A conversation in which each call reads what the one before it wrote."""
    calls = []
    for number, size in enumerate(sizes):
        make = cached if number else opening
        calls.append(make(at + number, size, read=read, written=size - read, prefix=prefix, **fields))
        read = size
    return calls
