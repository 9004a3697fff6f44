"""Run by every Python that `turnmeter run` starts, whatever its version or environment. It must never raise."""

import os
import sys


def _tell_launcher(state: str) -> None:
    try:
        descriptor = os.open(os.environ["TURNMETER_STATE_FILE"], os.O_WRONLY)
        os.pwrite(descriptor, state[:1].encode(), state != "loaded")
        os.close(descriptor)
    except (KeyError, OSError):
        pass


class _LauncherPackages:
    """Lends turnmeter and its compiled dependencies, and nothing else, to an environment that lacks them."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name not in ("turnmeter", "msgspec", "xxhash", "tenacity", "genai_prices"):
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, os.environ.get("TURNMETER_PACKAGES", "").split(os.pathsep))


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        if os.environ.get("TURNMETER_PYTHON") == sys.implementation.cache_tag:
            sys.meta_path.append(_LauncherPackages)  # type: ignore[arg-type]
        from turnmeter.hooks import install_on_demand

        install_on_demand()
        _tell_launcher("loaded")
    except Exception:
        _tell_launcher("failed")
    # Run the sitecustomize that this one hides, if there is one.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if error.name != "sitecustomize":
            raise


_start()
