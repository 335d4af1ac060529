//! How a sandbox's denials are explained, recorded and shown.

use std::net::TcpListener;

use crate::sandbox_matrix::kernel::Kernel;
use crate::support::*;

/// Returns the entry of a scripted server with the probing tools, in a sandbox with these grants.
fn probing_server(mut script: Value, grants: Value) -> Value {
    script["probes"] = json!(true);
    json!({"command": SCRIPTED_SERVER, "args": [script.to_string()], "sandbox": grants})
}

fn with_probing_server(grants: Value) -> Fixture {
    let fixture = Fixture::new();
    fixture.configure(json!({"s": probing_server(json!({}), grants)}));
    fixture
}

/// A listener of the test's own, which no sandbox is granted.
struct UngrantedPort {
    _listener: TcpListener,
    address: String,
    port: u16,
}

impl UngrantedPort {
    fn open() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        Self { _listener: listener, address: address.to_string(), port: address.port() }
    }

    fn command(&self, server: &str) -> String {
        format!("`mcp-on-demand allow {server} net localhost:{}`", self.port)
    }

    /// The arguments of the probe `run`, which connects `times` times, and then runs `then`. Neither the arguments
    /// nor the output name the host.
    fn connect_quietly(&self, times: usize, then: &str) -> Value {
        let script = format!(
            "for i in $(seq {times}); do {{ true </dev/tcp/127.0.0.$((1))/{}; }} 2>/dev/null; done; {then}",
            self.port
        );
        json!({"command": ["/bin/bash", "-c", script]})
    }
}

fn audited_denials(fixture: &Fixture) -> Vec<Value> {
    fixture.audit_lines().into_iter().filter(|line| line["door"] == "sandbox").collect()
}

#[test]
fn every_front_end_names_the_refused_host_and_its_command() {
    let (fixture, ungranted) = (with_probing_server(json!(true)), UngrantedPort::open());
    let arguments = json!({"address": ungranted.address});

    let output = fixture.run(&["call", "s", "connect", &arguments.to_string()]);
    assert_eq!(output.status, Some(1));
    assert_contains(
        output.stdout + &output.stderr,
        &format!("ask the user to run {}", ungranted.command("s")),
    );

    let reply = fixture.call("s", "connect", arguments.clone());
    assert_contains(reply["notice"].as_str().unwrap(), &ungranted.command("s"));
    assert_eq!(reply["result"]["content"].as_array().unwrap().len(), 1);

    let gateway = Host::connect(&fixture, None, ERAS[0], json!({}));
    let through_gateway = gateway.call("call", json!({"server": "s", "tool": "connect", "args": arguments}));
    assert_contains(through_gateway["result"]["content"].to_string(), &ungranted.command("s"));

    for era in ERAS {
        let passed = Host::connect(&fixture, Some("s"), era, json!({})).call("connect", arguments.clone());
        assert_eq!(passed["result"]["content"][0], reply["result"]["content"][0]);
        assert_eq!(passed["result"]["structuredContent"], reply["result"]["structuredContent"]);
        assert_contains(passed["result"]["content"][1]["text"].as_str().unwrap(), &ungranted.command("s"));
    }

    let unrelated = fixture.call("s", "fail", json!({}));
    assert_eq!((&unrelated["result"]["isError"], &unrelated["notice"]), (&json!(true), &Value::Null));
}

#[test]
fn a_protocol_error_a_timeout_and_a_crash_are_explained_too() {
    let (fixture, ungranted) = (with_probing_server(json!(true)), UngrantedPort::open());
    let succeeded =
        fixture.run(&["call", "s", "run", &ungranted.connect_quietly(1, "true").to_string()]).ok();
    assert_eq!(succeeded.json()["notice"], Value::Null);

    let error = json!({"code": -32000, "message": format!("{} is down", ungranted.address), "data": [1]});
    let output = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"error\":{error}}}\n");
    assert_error(
        &fixture.call("s", "raw", json!({"output": output})),
        "server_error",
        &ungranted.command("s"),
    );
    let passed =
        Host::connect(&fixture, Some("s"), ERAS[0], json!({})).call("raw", json!({"output": output}));
    assert_eq!((&passed["error"]["code"], &passed["error"]["data"]), (&error["code"], &error["data"]));
    let message = passed["error"]["message"].as_str().unwrap();
    assert!(message.starts_with(error["message"].as_str().unwrap()), "{message}");
    assert_contains(message, &ungranted.command("s"));

    let crashed = fixture.call("s", "run", ungranted.connect_quietly(1, "kill -KILL $PPID"));
    assert_error(&crashed, "outcome_unknown", &ungranted.command("s"));
    assert_eq!(crashed["error"].as_str().unwrap().matches("mcp-on-demand allow").count(), 1);

    let keeps_trying = ungranted.connect_quietly(1, "sleep 0.1; exec bash -c \"$BASH_EXECUTION_STRING\"");
    let timed_out = fixture.run(&["call", "s", "run", &keeps_trying.to_string(), "--timeout", "3s"]);
    timed_out.fails(4, &ungranted.command("s"));
}

#[test]
fn a_failed_start_names_the_host_or_the_path_or_the_way_to_install() {
    let (fixture, ungranted) = (Fixture::new(), UngrantedPort::open());
    let file = fixture.write("notes/a.txt", "");
    let launcher =
        fixture.write("bin/npx", "#!/bin/sh\necho retries=$npm_config_fetch_retries >&2\nexit 1\n");
    std::fs::set_permissions(&launcher, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let failing_at = |probe: Value| probing_server(json!({"probeAtStart": probe}), json!(true));
    fixture.configure(json!({
        "host": failing_at(json!(["connect", {"address": ungranted.address}])),
        "path": failing_at(json!(["read", {"path": file}])),
        "module": {"command": "sh", "args": ["-c", "echo No module named app >&2; exit 1"], "sandbox": true},
        "package": {"command": launcher, "args": ["-y", "a-package"], "sandbox": true},
    }));
    fixture.run(&["start", "host"]).fails(3, &ungranted.command("host"));
    fixture.run(&["start", "path"]).fails(3, &format!("`mcp-on-demand allow path read {}`", file.display()));
    fixture.run(&["start", "module"]).fails(3, "`mcp-on-demand allow module read FOLDER`");
    fixture.run(&["start", "package"]).fails(3, "`mcp-on-demand install package`").fails(3, "retries=0");
}

#[test]
fn a_sandbox_that_cannot_be_set_up_is_not_restarted_like_a_crash() {
    let fixture = with_probing_server(json!({"read": ["~/later"]}));
    fixture.run(&["start", "s"]).fails(3, "later");
    let server = wait_for("the session to settle", || {
        let servers = fixture.post(json!({"action": "overview"}))["servers"].clone();
        let is_settled =
            |it: &&Value| it["name"] == "s" && (it["state"] == "stopped" || it["state"] == "failed");
        servers.as_array().unwrap().iter().find(is_settled).cloned()
    });
    assert_eq!((&server["state"], &server["restarts"]), (&json!("stopped"), &json!(0)));
    fixture.write("later/a.txt", "");
    fixture.run(&["call", "s", "echo"]).ok();
}

#[test]
fn a_file_error_gets_the_grant_that_lifts_it_and_a_hidden_path_gets_none() {
    let fixture = with_probing_server(json!(true));
    let file = fixture.write("my notes/a.txt", "milk");
    let notice = |tool: &str, path: &std::path::Path| {
        let reply = fixture.call("s", tool, json!({"path": path, "text": "tea"}));
        assert_eq!(reply["result"]["isError"], true, "{reply}");
        reply["notice"].as_str().unwrap_or_default().to_owned()
    };
    fixture.run(&["start", "s"]).ok();
    assert_eq!(notice("read", &fixture.path("my notes/absent.txt")), "");
    let of_hidden = notice("read", &fixture.home.join("mcp-configs.json"));
    assert!(of_hidden.contains("no grant opens") && !of_hidden.contains("allow s"), "{of_hidden}");

    let (folder, new_file) = (fixture.path("my notes"), fixture.path("my notes/b.txt"));
    for (access, path, granted) in [("read", &file, &file), ("write", &new_file, &folder)] {
        let granted = granted.to_str().unwrap();
        assert_contains(notice(access, path), &format!("`mcp-on-demand allow s {access} '{granted}'`"));
        fixture.run(&["allow", "s", access, granted]).ok();
        fixture.run(&["call", "s", access, &json!({"path": path, "text": "tea"}).to_string()]).ok();
    }
}

#[test]
fn a_guest_learns_of_a_refused_host_but_not_which_files_exist() {
    let (fixture, ungranted) = (Fixture::new(), UngrantedPort::open());
    let file = fixture.write("notes/a.txt", "");
    let mut common = probing_server(json!({}), json!(true));
    common["scope"] = json!("shared");
    fixture
        .configure(json!({"s": probing_server(json!({}), json!({"network": ["a.test"]})), "common": common}));
    let team = Team::in_fixture(fixture, "");
    let notice = |token, tool, arguments| team.call(token, "s", tool, arguments)["notice"].to_string();

    assert_contains(notice("admin", "read", json!({"path": file})), "allow s read");
    assert_eq!(notice("first", "read", json!({"path": file})), "null");
    let of_host = notice("first", "connect", json!({"address": ungranted.address}));
    assert_contains(of_host, &format!("ask the daemon's owner to run {}", ungranted.command("s")));
    assert_eq!(wait_for("a denial", || audited_denials(&team.fixture).pop())["caller"], "first");

    // In a shared session, a denial that the failure does not name may be another caller's.
    let unnamed = |token| {
        team.call(token, "common", "run", ungranted.connect_quietly(1, "false"))["notice"].to_string()
    };
    assert_contains(unnamed("admin"), &ungranted.command("common"));
    assert_eq!(unnamed("first"), "null");

    let shown_to = |token| {
        let overview = team.post(token, json!({"action": "overview"}));
        overview["servers"].as_array().unwrap().iter().find(|it| it["name"] == "s").unwrap()["sandbox"]
            .clone()
    };
    assert_eq!(shown_to("admin"), json!({"read": [], "write": [], "network": ["a.test"]}));
    assert_eq!(shown_to("first"), json!({}));
}

#[test]
fn every_denial_is_counted_but_repeats_share_one_line_in_the_logs() {
    let (fixture, ungranted) = (with_probing_server(json!(true)), UngrantedPort::open());
    fixture.run(&["start", "s"]).ok();
    let counted = || fixture.metric("sandbox_denials_total", &[("server", "s"), ("reason", "host")]);
    assert_eq!(counted(), Some(0.0));
    fixture.call("s", "run", ungranted.connect_quietly(1000, "true"));
    fixture.run(&["stop", "s"]).ok();

    let lines = wait_for("the summary", || Some(audited_denials(&fixture)).filter(|lines| lines.len() >= 2));
    assert_eq!(lines.len(), 2, "{lines:?}");
    assert_eq!((&lines[0]["target"], &lines[0]["outcome"]), (&json!(ungranted.address), &json!("denied")));
    assert_eq!(lines[1]["leftOut"], 999);
    assert_eq!(counted(), Some(1000.0));
    let log = fixture.run(&["logs", "s"]).ok().stdout;
    assert_eq!(log.matches(&format!("refused a connection to {}", ungranted.address)).count(), 1, "{log}");
    assert_contains(&log, ungranted.command("s").trim_matches('`'));
    assert_contains(&log, "repeats or too many: 999");
}

#[test]
fn many_hosts_make_a_short_error_and_a_secret_in_one_is_hidden() {
    let fixture = Fixture::new();
    let mut entry = probing_server(json!({}), json!(true));
    entry["env"] = json!({"API_TOKEN": "Tok3nOfTheServer"});
    fixture.configure(json!({"s": entry}));
    fixture.run(&["start", "s"]).ok();
    let look_up = |names: &str| {
        let script = format!("for name in {names}; do getent hosts $name.invalid; done; exit 1");
        fixture.call("s", "run", json!({"command": ["/bin/bash", "-c", script]}))["notice"].to_string()
    };
    let of_secret = look_up("$API_TOKEN");
    assert!(of_secret.contains("[redacted].invalid") && !of_secret.contains("allow"), "{of_secret}");
    let of_many = look_up("host{1..30}");
    assert_eq!(of_many.matches("mcp-on-demand allow").count(), 2, "{of_many}");
    assert_contains(of_many, "It refused 28 more");

    fixture.run(&["stop", "s"]).ok();
    let has_summary = |lines: &Vec<Value>| lines.last().is_some_and(|line| line["leftOut"].is_u64());
    let lines = wait_for("the summary", || Some(audited_denials(&fixture)).filter(has_summary));
    assert_eq!(lines.len(), 21);
    let recorded = json!(lines).to_string() + &fixture.run(&["logs", "s"]).stdout;
    assert!(!recorded.to_lowercase().contains("tok3noftheserver"), "{recorded}");
}

#[test]
fn doctor_and_status_show_what_is_in_force_and_both_mechanisms_explain_a_denial() {
    for (kernel, mechanism) in
        [(Kernel::WITH_NAMESPACES, "namespaces"), (Kernel::OLDEST_FALLBACK, "landlock")]
    {
        let fixture = with_probing_server(json!({"read": ["~/notes"], "network": ["a.test:443"]}));
        fixture.write("notes/a.txt", "");
        let _daemon = kernel.start(&mut fixture.command(&["manager"]));
        wait_until("the daemon", || fixture.session_file().is_some());

        let report = fixture.run(&["doctor", "s", "--text"]).stdout;
        assert_contains(&report, &format!("s: sandboxed by {mechanism}: read ~/notes; net a.test:443"));
        assert_eq!(report.contains("cannot listen on a port"), mechanism == "landlock");

        let (file, ungranted) = (fixture.write("other/a.txt", ""), UngrantedPort::open());
        let notice = |tool, arguments| fixture.call("s", tool, arguments)["notice"].to_string();
        assert_contains(notice("read", json!({"path": file})), &format!("allow s read {}`", file.display()));
        assert_contains(notice("connect", json!({"address": ungranted.address})), &ungranted.command("s"));
        assert_eq!(fixture.session_status("s")["sandbox"], mechanism);
    }
}
