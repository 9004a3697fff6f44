"""The functions that are known to give DuckDB's answer once translated. A query with any other runs in DuckDB.

A name that both engines have is not enough: `log` is to another base there, and `upper` knows only ASCII.
"""

from sqlglot import exp
from sqlglot.errors import UnsupportedError

from turnmeter.store.clickhouse.expressions import Kinds, kind_of

_LOGIC = (exp.And, exp.Or, exp.Case, exp.If, exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least)
_NUMBERS = (exp.Abs, exp.Ceil, exp.Floor, exp.Round, exp.Sign, exp.Sqrt, exp.Pow, exp.Ln)
_TEXT = (exp.Chr, exp.Contains, exp.StartsWith, exp.Length, exp.Lower, exp.Replace)
_TIME = (exp.TimeToStr, exp.TimeToUnix, exp.UnixToTime, exp.TimestampTrunc)
_LISTS = (exp.Array, exp.ArrayAppend, exp.ArrayPrepend, exp.ArrayContains, exp.Explode, exp.MapKeys)
_SUMS = (exp.Count, exp.CountIf, exp.Sum, exp.Avg, exp.Variance, exp.LogicalAnd, exp.LogicalOr, exp.GroupConcat)
_PICKS = (exp.Min, exp.Max, exp.ArgMin, exp.ArgMax, exp.AnyValue, exp.Median, exp.PercentileCont, exp.PercentileDisc)
_WINDOWS = (exp.RowNumber, exp.Rank, exp.DenseRank, exp.Lag, exp.Lead, exp.FirstValue)
_ALIKE = (*_LOGIC, *_NUMBERS, *_TEXT, *_TIME, *_LISTS, *_SUMS, *_PICKS, *_WINDOWS)


def check(query: exp.Expr, kinds: Kinds) -> None:
    for node in query.find_all(exp.Func, exp.DPipe):
        if not _is_alike(node, kinds):
            raise UnsupportedError(f"{node.sql('duckdb')} may mean something else there")


def _is_alike(node: exp.Expr, kinds: Kinds) -> bool:
    match node:
        case exp.Anonymous():
            return node.name.lower() in ("hash", "md5_number_lower")
        case exp.Log():
            return node.expression is not None
        case exp.Substring():  # the two differ on a start of zero and on a negative length
            bounds = (node.args.get("start"), node.args.get("length"))
            return all(isinstance(each, exp.Literal) and each.is_int and int(each.name) > 0 for each in bounds)
        case exp.Cast() if node.to.is_type(*exp.DataType.TEXT_TYPES):
            return isinstance(node.this, exp.Null)
        case exp.Cast():
            return True
        case exp.DPipe() | exp.Concat() | exp.ConcatWs():
            return all(_is_spelt_alike(part.unnest(), kinds) for part in node.iter_expressions())
    return isinstance(node, _ALIKE)


def _is_spelt_alike(node: exp.Expr, kinds: Kinds) -> bool:
    """As text. ClickHouse writes true as 1, and 3.0 as 3."""
    return not isinstance(node, exp.Predicate) and kind_of(node, kinds) in ("", "VARCHAR", "BIGINT", "INTEGER")
