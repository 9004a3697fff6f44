import click

from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, emit_json, json_option, working
from turnmeter.report import Column, Report, Row, Table
from turnmeter.store import Filter, Store

_MOST_ROWS = 1000


@click.command()
@click.argument("query")
@filter_options
@clickhouse_option
@json_option
def command(query: str, filter: Filter, clickhouse: str | None, as_json: bool) -> None:
    """Query the recorded data in DuckDB's SQL. The views are calls, turns, sessions, spend and tool_runs.

    \b
        turnmeter sql "select model, sum(cost_usd) from calls group by model"
        turnmeter sql "describe calls"
    """
    with working("Running the query"), Store.open(filter, clickhouse=clickhouse) as store:
        names, rows = store.user_query(query, None if as_json else _MOST_ROWS + 1)
    if as_json:
        emit_json(rows)
    elif names:
        notes = [f"Only the first {_MOST_ROWS:,} rows are shown; --json prints all."] if len(rows) > _MOST_ROWS else []
        table = Table("rows", "", [Column(name, name) for name in names], list(map(_as_text, rows[:_MOST_ROWS])))
        emit(Report(title="", tables=[table], notes=notes))


def _as_text(row: Row) -> Row:
    return {
        name: "NULL" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)
        for name, value in row.items()
    }
