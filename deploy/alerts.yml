# The thresholds are starting points: set them to your own traffic.
groups:
  - name: turnmeter
    rules:
      - alert: TurnmeterRepeatedCalls
        expr: |
          sum by (model) (increase(turnmeter_calls_total{cause=~"reask|transport_retry|resend|fallback"}[15m]))
            / (sum by (model) (increase(turnmeter_calls_total[15m])) >= 20) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.model }} are retries or re-asks"
          description: "See which layer repeats them: turnmeter report calls --since 1h"

      - alert: TurnmeterFailedCalls
        expr: |
          sum by (model) (increase(turnmeter_calls_total{outcome="error"}[15m]))
            / (sum by (model) (increase(turnmeter_calls_total[15m])) >= 20) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.model }} fail"
          description: "See how: turnmeter report stops --since 1h"

      - alert: TurnmeterLongTurns
        expr: |
          sum by (turn_name) (increase(turnmeter_turn_calls_count[15m]))
            - sum by (turn_name) (increase(turnmeter_turn_calls_bucket{le="20.0"}[15m])) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "A turn named {{ $labels.turn_name }} made more than 20 calls"
          description: "See whether it is a loop: turnmeter report calls --since 1h"

      - alert: TurnmeterRunawayContext
        expr: |
          sum by (turn_name) (increase(turnmeter_turn_tokens_count[15m]))
            - sum by (turn_name) (increase(turnmeter_turn_tokens_bucket{le="500000.0"}[15m])) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "A turn named {{ $labels.turn_name }} used more than 500,000 tokens"
          description: "See what filled its context: turnmeter report cost --since 1h"

      - alert: TurnmeterCostSurge
        expr: |
          sum(increase(turnmeter_cost_usd_total[1h])) > 5
            and sum(rate(turnmeter_cost_usd_total[1h])) > 4 * sum(rate(turnmeter_cost_usd_total[1d] offset 1h))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The last hour cost ${{ $value | printf "%.2f" }}, over four times the hourly mean of the day before'
          description: "See where it went: turnmeter report cost --since 1h"

      - alert: TurnmeterSlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (model, le) (rate(turnmeter_first_token_seconds_bucket[15m]))) > 3
            and sum by (model) (increase(turnmeter_first_token_seconds_count[15m])) >= 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One stream in twenty from {{ $labels.model }} takes over 3 s to start"
          description: "turnmeter report latency --since 1h"

      - alert: TurnmeterBudgetBreached
        expr: sum by (limit, action) (increase(turnmeter_budget_breaches_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A turn reached its {{ $labels.limit }} budget ({{ $labels.action }})"
          description: "turnmeter report stops --since 1h"

      - alert: TurnmeterBudgetNearlySpent
        expr: turnmeter_budget_used_ratio{per!~"session|run"} >= 0.8
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of a {{ $labels.limit }} budget per {{ $labels.per }} is spent"
          description: "See whose: turnmeter budgets"

      - alert: TurnmeterLostEvents
        expr: increase(turnmeter_lost_events_total[15m]) > 0 or increase(turnmeter_unobserved_requests_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The record has gaps, so every total is a lower bound"
          description: "See why: turnmeter report --since 1h"

      - alert: TurnmeterBlind
        expr: turnmeter_read_success == 0 or up{job="turnmeter"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "turnmeter on {{ $labels.instance }} is down or cannot read its data, so no other alert can fire"
          description: "Read the stderr of turnmeter serve."
