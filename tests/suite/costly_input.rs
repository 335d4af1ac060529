//! Input that would cost the daemon much memory or time is refused or bounded, and no caller can crowd out another.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

/// Returns a JSON list that is small as text and large as a tree.
fn zeros(count: usize) -> Value {
    json!(vec![0; count])
}

fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
}

/// Sends the head of a request of `declared` bytes and the first `sent` bytes of its body.
fn begin_request(fixture: &Fixture, token: &str, declared: usize, sent: usize) -> TcpStream {
    let mut stream = fixture.send_bytes(&format!(
        "POST / HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\ncontent-length: {declared}\r\n\r\n"
    ));
    stream.write_all(&vec![b' '; sent]).unwrap();
    stream
}

/// Posts a `list` action that is padded to about `bytes`.
fn padded_list(team: &Team, token: &str, bytes: usize) -> (u16, Value) {
    team.send(token, "/", &json!({"action": "list", "padding": "x".repeat(bytes)}))
}

const SMALL_BUDGET: &str = "max_request_size = '256KiB'\nmax_request_memory = '512KiB'\nstall_timeout = '5m'";

#[test]
fn a_declared_length_takes_nothing_from_the_budget() {
    let team = Team::with(SMALL_BUDGET);
    let _declared: Vec<_> = (0..20).map(|_| begin_request(&team.fixture, "first", 250_000, 1)).collect();
    assert_eq!(padded_list(&team, "first", 250_000).1["success"], true);
}

#[test]
fn a_callers_large_requests_keep_out_only_their_own_further_large_ones() {
    let team = Team::with(SMALL_BUDGET);
    let args = json!({"tag": "held", "until": team.fixture.path("held"), "padding": "x".repeat(250_000)});
    let call = json!({"action": "call", "mcpName": "s", "toolName": "wait", "args": args, "detach": true});
    assert_eq!(team.post("first", call)["success"], true);

    let (status, refusal) = padded_list(&team, "first", 70_000);
    assert_eq!(status, 429, "{refusal}");
    assert_error(&refusal, "busy", "max_request_memory");
    assert_eq!(padded_list(&team, "first", 1000).0, 200);
    assert_eq!(padded_list(&team, "second", 250_000).0, 200);

    team.fixture.release("held");
    wait_until("the job to give its share back", || padded_list(&team, "first", 70_000).0 == 200);
}

#[test]
fn a_caller_at_their_limit_of_connections_keeps_out_nobody_else() {
    let team = Team::with("max_connections_per_caller = 2");
    let hold = |tag: &str| {
        let args = json!({"tag": tag, "until": team.fixture.path(tag)});
        let body = json!({"action": "call", "mcpName": "s", "toolName": "wait", "args": args}).to_string();
        let mut stream = begin_request(&team.fixture, "first", body.len(), 0);
        stream.write_all(body.as_bytes()).unwrap();
        team.fixture.wait_for_record("s", &format!("call wait {tag}"));
        stream
    };
    let held = [hold("one"), hold("two")];
    assert_error(&padded_list(&team, "first", 0).1, "busy", "max_connections_per_caller");
    assert_eq!(padded_list(&team, "second", 0).0, 200);
    drop(held);
    wait_until("the connections to be free", || padded_list(&team, "first", 0).0 == 200);
}

#[test]
fn idle_connections_make_way_when_the_listener_is_full() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_STALL_TIMEOUT", "5m");
    RunningCommand::start(fixture.program("sh").args(["-c", r#"ulimit -n 64; "$0" start"#, BINARY]))
        .finish()
        .ok();
    // Each of these has been answered, and the daemon waits for the rest of its body until `stall_timeout`.
    let answered = |_| {
        let mut stream = fixture
            .send_bytes("GET /health HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n");
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        stream
    };
    let _open: Vec<_> = (0..40).map(answered).collect();
    assert_eq!(fixture.post(json!({"action": "list"}))["success"], true);
}

#[test]
fn a_caller_who_opens_many_mcp_sessions_evicts_only_their_own() {
    let team = Team::with("");
    let (agent, url) = (agent(), team.fixture.url() + "/mcp");
    let initialize = |token: &str| {
        let request = agent.post(&url).header("authorization", format!("Bearer {token}"));
        let mut response = request.send(rpc("initialize", json!({})).to_string()).unwrap();
        response.body_mut().read_to_string().unwrap();
        response.headers()["mcp-session-id"].to_str().unwrap().to_owned()
    };
    let is_open = |token: &str, session: &str| {
        let bearer = format!("Bearer {token}");
        let headers = [("authorization", bearer.as_str()), ("mcp-session-id", session)];
        post_to(&agent, &url, &headers, rpc("ping", json!({})).to_string().as_bytes()).0 == 200
    };
    let oldest = initialize("second");
    let flood: Vec<_> = (0..1024).map(|_| initialize("first")).collect();
    let newest = initialize("second");
    assert!(is_open("second", &oldest) && is_open("second", &newest));
    assert!(!is_open("first", &flood[0]) && is_open("first", &flood[1023]));
}

#[test]
fn the_parts_of_a_request_that_are_parsed_have_limits_and_arguments_have_none() {
    let fixture = Fixture::plain();
    let send = |request: Value| -> Value {
        let url = fixture.url() + "/mcp/s";
        let headers = [("accept", "application/json")];
        serde_json::from_str(&post_to(&agent(), &url, &headers, request.to_string().as_bytes()).1).unwrap()
    };
    let fields: serde_json::Map<_, _> = (0..10_001).map(|number| (number.to_string(), json!(0))).collect();
    for (request, part) in [
        (
            rpc("initialize", json!({"capabilities": {"experimental": zeros(5000)}})),
            "capabilities may have 8 KiB",
        ),
        (rpc("tools/call", json!({"name": "echo", "_meta": {"a": zeros(5000)}})), "_meta may have"),
        (rpc("tools/call", json!({"name": "x".repeat(300_000)})), "name may have"),
        (rpc("ping", json!(fields)), "more than 10000 fields"),
    ] {
        let reply = send(request);
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!(7), &json!(-32600)), "{reply}");
        assert_contains(reply["error"]["message"].as_str().unwrap(), part);
    }
    let (status, refusal) = fixture.post_raw(&[], json!(fields).to_string());
    assert_eq!(status, 400);
    assert_error(&serde_json::from_str(&refusal).unwrap(), "too_large", "more than 10000 fields");
    let long_name = fixture.post(json!({"action": "tools", "mcpName": "é".repeat(200_000)}));
    assert_error(&long_name, "too_large", "mcpName");
    assert_eq!(fixture.recorded("s", "call"), [""; 0]);

    let reply = send(rpc("tools/call", json!({"name": "echo", "arguments": fields})));
    assert_eq!(reply["result"]["structuredContent"], json!(fields));
}

#[test]
fn an_oversized_question_is_declined_and_an_oversized_notification_is_dropped_with_a_note() {
    let fixture = Fixture::plain();
    let params = json!({"message": "Fill in.", "requestedSchema": {"type": "object", "enum": zeros(30_000)}});
    let reply = fixture.call("s", "ask", json!({"method": "elicitation/create", "params": params}));
    assert_eq!(reply["result"]["structuredContent"]["result"]["action"], "decline", "{reply}");

    let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": zeros(30_000)}});
    let output = format!("{log}\n{}\n", r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}"#);
    assert_eq!(fixture.call("s", "raw", json!({"output": output}))["success"], true);
    wait_until("both notes in the log", || {
        let log = fixture.run(&["logs", "s"]).ok().stdout;
        log.contains("refused a request over the limit")
            && log.contains("dropped a notification over the limit")
    });
}

#[test]
fn a_config_that_is_a_fifo_or_has_too_many_values_refuses_calls_until_it_is_fixed() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    let config = fixture.home.join("mcp-configs.json");
    let good = std::fs::read(&config).unwrap();

    fixture.configure(json!({"history": zeros(600_000)}));
    assert_error(&fixture.call("s", "echo", json!({})), "bad_config", "more than 500000 values");
    std::fs::remove_file(&config).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &config, rustix::fs::Mode::RWXU).unwrap();
    assert_error(&fixture.call("s", "echo", json!({})), "bad_config", "not a regular file");

    fixture.write_state("mcp-configs.json", good);
    assert_eq!(fixture.pid_of("s"), pid);
}

#[test]
fn an_edit_behind_a_symbolic_link_holds_for_the_next_call() {
    let fixture = Fixture::plain();
    let (link, target) = (fixture.home.join("mcp-configs.json"), fixture.path("dotfiles.json"));
    std::fs::rename(&link, &target).unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    assert_eq!(fixture.call("s", "echo", json!({}))["success"], true);

    let entry = fixture.scripted("s", json!({}), json!({"denyTools": ["echo"]}));
    fixture.write("dotfiles.json", json!({"s": entry}).to_string());
    assert_eq!(fixture.call("s", "echo", json!({}))["code"], "denied");
}

#[test]
fn a_host_cannot_subscribe_to_more_than_its_share_of_bytes() {
    let team = Team::with("");
    let subscribe = |token: &str, uris: Vec<String>| {
        let host = Host::connect(&team.member(token), Some("common"), ERAS[0], json!({}));
        let replies: Vec<_> =
            uris.iter().map(|uri| host.request("resources/subscribe", json!({"uri": uri}))).collect();
        (host, replies)
    };
    let long_uris = (0..12).map(|number| format!("test://{number}/{}", "x".repeat(200_000))).collect();
    let (_host, replies) = subscribe("first", long_uris);
    assert!(replies[0]["result"].is_object(), "{}", replies[0]);
    assert_contains(replies[11]["error"]["message"].as_str().unwrap(), "Unsubscribe");
    assert!(subscribe("second", vec!["test://other".to_owned()]).1[0]["result"].is_object());
}

#[test]
fn a_stall_of_the_serving_thread_shows_in_the_lag_metric() {
    let fixture = Fixture::plain();
    let held = fixture.hold_call("s", "held");
    let late_heartbeats = || {
        let at_most = |bound| fixture.metric("event_loop_lag_seconds_bucket", &[("le", bound)]).unwrap();
        let prompt = at_most("0.25");
        at_most("+Inf") - prompt
    };
    let before = late_heartbeats();
    os::signal(fixture.daemon_pid(), os::Signal::STOP);
    // The command gives up on the stopped daemon only after its timeout, which makes the stall.
    let status = fixture.run_with(&["list"], |command| command.env("MCP_ON_DEMAND_CLIENT_TIMEOUT", "2s"));
    os::signal(fixture.daemon_pid(), os::Signal::CONT);
    assert_contains(status.stdout + &status.stderr, "shutdown --force");
    wait_until("the stall to be counted", || late_heartbeats() > before);
    fixture.release("held");
    held.finish().ok();
}
