//! What the callers were told, and its comparison with what the servers recorded.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use strum::{EnumCount, VariantNames};

use super::SERVERS;
use super::caller::{Call, FRONT_ENDS};
use super::daemon::record_name;
use crate::support::Fixture;

#[derive(Clone, Copy, Debug, PartialEq, EnumCount, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// The reply was an error which says that nothing ran.
    NotSent,
    /// The batch stopped before this step.
    Skipped,
    Timeout,
    /// The reply was an error which says that the call may have run.
    Unknown,
    Cancelled,
    HungUp,
    /// The connection broke because the test ended the daemon. No stdio host may see this.
    CutOff,
}

impl Outcome {
    /// Reads an error. Panics on one that no fault of the run explains.
    #[track_caller]
    pub fn of_error(code: &str, delivery: &str, reply: &dyn fmt::Display) -> Self {
        match (code, delivery) {
            ("start_failed" | "busy" | "unavailable" | "timeout" | "outcome_unknown", "not_sent") => {
                Self::NotSent
            }
            ("timeout", "maybe_ran") => Self::Timeout,
            ("outcome_unknown", "maybe_ran") => Self::Unknown,
            _ => panic!("unexpected error: {reply}"),
        }
    }

    pub fn is_given_up(self) -> bool {
        matches!(self, Self::Cancelled | Self::HungUp)
    }

    fn allowed_runs(self) -> RangeInclusive<u8> {
        match self {
            Self::Ok => 1..=1,
            Self::NotSent | Self::Skipped => 0..=0,
            Self::Timeout | Self::Unknown | Self::Cancelled | Self::HungUp | Self::CutOff => 0..=1,
        }
    }
}

pub struct Entry {
    pub call: Call,
    /// The front end's row in [`FRONT_ENDS`].
    pub row: u8,
    pub outcome: Outcome,
}

/// The running totals. Each caller keeps its own entries until its phase is over.
#[derive(Default)]
pub struct Ledger {
    calls: AtomicU32,
    outcomes: [[AtomicUsize; Outcome::COUNT]; FRONT_ENDS.len()],
    /// How often each fault, and each end of a host, has happened.
    events: Mutex<BTreeMap<&'static str, usize>>,
}

impl Ledger {
    pub fn next_number(&self) -> u32 {
        self.calls.fetch_add(1, Relaxed)
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Relaxed) as usize
    }

    pub fn count(&self, row: usize, outcome: Outcome) {
        self.outcomes[row][outcome as usize].fetch_add(1, Relaxed);
    }

    pub fn calls_through(&self, row: usize) -> usize {
        self.outcomes[row].iter().map(|count| count.load(Relaxed)).sum()
    }

    /// Returns the number of successful calls through each front end.
    pub fn successes(&self) -> [usize; FRONT_ENDS.len()] {
        self.outcomes.each_ref().map(|counts| counts[Outcome::Ok as usize].load(Relaxed))
    }

    pub fn note_event(&self, event: &'static str) {
        *self.events.lock().unwrap().entry(event).or_default() += 1;
    }

    pub fn events(&self, event: &str) -> usize {
        self.events.lock().unwrap().get(event).copied().unwrap_or(0)
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:31}{:>10}", "", "calls")?;
        Outcome::VARIANTS.iter().try_for_each(|name| write!(out, "{name:>10}"))?;
        for (row, (front_end, _)) in FRONT_ENDS.iter().enumerate() {
            write!(out, "\n{front_end:31}{:>10}", self.calls_through(row))?;
            self.outcomes[row].iter().try_for_each(|count| write!(out, "{:>10}", count.load(Relaxed)))?;
        }
        write!(out, "\n{:31}{:>10}", "All", self.calls())?;
        for column in 0..Outcome::COUNT {
            let total: usize = self.outcomes.iter().map(|counts| counts[column].load(Relaxed)).sum();
            write!(out, "{total:>10}")?;
        }
        self.events.lock().unwrap().iter().try_for_each(|(event, count)| write!(out, "\n{event}: {count}"))
    }
}

/// SIGKILL can cut a write short at the end of a page. The next process's first line then follows the stump, whose
/// call never began, so the stump is left out.
fn record_lines(fixture: &Fixture, server: usize) -> impl Iterator<Item = String> {
    let record = File::open(fixture.path(&format!("{}.record", record_name(server)))).unwrap();
    BufReader::new(record).lines().map(Result::unwrap).filter(|line| !line.contains("start "))
}

pub fn check_one_process_at_a_time(fixture: &Fixture) {
    for server in 0..SERVERS {
        assert!(
            record_lines(fixture, server).all(|line| !line.ends_with("overlap")),
            "s{server} had two processes"
        );
    }
}

/// Checks that each of the `calls` has one outcome, and ran as often as that outcome allows, on its own server.
pub fn check_against_records(fixture: &Fixture, entries: &[Entry], calls: usize) {
    let mut server_of = vec![None; calls];
    for Entry { call, .. } in entries {
        assert!(server_of[call.number as usize].replace(call.server).is_none(), "{call:?} has two outcomes");
    }
    assert_eq!(entries.len(), calls, "some calls have no outcome");

    let mut runs = vec![0_u8; calls];
    for server in 0..SERVERS {
        for line in record_lines(fixture, server) {
            let Some(tag) = line.strip_prefix("call echo ").or(line.strip_prefix("call wait ")) else {
                continue;
            };
            let number: usize = tag.parse().unwrap_or_else(|_| panic!("s{server} recorded {line:?}"));
            assert_eq!(server_of[number], Some(server as u8), "call {number} ran on another server");
            runs[number] = runs[number].saturating_add(1);
        }
    }
    let violations: Vec<_> = entries
        .iter()
        .map(|entry| (entry, runs[entry.call.number as usize]))
        .filter(|(entry, ran)| !entry.outcome.allowed_runs().contains(ran))
        .map(|(Entry { call, row, outcome }, ran)| {
            format!("{call:?} ({}) ended as {outcome:?} and ran {ran} times", FRONT_ENDS[*row as usize].0)
        })
        .take(20)
        .collect();
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}
