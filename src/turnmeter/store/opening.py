"""Opens a record and its cache, beside writers and other readers, whatever state either is in."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import duckdb
from xxhash import xxh3_64_hexdigest

from turnmeter.errors import TurnmeterError
from turnmeter.locks import locked
from turnmeter.segments import create_directory, segment_directory
from turnmeter.store import damage, packing, parts, schema
from turnmeter.store.cache import files
from turnmeter.store.cache.build import Cache
from turnmeter.store.cache.files import Files
from turnmeter.store.damage import Damaged
from turnmeter.store.engine import Engine, is_whole
from turnmeter.store.local import LocalRecord
from turnmeter.store.ownership import make_directory
from turnmeter.store.record import Record

FAULTS = (duckdb.Error, OSError, UnicodeError)  # what a damaged file or a full disk may raise
_REFUSALS = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)))


def cache_folder(root: Path, place: str | None = None) -> Path:
    """For the directory's own events, or for those of a ClickHouse database."""
    return root / (f"cache-{xxh3_64_hexdigest(place.encode())}" if place else "cache")


@contextmanager
def open_local(engine: Engine, root: Path, may_write: bool) -> Iterator[tuple[Cache, list[Damaged]]]:
    folder, may_write = cache_folder(root), may_write and os.access(segment_directory(root), os.W_OK)
    with _sweeping(root, folder, may_write), ExitStack() as reading:
        damaged: list[Damaged] = []

        def attempt(folder: Path, writing: bool) -> Cache:
            reading.close()
            if writing:
                packing.pack_if_possible(engine, root)
            engine.keep_row_order(False)
            reading.enter_context(locked(root, shared=True, wait=True))
            return _build(engine, folder, writing, lambda: LocalRecord(engine, root, [each.path for each in damaged]))

        try:
            cache = attempt(folder, may_write)
        except FAULTS as error:
            if not (refused := any(sign in str(error) for sign in _REFUSALS)):
                damaged = _set_damage_aside(engine, root, may_write)
            try:
                cache = attempt(folder, may_write and not refused)
            except FAULTS:  # the damage is in a cache that may not be written, or the disk is full as well
                cache = attempt(engine.scratch / "unshared", False)
        with _mending(folder):
            yield cache, [*damage.already_set_aside(root), *damaged]


@contextmanager
def open_remote(engine: Engine, root: Path, url: str) -> Iterator[tuple[Cache, list[Damaged]]]:
    from turnmeter.store.clickhouse.reading import ShippedRecord, open_server

    with open_server(url, engine) as server:
        with suppress(OSError):
            create_directory(root)
        folder, may_write = cache_folder(root, server.address.name), os.access(root, os.W_OK)
        with (
            _sweeping(root, folder, may_write),
            locked(root, shared=True, wait=True),
            files.notes(engine, folder) as translations,
        ):
            record = partial(ShippedRecord, engine, server, translations)
            try:
                cache = _build(engine, folder, may_write, record)
            except FAULTS:
                files.discard(folder)
                cache = _build(engine, engine.scratch / "unshared", False, record)
            with _mending(folder):
                yield cache, []


def pack(engine: Engine, root: Path) -> None:
    """For a command that goes on to work on the parts themselves, and so must not meet one that was cut short."""
    with locked(root, shared=True, wait=True):
        whole = all(is_whole(part.path) for tag in schema.TYPES for part in parts.live(root, tag))
    if not whole:
        _set_damage_aside(engine, root, may_write=True)
    packing.pack_if_possible(engine, root)


def _build(engine: Engine, folder: Path, may_write: bool, record: Callable[[], Record]) -> Cache:
    """One process builds at a time. It looks at the record only then, so the cache never goes back in time."""
    with suppress(OSError):
        if may_write:
            make_directory(folder)
    if not (may_write and os.access(folder, os.W_OK)):
        return Cache(record(), Files(engine, folder, writable=False))
    with locked(folder, wait=True) as held:
        return Cache(record(), Files(engine, folder, writable=held))


def _set_damage_aside(engine: Engine, root: Path, may_write: bool) -> list[Damaged]:
    """Gives the damaged parts that could not be moved. If no part is damaged, the cache may be."""
    known = files.load(cache_folder(root)).sources
    counts = {version.partition("@")[0]: counted.events for version, counted in known.items()}
    with locked(root, shared=True, wait=True):
        found = [Damaged(path, counts.get(parts.name(path))) for path in damage.find(engine, root)]
    if may_write and not found:
        files.discard(cache_folder(root))
    if may_write and found:
        with suppress(OSError), packing.packing_lock(root) as held:
            for each in found if held else ():
                damage.set_aside(root, each)
            return [] if held else found
    return found


@contextmanager
def _mending(folder: Path) -> Iterator[None]:
    """A file can rot without a change of size or time. With no manifest, the next reading reads all and finds it."""
    try:
        yield
    except duckdb.Error as error:
        if not any(sign in str(error) for sign in (str(folder.parent), "TProtocolException", "Decompression")):
            raise
        files.discard(folder)
        raise TurnmeterError(f"A file could not be read. Run the command again, to read around it. {error}") from error


@contextmanager
def _sweeping(root: Path, folder: Path, may_write: bool) -> Iterator[None]:
    try:
        yield
    finally:
        with locked(root) as alone:
            if alone and may_write:
                files.sweep(folder)
