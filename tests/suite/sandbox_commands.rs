//! The commands that write a sandbox into the config: `add`, `allow`, `remove`, `import` and `connect`.

use std::fs;

use crate::support::host_files::*;
use crate::support::*;

fn entry_of(fixture: &Fixture, name: &str) -> Value {
    read_config(&fixture.home.join("mcp-configs.json"))[name].take()
}

#[test]
fn the_flags_of_add_imply_a_sandbox_with_absolute_paths() {
    let fixture = Fixture::new();
    fixture.write("notes/a.txt", "");
    let root = fs::canonicalize(fixture.root()).unwrap();
    fixture.run(&["add", "bare", "--sandbox", "--", "program"]).ok();
    assert_eq!(entry_of(&fixture, "bare")["sandbox"], true);

    let flags = [
        "--allow-read",
        "./notes/",
        "--allow-read",
        "~/notes",
        "--allow-write",
        "out",
        "--allow-net",
        "a.test:443",
    ];
    let added = fixture.run(&[&["add", "s"][..], &flags, &["--", "program"]].concat()).ok();
    let expected = json!({"read": [root.join("notes"), "~/notes"], "write": [root.join("out")], "network": ["a.test:443"]});
    assert_eq!(entry_of(&fixture, "s")["sandbox"], expected);
    assert_eq!(added.stderr.matches("does not exist").count(), 1, "{added:?}");

    let before = fixture.config_text();
    fixture.run(&["add", "x", "--allow-net", "two words", "--", "program"]).fails(2, "two words");
    fixture
        .run(&["add", "x", "--allow-read", ".mcp-on-demand/token", "--", "program"])
        .fails(2, "no grant opens it");
    fixture.run(&["add", "x", "--sandbox", "http://127.0.0.1:1/"]).fails(2, "a remote server runs elsewhere");
    assert_eq!(fixture.config_text(), before);
    let misplaced = fixture.run(&["add", "late", "program", "--sandbox"]).ok();
    assert_contains(misplaced.stderr, "--sandbox follows the command");
    assert_contains(fixture.run(&["add", "s", "--force", "--", "program"]).ok().stderr, "had a sandbox");
}

#[test]
fn allow_keeps_comments_repeats_nothing_and_needs_a_sandbox() {
    let fixture = Fixture::new();
    fixture.write_state(
        "mcp-configs.json",
        r#"{
  "s": {
    "command": "program", // beside the command
    "sandbox": {
      // above the list
      "read": [
        // in the list
        "/usr/share"
      ]
    }
  },
  "bare": { "command": "program", "sandbox": true },
  "open": { "command": "program" },
  "remote": { "url": "http://127.0.0.1:1/" }
}"#,
    );
    let grants = [
        ["s", "read", "/usr/lib"],
        ["s", "write", "/var"],
        ["s", "net", "a.test"],
        ["bare", "net", "b.test"],
    ];
    for grant in grants {
        assert_contains(fixture.run(&[&["allow"][..], &grant].concat()).ok().stdout, "may now");
    }
    let expected = json!({"read": ["/usr/share", "/usr/lib"], "write": ["/var"], "network": ["a.test"]});
    assert_eq!(entry_of(&fixture, "s")["sandbox"], expected);
    assert_eq!(entry_of(&fixture, "bare")["sandbox"], json!({"network": ["b.test"]}));
    let text = fixture.config_text();
    for comment in ["beside the command", "above the list", "in the list"] {
        assert_contains(&text, comment);
    }

    for grant in grants.into_iter().chain([["s", "read", "/var/lib"]]) {
        assert_contains(fixture.run(&[&["allow"][..], &grant].concat()).ok().stdout, "may already");
    }
    fixture.run(&["allow", "open", "read", "/usr"]).fails(1, "open has no sandbox");
    fixture.run(&["allow", "remote", "net", "a.test"]).fails(1, "is remote");
    fixture.run(&["allow", "missing", "net", "a.test"]).fails(1, "Unknown MCP");
    fixture.run(&["allow", "s", "net", "two words"]).fails(2, "two words");
    fixture.run(&["allow", "s", "read", "~/notes/*"]).fails(2, "is a pattern");
    fixture.run(&["allow", "s", "read", "/proc/cpuinfo"]).fails(2, "cannot be granted");
    assert_eq!(fixture.config_text(), text);

    fixture.write_state("settings.toml", "sandbox = true");
    fixture.run(&["allow", "open", "read", "/usr"]).ok();
    assert_eq!(entry_of(&fixture, "open")["sandbox"], json!({"read": ["/usr"]}));
}

#[test]
fn remove_deletes_the_private_homes_of_that_server_alone() {
    let fixture = Fixture::new();
    let entry = json!({"command": SCRIPTED_SERVER, "args": ["{}"], "sandbox": true});
    fixture.configure(json!({"s": entry, "other": entry}));
    fixture.info("s");
    fixture.run(&["call", "s", "info", "--instance", "two"]).ok();
    fixture.info("other");
    let homes = fixture.home.join("homes/user");
    assert_eq!(fs::read_dir(homes.join("s")).unwrap().count(), 2);
    let outside = fixture.write("outside/kept", "");
    std::os::unix::fs::symlink(fixture.path("outside"), homes.join("s/owner/link")).unwrap();

    assert_contains(fixture.run(&["remove", "s"]).ok().stdout, "deleted its private home");
    assert!(!homes.join("s").exists());
    assert!(homes.join("other").exists() && outside.exists());
}

fn write_vscode_config(fixture: &Fixture) {
    let rules = json!({
        "filesystem": {
            "allowWrite": ["${userHome}/out", "${userHome}/docs", "${userHome}/keys", "${workspaceFolder}", "/logs/*"],
            "denyWrite": ["${userHome}/docs/final"],
        },
        "network": {"allowedDomains": ["api.a.test", "*.b.test"]},
    });
    let config = json!({
        "servers": {
            "s": {"command": "one", "sandboxEnabled": true, "sandbox": rules},
            "bare": {"command": "two", "sandboxEnabled": true},
            "off": {"command": "three", "sandbox": rules},
        },
        "sandbox": {"filesystem": {"denyRead": ["~/keys/*.pem"]}, "network": {"deniedDomains": ["admin.b.test"]}},
    });
    fixture.write(VSCODE.path, config.to_string());
}

#[test]
fn import_carries_a_vscode_sandbox_over_and_narrows_what_a_deny_list_touches() {
    let fixture = Fixture::new();
    write_vscode_config(&fixture);
    // An earlier release copied the keys as they were.
    fixture.configure(json!({"bare": {"command": "two", "sandboxEnabled": true}}));
    let report = fixture.run(&["import", "--from", "vscode"]).ok().stdout;
    let expected =
        json!({"read": ["${userHome}/docs"], "write": ["${userHome}/out"], "network": ["api.a.test"]});
    assert_eq!(entry_of(&fixture, "s"), json!({"command": "one", "sandbox": expected}));
    assert_eq!(entry_of(&fixture, "bare")["sandbox"], true);
    assert_eq!(entry_of(&fixture, "off"), json!({"command": "three"}));
    for loss in [
        "writing in ${userHome}/docs",
        "to ${userHome}/keys",
        "to ${workspaceFolder}",
        "to /logs/*",
        "to *.b.test",
        "any file",
    ] {
        assert_contains(&report, loss);
    }

    fixture.run(&["allow", "s", "net", "c.test"]).ok();
    let widened = fixture.config_text();
    assert_contains(fixture.run(&["import", "--from", "vscode"]).ok().stdout, "your entry grants more");
    assert_eq!(fixture.config_text(), widened);
}

#[test]
fn connect_and_disconnect_lose_no_sandbox_unsaid() {
    let fixture = Fixture::new();
    write_vscode_config(&fixture);
    let before = VSCODE.servers(&fixture);
    fixture.run(&["connect", "vscode"]).ok();
    let after = VSCODE.servers(&fixture);
    assert_eq!((&after["s"], &after["bare"], &after["off"]), (&before["s"], &before["bare"], &Value::Null));

    fixture.run(&["add", "off", "--force", "--sandbox", "--", "three"]).ok();
    let outcome = fixture.run(&["disconnect", "vscode"]).ok();
    assert_contains(outcome.stdout + &outcome.stderr, "the host starts them without one: off.");
    assert_eq!(VSCODE.servers(&fixture), before);
    assert_eq!(entry_of(&fixture, "off")["sandbox"], true);
}

#[test]
fn connect_says_when_the_gateway_has_a_sandboxed_server_without_its_sandbox() {
    let fixture = Fixture::new();
    write_vscode_config(&fixture);
    fixture.configure(json!({"copy": {"command": "two"}, "confined": {"command": "one", "sandbox": true}}));
    let outcome = fixture.run(&["connect", "vscode"]).ok();
    let report = outcome.stdout + &outcome.stderr;
    assert_contains(&report, "without the sandbox of its own entry bare");
    assert!(!report.contains("without the sandbox of its own entry s"), "{report}");
}
