//! The files under `/ui`, the `overview` action that the page reads, and the table that `status` prints. The
//! browser tests of the page are in `tests/real/page`.

use crate::support::*;

#[test]
fn every_file_of_the_page_is_served_with_a_strict_content_security_policy() {
    let fixture = Fixture::new().set("BROWSER", "true");
    assert_eq!(fixture.run(&["ui"]).ok().stdout.trim(), fixture.url() + "/ui");
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/server/ui")).unwrap().flatten() {
        let mut response =
            agent().get(format!("{}/ui/{}", fixture.url(), file.file_name().display())).call().unwrap();
        assert_contains(
            response.headers()["content-security-policy"].to_str().unwrap(),
            "default-src 'none'",
        );
        assert_eq!(response.body_mut().read_to_vec().unwrap(), std::fs::read(file.path()).unwrap());
    }
    assert_eq!(fixture.get("/ui/..%2f..%2ftoken", &[]).0, 404);
    assert_eq!(fixture.get("/ui", &[("host", "example.com")]).0, 403);
}

#[test]
fn overview_and_status_show_which_server_failed_and_why() {
    let fixture = Fixture::new();
    let sick = fixture.scripted("sick", json!({"failWhile": "locked"}), json!({"restart": {"attempts": 1}}));
    let well = fixture.scripted("well", json!({}), json!({}));
    let unused = fixture.scripted("unused", json!({}), json!({}));
    fixture.configure(json!({"well": well, "sick": sick, "unused": unused}));
    fixture.write("locked", "");
    for (server, tool) in [("well", "echo"), ("well", "reject"), ("sick", "echo")] {
        fixture.call(server, tool, json!({}));
    }
    fixture.wait_for_state("sick", "failed");

    let overview = fixture.post(json!({"action": "overview"}));
    assert_contains(
        overview["servers"][1]["sessions"][0]["stderr"].as_str().unwrap(),
        "the database is locked",
    );
    assert_eq!(overview["recent"][0]["outcome"], "start_failed");
    assert_eq!(overview["recent"][2]["tool"], "echo");

    let status = fixture.run(&["status"]).ok().stdout;
    let (summary, table) = status.split_once("\n\n").unwrap();
    assert!(summary.starts_with("Status: RUNNING\nPID: "));
    let rows: Vec<Vec<_>> =
        table.lines().skip(1).map(|row| row.split_whitespace().take(4).collect()).collect();
    assert_eq!(rows, [["well", "ready", "2", "1"], ["sick", "failed", "1", "1"]]);
    assert_contains(table, "status 3");
}

#[test]
fn metrics_count_a_session_as_down_for_as_long_as_the_page_does() {
    let fixture = Fixture::new();
    let keyless = fixture.scripted("keyless", json!({}), json!({"env": {"KEY": "${secret:KEY}"}}));
    fixture.configure(json!({"keyless": keyless}));
    let down_count = || fixture.metric("sessions_down", &[("server", "keyless")]);
    assert_eq!(down_count(), Some(0.0));

    fixture.run(&["start", "keyless"]).fails(3, "secret set");
    wait_until("the session to count as down", || down_count() == Some(1.0));
    assert_eq!(fixture.metric("sessions", &[("server", "keyless"), ("state", "stopped")]), Some(1.0));
    let overview = fixture.post(json!({"action": "overview"}));
    assert_eq!(overview["servers"][0]["sessions"][0]["unresolvedFault"], "start_failed");

    fixture.run(&["stop", "keyless"]).ok();
    wait_until("the fault to be cleared", || down_count() == Some(0.0));
}

#[test]
fn a_session_is_chosen_by_its_id_only_by_those_who_may_operate_it() {
    let team = Team::with("");
    let pids = ["first", "second"].map(|caller| team.pid(caller, "s"));
    team.pid("first", "common");
    let id_of = |caller: &str, server: &str| {
        let overview = team.post(caller, json!({"action": "overview"}));
        let server = overview["servers"].as_array().unwrap().iter().find(|it| it["name"] == server).unwrap();
        assert_eq!(server["sessions"].as_array().unwrap().len(), 1);
        server["sessions"][0]["id"].clone()
    };
    let (firsts, shared) = (id_of("first", "s"), id_of("first", "common"));
    for (caller, action, server, session, code) in [
        ("second", "stop", "s", &firsts, "no_session"),
        ("second", "restart", "s", &firsts, "no_session"),
        ("limited", "stop", "demo", &firsts, "no_session"),
        ("viewer", "stop", "s", &firsts, "denied"),
        ("first", "stop", "common", &shared, "denied"),
        ("admin", "start", "s", &firsts, "bad_request"),
    ] {
        let reply = team.post(caller, json!({"action": action, "mcpName": server, "session": session}));
        assert_eq!(reply["code"], code, "{caller} {action}: {reply}");
    }
    assert_eq!(team.pid("first", "s"), pids[0]);

    let reply = team.post("admin", json!({"action": "restart", "mcpName": "s", "session": firsts}));
    assert_eq!(reply["success"], true, "{reply}");
    assert_ne!(team.pid("first", "s"), pids[0]);
    assert_eq!(team.pid("second", "s"), pids[1]);
    let line = wait_for("the audit line", || {
        let mut lines = team.fixture.audit_lines().into_iter();
        lines.find(|line| line["action"] == "restart" && line["outcome"] == "ok")
    });
    assert_contains(line["for"].as_str().unwrap(), "first");
}

#[test]
fn stop_and_restart_name_the_sessions_that_they_leave_alone() {
    let fixture = Fixture::new();
    fixture.configure(json!({"s": fixture.scripted("s", json!({}), json!({}))}));
    fixture.run(&["start", "s", "--instance", "review"]).ok();
    for (action, notice) in [("restart", "were not restarted"), ("stop", "still run"), ("stop", "still run")]
    {
        let reply = fixture.post(json!({"action": action, "mcpName": "s"}));
        assert_contains(reply["notice"].as_str().unwrap(), &format!("{notice}: --instance review."));
    }
}
