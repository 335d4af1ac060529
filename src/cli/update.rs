//! The commands `update` and `rollback`.

use std::process::ExitCode;
use std::sync::Arc;

use serde_json::Value;

use super::console::Console;
use super::installing::{self, BuildFlags, IsolationFlags};
use super::{completions, output};
use crate::api::{CallerKind, Code, Error, Principal};
use crate::catalog::pins::{Definitions, PinFile, Record, Subject, diff};
use crate::client::Client;
use crate::config::package::{Package, Pin};
use crate::config::{Server, ServerStore, Target, Tenant, project_root, servers};
use crate::packages::{InstallOptions, Installer, LockFile, Locked, Switch};
use crate::session::TrialFailure;
use crate::telemetry::audit::{self, Entry};
use crate::util::text;

/// How many changed dependencies an update names. It counts the others.
const MAX_NAMED_DEPENDENCIES: usize = 12;

#[derive(clap::Args)]
pub struct Update {
    /// The server's name; leave it out to update every installed server
    #[arg(add = completions::servers())]
    name: Option<String>,
    /// The version to go to, in place of the newest that the entry allows
    #[arg(long, value_name = "VERSION", requires = "name")]
    to: Option<String>,
    /// Show what would change, and do not switch
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    isolation: IsolationFlags,
}

#[derive(clap::Args)]
pub struct Rollback {
    /// The server's name
    #[arg(add = completions::servers())]
    name: String,
    #[command(flatten)]
    isolation: IsolationFlags,
}

/// An installed server as the config has it now.
struct Current<'a> {
    client: &'a Client,
    name: &'a str,
    entry: Value,
    package: Package,
    previous_pin: Option<Pin>,
    /// The record of the version that runs, unless the lock file has lost it.
    locked: Option<Locked>,
    definitions: PinFile,
}

impl Update {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        installing::block_on(async {
            match &self.name {
                Some(name) => console.say(&self.update(console, name).await?),
                None => {
                    installing::for_each_installed(console, async |name| self.update(console, name).await)
                        .await
                }
            }
        })
    }

    async fn update(&self, console: &Console, name: &str) -> Result<String, Error> {
        let installer = installing::open_installer(&console.client)?;
        let current = Current::read(&console.client, name)?;
        let server = current.server()?;
        let (label, source) = (text::printable_name(name), &current.package.source);
        let wanted = match &self.to {
            Some(version) => {
                source.at(version).map_err(|cause| Code::BadRequest.error(format!("--to: {cause}.")))?
            }
            None => source.clone(),
        };
        let isolation = self.isolation.isolation(&console.client, &current.entry);
        let new = installer.resolve(&wanted, source, &self.options(&current), &isolation).await?;
        let was_installed = installer.store().open(&new.pin()).is_some();
        let installation = installer.install(&new, &isolation).await?;
        if current.locked.as_ref() == Some(&new) {
            if !was_installed {
                installing::end_backoff(&console.client, name);
            }
            let bound =
                source.versions.as_ref().map(|it| format!(" Its entry asks for {it}.")).unwrap_or_default();
            return Ok(format!("{label} is up to date: {}.{bound}", installing::describe(&new)));
        }
        installing::check_installation(name, &current.package, &installation)?;

        installing::report_progress(&format!("Starting {}", installing::describe(&new)));
        let listed =
            current.list(&server, &new).await.map_err(|TrialFailure { cause, stderr, .. }| {
                let summary = format!("{} {cause}. {label} stays as it is.", installing::describe(&new));
                Code::StartFailed.error(format!("{summary}\n{stderr}").trim_end())
            })?;
        let changes = current.describe_changes(&server, &new, &listed).await?;
        if self.dry_run {
            return Ok(format!("{changes}\nNothing was switched."));
        }
        current.switch(&installer, &new, Some(&listed))?;
        current.audit(&[current.audit_entry("update", &new)]);
        console.reload_daemon();
        let undo = format!(" To go back, run: mcp-on-demand rollback {}", text::shell_quote(name));
        Ok(format!("{changes}\nUpdated {label}.{}", if current.locked.is_some() { &undo } else { "" }))
    }

    /// The choices of the version that runs carry over, but the permission to run scripts not to another package.
    fn options(&self, current: &Current) -> InstallOptions {
        let source = &current.package.source;
        let earlier = current.locked.as_ref().filter(|it| {
            (it.package.registry, it.package.bare_name()) == (source.registry, source.bare_name())
        });
        InstallOptions {
            allows_scripts: self.build.allow_scripts || earlier.is_some_and(|locked| locked.scripts),
            python: self.build.python.as_deref().or(earlier.and_then(Locked::python)).map(str::to_owned),
            with: earlier.map(|locked| locked.with.clone()).unwrap_or_default(),
        }
    }
}

impl Rollback {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let client = &console.client;
        let installer = installing::open_installer(client)?;
        let current = Current::read(client, &self.name)?;
        let (label, quoted) = (text::printable_name(&self.name), text::shell_quote(&self.name));
        let refuse = |cause: String| {
            Code::BadConfig.error(format!(
                "Cannot roll {label} back: {cause}. To choose a version, run: mcp-on-demand update {quoted} --to VERSION"
            ))
        };
        let pin =
            current.previous_pin.as_ref().ok_or_else(|| refuse("it has no previous version".to_owned()))?;
        let previous = LockFile::read(&client.home)?.get(pin).map_err(refuse)?;
        // This downloads only on a machine that never had the previous version.
        installing::block_on(
            installer.install(&previous, &self.isolation.isolation(client, &current.entry)),
        )?;
        current.switch(&installer, &previous, None)?;
        current.audit(&[current.audit_entry("rollback", &previous)]);
        console.reload_daemon();
        console.say(&format!("Rolled {label} back to {}.", installing::describe(&previous)))
    }
}

impl<'a> Current<'a> {
    fn read(client: &'a Client, name: &'a str) -> Result<Self, Error> {
        let entry = installing::read_entry(client, name)?;
        let (package, previous_pin) = installing::read_package(name, &entry)?;
        let lock_file = LockFile::read(&client.home)?;
        let locked = package.pin.as_ref().and_then(|pin| lock_file.get(pin).ok());
        let definitions = PinFile::of(&client.home, &servers::qualified_name(name, &entry));
        Ok(Self { client, name, entry, package, previous_pin, locked, definitions })
    }

    /// Returns the server as the daemon would see it, with every restriction and setting applied.
    fn server(&self) -> Result<Arc<Server>, Error> {
        let mut store = ServerStore::new(&self.client.home, &self.client.settings);
        store.refresh(None);
        let qualified_name = servers::qualified_name(self.name, &self.entry);
        let server = match store.all_known_servers().into_iter().find(|server| server.name == qualified_name)
        {
            Some(server) => server,
            None => store.get(self.name, None, None)?,
        };
        server.check_config()?;
        let directory = std::env::current_dir().ok().map(|directory| project_root(&directory));
        Ok(server.for_tenant(&Tenant { directory, ..Tenant::default() }))
    }

    /// Starts `version` of the server, and returns its definitions.
    async fn list(&self, server: &Server, version: &Locked) -> Result<Definitions, TrialFailure> {
        let package =
            Package { source: version.package.clone(), pin: Some(version.pin()), ..self.package.clone() };
        let mut server = server.clone();
        server.launch.target = Target::Package(Box::new(package));
        let catalog = installing::trial(self.client).list(&server).await?;
        Ok(Definitions::new(&catalog.server_info, catalog.tools().map(|tool| (tool.name, tool.json))))
    }

    async fn describe_changes(
        &self,
        server: &Server,
        new: &Locked,
        listed: &Definitions,
    ) -> Result<String, Error> {
        let from = self.locked.as_ref().map_or("an unknown version".to_owned(), installing::describe);
        let mut lines =
            vec![format!("{}: {from} → {}", text::printable_name(self.name), installing::describe(new))];
        lines.extend(self.locked.as_ref().and_then(|old| describe_dependencies(old, new)));
        let record = self.definitions.read().map_err(|cause| self.definitions_error(&cause))?;
        let mut known = record.usual_listing();
        // A version that never ran is seen for the first time now, so its definitions count as approved.
        if record.is_empty()
            && let Some(old) = &self.locked
            && let Ok(first_seen) = self.list(server, old).await
        {
            self.definitions.approve(&first_seen).map_err(|cause| self.definitions_error(&cause))?;
            known = first_seen;
        }
        let changes = diff::diff(&known, listed);
        lines.push(if changes.is_empty() { "Its tools are unchanged.".to_owned() } else { changes });
        Ok(lines.join("\n"))
    }

    /// Points the entry to `version`, whose definitions the user has been `shown` or has approved before. The
    /// definitions of both versions are approved during the switch, so a failure leaves no tool held.
    fn switch(
        &self,
        installer: &Installer,
        version: &Locked,
        shown: Option<&Definitions>,
    ) -> Result<(), Error> {
        let pin = version.pin();
        if let Some(shown) = shown {
            let approve = |record: &mut Record| {
                let new_subjects = record.clone().compare(pin.as_str(), shown).unapproved;
                record.approve_version(pin.as_str(), shown);
                new_subjects
            };
            let approved = self.definitions.edit(approve).map_err(|cause| self.definitions_error(&cause))?;
            self.audit(&Vec::from_iter(approved.iter().map(|subject| self.approval_entry(subject, version))));
        }
        let mut entry = self.entry.clone();
        let outgoing = self.locked.as_ref().map(Locked::pin);
        if let Some(outgoing) = &outgoing {
            entry["previousPin"] = outgoing.as_str().into();
        }
        installer.switch(&Switch {
            name: self.name,
            earlier: Some(&self.entry),
            entry: &entry,
            locked: version,
        })?;
        let outgoing = outgoing.as_ref().map(Pin::as_str);
        if let Err(cause) = self.definitions.edit(|record| record.switch_version(outgoing, pin.as_str())) {
            output::notice(&self.definitions_error(&cause).message);
        }
        Ok(())
    }

    fn audit_entry(&self, action: &'static str, version: &Locked) -> Entry {
        Entry {
            caller: Some(Principal::owner().unique_name()),
            caller_kind: Some(CallerKind::Owner),
            door: "cli",
            action,
            server: Some(servers::qualified_name(self.name, &self.entry)),
            target: Some(installing::describe(version)),
            outcome: "ok",
            ..Entry::default()
        }
    }

    fn approval_entry(&self, subject: &Subject, version: &Locked) -> Entry {
        let entry = self.audit_entry("approve", version);
        match subject.tool() {
            Some(tool) => Entry { tool: Some(text::printable_name(tool)), ..entry },
            None => {
                Entry { target: Some(format!("{subject} of {}", installing::describe(version))), ..entry }
            }
        }
    }

    fn audit(&self, entries: &[Entry]) {
        let Client { home, settings, .. } = self.client;
        if let Err(cause) = audit::record_without_daemon(home, settings, entries) {
            output::notice(&format!("This change is missing from {}: {cause}.", home.audit().display()));
        }
    }

    fn definitions_error(&self, cause: &std::io::Error) -> Error {
        Code::FileError.error(format!("Cannot use {}: {cause}.", self.definitions.path().display()))
    }
}

/// Returns a line that names the dependencies that are new, changed or gone, if any are.
fn describe_dependencies(old: &Locked, new: &Locked) -> Option<String> {
    let (before, after) = (old.versions(), new.versions());
    let mut names: Vec<&str> = before.keys().chain(after.keys()).copied().collect();
    names.retain(|name| *name != new.package.bare_name() && before.get(name) != after.get(name));
    names.sort_by_key(|name| (before.contains_key(name), *name));
    names.dedup();
    let describe = |name: &&str| {
        let [old, new] =
            [&before, &after].map(|all| all.get(name).map(|it| Vec::from_iter(it.iter().copied()).join("/")));
        text::printable_name(&match (old, new) {
            (Some(old), Some(new)) => format!("{name} {old} → {new}"),
            (None, Some(new)) => format!("{name} {new} (new)"),
            (_, None) => format!("{name} (removed)"),
        })
    };
    let mut named: Vec<_> = names.iter().take(MAX_NAMED_DEPENDENCIES).map(describe).collect();
    if names.len() > named.len() {
        named.push(format!("and {} more in the lock file", names.len() - named.len()));
    }
    (!named.is_empty()).then(|| format!("Dependencies: {}", named.join(", ")))
}
