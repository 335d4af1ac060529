//! `--diff`, which prints what has changed since the caller's last result of the same tool.

use std::fs;

use crate::results::{lean, text};
use crate::selection::{log, result_of, through_gateway};
use crate::support::*;

const CHANGE: &str = "@@ line 699\n all is well 699\n-error 700\n+fixed\n all is well 701\n";

fn changed_log() -> String {
    log().replace("error 700", "fixed")
}

#[test]
fn a_diff_is_with_the_last_result_however_that_was_printed() {
    let fixture = Fixture::plain();
    let diff = |content: &str| lean(&fixture, result_of(content), &["--diff", "--full"]).ok();
    let first = diff(&log());
    assert_eq!(first.stdout, log());
    assert_contains(first.stderr, "No earlier result of result");
    assert_contains(diff(&log()).stdout, "Nothing has changed since your last result of result, ");

    fixture.run(&["call", "s", "echo"]).ok();
    lean(&fixture, json!({"content": [text("failed")], "isError": true}), &["--diff"]);
    let changed = diff(&changed_log()).stdout;
    assert_eq!(changed.split_once('\n').unwrap().1, CHANGE);
    assert_eq!(fixture.run(&["result", result_id(&changed), "--full"]).ok().stdout, changed_log());

    let args = json!({"result": result_of(&log())}).to_string();
    fixture.run(&["call", "s", "result", &args]).ok();
    assert!(diff(&changed_log()).stdout.ends_with(CHANGE));
    let job = fixture.run(&["call", "s", "result", &args, "--diff", "--detach", "--text"]).ok().stdout;
    assert_contains(fixture.run(&["job", "wait", job.trim()]).ok().stdout, "-fixed\n+error 700\n");

    let unrelated = diff("something else\n");
    assert_eq!(unrelated.stdout, "something else\n");
    assert_contains(unrelated.stderr, "would be no shorter");
}

#[test]
fn a_filter_applies_to_both_results() {
    let fixture = Fixture::plain();
    let call = |time: u32, last: u32| {
        let numbers: Vec<_> = (0..50).chain([last]).collect();
        let args = json!({"time": time, "numbers": numbers}).to_string();
        fixture.run(&["call", "s", "echo", &args, "--diff", "--jq", ".numbers[]"]).ok().stdout
    };
    call(1, 7);
    assert!(call(2, 8).ends_with("]\n@@ line 50\n 49\n-7\n+8\n"));
}

#[test]
fn each_project_and_instance_has_its_own_last_result() {
    let fixture = Fixture::plain();
    fs::create_dir_all(fixture.path("other/.git")).unwrap();
    let diff = ["call", "s", "echo", "--diff"];
    fixture.run(&diff).ok();
    assert_contains(
        fixture.run(&[&diff[..], &["--instance", "b"]].concat()).ok().stderr,
        "No earlier result",
    );
    let elsewhere = fixture.run_in("other", &diff);
    assert_contains(elsewhere.ok().stderr, "No earlier result");
    assert_contains(fixture.run(&diff).ok().stdout, "Nothing has changed");
}

#[test]
fn a_host_gets_a_diff_and_can_read_the_whole_result() {
    let fixture = Fixture::plain();
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    through_gateway(&host, &log(), json!({}));
    let reply = through_gateway(&host, &changed_log(), json!({"flags": "--diff"}));
    assert!(text_of(&reply).ends_with(CHANGE), "{reply}");
    let line = host.call("result", json!({"id": id_for_host(&reply), "flags": "--lines 9"}));
    assert_eq!(text_of(&line), "[from s]\nerror 9\n");
}

#[test]
fn one_callers_result_is_never_compared_with_anothers() {
    let team = Team::with("");
    let request = json!({"action": "call", "mcpName": "common", "toolName": "echo", "diff": true});
    team.post("first", request.clone());
    assert_contains(team.post("second", request.clone())["notice"].as_str().unwrap(), "No earlier result");
    assert_contains(team.post("first", request)["text"].as_str().unwrap(), "Nothing has changed");
}
