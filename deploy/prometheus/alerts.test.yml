# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a service that is down, but not one missed scrape
    interval: 1m
    input_series:
      - { series: 'up{job="callsheet"}', values: 1 0 1 0x5 }
    alert_rule_test:
      - { alertname: CallsheetDown, eval_time: 1m }
      - alertname: CallsheetDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: callsheet, severity: critical }
            exp_annotations:
              summary: The service or its database is not answering, so no other Callsheet alert can fire.

  - name: providers with no worker or a pause, but only while cells wait for them
    interval: 1m
    input_series:
      - { series: 'callsheet_provider_backlog_cells{provider="stuck"}', values: 7x5 }
      - { series: 'callsheet_provider_workers{provider="stuck"}', values: 0x5 }
      - { series: 'callsheet_provider_paused{provider="stuck"}', values: 1x5 }
      - { series: 'callsheet_provider_backlog_cells{provider="unused"}', values: 0x5 }
      - { series: 'callsheet_provider_workers{provider="unused"}', values: 0x5 }
      - { series: 'callsheet_provider_paused{provider="unused"}', values: 1x5 }
      - { series: 'callsheet_provider_backlog_cells{provider="busy"}', values: 7x5 }
      - { series: 'callsheet_provider_workers{provider="busy"}', values: 2x5 }
      - { series: 'callsheet_provider_paused{provider="busy"}', values: 0x5 }
    alert_rule_test:
      - alertname: CallsheetNoWorkers
        eval_time: 3m
        exp_alerts:
          - exp_labels: { provider: stuck, severity: critical }
            exp_annotations:
              summary: Cells wait for provider stuck, and no live worker can serve it.
      - alertname: CallsheetProviderPaused
        eval_time: 3m
        exp_alerts:
          - exp_labels: { provider: stuck, severity: critical }
            exp_annotations:
              summary: Provider stuck, or a model of it, is paused. `callsheet status NAME` says why.

  - name: a plan that paused itself
    interval: 1m
    input_series:
      - { series: 'callsheet_plan_blocked{plan="broke"}', values: 1x5 }
      - { series: 'callsheet_plan_blocked{plan="fine"}', values: 0x5 }
    alert_rule_test:
      - alertname: CallsheetPlanBlocked
        eval_time: 3m
        exp_alerts:
          - exp_labels: { plan: broke, severity: warning }
            exp_annotations:
              summary: Plan broke has paused itself. `callsheet status broke` says why.

  - name: a stalled plan, but not one that is slow, paused or waiting for a batch
    interval: 1m
    input_series:
      - { series: 'callsheet_plan_cells{plan="stalled",state="accepted"}', values: 0+9x5 45x30 }
      - { series: 'callsheet_plan_state{plan="stalled",state="running"}', values: 1x35 }
      - { series: 'callsheet_plan_open_batches{plan="stalled"}', values: 0x35 }
      - { series: 'callsheet_plan_cells{plan="slow",state="accepted"}', values: 1x11 2x11 3x11 }
      - { series: 'callsheet_plan_state{plan="slow",state="running"}', values: 1x35 }
      - { series: 'callsheet_plan_open_batches{plan="slow"}', values: 0x35 }
      - { series: 'callsheet_plan_cells{plan="paused",state="accepted"}', values: 5x35 }
      - { series: 'callsheet_plan_state{plan="paused",state="running"}', values: 0x35 }
      - { series: 'callsheet_plan_open_batches{plan="paused"}', values: 0x35 }
      - { series: 'callsheet_plan_cells{plan="batched",state="accepted"}', values: 5x35 }
      - { series: 'callsheet_plan_state{plan="batched",state="running"}', values: 1x35 }
      - { series: 'callsheet_plan_open_batches{plan="batched"}', values: 1x35 }
    alert_rule_test:
      - { alertname: CallsheetPlanStalled, eval_time: 19m }
      - alertname: CallsheetPlanStalled
        eval_time: 35m
        exp_alerts:
          - exp_labels: { plan: stalled, severity: warning }
            exp_annotations:
              summary: Plan stalled is running but has finished no cell for at least 15 minutes.

  - name: a budget nearly spent, but not once the plan is completed
    interval: 1m
    input_series:
      - { series: 'callsheet_plan_budget_usd{plan="tight"}', values: 20x9 }
      - { series: 'callsheet_plan_committed_usd{plan="tight"}', values: 17x4 19x4 }
      - { series: 'callsheet_plan_state{plan="tight",state="running"}', values: 1x9 }
      - { series: 'callsheet_plan_budget_usd{plan="done"}', values: 20x9 }
      - { series: 'callsheet_plan_committed_usd{plan="done"}', values: 19x9 }
      - { series: 'callsheet_plan_state{plan="done",state="completed"}', values: 1x9 }
    alert_rule_test:
      - { alertname: CallsheetBudgetNearlySpent, eval_time: 4m }
      - alertname: CallsheetBudgetNearlySpent
        eval_time: 9m
        exp_alerts:
          - exp_labels: { plan: tight, severity: warning }
            exp_annotations:
              summary: Plan tight has committed 95% of its budget.

  - name: a change of served model, for an hour
    interval: 1m
    input_series:
      - { series: 'callsheet_plan_served_models{plan="pilot"}', values: 0 1x9 2x90 }
    alert_rule_test:
      - { alertname: CallsheetServedModelChanged, eval_time: 5m }
      - alertname: CallsheetServedModelChanged
        eval_time: 12m
        exp_alerts:
          - exp_labels: { plan: pilot, severity: warning }
            exp_annotations:
              summary: A model of plan pilot has been answered by 2 different versions.
      - { alertname: CallsheetServedModelChanged, eval_time: 80m }
