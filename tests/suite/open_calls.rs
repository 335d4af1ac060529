//! A question that nobody can answer at once keeps its call open, and a repeated request continues that call.

use crate::support::*;

fn fixture_in(era: &str, keys: Value) -> Fixture {
    Fixture::with_server(json!({"protocol": era}), keys)
}

/// Returns the arguments that make the tool `ask` send a form with the field `name`.
pub fn form(message: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    json!({"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}})
}

fn ask(arguments: &Value, answers: &[&str]) -> Value {
    json!({"action": "call", "mcpName": "s", "toolName": "ask", "args": arguments, "answers": answers})
}

/// Counts how often the tool `ask` was begun. A further round trip of the newer era is not a new run.
fn runs(fixture: &Fixture) -> usize {
    fixture.recorded("s", "began ask").len()
}

/// Returns the last answer that the server got.
fn received(reply: &Value) -> &Value {
    &reply["result"]["structuredContent"]["result"]
}

#[track_caller]
fn assert_open(reply: &Value) {
    assert_error(reply, "confirmation_required", "That continues this call");
}

fn wait_until_no_call_is_open(fixture: &Fixture) {
    wait_until("the call to end", || fixture.metric("calls_in_flight", &[("server", "s")]) == Some(0.0));
}

#[test]
fn repeating_the_command_with_an_answer_continues_the_call() {
    for era in ERAS {
        let fixture = fixture_in(era, json!({}));
        let arguments = form("Who?").to_string();
        let command = ["call", "s", "ask", &arguments];
        fixture.run(&command).fails(6, "s asks: Who?");
        fixture.run(&command).fails(6, "s asks: Who?");
        fixture.run(&[&command[..], &["--answer", "nmae=World"]].concat()).fails(6, "Did you mean name");
        let open_questions = || fixture.metric("open_questions", &[("server", "s")]);
        assert_eq!(open_questions(), Some(1.0), "{era}");
        // The repeated command says how the result is shown.
        let answered = ["--answer", "name=World", "--jq", ".result.content.name"];
        assert_eq!(fixture.run(&[&command[..], &answered].concat()).ok().stdout.trim(), "World");
        assert_eq!(runs(&fixture), 1, "{era}");
        assert_eq!(open_questions(), Some(0.0), "{era}");

        fixture.run(&[&command[..], &answered].concat()).ok();
        assert_eq!(runs(&fixture), 2, "{era}");
    }
}

#[test]
fn the_gateway_continues_a_call_for_a_host_that_cannot_ask() {
    for (server_era, host_era) in ERAS.into_iter().flat_map(|server| ERAS.map(|host| (server, host))) {
        let fixture = fixture_in(server_era, json!({}));
        let host = Host::connect(&fixture, None, host_era, json!({}));
        let mut call = json!({"server": "s", "tool": "ask", "args": form("Who?")});
        assert_contains(text_of(&host.call("call", call.clone())), "That continues this call");
        call["answers"] = json!([{"name": "World"}]);
        assert_contains(text_of(&host.call("call", call)), "World");
        assert_eq!(runs(&fixture), 1, "{server_era} {host_era}");
    }
}

#[test]
fn a_batch_a_workflow_and_a_job_continue_without_repeating_earlier_steps() {
    for era in ERAS {
        let fixture = fixture_in(era, json!({}));
        let steps = json!([{"tool": "echo"}, {"tool": "ask", "args": form("Who?")}, {"tool": "info"}]);
        let workflow = json!({"description": "d", "mcpName": "s", "toolCalls": steps});
        fixture.write_workflow("w", &workflow);
        let outcome = |request: &Value| match fixture.post(request.clone()) {
            job if job["jobId"].is_string() => {
                fixture.post(json!({"action": "job", "command": "wait", "id": job["jobId"]}))
            }
            reply => reply,
        };
        let requests = [
            json!({"action": "batch", "mcpName": "s", "toolCalls": steps}),
            json!({"action": "run", "name": "w"}),
            json!({"action": "run", "name": "w", "detach": true}),
        ];
        for (earlier, mut request) in requests.into_iter().enumerate() {
            let open = outcome(&request);
            assert_open(&open);
            if request["action"] == "batch" {
                assert_eq!((&open["failedIndex"], &open["results"][0]["tool"]), (&json!(1), &json!("echo")));
            }
            request["answers"] = json!(["name=World"]);
            assert_eq!(outcome(&request)["success"], true);
            let counts =
                ["call echo", "began ask", "call info"].map(|line| fixture.recorded("s", line).len());
            assert_eq!(counts, [earlier + 1; 3], "{era} {request}");
        }
    }
}

#[test]
fn an_answer_goes_only_to_the_call_with_the_same_arguments() {
    for era in ERAS {
        let fixture = fixture_in(era, json!({}));
        let (first, second) = (form("First?"), form("Second?"));
        assert_open(&fixture.post(ask(&first, &[])));
        assert_open(&fixture.post(ask(&second, &[])));
        assert_eq!(received(&fixture.post(ask(&second, &["name=two"])))["content"]["name"], "two");
        let reordered = json!({"params": first["params"], "method": first["method"]});
        assert_eq!(received(&fixture.post(ask(&reordered, &["name=one"])))["content"]["name"], "one");
        assert_eq!(runs(&fixture), 2, "{era}");
    }
}

#[cfg(unix)]
#[test]
fn an_open_call_is_its_callers_own_and_counts_toward_their_quota() {
    let team = Team::with("max_calls_per_caller = 1\n");
    let on_shared_server = |answers| {
        let mut request = ask(&form("Who?"), answers);
        request["mcpName"] = json!("common");
        request
    };
    let runs = || team.fixture.recorded("common", "began ask").len();
    assert_open(&team.post("first", on_shared_server(&[])));
    assert_error(&team.call("first", "common", "echo", json!({})), "busy", "max_calls_per_caller");

    assert_eq!(received(&team.post("second", on_shared_server(&["name=two"])))["content"]["name"], "two");
    assert_eq!(runs(), 2);
    assert_eq!(received(&team.post("first", on_shared_server(&["name=one"])))["content"]["name"], "one");
    assert_eq!(runs(), 2);
}

#[test]
fn an_open_call_holds_no_slot_and_does_not_delay_a_shutdown() {
    for era in ERAS {
        let fixture = fixture_in(era, json!({"maxConcurrency": 1})).set("MCP_ON_DEMAND_DRAIN_TIMEOUT", "1h");
        assert_open(&fixture.post(ask(&form("Who?"), &[])));
        fixture.run(&["call", "s", "echo"]).ok();
        fixture.run(&["shutdown"]).ok();
    }
}

#[test]
fn a_late_answer_is_told_what_ran_and_does_not_run_the_tool() {
    for (era, delivery) in ERAS.into_iter().zip(["ran", "maybe_ran"]) {
        let fixture = fixture_in(era, json!({})).set("MCP_ON_DEMAND_ANSWER_TIMEOUT", "300ms");
        assert_open(&fixture.post(ask(&form("Who?"), &[])));
        wait_until_no_call_is_open(&fixture);
        let late = fixture.post(ask(&form("Who?"), &["name=World"]));
        let message = late["error"].as_str().unwrap();
        assert_eq!((&late["delivery"], runs(&fixture)), (&json!(delivery), 1), "{late}");
        assert_contains(message, "no longer open");
        if delivery == "ran" {
            // An older server went on without the answer, and what it returned was kept.
            let id = message.split("mcp-on-demand result ").nth(1).unwrap().split(' ').next().unwrap();
            assert_contains(fixture.run(&["result", id]).ok().stdout, "cancel");
        }

        // Having been told, the caller may run it again.
        assert_eq!(received(&fixture.post(ask(&form("Who?"), &["name=World"])))["action"], "accept");
        assert_eq!(runs(&fixture), 2);
    }
}

#[test]
fn a_call_that_ended_with_its_server_or_its_daemon_is_reported_as_unknown() {
    for (era, end) in
        ERAS.into_iter().flat_map(|era| [&["stop", "s"][..], &["shutdown", "--force"]].map(|end| (era, end)))
    {
        let fixture = fixture_in(era, json!({}));
        let arguments = form("Who?").to_string();
        fixture.run(&["call", "s", "ask", &arguments]).fails(6, "s asks: Who?");
        fixture.run(end).ok();
        fixture
            .run(&["call", "s", "ask", &arguments, "--answer", "name=World"])
            .fails(5, "may have had effects");
        assert_eq!(runs(&fixture), 1, "{era} {end:?}");
    }
}

#[test]
fn an_answer_is_not_sent_to_a_tool_that_was_denied_meanwhile() {
    for era in ERAS {
        let fixture = fixture_in(era, json!({}));
        assert_open(&fixture.post(ask(&form("Who?"), &[])));
        fixture.configure(
            json!({"s": fixture.scripted("s", json!({"protocol": era}), json!({"denyTools": ["ask"]}))}),
        );
        let reply = fixture.post(ask(&form("Who?"), &["name=World"]));
        assert_error(&reply, "denied", "check its effects");
        assert!(!reply.to_string().contains("World"), "{reply}");
    }
}

#[test]
fn a_terminal_takes_over_an_open_call() {
    let fixture = fixture_in(ERAS[0], json!({}));
    assert_open(&fixture.post(ask(&form("Who?"), &[])));
    let mut terminal = Terminal::start(fixture.command(&["call", "s", "ask", &form("Who?").to_string()]));
    terminal.expect("s asks: Who?").expect("[y/n]").enter("y");
    terminal.expect("name").enter("World");
    assert!(terminal.finish().status.success());
    assert_eq!(runs(&fixture), 1);
}

#[test]
fn a_call_that_was_continued_is_not_begun_again_while_it_runs_or_after_its_caller_left() {
    let fixture = fixture_in(ERAS[0], json!({}));
    let steps = json!([{"tool": "ask", "args": form("Who?")}, {"tool": "wait"}]).to_string();
    let answering = ["batch", "s", &steps, "--answer", "name=World"];
    fixture.run(&answering[..3]).fails(6, "s asks: Who?");
    let continued = fixture.spawn(&answering);
    fixture.wait_for_record("s", "call wait");
    for repeat in [&answering[..], &answering[..3], &answering[..]] {
        fixture.run(repeat).fails(5, "still running");
    }

    drop(continued);
    fixture.wait_for_record("s", "notifications/cancelled");
    fixture.run(&answering).fails(5, "an answer may have reached it");
    assert_eq!(runs(&fixture), 1);
}

#[test]
fn a_repeat_that_was_refused_does_not_make_the_daemon_forget_the_call() {
    let fixture = fixture_in(ERAS[1], json!({}));
    let configure =
        |keys| fixture.configure(json!({"s": fixture.scripted("s", json!({"protocol": ERAS[1]}), keys)}));
    assert_open(&fixture.post(ask(&form("Who?"), &[])));
    fixture.run(&["stop", "s"]).ok();
    wait_until_no_call_is_open(&fixture);
    configure(json!({"denyTools": ["ask"]}));
    assert_eq!(fixture.post(ask(&form("Who?"), &[]))["code"], "denied");
    configure(json!({}));
    assert_error(&fixture.post(ask(&form("Who?"), &["name=World"])), "outcome_unknown", "no longer open");
    assert_eq!(runs(&fixture), 1);
}

#[test]
fn an_edited_workflow_is_still_the_same_call() {
    let fixture = fixture_in(ERAS[1], json!({}));
    let write = |last: &str| {
        let steps = json!([{"tool": "ask", "args": form("Who?")}, {"tool": last}]);
        let workflow = json!({"description": "d", "mcpName": "s", "toolCalls": steps});
        fixture.write_workflow("w", &workflow);
    };
    write("echo");
    fixture.run(&["run", "w"]).fails(6, "s asks: Who?");
    write("info");
    fixture.run(&["run", "w", "--answer", "name=World"]).ok();
    assert_eq!(runs(&fixture), 1);
}

#[test]
fn a_host_that_can_ask_is_asked_even_for_a_call_that_a_script_opened() {
    let fixture = fixture_in(ERAS[1], json!({}));
    assert_open(&fixture.post(ask(&form("Who?"), &[])));
    let host = Host::connect(&fixture, None, ERAS[0], json!({"elicitation": {}}));
    let call = json!({"server": "s", "tool": "ask", "args": form("Who?"), "answers": [{"name": "model"}]});
    let (_, reply) =
        host.call_answering("call", call, json!({"action": "accept", "content": {"name": "user"}}));
    assert_contains(text_of(&reply), "user");
    assert_eq!(runs(&fixture), 1);
}
