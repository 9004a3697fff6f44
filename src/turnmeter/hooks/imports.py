"""Calls back when a module is imported."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def in_sandbox() -> bool:
    """Whether this thread has been given a table of modules of its own, as Temporal gives a workflow."""
    return type(sys.modules) is not dict and __name__ not in sys.modules


class ImportWatcher:
    def __init__(self) -> None:
        self._watched: dict[str, Callable[[ModuleType], None]] = {}
        self._packages: dict[str, Callable[[str], None] | None] = {}  # None once it has been called
        self._finding: set[str] = set()

    @property
    def watching(self) -> bool:
        return bool(self._packages)

    def watch(self, modules: Mapping[str, Callable[[ModuleType], None]]) -> None:
        """Call back after each module's import, or at once if it is imported already."""
        for name in self._add(modules, self._watched):
            if module := sys.modules.get(name):
                self._imported(name, module)

    def watch_packages(self, packages: Mapping[str, Callable[[str], None]]) -> None:
        """Call back before each package's import, in time to watch its modules."""
        for name in self._add(packages, self._packages):
            if name in sys.modules:
                self._before_import(name)

    def _add(self, callbacks: Mapping[str, Any], known: dict[str, Any]) -> list[str]:
        new = {name: callback for name, callback in callbacks.items() if name not in known}
        known.update(new)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        return list(new)

    def stop(self) -> None:
        self._watched.clear()
        self._packages.clear()
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not (name in self._watched or self._packages.get(name)) or name in self._finding:  # or we are asked in turn
            return None
        if in_sandbox():  # it gets a private copy of the module, and may reach no network
            return None
        self._finding.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._finding.discard(name)
        if spec:
            self._before_import(name)
        if spec and name in self._watched and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, lambda module: self._imported(name, module))  # type: ignore[assignment]
        return spec

    def _before_import(self, name: str) -> None:
        if callback := self._packages.get(name):
            self._packages[name] = None
            callback(name)

    def _imported(self, name: str, module: ModuleType) -> None:
        if name in self._watched:
            self._watched[name](module)


class _Loader:
    def __init__(self, loader: Any, then: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._then = then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._then(module)
