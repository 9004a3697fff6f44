"""Compares two versions of a tool's parameters, at any depth."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from msgspec.json import encode

from turnmeter.catalog.documents import Json, canonical
from turnmeter.catalog.gates.alternatives import Alternatives, accepts, required, type_of, values
from turnmeter.catalog.schema import without

Difference = tuple[str, str, str]  # rule, path, detail

_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_CONDITIONS = ("pattern", "format", "multipleOf", "uniqueItems", "not", "if", "dependentRequired")
_EXCLUSIVE = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_SUBSCHEMAS = {"items": "[]", "contains": "[]", "propertyNames": ".<name>", "then": "", "else": ""}
_LIKENESS_DEPTH = 3


def differences(old: Json, new: Json) -> list[Difference]:
    """A definition that is used in several places is reported at the shallowest one."""
    return list(dict.fromkeys(_Comparison(old, new).run()))


class _Comparison:
    def __init__(self, old: Json, new: Json) -> None:
        self._old, self._new = Alternatives(old), Alternatives(new)
        self._pending: deque[tuple[str, Any, Any]] = deque([("", old, new)])
        # Without references, what is written alike means the same.
        self._self_contained = b'"$ref"' not in encode(old)
        self._compared: set[tuple[int, int]] = set()
        self._traits: dict[tuple[int, int], frozenset[str]] = {}

    def run(self) -> Iterator[Difference]:
        while self._pending:
            path, old, new = self._pending.popleft()
            if self._self_contained and old == new:
                continue
            before, after = self._old.of(old), self._new.of(new)
            self._old.spend(1 + len(before) + len(after) + len(path) // 100)
            for rule, place, detail in self._unions(path, before, after):
                yield rule, place.removeprefix("."), detail

    def _unions(self, path: str, before: list[Json], after: list[Json]) -> Iterator[Difference]:
        old_values, new_values = ({k: v for o in side for k, v in values(o).items()} for side in (before, after))
        self._old.spend(len(old_values) + len(new_values))
        by_type: dict[str | None, list[Json]] = defaultdict(list)
        for option in after:
            by_type[option.get("type")].append(option)
        open_types = {option.get("type") for option in after if "enum" not in option}
        listed_types = set(map(type_of, new_values.values()))
        for text, value in old_values.items():
            if text not in new_values:
                opened = type_of(value) not in listed_types and any(_admits(option, value) for option in after)
                # Beside another branch that was open all along, a lost value is still one the model no longer sees.
                opened = opened and not any("enum" not in o and accepts(o.get("type"), type_of(value)) for o in before)
                yield ("enum-opened", path, "") if opened else ("enum-value-removed", path, text)
        if old_values:
            yield from (("enum-value-added", path, text) for text in new_values if text not in old_values)
        rank: dict[str | None, int] = defaultdict(int)
        for option in before:
            kind = option.get("type")
            if "enum" in option:
                continue
            fitting = [by_type.get(other, []) for other in (kind, "number" if kind == "integer" else kind, None)]
            candidates = next(filter(None, ([o for o in options if "enum" not in o] for options in fitting)), None)
            if candidates:
                yield from self._options(path, option, self._closest(option, candidates, rank[kind]))
                rank[kind] += 1
            else:
                yield "type-narrowed", path, f"{_types(before)} -> {_types(after)}"
        old_types = {option.get("type") for option in before}
        if any(not any(accepts(old, kind) for old in old_types) for kind in open_types) and all(
            any(accepts(kind, old) for kind in by_type) for old in old_types
        ):
            yield "type-widened", path, f"{_types(before)} -> {_types(after)}"

    def _closest(self, option: Json, candidates: list[Json], rank: int) -> Json:
        """The branch that an old one has become: the most alike and, among equals, the one in the same place."""
        if len(candidates) == 1:
            return candidates[0]
        ours = self._traits_of(self._old, option, _LIKENESS_DEPTH)
        if rank < len(candidates) and option == candidates[rank]:
            return candidates[rank]

        def likeness(place: int) -> tuple[float, bool, int]:
            theirs = self._traits_of(self._new, candidates[place], _LIKENESS_DEPTH)
            self._old.spend(1 + (len(ours) + len(theirs)) // 50)
            return len(ours & theirs) / len(ours | theirs), option == candidates[place], -abs(place - rank)

        tagged = [
            place
            for place, other in enumerate(candidates)
            if self._tags(self._new, other) & self._tags(self._old, option)
        ]
        return candidates[max(tagged or range(len(candidates)), key=likeness)]

    def _tags(self, side: Alternatives, option: Json) -> frozenset[str]:
        """The properties with one fixed value, which tell the branches of a union apart."""
        if (id(option), -1) not in self._traits:
            fixed = ((name, side.of(child)) for name, child in (option.get("properties") or {}).items())
            tags = (
                f"{name}={found[0]['enum']}" for name, found in fixed if found and len(found[0].get("enum", ())) == 1
            )
            self._traits[id(option), -1] = frozenset(tags)
        return self._traits[id(option), -1]

    def _traits_of(self, side: Alternatives, option: Json, depth: int) -> frozenset[str]:
        if (id(option), depth) not in self._traits:
            limits = (f"{key}={option[key]}" for key in (*_FLOORS, *_CEILINGS, "pattern", "format") if key in option)
            traits = {f":{option.get('type')}", *values(option), *limits, *(f"!{name}" for name in required(option))}
            below = {"[]": option.get("items"), **(option.get("properties") or {})} if depth else {}
            for name, child in below.items():
                for inner in side.of(child) if child is not None else ():
                    side.spend(len(found := self._traits_of(side, inner, depth - 1)))
                    traits.update(f"{name}.{trait}" for trait in found)
            self._traits[id(option), depth] = frozenset(traits)
        return self._traits[id(option), depth]

    def _options(self, path: str, old: Json, new: Json) -> Iterator[Difference]:
        if (id(old), id(new)) in self._compared:
            return
        self._compared.add((id(old), id(new)))
        yield from _limits(path, old, new)
        if (old.get("type") in ("object", None) and new.get("type") in ("object", None)) or old.get("properties"):
            yield from self._objects(path, old, new)
        if old.get("type") in ("array", None):
            olds, news = _positions(old), _positions(new)
            for place in range(max(len(olds), len(news))):
                if place < len(olds) and place >= len(news):
                    yield "parameter-removed", f"{path}[{place}]", ""
                else:
                    self._pending.append((f"{path}[{place}]", olds[place] if place < len(olds) else True, news[place]))
        for key, step in _SUBSCHEMAS.items():
            if (key in old or key in new) and old.get("type") in ("array", "object", None):
                self._pending.append((path + step, old.get(key), new.get(key)))

    def _objects(self, path: str, old: Json, new: Json) -> Iterator[Difference]:
        for key in ("properties", "patternProperties", "dependentSchemas"):
            before, after = old.get(key) or {}, new.get(key) or {}
            for name, child in before.items():
                if name in after:
                    self._pending.append((f"{path}.{name}", child, after[name]))
                else:
                    yield "parameter-removed", f"{path}.{name}", ""
        was, now = set(required(old)), set(required(new))
        before, after = old.get("properties") or {}, new.get("properties") or {}
        for name in dict.fromkeys([*after, *required(new)]):
            if name in now and name not in was:
                yield "parameter-now-required", f"{path}.{name}", ""
            elif name not in before and name in after:
                yield "parameter-added", f"{path}.{name}", ""
            elif name in was and name not in now:
                yield "parameter-now-optional", f"{path}.{name}", ""
        # Closing an object that declares its properties, as strict mode asks, takes nothing that the model was shown.
        others = old.get("additionalProperties"), new.get("additionalProperties")
        if isinstance(others[0], dict) or (path and not before):
            self._pending.append((f"{path}.*", *others))


def _positions(option: Json) -> list[Any]:
    items = option.get("prefixItems") or option.get("items")
    return items if isinstance(items, list) else []


def _limits(path: str, old: Json, new: Json) -> Iterator[Difference]:
    for key, now in new.items():
        was = old.get(key, old.get(_EXCLUSIVE.get(key, key)))
        if key in _FLOORS or key in _CEILINGS:
            floor = 0 if key in _FLOORS[2:] else float("-inf")
            limit, previous = _number(now), _number(was)
            if limit is None:
                continue
            narrowed = (
                limit > (floor if previous is None else previous)
                if key in _FLOORS
                else previous is None or limit < previous
            )
        else:
            narrowed = (
                key in _CONDITIONS
                and bool(now)
                and without(now, "description", "title") != without(was, "description", "title")
            )
        if narrowed:
            yield "limit-narrowed", path, f"{key} {'none' if was is None else canonical(was)} -> {canonical(now)}"


def _admits(option: Json, value: Any) -> bool:
    """Whether an open alternative takes this value, by its type and its bounds."""
    if "enum" in option or not accepts(option.get("type"), type_of(value)):
        return False
    size, keys = (len(value), ("minLength", "maxLength")) if isinstance(value, str) else (value, tuple(_EXCLUSIVE))
    low, high, above, below = (_number(option.get(key)) for key in (*keys, *_EXCLUSIVE.values()))
    return not isinstance(size, int | float) or (
        (low is None or low <= size)
        and (high is None or size <= high)
        and (above is None or above < size)
        and (below is None or size < below)
    )


def _number(value: Any) -> float | None:
    """Gemini writes its numbers as text."""
    try:
        return value if isinstance(value, int | float) else float(value)
    except (TypeError, ValueError):
        return None


def _types(options: list[Json]) -> str:
    return " | ".join(dict.fromkeys("enum" if "enum" in o else o.get("type") or "any" for o in options)) or "nothing"
