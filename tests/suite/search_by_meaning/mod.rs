//! The command `index`, and searches while it is on.

mod downloads;
mod tiny_model;

use std::fs;

use rustix::process::Signal;

use crate::support::*;

fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

fn tools() -> Vec<Value> {
    vec![tool("rent", "Hires a car"), tool("post", "Sends mail"), tool("letter", "Spells")]
}

/// Makes a sandbox with these tools on the server `s`, and the tiny model in the folder `model`.
fn sandbox_with(tools: &[Value]) -> Sandbox {
    let sandbox = Sandbox::with_tools(json!(tools));
    sandbox.write_state("settings.toml", "embedding_timeout = '50s'");
    tiny_model::write(&sandbox, "model", "Gather");
    sandbox
}

fn indexed(sandbox: Sandbox) -> Sandbox {
    sandbox.run(&["index", "--model", "model"]).ok();
    sandbox
}

/// Returns the names of the tools that the CLI finds, and its stderr.
fn search(sandbox: &Sandbox, query: &str) -> (Vec<String>, String) {
    let output = sandbox.run(&["search", query]).ok();
    let names = output.stdout.lines().filter_map(|line| line.strip_prefix("s ")?.split(['(', ' ']).next());
    (names.map(str::to_owned).collect(), output.stderr)
}

#[track_caller]
fn assert_finds(sandbox: &Sandbox, query: &str, names: &[&str]) {
    let (found, notices) = search(sandbox, query);
    assert_eq!(notices, "");
    assert_eq!(found, names);
}

/// Asserts that a search still finds a tool by its words, and has one notice, which gives `cause`.
#[track_caller]
fn assert_matches_only_words(sandbox: &Sandbox, cause: &str) {
    let (found, notices) = search(sandbox, "hires letter");
    assert!(found.contains(&"rent".to_owned()) && !found.contains(&"post".to_owned()), "{found:?}");
    assert_eq!(notices.lines().count(), 1, "{notices}");
    assert_contains(notices, cause);
}

fn helper(sandbox: &Sandbox) -> Option<u32> {
    let is_helper = |pid: &u32| os::read_proc_file(*pid, "cmdline").contains("__embeddings");
    os::descendants(sandbox.daemon_pid()).into_iter().find(is_helper)
}

#[test]
fn every_front_end_matches_meanings_until_index_is_turned_off() {
    let sandbox = sandbox_with(&tools());
    assert_finds(&sandbox, "automobile", &[]);
    assert_eq!(helper(&sandbox), None);

    let reply = sandbox.run(&["index", "--model", "model", "--json"]).ok().json();
    assert_eq!((&reply["model"], &reply["toolCount"]), (&json!(sandbox.path("model")), &json!(3)));
    assert_finds(&sandbox, "automobile", &["rent"]);
    assert_finds(&sandbox, "letter", &["letter", "post"]);
    assert_finds(&sandbox, "spells", &["letter"]);
    assert_finds(&sandbox, "banana", &[]);
    assert_finds(&sandbox, "zzz", &[]);
    let reply = sandbox.post(json!({"action": "search", "query": "automobile"}));
    assert_eq!(reply["matches"][0]["toolName"], "rent");
    let host = Host::connect(&sandbox, None, ERAS[0], json!({}));
    assert_contains(host.call("search", json!({"query": "automobile"})).to_string(), "s rent");

    tiny_model::write(&sandbox, "unsupported", "Conv");
    assert_error(&sandbox.run(&["index", "--model", "unsupported", "--json"]).json(), "bad_config", "Conv");
    assert_error(&sandbox.run(&["index", "--model", ".", "--json"]).json(), "bad_config", "no model.onnx");
    assert_finds(&sandbox, "automobile", &["rent"]);

    sandbox.run(&["index", "--off"]).ok();
    assert_finds(&sandbox, "automobile", &[]);
    wait_until("the helper to stop", || helper(&sandbox).is_none());
    assert!(!sandbox.home.join("search").exists() && sandbox.path("model/model.onnx").exists());
}

#[test]
fn vectors_outlast_the_daemon_and_a_search_does_not_wait_for_many_new_tools() {
    let mut tools = tools();
    tools.extend((0..200).map(|n| tool(&format!("filler{n}"), "Fills")));
    let sandbox = indexed(sandbox_with(&tools));
    sandbox.run(&["shutdown"]).ok();
    // If all the tools were embedded again, this search would match only words, as the one below does.
    tools[0] = tool("rent", "Hires a boat");
    sandbox.configure(json!({"s": sandbox.scripted_with_tools("changed", &json!(tools))}));
    assert_eq!(search(&sandbox, "ship").0, ["rent"]);
    assert_finds(&sandbox, "automobile", &[]);

    sandbox.run(&["shutdown"]).ok();
    sandbox.write_state("search/vectors/tools.bin", "damaged");
    assert_matches_only_words(&sandbox, "203 tools are still being indexed");
    wait_until("the indexing to finish", || search(&sandbox, "ship").0 == ["rent"]);
}

#[test]
fn an_idle_helper_stops_and_a_damaged_model_leaves_search_by_words() {
    let sandbox = indexed(sandbox_with(&tools()).set("MCP_ON_DEMAND_EMBEDDING_IDLE_TIMEOUT", "100ms"));
    wait_until("the helper to stop", || helper(&sandbox).is_none());
    sandbox.write("model/model.onnx", "damaged");
    assert_matches_only_words(&sandbox, "model.onnx is damaged");
    sandbox.remove("model/model.onnx");
    assert_matches_only_words(&sandbox, "model.onnx is missing");
    tiny_model::write(&sandbox, "model", "Gather");
    assert_finds(&sandbox, "automobile", &["rent"]);

    sandbox.run(&["shutdown"]).ok();
    let record = fs::read_to_string(sandbox.home.join("search/model.json")).unwrap();
    sandbox.write_state("search/model.json", record.replace(r#""version":1"#, r#""version":2"#));
    assert_matches_only_words(&sandbox, "newer version");
    assert_finds(&indexed(sandbox), "automobile", &["rent"]);
}

#[test]
fn a_crashed_or_frozen_helper_leaves_search_by_words() {
    let sandbox = indexed(sandbox_with(&tools()));
    os::signal(helper(&sandbox).unwrap(), Signal::KILL);
    wait_until("the helper to die", || helper(&sandbox).is_none());
    assert_matches_only_words(&sandbox, "its process stopped");
    assert_finds(&sandbox, "automobile", &["rent"]);

    sandbox.run(&["shutdown"]).ok();
    let sandbox = indexed(sandbox.set("MCP_ON_DEMAND_EMBEDDING_TIMEOUT", "500ms"));
    let frozen = helper(&sandbox).unwrap();
    os::freeze(frozen);
    assert_matches_only_words(&sandbox, "embedding_timeout");
    os::signal(frozen, Signal::CONT);
    // The late reply to the abandoned search must not be taken for the reply to a later one.
    let found = wait_for("an answer in time", || {
        let (found, notices) = search(&sandbox, "automobile");
        notices.is_empty().then_some(found)
    });
    assert_eq!(found, ["rent"]);
}

#[test]
fn a_held_definition_is_not_found_by_its_meaning() {
    let sandbox = sandbox_with(&[]);
    let configure = |tools: &[Value]| {
        let mut server = sandbox.scripted_with_tools("s", &json!(tools));
        server["onToolChange"] = json!("hold");
        sandbox.configure(json!({"s": server}));
    };
    configure(&tools());
    sandbox.run(&["index", "--model", "model"]).ok();
    configure(&[tool("rent", "Hires a boat"), tool("post", "Sends mail")]);
    sandbox.run(&["restart", "s"]).ok();
    assert_eq!(search(&sandbox, "ship automobile letter").0, ["post"]);
}

#[test]
fn only_an_admin_indexes_and_nobody_finds_a_tool_that_they_may_not_use() {
    let sandbox = sandbox_with(&[]);
    let model = sandbox.path("model");
    let mut server = sandbox.scripted_with_tools("s", &json!(tools()));
    server["denyTools"] = json!(["post"]);
    sandbox.configure(json!({"s": server}));
    let team = Team::with_sandbox(sandbox, "embedding_timeout = '50s'");
    let found = |caller: &str, query: &str| {
        let reply = team.post(caller, json!({"action": "search", "query": query}));
        let matches = reply["matches"].as_array().unwrap();
        matches.iter().map(|it| it["toolName"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };

    let index = json!({"action": "index", "model": model});
    assert_error(&team.post("first", index.clone()), "denied", "search by meaning");
    assert_eq!(team.post("admin", index)["success"], true);
    assert_error(&team.post("first", json!({"action": "index", "off": true})), "denied", "search by meaning");
    assert_eq!(found("viewer", "automobile"), ["rent"]);
    assert_eq!(found("first", "mail"), ["letter"]);
    assert_eq!(found("limited", "automobile"), [""; 0]);
    let limits = json!({"denyTools": ["s:rent"]});
    let created = team
        .post("admin", json!({"action": "token", "command": "create", "name": "ci", "toolLimits": limits}));
    assert_eq!(found(created["token"].as_str().unwrap(), "automobile mail"), ["letter"]);
}
