//! The logs and the `logs` command.

use crate::support::*;

fn write_stderr(fixture: &Fixture, server: &str, line: &str, times: usize) {
    assert_eq!(text_of(&fixture.call(server, "stderr", json!({"line": line, "times": times}))), "written");
}

#[track_caller]
fn wait_for_line(fixture: &Fixture, server: &str, ending: &str) {
    wait_until(ending, || fixture.run(&["logs", server, "-n", "1"]).ok().stdout.ends_with(ending));
}

#[test]
fn a_servers_log_has_its_stderr_starts_and_stops_and_outlasts_the_daemon() {
    let fixture = Fixture::plain();
    write_stderr(&fixture, "s", "\x1b[1mhello\x1b[0m\r\n", 1);
    fixture.run(&["shutdown"]).ok();
    let log = fixture.run(&["logs", "s"]).ok().stdout;
    for part in ["info started pid=", "stderr hello\n", "was stopped on request"] {
        assert_contains(&log, part);
    }
    assert_contains(fixture.run(&["logs"]).ok().stdout, "listening on http://127.0.0.1:");
    fixture.run(&["logs", "nope"]).fails(1, "Unknown MCP: nope");
}

#[test]
fn following_prints_each_line_once_until_the_daemon_ends() {
    let fixture = Fixture::plain();
    write_stderr(&fixture, "s", "before\n", 1);
    let follower = fixture.spawn(&["logs", "s", "-f"]);
    wait_until("the old line", || follower.stdout_so_far().contains("before"));
    write_stderr(&fixture, "s", "after\n", 1);
    wait_until("the new line", || follower.stdout_so_far().contains("after"));
    fixture.run(&["shutdown"]).ok();
    assert_eq!(follower.finish().ok().stdout.matches(" stderr ").count(), 2);
}

#[test]
fn a_flood_on_stderr_is_drained_into_a_bounded_log() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_LOG_MAX_SIZE", "64KiB");
    write_stderr(&fixture, "s", &format!("{}\n", "x".repeat(999)), 2000);
    write_stderr(&fixture, "s", "no line break ", 100_000);
    write_stderr(&fixture, "s", "\nthe end\n", 1);
    wait_for_line(&fixture, "s", "stderr the end\n");
    let mut files: Vec<_> = std::fs::read_dir(fixture.home.join("logs")).unwrap().flatten().collect();
    files.sort_by_key(std::fs::DirEntry::file_name);
    assert_eq!(
        files.iter().map(|file| file.file_name()).collect::<Vec<_>>(),
        ["daemon.log", "server-s.log", "server-s.log.1"]
    );
    for file in files {
        let content = std::fs::read_to_string(file.path()).unwrap();
        assert!(content.len() <= 64 * 1024);
        assert!(content.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["time"].is_string()));
    }
}

#[test]
fn any_name_gets_a_log_of_its_own_inside_the_folder() {
    let fixture = Fixture::new();
    let names = ["../up", "Up", "up", "日本語", &"long".repeat(100)];
    fixture
        .configure(names.iter().map(|&name| (name, fixture.scripted("s", json!({}), json!({})))).collect());
    for (index, name) in names.iter().enumerate() {
        write_stderr(&fixture, name, &format!("number {index}\n"), 1);
        wait_for_line(&fixture, name, &format!("number {index}\n"));
    }
    assert_eq!(std::fs::read_dir(fixture.home.join("logs")).unwrap().count(), names.len() + 1);
}
