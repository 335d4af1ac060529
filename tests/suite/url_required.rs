//! The error -32042, with which a server refuses a call until its user has visited a web page.

use crate::support::*;
use crate::tasks::task_fixture;

const PAGE: &str = "https://example.invalid/";

fn counts(fixture: &Fixture) -> [usize; 2] {
    ["refused needs_url", "call needs_url"].map(|line| fixture.recorded("s", line).len())
}

#[test]
fn the_call_is_sent_again_once_for_each_acceptance() {
    for era in ERAS {
        let fixture = task_fixture(era, json!({}));
        let call = ["call", "s", "needs_url", "refusals:=2", "--text"];
        let accept = ["--answer", "accept"];
        fixture.run(&call).fails(6, PAGE);
        assert_eq!(counts(&fixture), [1, 0]);
        fixture.run(&[&call[..], &accept].concat()).fails(6, PAGE);
        assert_eq!(counts(&fixture), [2, 0]);
        assert_eq!(fixture.run(&[&call[..], &accept, &accept].concat()).ok().stdout, "connected\n");
        assert_eq!(counts(&fixture), [2, 1]);
    }
}

#[test]
fn a_declined_page_leaves_the_call_refused() {
    let fixture = task_fixture(ERAS[0], json!({}));
    let reply = fixture
        .post(json!({"action": "call", "mcpName": "s", "toolName": "needs_url", "answers": ["decline"]}));
    assert_error(&reply, "server_error", "-32042");
    assert_eq!((&reply["delivery"], counts(&fixture)), (&Value::Null, [1, 0]));
}

#[test]
fn a_host_that_can_open_pages_is_asked() {
    for era in ERAS {
        for (server, tool, arguments) in
            [(None, "call", json!({"server": "s", "tool": "needs_url"})), (Some("s"), "needs_url", json!({}))]
        {
            let fixture = task_fixture(ERAS[0], json!({}));
            let host = Host::connect(&fixture, server, era, json!({"elicitation": {"url": {}}}));
            let (question, reply) = host.call_answering(tool, arguments, json!({"action": "accept"}));
            assert_eq!(
                (&question["params"]["mode"], &question["params"]["url"]),
                (&json!("url"), &json!(PAGE))
            );
            assert_contains(text_of(&reply), "connected");
            assert_eq!(counts(&fixture), [1, 1]);
        }
    }
}

#[test]
fn a_pass_through_host_that_cannot_be_asked_gets_the_servers_error() {
    let fixture = task_fixture(ERAS[0], json!({}));
    let error = &Host::connect(&fixture, Some("s"), ERAS[0], json!({})).call("needs_url", json!({}))["error"];
    assert_eq!((&error["code"], &error["data"]["elicitations"][0]["url"]), (&json!(-32042), &json!(PAGE)));
}
