//! Remote servers that bend HTTP: lost sessions, cookies, compression, misplaced replies and sloppy streams.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use flate2::write::GzEncoder;

use crate::handshake_refusals::accommodations;
use crate::support::web::{self, HttpRequest, MockHttpServer, Responder};
use crate::support::*;

fn start(handle: impl Fn(&HttpRequest, Responder) + Send + Sync + 'static) -> (MockHttpServer, Fixture) {
    let mock = MockHttpServer::start(handle);
    let fixture = Fixture::with_remote("r", &mock.url(), json!({}));
    (mock, fixture)
}

/// Starts a server with sessions, on which `on_call` answers every tool call.
fn on_calls(on_call: impl Fn(&HttpRequest, Responder) + Send + Sync + 'static) -> (MockHttpServer, Fixture) {
    start(move |request, responder| match request.label().as_str() {
        "tools/call" => on_call(request, responder),
        _ => web::with_session(request, responder),
    })
}

fn rpc_error(request: &HttpRequest, message: &str) -> String {
    json!({"jsonrpc": "2.0", "id": request.json()["id"], "error": {"code": -32000, "message": message}})
        .to_string()
}

fn argument(request: &HttpRequest, name: &str) -> String {
    request.json()["params"]["arguments"][name].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_echoes(fixture: &Fixture, arguments: &Value) {
    let reply = fixture.call("r", "echo", arguments.clone());
    assert_eq!(&reply["result"]["structuredContent"], arguments, "{reply}");
}

#[test]
fn a_lost_session_is_replaced_and_its_call_is_repeated_only_after_a_refusal() {
    for (status, message, is_repeated) in [
        (401, "Session not found", true),
        (403, "No", true),
        (410, "Gone", true),
        (200, "Server not initialized", false),
        (200, "Invalid request parameters", false),
        (500, "Internal error", false),
        (502, "Bad gateway", false),
        (503, "The session has expired", false),
    ] {
        let oldest_known = Arc::new(AtomicUsize::new(0));
        let (oldest, sessions) = (oldest_known.clone(), AtomicUsize::new(0));
        let (mock, fixture) = start(move |request, responder| {
            let reply = web::standard_response(request, "2025-11-25");
            match (request.label().as_str(), request.header("mcp-session-id").parse::<usize>()) {
                ("initialize", _) => {
                    let header = format!("mcp-session-id: {}\r\n", sessions.fetch_add(1, SeqCst));
                    responder.reply(200, &header, reply.unwrap());
                }
                ("GET /mcp", _) | (_, Err(_)) => responder.reply(405, "", ""),
                (_, Ok(id)) if id < oldest.load(SeqCst) => {
                    responder.reply(status, "", rpc_error(request, message))
                }
                _ => responder.reply(200, "", reply.unwrap_or_default()),
            }
        });
        fixture.run(&["start", "r"]).ok();
        oldest_known.store(1, SeqCst);
        let mut reply = fixture.call("r", "echo", json!({}));
        if !is_repeated {
            assert_error(&reply, "outcome_unknown", "lost its session");
            assert_eq!((&reply["delivery"], mock.requests("tools/call").len()), (&json!("maybe_ran"), 1));
            reply = fixture.call("r", "echo", json!({}));
        }
        assert_eq!(reply["result"]["structuredContent"], json!({}), "{status}: {reply}");
        assert_contains(reply["notice"].as_str().unwrap(), "was reset");
        assert_eq!(mock.requests("tools/call").len(), 2, "{status}");
        assert_eq!(accommodations(&fixture, "r"), ["lost_session"], "{status}");
    }
}

#[test]
fn a_call_that_fails_and_then_loses_its_session_is_not_repeated() {
    let is_lost = AtomicBool::new(false);
    let (mock, fixture) = start(move |request, responder| {
        is_lost.fetch_and(request.label() != "initialize", SeqCst);
        if is_lost.load(SeqCst) {
            responder.reply(404, "", "");
        } else if request.json()["params"]["name"] == "odd" {
            is_lost.store(true, SeqCst);
            responder.reply(400, "", rpc_error(request, "Paid, but no receipt"));
        } else {
            web::with_session(request, responder);
        }
    });
    assert_error(&fixture.call("r", "odd", json!({})), "server_error", "no receipt");
    assert_eq!(mock.requests("tools/call").len(), 1);
    assert_echoes(&fixture, &json!({}));
}

#[test]
fn neither_an_outage_nor_a_tools_own_error_costs_the_session() {
    let is_down = Arc::new(AtomicBool::new(false));
    let down = is_down.clone();
    let (mock, fixture) = start(move |request, responder| {
        if down.load(SeqCst) {
            responder.reply(502, "", "");
        } else if request.json()["params"]["name"] == "odd" {
            responder.reply(200, "", rpc_error(request, "The browser session was not found"));
        } else {
            web::with_session(request, responder);
        }
    });
    assert_error(&fixture.call("r", "odd", json!({})), "server_error", "browser session");
    is_down.store(true, SeqCst);
    assert_error(&fixture.call("r", "echo", json!({})), "outcome_unknown", "HTTP 502");
    is_down.store(false, SeqCst);
    assert_eq!(fixture.run(&["call", "r", "echo"]).ok().json()["notice"], Value::Null);
    assert_eq!(mock.requests("notifications/initialized").len(), 1);
}

#[test]
fn a_session_id_that_changes_is_followed() {
    let (mock, fixture) = on_calls(|request, responder| {
        responder.reply(200, "mcp-session-id: two\r\n", web::echo(request));
    });
    (0..2).for_each(|_| assert_echoes(&fixture, &json!({})));
    assert_eq!(mock.requests("tools/call")[1].header("mcp-session-id"), "two");
    assert_eq!(accommodations(&fixture, "r"), ["changed_session_id"]);
}

#[test]
fn cookies_join_those_of_the_entry_and_end_with_their_session() {
    let (mock, fixture) = on_calls(|request, responder| {
        responder.reply(200, "set-cookie: node=2; Path=/\r\n", web::echo(request));
    });
    fixture.configure(json!({"r": {"url": mock.url(), "headers": {"Cookie": "user=me; node=1"}}}));
    (0..2).for_each(|_| assert_echoes(&fixture, &json!({})));
    fixture.run(&["restart", "r"]).ok();
    assert_echoes(&fixture, &json!({}));
    let cookies: Vec<_> =
        mock.requests("tools/call").iter().map(|it| it.header("cookie").to_owned()).collect();
    assert_eq!(cookies, ["user=me; node=1", "user=me; node=2", "user=me; node=1"]);
    assert_eq!(accommodations(&fixture, "r"), ["cookies"]);
}

#[test]
fn a_compressed_reply_is_read_and_its_size_counts_after_decompression() {
    let (_mock, fixture) = on_calls(|request, mut responder| {
        let kind = argument(request, "type");
        let reply = web::echo(request);
        let body = if kind == "application/json" { reply } else { format!("data: {reply}\n\n") };
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(body.as_bytes()).unwrap();
        responder
            .write(&format!("HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-encoding: gzip\r\n\r\n"));
        responder.write_bytes(&encoder.finish().unwrap());
    });
    let fixture = fixture.set("MCP_ON_DEMAND_MAX_MESSAGE_SIZE", "10KiB");
    for kind in ["application/json", "text/event-stream"] {
        assert_echoes(&fixture, &json!({"type": kind}));
        let large = json!({"type": kind, "text": "x".repeat(20_000)});
        assert_error(&fixture.call("r", "echo", large), "too_large", "max_message_size");
    }
}

#[test]
fn a_declared_length_reserves_nothing() {
    let (_mock, fixture) = on_calls(|request, mut responder| {
        let status = argument(request, "status");
        responder.write(&format!("HTTP/1.1 {status} -\r\ncontent-length: 1000000000000000\r\n\r\n{{"));
    });
    fixture.run(&["start", "r"]).ok();
    let pid = fixture.daemon_pid();
    for status in ["200", "500"] {
        assert_eq!(fixture.call("r", "echo", json!({"status": status}))["delivery"], "maybe_ran");
    }
    assert_eq!(fixture.daemon_pid(), pid);
}

#[test]
fn a_reply_is_taken_from_the_get_stream_until_that_stream_ends() {
    let stream = Mutex::new(None::<Responder>);
    let (mock, fixture) = start(move |request, responder| match request.label().as_str() {
        "GET /mcp" => *stream.lock().unwrap() = Some(responder.events("")),
        "tools/call" => {
            wait_until("the GET stream", || stream.lock().unwrap().is_some());
            responder.reply(argument(request, "status").parse().unwrap(), "", argument(request, "body"));
            let mut stream = stream.lock().unwrap();
            if request.json()["params"]["name"] == "odd" {
                *stream = None;
            } else {
                stream.as_mut().unwrap().write(&format!("data: {}\n\n", web::echo(request)));
            }
        }
        _ => web::with_session(request, responder),
    });
    for (status, body) in [("202", ""), ("202", "Accepted"), ("200", ""), ("200", r#"{"accepted":true}"#)] {
        assert_echoes(&fixture, &json!({"status": status, "body": body}));
    }
    assert_eq!(accommodations(&fixture, "r"), ["reply_on_get_stream"]);
    let reply = fixture.call("r", "odd", json!({"status": "202", "body": ""}));
    assert_error(&reply, "outcome_unknown", "sent no MCP reply");
    assert_eq!(mock.requests("tools/call").len(), 5);
}

#[test]
fn sloppy_bodies_are_read_and_doctor_names_what_they_needed() {
    const EVENTS: &str = "content-type: text/event-stream\r\n";
    const JSON: &str = "content-type: application/json\r\n";
    let (_mock, fixture) = on_calls(|request, mut responder| {
        let note = r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"hi"}}"#;
        let body = argument(request, "body").replace("NOTE", note).replace("REPLY", &web::echo(request));
        responder.write(&format!("HTTP/1.1 200 OK\r\n{}\r\n{body}", argument(request, "head")));
    });
    let expect = |bodies: &[(&str, &str)], needed: &[&str]| {
        for (head, body) in bodies {
            assert_echoes(&fixture, &json!({"head": head, "body": body}));
        }
        assert_eq!(accommodations(&fixture, "r"), needed);
    };
    let regular = [
        (EVENTS, "\u{feff}data: REPLY\r\r"),
        (EVENTS, "data: NOTE\ndata: REPLY\n\n"),
        (EVENTS, "data: [NOTE,REPLY]\n\n"),
        (EVENTS, "event: ping\ndata: {\"jsonrpc\":\"2.0\"}\n\nevent: ping\ndata: 1\n\ndata:REPLY\n\n"),
        ("content-type: Application/JSON; charset=utf-8\r\n", "\u{feff}\n[NOTE,REPLY]"),
    ];
    expect(&regular, &[]);
    let mislabelled =
        [(EVENTS, "REPLY"), (JSON, "data: REPLY\n\n"), ("", "REPLY"), ("", ": hi\ndata: REPLY\n\n")];
    expect(&mislabelled, &["wrong_content_type"]);
    expect(
        &[(EVENTS, "data: REPLY"), (EVENTS, "data: REPLY\n")],
        &["wrong_content_type", "unterminated_event"],
    );
    let all = ["wrong_content_type", "unterminated_event", "unknown_event_name"];
    expect(&[(EVENTS, "event: result\ndata: REPLY\n\n")], &all);

    let cut_short = json!({"head": EVENTS, "body": r#"data: {"jsonrpc":"2.0","id":1,"result":{"content":["#});
    assert_error(&fixture.call("r", "echo", cut_short), "outcome_unknown", "without an answer");
}

#[test]
fn doctor_reports_a_repaired_reply() {
    let (_mock, fixture) =
        on_calls(|request, responder| responder.reply(200, "", request.result(r#"{"v":NaN}"#)));
    fixture.call("r", "echo", json!({}));
    assert_eq!(accommodations(&fixture, "r"), ["invalid_json"]);
}

#[test]
fn a_legacy_endpoint_gets_the_path_prefix_that_its_server_left_out() {
    let server = web::legacy("/post?session=1".into());
    let (mock, fixture) = start(move |request, responder| match request.target.strip_prefix("/proxy") {
        Some(target) => server(&HttpRequest { target: target.to_owned(), ..request.clone() }, responder),
        None => responder.reply(404, "", ""),
    });
    fixture.configure(json!({"r": {"url": format!("http://{}/proxy/mcp", mock.address)}}));
    assert_echoes(&fixture, &json!({}));
    assert_eq!(mock.requests("tools/call")[0].target, "/proxy/post?session=1");
    assert_eq!(accommodations(&fixture, "r"), ["endpoint_path_prefix"]);
}

#[test]
fn replies_to_a_flood_of_pings_share_a_few_connections() {
    const PINGS: usize = 200;
    let held = Arc::new(Mutex::new(Some(Vec::new())));
    let held_by_server = held.clone();
    let (mock, fixture) = start(move |request, responder| match request.label().as_str() {
        "tools/call" => {
            let ping = |id| format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": id, "method": "ping"}));
            let pings: String = (0..PINGS).map(ping).collect();
            responder.events(&format!("{pings}data: {}\n\n", web::echo(request)));
        }
        "POST /mcp" => match held_by_server.lock().unwrap().as_mut() {
            Some(held) => held.push(responder),
            None => responder.reply(202, "", ""),
        },
        _ => web::with_session(request, responder),
    });
    assert_echoes(&fixture, &json!({}));
    wait_until("the first replies", || mock.requests("POST").len() >= 8);
    fixture.run(&["status"]).ok();
    // Eight more would follow if the machine were so slow that the first eight timed out.
    assert!(held.lock().unwrap().take().unwrap().len() <= 16);
    wait_until("the other replies", || mock.requests("POST").len() == PINGS);
}
