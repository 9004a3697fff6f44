"""The secret that keys what a machine's workers tell each other of their conversations."""

import os
from _blake2 import blake2b
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SECRET_VARIABLE = "TURNMETER_SECRET"
_LAUNCHER_VARIABLE = "TURNMETER_LAUNCHER"


@contextmanager
def secret_for_run() -> Iterator[dict[str, str]]:
    """The variables that give a run a secret of its own, unless the user has set one."""
    if os.environ.get(_SECRET_VARIABLE):
        yield {}
        return
    secret = os.urandom(16).hex()
    try:
        yield {_SECRET_VARIABLE: secret, _LAUNCHER_VARIABLE: str(os.getpid())}
    finally:
        with suppress(OSError):
            os.unlink(table_path(secret))


def workers_secret() -> str | None:
    """None for the one process that `run` itself started, so that a program with no workers pays nothing."""
    return None if os.environ.get(_LAUNCHER_VARIABLE) == str(os.getppid()) else os.environ.get(_SECRET_VARIABLE)


def key_of(secret: str) -> bytes:
    return blake2b(os.fsencode(secret), digest_size=32, person=b"key").digest()


def table_path(secret: str) -> str:
    name = blake2b(os.fsencode(secret), digest_size=12, person=b"name").hexdigest()
    return os.path.join(os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp", f"turnmeter-{name}")
