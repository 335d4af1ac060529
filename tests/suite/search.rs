//! The `search` command.

use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

use crate::support::*;

fn fixture() -> Fixture {
    let tool = |name: &str, description: &str| json!({"name": name, "description": description});
    let mut screenshot = tool("takeScreenshot", "Captures the visible page. More words follow.");
    screenshot["inputSchema"] = json!({
        "properties": {"format": {"enum": ["png", "jpeg"]}, "clip": {"type": "array", "items": {"type": "number"}}, "page": {"type": "integer"}},
        "required": ["page"],
    });
    let files = json!([
        tool("write_file_metadata", "Writes the metadata of a file"),
        tool("write_file", "Creates or overwrites something on disk"),
        tool("delete_directory", "Deletes a tree"),
    ]);
    let trains = json!([tool("get-tickets", "查询火车余票信息"), tool("get-weather", "获取城市天气预报")]);
    let fixture = Fixture::new();
    let browser =
        fixture.scripted_with_tools("browser", &json!([screenshot, tool("navigate", "Goes to a URL")]));
    fixture.configure(json!({"files": fixture.scripted_with_tools("files", &files), "my browser": browser, "trains": fixture.scripted_with_tools("trains", &trains)}));
    fixture
}

fn search(fixture: &Fixture, query: &str) -> Vec<String> {
    let reply = fixture.post(json!({"action": "search", "query": query}));
    reply["matches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|hit| hit["toolName"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn plain_words_identifiers_and_chinese_find_their_tool() {
    let fixture = fixture();
    for (query, best) in [
        ("I want to write a file", "write_file"),
        ("write_file_metadata", "write_file_metadata"),
        ("take_screenshot", "takeScreenshot"),
        ("capturing pages", "takeScreenshot"),
        ("jpeg", "takeScreenshot"),
        ("screnshot", "takeScreenshot"),
        ("nav", "navigate"),
        ("remove a folder", "delete_directory"),
        ("明天北京的天气怎么样", "get-weather"),
        ("票", "get-tickets"),
    ] {
        assert_eq!(search(&fixture, query).first().map(String::as_str), Some(best), "{query}");
    }
}

#[test]
fn a_match_shows_its_server_and_enough_to_call_the_tool() {
    let fixture = fixture();
    let expected = "'my browser' takeScreenshot(page:integer, format?:png|jpeg, clip?:[number]) Captures the visible page\n";
    assert_eq!(fixture.run(&["search", "take", "a", "screenshot", "--limit", "1"]).ok().stdout, expected);
    assert_eq!(search(&fixture, "files browser trains").len(), 5);
    assert_contains(fixture.run(&["search", "zzz"]).ok().stdout, "No tool matches");
}

/// Searches until the daemon has kept what it learnt about the servers, and checks that the answer stays the same.
#[track_caller]
fn assert_found_repeatedly(fixture: &Fixture, cwd: &Path, expected: &[&str]) {
    for _ in 0..3 {
        let reply = fixture.post(json!({"action": "search", "query": "gadget", "cwd": cwd}));
        let matches = reply["matches"].as_array().unwrap();
        let mut names: Vec<_> = matches.iter().map(|hit| hit["toolName"].as_str().unwrap()).collect();
        names.sort_unstable();
        assert_eq!(names, expected, "{reply}");
    }
}

fn gadget_server(fixture: &Fixture) -> Value {
    fixture.scripted_with_tools("s", &json!([{"name": "get_gadget"}, {"name": "drop_gadget"}]))
}

#[test]
fn each_edit_holds_for_the_next_search() {
    let fixture = Fixture::new();
    let mut server = gadget_server(&fixture);
    fixture.configure(json!({"s": server}));
    assert_found_repeatedly(&fixture, fixture.root(), &["drop_gadget", "get_gadget"]);

    server["denyTools"] = json!(["drop_*"]);
    fixture.configure(json!({"s": server}));
    assert_found_repeatedly(&fixture, fixture.root(), &["get_gadget"]);

    let workflow =
        json!({"description": "Uses a gadget", "mcpName": "s", "toolCalls": [{"tool": "get_gadget"}]});
    let file = fixture.write(".mcp-on-demand/workflows/use.json", workflow.to_string());
    assert_found_repeatedly(&fixture, fixture.root(), &["get_gadget", "use"]);
    std::fs::remove_file(file).unwrap();
    assert_found_repeatedly(&fixture, fixture.root(), &["get_gadget"]);

    server["disabled"] = json!(true);
    fixture.configure(json!({"s": server}));
    assert_found_repeatedly(&fixture, fixture.root(), &[]);
}

#[test]
fn searches_from_two_folders_each_keep_to_their_own_rules() {
    let fixture = Fixture::new();
    let strict = fixture.path("strict");
    std::fs::create_dir(&strict).unwrap();
    let mut server = gadget_server(&fixture);
    server["inProjects"] = json!({strict.to_str().unwrap(): {"denyTools": ["drop_*"]}});
    fixture.configure(json!({"s": server}));
    for _ in 0..2 {
        assert_found_repeatedly(&fixture, fixture.root(), &["drop_gadget", "get_gadget"]);
        assert_found_repeatedly(&fixture, &strict, &["get_gadget"]);
    }
}

#[test]
fn every_search_names_the_servers_that_it_left_out() {
    let fixture = Fixture::new();
    let missing = json!({"command": fixture.path("missing")});
    fixture.configure(json!({"s": gadget_server(&fixture), "missing": missing, "invalid": {"command": 1}}));
    for _ in 0..3 {
        let output = fixture.run(&["search", "gadget"]).ok();
        assert_contains(&output.stdout, "get_gadget");
        assert_contains(&output.stderr, "Not searched: missing, invalid.");
    }
}

/// `SEARCH_DATA` names a folder with `catalogs.json` (the tools of each server) and `tasks.json` (the `steps`
/// of each task, and the `tools` that it needs). With `SEARCH_MODEL`, search by meaning is measured instead of speed.
#[test]
#[ignore = "a measurement; docs/benchmark.md has the command"]
fn measure_recall_and_speed() {
    let folder = std::path::PathBuf::from(std::env::var_os("SEARCH_DATA").expect("SEARCH_DATA"));
    let read = |name| serde_json::from_slice::<Value>(&std::fs::read(folder.join(name)).unwrap()).unwrap();
    let (catalogs, tasks) = (read("catalogs.json"), read("tasks.json"));
    let (catalogs, tasks) = (catalogs.as_object().unwrap(), tasks.as_array().unwrap());
    let strings = |list: &Value| {
        list.as_array().unwrap().iter().map(|item| item.as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let fixture = Fixture::new().set("MCP_ON_DEMAND_EMBEDDING_TIMEOUT", "50s");
    let configure = |copies: usize| {
        let names =
            |name: &String| (0..copies).map(|copy| name.clone() + &"-".repeat(copy)).collect::<Vec<_>>();
        let entries =
            catalogs.iter().flat_map(|(name, tools)| names(name).into_iter().map(move |name| (name, tools)));
        fixture.configure(
            entries.map(|(name, tools)| (name.clone(), fixture.scripted_with_tools(&name, tools))).collect(),
        );
        assert_eq!(fixture.run(&["search", "file"]).ok().stderr, "");
    };

    configure(1);
    let recall = |task: &Value| {
        let found: HashSet<_> =
            strings(&task["steps"]).iter().flat_map(|step| search(&fixture, step)).collect();
        let needed = strings(&task["tools"]);
        needed.iter().filter(|tool| found.contains(*tool)).count() as f64 / needed.len() as f64
    };
    let mean_recall = |label: &str| {
        let recalls: Vec<_> = tasks.iter().map(recall).collect();
        let mean = |first: usize, step: usize| {
            let chosen = recalls.iter().skip(first).step_by(step);
            chosen.clone().sum::<f64>() / chosen.count() as f64
        };
        let (all, odd, even) = (mean(0, 1), mean(0, 2), mean(1, 2));
        println!("task recall at 5, {label}: {all:.3} (odd tasks {odd:.3}, even tasks {even:.3})");
        all
    };
    let by_words = mean_recall("by words");
    if let Ok(model) = std::env::var("SEARCH_MODEL") {
        // Indexing may take longer than a test waits for a command.
        assert!(fixture.command(&["index", "--model", &model]).status().unwrap().success());
        assert!(mean_recall("by meaning too") >= by_words - 0.02);
        return;
    }
    assert!(by_words >= 0.66);

    configure(10);
    let time = |step: String| {
        let began = Instant::now();
        search(&fixture, &step);
        began.elapsed()
    };
    let mut times: Vec<_> = tasks.iter().flat_map(|task| strings(&task["steps"])).map(time).collect();
    times.sort();
    let (median, slowest) = (times[times.len() / 2], times[times.len() - 1]);
    println!(
        "{} searches of ten times the catalog, over HTTP: median {median:.1?}, slowest {slowest:.1?}",
        times.len()
    );
}
