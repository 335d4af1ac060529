//! The command `secret`, and `${secret:NAME}` in a server's entry.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::web::{self, MockHttpServer};
use crate::support::*;

const NEEDS_KEY: &str = "mcp-on-demand secret set KEY";

fn set(fixture: &Fixture, name: &str, input: &str) -> CommandOutput {
    fixture.spawn(&["secret", "set", name]).with_stdin(input).finish()
}

fn server_with_key(fixture: &Fixture, name: &str, scope: &str) -> Value {
    fixture.scripted(name, json!({}), json!({"scope": scope, "env": {"PLAIN": "${secret:KEY}"}}))
}

#[track_caller]
fn key_of(fixture: &Fixture, server: &str) -> Value {
    fixture.info(server)["env"]["PLAIN"].clone()
}

fn with_token(daemon: &Fixture, token: &str) -> Fixture {
    Fixture::new().set("MCP_ON_DEMAND_URL", daemon.url()).set("MCP_ON_DEMAND_TOKEN", token.trim())
}

/// Returns the text of every file under `folder`, apart from the store itself.
fn text_outside_store(folder: &Path) -> String {
    let mut text = String::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.ends_with("secrets") {
            text += &text_outside_store(&path);
        } else if path.is_file() {
            text += &fs::read_to_string(path).unwrap_or_default();
        }
    }
    text
}

#[test]
fn the_owners_secret_reaches_every_scope_and_a_change_holds_for_the_next_call() {
    let fixture = Fixture::new();
    let scopes = ["caller", "project", "shared"];
    fixture.configure(scopes.iter().map(|scope| (*scope, server_with_key(&fixture, scope, scope))).collect());

    // More failures than a server's restarts allow still cause no backoff.
    for _ in 0..7 {
        assert_error(&fixture.call("caller", "echo", json!({})), "start_failed", NEEDS_KEY);
    }
    let details = fixture.run(&["list"]).ok().json()["details"].to_string();
    assert!(!details.contains("\"failed\"") && !details.contains("\"backoff\""), "{details}");
    assert_contains(fixture.run(&["servers"]).stdout, NEEDS_KEY);
    assert_eq!(fixture.run(&["secret", "list"]).ok().stdout, "KEY: not set, for caller, project, shared\n");

    set(&fixture, "KEY", "first-value\r\n").ok();
    assert!(!fixture.run(&["servers"]).ok().stdout.contains("secret"));
    for scope in scopes {
        assert_eq!(key_of(&fixture, scope), "first-value");
    }
    let pid = fixture.pid_of("caller");
    set(&fixture, "KEY", "first-value").ok();
    set(&fixture, "OTHER", "unrelated").ok();
    assert_eq!(fixture.pid_of("caller"), pid);

    let in_flight = fixture.hold_call("caller", "held");
    set(&fixture, "KEY", "second-value\n").ok();
    let next = fixture.spawn(&["call", "caller", "info"]);
    fixture.release("held");
    in_flight.finish().ok();
    let next = next.finish().ok().json();
    assert_eq!(next["result"]["structuredContent"]["env"]["PLAIN"], "second-value");
    assert_contains(next.to_string(), "one of its secrets changed");

    fixture.run(&["shutdown"]).ok();
    assert_eq!(key_of(&fixture, "shared"), "second-value");
    fixture.run(&["secret", "remove", "KEY"]).ok();
    fixture.run(&["call", "shared", "echo"]).fails(3, NEEDS_KEY);
    fixture.run(&["secret", "remove", "KEY"]).fails(2, "OTHER");
}

#[test]
fn a_secret_works_wherever_a_variable_does_and_survives_an_import() {
    let remote = MockHttpServer::start(web::modern);
    let fixture = Fixture::new();
    let local = json!({
        "command": "${secret:PROGRAM}",
        "args": ["{}", "--key=${secret:KEY}", "${secret:0:4}", "$${secret:KEY}"],
        "env": {"A": "${UNSET:-${secret:KEY}}", "B": "${secret:UNSET:-fallback}", "C": "${secret:ODD}"},
    });
    let headers = json!({"Authorization": "Bearer ${secret:KEY}", "X-Optional": "${secret:UNSET:-}"});
    let servers = json!({"local": local, "remote": {"httpUrl": "${secret:URL}", "headers": headers}});
    fixture.write(".gemini/settings.json", json!({"mcpServers": servers}).to_string());
    fixture.run(&["import", "--from", "gemini"]).ok();
    for (name, value) in
        [("PROGRAM", SCRIPTED_SERVER), ("KEY", "the-key"), ("URL", &remote.url()), ("ODD", "${HOME}\nline 2")]
    {
        set(&fixture, name, value).ok();
    }

    let info = fixture.info("local");
    assert_contains(info["args"].to_string(), r#""--key=the-key","${secret:0:4}","${secret:KEY}""#);
    assert_eq!(
        [&info["env"]["A"], &info["env"]["B"], &info["env"]["C"]],
        ["the-key", "fallback", "${HOME}\nline 2"]
    );
    fixture.run(&["call", "remote", "echo"]).ok();
    let request = remote.requests("tools/call").pop().unwrap();
    assert_eq!([request.header("authorization"), request.header("x-optional")], ["Bearer the-key", ""]);
}

#[test]
fn a_value_comes_from_a_pipe_or_a_prompt_within_bounds_and_the_store_is_private() {
    let fixture = Fixture::new();
    fixture.configure(json!({"s": server_with_key(&fixture, "s", "caller")}));
    let utf16: Vec<_> = "\u{feff}from-powershell\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let input = File::open(fixture.write("input", utf16)).unwrap();
    assert!(fixture.command(&["secret", "set", "KEY"]).stdin(input).output().unwrap().status.success());
    assert_eq!(key_of(&fixture, "s"), "from-powershell");

    // The prompt reads the controlling terminal, which `setsid` makes of stdin.
    let mut command = fixture.program("setsid");
    command.args(["--ctty", "--wait", BINARY, "secret", "set", "KEY"]);
    let mut terminal = Terminal::start(command);
    terminal.expect("Value of KEY").wait_until_typing_is_hidden().enter("typed-value");
    assert!(terminal.finish().status.success());

    for args in [&["KEY", "on-the-line"][..], &["KEY=on-the-line"], &["on-the-line!"]] {
        let refused = fixture.run(&[&["secret", "set"], args].concat()).fails(2, "name");
        assert!(!refused.stderr.contains("on-the-line"), "{refused:?}");
    }
    set(&fixture, "KEY", "\n").fails(2, "empty");
    set(&fixture, "KEY", &"x".repeat(16 * 1024 + 1)).fails(2, "16 KiB");
    let post = |name: &str, value: &str| {
        fixture.post(json!({"action": "secret", "command": "set", "name": name, "value": value}))
    };
    assert_error(&post("KEY", "a\0b"), "bad_request", "NUL");
    assert_error(&post("../KEY", "value"), "bad_request", "name");
    assert_eq!(key_of(&fixture, "s"), "typed-value");

    let file = fixture.home.join("secrets/owner.json");
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&file), mode(file.parent().unwrap())], [0o600, 0o700]);
    let mut stored: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    for number in 2..128 {
        stored["secrets"][format!("N{number}")] = stored["secrets"]["KEY"].clone();
    }
    fs::write(&file, stored.to_string()).unwrap();
    assert_eq!(post("LAST", "value")["success"], true);
    assert_error(&post("EXTRA", "value"), "too_large", "128");
    assert_eq!(post("KEY", "replaced")["success"], true);

    for (content, cause) in
        [(r#"{"version":2}"#, "newer version"), (r#"{"version":"typed-value"}"#, "damaged")]
    {
        fs::write(&file, content).unwrap();
        assert!(!set(&fixture, "KEY", "value").fails(1, cause).stderr.contains("typed-value"));
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
    fixture.run(&["restart", "s"]).fails(3, "damaged");
}

#[test]
fn a_viewer_is_told_which_role_it_takes_to_set_a_secret() {
    let fixture = Fixture::new();
    fixture.configure(json!({"s": server_with_key(&fixture, "s", "caller")}));
    let team = Team::in_fixture(fixture, "");
    let viewer = team.member("viewer");
    viewer.run(&["tools", "s"]).fails(3, "needs the role caller");
    assert_contains(viewer.run(&["servers"]).ok().stdout, "needs the role caller");
    assert_eq!(set(&viewer, "KEY", "value").status, Some(6));
}

#[test]
fn each_caller_has_their_own_secret_and_nobody_is_shown_it() {
    let fixture = Fixture::new();
    let reads_file = fixture.scripted("file", json!({}), json!({"env": {"A": "${file:${secret:KEY}}"}}));
    fixture.configure(json!({
        "s": server_with_key(&fixture, "s", "caller"),
        "per-project": server_with_key(&fixture, "per-project", "project"),
        "common": server_with_key(&fixture, "common", "shared"),
        "file": reads_file,
        "loud": {"command": "sh", "args": ["-c", "echo refused $0 >&2; exit 1", "${secret:KEY}"]},
    }));
    let team = Team::in_fixture(fixture, "audit_arguments = true");
    let [first, second, admin] = ["first", "second", "admin"].map(|name| team.member(name));

    set(&first, "KEY", "hidden-of-first").ok();
    let pid = team.pid("first", "s");
    second.run(&["call", "s", "echo"]).fails(3, NEEDS_KEY);
    second.run(&["secret", "remove", "KEY"]).fails(2, "no secret");
    set(&second, "KEY", "hidden-of-second").ok();
    for server in ["s", "per-project"] {
        assert_eq!(
            [key_of(&first, server), key_of(&second, server)],
            ["hidden-of-first", "hidden-of-second"]
        );
    }
    assert_eq!(team.pid("first", "s"), pid);

    first.run(&["call", "common", "echo"]).fails(3, "scope shared");
    first.run(&["call", "common", "echo", "--instance", "mine"]).fails(3, "scope shared");
    assert_contains(admin.run(&["doctor", "common"]).stdout, "scope shared");
    assert_eq!(team.fixture.recorded("common", "start"), [""; 0]);
    first.run(&["call", "file", "echo"]).fails(3, "choose the file");

    let refused = first.run(&["call", "loud", "echo"]).fails(3, "refused [redacted]");
    team.call("first", "s", "stderr", json!({"line": "key hidden-of-first\n", "times": 1}));
    wait_until("the log", || {
        admin.run(&["logs", "s", "--caller", "first"]).stdout.contains("key [redacted]")
    });
    let mut shown = refused.stderr;
    for caller in ["first", "admin"] {
        for action in ["secret", "status", "overview", "servers", "doctor", "logs", "review"] {
            shown += &team.post(caller, json!({"action": action, "tools": true})).to_string();
        }
    }
    assert_eq!(team.post("admin", json!({"action": "secret"}))["secrets"][0]["updated"], Value::Null);
    assert_eq!(team.post("admin", json!({"action": "secret", "caller": "first"}))["code"], "denied");

    let gateway = Host::connect(&first, None, ERAS[0], json!({}));
    let attempt = json!({"action": "secret", "command": "set", "name": "KEY", "value": "from-a-model"});
    for tool in ["secret", "search", "job"] {
        gateway.call(tool, attempt.clone());
    }
    assert_eq!(key_of(&first, "s"), "hidden-of-first");
    drop(gateway);

    admin.run(&["shutdown"]).ok();
    let stored = wait_for("the audit log", || {
        Some(text_outside_store(&team.fixture.home)).filter(|text| text.contains(r#""action":"shutdown""#))
    });
    assert_contains(&stored, r#""action":"secret set""#);
    assert!(!(shown.clone() + &stored).contains("hidden-of"), "{shown}\n{stored}");
}

#[test]
fn a_token_gets_neither_the_owners_secrets_nor_those_of_an_earlier_holder() {
    let fixture = Fixture::new();
    let server = |scope| server_with_key(&fixture, scope, scope);
    fixture.configure(json!({"s": server("caller"), "common": server("shared")}));
    set(&fixture, "KEY", "of-the-owner").ok();
    assert_eq!(key_of(&fixture, "common"), "of-the-owner");
    let create = || with_token(&fixture, &fixture.run(&["token", "create", "ci"]).ok().stdout);

    let holder = create();
    holder.run(&["call", "common", "echo"]).fails(3, "scope shared");
    holder.run(&["call", "s", "echo"]).fails(3, NEEDS_KEY);
    assert_contains(fixture.run(&["doctor", "common"]).ok().stdout, "Only you can use it");
    set(&holder, "KEY", "of-the-first").ok();
    assert_eq!(key_of(&holder, "s"), "of-the-first");
    assert_contains(fixture.run(&["token", "revoke", "ci"]).ok().stdout, "deleted its secrets");

    let holder = create();
    holder.run(&["call", "s", "echo"]).fails(3, NEEDS_KEY);
    set(&holder, "KEY", "of-the-second").ok();
    assert_eq!(key_of(&holder, "s"), "of-the-second");
    let mut tokens: Value =
        serde_json::from_slice(&fs::read(fixture.home.join("tokens.json")).unwrap()).unwrap();
    tokens["tokens"][0]["expires"] = json!("2020-01-01T00:00:00Z");
    fixture.write_state("tokens.json", tokens.to_string());
    create().run(&["call", "s", "echo"]).fails(3, NEEDS_KEY);
    assert_eq!(key_of(&fixture, "s"), "of-the-owner");
}

#[test]
fn a_token_neither_sees_nor_deletes_the_secrets_of_a_unix_user_of_its_name() {
    let fixture = Fixture::new();
    fixture.write_state("caller-names.json", r#"{"version":1,"names":{"ci":"user"}}"#);
    let stored =
        json!({"version": 1, "caller": "ci", "secrets": {"KEY": {"value": "of-the-user", "updated": ""}}});
    let of_user = fixture.write(".mcp-on-demand/secrets/caller-ci.json", stored.to_string());

    let holder = with_token(&fixture, &fixture.run(&["token", "create", "ci"]).ok().stdout);
    assert_eq!(holder.run(&["secret", "list"]).ok().stdout, "No secrets\n");
    set(&holder, "KEY", "of-the-token").ok();
    assert_contains(fixture.run(&["token", "revoke", "ci"]).ok().stdout, "deleted its secrets");
    assert_eq!(fs::read_to_string(of_user).unwrap(), stored.to_string());
}

#[test]
fn a_token_of_the_settings_keeps_its_secrets_when_another_of_its_name_comes_and_goes() {
    let team = Team::with("");
    let first = team.member("first");
    set(&first, "KEY", "of-the-first").ok();
    for command in ["create", "revoke"] {
        assert_contains(team.member("admin").run(&["token", command, "first"]).ok().stderr, "one caller");
        assert_eq!(first.run(&["secret", "list"]).ok().stdout, "KEY: set\n");
    }
}

#[test]
fn a_waiting_call_does_not_reach_a_shared_session_that_was_given_the_owners_secret() {
    let fixture = Fixture::with_server(json!({}), json!({"scope": "shared", "maxConcurrency": 1}));
    set(&fixture, "KEY", "of-the-owner").ok();
    let guest = with_token(&fixture, &fixture.run(&["token", "create", "ci"]).ok().stdout);
    let in_flight = fixture.hold_call("s", "held");
    let waiting = guest.spawn(&["call", "s", "info"]);
    wait_until("the call to wait", || fixture.run(&["list"]).json()["details"][0]["waiting"] == 1);

    fixture.configure(json!({"s": server_with_key(&fixture, "s", "shared")}));
    fixture.run(&["list"]).ok();
    fixture.release("held");
    in_flight.finish().ok();
    waiting.finish().fails(3, "who shares it");
}

#[test]
fn a_project_gets_secrets_only_after_trust_has_named_them() {
    let fixture = Fixture::new();
    let servers = json!({"mcpServers": {"local": server_with_key(&fixture, "local", "caller")}});
    fixture.write("project/.mcp.json", servers.to_string());
    let run = |args: &[&str]| fixture.run_in("project", args);
    set(&fixture, "KEY", "of-the-owner").ok();

    run(&["call", "local", "info"]).fails(6, "is not trusted");
    let preview = run(&["trust", "--dry-run"]).ok().stdout;
    assert_contains(&preview, "It gets your secrets: KEY");
    assert!(!preview.contains("of-the-owner"));
    assert_eq!(fixture.recorded("local", "start"), [""; 0]);

    run(&["trust"]).ok();
    for value in ["of-the-owner", "changed"] {
        set(&fixture, "KEY", value).ok();
        assert_eq!(run(&["call", "local", "info"]).structured()["env"]["PLAIN"], value);
    }
}
