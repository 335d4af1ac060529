//! The command `status`.

use std::process::ExitCode;
use std::time::Duration;

use super::console::Console;
use super::output;
use crate::api::{Action, Code, Error, Format};
use crate::client::node::NodeDaemon;
use crate::client::{Client, Failure, shutdown};

/// This is shorter than `client_timeout`, because `status` is how a user finds out that the daemon hangs.
const INACTIVITY_TIMEOUT: Duration = Duration::from_secs(2);

pub fn run(console: &Console) -> Result<ExitCode, Error> {
    // Scripts search this text, so only a flag changes its format, and not the setting `output`.
    let format = console.format_flag.unwrap_or(Format::Text);
    let mut client = console.client.clone();
    if !client.is_remote() {
        client.inactivity_timeout = INACTIVITY_TIMEOUT;
    }
    let (state, advice) = match client.send_if_running(console.request(Action::Status, format)) {
        Ok(reply) => return console.show(&reply, format),
        Err(failure @ Failure::Sandboxed) => return Err(client.explain(&failure, false)),
        Err(failure) => diagnose(&client, &failure),
    };
    let report = format!("Status: {state}\n{advice}");
    match format {
        Format::Text => output::text(&report)?,
        Format::Json => output::json(&Code::Unavailable.error(report).reply())?,
    };
    Ok(ExitCode::FAILURE)
}

/// Returns the state of a daemon that gave no reply, and what to do about it.
fn diagnose(client: &Client, failure: &Failure) -> (&'static str, String) {
    if client.is_remote() {
        if client.is_draining(failure) {
            return (
                "STOPPING",
                "The daemon is finishing its calls, and then exits or is restarted.".to_owned(),
            );
        }
        return ("UNRESPONSIVE", client.explain(failure, false).message);
    }
    if let Some(daemon) = shutdown::daemon_process(&client.home) {
        let advice = "is hung or shutting down. End it with: mcp-on-demand shutdown --force";
        return ("UNRESPONSIVE", format!("Process {} {advice}", daemon.pid));
    }
    match NodeDaemon::recorded(&client.home) {
        Some(node) => ("NOT RUNNING", node.conflict_error().message),
        None => {
            ("NOT RUNNING", "The daemon starts with the first call, or with: mcp-on-demand start".to_owned())
        }
    }
}
