//! The command `install`.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::console::Console;
use super::edit::{self, EntryFlags};
use super::installing::{self, IsolationFlags};
use super::{completions, output};
use crate::api::{Code, Error};
use crate::client::Client;
use crate::config::edit::Editor;
use crate::config::package::Source;
use crate::packages::{InstallOptions, LockFile, Switch};
use crate::util::text;

#[derive(clap::Args)]
pub struct Install {
    /// A name for the server; leave it out to install all that the config and its lock file name
    #[arg(add = completions::servers())]
    name: Option<String>,
    /// npm:PACKAGE[@VERSION] or pypi:PACKAGE[==VERSION]; leave it out if the server has an entry
    source: Option<String>,
    /// The server's arguments
    #[arg(last = true, requires = "source")]
    args: Vec<String>,
    /// The program to run, if the package has several
    #[arg(long, value_name = "PROGRAM", requires = "name")]
    bin: Option<String>,
    /// Run install scripts and source builds, now and at each update
    #[arg(long, requires = "name")]
    allow_scripts: bool,
    /// The version of Python for a package from PyPI
    #[arg(long, value_name = "VERSION", requires = "name", value_parser = installing::parse_python)]
    python: Option<String>,
    #[command(flatten)]
    isolation: IsolationFlags,
    #[command(flatten)]
    entry_flags: EntryFlags,
}

/// An entry that is to run a newly resolved package.
pub struct NewEntry<'a> {
    pub name: &'a str,
    /// The entry that is replaced, if there is one.
    pub earlier: Option<&'a Value>,
    /// The package and the version to install.
    pub wanted: &'a Source,
    /// The entry's other keys, before the command's flags are applied.
    pub entry: Value,
}

impl Install {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let client = &console.client;
        installing::block_on(async {
            let report = match (&self.name, &self.source) {
                (Some(name), Some(source)) => self.add(client, name, source).await?,
                (Some(name), None) => self.restore(client, name).await?,
                (None, _) if self.apply_flags(client, "", json!({}))? != json!({}) => {
                    return Err(Code::BadRequest.error("Name the server whose entry the flags are for."));
                }
                (None, _) => {
                    return installing::for_each_installed(console, async |name| {
                        self.restore(client, name).await
                    })
                    .await;
                }
            };
            console.say(&report)
        })
    }

    async fn add(&self, client: &Client, name: &str, source: &str) -> Result<String, Error> {
        let wanted: Source = source.parse().map_err(|cause: String| invalid(name, &cause))?;
        let editor = Editor::preview(&client.home, &client.settings)?;
        self.entry_flags.check_name_is_free(&editor, name)?;
        let entry = if self.args.is_empty() { json!({}) } else { json!({"args": self.args}) };
        self.install_new(client, NewEntry { name, earlier: editor.get(name), wanted: &wanted, entry }).await
    }

    /// Resolves and installs a package, and then writes its entry. Returns the report for the user.
    pub async fn install_new(&self, client: &Client, new: NewEntry<'_>) -> Result<String, Error> {
        let NewEntry { name, earlier, wanted, entry: other_keys } = new;
        let source = wanted.without_exact_version();
        let mut entry = json!({"package": source});
        for (key, value) in other_keys.as_object().into_iter().flatten() {
            entry[key] = value.clone();
        }
        let mut entry = self.apply_flags(client, name, entry)?;
        if entry["sandbox"].is_null() {
            entry["sandbox"] = (!self.isolation.no_sandbox).into();
        }
        let warnings = edit::check_entry(client, name, &entry).map_err(|cause| invalid(name, &cause))?;
        let (package, _) = installing::read_package(name, &entry)?;

        let installer = installing::open_installer(client)?;
        // A broken lock file is reported before anything is downloaded.
        LockFile::read(&client.home)?;
        let isolation = self.isolation.isolation(client, &entry);
        let locked = installer.resolve(wanted, &source, &self.options(), &isolation).await?;
        installing::check_installation(name, &package, &installer.install(&locked, &isolation).await?)?;
        installer.switch(&Switch { name, earlier, entry: &entry, locked: &locked })?;
        warnings.iter().for_each(|warning| output::notice(warning));
        let sandbox = match &entry["sandbox"] {
            Value::Bool(true) => "in a sandbox with none of your files and no network",
            Value::Bool(false) => "without a sandbox",
            _ => "in a sandbox",
        };
        Ok(format!(
            "Installed {} as {}, {sandbox}. Check it with: mcp-on-demand doctor {}",
            installing::describe(&locked),
            text::printable_name(name),
            text::shell_quote(name)
        ))
    }

    /// Installs the version that an existing entry is pinned to. An entry without a pin gets one.
    async fn restore(&self, client: &Client, name: &str) -> Result<String, Error> {
        let installer = installing::open_installer(client)?;
        let earlier = installing::read_entry(client, name)?;
        let entry = self.apply_flags(client, name, earlier.clone())?;
        let (package, _) = installing::read_package(name, &entry)?;
        edit::check_entry(client, name, &entry).map_err(|cause| invalid(name, &cause))?;
        let isolation = self.isolation.isolation(client, &entry);
        let (label, quoted) = (text::printable_name(name), text::shell_quote(name));
        let mut locked = match &package.pin {
            Some(_) if self.python.is_some() => {
                return Err(invalid(name, &format!("its pin fixes its Python; give --python to: update {quoted}")));
            }
            Some(pin) => LockFile::read(&client.home)?.get_for(pin, &package.source).map_err(|cause| {
                Code::BadConfig.error(format!(
                    "Cannot install {label}: {cause}. Undo that edit, or pin it anew with: mcp-on-demand update {quoted}"
                ))
            })?,
            None => installer.resolve(&package.source, &package.source, &self.options(), &isolation).await?,
        };
        locked.scripts |= self.allow_scripts;
        let is_recorded = entry == earlier && package.pin == Some(locked.pin());
        if is_recorded && installer.store().open(&locked.pin()).is_some() {
            return Ok(format!("{label} has {} already.", installing::describe(&locked)));
        }
        installing::check_installation(name, &package, &installer.install(&locked, &isolation).await?)?;
        if is_recorded {
            installing::end_backoff(client, name);
        } else {
            installer.switch(&Switch { name, earlier: Some(&earlier), entry: &entry, locked: &locked })?;
        }
        Ok(format!("Installed {} as {label}.", installing::describe(&locked)))
    }

    fn apply_flags(&self, client: &Client, name: &str, mut entry: Value) -> Result<Value, Error> {
        if !entry.is_object() {
            return Err(invalid(name, "its entry is not an object"));
        }
        if let Some(bin) = &self.bin {
            entry["bin"] = bin.as_str().into();
        }
        self.entry_flags.apply(&mut entry, client).map_err(|cause| invalid(name, &cause))?;
        Ok(entry)
    }

    fn options(&self) -> InstallOptions {
        InstallOptions { allows_scripts: self.allow_scripts, python: self.python.clone() }
    }
}

fn invalid(name: &str, cause: &str) -> Error {
    Code::BadRequest.error(format!("Cannot install {}: {cause}.", text::printable_name(name)))
}
