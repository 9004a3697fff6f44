"""Ways in from Python. Each library is hooked when the program imports it, so none is loaded for our sake."""

import atexit
import os
import sys
from importlib import import_module
from types import ModuleType

from turnmeter.hooks.imports import ImportWatcher

# The module whose import is awaited, and the function of this package that then hooks it.
HOOKS = {
    "httpx2": "httpx.hook",
    "httpx": "httpx.hook",
    "aiohttp.client": "aiohttp.hook",
    "urllib3": "urllib3.hook",
    "dspy._vendor.lm15.transports": "dspy.hook_transports",
    "websockets.sync.client": "websockets.hook",
    "websockets.asyncio.client": "websockets.hook",
    "openai._base_client": "retry_layers.hook_sdk",
    "anthropic._base_client": "retry_layers.hook_sdk",
    "groq._base_client": "retry_layers.hook_sdk",
    "botocore.client": "retry_layers.hook_botocore",
    "tenacity": "retry_layers.hook_tenacity",
    "litellm": "retry_layers.hook_litellm",
    "litellm.router_rust.core": "retry_layers.hook_litellm_router",
    "langchain.agents.middleware._retry": "retry_layers.hook_langchain_middleware",
    "langgraph.pregel._retry": "retry_layers.hook_langgraph",
    "agents.run_internal.model_retry": "retry_layers.hook_openai_agents",
    "dspy.clients.execution": "retry_layers.hook_dspy",
    "langchain_core.tracers.context": "langchain.hook",
    "langchain.agents.factory": "langchain.hook_structured_output",
    "agents.run": "openai_agents.hook",
    "pydantic_ai": "pydantic_ai.hook",
    "instructor": "instructor.hook",
    "dspy.primitives.module": "dspy.hook",
    "smolagents.agents": "smolagents.hook",
    "mcp": "mcp.hook",
    "fastmcp": "mcp.hook_fastmcp",
    "autogen_agentchat.teams": "autogen.hook",
    "uvicorn.protocols.http.h11_impl": "servers.hook_uvicorn",
    "uvicorn.protocols.http.httptools_impl": "servers.hook_uvicorn",
    "uvicorn.protocols.http.zttp_impl": "servers.hook_uvicorn",
    "uvicorn.protocols.http.zttp_h2_impl": "servers.hook_uvicorn",
    "uvicorn.protocols.websockets.websockets_impl": "servers.hook_uvicorn",
    "uvicorn.protocols.websockets.websockets_sansio_impl": "servers.hook_uvicorn",
    "uvicorn.protocols.websockets.wsproto_impl": "servers.hook_uvicorn",
    "starlette.applications": "servers.hook_starlette",
    "aiohttp.web_app": "servers.hook_aiohttp",
    "flask.app": "servers.hook_flask",
    "django.core.handlers.base": "servers.hook_django",
    "celery.signals": "servers.hook_celery",
    "starlette.responses": "responses.hook_starlette",
    "sse_starlette.sse": "responses.hook_sse_starlette",
    "werkzeug.wrappers.response": "responses.hook_werkzeug",
    "django.http.response": "responses.hook_django",
    "django.core.handlers.asgi": "responses.hook_django_asgi",
    "anyio.to_thread": "workers.hook_anyio",
    "litellm.rust_bridge.runtime": "unseen.hook_litellm",
    "grpc": "unseen.hook_grpc",
}
WORKER_HOOKS = {
    "threading": "workers.hook_threads",
    "concurrent.futures.thread": "workers.hook_thread_executor",
    "concurrent.futures.process": "workers.hook_process_executor",
    "multiprocessing.pool": "workers.hook_pool",
}


def install(directory: str | os.PathLike[str] | None = None, sink: str | None = None) -> None:
    """Record this process from now on, as `turnmeter run` would. Calling it again changes nothing.

    `directory` defaults to `$TURNMETER_DIR` or `.turnmeter`. `sink` is `file`, `stdout`, `stderr` or `logging`.
    """
    from turnmeter.budgets import configured_budgets
    from turnmeter.recorder import export
    from turnmeter.recorder.alerts import configure_alerts
    from turnmeter.recorder.turns import set_budgets
    from turnmeter.recorder.writer import writer

    if not writer.recording:
        set_budgets(configured_budgets())
        configure_alerts()
        export.start_if_configured()
        atexit.register(_finish)
    if not writer.recording or directory or sink:
        writer.start(directory, sink)
    _watcher.watch(HOOKS)


def install_on_demand() -> None:
    """What `turnmeter run` does at start-up: a process that imports no HTTP library loads almost nothing."""
    _watcher.watch(HOOKS)


def uninstall() -> None:
    """Stop recording, and put back everything that was patched."""
    from turnmeter.hooks import patches

    _watcher.stop()
    patches.undo_all()
    atexit.unregister(_finish)
    _finish()


def ensure_recording() -> bool:
    """Complete an installation that is waiting for demand. False if there is none."""
    from turnmeter.recorder.writer import writer

    if _watcher.watching and not writer.recording:
        install()
    return writer.recording


def follow_workers() -> None:
    """Threads and pools are left alone until there is a turn or a request for them to carry."""
    if _watcher.watching:
        _watcher.watch(WORKER_HOOKS)


def _finish() -> None:
    from turnmeter.recorder.attempts import wind_up
    from turnmeter.recorder.writer import writer

    wind_up()
    writer.stop()


def _hook(module: ModuleType, name: str) -> None:
    """This runs inside the program's `import`, so nothing may escape it."""
    try:
        ensure_recording()
    except Exception as error:
        _watcher.stop()
        print(f"turnmeter: nothing is recorded: {error}", file=sys.stderr)
        return
    try:
        ours, _, function = name.partition(".")
        getattr(import_module(f"{__name__}.{ours}"), function)(module)
    except Exception:
        from turnmeter.hooks.patches import warn_changed

        warn_changed(module.__name__)


_watcher = ImportWatcher(_hook)
