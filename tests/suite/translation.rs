//! What another client's entry means there, it also means after `import` and `trust`.

use std::os::unix::fs::symlink;

use crate::support::web::{self, MockHttpServer};
use crate::support::*;

fn write_json(fixture: &Fixture, file: &str, content: Value) {
    fixture.write(file, content.to_string());
}

fn info_in(fixture: &Fixture, folder: &str, server: &str) -> Value {
    fixture.run_in(folder, &["call", server, "info"]).structured()
}

/// Imports a single file's servers, and returns their outcomes.
fn import_outcomes(fixture: &Fixture) -> Value {
    fixture.run(&["import", "--json"]).ok().json()["sources"][0]["servers"].clone()
}

fn server() -> Value {
    json!({"command": SCRIPTED_SERVER})
}

/// A client's files, which define the server `s`, and the keys that our entry gets besides `command`.
type RuleCase = (&'static [(&'static str, &'static str)], &'static str);

const PLAIN: &str = r#"{"mcpServers": {"s": {"command": "c"}}}"#;

const RULE_CASES: [RuleCase; 14] = [
    (
        &[
            (".claude.json", PLAIN),
            (
                ".claude/settings.json",
                "\u{feff}// mine\r\n{\"permissions\": {\"deny\": [\"mcp__s__a\", \"mcp__st__b\", \"Bash(rm *)\"], \
                 \"ask\": [\"mcp__s\"], \"allow\": [\"mcp__s__a\"],}}",
            ),
        ],
        r#"{"denyTools": ["a"], "confirmTools": ["*"]}"#,
    ),
    (
        &[(".claude.json", PLAIN), (".claude/settings.json", r#"{"permissions": {"deny": ["mcp__*"]}}"#)],
        r#"{"denyTools": ["*"]}"#,
    ),
    (
        &[
            (".claude.json", PLAIN),
            (".claude/settings.json", r#"{"deniedMcpServers": [{"serverName": "s"}]}"#),
        ],
        r#"{"disabled": true}"#,
    ),
    (
        &[(
            ".codex/config.toml",
            "[mcp_servers.s]\ncommand = 'c'\ndefault_tools_approval_mode = 'writes'\ntools.a.approval_mode = 'prompt'",
        )],
        r#"{"confirmWrites": true, "confirmTools": ["a"]}"#,
    ),
    (&[(".codex/config.toml", "[mcp_servers.s]\ncommand = 'c'\ntools.a.approval_mode = 'approve'")], "{}"),
    (
        &[
            (".cursor/mcp.json", PLAIN),
            (".cursor/cli-config.json", r#"{"permissions": {"deny": ["Mcp(*:a*)", "Mcp(t:b)"]}}"#),
        ],
        r#"{"denyTools": ["a*"]}"#,
    ),
    (
        &[
            (".config/Code/User/mcp.json", PLAIN),
            (
                ".config/Code/User/settings.json",
                r#"{"chat.tools.eligibleForAutoApproval": {"s/a": false, "t/b": false}}"#,
            ),
        ],
        r#"{"confirmTools": ["a"]}"#,
    ),
    (
        &[(
            ".gemini/settings.json",
            r#"{"mcpServers": {"s": {"command": "c"}}, "tools": {"exclude": ["mcp_s_a"], "confirmationRequired": ["b"]}}"#,
        )],
        r#"{"denyTools": ["a"], "confirmTools": ["b"]}"#,
    ),
    (
        &[
            (".gemini/settings.json", PLAIN),
            (
                ".gemini/policies/a.toml",
                "[[rule]]\ntoolName = ['mcp_s_a', 'glob']\ndecision = 'allow'\npriority = 9",
            ),
            (".gemini/policies/b.toml", "[[rule]]\nmcpName = 's'\ndecision = 'deny'\npriority = 1"),
        ],
        r#"{"allowTools": ["a"]}"#,
    ),
    (
        &[
            (".gemini/settings.json", PLAIN),
            (".gemini/mcp-server-enablement.json", r#"{"s": {"enabled": false}}"#),
        ],
        r#"{"disabled": true}"#,
    ),
    (
        &[(
            ".config/devin/config.json",
            r#"{"mcpServers": {"s": {"command": "c"}}, "permissions": {"deny": ["mcp__s__a"]}}"#,
        )],
        r#"{"denyTools": ["a"]}"#,
    ),
    (
        &[(
            ".config/zed/settings.json",
            r#"{"context_servers": {"s": {"command": "c"}}, "agent": {
                "tool_permissions": {"tools": {"mcp:s:a": {"default": "confirm"}, "mcp:s:b": {"default": "allow"}}},
                "profiles": {"write": {"context_servers": {"s": {"tools": {"b": false}}}}}}}"#,
        )],
        r#"{"confirmTools": ["a"], "denyTools": ["b"]}"#,
    ),
    (
        &[
            (".config/opencode/config.json", r#"{"mcp": {"s": {"command": "c"}}, "tools": {"s_*": false}}"#),
            (
                ".config/opencode/opencode.json",
                r#"{"permission": {"bash": "deny", "s_a": "allow", "s_b": "ask"}}"#,
            ),
        ],
        r#"{"allowTools": ["a", "b"], "confirmTools": ["b"]}"#,
    ),
    (
        &[(".config/opencode/opencode.json", r#"{"mcp": {"s": {"command": "c"}}, "permission": "ask"}"#)],
        r#"{"confirmTools": ["*"]}"#,
    ),
];

#[test]
fn each_clients_rules_become_restrictions_once() {
    for (files, keys) in RULE_CASES {
        let fixture = Fixture::new();
        for (file, content) in files {
            fixture.write(file, content);
        }
        let mut expected: Value = serde_json::from_str(keys).unwrap();
        expected["command"] = json!("c");
        for _ in 0..2 {
            let outcomes = import_outcomes(&fixture);
            assert_eq!(fixture.config(), json!({"s": expected}), "{files:?}");
            assert_eq!(
                (&outcomes[0]["ourName"], outcomes[0].get("staysInHost")),
                (&json!("s"), None),
                "{files:?}"
            );
        }
    }
}

#[test]
fn the_same_server_in_several_clients_gets_every_restriction_and_keeps_our_comments() {
    let fixture = Fixture::new().set("KEY", "k");
    let ours = format!(
        "{{\"s\": {{\n// why\n\"command\": {SCRIPTED_SERVER:?}, \"env\": {{\"KEY\": \"${{KEY}}\"}}\n}}}}"
    );
    fixture.write_state("mcp-configs.json", &ours);
    let codex = format!(
        "[mcp_servers.s]\ncommand = {SCRIPTED_SERVER:?}\nenv_vars = ['KEY']\ndisabled_tools = ['crash']"
    );
    fixture.write(".codex/config.toml", codex);
    let gemini = json!({"command": SCRIPTED_SERVER, "env": {"KEY": "$KEY"}});
    write_json(
        &fixture,
        ".gemini/settings.json",
        json!({"mcpServers": {"s": gemini}, "tools": {"confirmationRequired": ["echo"]}}),
    );

    fixture.run(&["import", "--dry-run"]).ok();
    assert_eq!(fixture.config_text(), ours);
    assert_contains(fixture.run(&["import"]).ok().stdout, "~ s is already there; merged into s: denyTools");
    fixture.run(&["call", "s", "crash"]).fails(6, "forbids crash");
    fixture.run(&["call", "s", "echo"]).fails(6, "add --confirm");
    assert_eq!(fixture.info("s")["env"]["KEY"], "k");
    let merged = fixture.config_text();
    assert_contains(&merged, "// why");
    assert_contains(fixture.run(&["import"]).ok().stdout, "Nothing to add.");
    assert_eq!(fixture.config_text(), merged);
}

#[test]
fn asking_about_writes_never_loosens_the_setting_that_denies_them() {
    for (setting, message) in [("allow", "add --confirm"), ("deny", "forbids")] {
        let fixture = Fixture::new().set("MCP_ON_DEMAND_MUTATING_TOOLS", setting);
        let mut entry = fixture.scripted_with_tools("s", &json!([{"name": "write"}]));
        entry["default_tools_approval_mode"] = json!("writes");
        fixture.configure(json!({"s": entry}));
        fixture.run(&["call", "s", "write"]).fails(6, message);
    }
}

#[test]
fn a_rule_file_that_cannot_be_read_stops_the_servers_that_it_may_restrict() {
    let fixture = Fixture::new();
    write_json(&fixture, ".claude.json", json!({"mcpServers": {"files": server()}}));
    write_json(&fixture, "p/.mcp.json", json!({"files": server(), "other": server()}));
    fixture.run_in("p", &["trust"]).ok();
    fixture.write(".claude/settings.json", r#"{"permissions": {"deny": ["mcp__files__echo""#);
    assert_contains(
        fixture.run(&["import"]).fails(1, "could not be read").stdout,
        "settings.json may restrict it",
    );
    assert!(!fixture.home.join("mcp-configs.json").exists());
    fixture.run_in("p", &["call", "files", "echo"]).fails(1, "settings.json may restrict it");
    fixture.run_in("p", &["call", "other", "echo"]).ok();
}

#[test]
fn rules_in_further_files_restrict_a_trusted_project_without_new_trust() {
    let fixture = Fixture::new();
    write_json(&fixture, "p/.mcp.json", json!({"s": server()}));
    fixture.run_in("p", &["trust"]).ok();
    let call = |tool| fixture.run_in("p", &["call", "s", tool]);
    call("echo").ok();
    write_json(&fixture, "p/.claude/settings.local.json", json!({"permissions": {"deny": ["mcp__s__echo"]}}));
    call("echo").fails(6, "settings.local.json");
    call("info").ok();
    write_json(&fixture, ".claude/settings.json", json!({"permissions": {"ask": ["mcp__s__*"]}}));
    call("info").fails(6, "add --confirm");
    let root = fixture.path("p").display().to_string();
    write_json(&fixture, ".claude.json", json!({"projects": {root: {"disabledMcpjsonServers": ["s"]}}}));
    call("info").fails(1, "is disabled in");
}

#[test]
fn claude_codes_servers_and_rules_for_one_project_stay_with_it() {
    let fixture = Fixture::new();
    write_json(
        &fixture,
        "a/.claude/settings.json",
        json!({"permissions": {"deny": ["mcp__everywhere__echo"]}}),
    );
    fixture.write("b/file", "");
    let [a, b] = ["a", "b"].map(|name| fixture.path(name).display().to_string());
    let projects = json!({&a: {"mcpServers": {"own": server()}}, b: {"disabledMcpServers": ["everywhere"]}});
    write_json(
        &fixture,
        ".claude.json",
        json!({"mcpServers": {"everywhere": server()}, "projects": projects}),
    );
    fixture.run_in("a", &["import"]).ok();

    let info = info_in(&fixture, "a/deep", "own");
    assert_eq!((&info["cwd"], &info["env"]["CLAUDE_PROJECT_DIR"]), (&json!(a), &json!(a)));
    fixture.run_in("c", &["call", "own", "echo"]).fails(1, "Unknown MCP: own");
    assert!(!fixture.run_in("c", &["servers"]).ok().stdout.contains("own"));

    let echo_in = |folder| fixture.run_in(folder, &["call", "everywhere", "echo"]);
    echo_in("c").ok();
    echo_in("a/deep").fails(6, "forbids echo");
    echo_in("b").fails(1, "is disabled in");
    echo_in("c").ok();

    fixture.run(&["add", "unrelated", "x"]).ok();
    assert_eq!(info_in(&fixture, "a", "own")["pid"], info["pid"]);
    assert_contains(fixture.run_in("a", &["import"]).ok().stdout, "Nothing to add.");
}

#[test]
fn a_mistake_in_the_keys_for_projects_refuses_the_server() {
    for (keys, message) in [
        (json!({"onlyIn": "relative"}), "onlyIn: expected the absolute path"),
        (json!({"inProjects": {"/p": {"denyTool": ["echo"]}}}), "denyTool has no effect there"),
        (json!({"inProjects": ["/p"]}), "inProjects: expected an object"),
    ] {
        Fixture::with_server(json!({}), keys).run(&["call", "s", "echo"]).fails(1, message);
    }
}

#[test]
fn an_entry_that_depends_on_the_workspace_gets_a_session_for_each_project() {
    let fixture = Fixture::new();
    let named = json!({"command": SCRIPTED_SERVER, "env": {"ROOT": "${workspaceFolder}"}});
    let relative = json!({"command": SCRIPTED_SERVER, "cwd": "./sub"});
    write_json(&fixture, ".cursor/mcp.json", json!({"mcpServers": {"named": named, "relative": relative}}));
    fixture.run(&["import"]).ok();
    for project in ["a", "b"] {
        fixture.write(&format!("{project}/.git"), "");
        let inside = format!("{project}/sub");
        assert_eq!(info_in(&fixture, &inside, "named")["env"]["ROOT"], json!(fixture.path(project)));
        assert_eq!(info_in(&fixture, project, "relative")["cwd"], json!(fixture.path(&inside)));
    }
}

#[test]
fn relative_paths_of_a_named_file_keep_their_base() {
    for (file, base) in [("p/.cursor/mcp.json", "p"), ("p/any.json", "p")] {
        let fixture = Fixture::new();
        fixture.write("p/sub/.env", "WHO=file\n");
        symlink(SCRIPTED_SERVER, fixture.path("p/sub/server")).unwrap();
        let paths = json!({"command": SCRIPTED_SERVER, "cwd": "sub", "envFile": "sub/.env"});
        write_json(
            &fixture,
            file,
            json!({"mcpServers": {"paths": paths, "program": {"command": "sub/server"}}}),
        );
        fixture.run(&["import", file]).ok();
        let info = fixture.info("paths");
        assert_eq!((&info["cwd"], &info["env"]["WHO"]), (&json!(fixture.path("p/sub")), &json!("file")));
        assert_eq!(fixture.info("program")["cwd"], json!(fixture.path(base)));
    }
}

#[test]
fn a_command_line_may_begin_with_a_path_and_a_path_may_have_spaces() {
    let fixture = Fixture::new();
    for link in ["my", "my server"] {
        symlink(SCRIPTED_SERVER, fixture.path(link)).unwrap();
    }
    let spaced = fixture.path("my server").display().to_string();
    for (command, args) in [
        (format!("{SCRIPTED_SERVER} {{}} 'a b'"), json!(["a b"])),
        (format!("\"{spaced}\" {{}} c"), json!(["c"])),
        ("~/my {} ${UNSET:-d}".to_owned(), json!(["d"])),
        (spaced.clone(), json!([])),
    ] {
        fixture.configure(json!({"s": {"command": command}}));
        assert_eq!(fixture.info("s")["args"], args, "{command}");
    }
}

#[test]
fn optional_variables_and_headers_may_be_unset() {
    let mock = MockHttpServer::start(web::modern);
    let fixture = Fixture::new().set("SET", "value");
    let codex = format!(
        "[mcp_servers.r]\nurl = '{}'\nenv_http_headers = {{ X-Set = 'SET', X-Unset = 'UNSET' }}",
        mock.url()
    );
    fixture.write(".codex/config.toml", codex);
    let gemini = json!({"command": SCRIPTED_SERVER, "env": {"A": "$SET", "B": "$UNSET"}});
    write_json(&fixture, "p/.gemini/settings.json", json!({"mcpServers": {"g": gemini}}));
    fixture.run(&["import"]).ok();
    fixture.run_in("p", &["trust"]).ok();

    fixture.run(&["call", "r", "echo"]).ok();
    let request = &mock.requests("tools/call")[0];
    assert_eq!(request.header("x-set"), "value");
    assert!(!request.headers.contains_key("x-unset"));
    let env = &info_in(&fixture, "p", "g")["env"];
    assert_eq!((&env["A"], &env["B"]), (&json!("value"), &json!("")));
}

#[test]
fn scopes_and_redirect_addresses_are_those_of_the_client() {
    let fixture = Fixture::new();
    fixture.write(
        ".codex/config.toml",
        "mcp_oauth_callback_port = 8123\n[mcp_servers.c]\nurl = 'https://c.invalid'\nscopes = ['read']\n\
         oauth = { client_id = 'id', callback_url = 'http://127.0.0.1/back' }",
    );
    let opencode = json!({"url": "https://o.invalid", "oauth": {"clientId": "id"}});
    write_json(&fixture, ".config/opencode/opencode.json", json!({"mcp": {"o": opencode}}));
    assert!(!fixture.run(&["import"]).ok().stdout.contains("not carried over"));
    let config = fixture.config();
    assert_eq!(
        config["c"]["oauth"],
        json!({"client_id": "id", "scopes": ["read"], "redirectUri": "http://127.0.0.1:8123/back"})
    );
    assert_eq!(config["o"]["oauth"]["redirectUri"], "http://127.0.0.1:19876/mcp/oauth/callback");
}

#[test]
fn import_and_trust_name_what_is_not_carried_over() {
    let fixture = Fixture::new();
    let servers = json!({"mcpServers": {
        "helper": {"url": "https://h.invalid", "headersHelper": "./print", "oauth": {"tokenParamName": "x"}},
        "prompt": {"command": "c", "args": ["${input:key}"]},
        "exception": {"command": "c", "default_tools_approval_mode": "prompt", "tools": {"a": {"approval_mode": "approve"}}},
        "harmless": {"command": "c", "alwaysAllow": ["a"], "autoApprove": []},
    }});
    write_json(&fixture, ".claude.json", servers.clone());
    write_json(&fixture, "p/.mcp.json", servers);
    let reports = [fixture.run(&["import", "--dry-run"]), fixture.run_in("p", &["trust", "--dry-run"])];
    for report in reports.map(|report| report.ok().stdout) {
        for keys in ["oauth.tokenParamName, headersHelper", "${input:key}", "tools", "alwaysAllow"] {
            assert_contains(&report, &format!("    not carried over: {keys}\n"));
        }
    }
    let outcomes = import_outcomes(&fixture);
    let stays: Vec<_> = outcomes.as_array().unwrap().iter().map(|it| it["staysInHost"].is_string()).collect();
    assert_eq!(stays, [true, true, true, false]);
}
