//! The command `manager`, which runs the daemon in the foreground or checks that one could start.

use std::process::ExitCode;

use super::output;
use crate::api::data::Message;
use crate::api::{Error, Format};
use crate::config::{Home, Overrides, SettingsSource};
use crate::daemon;

#[derive(clap::Args)]
pub struct Manager {
    #[command(flatten)]
    flags: Overrides,
    /// Only check the settings and the config, and start nothing
    #[arg(long)]
    check: bool,
}

impl Manager {
    pub fn run(self, format: Option<Format>) -> Result<ExitCode, Error> {
        if !self.check {
            return daemon::run_in_foreground(&self.flags).map(|()| ExitCode::SUCCESS);
        }
        check(&Home::locate()?, &self.flags)?;
        let message = "The settings are valid.";
        output::report(format.unwrap_or(Format::Text), &Message { message: message.to_owned() }, message)
    }
}

/// Makes the checks of a reload without a daemon, and prints their warnings.
pub fn check(home: &Home, flags: &Overrides) -> Result<(), Error> {
    for warning in SettingsSource::of_this_process(home, flags).check_settings_and_servers()?.warnings {
        output::notice(&warning);
    }
    Ok(())
}
