"""A ClickHouse URL, taken apart so that only the client ever sees its password."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from turnmeter.errors import TurnmeterError

PASSWORD_VARIABLE = "TURNMETER_CLICKHOUSE_PASSWORD"

_PORTS = {"http": 8123, "https": 8443}
_DATABASE = "turnmeter"
_OPTIONS = {"ca_cert", "client_cert", "client_cert_key"}


@dataclass(frozen=True)
class Address:
    name: str  # safe to show
    database: str
    arguments: dict[str, str | int] = field(repr=False)  # for the client

    @classmethod
    def parse(cls, url: str) -> "Address":
        """No part of a bad URL is repeated: a password with a stray / or # in it can end up anywhere."""
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise _unusable() from None
        if parts.scheme == "chdb" and parts.path and not (parts.netloc or parts.query or parts.fragment):
            return cls(f"chdb://{parts.path}", _DATABASE, {"interface": "chdb", "path": unquote(parts.path)})
        database, options = parts.path.strip("/") or _DATABASE, dict(parse_qsl(parts.query, keep_blank_values=True))
        plain = re.fullmatch(r"[\w-]+", database, re.ASCII) and options.keys() <= _OPTIONS and not parts.fragment
        if parts.scheme not in _PORTS or not parts.hostname or not plain or "@" in parts.query:
            raise _unusable()
        host, port = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname, port or _PORTS[parts.scheme]
        login = {
            "username": unquote(parts.username or "default"),
            "password": unquote(parts.password or "") or os.environ.get(PASSWORD_VARIABLE, ""),
        }
        arguments: dict[str, str | int] = {"interface": parts.scheme, "host": host, "port": port, **login, **options}
        if "client_cert" in options and login["password"]:  # or the client would log in by the certificate alone
            arguments["tls_mode"] = "strict"
        return cls(f"{parts.scheme}://{host}:{port}/{database}", database, arguments)

    def without_password(self, text: str) -> str:
        password = str(self.arguments.get("password", ""))
        return text.replace(password, "***") if password else text


def _unusable() -> TurnmeterError:
    return TurnmeterError(
        "That is not a ClickHouse URL. Write http[s]://USER:PASSWORD@HOST:PORT/DATABASE, for the HTTP port, or"
        f" chdb:///DIRECTORY. Percent-encode any of / ? # @ in the password, or put it in ${PASSWORD_VARIABLE}."
    )
