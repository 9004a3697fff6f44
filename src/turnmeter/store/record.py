"""The raw events at one moment, wherever they lie."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from turnmeter.store.scope import Scope


class Source(NamedTuple):
    """A file or table of events of one type."""

    version: str  # it changes whenever the events may have
    tag: str
    relation: str


class Record(Protocol):
    @property
    def place(self) -> str:
        """Its name, for a message."""

    @property
    def scope(self) -> Scope:
        """Where queries on the events run."""

    @property
    def sources(self) -> Sequence[Source]: ...

    @property
    def is_remote(self) -> bool:
        """Rows for single events then stay where they are, and the cache holds only sums and incidents."""

    def select(self, tag: str, sources: Sequence[Source]) -> str:
        """A query for the events in these sources, with every column of their type."""
