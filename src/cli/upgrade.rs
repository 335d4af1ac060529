//! Brings an upgrade to the copy of this program that hosts and the service run.

use std::io;

use super::output;
use crate::api;
use crate::config::Home;
use crate::hosts::program;
use crate::platform::own_process;

/// Replaces the copy if this binary is newer. A failure is reported, and need not stop the command.
pub fn update_copy() -> io::Result<()> {
    let Ok(home) = Home::locate() else { return Ok(()) };
    match program::update_if_older(&home) {
        Ok(None) => {}
        Ok(Some(earlier)) => output::notice(&format!(
            "Updated {} from version {earlier} to {}. Hosts run it from their next start.",
            home.program_copy().display(),
            api::version()
        )),
        Err(cause) => {
            report_failure(&home, &cause);
            return Err(cause);
        }
    }
    Ok(())
}

/// If this process is the copy and an upgrade was installed, goes on as the new version where the system can.
pub fn switch_to_installed_version() {
    let Ok(home) = Home::locate() else { return };
    let outcome = match program::follow_installed_command(&home) {
        Ok(true) => own_process::continue_as(&home.program_copy()),
        other => other.map(drop),
    };
    if let Err(cause) = outcome {
        report_failure(&home, &cause);
    }
}

fn report_failure(home: &Home, cause: &io::Error) {
    output::notice(&format!(
        "Cannot update {}, which hosts run: {cause}. Run `mcp-on-demand connect HOST` with the new version.",
        home.program_copy().display()
    ));
}
