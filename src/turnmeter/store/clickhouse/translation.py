"""A query in DuckDB's SQL, as one in ClickHouse's that gives the same rows.

Every column is qualified first. That spells out stars and lateral aliases, and keeps ClickHouse from taking a name
for the alias that shadows it, as in `sum(cost_usd) AS cost_usd`.
"""

from collections.abc import Mapping

import sqlglot
from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import traverse_scope

from turnmeter.errors import TurnmeterError
from turnmeter.store.clickhouse import subset
from turnmeter.store.clickhouse.expressions import Kinds, call, rewritten, verbatim
from turnmeter.store.clickhouse.tables import absent_records
from turnmeter.store.clickhouse.templates import Columns


def template(sql: str, mentioned: Mapping[str, Columns], fetched: bool) -> str:
    """The translation, with each view's name between NULs. `mentioned` has DuckDB's types for each view."""
    try:
        return _translate(sql, mentioned, fetched)
    except SqlglotError as error:
        raise TurnmeterError(f"This query cannot be put into ClickHouse's SQL: {error}") from None


def _translate(sql: str, mentioned: Mapping[str, Columns], fetched: bool) -> str:
    query, *more = filter(None, sqlglot.parse(sql, read="duckdb"))
    if more or not isinstance(query, exp.Query):
        raise TurnmeterError("On ClickHouse, a query is one SELECT or DESCRIBE.")
    for cell in [cell.unalias() for cell in query.expressions]:
        if fetched and isinstance(cell, exp.Null):
            cell.replace(exp.cast("NULL", "text"))  # Parquet has no column without a type
    tables = {table.name.lower() for table in query.find_all(exp.Table)}
    named = {name: dict(columns) for name, columns in mentioned.items() if name in tables}
    kinds = {column: kind for columns in named.values() for column, kind in columns.items()}
    # With no types, sqlglot spends no time on them.
    known: dict[str, object] = {name: dict.fromkeys(columns, "UNKNOWN") for name, columns in named.items()}
    query = qualify(query, dialect="duckdb", schema=known)
    subset.check(query, kinds)
    views = [
        source
        for scope in traverse_scope(query)
        for source in scope.tables
        if source.name in named and source.name not in scope.cte_sources
    ]
    if strangers := {source.name for scope in traverse_scope(query) for source in scope.tables} - {
        *named,
        *(cte.alias for cte in query.find_all(exp.CTE)),
    }:
        raise TurnmeterError(f"The server does not have {', '.join(sorted(strangers))}.")
    for union in [union for union in query.find_all(exp.Union, bfs=False) if union.args.get("by_name")][::-1]:
        _align(union, kinds)
    for select in list(query.find_all(exp.Select)):
        _zip_unnests(select)
    _set_tables_apart(query)
    for node in reversed(list(query.dfs())):  # children first
        parent, key, index = node.parent, node.arg_key, node.index
        if parent and key and (new := rewritten(node, kinds)) is not node:
            parent.set(key, new, index)
    for view in views:
        view.set("this", verbatim(f"\0{view.name.removeprefix('_')}\0"))
    return query.sql("clickhouse", copy=False, comments=False, unsupported_level=ErrorLevel.RAISE)


def _align(union: exp.Union, kinds: Kinds) -> None:
    """UNION BY NAME becomes a union by position."""
    sides = [union.this, union.expression]
    names = list(dict.fromkeys(name for side in sides for name in side.named_selects))
    records = absent_records()
    for select in (leaf for side in sides for leaf in _leaves(side)):
        given = {each.alias_or_name: each for each in select.selects}
        for name in set(names) - given.keys():
            nothing = "[]" if kinds.get(name, "").endswith("[]") else records.get(name, "NULL")
            given[name] = exp.Alias(this=verbatim(nothing), alias=exp.to_identifier(name, quoted=True))
        select.set("expressions", [given[name] for name in names])
    union.set("by_name", None)


def _leaves(query: exp.Query) -> list[exp.Query]:
    inner = query.unnest()
    assert isinstance(inner, exp.Query)
    return [*_leaves(inner.this), *_leaves(inner.expression)] if isinstance(inner, exp.SetOperation) else [inner]


def _zip_unnests(select: exp.Select) -> None:
    """Lists that are unnested side by side go in step. ClickHouse would cross them."""
    unnests = [each for each in select.find_all(exp.Explode) if each.parent_select is select]
    if len(unnests) > 1:
        zipped = call("arrayZipUnaligned", *(each.this for each in unnests))
        for number, each in enumerate(unnests, 1):
            each.replace(call("tupleElement", call("arrayJoin", zipped.copy()), number))


def _set_tables_apart(query: exp.Expr) -> None:
    """ClickHouse has one namespace for tables and aliases, and we have both a view and a column called `calls`."""
    for node in query.find_all(exp.Column, exp.Table, exp.TableAlias):
        key = "table" if isinstance(node, exp.Column) else "this"
        if isinstance(name := node.args.get(key), exp.Identifier):
            node.set(key, exp.Identifier(this=f"_{name.name}", quoted=True))
