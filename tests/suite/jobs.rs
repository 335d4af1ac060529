//! Jobs: calls that keep running after the command that started them has returned.

use rustix::process::Signal;

use crate::support::*;

/// Starts a job that runs until `tag` is released. Returns the job's id once the server has received the call.
fn start_held_job(fixture: &Fixture, tag: &str) -> String {
    let arguments = json!({"tag": tag, "until": fixture.path(tag), "progress": true}).to_string();
    let id =
        fixture.run(&["call", "s", "wait", &arguments, "--detach", "--text"]).ok().stdout.trim().to_owned();
    fixture.wait_for_record("s", &format!("call wait {tag}"));
    id
}

/// Returns the state that `job list` shows for a job, or null if the job is not listed.
fn job_state(fixture: &Fixture, id: &str) -> Value {
    let jobs = fixture.run(&["job", "list", "--json"]).ok().json();
    jobs["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .find(|job| job["id"] == id)
        .map(|job| job["state"].clone())
        .unwrap_or_default()
}

#[test]
fn a_job_shows_progress_prevents_idle_shutdown_and_keeps_its_result() {
    let fixture = Fixture::with_server(json!({}), json!({"idleTimeout": "50ms"}));
    let id = start_held_job(&fixture, "one");
    wait_until("progress", || fixture.run(&["job", "list"]).stdout.contains(" working)"));
    assert_contains(fixture.run(&["job", "list"]).stdout, &format!("{id} running s wait"));
    fixture.run(&["job", "result", &id]).fails(3, "still running");
    fixture.run(&["job", "wait", &id, "--timeout", "200ms"]).fails(4, "still running");
    // Killing a command that waits for the job must not cancel the job.
    drop(fixture.spawn(&["job", "wait", &id]));

    let mut terminal = Terminal::start(fixture.command(&["job", "wait", &id, "--jq", ".tag"]));
    terminal.expect(" working");
    fixture.release("one");
    assert_eq!(terminal.finish().stdout, b"one\n");
    fixture.run(&["shutdown", "--force"]).ok();
    assert_eq!(fixture.run(&["job", "result", &id, "--json"]).structured()["tag"], "one");
    assert_eq!((job_state(&fixture, &id), fixture.recorded("s", "start").len()), (json!("done"), 1));
}

#[test]
fn a_job_that_is_running_when_the_daemon_exits_has_an_unknown_outcome() {
    for signal in [Signal::KILL, Signal::TERM] {
        let fixture = Fixture::plain().set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "50ms");
        let id = start_held_job(&fixture, "interrupted");
        let daemon = fixture.daemon_pid();
        os::signal(daemon, signal);
        os::wait_for_exit(&[daemon]);
        fixture.run(&["job", "wait", &id]).fails(5, "not repeated");
        assert_eq!(
            (job_state(&fixture, &id), fixture.recorded("s", "call wait").len()),
            (json!("outcome_unknown"), 1)
        );
    }
}

#[test]
fn cancelling_reaches_the_server_and_a_failed_job_keeps_its_exit_status() {
    let fixture = Fixture::plain();
    let id = start_held_job(&fixture, "unwanted");
    assert_contains(fixture.run(&["job", "cancel", &id]).ok().stdout, "is cancelled");
    fixture.wait_for_record("s", "notifications/cancelled");
    fixture.run(&["job", "result", &id]).fails(5, "was cancelled");

    let detach = |tool| {
        fixture.run(&["call", "s", tool, "--detach"]).ok().json()["jobId"].as_str().unwrap().to_owned()
    };
    fixture.run(&["job", "wait", &detach("reject")]).fails(1, "not today");
    let failed_id = detach("fail");
    let output = fixture.run(&["job", "wait", &failed_id]);
    assert_eq!(
        (output.status, output.stdout.as_str(), job_state(&fixture, &failed_id)),
        (Some(1), "it failed\n", json!("failed"))
    );
    fixture.run(&["call", "t", "echo", "--detach"]).fails(1, "Unknown MCP");
    fixture.run(&["job", "result", "../token"]).fails(1, "There is no job");
}

#[test]
fn a_job_that_cannot_be_recorded_is_not_sent() {
    let fixture = Fixture::plain();
    fixture.write_state("jobs", "a file in the folder's place");
    fixture.run(&["call", "s", "echo", "--detach"]).fails(1, "The call was not sent");
    assert_eq!(fixture.recorded("s", "start").len(), 0);
}

#[test]
fn job_files_of_format_1_are_read_until_they_expire() {
    let fixture = Fixture::new();
    let record = json!({
        "version": 1, "id": "1", "mcpName": "s", "toolName": "t", "state": "done", "started": "2026-01-01T00:00:00.000Z",
        "ended": "2026-01-01T00:00:01.000Z", "session": "s", "jq": ".n", "save": null, "failure": null, "signature": null, "notices": [],
    });
    let path = fixture.write(".mcp-on-demand/jobs/1.json", record.to_string());
    let result =
        fixture.write(".mcp-on-demand/jobs/1.result", r#"{"content":[],"structuredContent":{"n":7}}"#);
    assert_eq!(fixture.run(&["job", "result", "1"]).ok().stdout, "7\n");
    std::fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(fixture.run(&["job", "list"]).ok().stdout, "No jobs\n");
    assert!(!result.exists());
}

#[test]
fn a_job_saves_its_result_once_when_it_ends() {
    let fixture = Fixture::plain();
    let started =
        fixture.run(&["call", "s", "echo", r#"{"a":1}"#, "--detach", "--save", "out", "--text"]).ok();
    let id = started.stdout.trim();
    let saved_text = || std::fs::read_to_string(fixture.path("out")).unwrap();
    wait_until("the job", || job_state(&fixture, id) == "done");
    assert_contains(saved_text(), r#"{"a":1}"#);
    let path = fixture.write("out", "edited");
    assert_eq!(fixture.run(&["job", "result", id]).ok().stdout.trim(), path.to_str().unwrap());
    assert_eq!(fixture.run(&["job", "result", id, "--jq", ".a"]).ok().stdout, "1\n");
    assert_eq!(saved_text(), "edited");
}

#[test]
fn a_cancelled_workflow_keeps_the_steps_that_ran() {
    let fixture = Fixture::plain();
    let steps = json!([{"tool": "echo", "args": {"first": 1}}, {"tool": "wait"}]);
    fixture
        .write_workflow("w", &json!({"version": 1, "description": "d", "mcpName": "s", "toolCalls": steps}));
    let id = fixture.run(&["run", "w", "--detach"]).ok().stdout.trim().to_owned();
    fixture.wait_for_record("s", "call wait");
    fixture.run(&["job", "cancel", &id]).ok();
    let error =
        fixture.run(&["job", "result", &id]).fails(5, "stopped at step 1 (wait): It was cancelled").stderr;
    assert_contains(fixture.run(&["result", result_id(&error)]).ok().stdout, r#"{"first":1}"#);
    assert_eq!(job_state(&fixture, &id), "cancelled");
}
