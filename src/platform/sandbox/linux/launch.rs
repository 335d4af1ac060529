//! What the server's process is given in order to enter its sandbox.

use std::path::Path;
use std::process::Command;

use crate::platform::accounts::Account;
use crate::platform::sandbox::spec::Spec;

pub struct Launch<'a> {
    pub spec: &'a Spec,
    /// The server's command, with its whole environment and its stdio.
    pub command: Command,
    /// The directory to start in, if the sandbox shows anything of it.
    pub directory: &'a Path,
    /// The user to run as. `None` means the shim's own user.
    pub user: Option<&'a Account>,
}

impl Launch<'_> {
    pub fn variable(&self, name: &str) -> Option<&std::ffi::OsStr> {
        self.command.get_envs().find(|(key, _)| *key == name)?.1
    }
}
