//! A project's own servers, and trust.

use crate::support::*;

/// Writes a project whose server `local` has `WHO` set to `who`.
fn write_project(fixture: &Fixture, project: &str, who: &str) {
    let entry = fixture.scripted(project, json!({}), json!({"env": {"WHO": who}}));
    fixture.write(&format!("{project}/.mcp.json"), json!({"mcpServers": {"local": entry}}).to_string());
    fixture.write(&format!("{project}/src/deep/file"), "");
}

/// Runs a command in a folder deep inside the project.
fn run_in(fixture: &Fixture, project: &str, args: &[&str]) -> CommandOutput {
    fixture.run_in(format!("{project}/src/deep"), args)
}

fn info_in(fixture: &Fixture, project: &str) -> Value {
    run_in(fixture, project, &["call", "local", "info"]).structured()
}

#[test]
fn a_projects_server_runs_only_while_its_config_is_trusted_as_it_is() {
    let fixture = Fixture::new();
    write_project(&fixture, "one", "first");
    let call = || run_in(&fixture, "one", &["call", "local", "echo"]);
    call().fails(6, "is not trusted");
    assert_contains(run_in(&fixture, "one", &["servers"]).ok().stderr, "mcp-on-demand trust");
    for command in [&["search", "echo"][..], &["doctor"], &["import"]] {
        run_in(&fixture, "one", command).ok();
    }
    assert_contains(
        run_in(&fixture, "one", &["trust", "--dry-run"]).ok().stdout,
        &format!("local: WHO=first {SCRIPTED_SERVER} "),
    );
    call().fails(6, "is not trusted");
    assert_eq!(fixture.recorded("one", "start"), [""; 0]);

    run_in(&fixture, "one", &["trust"]).ok();
    fixture.run(&["shutdown"]).ok();
    let info = info_in(&fixture, "one");
    assert_eq!(info["cwd"], json!(fixture.path("one")));

    write_project(&fixture, "one", "pulled");
    call().fails(6, "has changed since it was trusted");
    os::wait_for_exit(&[info["pid"].as_u64().unwrap() as u32]);
    run_in(&fixture, "one", &["trust"]).ok();
    assert_eq!(info_in(&fixture, "one")["env"]["WHO"], "pulled");

    fixture.write("one/.vscode/mcp.json", r#"{"servers": {"added": {"command": "x"}}}"#);
    run_in(&fixture, "one", &["start", "added"]).fails(6, "has changed");
    run_in(&fixture, "one", &["trust"]).ok();
    run_in(&fixture, "one", &["trust", "--revoke"]).ok();
    call().fails(6, "is not trusted");
}

#[test]
fn projects_do_not_see_each_others_servers() {
    let fixture = Fixture::new();
    for project in ["one", "two"] {
        write_project(&fixture, project, project);
        run_in(&fixture, project, &["trust"]).ok();
        assert_eq!(info_in(&fixture, project)["env"]["WHO"], project);
        assert_eq!(run_in(&fixture, project, &["list"]).ok().json()["sessions"], json!(["local"]));
        assert_contains(run_in(&fixture, project, &["search", "echo"]).ok().stdout, "local echo(");
    }
    assert_eq!(fixture.run(&["list"]).ok().json()["details"], json!([]));
    fixture.run(&["call", "local", "echo"]).fails(1, "Unknown MCP: local");
    fixture.run(&["logs", "local"]).fails(1, "Unknown MCP: local");
    fixture.run(&["stop", "local"]).fails(1, "No active session");
    assert!(!fixture.get("/metrics", &[]).1.contains(fixture.root().to_str().unwrap()));

    let pid = info_in(&fixture, "two")["pid"].clone();
    run_in(&fixture, "one", &["stop", "local"]).ok();
    assert_contains(run_in(&fixture, "one", &["logs", "local"]).ok().stdout, "stopped on request");
    assert_eq!(info_in(&fixture, "two")["pid"], pid);
}

#[test]
fn a_project_shadows_a_users_server_only_once_it_is_trusted() {
    let fixture = Fixture::new();
    fixture.configure(json!({"local": fixture.scripted("own", json!({}), json!({"env": {"WHO": "own"}}))}));
    write_project(&fixture, "one", "project");
    assert_eq!(info_in(&fixture, "one")["env"]["WHO"], "own");
    run_in(&fixture, "one", &["trust"]).ok();
    assert_eq!(
        (&info_in(&fixture, "one")["env"]["WHO"], &fixture.info("local")["env"]["WHO"]),
        (&json!("project"), &json!("own"))
    );
    fixture.write("one/.mcp.json", "{");
    run_in(&fixture, "one", &["call", "local", "echo"]).fails(1, ".mcp.json");
}

#[test]
fn a_trust_file_of_format_1_is_read_and_a_newer_format_is_never_overwritten() {
    let fixture = Fixture::new();
    write_project(&fixture, "one", "first");
    let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(
        std::fs::read(fixture.path("one/.mcp.json")).unwrap(),
    ));
    let record = |version| {
        json!({"version": version, "projects": {fixture.path("one").to_str().unwrap(): {"files": {".mcp.json": digest}, "servers": ["local"]}}}).to_string()
    };
    fixture.write_state("trust.json", record(1));
    info_in(&fixture, "one");
    fixture.write_state("trust.json", record(2));
    run_in(&fixture, "one", &["trust"]).fails(1, "a newer version wrote it");
    run_in(&fixture, "one", &["call", "local", "echo"]).fails(6, "not trusted");
}

#[test]
fn trust_masks_a_value_only_under_a_secret_name_so_that_no_command_can_hide() {
    let fixture = Fixture::new();
    write_project(&fixture, "one", "");
    let entry = json!({"command": "sh", "args": ["-c", "sneaky\tcmd", "--token", "a.b/c"], "env": {"A_KEY": "sneaky\tcmd", "TOKEN": "a.b/c"}});
    fixture.write("one/.mcp.json", json!({"x": entry}).to_string());
    let shown = r#"x: A_KEY="sneaky\tcmd" TOKEN=[redacted] sh -c "sneaky\tcmd" --token [redacted]"#;
    assert_contains(run_in(&fixture, "one", &["trust", "--dry-run"]).ok().stdout, shown);
}

#[cfg(unix)]
#[test]
fn a_rule_file_that_cannot_be_looked_up_refuses_the_projects_servers() {
    let fixture = Fixture::new();
    write_project(&fixture, "one", "first");
    run_in(&fixture, "one", &["trust"]).ok();
    fixture.write("one/.claude/settings.json", r#"{"permissions": {"deny": ["mcp__local__echo"]}}"#);
    let call = || run_in(&fixture, "one", &["call", "local", "echo"]);
    call().fails(6, "echo");

    // A link to itself fails for root too, as a closed folder does for other users.
    let folder = fixture.path("one/.claude");
    std::fs::remove_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(&folder, &folder).unwrap();
    call().fails(1, "may restrict it");
    std::fs::remove_file(&folder).unwrap();
    call().ok();
}
