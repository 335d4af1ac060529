//! The size of a run, and how often each unusual thing happens in it.

use std::path::PathBuf;
use std::time::Duration;

use crate::support::BINARY;

pub struct Plan {
    pub binary: PathBuf,
    calls: usize,
    kills: usize,
    daemon_ends: usize,
    pub time_limit: Duration,
    pub calls_per_fault: usize,
    /// One call in this many is slow, large, meant to time out, or given up.
    pub calls_per_unusual_call: usize,
    /// The CLI, batches and jobs each make at most one call in this many, since they start a process or sync a file.
    pub calls_per_costly_call: usize,
    /// How many calls a host makes, on average, before another takes its place.
    pub calls_per_host: usize,
    /// How many calls a caller makes, on average, before it turns to another server.
    pub calls_per_visit: usize,
    /// The calls go to a window of servers, so that the others go idle. The window moves after this many calls.
    pub calls_per_window: usize,
    pub idle_timeout: &'static str,
    /// Whether the warm-up is long enough to fill the daemon's caches, so that later growth is a leak.
    pub checks_memory: bool,
}

/// A phase goes on until the run's totals have reached these.
pub struct Phase {
    pub calls: usize,
    pub kills: usize,
    pub daemon_ends: usize,
}

impl Plan {
    pub fn short() -> Self {
        Self {
            binary: BINARY.into(),
            calls: 2_500,
            kills: 60,
            daemon_ends: 3,
            time_limit: Duration::from_secs(180),
            calls_per_fault: 25,
            calls_per_unusual_call: 8,
            calls_per_costly_call: 80,
            calls_per_host: 100,
            calls_per_visit: 4,
            calls_per_window: 400,
            idle_timeout: "100ms",
            checks_memory: false,
        }
    }

    /// Reads the number of calls from `CHAOS_CALLS`, and the path of the binary under test from `CHAOS_BINARY`.
    pub fn long() -> Self {
        let calls = std::env::var("CHAOS_CALLS")
            .map_or(1_000_000, |calls| calls.parse().expect("CHAOS_CALLS must be a whole number"));
        // With fewer calls, the warm-up takes most of the run to cover every fault, and growth would not show.
        assert!(calls >= 100_000, "CHAOS_CALLS must be at least 100000");
        let binary = std::env::var_os("CHAOS_BINARY").unwrap_or(BINARY.into());
        Self {
            binary: std::fs::canonicalize(binary).expect("CHAOS_BINARY must be the path of a file"),
            calls,
            kills: calls / 3_500,
            daemon_ends: (calls / 250_000).max(3),
            time_limit: Duration::from_secs(180 + calls as u64 / 1_000),
            calls_per_fault: 2_000,
            calls_per_unusual_call: 100,
            calls_per_costly_call: 1_000,
            calls_per_host: 4_000,
            calls_per_visit: 32,
            calls_per_window: 10_000,
            idle_timeout: "250ms",
            checks_memory: true,
        }
    }

    /// Returns the warm-up, the phase in which growth is measured, and the phase in which the daemon is ended.
    pub fn phases(&self) -> [Phase; 3] {
        [(1, 0), (4, 0), (5, self.daemon_ends)].map(|(fifths, daemon_ends)| Phase {
            calls: self.calls * fifths / 5,
            kills: self.kills * fifths / 5,
            daemon_ends,
        })
    }
}
