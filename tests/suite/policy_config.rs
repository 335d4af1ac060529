//! A mistake in a restriction never leaves a tool callable, and harms no other server.

use crate::support::*;

fn entry(fixture: &Fixture, name: &str, keys: Value) -> Value {
    fixture.scripted(name, json!({}), keys)
}

/// Configures the server `s` with `keys`, and `other` without any.
fn configure(fixture: &Fixture, keys: Value) {
    fixture.configure(json!({"s": entry(fixture, "s", keys), "other": entry(fixture, "other", json!({}))}));
}

/// Writes the config as text, in which `S` and `OTHER` stand for the keys that start those servers.
fn write_config(fixture: &Fixture, text: &str) {
    let launch_keys = |name| {
        let object = entry(fixture, name, json!({})).to_string();
        object[1..object.len() - 1].to_owned()
    };
    let text = text.replace("{OTHER", &format!("{{{}", launch_keys("other")));
    fixture.write_state("mcp-configs.json", text.replace("{S", &format!("{{{}", launch_keys("s"))));
}

/// Asserts that `echo` of `s` is refused with `code`, that the error has each of `parts`, and that the
/// tool has never run.
#[track_caller]
fn assert_refused(fixture: &Fixture, code: &str, parts: &[&str]) {
    let reply = fixture.call("s", "echo", json!({}));
    for part in parts {
        assert_error(&reply, code, part);
    }
    assert_eq!(fixture.recorded("s", "call echo"), [""; 0]);
}

#[track_caller]
fn assert_others_work(fixture: &Fixture) {
    fixture.run(&["call", "other", "echo"]).ok();
    fixture.run(&["call", "demo", "echo", "message=hi"]).ok();
}

#[track_caller]
fn assert_doctor_fails(fixture: &Fixture, part: &str) {
    let outcome = fixture.run(&["doctor", "s"]);
    assert_eq!(outcome.status, Some(1), "{outcome:?}");
    assert!(
        outcome.stdout.lines().any(|line| line.starts_with("FAIL") && line.contains(part)),
        "{outcome:?}"
    );
}

/// Entries that cannot be followed, each with the place and the fix that its refusal must name.
fn mistakes() -> Vec<(Value, &'static str)> {
    vec![
        (json!({"denyTools": "echo"}), "denyTools: expected a list of names"),
        (json!({"excludeTools": [["echo"]]}), "excludeTools: expected a list of names"),
        (json!({"mutatingTools": "Deny"}), r#"mutatingTools: expected "allow", "confirm" or "deny""#),
        (json!({"disabled": "true"}), "disabled: expected true or false"),
        (json!({"enabled": "false"}), "enabled: expected true or false"),
        (json!({"denyTools": ["echo"], "idleTimeout": "5 minuts"}), "idleTimeout"),
        (
            json!({"deny_tools": ["echo"]}),
            "deny_tools is not a key, so it would restrict nothing; write denyTools",
        ),
        (json!({"disabledTool": ["echo"]}), "write denyTools"),
        (json!({"allowedTools": ["info"]}), "write allowTools"),
        (json!({"ConfirmTools": ["echo"]}), "write confirmTools"),
        (json!({"disable": true}), "write disabled"),
        (json!({"env": {"denyTools": "echo"}}), "denyTools has no effect inside env"),
        (json!({"tools": {"deny": ["echo"]}}), "deny has no effect inside tools"),
        (json!({"denyTools": ["^echo$"]}), r#"denyTools: "^echo$" looks like a regular expression"#),
        (json!({"denyTools": ["fail,echo"]}), "write one string for each name"),
        (json!({"confirmTools": ["{fail,echo}"]}), "has braces"),
        (json!({"denyTools": ["echo "]}), "white space"),
        (json!({"allowTools": ["*", "!echo"]}), "is negated"),
    ]
}

#[test]
fn a_mistake_in_an_entry_refuses_its_calls_and_keeps_its_process() {
    let fixture = Fixture::new();
    configure(&fixture, json!({}));
    let pid = fixture.pid_of("s");
    for (keys, part) in mistakes() {
        configure(&fixture, keys);
        assert_refused(&fixture, "bad_config", &[part, "mcp-configs.json"]);
        assert_doctor_fails(&fixture, part);
    }
    assert_others_work(&fixture);
    configure(&fixture, json!({"denyTools": ["echo"]}));
    assert_refused(&fixture, "denied", &[r#""denyTools": "echo" in "#, "mcp-configs.json"]);
    assert_eq!(fixture.pid_of("s"), pid);
}

#[test]
fn an_entry_that_never_was_right_starts_nothing() {
    let fixture = Fixture::new();
    for (keys, part) in mistakes() {
        configure(&fixture, keys);
        assert_refused(&fixture, "bad_config", &[part, "mcp-configs.json"]);
    }
    assert_doctor_fails(&fixture, "is negated");
    assert_others_work(&fixture);
    assert_eq!(fixture.recorded("s", "start"), [""; 0]);
    fixture.run(&["add", "new", r#"{"command": "x", "denyTool": ["a"]}"#]).fails(2, "write denyTools");
}

#[test]
fn a_syntax_error_refuses_the_servers_that_the_edit_may_concern() {
    const GOOD: &str = "{\n\"other\": {OTHER},\n\"s\": {S}\n}";
    let fixture = Fixture::new();
    write_config(&fixture, GOOD);
    let pids = ["s", "other"].map(|name| fixture.pid_of(name));

    write_config(&fixture, &GOOD.replace("{S}", "{S\n\"denyTools\": [\"echo\"]}"));
    assert_refused(&fixture, "bad_config", &["mcp-configs.json", "at line ", "a comma"]);
    assert_doctor_fails(&fixture, "a comma");
    assert_others_work(&fixture);

    write_config(&fixture, &GOOD.replace("{S}", "{S}\n\"new\": {\"command\": \"x\"}"));
    assert_eq!(["s", "other"].map(|name| fixture.pid_of(name)), pids);
    assert_error(&fixture.call("new", "echo", json!({})), "bad_config", "a comma");

    for (text, part) in [
        (&*GOOD.replace("{S}", "{S}, \"denyTools\": [\"echo\"]}"), "one } too many"),
        (&GOOD.replace("{S}", "{S}, \"denyTools\": [\"echo\"]"), "denyTools has no effect outside"),
        ("", "missing or empty"),
    ] {
        write_config(&fixture, text);
        assert_refused(&fixture, "bad_config", &[part]);
        assert_error(&fixture.call("other", "echo", json!({})), "bad_config", part);
        fixture.run(&["call", "demo", "echo", "message=hi"]).ok();
    }
    write_config(&fixture, GOOD);
    assert_eq!(["s", "other"].map(|name| fixture.pid_of(name)), pids);
}

#[test]
fn the_demo_runs_beside_a_file_that_never_parsed() {
    let fixture = Fixture::new();
    write_config(&fixture, r#"{"s": {S}"#);
    fixture.run(&["call", "demo", "echo", "message=hi"]).ok();
    assert_refused(&fixture, "bad_config", &["a } is missing"]);
}

#[test]
fn a_rule_that_just_misses_a_tool_refuses_that_tool_alone() {
    let fixture = Fixture::new();
    for key in ["denyTools", "confirmTools"] {
        for pattern in ["ecoh", "Echo", "ECH*", "ech.*", "mcp__s__echo", "s.echo", "s:ec*", "fail echo"] {
            configure(&fixture, json!({key: [pattern]}));
            let rule = format!(r#""{key}": "{pattern}" in "#);
            assert_refused(&fixture, "bad_config", &[&rule, "mcp-configs.json", r#"write "echo""#]);
            fixture.pid_of("s");
        }
        assert_doctor_fails(&fixture, "probably means echo");
    }
    assert_eq!(fixture.recorded("s", "start").len(), 1);
}

#[test]
fn a_rule_for_a_tool_that_the_server_lacks_is_harmless() {
    let fixture = Fixture::with_server(
        json!({}),
        json!({"denyTools": ["drop_table", "admin.*", "Send Mail"], "confirmTools": ["push_*"], "alwaysAllow": ["echo"]}),
    );
    fixture.run(&["call", "s", "echo"]).ok();
    fixture.run(&["doctor", "s"]).ok();
}

#[test]
fn the_strictest_of_two_statements_wins_and_doctor_mentions_it() {
    let fixture = Fixture::new();
    for (text, rule, warning) in [
        (r#"{"s": {S, "denyTools": ["echo"], "denyTools": []}}"#, "denyTools", "is repeated"),
        (r#"{"s": {S, "allowTools": ["info"], "allowTools": ["*"]}}"#, "allowTools", "is repeated"),
        (r#"{"s": {S, "denyTools": ["fail"], "excludeTools": ["echo"]}}"#, "excludeTools", "two spellings"),
        (r#"{"s": {S, "allowTools": ["*"], "enabled_tools": ["info"]}}"#, "enabled_tools", "two spellings"),
        (r#"{"s": {S, "denyTools": ["echo"]}, "s": {S}}"#, "denyTools", "more than once"),
        (
            r#"{"servers": {"s": {S, "denyTools": ["echo"]}}, "mcpServers": {"s": {S}}}"#,
            "denyTools",
            "more than once",
        ),
        (r#"{"s": {S, "mutatingTools": "deny", "mutatingTools": "allow"}}"#, "mutatingTools", "is repeated"),
    ] {
        write_config(&fixture, text);
        assert_refused(&fixture, "denied", &[rule]);
        assert_contains(fixture.run(&["doctor", "s"]).stdout, warning);
    }
    write_config(&fixture, r#"{"s": {S, "disabled": true, "disabled": false}}"#);
    assert_refused(&fixture, "bad_config", &["it is disabled"]);
}

#[test]
fn each_file_of_a_project_restricts_the_server_even_when_it_breaks() {
    let fixture = Fixture::new();
    let config = |keys| json!({"mcpServers": {"s": entry(&fixture, "s", keys)}}).to_string();
    let run = |args: &[&str]| fixture.run_in("project", args);
    let restricted = config(json!({"disabledTools": ["echo"]}));
    fixture.write("project/.mcp.json", config(json!({})));
    fixture.write("project/.cursor/mcp.json", &restricted);
    run(&["trust"]).ok();
    run(&["call", "s", "echo"]).fails(6, ".cursor/mcp.json");
    run(&["call", "s", "info"]).ok();

    fixture.write("project/.cursor/mcp.json", restricted + "}");
    run(&["call", "s", "echo"]).fails(1, ".cursor/mcp.json may restrict it");
    assert_eq!(fixture.recorded("s", "call echo"), [""; 0]);
}

#[test]
fn a_mistake_in_the_policy_setting_refuses_calls_until_it_is_fixed() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    for (settings, part) in [
        ("mutating_tool = 'deny'", "write mutating_tools"),
        ("mutating_tools = 'denied'", r#"expected "allow", "confirm" or "deny""#),
        ("mutating_tools = deny", "line 1 column"),
        ("[restart]\nattempts = 3\nmutating_tools = 'deny'", "above the first table"),
        ("deny_tools = ['echo']", "put denyTools in the entry"),
    ] {
        fixture.write_state("settings.toml", settings);
        assert_refused(&fixture, "bad_config", &[part, "settings.toml"]);
        assert_doctor_fails(&fixture, part);
        fixture.run(&["call", "demo", "echo", "message=hi"]).ok();
    }
    // An empty file may be one that an editor is still saving.
    for settings in ["mutating_tools = 'deny'\nmutatingTools = 'allow'", ""] {
        fixture.write_state("settings.toml", settings);
        assert_refused(&fixture, "denied", &[r#"mutating_tools = "deny" in "#]);
    }
    fixture.write_state("settings.toml", "mutating_tools = 'allow'");
    assert_eq!(fixture.pid_of("s"), pid);
}

#[test]
fn a_misspelt_restricting_variable_stops_the_daemon_from_starting() {
    let fixture = Fixture::plain();
    for (name, fix) in [
        ("MCP_ON_DEMAND_MUTATING_TOOL", "write MCP_ON_DEMAND_MUTATING_TOOLS"),
        ("MCP_ONDEMAND_MUTATING_TOOLS", "write MCP_ON_DEMAND_MUTATING_TOOLS"),
        ("MCP_ON_DEMAND_RUNAS", "write MCP_ON_DEMAND_RUN_AS"),
    ] {
        fixture.run_with(&["call", "s", "echo"], |command| command.env(name, "deny")).fails(1, fix);
        assert_contains(fixture.run_with(&["doctor"], |command| command.env(name, "deny")).stdout, fix);
    }
    assert_eq!(fixture.session_file(), None);
    fixture
        .run_with(&["call", "s", "echo"], |command| command.env("MCP_ON_DEMAND_SERVICE_HOST", "unrelated"))
        .ok();
}

#[cfg(unix)]
#[test]
fn a_new_settings_file_that_cannot_be_looked_up_refuses_calls() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    let settings = fixture.home.join("settings.toml");
    std::os::unix::fs::symlink(&settings, &settings).unwrap();
    let call = json!({"action": "call", "mcpName": "s", "toolName": "echo"});
    assert_error(&fixture.post(call), "bad_config", "settings.toml");
    std::fs::remove_file(&settings).unwrap();
    assert_eq!(fixture.pid_of("s"), pid);
}

#[test]
fn a_variable_cannot_loosen_the_policy_of_the_settings_file() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_MUTATING_TOOLS", "allow");
    fixture.write_state("settings.toml", "mutating_tools = 'deny'");
    assert_refused(&fixture, "denied", &["settings.toml"]);
}
