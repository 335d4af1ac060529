//! `add`, `remove` and completions.

use std::fs;

use crate::support::*;

#[test]
fn add_and_remove_keep_comments_and_order() {
    let fixture = Fixture::new();
    let original = "// mine\n{\n  \"mcpServers\": {\n    \"z\": {\"command\": \"z\"}, // last letter\n    /* first */\n    \"a\": {\"command\": \"a\"},\n  },\n}\n";
    fixture.write_state("mcp-configs.json", original);
    fixture.run(&["add", "new \"one\"", "-e", "K=a=b", "--", SCRIPTED_SERVER, "{}", "-y", "c:\\x\n"]).ok();
    assert!(
        fixture.config_text().starts_with(original.strip_suffix("  },\n}\n").unwrap()),
        "{}",
        fixture.config_text()
    );
    let info = fixture.info("new \"one\"");
    assert_eq!((&info["args"], &info["env"]["K"]), (&json!(["-y", "c:\\x\n"]), &json!("a=b")));
    fixture.run(&["remove", "new \"one\""]).ok();
    assert_eq!(fixture.config_text(), original);
}

#[test]
fn add_takes_a_readme_snippet_and_refuses_a_taken_name_a_bad_entry_or_a_broken_file() {
    let fixture = Fixture::new();
    let snippet = json!({"mcpServers": {"theirs": {"command": SCRIPTED_SERVER}}}).to_string();
    fixture.run(&["add", "s", &snippet]).ok();
    fixture.run(&["call", "s", "echo"]).ok();
    fixture.run(&["add", "s", "other"]).fails(1, "exists already");
    fixture.run(&["add", "t", r#"{"command":"x","idleTimeout":"soon"}"#]).fails(2, "not a duration");
    fixture.run(&["add", "t", "127.0.0.1:8080/mcp"]).fails(2, "begin a URL with http://");
    fixture.run(&["remove", "t"]).fails(1, "Unknown MCP: t");
    fixture.run(&["add", "--force", "s", "other"]).ok();
    assert_eq!(
        serde_json::from_str::<Value>(&fixture.config_text()).unwrap(),
        json!({"s": {"command": "other"}})
    );

    fixture.write_state("mcp-configs.json", "{\"half\": ");
    fixture.run(&["add", "t", "x"]).fails(1, "Fix the file first");
    assert_eq!(fixture.config_text(), "{\"half\": ");
}

#[test]
fn concurrent_edits_are_all_saved_and_a_linked_file_stays_a_link() {
    let fixture = Fixture::new();
    fs::create_dir(&fixture.home).unwrap();
    let target = fixture.write("dotfiles/servers.json", "{}");
    std::os::unix::fs::symlink(&target, fixture.home.join("mcp-configs.json")).unwrap();
    let edits: Vec<_> = (0..12).map(|n| fixture.spawn(&["add", &format!("s{n}"), "x"])).collect();
    for edit in edits {
        edit.finish().ok();
    }
    assert_eq!(
        serde_json::from_slice::<Value>(&fs::read(target).unwrap()).unwrap().as_object().unwrap().len(),
        12
    );
}

#[test]
fn completions_offer_servers_and_cached_tools_without_a_daemon() {
    let fixture = Fixture::with_tools(
        json!([{"name": "read_a"}, {"name": "read_b"}, {"name": "read; rm"}, {"name": "write"}]),
    );
    fixture.run(&["tools", "s"]).ok();
    fixture.run(&["shutdown"]).ok();
    assert_contains(fixture.run(&["completions", "bash"]).ok().stdout, "MCP_ON_DEMAND_COMPLETE");
    let complete = |words: &[&str]| {
        fixture
            .run_with(&[&["--", "mcp-on-demand"], words].concat(), |command| {
                command.env("MCP_ON_DEMAND_COMPLETE", "fish")
            })
            .ok()
            .stdout
    };
    assert_eq!(complete(&["logs", "s"]), "s\n");
    assert_eq!(complete(&["call", "s", "re"]), "read_a\nread_b\n");
    assert_eq!(fixture.session_file(), None);
}

#[test]
fn two_pasted_wrappers_are_both_read_but_an_edit_of_them_is_refused() {
    let fixture = Fixture::new();
    let wrapped = |name: &str| format!(r#""mcpServers": {}"#, json!({name: {"command": SCRIPTED_SERVER}}));
    fixture.write_state("mcp-configs.json", format!("{{{},\n{}}}", wrapped("a"), wrapped("cafe\u{301}")));
    for name in ["a", "café"] {
        fixture.run(&["call", name, "echo"]).ok();
    }
    fixture.run(&["remove", "a"]).fails(1, "a key is repeated at line 2 column 1");
}
