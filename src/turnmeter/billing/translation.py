"""A function of `billing.rules` as an expression in DuckDB's SQL."""

import ast
import inspect
from collections.abc import Callable
from functools import cache

from turnmeter.billing import rules

_FUNCTIONS = {"min": "least({})", "max": "greatest({})", "ceil": "ceil({})", "float": "CAST({} AS DOUBLE)"}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.And: "AND", ast.Or: "OR"}
# In Python a comparison with None is false, and never unknown.
_COMPARISONS = {
    ast.Is: "({} IS {})",
    ast.IsNot: "({} IS NOT {})",
    ast.Lt: "({} < {})",
    ast.Gt: "({} > {})",
    ast.Eq: "coalesce({} = {}, false)",
    ast.NotEq: "coalesce({} <> {}, true)",
    ast.In: "coalesce(list_contains({1}, {0}), false)",
}


def translate(rule: Callable[..., object], *arguments: str) -> str:
    """Each argument is SQL: an expression, or the name of a table or struct whose columns are the attributes."""
    definition = _definitions()[rule.__name__]
    parameters = [parameter.arg for parameter in definition.args.args]
    return _body(definition.body, dict(zip(parameters, arguments, strict=True)))


def literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, str):
        return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
    if isinstance(value, float):
        return repr(value) if "e" in repr(value) else f"{value!r}e0"  # without an exponent it would be a DECIMAL
    return "NULL" if value is None else str(value).lower()


@cache
def _definitions() -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in ast.parse(inspect.getsource(rules)).body if isinstance(node, ast.FunctionDef)}


def _body(statements: list[ast.stmt], names: dict[str, str]) -> str:
    match statements:
        case [ast.Expr(ast.Constant()), *rest]:  # the docstring
            return _body(rest, names)
        case [ast.Assign([ast.Name(name)], value), *rest]:
            return _body(rest, names | {name: _expression(value, names)})
        case [ast.If(test, body, []), *rest]:
            return f"CASE WHEN {_expression(test, names)} THEN {_body(body, names)} ELSE {_body(rest, names)} END"
        case [ast.Return(ast.expr() as value)]:
            return _expression(value, names)
    raise NotImplementedError(ast.unparse(statements[0]))


def _expression(node: ast.expr, names: dict[str, str]) -> str:
    def sql(inner: ast.expr) -> str:
        return _expression(inner, names)

    match node:
        case ast.Constant(value):
            return literal(value)
        case ast.Name(name):
            return names.get(name) or literal(getattr(rules, name))
        case ast.Attribute(holder, name):
            return f"{sql(holder)}.{name}"
        case ast.BoolOp(ast.Or(), [value, ast.Constant(int() | float() as default)]):
            return f"coalesce({sql(value)}, {literal(float(default))})"
        case ast.BoolOp(ast.And(), [*values, ast.Attribute() as flag]):  # which is NULL where a join found no row
            return f"({' AND '.join(map(sql, values))} AND coalesce({sql(flag)}, false))"
        case ast.BoolOp(operator, values):
            return "(" + f" {_OPERATORS[type(operator)]} ".join(map(sql, values)) + ")"
        case ast.BinOp(left, operator, right):
            return f"({sql(left)} {_OPERATORS[type(operator)]} {sql(right)})"
        case ast.UnaryOp(ast.Not(), operand):
            return f"(NOT {sql(operand)})"
        case ast.Compare(left, [comparison], [right]):
            return _COMPARISONS[type(comparison)].format(sql(left), sql(right))
        case ast.IfExp(test, then, otherwise):
            return f"CASE WHEN {sql(test)} THEN {sql(then)} ELSE {sql(otherwise)} END"
        case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
            return _FUNCTIONS[name].format(", ".join(map(sql, arguments)))
        case ast.Call(ast.Name(name), arguments):
            return translate(getattr(rules, name), *map(sql, arguments))
    raise NotImplementedError(ast.unparse(node))
