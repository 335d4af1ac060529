//! Requests from a server for roots or for a user's answer (elicitation), in both eras of the protocol.

use crate::support::*;

/// Returns a fixture whose server `s` speaks `era`.
fn fixture_in(era: &str) -> Fixture {
    Fixture::with_server(json!({"protocol": era}), json!({}))
}

/// Returns the arguments that make the tool `ask` send a form with three fields, `times` times in a row.
fn form_arguments(times: u32) -> String {
    let properties = json!({
        "name": {"type": "string", "description": "Your name"},
        "age": {"type": "integer", "minimum": 0, "default": 30},
        "tags": {"type": "array", "items": {"enum": ["a", "b"]}},
    });
    let schema = json!({"type": "object", "properties": properties, "required": ["name"]});
    json!({"method": "elicitation/create", "times": times, "params": {"message": "Who \u{1b}[2Jare you?", "requestedSchema": schema}}).to_string()
}

/// Calls the tool `ask` through the CLI, with one `--answer` for each of `answers`.
fn ask(fixture: &Fixture, arguments: &str, answers: &[&str]) -> CommandOutput {
    let flags = answers.iter().flat_map(|answer| ["--answer", answer]);
    fixture.run(&["call", "s", "ask", arguments].into_iter().chain(flags).collect::<Vec<_>>())
}

/// Returns the last answer that the server received.
fn received_answer(reply: &Value) -> &Value {
    &reply["result"]["structuredContent"]["result"]
}

#[test]
fn a_script_is_told_the_question_and_answers_it_with_typed_values() {
    for era in ERAS {
        let fixture = fixture_in(era);
        let output = ask(&fixture, &form_arguments(1), &[])
            .fails(6, "s asks: Who are you?\nname: string // Your name\n");
        assert_contains(output.stderr, "--answer KEY=VALUE");
        let reply = fixture.call("s", "ask", serde_json::from_str(&form_arguments(1)).unwrap());
        assert_eq!(
            (&reply["code"], &reply["question"]["requestedSchema"]["required"]),
            (&json!("confirmation_required"), &json!(["name"]))
        );
        // The call stays open, so the server has not been told anything.
        assert_eq!((&reply["result"], &reply["delivery"]), (&Value::Null, &json!("maybe_ran")));

        for (answers, expected) in [
            (
                &["name=007", "tags=a", "tags=b"][..],
                json!({"action": "accept", "content": {"name": "007", "tags": ["a", "b"], "age": 30}}),
            ),
            (&[r#"{"name":"x","age":1}"#], json!({"action": "accept", "content": {"name": "x", "age": 1}})),
            (&["decline"], json!({"action": "decline"})),
        ] {
            assert_eq!(
                *received_answer(&ask(&fixture, &form_arguments(1), answers).ok().json()),
                expected,
                "{era}"
            );
        }
        for (answers, message) in [
            (&["accept"][..], "The input needs name"),
            (&["nmae=x"], "Did you mean name"),
            (&["name=x", "age=-1"], "The input has no valid age"),
        ] {
            ask(&fixture, &form_arguments(1), answers).fails(6, message);
        }
        ask(&fixture, &form_arguments(1), &["maybe"]).fails(2, "each is key=value");
    }
}

#[test]
fn an_answer_is_used_for_only_one_question() {
    for era in ERAS {
        let fixture = fixture_in(era);
        ask(&fixture, &form_arguments(2), &["name=a"]).fails(6, "after the answers to its earlier questions");
        assert_eq!(
            received_answer(&ask(&fixture, &form_arguments(2), &["name=a", "name=b"]).ok().json())["content"]
                ["name"],
            "b"
        );
    }
}

#[test]
fn the_url_in_a_question_is_shown_and_never_opened() {
    let question = json!({"method": "elicitation/create", "params": {"mode": "url", "message": "Pay", "url": "https://pay.invalid/1"}});
    let fixture = fixture_in(ERAS[1]);
    ask(&fixture, &question.to_string(), &[]).fails(6, "Have the user open: https://pay.invalid/1");
    assert_eq!(
        *received_answer(&ask(&fixture, &question.to_string(), &["accept"]).ok().json()),
        json!({"action": "accept"})
    );
}

#[test]
fn a_terminal_is_asked_field_by_field() {
    for era in ERAS {
        let fixture = fixture_in(era);
        let mut terminal = Terminal::start(fixture.command(&["call", "s", "ask", &form_arguments(1)]));
        terminal.expect("s asks: Who are you?").expect("[y/n]").enter("y");
        terminal.expect("Your name").enter("").expect("required").enter("World");
        terminal.expect("age?").enter("old").expect("must be integer").enter("");
        terminal.expect("tags?").enter("b, a");
        let reply = serde_json::from_slice(&terminal.finish().stdout).unwrap();
        assert_eq!(
            received_answer(&reply)["content"],
            json!({"name": "World", "tags": ["b", "a"], "age": 30})
        );
    }
}

#[test]
fn waiting_for_an_answer_is_not_inactivity_and_has_its_own_timeout() {
    for era in ERAS {
        let fixture = fixture_in(era).set("MCP_ON_DEMAND_ANSWER_TIMEOUT", "3s");
        let arguments: Value = serde_json::from_str(&form_arguments(1)).unwrap();
        let request = json!({"action": "call", "mcpName": "s", "toolName": "ask", "args": arguments, "timeout": "2s", "stream": true, "interactive": true});
        let (_, lines) = fixture.post_raw(&[], request.to_string());
        let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_error(lines.last().unwrap(), "confirmation_required", "No answer came within 3s");
        let id = &lines.iter().find(|line| line["event"] == "question").unwrap()["id"];
        assert_error(
            &fixture.post(json!({"action": "answer", "id": id, "answers": ["decline"]})),
            "no_session",
            "no longer open",
        );
    }
}

#[test]
fn a_question_that_may_belong_to_another_caller_is_declined() {
    let fixture = Fixture::plain();
    let other = fixture.hold_call("s", "other");
    let reply = ask(&fixture, &form_arguments(1), &["name=secret"]).ok().json();
    assert_eq!(*received_answer(&reply), json!({"action": "decline"}));
    assert_contains(reply["notice"].as_str().unwrap(), "which of several callers");
    fixture.release("other");
    other.finish().ok();
}

#[test]
fn a_question_that_may_belong_to_a_cancelled_call_is_declined_until_that_call_returns() {
    let fixture = Fixture::plain();
    drop(fixture.hold_call("s", "gone"));
    fixture.wait_for_record("s", "notifications/cancelled");
    assert_eq!(
        received_answer(&ask(&fixture, &form_arguments(1), &["name=x"]).ok().json())["action"],
        "decline"
    );
    fixture.release("gone");
    fixture.wait_for_record("s", "answered gone");
    assert_eq!(
        received_answer(&ask(&fixture, &form_arguments(1), &["name=x"]).ok().json())["action"],
        "accept"
    );
}

#[test]
fn a_field_does_not_accept_a_form_that_has_no_fields() {
    let question = json!({"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {"properties": {}}}});
    ask(&fixture_in(ERAS[1]), &question.to_string(), &["confirm=false"]).fails(6, "no argument confirm");
}

#[test]
fn endless_or_unanswerable_round_trips_fail_the_call() {
    let fixture = fixture_in(ERAS[1]);
    ask(&fixture, r#"{"method":"roots/list","times":1000}"#, &[])
        .fails(1, "still asks for input after 64 round trips");
    ask(&fixture, r#"{"method":"sampling/createMessage"}"#, &[]).fails(1, "did not offer");
}

#[test]
fn roots_are_the_sessions_directory_unless_the_entry_names_folders() {
    for era in ERAS {
        let fixture = Fixture::new();
        let folder = fixture.write("my notes/file", "").parent().unwrap().to_owned();
        let entry = |name, keys| fixture.scripted(name, json!({"protocol": era}), keys);
        let mut confined = entry("confined", json!({}));
        confined["args"].as_array_mut().unwrap().push(json!(folder));
        fixture.configure(json!({
            "s": entry("s", json!({})), "named": entry("named", json!({"roots": [folder]})),
            "off": entry("off", json!({"roots": false})), "confined": confined,
        }));
        let root = |name| {
            received_answer(&fixture.run(&["call", name, "ask", "method=roots/list"]).ok().json())["roots"][0]
                ["uri"]
                .clone()
        };
        assert_eq!(root("s"), format!("file://{}", fixture.root().display()));
        assert_eq!(root("named"), format!("file://{}/my%20notes", fixture.root().display()));
        assert_eq!(root("off"), Value::Null);
        for (name, offered) in
            [("s", "elicitation roots"), ("off", "elicitation"), ("confined", "elicitation")]
        {
            fixture.run(&["start", name]).ok();
            assert_eq!(fixture.recorded(name, "offered").last().unwrap(), &format!("offered {offered}"));
        }
    }
}

#[test]
fn progress_shows_on_a_terminal() {
    let fixture = Fixture::plain();
    let arguments = json!({"progress": true, "until": fixture.path("seen")}).to_string();
    let mut terminal = Terminal::start(fixture.command(&["call", "s", "wait", &arguments]));
    terminal.expect(" working");
    fixture.release("seen");
    assert!(terminal.finish().status.success());
}
