//! The command `reload`.

use std::process::ExitCode;

use super::console::Console;
use super::manager;
use crate::api::{Action, Code, Error, Format};
use crate::client::{Client, Failure, shutdown};
use crate::config::{Home, Overrides, Settings};

pub fn run(console: &Console) -> Result<ExitCode, Error> {
    let client = &console.client;
    let format = console.format(Format::Text);
    let request = console.request(Action::Reload, format);
    let reply = if client.is_remote() {
        console.send(request)?
    } else {
        match client.send_if_running(request) {
            Ok(reply) => reply,
            Err(Failure::NotDelivered(_)) => return report_unreachable(console),
            Err(failure) => return Err(client.explain(&failure, true)),
        }
    };
    match &reply.response.error {
        // `show` would repeat a mistake in the settings as a notice.
        Some(error) => Err(error.clone()),
        None => console.show(&reply, format),
    }
}

/// Starting a daemon only to reload it would help nobody, so this checks the files in its place.
fn report_unreachable(console: &Console) -> Result<ExitCode, Error> {
    let Client { home, settings, .. } = &console.client;
    manager::check(home, &Overrides::default())?;
    match shutdown::daemon_process(home) {
        Some(daemon) => Err(not_listening(daemon.pid, home, settings)),
        None => console.say("The daemon is not running. The settings are valid, and apply when it starts."),
    }
}

fn not_listening(pid: u32, home: &Home, settings: &Settings) -> Error {
    Code::Unavailable.error(format!(
        "The daemon (pid {pid}) does not listen at {}. It is starting or stopping, \
         or the setting socket has changed, which needs a restart.",
        settings.socket_in(home).display()
    ))
}
