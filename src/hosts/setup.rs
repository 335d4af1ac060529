//! What this machine has: the user's folders, our binary, and the installed hosts.

use std::path::PathBuf;

use strum::VariantArray;

use super::profile;
use super::program::Program;
use crate::api::{Code, Error};
use crate::config::clients::Client;
use crate::config::{Home, Settings};
use crate::platform::paths;

/// The user's folders and settings, and the binary that hosts are to run.
pub struct Setup<'a> {
    pub(super) home: &'a Home,
    pub(super) settings: &'a Settings,
    pub(super) user_home: PathBuf,
    pub program: Program,
}

impl<'a> Setup<'a> {
    pub fn new(home: &'a Home, settings: &'a Settings) -> Result<Self, Error> {
        let user_home = std::env::home_dir().filter(|path| path.is_absolute()).ok_or_else(|| {
            Code::BadConfig
                .error("No home folder was found, so no host can be. Set HOME to an absolute path.")
        })?;
        let program = Program::locate(home)?;
        Ok(Self { home, settings, user_home, program })
    }

    /// Returns the hosts that have a config file or a config folder, or a program on the PATH.
    pub fn installed_hosts(&self) -> Vec<Client> {
        let is_installed = |host: &Client| {
            let has_config = host.user_files(&self.user_home).iter().any(|file| {
                file.exists()
                    || file.parent().is_some_and(|folder| folder != self.user_home && folder.is_dir())
            });
            has_config || profile::of(*host).program.is_some_and(|name| paths::find_on_path(name).is_some())
        };
        Client::VARIANTS.iter().copied().filter(is_installed).collect()
    }
}
