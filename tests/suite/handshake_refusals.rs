//! Servers that refuse the handshake because of its capabilities or its protocol version.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use crate::support::web::{self, HttpRequest, MockHttpServer, Responder};
use crate::support::*;

/// Runs its arguments as a server once it has read a request that does not match `$REFUSED`. Before that it runs
/// `$REFUSAL` for each request, which may call `reject MESSAGE`.
const PICKY_SERVER: &str = r#"
reject() {
    id=$(echo "$line" | sed 's/.*"id":\([0-9]*\).*/\1/')
    echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"error\":{\"code\":-32602,\"message\":\"$1\"}}"
}
while read -r line; do
    echo "$line" >> "$OFFERS"
    case $line in $REFUSED) eval "$REFUSAL" ;; *) break ;; esac
done
{ echo "$line"; cat; } | "$@"
"#;

fn configure_picky(fixture: &Fixture, refused: &str, refusal: &str) {
    let env = json!({"OFFERS": fixture.path("offers.record"), "REFUSED": refused, "REFUSAL": refusal});
    let args = json!([fixture.write("picky.sh", PICKY_SERVER), SCRIPTED_SERVER]);
    fixture.configure(json!({"s": {"command": "sh", "args": args, "env": env, "restart": {"attempts": 1}}}));
}

/// Returns the parameters of each `initialize` that the picky server has read since the last time.
fn take_offers(fixture: &Fixture) -> Vec<Value> {
    let requests = fixture.recorded("offers", "");
    fixture.remove("offers.record");
    let requests = requests.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
    requests.filter(|it| it["method"] == "initialize").map(|it| it["params"].clone()).collect()
}

/// The names of the accommodations that `doctor` reports for `server`.
pub fn accommodations(fixture: &Fixture, server: &str) -> Vec<String> {
    let report = fixture.run(&["doctor", server, "--json"]).json();
    let checks = report["checks"].as_array().unwrap();
    checks.iter().filter_map(|check| check["accommodation"].as_str()).map(str::to_owned).collect()
}

/// Starts a remote server that `refuse` may answer for, by taking the responder.
fn remote(
    refuse: impl Fn(&HttpRequest, Responder) -> Option<Responder> + Send + Sync + 'static,
) -> (MockHttpServer, Fixture) {
    let mock = MockHttpServer::start(move |request, responder| {
        if let Some(responder) = refuse(request, responder) {
            web::with_session(request, responder);
        }
    });
    let fixture = Fixture::with_remote("r", &mock.url(), json!({}));
    (mock, fixture)
}

fn offered_version(request: &HttpRequest) -> Option<String> {
    request.json()["params"]["protocolVersion"].as_str().map(str::to_owned)
}

#[test]
fn a_local_server_is_offered_less_whether_it_answers_with_an_error_or_exits() {
    for refusal in ["reject 'Unrecognized field'", "exit 1", "reject 'Unrecognized field'; exit 1"] {
        for (refused, elicitation) in [("*\"form\"*", json!({})), ("*\"elicitation\"*", Value::Null)] {
            let fixture = Fixture::new();
            configure_picky(&fixture, refused, refusal);
            fixture.run(&["start", "s"]).ok();
            let accepted = take_offers(&fixture).pop().unwrap();
            assert_eq!(accepted["capabilities"]["elicitation"], elicitation, "{refusal}");
            assert_eq!(accepted["protocolVersion"], "2025-11-25", "{refusal}");
            assert_eq!(accommodations(&fixture, "s"), ["fewer_capabilities"], "{refusal}");
        }
    }
}

#[test]
fn a_local_server_gets_the_version_that_it_names_and_keeps_its_capabilities() {
    for refusal in ["reject 'Use 2024-11-05'", "echo 'Use 2024-11-05' >&2; exit 1"] {
        let fixture = Fixture::new();
        configure_picky(&fixture, "*\"2025-*", refusal);
        fixture.run(&["start", "s"]).ok();
        let offers = take_offers(&fixture);
        assert_eq!((offers.len(), &offers[1]["protocolVersion"]), (2, &json!("2024-11-05")), "{refusal}");
        assert_eq!(offers[0]["capabilities"], offers[1]["capabilities"]);
        assert_contains(
            fixture.run(&["doctor", "s"]).ok().stdout,
            "ok s: needed older_protocol_version. The",
        );
    }
}

#[test]
fn what_worked_outlasts_the_daemon_but_neither_an_edit_nor_a_week() {
    let fixture = Fixture::new();
    let offers_of_a_start = || {
        fixture.run(&["start", "s"]).ok();
        let needed = accommodations(&fixture, "s");
        fixture.run(&["shutdown"]).ok();
        assert_eq!(needed, ["fewer_capabilities"]);
        take_offers(&fixture).len()
    };
    configure_picky(&fixture, "*\"form\"*", "reject no");
    assert_eq!([offers_of_a_start(), offers_of_a_start()], [2, 1]);
    configure_picky(&fixture, "*\"form\"*", "reject never");
    assert_eq!([offers_of_a_start(), offers_of_a_start()], [2, 1]);

    let files = std::fs::read_dir(fixture.home.join("catalogs")).unwrap().map(|entry| entry.unwrap().path());
    for path in files {
        let long_ago = SystemTime::now() - Duration::from_hours(8 * 24);
        std::fs::File::open(path).unwrap().set_modified(long_ago).unwrap();
    }
    assert_eq!([offers_of_a_start(), offers_of_a_start()], [2, 1]);
}

#[test]
fn a_server_that_refuses_everything_fails_with_its_own_words() {
    let fixture = Fixture::new();
    configure_picky(&fixture, "*", "reject 'The key is wrong'");
    fixture.run(&["start", "s"]).fails(3, "The key is wrong");
    assert_eq!(take_offers(&fixture).len(), 6);
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_that_exits_without_reading_the_handshake_is_started_once() {
    let fixture = Fixture::new();
    let args = json!(["-c", "echo start >> s.record; sleep 0.2; exit 1"]);
    fixture.configure(
        json!({"s": {"command": "sh", "args": args, "cwd": fixture.root(), "restart": {"attempts": 1}}}),
    );
    fixture.run(&["start", "s"]).fails(3, "did not start");
    assert_eq!(fixture.recorded("s", "start").len(), 1);
}

#[test]
fn a_remote_server_may_name_its_version_in_any_kind_of_refusal() {
    let in_data = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32602,"message":"No","data":{"expected":"2025-03-26"}}}"#;
    let in_text = "Bad Request: Unsupported protocol version (supported versions: 2025-03-26, 2024-11-05)";
    for (status, body) in [(200, in_data), (400, in_data), (400, in_text), (500, in_text)] {
        let (mock, fixture) = remote(move |request, responder| {
            if offered_version(request).is_none_or(|version| version == "2025-03-26") {
                return Some(responder);
            }
            responder.reply(status, "", body);
            None
        });
        fixture.run(&["call", "r", "echo"]).ok();
        assert_eq!(mock.requests("initialize").len(), 2, "{status} {body}");
        assert_eq!(accommodations(&fixture, "r"), ["older_protocol_version"]);
    }
}

#[test]
fn a_server_that_echoes_a_version_and_then_refuses_it_gets_an_older_one() {
    let (mock, fixture) = remote(|request, responder| {
        if let Some(version) = offered_version(request) {
            responder.reply(
                200,
                "mcp-session-id: one\r\n",
                web::standard_response(request, &version).unwrap(),
            );
        } else if request.header("mcp-protocol-version") == "2025-06-18" {
            return Some(responder);
        } else {
            responder.reply(400, "", "Invalid MCP-Protocol-Version header");
        }
        None
    });
    fixture.run(&["call", "r", "echo"]).ok();
    assert_eq!(mock.requests("initialize").len(), 2);
}

#[test]
fn one_passing_fault_costs_no_capability() {
    let has_failed = AtomicBool::new(false);
    let (mock, fixture) = remote(move |request, responder| {
        if request.label() != "initialize" || has_failed.swap(true, SeqCst) {
            return Some(responder);
        }
        responder.reply(500, "", "");
        None
    });
    fixture.run(&["call", "r", "echo"]).ok();
    let offers = mock.requests("initialize");
    assert_eq!(offers[0].json()["params"], offers[1].json()["params"]);
    assert_eq!(accommodations(&fixture, "r"), [""; 0]);
}

#[test]
fn an_enormous_answer_to_the_handshake_fails_the_start_and_names_the_limit() {
    let (_mock, fixture) = remote(|request, responder| {
        if request.label() != "initialize" {
            return Some(responder);
        }
        responder.reply(200, "", request.result(json!({"capabilities": {"experimental": vec![0; 5000]}})));
        None
    });
    fixture.run(&["start", "r"]).fails(3, "5000 JSON values");
}

#[test]
fn a_fault_that_outlasts_two_offers_is_not_remembered() {
    for (status, body) in
        [(500, ""), (200, r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"Not ready"}}"#)]
    {
        let offers = AtomicUsize::new(0);
        let (mock, fixture) = remote(move |request, responder| {
            if request.label() != "initialize" || offers.fetch_add(1, SeqCst) >= 2 {
                return Some(responder);
            }
            responder.reply(status, "", body);
            None
        });
        fixture.run(&["start", "r"]).ok();
        fixture.run(&["restart", "r"]).ok();
        let offers: Vec<_> =
            mock.requests("initialize").iter().map(|it| it.json()["params"].clone()).collect();
        let is_full: Vec<_> = offers.iter().map(|offer| *offer == offers[0]).collect();
        assert_eq!(is_full, [true, true, false, true], "{status}");
    }
}

#[test]
fn an_offer_that_was_a_guess_is_remembered_once_two_starts_have_needed_it() {
    let fixture = Fixture::new();
    configure_picky(&fixture, "*\"form\"*", "exit 1");
    let offers_of_a_start = || {
        fixture.run(&["start", "s"]).ok();
        fixture.run(&["stop", "s"]).ok();
        take_offers(&fixture).len()
    };
    assert_eq!([offers_of_a_start(), offers_of_a_start(), offers_of_a_start()], [3, 3, 1]);
}

#[test]
fn a_server_that_crashes_for_a_reason_of_its_own_is_started_once() {
    let fixture = Fixture::new();
    configure_picky(&fixture, "*", "echo 'API_KEY is not set' >&2; exit 1");
    fixture.run(&["start", "s"]).fails(3, "API_KEY is not set");
    assert_eq!(take_offers(&fixture).len(), 1);
}

#[test]
fn a_server_that_crashes_without_a_word_is_started_at_most_four_times() {
    let fixture = Fixture::new();
    configure_picky(&fixture, "*", "exit 1");
    fixture.run(&["start", "s"]).fails(3, "did not start");
    assert!((2..=4).contains(&take_offers(&fixture).len()));
}
