//! While state cannot be written, calls go on and say so. Once it can, it is written without a restart.
//!
//! A file in the place of a folder, or the reverse, makes writes fail as a full disk does, and needs no root.

use std::fs;

use crate::open_calls::form;
use crate::support::*;

/// Makes a gateway call that becomes a job while `jobs/` cannot be written, and ends it. Returns the job's id.
fn finish_unsaved_job(fixture: &Fixture, tag: &str, bytes: usize) -> String {
    let host = Host::connect(fixture, None, ERAS[0], json!({}));
    let args = json!({"until": fixture.path(tag), "x": "x".repeat(bytes)});
    let reply = host.call("call", json!({"server": "s", "tool": "wait", "args": args}));
    assert_contains(reply.to_string(), "cannot be saved");
    fixture.release(tag);
    let id =
        fixture.run(&["job", "list", "--json"]).ok().json()["jobs"][0]["id"].as_str().unwrap().to_owned();
    fixture.run(&["job", "wait", &id]);
    id
}

fn fixture_without_jobs_folder() -> Fixture {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_GATEWAY_WAIT", "10ms");
    fixture.write_state("jobs", "a file in the folder's place");
    fixture
}

#[test]
fn a_finished_job_is_saved_once_that_is_possible_or_at_shutdown() {
    for waits_for_retry in [true, false] {
        let fixture = fixture_without_jobs_folder();
        let id = finish_unsaved_job(&fixture, "held", 3);
        assert_contains(fixture.run(&["job", "result", &id]).ok().stderr, "cannot be saved");

        fs::remove_file(fixture.home.join("jobs")).unwrap();
        if waits_for_retry {
            wait_until("the job to be saved", || fixture.run(&["job", "result", &id]).ok().stderr.is_empty());
            assert!(fixture.home.join(format!("jobs/{id}.result")).exists());
        }
        fixture.run(&["shutdown"]).ok();
        assert_eq!(fixture.run(&["job", "result", &id, "--jq", ".x"]).ok().stdout, "xxx\n");
    }
}

#[test]
fn an_unsaved_result_that_does_not_fit_in_memory_is_reported_as_lost() {
    let fixture = fixture_without_jobs_folder().set("MCP_ON_DEMAND_MAX_JOBS_SIZE", "200KB");
    let kept = finish_unsaved_job(&fixture, "kept", 3);
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    // The workflow's request is small and its result is large.
    let steps = json!([
        {"tool": "wait", "args": {"until": fixture.path("lost")}},
        {"tool": "big", "args": {"bytes": 300_000}},
    ]);
    let workflow = json!({"description": "d", "mcpName": "s", "toolCalls": steps});
    fixture.write_workflow("w", &workflow);
    host.call("call", json!({"server": "workflows", "tool": "w"}));
    fixture.release("lost");
    let jobs = fixture.run(&["job", "list", "--json"]).ok().json();
    let lost = fixture.post(json!({"action": "job", "command": "wait", "id": jobs["jobs"][0]["id"]}));
    assert_error(&lost, "file_error", "max_jobs_size");
    fixture.run(&["job", "result", &kept]).ok();
}

#[test]
fn an_open_call_and_a_catalog_are_saved_once_that_is_possible() {
    let fixture = Fixture::plain();
    fixture.write_state("catalogs", "a file in the folder's place");
    let (catalogs, open_calls) = (fixture.home.join("catalogs"), fixture.home.join("open-calls.json"));
    fs::create_dir(&open_calls).unwrap();
    let arguments = form("Who?").to_string();
    fixture.run(&["call", "s", "ask", &arguments]).fails(6, "cannot be recorded");

    fs::remove_file(&catalogs).unwrap();
    fs::remove_dir(&open_calls).unwrap();
    wait_until("both files", || open_calls.is_file() && catalogs.join("s.json").is_file());
    fixture.run(&["shutdown"]).ok();
    fixture.run(&["call", "s", "ask", &arguments, "--answer", "name=World"]).fails(5, "no longer open");
    assert_eq!(fixture.recorded("s", "began ask").len(), 1);
}
