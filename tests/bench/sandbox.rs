//! Measures what a sandbox adds to a start, to a session's memory and to a warm call.

use serde_json::json;

use crate::daemon::{self, Daemon};
use crate::http::Client;
use crate::report::{self, Samples};
use crate::{api, child, system};

const STARTS: usize = 200;
const SESSIONS: usize = 50;

/// The two servers that are compared, which differ only in their sandbox.
const SERVERS: [&str; 2] = ["plain", "sandboxed"];

pub fn measure() {
    let daemon = Daemon::start();
    let folders = [(); 2].map(|()| tempfile::TempDir::new().unwrap());
    let plain = json!({"command": std::env::current_exe().unwrap(), "args": [child::SUBCOMMAND], "cwd": "/"});
    let mut sandboxed = plain.clone();
    sandboxed["sandbox"] =
        json!({"read": [folders[0].path()], "write": [folders[1].path()], "network": ["localhost:5432"]});
    let entries = SERVERS.into_iter().zip([plain, sandboxed]).flat_map(|(server, entry)| {
        let copies = (0..SESSIONS).map(move |n| format!("{server}-{n}"));
        copies.chain([server.to_owned()]).map(move |name| (name, entry.clone()))
    });
    daemon.configure(entries);

    measure_starts(&daemon);
    measure_calls(&daemon);
    measure_memory(&daemon);
}

#[track_caller]
fn run(daemon: &Daemon, action: &str, server: &str) {
    let reply = daemon.action(&json!({"action": action, "mcpName": server}));
    assert_eq!(daemon::outcome(&reply), "ok", "{reply}");
}

fn measure_starts(daemon: &Daemon) {
    let mut times = SERVERS.map(|_| Samples::default());
    for _ in 0..STARTS {
        for (server, times) in SERVERS.into_iter().zip(&mut times) {
            times.time(|| run(daemon, "start", server));
            run(daemon, "stop", server);
        }
    }
    let plain = times[0].show("Start, without a sandbox", "ms");
    let added = times[1].show("Start, with a sandbox", "ms") - plain;
    report::show("Added to a start", added, "ms");
}

fn measure_calls(daemon: &Daemon) {
    let mut clients = SERVERS.map(|server| (Client::connect(daemon.port, server), Samples::default()));
    for _ in 0..api::ROUNDS {
        for (client, times) in &mut clients {
            api::time_calls(times, |n| api::echo(client, n));
        }
    }
    let plain = clients[0].1.show("Warm call, without a sandbox", "ms");
    let ratio = clients[1].1.show("Warm call, with a sandbox", "ms") / plain;
    report::show("With ÷ without", ratio, "×");
}

fn measure_memory(daemon: &Daemon) {
    let [plain, sandboxed] = SERVERS.map(|server| {
        let before = (tree_mb(daemon.pid()), system::kernel_mb());
        for n in 0..SESSIONS {
            run(daemon, "start", &format!("{server}-{n}"));
        }
        let processes = (tree_mb(daemon.pid()) - before.0) / SESSIONS as f64;
        let kernel = (system::kernel_mb() - before.1) / SESSIONS as f64;
        report::show(&format!("Each {server} session, in its processes"), processes, "MB");
        report::show(&format!("Each {server} session, in the kernel"), kernel, "MB");
        processes + kernel
    });
    report::show("Added to a session", sandboxed - plain, "MB");
}

/// Returns the memory of a process and all its descendants.
fn tree_mb(pid: u32) -> f64 {
    system::proportional_mb(pid) + system::children(pid).into_iter().map(tree_mb).sum::<f64>()
}
