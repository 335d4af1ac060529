//! A server that `connect` moves keeps its variables and its directory, and one that a project builds on stays.

use std::fs;

use crate::support::host_files::*;
use crate::support::*;

const CODEX: &str = ".codex/config.toml";
const OPENCODE: &str = ".config/opencode/opencode.json";

fn run_in(fixture: &Fixture, project: &str, args: &[&str]) -> CommandOutput {
    fs::create_dir_all(fixture.path(project).join(".git")).unwrap();
    fixture.run_in(project, args)
}

fn info_in(fixture: &Fixture, project: &str, server: &str) -> Value {
    run_in(fixture, project, &["call", server, "info"]).structured()
}

fn write_claude(fixture: &Fixture, servers: Value) {
    fixture.write(".claude.json", json!({"mcpServers": servers}).to_string());
}

/// Gives Codex the server `s` with these further keys, and the project `p` on record.
fn write_codex(fixture: &Fixture, keys: &str) {
    let project = fixture.path("p").display().to_string();
    let server = format!("[mcp_servers.s]\ncommand = '{SCRIPTED_SERVER}'\nargs = ['{{}}']\n{keys}");
    fixture.write(CODEX, format!("{server}\n[projects.'{project}']\ntrust_level = 'trusted'\n"));
}

fn server() -> Value {
    json!({"command": SCRIPTED_SERVER, "args": ["{}"]})
}

#[test]
fn every_restriction_in_a_codex_projects_table_is_imported_for_that_project() {
    for (table, expected, lost) in [
        (
            "enabled_tools = ['a', 'b']\ndisabled_tools = ['b']\ntools.a.approval_mode = 'prompt'",
            json!({"denyTools": ["b"], "allowTools": ["a", "b"], "confirmTools": ["a"]}),
            json!(null),
        ),
        ("enabled_tools = []", json!({"denyTools": ["*"]}), json!(null)),
        ("default_tools_approval_mode = 'writes'", json!({"confirmWrites": true}), json!(null)),
        (
            "default_tools_approval_mode = 'prompt'\ntools.a.approval_mode = 'approve'\nenv.A = '1'",
            json!({"confirmTools": ["*"]}),
            json!(["tools.a.approval_mode", "a project's env"]),
        ),
    ] {
        let fixture = Fixture::new();
        write_codex(&fixture, "");
        fixture.write("p/.codex/config.toml", format!("[mcp_servers.s]\n{table}\n"));
        let reply = fixture.run(&["import", "--json"]).ok().json();
        assert_eq!(reply["sources"][0]["servers"][0]["notCarriedOver"], lost, "{table}");
        let project = fixture.path("p").display().to_string();
        assert_eq!(fixture.config()["s"]["inProjects"], json!({project: expected}), "{table}");
    }
}

#[test]
fn a_server_stays_in_its_host_if_a_projects_entry_depends_on_it() {
    let stays = |fixture: &Fixture, host: &str, cause: &str, file: &str, wrapper: &str| {
        let reply = run_in(fixture, "p", &["connect", host, "--json"]).ok().json();
        let reason = reply["hosts"][0]["servers"][0]["stays"].as_str().map(str::to_owned);
        assert_eq!(read_config(&fixture.path(file))[wrapper]["s"].is_object(), reason.is_some());
        reason.inspect(|reason| assert_contains(reason, cause)).is_some()
    };
    let whole = "command = 'other'\nargs = []";
    for (user_keys, table, expected) in
        [("", "enabled = false", true), ("", whole, false), ("disabled_tools = ['a']", whole, true)]
    {
        let fixture = Fixture::new();
        write_codex(&fixture, user_keys);
        fixture.write("p/.codex/config.toml", format!("[mcp_servers.s]\n{table}\n"));
        assert_eq!(
            stays(&fixture, "codex", "p/.codex/config.toml", CODEX, "mcp_servers"),
            expected,
            "{table}"
        );
    }
    for (for_user, in_project, expected) in [(true, false, false), (true, true, false), (false, true, true)] {
        let fixture = Fixture::new();
        let entry = json!({"type": "local", "command": [SCRIPTED_SERVER, "{}"], "enabled": for_user});
        fixture.write(OPENCODE, json!({"mcp": {"s": entry}}).to_string());
        fixture.write("p/opencode.json", json!({"mcp": {"s": {"enabled": in_project}}}).to_string());
        assert_eq!(stays(&fixture, "opencode", "is disabled in this host", OPENCODE, "mcp"), expected);
    }
}

#[test]
fn connect_keeps_inherited_variables_and_import_says_that_it_does_not() {
    for (command, expected) in [(&["connect", "claude-code"][..], json!("work")), (&["import"], json!(null))]
    {
        let fixture = Fixture::new().set("AWS_PROFILE", "work");
        write_claude(&fixture, json!({"a": server(), "b": server()}));
        assert_eq!(fixture.run(command).ok().stdout.matches("inheritEnv").count(), 1);
        assert_eq!(fixture.info("a")["env"]["AWS_PROFILE"], expected);
        assert!(!fixture.run(command).ok().stdout.contains("inheritEnv"));
    }
}

#[test]
fn each_hosts_servers_get_the_keys_that_match_how_it_starts_them() {
    for file in ALL {
        let fixture = Fixture::new();
        fixture.write(file.path, file.sample());
        fixture.run(&["connect", file.host]).ok();
        let entry = &fixture.config()["one"];
        let inherits = ["claude-code", "opencode", "vscode", "zed"].contains(&file.host);
        assert_eq!(entry["inheritEnv"], json!(inherits.then_some(true)), "{}", file.host);
        assert_eq!(entry["scope"], json!((file.host != "claude-desktop").then_some("project")));
    }
}

#[test]
fn what_the_user_chose_in_our_entry_is_kept() {
    let fixture = Fixture::new();
    let ours =
        json!({"s": {"command": SCRIPTED_SERVER, "args": ["{}"], "scope": "shared", "inheritEnv": false}});
    fixture.configure(ours.clone());
    write_claude(&fixture, json!({"s": server()}));
    assert_contains(fixture.run(&["connect", "claude-code"]).ok().stdout, "only the usual variables");
    assert_eq!(fixture.config(), ours);
}

#[test]
fn a_moved_server_runs_once_for_each_project_and_is_listed_only_once() {
    let fixture = Fixture::new();
    let fixed = json!({"command": SCRIPTED_SERVER, "args": ["{}"], "cwd": fixture.root()});
    write_claude(&fixture, json!({"s": fixture.scripted("s", json!({}), json!({})), "fixed": fixed}));
    fixture.run(&["connect", "claude-code"]).ok();
    let after_listing = fixture.recorded("s", "tools/list");
    assert!(!after_listing.is_empty());
    for project in ["p", "q"] {
        assert_contains(run_in(&fixture, project, &["search", "echo"]).ok().stdout, "echo");
    }
    assert_eq!(fixture.recorded("s", "tools/list"), after_listing);

    for project in ["p", "q"] {
        assert_eq!(info_in(&fixture, project, "s")["cwd"], json!(fixture.path(project)));
    }
    assert_eq!(info_in(&fixture, "p", "fixed")["pid"], info_in(&fixture, "q", "fixed")["pid"]);
}

#[test]
fn two_hosts_share_one_entry_in_either_order_and_each_keeps_its_variables() {
    for hosts in [["claude-code", "codex"], ["codex", "claude-code"]] {
        let fixture = Fixture::new().set("AWS_PROFILE", "work");
        write_claude(&fixture, json!({"s": server()}));
        write_codex(&fixture, "env_vars = ['TOKEN']");
        for host in hosts {
            fixture.run(&["connect", host]).ok();
        }
        let merged = fixture.config();
        assert_eq!(merged.as_object().unwrap().keys().collect::<Vec<_>>(), ["s"]);
        assert_eq!(fixture.info("s")["env"]["AWS_PROFILE"], "work");

        for _ in 0..2 {
            fixture.run(&["connect", "claude-code", "codex"]).ok();
            assert_eq!(fixture.config(), merged);
            let gateway = &read_config(&fixture.path(CODEX))["mcp_servers"]["mcp-on-demand"];
            assert_eq!(gateway["env_vars"], json!(["TOKEN", "MCP_ON_DEMAND_PORT"]));
            fixture.run(&["disconnect"]).ok();
        }
    }
}
