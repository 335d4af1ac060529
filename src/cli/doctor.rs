//! The command `doctor`. It runs the checks that need no daemon, and then asks the daemon for the rest.

use std::process::ExitCode;

use serde::Deserialize;

use super::console::Console;
use super::{conversion, installing, output};
use crate::api::{self, Action, Check, Code, DaemonStatus, Error, Format};
use crate::client::{Client, Reply};
use crate::config::{Home, Overrides, Settings};
use crate::hosts::{self, Setup};
use crate::platform::files;
use crate::util::text;

/// The fields of the daemon's reply to `doctor`.
#[derive(Deserialize)]
struct Report {
    checks: Vec<Check>,
}

pub fn run(console: &Console, server: Option<String>) -> Result<ExitCode, Error> {
    let checks_hosts = server.is_none();
    let only = server.clone();
    let action = Action::Doctor { server };
    if console.client.is_remote() {
        return console.run(action, Format::Text);
    }
    let home = &console.client.home;
    // The permissions are checked first, because a starting daemon repairs the folder's mode.
    let mut checks = check_permissions(home);
    let settings = Settings::load(home, &Overrides::default());
    match &settings {
        Ok(settings) => checks.extend(settings.warnings().into_iter().map(|it| Check::warn("settings", it))),
        Err(error) => checks.push(Check::fail("settings", &error.message)),
    }
    let send = |action| console.send(console.request(action, Format::Json));
    match send(Action::Status).and_then(|reply| reply.data()) {
        Ok(status) => {
            checks.extend(check_daemon(&console.client, &status, settings.as_ref().ok()));
            let mut of_daemon = send(action)?.data::<Report>()?.checks;
            // The daemon checks the settings too, and mostly finds the same.
            of_daemon.retain(|new| {
                new.subject != "settings" || checks.iter().all(|old| old.message != new.message)
            });
            checks.extend(of_daemon);
        }
        // Broken settings also keep the daemon from starting, and are reported only once.
        Err(error) if checks.iter().any(|check| check.message == error.message) => {}
        Err(error) => checks.push(Check::fail("daemon", error.message)),
    }
    checks.extend(installing::check_lock_file(&console.client, only.as_deref()));
    let hint = conversion::suggest(&console.client, |name| only.as_deref().is_none_or(|only| only == name));
    checks.extend(hint.map(|hint| Check::ok("packages", hint)));
    if checks_hosts && let Ok(setup) = Setup::new(home, &console.client.settings) {
        checks.extend(hosts::connected_hosts(home).into_iter().flat_map(|host| hosts::check(&setup, host)));
    }
    print(&checks, console.format(Format::Text))
}

fn print(checks: &[Check], format: Format) -> Result<ExitCode, Error> {
    let report = Reply::decode(Check::report(checks, format).encode().into_string(), api::version())
        .map_err(|_| Code::ServerError.error("The report cannot be printed. This is a bug."))?;
    match &report.response.text {
        Some(text) => output::text(text)?,
        None => output::json(&report.json)?,
    };
    Ok(report.exit_status().into())
}

fn check_permissions(home: &Home) -> Vec<Check> {
    // A private folder protects the files in it, whatever their own modes.
    if !files::is_open_to_others(home.path()) {
        return Vec::new();
    }
    let paths = [home.path().to_owned(), home.servers(), home.settings(), home.token(), home.trust()];
    let mut checks = Vec::new();
    for path in paths.iter().filter(|path| files::is_open_to_others(path)) {
        let path = text::shell_quote(&path.to_string_lossy());
        checks.push(Check::fail(
            "permissions",
            format!("other users have access to {path}. Run: chmod go= {path}"),
        ));
    }
    checks
}

/// `settings` is `None` if they are broken, and the port that they ask for is then not known.
fn check_daemon(client: &Client, status: &DaemonStatus, settings: Option<&Settings>) -> Vec<Check> {
    let DaemonStatus { version, pid, url, port, .. } = status;
    let mut checks = vec![Check::ok("daemon", format!("version {version}, pid {pid}, {url}"))];
    if version != api::version() {
        checks.push(Check::warn(
            "daemon",
            format!("this command is version {}. {}", api::version(), client.how_to_switch()),
        ));
    }
    let expected = settings.map_or(0, Settings::preferred_port);
    if expected != 0 && expected != *port {
        checks.push(Check::warn(
            "port",
            format!(
                "the daemon is not on port {expected}, where scripts look for it. \
                 Free that port and run shutdown, or use {url}."
            ),
        ));
    }
    checks
}
