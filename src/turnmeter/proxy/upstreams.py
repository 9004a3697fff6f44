"""Where requests go, and the environment variables that send a program's requests here first."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from turnmeter.errors import TurnmeterError

LOOPBACK = "127.0.0.1"

# Each provider's public base URL, and the variables that replace it. Its own SDKs read the first.
_PROVIDERS = {
    "https://api.openai.com/v1": ("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"),
    "https://api.anthropic.com": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    "https://generativelanguage.googleapis.com": ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
}
_UNLOADED_DOTENV = (".example", ".sample", ".template")


class Upstream:
    def __init__(self, url: str, named_by: str = "--upstream") -> None:
        try:
            self.url = URL(url.strip())
        except ValueError:
            self.url = URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:  # not quoted, since it may hold a key
            raise TurnmeterError(f"{named_by} must be a URL that starts with http:// or https://")
        self.host = self.url.host
        self.origin = str(self.url.origin())
        self.path = self.url.raw_path.rstrip("/")
        via = None if proxy_bypass(f"{self.host}:{self.url.port}") else getproxies().get(self.url.scheme)
        self.via = via and URL(via if "://" in via else f"http://{via}")  # the network's own proxy

    @classmethod
    def without_secrets(cls, url: str) -> "Upstream":
        upstream = cls(url)
        if upstream.url.user or upstream.url.password or upstream.url.query:
            raise TurnmeterError("--upstream takes no password or query: the proxy holds no key, so clients send them")
        return upstream

    def target(self, path_and_query: str) -> URL:
        """A client may give the upstream's own path, or leave it out."""
        prefix = "" if path_and_query.startswith(self.path + "/") else self.path
        return URL(self.origin + prefix + path_and_query, encoded=True)

    def base_url(self, host: str, port: int) -> str:
        """The same URL, at the proxy's address."""
        url = str(self.url.with_scheme("http").with_host(host).with_port(port))
        return url.rstrip("/") if self.url.raw_path_qs == "/" else url

    def settings(self, host: str, port: int) -> Iterator[str]:
        """Lines for a client's environment. A gateway may speak any provider's API."""
        known = [url for url in _PROVIDERS if URL(url).host == self.host]
        base_url = self.base_url(host, port)
        for url in known or _PROVIDERS:
            variable, usual_path = _PROVIDERS[url][0], URL(url).path.rstrip("/")
            if usual_path or not self.path.endswith("/v1"):
                yield f"{variable}={base_url}{'' if self.path else usual_path}"
            elif known or variable.startswith("ANTHROPIC"):  # these SDKs add the version, and Gemini's is another
                yield f"{variable}={base_url.rstrip('/').removesuffix('/v1')}"


def program_upstreams(environment: Mapping[str, str]) -> tuple[dict[str, Upstream], list[str]]:
    """Where a program would send its calls, by variable, and notes on what must be left alone.

    A public URL is supplied only where nothing names another. Ours would win over the program's own `.env`, and so
    send a gateway's key and prompts to the provider.
    """
    upstreams: dict[str, Upstream] = {}
    notes, in_files = [], _dotenv_variables()
    for public_url, variables in _PROVIDERS.items():
        if given := [name for name in variables if environment.get(name, "").strip()]:
            upstreams |= {name: Upstream(environment[name], name) for name in given}
        elif hidden := next((name for name in variables if name in in_files), None):
            notes.append(f"{hidden} is set in {in_files[hidden]}; export it, or its calls will bypass the proxy")
        else:
            upstreams[variables[0]] = Upstream(public_url)
    return upstreams, notes


def proxy_exemption(environment: Mapping[str, str]) -> dict[str, str]:
    """The network's own proxy cannot reach our loopback port."""
    exempt = environment.get("no_proxy") or environment.get("NO_PROXY")
    if exempt == "*" or not getproxies().keys() & {"http", "https", "all"}:
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},{LOOPBACK}" if exempt else LOOPBACK)


def _dotenv_variables() -> dict[str, str]:
    found: dict[str, str] = {}
    for path in sorted(Path().glob(".env*"), reverse=True):
        if path.is_file() and path.suffix not in _UNLOADED_DOTENV:
            with suppress(OSError):
                text = path.read_text(encoding="utf-8-sig", errors="replace")
                found |= dict.fromkeys(re.findall(r"(?m)^[ \t]*(?:export +)?(\w+)[ \t]*[=:][ \t]*\S", text), path.name)
    return found
