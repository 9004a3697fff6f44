"""Alerts as they happen: to `logging`, to callbacks and to a webhook, off the calling thread and rate-limited."""

import os
from collections.abc import Callable
from functools import partial
from threading import RLock

import msgspec

from turnmeter import settings
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.outbox import Outbox
from turnmeter.recorder.process import warn_once

_MAX_KINDS = 32  # of rule and subject, limited apart in one interval; the rest share one limit
_WEBHOOK_SECONDS = 5


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    rule: str  # budget_calls, budget_tokens, budget_usd, budget_seconds, those with _warning, budget_store or loop
    message: str
    turn_id: str
    turn_name: str | None
    agent: str | None
    suppressed: int = 0  # alerts of the same rule and subject that the rate limit held back before this one
    per: str | None = None  # a wide budget's; it and the value are then the subject, in place of the turn's name
    value: str | None = None


class AlertSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    webhook_url: str | None = None
    interval_seconds: float = 60


class Alerts:
    """Silent until it is configured, as nobody is to be paged about a log of the past."""

    def __init__(self, clock: Clock, lock: RLock) -> None:
        self._clock, self._lock = clock, lock
        self._settings: AlertSettings | None = None
        self._callbacks: list[Callable[[Alert], object]] = []
        self._limits: dict[tuple[str, object], tuple[float, int]] = {}  # when the next may go, and how many wait
        self.outbox = Outbox("alerts", self._deliver, capacity=256)

    def configure(self) -> None:
        self._settings = settings.section("alerts", AlertSettings, AlertSettings())
        self._limits.clear()

    def subscribe(self, callback: Callable[[Alert], object]) -> Callable[[Alert], object]:
        """Call `callback` with each alert, on a thread of ours. Also a decorator."""
        self._callbacks.append(callback)
        return callback

    def send(
        self,
        rule: str,
        message: str,
        turn_id: str = "",
        turn_name: str | None = None,
        agent: str | None = None,
        per: str | None = None,
        value: str | None = None,
    ) -> None:
        if self._settings is None:
            return
        with self._lock:
            held = self._admit((rule, (per, value) if per else turn_name), self._settings.interval_seconds)
        if held is None:
            return
        turn = " ".join(filter(None, (turn_id and "turn", turn_id[:8], turn_name)))
        text = f"{turn} {message}".lstrip() + (f" ({held} more like this since the last alert)" if held else "")
        about = {"turn_name": turn_name, "agent": agent, "per": per, "value": value}
        self.outbox.put(Alert(rule=rule, message=text, turn_id=turn_id, suppressed=held, **about))

    def _admit(self, kind: tuple[str, object], interval_seconds: float) -> int | None:
        """How many were held back before this one, or None if it is held back too."""
        now, limits = self._clock.monotonic(), self._limits
        if kind not in limits and len(limits) >= _MAX_KINDS:
            if over := next((each for each, (not_before, _) in limits.items() if not_before <= now), None):
                del limits[over]
            else:
                kind = kind[0], None
        not_before, held = limits.get(kind, (now, 0))
        limits[kind] = (not_before, held + 1) if now < not_before else (now + interval_seconds, 0)
        return None if now < not_before else held

    def _deliver(self, alerts: list[Alert]) -> None:
        destinations: list[Callable[[Alert], object]] = [_log, *self._callbacks]
        if url := os.environ.get("TURNMETER_WEBHOOK_URL") or (self._settings and self._settings.webhook_url):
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
