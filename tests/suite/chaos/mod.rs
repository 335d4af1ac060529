//! Callers on every front end use 20 servers that are killed, frozen, stopped, restarted and left idle at random. In
//! the last phase the daemon is ended too. Afterwards the servers' own records say what really ran.

mod api;
mod caller;
mod daemon;
mod faults;
mod http;
mod ledger;
mod mcp;
mod plan;
mod stdio;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use caller::{Caller, FRONT_ENDS};
use daemon::{Daemon, Footprint};
use ledger::{Entry, Ledger, Outcome};
use plan::{Phase, Plan};

const SERVERS: usize = 20;

#[test]
fn short_run() {
    run(Plan::short());
}

#[test]
#[ignore = "takes minutes; docs/benchmark.md has the command"]
fn long_run() {
    run(Plan::long());
}

/// What the threads of a run share.
struct Chaos {
    plan: Plan,
    daemon: Daemon,
    ledger: Ledger,
    began: Instant,
    is_phase_over: AtomicBool,
}

/// Ends the phase when its thread ends, so that a thread that panics stops the others.
struct EndsPhase<'a>(&'a Chaos);

impl Drop for EndsPhase<'_> {
    fn drop(&mut self) {
        self.0.is_phase_over.store(true, Relaxed);
    }
}

fn run(plan: Plan) {
    let [warm_up, steady, with_daemon_ends] = plan.phases();
    let daemon = Daemon::start(&plan);
    let files_at_rest = daemon.files_at_rest();
    // The metrics name a call's tool only once its server has been listed, which a search does.
    daemon.run(&["search", "echo"]);
    let chaos =
        Chaos { plan, daemon, ledger: Ledger::default(), began: Instant::now(), is_phase_over: false.into() };
    let settle = |when: &str| {
        let footprint @ Footprint { open_files, resident_kib } = chaos.daemon.settle(files_at_rest);
        println!("{when}: {open_files} descriptors ({files_at_rest} before any call), {resident_kib} KiB");
        footprint
    };

    let mut entries = chaos.run_phase(&warm_up);
    let warm = chaos.plan.checks_memory.then(|| settle("warmed up"));
    entries.extend(chaos.run_phase(&steady));
    let end = settle("before the daemon is ended");
    check_metrics(&chaos.daemon.metrics(), &entries);
    // After a daemon is killed, the next may start a server while the old shim is still ending its predecessor.
    ledger::check_one_process_at_a_time(&chaos.daemon.fixture);

    entries.extend(chaos.run_phase(&with_daemon_ends));
    println!("{} calls in {:.0?}\n{}", entries.len(), chaos.began.elapsed(), chaos.ledger);
    settle("the last daemon");
    chaos.daemon.shut_down();

    ledger::check_against_records(&chaos.daemon.fixture, &entries, chaos.ledger.calls());
    let succeeded = entries.iter().filter(|entry| entry.outcome == Outcome::Ok).count();
    assert!(succeeded > entries.len() / 2, "most calls failed");
    if let Some(warm) = warm {
        assert!(end.resident_kib * 10 <= warm.resident_kib * 11, "memory grew by more than a tenth");
    }
}

impl Chaos {
    fn run_phase(&self, phase: &Phase) -> Vec<Entry> {
        self.is_phase_over.store(false, Relaxed);
        std::thread::scope(|scope| {
            let rows = FRONT_ENDS.iter().enumerate();
            let callers: Vec<_> = rows
                .flat_map(|(row, (_, callers))| std::iter::repeat_n(row, *callers))
                .map(|row| {
                    scope.spawn(move || {
                        let _ends_phase = EndsPhase(self);
                        Caller::new(self, phase, row).run()
                    })
                })
                .collect();
            let ends_phase = EndsPhase(self);
            faults::inject_until_done(self, phase);
            drop(ends_phase);
            callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
        })
    }

    fn is_phase_over(&self) -> bool {
        self.is_phase_over.load(Relaxed)
    }
}

/// Compares the daemon's counts with those of the callers.
fn check_metrics(metrics: &str, entries: &[Entry]) {
    let total = |name: &str, label: &str| -> usize {
        let prefix = format!("mcp_on_demand_{name}{{");
        let series = metrics.lines().filter(|line| line.starts_with(&prefix) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    };
    let stops = ["crashed", "idle", "requested", "restarted"]
        .map(|reason| (reason, total("session_stops_total", reason)));
    println!("stops: {stops:?}");
    assert!(stops.iter().all(|(_, count)| *count > 0));
    assert_eq!(total("session_stops_total", "internal"), 0, "the daemon hit a bug of its own");
    assert_eq!(total("calls_in_flight", ""), 0, "calls are still in flight");

    // A call that was given up may not have reached the daemon. Only calls of `wait` are given up, so the count for
    // `echo` is exact.
    for tool in ["echo", "wait"] {
        let made = entries.iter().filter(|it| it.call.kind.tool() == tool && it.outcome != Outcome::Skipped);
        let answered = made.clone().filter(|entry| !entry.outcome.is_given_up()).count();
        let (expected, counted) = (answered..=made.count(), total("calls_total", &format!("\"{tool}\"")));
        assert!(
            expected.contains(&counted),
            "the daemon counted {counted} calls of {tool}, not {expected:?}"
        );
    }
}
