//! The gateway: a few MCP tools through which a host without a shell reaches every server.

use crate::support::*;

/// Connects a host that cannot answer questions to the gateway.
fn connect(fixture: &Fixture, era: &'static str) -> Host {
    Host::connect(fixture, None, era, json!({}))
}

/// Calls a tool of the server `s` through the gateway's `call` tool.
fn call(host: &Host, tool: &str, args: Value) -> Value {
    host.call("call", json!({"server": "s", "tool": tool, "args": args}))
}

#[test]
fn a_host_finds_describes_and_calls_a_tool_and_the_result_names_its_server() {
    for era in ERAS {
        let fixture = Fixture::new();
        let host = connect(&fixture, era);
        assert_contains(text_of(&host.call("search", json!({}))), "demo (stopped, 3 tools)");
        assert_contains(
            text_of(&host.call("search", json!({"query": "adds numbers"}))),
            "demo add(a:number, b:number)",
        );
        assert_contains(text_of(&host.call("describe", json!({"server": "demo"}))), "echo(message)");
        assert_contains(
            text_of(&host.call("describe", json!({"server": "demo", "tool": "add"}))),
            "a: number",
        );
        for args in [json!({"a": 2, "b": 3}), json!(r#"{"a":2,"b":3}"#)] {
            let sum = host.call("call", json!({"server": "demo", "tool": "add", "args": args, "jq": ""}));
            assert_eq!(
                (text_of(&sum), &sum["result"]["_meta"]["mcp-on-demand/server"]),
                ("[from demo]\n5", &json!("demo"))
            );
        }
        for (arguments, expected) in [
            (json!({"server": "demo", "tool": "ad"}), "Did you mean add"),
            (json!({"tool": "add"}), "Missing field server"),
        ] {
            let failed = host.call("call", arguments);
            assert_eq!(failed["result"]["isError"], true);
            assert_contains(text_of(&failed), expected);
        }
        assert_eq!(host.call("add", json!({}))["error"]["code"], -32602);
        assert_eq!(fixture.metric("calls_total", &[("tool", "add"), ("outcome", "ok")]), Some(2.0));
    }
}

#[test]
fn the_gateways_tool_list_is_small_however_many_servers_there_are() {
    let fixture = Fixture::new();
    fixture.configure((0..200).map(|n| (format!("s{n}"), json!({"command": "true"}))).collect());
    for era in ERAS {
        let mut listed = connect(&fixture, era).request("tools/list", json!({}))["result"].take();
        let tools = listed["tools"].as_array_mut().unwrap();
        let batch = tools.remove(tools.iter().position(|tool| tool["name"] == "batch").unwrap());
        let [batch, others] = [batch, listed].map(|json| count_tokens(&json.to_string()));
        assert!(batch <= 120 && others <= 520, "batch has {batch} tokens, and the others {others}");
    }
    assert_eq!(fixture.processes(), [fixture.daemon_pid()]);
}

#[test]
fn images_stay_images_and_a_large_result_can_be_searched_afterwards() {
    let fixture = Fixture::plain();
    let host = connect(&fixture, ERAS[0]);
    let image = json!({"type": "image", "mimeType": "image/png", "data": "cGl4ZWxz"});
    let log: String = (1..=5000).map(|n| format!("line {n}\n")).collect();
    let reply = call(&host, "result", json!({"result": {"content": [{"type": "text", "text": log}, image]}}));
    assert_eq!(reply["result"]["content"][1], image);
    assert!(text_of(&reply).len() < 4000 && !text_of(&reply).contains("mcp-on-demand"));
    let found = host.call("result", json!({"id": id_for_host(&reply), "grep": "^line 2500$"}));
    assert_eq!(text_of(&found), "[from s]\n2500:line 2500\n");
}

#[test]
fn a_host_cannot_read_or_write_files_or_call_a_denied_tool() {
    let fixture = Fixture::with_server(json!({}), json!({"denyTools": ["crash"]}));
    let reference = format!("file://{}", fixture.write("private", "the file's text").display());
    let saved = fixture.path("saved");
    let mut arguments = json!({"server": "s", "tool": "echo", "args": {"text": reference}});
    let gateway = connect(&fixture, ERAS[0]);
    assert_contains(text_of(&gateway.call("call", arguments.clone())), &reference);
    arguments["fileRefs"] = json!(true);
    arguments["save"] = json!(saved);
    assert_contains(text_of(&gateway.call("call", arguments)), "Unknown field fileRefs. Nothing ran");
    assert_eq!(fixture.recorded("s", "call echo").len(), 1);
    assert!(!saved.exists());
    assert_contains(text_of(&call(&gateway, "crash", json!({}))), "forbids crash");

    let pass_through = Host::connect(&fixture, Some("s"), ERAS[0], json!({}));
    assert_eq!(
        pass_through.call("echo", json!({"text": reference}))["result"]["structuredContent"]["text"],
        reference
    );
    assert_contains(text_of(&pass_through.call("crash", json!({}))), "forbids crash");
    assert!(!pass_through.request("tools/list", json!({})).to_string().contains("crash"));
}

#[test]
fn progress_reaches_the_host_and_cancellation_reaches_the_server() {
    for era in ERAS {
        let fixture = Fixture::plain();
        let host = connect(&fixture, era);
        let arguments = json!({"server": "s", "tool": "wait", "args": {"progress": true}});
        let id = host.send(
            "tools/call",
            json!({"name": "call", "arguments": arguments, "_meta": {"progressToken": "mine"}}),
        );
        assert_eq!(host.wait_for_message("notifications/progress")["params"]["progressToken"], "mine");
        host.write(json!({"method": "notifications/cancelled", "params": {"requestId": id}}));
        fixture.wait_for_record("s", "notifications/cancelled");
        call(&host, "echo", json!({}));
        assert!(host.messages().iter().all(|message| message["id"] != id));
    }
}

#[test]
fn a_question_reaches_the_hosts_user_in_every_pair_of_eras() {
    let params = json!({"message": "Who?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}});
    let mut arguments =
        json!({"server": "s", "tool": "ask", "args": {"method": "elicitation/create", "params": params}});
    // A host that can ask its user must do so, even though the model has supplied an answer.
    arguments["answers"] = json!([{"name": "model"}]);
    for server_era in ERAS {
        let fixture = Fixture::with_server(json!({"protocol": server_era}), json!({}));
        for era in ERAS {
            let host = Host::connect(&fixture, None, era, json!({"elicitation": {}}));
            let (question, reply) = host.call_answering(
                "call",
                arguments.clone(),
                json!({"action": "accept", "content": {"name": "World"}}),
            );
            assert_eq!(question["params"]["message"], "s: Who?");
            assert_contains(text_of(&reply), r#"{"name":"World"}"#);
        }
        // A modern server receives each call twice: once to ask, and once with the answer.
        assert_eq!(fixture.recorded("s", "call ask").len(), if server_era == ERAS[0] { 2 } else { 4 });

        let host_without_elicitation = connect(&fixture, ERAS[0]);
        assert_contains(
            text_of(&call(&host_without_elicitation, "ask", arguments["args"].clone())),
            "s asks: Who?",
        );
        assert_contains(
            text_of(&host_without_elicitation.call("call", arguments.clone())),
            r#"{"name":"model"}"#,
        );
    }
}

#[test]
fn a_slow_call_becomes_a_job_and_runs_once() {
    let fixture = Fixture::plain().set("MCP_ON_DEMAND_GATEWAY_WAIT", "200ms");
    let host = connect(&fixture, ERAS[1]);
    let job_notice = call(&host, "wait", json!({"until": fixture.path("go"), "tag": "slow"}));
    assert_eq!(job_notice["result"]["isError"], Value::Null);
    let job = json!({"id": id_for_host(&job_notice)});
    assert_contains(text_of(&host.call("job", job.clone())), "Still running");
    assert_contains(text_of(&host.call("result", job.clone())), "is a job. Do not call it again");
    fixture.release("go");
    let result = wait_for("the result", || {
        Some(host.call("job", job.clone())).filter(|reply| !text_of(reply).contains("Still running"))
    });
    assert!(text_of(&result).starts_with("[from s]\n") && text_of(&result).contains(r#""tag":"slow""#));
    assert_eq!(fixture.recorded("s", "call wait").len(), 1);

    let job_notice = call(&host, "wait", json!({"tag": "endless"}));
    fixture.wait_for_record("s", "call wait endless");
    assert_contains(
        text_of(&host.call("job", json!({"id": id_for_host(&job_notice), "cancel": "true"}))),
        "is cancelled",
    );
    fixture.wait_for_record("s", "notifications/cancelled");
}

#[test]
fn the_stdio_proxy_outlives_the_daemon_and_repeats_no_call() {
    for era in ERAS {
        let fixture = Fixture::plain();
        let host = Host::connect(&fixture, None, era, json!({"elicitation": {}}));
        let interrupted_call =
            host.send("tools/call", json!({"name": "call", "arguments": {"server": "s", "tool": "wait"}}));
        fixture.wait_for_record("s", "call wait");
        os::signal(fixture.daemon_pid(), rustix::process::Signal::KILL);
        assert_eq!(
            host.response(interrupted_call)["result"]["_meta"]["mcp-on-demand/code"],
            "outcome_unknown"
        );

        // The new daemon must have learned the host's capabilities, or it would not send the question.
        let ask = json!({"server": "s", "tool": "ask", "args": {"method": "elicitation/create"}});
        assert_contains(
            text_of(&host.call_answering("call", ask, json!({"action": "decline"})).1),
            "decline",
        );
        assert_eq!(fixture.recorded("s", "call wait").len(), 1);
        host.proxy.finish().ok();
    }
}

#[test]
fn invalid_lines_get_errors_and_requests_are_answered_after_stdin_closes() {
    let fixture = Fixture::new();
    let call = json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "search"}});
    let output = fixture
        .spawn(&["mcp"])
        .with_stdin(&format!("nonsense\n\n[]\n{{\"id\":1}}\n{call}"))
        .finish()
        .ok()
        .stdout;
    let replies: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        replies.iter().filter_map(|reply| reply["error"]["code"].as_i64()).collect::<Vec<_>>(),
        [-32700, -32600, -32600]
    );
    assert_contains(text_of(&replies[3]), "demo");
}

#[test]
fn the_http_endpoint_checks_origins_tokens_and_sessions_and_the_daemon_cannot_call_itself() {
    let fixture = Fixture::plain();
    let url = format!("http://127.0.0.1:{}/mcp", fixture.port());
    let request = |method| json!({"jsonrpc": "2.0", "id": 1, "method": method}).to_string();
    let status = |headers: &[_]| post_to(&agent(), &url, headers, request("tools/list").as_bytes()).0;
    assert_eq!(status(&[]), 200);
    assert_eq!(status(&[("origin", "https://example.com")]), 403);
    assert_eq!(status(&[("authorization", "Bearer wrong")]), 401);

    let initialized = agent().post(&url).send(request("initialize")).unwrap();
    let session = initialized.headers()["mcp-session-id"].to_str().unwrap();
    assert_eq!(status(&[("mcp-session-id", session)]), 200);
    assert_eq!(
        post_to(&agent(), &format!("{url}/s"), &[("mcp-session-id", session)], request("ping").as_bytes()).0,
        404
    );
    assert_eq!(agent().delete(&url).header("mcp-session-id", session).call().unwrap().status(), 202);
    assert_eq!(status(&[("mcp-session-id", session)]), 404);

    fixture.configure(json!({"self": {"url": url}}));
    fixture.run(&["tools", "self"]).fails(3, "is this daemon itself");
}

#[test]
fn a_preset_answer_is_not_used_for_another_call() {
    let fixture = Fixture::plain();
    let host = connect(&fixture, ERAS[0]);
    let call_with_answer = json!({"server": "s", "tool": "wait", "answers": ["accept"]});
    host.send("tools/call", json!({"name": "call", "arguments": call_with_answer}));
    fixture.wait_for_record("s", "call wait");
    let reply =
        call(&host, "ask", json!({"method": "elicitation/create", "params": {"message": "Delete all?"}}));
    assert_contains(text_of(&reply), r#""action":"decline""#);
}

#[test]
fn a_question_from_a_job_goes_to_the_host_that_waits_for_the_job() {
    for era in ERAS {
        let fixture = Fixture::with_server(json!({"holdWhile": "hold"}), json!({}))
            .set("MCP_ON_DEMAND_GATEWAY_WAIT", "2s");
        fixture.write("hold", "");
        let host = Host::connect(&fixture, None, era, json!({"elicitation": {}}));
        let job_notice =
            call(&host, "ask", json!({"method": "elicitation/create", "params": {"message": "Now?"}}));
        fixture.remove("hold");
        fixture.wait_for_record("s", "call ask");
        let (question, reply) =
            host.call_answering("job", json!({"id": id_for_host(&job_notice)}), json!({"action": "accept"}));
        assert_eq!(question["params"]["message"], "s: Now?");
        assert_contains(text_of(&reply), r#""action":"accept""#);
    }
}

#[test]
fn a_request_over_a_limit_gets_an_error_with_its_id_and_a_ping_starts_no_daemon() {
    let fixture = Fixture::plain()
        .set("MCP_ON_DEMAND_MAX_REQUEST_SIZE", "16KiB")
        .set("MCP_ON_DEMAND_MAX_JSON_DEPTH", 8);
    let host = connect(&fixture, ERAS[0]);
    assert_contains(call(&host, "echo", json!({"a": [[[[[[[[1]]]]]]]]})).to_string(), "max_json_depth");
    assert_contains(call(&host, "echo", json!({"a": "x".repeat(20_000)})).to_string(), "max_request_size");
    // The request's id comes after the oversized part, and another `id` comes before it.
    host.write(
        json!({"method": "ping", "params": {"id": 5, "a": "x".repeat(20_000)}, "jsonrpc": "2.0", "id": 99}),
    );
    assert_contains(host.response(99).to_string(), "max_request_size");
    fixture.run(&["shutdown"]).ok();
    assert_eq!((&host.request("ping", json!({}))["result"], fixture.session_file()), (&json!({}), None));
}
