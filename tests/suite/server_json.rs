//! `install NAME SERVER.json`, as far as that needs no download. `real/server_json.rs` installs packages.

use crate::support::web::{self, MockHttpServer};
use crate::support::*;

/// Writes `server.json`, and installs it as `s` with these flags.
#[track_caller]
pub fn install(fixture: &Fixture, file: &Value, flags: &[&str]) -> CommandOutput {
    fixture.write("server.json", file.to_string());
    fixture.run(&[&["install", "s", "server.json"], flags].concat())
}

fn remote_file(server: &MockHttpServer) -> Value {
    let secret = json!({"token": {"description": "Your token", "isRequired": true, "isSecret": true}});
    json!({"description": "A tracker", "remotes": [
        {"type": "sse", "url": "http://127.0.0.1:9/sse"},
        {
            "type": "streamable-http",
            "url": format!("{}?team={{team}}", server.url()),
            "variables": {"team": {"choices": ["red", "blue"], "isRequired": true}},
            "headers": [
                {"name": "Authorization", "value": "Bearer {token}", "variables": secret},
                {"name": "X-Region", "default": "north"},
                {"name": "X-Unused"},
            ],
        },
    ]})
}

#[track_caller]
fn assert_reached(fixture: &Fixture, server: &MockHttpServer, token: &str) {
    fixture.run(&["call", "s", "echo", "{}"]).ok();
    let request = server.requests("tools/call").pop().unwrap();
    assert_eq!(request.target, "/mcp?team=blue");
    assert_eq!(request.header("authorization"), format!("Bearer {token}"));
    assert_eq!(request.header("x-region"), "north");
    assert!(!request.headers.contains_key("x-unused"));
}

#[test]
fn required_values_are_named_and_then_taken_from_flags() {
    let server = MockHttpServer::start(web::modern);
    let fixture = Fixture::new().set("MY_TOKEN", "from-the-variable");
    let file = json!({"server": remote_file(&server), "_meta": {}});
    let refused = install(&fixture, &file, &[]).fails(2, "--env team=VALUE (one of red, blue)");
    assert_contains(refused.stderr, "--env token=VALUE (Your token)");
    assert!(!fixture.home.join("mcp-configs.json").exists());

    install(&fixture, &file, &["--env", "team=blue", "--env", "token=${MY_TOKEN}"]).ok();
    assert_reached(&fixture, &server, "from-the-variable");
    install(&fixture, &file, &[]).fails(1, "--force");
}

#[test]
fn a_terminal_asks_and_a_secret_is_neither_shown_nor_written_to_the_config() {
    let server = MockHttpServer::start(web::modern);
    let fixture = Fixture::new();
    fixture.write("server.json", remote_file(&server).to_string());
    // A secret is read from the controlling terminal, which `setsid` makes of stdin.
    let mut command = fixture.program("setsid");
    command.args(["--ctty", "--wait", BINARY, "install", "s", "server.json"]);
    let mut terminal = Terminal::start(command);
    terminal.expect("team (one of red, blue)").enter("green").expect("Choose one").enter("blue");
    terminal.expect("token (Your token)").wait_until_typing_is_hidden().enter("typed-${secret}");
    assert!(terminal.finish().status.success());

    assert_reached(&fixture, &server, "typed-${secret}");
    assert!(!fixture.config_text().contains("typed-"));
    fixture.spawn(&["secret", "set", "s.mine"]).with_stdin("not typed at install").finish().ok();
    assert_eq!(fixture.run(&["secret", "list"]).ok().stdout, "s.mine: set\ns.token: set, for s\n");
    fixture.run(&["remove", "s"]).ok();
    assert_eq!(fixture.run(&["secret", "list"]).ok().stdout, "s.mine: set\n");
}

#[test]
fn the_file_cannot_make_the_daemon_expand_anything() {
    let server = MockHttpServer::start(web::modern);
    let fixture = Fixture::new().set("PRIVATE", "private-value");
    let file = |header: Value| json!({"remotes": [{"url": server.url(), "headers": [header]}]});
    let text = format!("${{PRIVATE}} ${{cmd:touch {}}} $${{file:token}}", fixture.path("ran").display());
    let split = json!({"name": "X-A", "value": "${a}", "variables": {"a": {"default": "{PRIVATE}"}}});
    for (header, expected) in [(json!({"name": "X-A", "value": text}), &*text), (split, "${PRIVATE}")] {
        install(&fixture, &file(header), &["--force"]).ok();
        fixture.run(&["call", "s", "echo", "{}"]).ok();
        assert_eq!(server.requests("tools/call").pop().unwrap().header("x-a"), expected);
    }
    assert!(!fixture.path("ran").exists());
    for value in ["{env:PRIVATE}", "{file:token}"] {
        install(&fixture, &file(json!({"name": "X-A", "default": value})), &["--force"])
            .fails(2, "would read");
    }
}

#[test]
fn a_file_that_cannot_be_followed_is_refused_before_any_download() {
    let registry = registry::Registry::start();
    let fixture = Fixture::new().set("npm_config_registry", format!("http://{}/npm/", registry.web.address));
    let npm = |mut keys: Value| {
        keys["registryType"] = json!("npm");
        keys.as_object_mut().unwrap().entry("identifier").or_insert(json!("tiny"));
        json!({"packages": [keys]})
    };
    let runtime =
        |name, value| npm(json!({"runtimeArguments": [{"type": "named", "name": name, "value": value}]}));
    for (file, part) in [
        (json!({"packages": [{"registryType": "oci", "identifier": "a/b"}]}), "only oci"),
        (npm(json!({"transport": {"type": "streamable-http"}})), "npm over streamable-http"),
        (npm(json!({"identifier": "--prefix=/tmp"})), "neither npm:"),
        (npm(json!({"version": "https://example.test/a.tgz"})), "neither npm:"),
        (npm(json!({"registryBaseUrl": "https://example.test"})), "example.test"),
        (runtime("--registry", "https://example.test"), "chooses a registry"),
        (runtime("--node-options", "--require=/tmp/a"), "--node-options"),
        (runtime("--package", "other"), "npm:other"),
        (npm(json!({"environmentVariables": [{"name": "PATH", "isRequired": "yes"}]})), "isRequired"),
        (json!({"mcpServers": {"a": {"command": "a"}}}), "import"),
        (json!({"servers": [{}, {}]}), "2 servers"),
    ] {
        install(&fixture, &file, &[]).fails(2, part);
    }
    fixture.run(&["install", "s", "missing.json"]).fails(2, "missing.json");
    assert!(registry.web.requests("").is_empty());
}
