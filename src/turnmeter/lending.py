"""The packages that `turnmeter run` lends to other environments. Two are compiled, for one version of Python each."""

import shutil
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from turnmeter.errors import TurnmeterError

_COMPILED = ("msgspec", "xxhash")
_PREPARED = Path(sys.prefix, "share", "turnmeter")  # so that it goes when turnmeter's environment does
_DESCRIBE = "import sys, importlib.machinery as m; print(m.EXTENSION_SUFFIXES[0].split('.')[1], *sys.version_info[:2])"


def homes() -> list[str]:
    """The folders that `boot/sitecustomize.py` looks in."""
    specs = map(find_spec, ("turnmeter", "genai_prices", "tenacity", *_COMPILED))
    own = {str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin}
    return [*sorted(own), *map(str, sorted(_PREPARED.glob("[!.]*")))]


def prepare(name: str) -> str:
    """Fetch the compiled packages for a Python, and give its version."""
    places = [name, *(str(Path(name, folder, "python")) for folder in ("bin", "Scripts"))]
    if not (python := next(filter(None, map(shutil.which, places)), None)):
        raise TurnmeterError(f"There is no Python at {name}. Give its path, such as .venv/bin/python.")
    try:
        abi, major, minor = _output([python, "-I", "-c", _DESCRIBE]).split()
        if (int(major), int(minor)) < (3, 11):
            raise TurnmeterError(f"{name} is Python {major}.{minor}. Record it with `turnmeter run --proxy`.")
    except ValueError:
        raise TurnmeterError(f"{name} is not a Python.") from None
    try:
        _PREPARED.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=_PREPARED) as folder:
            _install(python, draft := Path(folder, abi))
            shutil.rmtree(_PREPARED / abi, ignore_errors=True)
            draft.rename(_PREPARED / abi)
    except OSError as error:
        raise TurnmeterError(f"Cannot write to {_PREPARED}: {error.strerror}.") from None
    return f"{major}.{minor}"


def _install(python: str, target: Path) -> None:
    if uv := shutil.which("uv"):
        installer = [uv, "pip", "install", "--python", python]
    elif find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "--python", python, "install"]
    else:
        raise TurnmeterError(f"Neither uv nor pip was found. Add {' and '.join(_COMPILED)} to that environment.")
    pinned = [f"{name}=={metadata.version(name)}" for name in _COMPILED]
    _output([*installer, "--quiet", "--only-binary", ":all:", "--no-deps", "--target", str(target), *pinned])


def _output(command: list[str]) -> str:
    try:
        return subprocess.run(command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, check=True).stdout.decode()
    except (OSError, subprocess.CalledProcessError):
        raise TurnmeterError(f"{command[0]} failed, so nothing was prepared.") from None
