//! Tasks in pass-through, for hosts that declare them.

use crate::support::web::{self, HttpRequest, MockHttpServer, Responder};
use crate::support::*;
use crate::tasks::{name_form, task_entry, task_fixture};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";
const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";

fn connect(fixture: &Fixture, era: &'static str) -> Host {
    Host::connect(
        fixture,
        Some("s"),
        era,
        json!({"elicitation": {}, "tasks": {}, "extensions": {EXTENSION: {}}}),
    )
}

/// The eras of a server and a host between which tasks pass. An older host asks for a task only of an older server.
fn pairs() -> [(&'static str, &'static str); 3] {
    [(ERAS[0], ERAS[0]), (ERAS[0], ERAS[1]), (ERAS[1], ERAS[1])]
}

/// Calls the tool `task`, and returns the parameters of a request about the task that the host got.
#[track_caller]
fn start(host: &Host, arguments: Value) -> Value {
    let params = json!({"name": "task", "arguments": arguments, "task": {}, "_meta": {"progressToken": "p"}});
    let reply = host.request("tools/call", params);
    let task = if host.is_modern() { &reply["result"] } else { &reply["result"]["task"] };
    assert!(task["taskId"].is_string() && task["createdAt"].is_string(), "{reply}");
    json!({"taskId": task["taskId"]})
}

#[track_caller]
fn wait_for_status(host: &Host, task: &Value, status: &str) -> Value {
    wait_for(status, || {
        Some(host.request("tasks/get", task.clone())["result"].clone())
            .filter(|task| task["status"] == status)
    })
}

/// Returns the object that holds the `result` or the `error` of a task that ends with `status`.
#[track_caller]
fn outcome(host: &Host, task: &Value, status: &str) -> Value {
    let details = wait_for_status(host, task, status);
    if host.is_modern() { details } else { host.request("tasks/result", task.clone()) }
}

#[test]
fn a_host_is_offered_tasks_in_the_form_of_its_era_if_the_server_has_them() {
    let offered = |fixture: &Fixture, era| {
        let capabilities = &connect(fixture, era).handshake["result"]["capabilities"];
        [capabilities["tasks"].is_object(), capabilities["extensions"][EXTENSION].is_object()]
    };
    let fixture = task_fixture(ERAS[0], json!({}));
    assert_eq!(ERAS.map(|era| offered(&fixture, era)), [[true, false], [false, true]]);
    let tools = connect(&fixture, ERAS[0]).request("tools/list", json!({}));
    assert_eq!(tools["result"]["tools"][0]["execution"]["taskSupport"], "required");
    let plain = Fixture::plain();
    assert_eq!(ERAS.map(|era| offered(&plain, era)), [[false; 2]; 2]);
    let call = json!({"name": "echo", "task": {}});
    assert_eq!(connect(&plain, ERAS[0]).request("tools/call", call)["result"]["content"], json!([]));
}

#[test]
fn a_tool_without_tasks_is_called_plainly_and_its_host_still_gets_a_task() {
    let server = MockHttpServer::start(|request: &HttpRequest, responder: Responder| {
        if request.label() != "initialize" {
            return web::with_session(request, responder);
        }
        let capabilities = json!({"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}});
        let result = json!({"protocolVersion": ERAS[0], "capabilities": capabilities});
        responder.reply(200, "mcp-session-id: one\r\n", request.result(result));
    });
    let fixture = Fixture::with_remote("s", &server.url(), json!({}));
    let host = connect(&fixture, ERAS[0]);
    let reply = host.request("tools/call", json!({"name": "echo", "arguments": {"n": 1}, "task": {}}));
    let task = json!({"taskId": reply["result"]["task"]["taskId"]});
    assert_eq!(outcome(&host, &task, "completed")["result"]["structuredContent"], json!({"n": 1}));
    let [call] = &server.requests("tools/call")[..] else { panic!("the tool was not called once") };
    assert_eq!(call.json()["params"].get("task"), None);
}

#[test]
fn a_task_outlasts_its_request_keeps_its_server_running_and_is_audited() {
    for (server_era, host_era) in pairs() {
        let fixture = task_fixture(server_era, json!({"idleTimeout": "1ms"}));
        let host = connect(&fixture, host_era);
        let task = start(&host, json!({"until": fixture.path("go"), "text": "brewing"}));
        assert_eq!(wait_for_status(&host, &task, "working")["statusMessage"], "brewing");
        wait_until("several polls", || fixture.recorded("s", "tasks/get").len() > 3);
        fixture.release("go");
        assert_eq!(text_of(&outcome(&host, &task, "completed")), "brewing");
        wait_until("the audit line", || {
            fixture.audit_lines().iter().any(|line| line["tool"] == "task" && line["outcome"] == "ok")
        });

        let failing = start(&host, json!({"end": "failed"}));
        assert_eq!(outcome(&host, &failing, "failed")["error"]["code"], -32000);
        wait_for_status(&host, &start(&host, json!({"end": "cancelled"})), "cancelled");
    }
}

#[test]
fn a_host_answers_its_tasks_question_in_the_way_of_its_era() {
    for (server_era, host_era) in pairs() {
        let fixture = task_fixture(server_era, json!({}));
        let host = connect(&fixture, host_era);
        let task = start(&host, json!({"ask": name_form()}));
        let waiting = wait_for_status(&host, &task, "input_required");
        let answer = json!({"action": "accept", "content": {"name": "World"}});
        if host.is_modern() {
            let (key, question) = waiting["inputRequests"].as_object().unwrap().iter().next().unwrap();
            assert_eq!(question["params"], name_form());
            host.request("tasks/update", json!({"taskId": task["taskId"], "inputResponses": {key: answer}}));
        } else {
            let id = host.send("tasks/result", task.clone());
            let question = host.wait_for_message("elicitation/create");
            assert_eq!(question["params"]["_meta"][RELATED_TASK], task);
            host.write(json!({"id": question["id"], "result": answer}));
            assert_eq!(host.response(id)["result"]["_meta"][RELATED_TASK], task);
        }
        assert_eq!(outcome(&host, &task, "completed")["result"]["structuredContent"]["answer"], answer);
    }
}

#[test]
fn only_its_own_host_can_list_read_or_cancel_a_task() {
    for (server_era, host_era) in pairs() {
        let fixture = Fixture::new();
        fixture.configure(json!({"s": task_entry(&fixture, server_era, json!({"scope": "shared"}))}));
        let team = Team::in_fixture(fixture, "");
        let members = ["first", "first", "admin"].map(|token| team.member(token));
        let [own, others @ ..] = members.each_ref().map(|member| connect(member, host_era));
        let task = start(&own, json!({"until": team.fixture.path("never")}));
        for other in &others {
            for method in
                ["tasks/get", "tasks/cancel", if own.is_modern() { "tasks/update" } else { "tasks/result" }]
            {
                assert_eq!(other.request(method, task.clone())["error"]["code"], -32602, "{method}");
            }
        }
        if !own.is_modern() {
            let listed = |host: &Host| host.request("tasks/list", json!({}))["result"]["tasks"].clone();
            assert_eq!(listed(&own)[0]["taskId"], task["taskId"]);
            assert_eq!(others.each_ref().map(listed), [json!([]), json!([])]);
        }
        wait_for_status(&own, &task, "working");
        assert!(own.request("tasks/cancel", task.clone())["result"].is_object());
        wait_for_status(&own, &task, "cancelled");
        team.fixture.wait_for_record("s", "tasks/cancel");
    }
}

#[test]
fn a_task_of_a_tool_that_has_since_been_denied_can_only_be_cancelled() {
    let fixture = task_fixture(ERAS[1], json!({}));
    let host = connect(&fixture, ERAS[1]);
    let task = start(&host, json!({"until": fixture.path("never")}));
    fixture.configure(json!({"s": task_entry(&fixture, ERAS[1], json!({"denyTools": ["task"]}))}));
    wait_until("the denial", || host.request("tasks/get", task.clone())["error"]["data"]["code"] == "denied");
    host.request("tasks/cancel", task);
    fixture.wait_for_record("s", "tasks/cancel");
    assert_eq!(host.call("task", json!({}))["result"]["_meta"]["mcp-on-demand/code"], "denied");
}

#[test]
fn a_host_is_notified_of_its_own_tasks_only() {
    let fixture = task_fixture(ERAS[0], json!({}));
    let [older, bystander, newer] = [ERAS[0], ERAS[0], ERAS[1]].map(|era| connect(&fixture, era));
    for host in [&older, &bystander] {
        host.write(json!({"method": "notifications/initialized"}));
    }
    let arguments = json!({"until": fixture.path("go"), "progress": true});
    let [of_older, of_newer] = [&older, &newer].map(|host| start(host, arguments.clone()));
    assert_eq!(older.wait_for_message("notifications/progress")["params"]["progressToken"], "p");
    let task_ids = json!([of_older["taskId"], of_newer["taskId"]]);
    newer.send("subscriptions/listen", json!({"notifications": {"taskIds": task_ids}}));
    let acknowledgement = newer.wait_for_message("notifications/subscriptions/acknowledged");
    assert_eq!(acknowledgement["params"]["notifications"]["taskIds"], json!([of_newer["taskId"]]));
    assert_eq!(newer.wait_for_message("notifications/tasks")["params"]["status"], "working");

    fixture.release("go");
    for (host, method, task) in
        [(&older, "notifications/tasks/status", of_older), (&newer, "notifications/tasks", of_newer)]
    {
        wait_until(method, || host.received(method).iter().any(|it| it["params"]["status"] == "completed"));
        assert!(host.received(method).iter().all(|it| it["params"]["taskId"] == task["taskId"]));
    }
    assert!(bystander.received("notifications/tasks/status").is_empty());
}

#[test]
fn a_callers_tasks_are_limited_while_they_run_and_after_they_end() {
    const LIMIT: usize = 256;
    let fixture = task_fixture(ERAS[0], json!({"maxConcurrency": 1000}));
    let host = connect(&fixture, ERAS[0]);
    let arguments = json!({"until": fixture.path("go"), "interval": 2000});
    let call = json!({"name": "task", "arguments": arguments, "task": {}});
    let listed = || host.request("tasks/list", json!({}))["result"]["tasks"].as_array().unwrap().clone();
    let oldest = start(&host, arguments);
    for _ in 1..LIMIT {
        host.request("tools/call", call.clone());
    }
    assert_eq!(host.request("tools/call", call)["error"]["data"]["code"], "busy");
    assert_eq!(fixture.recorded("s", "call task").len(), LIMIT);

    fixture.release("go");
    wait_for_status(&host, &oldest, "completed");
    let newest = start(&host, json!({}));
    wait_until("the oldest task to be forgotten", || {
        host.request("tasks/get", oldest.clone())["error"].is_object()
    });
    let kept = listed();
    assert_eq!((kept.len(), &kept[LIMIT - 1]["taskId"]), (LIMIT, &newest["taskId"]));
}
