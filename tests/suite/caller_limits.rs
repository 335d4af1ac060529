//! The tool limits of single callers, and what tells one caller from another.

use crate::support::*;

/// Returns the `[[callers]]` entry of a caller whose name is also their token.
fn entry(name: &str, keys: &str) -> String {
    let hash = token_hash(name);
    format!("[[callers]]\nname = '{name}'\ntoken_sha256 = '{hash}'\nrole = 'caller'\n{keys}\n")
}

fn tools(description: &str) -> Value {
    let read_only = json!({"readOnlyHint": true});
    json!([
        {"name": "info", "description": "Shows a gadget", "annotations": read_only},
        {"name": "echo", "description": description},
        {"name": "fail", "description": "Breaks a gadget", "annotations": read_only},
    ])
}

/// All callers share the session and the catalog of `s`, whose own policy denies `fail`.
fn team_with(callers: &str, on_tool_change: &str) -> Team {
    let fixture = Fixture::new();
    let catalog = fixture.write("s.tools", tools("Repeats a gadget").to_string());
    let keys = json!({"scope": "shared", "denyTools": ["fail"], "directTools": ["*"], "onToolChange": on_tool_change});
    fixture.configure(json!({"s": fixture.scripted("s", json!({"catalog": catalog}), keys)}));
    for (name, tool) in [("looking", "info"), ("repeating", "echo")] {
        let workflow = json!({"description": "Uses a gadget", "mcpName": "s", "toolCalls": [{"tool": tool}]});
        fixture.write_workflow(name, &workflow);
    }
    Team::in_fixture(fixture, callers)
}

fn create_token(team: &Team, args: &[&str]) -> String {
    team.member("admin").run(&[&["token", "create"], args].concat()).ok().stdout.trim().to_owned()
}

fn mcp(team: &Team, token: &str, path: &str, method: &str, params: Value) -> Value {
    team.send(token, path, &json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).1
}

/// Returns every reply that names tools to this caller.
fn listings(team: &Team, token: &str) -> Vec<String> {
    let actions = [
        json!({"action": "start", "mcpName": "s"}),
        json!({"action": "tools", "mcpName": "s"}),
        json!({"action": "search", "query": "gadget"}),
        json!({"action": "overview", "tools": true}),
        json!({"action": "describe", "mcpName": "s", "toolName": "zzz"}),
        json!({"action": "call", "mcpName": "s", "toolName": "zzz"}),
    ];
    let mut replies: Vec<_> =
        actions.into_iter().map(|action| team.post(token, action).to_string()).collect();
    replies
        .extend(["/mcp", "/mcp/s"].map(|path| mcp(team, token, path, "tools/list", json!({})).to_string()));
    let complete = ["--", "mcp-on-demand", "call", "s", ""];
    let member = team.member(token).set("MCP_ON_DEMAND_COMPLETE", "fish");
    replies.push(member.run(&complete).ok().stdout);
    replies
}

#[test]
fn a_limited_caller_is_shown_and_can_call_only_their_tools() {
    let callers =
        entry("reader", "read_only = true") + &entry("denied", "deny_tools = ['s:ec*', 'other:info']");
    let team = team_with(&callers, "notify");
    let allowed = create_token(&team, &["allowed", "--allow-tools", "s:info,s:fail,zzz"]);

    for token in ["reader", "denied", allowed.as_str()] {
        for reply in listings(&team, "first") {
            assert!(reply.contains("info") && reply.contains("echo"), "{reply}");
        }
        for reply in listings(&team, token) {
            let shows_more = ["echo", "\"fail\"", "repeating"].iter().any(|name| reply.contains(name));
            assert!(reply.contains("info") && !shows_more, "{token}: {reply}");
        }

        let steps = json!([{"tool": "info"}, {"tool": "echo"}]);
        for request in [
            json!({"action": "call", "mcpName": "s", "toolName": "echo", "confirm": true}),
            json!({"action": "call", "mcpName": "s", "toolName": "echo", "detach": true}),
            json!({"action": "batch", "mcpName": "s", "toolCalls": steps}),
        ] {
            assert_error(&team.post(token, request), "denied", "in your tool limits");
        }
        let through_gateway = json!({"name": "call", "arguments": {"server": "s", "tool": "echo"}});
        for (path, params) in [("/mcp", through_gateway), ("/mcp/s", json!({"name": "echo"}))] {
            assert_contains(mcp(&team, token, path, "tools/call", params).to_string(), "in your tool limits");
        }
        assert!(mcp(&team, token, "/mcp", "tools/call", json!({"name": "s__echo"}))["error"].is_object());
        assert_error(
            &team.post(token, json!({"action": "run", "name": "repeating"})),
            "unknown_tool",
            "looking",
        );
        assert_eq!(team.post(token, json!({"action": "run", "name": "looking"}))["success"], true);
        assert_error(&team.call(token, "s", "fail", json!({})), "denied", "The config of s forbids");
    }
    assert_eq!(team.fixture.recorded("s", "call echo").len(), 0);
    assert_eq!(team.call("first", "s", "echo", json!({}))["success"], true);
    assert_eq!(team.fixture.recorded("s", "call info").len(), 3);
}

#[test]
fn a_mistaken_limit_allows_nothing_more_and_a_notice_names_no_hidden_tool() {
    let callers =
        entry("slip", "deny_tools = ['s.echo', 'workflows:look*']") + &entry("reader", "readOnly = true");
    let team = team_with(&callers, "hold");
    assert_error(&team.call("slip", "s", "echo", json!({})), "bad_config", "probably means echo");
    assert_eq!(team.post("slip", json!({"action": "run", "name": "looking"}))["code"], "unknown_tool");

    team.fixture.write("s.tools", tools("Changed").to_string());
    team.member("admin").run(&["restart", "s"]).ok();
    let list = json!({"action": "tools", "mcpName": "s"});
    for _ in 0..2 {
        let reply = team.post("reader", list.clone()).to_string();
        assert!(reply.contains("held until") && !reply.contains("echo"), "{reply}");
    }
    assert_contains(team.post("first", list).to_string(), "held until approved: tool echo");

    for (field, value) in [
        ("readOnly", json!(true)),
        ("toolLimits", json!({"readonly": true})),
        ("toolLimits", json!({"denyTools": ["^a"]})),
    ] {
        let request = json!({"action": "token", "command": "create", "name": "ci", field: value});
        assert_eq!(team.post("admin", request)["code"], "bad_request", "{field}");
    }
    assert!(!team.fixture.home.join("tokens.json").exists());
    let fixture = Fixture::new();
    for (keys, cause) in [
        ("denied_tools = ['echo']", "write allow_tools, deny_tools or read_only"),
        ("raed_only = true", "raed_only"),
        ("allow_tools = ['!echo']", "is negated"),
    ] {
        fixture.write_state("settings.toml", entry("ci", keys));
        fixture.run(&["manager"]).fails(1, cause);
    }
}

#[test]
fn a_limited_token_is_listed_cannot_make_another_and_is_kept_from_older_releases() {
    let team = Team::with("");
    let admin = team.member("admin");
    let version = || {
        let content = std::fs::read(team.fixture.home.join("tokens.json")).unwrap();
        serde_json::from_slice::<Value>(&content).unwrap()["version"].clone()
    };
    let wide = create_token(&team, &["ci"]);
    assert_eq!(version(), 1);
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    let form =
        json!({"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": schema}});
    assert_eq!(team.call(&wide, "s", "ask", form.clone())["code"], "confirmation_required");
    admin.run(&["token", "revoke", "ci"]).ok();

    let limits = ["--servers", "s", "--read-only", "--deny-tools", "s:ask,wait"];
    let narrow = create_token(&team, &[&["ci", "--role", "admin"][..], &limits].concat());
    assert_eq!(version(), 2);
    let answer =
        json!({"action": "call", "mcpName": "s", "toolName": "ask", "args": form, "answers": ["name=x"]});
    assert_error(&team.post(&narrow, answer), "denied", "other tool limits");
    assert_eq!(admin.run(&["token", "list"]).ok().stdout, "ci (admin) s; read-only; deny s:ask,wait\n");
    let member = team.member(&narrow);
    assert_eq!(
        member.run(&["whoami"]).ok().stdout,
        "Name: ci\nRole: admin\nServers: s\nTool limits: read-only; deny s:ask,wait\nKnown by: a token that never expires\n"
    );
    let limits = json!({"allowTools": null, "denyTools": ["s:ask", "wait"], "readOnly": true});
    let whoami = member.run(&["whoami", "--json"]).ok().json();
    assert_eq!([&whoami["toolLimits"], &whoami["knownBy"]], [&limits, &json!("token")]);

    let deputy =
        admin.run(&["token", "create", "deputy", "--role", "admin", "--deny-tools", "gone:echo"]).ok();
    assert_contains(&deputy.stderr, "gone:echo names no configured server");
    assert_eq!(team.call("first", "s", "echo", json!({}))["success"], true);
    assert_eq!(team.post(deputy.stdout.trim(), json!({"action": "overview"}))["recent"], json!([]));
    let deputy = team.member(deputy.stdout.trim());
    for args in [&["token", "create", "wider"][..], &["review", "s"], &["doctor", "s"]] {
        deputy.run(args).fails(6, "while limited to some tools");
    }
    for name in ["ci", "deputy"] {
        admin.run(&["token", "revoke", name]).ok();
    }
    assert_eq!(version(), 1);
}

#[test]
fn a_reload_applies_new_limits_and_warns_of_a_shadowed_entry() {
    let team = team_with(&entry("ci", ""), "notify");
    assert_eq!(team.call("ci", "s", "echo", json!({}))["success"], true);
    let settings = team.fixture.read_state("settings.toml");
    let limited = entry("ci", "deny_tools = ['s:echo', 'gone:*']") + &entry("ci", "");
    team.fixture.write_state("settings.toml", settings.replace(&entry("ci", ""), &limited));

    let admin = team.member("admin");
    for command in [&["doctor", "s"][..], &["reload"]] {
        let output = admin.run(command).ok();
        let printed = output.stdout + &output.stderr;
        assert_contains(&printed, "entry 2 (token ci) never applies, because entry 1 (token ci)");
        assert_contains(&printed, "gone:* of the token ci names no configured server");
    }
    assert_error(&team.call("ci", "s", "echo", json!({})), "denied", "in your tool limits");
}

#[test]
fn a_workflow_that_was_denied_after_its_run_stopped_cannot_be_resumed() {
    let team = Team::with(&entry("ci", ""));
    let workflow = json!({"description": "Deploys", "mcpName": "s", "toolCalls": [{"tool": "reject"}, {"tool": "echo"}]});
    team.fixture.write_workflow("deploy", &workflow);
    let stopped = team.post("ci", json!({"action": "run", "name": "deploy", "runId": "stopped"}));
    assert_eq!(stopped["code"], "server_error", "{stopped}");

    let settings = team.fixture.read_state("settings.toml");
    let resume_with_denied = |pattern: &str| {
        let narrowed = entry("ci", &format!("deny_tools = ['{pattern}']"));
        team.fixture.write_state("settings.toml", settings.replace(&entry("ci", ""), &narrowed));
        team.member("admin").run(&["reload"]).ok();
        team.post("ci", json!({"action": "batch", "resume": "stopped", "unfinished": "skip"}))
    };
    assert_error(&resume_with_denied("workflows:deploy"), "denied", "resume the workflow deploy");
    assert!(team.fixture.recorded("s", "call echo").is_empty());
    assert_eq!(resume_with_denied("workflows:other")["success"], true);
}

#[test]
fn a_caller_who_has_lost_a_shared_server_cannot_continue_its_open_call() {
    let team = Team::with(&entry("ci", ""));
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    let form =
        json!({"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": schema}});
    assert_eq!(team.call("ci", "common", "ask", form.clone())["code"], "confirmation_required");
    let questions_for = |token: &str| team.post(token, json!({"action": "overview"}))["questions"].clone();
    assert_eq!(questions_for("admin")[0]["tool"], "ask");
    let deputy = create_token(&team, &["deputy", "--role", "admin", "--deny-tools", "ask"]);
    assert_eq!(questions_for(&deputy), json!([]));

    let settings = team.fixture.read_state("settings.toml");
    let answer_with_servers = |servers: &str| {
        let narrowed = entry("ci", &format!("servers = ['{servers}']"));
        team.fixture.write_state("settings.toml", settings.replace(&entry("ci", ""), &narrowed));
        assert_eq!(team.post("admin", json!({"action": "reload"}))["applied"], json!(["callers"]));
        let call = json!({"action": "call", "mcpName": "common", "toolName": "ask", "args": form, "answers": ["name=x"]});
        team.post("ci", call)
    };
    assert_error(&answer_with_servers("s"), "denied", "may not use common");
    assert_eq!(answer_with_servers("common")["success"], true);
    assert_eq!(team.fixture.recorded("common", "call ask").len(), 1);
}

#[test]
fn a_token_reaches_what_a_release_stored_under_its_name_unless_a_user_holds_that_name() {
    let fixture = Fixture::new();
    for (id, caller) in [("1", "first"), ("2", "second")] {
        let result = json!({"version": 1, "caller": caller, "server": "demo", "text": "kept"});
        fixture.write(&format!(".mcp-on-demand/results/{id}.result"), result.to_string());
    }
    fixture.write_state("caller-names.json", r#"{"version":1,"names":{"second":"user"}}"#);
    let team = Team::in_fixture(fixture, &entry("owner", ""));
    assert_eq!(team.member("first").run(&["result", "1"]).ok().stdout.trim(), "kept");
    assert_eq!(team.post("second", json!({"action": "result", "id": "2"}))["text"], Value::Null);

    for (token, caller) in [("first", "first"), ("second", "token:second"), ("owner", "token:owner")] {
        let whoami = team.post(token, json!({"action": "whoami"}));
        assert_eq!(
            [&whoami["name"], &whoami["caller"], &whoami["knownBy"]],
            [token, caller, "settings_token"]
        );
        assert_eq!(team.call(token, "demo", "echo", json!({"message": "hi"}))["success"], true);
        let line = format!(r#""caller":"{caller}","door":"api","action":"call""#);
        let audit = || std::fs::read_to_string(team.fixture.home.join("audit.jsonl")).unwrap_or_default();
        wait_until("the audit line", || {
            audit().lines().any(|it| it.contains(&line) && it.contains(r#""callerKind":"token""#))
        });
    }
    team.member("admin").run(&["stop", "demo", "--caller", "second"]).fails(1, "No active session");
    team.member("admin").run(&["stop", "demo", "--caller", "token:second"]).ok();
}
