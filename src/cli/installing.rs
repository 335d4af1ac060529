//! What `install`, `update` and `rollback` share.

use std::process::ExitCode;

use serde_json::Value;

use super::console::Console;
use super::output;
use crate::api::{Action, Check, Code, Error, Request};
use crate::client::Client;
use crate::config::dialect;
use crate::config::edit::Editor;
use crate::config::package::{self, Package, Pin};
use crate::packages::{Installation, Installer, Isolation, LockFile, Locked};
use crate::platform::sandbox::HostGrant;
use crate::platform::variables;
use crate::process::{Confinement, LaunchContext, RunMarker, SandboxBase};
use crate::session::Trial;
use crate::util::text;

// The flags of `install` and `update` that become part of a version's record.
#[derive(clap::Args)]
pub struct BuildFlags {
    /// Run install scripts and source builds, now and at each update
    #[arg(long, requires = "name")]
    pub allow_scripts: bool,
    /// The version of Python for a package from PyPI
    #[arg(long, value_name = "VERSION", requires = "name", value_parser = parse_python)]
    pub python: Option<String>,
}

// The flags that say how npm and uv are confined.
#[derive(clap::Args)]
pub struct IsolationFlags {
    /// Run npm or uv without a sandbox; a new server then gets none either
    #[arg(long)]
    pub no_sandbox: bool,
    /// Let downloads come from this private address too, beside those of your registries
    #[arg(long, value_name = "ADDRESS")]
    download_from: Vec<HostGrant>,
}

impl IsolationFlags {
    /// Returns how the package of `entry` is installed.
    pub fn isolation(&self, client: &Client, entry: &Value) -> Isolation {
        // Where no sandbox exists, an entry without one records that the user has opted out before.
        let has_opted_out = self.no_sandbox || (!cfg!(target_os = "linux") && entry["sandbox"] == false);
        let sandbox =
            (!has_opted_out).then(|| sandbox_base(client).empty_spec(Default::default(), &variables::own()));
        Isolation { sandbox, download_hosts: self.download_from.clone() }
    }
}

pub fn sandbox_base(client: &Client) -> SandboxBase {
    let port = client.home.read_session().map(|session| session.port);
    SandboxBase::new(&client.home, &client.settings, port)
}

fn parse_python(text: &str) -> Result<String, &'static str> {
    if package::is_python_version(text) { Ok(text.to_owned()) } else { Err("write a version such as 3.12") }
}

/// Runs `work` to its end. Other commands do without a runtime, which takes time to start.
pub fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime
        .map_err(|cause| Code::Unavailable.error(format!("Cannot start a runtime: {cause}.")))?
        .block_on(work)
}

pub fn open_installer(client: &Client) -> Result<Installer<'_>, Error> {
    Installer::open(&client.home, &client.settings, report_progress)
}

/// Prepares to start a server from this command's directory, as the daemon would.
pub fn trial(client: &Client) -> Trial {
    let Client { home, settings, .. } = client;
    Trial {
        launch_context: LaunchContext::at(&std::env::current_dir().unwrap_or_else(|_| home.packages()), None),
        run_marker: RunMarker::new(home),
        confinement: Confinement::new(home, settings, home.read_session().map(|session| session.port)),
        max_message_size: settings.max_message_size,
    }
}

pub fn report_progress(step: &str) {
    output::prompt(&format!("{step}\n"));
}

/// Returns the entry of `name` as the config has it now.
pub fn read_entry(client: &Client, name: &str) -> Result<Value, Error> {
    let editor = Editor::preview(&client.home, &client.settings)?;
    editor.get(name).cloned().ok_or_else(|| {
        let known = text::suggest_or_list(name, editor.names());
        Code::UnknownServer.error(format!("Unknown MCP: {}. {known}", text::printable_name(name)))
    })
}

/// Returns the package that `entry` runs, and the version that `rollback` goes back to.
pub fn read_package(name: &str, entry: &Value) -> Result<(Package, Option<Pin>), Error> {
    let label = text::printable_name(name);
    let broken = |cause| Code::BadConfig.error(format!("Cannot use {label}: {cause}. Fix its entry."));
    match Package::read(entry).map_err(broken)? {
        Some(package) => Ok((package, Package::previous_pin(entry).map_err(broken)?)),
        None => Err(Code::BadRequest.error(format!(
            "{label} is not an installed package. If it runs npx or uvx, convert it with: mcp-on-demand install {}",
            text::shell_quote(name)
        ))),
    }
}

/// Checks that the installation has the program that the entry wants, and says what was left out of it.
pub fn check_installation(name: &str, package: &Package, installation: &Installation) -> Result<(), Error> {
    installation.command_line(package.bin.as_deref()).map_err(|cause| cannot_install(name, &cause))?;
    if !installation.skipped_scripts.is_empty() {
        let names: Vec<_> =
            installation.skipped_scripts.iter().map(|name| text::printable_name(name)).collect();
        output::notice(&format!(
            "The install scripts of {} were skipped. If the server needs them, run: \
             mcp-on-demand install {} --allow-scripts",
            text::truncate(&names.join(", "), 300),
            text::shell_quote(name)
        ));
    }
    Ok(())
}

pub fn cannot_install(name: &str, cause: &str) -> Error {
    Code::BadRequest.error(format!("Cannot install {}: {cause}.", text::printable_name(name)))
}

/// Makes a running daemon forget that `name` could not start while its files were missing. The entry has not
/// changed, so the daemon would go on waiting.
pub fn end_backoff(client: &Client, name: &str) {
    let request = Request::new(Action::Stop { server: name.to_owned() });
    let _ = client.send_if_running(Request { cwd: std::env::current_dir().ok(), ..request });
}

/// Names a version for a person, as in `npm:server 1.2.3`.
pub fn describe(locked: &Locked) -> String {
    format!("{}:{} {}", locked.package.registry, locked.package.name, text::printable_name(&locked.version))
}

/// Does `work` for each enabled entry that runs a package, and prints what it returns. One failure stops no other.
pub async fn for_each_installed(
    console: &Console,
    work: impl AsyncFn(&str) -> Result<String, Error>,
) -> Result<ExitCode, Error> {
    let editor = Editor::preview(&console.client.home, &console.client.settings)?;
    let is_wanted = |entry: &Value| Package::is_in(entry) && !dialect::is_disabled(entry);
    let names: Vec<_> = editor.names().filter(|name| editor.get(name).is_some_and(is_wanted)).collect();
    if names.is_empty() {
        return console.say("No entry runs a package. Add one with: mcp-on-demand install NAME npm:PACKAGE");
    }
    let mut reports = Vec::new();
    let mut failures = Vec::new();
    for name in names {
        match work(name).await {
            Ok(report) => reports.push(report),
            Err(error) => failures.push((text::printable_name(name), error)),
        }
    }
    let Some((_, first)) = failures.first() else { return console.say(&reports.join("\n")) };
    let mut lines: Vec<_> = failures.iter().map(|(name, error)| format!("{name}: {error}")).collect();
    lines.extend(reports);
    Err(first.code.error(lines.join("\n")))
}

/// Returns a warning for each entry whose pin the lock file does not back. `only` limits the check to one server.
pub fn check_lock_file(client: &Client, only: Option<&str>) -> Vec<Check> {
    let Ok(editor) = Editor::preview(&client.home, &client.settings) else { return Vec::new() };
    let lock_file = match LockFile::read(&client.home) {
        Ok(lock_file) => lock_file,
        Err(error) => return vec![Check::warn("lock file", error.message)],
    };
    let check = |name: &str| {
        let package = Package::read(editor.get(name).filter(|entry| Package::is_in(entry))?).ok()??;
        let cause = lock_file.get_for(&package.pin?, &package.source).err()?;
        let command = format!("mcp-on-demand update {}", text::shell_quote(name));
        Some(Check::warn(name, format!("{cause}. Undo that edit, or pin it anew with: {command}")))
    };
    editor.names().filter(|name| only.is_none_or(|only| only == *name)).filter_map(check).collect()
}
