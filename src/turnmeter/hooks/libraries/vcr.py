"""vcrpy, which sends real requests through the methods that it saved when it was imported, perhaps before our hooks."""

import sys
from functools import partial
from inspect import isfunction
from types import ModuleType

from turnmeter.hooks.patches import undo
from turnmeter.recorder.libraries import Library


def _hook(module: ModuleType) -> None:
    for name, saved in list(vars(module).items()):
        if isfunction(saved):
            owner = getattr(sys.modules[saved.__module__], saved.__qualname__.partition(".")[0], None)
            if getattr(hooked := getattr(owner, saved.__name__, None), "__wrapped__", None) is saved:
                setattr(module, name, hooked)
                undo.append(partial(setattr, module, name, saved))


LIBRARY = Library(tried="10.0", hooks={"vcr.patch": _hook})
