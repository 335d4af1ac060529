//! How `connect` keeps each host's rules in force, and what it says when one host's change affects another.

use crate::support::host_files::*;
use crate::support::*;

const CLAUDE_SETTINGS: &str = ".claude/settings.json";

/// Returns the entry of one scripted server, with these keys added.
fn server(mut keys: Value) -> Value {
    keys["command"] = json!(SCRIPTED_SERVER);
    keys["args"] = json!(["{}"]);
    keys
}

fn give(fixture: &Fixture, host: &HostFile, servers: Value) {
    fixture.write(host.path, json!({host.map: servers}).to_string());
}

fn deny_echo(fixture: &Fixture) {
    fixture.write(CLAUDE_SETTINGS, json!({"permissions": {"deny": ["mcp__gh__echo"]}}).to_string());
}

fn is_echo_denied(fixture: &Fixture, server: &str) -> bool {
    let host = Host::connect(fixture, None, ERAS[0], json!({}));
    let reply = host.call("call", json!({"server": server, "tool": "echo"}));
    reply["result"]["_meta"]["mcp-on-demand/code"] == "denied"
}

#[test]
fn a_later_rule_is_noticed_by_doctor_and_applied_under_the_recorded_name() {
    for command in [&["connect", "claude-code"][..], &["import", "--from", "claude-code"]] {
        let fixture = Fixture::new();
        fixture.configure(json!({"gh": {"command": SCRIPTED_SERVER, "args": ["{ }"]}}));
        give(&fixture, &CLAUDE_CODE, json!({"gh": server(json!({}))}));
        fixture.run(&["connect", "claude-code"]).ok();
        deny_echo(&fixture);
        assert_contains(fixture.run(&["doctor"]).stdout, "has rules for gh-claude-code");
        assert_contains(fixture.run(command).ok().stdout, "rules added to gh-claude-code");
        assert!(is_echo_denied(&fixture, "gh-claude-code"));
        assert!(!is_echo_denied(&fixture, "gh"));
        assert!(!fixture.run(&["doctor"]).stdout.contains("has rules"));
    }
}

#[test]
fn connecting_again_from_a_project_applies_its_rules_there() {
    let fixture = Fixture::new();
    fixture.write(OPENCODE.path, OPENCODE.sample());
    fixture.write("p/.git/HEAD", "");
    fixture.write("p/opencode.json", json!({"permission": {"one_echo": "deny"}}).to_string());
    fixture.run(&["connect", "opencode"]).ok();
    let project = fixture.path("p");
    fixture.run_with(&["connect", "opencode"], |command| command.current_dir(&project)).ok();
    assert_eq!(
        fixture.config()["one"]["inProjects"],
        json!({project.to_str().unwrap(): {"denyTools": ["echo"]}})
    );
}

#[test]
fn a_denied_tool_is_denied_in_every_copy_in_either_order() {
    let plain = json!({"gh": server(json!({}))});
    let staying = json!({"gh": server(json!({"headersHelper": "helper"}))});
    for (in_claude, in_cursor, copy) in [
        (json!({}), &plain, "gh"),
        (staying, &json!({"github": server(json!({}))}), "github"),
        (plain.clone(), &json!({"github": server(json!({}))}), "github"),
        (plain.clone(), &json!({"gh": server(json!({"env": {"DEBUG": "1"}}))}), "gh"),
    ] {
        for order in [&["claude-code", "cursor"][..], &["cursor", "claude-code"], &["claude-code,cursor"]] {
            let fixture = Fixture::new();
            give(&fixture, &CLAUDE_CODE, in_claude.clone());
            give(&fixture, &CURSOR, in_cursor.clone());
            deny_echo(&fixture);
            for hosts in order {
                let output = fixture.run(&["connect", hosts]).ok().stdout;
                assert!(!output.contains("mcp-on-demand remove"), "{output}");
            }
            assert!(is_echo_denied(&fixture, copy), "{order:?}");
            for (name, entry) in fixture.config().as_object().unwrap() {
                assert_eq!(entry["denyTools"], json!(["echo"]), "{name} after {order:?}");
            }
        }
    }
}

#[test]
fn two_entries_of_one_host_keep_their_own_rules() {
    let fixture = Fixture::new();
    give(&fixture, &CLAUDE_CODE, json!({"gh": server(json!({})), "scratch": server(json!({}))}));
    deny_echo(&fixture);
    for _ in 0..2 {
        fixture.run(&["connect", "claude-code"]).ok();
        assert!(is_echo_denied(&fixture, "gh"));
        assert!(!is_echo_denied(&fixture, "scratch"));
    }
}

#[test]
fn a_restriction_that_cannot_be_copied_is_named() {
    let fixture = Fixture::new();
    let project = fixture.root().to_str().unwrap();
    let restricted = json!({"gh": {"command": SCRIPTED_SERVER, "args": ["--readonly"]}});
    let claude =
        json!({"mcpServers": {"gh": server(json!({}))}, "projects": {project: {"mcpServers": restricted}}});
    fixture.write(CLAUDE_CODE.path, claude.to_string());
    let entry = json!({"type": "local", "command": [SCRIPTED_SERVER, "{}"]});
    let opencode = json!({"mcp": {"gh": entry}, "agent": {"plan": {"tools": {"gh_*": false}}}});
    fixture.write(OPENCODE.path, opencode.to_string());
    let output = fixture.run(&["connect", "opencode", "claude-code"]).ok().stdout;
    assert_contains(
        &output,
        "opencode reaches gh through the gateway, without what is not carried over: agent.plan",
    );
    assert_contains(&output, &format!("claude-code reaches gh through the gateway, even in {project}"));
}

#[test]
fn a_host_that_disables_a_server_is_warned_and_leaves_it_to_the_others() {
    let fixture = Fixture::new();
    give(&fixture, &GEMINI, json!({"db": server(json!({}))}));
    give(&fixture, &CURSOR, json!({"db": server(json!({"disabled": true}))}));
    fixture.write(CLAUDE_SETTINGS, json!({"deniedMcpServers": [{"serverName": "db"}]}).to_string());
    fixture.run(&["connect", "gemini"]).ok();
    let before = fixture.config();
    for host in ["cursor", "claude-code"] {
        let output = fixture.run(&["connect", host]).ok().stdout;
        assert_contains(&output, &format!("{host} reaches db through the gateway, although"));
        assert_contains(&output, &format!("connect {host} --servers"));
        assert!(!fixture.run(&["connect", host, "--servers", "other"]).ok().stdout.contains("reaches db"));
    }
    assert_eq!(fixture.config(), before);
    assert_eq!(CURSOR.names(&fixture), ["db", "mcp-on-demand"]);
}

#[test]
fn a_host_that_loses_a_tool_to_a_new_confirmation_is_named() {
    let fixture = Fixture::new();
    give(&fixture, &GEMINI, json!({"gh": server(json!({}))}));
    fixture.run(&["connect", "gemini"]).ok();
    give(&fixture, &CLAUDE_CODE, json!({"gh": server(json!({}))}));
    fixture.write(CLAUDE_SETTINGS, json!({"permissions": {"ask": ["mcp__gh__echo"]}}).to_string());
    assert_contains(fixture.run(&["connect", "claude-code"]).ok().stdout, "cannot ask for in gemini");
    assert_eq!(fixture.config()["gh"]["confirmTools"], json!(["echo"]));
    assert!(!fixture.run(&["connect", "claude-code"]).ok().stdout.contains("gemini"));
}

#[test]
fn new_globs_name_the_moved_servers_that_they_hide() {
    let fixture = Fixture::new();
    fixture.write(CURSOR.path, CURSOR.sample());
    let connect = |globs| fixture.run(&["connect", "cursor", "--servers", globs]).ok().stdout;
    assert!(!connect("one").contains("no longer reaches"));
    let output = connect("two");
    assert_contains(&output, "no longer reaches one,");
    assert_contains(&output, "two,one");
    assert!(!output.contains("matches no server"));
    assert_contains(connect("typo"), "matches no server");
}

#[test]
fn an_older_entry_that_keeps_the_name_is_named_with_the_way_to_drop_it() {
    let fixture = Fixture::new();
    let connect_with = |token: &str| {
        fixture.run(&["disconnect"]).ok();
        give(&fixture, &CURSOR, json!({"gh": server(json!({"env": {"TOKEN": token}}))}));
        fixture.run(&["connect", "cursor"]).ok().stdout
    };
    connect_with("first");
    assert_contains(connect_with("second"), "still offered. If it is out of date: mcp-on-demand remove gh");
    assert_contains(connect_with("third"), "mcp-on-demand remove NAME");
    fixture.run(&["remove", "gh"]).ok();
    connect_with("third");
    assert_eq!(fixture.config()["gh"]["env"]["TOKEN"], "third");
}
