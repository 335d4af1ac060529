//! Servers whose tools come late or change unannounced, and servers that ask for roots as they start.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use crate::support::web::{self, HttpRequest, MockHttpServer, Responder};
use crate::support::*;

const LIST_CHANGED: &str = r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#;
const ROOTS_REQUEST: &str = r#"{"jsonrpc":"2.0","id":"roots","method":"roots/list"}"#;

/// Starts a server that declares `listChanged`, and whose answers to `tools/list` come from `list`. That function gets
/// the number of earlier listings in the session, and returns a message to send first, if any, and the result.
fn serve(list: impl Fn(usize) -> (Option<&'static str>, Value) + Send + Sync + 'static) -> MockHttpServer {
    let listings = Mutex::new(0);
    MockHttpServer::start(move |request: &HttpRequest, responder: Responder| match request.label().as_str() {
        "initialize" => {
            *listings.lock().unwrap() = 0;
            let result =
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": true}}});
            responder.reply(200, "mcp-session-id: one\r\n", request.result(result));
        }
        "tools/list" => {
            let mut listings = listings.lock().unwrap();
            let (first, result) = list(*listings);
            *listings += 1;
            let messages = first.map(str::to_owned).into_iter().chain([request.result(result)]);
            responder.events(&messages.map(|message| format!("data: {message}\n\n")).collect::<String>());
        }
        _ => web::with_session(request, responder),
    })
}

fn tools(names: &[&str]) -> Value {
    let tools: Vec<_> =
        names.iter().map(|name| json!({"name": name, "inputSchema": {"type": "object"}})).collect();
    json!({"tools": tools})
}

/// Starts a session with a server that lists whatever the returned value holds, and announces no change.
fn with_changeable_list(result: Value) -> (Fixture, MockHttpServer, Arc<Mutex<Value>>) {
    let result = Arc::new(Mutex::new(result));
    let listed = result.clone();
    let server = serve(move |_| (None, listed.lock().unwrap().clone()));
    let fixture = Fixture::with_remote("s", &server.url(), json!({}));
    fixture.run(&["start", "s"]).ok();
    (fixture, server, result)
}

fn asks_for_roots() -> MockHttpServer {
    serve(|earlier| ((earlier == 0).then_some(ROOTS_REQUEST), tools(&["echo"])))
}

/// The roots of the latest answer that the server got before its first call.
fn roots_before_the_call(server: &MockHttpServer) -> Value {
    let requests = server.requests("");
    let before = requests.iter().take_while(|request| request.label() != "tools/call").map(HttpRequest::json);
    before.filter(|message| message["id"] == "roots").last().expect("an answer")["result"]["roots"].clone()
}

#[test]
fn an_empty_first_list_is_not_taken_for_the_servers_tools() {
    let server = serve(|earlier| (None, tools(if earlier == 0 { &[] } else { &["late"] })));
    let fixture = Fixture::with_remote("s", &server.url(), json!({}));
    assert_contains(fixture.run(&["search", "late"]).ok().stdout, "s late");
    assert_contains(fixture.run(&["doctor", "s"]).stdout, "needed late_tools");
    fixture.run(&["call", "s", "late"]).ok();
}

#[test]
fn a_server_that_only_runs_to_be_listed_is_heard_when_it_announces_more_tools() {
    let server = serve(|earlier| match earlier {
        0 => (Some(LIST_CHANGED), tools(&["early"])),
        _ => (None, tools(&["early", "late"])),
    });
    assert_contains(
        Fixture::with_remote("s", &server.url(), json!({})).run(&["tools", "s"]).ok().stdout,
        "late",
    );
}

#[test]
fn a_cold_call_waits_for_a_tool_that_the_server_had_last_time() {
    let needed_listings = Arc::new(Mutex::new(0));
    let needed = needed_listings.clone();
    let server = serve(move |earlier| {
        if earlier < *needed.lock().unwrap() {
            (Some(LIST_CHANGED), tools(&["early"]))
        } else {
            (None, tools(&["early", "late"]))
        }
    });
    let fixture = Fixture::with_remote("s", &server.url(), json!({}));
    assert_contains(fixture.run(&["tools", "s"]).ok().stdout, "late");
    // The start, the runner and the call each list the tools once without finding it.
    *needed_listings.lock().unwrap() = 3;
    fixture.run(&["call", "s", "late"]).ok();
}

#[test]
fn a_list_is_read_again_once_its_ttl_is_over_and_not_before() {
    let with_ttl = |names: &[&str], ttl: u64| json!({"tools": tools(names)["tools"], "ttlMs": ttl});
    let (fixture, server, list) = with_changeable_list(with_ttl(&["first"], 10));
    *list.lock().unwrap() = with_ttl(&["second"], 10);
    wait_until("search to see the change", || fixture.run(&["search", "second"]).stdout.contains("s second"));
    *list.lock().unwrap() = with_ttl(&["third"], 3_600_000);
    wait_until("tools to see the change", || fixture.run(&["tools", "s"]).stdout.contains("third"));

    let listings = server.requests("tools/list").len();
    fixture.run(&["search", "third"]).ok();
    fixture.run(&["tools", "s"]).ok();
    assert_eq!(server.requests("tools/list").len(), listings);
}

#[test]
fn a_stopped_server_is_started_for_its_list_only_once_that_has_expired() {
    let with_ttl = |name: &str| json!({"tools": tools(&[name])["tools"], "ttlMs": 600_000});
    let (fixture, server, list) = with_changeable_list(with_ttl("first"));
    let restart_with_list_aged = |minutes: u64| {
        fixture.run(&["shutdown"]).ok();
        let file = std::fs::File::options().write(true).open(fixture.home.join("catalogs/s.json")).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_mins(minutes)).unwrap();
    };
    *list.lock().unwrap() = with_ttl("second");
    restart_with_list_aged(7);
    assert_contains(fixture.run(&["tools", "s"]).ok().stdout, "first");
    restart_with_list_aged(11);
    assert_contains(fixture.run(&["tools", "s"]).ok().stdout, "second");

    // A list that turns out unchanged is fresh again too.
    restart_with_list_aged(11);
    fixture.run(&["tools", "s"]).ok();
    fixture.run(&["tools", "s"]).ok();
    assert_eq!(server.requests("initialize").len(), 3);

    *list.lock().unwrap() = with_ttl("third");
    restart_with_list_aged(11);
    wait_until("search to see the change", || fixture.run(&["search", "third"]).stdout.contains("s third"));
}

#[test]
fn an_argument_or_a_tool_is_refused_only_after_the_list_was_read_again() {
    let echo_taking = |name: &str| {
        let schema = json!({"properties": {name: {"type": "integer"}}, "additionalProperties": false});
        json!({"tools": [{"name": "echo", "inputSchema": schema}]})
    };
    let (fixture, _server, list) = with_changeable_list(echo_taking("old"));
    *list.lock().unwrap() = echo_taking("new");
    let reply = fixture.run(&["call", "s", "echo", "new=1"]).ok().json();
    assert_eq!(reply["result"]["structuredContent"], json!({"new": 1}));
    fixture.run(&["call", "s", "echo", "old=1"]).fails(2, "was not called");

    *list.lock().unwrap() = tools(&["added"]);
    fixture.run(&["describe", "s", "added"]).ok();
}

#[test]
fn a_refused_argument_costs_one_listing_even_if_each_list_differs() {
    let server = serve(|earlier| {
        let schema = json!({"properties": {"count": {"type": "integer"}}});
        (
            None,
            json!({"tools": [{"name": "echo", "description": earlier.to_string(), "inputSchema": schema}]}),
        )
    });
    Fixture::with_remote("s", &server.url(), json!({}))
        .run(&["call", "s", "echo", "cuont=1"])
        .fails(2, "Did you mean count?");
    assert_eq!(server.requests("tools/list").len(), 2);
}

fn echo_with_hint(is_read_only: bool) -> Value {
    let mut list = tools(&["echo"]);
    list["tools"][0]["annotations"] = json!({"readOnlyHint": is_read_only});
    list
}

#[test]
fn a_hint_whose_ttl_is_over_lets_no_call_through() {
    let mut expiring = echo_with_hint(true);
    expiring["ttlMs"] = json!(10);
    let (fixture, server, list) = with_changeable_list(expiring);
    fixture.configure(json!({"s": {"url": server.url(), "mutatingTools": "deny"}}));
    fixture.run(&["call", "s", "echo"]).ok();
    *list.lock().unwrap() = echo_with_hint(false);
    wait_until("the call to be denied", || {
        fixture.run(&["call", "s", "echo"]).stderr.contains("forbids echo")
    });
}

#[test]
fn a_step_of_a_batch_is_denied_only_after_the_list_was_read_again() {
    let (fixture, server, list) = with_changeable_list(echo_with_hint(false));
    fixture.configure(json!({"s": {"url": server.url(), "mutatingTools": "deny"}}));
    let batch = json!({"action": "batch", "mcpName": "s", "toolCalls": [{"tool": "echo"}]});
    assert_error(&fixture.post(batch.clone()), "denied", "forbids echo");
    *list.lock().unwrap() = echo_with_hint(true);
    fixture.post(batch);
    assert_eq!(server.requests("tools/call").len(), 1);
}

#[test]
fn misspelt_calls_cause_a_bounded_number_of_listings() {
    let (fixture, server, _list) = with_changeable_list(tools(&["echo"]));
    let began = Instant::now();
    for _ in 0..60 {
        assert_error(&fixture.call("s", "ehco", json!({})), "unknown_tool", "echo");
    }
    let refreshes = server.requests("tools/list").len() - 1;
    assert!((8..=9 + began.elapsed().as_secs() as usize).contains(&refreshes), "{refreshes} listings");
}

#[test]
fn the_first_call_follows_the_answer_to_a_request_for_roots() {
    let server = asks_for_roots();
    let fixture = Fixture::with_remote("s", &server.url(), json!({}));
    fixture.run(&["call", "s", "echo"]).ok();
    assert_eq!(roots_before_the_call(&server).as_array().unwrap().len(), 1);
    assert_eq!(server.requests("tools/list").len(), 2);
    assert_contains(fixture.run(&["doctor", "s"]).stdout, "needed roots_at_start");
}

#[test]
fn a_server_that_asks_for_no_roots_is_listed_once() {
    let server = serve(|_| (None, tools(&["echo"])));
    Fixture::with_remote("s", &server.url(), json!({})).run(&["call", "s", "echo"]).ok();
    assert_eq!(server.requests("tools/list").len(), 1);
}

#[test]
fn a_starting_server_gets_the_roots_of_the_host_whose_call_started_it() {
    let server = asks_for_roots();
    let fixture = Fixture::with_remote("s", &server.url(), json!({}));
    let host = Host::connect(&fixture, Some("s"), ERAS[0], json!({"roots": {}}));
    let roots = json!([{"uri": "file:///first"}, {"uri": "file:///second"}]);
    let (request, reply) = host.call_answering("echo", json!({}), json!({"roots": roots}));
    assert_eq!((&request["method"], &reply["error"]), (&json!("roots/list"), &Value::Null));
    assert_eq!(roots_before_the_call(&server), roots);
}

#[test]
fn a_host_is_not_asked_for_roots_that_the_entry_sets() {
    let server = asks_for_roots();
    let fixture = Fixture::with_remote("s", &server.url(), json!({"roots": false}));
    let host = Host::connect(&fixture, Some("s"), ERAS[0], json!({"roots": {}}));
    host.call("echo", json!({}));
    assert_eq!(roots_before_the_call(&server), json!([]));
    assert!(host.received("roots/list").is_empty());
}

#[test]
fn a_process_that_all_callers_share_does_not_start_with_the_roots_of_a_host() {
    let server = asks_for_roots();
    let fixture = Fixture::with_remote("s", &server.url(), json!({"scope": "shared"}));
    let host = Host::connect(&fixture, Some("s"), ERAS[0], json!({"roots": {}}));
    host.call("echo", json!({}));
    assert!(host.received("roots/list").is_empty());
    assert_eq!(roots_before_the_call(&server).as_array().unwrap().len(), 1);
}
