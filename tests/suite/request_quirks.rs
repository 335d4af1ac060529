//! Servers that misread the optional parts of a request: empty parameters, and the progress token.

use crate::handshake_refusals::accommodations;
use crate::support::web::{self, MockHttpServer};
use crate::support::*;

#[test]
fn a_list_is_requested_without_params_from_a_server_that_refuses_them() {
    let mock = MockHttpServer::start(|request, responder| {
        let message = request.json();
        if message["method"] == "tools/list" && message.get("params").is_some() {
            responder.reply(422, "", "expected unit variant");
        } else {
            web::with_session(request, responder);
        }
    });
    let fixture = Fixture::with_remote("r", &mock.url(), json!({}));
    assert_ne!(fixture.run(&["start", "r"]).ok().json()["toolCount"], 0);
    assert_eq!(accommodations(&fixture, "r"), ["list_without_params"]);
}

/// Makes a call during which the server reports progress under `token`, and returns whether the caller saw that.
fn sees_progress(fixture: &Fixture, token: Value) -> bool {
    let params = json!({"progressToken": token, "progress": 1, "message": "halfway"});
    let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
    let output = format!("{progress}\n{}\n", r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}"#);
    let args = json!({"output": output});
    let call = json!({"action": "call", "mcpName": "s", "toolName": "raw", "args": args, "stream": true});
    let (_, events) = fixture.post_raw(&[], call.to_string());
    assert_contains(&events, r#""success":true"#);
    events.contains("halfway")
}

#[test]
fn progress_under_a_made_up_token_goes_only_to_a_call_that_runs_alone() {
    let fixture = Fixture::plain();
    fixture.run(&["start", "s"]).ok();
    assert!(sees_progress(&fixture, json!("tool-call-7")));
    assert_eq!(accommodations(&fixture, "s"), ["unknown_progress_token"]);
    assert!(!sees_progress(&fixture, json!(1)), "a number is the token of an earlier request");

    let other = fixture.hold_call("s", "other");
    assert!(!sees_progress(&fixture, json!("tool-call-7")));
    fixture.release("other");
    other.finish().ok();
}
