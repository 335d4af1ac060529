//! One caller or server cannot lock the others out of jobs, open calls and sessions, or evict what they stored.

use std::path::Path;

use crate::open_calls::form;
use crate::results::lean;
use crate::support::*;

fn detached(server: &str, tool: &str, args: Value) -> Value {
    json!({"action": "call", "mcpName": server, "toolName": tool, "args": args, "detach": true})
}

#[test]
fn concurrent_jobs_stop_at_their_servers_share_and_hold_up_no_other_call() {
    let fixture = Fixture::with_servers(&["s", "other"]).set("MCP_ON_DEMAND_MAX_JOBS", 6);
    fixture.pid_of("s");
    let held = detached("s", "wait", json!({"until": fixture.path("held")}));
    let replies: Vec<_> = std::thread::scope(|scope| {
        let requests: Vec<_> = (0..16).map(|_| scope.spawn(|| fixture.post(held.clone()))).collect();
        requests.into_iter().map(|request| request.join().unwrap()).collect()
    });
    let (accepted, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply["jobId"].is_string());
    assert_eq!(accepted.len(), 3);
    assert_error(refused[0], "busy", "max_jobs");

    assert!(fixture.post(detached("other", "echo", json!({})))["jobId"].is_string());
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    assert_contains(
        text_of(&host.call("call", json!({"server": "s", "tool": "echo", "args": {"a": 7}}))),
        "7",
    );
    fixture.release("held");
    wait_until("room for a job", || fixture.post(held.clone())["jobId"].is_string());
}

#[test]
fn a_slow_gateway_call_that_finds_no_room_among_the_jobs_runs_to_its_end() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_MAX_JOBS", 1).set("MCP_ON_DEMAND_GATEWAY_WAIT", "10ms");
    fixture.run(&["call", "s", "wait", "--detach"]).ok();
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    let reply = host.call("call", json!({"server": "s", "tool": "wait", "args": {"ms": 300}}));
    assert_contains(text_of(&reply), r#""ms":300"#);
}

#[test]
fn jobs_are_limited_in_bytes_and_for_each_caller() {
    let team = Team::with("max_jobs = 16\nmax_jobs_size = '800KB'");
    let start = |caller, bytes| team.post(caller, detached("s", "wait", json!({"x": "x".repeat(bytes)})));
    assert!(start("first", 60_000)["jobId"].is_string());
    assert_error(&start("first", 60_000), "busy", "max_jobs_size");
    assert!(start("first", 1)["jobId"].is_string());
    assert_error(&start("first", 1), "busy", "an eighth of the setting max_jobs)");
    assert!(start("second", 60_000)["jobId"].is_string());
}

#[test]
fn a_caller_who_fills_the_stores_evicts_only_their_own_results_and_jobs() {
    let team = Team::with("result_store_size = '100KB'");
    let store_both = |caller| {
        let call = json!({"action": "call", "mcpName": "s", "toolName": "big", "args": {"bytes": 10_000}, "format": "text"});
        let result = result_id(team.post(caller, call)["text"].as_str().unwrap()).to_owned();
        let job = team.post(caller, detached("s", "big", json!({"bytes": 10_000})))["jobId"].clone();
        let wait = json!({"action": "job", "command": "wait", "id": job});
        assert_eq!(team.post(caller, wait.clone())["success"], true);
        [json!({"action": "result", "id": result}), wait]
    };
    let of_first = store_both("first");
    let of_second: Vec<_> = (0..12).map(|_| store_both("second")).collect();
    let kept =
        |caller, reads: &[Value; 2]| reads.clone().map(|read| team.post(caller, read)["success"] == true);
    assert_eq!(kept("first", &of_first), [true; 2]);
    assert_eq!(kept("second", &of_second[0]), [false; 2]);
    assert_eq!(kept("second", &of_second[11]), [true; 2]);
}

#[test]
fn a_result_larger_than_the_store_keeps_all_its_media_and_another_servers_result() {
    let fixture = Fixture::with_servers(&["s", "other"]).set("MCP_ON_DEMAND_RESULT_STORE_SIZE", "100KB");
    let other = fixture.run(&["call", "other", "big", "bytes=10000", "--text"]).ok().stdout;
    // The next daemon learns from the file which server the result belongs to.
    fixture.run(&["shutdown"]).ok();
    let image = json!({"type": "image", "mimeType": "image/png", "data": "aGk="});
    let shortened = lean(&fixture, json!({"content": vec![image; 300]}), &[]).ok().stdout;
    let paths = fixture.run(&["result", result_id(&shortened), "--full"]).ok().stdout;
    assert_eq!(paths.lines().filter(|path| Path::new(path).exists()).count(), 300);
    fixture.run(&["result", result_id(&other)]).ok();
}

#[test]
fn open_calls_stop_at_their_servers_share() {
    let fixture = Fixture::with_servers(&["s", "other"]).set("MCP_ON_DEMAND_MAX_OPEN_CALLS", 2);
    assert_error(&fixture.call("s", "ask", form("One?")), "confirmation_required", "continues this call");
    let refused = fixture.call("s", "ask", form("Two?"));
    assert_error(&refused, "confirmation_required", "The question was cancelled");
    assert_contains(refused["notice"].as_str().unwrap(), "max_open_calls");
    assert_error(&fixture.call("other", "ask", form("Two?")), "confirmation_required", "continues this call");
}

#[test]
fn an_open_call_keeps_its_session_and_counts_toward_the_cap() {
    let fixture = Fixture::with_servers(&["s", "other"]).set("MCP_ON_DEMAND_MAX_SESSIONS", 1);
    let arguments = form("Who?").to_string();
    fixture.run(&["call", "s", "ask", &arguments]).fails(6, "Who?");
    let refused = fixture.call("other", "echo", json!({}));
    assert_error(
        &refused,
        "busy",
        "max_sessions). Answering or declining your open questions would free 1 session.",
    );
    assert_contains(
        fixture.run(&["call", "s", "ask", &arguments, "--answer", "name=World"]).ok().stdout,
        "World",
    );
    assert_eq!(fixture.recorded("s", "began ask").len(), 1);
    fixture.run(&["call", "other", "echo"]).ok();
}

#[test]
fn the_instances_of_one_server_evict_each_other_and_not_another_server() {
    for setting in [("MCP_ON_DEMAND_MAX_SESSIONS", 3), ("MCP_ON_DEMAND_MAX_SESSIONS_PER_SERVER", 2)] {
        let fixture = Fixture::with_servers(&["s", "other"]).set(setting.0, setting.1);
        let other = fixture.pid_of("other");
        let pids = ["a", "b", "c"].map(|instance| {
            let info = fixture.run(&["call", "s", "info", "--instance", instance]).ok().json();
            info["result"]["structuredContent"]["pid"].as_u64().unwrap() as u32
        });
        os::wait_for_exit(&pids[..1]);
        assert_eq!(fixture.pid_of("other"), other);
    }
}

#[test]
fn the_session_of_a_removed_server_is_forgotten() {
    let fixture = Fixture::with_servers(&["s", "other"]);
    fixture.pid_of("other");
    let config = std::fs::read(fixture.home.join("mcp-configs.json")).unwrap();
    fixture.run(&["remove", "other"]).ok();
    wait_until("the sweep", || fixture.run(&["logs"]).stdout.contains("forgot the sessions of other"));
    // A session that was remembered would say that its state was reset.
    fixture.write_state("mcp-configs.json", config);
    let reply = fixture.call("other", "echo", json!({}));
    assert_eq!((&reply["success"], &reply["notice"]), (&json!(true), &Value::Null));
}
