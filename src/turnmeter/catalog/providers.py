"""Where each provider's API is and how it takes a key, by the environment variables that its own SDK reads."""

import os

from msgspec import Struct

from turnmeter.catalog.http import Api, host, key_from


class Provider(Struct, frozen=True):
    default_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    key_header: str
    key_prefix: str = ""
    headers: dict[str, str] = {}

    @property
    def url(self) -> str:
        return os.environ.get(self.url_variable) or self.default_url

    def connect(self, url: str | None = None, key_variable: str | None = None) -> Api:
        """The provider's key goes only to the provider: another URL gets a key only if one is named for it."""
        url = url or self.url
        variables = (key_variable,) if key_variable else self.key_variables if host(url) == host(self.url) else ()
        key = {self.key_header: self.key_prefix + key_from(*variables)} if variables else {}
        return Api(url, self.headers | key)


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "authorization", "Bearer "),
    "anthropic": Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        "x-api-key",
        headers={"anthropic-version": "2023-06-01"},
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "x-goog-api-key",
    ),
}
