//! Which caller gets which session, what one caller can learn about another, and each caller's quotas.

use crate::support::*;

#[test]
fn scope_and_instance_choose_the_process() {
    let fixture = Fixture::new();
    let by_project = fixture.scripted("p", json!({}), json!({"scope": "project"}));
    fixture.configure(json!({"s": fixture.scripted("s", json!({}), json!({})), "p": by_project}));
    for folder in ["a/.git/HEAD", "a/deep/file", "b/.git/HEAD"] {
        fixture.write(folder, "");
    }
    let pid = |folder: &str, args: &[&str]| {
        let outcome = fixture.run_in(folder, &[&["call"], args].concat());
        outcome.structured()["pid"].as_u64().unwrap() as u32
    };
    let (common, private) = (pid("a", &["s", "info"]), pid("a", &["s", "info", "--instance", "mine"]));
    assert_eq!((pid("b", &["s", "info"]), pid("b", &["s", "info", "--instance", "mine"])), (common, private));
    assert_eq!(pid("a/deep", &["p", "info"]), pid("a", &["p", "info"]));
    assert_ne!(pid("b", &["p", "info"]), pid("a", &["p", "info"]));

    fixture.run(&["stop", "s", "--instance", "mine"]).ok();
    os::wait_for_exit(&[private]);
    assert_eq!(pid("a", &["s", "info"]), common);
    assert_eq!(fixture.run(&["mcp", "--instance", "a b"]).status, Some(2));
}

#[test]
fn a_caller_cannot_see_or_change_another_callers_session_log_job_or_result() {
    let team = Team::with("");
    let (first, second) = (team.member("first"), team.member("second"));
    let pid = team.pid("first", "s");
    first.run(&["call", "s", "stderr", "line=private-line\n", "times:=1"]).ok();
    let large = first.run(&["call", "s", "big", "bytes:=50000", "--text"]).ok().stdout;
    let job = first.run(&["call", "s", "wait", "--detach", "--text"]).ok().stdout.trim().to_owned();
    wait_until("the log", || first.run(&["logs", "s"]).stdout.contains("private-line"));

    assert_eq!(team.post("second", json!({"action": "list"}))["details"], json!([]));
    assert_eq!(team.post("second", json!({"action": "overview"}))["recent"], json!([]));
    assert!(!second.run(&["logs", "s"]).stdout.contains("private-line"));
    second.run(&["logs", "s~first"]).fails(1, "Unknown MCP");
    second.run(&["stop", "s"]).fails(1, "No active session");
    second.run(&["result", result_id(&large)]).fails(1, "There is no result");
    for command in ["result", "wait", "cancel"] {
        second.run(&["job", command, &job]).fails(1, "There is no job");
    }
    assert_eq!(second.run(&["job", "list"]).ok().stdout, "No jobs\n");
    assert_ne!(team.pid("second", "s"), pid);
    assert_eq!((team.pid("first", "s"), team.pid("first", "common")), (pid, team.pid("second", "common")));
    first.run(&["result", result_id(&large)]).ok();
    assert_contains(first.run(&["job", "list"]).ok().stdout, "running");

    let admin = team.member("admin");
    assert_contains(admin.run(&["logs", "s", "--caller", "first"]).ok().stdout, "private-line");
    admin.run(&["call", "s", "echo"]).ok();
    let as_another = json!({"action": "call", "mcpName": "s", "toolName": "echo", "caller": "first"});
    assert_eq!(team.post("admin", as_another)["code"], "denied");
    admin.run(&["stop", "s", "--caller", "first"]).ok();
    os::wait_for_exit(&[pid]);
}

#[test]
fn the_daemon_does_no_file_work_for_a_caller_and_ignores_their_directory_and_environment() {
    let team = Team::with("");
    let daemons_file = team.fixture.write("private", "the daemon's text");
    let written = team.fixture.path("written");
    for who in ["first", "admin"] {
        let reply =
            team.call(who, "s", "echo", json!({"text": format!("file://{}", daemons_file.display())}));
        assert!(!reply.to_string().contains("the daemon's text"), "{reply}");
        let save = json!({"action": "call", "mcpName": "s", "toolName": "echo", "save": written});
        assert_eq!((&team.post(who, save)["code"], written.exists()), (&json!("denied"), false));
    }
    let info = json!({"action": "call", "mcpName": "common", "toolName": "info", "cwd": "/usr", "callerEnv": {"LANG": "theirs"}});
    let info = &team.post("first", info)["result"]["structuredContent"];
    assert!(info["pid"].is_u64() && info["cwd"] != "/usr" && info["env"]["LANG"] != "theirs", "{info}");
    team.member("admin").run(&["add", "x", "--", "true"]).fails(6, "cannot change a daemon");
}

#[test]
fn the_cli_of_a_remote_caller_reads_and_writes_files_itself() {
    let team = Team::with("");
    let member = team.member("first");
    member.write("note", "my text");
    for args in [&["text=file://./note"][..], &["text=@note"], &[r#"{"text":"file://./note"}"#]] {
        assert_contains(member.run(&[&["call", "s", "echo"], args].concat()).ok().stdout, "my text");
    }
    member.run(&["call", "s", "echo", "a=1", "--save", "out"]).ok();
    assert_contains(std::fs::read_to_string(member.path("out")).unwrap(), r#""a""#);
    member.run(&["call", "s", "echo", "--detach", "--save", "out"]).fails(2, "Give --save to `job wait`");
    let image =
        json!({"result": {"content": [{"type": "image", "mimeType": "image/png", "data": "cGl4ZWxz"}]}});
    let path = member.run(&["call", "s", "result", &image.to_string(), "--text"]).ok().stdout;
    assert!(path.starts_with(member.root().to_str().unwrap()), "{path}");
    assert_eq!(std::fs::read(path.trim()).unwrap(), b"pixels");
    assert_eq!(member.session_file(), None);
}

#[test]
fn the_heaviest_callers_longest_idle_session_makes_room_and_a_busy_one_never_does() {
    let team = Team::with("max_sessions_per_caller = 2\nmax_sessions = 3");
    let call = |who, instance: &str| {
        team.post(who, json!({"action": "call", "mcpName": "s", "toolName": "info", "instance": instance}))
    };
    let pid =
        |who, instance| call(who, instance)["result"]["structuredContent"]["pid"].as_u64().unwrap() as u32;
    let (others, older, newer) = (pid("second", "a"), pid("first", "a"), pid("first", "b"));
    pid("first", "a");
    let newest = pid("first", "c");
    os::wait_for_exit(&[newer]);
    assert_eq!(pid("first", "a"), older);
    assert_eq!(team.post("second", json!({"action": "list"}))["details"][0]["pid"], others);
    pid("admin", "a");
    os::wait_for_exit(&[newest]);
    assert_eq!(
        team.fixture.metric("session_stops_total", &[("server", "s"), ("reason", "evicted")]),
        Some(2.0)
    );

    team.member("admin").run(&["stop", "s", "--instance", "a"]).ok();
    assert_contains(call("first", "c")["notice"].as_str().unwrap(), "to make room");

    let member = team.member("first");
    let _held = ["a", "c"].map(|instance| member.spawn(&["call", "s", "wait", "--instance", instance]));
    wait_until("both calls", || team.fixture.recorded("s", "call wait").len() == 2);
    assert_error(&call("first", "d"), "busy", "max_sessions_per_caller");
    assert_eq!(pid("second", "a"), others);
}

#[test]
fn one_busy_caller_leaves_room_for_the_rest() {
    let team = Team::with("max_calls_per_caller = 6");
    let member = team.member("first");
    let _held: Vec<_> = (0..6).map(|_| member.spawn(&["call", "common", "wait"])).collect();
    wait_until("all to arrive", || {
        team.fixture.metric("calls_in_flight", &[("server", "common")]) == Some(6.0)
    });
    wait_until("their share to be sent", || team.fixture.recorded("common", "call wait").len() == 2);
    assert_error(&team.call("first", "s", "echo", json!({})), "busy", "max_calls_per_caller");
    assert_eq!(team.call("second", "common", "echo", json!({}))["success"], true);
    assert_eq!(team.fixture.recorded("common", "call wait").len(), 2);
}

#[test]
fn a_guest_of_a_personal_daemon_does_not_see_the_owners_sessions() {
    let fixture = Fixture::plain();
    let bearer = format!("Bearer {}", fixture.run(&["token", "create", "guest"]).ok().stdout.trim());
    fixture.pid_of("s");
    assert_contains(
        fixture.post_raw(&[("authorization", &bearer)], r#"{"action":"list"}"#).1,
        r#""details":[]"#,
    );
}

#[test]
fn a_shared_session_hides_its_stderr_and_lists_no_tools_of_a_private_instance() {
    let team = Team::with("");
    for (who, server, is_shown) in
        [("first", "common", false), ("admin", "common", true), ("first", "s", true)]
    {
        let error = team.member(who).run(&["call", server, "crash"]).fails(5, "not repeated").stderr;
        assert_eq!(error.contains("about to crash"), is_shown, "{error}");
    }
    let first = team.member("first");
    first.run(&["call", "common", "add_tool", "name=mine", "--instance", "a"]).ok();
    first.run(&["call", "common", "mine", "--instance", "a"]).ok();
    team.member("admin").run(&["stop", "common"]);
    assert!(!team.member("second").run(&["tools", "common"]).ok().stdout.contains("mine"));
}

#[test]
fn a_server_name_cannot_collide_with_the_session_key_of_another_server() {
    let fixture = Fixture::new();
    let entry = |name: &str| {
        (
            name.to_owned(),
            fixture.scripted(
                name,
                json!({}),
                json!({"scope": if name == "s" { "caller" } else { "shared" }}),
            ),
        )
    };
    fixture.configure(["s", "s~first", "s~first#a"].into_iter().map(entry).collect());
    let team = Team::in_fixture(fixture, "");
    team.pid("first", "s~first");
    team.pid("first", "s~first#a");
    team.pid("first", "s");
    team.member("first").run(&["call", "s", "info", "--instance", "a"]).ok();
    assert_eq!(team.fixture.recorded("s", "start").len(), 2);
}

#[test]
fn a_confirmation_shows_no_file_that_a_workflow_reads() {
    let fixture = Fixture::with_server(json!({}), json!({"confirmTools": ["echo"]}));
    fixture.write(".mcp-on-demand/workflows/key", "the key's text");
    let step = json!({"tool": "echo", "args": {"key": "file://./key", "n": {"$jq": "1 + 1"}}});
    fixture.write_workflow("w", &json!({"description": "d", "mcpName": "s", "toolCalls": [step]}));
    let team = Team::in_fixture(fixture, "");
    let member = team.member("first");
    let host = Host::connect(&member, None, ERAS[0], json!({"elicitation": {}}));
    let (question, reply) = host.call_answering(
        "call",
        json!({"server": "workflows", "tool": "w"}),
        json!({"action": "accept", "content": {"confirm": true}}),
    );
    assert_contains(question["params"]["message"].as_str().unwrap(), "key: \"file://./key\"\nn: 2");
    assert_contains(text_of(&reply), "the key's text");
}
