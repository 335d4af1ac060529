//! The path that `connect` gives to hosts, through upgrades and cleared caches. These tests imitate the folders of
//! package managers, and `tests/real/packages` uses the real ones.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::support::host_files::*;
use crate::support::*;

const COPY: &str = ".mcp-on-demand/bin/mcp-on-demand";
const IN_NPX_CACHE: &str = ".npm/_npx/1f/node_modules/.bin/mcp-on-demand";
const NEWER: &str = "99.0.0";

/// Puts an executable copy of `source` at `place`, with `suffix` after its content.
fn install_file(fixture: &Fixture, source: &Path, place: &str, suffix: &str) -> PathBuf {
    let path = fixture.path(place);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Another process writes the file, because a fork of this one might hold it open when it is run.
    let script = r#"rm -f "$1"; { cat "$0"; printf %s "$2"; } >"$1"; chmod +x "$1""#;
    RunningCommand::start(fixture.program("sh").args(["-c", script]).arg(source).arg(&path).arg(suffix))
        .finish()
        .ok();
    path
}

/// Installs the binary with a label after its end, which tells its copies from those of other binaries.
fn install(fixture: &Fixture, place: &str, label: &str) -> PathBuf {
    install_file(fixture, Path::new(BINARY), place, label)
}

fn install_script(fixture: &Fixture, place: &str, script: &str) -> PathBuf {
    install_file(fixture, &fixture.write("draft", "#!/bin/sh\n"), place, script)
}

fn has_label(binary: impl AsRef<Path>, label: &str) -> bool {
    fs::read(binary).unwrap().ends_with(label.as_bytes())
}

/// Runs `program` with its folder as the PATH, as the release `version` if one is given.
fn run_as(fixture: &Fixture, program: &Path, version: Option<&str>, args: &[&str]) -> CommandOutput {
    let mut command = fixture.program(program);
    command.args(args).env("PATH", program.parent().unwrap()).envs(version.map(|it| ("TEST_VERSION", it)));
    RunningCommand::start(&mut command).finish()
}

fn connect(fixture: &Fixture, program: &Path) -> Value {
    run_as(fixture, program, None, &["connect", "cursor", "--json"]).ok().json()
}

fn entry_program(fixture: &Fixture) -> PathBuf {
    CURSOR.servers(fixture)["mcp-on-demand"]["command"].as_str().unwrap().into()
}

fn start_host(fixture: &Fixture) -> Host {
    let proxy = RunningCommand::start(fixture.program(entry_program(fixture)).arg("mcp"));
    let host = Host::over(proxy, ERAS[0], json!({}));
    assert_eq!(host.handshake["result"]["serverInfo"]["name"], "mcp-on-demand");
    host
}

#[test]
fn a_host_still_starts_after_a_folder_that_does_not_last_is_removed() {
    for (place, is_followed) in [
        (IN_NPX_CACHE, false),
        (".cache/uv/archive/a1/bin/mcp-on-demand", false),
        ("tools/mcp-on-demand-1.0.0-linux/mcp-on-demand", true),
    ] {
        let fixture = Fixture::new();
        fixture.write(".cache/uv/archive/a1/pyvenv.cfg", "");
        let program = install(&fixture, place, "");
        let mut expected = json!({"path": fixture.path(COPY), "copyOf": program});
        if is_followed {
            expected["follows"] = json!(program);
        }
        assert_eq!(connect(&fixture, &program)["program"], expected);
        assert_eq!(entry_program(&fixture), fixture.path(COPY));

        fs::remove_dir_all(program.parent().unwrap()).unwrap();
        assert_eq!(start_host(&fixture).proxy.stderr_so_far(), "");
        assert_contains(fixture.run(&["doctor"]).ok().stdout, "ok host cursor");
    }
}

#[test]
fn a_lasting_link_on_the_path_is_used_unless_it_leads_into_node_modules() {
    for (place, expected) in [("pipx/venvs/x/bin/mcp-on-demand", "bin/mcp-on-demand"), (IN_NPX_CACHE, COPY)] {
        let fixture = Fixture::new();
        fixture.write("pipx/venvs/x/pyvenv.cfg", "");
        let link = fixture.path("bin/mcp-on-demand");
        fs::create_dir(fixture.path("bin")).unwrap();
        symlink(install(&fixture, place, ""), &link).unwrap();
        connect(&fixture, &link);
        assert_eq!(entry_program(&fixture), fixture.path(expected));
        assert_eq!(fixture.path(COPY).exists(), expected == COPY);
    }
}

#[test]
fn a_dry_run_and_a_printed_service_name_the_copy_and_make_none() {
    let fixture = Fixture::new();
    let program = install(&fixture, IN_NPX_CACHE, "");
    let copy = fixture.path(COPY).display().to_string();
    let preview = run_as(&fixture, &program, None, &["connect", "cursor", "--dry-run"]).ok().stdout;
    assert_contains(&preview, &format!("program: {copy}\n"));
    assert_contains(&preview, &format!("Put {} on the PATH", fixture.path(".mcp-on-demand/bin").display()));
    assert_contains(run_as(&fixture, &program, None, &["service", "install", "--print"]).ok().stdout, &copy);
    assert!(!fixture.path(COPY).exists());
}

#[test]
fn the_service_runs_the_copy() {
    let fixture = Fixture::new();
    let program = install(&fixture, IN_NPX_CACHE, "first");
    install_script(&fixture, &IN_NPX_CACHE.replace("mcp-on-demand", "systemctl"), "exit 0");
    run_as(&fixture, &program, None, &["service", "install"]).ok();
    let unit = fs::read_to_string(fixture.path(".config/systemd/user/mcp-on-demand.service")).unwrap();
    assert_contains(unit, fixture.path(COPY).to_str().unwrap());
    assert!(has_label(fixture.path(COPY), "first"));
}

#[test]
fn only_a_newer_release_replaces_the_copy_unasked_and_connect_goes_back() {
    let fixture = Fixture::new();
    let first = install(&fixture, IN_NPX_CACHE, "first");
    let other = install(&fixture, "other/node_modules/.bin/mcp-on-demand", "other");
    connect(&fixture, &first);
    let host = start_host(&fixture);
    for version in [None, Some("0.1.0"), Some("99.0.0-beta.1")] {
        run_as(&fixture, &other, version, &["status"]);
    }
    run_as(&fixture, &other, Some(NEWER), &["connect", "cursor", "--dry-run"]).ok();
    run_as(&fixture, Path::new(BINARY), Some(NEWER), &["status"]);
    assert!(has_label(fixture.path(COPY), "first"));

    assert_contains(run_as(&fixture, &other, Some(NEWER), &["shutdown"]).ok().stderr, "Updated ");
    assert!(has_label(fixture.path(COPY), "other"));
    // The host's process lost its file, and starts the new version's daemon.
    assert!(host.request("tools/list", json!({}))["result"]["tools"].is_array());
    assert!(has_label(format!("/proc/{}/exe", fixture.daemon_pid()), "other"));

    assert_contains(run_as(&fixture, &first, None, &["doctor"]).stdout, "whose version is 99.0.0");
    connect(&fixture, &first);
    assert!(has_label(fixture.path(COPY), "first"));
}

#[test]
fn a_host_gets_an_upgrade_of_the_installed_command_without_any_other_command() {
    const COMMAND: &str = ".nvm/v22.1.0/bin/mcp-on-demand";
    let fixture = Fixture::new();
    let first = install(&fixture, ".nvm/v22.1.0/lib/node_modules/first/mcp-on-demand", "first");
    let command = install_script(&fixture, COMMAND, &format!("exec '{}' \"$@\"", first.display()));
    assert_eq!(connect(&fixture, &command)["program"]["follows"], json!(command));
    let runs = |host: &Host, label| has_label(format!("/proc/{}/exe", host.proxy.pid()), label);

    install_script(&fixture, COMMAND, "echo half installed; exit 1");
    let host = start_host(&fixture);
    assert!(runs(&host, "first"));
    wait_until("the notice", || host.proxy.stderr_so_far().contains("Cannot update "));

    let second = install(&fixture, ".nvm/v22.1.0/lib/node_modules/second/mcp-on-demand", "second");
    let script = format!("echo ran >>~/runs; TEST_VERSION={NEWER} exec '{}' \"$@\"", second.display());
    install_script(&fixture, COMMAND, &script);
    for _ in 0..2 {
        assert!(runs(&start_host(&fixture), "second"));
    }
    assert_eq!(fs::read_to_string(fixture.path("runs")).unwrap(), "ran\n");
}

#[test]
fn no_host_is_changed_if_the_copy_cannot_be_made() {
    let fixture = Fixture::new();
    let program = install(&fixture, IN_NPX_CACHE, "");
    fixture.write(CURSOR.path, CURSOR.sample());
    fixture.write_state("bin", "not a folder");
    assert_contains(run_as(&fixture, &program, None, &["connect", "cursor"]).stderr, "Cannot keep a copy");
    assert_eq!(CURSOR.text(&fixture), CURSOR.sample());
}

#[test]
fn connect_repairs_a_damaged_copy() {
    let fixture = Fixture::new();
    let program = install(&fixture, IN_NPX_CACHE, "first");
    connect(&fixture, &program);
    fs::File::options().append(true).open(fixture.path(COPY)).unwrap().write_all(b"damage").unwrap();
    fixture.write_state("bin/copy.json", "{");
    assert_contains(fixture.run(&["doctor"]).stdout, "whose version is unknown");
    connect(&fixture, &program);
    assert!(has_label(fixture.path(COPY), "first"));
    assert_eq!(fs::metadata(fixture.path(COPY)).unwrap().permissions().mode() & 0o777, 0o700);
    assert_contains(fixture.run(&["doctor"]).ok().stdout, "ok host cursor");
}

#[test]
fn a_daemon_that_cannot_run_a_deleted_file_starts_helpers_from_its_own_copy() {
    let fixture = Fixture::plain().set("TEST_WITHOUT_PROC_SELF_EXE", 1);
    let program = install(&fixture, IN_NPX_CACHE, "");
    RunningCommand::start(fixture.program(&program).arg("start")).finish().ok();
    fs::remove_dir_all(fixture.path(".npm")).unwrap();
    fixture.run(&["call", "s", "echo"]).ok();
    let filtered =
        fixture.run(&["call", "demo", "echo", r#"{"message":"{\"a\":5}"}"#, "--jq", ".a + 1"]).ok();
    assert_eq!(filtered.stdout, "6\n");
    let copy = fixture.home.join("bin/daemon/mcp-on-demand");
    let runs_copy = |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|file| file == copy);
    assert!(fixture.processes().iter().any(runs_copy));
}
