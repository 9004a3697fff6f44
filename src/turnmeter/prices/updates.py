"""genai-prices' data: the copy that it bundles, under a newer one that `turnmeter prices update` has saved."""

import json
import os
from datetime import UTC, datetime
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from turnmeter import segments
from turnmeter.errors import TurnmeterError

if TYPE_CHECKING:  # slow to import
    from genai_prices.data_snapshot import DataSnapshot

_MAX_BYTES = 64 * 2**20


class Data(NamedTuple):
    snapshot: "DataSnapshot"
    source: str


def saved_path() -> Path:
    return segments.data_directory() / "prices.json"


def stamp() -> tuple[str, Path, float | None]:
    return metadata.version("genai-prices"), *_saved()


def current() -> Data:
    return _load(*_saved())


def update(source: str | None) -> int:
    """Keep the list in a file or at a URL in place of the last one, if it can be read, and count its models."""
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    source = source or DEFAULT_UPDATE_URL
    is_url = source.lower().startswith(("http://", "https://"))
    name = source.partition("//")[2].partition("/")[0].rpartition("@")[2] if is_url else source  # a URL may hold a key
    try:
        document = _fetch(source) if is_url else _read(source)
        if not (models := sum(len(provider.models) for provider in _parse(document).providers)):
            raise ValueError("it lists no model")
        segments.create_directory(segments.data_directory())
        draft = saved_path().with_suffix(f".{os.getpid()}.tmp")
        draft.write_bytes(document)
        draft.replace(saved_path())
    except (OSError, ValueError) as error:
        raise TurnmeterError(f"The prices were not updated from {name}: {error}.") from None
    return models


def _fetch(url: str) -> bytes:
    import httpx2

    document = bytearray()
    try:
        with httpx2.stream("GET", url, timeout=30, follow_redirects=True) as response:
            if response.status_code != 200:
                raise ValueError(f"it answered {response.status_code}")
            for chunk in response.iter_bytes():
                document += chunk
                _check_size(len(document))
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ValueError(
            f"no answer ({type(error).__name__}). Download the list elsewhere, and name its file"
        ) from None
    return bytes(document)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        _check_size(len(document := file.read(_MAX_BYTES + 1)))
    return document


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise ValueError(f"it is over {_MAX_BYTES >> 20} MiB")


def _saved() -> tuple[Path, float | None]:
    path = saved_path()
    return path, os.path.getmtime(path) if os.path.isfile(path) else None


@lru_cache(maxsize=1)
def _load(path: Path, saved_at: float | None) -> Data:
    from genai_prices import __version__, data
    from genai_prices.data_snapshot import DataSnapshot

    if saved_at is None:
        installed = _day(os.path.getmtime(data.__file__))
        return Data(DataSnapshot(data.providers, False), f"genai-prices {__version__} (installed {installed})")
    try:
        newer = _parse(path.read_bytes())
    except (OSError, ValueError) as error:
        raise TurnmeterError(f"{path}: {error}. Delete it, or run `turnmeter prices update` again.") from None
    # What only the bundled copy has stays priced, as after an upgrade.
    providers = {provider.id: provider for provider in newer.providers}
    for bundled in data.providers:
        if (provider := providers.setdefault(bundled.id, bundled)) is not bundled:
            known = {model.id for model in provider.models}
            provider.models += [model for model in bundled.models if model.id not in known]
    return Data(DataSnapshot(list(providers.values()), True), f"genai-prices (updated {_day(saved_at)})")


def _parse(document: bytes) -> "DataSnapshot":
    """As genai_prices.UpdatePrices.fetch does, which can only fetch."""
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import _providers_from_raw
    from genai_prices.units import UnitRegistry

    try:
        found = json.loads(document)
        if isinstance(found, list):
            return DataSnapshot(_providers_from_raw(found), True)
        return DataSnapshot(_providers_from_raw(found["providers"], UnitRegistry(found["units"])), True)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise ValueError("it is not genai-prices' data, in a format that the installed version reads") from None


def _day(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()
