//! Who may do what on a shared daemon, at each door.

use crate::support::*;

/// Each may do all that those before it may. A stranger may do nothing.
const RANKS: [&str; 4] = ["stranger", "viewer", "first", "admin"];

fn may(who: &str, least: &str) -> bool {
    let rank = |name| RANKS.iter().position(|it| *it == name).unwrap();
    rank(who) >= rank(least)
}

fn refusal(who: &str, least: &str) -> Option<&'static str> {
    (!may(who, least)).then_some(if who == "stranger" { "auth_required" } else { "denied" })
}

fn with_workflow() -> Team {
    let team = Team::with("");
    let workflow = json!({"description": "d", "mcpName": "s", "toolCalls": [{"tool": "echo"}]});
    team.sandbox.write(".mcp-on-demand/workflows/w.json", workflow.to_string());
    team
}

#[test]
fn each_action_needs_its_role_through_the_api_and_the_cli() {
    let team = with_workflow();
    let on = |action, server| json!({"action": action, "mcpName": server});
    let bare = |action| json!({"action": action});
    let steps = r#"[{"tool":"echo"}]"#;
    #[rustfmt::skip]
    let matrix: [(&str, &[&str], Value); 28] = [
        ("viewer", &["servers"], bare("servers")),
        ("viewer", &["list"], bare("list")),
        ("viewer", &["ui"], bare("overview")),
        ("viewer", &["run"], bare("run")),
        ("viewer", &["tools", "s"], on("tools", "s")),
        ("viewer", &["describe", "s", "echo"], json!({"action": "describe", "mcpName": "s", "toolName": "echo"})),
        ("viewer", &["search", "echo"], json!({"action": "search", "query": "echo"})),
        ("first", &["start", "s"], on("start", "s")),
        ("first", &["call", "s", "echo"], json!({"action": "call", "mcpName": "s", "toolName": "echo"})),
        ("first", &["call", "common", "echo", "--detach"], json!({"action": "call", "mcpName": "common", "toolName": "echo", "detach": true})),
        ("first", &["batch", "s", steps], json!({"action": "batch", "mcpName": "s", "toolCalls": [{"tool": "echo"}]})),
        ("first", &["run", "w"], json!({"action": "run", "name": "w"})),
        ("first", &["job", "list"], json!({"action": "job", "command": "list"})),
        ("first", &["result", "1"], json!({"action": "result", "id": "1"})),
        ("first", &["resources", "s"], on("resources", "s")),
        ("first", &["prompts", "s"], on("prompts", "s")),
        ("first", &["read", "s", "note://none"], json!({"action": "read", "mcpName": "s", "uri": "note://none"})),
        ("first", &["logs", "s"], on("logs", "s")),
        ("first", &["restart", "s"], on("restart", "s")),
        ("first", &["stop", "s"], on("stop", "s")),
        ("first", &["restart", "s", "--caller", "first"], json!({"action": "restart", "mcpName": "s", "caller": "first"})),
        ("admin", &["restart", "common"], on("restart", "common")),
        ("admin", &["logs", "common"], on("logs", "common")),
        ("admin", &["stop", "common"], on("stop", "common")),
        ("admin", &["stop", "s", "--caller", "second"], json!({"action": "stop", "mcpName": "s", "caller": "second"})),
        ("admin", &["logs"], bare("logs")),
        ("admin", &["doctor", "s"], on("doctor", "s")),
        ("admin", &["token", "list"], json!({"action": "token", "command": "list"})),
    ];
    for who in RANKS {
        let member = team.member(who).set("BROWSER", "true");
        for (least, args, request) in &matrix {
            let (expected, (status, reply)) = (refusal(who, least), team.send(who, "/", request));
            let code = reply["code"]
                .as_str()
                .filter(|code| ["denied", "auth_required", "bad_request"].contains(code));
            assert_eq!((code, status == 401), (expected, who == "stranger"), "{who}: {request}: {reply}");
            let outcome = member.run(args);
            assert_eq!(outcome.status == Some(6), expected.is_some(), "{who}: {args:?}: {outcome:?}");
        }
        if who == "viewer" {
            assert_eq!(
                team.sandbox.recorded("s", "call").len() + team.sandbox.recorded("common", "call").len(),
                0
            );
        }
        let daemon = team.sandbox.daemon_pid();
        match member.run(&["shutdown"]).status {
            Some(0) if who == "admin" => os::wait_for_end(&[daemon]),
            status => assert_eq!((status, may(who, "admin")), (Some(6), false)),
        }
    }
}

#[test]
fn each_request_needs_its_role_at_the_gateway_and_the_pass_through() {
    let team = with_workflow();
    let tool = |name, arguments| ("tools/call", json!({"name": name, "arguments": arguments}));
    let matrix = [
        ("viewer", None, ("tools/list", json!({}))),
        ("viewer", None, tool("search", json!({"query": "echo"}))),
        ("viewer", None, tool("describe", json!({"server": "s"}))),
        ("first", None, tool("call", json!({"server": "s", "tool": "echo"}))),
        ("first", None, tool("call", json!({"server": "workflows", "tool": "w"}))),
        ("first", None, tool("result", json!({"id": "1"}))),
        ("first", None, tool("job", json!({"id": "1"}))),
        ("viewer", Some("s"), ("tools/list", json!({}))),
        ("first", Some("s"), tool("echo", json!({}))),
        ("first", Some("s"), ("resources/read", json!({"uri": "note://none"}))),
        ("first", Some("s"), ("resources/subscribe", json!({"uri": "note://none"}))),
        ("first", Some("s"), ("prompts/get", json!({"name": "review", "arguments": {"code": "x"}}))),
        ("first", Some("s"), ("logging/setLevel", json!({"level": "debug"}))),
    ];
    let code = |reply: Value| {
        let places = [
            &reply["code"],
            &reply["error"]["data"]["code"],
            &reply["result"]["_meta"]["mcp-on-demand/code"],
        ];
        ["denied", "auth_required"].into_iter().find(|code| places.iter().any(|place| *place == code))
    };
    for who in RANKS {
        let member = team.member(who);
        for (least, server, (method, params)) in &matrix {
            let path = server.map_or("/mcp".to_owned(), |name| format!("/mcp/{name}"));
            let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
            assert_eq!(code(team.send(who, &path, &request).1), refusal(who, least), "{who}: {request}");
            let host = Host::connect(&member, *server, ERAS[0], json!({}));
            assert_eq!(code(host.request(method, params.clone())), refusal(who, least), "{who}: {request}");
        }
        assert_eq!(team.sandbox.recorded("s", "call").is_empty(), !may(who, "first"));
    }
}

#[test]
fn a_caller_neither_sees_nor_reaches_servers_outside_their_grant() {
    let team = with_workflow();
    team.pid("first", "common");
    let limited = team.member("limited");
    limited.run(&["call", "demo", "echo", "message=hi"]).ok();
    let across = r#"[{"mcpName":"common","tool":"echo"}]"#;
    for args in [&["call", "common", "echo"][..], &["tools", "s"], &["batch", "demo", across], &["logs", "s"]]
    {
        limited.run(args).fails(6, "may not use");
    }
    limited.run(&["run", "w"]).fails(1, "There is no workflow w");
    let token = team
        .member("admin")
        .run(&["token", "create", "deputy", "--role", "admin", "--servers", "demo"])
        .ok()
        .stdout;
    team.member(token.trim())
        .run(&["token", "create", "unlimited"])
        .fails(6, "while limited to some servers");
    assert_has(
        Host::connect(&limited, Some("common"), ERAS[0], json!({})).greeting.to_string(),
        "may not use",
    );
    for action in ["servers", "list", "status", "overview", "search"] {
        let reply = team.post("limited", json!({"action": action, "query": "echo"}));
        assert!(reply["success"] == true && !reply.to_string().contains("common"), "{reply}");
    }
    assert_eq!(team.sandbox.recorded("s", "start").len(), 0);
}

#[test]
fn a_shared_daemon_has_no_owner_and_starts_only_if_it_is_safe_or_waived() {
    let team = Team::with("");
    assert_eq!(team.sandbox.post_raw(&[], r#"{"action":"list"}"#).0, 401);
    team.sandbox.run(&["list"]).fails(6, "does not know you");
    assert!(!team.sandbox.home.join("token").exists());

    let sandbox = Sandbox::new();
    for (settings, cause) in [
        ("shared = true", "allow_writable_config"),
        ("shared = true\nallow_writable_config = true", "Set run_as to another user"),
        ("shared = true\nallow_writable_config = true\nrun_as = 'no-such-user'", "no such user"),
        ("shared = true\ntrust_loopback = true", "a shared daemon has none"),
        ("host = '0.0.0.0'", "needs tls_cert and tls_key"),
        ("[[callers]]\nuser = 'nobody'\nrole = 'owner'", "Bad setting"),
        ("[[callers]]\nname = 'x'\nrole = 'admin'", "a name and a token_sha256"),
    ] {
        sandbox.write_state("settings.toml", settings);
        sandbox.run(&["manager"]).fails(1, cause);
    }
}

#[test]
fn tokens_are_stored_hashed_and_end_by_time_or_revocation() {
    let team = Team::with("");
    let admin = team.member("admin");
    let create =
        |args: &[&str]| admin.run(&[&["token", "create"], args].concat()).ok().stdout.trim().to_owned();
    let status = |token: &str| team.send(token, "/", &json!({"action": "list"})).0;
    admin.run(&["token", "create", "brief", "--expires", "30"]).fails(2, "as in 30d");
    let (lasting, brief) = (create(&["ci", "--servers", "demo"]), create(&["brief", "--expires", "100ms"]));
    assert!(!std::fs::read_to_string(team.sandbox.home.join("tokens.json")).unwrap().contains(&lasting));
    assert_eq!(team.call(&lasting, "s", "echo", json!({}))["code"], "denied");
    wait_until("the token to expire", || status(&brief) == 401);
    assert_has(
        admin.run(&["token", "list"]).ok().stdout,
        "ci (caller) demo\nbrief (caller) all servers, expired",
    );
    admin.run(&["token", "create", "ci"]).fails(2, "has a token already");
    admin.run(&["token", "create", "../x"]).fails(2, "letters, digits");
    admin.run(&["token", "create", "owner"]).fails(2, "Choose another");

    assert_eq!(status(&lasting), 200);
    let member = team.member(&lasting);
    member.run(&["start", "demo"]).ok();
    let following = member.spawn(&["logs", "demo", "-f"]);
    wait_until("the log", || following.stdout_so_far().contains("ready"));
    admin.run(&["token", "revoke", "ci"]).ok();
    assert_eq!(status(&lasting), 401);
    following.finish().fails(6, "not this daemon's");
}

#[test]
fn tokens_of_format_1_are_read_and_those_of_a_newer_one_left_alone() {
    let sandbox = Sandbox::new();
    let token = json!({
        "name": "ci", "role": "viewer", "servers": null, "created": "2026-01-01T00:00:00.000Z", "expires": null,
        "sha256": "2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b",
    });
    sandbox.write_state("tokens.json", json!({"version": 1, "tokens": [token]}).to_string());
    assert_eq!(sandbox.post_raw(&[("authorization", "Bearer secret")], r#"{"action":"list"}"#).0, 200);
    sandbox.write_state("tokens.json", r#"{"version":2,"tokens":[]}"#);
    sandbox.run(&["token", "create", "x"]).fails(1, "from a newer version");
}

#[test]
fn the_cli_reaches_a_daemon_over_tls_only_if_it_trusts_the_certificate() {
    let sandbox = Sandbox::new();
    let renew = |sandbox: &Sandbox| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        sandbox.write_state("tls.key", made.signing_key.serialize_pem());
        sandbox.write_state("tls.crt", made.cert.pem());
        made.cert.pem()
    };
    let first = renew(&sandbox);
    let team = Team::around(sandbox, "tls_cert = 'tls.crt'\ntls_key = 'tls.key'");
    let member = team.member("first").set("MCP_ON_DEMAND_URL", team.sandbox.url().replace("http", "https"));
    let call = ["call", "demo", "echo", "message=hi"];
    member.run(&call).fails(3, "certificate");
    let member = member.set("MCP_ON_DEMAND_CA_FILE", "ca.pem");
    member.write("ca.pem", first);
    member.run(&call).ok();
    let second = renew(&team.sandbox);
    member.run(&call).fails(3, "certificate");
    member.write("ca.pem", second);
    member.run(&call).ok();
    member
        .set("MCP_ON_DEMAND_URL", "http://daemon.invalid")
        .run(&call)
        .fails(3, "would send the token unencrypted");
}

#[test]
fn broken_settings_do_not_send_a_call_meant_for_a_url_to_ones_own_daemon() {
    let sandbox = Sandbox::plain();
    sandbox.run(&["start"]).ok();
    sandbox.write_state("settings.toml", "url = 'unix:///nowhere'\ntokn = 'x'");
    sandbox.run(&["call", "s", "echo"]).fails(1, "unknown key tokn");
    sandbox.write_state("settings.toml", "");
}
