# The dashboards and alerts read these rules. Each rule depends on earlier ones, so they form one group.
groups:
  - name: mcp-on-demand-recording
    rules:
      # increase() misses whatever a counter holds when it is first scraped: the first call of each
      # tool, the first error of each kind, and all that happens just after a call starts the daemon.
      # On a workstation that is much of the traffic. The next two rules replace increase().

      # Copies every counter, with its name in the label `counter`. The label `started` gives each
      # run of the daemon a separate series.
      - record: mcp_on_demand:counted
        expr: |
          label_replace(
            {__name__=~"mcp_on_demand_.+_(total|bucket|sum|count)", job="mcp-on-demand"},
            "counter", "$1", "__name__", "mcp_on_demand_(.+)"
          )
          * on (job, instance) group_left (started)
          count_values by (job, instance) (
            "started", max by (job, instance) (process_start_time_seconds{job="mcp-on-demand"})
          )

      # Records what each counter gained since the previous evaluation, so sum_over_time() gives a
      # count. A new series counts in full, unless its daemon was already running long before
      # Prometheus first scraped it.
      - record: mcp_on_demand:added
        expr: |
          sum without (started) (
            mcp_on_demand:counted - last_over_time(mcp_on_demand:counted[5m] offset 1ms) >= 0
            or
            mcp_on_demand:counted and on (job, instance, started) last_over_time(mcp_on_demand:counted[5m] offset 1ms)
            or
            mcp_on_demand:counted and on (job, instance) time() - process_start_time_seconds{job="mcp-on-demand"} < 300
          )

      # A tool's own error, a caller's mistake and a refusal by policy do not count as server failures.
      - record: mcp_on_demand:failed_calls:added
        expr: |
          mcp_on_demand:added{
            counter="calls_total",
            outcome=~"timeout|server_error|start_failed|unavailable|outcome_unknown|busy|bad_config|auth_required"
          }

      - record: mcp_on_demand:faults:added
        expr: |
          mcp_on_demand:added{
            counter="session_stops_total",
            reason=~"crashed|disconnected|start_failed|wedged|memory_limit|internal"
          }

      - record: mcp_on_demand:calls:sum15m
        expr: sum by (job, instance, user, server) (sum_over_time(mcp_on_demand:added{counter="calls_total"}[15m]))

      - record: mcp_on_demand:sessions:sum
        expr: sum by (job, instance, user, server, state) (mcp_on_demand_sessions{job="mcp-on-demand"})

      # mcp_on_demand:problem has a series for each problem of a server. The rules that use a ratio
      # also require three affected calls, because on a workstation it is normal for one of only
      # two calls in 15 minutes to fail.
      - record: mcp_on_demand:problem
        labels: { problem: failed }
        expr: sum without (state) (mcp_on_demand:sessions:sum{state="failed"}) > 0

      - record: mcp_on_demand:problem
        labels: { problem: down }
        expr: sum by (job, instance, user, server) (mcp_on_demand_sessions_down{job="mcp-on-demand"}) > 0

      - record: mcp_on_demand:problem
        labels: { problem: crash_loop }
        expr: sum by (job, instance, user, server) (sum_over_time(mcp_on_demand:faults:added[10m])) >= 3

      - record: mcp_on_demand:problem
        labels: { problem: errors }
        expr: |
          (sum by (job, instance, user, server) (sum_over_time(mcp_on_demand:failed_calls:added{outcome!="timeout"}[15m])) >= 3)
          / mcp_on_demand:calls:sum15m > 0.2

      - record: mcp_on_demand:problem
        labels: { problem: timeouts }
        expr: |
          (sum by (job, instance, user, server) (sum_over_time(mcp_on_demand:failed_calls:added{outcome="timeout"}[15m])) >= 3)
          / mcp_on_demand:calls:sum15m > 0.1

      # Prometheus 3 stores the bucket bound 30 as 30.0, so both spellings are matched.
      - record: mcp_on_demand:problem
        labels: { problem: slow }
        expr: |
          (
            mcp_on_demand:calls:sum15m
            - sum by (job, instance, user, server) (
              sum_over_time(mcp_on_demand:added{counter="call_duration_seconds_bucket", le=~"30|30\\.0"}[15m])
            ) >= 3
          )
          / mcp_on_demand:calls:sum15m > 0.25

      # A server with no memory limit is compared with 4 GiB for each ready session.
      - record: mcp_on_demand:problem
        labels: { problem: memory }
        expr: |
          sum by (job, instance, user, server) (mcp_on_demand_session_memory_bytes{job="mcp-on-demand"})
          / (
            sum by (job, instance, user, server) (mcp_on_demand_session_memory_limit_bytes{job="mcp-on-demand"})
            or 4 * 2^30 * (sum without (state) (mcp_on_demand:sessions:sum{state="ready"}) > 0)
          ) > 0.9

      # Scores each server by its worst condition. The dashboards call a server sick from 3 up.
      # A server that is both failed and down scores as failed.
      - record: mcp_on_demand:health
        expr: |
          max by (job, instance, user, server) (
               9 * sgn(mcp_on_demand:problem{problem="failed"})
            or on (job, instance, user, server) 10 * sgn(mcp_on_demand:problem{problem="down"})
            or 8 * sgn(mcp_on_demand:problem{problem="crash_loop"})
            or 7 * sgn(mcp_on_demand:sessions:sum{state="backoff"})
            or 6 * sgn(mcp_on_demand:problem{problem="errors"})
            or 5 * sgn(mcp_on_demand:problem{problem="timeouts"})
            or 4 * sgn(mcp_on_demand:problem{problem="memory"})
            or 3 * sgn(mcp_on_demand:problem{problem="slow"})
            or 2 * sgn(mcp_on_demand:sessions:sum{state="ready"})
            or 1 * sgn(mcp_on_demand:sessions:sum{state=~"starting|stopping"})
            or 0 * mcp_on_demand:sessions:sum
          )
