//! Does harm to the servers and the daemon at the pace of the calls, and decides when a phase has done enough.

use std::iter::successors;
use std::time::{Duration, Instant};

use super::daemon::{is_sandboxed, server_name};
use super::http::{Connection, Transport};
use super::plan::Phase;
use super::stdio::{ENDINGS, OUTLIVED_DAEMON};
use super::{Chaos, SERVERS};
use crate::support::os::Signal;
use crate::support::*;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
const SANDBOXED_KILLS: &str = "kills in a sandbox";
const KILLS: &str = "kills in all";

#[derive(Clone, Copy, strum::IntoStaticStr)]
enum Fault {
    #[strum(serialize = "servers stopped")]
    Stop,
    #[strum(serialize = "servers restarted")]
    Restart,
    #[strum(serialize = "servers frozen")]
    Freeze,
    #[strum(serialize = "kills of a server")]
    Kill,
    /// Kills the server's shim, or the first process of its sandbox.
    #[strum(serialize = "kills of a shim")]
    KillShim,
    /// Kills the server after it has started a child in a Unix session of its own.
    #[strum(serialize = "kills of a server with a child")]
    KillParent,
}

/// The faults take turns, so that even a short run has each.
const FAULTS: [Fault; 10] = {
    use Fault::*;
    [Kill, Stop, Kill, KillShim, Kill, Restart, Kill, KillParent, Kill, Freeze]
};

pub fn inject_until_done(chaos: &Chaos, phase: &Phase) {
    let Chaos { plan, ledger, daemon, .. } = chaos;
    let successes_before = ledger.successes();
    let calls_per_daemon = phase.calls.saturating_sub(ledger.calls()) / (phase.daemon_ends + 1);
    let mut faults = FAULTS.into_iter().cycle().peekable();
    let (mut next_fault_at, mut next_end_at) = (ledger.calls(), ledger.calls() + calls_per_daemon);
    let mut next_progress_at = Instant::now() + PROGRESS_INTERVAL;
    while !chaos.is_phase_over() && !is_done(chaos, phase, &successes_before) {
        assert!(chaos.began.elapsed() < plan.time_limit, "out of time\n{ledger}");
        if Instant::now() > next_progress_at {
            print_progress(chaos);
            next_progress_at += PROGRESS_INTERVAL;
        }
        if daemon.generation() < phase.daemon_ends && ledger.calls() >= next_end_at {
            end_daemon(chaos);
            next_end_at += calls_per_daemon;
        } else if ledger.calls() >= next_fault_at && inject(chaos, *faults.peek().unwrap()) {
            ledger.note_event(faults.next().unwrap().into());
            next_fault_at += plan.calls_per_fault;
        } else {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// A phase goes on until it has reached its totals and covered everything, so that no check depends on luck.
fn is_done(Chaos { ledger, daemon, .. }: &Chaos, phase: &Phase, successes_before: &[usize]) -> bool {
    let mut needed_events = (FAULTS.map(<&str>::from).into_iter())
        .chain(ENDINGS.map(<&str>::from))
        .chain([SANDBOXED_KILLS])
        .chain((phase.daemon_ends > 0).then_some(OUTLIVED_DAEMON));
    ledger.calls() >= phase.calls
        && ledger.events(KILLS) >= phase.kills
        && daemon.generation() >= phase.daemon_ends
        && ledger.successes().iter().zip(successes_before).all(|(now, before)| now > before)
        && needed_events.all(|event| ledger.events(event) > 0)
}

fn print_progress(Chaos { ledger, daemon, began, .. }: &Chaos) {
    let (calls, seconds) = (ledger.calls(), began.elapsed().as_secs_f64());
    println!(
        "{seconds:4.0} s: {calls} calls ({:.0} a second), {} kills, {} ends of the daemon, {} KiB",
        calls as f64 / seconds,
        ledger.events(KILLS),
        daemon.generation(),
        os::resident_kib(daemon.address().pid),
    );
}

fn end_daemon(Chaos { ledger, daemon, .. }: &Chaos) {
    let turn = daemon.generation() % 4;
    daemon.replace(|pid| match turn {
        1 => daemon.run(&["shutdown"]),
        2 => os::signal(pid, Signal::TERM),
        _ => os::signal(pid, Signal::KILL),
    });
    ledger.note_event(if matches!(turn, 1 | 2) { "daemons shut down" } else { "daemons killed" });
}

/// Returns false if the server that it picked has no process by now.
fn inject(Chaos { ledger, daemon, .. }: &Chaos, fault: Fault) -> bool {
    let mut connection = Connection::new(daemon, Transport::Socket);
    let list = connection.act(&json!({"action": "list"})).unwrap();
    let Some(victim) = fastrand::choice(list["details"].as_array().unwrap()) else { return false };
    let Some(pid) = victim["pid"].as_u64().map(|pid| pid as u32) else { return false };
    let Some(ancestors) = ancestors_below(daemon.address().pid, pid) else { return false };
    let name = &victim["name"];
    let is_sandboxed = is_sandboxed((0..SERVERS).find(|server| *name == server_name(*server)).unwrap());
    assert!(victim["state"] != "ready" || victim["sandbox"].is_string() == is_sandboxed, "{victim}");

    let kill = |pid| {
        os::signal(pid, Signal::KILL);
        ledger.note_event(KILLS);
        if is_sandboxed {
            ledger.note_event(SANDBOXED_KILLS);
        }
    };
    match fault {
        Fault::Stop => drop(connection.act(&json!({"action": "stop", "mcpName": name}))),
        Fault::Restart => drop(connection.act(&json!({"action": "restart", "mcpName": name}))),
        Fault::Freeze => {
            os::signal(pid, Signal::STOP);
            connection.act(&json!({"action": "restart", "mcpName": name}));
        }
        Fault::Kill => kill(pid),
        Fault::KillShim => kill(fastrand::choice(ancestors).expect("a server has a shim")),
        Fault::KillParent => {
            let spawn =
                json!({"action": "call", "mcpName": name, "toolName": "spawn", "args": {"kind": "setsid"}});
            let has_child = connection.act(&spawn).unwrap()["success"] == true;
            if !has_child || ancestors_below(daemon.address().pid, pid).is_none() {
                return false;
            }
            kill(pid);
        }
    }
    true
}

/// Returns the processes between the daemon and `pid`, or `None` if `pid` no longer descends from the daemon.
fn ancestors_below(daemon: u32, pid: u32) -> Option<Vec<u32>> {
    let mut ancestors: Vec<_> = successors(os::try_parent(pid), |&pid| os::try_parent(pid)).collect();
    ancestors.truncate(ancestors.iter().position(|&ancestor| ancestor == daemon)?);
    Some(ancestors)
}
