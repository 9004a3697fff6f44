"""What a reader must know to trust the figures: what is missing, estimated or inferred."""

from collections.abc import Iterator

from turnmeter.analysis.sums import sums_by
from turnmeter.report import counted, figure, listed
from turnmeter.store import Store


def caveats(store: Store) -> Iterator[str]:
    [row] = store.query("""
        SELECT
            sum(CASE WHEN usage_missing THEN attempts END) AS without_usage,
            sum(estimated_input_tokens) AS input_tokens,
            sum(estimated_output_tokens) AS output_tokens,
            sum(estimated_cost_usd) AS cost_usd,
            bool_or(cause = 'reask') AS has_reasks,
            min(CASE WHEN source NOT IN ('hooks', 'proxy') THEN source END) AS second_hand
        FROM call_groups
    """)
    if row["without_usage"]:
        note = f"Totals are lower bounds: usage is missing from {counted(row['without_usage'], 'call')}."
        if row["input_tokens"] or row["output_tokens"]:
            cost = f", or {figure(row['cost_usd'], 'usd')}" if row["cost_usd"] else ""
            note += (
                " Estimated from sizes, at four characters a token, they leave out about"
                f" {figure(row['input_tokens'] or 0)} tokens in and {figure(row['output_tokens'] or 0)} out{cost}."
            )
        yield note
    if unpriced := sums_by(store, "unpriced_model", where="unpriced_model IS NOT NULL"):
        names = listed([model["unpriced_model"] or "a model with no name" for model in unpriced])
        yield f"Unpriced, and left out of the cost: {names}. Add rates under [[prices]] in turnmeter.toml."
    if gateways := sums_by(store, "host", where="price_basis = 'maker'"):
        hosts = listed([gateway["host"] or "an unknown host" for gateway in gateways])
        yield f"Calls to {hosts} are priced at the list price of the model's maker."
    if row["has_reasks"]:
        yield "Re-asks, and so rejected answers, are inferred from the shape of the request."
    if row["second_hand"]:
        yield f"Calls that came from {row['second_hand']} may lack their retries."
