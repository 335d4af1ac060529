# For `promtool test rules`. In each alert's test, the other servers and daemons stop just short of firing it.
rule_files:
  - ../../../deploy/prometheus/rules/recording.yml
  - ../../../deploy/prometheus/rules/alerts.yml
group_eval_order: [mcp-on-demand-recording, mcp-on-demand-alerts]
evaluation_interval: 1m

tests:
  - name: Each call is counted once
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="just-started"}'
        values: _ _ 110+0x8
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="just-started", server="s", tool="t", outcome="ok"}'
        values: _ _ 3+0x8
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="long-running"}'
        values: -9000+0x10
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="long-running", server="s", tool="t", outcome="ok"}'
        values: 500+0x4 502+0x5
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="new-tool"}'
        values: -9000+0x10
      - series: 'mcp_on_demand_audit_lines_lost_total{job="mcp-on-demand", instance="new-tool"}'
        values: 0+0x10
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="new-tool", server="s", tool="t", outcome="ok"}'
        values: _ _ _ 1+0x7
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="restarted"}'
        values: 0+0x3 230+0x6
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="restarted", server="s", tool="t", outcome="ok"}'
        values: 1+0x3 1+0x6
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="missed-scrapes"}'
        values: 0 0 stale _ 0+0x6
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="missed-scrapes", server="s", tool="t", outcome="ok"}'
        values: 2 2 stale _ 5+0x6
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="long-gap"}'
        values: 0 0 stale _x6 0 0
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="long-gap", server="s", tool="t", outcome="ok"}'
        values: 2 2 stale _x6 7 8
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="server-re-added"}'
        values: 0+0x10
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="server-re-added", server="s", tool="t", outcome="ok"}'
        values: 4 4 stale 1+0x7
    promql_expr_test:
      - expr: sum by (instance) (sum_over_time(mcp_on_demand:added[1h]))
        eval_time: 10m
        exp_samples:
          - { labels: '{instance="just-started"}', value: 3 }
          - { labels: '{instance="long-running"}', value: 2 }
          - { labels: '{instance="new-tool"}', value: 1 }
          - { labels: '{instance="restarted"}', value: 2 }
          - { labels: '{instance="missed-scrapes"}', value: 5 }
          - { labels: '{instance="long-gap"}', value: 3 }
          - { labels: '{instance="server-re-added"}', value: 5 }

  - name: DaemonDown fires only for a daemon that is expected to be up
    interval: 1m
    input_series:
      - series: 'up{job="mcp-on-demand", instance="a", expected="up"}'
        values: 1 1 0+0x5 1+0x5
      - series: 'up{job="mcp-on-demand", instance="off"}'
        values: 0+0x12
      - series: 'up{job="mcp-on-demand", instance="restarting", expected="up"}'
        values: 1 1 0 0 1+0x8
    alert_rule_test:
      - { alertname: McpOnDemandDaemonDown, eval_time: 4m, exp_alerts: [] }
      - alertname: McpOnDemandDaemonDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, expected: up, severity: critical }
            exp_annotations:
              summary: The daemon a does not answer.
              runbook: docs/alerts.md#mcpondemanddaemondown
      - { alertname: McpOnDemandDaemonDown, eval_time: 8m, exp_alerts: [] }

  - name: A session stays failed
    interval: 1m
    input_series:
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="s", state="failed"}'
        values: 0 1+0x5 0+0x5
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="s", state="ready"}'
        values: 1+0x40
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="recovers", state="failed"}'
        values: 0 1 0+0x10
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="waits", state="backoff"}'
        values: 1+0x12
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="starts", state="starting"}'
        values: 1+0x12
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="rests", state="stopped"}'
        values: 1+0x12
    alert_rule_test:
      - { alertname: McpOnDemandSessionFailed, eval_time: 2m, exp_alerts: [] }
      - alertname: McpOnDemandSessionFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, problem: failed, severity: critical }
            exp_annotations:
              summary: s on a has failed and is no longer restarted.
              runbook: docs/alerts.md#mcpondemandsessionfailed
      - { alertname: McpOnDemandSessionFailed, eval_time: 7m, exp_alerts: [] }
    promql_expr_test:
      - expr: sum by (server) (mcp_on_demand:health)
        eval_time: 3m
        exp_samples:
          - { labels: '{server="s"}', value: 9 }
          - { labels: '{server="recovers"}', value: 0 }
          - { labels: '{server="waits"}', value: 7 }
          - { labels: '{server="starts"}', value: 1 }
          - { labels: '{server="rests"}', value: 0 }

  - name: A stopped session stays down
    interval: 1m
    input_series:
      - series: 'mcp_on_demand_sessions_down{job="mcp-on-demand", instance="a", server="s"}'
        values: 0 2+0x6 0 0
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="s", state="ready"}'
        values: 1+0x9
      - series: 'mcp_on_demand_sessions_down{job="mcp-on-demand", instance="a", server="mended"}'
        values: 0 1+0x4 0+0x3
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="mended", state="stopped"}'
        values: 1+0x9
      - series: 'mcp_on_demand_sessions_down{job="mcp-on-demand", instance="a", server="also-failed"}'
        values: 0+0x5 1+0x3
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="also-failed", state="failed"}'
        values: 1+0x9
    alert_rule_test:
      - { alertname: McpOnDemandSessionDown, eval_time: 5m, exp_alerts: [] }
      - alertname: McpOnDemandSessionDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, problem: down, severity: warning }
            exp_annotations:
              summary: s on a has 2 sessions that are down after a fault.
              runbook: docs/alerts.md#mcpondemandsessiondown
      - { alertname: McpOnDemandSessionDown, eval_time: 8m, exp_alerts: [] }
    promql_expr_test:
      - expr: sum by (server) (mcp_on_demand:health)
        eval_time: 6m
        exp_samples:
          - { labels: '{server="s"}', value: 10 }
          - { labels: '{server="mended"}', value: 0 }
          - { labels: '{server="also-failed"}', value: 9 }

  - name: Three faults are a crash loop, and ordinary stops are not
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="a"}'
        values: 0+0x40
      - series: 'mcp_on_demand_session_stops_total{job="mcp-on-demand", instance="a", server="s", reason="crashed"}'
        values: 0 1 2+0x20
      - series: 'mcp_on_demand_session_stops_total{job="mcp-on-demand", instance="a", server="s", reason="wedged"}'
        values: _ _ _ 1+0x20
      - series: 'mcp_on_demand_session_stops_total{job="mcp-on-demand", instance="a", server="twice", reason="crashed"}'
        values: 0 1 2+0x20
      - series: 'mcp_on_demand_session_stops_total{job="mcp-on-demand", instance="a", server="idles", reason="idle"}'
        values: 0+1x20
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="twice", state="ready"}'
        values: 1+0x40
    alert_rule_test:
      - { alertname: McpOnDemandCrashLoop, eval_time: 3m, exp_alerts: [] }
      - alertname: McpOnDemandCrashLoop
        eval_time: 4m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, problem: crash_loop, severity: warning }
            exp_annotations:
              summary: s on a had 3 faults in 10 minutes.
              runbook: docs/alerts.md#mcpondemandcrashloop
      - { alertname: McpOnDemandCrashLoop, eval_time: 12m, exp_alerts: [] }
    promql_expr_test:
      - expr: sum by (server) (mcp_on_demand:health)
        eval_time: 4m
        exp_samples:
          - { labels: '{server="s"}', value: 8 }
          - { labels: '{server="twice"}', value: 2 }

  - name: Failed calls count from the first scrape of their series
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="a"}'
        values: 0+0x40
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="s", tool="t", outcome="server_error"}'
        values: _ 3+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="s", tool="t", outcome="ok"}'
        values: _ 1+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="sparse", tool="t", outcome="server_error"}'
        values: _ 2+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="busy", tool="t", outcome="server_error"}'
        values: _ 5+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="busy", tool="t", outcome="ok"}'
        values: _ 21+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="misused", tool="t", outcome="tool_error"}'
        values: 0+5x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="misused", tool="t", outcome="unknown_tool"}'
        values: 0+5x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="misused", tool="t", outcome="denied"}'
        values: 0+5x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="hangs", tool="t", outcome="timeout"}'
        values: 0+5x20
    alert_rule_test:
      - { alertname: McpOnDemandCallErrors, eval_time: 5m, exp_alerts: [] }
      - alertname: McpOnDemandCallErrors
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, problem: errors, severity: warning }
            exp_annotations:
              summary: 75% of calls to s on a fail.
              runbook: docs/alerts.md#mcpondemandcallerrors
      - { alertname: McpOnDemandCallErrors, eval_time: 17m, exp_alerts: [] }
    promql_expr_test:
      - expr: sum by (server) (mcp_on_demand:health)
        eval_time: 6m
        exp_samples:
          - { labels: '{server="s"}', value: 6 }
          - { labels: '{server="hangs"}', value: 5 }

  - name: Calls time out
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="a"}'
        values: 0+0x40
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="s", tool="t", outcome="timeout"}'
        values: _ 3+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="s", tool="t", outcome="ok"}'
        values: _ 17+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="sparse", tool="t", outcome="timeout"}'
        values: _ 2+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="busy", tool="t", outcome="timeout"}'
        values: _ 5+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="busy", tool="t", outcome="ok"}'
        values: _ 46+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="fails", tool="t", outcome="server_error"}'
        values: 0+5x20
    alert_rule_test:
      - { alertname: McpOnDemandCallTimeouts, eval_time: 5m, exp_alerts: [] }
      - alertname: McpOnDemandCallTimeouts
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, problem: timeouts, severity: warning }
            exp_annotations:
              summary: 15% of calls to s on a time out.
              runbook: docs/alerts.md#mcpondemandcalltimeouts
      - { alertname: McpOnDemandCallTimeouts, eval_time: 17m, exp_alerts: [] }

  - name: Calls are slow
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="a"}'
        values: 0+0x40
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="s", tool="t", outcome="ok"}'
        values: _ 10+0x20
      - series: 'mcp_on_demand_call_duration_seconds_bucket{job="mcp-on-demand", instance="a", server="s", tool="t", le="30"}'
        values: _ 7+0x20
      - series: 'mcp_on_demand_call_duration_seconds_bucket{job="mcp-on-demand", instance="a", server="s", tool="t", le="300"}'
        values: _ 10+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="v3", tool="t", outcome="ok"}'
        values: _ 4+0x20
      - series: 'mcp_on_demand_call_duration_seconds_bucket{job="mcp-on-demand", instance="a", server="v3", tool="t", le="30.0"}'
        values: _ 0+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="sparse", tool="t", outcome="ok"}'
        values: _ 2+0x20
      - series: 'mcp_on_demand_call_duration_seconds_bucket{job="mcp-on-demand", instance="a", server="sparse", tool="t", le="30"}'
        values: _ 0+0x20
      - series: 'mcp_on_demand_calls_total{job="mcp-on-demand", instance="a", server="busy", tool="t", outcome="ok"}'
        values: _ 100+0x20
      - series: 'mcp_on_demand_call_duration_seconds_bucket{job="mcp-on-demand", instance="a", server="busy", tool="t", le="30"}'
        values: _ 76+0x20
    alert_rule_test:
      - { alertname: McpOnDemandSlowCalls, eval_time: 10m, exp_alerts: [] }
      - alertname: McpOnDemandSlowCalls
        eval_time: 11m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, problem: slow, severity: info }
            exp_annotations:
              summary: 30% of calls to s on a take over 30 seconds.
              runbook: docs/alerts.md#mcpondemandslowcalls
          - exp_labels: { job: mcp-on-demand, instance: a, server: v3, problem: slow, severity: info }
            exp_annotations:
              summary: 100% of calls to v3 on a take over 30 seconds.
              runbook: docs/alerts.md#mcpondemandslowcalls
      - { alertname: McpOnDemandSlowCalls, eval_time: 17m, exp_alerts: [] }
    promql_expr_test:
      - expr: sum by (server) (mcp_on_demand:health)
        eval_time: 11m
        exp_samples:
          - { labels: '{server="s"}', value: 3 }
          - { labels: '{server="v3"}', value: 3 }

  - name: Memory nears its limit, or 4 GiB per session if there is no limit
    interval: 1m
    input_series:
      - series: 'mcp_on_demand_session_memory_bytes{job="mcp-on-demand", instance="a", server="s"}'
        values: 500 950+0x6 500+0x4
      - series: 'mcp_on_demand_session_memory_limit_bytes{job="mcp-on-demand", instance="a", server="s"}'
        values: 1000+0x12
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="s", state="ready"}'
        values: 1+0x12
      - series: 'mcp_on_demand_session_memory_bytes{job="mcp-on-demand", instance="a", server="unlimited"}'
        values: 0 4294967296+0x6 0+0x4
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="unlimited", state="ready"}'
        values: 1+0x12
      - series: 'mcp_on_demand_session_memory_bytes{job="mcp-on-demand", instance="a", server="below"}'
        values: 890+0x12
      - series: 'mcp_on_demand_session_memory_limit_bytes{job="mcp-on-demand", instance="a", server="below"}'
        values: 1000+0x12
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="below", state="ready"}'
        values: 1+0x12
      - series: 'mcp_on_demand_session_memory_bytes{job="mcp-on-demand", instance="a", server="allowed"}'
        values: 5368709120+0x12
      - series: 'mcp_on_demand_session_memory_limit_bytes{job="mcp-on-demand", instance="a", server="allowed"}'
        values: 8589934592+0x12
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="allowed", state="ready"}'
        values: 1+0x12
      - series: 'mcp_on_demand_session_memory_bytes{job="mcp-on-demand", instance="a", server="many"}'
        values: 5368709120+0x12
      - series: 'mcp_on_demand_sessions{job="mcp-on-demand", instance="a", server="many", state="ready"}'
        values: 2+0x12
    alert_rule_test:
      - { alertname: McpOnDemandMemoryHigh, eval_time: 5m, exp_alerts: [] }
      - alertname: McpOnDemandMemoryHigh
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, problem: memory, severity: warning }
            exp_annotations:
              summary: s on a uses 95% of its memory allowance.
              runbook: docs/alerts.md#mcpondemandmemoryhigh
          - exp_labels: { job: mcp-on-demand, instance: a, server: unlimited, problem: memory, severity: warning }
            exp_annotations:
              summary: unlimited on a uses 100% of its memory allowance.
              runbook: docs/alerts.md#mcpondemandmemoryhigh
      - { alertname: McpOnDemandMemoryHigh, eval_time: 8m, exp_alerts: [] }
    promql_expr_test:
      - expr: sum by (server) (mcp_on_demand:health)
        eval_time: 6m
        exp_samples:
          - { labels: '{server="s"}', value: 4 }
          - { labels: '{server="unlimited"}', value: 4 }
          - { labels: '{server="below"}', value: 2 }
          - { labels: '{server="allowed"}', value: 2 }
          - { labels: '{server="many"}', value: 2 }

  - name: A sandbox refuses connections
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="a"}'
        values: 0+0x20
      - series: 'mcp_on_demand_sandbox_denials_total{job="mcp-on-demand", instance="a", server="s", reason="host"}'
        values: 0 0 2+0x18
      - series: 'mcp_on_demand_sandbox_denials_total{job="mcp-on-demand", instance="a", server="s", reason="socket"}'
        values: 0 0 1+0x18
      - series: 'mcp_on_demand_sandbox_denials_total{job="mcp-on-demand", instance="a", server="quiet", reason="host"}'
        values: 0+0x20
    alert_rule_test:
      - { alertname: McpOnDemandSandboxDenials, eval_time: 1m, exp_alerts: [] }
      - alertname: McpOnDemandSandboxDenials
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, severity: info }
            exp_annotations:
              summary: The sandbox of s on a refused 3 connections in 15 minutes.
              runbook: docs/alerts.md#mcpondemandsandboxdenials
      - { alertname: McpOnDemandSandboxDenials, eval_time: 18m, exp_alerts: [] }

  - name: Tools stay held for longer than a review takes
    interval: 1m
    input_series:
      - series: 'mcp_on_demand_held_definitions{job="mcp-on-demand", instance="a", server="s"}'
        values: 0 2+0x6 0 0
      - series: 'mcp_on_demand_held_definitions{job="mcp-on-demand", instance="a", server="reviewed"}'
        values: 0 1+0x4 0+0x3
    alert_rule_test:
      - { alertname: McpOnDemandToolsHeld, eval_time: 5m, exp_alerts: [] }
      - alertname: McpOnDemandToolsHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, severity: warning }
            exp_annotations:
              summary: s on a has 2 changed definitions that are held.
              runbook: docs/alerts.md#mcpondemandtoolsheld
      - { alertname: McpOnDemandToolsHeld, eval_time: 8m, exp_alerts: [] }

  - name: Nobody answers a question
    interval: 1m
    input_series:
      - series: 'mcp_on_demand_open_questions{job="mcp-on-demand", instance="a", server="s"}'
        values: 0 1 1 2 2 0
      - series: 'mcp_on_demand_open_questions{job="mcp-on-demand", instance="a", server="answered"}'
        values: 0 1 1 1 0 0
    alert_rule_test:
      - { alertname: McpOnDemandQuestionsOpen, eval_time: 3m, exp_alerts: [] }
      - alertname: McpOnDemandQuestionsOpen
        eval_time: 4m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, server: s, severity: info }
            exp_annotations:
              summary: s on a has 2 questions that wait for an answer.
              runbook: docs/alerts.md#mcpondemandquestionsopen
      - { alertname: McpOnDemandQuestionsOpen, eval_time: 5m, exp_alerts: [] }

  - name: The config stays broken for longer than an edit takes
    interval: 1m
    input_series:
      - series: 'mcp_on_demand_config_errors{job="mcp-on-demand", instance="a"}'
        values: 0 1+0x11 0 0
      - series: 'mcp_on_demand_config_errors{job="mcp-on-demand", instance="editing"}'
        values: 0 1+0x5 0+0x8
    alert_rule_test:
      - { alertname: McpOnDemandConfigBroken, eval_time: 10m, exp_alerts: [] }
      - alertname: McpOnDemandConfigBroken
        eval_time: 11m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, severity: warning }
            exp_annotations:
              summary: The config of a is broken.
              runbook: docs/alerts.md#mcpondemandconfigbroken
      - { alertname: McpOnDemandConfigBroken, eval_time: 13m, exp_alerts: [] }

  - name: Audit lines are lost
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="a"}'
        values: 0+0x40
      - series: 'mcp_on_demand_audit_lines_lost_total{job="mcp-on-demand", instance="a"}'
        values: 0 0 4+0x20
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="long-ago"}'
        values: -9000+0x20
      - series: 'mcp_on_demand_audit_lines_lost_total{job="mcp-on-demand", instance="long-ago"}'
        values: 9+0x20
    alert_rule_test:
      - { alertname: McpOnDemandAuditLinesLost, eval_time: 1m, exp_alerts: [] }
      - alertname: McpOnDemandAuditLinesLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, severity: warning }
            exp_annotations:
              summary: The audit log of a lost 4 lines in 15 minutes.
              runbook: docs/alerts.md#mcpondemandauditlineslost
      - { alertname: McpOnDemandAuditLinesLost, eval_time: 18m, exp_alerts: [] }

  - name: The serving thread stalls
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="a"}'
        values: 0+0x20
      - series: 'mcp_on_demand_event_loop_lag_seconds_sum{job="mcp-on-demand", instance="a"}'
        values: 0 0 20+0x18
      - series: 'process_start_time_seconds{job="mcp-on-demand", instance="busy"}'
        values: 0+0x20
      - series: 'mcp_on_demand_event_loop_lag_seconds_sum{job="mcp-on-demand", instance="busy"}'
        values: 0+2.5x20
    alert_rule_test:
      - { alertname: McpOnDemandDaemonLagging, eval_time: 1m, exp_alerts: [] }
      - alertname: McpOnDemandDaemonLagging
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: mcp-on-demand, instance: a, severity: warning }
            exp_annotations:
              summary: The daemon a kept all calls waiting for 20s in 5 minutes.
              runbook: docs/alerts.md#mcpondemanddaemonlagging
      - { alertname: McpOnDemandDaemonLagging, eval_time: 10m, exp_alerts: [] }
