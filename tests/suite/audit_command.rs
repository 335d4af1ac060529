//! The command and action `audit`, which read the audit log.

use std::fs;

use crate::support::*;

/// Runs `audit --json` with these flags, and returns the field `key` of each line.
#[track_caller]
fn column(fixture: &Fixture, flags: &[&str], key: &str) -> Vec<String> {
    let reply = fixture.run(&[&["audit", "--json"], flags].concat()).ok().json();
    reply["lines"]
        .as_array()
        .unwrap()
        .iter()
        .map(|line| line[key].as_str().unwrap_or("-").to_owned())
        .collect()
}

/// Makes a line as the first release wrote it, at noon UTC on a day of March 2026.
fn released_line(day: u32, tool: &str, further_fields: &str) -> String {
    format!(
        r#"{{"version":1,"time":"2026-03-{day:02}T12:00:00.000Z","caller":"owner","door":"api","action":"call","server":"s","tool":{},"outcome":"ok","durationMs":3.882{further_fields}}}"#,
        json!(tool)
    )
}

#[test]
fn callers_see_their_own_lines_and_admins_filter_everyones() {
    let team = Team::with("");
    team.call("first", "s", "echo", json!({}));
    team.call("first", "common", "fail", json!({}));
    team.call("second", "s", "info", json!({}));
    team.call("viewer", "s", "echo", json!({}));
    team.call("unknown", "s", "echo", json!({}));
    let create = json!({"action": "token", "command": "create", "name": "lead", "role": "admin", "servers": ["common"]});
    let lead = team.member(team.post("admin", create)["token"].as_str().unwrap());
    let [admin, first, viewer] = ["admin", "first", "viewer"].map(|name| team.member(name));

    assert_eq!(column(&admin, &[], "caller"), ["first", "first", "second", "viewer", "-", "admin"]);
    assert_eq!(column(&first, &[], "tool"), ["echo", "fail"]);
    assert_eq!(column(&first, &["--caller", "first", "--server", "s"], "tool"), ["echo"]);
    assert_eq!(column(&viewer, &[], "outcome"), ["denied"]);
    assert_eq!(column(&lead, &[], "tool"), ["fail"]);
    assert_eq!(column(&admin, &["--caller", "admin"], "action"), ["token create"]);
    assert_eq!(
        column(&admin, &["--outcome", "failed"], "outcome"),
        ["tool_error", "denied", "unauthenticated"]
    );
    assert_eq!(
        column(&admin, &["--outcome", "ok,denied", "--server", "s"], "caller"),
        ["first", "second", "viewer"]
    );
    // The count of the lines that were left out must not tell of other callers' lines either.
    assert_eq!(team.post("first", json!({"action": "audit", "limit": 1}))["leftOut"], 1);
    first.run(&["audit", "--caller", "second"]).fails(6, "another caller's lines");
    admin.run(&["audit", "--outcome", "denyed"]).fails(2, "denied");

    let follower = first.spawn(&["audit", "-f", "-n", "0"]);
    wait_until("the header", || follower.stdout_so_far().contains("CALLER"));
    team.call("second", "s", "info", json!({}));
    team.call("first", "s", "reject", json!({}));
    wait_until("the caller's own line", || follower.stdout_so_far().contains("reject"));
    assert_eq!(follower.stdout_so_far().lines().count(), 2);
}

#[test]
fn rotated_files_are_read_in_order_and_damage_is_counted() {
    let fixture = Fixture::plain().set("TZ", "UTC-13");
    let whole =
        released_line(1, "a", r#","for":"ci","instance":"x","args":{"n":123456789012345678901234567890}"#);
    fixture.write_state("audit.jsonl.4", format!("\u{feff}{whole}\r\n"));
    let later_format = released_line(2, "later", "").replace(r#""version":1"#, r#""version":2"#);
    let damaged = [later_format.as_bytes(), b"\n\xff\0\n", &b"x".repeat(3 << 20), b"\n"].concat();
    fixture.write_state("audit.jsonl.2", [&damaged, released_line(2, "b", "").as_bytes()].concat());
    let forging = "c\n\u{1b}[2J\u{202e}";
    fixture.write_state("audit.jsonl", released_line(3, forging, "") + "\n{\"version\":1,\"ti");
    fixture.run(&["call", "s", "echo"]).ok();

    let all = fixture.run(&["audit", "--json"]).ok();
    assert_contains(&all.stdout, &whole);
    assert_eq!([&all.json()["damaged"], &all.json()["leftOut"]], [4, 0]);
    assert_eq!(column(&fixture, &[], "tool"), ["a", "b", forging, "echo"]);
    assert_eq!(column(&fixture, &["--since", "1h", "--until", "now"], "tool"), ["echo"]);
    assert_eq!(column(&fixture, &["--instance", "x"], "tool"), ["a"]);
    // Thirteen hours east of UTC, noon of one day is already the next.
    assert_eq!(column(&fixture, &["--since", "2026-03-03", "--until", "2026-03-03"], "tool"), ["b"]);
    fixture.run(&["audit", "--since", "5"]).fails(2, "is not a time");
    assert_contains(&fixture.run(&["audit", "--since", "2999-01-01"]).ok().stderr, "in the future");

    let table = fixture.run(&["audit", "-n", "2"]).ok();
    assert_eq!(table.stdout.lines().count(), 3);
    assert_contains(&table.stdout, "c<U+000A><U+001B>[2J<U+202E>");
    assert_contains(&table.stderr, "last 2 of 4");
    assert_contains(&table.stderr, "4 lines that cannot be read");
    fixture.run(&["audit", "--since", "1h", "--until", "2h"]).fails(2, "later than until");

    fixture.run(&["shutdown"]).ok();
    fixture.set("MCP_ON_DEMAND_AUDIT", false).run(&["audit", "-f"]).fails(1, "audit log is off");
}

#[test]
fn a_follower_gets_each_line_once_across_rotations_and_restarts() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_AUDIT_MAX_SIZE", "1KiB");
    let follower = fixture.spawn(&["audit", "-f", "--json", "--outcome", "unknown_tool"]);
    let followed = || {
        let output = follower.stdout_so_far();
        let lines = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.map(|line| line["tool"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let mut called = Vec::new();
    let mut call_and_compare = |count| {
        for _ in 0..count {
            let tool = format!("t{}", called.len());
            fixture.run(&["call", "s", &tool]).fails(1, &tool);
            called.push(tool);
        }
        wait_until("the follower to catch up", || followed().last() == called.last());
        assert_eq!(followed(), called);
    };
    let shut_down = |times| {
        fixture.run(&["shutdown"]).ok();
        wait_until("the follower to wait", || follower.stderr_so_far().matches("Waiting").count() == times);
    };
    call_and_compare(1);
    call_and_compare(14);
    shut_down(1);
    assert!(fixture.session_file().is_none());
    call_and_compare(14);
    assert!(fixture.home.join("audit.jsonl.3").exists());
    assert!(!follower.stderr_so_far().contains("missing"));

    shut_down(2);
    for file in fs::read_dir(&fixture.home).unwrap().map(Result::unwrap) {
        if file.file_name().to_string_lossy().starts_with("audit.jsonl") {
            fs::remove_file(file.path()).unwrap();
        }
    }
    call_and_compare(1);
    wait_until("the notice of the gap", || follower.stderr_so_far().contains("may be missing"));
}
