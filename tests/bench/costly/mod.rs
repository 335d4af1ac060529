//! Gives the daemon one costly input after another, under a memory cap, while a bystander calls another server.

mod configs;
mod requests;
mod schemas;
mod server_output;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::daemon::Daemon;
use crate::http::Client;
use crate::report::{self, Samples};
use crate::{api, system};

/// The wait for the daemon to give its memory back ends once it has grown by less than this.
const SETTLED_GROWTH_MB: f64 = 10.0;

/// How long the daemon gets to give its memory back.
const SETTLE_TIME: Duration = Duration::from_secs(20);

/// The pause between two calls of the bystander.
const PAUSE: Duration = Duration::from_millis(2);

struct Input {
    name: &'static str,
    /// The outcome that shows that the input reached the code that it is meant for.
    expected: &'static str,
    /// Sends the input, and returns the outcome.
    send: fn(&Daemon) -> String,
}

struct Measurement {
    outcome: String,
    worst_delay_ms: f64,
    growth_mb: f64,
    has_aborted: bool,
}

/// Measures every input, or those whose name contains the variable `INPUT`.
pub fn measure() {
    let filter = std::env::var("INPUT").unwrap_or_default();
    let inputs = [schemas::INPUTS, requests::INPUTS, server_output::INPUTS, configs::INPUTS];
    let mut measurements = Vec::new();
    let mut unexpected = 0.0;
    for input in inputs.into_iter().flatten().filter(|input| input.name.contains(&filter)) {
        let measured = measure_input(input);
        let Measurement { outcome, worst_delay_ms, growth_mb, .. } = &measured;
        println!("| {} | {worst_delay_ms:.0} ms at worst, {growth_mb:.1} MB kept | {outcome} |", input.name);
        unexpected += f64::from(outcome != input.expected);
        measurements.push(measured);
    }

    let highest = |value: fn(&Measurement) -> f64| measurements.iter().map(value).fold(0.0, f64::max);
    let aborts = measurements.iter().filter(|measured| measured.has_aborted).count();
    let (delay, growth) = (highest(|one| one.worst_delay_ms), highest(|one| one.growth_mb));
    report::show("A bystander's worst delay", delay, "ms");
    report::show("Most memory kept afterwards", growth, "MB");
    report::show("Inputs that ended the daemon", aborts as f64, "");
    report::show("Inputs with an unexpected outcome", unexpected, "");
}

fn measure_input(input: &Input) -> Measurement {
    let mut daemon = Daemon::start();
    let mut bystander = Client::connect(daemon.port, "s");
    api::echo(&mut bystander, 0);
    let before = system::resident_mb(daemon.pid());

    let is_done = AtomicBool::new(false);
    let mut delays = Samples::default();
    let outcome = std::thread::scope(|scope| {
        let calls = scope.spawn(|| {
            loop {
                delays.time(|| api::echo(&mut bystander, 1));
                if is_done.load(Ordering::Relaxed) {
                    break;
                }
                std::thread::sleep(PAUSE);
            }
        });
        let outcome = scope.spawn(|| (input.send)(&daemon)).join();
        daemon.action(&json!({"action": "stop", "mcpName": "replay"}));
        is_done.store(true, Ordering::Relaxed);
        match calls.join() {
            Ok(()) => outcome.unwrap_or_else(|_| "the input could not be sent".to_owned()),
            Err(_) => "the bystander's call failed".to_owned(),
        }
    });

    let growth = || system::resident_mb(daemon.pid()) - before;
    let deadline = Instant::now() + SETTLE_TIME;
    while growth() > SETTLED_GROWTH_MB && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(100));
    }
    let growth_mb = growth();
    Measurement {
        outcome,
        worst_delay_ms: delays.percentile(100),
        growth_mb,
        has_aborted: !daemon.is_running(),
    }
}

/// Joins `count` items with commas, as the inside of a JSON list or object.
fn joined(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}
