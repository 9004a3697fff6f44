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
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"turnmeter.{_HOMES[name]}"), name)
        return value
