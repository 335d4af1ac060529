//! Installs, calls, updates and rolls back published servers, from the registries that this machine is set up for.

use std::path::Path;

use crate::support::*;

/// Creates a fixture that has this machine's settings for registries, proxies and certificates.
fn with_own_registries() -> Fixture {
    let mut fixture = Fixture::new().with_uv();
    for (name, value) in std::env::vars() {
        let upper = name.to_uppercase();
        let is_for_downloads = upper.starts_with("NPM_CONFIG_") || upper.starts_with("UV_");
        if is_for_downloads || ["_PROXY", "CERT", "CA_BUNDLE"].iter().any(|part| upper.contains(part)) {
            fixture = fixture.set(name.leak(), value);
        }
    }
    for file in [".npmrc", ".netrc", ".config/uv/uv.toml"] {
        if let Ok(settings) = std::fs::read(std::env::home_dir().unwrap().join(file)) {
            fixture.write(file, settings);
        }
    }
    fixture
}

/// Runs a command that downloads, and returns its stdout. A registry may take longer than [`DEADLINE`], so only the
/// command's own time limits apply.
#[track_caller]
fn download(fixture: &Fixture, args: &[&str]) -> String {
    let output = fixture.command(args).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Returns the version in the pin of `s`, after checking that the server answers `call`.
#[track_caller]
fn working_version(fixture: &Fixture, call: &[&str], expected: &str) -> String {
    assert_contains(fixture.run(&[&["call", "s"], call].concat()).ok().stdout, expected);
    let config = fixture.config();
    let pin = config["s"]["pin"].as_str().unwrap();
    let in_pin = format!("/{pin}");
    let mut command_lines = os::all().into_iter().map(|pid| os::read_proc_file(pid, "cmdline"));
    let home = fixture.home.to_str().unwrap();
    assert!(command_lines.any(|line| line.contains(home) && line.contains(&in_pin)), "{pin} does not run");
    pin[1..].split('-').next().unwrap().to_owned()
}

/// Takes the installed server `s` from the first of `versions` to the second, and back with no network.
fn update_and_roll_back(fixture: &Fixture, [old, new]: [&str; 2], call: &[&str], expected: &str) {
    assert_eq!(working_version(fixture, call, expected), old);
    assert_contains(download(fixture, &["update", "s", "--to", new]), new);
    assert_eq!(working_version(fixture, call, expected), new);
    fixture.run(&["shutdown"]).ok();

    // The daemon that these commands start is in the same namespace, which has only loopback.
    let script = r#"ip link set lo up && "$0" rollback s && "$0" call s "$@" && "$0" shutdown"#;
    let mut offline = fixture.program("unshare");
    offline.arg("--net").args((!rustix::process::getuid().is_root()).then_some("--map-root-user"));
    offline.args(["sh", "-c", &format!("PATH=$PATH:/usr/sbin; {script}"), BINARY]).args(call);
    assert_contains(RunningCommand::start(&mut offline).finish().ok().stdout, expected);
    assert_eq!(working_version(fixture, call, expected), old);

    fixture.run(&["stop", "s"]).ok();
    fixture.run(&["remove", "s"]).ok();
    assert!(size_of(&fixture.home.join("packages")) < 10_000);
}

fn size_of(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| size_of(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().map_or(0, |metadata| metadata.len()),
    }
}

#[test]
#[ignore = "needs tests/real/run"]
fn a_server_from_npm_is_converted_updated_and_rolled_back_offline() {
    let versions = ["2026.7.10", "2026.8.31"];
    let fixture = with_own_registries();
    let note = fixture.write("notes/note.txt", "héllo");
    let package = format!("@modelcontextprotocol/server-filesystem@{}", versions[0]);
    fixture.configure(json!({"s": {"command": "npx", "args": ["-y", package, "~/notes"]}}));
    download(&fixture, &["install", "s"]);
    update_and_roll_back(
        &fixture,
        versions,
        &["read_text_file", &json!({"path": note}).to_string()],
        "héllo",
    );
}

#[test]
#[ignore = "needs tests/real/run"]
fn a_server_from_pypi_is_installed_updated_and_rolled_back_offline() {
    let versions = ["2026.10.10", "2026.10.19"];
    let fixture = with_own_registries();
    download(&fixture, &["install", "s", &format!("pypi:mcp-server-time=={}", versions[0])]);
    update_and_roll_back(&fixture, versions, &["get_current_time", "timezone=Asia/Tokyo"], "+09:00");
}
