//! No process outlives its session.

use crate::support::*;

/// Starts a server that ignores both the end of stdin and SIGTERM. Returns the pids of its whole tree.
fn stubborn_tree() -> (Fixture, Vec<u32>) {
    spawn_descendants(stubborn_fixture())
}

fn stubborn_fixture() -> Fixture {
    Fixture::with_server(json!({"stubborn": true}), json!({"stopTimeout": "100ms"}))
}

/// Has the server spawn descendants that try to escape. The server's own pid comes first in the result.
fn spawn_descendants(fixture: Fixture) -> (Fixture, Vec<u32>) {
    let spawn = |kind| text_of(&fixture.call("s", "spawn", json!({"kind": kind}))).parse().unwrap();
    let mut tree = vec![fixture.pid_of("s")];
    tree.extend::<[u32; 5]>(["plain", "setsid", "double-fork", "stubborn", "clean-env"].map(spawn));
    assert!(tree.iter().copied().all(os::is_alive));
    (fixture, tree)
}

#[test]
fn stop_returns_once_the_whole_tree_is_gone() {
    let (fixture, tree) = stubborn_tree();
    fixture.run(&["stop", "s"]).ok();
    assert!(!tree.into_iter().any(os::is_alive));
}

#[test]
fn a_crash_clears_the_tree_too() {
    let (fixture, tree) = stubborn_tree();
    fixture.run(&["call", "s", "crash"]).fails(5, "status 7");
    fixture.run(&["call", "s", "echo"]).ok();
    assert!(!tree.into_iter().any(os::is_alive), "cleared before the next process starts");
}

#[test]
fn killing_the_daemon_leaves_no_descendant_and_the_next_command_works() {
    let (fixture, tree) = stubborn_tree();
    let held = fixture.hold_call("s", "held");
    let daemon = fixture.daemon_pid();
    let descendants = os::descendants(daemon);
    assert!(tree.iter().all(|pid| descendants.contains(pid)));
    os::signal(daemon, os::Signal::KILL);
    held.finish().fails(5, "The daemon went away during the call");
    os::wait_for_exit(&descendants);

    fixture.run(&["call", "s", "echo"]).ok();
    assert_ne!(fixture.daemon_pid(), daemon);
    assert_eq!(fixture.recorded("s", "call wait").len(), 1);
}

#[test]
fn a_server_whose_shim_was_killed_is_swept_up() {
    let (fixture, tree) = stubborn_tree();
    os::signal(os::parent(tree[0]), os::Signal::KILL);
    os::wait_for_exit(&tree);
    assert_contains(fixture.call("s", "echo", json!({}))["notice"].as_str().unwrap(), "was reset");
}

#[test]
fn the_next_daemon_sweeps_up_after_both_were_killed_and_spares_other_homes() {
    let (fixture, tree) = stubborn_tree();
    let other_home = Fixture::plain();
    let other_server = other_home.pid_of("s");
    let daemon = fixture.daemon_pid();
    os::freeze(daemon);
    os::signal(os::parent(tree[0]), os::Signal::KILL);
    os::signal(daemon, os::Signal::KILL);
    os::wait_for_exit(&[daemon]);
    assert!(os::is_alive(tree[0]));

    fixture.run(&["list"]).ok();
    os::wait_for_exit(&tree);
    assert_eq!(other_home.pid_of("s"), other_server);
}

#[test]
fn stop_works_on_a_frozen_server_and_a_frozen_shim() {
    let fixture = Fixture::with_server(json!({}), json!({"stopTimeout": "100ms"}));
    for freezes_shim in [false, true] {
        let server = fixture.pid_of("s");
        let shim = os::parent(server);
        os::freeze(server);
        if freezes_shim {
            os::freeze(shim);
        }
        fixture.run(&["stop", "s"]).ok();
        assert!(!os::is_alive(server) && !os::is_alive(shim));
    }
}

#[test]
fn stdin_closes_first_with_time_to_clean_up() {
    let fixture = Fixture::with_server(json!({"cleanUpMs": 300}), json!({"stopTimeout": "30s"}));
    fixture.run(&["start", "s"]).ok();
    fixture.run(&["stop", "s"]).ok();
    assert_eq!(fixture.recorded("s", "eof").len(), 1);
}

#[test]
fn a_tree_over_its_memory_limit_is_restarted_with_that_reason() {
    let fixture = Fixture::with_server(json!({}), json!({"memoryLimit": "100MiB"}));
    let pid = fixture.pid_of("s");
    fixture.call("s", "spawn", json!({"kind": "hungry"}));
    os::wait_for_exit(&[pid]);
    assert_contains(
        fixture.call("s", "echo", json!({}))["notice"].as_str().unwrap(),
        "over its memoryLimit of 100 MiB",
    );
    assert_eq!(fixture.metric("session_stops_total", &[("reason", "memory_limit")]), Some(1.0));
}

/// On macOS there is no subreaper, so the shim cannot adopt orphans.
#[test]
fn without_a_subreaper_the_tree_is_found_all_the_same() {
    for end in ["stop", "crash", "kill"] {
        let (fixture, tree) = spawn_descendants(stubborn_fixture().set("TEST_WITHOUT_SUBREAPER", 1));
        let double_forked = tree[3];
        assert_ne!(os::parent(double_forked), os::parent(tree[0]), "the shim adopted it");
        match end {
            "stop" => {
                fixture.run(&["stop", "s"]).ok();
            }
            "crash" => {
                fixture.call("s", "crash", json!({}));
                fixture.call("s", "echo", json!({}));
            }
            _ => {
                os::signal(fixture.daemon_pid(), os::Signal::KILL);
                os::wait_for_exit(&tree);
            }
        }
        assert!(!tree.into_iter().any(os::is_alive), "after a {end}");
    }
}
