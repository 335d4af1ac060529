//! What each role may do on a shared daemon, through the CLI, the action API, the gateway and pass-through.

use crate::support::*;

/// Callers from the fewest rights to the most. The daemon has no grant for `unknown`, and `first` has the role
/// `caller`. Each caller may do all that the earlier ones may.
const CALLERS: [&str; 4] = ["unknown", "viewer", "first", "admin"];

fn has_role_of(caller: &str, lowest_allowed: &str) -> bool {
    let rank = |name| CALLERS.iter().position(|known| *known == name).unwrap();
    rank(caller) >= rank(lowest_allowed)
}

/// Returns the error code that `caller` should get, or `None` if the request should be allowed.
fn expected_refusal(caller: &str, lowest_allowed: &str) -> Option<&'static str> {
    if has_role_of(caller, lowest_allowed) {
        None
    } else if caller == "unknown" {
        Some("auth_required")
    } else {
        Some("denied")
    }
}

fn team_with_workflow() -> Team {
    let team = Team::with("");
    let workflow = json!({"description": "d", "mcpName": "s", "toolCalls": [{"tool": "echo"}]});
    team.fixture.write_workflow("w", &workflow);
    team
}

#[test]
fn each_action_needs_its_role_through_the_api_and_the_cli() {
    let team = team_with_workflow();
    let on_server = |action, server| json!({"action": action, "mcpName": server});
    let bare = |action| json!({"action": action});
    let steps = r#"[{"tool":"echo"}]"#;
    // Each row has the lowest caller who is allowed, a command, and the API request that does the same.
    #[rustfmt::skip]
    let matrix: &[(&str, &[&str], Value)] = &[
        ("viewer", &["servers"], bare("servers")),
        ("viewer", &["whoami"], bare("whoami")),
        ("viewer", &["list"], bare("list")),
        ("viewer", &["ui"], bare("overview")),
        ("viewer", &["run"], bare("run")),
        ("viewer", &["tools", "s"], on_server("tools", "s")),
        ("viewer", &["describe", "s", "echo"], json!({"action": "describe", "mcpName": "s", "toolName": "echo"})),
        ("viewer", &["search", "echo"], json!({"action": "search", "query": "echo"})),
        ("viewer", &["audit"], bare("audit")),
        ("first", &["start", "s"], on_server("start", "s")),
        ("first", &["call", "s", "echo"], json!({"action": "call", "mcpName": "s", "toolName": "echo"})),
        ("first", &["call", "common", "echo", "--detach"], json!({"action": "call", "mcpName": "common", "toolName": "echo", "detach": true})),
        ("first", &["batch", "s", steps], json!({"action": "batch", "mcpName": "s", "toolCalls": [{"tool": "echo"}]})),
        ("first", &["run", "w"], json!({"action": "run", "name": "w"})),
        ("first", &["job", "list"], json!({"action": "job", "command": "list"})),
        ("first", &["result", "1"], json!({"action": "result", "id": "1"})),
        ("first", &["resources", "s"], on_server("resources", "s")),
        ("first", &["prompts", "s"], on_server("prompts", "s")),
        ("first", &["read", "s", "note://none"], json!({"action": "read", "mcpName": "s", "uri": "note://none"})),
        ("first", &["secret", "list"], bare("secret")),
        ("first", &["logs", "s"], on_server("logs", "s")),
        ("first", &["restart", "s"], on_server("restart", "s")),
        ("first", &["stop", "s"], on_server("stop", "s")),
        ("first", &["restart", "s", "--caller", "first"], json!({"action": "restart", "mcpName": "s", "caller": "first"})),
        ("admin", &["restart", "common"], on_server("restart", "common")),
        ("admin", &["logs", "common"], on_server("logs", "common")),
        ("admin", &["stop", "common"], on_server("stop", "common")),
        ("admin", &["stop", "s", "--caller", "second"], json!({"action": "stop", "mcpName": "s", "caller": "second"})),
        ("admin", &["audit", "--caller", "second"], json!({"action": "audit", "caller": "second"})),
        ("admin", &["logs"], bare("logs")),
        ("admin", &["reload"], bare("reload")),
        ("admin", &["review", "s"], on_server("review", "s")),
        ("admin", &["approve", "s"], on_server("approve", "s")),
        ("admin", &["doctor", "s"], on_server("doctor", "s")),
        ("admin", &["token", "list"], json!({"action": "token", "command": "list"})),
    ];
    for caller in CALLERS {
        let member = team.member(caller).set("BROWSER", "true");
        for (lowest_allowed, args, request) in matrix {
            let expected = expected_refusal(caller, lowest_allowed);
            let (status, reply) = team.send(caller, "/", request);
            let code = reply["code"]
                .as_str()
                .filter(|code| ["denied", "auth_required", "bad_request"].contains(code));
            assert_eq!(code, expected, "{caller}: {request}: {reply}");
            assert_eq!(status == 401, caller == "unknown", "{caller}: {request}: {reply}");
            let outcome = member.run(args);
            assert_eq!(outcome.status == Some(6), expected.is_some(), "{caller}: {args:?}: {outcome:?}");
        }
        if caller == "viewer" {
            assert_eq!(
                team.fixture.recorded("s", "call").len() + team.fixture.recorded("common", "call").len(),
                0
            );
        }
        let daemon = team.fixture.daemon_pid();
        match member.run(&["shutdown"]).status {
            Some(0) if caller == "admin" => os::wait_for_exit(&[daemon]),
            status => assert_eq!((status, has_role_of(caller, "admin")), (Some(6), false)),
        }
    }
}

#[test]
fn each_request_needs_its_role_at_the_gateway_and_the_pass_through() {
    let team = team_with_workflow();
    let tool = |name, arguments| ("tools/call", json!({"name": name, "arguments": arguments}));
    // Each row has the lowest caller who is allowed, the server (`None` is the gateway), and the request.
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
    let refusal_in = |reply: Value| {
        let places = [
            &reply["code"],
            &reply["error"]["data"]["code"],
            &reply["result"]["_meta"]["mcp-on-demand/code"],
        ];
        ["denied", "auth_required"].into_iter().find(|code| places.iter().any(|place| *place == code))
    };
    for caller in CALLERS {
        let member = team.member(caller);
        for (lowest_allowed, server, (method, params)) in &matrix {
            let path = server.map_or("/mcp".to_owned(), |name| format!("/mcp/{name}"));
            let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
            assert_eq!(
                refusal_in(team.send(caller, &path, &request).1),
                expected_refusal(caller, lowest_allowed),
                "{caller}: {request}"
            );
            let host = Host::connect(&member, *server, ERAS[0], json!({}));
            assert_eq!(
                refusal_in(host.request(method, params.clone())),
                expected_refusal(caller, lowest_allowed),
                "{caller}: {request}"
            );
        }
        assert_eq!(team.fixture.recorded("s", "call").is_empty(), !has_role_of(caller, "first"));
    }
}

#[test]
fn a_caller_neither_sees_nor_reaches_servers_outside_their_grant() {
    let team = team_with_workflow();
    team.pid("first", "common");
    let limited = team.member("limited");
    limited.run(&["call", "demo", "echo", "message=hi"]).ok();
    let step_on_other_server = r#"[{"mcpName":"common","tool":"echo"}]"#;
    for args in [
        &["call", "common", "echo"][..],
        &["tools", "s"],
        &["batch", "demo", step_on_other_server],
        &["logs", "s"],
    ] {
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
    assert_contains(
        Host::connect(&limited, Some("common"), ERAS[0], json!({})).handshake.to_string(),
        "may not use",
    );
    for action in ["servers", "list", "status", "overview", "search"] {
        let reply = team.post("limited", json!({"action": action, "query": "echo"}));
        assert!(reply["success"] == true && !reply.to_string().contains("common"), "{reply}");
    }
    assert_eq!(team.fixture.recorded("s", "start").len(), 0);
}

#[test]
fn a_shared_daemon_has_no_owner_and_refuses_to_start_with_unsafe_settings() {
    let team = Team::with("");
    assert_eq!(team.fixture.post_raw(&[], r#"{"action":"list"}"#).0, 401);
    team.fixture.run(&["list"]).fails(6, "does not know you");
    assert!(!team.fixture.home.join("token").exists());

    let fixture = Fixture::new();
    for (settings, cause) in [
        ("shared = true", "allow_writable_config"),
        ("shared = true\nallow_writable_config = true", "Set run_as to another user"),
        ("shared = true\nallow_writable_config = true\nrun_as = 'no-such-user'", "no such user"),
        ("shared = true\ntrust_loopback = true", "a shared daemon has none"),
        ("host = '0.0.0.0'", "needs tls_cert and tls_key"),
        ("[[callers]]\nuser = 'nobody'\nrole = 'owner'", "Bad setting"),
        ("[[callers]]\nname = 'x'\nrole = 'admin'", "a name and a token_sha256"),
    ] {
        fixture.write_state("settings.toml", settings);
        fixture.run(&["manager"]).fails(1, cause);
    }
}

#[test]
fn tokens_are_stored_hashed_and_stop_working_when_expired_or_revoked() {
    let team = Team::with("");
    let admin = team.member("admin");
    let create =
        |args: &[&str]| admin.run(&[&["token", "create"], args].concat()).ok().stdout.trim().to_owned();
    let status = |token: &str| team.send(token, "/", &json!({"action": "list"})).0;
    admin.run(&["token", "create", "brief", "--expires", "30"]).fails(2, "as in 30d");
    let permanent = create(&["ci", "--servers", "demo"]);
    let short_lived = create(&["brief", "--expires", "100ms"]);
    assert!(!team.fixture.read_state("tokens.json").contains(&permanent));
    assert_eq!(team.call(&permanent, "s", "echo", json!({}))["code"], "denied");
    wait_until("the token to expire", || status(&short_lived) == 401);
    assert_contains(
        admin.run(&["token", "list"]).ok().stdout,
        "ci (caller) demo\nbrief (caller) all servers, expired",
    );
    admin.run(&["token", "create", "ci"]).fails(2, "has a token already");
    admin.run(&["token", "create", "../x"]).fails(2, "letters, digits");
    admin.run(&["token", "create", "owner"]).fails(2, "Choose another");

    assert_eq!(status(&permanent), 200);
    let member = team.member(&permanent);
    member.run(&["start", "demo"]).ok();
    let log_follower = member.spawn(&["logs", "demo", "-f"]);
    wait_until("the log", || log_follower.stdout_so_far().contains("ready"));
    admin.run(&["token", "revoke", "ci"]).ok();
    assert_eq!(status(&permanent), 401);
    log_follower.finish().fails(6, "not this daemon's");
}

#[test]
fn a_token_file_of_version_1_is_read_and_a_newer_one_is_not_overwritten() {
    let fixture = Fixture::new();
    let token = json!({
        "name": "ci", "role": "viewer", "servers": null, "created": "2026-01-01T00:00:00.000Z", "expires": null,
        "sha256": "2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b",
    });
    fixture.write_state("tokens.json", json!({"version": 1, "tokens": [token]}).to_string());
    assert_eq!(fixture.post_raw(&[("authorization", "Bearer secret")], r#"{"action":"list"}"#).0, 200);
    fixture.write_state("tokens.json", r#"{"version":3,"tokens":[]}"#);
    fixture.run(&["token", "create", "x"]).fails(1, "from a newer version");
}

#[test]
fn the_cli_reaches_a_daemon_over_tls_only_if_it_trusts_the_certificate() {
    let fixture = Fixture::new();
    let write_new_certificate = |fixture: &Fixture| {
        let generated = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fixture.write_state("tls.key", generated.signing_key.serialize_pem());
        fixture.write_state("tls.crt", generated.cert.pem());
        generated.cert.pem()
    };
    let first_certificate = write_new_certificate(&fixture);
    let team = Team::in_fixture(fixture, "tls_cert = 'tls.crt'\ntls_key = 'tls.key'");
    let member = team.member("first").set("MCP_ON_DEMAND_URL", team.fixture.url().replace("http", "https"));
    let call = ["call", "demo", "echo", "message=hi"];
    member.run(&call).fails(3, "certificate");
    let member = member.set("MCP_ON_DEMAND_CA_FILE", "ca.pem");
    member.write("ca.pem", first_certificate);
    member.run(&call).ok();
    let second_certificate = write_new_certificate(&team.fixture);
    member.run(&call).fails(3, "certificate");
    member.write("ca.pem", second_certificate);
    member.run(&call).ok();
    member
        .set("MCP_ON_DEMAND_URL", "http://daemon.invalid")
        .run(&call)
        .fails(3, "would send the token unencrypted");
}

#[test]
fn broken_settings_that_name_a_url_do_not_fall_back_to_the_local_daemon() {
    let fixture = Fixture::plain();
    fixture.run(&["start"]).ok();
    fixture.write_state("settings.toml", "url = 'unix:///nowhere'\ntokn = 'x'");
    fixture.run(&["call", "s", "echo"]).fails(1, "unknown key tokn");
    // The sandbox needs valid settings to shut its daemon down.
    fixture.write_state("settings.toml", "");
}
