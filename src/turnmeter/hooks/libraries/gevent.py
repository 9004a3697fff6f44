"""gevent. A greenlet starts with an empty context, so ours is carried into it."""

from functools import partial
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import tolerant, undo
from turnmeter.hooks.workers import Bound, has_work_to_carry
from turnmeter.recorder.context import LINGER_SECONDS, current_scope
from turnmeter.recorder.libraries import Library


def _carry(greenlet: Any) -> None:
    if has_work_to_carry(scope := current_scope()):
        greenlet._run = Bound(greenlet._run, scope, LINGER_SECONDS)


def _hook(gevent: ModuleType) -> None:
    carry = tolerant(_carry, "gevent")
    gevent.Greenlet.add_spawn_callback(carry)
    undo.append(partial(gevent.Greenlet.remove_spawn_callback, carry))


LIBRARY = Library(tried="26.9", hooks={"gevent": _hook})
