-- Each call once for its own turn and once for every turn around that.
CREATE VIEW turn_calls AS
SELECT *, member_of = turn_id AS own
FROM (
    SELECT
        *,
        unnest(list_append(outer_turn_ids, turn_id)) AS member_of,
        unnest(list_prepend(NULL, outer_turn_ids)) AS member_parent
    FROM priced_calls
    WHERE turn_id IS NOT NULL
) AS members;

CREATE TABLE turn_totals AS
SELECT
    member_of AS turn_id,
    min(member_parent) AS parent_turn_id,
    arg_min(root_turn_id, started_s) AS root_turn_id,
    arg_min(slice, started_s) AS slice,
    min(CASE WHEN own THEN turn_name END) AS turn_name,
    bool_and(own AND inferred) AS inferred,
    arg_min(run_id, started_s) AS run_id,
    arg_min(agent, started_s) AS agent,
    arg_min(CASE WHEN own THEN labels END, started_s) AS labels,
    arg_min(labels['session'], started_s) AS named_session,
    arg_min(CASE WHEN NOT embedding THEN model END, started_s) AS model,
    arg_min(tool_count, started_s) AS tool_count,
    arg_min(first_token_ms, started_s) AS first_token_ms,
    count(catalog_id) > 0 AS has_catalog,
    min(started_s) AS started_s,
    max(CASE WHEN root_turn_id = member_of THEN started_s END) AS latest_s,
    max(started_s + coalesce(duration_ms, 0) / 1000) AS ended_s,
    count(CASE WHEN NOT embedding THEN 1 END) AS calls,
    count(CASE WHEN embedding OR coalesce(cause, 'first') = 'first' THEN 1 END) AS openings,
    count(CASE WHEN is_repeat THEN 1 END) AS repeats,
    sum(input_tokens) AS input_tokens,
    sum(output_tokens) AS output_tokens,
    max(CASE WHEN NOT embedding THEN coalesce(context_tokens, input_tokens) END) AS peak_context_tokens,
    sum(cost_usd) AS cost_usd,
    bool_or(usage_missing) AS usage_missing,
    bool_or(cost_missing) AS cost_missing,
    sum(duration_ms) AS call_ms,
    sum(backoff_ms) AS backoff_ms,
    arg_max(CASE WHEN NOT embedding THEN outcome END, started_s + coalesce(duration_ms, 0) / 1000) AS last_outcome,
    arg_max(
        CASE WHEN NOT embedding THEN coalesce(failure, CASE WHEN outcome = 'ok' THEN stop_reason END, outcome) END,
        started_s + coalesce(duration_ms, 0) / 1000
    ) AS last_reason
FROM turn_calls
GROUP BY member_of;

-- The model's time in turns whose calls may have run side by side. Such time counts once.
CREATE VIEW turn_busy AS
SELECT member_of, sum(greatest(ended_s - greatest(started_s, coalesce(busy_until_s, 0)), 0)) * 1000 AS busy_ms
FROM (
    SELECT
        member_of, started_s, started_s + duration_ms / 1000 AS ended_s,
        max(ended_s) OVER (
            PARTITION BY member_of ORDER BY started_s, ended_s ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS busy_until_s
    FROM turn_calls
    WHERE duration_ms IS NOT NULL AND member_of IN (SELECT turn_id FROM turn_totals WHERE openings > 1)
) AS ordered
GROUP BY member_of;

-- Turns in which one tool, with the same arguments, gave the same result three times or more.
CREATE TABLE loops AS
SELECT
    turn_id, min(root_turn_id) AS root_turn_id, arg_max(result.tool, result.repeats) AS tool,
    max(result.repeats) + 1 AS times
FROM (SELECT turn_id, root_turn_id, unnest(tool_results) AS result FROM priced_calls) AS results
WHERE result.repeats >= 2 AND turn_id IS NOT NULL
GROUP BY turn_id;

-- The agents and models in each outermost turn. Turns with the same ones have the same mix, by which their sums can be
-- filtered.
CREATE TABLE root_members AS
SELECT root_turn_id, agent, model, sum(hash(agent, model) >> 24) OVER (PARTITION BY root_turn_id) AS mix
FROM (
    SELECT root_turn_id, agent, model FROM priced_calls WHERE root_turn_id IS NOT NULL
    UNION
    SELECT root_turn_id, agent, NULL FROM loaded_turns
) AS members;

-- One row for each turn, whole, with the turns nested in it rolled up. A turn with no end event is told by its calls.
CREATE TABLE loaded_turn_facts AS
WITH ends AS (
    SELECT * FROM loaded_turns
    WHERE turn_id IS NOT NULL AND event_id NOT IN (SELECT resumes FROM loaded_turns WHERE resumes IS NOT NULL)
),
joined AS (
    SELECT
        coalesce(totals.turn_id, ends.turn_id) AS turn_id,
        coalesce(ends.turn_name, totals.turn_name) AS turn_name,
        coalesce(ends.parent_turn_id, totals.parent_turn_id) AS parent_turn_id,
        coalesce(ends.root_turn_id, totals.root_turn_id) AS root_turn_id,
        coalesce(ends.labels['session'], totals.named_session) AS named_session,
        ends.session_id AS last_session,
        coalesce(ends.run_id, totals.run_id) AS run_id,
        coalesce(ends.agent, totals.agent) AS agent,
        CASE WHEN ends.turn_id IS NULL THEN totals.labels ELSE ends.labels END AS labels,
        coalesce(ends.inferred, totals.inferred) AS inferred,
        ends.turn_id IS NOT NULL AS ended,
        coalesce(ends.slice, totals.slice) AS slice,
        coalesce(ends.started_s, totals.started_s) AS started_s,
        greatest(CASE WHEN ends.parent_turn_id IS NULL THEN ends.started_s END, totals.latest_s) AS latest_s,
        -- A streamed response makes its calls after the handler's turn has ended. Stored times are rounded.
        CASE WHEN ends.duration_ms IS NULL OR totals.ended_s > ends.started_s + ends.duration_ms / 1000 + 0.001
            THEN round((totals.ended_s - coalesce(ends.started_s, totals.started_s)) * 1000, 3)
            ELSE ends.duration_ms
        END AS duration_ms,
        ends.error_type AS error_type,
        CASE WHEN last_outcome = 'error' THEN 'failed: ' || last_reason ELSE last_reason END AS last_result,
        coalesce(last_outcome = 'error', false) AS last_failed,
        model, tool_count, first_token_ms, has_catalog,
        coalesce(totals.calls, 0) AS calls,
        coalesce(totals.openings, 0) AS openings,
        coalesce(totals.repeats, 0) AS repeats,
        CASE WHEN totals.usage_missing THEN totals.input_tokens ELSE coalesce(totals.input_tokens, 0) END
            AS input_tokens,
        CASE WHEN totals.usage_missing THEN totals.output_tokens ELSE coalesce(totals.output_tokens, 0) END
            AS output_tokens,
        peak_context_tokens,
        CASE WHEN totals.cost_missing THEN totals.cost_usd ELSE coalesce(totals.cost_usd, 0) END AS cost_usd,
        coalesce(totals.usage_missing, false) AS usage_missing,
        coalesce(totals.cost_missing, false) AS cost_missing,
        coalesce(totals.call_ms, 0) AS call_ms,
        totals.calls > 0 AND totals.call_ms IS NULL AS untimed,
        coalesce(totals.backoff_ms, 0) AS backoff_ms
    FROM turn_totals AS totals FULL JOIN ends ON ends.turn_id = totals.turn_id
),
budgets AS (
    SELECT turn_id, min(CASE WHEN stopped THEN "limit" END) AS budget, bool_or("limit" = 'calls') AS on_calls
    FROM loaded_breaches
    GROUP BY turn_id
)
SELECT
    t.* EXCLUDE (untimed, named_session, last_session),
    coalesce(named_session, root.session_id, last_session, 's' || t.root_turn_id) AS session_id,
    budget,
    CASE WHEN untimed THEN NULL ELSE least(coalesce(round(busy_ms, 2), call_ms), duration_ms) END AS model_ms,
    least(backoff_ms, duration_ms - model_ms) AS waiting_ms,
    -- Turns of one kind should be alike. Those with no name are told apart by what they ask for.
    concat_ws(' ', t.agent, coalesce(turn_name, concat_ws(' ', t.model, tool_count))) AS kind,
    loops.tool AS loop_tool,
    loops.times AS loop_times,
    loops.times IS NOT NULL OR t.turn_id IN (SELECT root_turn_id FROM loops) AS holds_loop,
    coalesce(on_calls, false) AS breached_calls,
    mix,
    -- Its cell on a chart of calls against tokens.
    floor(ln(nullif(calls, 0)) * 12) AS x,
    floor(ln(nullif(greatest(CAST(input_tokens AS DOUBLE) + output_tokens, 0), 0)) * 6) AS y
FROM joined AS t
LEFT JOIN root_sessions AS root ON root.root_turn_id = t.root_turn_id
LEFT JOIN (SELECT DISTINCT root_turn_id, mix FROM root_members) AS mixed ON mixed.root_turn_id = t.root_turn_id
LEFT JOIN turn_busy ON turn_busy.member_of = t.turn_id
LEFT JOIN loops ON loops.turn_id = t.turn_id
LEFT JOIN budgets ON budgets.turn_id = t.turn_id;

CREATE VIEW turn_facts AS
SELECT * EXCLUDE (has_catalog) REPLACE (nullif(root_turn_id, turn_id) AS root_turn_id)
FROM loaded_turn_facts
WHERE slice > 0;

CREATE VIEW mixes AS
SELECT DISTINCT slice, members.mix AS mix, members.agent AS agent, members.model AS model
FROM root_members AS members JOIN loaded_turn_facts AS t ON t.root_turn_id = members.root_turn_id
WHERE slice > 0;
