//! The daemon as a client of servers that are built on the official SDKs, over every transport.

use super::{installed, peer_command};
use crate::support::*;

/// Starts a server, waits until it listens, and returns its process and URL.
fn start_remote_server(
    fixture: &Fixture,
    command: &[String],
    transport: &str,
    port: &str,
) -> (RunningCommand, String) {
    let server = RunningCommand::start(fixture.program(&command[0]).args([&command[1], transport, port]));
    wait_until("the server to listen", || server.stdout_so_far().contains('\n'));
    let url = server.stdout_so_far().trim().to_owned();
    (server, url)
}

/// Uses the tools, roots, questions, progress, logs, resources and prompts of the server `s`, which must
/// negotiate this protocol version.
fn assert_every_feature_works(fixture: &Fixture, version: &str) {
    let text = |args: &[&str]| fixture.run(&[args, &["--text"]].concat()).ok().stdout.trim().to_owned();
    assert_eq!(text(&["call", "s", "add", "a=2", "b=3"]), "5");
    assert_eq!(fixture.session_status("s")["protocolVersion"], version);
    assert_eq!(text(&["call", "s", "roots"]), format!("file://{}", fixture.root().display()));
    if version != "2024-11-05" {
        assert_eq!(text(&["call", "s", "greet", "--answer", "name=World"]), "Hello World x1");
        fixture.run(&["call", "s", "greet"]).fails(6, "s asks: Who are you?");
        assert_eq!(text(&["call", "s", "greet", "--answer", "name=Again"]), "Hello Again x1");
    }
    let work = json!({"action": "call", "mcpName": "s", "toolName": "work", "stream": true});
    assert_eq!(fixture.post_raw(&[], work.to_string()).1.matches(r#""event":"progress""#).count(), 3);
    wait_until("its log message", || text(&["logs", "s"]).contains("working hard"));
    assert_contains(text(&["resources", "s"]), "note://by-name/{name}");
    assert_eq!(text(&["read", "s", "note://by-name/x"]), "note x");
    assert_eq!(text(&["prompt", "s", "review", "code=1"]), "Review: 1");
}

#[test]
#[ignore = "needs the SDKs"]
fn remote_servers_work_before_and_after_they_restart() {
    for (file, transport, version) in [
        ("server-v1.mjs", "http", "2025-11-25"),
        ("server-v1.mjs", "sse", "2025-11-25"),
        ("server-v2.mjs", "http", "2026-07-28"),
        ("server.py", "http", "2026-07-28"),
        ("server.py", "sse", "2025-11-25"),
        ("server-old.py", "sse", "2024-11-05"),
    ] {
        println!("{file} over {transport}");
        let fixture = Fixture::new();
        // So many attempts keep the session from being marked as failed, however long the restart takes.
        let restart = json!({"attempts": 1000, "max": "250ms"});
        let (server, url) = start_remote_server(&fixture, &peer_command(file), transport, "0");
        fixture.configure(json!({"s": {"url": url, "restart": restart}}));
        assert_every_feature_works(&fixture, version);
        drop(server);
        let port = url::Url::parse(&url).unwrap().port().unwrap().to_string();
        let _restarted = start_remote_server(&fixture, &peer_command(file), transport, &port);
        assert_every_feature_works(&fixture, version);
    }
}

#[test]
#[ignore = "needs the SDKs"]
fn a_2026_only_server_and_an_old_one_work_over_stdio() {
    for (file, version) in
        [("server-v2.mjs", "2026-07-28"), ("server.py", "2025-11-25"), ("server-old.py", "2024-11-05")]
    {
        println!("{file}");
        let fixture = Fixture::new();
        let [command, script] = peer_command(file);
        fixture.configure(json!({"s": {"command": command, "args": [script, "stdio"]}}));
        assert_every_feature_works(&fixture, version);
        fixture.run(&["restart", "s"]).ok();
        assert_every_feature_works(&fixture, version);
    }
}

#[test]
#[ignore = "needs the SDKs"]
fn an_oauth_login_is_refreshed_and_survives_a_daemon_restart() {
    let fixture = Fixture::new().set("BROWSER", "curl --silent --location");
    let (_server, url) = start_remote_server(&fixture, &peer_command("server.py"), "oauth", "0");
    fixture.run(&["add", "s", &url]).ok();
    fixture.run(&["tools", "s"]).fails(6, "mcp-on-demand login s");
    fixture.run(&["login", "s"]).ok();
    let stored_credentials = || std::fs::read(fixture.home.join("credentials/s.json")).unwrap();
    for _ in 0..2 {
        let before = stored_credentials();
        wait_until("the token to be refreshed", || {
            fixture.run(&["call", "s", "add", "a=1", "b=1"]).ok();
            stored_credentials() != before
        });
        fixture.run(&["shutdown"]).ok();
    }
}

#[test]
#[ignore = "needs the reference servers"]
fn roots_do_not_move_a_filesystem_server_out_of_its_folder() {
    let fixture = Fixture::new();
    let inside = fixture.write("notes/a", "inside");
    let outside = fixture.write("b", "outside");
    let command = installed("node_modules/.bin/mcp-server-filesystem");
    fixture.configure(json!({"s": {"command": command, "args": [inside.parent()]}}));
    assert_eq!(text_of(&fixture.call("s", "read_text_file", json!({"path": inside}))), "inside");
    assert_contains(text_of(&fixture.call("s", "read_text_file", json!({"path": outside}))), "Access denied");
}
