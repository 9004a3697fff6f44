"""Ways in from Python. Each library is hooked when the program imports it, so none is loaded for our sake."""

import atexit
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType

from turnmeter.hooks import libraries
from turnmeter.hooks.imports import ImportWatcher

# Modules of the standard library, and the function of this package that hooks each once recording has begun.
_STANDARD_HOOKS = {
    "threading": "workers.hook_threads",
    "concurrent.futures.thread": "workers.hook_thread_executor",
    "concurrent.futures.process": "workers.hook_process_executor",
    "multiprocessing.pool": "workers.hook_pool",
    "builtins": "inputs.hook_builtins",
    "queue": "inputs.hook_queue",
    "asyncio.queues": "inputs.hook_asyncio_queue",
    "multiprocessing.queues": "inputs.hook_process_queues",
    "socket": "inputs.hook_socket",
    "http.client": "http_client.hook",
    "http.server": "inputs.hook_http_server",
    "subprocess": "inputs.hook_subprocess",
}

_watcher = ImportWatcher()


def install(directory: str | os.PathLike[str] | None = None, sink: str | None = None) -> None:
    """Record this process from now on, as `turnmeter run` would. Calling it again changes nothing.

    `directory` defaults to `$TURNMETER_DIR` or `.turnmeter`. `sink` is `file`, `stdout`, `stderr` or `logging`.
    """
    from turnmeter.recorder.live import configure, writer

    if not writer.recording:
        configure()
        atexit.register(_finish)
    if not writer.recording or directory or sink:
        writer.start(directory, sink)
    _watcher.watch({name: partial(_hook, partial(_call, ours)) for name, ours in _STANDARD_HOOKS.items()})
    install_on_demand()


def install_on_demand() -> None:
    """What `turnmeter run` does at start-up: a process that imports no known library loads almost nothing."""
    _watcher.watch_packages(dict.fromkeys(libraries.FILES, _meet))


def uninstall() -> None:
    """Stop recording, and put back everything that was patched."""
    from turnmeter.hooks import patches

    _watcher.stop()
    patches.undo_all()
    atexit.unregister(_finish)
    _finish()


def ensure_recording() -> bool:
    """Complete an installation that is waiting for demand. False if there is none."""
    from turnmeter.recorder.live import writer

    if _watcher.watching and not writer.recording:
        install()
    return writer.recording


def _finish() -> None:
    from turnmeter.recorder.context import NO_TRAIL, requester, trail
    from turnmeter.recorder.live import recorder

    recorder.wind_up()
    recorder.writer.stop()
    trail.set(NO_TRAIL)
    requester.set(None)


def _meet(package: str) -> None:
    """The program is importing a library that we know. Nothing may escape into its `import`."""
    try:
        ensure_recording()
    except Exception as error:
        _watcher.stop()
        print(f"turnmeter: nothing is recorded: {error}", file=sys.stderr)
        return
    from turnmeter.recorder.live import recorder

    recorder.libraries.add(library := libraries.load(libraries.FILES[package]))
    _watcher.watch({name: partial(_hook, hook) for name, hook in library.hooks.items()})


def _hook(hook: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        hook(module)
    except Exception:
        from turnmeter.hooks.patches import warn_changed

        warn_changed(module.__name__)


def _call(name: str, module: ModuleType) -> None:
    ours, _, function = name.partition(".")
    getattr(import_module(f"{__name__}.{ours}"), function)(module)
