"""Expressions that ClickHouse would read differently from DuckDB, and what to say in their place.

Numbers are all Float64 there (see `tables`), labels are JSON, and a record is a tuple that says whether it is present.
"""

import re
from collections.abc import Mapping

from sqlglot import exp
from sqlglot.errors import UnsupportedError

from turnmeter.store.clickhouse.tables import PRESENT
from turnmeter.store.clickhouse.templates import LARGEST_INTEGER

Kinds = Mapping[str, str]  # DuckDB's type for each column

_COUNTS = (exp.Count, exp.CountIf, exp.RowNumber, exp.Rank, exp.DenseRank)


def verbatim(sql: str) -> exp.Expr:
    return exp.Var(this=sql)


def text(value: str) -> exp.Expr:
    """Every byte that could mean something to a parser on the way is written in hex."""
    escaped = re.sub(rb"[^\w ]", lambda found: b"\\x%02X" % found[0][0], value.encode())
    return verbatim(f"'{escaped.decode()}'")


def call(name: str, *arguments: exp.Expr | float) -> exp.Expr:
    values = [each if isinstance(each, exp.Expr) else verbatim(repr(each)) for each in arguments]
    return exp.Anonymous(this=name, expressions=values)


def rewritten(node: exp.Expr, kinds: Kinds) -> exp.Expr:
    """The node, or what takes its place. Its children have been rewritten."""
    this = node.this
    match node:
        case exp.Literal(is_string=True) if node.arg_key != "format" and not isinstance(node.parent, exp.Interval):
            return text(this)
        case exp.Literal(is_int=True) if int(this) > LARGEST_INTEGER and not isinstance(node.parent, exp.Limit):
            return verbatim(f"{this}.0")
        case exp.Dot():
            return call("tupleElement", this, text(node.name))
        case exp.Bracket():
            return _element(this, node.expressions[0], kinds)
        case exp.Is(expression=exp.Null()) if re.fullmatch(r"STRUCT\(.*\)", kind_of(this, kinds)):
            present = call("ifNull", call("tupleElement", this, text(PRESENT)), 0)  # NULL after an outer join
            return present if node.args.get("negate") else call("not", present)
        case exp.Cast():
            return _cast(node)
        case exp.Round():
            return _round(this, node.args.get("decimals") or verbatim("0"))
        case exp.Length():
            return call("toFloat64", call("length" if kind_of(this, kinds).endswith("[]") else "lengthUTF8", this))
        case exp.Lower():
            return call("lowerUTF8", this)
        case exp.Substring():
            return call("substringUTF8", this, node.args["start"], node.args["length"])
        case exp.ConcatWs():
            separator, *parts = node.expressions
            return call("arrayStringConcat", call("array", *(call("toString", part) for part in parts)), separator)
        case exp.Escape():  # ClickHouse's is always a backslash
            if node.expression != text("\\"):
                raise UnsupportedError("ESCAPE takes only a backslash")
            return exp.Paren(this=this)
        case exp.Like() | exp.ILike() if not isinstance(node.parent, exp.Escape):
            node.set("expression", call("replaceAll", node.expression, text("\\"), text("\\\\")))
        case exp.Anonymous() if this.lower() == "hash":
            return call("cityHash64", *(call("ifNull", each, text("\0")) for each in node.expressions))
        case exp.Anonymous() if this.lower() == "md5_number_lower":
            return call("reinterpretAsUInt64", call("substring", call("MD5", *node.expressions), 9, 8))
        case exp.BitwiseRightShift():
            return call("toFloat64", call("bitShiftRight", this, node.expression))
        case exp.MapKeys():
            return call("JSONExtractKeys", call("ifNull", this, text("{}")))
        case exp.Concat():
            return call("concat", *(call("ifNull", each, text("")) for each in node.expressions))
        case exp.Explode():
            return call("arrayJoin", this)
        case exp.ArrayAppend():
            return call("arrayPushBack", this, node.expression)
        case exp.ArrayPrepend():
            return call("arrayPushFront", this, node.expression)
        case exp.UnixToTime() if node.args.get("scale") == exp.UnixToTime.MICROS:
            return call("fromUnixTimestamp64Micro", call("toInt64", this), text("UTC"))
        case exp.TimeToUnix():
            return call("divide", call("toUnixTimestamp64Micro", this), 1e6)
        case exp.TimeToStr():
            return call("formatDateTime", this, text(node.args["format"].name.replace("%M", "%i")))
        case exp.Join(kind="ANTI" | "SEMI"):
            node.set("side", "LEFT")
        case exp.AggFunc() | exp.RowNumber() | exp.Window() | exp.Filter():
            return _aggregate(node, kinds)
    return node


def _aggregate(node: exp.Expr, kinds: Kinds) -> exp.Expr:
    this, counted = node.this, node
    while isinstance(counted, exp.Window | exp.Filter):
        counted = counted.this
    if isinstance(counted, _COUNTS):
        wrapped = isinstance(node.parent, exp.Window | exp.Filter) and node.arg_key == "this"
        return node if wrapped else call("toFloat64", node)
    if isinstance(node, exp.AggFunc) and this and not isinstance(this, exp.Distinct | exp.Order):
        # Over no rows, ClickHouse gives zero unless the values could have been NULL.
        this = call("toFloat64", this) if isinstance(node, exp.Sum) else this
        node.set("this", this := this if _is_nested(this, kinds) else call("toNullable", this))
    match node:
        case exp.LogicalOr():
            return call("max", this)
        case exp.LogicalAnd():
            return call("min", this)
        case exp.Variance():
            return call("ifNotFinite", call("varSampStable", this), exp.Null())
        case exp.PercentileDisc():
            return _percentile(this, node.expression)
        case exp.PercentileCont():
            return call(f"quantileExactInclusive({node.expression.sql()})", this)
        case exp.Median():
            return call("quantileExactInclusive(0.5)", this)
        case exp.GroupConcat():
            return _joined(this, node.args.get("separator") or text(","))
    return node


def _percentile(value: exp.Expr, level: exp.Expr) -> exp.Expr:
    """Between two values DuckDB takes the lower and ClickHouse the higher, so count from the other end."""
    if isinstance(level, exp.Array):
        return call("array", *(_percentile(value.copy(), each) for each in level.expressions))
    mirrored = min(1 - float(level.name) + 1e-12, 1)
    return call("minus", 0, call(f"quantileExact({mirrored})", call("minus", 0, value)))


def _joined(value: exp.Expr, separator: exp.Expr) -> exp.Expr:
    if isinstance(value, exp.Order):
        if [(each.this, bool(each.args.get("desc"))) for each in value.expressions] != [(value.this, False)]:
            raise UnsupportedError("string_agg can be ordered only by its own value")
        value = value.this
    return call("arrayStringConcat", call("arraySort", call("groupArray", value)), separator)


def _round(value: exp.Expr, digits: exp.Expr) -> exp.Expr:
    """Halves go away from zero, where ClickHouse would take them to the even neighbour."""
    scale = 10.0 ** int(digits.sql())
    size = call("floor", call("plus", call("multiply", call("abs", value), scale), 0.5))
    return call("divide", call("multiply", call("sign", value.copy()), size), scale)


def _cast(node: exp.Cast) -> exp.Expr:
    if not node.to.is_type(*exp.DataType.NUMERIC_TYPES):
        return node
    number = call("CAST", node.this, text("Nullable(Float64)"))
    return call("round", number) if node.to.is_type(*exp.DataType.INTEGER_TYPES) else number


def _element(holder: exp.Expr, key: exp.Expr, kinds: Kinds) -> exp.Expr:
    if isinstance(key, exp.Slice):
        if key.this or not isinstance(key.expression, exp.Neg) or int(key.expression.sql()) == -1:
            raise UnsupportedError("the only slice of a list is [:-N]")
        return call("arraySlice", holder, 1, int(key.expression.sql()) + 1)
    if kind_of(holder, kinds).startswith("MAP"):
        return call("JSONExtract", holder, key, text("Nullable(String)"))
    return call("arrayElement", holder, key)


def _is_nested(node: exp.Expr, kinds: Kinds) -> bool:
    return kind_of(node, kinds).startswith("STRUCT") or kind_of(node, kinds).endswith("[]")


def kind_of(node: exp.Expr, kinds: Kinds) -> str:
    return kinds.get(node.name, "") if isinstance(node, exp.Column) else ""
