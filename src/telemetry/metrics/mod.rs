//! The daemon's Prometheus metrics.

pub mod history;
mod registry;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use prometheus::core::Collector;
use prometheus::{Counter, IntGauge, TextEncoder};
use strum::VariantArray;

use crate::api::{Principal, SessionState, TokensSaved};
use crate::platform::sandbox::DenialReason;
use crate::util::sync::Mutex;
use history::{History, RecentCall};
use registry::Series;

/// Limits the number of `tool` labels for one server, because a server may keep inventing tools. Further
/// tools are counted as [`UNKNOWN_TOOL`].
const MAX_TOOL_LABELS: usize = 500;
/// A tool with a longer name is counted as [`UNKNOWN_TOOL`] too.
const MAX_TOOL_LABEL_BYTES: usize = 256;
const UNKNOWN_TOOL: &str = "unknown";
const STOP_REASONS: [&str; 12] = [
    "idle",
    "evicted",
    "requested",
    "restarted",
    "reconfigured",
    "listed",
    "start_failed",
    "crashed",
    "disconnected",
    "wedged",
    "memory_limit",
    "internal",
];
const DENIAL_REASONS: [&str; 5] = ["host", "private_address", "daemon_port", "socket", "not_relayed"];

pub struct Metrics {
    series: Series,
    tool_labels: Mutex<HashMap<String, HashSet<String>>>,
    pub history: Mutex<History>,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ResultKind {
    Text,
    Media,
}

/// Why a request was rejected.
#[derive(Clone, Copy, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    Unauthenticated,
    ForeignOrigin,
    Denied,
    ConfirmationRequired,
    Busy,
    TooLarge,
    BadRequest,
}

/// The state of one server at the time of a scrape.
#[derive(Default)]
pub struct ServerSnapshot {
    /// The states of the server's sessions, except for stopped ones.
    pub states: Vec<SessionState>,
    /// How many of the stopped sessions ended in a fault.
    pub down_count: usize,
    pub memory: u64,
    pub memory_limit: Option<u64>,
    pub has_sandbox: bool,
    pub held_definitions: usize,
}

/// Counts a question as open until this is dropped.
pub struct OpenQuestion(IntGauge);

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// A call in progress, from [`Metrics::call_started`] to [`Metrics::call_ended`].
pub struct CallRecord<'a> {
    in_flight: IntGauge,
    pub began: Instant,
    server: &'a str,
    /// The `tool` label. Set this only to a name from the server's catalog, so that callers cannot create
    /// arbitrary labels.
    pub tool: &'a str,
    pub outcome: &'static str,
}

/// Adds one process tree's CPU time to its server's counter. Readings may repeat or arrive out of order.
pub struct CpuMeter {
    counter: Counter,
    counted_millis: AtomicU64,
}

impl CpuMeter {
    /// Records that the tree has used `total` CPU time so far.
    pub fn read(&self, total: Duration) {
        let total_millis = total.as_millis() as u64;
        let counted_millis = self.counted_millis.fetch_max(total_millis, Ordering::Relaxed);
        self.counter.inc_by(total_millis.saturating_sub(counted_millis) as f64 / 1000.0);
    }
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let series = Series::new()?;
        // Creating a series makes it start at zero.
        for reason in Refusal::VARIANTS {
            series.refusals.with_label_values(&[<&str>::from(reason)]);
        }
        Ok(Self { series, tool_labels: Mutex::default(), history: Mutex::default() })
    }

    /// Encodes all metrics in Prometheus's text format. The series of a server are removed if it is in
    /// neither `servers` nor `also_kept`.
    pub fn render(
        &self,
        servers: &HashMap<String, ServerSnapshot>,
        also_kept: &[&str],
        config_errors: usize,
        jobs: usize,
    ) -> prometheus::Result<String> {
        let series = &self.series;
        let is_gone = |server: &str| !servers.contains_key(server) && !also_kept.contains(&server);
        // Scrapes take turns, because each one resets and refills the gauges.
        static SCRAPE_LOCK: Mutex<()> = Mutex::new(());
        let _guard = SCRAPE_LOCK.lock();
        self.forget_servers(&is_gone);
        for gauge in
            [&series.sessions, &series.sessions_down, &series.session_memory, &series.session_memory_limit]
        {
            gauge.reset();
        }
        for (server, snapshot) in servers {
            self.set_session_gauges(server, snapshot);
            self.create_series(server);
            series.held_definitions.with_label_values(&[server]).set(snapshot.held_definitions as i64);
            for reason in DENIAL_REASONS.into_iter().filter(|_| snapshot.has_sandbox) {
                series.sandbox_denials.with_label_values(&[server.as_str(), reason]);
            }
        }
        series.config_errors.set(config_errors as i64);
        series.jobs_running.set(jobs as i64);
        TextEncoder::new().encode_to_string(&series.registry.gather())
    }

    /// Removes the series of the servers that `is_gone` accepts. This goes through every series.
    pub fn forget_servers(&self, is_gone: &dyn Fn(&str) -> bool) {
        self.series.remove(is_gone);
        self.tool_labels.lock().retain(|server, _| !is_gone(server));
    }

    fn set_session_gauges(
        &self,
        server: &str,
        ServerSnapshot { states, down_count, memory, memory_limit, .. }: &ServerSnapshot,
    ) {
        let series = &self.series;
        for &state in SessionState::VARIANTS {
            let count = states.iter().filter(|other| **other == state).count()
                + usize::from(states.is_empty() && state == SessionState::Stopped);
            series.sessions.with_label_values(&[server, state.name()]).set(count as i64);
        }
        series.sessions_down.with_label_values(&[server]).set(*down_count as i64);
        series.session_memory.with_label_values(&[server]).set(memory.cast_signed());
        if let Some(limit) = memory_limit {
            let running = states.iter().filter(|state| state.is_active()).count().max(1) as u64;
            series
                .session_memory_limit
                .with_label_values(&[server])
                .set(limit.saturating_mul(running).cast_signed());
        }
    }

    /// Creates a server's missing series with a value of zero, so that PromQL's `increase` sees their first step.
    fn create_series(&self, server: &str) {
        let series = &self.series;
        for counter in [&series.cold_starts, &series.session_restarts, &series.schema_tokens_delivered] {
            counter.with_label_values(&[server]);
        }
        for gauge in [&series.calls_in_flight, &series.catalog_tokens, &series.context_tokens_saved] {
            gauge.with_label_values(&[server]);
        }
        for histogram in [&series.queue_wait, &series.session_start_duration] {
            histogram.with_label_values(&[server]);
        }
        series.open_questions.with_label_values(&[server]);
        series.session_cpu.with_label_values(&[server]);
        series.definition_changes.with_label_values(&[server]);
        for kind in [ResultKind::Text, ResultKind::Media] {
            series.result_tokens_saved.with_label_values(&[server, kind.into()]);
        }
        for reason in STOP_REASONS {
            series.session_stops.with_label_values(&[server, reason]);
        }
    }

    pub fn refused(&self, reason: Refusal) {
        self.series.refusals.with_label_values(&[<&str>::from(reason)]).inc();
    }

    pub fn count_lost_audit_lines(&self, count: u64) {
        self.series.audit_lines_lost.inc_by(count);
    }

    pub fn count_lost_spans(&self, count: u64) {
        self.series.spans_lost.inc_by(count);
    }

    pub fn record_event_loop_lag(&self, lag: Duration) {
        self.series.event_loop_lag.observe(lag.as_secs_f64());
    }

    pub fn session_started(&self, server: &str, duration: Duration) {
        self.series.session_start_duration.with_label_values(&[server]).observe(duration.as_secs_f64());
    }

    /// Call this when a server may have been repaired, so that its earlier calls no longer count against it.
    pub fn forget_latest_failures(&self, server: &str) {
        self.history.lock().forget_latest_failures(server);
    }

    pub fn session_restarted(&self, server: &str) {
        self.series.session_restarts.with_label_values(&[server]).inc();
    }

    pub fn session_stopped(&self, server: &str, reason: &'static str) {
        self.series.session_stops.with_label_values(&[server, reason]).inc();
    }

    pub fn count_sandbox_denial(&self, server: &str, reason: &DenialReason) {
        let [host, private_address, daemon_port, socket, not_relayed] = DENIAL_REASONS;
        let label = match reason {
            DenialReason::HostNotGranted => host,
            DenialReason::PrivateAddress(_) => private_address,
            DenialReason::DaemonPort => daemon_port,
            DenialReason::SocketNotGranted => socket,
            DenialReason::NotRelayed(_) => not_relayed,
        };
        self.series.sandbox_denials.with_label_values(&[server, label]).inc();
    }

    pub fn definitions_changed(&self, server: &str, count: usize) {
        self.series.definition_changes.with_label_values(&[server]).inc_by(count as u64);
    }

    pub fn question_opened(&self, server: &str) -> OpenQuestion {
        let gauge = self.series.open_questions.with_label_values(&[server]);
        gauge.inc();
        OpenQuestion(gauge)
    }

    pub fn cpu_meter(&self, server: &str) -> CpuMeter {
        CpuMeter {
            counter: self.series.session_cpu.with_label_values(&[server]),
            counted_millis: AtomicU64::new(0),
        }
    }

    pub fn set_context_tokens(&self, server: &str, catalog: u64, saved: u64) {
        self.series.catalog_tokens.with_label_values(&[server]).set(catalog.cast_signed());
        self.series.context_tokens_saved.with_label_values(&[server]).set(saved.cast_signed());
    }

    pub fn count_schema_tokens(&self, server: &str, tokens: u64) {
        self.series.schema_tokens_delivered.with_label_values(&[server]).inc_by(tokens);
    }

    pub fn count_saved_tokens(&self, server: &str, kind: ResultKind, tokens: u64) {
        self.series.result_tokens_saved.with_label_values(&[server, kind.into()]).inc_by(tokens);
        self.history.lock().current_minute(server).tokens_saved += tokens;
    }

    /// Counts saved tokens that were estimated from sizes instead of counted by the tokenizer.
    pub fn count_estimated_tokens(&self, server: &str, kind: ResultKind, tokens: u64) {
        self.count_saved_tokens(server, kind, tokens);
        self.series.result_tokens_estimated.with_label_values(&[server, kind.into()]).inc_by(tokens);
    }

    /// Sums the savings of the servers that `is_counted` accepts.
    pub fn tokens_saved(&self, is_counted: impl Fn(&str) -> bool) -> TokensSaved {
        let sum = |collector: &dyn Collector, kind: Option<ResultKind>| {
            let families = collector.collect();
            let series = families.iter().flat_map(|family| family.get_metric());
            let counted = series.filter(|metric| {
                metric.get_label().iter().all(|label| match label.name() {
                    "server" => is_counted(label.value()),
                    "kind" => kind.is_none_or(|kind| label.value() == <&str>::from(kind)),
                    _ => true,
                })
            });
            // A series is either a counter or a gauge, and the other value reads as zero.
            counted
                .map(|metric| metric.get_counter().get_value() + metric.get_gauge().get_value())
                .sum::<f64>() as u64
        };
        TokensSaved {
            context: sum(&self.series.context_tokens_saved, None),
            text: sum(&self.series.result_tokens_saved, Some(ResultKind::Text)),
            media: sum(&self.series.result_tokens_saved, Some(ResultKind::Media)),
            estimated: sum(&self.series.result_tokens_estimated, None),
        }
    }

    pub fn call_started<'a>(&self, server: &'a str) -> CallRecord<'a> {
        let in_flight = self.series.calls_in_flight.with_label_values(&[server]);
        in_flight.inc();
        CallRecord { in_flight, began: Instant::now(), server, tool: UNKNOWN_TOOL, outcome: "cancelled" }
    }

    pub fn record_queue_wait(&self, server: &str, wait: Duration, is_cold_start: bool) {
        self.series.queue_wait.with_label_values(&[server]).observe(wait.as_secs_f64());
        if is_cold_start {
            self.series.cold_starts.with_label_values(&[server]).inc();
        }
    }

    /// Records a finished call. `requested_tool` is the name that the caller gave, whether or not the server
    /// lists it.
    pub fn call_ended(&self, call: &CallRecord, caller: &Principal, requested_tool: &str) {
        let CallRecord { server, outcome, .. } = call;
        let tool = self.tool_label(server, call.tool);
        let duration = call.began.elapsed();
        let seconds = duration.as_secs_f64();
        call.in_flight.dec();
        self.series.calls.with_label_values(&[*server, tool, outcome]).inc();
        self.series.call_duration.with_label_values(&[*server, tool]).observe(seconds);
        tracing::debug!(server, tool, outcome, seconds, "call");
        let recent = RecentCall {
            time: SystemTime::now(),
            caller: caller.unique_name(),
            server: (*server).to_owned(),
            tool: requested_tool.to_owned(),
            outcome,
            duration,
        };
        self.history.lock().add(recent);
    }

    /// Returns `tool`, or [`UNKNOWN_TOOL`] if the name is too long or the server already has too many labels.
    fn tool_label<'a>(&self, server: &str, tool: &'a str) -> &'a str {
        let mut labels = self.tool_labels.lock();
        if labels.get(server).is_none_or(|tools| !tools.contains(tool)) {
            let tools = labels.entry(server.to_owned()).or_default();
            if tools.len() >= MAX_TOOL_LABELS || tool.len() > MAX_TOOL_LABEL_BYTES {
                return UNKNOWN_TOOL;
            }
            tools.insert(tool.to_owned());
        }
        tool
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_and_late_cpu_readings_are_counted_once() {
        let meter = Metrics::new().unwrap().cpu_meter("s");
        for seconds in [1, 3, 2, 3] {
            meter.read(Duration::from_secs(seconds));
        }
        assert_eq!(meter.counter.get(), 3.0);
    }

    #[test]
    fn each_server_has_a_limited_number_of_tool_labels() {
        let metrics = Metrics::new().unwrap();
        for number in 0..MAX_TOOL_LABELS {
            metrics.tool_label("s", &number.to_string());
        }
        assert_eq!(metrics.tool_label("s", "new"), UNKNOWN_TOOL);
        assert_eq!(metrics.tool_label("s", "0"), "0");
        assert_eq!(metrics.tool_label("other", "new"), "new");
        assert_eq!(metrics.tool_label("other", &"x".repeat(MAX_TOOL_LABEL_BYTES + 1)), UNKNOWN_TOOL);
    }
}
