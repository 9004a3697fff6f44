"""The ElevenLabs API: its base URL, its key and its paging."""

import os
from collections.abc import Iterator
from typing import Any

from turnmeter.catalog.documents import Json
from turnmeter.catalog.http import Api, key_from
from turnmeter.errors import TurnmeterError

MAX_PAGES = 10_000


class ElevenLabs(Api):
    """Reads `ELEVENLABS_API_KEY`, and `ELEVENLABS_BASE_URL` for a regional host."""

    def __init__(self) -> None:
        base_url = os.environ.get("ELEVENLABS_BASE_URL") or "https://api.elevenlabs.io"
        super().__init__(base_url, {"xi-api-key": key_from("ELEVENLABS_API_KEY")})

    def get(self, path: str, **query: Any) -> Json:
        return self.json("GET", path, params={name: value for name, value in query.items() if value is not None})

    def items(self, path: str, key: str, **query: Any) -> Iterator[Json]:
        """The items under `key`, from every page of a list."""
        cursor = None
        seen = set()
        for _ in range(MAX_PAGES):
            page = self.get(path, **query, page_size=100, cursor=cursor)
            if not isinstance(items := page.get(key), list) or not all(isinstance(item, dict) for item in items):
                raise TurnmeterError(f"{self.host} answered {path} with no list of {key}")
            yield from items
            if not page.get("has_more"):
                return
            if not (cursor := str(page.get("next_cursor") or "")) or cursor in seen:
                break
            seen.add(cursor)
        raise TurnmeterError(f"the pages of {path} at {self.host} do not come to an end")
