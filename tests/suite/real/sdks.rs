//! Servers built on the official SDKs, over every transport.

use super::{installed, peer};
use crate::support::*;

/// Returns once it listens, with its URL.
fn listen(sandbox: &Sandbox, command: &[String], transport: &str, port: &str) -> (Running, String) {
    let server = Running::start(sandbox.program(&command[0]).args([&command[1], transport, port]));
    wait_until("the server to listen", || server.stdout_so_far().contains('\n'));
    let url = server.stdout_so_far().trim().to_owned();
    (server, url)
}

fn exercise(sandbox: &Sandbox, version: &str) {
    let text = |args: &[&str]| sandbox.run(&[args, &["--text"]].concat()).ok().stdout.trim().to_owned();
    assert_eq!(text(&["call", "s", "add", "a=2", "b=3"]), "5");
    assert_eq!(sandbox.detail("s")["protocolVersion"], version);
    assert_eq!(text(&["call", "s", "roots"]), format!("file://{}", sandbox.root().display()));
    if version != "2024-11-05" {
        assert_eq!(text(&["call", "s", "greet", "--answer", "name=Ada"]), "Hello Ada x1");
        sandbox.run(&["call", "s", "greet"]).fails(6, "s asks: Who are you?");
    }
    let work = json!({"action": "call", "mcpName": "s", "toolName": "work", "stream": true});
    assert_eq!(sandbox.post_raw(&[], work.to_string()).1.matches(r#""event":"progress""#).count(), 3);
    wait_until("its log message", || text(&["logs", "s"]).contains("working hard"));
    assert_has(text(&["resources", "s"]), "note://by-name/{name}");
    assert_eq!(text(&["read", "s", "note://by-name/x"]), "note x");
    assert_eq!(text(&["prompt", "s", "review", "code=1"]), "Review: 1");
}

#[test]
#[ignore = "needs the SDKs"]
fn remote_servers_work_and_do_so_again_after_a_restart() {
    for (file, transport, version) in [
        ("server-v1.mjs", "http", "2025-11-25"),
        ("server-v1.mjs", "sse", "2025-11-25"),
        ("server-v2.mjs", "http", "2026-07-28"),
        ("server.py", "http", "2026-07-28"),
        ("server.py", "sse", "2025-11-25"),
        ("server-old.py", "sse", "2024-11-05"),
    ] {
        println!("{file} over {transport}");
        // Short of failing, however long the restart takes.
        let (sandbox, restart) = (Sandbox::new(), json!({"attempts": 1000, "max": "250ms"}));
        let (server, url) = listen(&sandbox, &peer(file), transport, "0");
        sandbox.configure(json!({"s": {"url": url, "restart": restart}}));
        exercise(&sandbox, version);
        drop(server);
        let port = url::Url::parse(&url).unwrap().port().unwrap().to_string();
        let _again = listen(&sandbox, &peer(file), transport, &port);
        exercise(&sandbox, version);
    }
}

#[test]
#[ignore = "needs the SDKs"]
fn a_2026_only_server_and_an_old_one_work_over_stdio() {
    for (file, version) in
        [("server-v2.mjs", "2026-07-28"), ("server.py", "2025-11-25"), ("server-old.py", "2024-11-05")]
    {
        println!("{file}");
        let (sandbox, [command, script]) = (Sandbox::new(), peer(file));
        sandbox.configure(json!({"s": {"command": command, "args": [script, "stdio"]}}));
        exercise(&sandbox, version);
        sandbox.run(&["restart", "s"]).ok();
        exercise(&sandbox, version);
    }
}

#[test]
#[ignore = "needs the SDKs"]
fn a_login_to_the_python_sdk_is_renewed_and_outlives_the_daemon() {
    let sandbox = Sandbox::new().set("BROWSER", "curl --silent --location");
    let (_server, url) = listen(&sandbox, &peer("server.py"), "oauth", "0");
    sandbox.run(&["add", "s", &url]).ok();
    sandbox.run(&["tools", "s"]).fails(6, "mcp-on-demand login s");
    sandbox.run(&["login", "s"]).ok();
    let stored = || std::fs::read(sandbox.home.join("credentials/s.json")).unwrap();
    for _ in 0..2 {
        let before = stored();
        wait_until("a renewal", || {
            sandbox.run(&["call", "s", "add", "a=1", "b=1"]).ok().status.is_some() && stored() != before
        });
        sandbox.run(&["shutdown"]).ok();
    }
}

#[test]
#[ignore = "needs the reference servers"]
fn roots_do_not_move_a_filesystem_server_out_of_its_folder() {
    let sandbox = Sandbox::new();
    let (inside, outside) = (sandbox.write("notes/a", "inside"), sandbox.write("b", "outside"));
    let command = installed("node_modules/.bin/mcp-server-filesystem");
    sandbox.configure(json!({"s": {"command": command, "args": [inside.parent()]}}));
    assert_eq!(text_of(&sandbox.call("s", "read_text_file", json!({"path": inside}))), "inside");
    assert_has(text_of(&sandbox.call("s", "read_text_file", json!({"path": outside}))), "Access denied");
}
