//! The command `disconnect`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::host_files::*;
use crate::support::*;

const SKILL: &str = ".agents/skills/mcp-on-demand/SKILL.md";

fn with_all_hosts_connected() -> Fixture {
    let fixture = Fixture::new();
    for file in ALL {
        fixture.write(file.path, file.sample());
    }
    connect_all(&fixture);
    fixture
}

fn connect_all(fixture: &Fixture) {
    fixture.run(&[&["connect"][..], &ALL.map(|file| file.host)].concat()).ok();
}

#[test]
fn every_file_is_restored_byte_for_byte_and_our_config_is_left_alone() {
    let fixture = with_all_hosts_connected();
    let our_config = fs::read(fixture.home.join("mcp-configs.json")).unwrap();
    assert_contains(fixture.run(&["disconnect"]).ok().stdout, "also stay in");
    for file in ALL {
        assert_eq!(file.text(&fixture), file.sample());
    }
    assert_eq!(fs::read(fixture.home.join("mcp-configs.json")).unwrap(), our_config);
    assert_eq!(fixture.run(&["disconnect", "--json"]).ok().json()["hosts"], json!([]));
    assert_contains(fixture.run(&["disconnect", "zed"]).ok().stdout, "not connected");
}

#[test]
fn files_and_folders_that_connect_created_are_removed() {
    let fixture = Fixture::new();
    fixture.write(CURSOR.path, "");
    let before = snapshot(fixture.root());
    connect_all(&fixture);
    for file in ALL {
        assert_eq!(file.names(&fixture), ["mcp-on-demand"]);
    }
    fixture.run(&["disconnect"]).ok();
    assert_eq!(snapshot(fixture.root()), before);
}

#[test]
fn later_changes_are_kept_and_the_entries_return_with_their_comments() {
    let fixture = with_all_hosts_connected();
    let change = |text: String| text.replace("dark", "light").replace("above other", "a new comment");
    for file in ALL {
        fixture.write(file.path, change(file.text(&fixture)));
    }
    fixture.run(&["disconnect"]).ok();
    for file in ALL {
        assert_eq!(file.text(&fixture), change(file.sample()));
    }
}

#[test]
fn a_newer_entry_of_the_same_name_is_kept_and_named() {
    let fixture = Fixture::new();
    let path = fixture.write(CLAUDE_CODE.path, CLAUDE_CODE.sample());
    let two = CLAUDE_CODE.servers(&fixture)["two"].clone();
    fixture.run(&["connect", "claude-code"]).ok();
    // The host prints its whole file anew, on one line.
    let mut config = read_config(&path);
    config["mcpServers"]["one"] = json!({"command": "newer"});
    config["mcpServers"]["three"] = json!({"command": "added"});
    fixture.write(CLAUDE_CODE.path, config.to_string());

    let host = fixture.run(&["disconnect", "--json"]).ok().json()["hosts"][0].clone();
    assert_eq!((&host["restored"], &host["conflicts"]), (&json!(["two"]), &json!(["one"])));
    let expected = json!({"one": {"command": "newer"}, "two": two, "three": {"command": "added"}});
    assert_eq!(CLAUDE_CODE.servers(&fixture), expected);
}

#[test]
fn a_server_that_a_second_connect_moved_returns_too() {
    let fixture = Fixture::new();
    fixture.write(CODEX.path, CODEX.sample());
    fixture.run(&["connect", "codex"]).ok();
    let added = "\n[mcp_servers.three]\ncommand = 'added' # by the host\n";
    fixture.write(CODEX.path, CODEX.text(&fixture) + added);
    fixture.run(&["connect", "codex"]).ok();
    assert_eq!(CODEX.names(&fixture), ["mcp-on-demand"]);
    fixture.run(&["disconnect", "codex"]).ok();
    assert_eq!(CODEX.names(&fixture), ["one", "two", "three"]);
    assert_contains(CODEX.text(&fixture), added);
}

#[test]
fn a_created_file_that_the_host_has_since_used_loses_only_our_entry() {
    let fixture = Fixture::new();
    fixture.run(&["connect", "gemini"]).ok();
    let mut config = read_config(&fixture.path(GEMINI.path));
    config["theme"] = json!("light");
    let path = fixture.write(GEMINI.path, config.to_string());
    fixture.run(&["disconnect"]).ok();
    assert_eq!(read_config(&path), json!({"theme": "light"}));
}

#[test]
fn a_connect_that_was_cut_short_can_be_finished_or_undone() {
    for commands in [&["connect", "disconnect"][..], &["disconnect"]] {
        let fixture = Fixture::new();
        fixture.write(CODEX.path, CODEX.sample());
        fixture.run(&["connect", "codex"]).ok();
        // The state after the record is written, and before the backup and the host's file are.
        fixture.write(CODEX.path, CODEX.sample());
        fs::remove_dir_all(fixture.home.join("backups")).unwrap();
        for command in commands {
            fixture.run(&[command, "codex"]).ok();
            assert_eq!(CODEX.text(&fixture) == CODEX.sample(), *command == "disconnect");
        }
    }
}

#[test]
fn the_record_is_private_and_kept_while_it_cannot_be_used() {
    let fixture = Fixture::new();
    fixture.write(CURSOR.path, CURSOR.sample());
    fixture.run(&["connect", "cursor"]).ok();
    let path = fixture.home.join("hosts/cursor.json");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    let (record, connected) = (fs::read_to_string(&path).unwrap(), CURSOR.text(&fixture));

    for (content, cause) in [("{", "damaged"), (r#"{"version": 2}"#, "newer version")] {
        fs::write(&path, content).unwrap();
        fixture.run(&["connect", "cursor"]).fails(1, cause);
        fixture.run(&["disconnect"]).fails(1, cause);
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
    }
    fs::write(&path, record).unwrap();
    fixture.write(CURSOR.path, "{ broken");
    fixture.run(&["disconnect"]).fails(1, "line 1");

    fixture.write(CURSOR.path, connected);
    fs::remove_dir_all(fixture.home.join("backups")).unwrap();
    fixture.run(&["disconnect"]).ok();
    assert_eq!(CURSOR.text(&fixture), CURSOR.sample());
}

#[test]
fn the_skill_goes_with_its_last_host_unless_it_is_the_users() {
    let fixture = Fixture::new();
    fixture.run(&["connect", "codex", "gemini"]).ok();
    fixture.run(&["disconnect", "codex"]).ok();
    assert!(fixture.path(SKILL).exists());
    fixture.run(&["disconnect", "gemini"]).ok();
    assert!(!fixture.path(".agents").exists());

    fixture.run(&["connect", "codex"]).ok();
    fixture.write(SKILL, "Mine");
    assert_contains(fixture.run(&["disconnect"]).ok().stdout, "it was edited");
    assert_eq!(fs::read_to_string(fixture.path(SKILL)).unwrap(), "Mine");

    fixture.remove(SKILL);
    for command in [&["skill"][..], &["connect", "codex"], &["disconnect"]] {
        fixture.run(command).ok();
    }
    assert!(fixture.path(SKILL).exists());
}
