"""The styles and scripts that pages carry, and the policy that lets nothing else load or run."""

import gzip
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path

TEMPLATES = Path(__file__).with_name("templates")
CHART_LIBRARY = "plotly.min.js"


@cache
def text(name: str) -> str:
    """One of our own files, or the chart library, whose Python package is never imported."""
    if name == CHART_LIBRARY:
        return Path(str(distribution("plotly").locate_file(f"plotly/package_data/{name}"))).read_text("utf-8")
    return (TEMPLATES / name).read_text("utf-8")


@cache
def chart_library_gzip() -> bytes:
    return gzip.compress(text(CHART_LIBRARY).encode(), compresslevel=4, mtime=0)


def chart_library_base64() -> str:
    return b64encode(chart_library_gzip()).decode()


@cache
def policy(live: bool) -> str:
    """The chart library sets styles inline."""
    library, forms = ("'self'", "'self'") if live else (_hash(CHART_LIBRARY), "'none'")
    return (
        f"default-src 'none'; script-src {_hash('page.js')} {library}; style-src 'unsafe-inline'; img-src data:;"
        f" base-uri 'none'; form-action {forms}"
    )


def _hash(name: str) -> str:
    return f"'sha256-{b64encode(sha256(text(name).encode()).digest()).decode()}'"
