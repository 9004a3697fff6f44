"""Alerts as they happen: to `logging`, to callbacks and to a webhook, off the calling thread and rate-limited."""

import os
import time
from collections.abc import Callable
from functools import partial

import msgspec

from turnmeter import settings
from turnmeter.recorder.outbox import Outbox
from turnmeter.recorder.process import lock, warn_once

_MAX_KINDS = 32  # of rule and turn name, limited apart; the rest share one limit
_WEBHOOK_SECONDS = 5


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    rule: str  # budget_calls, budget_tokens, budget_usd, budget_seconds or loop
    message: str
    turn_id: str
    turn_name: str | None
    agent: str | None
    suppressed: int = 0  # alerts of the same rule and turn name that the rate limit held back before this one


class AlertSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    webhook_url: str | None = None
    interval_seconds: float = 60


_settings = AlertSettings()
_callbacks: list[Callable[[Alert], object]] = []
_limits: dict[tuple[str, str | None], tuple[float, int]] = {}  # when the next may go, and how many were held


def on_alert(callback: Callable[[Alert], object]) -> Callable[[Alert], object]:
    """Call `callback` with each alert, on a thread of ours. Also a decorator."""
    _callbacks.append(callback)
    return callback


def configure_alerts() -> None:
    global _settings
    _settings = settings.section("alerts", AlertSettings, AlertSettings())
    _limits.clear()


def alert(rule: str, message: str, turn_id: str, turn_name: str | None, agent: str | None) -> None:
    now = time.monotonic()
    with lock:
        kind = (rule, turn_name) if (rule, turn_name) in _limits or len(_limits) < _MAX_KINDS else (rule, None)
        not_before, held = _limits.get(kind, (now, 0))
        if now < not_before:
            _limits[kind] = not_before, held + 1
            return
        _limits[kind] = now + _settings.interval_seconds, 0
    turn = " ".join(filter(None, (turn_id[:8], turn_name)))
    text = f"turn {turn} {message}" + (f" ({held} more like this since the last alert)" if held else "")
    outbox.put(Alert(rule=rule, message=text, turn_id=turn_id, turn_name=turn_name, agent=agent, suppressed=held))


def _deliver(alerts: list[Alert]) -> None:
    url = os.environ.get("TURNMETER_WEBHOOK_URL") or _settings.webhook_url
    destinations: list[Callable[[Alert], object]] = [_log, *_callbacks]
    if url:
        destinations.append(partial(_post, url))
    for send in destinations:
        for each in alerts:
            try:
                send(each)
            except Exception as error:  # one destination's failure must not silence the others
                warn_once("alert_failed", f"an alert could not be delivered: {type(error).__name__}")


def _log(alert: Alert) -> None:
    import logging

    logging.getLogger("turnmeter.alerts").warning("turnmeter: %s", alert.message)


def _post(url: str, alert: Alert) -> None:
    import html
    import urllib.request

    text = "turnmeter: " + html.escape(alert.message, quote=False)  # or a name could mention or link in Slack
    body = msgspec.json.encode({"text": text, "mrkdwn": False, "alert": alert})
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    urllib.request.urlopen(request, timeout=_WEBHOOK_SECONDS).close()


outbox = Outbox("alerts", _deliver, capacity=256)
