//! Pass-through: hosts use one server's own tools, resources and prompts, and share its process.

use crate::support::*;

/// Returns a fixture whose server `s` speaks `era`, has resources and prompts, and has `keys` in its entry.
fn fixture_in(era: &str, keys: Value) -> Fixture {
    Fixture::with_server(json!({"protocol": era, "primitives": true, "instructions": "Be brief."}), keys)
}

/// Connects a host that can answer every kind of request to the server `s`.
fn connect(fixture: &Fixture, era: &'static str) -> Host {
    Host::connect(fixture, Some("s"), era, json!({"elicitation": {}, "sampling": {}, "roots": {}}))
}

/// Makes the server send a notification during a call from `host`, whose `_meta` is `meta`.
fn trigger_notification(host: &Host, method: &str, params: Value, meta: Value) {
    let output = format!(
        "{}\n{{\"id\":$ID,\"result\":{{}}}}\n",
        json!({"jsonrpc": "2.0", "method": method, "params": params})
    );
    host.request("tools/call", json!({"name": "raw", "arguments": {"output": output}, "_meta": meta}));
}

/// Subscribes to a resource in the way of the host's protocol version, and waits for the acknowledgement.
fn subscribe(host: &Host, uri: &str) {
    if host.is_modern() {
        host.send(
            "subscriptions/listen",
            json!({"notifications": {"toolsListChanged": true, "resourceSubscriptions": [uri]}}),
        );
        let acknowledgement = host.wait_for_message("notifications/subscriptions/acknowledged");
        assert_eq!(acknowledgement["params"]["notifications"]["resourceSubscriptions"][0], uri);
    } else {
        assert_eq!(host.request("resources/subscribe", json!({"uri": uri}))["result"], json!({}));
    }
}

/// Makes the server report an update of `uri` until `subscriber` receives one. The first may be missed, because
/// the stream of a legacy host opens in the background.
fn trigger_update_until_received(caller: &Host, subscriber: &Host, uri: &str) {
    let update_count = || subscriber.received("notifications/resources/updated").len();
    let before = update_count();
    wait_until("the update", || {
        trigger_notification(caller, "notifications/resources/updated", json!({"uri": uri}), json!({}));
        update_count() > before
    });
}

#[test]
fn five_hosts_share_one_process_that_starts_only_with_the_first_call() {
    let fixture = fixture_in(ERAS[0], json!({}));
    fixture.run(&["tools", "s"]).ok();
    fixture.run(&["shutdown"]).ok();
    let hosts: Vec<_> = (0..5).map(|n| connect(&fixture, ERAS[n % 2])).collect();
    for host in &hosts {
        assert_eq!(host.handshake["result"]["instructions"], "Be brief.");
        assert_contains(host.handshake.to_string(), r#"{"name":"scripted","version":"1"}"#);
        for (list, member, count) in [
            ("tools", "tools", 16),
            ("resources", "resources", 2),
            ("resources/templates", "resourceTemplates", 1),
            ("prompts", "prompts", 2),
        ] {
            assert_eq!(
                host.request(&format!("{list}/list"), json!({}))["result"][member].as_array().unwrap().len(),
                count
            );
        }
    }
    assert_eq!((fixture.recorded("s", "start").len(), fixture.session_status("s")), (1, Value::Null));

    let calls: Vec<_> = hosts.iter().map(|host| host.send("tools/call", json!({"name": "info"}))).collect();
    for (host, id) in hosts.iter().zip(calls) {
        assert_eq!(host.response(id)["result"]["structuredContent"]["pid"], fixture.pid_of("s"));
    }
    assert_eq!((fixture.recorded("s", "start").len(), fixture.recorded("s", "initialize").len()), (2, 2));
}

#[test]
fn results_and_errors_pass_through_unchanged() {
    let fixture = fixture_in(ERAS[0], json!({}));
    let host = connect(&fixture, ERAS[0]);
    let unusual_json = r#"{"z":123456789012345678901234567890,"a":1.0}"#;
    host.proxy.write(&format!(
        "{{\"id\":99,\"method\":\"tools/call\",\"params\":{{\"name\":\"echo\",\"arguments\":{unusual_json}}}}}\n"
    ));
    host.response(99);
    assert_contains(
        host.proxy.stdout_so_far(),
        &format!(r#""result":{{"content":[],"structuredContent":{unusual_json}}}"#),
    );
    assert_eq!(
        host.call("reject", json!({"code": 42}))["error"],
        json!({"code": 42, "message": "not today"})
    );
    assert_eq!(host.call("ecoh", json!({}))["error"]["code"], -32602);
    assert_contains(
        host.request("prompts/get", json!({"name": "review", "arguments": {"code": "x"}})).to_string(),
        "Gladly",
    );
    for (era, code) in ERAS.into_iter().zip([-32002, -32602]) {
        assert_eq!(
            connect(&fixture, era).request("resources/read", json!({"uri": "note://none"}))["error"]["code"],
            code
        );
    }
    assert_contains(text_of(&host.call("crash", json!({}))), "The call was not repeated");
    assert_contains(
        Host::connect(&fixture, Some("t"), ERAS[0], json!({})).handshake.to_string(),
        "Unknown MCP: t",
    );
}

#[test]
fn a_servers_request_goes_to_the_host_whose_call_caused_it() {
    for server_era in ERAS {
        let fixture = fixture_in(server_era, json!({}));
        let idle_host = connect(&fixture, ERAS[0]);
        for era in ERAS {
            let host = connect(&fixture, era);
            for method in ["elicitation/create", "sampling/createMessage", "roots/list"] {
                let (question, reply) = host.call_answering(
                    "ask",
                    json!({"method": method, "params": {"n": 1}}),
                    json!({"from": era}),
                );
                assert_eq!((&question["method"], &question["params"]), (&json!(method), &json!({"n": 1})));
                assert_eq!(reply["result"]["structuredContent"]["result"], json!({"from": era}));
            }
        }
        assert_eq!(idle_host.messages().len(), 1);
    }
}

#[test]
fn a_request_that_may_belong_to_another_host_is_declined() {
    let fixture = fixture_in(ERAS[0], json!({}));
    let (host, other) = (connect(&fixture, ERAS[0]), connect(&fixture, ERAS[0]));
    let ask = json!({"method": "elicitation/create"});
    host.send("tools/call", json!({"name": "wait"}));
    fixture.wait_for_record("s", "call wait");
    assert_eq!(
        other.call("ask", ask.clone())["result"]["structuredContent"]["result"],
        json!({"action": "decline"})
    );
    assert_eq!(host.received("elicitation/create").len() + other.received("elicitation/create").len(), 0);
    let (_, reply) = host.call_answering("ask", ask, json!({"action": "accept"}));
    assert_eq!(reply["result"]["structuredContent"]["result"]["action"], "accept");
}

#[test]
fn repeated_round_trips_of_a_modern_host_run_a_legacy_servers_tool_once() {
    let fixture = fixture_in(ERAS[0], json!({}));
    let host = connect(&fixture, ERAS[1]);
    let mut params = json!({"name": "ask", "arguments": {"method": "elicitation/create"}});
    for _ in 0..2 {
        let result = host.request("tools/call", params.clone())["result"].clone();
        assert_eq!(result["resultType"], "input_required");
        params["requestState"] = result["requestState"].clone();
    }
    params["inputResponses"] = json!({"question": {"action": "decline"}});
    assert_eq!(host.request("tools/call", params.clone())["result"]["resultType"], "complete");
    assert_contains(
        host.request("tools/call", params)["error"]["message"].as_str().unwrap(),
        "was used already",
    );
    assert_eq!(fixture.recorded("s", "call ask").len(), 1);
}

#[test]
fn updates_reach_only_the_subscriber_even_after_the_server_or_the_daemon_restarts() {
    for (server_era, era) in [(ERAS[0], ERAS[0]), (ERAS[0], ERAS[1]), (ERAS[1], ERAS[0])] {
        let fixture = fixture_in(server_era, json!({}));
        let (host, other) = (connect(&fixture, era), connect(&fixture, ERAS[0]));
        let subscriptions = || fixture.recorded("s", "subscribed note://plain").len();
        subscribe(&host, "note://plain");
        assert_eq!(subscriptions(), 1);
        trigger_update_until_received(&other, &host, "note://plain");

        fixture.run(&["restart", "s"]).ok();
        wait_until("the next process to get the subscription", || subscriptions() == 2);
        fixture.run(&["shutdown"]).ok();
        trigger_update_until_received(&other, &host, "note://plain");
        wait_until("the next daemon to subscribe", || subscriptions() == 3);
        assert_eq!(other.received("notifications/resources/updated").len(), 0);
        assert!(host.received("notifications/subscriptions/acknowledged").len() <= 1);

        host.proxy.finish().ok();
        if server_era == ERAS[0] {
            fixture.wait_for_record("s", "resources/unsubscribe");
        }
    }
}

#[test]
fn a_subscription_prevents_idle_shutdown_while_its_host_is_connected() {
    let fixture = Fixture::new();
    let entry = |name| fixture.scripted(name, json!({"primitives": true}), json!({"idleTimeout": "300ms"}));
    fixture.configure(json!({"s": entry("s"), "clock": entry("clock")}));
    let host = connect(&fixture, ERAS[1]);
    subscribe(&host, "note://plain");
    // The server `clock` has the same idle timeout, so each of its stops shows that the timeout has passed.
    for _ in 0..2 {
        fixture.run(&["start", "clock"]).ok();
        fixture.wait_for_state("clock", "stopped");
    }
    assert_eq!(fixture.session_status("s")["state"], "ready");
    drop(host);
    fixture.wait_for_state("s", "stopped");
}

#[test]
fn list_changes_reach_every_host_and_log_messages_follow_each_hosts_level() {
    let fixture = fixture_in(ERAS[0], json!({}));
    let (legacy, modern) = (connect(&fixture, ERAS[0]), connect(&fixture, ERAS[1]));
    subscribe(&modern, "note://plain");
    subscribe(&legacy, "note://plain");
    trigger_update_until_received(&modern, &legacy, "note://plain");
    modern.call("add_tool", json!({"name": "fresh", "announce": true}));
    for host in [&legacy, &modern] {
        host.wait_for_message("notifications/tools/list_changed");
        assert_contains(host.request("tools/list", json!({})).to_string(), "fresh");
    }

    legacy.request("logging/setLevel", json!({"level": "warning"}));
    fixture.wait_for_record("s", "logging/setLevel");
    for level in ["info", "error"] {
        let message = json!({"level": level, "data": level});
        trigger_notification(&legacy, "notifications/message", message.clone(), json!({}));
        trigger_notification(&modern, "notifications/message", message.clone(), json!({}));
        trigger_notification(
            &modern,
            "notifications/message",
            message,
            json!({"io.modelcontextprotocol/logLevel": "warning"}),
        );
    }
    let mut change_notices = 0;
    for host in [legacy, modern] {
        let messages = host.received("notifications/message");
        let (notices, logged): (Vec<_>, Vec<_>) = messages
            .iter()
            .map(|message| message["params"]["data"].as_str().unwrap())
            .partition(|text| text.contains("mcp-on-demand review s"));
        assert_eq!(logged, ["error"]);
        change_notices += notices.len();
    }
    assert_eq!(change_notices, 1, "the added tool is a changed definition, which is said once");
}

#[test]
fn a_question_stays_open_when_another_call_ends_and_is_cancelled_with_its_own_call() {
    let fixture = fixture_in(ERAS[0], json!({}));
    let host = connect(&fixture, ERAS[0]);
    let other = host.send("tools/call", json!({"name": "wait", "arguments": {"until": fixture.path("go")}}));
    fixture.wait_for_record("s", "call wait");
    let ask = json!({"name": "ask", "arguments": {"method": "elicitation/create"}});
    let asking_call = host.send("tools/call", ask.clone());
    let question = host.wait_for_message("elicitation/create");
    fixture.release("go");
    host.response(other);
    host.write(json!({"id": question["id"], "result": {"action": "accept"}}));
    assert_eq!(host.response(asking_call)["result"]["structuredContent"]["result"]["action"], "accept");

    let cancelled_call = host.send("tools/call", ask);
    let question = wait_for("another question", || host.received("elicitation/create").into_iter().nth(1));
    host.write(json!({"method": "notifications/cancelled", "params": {"requestId": cancelled_call}}));
    assert_eq!(host.wait_for_message("notifications/cancelled")["params"]["requestId"], question["id"]);
}

#[test]
fn roots_in_the_servers_entry_take_precedence_over_the_hosts() {
    for server_era in ERAS {
        let fixture = fixture_in(server_era, json!({"roots": ["/usr"]}));
        for era in ERAS {
            let reply = connect(&fixture, era).call("ask", json!({"method": "roots/list"}));
            assert_eq!(reply["result"]["structuredContent"]["result"]["roots"][0]["uri"], "file:///usr");
        }
    }
}

#[test]
fn a_legacy_host_gets_no_structured_content_that_is_not_an_object() {
    let tool =
        json!({"name": "result", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}});
    let fixture = Fixture::with_tools(json!([tool]));
    for (era, is_kept) in ERAS.into_iter().zip([false, true]) {
        let host = connect(&fixture, era);
        let listed = &host.request("tools/list", json!({}))["result"]["tools"][0];
        assert_eq!((&listed["name"], listed["outputSchema"].is_object()), (&tool["name"], is_kept));
        let reply = host.call("result", json!({"result": {"content": [], "structuredContent": [1]}}));
        assert_eq!(reply["result"]["structuredContent"].is_array(), is_kept);
    }
}

#[test]
fn an_empty_result_with_white_space_stays_valid_for_a_modern_host() {
    let fixture = Fixture::plain();
    let reply = connect(&fixture, ERAS[1])
        .call("raw", json!({"output": "{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{ }}\n"}));
    assert_eq!(reply["result"], json!({"resultType": "complete"}));
}
