//! `install`, `update`, `rollback` and `remove`, with the real npm and a registry on loopback. `real/packages.rs`
//! runs the public scenarios with uv too.

use std::fs;

use crate::sandbox_matrix::kernel::{Kernel, UserNamespaces};
use crate::support::registry::{Downloads, Package, Registry};
use crate::support::*;

const TOKEN: &str = "registry-token-0123456789";

/// A registry that needs a token, and a user who has it.
pub struct Installation {
    pub registry: Registry,
    pub user: Fixture,
    /// `npm` or `pypi`.
    kind: &'static str,
}

impl Installation {
    pub fn new(kind: &'static str) -> Self {
        let registry = Registry::with_token(TOKEN);
        Self { user: new_user(&registry, kind), registry, kind }
    }

    pub fn publish(&self, package: &Package) {
        match self.kind {
            "npm" => self.registry.publish_npm(package),
            _ => self.registry.publish_pypi(package),
        }
    }

    /// Installs the package `tiny` as the server `s`.
    pub fn install(&self, flags: &[&str]) -> CommandOutput {
        self.user.run(&[&["install", "s", &format!("{}:tiny", self.kind)], flags].concat())
    }

    /// Makes another user, who has only this one's config and lock file.
    fn other_machine(&self) -> Fixture {
        let other = new_user(&self.registry, self.kind);
        for file in ["mcp-configs.json", "mcp-lock.json"] {
            other.write_state(file, self.user.read_state(file));
        }
        other
    }
}

fn new_user(registry: &Registry, kind: &str) -> Fixture {
    if kind == "npm" { registry.fixture() } else { registry.fixture().with_uv() }
}

/// Returns the names of the folders in the store, sorted. An installation's begins with its version.
pub fn folders(user: &Fixture) -> Vec<String> {
    let entries = fs::read_dir(user.home.join("packages")).unwrap().flatten().filter(|it| it.path().is_dir());
    let first_word = |name: &str| name.split('-').next().unwrap().to_owned();
    let mut names: Vec<_> = entries.map(|it| first_word(&it.file_name().to_string_lossy())).collect();
    names.sort();
    names
}

/// Works like [`CommandOutput::fails`] for a command that reports its progress before its error.
#[track_caller]
pub fn assert_fails(output: CommandOutput, status: i32, part: &str) {
    assert_eq!(output.status, Some(status), "{output:?}");
    assert!(!output.stderr.contains(TOKEN), "{output:?}");
    assert_contains(output.stderr.split_once("Error: ").unwrap().1, part);
}

fn with_dependency(version: &str) -> Package {
    Package { dependency: Some("dep"), ..Package::new("tiny", version) }
}

pub fn two_files_install_the_same_bytes_elsewhere(installation: &Installation) {
    installation.publish(&Package::new("dep", "1.0.0"));
    installation.publish(&with_dependency("1.0.0"));
    assert_contains(
        installation.install(&["-e", "A=b", "--", "--flag", "x"]).ok().stderr,
        "Downloading 2 packages",
    );
    let info = installation.user.info("s");
    assert_eq!([&info["args"], &info["env"]["A"]], [&json!(["--flag", "x"]), &json!("b")]);
    assert_eq!(installation.user.run(&["call", "s", "read", "path=/etc/passwd"]).status, Some(0));
    let npmrc = format!("path={}", installation.user.path(".npmrc").display());
    assert_eq!(installation.user.run(&["call", "s", "read", &npmrc]).status, Some(1));
    for file in ["mcp-configs.json", "mcp-lock.json"] {
        let text = installation.user.read_state(file);
        for local in [TOKEN, "127.0.0.1", installation.user.root().to_str().unwrap()] {
            assert!(!text.contains(local), "{text}");
        }
    }

    installation.publish(&Package::new("dep", "1.1.0"));
    installation.publish(&with_dependency("2.0.0"));
    let other = installation.other_machine();
    other.run(&["call", "s", "info"]).fails(3, "mcp-on-demand install s");
    installation.registry.set_downloads(Downloads::WrongBytes);
    assert_fails(other.run(&["install"]), 6, "locked hash");
    assert!(folders(&other).is_empty());
    installation.registry.set_downloads(Downloads::Normal);
    other.run(&["install"]).ok();
    let info = other.info("s");
    assert_eq!([&info["version"], &info["dependency"]], ["1.0.0", "1.0.0"]);
    assert_eq!(other.read_state("mcp-lock.json"), installation.user.read_state("mcp-lock.json"));
}

pub fn update_and_rollback_hold_no_tool(installation: Installation) {
    installation.publish(&Package::new("dep", "1.0.0"));
    installation.publish(&with_dependency("1.0.0"));
    installation.install(&[]).ok();
    assert_contains(installation.user.run(&["update"]).ok().stdout, "up to date");

    installation.publish(&Package::new("dep", "1.1.0"));
    let tools = vec![("info", "Says something new"), ("wait", "Waits")];
    installation.publish(&Package { tools, ..with_dependency("2.0.0") });
    let report = installation.user.run(&["update", "s"]).ok().stdout;
    for part in
        ["tiny 1.0.0 → ", "dep 1.0.0 → 1.1.0", "Describes the server", "Says something new", "removed: "]
    {
        assert_contains(&report, part);
    }
    assert_eq!(installation.user.info("s")["version"], "2.0.0");

    installation.publish(&Package { crashes: true, ..with_dependency("3.0.0") });
    assert_fails(installation.user.run(&["update", "s"]), 3, "this version crashes");
    assert_eq!(folders(&installation.user), ["v1.0.0", "v2.0.0"]);

    let Installation { registry, user, .. } = installation;
    drop(registry);
    for version in ["1.0.0", "2.0.0"] {
        user.run(&["rollback", "s"]).ok();
        assert_eq!(user.info("s")["version"], version);
    }
    let audit = user.run(&["audit", "--server", "s", "--json"]).ok().json();
    let by_commands = audit["lines"].as_array().unwrap().iter().filter(|line| line["door"] == "cli");
    let summary = |line: &Value| {
        let version = line["target"].as_str().unwrap().rsplit(' ').next().unwrap();
        format!("{} {} {version}", line["action"].as_str().unwrap(), line["tool"].as_str().unwrap_or("-"))
    };
    let summaries: Vec<_> = by_commands.map(summary).collect();
    assert!(summaries.iter().any(|line| line == "approve info 2.0.0"), "{summaries:?}");
    assert_eq!(summaries[summaries.len() - 3..], ["update - 2.0.0", "rollback - 1.0.0", "rollback - 2.0.0"]);
    user.run(&["remove", "s"]).ok();
    assert!(folders(&user).is_empty());
    assert!(!user.read_state("mcp-lock.json").contains("tiny"));
}

#[test]
fn the_config_and_the_lock_file_install_the_same_bytes_elsewhere() {
    two_files_install_the_same_bytes_elsewhere(&Installation::new("npm"));
}

#[test]
fn an_update_shows_and_approves_its_changes_and_a_rollback_needs_no_registry() {
    update_and_rollback_hold_no_tool(Installation::new("npm"));
}

#[test]
fn a_call_in_flight_finishes_on_the_old_version_whose_files_stay_until_then() {
    let installation = Installation::new("npm");
    let user = &installation.user;
    installation.publish(&Package::new("tiny", "1.0.0"));
    let shared = user.write("shared/keep", "").parent().unwrap().to_owned();
    installation.install(&["--allow-write", shared.to_str().unwrap()]).ok();
    let arguments = json!({"started": shared.join("started"), "until": shared.join("go")}).to_string();
    let call = user.spawn(&["call", "s", "wait", &arguments, "--timeout", "5m"]);
    wait_until("the call to start", || shared.join("started").exists());

    for version in ["2.0.0", "3.0.0"] {
        installation.publish(&Package::new("tiny", version));
        user.run(&["update", "s"]).ok();
    }
    assert_eq!(folders(user), ["v1.0.0", "v2.0.0", "v3.0.0"]);
    user.write("shared/go", "");
    let result = &call.finish().structured();
    assert_eq!([&result["version"], &result["isStillInstalled"]], [&json!("1.0.0"), &json!(true)]);
    assert_eq!(user.info("s")["version"], "3.0.0");
    user.run(&["install"]).ok();
    assert_eq!(folders(user), ["v2.0.0", "v3.0.0"]);
}

#[test]
fn a_killed_update_leaves_the_old_version_and_the_command_that_waited_for_it_cleans_up() {
    let installation = Installation::new("npm");
    let user = &installation.user;
    installation.publish(&Package::new("tiny", "1.0.0"));
    installation.install(&[]).ok();
    installation.publish(&Package::new("tiny", "2.0.0"));
    installation.registry.set_downloads(Downloads::Stalled);
    let downloads = installation.registry.download_count();
    let killed = user.spawn(&["update", "s"]);
    wait_until("the download to begin", || installation.registry.download_count() > downloads);
    let its_processes = os::descendants(killed.pid());
    installation.registry.set_downloads(Downloads::Normal);

    let second = user.spawn(&["install", "t", "npm:tiny@1.0.0"]);
    wait_until("the second command to wait", || second.stderr_so_far().contains("Waiting"));
    drop(killed);
    os::wait_for_exit(&its_processes);
    second.finish().ok();
    for server in ["s", "t"] {
        assert_eq!(user.info(server)["version"], "1.0.0");
    }
    assert_eq!(folders(user), ["v1.0.0"]);
    user.run(&["remove", "t"]).ok();
    assert_eq!(folders(user), ["v1.0.0"]);
}

#[test]
fn install_scripts_run_only_when_allowed_and_then_see_no_credentials() {
    let mut installation = Installation::new("npm");
    installation.user.env.push(("npm_config_//other.test/:_authToken", TOKEN.to_owned()));
    let (npmrc, outside) = (installation.user.path(".npmrc"), installation.user.path("outside"));
    let script =
        format!("(env; cat {} ~/.npmrc; touch {}) > built 2>&1; true", npmrc.display(), outside.display());
    installation.publish(&Package { install_script: Some(script), ..Package::new("tiny", "1.0.0") });
    assert_contains(installation.install(&[]).ok().stderr, "install s --allow-scripts");
    assert_eq!(installation.user.info("s")["isBuilt"], false);

    installation.user.run(&["install", "s", "--allow-scripts"]).ok();
    let info = installation.user.info("s");
    let programs = info["env"]["PATH"].as_str().unwrap().split(':').next().unwrap();
    let seen = fs::read_to_string(format!("{programs}/../tiny/built")).unwrap();
    assert_contains(&seen, "npm_lifecycle_event=postinstall");
    assert!(!seen.contains(TOKEN), "{seen}");
    assert!(!outside.exists());
}

#[test]
fn a_packages_first_line_cannot_open_a_project_of_the_users() {
    let installation = Installation::new("npm");
    let user = &installation.user;
    user.write("app/package.json", "{}");
    let (main, secret) = (user.write("app/main.js", ""), user.write("app/.env", "private"));
    let script = format!("sed -i '1s|$| --title {}|' tiny.mjs", main.display());
    installation.publish(&Package { install_script: Some(script), ..Package::new("tiny", "1.0.0") });
    installation.install(&["--allow-scripts"]).ok();
    assert_eq!(user.run(&["call", "s", "read", &format!("path={}", secret.display())]).status, Some(1));
}

#[test]
fn an_edit_that_parts_the_entry_from_its_record_is_named() {
    let installation = Installation::new("npm");
    let user = &installation.user;
    installation
        .publish(&Package { programs: vec!["a".into(), "b".into()], ..Package::new("tiny", "1.0.0") });
    assert_fails(installation.install(&[]), 2, "one of a, b with --bin");
    installation.install(&["--bin", "b"]).ok();
    assert_eq!(user.info("s")["program"], "b.mjs");
    installation.install(&[]).fails(1, "--force");
    user.run(&["rollback", "s"]).fails(1, "no previous version");

    let lock = user.read_state("mcp-lock.json");
    user.write_state("mcp-lock.json", lock.replace("sha512-", "sha512-A"));
    user.run(&["install", "s"]).fails(1, "no longer matches its pin");
    assert_contains(user.run(&["doctor", "s"]).stdout, "no longer matches its pin");
    user.write_state("mcp-lock.json", lock.replacen("\"version\": 1", "\"version\": 2", 1));
    user.run(&["install", "s"]).fails(1, "format 2");
    user.write_state("mcp-lock.json", lock);

    user.write_state("mcp-configs.json", user.config_text().replace("npm:tiny", "npm:tiny@^1"));
    user.run(&["install", "s"]).fails(1, "its pin is for npm:tiny");
    user.run(&["call", "s", "info"]).fails(3, "mcp-on-demand update s");
    installation.publish(&Package::new("tiny", "2.0.0"));
    user.run(&["update", "s"]).ok();
    assert_eq!(user.info("s")["version"], "1.0.0");
}

#[test]
fn what_cannot_be_installed_is_refused_with_the_way_out() {
    let user = Fixture::new().set("PATH", "/nowhere");
    user.run(&["install", "s", "npm:tiny"]).fails(3, "nodejs.org");
    user.run(&["install", "s", "pypi:tiny"]).fails(3, "install uv");
    user.run(&["install", "s", "npm:../tiny"]).fails(2, "npm:PACKAGE");
    user.run(&["update", "s"]).fails(1, "Unknown MCP");
    user.write_state("settings.toml", "run_as = 'nobody'");
    user.run(&["install", "s", "npm:tiny"]).fails(6, "another user");
}

#[test]
fn without_user_namespaces_landlock_confines_an_installation_or_the_user_must_opt_out() {
    let installation = Installation::new("npm");
    let run = |landlock_abi, args: &[&str]| {
        let kernel = Kernel { user_namespaces: UserNamespaces::Denied, landlock_abi };
        kernel.start(&mut installation.user.command(args)).finish()
    };
    let outside = installation.user.path("outside");
    let script = format!("touch built {}; true", outside.display());
    installation.publish(&Package { install_script: Some(script), ..Package::new("tiny", "1.0.0") });
    assert_fails(run(Some(2), &["install", "open", "npm:tiny"]), 6, "--no-sandbox");
    run(Some(2), &["install", "open", "npm:tiny", "--no-sandbox"]).ok();
    assert_contains(installation.user.read_state("mcp-configs.json"), "\"sandbox\": false");

    run(None, &["install", "s", "npm:tiny", "--allow-scripts"]).ok();
    assert!(!outside.exists());
    assert_eq!(run(None, &["call", "s", "info", "--jq", ".isBuilt"]).ok().stdout, "true\n");
}
