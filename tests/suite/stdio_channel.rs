//! The lasting connection between `mcp-on-demand mcp` and its user's own daemon.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::*;

fn connect(fixture: &Fixture, era: &'static str) -> Host {
    Host::connect(fixture, Some("s"), era, json!({}))
}

/// Begins a call that runs until the test releases `tag`, and returns its id.
fn hold(fixture: &Fixture, host: &Host, tag: &str) -> u64 {
    let calls_before = fixture.recorded("s", "call wait").len();
    let arguments = json!({"until": fixture.path(tag), "tag": tag});
    let id = host.send("tools/call", json!({"name": "wait", "arguments": arguments}));
    wait_until("the call to arrive", || fixture.recorded("s", "call wait").len() > calls_before);
    id
}

fn code(response: &Value) -> &Value {
    &response["result"]["_meta"]["mcp-on-demand/code"]
}

#[track_caller]
fn assert_ran(response: &Value) {
    assert!(response["result"]["content"].is_array() && response["result"]["isError"] != true, "{response}");
}

/// Returns how many connections to the daemon's socket are open.
fn connections(fixture: &Fixture) -> usize {
    let socket = fixture.home.join("manager.sock").display().to_string();
    let table = os::read_proc_file(fixture.daemon_pid(), "net/unix");
    // The listener has the socket's path too.
    table.lines().filter(|line| line.ends_with(&socket)).count() - 1
}

#[test]
fn concurrent_calls_share_one_connection_also_to_the_next_daemon() {
    let fixture = Fixture::plain();
    let host = connect(&fixture, ERAS[1]);
    for daemon in ["first", "second"] {
        assert_ran(&host.call("echo", json!({})));
        let tags = [0, 1, 2].map(|call| format!("{daemon}-{call}"));
        let ids = tags.each_ref().map(|tag| hold(&fixture, &host, tag));
        wait_until("one connection to be left", || connections(&fixture) == 1);
        for (id, tag) in ids.into_iter().zip(&tags).rev() {
            fixture.release(tag);
            assert_contains(host.response(id).to_string(), tag);
        }
        fixture.run(&["shutdown"]).ok();
    }
}

#[test]
fn a_draining_daemon_finishes_its_calls_and_leaves_new_ones_to_the_next() {
    for era in ERAS {
        let fixture = Fixture::plain();
        let host = connect(&fixture, era);
        let held = hold(&fixture, &host, "held");
        let old_daemon = fixture.daemon_pid();
        os::signal(old_daemon, Signal::TERM);
        wait_until("the drain to begin", || !fixture.home.join("manager.sock").exists());
        let during_drain = host.send("tools/call", json!({"name": "echo"}));
        fixture.release("held");
        assert_ran(&host.response(held));
        assert_ran(&host.response(during_drain));
        assert_ne!(fixture.daemon_pid(), old_daemon);
        assert_eq!(fixture.recorded("s", "call echo").len(), 1);
    }
}

#[test]
fn only_a_call_that_a_killed_daemon_never_read_is_sent_again() {
    let fixture = Fixture::plain();
    let host = connect(&fixture, ERAS[0]);
    let read = hold(&fixture, &host, "held");
    let daemon = fixture.daemon_pid();
    os::freeze(daemon);
    let unread = host.send("tools/call", json!({"name": "echo"}));
    // The proxy answers a ping itself, after it has passed on the line before.
    host.request("ping", json!({}));
    os::signal(daemon, Signal::KILL);
    assert_eq!(code(&host.response(read)), "outcome_unknown");
    assert_ran(&host.response(unread));
    assert_eq!([fixture.recorded("s", "call wait").len(), fixture.recorded("s", "call echo").len()], [1, 1]);
}

#[test]
fn a_slow_call_outlasts_the_client_timeout_but_a_hung_daemon_does_not() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_CLIENT_TIMEOUT", "2s");
    let host = connect(&fixture, ERAS[0]);
    let slow = hold(&fixture, &host, "slow");
    // Another call's timeout shows that more than the client's has passed.
    fixture.run(&["call", "s", "wait", "--timeout", "3s"]).fails(4, "3s");
    fixture.release("slow");
    assert_ran(&host.response(slow));

    let hung = hold(&fixture, &host, "hung");
    os::freeze(fixture.daemon_pid());
    let response = host.response(hung);
    os::signal(fixture.daemon_pid(), Signal::CONT);
    assert_eq!(code(&response), "timeout");
    assert_eq!(response["result"]["_meta"]["mcp-on-demand/delivery"], "maybe_ran");
    fixture.wait_for_record("s", "notifications/cancelled");
    assert_ran(&host.call("echo", json!({})));
    assert_eq!(host.messages().iter().filter(|message| message["id"] == hung).count(), 1);
}

#[test]
fn a_hung_daemon_does_not_hold_up_the_hosts_later_messages() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_CLIENT_TIMEOUT", "10m");
    let host = connect(&fixture, ERAS[0]);
    os::freeze(fixture.daemon_pid());
    let call = json!({"name": "echo", "arguments": {"text": "x".repeat(60_000)}});
    let ids = [(); 8].map(|()| host.send("tools/call", call.clone()));
    host.request("ping", json!({}));
    os::signal(fixture.daemon_pid(), Signal::CONT);
    ids.into_iter().for_each(|id| assert_ran(&host.response(id)));
    assert_eq!(fixture.recorded("s", "call echo").len(), ids.len());
}

#[test]
fn results_that_the_host_has_not_read_outlast_the_daemon() {
    const CALLS: usize = 40;
    let fixture = Fixture::plain();
    let mut command = fixture.command(&["mcp", "s"]);
    let mut proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = proxy.stdin.take().unwrap();
    let responses = BufReader::new(proxy.stdout.take().unwrap()).lines();
    let text = "x".repeat(50_000);
    for id in 0..CALLS {
        let params = json!({"name": "echo", "arguments": {"text": text}});
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}))
            .unwrap();
        wait_until("the call to arrive", || fixture.recorded("s", "call echo").len() > id);
    }
    fixture.run(&["shutdown"]).ok();
    drop(input);
    assert_eq!(responses.filter(|line| line.as_ref().unwrap().contains(&text)).count(), CALLS);
    assert!(proxy.wait().unwrap().success());
}

#[test]
fn the_calls_of_a_killed_proxy_are_cancelled() {
    let fixture = Fixture::plain();
    let host = connect(&fixture, ERAS[0]);
    hold(&fixture, &host, "held");
    os::signal(host.proxy.pid(), Signal::KILL);
    fixture.wait_for_record("s", "notifications/cancelled");
}

#[test]
fn a_large_request_and_a_large_result_arrive_whole() {
    let fixture = Fixture::plain();
    let host = connect(&fixture, ERAS[0]);
    for size in [60_000, 2_000_000] {
        let text = "x".repeat(size);
        assert!(host.call("echo", json!({"text": text})).to_string().contains(&text), "{size}");
    }
}

#[test]
fn only_the_same_version_on_the_local_socket_gets_a_channel() {
    let fixture = Fixture::plain();
    fixture.run(&["list"]).ok();
    let request = |version| {
        format!(
            "CONNECT /channel/mcp HTTP/1.1\r\nhost: localhost\r\nmcp-on-demand-version: {version}\r\n\r\n"
        )
    };
    let status_line = |stream: &mut dyn Read| {
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start).into_owned()
    };
    let over_socket = |version| {
        let mut stream = UnixStream::connect(fixture.home.join("manager.sock")).unwrap();
        stream.write_all(request(version).as_bytes()).unwrap();
        status_line(&mut stream)
    };
    let own_version = env!("CARGO_PKG_VERSION");
    assert_eq!(over_socket(own_version), "HTTP/1.1 200");
    assert_eq!(over_socket("0.0.1"), "HTTP/1.1 400");
    assert_eq!(status_line(&mut fixture.send_bytes(&request(own_version))), "HTTP/1.1 400");
}
