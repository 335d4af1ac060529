//! Server definitions, settings, and what a server starts with.

use crate::support::*;

#[test]
fn servers_may_be_listed_in_a_wrapper_and_a_configured_demo_replaces_the_built_in_one() {
    let fixture = Fixture::new();
    let demo = fixture.scripted("demo", json!({}), json!({}));
    fixture.configure(json!({"theme": "dark", "mcpServers": {"_note": "hello", "demo": demo}}));
    fixture.write_state("installation.json", "ignored");
    fixture.run(&["call", "demo", "info"]).ok();
    fixture.run(&["start", "zzz"]).fails(1, "Known: demo.");
}

#[test]
fn a_bad_entry_is_named_and_fails_only_its_own_server() {
    let fixture = Fixture::new();
    let cases = [
        (json!("npx"), "expected an object"),
        (json!({"args": []}), "command: it is missing"),
        (json!({"command": "x", "args": "--token hunter2"}), "args: expected a list of strings"),
        (json!({"command": "x", "env": {"KEY": ["hunter2"]}}), "see KEY"),
        (json!({"command": "x", "idleTimeout": "soon"}), r#"idleTimeout: "soon" is not a duration"#),
        (json!({"command": "x", "restart": {"max": "never"}}), "restart.max"),
        (json!({"command": "x", "maxConcurrency": 0}), "maxConcurrency"),
        (json!({"command": "x", "disabled": true}), "disabled"),
    ];
    for (entry, part) in cases {
        fixture.configure(json!({"bad": entry, "s": fixture.scripted("s", json!({}), json!({}))}));
        let stderr = fixture.run(&["start", "bad"]).fails(1, part).stderr;
        assert_contains(&stderr, "mcp-configs.json");
        assert!(!stderr.contains("hunter2"), "{stderr}");
        fixture.run(&["call", "s", "echo"]).ok();
    }
    assert_eq!(fixture.recorded("s", "start").len(), 1);
}

#[test]
fn a_syntax_error_is_located_and_refuses_calls_but_stops_no_process() {
    let fixture = Fixture::plain();
    let pid = fixture.pid_of("s");
    fixture.write_state("mcp-configs.json", "{\n  \"s\": {\"command\" 1}\n}");
    for server in ["s", "new"] {
        assert_error(&fixture.call(server, "echo", json!({})), "bad_config", "line 2 column 19");
    }
    assert_eq!(fixture.session_status("s")["pid"], pid);
    assert_contains(fixture.run(&["status"]).ok().stderr, "line 2 column 19");

    fixture.configure(json!({"new": fixture.scripted("new", json!({}), json!({}))}));
    fixture.run(&["call", "new", "echo"]).ok();
}

#[test]
fn a_server_inherits_the_usual_variables_and_no_others() {
    let fixture = Fixture::with_server(json!({}), json!({"env": {"OWN": "1", "LANG": "own"}}));
    let usual = [
        "HTTPS_PROXY",
        "no_proxy",
        "NODE_EXTRA_CA_CERTS",
        "SSL_CERT_FILE",
        "SSH_AUTH_SOCK",
        "XDG_CACHE_HOME",
    ];
    let call = fixture.run_with(&["call", "s", "info"], |command| {
        command.envs(usual.map(|name| (name, "kept"))).env("LANG", "theirs").env("GITHUB_TOKEN", "secret")
    });
    let env = &call.structured()["env"];
    assert!(usual.iter().all(|name| env[name] == "kept"), "{env}");
    assert_eq!((&env["OWN"], &env["LANG"], env.get("GITHUB_TOKEN")), (&json!("1"), &json!("own"), None));
}

#[test]
fn a_restart_takes_the_owners_current_environment() {
    let fixture = Fixture::with_server(json!({}), json!({"inheritEnv": ["API_*"]}));
    assert_eq!(fixture.run(&["call", "s", "info"]).structured()["env"].get("API_TOKEN"), None);
    fixture.run_with(&["restart", "s"], |command| command.env("API_TOKEN", "new").env("OTHER", "x")).ok();
    let env = &fixture.call("s", "info", json!({}))["result"]["structuredContent"]["env"];
    assert_eq!((&env["API_TOKEN"], env.get("OTHER")), (&json!("new"), None));
}

#[test]
fn a_command_is_looked_up_on_the_callers_path_which_an_error_shows() {
    let fixture = Fixture::new();
    fixture.configure(json!({"s": {"command": "scripted-server"}}));
    let bare = fixture.run_with(&["start", "s"], |command| command.env("PATH", "/nowhere"));
    bare.fails(3, "scripted-server was not found on PATH (/nowhere)");
    let folder = std::path::Path::new(SCRIPTED_SERVER).parent().unwrap();
    fixture.run_with(&["restart", "s"], |command| command.env("PATH", folder)).ok();
}

#[test]
fn a_server_runs_where_it_was_first_called_unless_it_has_a_cwd() {
    let fixture = Fixture::new();
    let project = fixture.write("project/file", "").parent().unwrap().to_owned();
    let entry = |keys| fixture.scripted("s", json!({}), keys);
    fixture.configure(json!({"s": entry(json!({})), "fixed": entry(json!({"cwd": project})), "lost": entry(json!({"cwd": "/no/such"}))}));
    assert_eq!(fixture.run(&["call", "fixed", "info"]).structured()["cwd"], json!(project));
    fixture.run(&["start", "lost"]).fails(3, "its directory /no/such does not exist");

    let first =
        fixture.run_with(&["call", "s", "info"], |command| command.current_dir(&project)).structured();
    assert_eq!(first["cwd"], json!(project));
    fixture.run(&["call", "s", "crash"]).fails(5, "status 7");
    assert_eq!(
        fixture.run(&["call", "s", "info"]).structured()["cwd"],
        json!(project),
        "a crash keeps the directory"
    );
}

#[test]
fn secrets_reach_no_command_line_listing_or_log_of_ours() {
    let fixture = Fixture::new();
    let mut entry = fixture.scripted("s", json!({}), json!({"env": {"KEY": "hunter2"}}));
    entry["args"].as_array_mut().unwrap().push(json!("--key=hunter2"));
    fixture.configure(json!({"s": entry}));
    let fixture = fixture.set("MCP_ON_DEMAND_LOG_LEVEL", "debug");
    fixture.call("s", "echo", json!({"password": "hunter2"}));
    let shim = os::parent(fixture.pid_of("s"));
    let seen = [
        os::read_proc_file(shim, "cmdline"),
        fixture.run(&["list"]).ok().stdout,
        fixture.run(&["logs"]).ok().stdout,
        fixture.get("/metrics", &[]).1,
    ];
    assert_contains(&seen[2], "debug call");
    assert!(!seen.concat().contains("hunter2"), "{seen:?}");
}

#[test]
fn settings_come_from_the_file_then_variables_and_a_servers_entry_wins() {
    let fixture = Fixture::new().set("MCP_ON_DEMAND_CALL_TIMEOUT", "70ms");
    let entry = |keys| fixture.scripted("s", json!({}), keys);
    fixture.configure(json!({"s": entry(json!({})), "own": entry(json!({"timeout": 90}))}));
    fixture
        .write_state("settings.toml", "callTimeout = '50ms'\nmax_batch_calls = 1\n[restart]\nattempts = 1");
    fixture.run(&["call", "s", "wait"]).fails(4, "silent for 70ms");
    fixture.run(&["call", "own", "wait"]).fails(4, "silent for 90ms");
    fixture.run(&["batch", "s", r#"[{"tool":"echo"},{"tool":"echo"}]"#]).fails(1, "max_batch_calls");
    fixture.run(&["call", "s", "crash"]).fails(5, "status 7");
    fixture.wait_for_state("s", "failed");
}

#[test]
fn a_flag_overrides_a_variable() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let fixture = Fixture::new().set("MCP_ON_DEMAND_PORT", taken.local_addr().unwrap().port());
    let manager = fixture.spawn(&["manager", "--port", "0"]);
    wait_until("the daemon", || fixture.run(&["status"]).status == Some(0));
    assert_eq!(fixture.daemon_pid(), manager.pid());
}

#[test]
fn bad_settings_stop_a_start_but_not_a_running_daemon() {
    let fixture = Fixture::plain();
    for (settings, part) in [
        ("idle_timout = '1m'", "Did you mean idle_timeout"),
        ("port = ", "settings.toml:1:8"),
        ("max_request_size = 'lots'", "max_request_size"),
        ("host = '0.0.0.0'", "not a loopback address"),
    ] {
        fixture.write_state("settings.toml", settings);
        assert_contains(fixture.run(&["list"]).fails(1, part).stderr, "settings.toml");
    }
    fixture.write_state("settings.toml", "");
    fixture.run(&["start"]).ok();
    fixture.write_state("settings.toml", "port = ");
    assert_contains(fixture.run(&["call", "s", "echo"]).ok().stderr, "Notice: Bad setting");
}
