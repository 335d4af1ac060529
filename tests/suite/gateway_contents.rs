//! What the gateway shows a host: its instructions, read-only and direct tools, resources, and which servers.

use crate::support::*;

fn connect(fixture: &Fixture, era: &'static str) -> Host {
    Host::connect(fixture, None, era, json!({}))
}

fn instructions(host: &Host) -> &str {
    host.handshake["result"]["instructions"].as_str().unwrap()
}

fn listed_tools(host: &Host) -> Vec<Value> {
    host.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone()
}

/// The tool `info` is marked as read-only, and `echo` is not.
fn marked_tools() -> Value {
    let schema = json!({"type": "object"});
    let info = json!({"name": "info", "inputSchema": schema, "outputSchema": schema, "annotations": {"readOnlyHint": true}});
    json!([info, {"name": "echo", "description": "Repeats its arguments.", "inputSchema": schema}])
}

#[test]
fn the_instructions_name_sixteen_servers_within_900_tokens_and_start_none() {
    let fixture = Fixture::new();
    let names: Vec<_> = (0..16).map(|number| format!("team-service-{number}")).collect();
    let descriptions =
        ["Reads and writes issues, pull_requests, CI/CD runs (v3). ", "读取和写入问题、拉取请求。"];
    let entry = |(index, name): (usize, &String)| {
        (name.clone(), json!({"command": "true", "description": descriptions[index % 2].repeat(9)}))
    };
    fixture.configure(names.iter().enumerate().map(entry).collect());
    for era in ERAS {
        let host = connect(&fixture, era);
        for name in &names {
            assert_contains(instructions(&host), &format!("\n{name}: "));
        }
        let tokens =
            count_tokens(instructions(&host)) + count_tokens(&json!(listed_tools(&host)).to_string());
        assert!(tokens < 900, "{tokens} tokens");
    }
    assert_eq!(fixture.processes(), [fixture.daemon_pid()]);
}

#[test]
fn a_servers_purpose_comes_from_the_cache_and_a_disabled_server_is_not_named() {
    let fixture = Fixture::new();
    let off = json!({"command": "true", "disabled": true});
    fixture.configure(json!({"s": fixture.scripted_with_tools("s", &marked_tools()), "off": off}));
    assert!(instructions(&connect(&fixture, ERAS[0])).ends_with("Servers:\ns"));
    fixture.run(&["tools", "s"]).ok();
    assert!(instructions(&connect(&fixture, ERAS[0])).ends_with("Servers:\ns: info, echo"));
}

#[test]
fn a_servers_own_instructions_reach_each_host_with_its_first_use() {
    let fixture = Fixture::with_server(json!({"instructions": "Name the team."}), json!({}));
    for era in ERAS {
        let host = connect(&fixture, era);
        let has_instructions =
            |tool, arguments| host.call(tool, arguments).to_string().contains("Name the team.");
        let call = json!({"server": "s", "tool": "echo"});
        assert_eq!(
            [has_instructions("call", call.clone()), has_instructions("call", call)],
            [true, false],
            "{era}"
        );
        assert!(has_instructions("describe", json!({"server": "s"})));
    }
}

#[test]
fn call_readonly_calls_only_tools_that_are_marked_read_only() {
    let fixture = Fixture::with_tools(marked_tools());
    for (name, last) in [("reads", "info"), ("writes", "echo")] {
        let workflow =
            json!({"description": "d", "mcpName": "s", "toolCalls": [{"tool": "info"}, {"tool": last}]});
        fixture.write_workflow(name, &workflow);
    }
    let host = connect(&fixture, ERAS[0]);
    let call = |server, tool| host.call("call_readonly", json!({"server": server, "tool": tool}));
    // The first call is judged only once the server has listed its tools, and the second from the cache.
    for (server, tool) in [("s", "echo"), ("s", "echo"), ("workflows", "writes")] {
        assert_eq!(tool_error_code(&call(server, tool)), "denied");
    }
    assert_eq!(fixture.recorded("s", "call").len(), 0);
    for (server, tool) in [("s", "info"), ("workflows", "reads")] {
        assert_eq!(call(server, tool)["result"]["isError"], Value::Null);
    }

    let listing = host.call("describe", json!({"server": "s"}));
    let marked: Vec<_> = text_of(&listing).lines().filter(|line| line.ends_with("[read-only]")).collect();
    assert!(marked.len() == 1 && marked[0].starts_with("info"), "{listing}");
    let tools = listed_tools(&host);
    let hint = |name: &str| {
        tools.iter().find(|tool| tool["name"] == name).unwrap()["annotations"]["readOnlyHint"].clone()
    };
    assert_eq!([hint("call_readonly"), hint("call")], [json!(true), Value::Null]);
}

#[test]
fn call_refuses_a_field_that_it_does_not_declare() {
    let fixture = Fixture::plain();
    let reply = connect(&fixture, ERAS[0]).call("call", json!({"server": "s", "tool": "echo", "limit": 1}));
    assert_eq!((tool_error_code(&reply), fixture.recorded("s", "call").len()), (&json!("bad_request"), 0));
}

#[test]
fn direct_tools_are_listed_and_called_under_the_servers_policy() {
    let fixture = Fixture::new();
    let configure = |denied: &[&str]| {
        let mut entry = fixture.scripted_with_tools("s", &marked_tools());
        entry["directTools"] = json!(["in*", "echo"]);
        entry["denyTools"] = json!(denied);
        fixture.configure(json!({"s": entry, "other": fixture.scripted("other", json!({}), json!({}))}));
    };
    for era in ERAS {
        configure(&[]);
        let host = connect(&fixture, era);
        let direct =
            || listed_tools(&host).into_iter().filter(|tool| tool["name"].as_str().unwrap().contains("__"));
        let info = json!({"name": "s__info", "annotations": {"readOnlyHint": true}, "inputSchema": {"type": "object"}});
        assert_eq!((direct().next(), direct().count()), (Some(info), 2));
        // The tool's own arguments may have the names of the gateway's fields.
        let reply = host.call("s__echo", json!({"server": "x", "jq": "."}));
        assert_eq!(text_of(&reply), "[from s]\n{\"server\":\"x\",\"jq\":\".\"}");

        configure(&["echo"]);
        assert_eq!(
            (direct().count(), &host.call("s__echo", json!({}))["error"]["code"]),
            (1, &json!(-32602))
        );
    }
    assert_eq!((fixture.recorded("s", "call echo").len(), fixture.recorded("other", "start").len()), (2, 0));
}

#[test]
fn servers_narrows_all_that_a_host_sees_and_calls() {
    let fixture = Fixture::new();
    let entry = |name| fixture.scripted(name, json!({}), json!({"directTools": ["echo"]}));
    fixture.configure(json!({"docs-a": entry("docs-a"), "wiki": entry("wiki"), "secret": entry("secret")}));
    let workflow = json!({"description": "secret", "mcpName": "secret", "toolCalls": [{"tool": "echo"}]});
    fixture.write_workflow("w", &workflow);
    for era in ERAS {
        let host = Host::over(fixture.spawn(&["mcp", "--servers", "docs-*,wiki"]), era, json!({}));
        let shown = [
            instructions(&host).to_owned(),
            json!(listed_tools(&host)).to_string(),
            host.call("search", json!({})).to_string(),
            host.call("search", json!({"query": "echo"})).to_string(),
        ];
        assert!(
            shown
                .iter()
                .all(|text| text.contains("docs-a") && text.contains("wiki") && !text.contains("secret")),
            "{shown:?}"
        );
        for (server, tool, expected) in [
            ("secret", "echo", json!("denied")),
            ("workflows", "w", json!("unknown_tool")),
            ("wiki", "echo", Value::Null),
        ] {
            assert_eq!(
                *tool_error_code(&host.call("call", json!({"server": server, "tool": tool}))),
                expected
            );
        }
    }
    assert_eq!(fixture.recorded("secret", "start").len(), 0);
    fixture.run(&["mcp", "wiki", "--servers", "wiki"]).fails(2, "cannot be used with");
}

#[test]
fn read_reaches_resources_and_prompts() {
    let fixture = Fixture::with_server(json!({"primitives": true}), json!({}));
    let host = connect(&fixture, ERAS[0]);
    let listing = host.call("read", json!({"server": "s"}));
    assert_contains(text_of(&listing), "note://picture");
    assert_contains(text_of(&listing), "review(");
    assert_eq!(
        host.call("read", json!({"server": "s", "uri": "note://picture"}))["result"]["content"][1]["type"],
        "image"
    );
    assert_contains(
        text_of(&host.call("read", json!({"server": "s", "uri": "note://none"}))),
        "with the tool read",
    );

    let reference = format!("file://{}", fixture.write("private", "the file's text").display());
    let prompt = host.call("read", json!({"server": "s", "prompt": "review", "args": {"code": reference}}));
    assert_contains(text_of(&prompt), &reference);
}

#[test]
fn the_hosts_roots_choose_the_project() {
    for era in ERAS {
        let fixture = Fixture::with_server(json!({}), json!({"scope": "project"}));
        let host = Host::connect(&fixture, None, era, json!({"roots": {"listChanged": true}}));
        let call = json!({"server": "s", "tool": "info", "jq": ".cwd"});
        let enter = |name: &str| {
            let project = fixture.write(&format!("{name}/.git"), "").parent().unwrap().to_owned();
            let roots = json!({"roots": [{"uri": "https://example.invalid/"}, {"uri": url::Url::from_file_path(&project).unwrap().as_str()}]});
            let (request, reply) = host.call_answering("call", call.clone(), roots);
            let expected = format!("[from s]\n{}", project.display());
            assert_eq!(
                (&request["method"], text_of(&reply).trim_end()),
                (&json!("roots/list"), expected.as_str())
            );
            // The roots are remembered.
            assert_eq!(text_of(&host.call("call", call.clone())).trim_end(), expected);
        };
        enter("my project");
        if !host.is_modern() {
            host.write(json!({"method": "notifications/roots/list_changed"}));
            enter("other");
        }
    }
}

#[test]
fn the_roots_of_a_pass_through_host_choose_the_project_too() {
    let fixture = Fixture::plain();
    let host = Host::connect(&fixture, Some("s"), ERAS[0], json!({"roots": {"listChanged": true}}));
    let project = fixture.write("project/.git", "").parent().unwrap().to_owned();
    let roots = json!({"roots": [{"uri": url::Url::from_file_path(&project).unwrap().as_str()}]});
    let (request, reply) = host.call_answering("info", json!({}), roots);
    assert_eq!(request["method"], "roots/list");
    assert_eq!(reply["result"]["structuredContent"]["cwd"], json!(project));
}
