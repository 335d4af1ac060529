//! What the CLI and the stdio proxy make of a reply that is not the daemon's, is cut short, or never comes.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use crate::support::web::{HttpRequest, MockHttpServer, Responder};
use crate::support::*;

const DAEMON_HEAD: &str = "HTTP/1.1 200 OK\r\nmcp-on-demand-version: 1.0.0\r\n";
const TOKEN: &str = "secret-token";

/// A sandbox whose commands go to `web`, as if that were a shared daemon.
fn client_of(mock: &MockHttpServer) -> Fixture {
    Fixture::new()
        .set("MCP_ON_DEMAND_URL", format!("http://{}", mock.address))
        .set("MCP_ON_DEMAND_TOKEN", TOKEN)
}

/// A web server that answers every request with the same bytes, and then closes the connection.
fn answering(response: &str) -> MockHttpServer {
    let response = response.to_owned();
    MockHttpServer::start(move |_, mut responder| responder.write(&response))
}

fn proxy_response(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} -\r\nserver: edge\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// Responses that say nothing about a request's outcome, each with a part of the message that describes it.
fn inconclusive_responses() -> Vec<(String, &'static str)> {
    let chunked = format!("{DAEMON_HEAD}transfer-encoding: chunked\r\n\r\n");
    vec![
        (
            proxy_response(504, "<html>\n<h1>Gateway Time-out</h1>"),
            "edge answered HTTP 504 with `Gateway Time-out`",
        ),
        (proxy_response(502, r#"{"message":"timed out"}"#), r#"HTTP 502 with `{"message":"timed out"}`"#),
        (proxy_response(503, r#"{"error":"No upstream","code":"unavailable"}"#), "No upstream"),
        (proxy_response(403, "Response blocked"), "HTTP 403"),
        (proxy_response(200, "{}"), "HTTP 200 with `{}`"),
        (proxy_response(200, r#"{"error":"oops"}"#), "oops"),
        (proxy_response(200, r#"{"success":true}"#), "is not the daemon's"),
        (proxy_response(200, r#"{"jsonrpc":"2.0","id":1,"result":{}}"#), "is not the daemon's"),
        (proxy_response(200, ""), "HTTP 200 with no text"),
        ("HTTP/1.1 307 -\r\nlocation: /elsewhere\r\n\r\n".to_owned(), "a redirect to /elsewhere"),
        ("HTTP/1.1 404 -\r\nmcp-session-id:\r\nmcp-on-demand-retiring: 1\r\n\r\n".to_owned(), "HTTP 404"),
        ("220 mail ready\r\n".to_owned(), "not valid HTTP"),
        (String::new(), "closed before"),
        (chunked.clone(), "closed before"),
        (format!("{chunked}0\r\n\r\n"), "closed before"),
        (format!("{DAEMON_HEAD}\r\n{{\"success\":true,\"res"), "cannot be read"),
        (format!("{DAEMON_HEAD}\r\ndata: {{\"jsonrpc\":\"2.0\",\"id\":1,\"res"), "cannot be read"),
    ]
}

#[test]
fn a_call_without_the_daemons_reply_has_an_unknown_outcome_and_is_sent_once() {
    for (response, description) in inconclusive_responses() {
        let mock = answering(&response);
        let client = client_of(&mock);
        let plain = client.run(&["call", "s", "write"]).fails(5, description);
        assert_eq!((plain.stdout.as_str(), plain.stderr.lines().count()), ("", 1), "{plain:?}");
        assert_contains(&plain.stderr, "check its effects");
        let reply = client.run(&["call", "s", "write", "--json"]).fails(5, description).json();
        assert_eq!((&reply["code"], &reply["delivery"]), (&json!("outcome_unknown"), &json!("maybe_ran")));
        assert_eq!(mock.requests("").len(), 2, "{response}");
    }
}

#[test]
fn only_a_command_that_changes_nothing_may_be_tried_again_in_any_output_mode() {
    let mock = answering(&proxy_response(200, r#"{"message":"timed out"}"#));
    let client = client_of(&mock);
    for (command, status) in [
        ("call s write --text", 5),
        ("call s write --jq .", 5),
        ("call s write --save out", 5),
        ("call s write --detach", 5),
        (r#"batch s [{"tool":"write"}]"#, 5),
        ("run workflow", 5),
        ("read s note://a", 5),
        ("prompt s p", 5),
        ("job wait 1", 5),
        ("job cancel 1", 5),
        ("start s", 5),
        ("stop s", 5),
        ("restart s", 5),
        ("login s --no-browser", 5),
        ("logout s", 5),
        ("token create ci", 5),
        ("doctor", 5),
        ("shutdown", 5),
        ("list", 3),
        ("tools s", 3),
        ("job list", 3),
        ("logs s -f", 3),
        ("skill", 3),
        ("ui", 3),
    ] {
        let outcome = client.run(&command.split(' ').collect::<Vec<_>>()).fails(status, "timed out");
        assert_eq!(
            (outcome.stderr.contains("try again"), outcome.stdout.as_str()),
            (status == 3, ""),
            "{command}"
        );
    }
    assert!(!client.path("out").exists());
    let status = client.run(&["status"]);
    assert_eq!(status.status, Some(1));
    assert_contains(status.stdout, "Status: UNRESPONSIVE\nThe reply from");
}

#[test]
fn a_proxy_that_asks_for_credentials_has_forwarded_nothing() {
    for status in [401, 407] {
        let mock = answering(&proxy_response(status, "Sign in"));
        let reply = client_of(&mock).run(&["call", "s", "write", "--json"]).fails(6, "Sign in").json();
        assert_eq!((&reply["code"], &reply["delivery"]), (&json!("auth_required"), &Value::Null));
    }
}

#[test]
fn an_error_page_is_quoted_without_escape_sequences_or_the_token() {
    let mock = MockHttpServer::start(|request, responder| {
        responder.reply(
            502,
            "",
            format!("\x1b[2J{}\r\nsecond line {}", request.header("authorization"), "x".repeat(100_000)),
        );
    });
    let outcome = client_of(&mock).run(&["call", "s", "write", "--json"]).fails(5, "second line");
    let message = outcome.json()["error"].as_str().unwrap().to_owned();
    assert!(
        !message.contains(char::is_control) && !message.contains(TOKEN) && message.len() < 600,
        "{message}"
    );
}

#[test]
fn a_host_is_told_that_the_outcome_is_unknown_and_nothing_is_sent_twice() {
    for (response, description) in inconclusive_responses() {
        let mock = answering(&response);
        let client = client_of(&mock);
        let host = Host::connect(&client, Some("s"), ERAS[1], json!({}));
        assert_eq!(host.handshake["error"]["data"]["code"], "unavailable", "{response}");

        let reply = host.call("write", json!({}));
        assert_eq!(reply["result"]["isError"], true, "{reply}");
        assert_eq!(tool_error_code(&reply), "outcome_unknown");
        assert_contains(text_of(&reply), description);
        assert_contains(text_of(&reply), "the outcome is unknown");
        let error = &host.request("resources/read", json!({"uri": "note://a"}))["error"];
        assert_eq!(error["data"]["code"], "outcome_unknown", "{error}");
        assert_eq!(host.request("subscriptions/listen", json!({}))["error"]["data"]["code"], "unavailable");
        assert_eq!((mock.requests("").len(), host.messages().len()), (4, 4), "{response}");
    }
}

/// Sends a request on to the daemon at `url`. Returns the daemon's status line and headers, and its body.
fn forward(url: &str, request: &HttpRequest) -> (String, String) {
    let mut forwarded = agent().post(format!("{url}{}", request.target));
    for (name, value) in request.headers.iter().filter(|(name, _)| name.starts_with("mcp-")) {
        forwarded = forwarded.header(name, value);
    }
    let mut response = forwarded.send(&request.body).unwrap();
    let mut head = format!("HTTP/1.1 {} -\r\n", response.status().as_u16());
    for (name, value) in response.headers().iter().filter(|(name, _)| name.as_str().starts_with("mcp-")) {
        head += &format!("{}: {}\r\n", name.as_str().to_uppercase(), value.to_str().unwrap());
    }
    (head, response.body_mut().read_to_string().unwrap())
}

#[test]
fn a_proxy_may_add_headers_and_frame_the_daemons_reply_in_its_own_way() {
    let daemon = Fixture::plain();
    let url = daemon.url();
    let proxy = MockHttpServer::start(move |request, mut responder| {
        let (head, body) = forward(&url, request);
        let added: String = (0..50).map(|index| format!("x-edge-{index}: 1\r\n")).collect();
        responder
            .write(&format!("HTTP/1.1 100 Continue\r\n\r\n{head}{added}connection: close\r\n\r\n{body}"));
    });
    let client = client_of(&proxy);
    let number = "123456789012345678901234567890";
    assert_contains(client.run(&["call", "s", "echo", &format!("n:={number}")]).ok().stdout, number);
    client.run(&["call", "nope", "echo"]).fails(1, "Unknown MCP");
    for era in ERAS {
        let host = Host::connect(&client, None, era, json!({}));
        assert_contains(
            text_of(&host.call("call", json!({"server": "s", "tool": "echo", "args": {"n": 42}}))),
            "42",
        );
    }
}

#[test]
fn a_call_that_ran_behind_a_failing_proxy_is_not_called_safe_to_repeat() {
    let daemon = Fixture::plain();
    let url = daemon.url();
    let proxy = MockHttpServer::start(move |request, responder| {
        forward(&url, request);
        responder.reply(504, "", "<html>Gateway Time-out</html>");
    });
    client_of(&proxy).run(&["call", "s", "echo"]).fails(5, "may have had effects");
    assert_eq!(daemon.recorded("s", "call echo").len(), 1);
}

#[test]
fn the_exit_status_of_a_failed_batch_follows_its_delivery() {
    for (delivery, status) in [("not_sent", 3), ("ran", 1), ("maybe_ran", 5)] {
        let reply = format!(
            r#"{{"error":"It failed.","code":"start_failed", "delivery":"{delivery}","results":[]}}"#
        );
        let mock = answering(&format!("{DAEMON_HEAD}\r\n{reply}\n"));
        let outcome = client_of(&mock).run(&["batch", "s", "[]"]).fails(status, "It failed.");
        assert_eq!(outcome.stdout, reply + "\n");
    }
}

/// Shortens the waits for a daemon to start or exit to about two seconds.
fn with_short_timeouts(fixture: Fixture) -> Fixture {
    fixture
        .set("MCP_ON_DEMAND_CLIENT_TIMEOUT", "2s")
        .set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "10ms")
        .set("MCP_ON_DEMAND_STOP_TIMEOUT", "10ms")
}

/// Writes `head`, and then `piece` again and again until the reader leaves.
fn trickle(mut stream: impl Write, head: &str, piece: &str) {
    let _ = stream.write_all(head.as_bytes());
    while stream.write_all(piece.as_bytes()).is_ok() {
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn send_only_heartbeats(stream: impl Write) {
    trickle(stream, &format!("{DAEMON_HEAD}\r\n"), "{\"event\":\"heartbeat\"}\n");
}

/// Handles one connection to a free port on a thread, and returns the port.
fn serve_once(handle: impl FnOnce(std::net::TcpStream) + Send + 'static) -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || handle(listener.accept().unwrap().0));
    port
}

/// Runs `command` while a real daemon holds the lock, but `handle` answers in its place.
fn run_against_stand_in(command: &str, handle: fn(std::os::unix::net::UnixStream)) -> CommandOutput {
    let fixture = Fixture::new();
    fixture.run(&["start"]).ok();
    let path = fixture.path("stand-in.sock");
    let listener = UnixListener::bind(&path).unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        handle(stream);
    });
    with_short_timeouts(fixture).run_with(&[command], |command| command.env("MCP_ON_DEMAND_SOCKET", &path))
}

#[test]
fn shutdown_and_status_give_up_on_a_daemon_that_sends_only_heartbeats() {
    run_against_stand_in("shutdown", send_only_heartbeats).fails(4, "shutdown --force");
    let status = run_against_stand_in("status", send_only_heartbeats);
    assert_eq!(status.status, Some(1));
    assert_contains(status.stdout, "Status: UNRESPONSIVE");

    let url = format!("http://127.0.0.1:{}", serve_once(send_only_heartbeats));
    with_short_timeouts(Fixture::new())
        .set("MCP_ON_DEMAND_URL", url)
        .run(&["shutdown"])
        .fails(4, "Ask the admin");
}

#[test]
fn shutdown_gives_up_on_a_daemon_that_agrees_but_does_not_exit() {
    let outcome = run_against_stand_in("shutdown", |mut stream| {
        write!(stream, "{DAEMON_HEAD}\r\n{{\"success\":true}}").unwrap();
    });
    assert_contains(outcome.fails(4, "is still running after").stderr, "shutdown --force");
}

#[test]
fn a_program_that_trickles_its_health_on_the_usual_port_is_not_waited_for() {
    let port = serve_once(|stream| trickle(stream, "HTTP/1.1 200 OK\r\n\r\n", " "));
    let fixture = Fixture::new().set("MCP_ON_DEMAND_PORT", port);
    assert_eq!(fixture.run(&["shutdown"]).ok().json()["message"], "Not running");
}

#[test]
fn an_error_page_that_never_ends_is_not_waited_for() {
    let mock = MockHttpServer::start(|_, mut responder: Responder| {
        responder.write("HTTP/1.1 502 -\r\n\r\nBad Gateway");
        responder.wait_for_hang_up();
    });
    let client = client_of(&mock).set("MCP_ON_DEMAND_CLIENT_TIMEOUT", "10m");
    client.run(&["call", "s", "write"]).fails(5, "HTTP 502 with `Bad Gateway`");
}

#[test]
fn a_service_manager_that_hangs_is_not_waited_for() {
    let fixture = with_short_timeouts(Fixture::new());
    let unit = fixture.write("unit.service", "");
    let record = json!({"version": 1, "manager": "systemd", "name": "unit", "file": unit});
    fixture.write_state("service.json", record.to_string());
    // The stand-in for systemctl hangs until the fixture is deleted. Another process writes it, because a fork of
    // this one might otherwise hold it open for writing when it is run.
    fixture.write("bin/draft", "#!/bin/sh\nwhile [ -d \"$HOME\" ]; do sleep 0.1; done\n");
    RunningCommand::start(fixture.program("cp").args(["bin/draft", "bin/systemctl"])).finish().ok();
    std::fs::set_permissions(fixture.path("bin/systemctl"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", fixture.path("bin").display());
    let outcome = fixture.set("PATH", path).run(&["call", "demo", "echo"]);
    assert_contains(
        outcome.fails(3, "the service manager did not finish within").stderr,
        "service uninstall",
    );
}
