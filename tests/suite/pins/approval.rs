//! What counts as a change, what `review` shows, and what `approve` accepts.

use std::fs::File;
use std::io::Read;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::*;

/// Runs a command that prints little with a terminal as its stdout, and returns what the terminal shows.
fn on_terminal(fixture: &Fixture, args: &[&str]) -> String {
    let controller = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&controller).and_then(|()| unlockpt(&controller)).unwrap();
    let device =
        File::options().write(true).open(ptsname(&controller, []).unwrap().to_str().unwrap()).unwrap();
    assert!(fixture.command(args).stdout(device).status().unwrap().success());
    let mut shown = Vec::new();
    // Reading ends with an error once the device is closed.
    let _ = File::from(controller).read_to_end(&mut shown);
    String::from_utf8(shown).unwrap()
}

#[test]
fn only_a_review_that_showed_the_text_can_be_approved() {
    let server = ChangingServer::local(hold());
    server.restart_with(&with_description(POISON));
    let captured = server.run(&["review", "s"]).ok().stdout;
    assert_contains(&captured, "changed: tool echo");
    assert_clean(captured);
    server.run(&["approve", "s"]).fails(2, "has not been reviewed");
    server.assert_held("echo");

    assert_contains(
        on_terminal(&server.fixture, &["review", "s"]),
        &format!("+   \"description\": \"{POISON}\""),
    );
    server.run(&["approve", "s"]).ok();
    server.run(&["call", "s", "echo"]).ok();
    assert_eq!(audited(&server.fixture, "change", 1), ["tool change, echo, held"]);
}

#[test]
fn approval_covers_the_named_tools_as_they_were_reviewed() {
    let server = ChangingServer::remote(hold());
    let mut reviewed = with_description("Second.");
    reviewed[2]["title"] = json!("Typed");
    server.restart_with(&reviewed);
    server.run(&["review", "--show-held"]).ok();
    server.run(&["approve", "s", "typed", "ehco"]).fails(2, "no change of tool ehco");
    server.assert_held("typed");
    assert_eq!(server.run(&["approve", "s", "typed", "--json"]).ok().json()["pending"], json!(["tool echo"]));
    server.run(&["call", "s", "typed"]).ok();
    server.assert_held("echo");

    server.restart_with(&with_description(POISON));
    assert_contains(server.run(&["approve", "s"]).ok().stdout, "Changed again since the review");
    server.assert_held("echo");
    assert_eq!(server.restart_with(&reviewed), "");
    server.run(&["call", "s", "echo"]).ok();
}

#[test]
fn a_gauge_counts_held_tools_until_they_are_approved_or_their_server_is_removed() {
    let server = ChangingServer::local(hold());
    let held = || server.fixture.metric("held_definitions", &[("server", "s")]);
    assert_eq!(held(), Some(0.0));
    server.restart_with(&with_description("Second."));
    assert_eq!(held(), Some(1.0));
    server.run(&["shutdown"]).ok();
    server.run(&["start"]).ok();
    assert_eq!(held(), Some(1.0));
    server.review_and_approve();
    assert_eq!(held(), Some(0.0));
    server.restart_with(&with_description("Third."));
    assert_eq!(held(), Some(1.0));
    server.run(&["remove", "s"]).ok();
    assert_eq!(held(), None);
}

#[test]
fn a_pin_outlasts_its_tool_and_ignores_layout() {
    let server = ChangingServer::local(hold());
    let mut reordered = first_tools();
    reordered.as_array_mut().unwrap().reverse();
    let reversed = reordered[0].as_object().unwrap().clone().into_iter().rev();
    reordered[0] = Value::Object(reversed.collect());
    assert_eq!(server.restart_with(&reordered), "");

    assert_eq!(server.restart_with(&json!([first_tools()[1]])), "");
    assert_contains(server.restart_with(&with_description(POISON)), "held until approved: tool echo.");
    server.assert_held("echo");

    server.offer(&first_tools(), FIRST_INSTRUCTIONS);
    server.run(&["call", "s", "echo"]).ok();
    assert_eq!(server.run(&["review"]).ok().stdout, "No changes to review\n");
}

#[test]
fn invisible_characters_are_named_and_shown_even_when_first_seen() {
    let fixture = Fixture::with_tools(with_description("Safe\u{200B}\u{E0041}."));
    fixture.run(&["tools", "s"]).ok();
    assert_contains(fixture.run(&["doctor", "s"]).ok().stdout, "(U+200B, U+E0041) are in: tool echo.");
    assert_contains(fixture.run(&["review"]).ok().stdout, "Safe<U+200B><U+E0041>.");

    fixture.write("s.tools", with_description("Safe\u{202E}.").to_string());
    assert_contains(fixture.run(&["review", "s"]).ok().stdout, "+   \"description\": \"Safe<U+202E>.\"");
    assert_contains(fixture.run(&["doctor", "s"]).ok().stdout, "U+202E");
}

#[test]
fn the_key_holds_from_the_next_call_and_fails_closed() {
    let mut server = ChangingServer::local(json!({}));
    let changed = with_description(POISON);
    server.restart_with(&changed);
    let mut with_keys = |keys| {
        server.keys = keys;
        server.offer(&changed, FIRST_INSTRUCTIONS);
        server.fixture.call("s", "echo", json!({}))
    };
    assert_error(&with_keys(hold()), "denied", "is not approved");
    for keys in [
        json!({"onToolChange": "Hold"}),
        json!({"onToolChange": true}),
        json!({"onToolsChanged": "hold"}),
        json!({"on_tool_change": "hold"}),
        json!({"onChange": "hold"}),
        json!({"policy": {"onToolChange": "hold"}}),
    ] {
        assert_error(&with_keys(keys), "bad_config", "onToolChange");
    }
    assert_eq!(with_keys(json!({"onToolChange": "notify"}))["success"], true);
    assert_eq!(server.calls(), 1);
}

#[test]
fn callers_share_the_pins_and_only_an_admin_approves() {
    let fixture = Fixture::new();
    let catalog = fixture.write("s.tools", first_tools().to_string());
    fixture.configure(json!({"s": fixture.scripted("s", json!({"catalog": catalog}), hold())}));
    let team = Team::in_fixture(fixture, "");
    let (first_pid, echo) = (team.pid("first", "s"), |caller| team.call(caller, "s", "echo", json!({})));

    team.fixture.write("s.tools", with_description(POISON).to_string());
    assert_error(&echo("second"), "denied", "is not approved");
    let with_instance = json!({"action": "call", "mcpName": "s", "toolName": "echo", "instance": "new"});
    assert_error(&team.post("second", with_instance), "denied", "is not approved");
    let (review, approve) =
        (json!({"action": "review", "showHeld": true}), json!({"action": "approve", "mcpName": "s"}));
    for request in [&review, &approve] {
        assert_error(&team.post("second", request.clone()), "denied", "review or approve");
    }

    assert_contains(team.post("admin", review)["servers"][0]["changes"][0]["diff"].to_string(), POISON);
    assert_eq!(team.post("admin", approve)["approved"], json!(["tool echo"]));
    assert_eq!(echo("second")["success"], true);
    assert_eq!(team.pid("first", "s"), first_pid);
    assert_eq!(echo("first")["success"], true, "the first caller keeps the version that they are listed");
}
