groups:
  - name: callsheet
    rules:
      - alert: CallsheetDown
        expr: up{job="callsheet"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The service or its database is not answering, so no other Callsheet alert can fire.

      - alert: CallsheetNoWorkers
        expr: callsheet_provider_backlog_cells > 0 and callsheet_provider_workers == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Cells wait for provider {{ $labels.provider }}, and no live worker can serve it."

      - alert: CallsheetProviderPaused
        expr: callsheet_provider_paused == 1 and callsheet_provider_backlog_cells > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Provider {{ $labels.provider }}, or a model of it, is paused. `callsheet status NAME` says why."

      - alert: CallsheetPlanBlocked
        expr: callsheet_plan_blocked == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Plan {{ $labels.plan }} has paused itself. `callsheet status {{ $labels.plan }}` says why."

      # A batch may rightly take a day, so a plan that waits for one is not stalled.
      - alert: CallsheetPlanStalled
        expr: |
          sum by (plan) (changes(callsheet_plan_cells{state=~"accepted|failed"}[5m])) == 0
          and on (plan) callsheet_plan_state{state="running"} == 1
          and on (plan) callsheet_plan_open_batches == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Plan {{ $labels.plan }} is running but has finished no cell for at least 15 minutes."

      # Reservations come and go with the calls in flight, so only a lasting share counts.
      - alert: CallsheetBudgetNearlySpent
        expr: |
          callsheet_plan_committed_usd / callsheet_plan_budget_usd >= 0.9
          and on (plan) callsheet_plan_state{state=~"running|paused"} == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Plan {{ $labels.plan }} has committed {{ $value | humanizePercentage }} of its budget."

      # Fires for an hour after each change, even if the plan ends sooner.
      - alert: CallsheetServedModelChanged
        expr: |
          callsheet_plan_served_models > 1
          unless callsheet_plan_served_models == callsheet_plan_served_models offset 1h
        labels: { severity: warning }
        annotations:
          summary: "A model of plan {{ $labels.plan }} has been answered by {{ $value }} different versions."
