//! On a shared daemon, the sandboxed sessions of two callers cannot see each other.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::kernel::{Kernel, UserNamespaces};
use super::user::{UID, User};
use crate::support::*;

/// Each caller's name is also their token.
const CALLERS: [&str; 2] = ["first", "second"];

/// Starts a shared daemon with the servers `boxed` and `unconfined`.
fn start(kernel: Kernel, settings: &str, daemon: impl Fn(&User) -> Command) -> User {
    let mut user = User::new();
    std::fs::set_permissions(user.home.root(), PermissionsExt::from_mode(0o755)).unwrap();
    let callers = CALLERS.map(|name| {
        let hash = token_hash(name);
        format!("[[callers]]\nname = '{name}'\ntoken_sha256 = '{hash}'\nrole = 'caller'\n")
    });
    let settings = format!("shared = true\nallow_writable_config = true\n{settings}\n{}", callers.concat());
    user.home.write_state("settings.toml", settings);
    user.home.configure(json!({
        "boxed": user.probing_server(json!({}), json!({"sandbox": true})),
        "unconfined": user.probing_server(json!({}), json!({})),
    }));
    let mut command = daemon(&user);
    user.start_daemon_with(kernel, command.arg("manager"));
    user
}

fn call(user: &User, caller: &str, server: &str, tool: &str, args: Value) -> Value {
    user.post_as(caller, json!({"action": "call", "mcpName": server, "toolName": tool, "args": args}))
}

/// Returns whether a probe succeeds. Panics if the probe did not run.
#[track_caller]
fn can(user: &User, caller: &str, server: &str, probe: &str, args: Value) -> bool {
    let reply = call(user, caller, server, probe, args);
    let outcome = reply["result"]["structuredContent"].as_object().unwrap_or_else(|| panic!("{reply}"));
    outcome.contains_key("value")
}

/// Starts the first caller's session, and returns the pid that it has outside any sandbox.
fn first_callers_pid(user: &User, server: &str) -> u32 {
    let reply = call(user, "first", server, "echo", json!({}));
    assert_eq!(reply["success"], true, "{reply}");
    let list = user.post_as("first", json!({"action": "list"}));
    let session = list["details"].as_array().unwrap().iter().find(|session| session["name"] == server);
    session.unwrap()["pid"].as_u64().unwrap() as u32
}

fn assert_callers_are_apart(user: &User) {
    let shared_folder = tempfile::TempDir::new().unwrap();
    std::fs::set_permissions(shared_folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
    for (server, is_visible) in [("unconfined", true), ("boxed", false)] {
        let pid = first_callers_pid(user, server);
        let env = &call(user, "first", server, "info", json!({}))["result"]["structuredContent"]["env"];
        let folders = if is_visible {
            vec![shared_folder.path().to_str().unwrap()]
        } else {
            vec![env["HOME"].as_str().unwrap(), env["TMPDIR"].as_str().unwrap(), "/dev/shm"]
        };
        let mut attempts = vec![
            ("environ", json!({"pid": pid})),
            ("signal", json!({"pid": pid})),
            ("read", json!({"path": format!("/proc/{pid}/cmdline")})),
        ];
        for folder in folders {
            let file = json!({"path": format!("{folder}/of-first")});
            assert!(can(user, "first", server, "write", file.clone()), "{server} cannot write {file}");
            attempts.push(("read", file));
        }
        for (probe, args) in attempts {
            assert_eq!(
                can(user, "second", server, probe, args.clone()),
                is_visible,
                "{server}: {probe} {args}"
            );
        }
    }

    user.post_as("first", json!({"action": "stop", "mcpName": "boxed"}));
    let finds_file = json!({"command": ["sh", "-c", "test -e ~/of-first"]});
    assert!(can(user, "first", "boxed", "run", finds_file.clone()), "the private home did not last");
    assert!(!can(user, "second", "boxed", "run", finds_file));
}

/// Without namespaces, the sessions would see each other's processes.
fn assert_apart_or_refused(settings: &str, daemon: impl Fn(&User) -> Command, check_more: impl Fn(&User)) {
    for user_namespaces in [UserNamespaces::Allowed, UserNamespaces::Denied, UserNamespaces::WithoutMounts] {
        let kernel = Kernel { user_namespaces, landlock_abi: None };
        let user = start(kernel, settings, &daemon);
        if kernel.has_namespaces() {
            assert_callers_are_apart(&user);
            check_more(&user);
        } else {
            assert_error(
                &call(&user, "first", "boxed", "echo", json!({})),
                "start_failed",
                "user namespaces",
            );
        }
    }
}

#[test]
fn callers_whose_servers_run_as_the_daemons_user_are_kept_apart() {
    let daemon = |user: &User| user.program(user.binary());
    assert_apart_or_refused("allow_same_user = true", daemon, |user| {
        let settings = json!({"path": user.home.home.join("settings.toml")});
        assert!(can(user, "first", "unconfined", "read", settings.clone()));
        assert!(!can(user, "first", "boxed", "read", settings));
    });
}

#[test]
#[ignore = "needs root"]
fn callers_whose_servers_run_as_another_user_are_kept_apart() {
    let daemon = |user: &User| {
        let mut command = user.home.program("setpriv");
        command.args([format!("--reuid={UID}"), format!("--regid={UID}")]).arg("--clear-groups");
        command.args(["--inh-caps=+setuid,+setgid,+kill", "--ambient-caps=+setuid,+setgid,+kill"]);
        command.arg(user.binary());
        command
    };
    assert_apart_or_refused("run_as = 'nobody'", daemon, |user| {
        let pid = first_callers_pid(user, "boxed");
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        assert_contains(&status, &format!("Uid:{}\n", "\t65534".repeat(4)));
        assert_contains(&status, "CapEff:\t0000000000000000");
    });
}
