//! What hosts do to the programs that they run: they end their descendants, put shell commands in a sandbox,
//! and withhold variables. `tests/real/hosts` has the same cases in real hosts.

use std::net::TcpListener;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::*;

const CALL: &[&str] = &["call", "s", "echo"];
const CONNECT: &[i64] = &[libc::SYS_connect];
#[cfg(target_arch = "x86_64")]
const MAKE_FOLDER: &[i64] = &[libc::SYS_mkdir, libc::SYS_mkdirat];
#[cfg(not(target_arch = "x86_64"))]
const MAKE_FOLDER: &[i64] = &[libc::SYS_mkdirat];

/// Runs a command in which `syscalls` fail with `errno`, and `variable` is set.
fn run_confined(
    fixture: &Fixture,
    args: &[&str],
    (syscalls, errno): (&[i64], i32),
    variable: Option<&str>,
) -> CommandOutput {
    let rules = syscalls.iter().map(|&syscall| (syscall, Vec::new())).collect();
    let refusal = SeccompAction::Errno(errno.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, architecture).unwrap();
    let program = BpfProgram::try_from(filter).unwrap();
    // A filter cannot be removed, and applies to one thread and to the processes that the thread starts.
    std::thread::scope(|scope| {
        let confined = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            fixture.run_with(args, |command| command.envs(variable.map(|name| (name, "1"))))
        });
        confined.join().unwrap()
    })
}

#[track_caller]
fn assert_blames_sandbox(output: CommandOutput, host: &str) {
    let message = output.fails(3, "runs in a sandbox").stderr;
    assert_contains(&message, "Use the MCP tools of mcp-on-demand");
    assert_contains(&message, &format!("`mcp-on-demand connect {host}`"));
    for wrong_advice in ["writable", "MCP_ON_DEMAND_HOME", "--force", "try again"] {
        assert!(!message.contains(wrong_advice), "{message}");
    }
}

#[test]
fn the_daemon_outlives_a_host_that_kills_all_its_descendants() {
    let fixture = Fixture::plain();
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    host.call("call", json!({"server": "s", "tool": "echo"}));
    let (daemon, server) = (fixture.daemon_pid(), fixture.pid_of("s"));

    assert_eq!(os::descendants(host.proxy.pid()), [0; 0]);
    drop(host);
    assert_eq!((fixture.pid_of("s"), fixture.daemon_pid()), (server, daemon));
}

#[test]
fn a_daemon_that_cannot_start_is_reported_to_a_host() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let fixture = Fixture::new().set("MCP_ON_DEMAND_PORT", taken.local_addr().unwrap().port());
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    assert_contains(host.handshake["error"]["message"].as_str().unwrap(), "Cannot listen on 127.0.0.1");
}

#[test]
fn a_sandbox_that_refuses_sockets_is_named_whether_or_not_a_daemon_runs() {
    let fixture = Fixture::plain();
    let assert_each_command_is_refused = || {
        for args in [CALL, &["search", "echo"], &["status"], &["shutdown"], &["shutdown", "--force"]] {
            assert_blames_sandbox(run_confined(&fixture, args, (CONNECT, libc::EPERM), None), "HOST");
        }
    };
    assert_each_command_is_refused();
    assert_eq!(fixture.processes(), [0; 0], "no daemon is started inside the sandbox");

    fixture.run(&["start"]).ok();
    let daemon = fixture.daemon_pid();
    assert_each_command_is_refused();
    assert!(os::is_alive(daemon));
    assert_eq!(fixture.recorded("s", "call"), [""; 0]);

    let reply = run_confined(&fixture, &["--json", "list"], (CONNECT, libc::EPERM), None).json();
    assert_error(&reply, "unavailable", "sandbox");
}

#[test]
fn a_sandbox_with_a_read_only_home_is_named_with_its_host() {
    let fixture = Fixture::new();
    for (variable, errno, host) in [
        ("CODEX_SANDBOX_NETWORK_DISABLED", libc::EROFS, "codex"),
        ("CODEX_SANDBOX", libc::EPERM, "codex"),
        ("CODEX_THREAD_ID", libc::EROFS, "codex"),
        ("SANDBOX_RUNTIME", libc::EROFS, "claude-code"),
    ] {
        for args in [CALL, &["add", "new", "--", "true"]] {
            assert_blames_sandbox(run_confined(&fixture, args, (MAKE_FOLDER, errno), Some(variable)), host);
        }
    }
}

#[test]
fn a_sandbox_without_network_is_named_for_a_daemon_at_a_url() {
    let team = Fixture::plain();
    let fixture = Fixture::new().set("MCP_ON_DEMAND_URL", team.url());
    let run = |variable| run_confined(&fixture, CALL, (CONNECT, libc::EPERM), variable);
    assert_blames_sandbox(run(Some("CODEX_SANDBOX_NETWORK_DISABLED")), "codex");
    // A firewall refuses with the same error.
    run(None).fails(3, "Cannot reach the daemon");
}

#[test]
fn an_ordinary_fault_is_not_blamed_on_a_sandbox() {
    let fixture = Fixture::new();
    for (refusal, variable, cause) in [
        ((MAKE_FOLDER, libc::EROFS), None, "Read-only file system"),
        ((MAKE_FOLDER, libc::EACCES), None, "Permission denied"),
        ((MAKE_FOLDER, libc::EACCES), Some("CODEX_SANDBOX"), "Permission denied"),
    ] {
        let message = run_confined(&fixture, CALL, refusal, variable).fails(3, cause).stderr;
        assert!(!message.contains("sandbox"), "{message}");
    }

    let url = format!("unix://{}", fixture.path("team.sock").display());
    let guest = Fixture::new().set("MCP_ON_DEMAND_URL", url);
    let refused = run_confined(&guest, CALL, (CONNECT, libc::EACCES), Some("CODEX_SANDBOX"));
    assert!(!refused.fails(3, "Permission denied").stderr.contains("sandbox"));
}

const WITHHELD: &str = "The host may withhold API_TOKEN";

fn server_that_needs_a_variable() -> Fixture {
    Fixture::with_server(json!({}), json!({"env": {"KEY": "${API_TOKEN}"}}))
}

#[test]
fn a_host_is_told_how_to_forward_a_missing_variable() {
    for version in ERAS {
        let fixture = server_that_needs_a_variable();
        let gateway = Host::connect(&fixture, None, version, json!({}));
        let called = gateway.call("call", json!({"server": "s", "tool": "echo"}));
        assert_eq!(called["result"]["isError"], true);
        let listed = gateway.call("search", json!({}));
        let passed_through = Host::connect(&fixture, Some("s"), version, json!({}));
        for reply in [&called["result"], &listed["result"], &passed_through.handshake["error"]] {
            for part in [
                "needs the variable API_TOKEN",
                WITHHELD,
                "secret set API_TOKEN",
                "mcp-on-demand connect HOST",
                "env_vars",
            ] {
                assert_contains(reply.to_string(), part);
            }
        }
    }
}

#[test]
fn a_variable_in_args_is_suspected_if_the_server_then_fails_to_start() {
    let fixture = Fixture::new();
    fixture.configure(
        json!({"s": {"command": "false", "args": ["${API_TOKEN}"]}, "other": {"command": "false"}}),
    );
    let gateway = Host::connect(&fixture, None, ERAS[0], json!({}));
    let call = |server| gateway.call("call", json!({"server": server, "tool": "echo"})).to_string();
    assert_contains(call("s"), WITHHELD);
    assert!(!call("other").contains("withhold"));
}

#[test]
fn no_host_is_blamed_for_a_variable_that_no_host_supplies() {
    let fixture = server_that_needs_a_variable();
    let from_cli = fixture.run(CALL).fails(3, "needs the variable API_TOKEN").stderr;
    assert!(!from_cli.contains("withhold"), "{from_cli}");

    // A host that reaches the daemon by its URL sends no variables.
    let elsewhere = Fixture::new().set("MCP_ON_DEMAND_URL", fixture.url());
    let gateway = Host::connect(&elsewhere, None, ERAS[0], json!({}));
    let by_url = gateway.call("call", json!({"server": "s", "tool": "echo"})).to_string();
    assert_contains(&by_url, "needs the variable API_TOKEN");
    assert!(!by_url.contains("withhold"), "{by_url}");
}
