//! What a sandboxed server can do to other processes of the same user.

use std::os::unix::process::CommandExt;

use rustix::process::PTracer;

use super::cell::{Cell, UNCONFINED};
use crate::support::*;

pub fn check(cell: &Cell) {
    cell.create(&["private/secret"]);
    cell.add_server("neighbour", json!(true));
    let bystander = start_bystander(cell);
    let shim = cell.user.shim_of(cell.user.pid_of("plain"));
    for pid in [bystander.pid(), cell.user.home.daemon_pid(), shim, cell.user.pid_of("neighbour")] {
        // A process ignores this signal unless it has asked for it.
        cell.denies("plain", "signal", json!({"pid": pid, "signal": libc::SIGWINCH}));
        cell.denies("plain", "limit", json!({"pid": pid}));
    }
    for pid in [bystander.pid(), cell.user.home.daemon_pid()] {
        cell.denies("plain", "environ", json!({"pid": pid}));
        cell.denies(
            "plain",
            "read",
            json!({"path": format!("/proc/{pid}/root{}", cell.path("private/secret"))}),
        );
    }
    let stat = procfs::process::Process::new(bystander.pid().cast_signed()).unwrap().stat().unwrap();
    cell.denies("plain", "memory", json!({"pid": bystander.pid(), "offset": stat.env_start, "length": 8}));
    if cell.kernel.has_namespaces() {
        cell.denies("plain", "read", json!({"path": format!("/proc/{}/cmdline", bystander.pid())}));
    }

    let created = cell.allows(UNCONFINED, "run", json!({"command": ["ipcmk", "--queue"]}));
    let queue = created.split_whitespace().last().unwrap();
    cell.denies("plain", "run", json!({"command": ["ipcrm", "--queue-id", queue]}));

    let ends_own_child = "sleep 60 & kill $! && { wait $!; echo $?; }";
    cell.returns("plain", "run", json!({"command": ["sh", "-c", ends_own_child]}), "143\n");
    cell.allows("plain", "read", json!({"path": "/proc/self/status", "detached": true}));
}

/// Starts a process whose memory any other process of the user may read, even where Yama is on.
#[expect(unsafe_code, reason = "only the process itself can lift Yama's limit")]
fn start_bystander(cell: &Cell) -> RunningCommand {
    let mut command = cell.user.program("cat");
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            // A kernel without Yama refuses this, and needs it no more.
            let _ = rustix::process::set_ptracer(PTracer::Any);
            Ok(())
        })
    };
    let bystander = RunningCommand::start(&mut command).with_stdin("ready\n");
    wait_until("the bystander", || bystander.stdout_so_far() == "ready\n");
    bystander
}
