//! Batches with conditions and fan-out, and resuming a run, at the CLI and at the gateway.

use rustix::process::Signal;

use crate::support::os::{is_alive, signal};
use crate::support::*;

fn echo(tag: &str) -> Value {
    json!({"tool": "echo", "args": {"tag": tag}})
}

/// Returns a step that waits until the test releases `tag`.
fn held(fixture: &Fixture, tag: &str) -> Value {
    json!({"tool": "wait", "args": {"tag": tag, "until": fixture.path(tag)}})
}

fn batch(fixture: &Fixture, steps: &Value, flags: &[&str]) -> CommandOutput {
    fixture.run(&[&["batch", "s", &steps.to_string()], flags].concat())
}

fn resume_id(message: &str) -> String {
    let after = message.split_once("--resume ").or_else(|| message.split_once("resume \"")).unwrap().1;
    after.chars().take_while(char::is_ascii_digit).collect()
}

fn kill_daemon(fixture: &Fixture) {
    let pid = fixture.daemon_pid();
    signal(pid, Signal::KILL);
    wait_until("the daemon to die", || !is_alive(pid));
}

#[test]
fn a_step_runs_for_each_item_whose_condition_holds() {
    let fixture = Fixture::plain();
    let steps = json!([
        {"tool": "echo", "args": {"names": ["a", "b", "c"]}},
        {"tool": "echo", "forEach": ".results[0].result.structuredContent.names", "if": ".item != \"b\"",
         "args": {"tag": {"$jq": ".item"}}, "concurency": 2},
        {"tool": "echo", "if": ".results[1].result[1]", "args": {"tag": "never"}},
        {"tool": "fail", "forEach": "empty"},
    ]);
    let output = batch(&fixture, &steps, &[]).ok();
    assert_contains(&output.stderr, "toolCalls[1].concurency");
    let results = &output.json()["results"];
    let tags: Vec<_> = (0..3).map(|item| &results[1]["result"][item]["structuredContent"]["tag"]).collect();
    assert_eq!(tags, [&json!("a"), &Value::Null, &json!("c")]);
    assert_eq!((&results[2]["result"], &results[3]["result"]), (&Value::Null, &json!([])));
    assert_eq!(fixture.recorded("s", "call "), ["call echo", "call echo a", "call echo c"]);

    let text = batch(&fixture, &steps, &["--text"]).ok().stdout;
    let labels: Vec<_> = text.lines().filter(|line| line.starts_with('[')).collect();
    assert_eq!(labels, ["[0] echo", "[1.0] echo", "[1.2] echo", "[2] echo skipped", "[3] fail skipped"]);
    let filter = ".results[1].result[].structuredContent.tag // empty";
    assert_eq!(batch(&fixture, &steps, &["--jq", filter]).ok().stdout, "a\nc\n");
    assert_eq!(batch(&fixture, &json!([{"tool": "fail", "forEach": "1, 2"}]), &[]).status, Some(1));
    let filtered = batch(&fixture, &json!([{"tool": "fail"}]), &["--jq", ".results | length"]);
    assert_eq!((filtered.status, filtered.stdout.as_str()), (Some(1), "1\n"));
}

#[test]
fn a_mistake_in_a_step_or_too_many_items_stops_before_its_calls() {
    let fixture = Fixture::with_server(json!({}), json!({"denyTools": ["fail"]}));
    for (second, code) in [
        (json!({"tool": "echo", "forEach": "[1"}), "bad_request"),
        (json!({"tool": "echo", "if": "nosuch(1)"}), "bad_request"),
        (json!({"tool": "echo", "for_each": "1"}), "bad_request"),
        (json!({"tool": "echo", "forEach": "1", "concurrency": 17}), "bad_request"),
        (json!({"tool": "fail", "forEach": "1"}), "denied"),
    ] {
        assert_eq!(batch(&fixture, &json!([echo("first"), second]), &["--json"]).json()["code"], code);
    }
    let too_many = batch(&fixture, &json!([{"tool": "echo", "forEach": "range(1001)"}]), &["--json"]);
    assert_error(&too_many.json(), "too_large", "max_batch_calls");
    assert_eq!(fixture.recorded("s", "call "), [""; 0]);
}

#[test]
fn an_error_counts_the_call_of_each_item() {
    let fixture = Fixture::plain();
    let steps = json!([{"tool": "echo", "forEach": "1, 2, 3"}, {"tool": "nosuch"}]);
    let reply = batch(&fixture, &steps, &["--json"]).json();
    assert_eq!((&reply["failedIndex"], fixture.recorded("s", "call ").len()), (&json!(1), 3));
    assert_error(&reply, "unknown_tool", "3 calls ran already");
}

#[test]
fn concurrent_calls_are_bounded_and_their_results_keep_the_order_of_the_items() {
    let fixture = Fixture::with_server(json!({}), json!({"maxConcurrency": 8}));
    let items: Vec<_> = ["a", "b", "c"].map(|tag| held(&fixture, tag)["args"].clone()).into();
    let steps = json!([{"tool": "wait", "forEach": json!(items).to_string(), "concurrency": 2, "args": {"$jq": ".item"}}]);
    let running = fixture.spawn(&[
        "batch",
        "s",
        &steps.to_string(),
        "--jq",
        ".results[0].result[].structuredContent.tag",
    ]);
    fixture.wait_for_record("s", "call wait a");
    fixture.wait_for_record("s", "call wait b");
    // A call that is sent later arrives later, so the third would be recorded by now if it had been sent.
    fixture.info("s");
    assert_eq!(fixture.recorded("s", "call wait").len(), 2);
    fixture.release("b");
    fixture.wait_for_record("s", "call wait c");
    fixture.release("c");
    fixture.wait_for_record("s", "answered c");
    fixture.release("a");
    assert_eq!(running.finish().ok().stdout, "a\nb\nc\n");
}

#[test]
fn a_kill_at_any_call_and_a_resume_repeat_nothing() {
    let tags = ["a", "b", "c", "d"];
    for killed_at in tags {
        let fixture = Fixture::plain();
        tags.iter().filter(|tag| **tag != killed_at).for_each(|tag| fixture.release(tag));
        let items = json!([held(&fixture, "b")["args"], held(&fixture, "c")["args"]]).to_string();
        let steps = json!([
            held(&fixture, "a"),
            {"tool": "wait", "forEach": items, "args": {"$jq": ".item"}},
            held(&fixture, "d"),
            {"tool": "echo", "args": {"seen": {"$jq": "[.. | .tag? // empty]"}}},
        ]);
        let running = fixture.spawn(&["batch", "s", &steps.to_string()]);
        fixture.wait_for_record("s", &format!("call wait {killed_at}"));
        kill_daemon(&fixture);
        let lost = running.finish();
        assert_eq!(lost.status, Some(5));
        let id = resume_id(&lost.stderr);
        fixture.release(killed_at);

        let undecided = fixture.run(&["batch", "--resume", &id, "--json"]);
        assert_eq!((undecided.status, &undecided.json()["code"]), (Some(5), &json!("outcome_unknown")));
        let others: Vec<_> = tags.into_iter().filter(|tag| *tag != killed_at).collect();
        for flags in [&["--skip"][..], &[]] {
            let resumed = fixture.run(&[&["batch", "--resume", &id], flags].concat()).ok().json();
            assert_eq!(resumed["results"][3]["result"]["structuredContent"]["seen"], json!(others));
        }
        assert_eq!(fixture.recorded("s", "call wait"), tags.map(|tag| format!("call wait {tag}")));
        assert_eq!(fixture.recorded("s", "call echo").len(), 1);
    }
}

#[test]
fn a_workflow_is_resumed_with_its_parameters_and_its_output() {
    let fixture = Fixture::plain();
    let workflow = json!({
        "description": "Waits.", "mcpName": "s", "parameters": {"name": "string"},
        "toolCalls": [echo("first"), held(&fixture, "second")],
        "output": "\"\\(.params.name) \\(.results[1].result.structuredContent.tag)\"",
    });
    fixture.write_workflow("w", &workflow);
    let running = fixture.spawn(&["run", "w", "name=the"]);
    fixture.wait_for_record("s", "call wait second");
    assert_eq!(fixture.run(&["run", "--resume", "last", "--rerun", "--json"]).json()["code"], "busy");
    kill_daemon(&fixture);
    let id = resume_id(&running.finish().stderr);
    fixture.release("second");

    let elsewhere = fixture.run(&["run", "--resume", &id, "--rerun", "--instance", "other", "--json"]);
    assert_error(&elsewhere.json(), "bad_request", "instance");
    assert_contains(&elsewhere.stdout, "Earlier calls of the run may have had effects.");
    assert_eq!(fixture.run(&["run", "--resume", "last", "--rerun"]).ok().stdout, "the second\n");
    assert_eq!(fixture.recorded("s", "call "), ["call echo first", "call wait second", "call wait second"]);
    for id in ["last", "123"] {
        assert_eq!(fixture.run(&["run", "--resume", id, "--json"]).json()["code"], "no_session");
    }
}

#[test]
fn last_does_not_reach_back_to_a_run_that_a_retry_has_replaced() {
    let fixture = Fixture::plain();
    let file = format!("file://{}", fixture.path("input").display());
    let steps = json!([{"tool": "echo", "args": {"tag": "once", "text": file}}]);
    assert_ne!(batch(&fixture, &steps, &[]).status, Some(0));
    fixture.write("input", "text");
    batch(&fixture, &steps, &[]).ok();
    assert_eq!(fixture.run(&["batch", "--resume", "last", "--json"]).json()["code"], "no_session");
    assert_eq!(fixture.recorded("s", "call "), ["call echo once"]);
}

#[test]
fn a_resume_takes_stop_on_error() {
    let fixture = Fixture::plain();
    let steps = json!([echo("first"), {"tool": "reject"}, {"tool": "fail"}, echo("never")]);
    let id = resume_id(&batch(&fixture, &steps, &["--text"]).stderr);
    assert_eq!(fixture.run(&["batch", "--resume", &id, "--skip", "--stop-on-error"]).status, Some(1));
    assert_eq!(fixture.recorded("s", "call "), ["call echo first", "call reject", "call fail"]);
}

#[test]
fn a_host_runs_a_batch_and_resumes_it_after_a_failure() {
    let fixture = Fixture::plain();
    let secret = format!("file://{}", fixture.write("secret", "hidden").display());
    let host = Host::connect(&fixture, None, "2025-11-25", json!({}));
    let steps = json!([
        {"server": "s", "tool": "echo", "forEach": "\"a\", \"b\"", "args": {"tag": {"$jq": ".item"}, "file": secret}},
        {"server": "s", "tool": "fail"},
        {"server": "s", "tool": "echo", "args": {"tag": "last"}},
    ]);
    let stopped = host.call("batch", json!({"steps": steps}));
    assert_eq!(stopped["result"]["isError"], true);
    assert_contains(text_of(&stopped), "step 1 (fail): it failed");
    let id = resume_id(text_of(&stopped));
    assert_contains(text_of(&host.call("batch", json!({"resume": id}))), "ran and failed");

    let resumed = host.call("batch", json!({"resume": id, "unfinished": "skip"}));
    for part in ["[0.1] s echo", &secret, "[1] s fail skipped", "last"] {
        assert_contains(text_of(&resumed), part);
    }
    assert_eq!(fixture.recorded("s", "call "), ["call echo a", "call echo b", "call fail", "call echo last"]);
    let filter = "[.results[0].result[].structuredContent.tag] | add";
    assert_eq!(
        text_of(&host.call("batch", json!({"steps": json!([steps[0]]).to_string(), "jq": filter}))),
        "ab\n"
    );
}
