//! Today's commands against a stand-in for the daemon of release 1.0.0, which replays that daemon's responses.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::{Release, items, string};
use crate::support::web::{self, MockHttpServer};
use crate::support::*;

const TOO_OLD: &str = "The running daemon (version 1.0.0) is too old for";

/// Answers a request as the release did, which ignored each field that it did not know.
fn replayed_response(request: &Value) -> String {
    let release = Release::named("1.0.0");
    let action = string(&request["action"]);
    if let Some(response) = release.read("replies")["responses"][action].as_str() {
        return response.to_owned();
    }
    let interface = release.read("interface");
    let is_known = items(&interface["requests"]).iter().any(|it| it["request"]["action"] == action);
    // A test fails if the stand-in gets any other action of the release, so any successful reply will do.
    string(&release.read("replies")["responses"][if is_known { "call" } else { "unknown" }]).to_owned()
}

/// A user whose own daemon is the stand-in.
struct OlderDaemon {
    fixture: Fixture,
    actions: Arc<Mutex<Vec<String>>>,
}

impl OlderDaemon {
    /// An idle daemon makes way for a newer command, and a busy one stays.
    fn start(fixture: Fixture, is_idle: bool) -> Self {
        let replies = Release::named("1.0.0").read("replies");
        let mut session = replies["session"].clone();
        session["started"] = json!(humantime::format_rfc3339_nanos(SystemTime::now()).to_string());
        session["port"] = json!(0);
        fixture.write_state("session.json", session.to_string());
        let socket = fixture.home.join("manager.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let actions = Arc::<Mutex<Vec<String>>>::default();
        let seen = actions.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = web::read_request(&mut stream) else { continue };
                if is_idle && !request.header("mcp-on-demand-version").is_empty() {
                    std::fs::remove_file(&socket).unwrap();
                    return stream.write_all(string(&replies["responses"]["retiring"]).as_bytes()).unwrap();
                }
                seen.lock()
                    .unwrap()
                    .push(request.json()["action"].as_str().unwrap_or(&request.target).to_owned());
                let _ = stream.write_all(replayed_response(&request.json()).as_bytes());
            }
        });
        Self { fixture, actions }
    }

    fn busy(fixture: Fixture) -> Self {
        Self::start(fixture, false)
    }

    /// Returns the actions received since the last look, but for the one that asks for the version.
    fn take_actions(&self) -> Vec<String> {
        self.actions.lock().unwrap().drain(..).filter(|action| action != "list").collect()
    }

    #[track_caller]
    fn assert_refuses(&self, args: &[&str], feature: &str) {
        let output = self.fixture.run(args).fails(2, &format!("{TOO_OLD} {feature}"));
        assert!(output.stderr.ends_with("To switch, run: mcp-on-demand shutdown\n"), "{output:?}");
        assert_eq!(self.take_actions(), [""; 0], "{args:?}");
    }
}

#[test]
fn what_the_older_daemon_understands_runs_with_a_notice() {
    let daemon = OlderDaemon::busy(Fixture::with_server(json!({}), json!({"denyTools": ["crash"]})));
    for args in [
        &["call", "s", "echo", "--allow-excerpt"][..],
        &["batch", "s", r#"[{"tool":"echo"}]"#],
        &["result", "1", "--grep", "a", "--lines", "1-2"],
        &["token", "create", "ci", "--servers", "s"],
    ] {
        assert_contains(daemon.fixture.run(args).ok().stderr, "The daemon is version 1.0.0");
        assert_eq!(std::mem::take(&mut *daemon.actions.lock().unwrap()), [args[0]]);
    }
}

#[test]
fn a_request_with_a_field_that_it_would_ignore_is_not_sent() {
    let daemon = OlderDaemon::busy(Fixture::plain());
    for (args, feature) in [
        (&["call", "s", "echo", "--diff"][..], "--diff"),
        (&["call", "s", "echo", "--grep", "a"], "--grep"),
        (&["read", "s", "note://plain", "--lines", "1-2"], "--lines"),
        (&["prompt", "s", "review", "--count"], "--count"),
        (&["run", "double", "--diff"], "--diff"),
        (&["job", "wait", "1", "--grep", "a"], "--grep"),
        (&["job", "result", "1", "--diff"], "--diff"),
        (&["result", "1", "--grep", "a", "-A", "1"], "--after-context"),
        (&["result", "1", "--grep", "a", "-B", "1"], "--before-context"),
        (&["result", "1", "--grep", "a", "-C", "1"], "--context"),
        (&["result", "1", "--grep", "a", "-i"], "--ignore-case"),
        (&["batch", "s", r#"[{"tool":"echo","if":"false"}]"#], "a step with if"),
        (&["batch", "s", r#"[{"tool":"echo","forEach":"[]"}]"#], "a step with forEach"),
        (&["batch", "s", r#"[{"tool":"echo"}]"#, "--jq", "."], "--jq"),
        (&["batch", "--resume", "last"], "--resume"),
        (&["mcp", "--servers", "s"], "--servers"),
        (&["run", "--resume", "last"], "--resume"),
        (&["token", "create", "ci", "--read-only"], "a token's tool limits"),
        (&["token", "create", "ci", "--deny-tools", "a"], "a token's tool limits"),
        (&["token", "create", "ci", "--allow-tools", "a"], "a token's tool limits"),
    ] {
        daemon.assert_refuses(args, feature);
    }
}

#[test]
fn an_action_that_it_lacks_gets_the_same_error() {
    let daemon = OlderDaemon::busy(Fixture::plain());
    for args in [
        &["reload"][..],
        &["audit"],
        &["audit", "--follow"],
        &["whoami"],
        &["review"],
        &["approve", "s"],
        &["index", "--off"],
        &["secret", "list"],
    ] {
        daemon.fixture.run(args).fails(2, TOO_OLD).fails(2, "run: mcp-on-demand shutdown");
        assert_eq!(daemon.take_actions(), [args[0]]);
    }
}

#[test]
fn a_server_with_a_restriction_that_it_would_ignore_is_not_used() {
    let daemon = OlderDaemon::busy(Fixture::new());
    let fixture = &daemon.fixture;
    // A file's time is coarser than the clock, and an edit counts only if it is later than the daemon's start.
    let mut session = fixture.session_file().unwrap();
    session["started"] = json!("2000-01-01T00:00:00Z");
    fixture.write_state("session.json", session.to_string());
    for (keys, feature) in [
        (json!({"sandbox": true}), "sandbox"),
        (json!({"onToolChange": "hold"}), "onToolChange"),
        (json!({"redactResults": true}), "redactResults"),
        (json!({"confirmWrites": true}), "confirmWrites"),
        (json!({"env": {"KEY": "${secret:KEY}"}}), "stored secrets"),
        (json!({"onlyIn": "/elsewhere"}), "onlyIn"),
        (json!({"inProjects": {"/elsewhere": {"disabled": true}}}), "inProjects"),
        (json!({"denyTools": ["a"], "excludeTools": ["b"]}), "tool rules"),
    ] {
        let plain = fixture.scripted("plain", json!({}), json!({}));
        fixture.configure(json!({"s": fixture.scripted("s", json!({}), keys), "plain": plain}));
        for args in [
            &["call", "s", "echo"][..],
            &["batch", "plain", r#"[{"tool":"echo"},{"mcpName":"s","tool":"echo"}]"#],
            &["start", "s"],
            &["run", "double"],
            &["search", "echo"],
        ] {
            daemon.assert_refuses(args, &format!("the server s ({feature})"));
        }
        for server in [None, Some("s")] {
            let refusal = Host::connect(fixture, server, ERAS[0], json!({})).handshake;
            assert_contains(
                string(&refusal["error"]["message"]),
                &format!("{TOO_OLD} the server s ({feature})"),
            );
        }
        fixture.run(&["call", "plain", "echo"]).ok();
        fixture.run(&["stop", "s"]).ok();
        assert_eq!(daemon.take_actions(), ["call", "stop"]);
    }

    fixture.configure(json!({"s": {"command": "c", "sandboxed": true}}));
    daemon.assert_refuses(&["call", "s", "echo"], "the server s (a mistake");
    fixture.configure(json!({"s": {"command": "c"}}));
    for (setting, feature) in [("sandbox = true", "sandbox"), ("mutating_tools = 'deny'", "tool rules")] {
        fixture.write_state("settings.toml", setting);
        daemon.assert_refuses(&["call", "s", "echo"], &format!("the server s ({feature})"));
    }
}

#[test]
fn no_command_writes_a_restriction_that_its_hosts_would_get_past() {
    let daemon = OlderDaemon::busy(Fixture::plain());
    let fixture = &daemon.fixture;
    let config = || std::fs::read_to_string(fixture.home.join("mcp-configs.json")).unwrap();
    let before = config();
    fixture.write("project/.mcp.json", r#"{"mcpServers":{"p":{"command":"c","sandbox":true}}}"#);
    for (args, feature) in [
        (&["add", "--sandbox", "new", "--", "c"][..], "the server new (sandbox)"),
        (&["import", "project/.mcp.json"], "the server p (sandbox)"),
        (&["trust", "project"], "the server p (sandbox)"),
        (&["allow", "s", "read", "project"], "allow"),
        (&["install"], "install"),
        (&["update"], "update"),
        (&["rollback", "s"], "rollback"),
        (&["connect", "cursor"], "connect"),
    ] {
        daemon.assert_refuses(args, feature);
    }
    assert_eq!(config(), before);
    assert!(!fixture.home.join("trust.json").exists() && !fixture.path(".cursor").exists());
    fixture.run(&["add", "new", "--", "c"]).ok();
}

#[test]
fn an_idle_one_makes_way_and_the_request_runs_once() {
    let daemon = OlderDaemon::start(Fixture::plain(), true);
    let steps = r#"[{"tool":"fail","if":"false"},{"tool":"echo"}]"#;
    assert_eq!(daemon.fixture.run(&["batch", "s", steps]).ok().stderr, "");
    assert_eq!(daemon.fixture.recorded("s", "call"), ["call echo"]);

    let daemon = OlderDaemon::start(Fixture::plain(), true);
    daemon.fixture.run(&["add", "--sandbox", "new", "--", "c"]).ok();
    assert!(!daemon.fixture.home.join("manager.sock").exists());
}

#[test]
fn the_advice_fits_a_service_and_a_daemon_at_a_url() {
    let daemon = OlderDaemon::busy(Release::named("1.0.0").restore_home().fixture);
    daemon.fixture.run(&["reload"]).fails(2, "To switch, run: mcp-on-demand service install");

    let remote =
        MockHttpServer::start(|request, mut responder| responder.write(&replayed_response(&request.json())));
    let fixture = Fixture::new().set("MCP_ON_DEMAND_URL", format!("http://{}", remote.address));
    let refusal = fixture.run(&["token", "create", "ci", "--read-only", "--json"]).fails(2, TOO_OLD).json();
    assert_error(&refusal, "bad_request", "Ask its admin to upgrade it.");
    fixture.run(&["call", "s", "echo"]).ok();
    let actions: Vec<_> =
        remote.requests("").iter().map(|request| request.json()["action"].clone()).collect();
    assert_eq!(actions, ["list", "call"]);
}
