//! Other clients' configs, imported and pasted.

use std::fs;

use crate::support::*;

/// A name, a path and the content of each client's user config. Each file defines a server of that name,
/// with `WHO` set to the name. `SERVER` stands for the scripted server.
const SAMPLES: [(&str, &str, &str); 11] = [
    (
        "desktop",
        ".config/Claude/claude_desktop_config.json",
        r#"{"globalShortcut": "", "mcpServers": {"desktop": {"command": "SERVER", "env": {"WHO": "desktop"}}}}"#,
    ),
    (
        "code",
        ".claude.json",
        r#"{"numStartups": 3, "projects": {"/elsewhere": {"mcpServers": {"far": {"command": "x"}}}},
         "mcpServers": {"code": {"type": "stdio", "command": "SERVER", "timeout": 9000, "env": {"WHO": "${UNSET:-code}"}}}}"#,
    ),
    (
        "cursor",
        ".cursor/mcp.json",
        r#"{"mcpServers": {"cursor": {"command": "SERVER", "envFile": "${userHome}${/}cursor.env", "args": ["{}", "${workspaceFolder}"]}}}"#,
    ),
    (
        "vscode",
        ".config/Code/User/mcp.json",
        "{\n  // Prompted for in VS Code.\n  \"inputs\": [{\"type\": \"promptString\", \"id\": \"who-am-i\"}],\n  \"servers\": {\"vscode\": {\"type\": \"stdio\", \"command\": \"SERVER\", \"env\": {\"WHO\": \"${input:who-am-i}\", \"GONE\": null},},},\n}",
    ),
    (
        "older",
        ".config/Code/User/settings.json",
        r#"{"editor.tabSize": 2, "mcp": {"inputs": [], "servers": {"older": {"command": "SERVER", "env": {"WHO": "older"}}}}}"#,
    ),
    (
        "codex",
        ".codex/config.toml",
        "model = 'x'\n[mcp_servers.codex]\ncommand = 'SERVER'\nenv_vars = [{ name = 'WHO_AM_I' }]\nstartup_timeout_sec = 20.5\ntool_timeout_sec = 7\ndisabled_tools = ['crash']\n[mcp_servers.codex.env]\nWHO = 'codex'\n[mcp_servers.off]\ncommand = 'x'\nenabled = false\n",
    ),
    (
        "gemini",
        ".gemini/settings.json",
        r#"{"mcp": {"excluded": ["barred"]}, "mcpServers": {"barred": {"command": "x"},
         "gemini": {"command": "SERVER", "includeTools": ["info"], "trust": true, "env": {"WHO": "$GEM"}}}}"#,
    ),
    (
        "windsurf",
        ".codeium/windsurf/mcp_config.json",
        r#"{"mcpServers": {"remote": {"serverUrl": "https://example.invalid/mcp"},
         "windsurf": {"command": "SERVER", "disabledTools": [], "env": {"WHO": "${file:~/who.txt}"}}}}"#,
    ),
    (
        "zed",
        ".config/zed/settings.json",
        r#"{"context_servers": {"extension": {"settings": {}},
         "zed": {"command": {"path": "SERVER", "args": ["{}"], "env": {"WHO": "zed"}}, "timeout": 8}}}"#,
    ),
    (
        "trae",
        ".config/Trae/User/mcp.json",
        r#"{"mcpServers": {"trae": {"command": "SERVER", "env": {"WHO": "trae", "RUN_MCP_TIMEOUT_MS": "6000"}}}}"#,
    ),
    (
        "opencode",
        ".config/opencode/opencode.jsonc",
        r#"{"$schema": "x", "mcp": {"opencode": {"type": "local", "command": ["SERVER", "{}"], "enabled": true, "environment": {"WHO": "{env:OPEN}"}}}}"#,
    ),
];

/// Makes a fixture with the variables and files that the samples refer to.
fn fixture_with_variables() -> Fixture {
    let fixture = Fixture::new().set("WHO_AM_I", "vscode").set("GEM", "gemini").set("OPEN", "opencode");
    fixture.write("cursor.env", "WHO=cursor\n");
    fixture.write("who.txt", "windsurf\n");
    fixture
}

fn fixture_with_samples() -> Fixture {
    let fixture = fixture_with_variables();
    for (_, file, content) in SAMPLES {
        fixture.write(file, content.replace("SERVER", SCRIPTED_SERVER));
    }
    fixture
}

#[test]
fn a_sample_of_each_client_imports_and_its_server_answers() {
    let fixture = fixture_with_samples();
    let report = fixture.run(&["import"]).ok().stdout;
    for part in [
        "  - far belongs to /elsewhere",
        "  + off (it is disabled)",
        "  + barred (it is disabled)",
        "  + remote\n",
        "  - extension has neither",
    ] {
        assert_contains(&report, part);
    }
    for (name, file, content) in SAMPLES {
        let reply = fixture.run(&["call", name, "info"]).ok().json();
        assert_eq!(
            (&reply["result"]["structuredContent"]["env"]["WHO"], reply.get("notice")),
            (&json!(name), None)
        );
        assert_eq!(
            fs::read_to_string(fixture.path(file)).unwrap(),
            content.replace("SERVER", SCRIPTED_SERVER)
        );
    }
    let config = fixture.config();
    let timeouts = ["codex", "zed", "trae"].map(|name| config[name]["callTimeout"].as_str().unwrap());
    assert_eq!((timeouts, &config["codex"]["startTimeout"]), (["7s", "8s", "6000"], &json!("20.5s")));
    assert_eq!(config["codex"]["denyTools"], json!(["crash"]));
    assert_eq!(fixture.info("codex")["env"]["WHO_AM_I"], "vscode");
    fixture.run(&["call", "codex", "crash"]).fails(6, "forbids crash");
    assert_eq!(fixture.run(&["tools", "gemini"]).ok().stdout, "info() Does info\n");

    assert_contains(fixture.run(&["import"]).ok().stdout, "Nothing to add.");
    assert_eq!(fixture.config(), config);
}

#[test]
fn each_json_sample_also_works_pasted_as_our_file() {
    let fixture = fixture_with_variables();
    for (name, _, content) in SAMPLES.into_iter().filter(|(name, ..)| *name != "codex") {
        fixture.write_state("mcp-configs.json", content.replace("SERVER", SCRIPTED_SERVER));
        assert_eq!(fixture.info(name)["env"]["WHO"], if name == "gemini" { "$GEM" } else { name });
    }
}

#[test]
fn a_dry_run_changes_nothing_and_from_selects_the_clients() {
    let fixture = fixture_with_samples();
    assert_contains(fixture.run(&["import", "--dry-run"]).ok().stdout, "14 servers would be added.");
    assert!(!fixture.home.join("mcp-configs.json").exists());
    assert_contains(fixture.run(&["setup"]).ok().stdout, "have 14 servers to add: mcp-on-demand import");
    assert_eq!(fixture.run(&["import", "--from", "trae,cursor", "--json"]).ok().json()["added"], 2);
}

#[test]
fn a_taken_name_gets_a_suffix_and_our_own_entry_is_skipped() {
    let fixture = Fixture::new();
    fixture.configure(json!({"same": {"command": "a"}, "taken": {"command": "mine"}}));
    let servers = json!({
        "same": {"command": "a", "args": []},
        "taken": {"command": "theirs"},
        "gateway": {"command": "/usr/bin/env", "args": ["/opt/mcp-on-demand", "mcp"]},
        "over-http": {"url": "http://localhost:0/mcp"},
    });
    fixture.write(".cursor/mcp.json", json!({"mcpServers": servers}).to_string());
    fixture.write(".codex/config.toml", "[mcp_servers.x]\ncommand = \n");
    let report = fixture.run(&["import"]).fails(1, "1 file could not be read").stdout;
    for part in [
        "- same is already there",
        "+ taken as taken-cursor",
        "- gateway is mcp-on-demand itself",
        "- over-http is mcp",
        "line 2 column",
    ] {
        assert_contains(&report, part);
    }
    assert_eq!(
        fixture.config(),
        json!({"same": {"command": "a"}, "taken": {"command": "mine"}, "taken-cursor": {"command": "theirs"}})
    );

    fixture.configure(servers);
    fixture.run(&["start", "gateway"]).fails(1, "would start itself for ever");
}

#[test]
fn encodings_line_ends_and_accents_give_the_same_server() {
    let json = "{\n\t\"Café 日本.v2\" : {\"command\": \"SERVER\",\n \"args\": [\"{}\", 1.10, true, \"é\"], /* é */ \"env\": {\"N\": 5}}\n}\n".to_owned();
    let toml = "[mcp_servers.\"Café 日本.v2\"]\ncommand\t=  'SERVER'\nargs = ['{}',\n '1.10', true, 'é',]\nenv = { N = 5 }\n".to_owned();
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    for (file, text) in [("theirs.json", json), ("theirs.toml", toml)] {
        let fixture = Fixture::new();
        let text = text.replace("SERVER", SCRIPTED_SERVER);
        let crlf = text.replace('\n', "\r\n");
        for saved in [
            text.clone().into(),
            format!("\u{feff}{crlf}").into(),
            utf16(&crlf, u16::to_le_bytes),
            utf16(&text, u16::to_be_bytes),
        ] {
            fixture.write(file, saved);
            fixture.run(&["import", file]).ok();
            let info = fixture.info("Café 日本.v2");
            assert_eq!((&info["args"], &info["env"]["N"]), (&json!(["1.10", "true", "é"]), &json!("5")));
            fixture.run(&["remove", "Café 日本.v2"]).ok();
        }
        fixture.write(file, text.chars().map(|c| c as u8).collect::<Vec<_>>());
        assert_contains(
            fixture.run(&["import", file]).fails(1, "could not be read").stdout,
            "not UTF-8 or UTF-16 text at line",
        );
    }
}

#[test]
fn a_readme_fragment_a_command_line_and_a_server_named_like_a_wrapper_work() {
    let folder = std::path::Path::new(SCRIPTED_SERVER).parent().unwrap();
    let fixture = Fixture::new().set("PATH", folder.display());
    fixture.write_state(
        "mcp-configs.json",
        r#""servers": {"command": "scripted-server {} 'two words'", "idleTimout": "1m"},"#,
    );
    let reply = fixture.run(&["call", "servers", "info"]).ok().json();
    assert_eq!(reply["result"]["structuredContent"]["args"], json!(["two words"]));
    assert_contains(
        reply["notice"].as_str().unwrap(),
        "The key idleTimout is ignored. Did you mean idleTimeout",
    );
}
