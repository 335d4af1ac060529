//! The command `install`.

use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};
use url::Url;

use super::add::{self, EntryFlags};
use super::console::Console;
use super::conversion::{self, Converted};
use super::installing::{self, BuildFlags, IsolationFlags, cannot_install};
use super::{completions, output, remove, server_json};
use crate::api::{Code, Error};
use crate::client::Client;
use crate::config::edit::Editor;
use crate::config::launcher::Invocation;
use crate::config::package::Source;
use crate::packages::server_json::Given;
use crate::packages::{InstallOptions, LockFile, Locked, Switch, TypedSecrets};
use crate::util::text;

#[derive(clap::Args)]
pub struct Install {
    /// A name for the server; leave it out to install all that the config and its lock file name
    #[arg(add = completions::servers())]
    name: Option<String>,
    /// npm:PACKAGE[@VERSION], pypi:PACKAGE[==VERSION] or a server.json; leave it out to convert an npx or uvx entry
    source: Option<String>,
    /// The server's arguments
    #[arg(last = true, requires = "source")]
    args: Vec<String>,
    /// The program to run, if the package has several
    #[arg(long, value_name = "PROGRAM", requires = "name")]
    bin: Option<String>,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    isolation: IsolationFlags,
    #[command(flatten)]
    entry_flags: EntryFlags,
}

/// An entry that is to run a newly resolved package.
struct NewEntry<'a> {
    name: &'a str,
    /// The entry that is replaced, if there is one.
    earlier: Option<&'a Value>,
    /// The package and the version to install.
    wanted: &'a Source,
    options: InstallOptions,
    /// The entry's other keys, with the command's flags applied.
    entry: Value,
    /// Whether the entry is written only if its server starts.
    must_start: bool,
}

impl Install {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let client = &console.client;
        installing::block_on(async {
            let report = match (&self.name, &self.source) {
                (Some(name), Some(source)) if server_json::is_file(source) => {
                    self.add_from_file(console, name, Path::new(source)).await?
                }
                (Some(name), Some(source)) => self.add(client, name, source).await?,
                (Some(name), None) => match installing::read_entry(client, name)? {
                    entry if entry["command"].is_string() => self.convert(console, name, &entry).await?,
                    _ => self.restore(client, name).await?,
                },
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
        let wanted: Source = source.parse().map_err(|cause: String| cannot_install(name, &cause))?;
        let editor = Editor::preview(&client.home, &client.settings)?;
        self.entry_flags.check_name_is_free(&editor, name)?;
        let entry = if self.args.is_empty() { json!({}) } else { json!({"args": self.args}) };
        let entry = self.apply_flags(client, name, entry)?;
        let options = self.options();
        let new =
            NewEntry { name, earlier: editor.get(name), wanted: &wanted, options, entry, must_start: false };
        let (locked, entry) = self.install_new(client, new).await?;
        Ok(describe_new(name, &locked, &entry))
    }

    /// Installs the package that a `server.json` names, or adds its remote server.
    async fn add_from_file(&self, console: &Console, name: &str, path: &Path) -> Result<String, Error> {
        let client = &console.client;
        let editor = Editor::preview(&client.home, &client.settings)?;
        self.entry_flags.check_name_is_free(&editor, name)?;
        let mut secrets = TypedSecrets::new(&client.home, name);
        let given = Given::new(self.apply_flags(client, name, json!({}))?, &self.args);
        let plan = server_json::read(client, path, &given, &mut secrets)?;
        let entry = plan.entry;
        let report = match &plan.package {
            Some(invocation) => {
                let (wanted, options) = (&invocation.source, self.options_for(invocation));
                let new =
                    NewEntry { name, earlier: editor.get(name), wanted, options, entry, must_start: false };
                let (locked, entry) = self.install_new(client, new).await?;
                describe_new(name, &locked, &entry)
            }
            None => self.add_remote(client, name, &entry)?,
        };
        secrets.keep();
        remove::remove_unused_secrets(client, name);
        plan.notices.iter().for_each(|notice| output::notice(notice));
        Ok(report)
    }

    fn add_remote(&self, client: &Client, name: &str, entry: &Value) -> Result<String, Error> {
        let warnings = add::check_entry(client, name, entry).map_err(|cause| cannot_install(name, &cause))?;
        let mut editor = Editor::open(&client.home, &client.settings)?;
        self.entry_flags.check_name_is_free(&editor, name)?;
        editor.set(name, entry);
        editor.save()?;
        warnings.iter().for_each(|warning| output::notice(warning));
        let url = entry["url"].as_str().and_then(|url| Url::parse(url).ok());
        let host = url.as_ref().and_then(Url::host_str).map(|host| format!(" at {host}")).unwrap_or_default();
        Ok(format!(
            "Added {} as a remote server{host}, since the file has no package to install. \
             Check it with: mcp-on-demand doctor {}",
            text::printable_name(name),
            text::shell_quote(name)
        ))
    }

    /// Replaces the `npx` or `uvx` of an entry with the installed package.
    async fn convert(&self, console: &Console, name: &str, earlier: &Value) -> Result<String, Error> {
        let client = &console.client;
        let label = text::printable_name(name);
        let converted = Converted::of(client, earlier).map_err(|cause| {
            Code::BadRequest.error(format!(
                "Cannot convert {label}: {cause}. Its entry is unchanged. To replace it with a package, run: \
                 mcp-on-demand install {} --force npm:PACKAGE|pypi:PACKAGE -- ARGS",
                text::shell_quote(name)
            ))
        })?;
        let mut entry = self.apply_flags(client, name, converted.entry.clone())?;
        if !self.isolation.no_sandbox {
            converted.add_default_sandbox(&mut entry);
        }
        let (wanted, options) = (&converted.invocation.source, self.options_for(&converted.invocation));
        let new = NewEntry { name, earlier: Some(earlier), wanted, options, entry, must_start: true };
        let (locked, entry) = self.install_new(client, new).await?;
        console.reload_daemon();
        let access = converted.describe_access(name, &entry);
        Ok(format!("Converted {label} to {}. {access}", installing::describe(&locked)))
    }

    /// Resolves and installs a package, and then writes its entry. Returns the version and the entry.
    async fn install_new(&self, client: &Client, new: NewEntry<'_>) -> Result<(Locked, Value), Error> {
        let NewEntry { name, earlier, wanted, options, entry: other_keys, must_start } = new;
        let source = wanted.without_exact_version();
        let mut entry = json!({"package": source});
        for (key, value) in other_keys.as_object().into_iter().flatten() {
            entry[key] = value.clone();
        }
        if entry["sandbox"].is_null() {
            entry["sandbox"] = (!self.isolation.no_sandbox).into();
        }
        let warnings =
            add::check_entry(client, name, &entry).map_err(|cause| cannot_install(name, &cause))?;
        let (package, _) = installing::read_package(name, &entry)?;

        let installer = installing::open_installer(client)?;
        // A broken lock file is reported before anything is downloaded.
        LockFile::read(&client.home)?;
        let isolation = self.isolation.isolation(client, &entry);
        let locked = installer.resolve(wanted, &source, &options, &isolation).await?;
        installing::check_installation(name, &package, &installer.install(&locked, &isolation).await?)?;
        let held = if must_start {
            conversion::check_that_it_starts(client, name, &entry, &locked).await?
        } else {
            None
        };
        installer.switch(&Switch { name, earlier, entry: &entry, locked: &locked })?;
        if let Some(held) = &held {
            output::notice(held);
        }
        warnings.iter().for_each(|warning| output::notice(warning));
        Ok((locked, entry))
    }

    /// Installs the version that an existing entry is pinned to. An entry without a pin gets one.
    async fn restore(&self, client: &Client, name: &str) -> Result<String, Error> {
        let installer = installing::open_installer(client)?;
        let earlier = installing::read_entry(client, name)?;
        let entry = self.apply_flags(client, name, earlier.clone())?;
        let (package, _) = installing::read_package(name, &entry)?;
        add::check_entry(client, name, &entry).map_err(|cause| cannot_install(name, &cause))?;
        let isolation = self.isolation.isolation(client, &entry);
        let (label, quoted) = (text::printable_name(name), text::shell_quote(name));
        let mut locked = match &package.pin {
            Some(_) if self.build.python.is_some() => {
                return Err(cannot_install(name, &format!("its pin fixes its Python; give --python to: update {quoted}")));
            }
            Some(pin) => LockFile::read(&client.home)?.get_for(pin, &package.source).map_err(|cause| {
                Code::BadConfig.error(format!(
                    "Cannot install {label}: {cause}. Undo that edit, or pin it anew with: mcp-on-demand update {quoted}"
                ))
            })?,
            None => installer.resolve(&package.source, &package.source, &self.options(), &isolation).await?,
        };
        locked.scripts |= self.build.allow_scripts;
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
            return Err(cannot_install(name, "its entry is not an object"));
        }
        if let Some(bin) = &self.bin {
            entry["bin"] = bin.as_str().into();
        }
        self.entry_flags.apply(&mut entry, client).map_err(|cause| cannot_install(name, &cause))?;
        Ok(entry)
    }

    fn options(&self) -> InstallOptions {
        InstallOptions {
            allows_scripts: self.build.allow_scripts,
            python: self.build.python.clone(),
            with: Vec::new(),
        }
    }

    /// Returns the options for what a launcher was asked to run. The flags take precedence.
    fn options_for(&self, invocation: &Invocation) -> InstallOptions {
        let python = self.build.python.clone().or(invocation.python.clone());
        InstallOptions { python, with: invocation.with.clone(), ..self.options() }
    }
}

fn describe_new(name: &str, locked: &Locked, entry: &Value) -> String {
    let sandbox = match &entry["sandbox"] {
        Value::Bool(true) => "in a sandbox with none of your files and no network",
        Value::Bool(false) => "without a sandbox",
        _ => "in a sandbox",
    };
    format!(
        "Installed {} as {}, {sandbox}. Check it with: mcp-on-demand doctor {}",
        installing::describe(locked),
        text::printable_name(name),
        text::shell_quote(name)
    )
}
