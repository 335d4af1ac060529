//! A sandboxed server is supervised like any other: no orphan, backoff and idle shutdown.

use super::kernel::Kernel;
use super::user::User;
use crate::support::*;

const KERNELS: [Kernel; 2] = [Kernel::WITH_NAMESPACES, Kernel::OLDEST_FALLBACK];

/// Starts a daemon with one sandboxed server, `s`, that ignores both the end of stdin and SIGTERM.
fn start(kernel: Kernel, mut keys: Value) -> User {
    keys["sandbox"] = json!(true);
    keys["stopTimeout"] = json!("100ms");
    let mut user = User::new();
    user.home.configure(json!({"s": user.probing_server(json!({"stubborn": true}), keys)}));
    user.start_daemon(kernel);
    user
}

/// Has the server spawn descendants that try to escape. Returns the shim, and then all that runs under it.
fn grow_tree(user: &User) -> Vec<u32> {
    let kinds = ["plain", "setsid", "double-fork", "stubborn", "clean-env"];
    for kind in kinds {
        assert_eq!(user.call("s", "spawn", json!({"kind": kind}))["success"], true);
    }
    let shim = user.shim_of(user.pid_of("s"));
    let tree = [vec![shim], os::descendants(shim)].concat();
    assert!(tree.iter().filter(|&&pid| os::name(pid) == "scripted-server").count() > kinds.len());
    tree
}

#[test]
fn no_process_outlives_a_stop_a_crash_the_shim_or_the_daemon() {
    for kernel in KERNELS {
        let user = start(kernel, json!({"restart": {"initial": "10ms"}}));
        let tree = grow_tree(&user);
        user.stop("s");
        assert!(!tree.into_iter().any(os::is_alive), "after a stop, with {kernel:?}");

        let tree = grow_tree(&user);
        assert_error(&user.call("s", "crash", json!({})), "outcome_unknown", "status 7");
        user.pid_of("s");
        assert!(!tree.into_iter().any(os::is_alive), "after a crash, with {kernel:?}");

        let tree = grow_tree(&user);
        os::signal(tree[0], os::Signal::KILL);
        os::wait_for_exit(&tree);

        let tree = grow_tree(&user);
        os::signal(user.home.daemon_pid(), os::Signal::KILL);
        os::wait_for_exit(&tree);
    }
}

#[test]
fn no_process_outlives_the_next_start_after_the_daemon_and_the_shim_were_killed() {
    for kernel in KERNELS {
        let mut user = start(kernel, json!({}));
        let tree = grow_tree(&user);
        let daemon = user.home.daemon_pid();
        os::freeze(daemon);
        os::signal(tree[0], os::Signal::KILL);
        os::signal(daemon, os::Signal::KILL);
        os::wait_for_exit(&[daemon]);
        user.start_daemon(kernel);
        os::wait_for_exit(&tree);
    }
}

#[test]
fn a_killed_server_is_restarted_after_its_backoff() {
    for kernel in KERNELS {
        let user = start(kernel, json!({"restart": {"initial": "10ms"}}));
        let pid = user.pid_of("s");
        assert_eq!(os::name(pid), "scripted-server", "the status has the server's own pid");
        os::signal(pid, os::Signal::KILL);
        wait_until("a restart", || {
            let session = user.session_status("s");
            session["state"] == "ready" && session["restarts"] == 1
        });
        assert_contains(user.call("s", "echo", json!({}))["notice"].as_str().unwrap(), "killed by signal 9");

        let user = start(kernel, json!({"restart": {"initial": "1h", "max": "1h"}}));
        let tree = grow_tree(&user);
        os::signal(user.pid_of("s"), os::Signal::KILL);
        wait_until("the backoff", || user.session_status("s")["state"] == "backoff");
        os::wait_for_exit(&tree);
    }
}

#[test]
fn an_idle_server_is_stopped_with_its_descendants() {
    for kernel in KERNELS {
        let user = start(kernel, json!({"idleTimeout": "200ms"}));
        let daemon = user.home.daemon_pid();
        let in_session = || os::descendants(daemon).into_iter().filter(|&pid| os::name(pid) != "mcp-tokens");
        assert_eq!(user.call("s", "spawn", json!({"kind": "double-fork"}))["success"], true);
        wait_until("the idle stop", || {
            user.home.metric("session_stops_total", &[("reason", "idle")]) == Some(1.0)
        });
        // The shim adopts every orphan, and ends only after the last one.
        wait_until("the tree to end", || in_session().count() == 0);
    }
}
