//! Measures a host's calls over stdio: to the child directly, through our gateway and our pass-through, and through
//! mcp-compressor. The contenders take turns, so that a busy moment on the machine slows them all.

use std::time::Duration;

use tempfile::TempDir;

use crate::child::{self, Call};
use crate::contenders::{self, Contender, Product};
use crate::host::Host;
use crate::report::{self, Samples};
use crate::system;

const ROUNDS: usize = 40;
const CALLS_PER_ROUND: usize = 500;
const ADDED_HOSTS: usize = 20;
const CALLS_PER_HOST: usize = 200;

/// How long a contender must be idle before the next one takes its turn.
const PAUSE: Duration = Duration::from_millis(10);
/// The wait before CPU time or memory is read, so that deferred work is counted.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// The ways in which a host reaches the child.
#[derive(Clone, Copy)]
enum Route {
    Direct,
    Compressor,
    /// mcp-compressor with one worker thread in place of one for each core, which makes it faster.
    TunedCompressor,
    Gateway,
    PassThrough,
}

const ROUTES: [Route; 5] =
    [Route::Direct, Route::Compressor, Route::TunedCompressor, Route::Gateway, Route::PassThrough];

impl Route {
    fn name(self) -> &'static str {
        match self {
            Self::Direct => "the child directly",
            Self::Compressor => "mcp-compressor",
            Self::TunedCompressor => "mcp-compressor with one worker",
            Self::Gateway => "our gateway",
            Self::PassThrough => "our pass-through",
        }
    }

    /// Returns the parameters of a call to the tool `echo`, and the text that must come back.
    fn echo(self, n: usize) -> (String, String) {
        let args = Call::Echo(n).arguments();
        let (tool, arguments) = match self {
            Self::Direct | Self::PassThrough => ("echo", args),
            Self::Compressor | Self::TunedCompressor => {
                ("s_invoke_tool", format!(r#"{{"tool_name":"echo","tool_input":{args}}}"#))
            }
            Self::Gateway => ("call", format!(r#"{{"server":"s","tool":"echo","args":{args}}}"#)),
        };
        let source = if matches!(self, Self::Gateway) { "[from s]\n" } else { "" };
        (format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#), format!("{source}echo-{n}"))
    }
}

/// The hosts of one route. Each of our routes has a daemon of its own, so that all its work is charged to the route.
struct Setup {
    route: Route,
    hosts: Vec<Host>,
    /// Our daemon and its pid.
    daemon: Option<(Contender, u32)>,
    peer_home: TempDir,
    /// How many calls were made. Each call echoes a new number, so that no cache has seen its result.
    calls: usize,
}

impl Setup {
    fn new(route: Route) -> Self {
        let daemon = matches!(route, Route::Gateway | Route::PassThrough).then(|| {
            let ours = Contender::new(Product::Ours);
            let (_, pid) = ours.start_daemon();
            (ours, pid)
        });
        Self { route, hosts: Vec::new(), daemon, peer_home: TempDir::new().unwrap(), calls: 0 }
    }

    /// Connects one more host, which makes its first calls.
    fn add_host(&mut self) {
        let ours = |args| self.daemon.as_ref().unwrap().0.command(args);
        let command = match self.route {
            Route::Direct => system::own_executable(child::SUBCOMMAND),
            Route::Gateway => ours(&["mcp"]),
            Route::PassThrough => ours(&["mcp", "s"]),
            Route::Compressor | Route::TunedCompressor => {
                let program = contenders::path_variable("PEERS").join("python/bin/mcp-compressor");
                let mut command = contenders::program_in_home(program, self.peer_home.path());
                if matches!(self.route, Route::TunedCompressor) {
                    command.env("TOKIO_WORKER_THREADS", "1");
                }
                command.args(["--server-name", "s", "--"]);
                command.arg(std::env::current_exe().unwrap()).arg(child::SUBCOMMAND);
                command
            }
        };
        self.hosts.push(Host::connect(command));
        self.call(CALLS_PER_HOST, &mut Samples::default());
    }

    /// Makes calls from the newest host, and records the time of each.
    fn call(&mut self, count: usize, times: &mut Samples) {
        let host = self.hosts.last_mut().unwrap();
        for n in self.calls..self.calls + count {
            let (params, expected) = self.route.echo(n);
            times.time(|| host.call(&params, &expected));
        }
        self.calls += count;
    }

    /// Returns the stdio commands and our daemon.
    fn pids(&self) -> impl Iterator<Item = u32> {
        self.hosts.iter().map(Host::pid).chain(self.daemon.as_ref().map(|(_, pid)| *pid))
    }

    fn cpu_time(&self) -> Duration {
        self.pids().map(system::cpu_time_of_tree).sum()
    }

    /// Waits until the route's processes have used under 2% of a core for `period`.
    fn wait_until_idle(&self, period: Duration) {
        system::wait_for(|| {
            let before = self.cpu_time();
            std::thread::sleep(period);
            (self.cpu_time().saturating_sub(before) < period / 50).then_some(())
        });
    }
}

pub fn measure() {
    measure_calls();
    let compressor = private_mb_for_each_host(Route::Compressor);
    report::show("Private memory for each host, mcp-compressor", compressor, "MB");
    for route in [Route::Gateway, Route::PassThrough] {
        let memory = private_mb_for_each_host(route);
        show_with_ratio("Private memory for each host", route, memory, "MB", compressor);
    }
}

fn measure_calls() {
    let mut setups = ROUTES.map(Setup::new);
    setups.iter_mut().for_each(Setup::add_host);
    setups.iter().for_each(|setup| setup.wait_until_idle(10 * PAUSE));
    let cpu_before = setups.each_ref().map(Setup::cpu_time);

    let mut times = <[Samples; ROUTES.len()]>::default();
    for round in 0..ROUNDS {
        // Each round starts with another route, so that none always comes first.
        for index in (round..round + ROUTES.len()).map(|index| index % ROUTES.len()) {
            setups[index].call(CALLS_PER_ROUND, &mut times[index]);
            setups[index].wait_until_idle(PAUSE);
        }
    }
    std::thread::sleep(SETTLE_TIME);

    let cpu = std::array::from_fn(|index| {
        let used = setups[index].cpu_time() - cpu_before[index];
        used.as_secs_f64() * 1e6 / (ROUNDS * CALLS_PER_ROUND) as f64
    });
    let medians: [f64; ROUTES.len()] =
        std::array::from_fn(|index| times[index].show(&format!("Call, {}", ROUTES[index].name()), "ms"));
    let added = medians.map(|median| (median - medians[0]) * 1000.0);
    for (what, [_, compressor, others @ ..]) in [("Added latency", added), ("CPU for a call", cpu)] {
        report::show(&format!("{what}, mcp-compressor"), compressor, "µs");
        for (route, value) in ROUTES[2..].iter().zip(others) {
            show_with_ratio(what, *route, value, "µs", compressor);
        }
    }
}

/// Measures how much the stdio commands and our daemon grow with each further host.
fn private_mb_for_each_host(route: Route) -> f64 {
    let mut setup = Setup::new(route);
    let mut private_mb_after_adding = |hosts: usize| {
        (0..hosts).for_each(|_| setup.add_host());
        setup.wait_until_idle(SETTLE_TIME);
        setup.pids().map(system::private_mb).sum::<f64>()
    };
    // With two hosts, the pages of their program already count as shared.
    let before = private_mb_after_adding(2);
    (private_mb_after_adding(ADDED_HOSTS) - before) / ADDED_HOSTS as f64
}

fn show_with_ratio(what: &str, route: Route, value: f64, unit: &str, compressor: f64) {
    report::show(&format!("{what}, {}", route.name()), value, unit);
    report::show("The same ÷ mcp-compressor", value / compressor, "×");
}
