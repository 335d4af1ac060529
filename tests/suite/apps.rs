//! MCP Apps: a server's own user interface, for the pass-through hosts that can show it.

use crate::support::*;

const EXTENSION: &str = "io.modelcontextprotocol/ui";

fn app_capabilities() -> Value {
    json!({"extensions": {EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}}})
}

/// The tools `echo` and `fail` are for the server's app only, and the policy denies `fail`.
fn app_fixture(era: &str, mut keys: Value) -> Fixture {
    let fixture = Fixture::new();
    let tool = |name, ui| json!({"name": name, "inputSchema": {"type": "object"}, "_meta": {"ui": ui}});
    let tools = json!([
        tool("meta", json!({"resourceUri": "ui://s/view"})),
        tool("echo", json!({"visibility": ["app"]})),
        tool("fail", json!({"visibility": ["app"]})),
    ]);
    let catalog = fixture.write("s.tools", tools.to_string());
    keys["denyTools"] = json!(["fail"]);
    let script = json!({"protocol": era, "tasks": true, "primitives": true, "catalog": catalog});
    fixture.configure(json!({"s": fixture.scripted("s", script, keys)}));
    fixture
}

fn tool_names(host: &Host) -> Vec<Value> {
    let list = host.request("tools/list", json!({}));
    list["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].clone()).collect()
}

#[test]
fn a_host_that_shows_apps_gets_their_tools_and_resources() {
    for era in ERAS {
        let fixture = app_fixture(era, json!({}));
        for host_era in ERAS {
            let host = Host::connect(&fixture, Some("s"), host_era, app_capabilities());
            assert!(host.handshake["result"]["capabilities"]["extensions"][EXTENSION].is_object());
            assert_eq!(tool_names(&host), ["meta", "echo"]);
            let listed = &host.request("tools/list", json!({}))["result"]["tools"][0];
            assert_eq!(listed["_meta"]["ui"]["resourceUri"], "ui://s/view");
            let read = host.request("resources/read", json!({"uri": "ui://s/view"}));
            assert_eq!(read["result"]["contents"][0]["uri"], "ui://s/view", "{read}");
            assert_eq!(host.call("echo", json!({"a": 1}))["result"]["structuredContent"], json!({"a": 1}));
        }
    }
}

#[test]
fn a_tool_for_apps_only_is_kept_from_every_model() {
    let fixture = app_fixture(ERAS[0], json!({"directTools": ["*"]}));
    let tools = fixture.run(&["tools", "s", "--text"]).ok().stdout;
    assert!(tools.contains("meta") && !tools.contains("echo"), "{tools}");
    assert_eq!(fixture.call("s", "echo", json!({}))["code"], "denied");

    let plain = Host::connect(&fixture, Some("s"), ERAS[0], json!({}));
    assert_eq!(tool_names(&plain), ["meta"]);
    // The gateway shows no apps, whatever its host can do.
    let gateway = Host::connect(&fixture, None, ERAS[0], app_capabilities());
    let offered = format!("{:?} {}", tool_names(&gateway), gateway.call("search", json!({"server": "s"})));
    assert!(offered.contains("meta") && !offered.contains("echo"), "{offered}");
    for reply in [plain.call("echo", json!({})), gateway.call("call", json!({"server": "s", "tool": "echo"}))]
    {
        assert_eq!(tool_error_code(&reply), "denied", "{reply}");
    }
    assert!(fixture.recorded("s", "call echo").is_empty());
}

#[test]
fn a_newer_server_learns_with_each_call_whether_its_host_shows_apps() {
    let fixture = app_fixture(ERAS[1], json!({}));
    for capabilities in [app_capabilities(), json!({})] {
        let reply = Host::connect(&fixture, Some("s"), ERAS[0], capabilities.clone()).call("meta", json!({}));
        let told = &reply["result"]["structuredContent"]["io.modelcontextprotocol/clientCapabilities"];
        assert_eq!(told["extensions"][EXTENSION], capabilities["extensions"][EXTENSION], "{reply}");
    }
}

#[test]
fn the_handshake_offers_apps_only_if_the_entry_says_so() {
    for is_offered in [false, true] {
        let fixture = app_fixture(ERAS[0], json!({"apps": is_offered}));
        fixture.run(&["start", "s"]).ok();
        assert_eq!(fixture.recorded("s", "offered")[0].contains("extensions"), is_offered);
    }
}
