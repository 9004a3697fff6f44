"""ClickHouse, for many machines: shipping events to it, and running the same SQL there. Loaded only on use."""

from importlib.util import find_spec

from turnmeter.errors import TurnmeterError

if not (find_spec("clickhouse_connect") and find_spec("sqlglot")):
    raise TurnmeterError("ClickHouse needs the clickhouse extra: pip install clickhouse-connect sqlglot")
