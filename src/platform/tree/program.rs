//! Describes a program to run, and explains why it could not be started.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::platform::accounts::Account;
use crate::platform::{sandbox, variables};
use crate::util::text;

/// The environment variable whose value distinguishes one tree's processes from all others.
pub const RUN_MARKER_VARIABLE: &str = "MCP_ON_DEMAND_RUN";

#[derive(Default, Serialize, Deserialize)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    /// A shell command that follows `args`. Unlike them, it must reach the shell without any escaping.
    pub command_line: Option<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// The user to run as. `None` means the daemon's own user.
    pub user: Option<Account>,
    /// Whether the process runs without Linux capabilities, and cannot gain any.
    pub is_confined: bool,
    /// The sandbox to run in. The program does not start unless all of it can be enforced.
    pub sandbox: Option<sandbox::Spec>,
}

impl Program {
    /// Returns a program that runs `command_line` in the system's shell.
    pub fn shell(command_line: &str) -> Self {
        let (shell, args) =
            if cfg!(windows) { ("cmd.exe", &["/d", "/s", "/c"][..]) } else { ("/bin/sh", &["-c"][..]) };
        let args = args.iter().map(ToString::to_string).collect();
        Self {
            command: shell.to_owned(),
            args,
            command_line: Some(command_line.to_owned()),
            ..Self::default()
        }
    }

    /// Explains why starting the program failed with `cause`, and how to fix that.
    pub(super) fn explain_spawn_error(&self, cause: &io::Error) -> String {
        let command = text::printable_name(&self.command);
        if let Some(user) = self.user.as_ref().filter(|_| cause.kind() == io::ErrorKind::PermissionDenied) {
            let needs = "the daemon needs CAP_SETUID and CAP_SETGID, and this user needs access to the command and its directory";
            return format!("{command} as {}: {cause}; {needs}", text::printable_name(&user.name));
        }
        if self.cwd.try_exists().is_ok() && !self.cwd.is_dir() {
            return format!("its directory {} does not exist", self.cwd.display());
        }
        if cause.kind() != io::ErrorKind::NotFound {
            return format!("{command}: {cause}");
        }
        // The text after a space is probably arguments. They may contain a secret, so they are not shown.
        if let Some((first, _)) = command.split_once(' ').filter(|_| !PathBuf::from(&command).has_root()) {
            return format!("the command that begins \"{first} \" was not found; arguments belong in args");
        }
        if !self.command.contains(std::path::is_separator) {
            let path = variables::get(&self.env, "PATH").unwrap_or("unset");
            return format!(
                "{command} was not found on PATH ({path}); install it, or give its absolute path"
            );
        }
        match self.cwd.join(&self.command) {
            file if file.exists() => format!("the interpreter that {command} needs was not found"),
            file => format!("{} was not found", file.display()),
        }
    }
}
