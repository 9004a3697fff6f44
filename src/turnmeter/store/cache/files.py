"""The cache on disk: files that never change, and a manifest that names those in use.

The manifest is replaced in one rename, after the files that it names are written, so any step may be the last. Files
that it no longer names are deleted only while no one reads the data directory.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import duckdb
import msgspec
from msgspec import Struct
from xxhash import xxh3_64

from turnmeter.locks import LOCK_FILE
from turnmeter.store.cache.slices import Slice, are
from turnmeter.store.engine import PARQUET, Engine, is_whole, parquet
from turnmeter.store.ownership import give_to_owner, make_directory
from turnmeter.store.sql import literal

_MANIFEST, _NOTES = "manifest", "notes"
_DECIDING_PACKAGES = ("store", "billing", "prices", "events")


class Counted(Struct, array_like=True):
    """What a census found in a source."""

    tag: str
    events: int
    first_minute: int
    last_minute: int
    has_spans: bool
    has_proxied: bool
    logged: int = 0  # how many of its calls came from agents' own logs


class Manifest(Struct):
    code: str
    sources: dict[str, Counted] = {}
    slices: list[Slice] = []
    last_id: int = 0
    stamps: dict[str, tuple[int, int]] = {}  # each file's size and time, to notice damage
    sums: dict[str, list[str]] = {}  # each table's sums of integers, which Parquet can only hold as floats
    prices: str = ""
    models: dict[str, str] = {}  # a digest of each one's rates
    queries: dict[str, str] = {}  # what `billing` gave for them


class Files:
    """Where the folder may not be written, new files go to scratch and last for one reading."""

    def __init__(self, engine: Engine, folder: Path, writable: bool) -> None:
        self._engine = engine
        self._folder = folder
        self._target = folder if writable else engine.scratch / "cache"
        self._writable = writable
        self._written: dict[str, Path] = {}
        self.manifest = load(folder)
        if not all(_stamp(folder / name) == stamp for name, stamp in self.manifest.stamps.items()):
            self.manifest = Manifest(_code())

    def path(self, name: str) -> Path:
        return self._written.get(name) or self._folder / name

    def has(self, name: str) -> bool:
        """A file that was written after its manifest has no stamp, and its own ends must do."""
        return name in self.manifest.stamps or is_whole(self.path(name))

    def rows(self, table: str, some: list[Slice], bundled: bool = False) -> str:
        """A query for what a table holds of some slices."""
        owners = dict.fromkeys((bundled and each.bundle) or each.batch for each in some or self.manifest.slices[:1])
        files = parquet([self.path(f"{owner}.{table}") for owner in owners])
        sums = ", ".join(f"CAST({name} AS HUGEINT) AS {name}" for name in self.manifest.sums[table])
        return f"SELECT * {sums and f'REPLACE ({sums})'} FROM {files} WHERE {are(some)}"

    def write(self, name: str, content: bytes) -> None:
        with self._writing(name) as draft:
            draft.write_bytes(content)

    def write_rows(self, name: str, select: str) -> None:
        with self._writing(name) as draft:
            self._engine.execute(f"COPY ({select}) TO {literal(str(draft))} ({PARQUET}, COMPRESSION_LEVEL 1)")

    def save(self) -> None:
        """Needs the lock on the folder."""
        if self._writable:
            manifest, owners = self.manifest, _owners(self.manifest)
            stamps = manifest.stamps | {name: _stamp(path) for name, path in self._written.items()}
            manifest.stamps = {name: stamp for name, stamp in stamps.items() if _owner(name) in owners}
            self.write(_MANIFEST, msgspec.msgpack.encode(manifest))

    @contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        make_directory(self._target)
        draft = self._target / f"draft.{os.urandom(6).hex()}"
        try:
            draft.touch(0o600, exist_ok=False)
            give_to_owner(draft)
            yield draft
            self._written[name] = draft.replace(self._target / name)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise


@contextmanager
def notes(engine: Engine, folder: Path) -> Iterator[dict[str, str]]:
    """Texts that are slow to make and depend on the code alone. Of two writers, the later wins."""
    found: dict[str, dict[str, str]] = {}
    with suppress(OSError, msgspec.DecodeError):
        found = msgspec.msgpack.decode((folder / _NOTES).read_bytes(), type=dict[str, dict[str, str]])
    before = set(texts := found.get(_code(), {}))
    yield texts
    if texts.keys() != before:
        with suppress(OSError):
            Files(engine, folder, writable=True).write(_NOTES, msgspec.msgpack.encode({_code(): texts}))


def sweep(folder: Path) -> None:
    """Delete what is no longer in use. Needs the data directory to itself."""
    used = _owners(load(folder))
    with suppress(OSError):
        for name in os.listdir(folder):
            if _owner(name) not in used and name not in (_MANIFEST, _NOTES, LOCK_FILE):
                (folder / name).unlink()


def discard(folder: Path) -> None:
    """The next reading starts afresh, and those under way keep their files."""
    with suppress(OSError):
        (folder / _MANIFEST).unlink()


def load(folder: Path) -> Manifest:
    with suppress(OSError, msgspec.DecodeError):
        manifest = msgspec.msgpack.decode((folder / _MANIFEST).read_bytes(), type=Manifest)
        if manifest.code == _code():
            return manifest
    return Manifest(_code())


def _owners(manifest: Manifest) -> set[str]:
    """Each file's name starts with the source, batch or bundle that it is about."""
    return {*manifest.sources, *(name for each in manifest.slices for name in (each.batch, each.bundle) if name)}


def _owner(name: str) -> str:
    return name.partition(".")[0]


def _stamp(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns


@cache
def _code() -> str:
    """A digest of all the code that decides what the cache holds."""
    digest, package = xxh3_64(duckdb.__version__.encode()), Path(__file__).parents[2]
    for name in _DECIDING_PACKAGES:
        for folder, folders, files in os.walk(package / name):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for file in sorted(files):
                with open(os.path.join(folder, file), "rb") as content:
                    digest.update(content.read())
    return digest.hexdigest()
