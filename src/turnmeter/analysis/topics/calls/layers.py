"""The libraries that repeat calls, and the setting in each that bounds them."""

from turnmeter.hooks.libraries import load_all

_OTHER_SETTINGS = {
    "stainless": "max_retries on the provider's client",
    "turnmeter.retry": "the attempts that turnmeter.retry is allowed",
}


def name(layer: str | None, cause: str | None = None) -> str:
    layer = _or_sdk(layer, cause)
    return "the SDK" if layer == "stainless" else layer or "the application"


def setting(layer: str | None, cause: str | None = None) -> str:
    if (layer := _or_sdk(layer, cause)) is None:
        return "the application's own retry loop"
    named = [each for library in load_all() for each in library.layers if each.name == layer]
    known = max(named, key=lambda each: each.cause == cause, default=None)
    return known.setting if known else _OTHER_SETTINGS.get(layer, f"the retry setting of {layer}")


def _or_sdk(layer: str | None, cause: str | None) -> str | None:
    """Only an SDK numbers its retries in a header."""
    return layer or ("stainless" if cause == "transport_retry" else None)
