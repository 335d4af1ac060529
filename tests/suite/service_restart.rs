//! Clients that reach a daemon by its URL, while that daemon restarts or is down.

use rustix::process::Signal;

use crate::support::*;

const WAITING: &str = "Notice: Waiting up to";

fn start_daemon(fixture: &Fixture) -> RunningCommand {
    let daemon = fixture.spawn(&["manager"]);
    wait_until("the daemon", || fixture.run(&["status"]).status == Some(0));
    daemon
}

#[test]
fn a_request_that_was_not_sent_waits_for_the_next_daemon_and_one_that_was_is_not_repeated() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "1m");
    let old_daemon = start_daemon(&fixture);
    let urls = [fixture.url(), format!("unix://{}", fixture.home.join("manager.sock").display())];
    let port = fixture.port();
    let fixture = fixture.set("MCP_ON_DEMAND_PORT", port);
    let clients = urls.map(|url| Fixture::new().set("MCP_ON_DEMAND_URL", url));
    let hosts = clients.each_ref().map(|client| Host::connect(client, Some("s"), ERAS[0], json!({})));
    let cut_off = clients[0].spawn(&["call", "s", "wait"]);
    fixture.wait_for_record("s", "call wait");

    os::signal(old_daemon.pid(), Signal::TERM);
    wait_until("the drain", || fixture.get("/health", &[]).0 == 503);
    for client in &clients {
        let status = client.run(&["status"]);
        assert_eq!((status.status, status.stdout.lines().next()), (Some(1), Some("Status: STOPPING")));
    }
    let commands = clients.each_ref().map(|client| client.spawn(&["call", "s", "echo"]));
    let requests =
        hosts.each_ref().map(|host| host.send("tools/call", json!({"name": "echo", "arguments": {}})));
    // Each of them has seen that the daemon drains, and so takes the longer wait.
    for waiting in commands.iter().chain(hosts.iter().map(|host| &host.proxy)) {
        wait_until("the notice", || waiting.stderr_so_far().ends_with('\n'));
        assert_contains(waiting.stderr_so_far(), &format!("{WAITING} 30s"));
    }
    // A second signal ends the drain.
    os::signal(old_daemon.pid(), Signal::TERM);
    old_daemon.finish().ok();
    assert!(!fixture.home.join("manager.sock.draining").exists());

    let _new_daemon = start_daemon(&fixture);
    for command in commands {
        command.finish().ok();
    }
    for (host, id) in hosts.iter().zip(requests) {
        let response = host.response(id);
        assert!(
            response["result"]["content"].is_array() && response["result"]["isError"] != true,
            "{response}"
        );
    }
    assert_eq!(cut_off.finish().status, Some(5));
    assert_eq!(["call echo", "call wait"].map(|call| fixture.recorded("s", call).len()), [4, 1]);
}

#[test]
fn a_daemon_that_is_down_is_waited_for_only_briefly() {
    let fixture = Fixture::plain();
    let url = format!("unix://{}", fixture.home.join("manager.sock").display());
    let client = Fixture::new().set("MCP_ON_DEMAND_URL", url);
    let given_up =
        client.run_with(&["call", "s", "echo"], |it| it.env("MCP_ON_DEMAND_RECONNECT_WAIT", "50ms"));
    given_up.fails(3, "Cannot reach the daemon");
    client.run(&["shutdown"]).fails(3, "Cannot reach the daemon");

    let waiting = client.spawn(&["call", "s", "echo"]);
    wait_until("the notice", || waiting.stderr_so_far().ends_with('\n'));
    assert_contains(waiting.stderr_so_far(), &format!("{WAITING} 5s"));
    assert_eq!(fixture.session_file(), None);
}
