"""A turn's own budgets, as text for its link. Wide ones stay out, so a forged link cannot spend for a tenant."""

from base64 import urlsafe_b64decode, urlsafe_b64encode

from msgspec import json

from turnmeter.budgets import Budget
from turnmeter.recorder.budgets.enforcer import Carried
from turnmeter.recorder.process import warn_once

_MAX_CHARS = 4096


def pack(carried: Carried) -> str:
    own = [(budget, turn_id) for budget, turn_id in carried if turn_id]
    return urlsafe_b64encode(json.encode(own)).decode().rstrip("=") if own else ""


def unpack(text: str) -> Carried:
    try:
        carried = json.decode(urlsafe_b64decode(text[:_MAX_CHARS] + "=="), type=list[tuple[Budget, str]])
    except ValueError:
        warn_once("link_damaged", "a link was damaged, so its turn is joined without its budgets")
        return []
    return [(budget, turn_id) for budget, turn_id in carried if budget.per == "turn" and turn_id]
