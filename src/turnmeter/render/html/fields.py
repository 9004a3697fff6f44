"""The filter's fields for labels: a menu for each key with few values, and text for the rest."""

from typing import NamedTuple

_LONGEST_MENU = 60


class LabelFields(NamedTuple):
    menus: dict[str, list[tuple[str, str]]]  # by key: each KEY=VALUE, and its value
    typed: list[str]  # those in use that no menu has
    offered: list[str]  # while typing
    groups: list[str]


def label_fields(known: dict[str, list[str]], in_use: list[str]) -> LabelFields:
    options = {key: [(f"{key}={value}", value) for value in sorted(values)] for key, values in known.items()}
    menus = {key: pairs for key, pairs in options.items() if len(pairs) <= _LONGEST_MENU}
    in_menus = {pair for pairs in menus.values() for pair, _ in pairs}
    offered = [pair for key, pairs in options.items() if key not in menus for pair, _ in pairs]
    return LabelFields(
        menus, [pair for pair in in_use if pair not in in_menus], offered, [f"label:{key}" for key in known]
    )
