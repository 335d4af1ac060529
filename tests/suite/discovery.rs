//! The catalog cache, and the `servers` and `tools` commands.

use crate::support::*;

fn start_count(fixture: &Fixture, server: &str) -> usize {
    fixture.recorded(server, "start").len()
}

#[test]
fn a_new_server_starts_once_to_be_listed_and_later_listings_use_the_cache() {
    let fixture = Fixture::plain();
    assert_contains(fixture.run(&["servers"]).ok().stdout, "s (stopped, 16 tools) echo, info, wait");
    assert_eq!(fixture.processes(), [fixture.daemon_pid()]);
    fixture.run(&["stop", "s"]).fails(1, "No active session");

    fixture.run(&["shutdown"]).ok();
    for command in [&["servers"][..], &["tools", "s"], &["describe", "s", "echo"], &["search", "echo"]] {
        assert_contains(fixture.run(command).ok().stdout, "echo");
    }
    assert_eq!(start_count(&fixture, "s"), 1);
}

#[test]
fn a_listing_causes_no_reset_notice_and_never_stops_a_server_that_a_call_needs() {
    let fixture = Fixture::with_server(json!({"holdWhile": "slow"}), json!({}));
    fixture.write("slow", "");
    let tools = fixture.spawn(&["tools", "s"]);
    fixture.wait_for_record("s", "start");
    let call = fixture.spawn(&["call", "s", "echo"]);
    wait_until("both to wait", || fixture.session_status("s")["waiting"] == 2);
    fixture.remove("slow");
    tools.finish().ok();
    call.finish().ok();
    assert_eq!((&fixture.session_status("s")["state"], start_count(&fixture, "s")), (&json!("ready"), 1));

    let other = Fixture::plain();
    other.run(&["tools", "s"]).ok();
    assert_eq!(other.call("s", "echo", json!({})).get("notice"), None);
}

#[test]
fn the_cache_is_refreshed_by_a_start_a_change_notification_or_a_new_definition() {
    let fixture = Fixture::plain();
    let has_added = || fixture.run(&["tools", "s"]).ok().stdout.contains("added()");
    fixture.call("s", "add_tool", json!({"name": "added", "announce": true}));
    wait_until("the announced tool", || {
        fixture.run(&["search", "added"]).ok().stdout.starts_with("s added(")
    });
    fixture.run(&["shutdown"]).ok();
    assert!(has_added());
    fixture.run(&["start", "s"]).ok();
    assert!(!has_added());
    fixture.run(&["stop", "s"]).ok();

    fixture.configure(
        json!({"s": fixture.scripted("s", json!({}), json!({"idleTimeout": "1m", "description": "Mine"}))}),
    );
    assert_eq!(fixture.run(&["servers"]).ok().stdout, "s (stopped, 16 tools) Mine\n");
    assert_eq!(start_count(&fixture, "s"), 2, "neither key changes what is launched");
    fixture.configure(json!({"s": fixture.scripted("s", json!({"listing": "paged"}), json!({}))}));
    assert_eq!(fixture.run(&["tools", "s"]).ok().stdout, "a() Does a\nb() Does b\n");
}

#[test]
fn a_damaged_or_newer_cache_file_is_a_miss_and_holds_no_secret() {
    let fixture = Fixture::with_server(json!({}), json!({"env": {"KEY": "hunter2"}}));
    fixture.run(&["tools", "s"]).ok();
    let file = fixture.home.join("catalogs/s.json");
    let stored = std::fs::read_to_string(&file).unwrap();
    assert!(stored.starts_with(r#"{"version":1,"#) && !stored.contains("hunter2"));
    for content in [&stored[..100], &stored.replace(r#""version":1"#, r#""version":2"#)] {
        fixture.run(&["shutdown"]).ok();
        std::fs::write(&file, content).unwrap();
        assert_contains(fixture.run(&["tools", "s"]).ok().stdout, "echo()");
    }
    assert_eq!(start_count(&fixture, "s"), 3);
}

#[test]
fn servers_that_fail_or_hang_are_reported_and_do_not_block_the_others() {
    let fixture = Fixture::new().set("MCP_ON_DEMAND_LISTING_WAIT", "3s");
    fixture.write("slow", "");
    fixture.configure(json!({
        "hung": fixture.scripted("hung", json!({"holdWhile": "slow"}), json!({})),
        "broken": fixture.scripted("broken", json!({"failWhile": "."}), json!({})),
        "bad": {"args": []},
        "off": {"command": "x", "disabled": true},
        "good": fixture.scripted("good", json!({"listing": "paged"}), json!({})),
    }));
    let expected = "hung (starting, not listed) still starting\n\
        broken (stopped, not listed) broken did not start: it exited with status 3\n\
        bad (stopped, not listed) bad entry: command: it is missing\n\
        off (disabled)\n\
        good (stopped, 2 tools) a, b\n";
    assert_eq!(fixture.run(&["servers"]).ok().stdout, expected);
    let search = fixture.run(&["search", "b"]).ok();
    assert_contains(search.stdout, "good b(");
    assert_contains(search.stderr, "Not searched: hung, broken, bad.");
    assert_eq!((start_count(&fixture, "broken"), start_count(&fixture, "hung")), (1, 1));

    fixture.run(&["tools", "broken"]).fails(3, "the database is locked");
    fixture.remove("slow");
    wait_until("the late listing", || {
        fixture.run(&["servers"]).ok().stdout.contains("hung (stopped, 16 tools)")
    });
}

#[test]
fn new_servers_are_listed_four_at_a_time_with_progress() {
    let fixture = Fixture::new().set("MCP_ON_DEMAND_LISTING_WAIT", "1m");
    fixture.write("slow", "");
    let entry = |n| (format!("s{n}"), fixture.scripted("all", json!({"holdWhile": "slow"}), json!({})));
    fixture.configure((0..9).map(entry).collect());
    fixture.run(&["start"]).ok();
    std::thread::scope(|scope| {
        let stream = scope.spawn(|| fixture.post_raw(&[], r#"{"action":"servers","stream":true}"#).1);
        wait_until("the first four", || start_count(&fixture, "all") >= 4);
        assert_eq!(fixture.post(json!({"action": "list"}))["sessions"].as_array().unwrap().len(), 4);
        fixture.remove("slow");
        let stream = stream.join().unwrap();
        assert_contains(&stream, r#""progress":8,"total":9"#);
        assert_eq!(stream.matches(r#""toolCount":16"#).count(), 9);
    });
}

#[test]
fn the_demo_is_listed_only_until_the_user_has_servers() {
    let fixture = Fixture::new();
    assert_contains(fixture.run(&["servers"]).ok().stdout, "demo (stopped, 3 tools)");
    fixture.configure(json!({"s": fixture.scripted("s", json!({}), json!({}))}));
    for command in [&["servers"][..], &["search", "echo"]] {
        assert!(!fixture.run(command).ok().stdout.contains("demo"));
    }
    assert_eq!(fixture.run(&["call", "demo", "add", "a=2", "b=3", "--text"]).ok().stdout, "5\n");
}

#[test]
fn a_tool_is_listed_on_one_line_with_its_required_arguments_and_a_destructive_tag() {
    let tools = json!([
        {"name": "drop", "description": "Drops a table,\n  e.g. users. For good.", "annotations": {"destructiveHint": true},
         "inputSchema": {"properties": {"db": {}, "table": {}, "force": {}}, "required": ["db", "table"]}},
        {"name": "long", "description": format!("\x1b[2J{}", "word ".repeat(50))},
        {"name": "bare"},
    ]);
    let fixture = Fixture::with_tools(tools.clone());
    let expected = format!(
        "drop(db,table) [destructive] Drops a table, e.g. users\nlong() {}word…\nbare()\n",
        "word ".repeat(10)
    );
    assert_eq!(fixture.run(&["tools", "s"]).ok().stdout, expected);
    assert_eq!(fixture.run(&["tools", "s", "--json"]).ok().json()["tools"], tools);
    assert_eq!(fixture.run(&["describe", "s", "drop", "--json"]).ok().json()["tool"], tools[0]);
    fixture.run(&["describe", "s", "dorp"]).fails(1, "Did you mean drop?");
}

#[test]
fn start_as_text_prints_the_tool_summaries_and_the_instructions() {
    let fixture =
        Fixture::with_server(json!({"listing": "paged", "instructions": "Call a first."}), json!({}));
    let expected = "Started s with 2 tools\na() Does a\nb() Does b\nIts instructions:\nCall a first.\n";
    assert_eq!(fixture.run(&["start", "s", "--text"]).ok().stdout, expected);
}
