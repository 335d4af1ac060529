//! The command `connect`, on the config files of all hosts, and what `doctor` says about them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::host_files::*;
use crate::support::*;

const ENTRY: &str = "mcp-on-demand";

fn our_servers(fixture: &Fixture) -> Vec<String> {
    let path = fixture.home.join("mcp-configs.json");
    if path.exists() { read_config(&path).as_object().unwrap().keys().cloned().collect() } else { Vec::new() }
}

/// Returns the entry of a scripted server that needs this variable.
fn needing(variable: &str) -> Value {
    json!({"command": SCRIPTED_SERVER, "args": ["{}"], "env": {"KEY": format!("${{{variable}}}")}})
}

#[test]
fn each_host_gets_one_entry_in_its_own_shape_and_keeps_the_rest_of_its_file() {
    for file in ALL {
        let fixture = Fixture::new().set("TRACKER_TOKEN", "a-made-up-secret");
        fixture.configure(json!({"tracker": needing("TRACKER_TOKEN")}));
        fixture.write(file.path, file.sample());
        let reply = fixture.run(&["connect", file.host, "--json"]).ok().json();

        let referring = |prefix: &str| {
            let reference = |name: &str| format!("{prefix}{name}}}");
            json!({
                "TRACKER_TOKEN": reference("TRACKER_TOKEN"), "MCP_ON_DEMAND_PORT": reference("MCP_ON_DEMAND_PORT"),
                "MCP_ON_DEMAND_BY_REFERENCE": "1",
            })
        };
        let (command, args) = (BINARY, ["mcp"]);
        let expected = match file.host {
            "claude-desktop" | "trae" => json!({"command": command, "args": args}),
            "claude-code" => json!({"type": "stdio", "command": command, "args": args}),
            "cursor" | "vscode" => {
                json!({"type": "stdio", "command": command, "args": args, "env": referring("${env:")})
            }
            "windsurf" => json!({"command": command, "args": args, "env": referring("${env:")}),
            "gemini" => {
                json!({"command": command, "args": args, "env": referring("${")})
            }
            "zed" => json!({"command": command, "args": args, "timeout": 330}),
            "opencode" => json!({"type": "local", "command": [command, "mcp"], "timeout": 330_000}),
            _ => json!({
                "command": command, "args": args, "env_vars": ["TRACKER_TOKEN", "MCP_ON_DEMAND_PORT"],
                "tool_timeout_sec": 330,
            }),
        };
        assert_eq!(file.servers(&fixture), json!({ENTRY: expected}), "{}", file.host);
        for kept in ["at the top", "above one", "above other", "1.10", "\"dark\""] {
            assert_contains(file.text(&fixture), kept);
        }
        assert_eq!(our_servers(&fixture), ["tracker", "one", "two"]);
        assert_eq!(reply["failedServers"], json!([]));

        let host = &reply["hosts"][0];
        assert_eq!(fs::read_to_string(host["files"][0]["backup"].as_str().unwrap()).unwrap(), file.sample());
        let skills = match file.host {
            "claude-desktop" => None,
            "claude-code" => Some(".claude"),
            "trae" => Some(".trae"),
            _ => Some(".agents"),
        };
        let skill = skills.map(|folder| fixture.path(folder).join("skills/mcp-on-demand/SKILL.md"));
        assert_eq!(host["skill"], json!(skill));
        assert!(skill.is_none_or(|path| path.is_file()));
        let cannot_forward = ["claude-desktop", "trae"].contains(&file.host);
        assert_eq!(host["notes"].to_string().contains("TRACKER_TOKEN"), cannot_forward, "{host}");
    }
}

#[test]
fn connecting_again_changes_nothing_until_a_server_needs_a_new_variable() {
    let fixture = Fixture::new();
    for file in ALL {
        fixture.write(file.path, file.sample());
    }
    let connect_all = [&["connect"][..], &ALL.map(|file| file.host)].concat();
    fixture.run(&connect_all).ok();
    assert_eq!(our_servers(&fixture), ["one", "two"]);
    let everything = || {
        let state = ["backups", "hosts"].map(|folder| snapshot(&fixture.home.join(folder)));
        (snapshot(fixture.root()), state, fs::read(fixture.home.join("mcp-configs.json")).unwrap())
    };
    let before = everything();
    assert_eq!(fixture.run(&connect_all).ok().stdout.matches("already connected").count(), 10);
    assert_eq!(everything(), before);

    fixture.run(&["add", "later", &needing("LATER_TOKEN").to_string()]).ok();
    let check_of_codex = || {
        let checks = fixture.run(&["doctor", "--json"]).json()["checks"].as_array().unwrap().clone();
        checks.into_iter().find(|check| check["subject"] == "host codex").unwrap()
    };
    assert_eq!(check_of_codex()["status"], "warn");
    assert_contains(check_of_codex()["message"].as_str().unwrap(), "LATER_TOKEN");
    assert_contains(fixture.run(&["connect", "codex"]).ok().stderr, "gemini: Servers need LATER_TOKEN");
    assert_eq!(CODEX.servers(&fixture)[ENTRY]["env_vars"], json!(["MCP_ON_DEMAND_PORT", "LATER_TOKEN"]));
    assert_eq!(check_of_codex()["status"], "ok");

    fixture.run(&["disconnect", "codex"]).ok();
    assert_eq!(CODEX.text(&fixture), CODEX.sample());
}

#[test]
fn a_variable_that_the_host_lacks_is_reported_as_missing() {
    for (stand_in, is_missing) in [("", true), ("${env:TRACKER_TOKEN}", true), ("a-made-up-secret", false)] {
        let fixture = Fixture::new();
        fixture.configure(json!({"tracker": needing("TRACKER_TOKEN")}));
        let fixture = fixture.set("TRACKER_TOKEN", stand_in).set("MCP_ON_DEMAND_BY_REFERENCE", 1);
        let host = Host::connect(&fixture, None, ERAS[0], json!({}));
        let reply = host.call("call", json!({"server": "tracker", "tool": "info"}));
        assert_eq!(reply["result"]["isError"] == true, is_missing, "{reply}");
        assert_eq!(text_of(&reply).contains("needs the variable TRACKER_TOKEN"), is_missing, "{reply}");
    }
}

#[test]
fn each_server_is_listed_once_and_those_that_fail_are_named() {
    let fixture = Fixture::new().set("MCP_ON_DEMAND_LISTING_WAIT", "200ms");
    fixture.write("hold", "");
    let servers = json!({
        "good": fixture.scripted("good", json!({}), json!({})),
        "slow": fixture.scripted("slow", json!({"holdWhile": "hold"}), json!({})),
        "broken": {"command": "no-such-program"},
    });
    fixture.write(CURSOR.path, json!({"mcpServers": servers}).to_string());
    let connect = fixture.spawn(&["connect", "cursor"]);
    wait_until("connect to wait for the slow server", || {
        connect.stderr_so_far().contains("Waiting for slow")
    });
    fixture.remove("hold");
    let output = connect.finish().ok().stdout;
    assert_eq!(output.matches("\nfailed: ").count(), 1, "{output}");
    assert_contains(&output, "no-such-program");
    assert_contains(&output, "mcp-on-demand doctor broken");

    let found = fixture.run(&["search", "echo", "-n", "20"]).ok().stdout;
    for server in ["good", "slow"] {
        assert_contains(&found, &format!("{server} echo("));
        assert_eq!(fixture.recorded(server, "start").len(), 1);
    }
}

#[test]
fn a_dry_run_and_a_run_without_a_name_or_terminal_change_nothing() {
    let fixture = Fixture::new().set("PATH", "");
    fixture.run(&["connect"]).fails(2, "No host was found");
    fixture.write(CODEX.path, CODEX.sample());
    fs::create_dir(fixture.path(".cursor")).unwrap();
    let before = snapshot(fixture.root());

    let suggestion = fixture.run(&["connect", "--servers", "o*"]).ok().stdout;
    assert_eq!(suggestion.lines().last(), Some("mcp-on-demand connect cursor codex --servers 'o*'"));
    assert_contains(fixture.run(&["connect", "--dry-run"]).ok().stdout, "would move: one, two");
    assert_eq!(snapshot(fixture.root()), before);
    assert!(!fixture.home.exists());
}

#[test]
fn a_terminal_is_asked_about_each_host_that_was_found() {
    let fixture = Fixture::new().set("PATH", "");
    fixture.write(CURSOR.path, CURSOR.sample());
    fixture.write(CODEX.path, CODEX.sample());
    let mut terminal = Terminal::start(fixture.command(&["connect"]));
    terminal.expect("Connect cursor?").enter("").expect("Connect codex?").enter("y");
    assert!(terminal.finish().status.success());
    assert_eq!(CURSOR.text(&fixture), CURSOR.sample());
    assert_eq!(CODEX.names(&fixture), [ENTRY]);
}

#[test]
fn servers_outside_the_globs_stay_and_connecting_again_keeps_the_globs() {
    let fixture = Fixture::new();
    fixture.configure(json!({"hidden": needing("HIDDEN_TOKEN")}));
    fixture.write(CODEX.path, CODEX.sample());
    assert_contains(fixture.run(&["connect", "codex", "--servers", "o*, x"]).ok().stdout, "stays: two");
    fixture.run(&["connect", "codex"]).ok();
    assert_eq!(CODEX.names(&fixture), ["two", ENTRY]);
    assert_eq!(CODEX.servers(&fixture)[ENTRY]["args"], json!(["mcp", "--servers", "o*,x"]));
    assert!(!CODEX.text(&fixture).contains("HIDDEN_TOKEN"));
    assert_eq!(our_servers(&fixture), ["hidden", "one"]);

    fixture.run(&["connect", "codex", "--servers", "*"]).ok();
    assert_eq!(CODEX.names(&fixture), [ENTRY]);
    fixture.run(&["connect", "codex", "--servers", "a,,b"]).fails(2, "commas");
}

#[test]
fn a_server_stays_if_its_new_name_would_fall_outside_the_globs() {
    let fixture = Fixture::new();
    fixture.configure(json!({"one": needing("HOME")}));
    fixture.write(CURSOR.path, CURSOR.sample());
    assert_contains(fixture.run(&["connect", "cursor", "--servers", "one,two"]).ok().stdout, "one-cursor");
    assert_eq!(CURSOR.names(&fixture), ["one", ENTRY]);
    assert_eq!(our_servers(&fixture), ["one", "two"]);
}

#[test]
fn entries_that_would_not_work_through_the_gateway_stay_and_are_named() {
    let fixture = Fixture::new();
    let servers = json!({
        "extension": {"settings": {}},
        "passed": {"command": ENTRY, "args": ["mcp", "demo"]},
        "careful": fixture.scripted("careful", json!({}), json!({"confirmTools": ["echo"]})),
    });
    fixture.write(GEMINI.path, json!({"mcpServers": servers}).to_string());
    let reply = fixture.run(&["connect", "gemini", "--json"]).ok().json();
    let outcomes = reply["hosts"][0]["servers"].as_array().unwrap();
    assert_eq!(outcomes.iter().filter(|server| server["stays"].is_string()).count(), 3, "{reply}");
    assert_eq!(GEMINI.names(&fixture), ["extension", "passed", "careful", ENTRY]);
    assert!(our_servers(&fixture).is_empty());
}

#[test]
fn a_server_stays_in_the_host_that_disables_it_and_moves_from_the_other() {
    let fixture = Fixture::new();
    fixture.write(CURSOR.path, CURSOR.sample());
    fixture.write(CODEX.path, CODEX.sample().replace("# inside one", "\nenabled = false"));
    let output = fixture.run(&["connect", "cursor", "codex"]).ok().stdout;
    assert_contains(output, "stays: one is disabled");
    assert_eq!(CURSOR.names(&fixture), [ENTRY]);
    assert_eq!(CODEX.names(&fixture), ["one", ENTRY]);
}

#[test]
fn an_existing_gateway_entry_is_updated_and_later_restored() {
    let fixture = Fixture::new();
    let original = format!(
        "{}\n[mcp_servers.tools]\ncommand = \"mcp-on-demand\" # mine\nargs = [\"mcp\"]\ntool_timeout_sec = 5\n",
        CODEX.sample()
    );
    fixture.write(CODEX.path, &original);
    fixture.run(&["connect", "codex"]).ok();
    let entry = json!({"command": BINARY, "args": ["mcp"], "tool_timeout_sec": 5, "env_vars": ["MCP_ON_DEMAND_PORT"]});
    assert_eq!(CODEX.servers(&fixture), json!({"tools": entry}));
    assert_contains(CODEX.text(&fixture), "# mine");

    fixture.write(CODEX.path, CODEX.text(&fixture).replace("dark", "light"));
    fixture.run(&["disconnect"]).ok();
    assert_eq!(CODEX.text(&fixture), original.replace("dark", "light"));
}

#[test]
fn another_state_folder_and_a_link_on_the_path_go_into_the_entry() {
    let mut fixture = Fixture::new();
    fixture.home = fixture.path("elsewhere");
    let link = fixture.path("bin/mcp-on-demand");
    fs::create_dir(fixture.path("bin")).unwrap();
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    fixture.run_with(&["connect", "claude-desktop"], |command| command.env("PATH", fixture.path("bin"))).ok();
    let entry = json!({"command": link, "args": ["mcp"], "env": {"MCP_ON_DEMAND_HOME": fixture.home}});
    assert_eq!(CLAUDE_DESKTOP.servers(&fixture), json!({ENTRY: entry}));

    fixture.remove("bin/mcp-on-demand");
    let report = fixture.run(&["doctor"]);
    assert_eq!(report.status, Some(1));
    assert_contains(&report.stdout, "FAIL host claude-desktop: ");
    assert_contains(&report.stdout, "which does not exist. Run: mcp-on-demand connect claude-desktop");
    fixture.run(&["connect", "claude-desktop"]).ok();
    fixture.run(&["doctor"]).ok();
    fixture.write(CLAUDE_DESKTOP.path, "{}");
    assert_contains(fixture.run(&["doctor"]).stdout, "no longer has the gateway's entry");
}

#[test]
fn files_that_are_read_together_share_one_entry_and_each_edition_gets_its_own() {
    let fixture = Fixture::new();
    let settings = json!({"mcp": {"servers": {"old": needing("HOME")}}}).to_string();
    let settings = fixture.write(".config/Code/User/settings.json", settings);
    let other_edition = HostFile { path: ".config/Trae CN/User/mcp.json", ..TRAE };
    for file in [&TRAE, &other_edition] {
        fixture.write(file.path, file.sample());
    }
    let before = snapshot(fixture.root());
    fixture.run(&["connect", "vscode,trae"]).ok();
    assert_eq!(read_config(&settings), json!({"mcp": {"servers": {}}}));
    for file in [VSCODE, TRAE, other_edition] {
        assert_eq!(file.names(&fixture), [ENTRY]);
    }
    fixture.run(&["disconnect"]).ok();
    assert_eq!(snapshot(fixture.root()), before);
}

#[test]
fn the_entry_joins_a_nested_map_of_servers() {
    let fixture = Fixture::new();
    let servers = json!({"s": {"type": "local", "command": [SCRIPTED_SERVER, "{}"]}});
    fixture.write(OPENCODE.path, json!({"mcp": {"servers": servers}}).to_string());
    fixture.run(&["connect", "opencode"]).ok();
    let entry = json!({"type": "local", "command": [BINARY, "mcp"]});
    assert_eq!(OPENCODE.servers(&fixture), json!({"servers": {ENTRY: entry}}));
}

#[test]
fn a_host_that_cannot_be_connected_is_left_untouched_and_the_others_go_on() {
    let server = json!({"command": SCRIPTED_SERVER, "args": ["{}"]});
    let with = |name: &str, entry: Value| json!({"mcpServers": {"s": server, name: entry}}).to_string();
    let gateway = |key: &str, value: Value| with("g", json!({"command": ENTRY, "args": ["mcp"], key: value}));
    for (file, content, cause) in [
        (CURSOR, "{\n\"mcpServers\": {\"s\" {}}}".to_owned(), "line 2 column"),
        (CODEX, "[mcp_servers.s]\ncommand = \n".to_owned(), "line 2 column"),
        (CURSOR, "[]".to_owned(), "expected an object"),
        (ZED, r#"{"context_servers": []}"#.to_owned(), "not a map"),
        (CURSOR, format!(r#"{{"mcpServers": {{"s": {server}}}, "mcpServers": {{}}}}"#), "repeated"),
        (CURSOR, with(ENTRY, json!({"command": "ssh", "args": ["far", ENTRY, "mcp"]})), "needs a new one"),
        (CURSOR, gateway("disabled", json!(true)), "is disabled"),
        (CURSOR, gateway("env", json!({"MCP_ON_DEMAND_HOME": "/other"})), "another daemon"),
        (GEMINI, json!({"mcp": {"allowed": ["s"]}, "mcpServers": {"s": server}}).to_string(), "mcp.allowed"),
        (GEMINI, json!({"mcp": {"excluded": [ENTRY]}}).to_string(), "would hide"),
        (OPENCODE, json!({"permission": {"*": "deny", "s_*": "allow"}}).to_string(), "would hide"),
    ] {
        let fixture = Fixture::new();
        fixture.write(file.path, &content);
        let reply = fixture.run(&["connect", file.host, "claude-desktop", "--json"]).fails(1, cause).json();
        assert_eq!(reply["code"], "bad_config");
        assert_contains(reply["hosts"][0]["error"].as_str().unwrap(), file.path);
        assert_eq!(file.text(&fixture), content);
        assert!(our_servers(&fixture).is_empty());
        assert_eq!(CLAUDE_DESKTOP.names(&fixture), [ENTRY]);
    }
}

#[test]
fn a_file_keeps_its_link_permissions_encoding_and_line_ends() {
    let encodings: [fn(&str) -> Vec<u8>; 2] = [
        |text| format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into_bytes(),
        |text| format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for file in [CURSOR, CODEX] {
        let plain = Fixture::new();
        plain.write(file.path, file.sample());
        plain.run(&["connect", file.host]).ok();
        for encode in encodings {
            let fixture = Fixture::new();
            let target = fixture.write("dotfiles/config", encode(&file.sample()));
            let link = fixture.path(file.path);
            fs::create_dir(link.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(&target, &link).unwrap();

            fs::set_permissions(&target, fs::Permissions::from_mode(0o444)).unwrap();
            fixture.run(&["connect", file.host]).fails(1, "read-only");
            assert!(our_servers(&fixture).is_empty());

            fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
            fixture.run(&["connect", file.host]).ok();
            assert_eq!(fs::read(&target).unwrap(), encode(&file.text(&plain)));
            assert!(link.is_symlink());
            assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);

            fs::write(&target, encode(&file.text(&plain).replace("dark", "light"))).unwrap();
            fixture.run(&["disconnect"]).ok();
            assert_eq!(fs::read(&target).unwrap(), encode(&file.sample().replace("dark", "light")));
        }
    }
}

#[test]
fn a_change_that_the_host_makes_during_connect_is_not_overwritten() {
    let fixture = Fixture::new();
    fixture.configure(json!({}));
    fixture.write(CURSOR.path, CURSOR.sample());
    // `connect` reads the host's file and then waits for this lock on our config.
    let lock_path = fixture.home.join("edit.lock");
    let lock = fs::File::create(&lock_path).unwrap();
    lock.lock().unwrap();
    let connect = fixture.spawn(&["connect", "cursor"]);
    wait_until("connect to open the lock", || {
        let open_files = fs::read_dir(format!("/proc/{}/fd", connect.pid())).unwrap();
        open_files.flatten().any(|file| fs::read_link(file.path()).is_ok_and(|path| path == lock_path))
    });
    let changed = CURSOR.sample().replace("dark", "light");
    fixture.write(CURSOR.path, &changed);
    lock.unlock().unwrap();
    connect.finish().fails(1, "Run this command again");
    assert_eq!(CURSOR.text(&fixture), changed);

    fixture.run(&["connect", "cursor"]).ok();
    assert_eq!(CURSOR.names(&fixture), [ENTRY]);
    fixture.run(&["disconnect"]).ok();
    assert_eq!(CURSOR.text(&fixture), changed);
}
