//! The checks that `doctor` makes, and the fixes that it suggests.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn a_healthy_setup_passes_and_is_left_as_it_was() {
    let fixture = Fixture::new().counting_tokens();
    fixture.configure(
        ["idle", "busy"]
            .map(|name| (name, fixture.scripted(name, json!({"listing": "paged"}), json!({}))))
            .into_iter()
            .collect(),
    );
    let tools = fixture.run(&["start", "busy"]).ok().json()["tools"].to_string();
    let report = fixture.run(&["doctor"]).ok().stdout;
    assert_contains(
        &report,
        &format!("ok daemon: version {}, pid {}", env!("CARGO_PKG_VERSION"), fixture.daemon_pid()),
    );
    assert_contains(&report, "ok idle: started in ");
    assert_eq!(
        report.matches(&format!("protocol 2025-11-25, 2 tools, {} tokens\n", count_tokens(&tools))).count(),
        2
    );
    assert_eq!((fixture.recorded("idle", "eof").len(), fixture.recorded("busy", "start").len()), (1, 1));
    assert_eq!(fixture.run(&["doctor", "idle", "--json"]).ok().json()["checks"][1]["subject"], "idle");
    fixture.run(&["doctor", "nope"]).fails(1, "Unknown MCP");
}

#[test]
fn the_usual_causes_of_a_failed_start_are_named_with_their_fix() {
    let fixture = Fixture::new();
    // A socket that is bound and never listens keeps its port for us, and refuses connections.
    let closed =
        rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&closed, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = std::net::SocketAddr::try_from(rustix::net::getsockname(&closed).unwrap()).unwrap();
    std::os::unix::fs::symlink("/bin/false", fixture.path("npx")).unwrap();
    fixture.configure(json!({
        "absent": {"command": "no-such-program"},
        "script": {"command": "sh", "args": ["server.sh"]},
        "asks": {"command": fixture.path("npx"), "args": ["some-server"]},
        "unset": {"command": "sh", "env": {"KEY": "${NEEDED}"}},
        "chatty": fixture.scripted("chatty", json!({"banner": "Listening!"}), json!({"cdw": "/"})),
        "far": {"url": format!("http://{address}/mcp?key=hunter2")},
        "typo": {"comand": "x"},
    }));
    let outcome = fixture.run(&["doctor"]);
    assert_eq!(outcome.status, Some(1));
    for part in [
        "no-such-program was not found on PATH",
        &format!("The script {} does not exist; give its absolute path", fixture.path("server.sh").display()),
        "put -y first in args",
        "FAIL unset: unset did not start: it needs the variable NEEDED",
        "warn chatty: The server printed \"Listening!\" on stdout",
        "warn chatty: The key cdw is ignored. Did you mean cwd?",
        &format!("FAIL far: far did not start: it cannot be reached at http://{address}"),
        "FAIL typo: command: it is missing. The key comand is ignored. Did you mean command?",
    ] {
        assert_contains(&outcome.stdout, part);
    }
    assert!(!outcome.stdout.contains("hunter2"));
}

#[test]
fn the_config_the_settings_the_port_and_permissions_are_checked() {
    let neighbour = Fixture::new();
    let fixture = Fixture::new().set("MCP_ON_DEMAND_PORT", "").set("TEST_DEFAULT_PORT", neighbour.port());
    let failing = |part| {
        let outcome = fixture.run(&["doctor"]);
        assert_eq!(outcome.status, Some(1));
        assert_contains(&outcome.stdout, part);
        outcome.stdout
    };
    fixture.write_state("settings.toml", "prot = 1");
    failing("FAIL settings: Bad setting: unknown key prot");
    fixture.write_state("settings.toml", "");
    fixture.write_state("mcp-configs.json", "{\n\"a\": ]");
    std::fs::set_permissions(&fixture.home, PermissionsExt::from_mode(0o755)).unwrap();
    let report = failing("FAIL config: Cannot read");
    for part in [
        "line 2 column 6",
        "FAIL permissions: other users have access",
        "warn port: the daemon is not on port",
    ] {
        assert_contains(&report, part);
    }
}

#[test]
fn a_policy_or_a_timeout_that_cannot_be_meant_is_named() {
    let fixture = Fixture::new();
    let keys = json!({"denyTools": ["ecoh", "future_*", "fail"], "timeout": 900, "callTimeout": "1m"});
    fixture.configure(json!({"s": fixture.scripted("s", json!({}), keys)}));
    let workflow = json!({"description": "Fails.", "toolCalls": [{"mcpName": "s", "tool": "fail"}]});
    fixture.write_workflow("w", &workflow);
    let report = fixture.run(&["doctor"]).stdout;
    assert_contains(&report, "warn s: Its tool policy names ecoh, which it does not have. Did you mean echo");
    assert_eq!(report.matches("tool policy names").count(), 1);
    assert_contains(&report, "FAIL s: echo is refused");
    assert_contains(&report, "warn s: The timeout is 900 milliseconds");
    assert_contains(&report, "FAIL workflow w: The config of s forbids fail");
}
