//! The key and the setting `sandbox`: what an entry gets, and which mistakes refuse it.

use std::fs;

use crate::support::*;

fn entry(mut keys: Value) -> Value {
    keys["command"] = json!(SCRIPTED_SERVER);
    keys["args"] = json!(["{}"]);
    keys
}

/// Returns the `HOME` of the server, and whether that is a private one.
#[track_caller]
fn home_of(fixture: &Fixture, outcome: CommandOutput) -> (String, bool) {
    let reply = outcome.ok().json();
    let home = reply["result"]["structuredContent"]["env"]["HOME"].as_str().unwrap().to_owned();
    let is_private = home != fixture.root().to_str().unwrap();
    (home, is_private)
}

#[track_caller]
fn is_sandboxed(fixture: &Fixture, server: &str) -> bool {
    home_of(fixture, fixture.run(&["call", server, "info"])).1
}

#[test]
fn a_mistake_in_a_sandbox_refuses_only_its_entry() {
    let mistakes = [
        (json!({"sandbox": "true"}), "sandbox: expected true, false"),
        (json!({"sandbox": {"raed": ["/usr"]}}), "raed is not a key"),
        (json!({"sandbox": {"enabled": true}}), "enabled is not a key"),
        (json!({"sandbox": {"read": "/usr"}}), "sandbox.read: expected a list"),
        (json!({"sandbox": {"write": [""]}}), "is not a path"),
        (json!({"sandbox": {"read": ["${cmd:echo /}"]}}), "may not choose a grant"),
        (json!({"sandbox": {"read": ["${secret:FOLDER}"]}}), "may not choose a grant"),
        (json!({"sandbox": {"network": ["two words"]}}), "sandbox.network"),
        (json!({"sandbox": {"network": {}}}), "sandbox.network: expected a list"),
        (json!({"sandbx": true}), "write sandbox"),
        (json!({"sandboxed": true}), "write sandbox"),
        (json!({"security": {"sandbox": true}}), "no effect inside security"),
        (json!({"network": ["a.test"]}), "put it inside sandbox"),
        (json!({"inProjects": {"/p": {"sandbox": true}}}), "has no effect there"),
    ];
    let fixture = Fixture::new();
    let mut servers =
        json!({"fine": entry(json!({})), "remote": {"url": "http://127.0.0.1:1/", "sandbox": true}});
    for (index, (keys, _)) in mistakes.iter().enumerate() {
        servers[format!("s{index}")] = entry(keys.clone());
    }
    fixture.configure(servers);
    for (index, (_, part)) in mistakes.iter().enumerate() {
        fixture.run(&["call", &format!("s{index}"), "info"]).fails(1, part);
    }
    fixture.run(&["call", "remote", "info"]).fails(1, "a remote server runs elsewhere");
    assert!(!is_sandboxed(&fixture, "fine"));

    fixture.configure(json!({"mcpServers": {"fine": entry(json!({}))}, "sandbox": true}));
    fixture.run(&["call", "fine", "info"]).fails(1, "sandbox has no effect outside a server's entry");
}

#[test]
fn an_edit_that_breaks_a_new_sandbox_starts_nothing_without_it() {
    let fixture = Fixture::plain();
    fixture.run(&["start"]).ok();
    fixture.run(&["list"]).ok();
    fixture.configure(json!({"s": fixture.scripted("s", json!({}), json!({"sandbox": {"raed": []}}))}));
    fixture.run(&["search", "echo"]);
    fixture.run(&["call", "s", "info"]).fails(1, "raed is not a key");
    assert_eq!(fixture.recorded("s", "start"), [""; 0]);
}

#[test]
fn entries_with_another_clients_sandbox_keys_run_as_they_always_have() {
    let fixture = Fixture::new();
    let rules = json!({"filesystem": {"allowWrite": ["${workspaceFolder}"]}});
    fixture.configure(json!({
        "servers": {
            "vscode": entry(json!({"sandboxEnabled": true, "sandbox": rules})),
            "payments": entry(json!({"env": {"SANDBOX": true}})),
        },
        "sandbox": {"network": {"deniedDomains": ["a.test"]}},
    }));
    let outcome = fixture.run(&["call", "vscode", "info"]);
    assert_contains(format!("{}{}", outcome.stdout, outcome.stderr), "VS Code's sandbox keys are ignored");
    assert!(!home_of(&fixture, outcome).1);
    assert!(!is_sandboxed(&fixture, "payments"));
}

#[test]
fn an_edit_of_the_entry_or_the_setting_holds_for_the_next_call() {
    let fixture = Fixture::new();
    let configure =
        |keys| fixture.configure(json!({"s": entry(keys), "exempt": entry(json!({"sandbox": false}))}));
    configure(json!({}));
    assert!(!is_sandboxed(&fixture, "s"));
    configure(json!({"sandbox": true}));
    assert!(is_sandboxed(&fixture, "s"));
    configure(json!({}));
    assert!(!is_sandboxed(&fixture, "s"));

    fixture.write_state("settings.toml", "sandbox = true");
    assert!(is_sandboxed(&fixture, "s"));
    assert!(!is_sandboxed(&fixture, "exempt"));
    fixture.run(&["call", "demo", "add", "a=1", "b=2"]).ok();
    for broken in ["sandbx = true", "sandbox = 'yes'", "[restart]\nsandbox = true", "sandbox: true"] {
        fixture.write_state("settings.toml", broken);
        let reply = fixture.post(json!({"action": "call", "mcpName": "s", "toolName": "info"}));
        assert_error(&reply, "bad_config", "sandbox");
    }
    fixture.write_state("settings.toml", "sandbox = false");
    assert!(!is_sandboxed(&fixture, "s"));
}

#[test]
fn a_variable_that_is_unset_or_empty_grants_nothing() {
    let fixture = Fixture::new().set("EMPTY", "").set("MCP_ON_DEMAND_SANDBOX", "true");
    let env_file = fixture.write("vars.env", "FROM_FILE=/usr");
    let paths = ["${UNSET}/usr", "${EMPTY}/usr", "${UNSET:-}/usr", "${FROM_FILE}"];
    let with_path = |path: &str| entry(json!({"envFile": env_file, "sandbox": {"read": [path]}}));
    let mut servers: Value =
        paths.iter().enumerate().map(|(at, path)| (format!("s{at}"), with_path(path))).collect();
    servers["default"] = with_path("${UNSET:-/usr}");
    servers["workspace"] = with_path("${workspaceFolder}");
    servers["relative"] = with_path(".");
    servers["plain"] = entry(json!({}));
    fixture.configure(servers);
    for index in 0..paths.len() {
        fixture.run(&["call", &format!("s{index}"), "info"]).fails(3, "is empty or not set");
    }
    fixture.run(&["call", "workspace", "info"]).fails(3, "holds the whole home folder");
    fixture.run(&["call", "relative", "info"]).fails(3, "a relative path starts at the config folder");
    assert!(is_sandboxed(&fixture, "default") && is_sandboxed(&fixture, "plain"));
}

#[test]
fn a_server_cannot_choose_its_grants_or_what_the_daemon_reads_for_it() {
    let fixture = Fixture::new();
    fixture.write("private/key", "KEY=1");
    fixture.write("out/own.env", "A=1");
    std::os::unix::fs::symlink(fixture.path("private"), fixture.path("out/link")).unwrap();
    let writes = json!({"write": ["~/out"]});
    fixture.configure(json!({
        "grant": entry(json!({"sandbox": {"write": ["~/out"], "read": ["~/out/link"]}})),
        "env": entry(json!({"sandbox": writes, "envFile": "~/out/own.env"})),
        "file": entry(json!({"sandbox": writes, "env": {"A": "${file:~/out/link/key}"}})),
        "fine": entry(json!({"sandbox": writes, "envFile": "~/private/key"})),
    }));
    fixture.run(&["call", "grant", "info"]).fails(3, "which the server itself can change");
    fixture.run(&["call", "env", "info"]).fails(3, "which the daemon reads for envFile");
    fixture.run(&["call", "file", "info"]).fails(3, "which the daemon reads for env.A");
    assert_eq!(fixture.info("fine")["env"]["KEY"], "1");
}

#[test]
fn a_grant_around_a_config_that_is_linked_out_of_its_folder_is_refused() {
    let fixture = Fixture::new();
    fixture.write("notes/a.txt", "");
    fixture.configure(json!({
        "writer": entry(json!({"sandbox": {"write": ["~/dotfiles"]}})),
        "reader": entry(json!({"sandbox": {"read": ["~/dotfiles"]}})),
        "fine": entry(json!({"sandbox": {"write": ["~/notes"]}})),
    }));
    let (link, target) = (fixture.home.join("mcp-configs.json"), fixture.write("dotfiles/mcp.json", ""));
    fs::rename(&link, &target).unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    for server in ["writer", "reader"] {
        fixture.run(&["call", server, "info"]).fails(3, "cannot be kept hidden");
    }
    assert!(is_sandboxed(&fixture, "fine"));
}

#[test]
fn variables_that_point_outside_the_sandbox_are_not_inherited() {
    let names = ["SSH_AUTH_SOCK", "DISPLAY", "XDG_CONFIG_HOME", "DBUS_SESSION_BUS_ADDRESS"];
    let fixture =
        names.iter().fold(Fixture::new(), |fixture, name| fixture.set(name, "value")).set("OTHER", "1");
    fixture.configure(json!({
        "open": entry(json!({"inheritEnv": true})),
        "closed": entry(json!({"inheritEnv": true, "sandbox": true})),
    }));
    let (open, closed) = (fixture.info("open"), fixture.info("closed"));
    for name in names.into_iter().chain(["MCP_ON_DEMAND_PORT"]) {
        assert!(open["env"][name].is_string() && closed["env"][name] != open["env"][name], "{name}");
    }
    assert_eq!(closed["env"]["OTHER"], "1");
}

#[test]
fn a_project_changes_no_sandbox_without_trust_and_has_homes_of_its_own() {
    let fixture = Fixture::new();
    fixture.configure(json!({"s": entry(json!({"sandbox": true}))}));
    fixture.write(
        "project/.mcp.json",
        json!({"mcpServers": {"s": entry(json!({"sandbox": false}))}}).to_string(),
    );
    let in_project = |args: &[&str]| fixture.run_in("project", args);
    let users_home = home_of(&fixture, in_project(&["call", "s", "info"]));
    assert!(users_home.1);
    assert_contains(in_project(&["trust", "--dry-run"]).ok().stdout, "(sandbox false)");

    let stricter = json!({"mcpServers": {"s": entry(json!({"sandbox": true}))}});
    fixture.write("project/.cursor/mcp.json", stricter.to_string());
    assert_contains(in_project(&["trust"]).ok().stdout, "(sandbox true)");
    assert!(home_of(&fixture, in_project(&["call", "s", "info"])).1);
    in_project(&["allow", "s", "read", "/usr"]).fails(1, "is defined by the project");
    for origin in ["user", "project"] {
        assert_eq!(fs::read_dir(fixture.home.join("homes").join(origin)).unwrap().count(), 1, "{origin}");
    }

    fixture.remove("project/.cursor/mcp.json");
    in_project(&["call", "s", "info"]).fails(6, "has changed since it was trusted");
}

#[test]
fn a_guest_chooses_no_grant() {
    let fixture = Fixture::new();
    fixture.configure(json!({
        "directory": entry(json!({"sandbox": {"read": ["${workspaceFolder}"]}})),
        "variable": entry(json!({"sandbox": {"read": ["${DATA}"]}})),
    }));
    let team = Team::in_fixture(fixture, "");
    for (server, part) in [("directory", "belongs to no project"), ("variable", "DATA is empty or not set")] {
        let request = json!({"action": "call", "mcpName": server, "toolName": "info", "cwd": "/usr", "callerEnv": {"DATA": "/usr"}});
        assert_error(&team.post("first", request), "start_failed", part);
    }
}

#[test]
fn a_file_reference_is_read_only_where_the_server_may_read() {
    let fixture = Fixture::new();
    let (runtime_folder, display_key) = (fixture.path("run"), fixture.write("display-key", "key"));
    let fixture =
        fixture.set("XDG_RUNTIME_DIR", runtime_folder.display()).set("XAUTHORITY", display_key.display());
    fixture.write("run/file", "of the desktop");
    fixture.write("notes/a.txt", "granted");
    let secret = fs::canonicalize(fixture.write("private/b.txt", "not granted")).unwrap();
    std::os::unix::fs::symlink(&secret, fixture.path("notes/link")).unwrap();
    fixture.configure(json!({
        "s": entry(json!({"sandbox": {"read": ["~/notes"]}})),
        "wide": entry(json!({"sandbox": {"read": ["/"]}})),
    }));
    let echo = |server: &str, path: &str| {
        fixture.run(&["call", server, "echo", &json!({"text": format!("file://{path}")}).to_string()])
    };
    let sent = |outcome: CommandOutput| outcome.structured()["text"].clone();
    assert_eq!(sent(echo("s", "notes/a.txt")), "granted");
    fixture.write(".mcp-on-demand/homes/user/s/owner/own.txt", "its own");
    assert_eq!(sent(echo("s", ".mcp-on-demand/homes/user/s/owner/own.txt")), "its own");

    let advice = format!("mcp-on-demand allow s read {}", secret.display());
    for path in ["private/b.txt", "notes/link", "notes/../private/b.txt"] {
        echo("s", path).fails(6, &advice);
    }
    fixture.run(&["call", "s", "echo", "text=file://private/b.txt"]).fails(6, &advice);
    for path in [
        ".mcp-on-demand/token",
        ".mcp-on-demand/homes/user/s/owner/own.txt",
        "/proc/self/environ",
        "run/file",
        "display-key",
    ] {
        echo("wide", path).fails(6, "No grant opens it");
    }

    fixture.run(&["allow", "s", "read", secret.to_str().unwrap()]).ok();
    assert_eq!(sent(echo("s", "notes/link")), "not granted");
}
