//! Servers that answer a call with a task, for callers that know nothing of tasks.

use crate::support::*;

/// Builds the entry of a scripted server `s` that speaks `era` and has tasks.
pub fn task_entry(fixture: &Fixture, era: &str, keys: Value) -> Value {
    let schema = json!({"type": "object"});
    let support = if era == ERAS[0] { "required" } else { "optional" };
    let mut tools =
        vec![json!({"name": "task", "inputSchema": schema, "execution": {"taskSupport": support}})];
    tools.extend(
        ["needs_url", "wait", "crash", "meta"].map(|name| json!({"name": name, "inputSchema": schema})),
    );
    let catalog = fixture.write("s.tools", json!(tools).to_string());
    fixture.scripted("s", json!({"protocol": era, "tasks": true, "catalog": catalog}), keys)
}

pub fn task_fixture(era: &str, keys: Value) -> Fixture {
    let fixture = Fixture::new();
    fixture.configure(json!({"s": task_entry(&fixture, era, keys)}));
    fixture
}

/// The parameters of a question with one field.
pub fn name_form() -> Value {
    json!({"message": "Who?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}})
}

fn detach(fixture: &Fixture, args: Value) -> String {
    fixture.run(&["call", "s", "task", &args.to_string(), "--detach", "--text"]).ok().stdout.trim().to_owned()
}

#[test]
fn a_tool_that_requires_a_task_is_called_once_from_each_front_end() {
    for era in ERAS {
        let fixture = task_fixture(era, json!({}));
        assert_eq!(fixture.run(&["call", "s", "task", "--jq", ".answer"]).ok().stdout, "null\n");
        let reply = fixture.call("s", "task", json!({}));
        assert_eq!((text_of(&reply), &reply["result"]["_meta"]), ("done", &Value::Null));
        for host_era in ERAS {
            let gateway = Host::connect(&fixture, None, host_era, json!({}));
            assert_contains(text_of(&gateway.call("call", json!({"server": "s", "tool": "task"}))), "done");
            let host = Host::connect(&fixture, Some("s"), host_era, json!({}));
            let listed = &host.request("tools/list", json!({}))["result"]["tools"][0];
            assert_eq!(listed["execution"]["taskSupport"], "optional");
            assert_eq!(text_of(&host.call("task", json!({}))), "done");
        }
        assert_eq!(fixture.recorded("s", "call task").len(), 6, "{era}");
        assert!(fixture.recorded("s", "tasks/cancel").is_empty(), "{era}");
    }
}

#[test]
fn an_older_server_may_make_a_task_that_nobody_asked_for() {
    let fixture = Fixture::new();
    let catalog = fixture.write("s.tools", json!([{"name": "task"}]).to_string());
    fixture.configure(
        json!({"s": fixture.scripted("s", json!({"tasks": true, "catalog": catalog}), json!({}))}),
    );
    assert_eq!(text_of(&fixture.call("s", "task", json!({"unasked": true}))), "done");
}

#[test]
fn a_job_shows_its_tasks_status_and_keeps_the_server_running() {
    for era in ERAS {
        let fixture = task_fixture(era, json!({"idleTimeout": "1ms"}));
        let id = detach(&fixture, json!({"until": fixture.path("go"), "text": "brewing"}));
        wait_until("the status", || fixture.run(&["job", "list"]).stdout.contains("brewing"));
        wait_until("several polls", || fixture.recorded("s", "tasks/get").len() > 3);
        fixture.release("go");
        assert_eq!(text_of(&fixture.run(&["job", "wait", &id, "--json"]).ok().json()), "brewing");
    }
}

#[test]
fn progress_on_the_token_of_the_answered_call_reaches_the_job() {
    let fixture = task_fixture(ERAS[0], json!({}));
    detach(&fixture, json!({"until": fixture.path("go"), "progress": true}));
    wait_until("the progress", || fixture.run(&["job", "list"]).stdout.contains("3/4"));
}

#[test]
fn a_cancelled_job_a_caller_who_leaves_and_a_deadline_each_cancel_the_task() {
    for era in ERAS {
        let fixture = task_fixture(era, json!({"idleTimeout": "1ms"}));
        let args = json!({"until": fixture.path("never")});
        let wait_for_count = |line, count| wait_until(line, || fixture.recorded("s", line).len() == count);
        let id = detach(&fixture, args.clone());
        fixture.wait_for_record("s", "tasks/get");
        fixture.run(&["job", "cancel", &id]).ok();
        wait_for_count("tasks/cancel", 1);

        let polls = fixture.recorded("s", "tasks/get").len();
        let call = fixture.spawn(&["call", "s", "task", &args.to_string()]);
        wait_until("a poll", || fixture.recorded("s", "tasks/get").len() > polls);
        drop(call);
        wait_for_count("tasks/cancel", 2);

        fixture.configure(json!({"s": task_entry(&fixture, era, json!({"maxCallTime": "3s"}))}));
        let reply = fixture.call("s", "task", args);
        assert_eq!((&reply["code"], &reply["delivery"]), (&json!("timeout"), &json!("maybe_ran")), "{reply}");
        wait_for_count("tasks/cancel", 3);
        assert_eq!(fixture.recorded("s", "call task").len(), 3);
    }
}

#[test]
fn polling_is_never_faster_than_the_servers_interval_or_than_ten_times_a_second() {
    for (interval, least) in [(0, 100), (400, 400)] {
        let fixture = task_fixture(ERAS[1], json!({}));
        fixture.run(&["start", "s"]).ok();
        let began = std::time::Instant::now();
        detach(&fixture, json!({"until": fixture.path("never"), "interval": interval}));
        wait_until("four polls", || fixture.recorded("s", "tasks/get").len() >= 4);
        assert!(began.elapsed().as_millis() >= 4 * least);
    }
}

#[test]
fn a_long_interval_does_not_count_as_the_servers_silence() {
    let fixture = task_fixture(ERAS[0], json!({"callTimeout": "6s"}));
    assert_eq!(text_of(&fixture.call("s", "task", json!({"interval": 3_600_000}))), "done");
}

#[test]
fn a_tasks_question_keeps_its_call_open_until_it_is_answered() {
    for era in ERAS {
        let fixture = task_fixture(era, json!({}));
        let args = json!({"ask": name_form()}).to_string();
        fixture.run(&["call", "s", "task", &args]).fails(6, "s asks: Who?");
        let answered =
            fixture.run(&["call", "s", "task", &args, "--answer", "name=World", "--json"]).ok().json();
        assert_eq!(answered["result"]["structuredContent"]["answer"]["content"]["name"], "World");
        assert_eq!(fixture.recorded("s", "call task").len(), 1);

        for host_era in ERAS {
            let host = Host::connect(&fixture, Some("s"), host_era, json!({"elicitation": {}}));
            let answer = json!({"action": "accept", "content": {"name": "Other"}});
            let (question, reply) = host.call_answering("task", json!({"ask": name_form()}), answer.clone());
            assert_eq!(question["params"], name_form());
            assert_eq!(reply["result"]["structuredContent"]["answer"], answer);
        }
    }
}

#[test]
fn a_question_that_names_its_task_reaches_that_caller_while_another_call_runs() {
    let fixture = task_fixture(ERAS[0], json!({}));
    let _other = fixture.hold_call("s", "other");
    fixture.run(&["call", "s", "task", &json!({"ask": name_form()}).to_string()]).fails(6, "s asks: Who?");
}

#[test]
fn the_delivery_of_a_task_without_a_result_is_true_and_the_call_is_not_repeated() {
    for era in ERAS {
        let fixture = task_fixture(era, json!({}));
        assert_error(&fixture.call("s", "task", json!({"end": "failed"})), "server_error", "out of tea");
        for (end, code, delivery) in [
            ("failed", "server_error", "ran"),
            ("cancelled", "outcome_unknown", "maybe_ran"),
            ("forgotten", "outcome_unknown", "maybe_ran"),
        ] {
            let reply = fixture.call("s", "task", json!({"end": end}));
            assert_eq!((&reply["code"], &reply["delivery"]), (&json!(code), &json!(delivery)), "{reply}");
        }
        let polls = fixture.recorded("s", "tasks/get").len();
        let id = detach(&fixture, json!({"until": fixture.path("never")}));
        wait_until("a poll", || fixture.recorded("s", "tasks/get").len() > polls);
        fixture.call("s", "crash", json!({}));
        fixture.run(&["job", "wait", &id]).fails(5, "not repeated");
        assert_eq!(fixture.recorded("s", "call task").len(), 5);
    }
}

#[test]
fn a_secret_stays_out_of_a_tasks_status_and_with_redact_results_out_of_its_result() {
    const SECRET: &str = "sk-4f9a8b7c6d5e4f3a2b1c";
    for era in ERAS {
        let fixture = task_fixture(era, json!({"env": {"API_KEY": SECRET}, "redactResults": true}));
        let id = detach(&fixture, json!({"until": fixture.path("go"), "text": format!("using {SECRET}")}));
        let jobs = wait_for("the status", || {
            Some(fixture.run(&["job", "list", "--json"]).stdout).filter(|jobs| jobs.contains("using"))
        });
        fixture.release("go");
        let result = fixture.run(&["job", "wait", &id, "--json"]).ok().stdout;
        assert!(
            result.contains("using") && !result.contains(SECRET) && !jobs.contains(SECRET),
            "{jobs}{result}"
        );
    }
}
