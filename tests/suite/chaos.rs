//! 32 callers use 20 servers that are killed, frozen, stopped, restarted and left idle at random. Afterwards the
//! servers' own records say what really ran.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::support::*;

const CALLERS: u64 = 32;
const SERVERS: usize = 20;

#[test]
fn short_run() {
    run(4_000, 60, Duration::from_secs(180));
}

#[test]
#[ignore = "takes minutes; docs/benchmark.md has the command"]
fn long_run() {
    let (warm, end) = run(600_000, 2_500, Duration::from_mins(20));
    assert!(end.resident_kib * 10 <= warm.resident_kib * 11, "memory grew by more than a tenth");
}

struct Chaos {
    fixture: Fixture,
    url: String,
    calls: AtomicUsize,
    kills: AtomicUsize,
    deadline: Instant,
}

struct Footprint {
    open_files: usize,
    resident_kib: u64,
}

/// The tag and the outcome of each call. A tag begins with the name of the call's server.
type Outcomes = Vec<(String, String)>;

/// Returns the daemon's footprint after the warm-up and at the end.
fn run(calls: usize, kills: usize, time_limit: Duration) -> (Footprint, Footprint) {
    let fixture = Fixture::new().counting_tokens();
    let restart = json!({"initial": "5ms", "max": "50ms", "attempts": 4, "resetAfter": "100ms"});
    let keys = json!({"idleTimeout": "40ms", "stopTimeout": "50ms", "callTimeout": "500ms", "maxConcurrency": 4, "restart": restart});
    fixture.configure(
        (0..SERVERS)
            .map(server_name)
            .map(|name| (name.clone(), fixture.scripted(&name, json!({}), keys.clone())))
            .collect(),
    );
    let began = Instant::now();
    let chaos =
        Chaos { url: fixture.url(), fixture, calls: 0.into(), kills: 0.into(), deadline: began + time_limit };
    let files_at_rest = chaos.files_at_rest();

    let mut outcomes = chaos.run_until(calls / 5, kills / 5, 1);
    let warm = chaos.settle(files_at_rest);
    outcomes.extend(chaos.run_until(calls, kills, 2));
    let end = chaos.settle(files_at_rest);

    let mut counts = BTreeMap::<&str, usize>::new();
    for (_, outcome) in &outcomes {
        *counts.entry(outcome).or_default() += 1;
    }
    let metrics = chaos.metrics();
    let total = |name: &str, label: &str| -> f64 {
        let series = metrics
            .lines()
            .filter(|line| line.starts_with(&format!("mcp_on_demand_{name}{{")) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let stops = ["crashed", "idle", "requested", "restarted"]
        .map(|reason| (reason, total("session_stops_total", reason)));
    println!(
        "{} calls and {:?} kills in {:.0?}: {counts:?}\nstops: {stops:?}",
        outcomes.len(),
        chaos.kills,
        began.elapsed()
    );
    for (when, Footprint { open_files, resident_kib }) in [("warmed up", &warm), ("at the end", &end)] {
        println!("{when}: {open_files} descriptors ({files_at_rest} before any call), {resident_kib} KiB");
    }

    chaos.check_against_records(&outcomes);
    assert!(stops.iter().all(|(_, count)| *count > 0.0) && counts["ok"] > outcomes.len() / 2);
    assert_eq!((total("calls_total", ""), total("calls_in_flight", "")), (outcomes.len() as f64, 0.0));
    assert_eq!(total("session_stops_total", "internal"), 0.0, "the daemon hit a bug of its own");
    (warm, end)
}

fn server_name(index: usize) -> String {
    format!("s{}", index % SERVERS)
}

impl Chaos {
    /// Runs until the totals reach `calls` and `kills`.
    fn run_until(&self, calls: usize, kills: usize, round: u64) -> Outcomes {
        let is_over = || {
            assert!(Instant::now() < self.deadline, "out of time");
            self.calls.load(Relaxed) >= calls && self.kills.load(Relaxed) >= kills
        };
        std::thread::scope(|scope| {
            scope.spawn(|| self.inject_faults(round, &is_over));
            let callers: Vec<_> = (0..CALLERS)
                .map(|seed| scope.spawn(move || self.call(round * CALLERS + seed, &is_over)))
                .collect();
            callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
        })
    }

    /// A call that gets no answer panics here, when the HTTP client gives up.
    fn post(&self, agent: &ureq::Agent, request: &Value) -> Value {
        serde_json::from_str(&post_to(agent, &self.url, &[], request.to_string().as_bytes()).1).unwrap()
    }

    fn call(&self, seed: u64, is_over: &dyn Fn() -> bool) -> Outcomes {
        let (mut random, agent, mut outcomes) = (fastrand::Rng::with_seed(seed), agent(), Vec::new());
        while !is_over() {
            let number = self.calls.fetch_add(1, Relaxed);
            // The calls go to a moving window of servers, so that the others go idle.
            let server = server_name(number / 400 + random.usize(..SERVERS * 2 / 3));
            let tag = format!("{server}-{number}");
            let (tool, args, timeout) = match random.u8(..100) {
                0 => ("wait", json!({"tag": tag, "ms": 20}), Some(10)),
                1..10 => ("wait", json!({"tag": tag, "ms": random.u8(..10), "progress": true}), None),
                10 => ("echo", json!({"tag": tag, "padding": "x".repeat(random.usize(..300_000))}), None),
                _ => ("echo", json!({"tag": tag}), None),
            };
            let request = json!({"action": "call", "mcpName": server, "toolName": tool, "args": args, "timeout": timeout});
            let reply = self.post(&agent, &request);
            if reply["success"] == true {
                assert!(reply["result"]["structuredContent"] == args, "{tag} got another call's reply");
            }
            outcomes.push((tag, reply["code"].as_str().unwrap_or("ok").to_owned()));
        }
        outcomes
    }

    fn inject_faults(&self, seed: u64, is_over: &dyn Fn() -> bool) {
        let (mut random, agent) = (fastrand::Rng::with_seed(seed), agent());
        let fixture_root = self.fixture.root().display().to_string();
        let mut next_fault_at = self.calls.load(Relaxed);
        while !is_over() {
            wait_until("more calls", || self.calls.load(Relaxed) >= next_fault_at || is_over());
            next_fault_at += 100;
            let list = self.post(&agent, &json!({"action": "list"}));
            let Some(victim) = random.choice(list["details"].as_array().unwrap()) else { continue };
            let pid = victim["pid"]
                .as_u64()
                .map(|pid| pid as u32)
                .filter(|&pid| os::read_proc_file(pid, "cmdline").contains(&fixture_root));
            let act = |action| drop(self.post(&agent, &json!({"action": action, "mcpName": victim["name"]})));
            match (random.u8(..20), pid) {
                (0..2, _) => act("stop"),
                (2..4, _) => act("restart"),
                (4, Some(pid)) => {
                    os::signal(pid, os::Signal::STOP);
                    act("restart");
                }
                (choice, Some(pid)) => {
                    let shim =
                        os::try_parent(pid).filter(|&parent| choice == 5 && os::name(parent) == "mcp-shim");
                    os::signal(shim.unwrap_or(pid), os::Signal::KILL);
                    self.kills.fetch_add(1, Relaxed);
                }
                (_, None) => {}
            }
        }
    }

    fn metrics(&self) -> String {
        agent().get(format!("{}/metrics", self.url)).call().unwrap().into_body().read_to_string().unwrap()
    }

    /// A reading may catch a file that is open for a moment, so this returns the lowest of many readings.
    fn files_at_rest(&self) -> usize {
        let reading = |_| {
            self.fixture.run(&["logs"]).ok();
            os::open_files(self.fixture.daemon_pid())
        };
        (0..10).map(reading).min().unwrap()
    }

    /// Waits for every server to stop for being idle, and for all descriptors that were opened for them to be closed.
    fn settle(&self, open_files: usize) -> Footprint {
        let daemon = self.fixture.daemon_pid();
        wait_until("no orphan", || {
            self.fixture.processes() == [daemon] && os::descendants(daemon).is_empty()
        });
        wait_until("descriptors to be back at their baseline", || os::open_files(daemon) <= open_files);
        Footprint { open_files: os::open_files(daemon), resident_kib: os::resident_kib(daemon) }
    }

    fn check_against_records(&self, outcomes: &Outcomes) {
        let mut runs = HashMap::<String, usize>::new();
        for server in (0..SERVERS).map(server_name) {
            assert_eq!(self.fixture.recorded(&server, "overlap"), [""; 0], "{server} had two processes");
            for line in self.fixture.recorded(&server, "call ") {
                let tag = line.rsplit(' ').next().unwrap();
                assert!(tag.starts_with(&format!("{server}-")), "{tag} ran on {server}");
                *runs.entry(tag.to_owned()).or_default() += 1;
            }
        }
        for (tag, outcome) in outcomes {
            let allowed = match outcome.as_str() {
                "ok" => 1..=1,
                "timeout" | "outcome_unknown" => 0..=1,
                "start_failed" | "busy" | "unavailable" => 0..=0,
                other => panic!("{tag} ended as {other}"),
            };
            let ran = runs.get(tag).copied().unwrap_or(0);
            assert!(allowed.contains(&ran), "{tag} ended as {outcome} and ran {ran} times");
        }
    }
}
