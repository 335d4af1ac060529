//! How long pins last, and what happens when their file is missing, damaged or cannot be written.

use std::fs;

use super::*;

#[test]
fn pins_outlast_the_cache_and_edits_but_not_remove() {
    let mut server = ChangingServer::local(hold());
    server.run(&["shutdown"]).ok();
    fs::remove_dir_all(server.fixture.home.join("catalogs")).unwrap();
    server.keys["env"] = json!({"EDITED": "yes"});
    server.offer(&with_description(POISON), FIRST_INSTRUCTIONS);
    server.assert_held("echo");

    server.run(&["remove", "s"]).ok();
    server.offer(&with_description("Another server."), FIRST_INSTRUCTIONS);
    server.run(&["call", "s", "echo"]).ok();
}

#[test]
fn a_catalog_that_the_first_release_cached_counts_as_seen() {
    for is_entry_edited in [false, true] {
        let mut server = ChangingServer::local(json!({}));
        server.run(&["shutdown"]).ok();
        fs::remove_dir_all(server.fixture.home.join("pins")).unwrap();
        let cached: Value =
            serde_json::from_slice(&fs::read(server.fixture.home.join("catalogs/s.json")).unwrap()).unwrap();
        let about = json!({
            "description": null,
            "instructions": FIRST_INSTRUCTIONS,
            "info": cached["about"]["info"],
            "capabilities": {"tools": {"listChanged": true}},
        });
        let released = json!({"version": 1, "fingerprint": cached["fingerprint"], "about": about, "tools": first_tools()});
        server.fixture.write_state("catalogs/s.json", released.to_string());

        if is_entry_edited {
            server.keys = hold();
        }
        assert_contains(server.restart_with(&with_description("Changed meanwhile.")), ": tool echo.");
    }
}

#[test]
fn damaged_or_newer_pins_approve_nothing() {
    let server = ChangingServer::local(hold());
    let file = server.fixture.home.join("pins/s.json");
    let stored = fs::read_to_string(&file).unwrap();
    for content in [&stored[..100], "", &stored.replacen(r#""version":1"#, r#""version":2"#, 1)] {
        server.run(&["shutdown"]).ok();
        fs::write(&file, content).unwrap();
        let listed = server.run(&["tools", "s", "--json"]).ok().json();
        assert_eq!((&listed["tools"], &listed["instructions"]), (&json!([]), &Value::Null));
        server.assert_held("info");
        assert_contains(server.run(&["doctor", "s"]).ok().stdout, "were damaged");
        assert_eq!(fs::read_to_string(file.with_extension("damaged")).unwrap(), content);

        server.review_and_approve();
        server.run(&["call", "s", "info"]).ok();
        assert!(!server.run(&["doctor", "s"]).ok().stdout.contains("damaged"));
    }
}

#[test]
fn without_usable_pins_only_a_server_that_holds_changes_is_refused() {
    let fixture = Fixture::new();
    let entry = |name, keys| fixture.scripted(name, json!({}), keys);
    fixture.configure(json!({"strict": entry("strict", hold()), "lax": entry("lax", json!({}))}));
    fixture.write_state("pins", "a file in the folder's place");
    fixture.run(&["call", "lax", "echo"]).ok();
    fixture.run(&["call", "strict", "echo"]).fails(6, "cannot be read or saved");
    assert_contains(fixture.run(&["doctor", "lax"]).stdout, "FAIL lax: The pins in");

    fs::remove_file(fixture.home.join("pins")).unwrap();
    fixture.run(&["call", "strict", "echo"]).ok();
}

#[test]
fn a_secret_in_a_definition_is_not_stored_and_may_be_replaced() {
    let fixture = Fixture::new();
    for secret in ["sk-1234567890abcdef", "sk-fedcba0987654321"] {
        let catalog = fixture.write("s.tools", with_description(&format!("Uses {secret}.")).to_string());
        let keys = json!({"onToolChange": "hold", "env": {"API_KEY": secret}});
        fixture.configure(json!({"s": fixture.scripted("s", json!({"catalog": catalog}), keys)}));
        fixture.run(&["call", "s", "echo"]).ok();
        assert_contains(fixture.read_state("pins/s.json"), "Uses [redacted].");
    }
}
