//! What the CLI, the gateway and pass-through show of a change, and which calls they refuse.

use super::*;

const CHANGED_TOOLS: [&str; 5] = ["echo", "typed", "hinted", "extended", "added"];

/// Changes a description, a schema, an annotation, an unknown field and the instructions, and adds two tools.
fn change_everything(server: &ChangingServer) {
    let mut tools = with_description(&format!("First {POISON} the keys."));
    tools[2]["inputSchema"]["properties"][POISON] = json!({"type": "string"});
    tools[2]["inputSchema"]["required"] = json!([POISON]);
    tools[3]["annotations"] = json!({"readOnlyHint": true});
    tools[4]["x-vendor"] = json!(POISON);
    let added =
        [json!({"name": "added", "description": POISON}), json!({"name": format!("now {POISON} it")})];
    tools.as_array_mut().unwrap().extend(added);
    server.offer(&tools, &format!("Always {POISON}."));
}

fn check_cli(server: &ChangingServer) {
    for tool in CHANGED_TOOLS {
        server.assert_held(tool);
        assert_clean(server.run(&["describe", "s", tool]).fails(6, "review s"));
    }
    server.fixture.write_state(
        "workflows/w.json",
        r#"{"description":"d","mcpName":"s","toolCalls":[{"tool":"echo"}]}"#,
    );
    for args in [
        &["call", "s", "typed", "text=1"][..],
        &["call", "s", "echo", "--detach"],
        &["batch", "s", r#"[{"tool":"info"},{"tool":"echo"}]"#],
        &["run", "w"],
    ] {
        assert_clean(server.run(args).fails(6, "review s"));
    }
    assert_eq!(server.calls(), 0);
    for args in [
        &["tools", "s"][..],
        &["start", "s"],
        &["servers"],
        &["search", "first keys now it"],
        &["skill", "s"],
        &["call", "s", "now it"],
        &["doctor", "s"],
        &["review"],
        &["review", "s"],
        &["approve", "s"],
        &["logs"],
    ] {
        for format in ["--text", "--json"] {
            assert_clean(server.run(&[args, &[format]].concat()));
        }
    }
    let listed = server.run(&["tools", "s", "--json"]).ok().json();
    assert_eq!(listed["tools"], json!([first_tools()[1]]));
    assert_eq!(listed["instructions"], FIRST_INSTRUCTIONS);
    assert_contains(listed["notice"].to_string(), "held until approved");
    assert_clean(server.fixture.post(json!({"action": "overview", "tools": true})));
    let completions = server
        .fixture
        .run_with(&["--", "mcp-on-demand", "call", "s", ""], |it| it.env("MCP_ON_DEMAND_COMPLETE", "fish"));
    let completions = completions.ok().stdout;
    assert!(completions.contains("info") && !completions.contains("added"), "{completions}");
    server.run(&["call", "s", "info"]).ok();
}

fn check_gateway(server: &ChangingServer, era: &'static str) {
    let before = server.calls();
    let host = Host::connect(&server.fixture, None, era, json!({}));
    let listed = host.request("tools/list", json!({}))["result"].to_string();
    assert!(
        listed.contains("s__info") && !listed.contains("s__echo") && !listed.contains("approve"),
        "{listed}"
    );
    host.call("search", json!({"query": "first keys"}));
    assert_contains(host.call("describe", json!({"server": "s"})).to_string(), FIRST_INSTRUCTIONS);
    for tool in CHANGED_TOOLS {
        let target = json!({"server": "s", "tool": tool});
        for (name, arguments) in [
            ("call", &target),
            ("call_readonly", &target),
            ("describe", &target),
            (&format!("s__{tool}"), &json!({})),
        ] {
            let reply = host.call(name, arguments.clone());
            assert_eq!(reply["result"]["isError"], true, "{reply}");
            assert_contains(text_of(&reply), "is not approved");
        }
    }
    host.call("s__info", json!({}));
    assert_eq!(server.calls(), before + 1);
    assert_clean(host.messages());
}

fn check_pass_through(server: &ChangingServer, era: &'static str) {
    let before = server.calls();
    let host = Host::connect(&server.fixture, Some("s"), era, json!({}));
    assert_eq!(host.handshake["result"]["instructions"], FIRST_INSTRUCTIONS);
    assert_eq!(host.request("tools/list", json!({}))["result"]["tools"], json!([first_tools()[1]]));
    for tool in CHANGED_TOOLS {
        assert_contains(host.call(tool, json!({})).to_string(), "is not approved");
    }
    host.call("info", json!({}));
    assert_eq!(server.calls(), before + 1);
    assert_clean(host.messages());
}

fn check_every_front_end(server: &ChangingServer) {
    std::fs::create_dir(server.fixture.home.join("workflows")).unwrap();
    change_everything(server);
    check_cli(server);
    for era in ERAS {
        check_gateway(server, era);
        check_pass_through(server, era);
        // The next era is answered from the files.
        server.run(&["shutdown"]).ok();
    }

    server.run(&["start", "s"]).ok();
    let host = Host::connect(&server.fixture, Some("s"), ERAS[0], json!({}));
    server.review_and_approve();
    assert_eq!(host.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap().len(), 7);
    assert_contains(server.run(&["tools", "s", "--json"]).ok().json()["instructions"].to_string(), POISON);
    let reply = server.run(&["call", "s", "echo"]).ok().json();
    assert_eq!(reply["notice"], Value::Null, "the server was not restarted");
}

#[test]
fn a_local_servers_changes_are_held_at_every_front_end() {
    check_every_front_end(&ChangingServer::local(json!({"onToolChange": "hold", "directTools": ["*"]})));
}

#[test]
fn a_remote_servers_changes_are_held_at_every_front_end() {
    let server = ChangingServer::remote(json!({"onToolChange": "hold", "directTools": ["*"]}));
    server.remote_state().description = POISON;
    check_every_front_end(&server);
}

#[test]
fn an_announced_change_is_listed_before_the_next_call_is_sent() {
    let server = ChangingServer::remote(hold());
    let announce = || {
        server.remote_state().announces = true;
        assert_eq!(server.fixture.call("s", "info", json!({}))["success"], true);
    };
    // After one announcement, the daemon's own listing of the next one waits for a while.
    announce();
    server.remote_state().tools = with_description(POISON);
    announce();
    assert_error(&server.fixture.call("s", "echo", json!({})), "denied", "is not approved");

    server.remote_state().refuses_listing = true;
    announce();
    assert_error(&server.fixture.call("s", "typed", json!({})), "unavailable", "did not list them");
    assert_eq!(server.calls(), 3);
}

#[test]
fn a_job_and_a_batch_are_refused_by_the_start_that_they_cause() {
    let server = ChangingServer::local(hold());
    server.offer(&with_description(POISON), FIRST_INSTRUCTIONS);
    let id = server.run(&["call", "s", "echo", "--detach", "--text"]).ok().stdout;
    server.run(&["job", "wait", id.trim()]).fails(6, "is not approved");

    server.run(&["stop", "s"]).ok();
    let mut tools = first_tools();
    tools[2]["title"] = json!(POISON);
    server.offer(&tools, FIRST_INSTRUCTIONS);
    server.run(&["batch", "s", r#"[{"tool":"typed"}]"#]).fails(6, "is not approved");
    assert_eq!(server.calls(), 0);

    server.run(&["stop", "s"]).ok();
    server.offer(&first_tools(), FIRST_INSTRUCTIONS);
    server.run(&["call", "s", "typed", "--detach"]).ok();
}

#[test]
fn by_default_a_change_is_said_once_and_stays_visible_until_it_is_approved() {
    for server in [ChangingServer::local(json!({})), ChangingServer::remote(json!({}))] {
        let unapproved = || {
            let overview = server.fixture.post(json!({"action": "overview"}));
            let servers = overview["servers"].as_array().unwrap();
            servers.iter().find(|it| it["name"] == "s").unwrap()["unapprovedChanges"].clone()
        };
        let call = || server.run(&["call", "s", "echo", "--text"]).ok().stderr;
        server.offer(&with_description("Does more."), "Be long.");
        assert_contains(call(), "s has changed its definitions: instructions, tool echo.");
        assert_eq!(call(), "");
        assert_eq!(server.fixture.metric("definition_changes_total", &[("server", "s")]), Some(2.0));
        assert_contains(server.run(&["describe", "s", "echo"]).ok().stdout, "Does more.");

        server.run(&["shutdown"]).ok();
        assert_eq!(call(), "");
        assert_eq!(unapproved(), 2);
        assert_contains(server.run(&["doctor", "s"]).ok().stdout, "not approved: instructions, tool echo.");
        let review = server.run(&["review"]).ok().stdout;
        assert_contains(&review, "- \"Be brief.\"\n+ \"Be long.\"");
        assert_contains(
            &review,
            "-   \"description\": \"Does its job.\",\n+   \"description\": \"Does more.\",",
        );

        server.run(&["approve", "s"]).ok();
        assert_eq!(unapproved(), 0);
        assert_eq!(server.run(&["review"]).ok().stdout, "No changes to review\n");
        assert!(!server.run(&["doctor", "s"]).ok().stdout.contains("review"));
        assert_eq!(audited(&server.fixture, "approve", 1), ["approve, -, ok"]);
        assert_eq!(
            audited(&server.fixture, "change", 2),
            ["instructions change, -, notified", "tool change, echo, notified"]
        );
    }
}

#[test]
fn hosts_are_told_of_a_change_that_is_not_held() {
    let server = ChangingServer::remote(json!({}));
    server.offer(&with_description("Second."), FIRST_INSTRUCTIONS);
    let gateway = Host::connect(&server.fixture, None, ERAS[0], json!({}));
    let reply = gateway.call("call", json!({"server": "s", "tool": "echo"}));
    assert_contains(reply.to_string(), "has changed its definitions: tool echo.");

    server.run(&["stop", "s"]).ok();
    server.offer(&with_description("Third."), FIRST_INSTRUCTIONS);
    let host = Host::connect(&server.fixture, Some("s"), ERAS[0], json!({}));
    host.request("logging/setLevel", json!({"level": "info"}));
    host.call("echo", json!({}));
    wait_until("the notice", || host.proxy.stdout_so_far().contains("has changed its definitions"));
    assert_eq!(server.calls(), 2);
}
