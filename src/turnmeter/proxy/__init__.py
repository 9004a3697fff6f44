"""The way in from other languages: an HTTP relay on the same parsers and recorder as the hooks."""

from importlib.util import find_spec

from turnmeter.errors import TurnmeterError

# An extra, because merely installing aiohttp changes the transport of some SDKs.
if find_spec("aiohttp") is None:
    raise TurnmeterError("the proxy needs aiohttp: pip install aiohttp")
