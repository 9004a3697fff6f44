"""Values as SQL text. A view cannot take bound parameters, so every value enters a query through `literal`."""

from collections.abc import Mapping
from string import Template

Value = str | int | float | bool | tuple["Value", ...] | None


def literal(value: Value) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value)) or 'NULL'})"
    if isinstance(value, str):
        return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
    return f"{value:.17e}" if isinstance(value, float) else str(value)


def bind(sql: str, params: Mapping[str, Value]) -> str:
    """Put each value in place of its `$name`."""
    return Template(sql).substitute({name: literal(value) for name, value in params.items()})
