//! The path by which hosts and the service run this program.
//!
//! The path is written once and used for months, so it must outlast an upgrade and a cleared cache. `location`
//! decides whether the running binary has such a path. If it has none, `copy` keeps a copy in the state folder, and
//! brings later versions there.

mod copy;
mod location;

use std::path::PathBuf;

use serde::Serialize;

use crate::api::{Code, Error};
use crate::config::Home;
pub use copy::{copied_version, follow_installed_command, update_if_older};
pub use location::{PROGRAM_NAME, installed_command};

/// The binary that hosts and the service are to run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Program {
    pub path: String,
    /// The running binary, if `path` is a copy of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<PathBuf>,
    /// The installed command whose upgrades the copy takes over by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<PathBuf>,
}

impl Program {
    /// Chooses the path, and writes nothing.
    pub fn locate(home: &Home) -> Result<Self, Error> {
        let unknown = || {
            Code::FileError
                .error("The path of this program is unknown or not Unicode. Install it in another folder.")
        };
        let running = location::running_binary().ok_or_else(unknown)?;
        let copy = home.program_copy();
        let (path, copy_of, follows) = if location::is_same_file(&running, &copy) {
            (copy, None, None)
        } else if let Some(path) = location::lasting_path(&running) {
            (path, None, None)
        } else {
            let follows = copy::command_to_follow(home);
            (copy, Some(running), follows)
        };
        let path = path.into_os_string().into_string().map_err(|_| unknown())?;
        Ok(Self { path, copy_of, follows })
    }

    /// Makes the copy, if one is needed. The copy becomes this very binary, even if that is an older version.
    pub fn provide(&self, home: &Home) -> Result<(), Error> {
        if self.copy_of.is_none() {
            return Ok(());
        }
        home.create()?;
        copy::make(home, self.follows.as_deref()).map_err(|cause| {
            Code::FileError.error(format!(
                "Cannot keep a copy of this program at {}: {cause}. Fix that, or put the binary in a folder on \
                 your PATH, such as ~/.local/bin, and run it from there.",
                self.path
            ))
        })
    }

    /// Tells the user about the copy, if there is one, and how an upgrade reaches it.
    pub fn describe_copy(&self) -> Option<String> {
        let original = self.copy_of.as_ref()?.display();
        let upgrade = match &self.follows {
            Some(command) => format!("The copy updates itself after you upgrade {}.", command.display()),
            None => "To update the copy, run any command with a newer version.".to_owned(),
        };
        Some(format!(
            "program: {}\n  This is a copy of {original}, which an upgrade or a cleared cache may remove.\n  {upgrade}",
            self.path
        ))
    }
}
