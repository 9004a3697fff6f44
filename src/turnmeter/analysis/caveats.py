"""What a reader must know to trust the figures: what is missing, estimated or inferred."""

from collections.abc import Iterator

from turnmeter.analysis.summary import Summary, added
from turnmeter.report import counted, figure, listed


def caveats(summary: Summary) -> Iterator[str]:
    row = {name: added(summary.calls, f"estimated_{name}") for name in ("input_tokens", "output_tokens", "cost_usd")}
    row["without_usage"] = sum(group.attempts for group in summary.calls if group.usage_missing)
    if row["without_usage"]:
        note = f"Totals are lower bounds: usage is missing from {counted(row['without_usage'], 'call')}."
        if row["input_tokens"] or row["output_tokens"]:
            cost = f", or {figure(row['cost_usd'], 'usd')}" if row["cost_usd"] else ""
            note += (
                " Estimated from sizes, at four characters a token, they leave out about"
                f" {figure(row['input_tokens'] or 0)} tokens in and {figure(row['output_tokens'] or 0)} out{cost}."
            )
        yield note
    if unpriced := summary.sums_by("unpriced_model", where=lambda call: call.unpriced_model is not None):
        names = listed([model["unpriced_model"] or "a model with no name" for model in unpriced])
        yield f"Unpriced, and left out of the cost: {names}. Add rates under [[prices]] in turnmeter.toml."
    if gateways := summary.sums_by("host", where=lambda call: call.price_basis == "maker"):
        hosts = listed([gateway["host"] or "an unknown host" for gateway in gateways])
        yield f"Calls to {hosts} are priced at the list price of the model's maker."
    if summary.any(lambda call: call.cause == "reask"):
        yield "Re-asks, and so rejected answers, are inferred from the shape of the request."
    if summary.any(lambda call: call.source == "logs"):
        yield (
            "Agents' logs leave out failed and background calls. Where they lack the system prompt and the catalog,"
            " system is an estimate of both. A subscription does not pay list prices."
        )
    if second_hand := {group.source or "hooks" for group in summary.calls} - {"hooks", "proxy", "logs"}:
        yield f"Calls that came from {min(second_hand)} may lack their retries."
