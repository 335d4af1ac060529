//! The command `index`, and searches while it is on.

mod downloads;
mod tiny_model;

use rustix::process::Signal;

use crate::support::*;

fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

fn tools() -> Vec<Value> {
    vec![tool("rent", "Hires a car"), tool("post", "Sends mail"), tool("letter", "Spells")]
}

/// Makes a fixture with these tools on the server `s`, and the tiny model in the folder `model`.
fn fixture_with(tools: &[Value]) -> Fixture {
    let fixture = Fixture::with_tools(json!(tools));
    fixture.write_state("settings.toml", "embedding_timeout = '50s'");
    tiny_model::write(&fixture, "model", "Gather");
    fixture
}

fn indexed(fixture: Fixture) -> Fixture {
    fixture.run(&["index", "--model", "model"]).ok();
    fixture
}

/// Returns the names of the tools that the CLI finds, and its stderr.
fn search(fixture: &Fixture, query: &str) -> (Vec<String>, String) {
    let output = fixture.run(&["search", query]).ok();
    let names = output.stdout.lines().filter_map(|line| line.strip_prefix("s ")?.split(['(', ' ']).next());
    (names.map(str::to_owned).collect(), output.stderr)
}

#[track_caller]
fn assert_finds(fixture: &Fixture, query: &str, names: &[&str]) {
    let (found, notices) = search(fixture, query);
    assert_eq!(notices, "");
    assert_eq!(found, names);
}

/// Asserts that a search still finds a tool by its words, and has one notice, which gives `cause`.
#[track_caller]
fn assert_matches_only_words(fixture: &Fixture, cause: &str) {
    let (found, notices) = search(fixture, "hires letter");
    assert!(found.contains(&"rent".to_owned()) && !found.contains(&"post".to_owned()), "{found:?}");
    assert_eq!(notices.lines().count(), 1, "{notices}");
    assert_contains(notices, cause);
}

fn helper(fixture: &Fixture) -> Option<u32> {
    let is_helper = |pid: &u32| os::read_proc_file(*pid, "cmdline").contains("__embeddings");
    os::descendants(fixture.daemon_pid()).into_iter().find(is_helper)
}

#[test]
fn every_front_end_matches_meanings_until_index_is_turned_off() {
    let fixture = fixture_with(&tools());
    assert_finds(&fixture, "automobile", &[]);
    assert_eq!(helper(&fixture), None);

    let reply = fixture.run(&["index", "--model", "model", "--json"]).ok().json();
    assert_eq!((&reply["model"], &reply["toolCount"]), (&json!(fixture.path("model")), &json!(3)));
    assert_finds(&fixture, "automobile", &["rent"]);
    assert_finds(&fixture, "letter", &["letter", "post"]);
    assert_finds(&fixture, "spells", &["letter"]);
    assert_finds(&fixture, "banana", &[]);
    assert_finds(&fixture, "zzz", &[]);
    let reply = fixture.post(json!({"action": "search", "query": "automobile"}));
    assert_eq!(reply["matches"][0]["toolName"], "rent");
    let host = Host::connect(&fixture, None, ERAS[0], json!({}));
    assert_contains(host.call("search", json!({"query": "automobile"})).to_string(), "s rent");

    tiny_model::write(&fixture, "unsupported", "Conv");
    assert_error(&fixture.run(&["index", "--model", "unsupported", "--json"]).json(), "bad_config", "Conv");
    assert_error(&fixture.run(&["index", "--model", ".", "--json"]).json(), "bad_config", "no model.onnx");
    assert_finds(&fixture, "automobile", &["rent"]);

    fixture.run(&["index", "--off"]).ok();
    assert_finds(&fixture, "automobile", &[]);
    wait_until("the helper to stop", || helper(&fixture).is_none());
    assert!(!fixture.home.join("search").exists() && fixture.path("model/model.onnx").exists());
}

#[test]
fn vectors_outlast_the_daemon_and_a_search_does_not_wait_for_many_new_tools() {
    let mut tools = tools();
    tools.extend((0..200).map(|n| tool(&format!("filler{n}"), "Fills")));
    let fixture = indexed(fixture_with(&tools));
    fixture.run(&["shutdown"]).ok();
    // If all the tools were embedded again, this search would match only words, as the one below does.
    tools[0] = tool("rent", "Hires a boat");
    fixture.configure(json!({"s": fixture.scripted_with_tools("changed", &json!(tools))}));
    assert_eq!(search(&fixture, "ship").0, ["rent"]);
    assert_finds(&fixture, "automobile", &[]);

    fixture.run(&["shutdown"]).ok();
    fixture.write_state("search/vectors/tools.bin", "damaged");
    assert_matches_only_words(&fixture, "203 tools are still being indexed");
    wait_until("the indexing to finish", || search(&fixture, "ship").0 == ["rent"]);
}

#[test]
fn an_idle_helper_stops_and_a_damaged_model_leaves_search_by_words() {
    let fixture = indexed(fixture_with(&tools()).set("MCP_ON_DEMAND_EMBEDDING_IDLE_TIMEOUT", "100ms"));
    wait_until("the helper to stop", || helper(&fixture).is_none());
    fixture.write("model/model.onnx", "damaged");
    assert_matches_only_words(&fixture, "model.onnx is damaged");
    fixture.remove("model/model.onnx");
    assert_matches_only_words(&fixture, "model.onnx is missing");
    tiny_model::write(&fixture, "model", "Gather");
    assert_finds(&fixture, "automobile", &["rent"]);

    fixture.run(&["shutdown"]).ok();
    let record = fixture.read_state("search/model.json");
    fixture.write_state("search/model.json", record.replace(r#""version":1"#, r#""version":2"#));
    assert_matches_only_words(&fixture, "newer version");
    assert_finds(&indexed(fixture), "automobile", &["rent"]);
}

#[test]
fn a_crashed_or_frozen_helper_leaves_search_by_words() {
    let fixture = indexed(fixture_with(&tools()));
    os::signal(helper(&fixture).unwrap(), Signal::KILL);
    wait_until("the helper to die", || helper(&fixture).is_none());
    assert_matches_only_words(&fixture, "its process stopped");
    assert_finds(&fixture, "automobile", &["rent"]);

    fixture.run(&["shutdown"]).ok();
    let fixture = indexed(fixture.set("MCP_ON_DEMAND_EMBEDDING_TIMEOUT", "500ms"));
    let frozen = helper(&fixture).unwrap();
    os::freeze(frozen);
    assert_matches_only_words(&fixture, "embedding_timeout");
    os::signal(frozen, Signal::CONT);
    // The late reply to the abandoned search must not be taken for the reply to a later one.
    let found = wait_for("an answer in time", || {
        let (found, notices) = search(&fixture, "automobile");
        notices.is_empty().then_some(found)
    });
    assert_eq!(found, ["rent"]);
}

#[test]
fn a_held_definition_is_not_found_by_its_meaning() {
    let fixture = fixture_with(&[]);
    let configure = |tools: &[Value]| {
        let mut server = fixture.scripted_with_tools("s", &json!(tools));
        server["onToolChange"] = json!("hold");
        fixture.configure(json!({"s": server}));
    };
    configure(&tools());
    fixture.run(&["index", "--model", "model"]).ok();
    configure(&[tool("rent", "Hires a boat"), tool("post", "Sends mail")]);
    fixture.run(&["restart", "s"]).ok();
    assert_eq!(search(&fixture, "ship automobile letter").0, ["post"]);
}

#[test]
fn only_an_admin_indexes_and_nobody_finds_a_tool_that_they_may_not_use() {
    let fixture = fixture_with(&[]);
    let model = fixture.path("model");
    let mut server = fixture.scripted_with_tools("s", &json!(tools()));
    server["denyTools"] = json!(["post"]);
    fixture.configure(json!({"s": server}));
    let team = Team::in_fixture(fixture, "embedding_timeout = '50s'");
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
