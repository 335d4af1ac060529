//! Reads the settings and checks them as a start would, for `reload`, `doctor` and `manager --check`.

use std::path::PathBuf;

use super::{Home, Overrides, ServerStore, Settings, start_checks};
use crate::api::{Code, Error};

/// What a daemon's settings are made from, apart from its variables, which never change.
#[derive(Clone)]
pub struct SettingsSource {
    pub home: Home,
    pub flags: Overrides,
    /// The directory that the daemon was started in, where a relative path in a variable starts.
    pub launch_directory: PathBuf,
}

/// Settings that a daemon could start with.
pub struct CheckedSettings {
    pub settings: Settings,
    pub warnings: Vec<String>,
}

impl SettingsSource {
    /// Describes a daemon that this process would start with `flags`.
    pub fn of_this_process(home: &Home, flags: &Overrides) -> Self {
        let launch_directory = std::env::current_dir().unwrap_or_else(|_| home.path().to_owned());
        Self { home: home.clone(), flags: flags.clone(), launch_directory }
    }

    /// Reads files and the system's user database, and so may block.
    pub fn check_settings(&self) -> Result<CheckedSettings, Error> {
        // A file that cannot be looked up must not pass for a missing one, whose defaults lift every restriction.
        let path = self.home.settings();
        if let Err(cause) = path.try_exists() {
            return Err(Code::BadConfig.error(format!("Cannot read {}: {cause}.", path.display())));
        }
        let settings = Settings::load_in(&self.home, &self.flags, &self.launch_directory)?;
        start_checks::check(&self.home, &settings)?;
        Ok(CheckedSettings { warnings: settings.warnings(), settings })
    }

    /// Works like [`Self::check_settings`], and also fails if `mcp-configs.json` as a whole cannot be read.
    pub fn check_settings_and_servers(&self) -> Result<CheckedSettings, Error> {
        let checked = self.check_settings()?;
        let mut store = ServerStore::new(&self.home, &checked.settings);
        store.refresh(None);
        match &store.own.user_file.error {
            Some(error) => Err(error.clone()),
            None => Ok(checked),
        }
    }
}
