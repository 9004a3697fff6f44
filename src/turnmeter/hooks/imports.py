"""Calls back when a module has been imported."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    def __init__(self, on_import: Callable[[ModuleType, str], None]) -> None:
        self._on_import = on_import
        self._watched: dict[str, str] = {}
        self._finding: set[str] = set()

    @property
    def watching(self) -> bool:
        return bool(self._watched)

    def watch(self, modules: dict[str, str]) -> None:
        """Each module comes with a value to call back with. Those already imported are told at once."""
        if modules.keys() <= self._watched.keys():
            return
        self._watched.update(modules)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        for name in modules:
            if module := sys.modules.get(name):
                self._imported(name, module)

    def stop(self) -> None:
        self._watched.clear()
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._watched or name in self._finding:  # another watcher may ask us in turn
            return None
        self._finding.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, lambda module: self._imported(name, module))  # type: ignore[assignment]
        return spec

    def _imported(self, name: str, module: ModuleType) -> None:
        if name in self._watched:
            self._on_import(module, self._watched[name])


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
