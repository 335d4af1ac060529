# The thresholds of mcp_on_demand:problem are in recording.yml, so that the dashboards share them.
groups:
  - name: mcp-on-demand-alerts
    rules:
      # A daemon that runs on demand is often off, so only targets labelled expected="up" count.
      - alert: McpOnDemandDaemonDown
        expr: up{job="mcp-on-demand", expected="up"} == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "The daemon {{ $labels.instance }} does not answer."
          runbook: docs/alerts.md#mcpondemanddaemondown

      - alert: McpOnDemandSessionFailed
        expr: mcp_on_demand:problem{problem="failed"}
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.instance }} has failed and is no longer restarted."
          runbook: docs/alerts.md#mcpondemandsessionfailed

      - alert: McpOnDemandSessionDown
        expr: mcp_on_demand:problem{problem="down"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.instance }} has {{ $value }} sessions that are down after a fault."
          runbook: docs/alerts.md#mcpondemandsessiondown

      - alert: McpOnDemandCrashLoop
        expr: mcp_on_demand:problem{problem="crash_loop"}
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.instance }} had {{ $value }} faults in 10 minutes."
          runbook: docs/alerts.md#mcpondemandcrashloop

      - alert: McpOnDemandCallErrors
        expr: mcp_on_demand:problem{problem="errors"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.server }} on {{ $labels.instance }} fail."
          runbook: docs/alerts.md#mcpondemandcallerrors

      - alert: McpOnDemandCallTimeouts
        expr: mcp_on_demand:problem{problem="timeouts"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.server }} on {{ $labels.instance }} time out."
          runbook: docs/alerts.md#mcpondemandcalltimeouts

      - alert: McpOnDemandSlowCalls
        expr: mcp_on_demand:problem{problem="slow"}
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.server }} on {{ $labels.instance }} take over 30 seconds."
          runbook: docs/alerts.md#mcpondemandslowcalls

      - alert: McpOnDemandMemoryHigh
        expr: mcp_on_demand:problem{problem="memory"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory allowance."
          runbook: docs/alerts.md#mcpondemandmemoryhigh

      - alert: McpOnDemandSandboxDenials
        expr: sum by (job, instance, user, server) (sum_over_time(mcp_on_demand:added{counter="sandbox_denials_total"}[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: "The sandbox of {{ $labels.server }} on {{ $labels.instance }} refused {{ $value }} connections in 15 minutes."
          runbook: docs/alerts.md#mcpondemandsandboxdenials

      - alert: McpOnDemandToolsHeld
        expr: sum by (job, instance, user, server) (mcp_on_demand_held_definitions{job="mcp-on-demand"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.instance }} has {{ $value }} changed definitions that are held."
          runbook: docs/alerts.md#mcpondemandtoolsheld

      # By default a question is cancelled after 5 minutes, so this fires while it can still be answered.
      - alert: McpOnDemandQuestionsOpen
        expr: sum by (job, instance, user, server) (mcp_on_demand_open_questions{job="mcp-on-demand"}) > 0
        for: 3m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.instance }} has {{ $value }} questions that wait for an answer."
          runbook: docs/alerts.md#mcpondemandquestionsopen

      - alert: McpOnDemandConfigBroken
        expr: max by (job, instance, user) (mcp_on_demand_config_errors{job="mcp-on-demand"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The config of {{ $labels.instance }} is broken."
          runbook: docs/alerts.md#mcpondemandconfigbroken

      - alert: McpOnDemandAuditLinesLost
        expr: sum by (job, instance, user) (sum_over_time(mcp_on_demand:added{counter="audit_lines_lost_total"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The audit log of {{ $labels.instance }} lost {{ $value }} lines in 15 minutes."
          runbook: docs/alerts.md#mcpondemandauditlineslost

      # The sum counts one long stall as well as many short ones. A healthy daemon adds about a second in 5 minutes.
      - alert: McpOnDemandDaemonLagging
        expr: sum by (job, instance, user) (sum_over_time(mcp_on_demand:added{counter="event_loop_lag_seconds_sum"}[5m])) > 15
        labels: { severity: warning }
        annotations:
          summary: "The daemon {{ $labels.instance }} kept all calls waiting for {{ $value | humanizeDuration }} in 5 minutes."
          runbook: docs/alerts.md#mcpondemanddaemonlagging
