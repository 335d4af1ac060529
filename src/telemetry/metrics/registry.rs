//! Defines the name, help text and labels of every metric.

use std::collections::HashMap;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{
    CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
    Opts, Registry,
};

const CALL_BUCKETS: [f64; 20] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
    30.0, 60.0, 300.0, 1800.0,
];
const WAIT_BUCKETS: [f64; 12] = [0.0001, 0.001, 0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0, 300.0, 1800.0];
const LAG_BUCKETS: [f64; 8] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 10.0];
const START_BUCKETS: [f64; 11] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

pub struct Series {
    pub registry: Registry,
    pub config_errors: IntGauge,
    pub jobs_running: IntGauge,
    pub audit_lines_lost: IntCounter,
    pub spans_lost: IntCounter,
    pub event_loop_lag: Histogram,
    pub refusals: IntCounterVec,
    pub calls: IntCounterVec,
    pub call_duration: HistogramVec,
    pub queue_wait: HistogramVec,
    pub cold_starts: IntCounterVec,
    pub calls_in_flight: IntGaugeVec,
    pub sessions: IntGaugeVec,
    pub sessions_down: IntGaugeVec,
    pub session_memory: IntGaugeVec,
    pub session_memory_limit: IntGaugeVec,
    pub session_cpu: CounterVec,
    pub session_restarts: IntCounterVec,
    pub session_start_duration: HistogramVec,
    pub session_stops: IntCounterVec,
    pub sandbox_denials: IntCounterVec,
    pub definition_changes: IntCounterVec,
    pub held_definitions: IntGaugeVec,
    pub open_questions: IntGaugeVec,
    pub catalog_tokens: IntGaugeVec,
    pub context_tokens_saved: IntGaugeVec,
    pub schema_tokens_delivered: IntCounterVec,
    pub result_tokens_saved: IntCounterVec,
    pub result_tokens_estimated: IntCounterVec,
}

impl Series {
    #[rustfmt::skip]
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("mcp_on_demand");
        let counter = |name, labels: &[&str], help| register(&registry, IntCounterVec::new(opts(name, help), labels)?);
        let gauge = |name, labels: &[&str], help| register(&registry, IntGaugeVec::new(opts(name, help), labels)?);
        let plain_gauge = |name, help| register(&registry, IntGauge::with_opts(opts(name, help))?);
        let histogram = |name, labels: &[&str], buckets: &[f64], help| {
            register(&registry, HistogramVec::new(HistogramOpts::from(opts(name, help)).buckets(buckets.to_vec()), labels)?)
        };

        crate::platform::processes::register_own_metrics(&registry)?;
        let build = gauge("build_info", &["version"], "Always 1; the label is the running version.")?;
        build.with_label_values(&[crate::api::version()]).set(1);
        let lost = opts("audit_lines_lost_total", "Lines that did not reach the audit log.");
        let spans_lost = opts("spans_lost_total", "Spans that did not reach the collector of traces.");
        let cpu = opts("session_cpu_seconds_total", "CPU time of a server's process trees.");
        let lag = opts("event_loop_lag_seconds", "How long a task had to wait for the thread that serves all calls.");
        Ok(Self {
            event_loop_lag: register(&registry, Histogram::with_opts(HistogramOpts::from(lag).buckets(LAG_BUCKETS.to_vec()))?)?,
            config_errors: plain_gauge("config_errors", "Problems in mcp-configs.json: the file \
                 as a whole, and each broken entry.")?,
            jobs_running: plain_gauge("jobs_running", "Detached calls in progress.")?,
            audit_lines_lost: register(&registry, IntCounter::with_opts(lost)?)?,
            spans_lost: register(&registry, IntCounter::with_opts(spans_lost)?)?,
            refusals: counter("refusals_total", &["reason"], "Rejected requests, by reason.")?,
            calls: counter("calls_total", &["server", "tool", "outcome"], "Tool calls by how they ended.")?,
            call_duration: histogram("call_duration_seconds", &["server", "tool"], &CALL_BUCKETS,
                "How long the caller waited for a tool call, a cold start included.")?,
            queue_wait: histogram("call_queue_wait_seconds", &["server"], &WAIT_BUCKETS,
                "How long a call waited for a start or a free slot.")?,
            cold_starts: counter("cold_starts_total", &["server"], "Calls that had to wait for their server to start.")?,
            calls_in_flight: gauge("calls_in_flight", &["server"], "Tool calls accepted and not yet answered.")?,
            sessions: gauge("sessions", &["server", "state"], "Sessions in each state.")?,
            sessions_down: gauge("sessions_down", &["server"], "Stopped sessions that ended in a fault, and that nothing will restart.")?,
            session_memory: gauge("session_memory_bytes", &["server"], "Resident memory of a server's process trees.")?,
            session_memory_limit: gauge("session_memory_limit_bytes", &["server"],
                "A server's memoryLimit, times its running sessions.")?,
            session_cpu: register(&registry, CounterVec::new(cpu, &["server"])?)?,
            session_restarts: counter("session_restarts_total", &["server"], "Processes started after a fault or by restart.")?,
            session_start_duration: histogram("session_start_duration_seconds", &["server"], &START_BUCKETS,
                "Time from spawning a server to having its tool list.")?,
            session_stops: counter("session_stops_total", &["server", "reason"], "Server processes ended, by reason.")?,
            sandbox_denials: counter("sandbox_denials_total", &["server", "reason"],
                "Connections and name look-ups that a server's sandbox refused, by reason.")?,
            definition_changes: counter("definition_changes_total", &["server"],
                "Tool definitions and instructions that were found to differ from the approved ones.")?,
            held_definitions: gauge("held_definitions", &["server"],
                "New or changed tools and instructions that are held until they are approved.")?,
            open_questions: gauge("open_questions", &["server"], "Questions and confirmations that wait for an answer.")?,
            catalog_tokens: gauge("catalog_tokens", &["server"],
                "Tokens (o200k_base) of a server's tool list, which \
                 a host that loads it carries in every prompt.")?,
            context_tokens_saved: gauge("context_tokens_saved", &["server"],
                "Catalog tokens minus the distinct definitions delivered since the server last stopped.")?,
            schema_tokens_delivered: counter("schema_tokens_delivered_total", &["server"],
                "Tokens of tool definitions delivered, repeats included.")?,
            result_tokens_saved: counter("result_tokens_saved_total", &["server", "kind"],
                "Tokens of full results minus the tokens delivered.")?,
            result_tokens_estimated: counter("result_tokens_estimated_total", &["server", "kind"],
                "Saved result tokens that were estimated from sizes because the token counter was busy.")?,
            registry,
        })
    }

    /// Removes every series whose `server` label satisfies `is_gone`.
    pub fn remove(&self, is_gone: &dyn Fn(&str) -> bool) {
        for gauge in [
            &self.calls_in_flight,
            &self.catalog_tokens,
            &self.context_tokens_saved,
            &self.held_definitions,
            &self.open_questions,
        ] {
            remove(gauge, is_gone);
        }
        for counter in [
            &self.calls,
            &self.cold_starts,
            &self.session_restarts,
            &self.session_stops,
            &self.definition_changes,
            &self.sandbox_denials,
            &self.schema_tokens_delivered,
            &self.result_tokens_saved,
            &self.result_tokens_estimated,
        ] {
            remove(counter, is_gone);
        }
        for histogram in [&self.call_duration, &self.queue_wait, &self.session_start_duration] {
            remove(histogram, is_gone);
        }
        remove(&self.session_cpu, is_gone);
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

fn remove<B: MetricVecBuilder>(metric: &MetricVec<B>, is_gone: &dyn Fn(&str) -> bool) {
    for series in metric.collect().iter().flat_map(|family| family.get_metric()) {
        let labels: HashMap<_, _> =
            series.get_label().iter().map(|label| (label.name(), label.value())).collect();
        if labels.get("server").is_some_and(|server| is_gone(server)) {
            let _ = metric.remove(&labels);
        }
    }
}
