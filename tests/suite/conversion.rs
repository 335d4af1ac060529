//! `install NAME` for an `npx` or `uvx` entry, as far as that needs no download. `real/conversion.rs` converts.

use crate::support::*;

#[test]
fn an_entry_that_would_come_out_as_other_code_is_left_as_it_is() {
    let fixture = Fixture::new().set("npm_config_registry", "http://127.0.0.1:9");
    fixture.write("project/node_modules/.bin/tiny", "");
    fixture.configure(json!({
        "program": {"command": "docker", "args": ["run", "tiny"]},
        "git": {"command": "uvx", "args": ["--from", "git+https://example.test/a", "tiny"]},
        "private": {"command": "npx -y tiny", "env": {"NPM_CONFIG_REGISTRY": "http://127.0.0.1:10"}},
        "local": {"command": "npx", "args": ["tiny"], "cwd": "~/project"},
    }));
    let read_config = || std::fs::read(fixture.home.join("mcp-configs.json")).unwrap();
    let before = read_config();
    for (name, part) in [
        ("program", "not npx or uvx"),
        ("git", "git"),
        ("private", "NPM_CONFIG_REGISTRY"),
        ("local", ".bin/tiny"),
    ] {
        fixture.run(&["install", name]).fails(2, part);
    }
    assert_eq!(read_config(), before);
}

#[test]
fn import_connect_and_doctor_point_out_only_what_can_be_converted() {
    // No launcher is on this PATH, so nothing is downloaded when the servers are started.
    let fixture = Fixture::new().set("PATH", "/nonexistent");
    let servers = |name: &str| {
        let other = json!({"command": "npx", "args": ["./folder"]});
        json!({"mcpServers": {name: {"command": "npx", "args": ["-y", name]}, "other": other}}).to_string()
    };
    fixture.write("servers.json", servers("first"));
    assert_contains(fixture.run(&["import", "servers.json"]).ok().stderr, "mcp-on-demand install first");
    assert!(!fixture.run(&["import", "servers.json"]).ok().stderr.contains("install"));

    fixture.write(".cursor/mcp.json", servers("second"));
    assert_contains(fixture.run(&["connect", "cursor"]).ok().stderr, "mcp-on-demand install second");
    assert_contains(fixture.run(&["doctor"]).stdout, "first, second run through npx or uvx");
    assert!(!fixture.run(&["doctor", "other"]).stdout.contains("mcp-on-demand install"));
}

#[test]
fn a_clients_launcher_entry_is_the_same_server_as_the_converted_one() {
    let fixture = Fixture::new();
    fixture.configure(json!({"s": {"package": "npm:tiny", "args": ["x"]}}));
    let theirs = json!({"command": "npx", "args": ["-y", "tiny@1.0.0", "x"], "disabledTools": ["drop"]});
    fixture.write("servers.json", json!({"mcpServers": {"s": theirs}}).to_string());
    let report = fixture.run(&["import", "servers.json", "--json"]).ok().json();
    assert_eq!(report["added"], 0, "{report}");
    assert_contains(fixture.config_text(), "drop");
}
