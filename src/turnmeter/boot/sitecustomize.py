"""Run by every Python that `turnmeter run` starts, whatever its environment, from 3.6 on. It must never raise."""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from importlib.util import find_spec

_PURE = ("turnmeter", "tenacity") + ("portalocker",) * (sys.platform == "win32")
_COMPILED = ("msgspec", "xxhash")
_HTTP_LIBRARIES = ("aiohttp", "grpc", "httpx", "httpx2", "urllib3", "websockets")


class _Lender:
    """Lends turnmeter and what it records with, and nothing else, to an environment that lacks them."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        pure = _PURE + ("redis",) * ("turnmeter.budgets.redis_store" in sys.modules)
        if name in pure + _COMPILED:
            for home in os.environ.get("TURNMETER_PACKAGES", "").split(os.pathsep):
                spec = PathFinder.find_spec(name, [home])
                if spec and (name in pure or _suits_this_python(os.path.join(home, name))):
                    return spec
        return None


def _suits_this_python(package: str) -> bool:
    return any(file.endswith((EXTENSION_SUFFIXES[0], ".abi3.so")) for file in os.listdir(package))


class _Unrecorded:
    """Says that this process is not recorded, once it imports something that could call a model."""

    def __init__(self, reason: str, advice: str) -> None:
        self._reason, self._advice, self._told = reason, advice, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _HTTP_LIBRARIES and not self._told and PathFinder.find_spec(name):
            self._told = True
            try:
                warning = f"turnmeter: {sys.executable} is neither recorded nor held to budgets. {self._advice}"
                print(warning, file=sys.stderr)
                with open(os.environ["TURNMETER_NOTES"], "a") as notes:
                    notes.write(f"unrecorded {self._reason}\n")
            except (KeyError, OSError, ValueError):
                pass


def _start() -> "_Unrecorded | None":
    version = "python_{}_{}".format(*sys.version_info)
    if sys.version_info < (3, 11):  # noqa: UP036
        return _Unrecorded(version, "Use Python 3.11 or later, or `turnmeter run --proxy`.")
    sys.meta_path.append(_Lender)  # type: ignore[arg-type]
    if not all(map(find_spec, _COMPILED)):
        return _Unrecorded(version, f"Run this once: turnmeter prepare {sys.executable}")
    from turnmeter.hooks import install_on_demand

    install_on_demand()
    return None


def _run_hidden_sitecustomize() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if error.name != "sitecustomize":
            raise


sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
try:
    _unrecorded = _start()
except Exception as error:
    _unrecorded = _Unrecorded("failed", f"turnmeter could not be loaded: {error}")
if _unrecorded:
    sys.meta_path.insert(0, _unrecorded)
_run_hidden_sitecustomize()
