"""An itemised receipt for every turn of an LLM agent. Importing this does nothing; names load on first use."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from turnmeter.api.asgi import asgi
    from turnmeter.api.compaction import should_compact
    from turnmeter.api.mailbox import Mailbox
    from turnmeter.api.retry import RetriesExhausted, retry
    from turnmeter.api.tool import tool
    from turnmeter.api.turn import turn
    from turnmeter.budgets import BudgetExceeded
    from turnmeter.hooks import install, uninstall
    from turnmeter.recorder.live import on_alert

__all__ = [
    "BudgetExceeded",
    "Mailbox",
    "RetriesExhausted",
    "asgi",
    "install",
    "on_alert",
    "retry",
    "should_compact",
    "tool",
    "turn",
    "uninstall",
]

_HOMES = {
    "BudgetExceeded": "budgets",
    "Mailbox": "api.mailbox",
    "RetriesExhausted": "api.retry",
    "asgi": "api.asgi",
    "install": "hooks",
    "on_alert": "recorder.live",
    "retry": "api.retry",
    "should_compact": "api.compaction",
    "tool": "api.tool",
    "turn": "api.turn",
    "uninstall": "hooks",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'turnmeter' has no attribute {name!r}")
        import sys
        from importlib import import_module

        home = f"turnmeter.{_HOMES[name]}"
        # A sandbox such as Temporal's gives its thread other modules and no files. Any other thread has the real ones.
        module = import_module(home) if type(sys.modules) is dict else _in_thread(import_module, home)
        value = globals()[name] = getattr(module, name)
        return value

    def _in_thread(function, argument):
        from _queue import SimpleQueue
        from _thread import start_new_thread

        def call():
            try:
                outcomes.put((function(argument), None))
            except Exception as error:
                outcomes.put((None, error))

        outcomes = SimpleQueue()
        start_new_thread(call, ())
        result, error = outcomes.get()
        if error:
            raise error
        return result
