//! The callers whose replies are those of the action API: plain calls, the CLI, batches and jobs.

use super::caller::{Call, Caller, Kind, patience};
use super::daemon::server_name;
use super::http::{Connection, Transport};
use super::ledger::Outcome;
use crate::support::*;

const STEPS_PER_BATCH: usize = 4;

/// The reply to a call that is meant to time out takes twice as many milliseconds.
const SHORT_TIMEOUT: &str = "10";

fn call_action(call: Call, is_job: bool) -> String {
    let (server, tool, args) = (server_name(call.server.into()), call.kind.tool(), call.arguments());
    let timeout = if call.kind == Kind::Overdue { SHORT_TIMEOUT } else { "null" };
    format!(
        r#"{{"action":"call","mcpName":"{server}","toolName":"{tool}","args":{args},"timeout":{timeout},"detach":{is_job}}}"#
    )
}

/// A success is checked as text, which costs far less than parsing it.
fn outcome_of(call: Call, reply: &str) -> Outcome {
    if reply.starts_with(r#"{"success":true"#) {
        call.check_echo(reply);
        return Outcome::Ok;
    }
    outcome_of_error(&serde_json::from_str(reply).unwrap())
}

pub fn outcome_of_error(reply: &Value) -> Outcome {
    let code = reply["code"].as_str().unwrap_or_default();
    let implied = if matches!(code, "timeout" | "outcome_unknown") { "maybe_ran" } else { "not_sent" };
    Outcome::of_error(code, reply["delivery"].as_str().unwrap_or(implied), reply)
}

pub fn make_calls(caller: &mut Caller, transport: Transport) {
    let mut connection = Connection::new(&caller.chaos.daemon, transport);
    while !caller.chaos.is_phase_over() {
        let call = caller.any_call(None);
        let action = call_action(call, false);
        let outcome = if call.kind == Kind::GivenUp {
            connection.hang_up_on("POST /", "", &action, patience());
            Outcome::HungUp
        } else {
            connection.request("POST /", "", &action).map_or(Outcome::CutOff, |it| outcome_of(call, &it.body))
        };
        caller.note(call, outcome);
    }
}

pub fn run_commands(caller: &mut Caller) {
    while caller.wait_for_turn() {
        let call = caller.any_call(None);
        let server = server_name(call.server.into());
        let mut command =
            caller.chaos.daemon.command(&["call", &server, call.kind.tool(), &call.arguments(), "--json"]);
        if call.kind == Kind::Overdue {
            command.args(["--timeout", SHORT_TIMEOUT]);
        }
        let running = RunningCommand::start(&mut command);
        if call.kind == Kind::GivenUp {
            std::thread::sleep(patience());
            drop(running);
            caller.note(call, Outcome::HungUp);
            continue;
        }
        let output = running.finish();
        let outcome = outcome_of(call, &output.json().to_string());
        let statuses: &[i32] = match outcome {
            Outcome::Ok => &[0],
            Outcome::NotSent => &[3, 4],
            Outcome::Timeout => &[4],
            _ => &[5],
        };
        assert!(output.status.is_some_and(|status| statuses.contains(&status)), "{output:?}");
        caller.note(call, outcome);
    }
}

pub fn run_batches(caller: &mut Caller) {
    let mut connection = Connection::new(&caller.chaos.daemon, Transport::Socket);
    while caller.wait_for_turn() {
        let calls = [(); STEPS_PER_BATCH].map(|()| caller.new_call(None, Kind::Plain));
        let steps = calls.map(
            |call| json!({"mcpName": server_name(call.server.into()), "tool": "echo", "args": {"tag": call.tag()}}),
        );
        let reply = connection.act(&json!({"action": "batch", "toolCalls": steps}));
        for (index, call) in calls.into_iter().enumerate() {
            caller.note(call, reply.as_ref().map_or(Outcome::CutOff, |it| outcome_of_step(call, index, it)));
        }
    }
}

fn outcome_of_step(call: Call, index: usize, reply: &Value) -> Outcome {
    if let Some(step) = reply["results"].get(index) {
        call.check_echo(&step.to_string());
        return Outcome::Ok;
    }
    assert!(reply["error"].is_string(), "a batch succeeded without step {index}: {reply}");
    if reply["failedIndex"] != index {
        return Outcome::Skipped;
    }
    // The delivery covers all steps, so `ran` means that the earlier steps ran and this one was not sent.
    if index > 0 && reply["delivery"] == "ran" { Outcome::NotSent } else { outcome_of_error(reply) }
}

pub fn run_jobs(caller: &mut Caller) {
    let mut connection = Connection::new(&caller.chaos.daemon, Transport::Socket);
    while caller.wait_for_turn() {
        let call = caller.any_call(None);
        let outcome = match connection.act(&serde_json::from_str(&call_action(call, true)).unwrap()) {
            None => Outcome::CutOff,
            Some(reply) if reply["jobId"].is_null() => outcome_of_error(&reply),
            Some(reply) => finish_job(&mut connection, call, &reply["jobId"]),
        };
        caller.note(call, outcome);
    }
}

/// A job that got its id must have an outcome, also if its daemon is ended. The next daemon is then asked.
fn finish_job(connection: &mut Connection, call: Call, id: &Value) -> Outcome {
    if call.kind == Kind::GivenUp {
        std::thread::sleep(patience());
        connection.act(&json!({"action": "job", "command": "cancel", "id": id}));
    }
    loop {
        let reply = connection.act(&json!({"action": "job", "command": "wait", "id": id}));
        if let Some(reply) = reply.filter(|_| !connection.was_daemon_ended()) {
            return outcome_of(call, &reply.to_string());
        }
    }
}
