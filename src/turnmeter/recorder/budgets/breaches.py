"""What follows when a budget is nearly spent, overspent or stops a turn: the events, the alerts and the error."""

from turnmeter.budgets import BudgetExceeded, Receipt
from turnmeter.budgets.amounts import Amount
from turnmeter.events.turns import Breach, Limit
from turnmeter.recorder.alerts import Alerts
from turnmeter.recorder.budgets.ledgers import Account, Ledger, in_units
from turnmeter.recorder.turns import Turn


def stop(
    turn: Turn, ledger: Ledger, limit: Limit, allowed: float, agent: str | None, store_away: bool = False
) -> BudgetExceeded:
    *_, owner = within = _out_to_owner(turn, ledger)
    if not store_away:
        _breach(owner, ledger, limit, allowed, agent, stopped=True)
    turn.failed_at = now = turn.home.clock.monotonic()
    spent, key = ledger.account.spent, ledger.account.wide_key
    receipt = Receipt(
        turn_id=owner.id,
        turn_name=owner.name,
        calls=spent[0],
        tokens=spent[1],
        cost_usd=None if ledger.budget.max_usd is None else in_units(spent, "usd"),
        estimated=ledger.estimated,
        seconds=ledger.spent("seconds", now),
        latest_calls=ledger.latest_calls,
        per=ledger.budget.per,
        value=(key.value or None) if key else None,
        resets_at=key.resets_at() if key else None,
        scope=str(key) if key else None,
        store_away=store_away,
    )
    for each in within:  # each has an error of its own, so that no traceback keeps the user's frames alive
        each.stopped = BudgetExceeded(limit, allowed, receipt)
    return BudgetExceeded(limit, allowed, receipt)


def note_overspending(turn: Turn, ledger: Ledger, agent: str | None) -> None:
    if not ledger.has_room(ledger.account.spent, now := turn.home.clock.monotonic()):
        for limit, allowed in ledger.budget.limits():
            if ledger.spent(limit, now) > allowed:
                _breach(_out_to_owner(turn, ledger)[-1], ledger, limit, allowed, agent, stopped=False)


def warn(alerts: Alerts, account: Account, before: Amount, after: Amount) -> None:
    """Only one addition takes an account past a share of its limit, so only one process tells of it."""
    for budget in account.budgets if before != after else ():
        for limit, allowed in budget.limits() if (share := budget.warning_share) else ():
            if limit != "seconds" and in_units(before, limit) < round(share * allowed, 9) <= in_units(after, limit):
                whose = f" for {key}" if (key := account.wide_key) else ""
                message = f"reached {share:.0%} of max_{limit}={allowed:g}{whose}"
                alerts.send(f"budget_{limit}_warning", message, *account.spender, *_scope(account))


def _out_to_owner(turn: Turn, ledger: Ledger) -> list[Turn]:
    """A tenant's budget stops that tenant's turns, and not the job that serves all tenants."""
    turns, label = [turn], "session" if ledger.budget.per == "session" else ledger.budget.label
    value = (turn.labels or {}).get(label) if label else None
    while turns[-1].depth > ledger.depth and (outer := turns[-1].outer):
        if label and (outer.labels or {}).get(label) != value:
            break
        turns.append(outer)
    return turns


def _breach(owner: Turn, ledger: Ledger, limit: Limit, allowed: float, agent: str | None, stopped: bool) -> None:
    if (limit, stopped) in ledger.breached or (limit, True) in ledger.breached:
        return
    ledger.breached += ((limit, stopped),)
    home = owner.home
    spent = ledger.spent(limit, home.clock.monotonic())
    breach = Breach(started_at=home.clock.timestamp(), limit=limit, allowed=allowed, spent=spent, stopped=stopped)
    breach.overshot = not stopped and ledger.budget.action != "alert"
    breach.scope = ledger.budget.scope
    home.writer.write(owner.stamp(breach, agent) if owner.id else breach)
    message = f"{'was stopped at' if stopped else 'went over'} {ledger.stated(limit, allowed)}"
    home.alerts.send(f"budget_{limit}", message, owner.id, owner.name, agent, *_scope(ledger.account))


def _scope(account: Account) -> tuple[str | None, str | None]:
    return (key.per, key.value or None) if (key := account.wide_key) else (None, None)
