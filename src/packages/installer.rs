//! Resolves and installs packages, and switches entries to them. One command does so at a time.

use std::fs::{File, TryLockError};
use std::path::Path;

use serde_json::Value;

use super::lock_file::{LockFile, Locked, Tree};
use super::npm::{self, Npm};
use super::pypi::Uv;
use super::step::{Isolation, unusable, write_error};
use super::store::{Installation, Store};
use crate::api::{Code, Error};
use crate::config::edit::Editor;
use crate::config::package::{Registry, Source};
use crate::config::{Home, Settings, document};
use crate::util::text;

/// The user's choices that become part of a version's record.
#[derive(Clone, Default)]
pub struct InstallOptions {
    /// Whether install scripts and source builds may run.
    pub allows_scripts: bool,
    /// The version of Python to use, such as `3.12`.
    pub python: Option<String>,
    /// The packages to install beside the server's own. An update keeps those of [`Locked::with`].
    pub with: Vec<Source>,
}

/// An edit that makes an entry run a version.
pub struct Switch<'a> {
    pub name: &'a str,
    /// The entry as it was when the command began. The edit is refused if the entry has changed since.
    pub earlier: Option<&'a Value>,
    /// The entry as it is to be, but for its `package` and `pin`.
    pub entry: &'a Value,
    pub locked: &'a Locked,
}

/// Holds the install lock. Dropping the installer removes whatever no entry needs, including what it left unfinished.
pub struct Installer<'a> {
    home: &'a Home,
    settings: &'a Settings,
    store: Store,
    report_progress: fn(&str),
    _lock: File,
}

impl<'a> Installer<'a> {
    /// Waits for other commands that install, and removes what earlier ones left behind.
    pub fn open(home: &'a Home, settings: &'a Settings, report_progress: fn(&str)) -> Result<Self, Error> {
        if settings.shared || settings.run_as.is_some() {
            return Err(Code::Denied.error(
                "Packages cannot be installed where servers run as another user, who cannot read the state folder. \
                 Install the package where that user can, and give its program as the entry's command.",
            ));
        }
        home.create()?;
        let store = Store::new(home);
        let lock = store.install_lock().map_err(write_error)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            report_progress("Waiting for another installation to finish");
        }
        lock.lock().map_err(write_error)?;
        let _ = free_unpinned(home, settings, &store);
        Ok(Self { home, settings, store, report_progress, _lock: lock })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Asks the registry what `wanted` stands for now. The record is made for an entry that names `in_entry`.
    pub async fn resolve(
        &self,
        wanted: &Source,
        in_entry: &Source,
        options: &InstallOptions,
        isolation: &Isolation,
    ) -> Result<Locked, Error> {
        let folder = self.store.new_folder("work").map_err(write_error)?;
        let scratch = self.store.new_folder("work").map_err(write_error)?;
        let announce = || (self.report_progress)(&format!("Resolving {wanted}"));
        let (version, tree) = match wanted.registry {
            Registry::Npm => {
                let npm = Npm::find(scratch, isolation).await?;
                announce();
                npm.resolve(wanted, &options.with, &folder).await?
            }
            Registry::Pypi => {
                let python = options.python.as_deref();
                let uv = Uv::find(python, scratch, isolation).await?;
                announce();
                uv.resolve(wanted, &options.with, python, options.allows_scripts, &folder).await?
            }
        };
        let with = options.with.clone();
        Ok(Locked { package: in_entry.clone(), version, scripts: options.allows_scripts, with, tree })
    }

    /// Installs exactly what `locked` holds, beside all other versions, unless it is installed already.
    pub async fn install(&self, locked: &Locked, isolation: &Isolation) -> Result<Installation, Error> {
        let pin = locked.pin();
        if let Some((installation, _)) = self.store.open(&pin) {
            return Ok(installation);
        }
        let folder = self.store.new_folder(pin.as_str()).map_err(write_error)?;
        let installation = self.fill(&folder, locked, isolation).await?;
        if installation.programs.is_empty() {
            return Err(unusable(format!("{} has no program to run", locked.package)));
        }
        self.store.record(&pin, &installation).map_err(write_error)?;
        Ok(installation)
    }

    async fn fill(
        &self,
        folder: &Path,
        locked: &Locked,
        isolation: &Isolation,
    ) -> Result<Installation, Error> {
        let scratch = || self.store.new_folder("work").map_err(write_error);
        let report = self.report_progress;
        let announce = |count| report(&format!("Downloading {}", text::count(count, "package")));
        match &locked.tree {
            Tree::Npm(packages) => {
                let npm = Npm::find(scratch()?, isolation).await?;
                announce(packages.len());
                npm.download(locked, packages, folder).await?;
                let mut with_scripts = npm::with_scripts(packages, folder);
                if locked.scripts {
                    report("Running install scripts");
                    npm.run_scripts(folder, &scratch()?).await?;
                    with_scripts.clear();
                }
                let mut installation = npm.inspect(&locked.package, folder)?;
                installation.skipped_scripts = with_scripts;
                Ok(installation)
            }
            Tree::Pypi { python, requirements } => {
                let uv = Uv::find(Some(python), scratch()?, isolation).await?;
                announce(requirements.len());
                uv.download(requirements, locked.scripts, folder).await?;
                report("Compiling");
                uv.compile(folder, &scratch()?).await?;
                uv.inspect(&locked.package, folder)
            }
        }
    }

    /// Records the version in the lock file, and then points the entry to it.
    pub fn switch(&self, switch: &Switch) -> Result<(), Error> {
        let Switch { name, earlier, entry, locked } = *switch;
        let mut editor = Editor::open(self.home, self.settings)?;
        if editor.get(name) != earlier {
            return Err(Code::BadConfig.error(format!(
                "The entry of {} was edited meanwhile, so it was left as it is. Run the command again.",
                text::printable_name(name)
            )));
        }
        LockFile::read(self.home)?.add(locked)?;
        let mut entry = entry.clone();
        entry["package"] = locked.package.to_string().into();
        entry["pin"] = locked.pin().as_str().into();
        let keys = entry.as_object().into_iter().flatten();
        let only_gains_keys = |earlier: &&Value| {
            earlier.as_object().is_some_and(|it| it.keys().all(|key| entry.get(key).is_some()))
        };
        match earlier.filter(only_gains_keys) {
            // Setting single keys keeps the comments in the entry.
            Some(earlier) => {
                for (key, value) in keys.filter(|(key, value)| earlier.get(key) != Some(value)) {
                    editor.set_key(name, key, value);
                }
            }
            None => editor.rewrite(name, &entry),
        }
        editor.save()
    }
}

impl Drop for Installer<'_> {
    fn drop(&mut self) {
        if let Err(error) = free_unpinned(self.home, self.settings, &self.store) {
            (self.report_progress)(&error.message);
        }
    }
}

/// Frees the files and the records that no entry needs, and returns the pins that stay because they still run. If
/// another command is installing, this leaves the work to it.
pub fn free_unused(home: &Home, settings: &Settings) -> Result<Vec<String>, Error> {
    let store = Store::new(home);
    if !store.exists() && !home.package_lock().exists() {
        return Ok(Vec::new());
    }
    let lock = store.install_lock().map_err(write_error)?;
    if lock.try_lock().is_err() {
        return Ok(Vec::new());
    }
    free_unpinned(home, settings, &store)
}

/// A pin counts as needed if it stands anywhere in the config's text, so an entry that is disabled, commented out
/// or broken keeps its files.
fn free_unpinned(home: &Home, settings: &Settings, store: &Store) -> Result<Vec<String>, Error> {
    let failed = |cause: &dyn std::fmt::Display| {
        Code::FileError.error(format!("Unused files stay in {}: {cause}.", home.packages().display()))
    };
    let content =
        document::read(&home.servers(), settings.max_config_size).map_err(|cause| failed(&cause))?;
    let config = document::text(&content.unwrap_or_default()).map_err(|cause| failed(&cause))?;
    // An editor may be half way through saving the config, or it may not have been copied here yet.
    let is_needed = |pin: &str| config.trim().is_empty() || config.contains(pin);
    let in_use = store.free_all_but(is_needed).map_err(|cause| failed(&cause))?;
    if let Ok(mut lock_file) = LockFile::read(home) {
        // A record that cannot be removed now harms nothing.
        let _ = lock_file.retain(is_needed);
    }
    Ok(in_use)
}
