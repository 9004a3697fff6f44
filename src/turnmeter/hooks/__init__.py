"""Ways in from Python. Each library is hooked when the program imports it, so none is loaded for our sake."""

import atexit
import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter import notes
from turnmeter.hooks import children, libraries
from turnmeter.hooks.imports import ImportWatcher, in_sandbox

# Modules that are no reason to begin recording, and the function of this package that hooks each once it has begun.
_GENERAL_HOOKS = {
    "threading": "workers.hook_threads",
    "concurrent.futures.thread": "workers.hook_thread_executor",
    "concurrent.futures.process": "workers.hook_process_executor",
    "multiprocessing.pool": "workers.hook_pool",
    "multiprocessing.process": "processes.hook_process",
    "multiprocessing.queues": "processes.hook_queues",
    "joblib._parallel_backends": "workers.hook_joblib",
    "joblib.externals.loky.process_executor": "workers.hook_process_executor",
    "builtins": "inputs.hook_builtins",
    "queue": "inputs.hook_queue",
    "asyncio.queues": "inputs.hook_asyncio_queue",
    "socket": "inputs.hook_socket",
    "http.client": "http_client.hook",
    "http.server": "inputs.hook_http_server",
    "subprocess": "inputs.hook_subprocess",
}

_watcher = ImportWatcher()
_run_watcher = ImportWatcher()  # for what belongs to `turnmeter run`, which `uninstall` leaves


def install(directory: str | os.PathLike[str] | None = None, sink: str | None = None) -> None:
    """Record this process from now on, as `turnmeter run` would. Calling it again changes nothing.

    `directory` defaults to `$TURNMETER_DIR` or `.turnmeter`. `sink` is `file`, `stdout`, `stderr` or `logging`.
    """
    from turnmeter.recorder.live import configure, writer

    if not writer.recording:
        configure()
        _warn_of_withheld()
    if not writer.recording or directory or sink:
        writer.start(directory, sink)
    _watcher.watch({name: partial(_hook, partial(_call, ours)) for name, ours in _GENERAL_HOOKS.items()})
    install_on_demand()


def install_on_demand() -> None:
    """What `turnmeter run` does at start-up: a process that imports no known library loads almost nothing."""
    if not _watcher.watching:
        atexit.register(_at_exit)  # early, so that it runs after the program's own handlers
        if children.IN_RUN:
            notes.tell(notes.LOADED, os.getpid())
            if sys.platform == "win32":  # where a virtual environment's python.exe starts the real one
                notes.tell(notes.LOADED, os.getppid())
            else:
                os.register_at_fork(after_in_child=lambda: notes.tell(notes.LOADED, os.getpid()))
            hooks = {"os": children.hook_os, "subprocess": children.hook_subprocess, "http.client": _await_post}
            _run_watcher.watch(hooks)
    _watcher.watch_packages(dict.fromkeys(libraries.FILES, _load_library))


def uninstall() -> None:
    """Stop recording, and put back everything that was patched."""
    from turnmeter.hooks import patches
    from turnmeter.recorder.context import NO_TRAIL, requester, trail
    from turnmeter.recorder.live import recorder

    _watcher.stop()
    patches.undo_all()
    atexit.unregister(_at_exit)
    recorder.wind_up()
    recorder.writer.stop()
    trail.set(NO_TRAIL)
    requester.set(None)


def ensure_recording() -> bool:
    """Complete an installation that is waiting for demand. False if there is none."""
    if in_sandbox():  # where nothing can be installed, and no call is made
        return True
    from turnmeter.recorder.live import writer

    if _watcher.watching and not writer.recording:
        install()
    return writer.recording


def _warn_of_withheld() -> None:
    from turnmeter.recorder.process import warn_once

    for name in set(os.environ.get(children.WITHHELD_VARIABLE, "").split()) - os.environ.keys():
        warn_once(name, f"{name} needs a credential, so it was not passed on to this process. Add it to its `env`.")


def _at_exit() -> None:
    """Recording goes on, for exit handlers that run later."""
    if live := sys.modules.get("turnmeter.recorder.live"):
        live.recorder.cancel_in_flight()
        live.writer.report_losses()


def _began_recording() -> bool:
    """Inside the program's own import or call, into which nothing may escape."""
    try:
        return ensure_recording()
    except Exception as error:
        _watcher.stop()
        notes.tell(notes.UNRECORDED, "failed")
        print(f"turnmeter: nothing is recorded: {error}", file=sys.stderr)
        return False


def _await_post(client: ModuleType) -> None:
    """Nearly every program imports `http.client`, so it is the first POST that starts recording."""
    original, is_waiting = client.HTTPConnection.request, True

    @wraps(original)
    def request(connection: object, method: str, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_waiting
        if is_waiting and method == "POST":
            is_waiting = False
            if client.HTTPConnection.request is request and _began_recording():
                return client.HTTPConnection.request(connection, method, *args, **kwargs)
        return original(connection, method, *args, **kwargs)

    client.HTTPConnection.request = request


def _load_library(package: str) -> None:
    """The program is importing a library that we know."""
    if not _began_recording():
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
