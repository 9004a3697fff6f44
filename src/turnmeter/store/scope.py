"""A namespace for tables and views. All SQL here is DuckDB's, wherever it then runs."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Self

from turnmeter.store.definitions import Definition
from turnmeter.store.engine import Engine, Result

_numbers = count()


class Scope:
    """Its names hide those of its parent. This one runs in DuckDB, and `clickhouse.reading` has the other."""

    is_parallel = True

    def __init__(self, engine: Engine, parent: Self | None = None) -> None:
        self.engine = engine
        self._path: tuple[str, ...] = (f"scope_{next(_numbers)}", *(parent._path if parent else ()))
        engine.execute(f"CREATE SCHEMA {self._path[0]}")

    def child(self) -> Self:
        return type(self)(self.engine, self)

    def define(self, name: str, select: str, materialised: bool = False) -> None:
        """Beside the events."""
        self.define_local(name, select, materialised)

    def define_all(self, definitions: Mapping[str, Definition]) -> None:
        self.run({name: (each.select, partial(self.define, name, *each)) for name, each in definitions.items()})

    def run(self, steps: Mapping[str, tuple[str, Callable[[], object]]], at_once: int = 8) -> None:
        """Each step has its SQL, and waits only for the earlier ones that it names.

        On a slice, DuckDB keeps no more than one core busy, so steps run side by side.
        """
        if not self.is_parallel or len(steps) < 2:
            for _, step in steps.values():
                step()
            return

        def after(needed: list[Future[object]], step: Callable[[], object]) -> object:
            for each in needed:
                each.result()
            return step()

        begun: dict[str, Future[object]] = {}
        pool = ThreadPoolExecutor(at_once)
        try:
            for name, (select, step) in steps.items():
                needed = [begun[word] for word in begun.keys() & re.findall(r"\w+", select)]
                begun[name] = pool.submit(after, needed, step)
            after(list(begun.values()), bool)
        finally:
            pool.shutdown(cancel_futures=True)

    def define_local(self, name: str, select: str, materialised: bool = False) -> None:
        """In this process, over files and other names that are local."""
        self.engine.look_in(*self._path)
        self.engine.execute(
            f"CREATE TABLE {name} AS {select}"
            if materialised
            else f"CREATE VIEW {name} WITH (DEFER_BINDING) AS {select}"
        )

    def fetch(self, sql: str, limit: int | None = None) -> Result:
        return self.engine.fetch(self.local(sql), limit)

    def local(self, select: str) -> str:
        """A query that gives the same rows in this process's DuckDB, if it is run next."""
        self.engine.look_in(*self._path)
        return select

    def copy(self, select: str) -> str:
        """The name of a local table with these rows, which every scope can read."""
        table = f"main.rows_{next(_numbers)}"
        self.engine.execute(f"CREATE TABLE {table} AS {self.local(select)}")
        return table

    def drop(self) -> None:
        self.engine.look_in("main")
        self.engine.execute(f"DROP SCHEMA {self._path[0]} CASCADE")
