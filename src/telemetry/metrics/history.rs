//! Statistics of the last hour of calls and sandbox denials, for the status page and the `status` command, which
//! cannot query Prometheus.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use crate::api::Traffic;
use crate::util::clock;

const MINUTES_KEPT: u64 = 60;
const TIME_KEPT: Duration = Duration::from_mins(MINUTES_KEPT);
const MAX_RECENT_CALLS: usize = 200;
/// How many of a server's latest calls say whether it is failing now.
const LATEST_CALLS: usize = 10;
/// The outcomes that a running server is to blame for. A failed start shows in the state of its session instead.
const SERVER_FAILURES: [&str; 6] =
    ["tool_error", "server_error", "timeout", "outcome_unknown", "unavailable", "auth_required"];
/// How many different denials are kept for one caller's sessions of one server.
const MAX_DENIALS_PER_CALLER: usize = 20;
const MAX_DENIALS: usize = 1000;
/// The ratio between the bounds of neighboring duration buckets. It keeps a percentile within 5% of the true
/// value.
const BUCKET_RATIO: f64 = 1.1;

#[derive(Default)]
pub struct History {
    /// The totals of each minute by server, oldest first. A minute is identified by its start as a Unix time.
    minutes: VecDeque<(u64, HashMap<String, Totals>)>,
    /// The most recent calls, newest first.
    pub recent: VecDeque<RecentCall>,
    /// The latest calls of each server that has failed one within the last hour.
    latest_calls: HashMap<String, LatestCalls>,
    /// The most recent denials, newest first.
    denials: VecDeque<RecentDenial>,
}

struct LatestCalls {
    /// Whether each call failed, newest first.
    failures: VecDeque<bool>,
    last_failed_at: SystemTime,
}

/// A connection that a sandbox refused.
pub struct RecentDenial {
    pub time: SystemTime,
    pub server: String,
    /// The fingerprint of the definition, and so of the grants, under which it was refused.
    pub fingerprint: String,
    pub caller: Option<String>,
    pub refusal: String,
    pub command: Option<String>,
}

pub struct RecentCall {
    pub time: SystemTime,
    pub caller: String,
    pub server: String,
    pub tool: String,
    pub outcome: &'static str,
    pub duration: Duration,
}

#[derive(Clone, Default)]
pub struct Totals {
    errors: u64,
    pub tokens_saved: u64,
    /// The number of calls in each duration bucket. Bucket `n` starts at `BUCKET_RATIO` to the power of `n`
    /// microseconds.
    by_duration: BTreeMap<u8, u64>,
}

fn is_recent(time: SystemTime) -> bool {
    time.elapsed().unwrap_or_default() < TIME_KEPT
}

impl History {
    pub fn add(&mut self, call: RecentCall) {
        self.add_to_latest_calls(&call);
        let totals = self.current_minute(&call.server);
        totals.errors += u64::from(!matches!(call.outcome, "ok" | "cancelled"));
        let bucket = (call.duration.as_micros().max(1) as f64).log(BUCKET_RATIO) as u8;
        *totals.by_duration.entry(bucket).or_default() += 1;
        self.recent.truncate(MAX_RECENT_CALLS - 1);
        self.recent.push_front(call);
    }

    /// A caller's own mistake says nothing about the server, and is left out.
    fn add_to_latest_calls(&mut self, call: &RecentCall) {
        if call.outcome == "ok" {
            if let Some(latest) = self.latest_calls.get_mut(&call.server) {
                latest.add(false);
            }
        } else if SERVER_FAILURES.contains(&call.outcome) {
            self.latest_calls.retain(|_, latest| is_recent(latest.last_failed_at));
            let first = || LatestCalls { failures: VecDeque::new(), last_failed_at: call.time };
            let latest = self.latest_calls.entry(call.server.clone()).or_insert_with(first);
            latest.last_failed_at = call.time;
            latest.add(true);
        }
    }

    /// Counts the failures among the server's latest calls. Returns 0 if the very last call succeeded.
    pub fn latest_failures(&self, server: &str) -> usize {
        match self.latest_calls.get(server) {
            Some(latest) if latest.failures.front() == Some(&true) && is_recent(latest.last_failed_at) => {
                latest.failures.iter().filter(|has_failed| **has_failed).count()
            }
            _ => 0,
        }
    }

    pub(super) fn forget_latest_failures(&mut self, server: &str) {
        self.latest_calls.remove(server);
    }

    /// Adds a denial in the place of any earlier one of the same connection.
    pub fn add_denial(&mut self, denial: RecentDenial) {
        let mut kept_of_caller = 0;
        self.denials.retain(|earlier| {
            if earlier.server != denial.server || earlier.caller != denial.caller {
                return true;
            }
            if earlier.refusal == denial.refusal {
                return false;
            }
            kept_of_caller += 1;
            kept_of_caller < MAX_DENIALS_PER_CALLER
        });
        self.denials.truncate(MAX_DENIALS - 1);
        self.denials.push_front(denial);
    }

    /// Returns the last hour's denials of a server under its present grants, newest first.
    pub fn denials_of(&self, server: &str, fingerprint: &str) -> impl Iterator<Item = &RecentDenial> {
        let is_current = move |it: &&RecentDenial| it.server == server && it.fingerprint == fingerprint;
        self.denials.iter().filter(is_current).take_while(|denial| is_recent(denial.time))
    }

    /// Returns the server's totals for the current minute. When a new minute starts, expired ones are
    /// dropped.
    pub fn current_minute(&mut self, server: &str) -> &mut Totals {
        let minute = clock::unix_seconds() / 60 * 60;
        if self.minutes.back().is_none_or(|(last, _)| *last != minute) {
            self.minutes.retain(|(start, _)| {
                (minute.saturating_sub(60 * (MINUTES_KEPT - 1))..minute).contains(start)
            });
            self.minutes.push_back((minute, HashMap::new()));
        }
        let last = self.minutes.len() - 1;
        self.minutes[last].1.entry(server.to_owned()).or_default()
    }

    /// Sums the totals of the servers that `wanted` accepts. Returns the sums by minute and the sums by
    /// server.
    pub fn totals(&self, wanted: impl Fn(&str) -> bool) -> (BTreeMap<u64, Totals>, HashMap<String, Totals>) {
        let (mut by_minute, mut by_server) = (BTreeMap::<_, Totals>::new(), HashMap::<_, Totals>::new());
        for (minute, servers) in
            self.minutes.iter().filter(|(start, _)| start + 60 * MINUTES_KEPT > clock::unix_seconds())
        {
            for (server, totals) in servers.iter().filter(|(server, _)| wanted(server)) {
                by_minute.entry(*minute).or_default().add(totals);
                by_server.entry(server.clone()).or_default().add(totals);
            }
        }
        (by_minute, by_server)
    }
}

impl LatestCalls {
    fn add(&mut self, has_failed: bool) {
        self.failures.truncate(LATEST_CALLS - 1);
        self.failures.push_front(has_failed);
    }
}

impl Totals {
    fn add(&mut self, other: &Self) {
        self.errors += other.errors;
        self.tokens_saved += other.tokens_saved;
        for (bucket, count) in &other.by_duration {
            *self.by_duration.entry(*bucket).or_default() += count;
        }
    }

    pub fn traffic(&self) -> Traffic {
        let calls = self.by_duration.values().sum();
        let percentile = |percent: u64| {
            let mut cumulative = 0;
            let (bucket, _) = self.by_duration.iter().find(|(_, count)| {
                cumulative += *count;
                cumulative * 100 >= calls * percent
            })?;
            Some(BUCKET_RATIO.powf(f64::from(*bucket) + 0.5).round() / 1000.0)
        };
        Traffic { calls, errors: self.errors, p50_ms: percentile(50), p95_ms: percentile(95) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_five_percent_from_microseconds_to_hours() {
        for unit in [Duration::from_micros(10), Duration::from_millis(7), Duration::from_mins(1)] {
            let mut history = History::default();
            for times in 1..=100 {
                let [caller, server, tool] = ["c", "s", "t"].map(str::to_owned);
                let outcome = if times % 10 == 0 { "timeout" } else { "ok" };
                history.add(RecentCall {
                    time: SystemTime::now(),
                    caller,
                    server,
                    tool,
                    outcome,
                    duration: unit * times,
                });
            }
            let traffic = history.totals(|_| true).1["s"].traffic();
            assert_eq!((traffic.calls, traffic.errors), (100, 10));
            for (found, times) in [(traffic.p50_ms, 50.0), (traffic.p95_ms, 95.0)] {
                assert!((found.unwrap() / (unit.as_secs_f64() * 1000.0 * times) - 1.0).abs() < 0.051);
            }
        }
    }
}
