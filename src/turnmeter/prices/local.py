"""A model that its user runs costs nothing."""

import re
from ipaddress import ip_address

from turnmeter.prices.rates import LOCAL, Edges, Rate

_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(?:localhost|local|internal|lan|home\.arpa|svc|ts\.net)")
# A local Ollama passes these on to its paid cloud: https://docs.ollama.com/cloud
_CLOUD_TAGS = (":cloud", "-cloud")


class _Free:
    def edges(self) -> Edges:
        return Edges(set(), set(), set())

    def rate(self, at: int, input_tokens: int) -> Rate:
        return Rate.of(LOCAL, {"input": 0.0, "output": 0.0}, "a local model")


FREE = _Free()


def is_own(host: str | None, model: str) -> bool:
    """Of a server such as Ollama or llama.cpp. On a public host, somebody may be selling its answers."""
    if model.endswith(_CLOUD_TAGS):
        return False
    try:
        return host is None or not ip_address(host.strip("[]")).is_global
    except ValueError:
        return _PRIVATE_NAME.fullmatch(host or "") is not None
