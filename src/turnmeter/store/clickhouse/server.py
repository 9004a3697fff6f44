"""One session with ClickHouse. Whatever goes wrong in it is a TurnmeterError that holds no password."""

import json
import logging
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from urllib3.exceptions import HTTPError

from turnmeter.errors import TurnmeterError
from turnmeter.store.clickhouse.address import Address

OLDEST_VERSION = "26.1"

_LONGEST_ERROR = 500  # the server repeats the whole query

# It logs the failures that it then raises.
logging.getLogger("clickhouse_connect").addHandler(logging.NullHandler())


class ServerError(TurnmeterError):
    """ClickHouse could not be reached, or refused."""


class Server:
    def __init__(self, address: Address, client: Client) -> None:
        self.address = address
        self._client = client
        self._temporary: list[str] = []
        self._numbers = count()

    def table(self, name: str) -> str:
        return f'"{self.address.database}"."{name}"'

    def execute(self, sql: str) -> None:
        with _explained(self.address):
            self._client.raw_query(sql)

    def keep(self, name: str, relation: str) -> str:
        """Compute a relation once, and give the name of the table that holds it for this session."""
        table = f"{name}_{next(self._numbers)}"
        self.execute(f"CREATE TEMPORARY TABLE {table} AS SELECT * FROM {relation}")
        self._temporary.append(table)
        return table

    def release(self, tables: Collection[str | None] | None = None) -> None:
        """Or the server would hold on to their memory until the session times out."""
        with suppress(ServerError):
            for table in [each for each in self._temporary if tables is None or each in tables]:
                self.execute(f"DROP TEMPORARY TABLE {table}")
                self._temporary.remove(table)

    def rows(self, sql: str) -> list[Any]:
        with _explained(self.address):
            lines = self._client.raw_query(sql, fmt="JSONCompactEachRow").splitlines()
        return [json.loads(line) for line in lines]

    def download(self, sql: str, parquet: Path) -> None:
        with parquet.open("wb") as file, _explained(self.address):
            stream: Any = self._client.raw_stream(sql, fmt="Parquet")
            with closing(stream):
                shutil.copyfileobj(stream, file)

    def upload(self, table: str, columns: list[str], parquet: Path) -> None:
        block = parquet.read_bytes()
        with _explained(self.address):
            self._client.raw_insert(self.table(table), columns, block, fmt="Parquet")


@contextmanager
def session(address: Address, settings: Mapping[str, str | int]) -> Iterator[Server]:
    arguments: dict[str, Any] = dict(address.arguments)
    with _explained(address):
        client = clickhouse_connect.get_client(**arguments)
    with closing(client):
        if not client.min_version(OLDEST_VERSION):
            raise TurnmeterError(
                f"{address.name} runs ClickHouse {client.server_version}. Use {OLDEST_VERSION} or later."
            )
        with _explained(address):
            for name, value in {"output_format_json_quote_64bit_integers": 0, **settings}.items():
                if name in client.server_settings:  # some are newer than the oldest server
                    client.set_client_setting(name, value)
        yield (server := Server(address, client))
        server.release()


@contextmanager
def _explained(address: Address) -> Iterator[None]:
    try:
        yield
    except (ClickHouseError, HTTPError, OSError, ImportError) as error:
        reason = " ".join(address.without_password(str(error)).split())[:_LONGEST_ERROR]
        raise ServerError(f"ClickHouse at {address.name}: {reason}") from None
