//! Which caller gets the question of a stdio server, which does not say what call a question belongs to.

use crate::support::*;

fn connect(fixture: &Fixture) -> Host {
    Host::connect(fixture, Some("s"), ERAS[0], json!({"elicitation": {}}))
}

fn form(message: &str) -> Value {
    json!({"message": message, "requestedSchema": {"type": "object", "properties": {}}})
}

/// Calls a tool that asks a question, and returns the call's id and the question that the host got.
fn open_question(host: &Host, message: &str) -> (u64, Value) {
    let arguments = json!({"method": "elicitation/create", "params": form(message)});
    let call = host.send("tools/call", json!({"name": "ask", "arguments": arguments}));
    (call, host.wait_for_message("elicitation/create"))
}

/// Has the server write `messages`, during a call that it never answers.
fn emit(host: &Host, messages: &[Value]) {
    let output: String = messages.iter().map(|message| format!("{message}\n")).collect();
    let output = output.replace(r#""id":"$ID""#, r#""id":$ID"#);
    host.send("tools/call", json!({"name": "raw", "arguments": {"output": output}}));
}

fn question(id: &str, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": form(message)})
}

#[test]
fn a_call_that_waits_for_an_answer_does_not_make_another_callers_question_ambiguous() {
    let fixture = Fixture::plain();
    let hosts = ["first", "second", "third"].map(|name| (name, connect(&fixture)));
    let open: Vec<_> = hosts.iter().map(|(name, host)| (name, host, open_question(host, name))).collect();
    for (name, host, (call, question)) in open {
        assert_eq!(question["params"]["message"], *name);
        let answer = json!({"action": "accept", "content": {"name": name}});
        host.write(json!({"id": question["id"], "result": answer}));
        assert_eq!(host.response(call)["result"]["structuredContent"]["result"], answer);
        assert_eq!(host.received("elicitation/create").len(), 1);
    }
}

#[test]
fn a_question_is_still_declined_while_two_other_callers_are_at_work() {
    let fixture = Fixture::plain();
    let (waiting, asking) = (connect(&fixture), connect(&fixture));
    open_question(&waiting, "first");
    let _working = fixture.hold_call("s", "working");
    let reply = asking.call("ask", json!({"method": "elicitation/create", "params": form("second")}));
    assert_eq!(reply["result"]["structuredContent"]["result"], json!({"action": "decline"}));
    assert_eq!(
        (waiting.received("elicitation/create").len(), asking.received("elicitation/create").len()),
        (1, 0)
    );
}

#[test]
fn a_call_whose_question_was_cancelled_may_have_asked_the_next_one() {
    let fixture = Fixture::plain();
    let (first, second) = (connect(&fixture), connect(&fixture));
    // The question has the same id as its call, since both sides count their requests from the start.
    emit(&first, &[question("$ID", "$ID")]);
    let id: i64 =
        first.wait_for_message("elicitation/create")["params"]["message"].as_str().unwrap().parse().unwrap();

    let cancellation =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
    emit(&second, &[cancellation, question("again", "for the first caller")]);
    let answer = wait_for("the answer", || {
        fixture.recorded("s", "got").into_iter().find(|line| line.contains("again"))
    });
    assert_contains(answer, r#"{"action":"decline"}"#);
    assert_eq!(second.received("elicitation/create"), Vec::<Value>::new());
    first.wait_for_message("notifications/cancelled");
}
