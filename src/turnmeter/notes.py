"""How a process tells `turnmeter run` that it started, or that it could not be recorded: a line in a file."""

import os

VARIABLE = "TURNMETER_NOTES"
STREAM_VARIABLE = "TURNMETER_STREAM"  # which file the launcher's stdout or stderr is, if that is the sink

LOADED = "loaded"  # and a process id
EXPECTED = "expected"  # and the id of a Python that was told to ignore PYTHONPATH
UNRECORDED = "unrecorded"  # and the reason


def tell(kind: str, detail: object) -> None:
    try:
        descriptor = os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, f"{kind} {detail}\n".encode())
        finally:
            os.close(descriptor)
    except (KeyError, OSError):  # there is no launcher, or it has ended
        pass


def file_identity(descriptor: int) -> str:
    status = os.fstat(descriptor)
    return f"{status.st_dev}:{status.st_ino}"
