//! Servers that are reached by URL.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::support::web::{self, HttpRequest, MockHttpServer, Responder};
use crate::support::*;

/// Starts a server on which `odd` handles the calls of the tool `odd`, and `usual` handles all else.
fn with_odd_tool(
    usual: fn(&HttpRequest, Responder),
    odd: impl Fn(&HttpRequest, Responder) + Send + Sync + 'static,
) -> (MockHttpServer, Fixture) {
    let mock = MockHttpServer::start(move |request, responder| {
        if request.json()["params"]["name"] == "odd" {
            odd(request, responder)
        } else {
            usual(request, responder)
        }
    });
    let fixture = Fixture::with_remote("r", &mock.url(), json!({}));
    (mock, fixture)
}

#[test]
fn a_bare_url_finds_each_transport_and_results_pass_unchanged() {
    let arguments = r#"{"z":123456789012345678901234567890,"a":1.0}"#;
    for (mock, version) in [
        (MockHttpServer::start(web::modern), "2026-07-28"),
        (MockHttpServer::start(web::with_session), "2025-11-25"),
        (MockHttpServer::start(web::legacy("/post?session=1".into())), "2024-11-05"),
    ] {
        let fixture = Fixture::with_remote("r", &mock.url(), json!({"headers": {"X-Key": "${KEY}"}}))
            .set("KEY", "open sesame");
        assert_contains(fixture.run(&["call", "r", "echo", arguments]).ok().stdout, arguments);
        let detail = fixture.session_status("r");
        assert_eq!((&detail["protocolVersion"], &detail["state"]), (&json!(version), &json!("ready")));
        assert_eq!(mock.requests("tools/call")[0].header("mcp-protocol-version"), version);
        assert!(mock.requests("").iter().all(|request| request.header("x-key") == "open sesame"));
        assert_eq!(
            fixture.metric("calls_total", &[("server", "r"), ("tool", "echo"), ("outcome", "ok")]),
            Some(1.0)
        );
    }
}

#[test]
fn a_wrong_transport_type_costs_only_one_extra_request() {
    let mock = MockHttpServer::start(web::with_session);
    Fixture::with_remote("r", &mock.url(), json!({"type": "sse"})).run(&["call", "r", "echo"]).ok();
    assert_eq!(mock.requests("")[0].label(), "GET /mcp");
}

#[test]
fn an_idle_session_is_ended_at_the_server() {
    let mock = MockHttpServer::start(web::with_session);
    let fixture = Fixture::with_remote("r", &mock.url(), json!({"idleTimeout": "100ms"}));
    fixture.run(&["call", "r", "echo"]).ok();
    assert_eq!(wait_for("the DELETE", || mock.requests("DELETE").pop()).header("mcp-session-id"), "one");
    assert_contains(
        fixture.call("r", "echo", json!({}))["notice"].as_str().unwrap(),
        "it was stopped for being idle",
    );
}

#[test]
fn a_session_that_the_server_forgot_is_replaced_and_the_call_runs_once() {
    for status in [404, 400] {
        let (has_forgotten, runs) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let (forgotten, ran) = (has_forgotten.clone(), runs.clone());
        let mock = MockHttpServer::start(move |request, responder| {
            forgotten.fetch_and(request.label() != "initialize", SeqCst);
            if forgotten.load(SeqCst) {
                return responder.reply(status, "", "");
            }
            ran.fetch_add(usize::from(request.label() == "tools/call"), SeqCst);
            web::with_session(request, responder);
        });
        let fixture = Fixture::with_remote("r", &mock.url(), json!({}));
        fixture.run(&["start", "r"]).ok();
        has_forgotten.store(true, SeqCst);
        let reply = fixture.run(&["call", "r", "echo"]).ok().json();
        assert_contains(reply["notice"].as_str().unwrap(), "no longer knows its session");
        assert_eq!((runs.load(SeqCst), mock.requests("initialize").len()), (1, 2));
    }
}

#[test]
fn a_call_that_may_have_run_is_never_repeated_and_harms_no_other() {
    let (mock, fixture) =
        with_odd_tool(
            web::with_session,
            |request, mut responder| match request.json()["params"]["arguments"]["how"].as_str().unwrap() {
                "hang up" => {}
                "end the stream" => drop(responder.events(": nothing\n\n")),
                "cut the body" => responder.write("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{"),
                "a page" => responder.reply(200, "", "<html>"),
                "a rejection" => responder.reply(
                    400,
                    "",
                    r#"{"jsonrpc":"2.0","id":null,"error":{"code":-1,"message":"not so"}}"#,
                ),
                "a 404 of its own" => responder.reply(
                    404,
                    "",
                    r#"{"jsonrpc":"2.0","error":{"code":-2,"message":"no such page"}}"#,
                ),
                "see other" => responder.reply(303, "location: /result\r\n", ""),
                "a gateway's" => {
                    responder.reply(504, "", r#"{"jsonrpc":"2.0","error":{"code":-3,"message":"timed out"}}"#)
                }
                status => responder.reply(status.parse().unwrap(), "", "out of order"),
            },
        );
    let cases = [
        ("hang up", "outcome_unknown", "lost its connection"),
        ("end the stream", "outcome_unknown", "ended its stream without an answer"),
        ("cut the body", "outcome_unknown", "lost its connection"),
        ("502", "outcome_unknown", "HTTP 502 Bad Gateway (out of order)"),
        ("503", "outcome_unknown", "HTTP 503"),
        ("408", "outcome_unknown", "HTTP 408"),
        ("499", "outcome_unknown", "HTTP 499"),
        ("413", "server_error", "refused the request with HTTP 413"),
        ("a 404 of its own", "server_error", "no such page"),
        ("see other", "outcome_unknown", "a redirect to"),
        ("a gateway's", "outcome_unknown", "HTTP 504"),
        ("403", "denied", "HTTP 403"),
        ("a page", "server_error", "no MCP reply"),
        ("a rejection", "server_error", "not so"),
    ];
    for (how, code, part) in cases {
        let reply = fixture.call("r", "odd", json!({"how": how}));
        assert_error(&reply, code, part);
        if code == "outcome_unknown" {
            assert_eq!(reply["delivery"], "maybe_ran", "{how}");
        } else if matches!(how, "413" | "403") {
            assert_eq!(reply["delivery"], Value::Null, "{how} was not sent");
        }
    }
    assert_eq!((mock.requests("tools/call").len(), mock.requests("initialize").len()), (cases.len(), 1));
}

#[test]
fn a_repaired_reply_says_so_in_a_body_a_stream_and_an_error() {
    let (_mock, fixture) = with_odd_tool(web::with_session, |request, responder| {
        let reply = request.result(r#"{"v":NaN}"#);
        match request.json()["params"]["arguments"]["how"].as_str().unwrap() {
            "body" => responder.reply(200, "", reply),
            "stream" => drop(responder.events(&format!("data: {reply}\n\n"))),
            _ => responder.reply(
                400,
                "",
                r#"{"jsonrpc":"2.0","error":{"code":-1,"message":"not so","data":NaN}}"#,
            ),
        }
    });
    for (how, result) in
        [("body", json!({"v": null})), ("stream", json!({"v": null})), ("error", Value::Null)]
    {
        let reply = fixture.call("r", "odd", json!({"how": how}));
        assert_eq!(reply["result"], result, "{reply}");
        assert_contains(reply["notice"].as_str().unwrap_or_else(|| panic!("{reply}")), "NaN");
    }
    assert_eq!(fixture.call("r", "echo", json!({}))["notice"], Value::Null);
}

#[test]
fn a_broken_stream_is_resumed_where_it_ended() {
    let call = Mutex::new(None::<HttpRequest>);
    let mock = MockHttpServer::start(move |request, responder| {
        match (request.label().as_str(), request.header("last-event-id")) {
            ("tools/call", _) => {
                *call.lock().unwrap() = Some(request.clone());
                responder.events("id: 1\nretry: 10\ndata:\n\nid: 2\ndata: {\"cut");
            }
            (_, "1") => drop(
                responder.events(&format!("data: {}\n\n", web::echo(call.lock().unwrap().as_ref().unwrap()))),
            ),
            _ => web::with_session(request, responder),
        }
    });
    let reply = Fixture::with_remote("r", &mock.url(), json!({})).call("r", "echo", json!({"n": 1}));
    assert_eq!(
        (&reply["result"]["structuredContent"], mock.requests("tools/call").len()),
        (&json!({"n": 1}), 1)
    );
}

#[test]
fn a_slow_call_holds_up_no_other_and_is_cancelled_as_its_era_asks() {
    for (usual, cancellations) in [(web::modern as fn(&HttpRequest, Responder), 0), (web::with_session, 1)] {
        let hung_up = Arc::new(AtomicBool::new(false));
        let noticed = hung_up.clone();
        let (mock, fixture) = with_odd_tool(usual, move |_, responder| {
            responder.wait_for_hang_up();
            noticed.store(true, SeqCst);
        });
        let slow = fixture.spawn(&["call", "r", "odd"]);
        wait_until("the slow call", || !mock.requests("tools/call").is_empty());
        fixture.run(&["call", "r", "echo"]).ok();
        drop(slow);
        wait_until("the cancellation", || {
            hung_up.load(SeqCst) && mock.requests("notifications/cancelled").len() == cancellations
        });
        fixture.run(&["call", "r", "odd", "--timeout", "100ms"]).fails(4, "silent for 100ms");
    }
}

#[test]
fn retry_after_is_waited_out_or_passed_on() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let times = asked.clone();
    let (mock, fixture) = with_odd_tool(web::modern, move |request, responder| {
        let mut times = times.lock().unwrap();
        times.push(Instant::now());
        match times.len() {
            1 => responder.reply(503, "retry-after: 1\r\n", ""),
            2 => web::modern(request, responder),
            _ => responder.reply(429, "retry-after: 600\r\n", ""),
        }
    });
    fixture.run(&["call", "r", "odd"]).ok();
    let times = asked.lock().unwrap().clone();
    assert!(times[1] - times[0] >= Duration::from_secs(1));
    fixture.run(&["call", "r", "odd"]).fails(3, "asks to wait");
    assert_error(&fixture.call("r", "echo", json!({})), "busy", "The call was not sent");
    assert_eq!(mock.requests("tools/call").len(), 3);
}

#[test]
fn a_start_that_is_told_to_wait_is_not_retried_early() {
    let mock = MockHttpServer::start(|_, responder| responder.reply(429, "retry-after: 600\r\n", ""));
    let fixture = Fixture::with_remote("r", &mock.url(), json!({"restart": {"initial": "1ms"}}));
    assert_error(&fixture.call("r", "echo", json!({})), "busy", "asks to wait");
    fixture.wait_for_state("r", "failed");
    assert_error(&fixture.call("r", "echo", json!({})), "busy", "asks to wait");
    assert_eq!(mock.requests("").len(), 1);
}

#[test]
fn a_server_that_is_gone_is_retried_like_a_process_and_then_fails() {
    let mock = MockHttpServer::start(web::modern);
    let (address, url) = (mock.address, mock.url() + "?api_key=hunter2-hunter2");
    let fixture = Fixture::with_remote("r", &url, json!({"restart": {"initial": "1ms", "attempts": 3}}));
    fixture.run(&["start", "r"]).ok();
    drop(mock);
    wait_until("the port to close", || std::net::TcpStream::connect(address).is_err());
    let outcome = fixture
        .run(&["call", "r", "echo"])
        .fails(3, &format!("cannot be reached at http://{address} (Connection refused"));
    fixture.wait_for_state("r", "failed");
    assert!(!(outcome.stderr + &fixture.run(&["logs", "r"]).stdout).contains("hunter2"));
}

#[test]
fn a_session_that_is_lost_while_idle_waits_for_the_next_call() {
    let mock = MockHttpServer::start(web::legacy("/post".into()));
    let fixture = Fixture::with_remote("r", &mock.url(), json!({"restart": {"attempts": 1}}));
    fixture.run(&["call", "r", "echo"]).ok();
    wait_until("the call to end", || fixture.session_status("r")["inFlight"] == 0);
    // The server keeps only one stream, so this request ends the daemon's.
    agent().get(mock.url()).call().unwrap();
    wait_until("the loss", || fixture.metric("session_stops_total", &[("reason", "disconnected")]).is_some());
    assert_contains(
        fixture.call("r", "echo", json!({}))["notice"].as_str().unwrap(),
        "ended its event stream",
    );
}

#[test]
fn the_optional_stream_is_reopened_after_errors_that_harm_no_call() {
    let refusals = Mutex::new(vec![(502, ""), (429, "retry-after: 600\r\n")]);
    let mock = MockHttpServer::start(move |request, responder| {
        let refusal = if request.method == "GET" { refusals.lock().unwrap().pop() } else { None };
        match refusal {
            Some((status, headers)) => responder.reply(status, headers, ""),
            None => web::with_session(request, responder),
        }
    });
    let fixture = Fixture::with_remote("r", &mock.url(), json!({}));
    fixture.run(&["call", "r", "echo"]).ok();
    wait_until("a third try", || mock.requests("GET").len() >= 3);
}

#[test]
fn a_refused_key_is_not_taken_for_a_missing_login() {
    let mock = MockHttpServer::start(|_, responder| responder.reply(401, "", "key expired"));
    let outcome = Fixture::with_remote("r", &mock.url(), json!({"headers": {"X-Key": "old"}}))
        .run(&["call", "r", "echo"]);
    outcome.fails(6, "(key expired). Check the headers in its entry");
}

#[test]
fn headers_never_leave_their_origin() {
    let elsewhere = MockHttpServer::start(web::modern);
    let (target, keys) = (elsewhere.url(), json!({"headers": {"X-Key": "hunter2-hunter2"}}));
    let mock = MockHttpServer::start(move |request, responder| match request.target.as_str() {
        "/mcp" => responder.reply(307, "location: /mcp/\r\n", ""),
        "/mcp/" => web::modern(request, responder),
        "/mcp/echoes" => responder.reply(400, "", format!("bad key {}", request.header("x-key"))),
        _ => responder.reply(307, &format!("location: {target}\r\n"), ""),
    });
    let call = |url: String| Fixture::with_remote("r", &url, keys.clone()).run(&["call", "r", "echo"]);
    call(mock.url()).ok();
    call(mock.url() + "/moved")
        .fails(3, &format!("a redirect to {}, which is not followed", elsewhere.url()));
    assert!(!call(mock.url() + "/echoes").fails(3, "bad key").stderr.contains("hunter2"));
    let legacy = MockHttpServer::start(web::legacy(elsewhere.url()));
    call(legacy.url()).fails(3, "another origin");
    assert_eq!(elsewhere.requests("").len(), 0);
}

#[test]
fn an_oversized_reply_fails_its_call_and_names_the_setting() {
    let (_mock, fixture) =
        with_odd_tool(web::modern, |_, responder| responder.events("data: ").write(&"x".repeat(100_000)));
    let fixture = fixture.set("MCP_ON_DEMAND_MAX_MESSAGE_SIZE", "10KiB");
    for (tool, args) in [("odd", json!({})), ("echo", json!({"text": "x".repeat(20_000)}))] {
        assert_error(&fixture.call("r", tool, args), "too_large", "max_message_size");
    }
    fixture.run(&["call", "r", "echo"]).ok();
}

#[test]
fn the_callers_proxy_is_used_except_for_loopback() {
    let (proxy, direct) = (MockHttpServer::start(web::modern), MockHttpServer::start(web::modern));
    let fixture = Fixture::new();
    fixture.configure(json!({"far": {"url": "http://server.invalid/mcp"}, "near": {"url": direct.url()}}));
    fixture.run(&["start"]).ok();
    let fixture = fixture.set("http_proxy", format!("http://user:secret@{}", proxy.address));
    fixture.run(&["call", "far", "echo"]).ok();
    fixture.run(&["call", "near", "echo"]).ok();
    let [call] = &proxy.requests("tools/call")[..] else { panic!("not one call through the proxy") };
    assert_eq!(
        (call.target.as_str(), call.header("proxy-authorization")),
        ("http://server.invalid/mcp", "Basic dXNlcjpzZWNyZXQ=")
    );
}

#[test]
fn a_private_certificate_is_refused_until_it_is_configured() {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let tls =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key);
    let tls = Arc::new(tls.unwrap());
    let mock = MockHttpServer::wrapped(
        move |stream| {
            Box::new(rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), stream))
        },
        web::modern,
    );
    let (fixture, url) = (Fixture::new(), mock.url().replace("http:", "https:"));
    let file = fixture.write("ca.pem", issued.cert.pem());
    fixture.configure(json!({
        "plain": {"url": url}, "named": {"url": url, "caFile": file}, "typo": {"url": url, "caFile": "none.pem"},
    }));
    fixture.run(&["call", "plain", "echo"]).fails(3, "name its certificate authority in caFile");
    fixture.run(&["call", "typo", "echo"]).fails(3, "cannot read its caFile");
    fixture.run(&["call", "named", "echo"]).ok();
    fixture.run_with(&["restart", "plain"], |command| command.env("NODE_EXTRA_CA_CERTS", &file)).ok();
}

#[test]
fn add_takes_a_url_and_headers_and_refuses_bad_ones() {
    let (mock, fixture) = (MockHttpServer::start(web::modern), Fixture::new().set("KEY", "a\nX-Evil: 1"));
    fixture.run(&["add", "r", "-H", "X-Key: ${KEY}", &mock.url()]).ok();
    fixture.run(&["call", "r", "echo"]).fails(3, "a header X-Key with a line break");
    fixture.run(&["add", "bad", r#"{"url":"ftp://host"}"#]).fails(2, "url: expected an address");
    assert_eq!(mock.requests("").len(), 0);
}

#[test]
fn headers_that_are_refused_in_a_later_round_do_not_restart_the_call() {
    let (mock, fixture) = with_odd_tool(web::modern, |request, responder| {
        if request.json()["params"]["requestState"].is_null() {
            return responder.reply(
                200,
                "",
                request.result(json!({"resultType": "input_required", "requestState": "1"})),
            );
        }
        let error = json!({"code": -32020, "message": "header mismatch"});
        responder.reply(400, "", json!({"jsonrpc": "2.0", "id": request.json()["id"], "error": error}));
    });
    assert_eq!(fixture.call("r", "odd", json!({}))["delivery"], "ran");
    assert_eq!(mock.requests("tools/call").len(), 2);
}
