//! Connects hosts.
//!
//! The writes come in an order that loses nothing if the command is cut short, and that a second run completes: our
//! copy of the program, our config, the record of what leaves the host, the backup, and last the host's own file.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::entry::ServerGlobs;
use super::plan::{Host, Plan, ServerOutcome};
use super::program::{self, PROGRAM_NAME};
use super::record::{self, SkillRecord};
use super::setup::Setup;
use super::{check, notes, profile, rules, skill};
use crate::api::{Code, Error};
use crate::config::client_rules::{Applied, Restricted};
use crate::config::clients::Client;
use crate::config::edit::Editor;
use crate::config::translate;

pub struct ConnectOptions<'a> {
    pub servers: Option<&'a ServerGlobs>,
    pub is_dry_run: bool,
    /// The text of the skill for hosts that have a shell.
    pub skill: &'a str,
}

/// What `connect` did to one host, or would do in a dry run.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Connected {
    pub files: Vec<ConnectedFile>,
    pub servers: Vec<ServerOutcome>,
    /// The servers in our config that gained restrictions, other than by merging an entry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restricted: Vec<Restricted>,
    /// The names of the servers in our config that the host can use.
    pub visible_servers: Vec<String>,
    /// The skill's path, if it was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Connected {
    pub fn is_changed(&self) -> bool {
        self.files.iter().any(|file| file.changed)
    }
}

#[derive(Serialize)]
pub struct ConnectedFile {
    pub path: PathBuf,
    pub changed: bool,
    /// The name of the gateway's entry, if this file has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<PathBuf>,
}

/// Connects the hosts, and returns an outcome for each. A host that fails does not stop the others.
pub fn connect(
    setup: &Setup,
    clients: &[Client],
    options: &ConnectOptions,
) -> Result<Vec<Result<Connected, Error>>, Error> {
    let _lock = if options.is_dry_run { None } else { Some(record::lock(setup.home)?) };
    if !options.is_dry_run {
        setup.program.provide(setup.home)?;
    }
    let mut hosts: Vec<_> =
        clients.iter().map(|&client| Host::read(setup, client, options.servers)).collect();
    let open_config = if options.is_dry_run { Editor::preview } else { Editor::open };
    // A round that finds a host or a server to leave out is discarded, so that our config gets nothing of either.
    let (mut our_config, mut imports) = loop {
        let mut our_config = open_config(setup.home, setup.settings)?;
        if let Some(imports) = import_all(setup, &mut hosts, &mut our_config) {
            break (our_config, imports);
        }
    };
    for (&client, import) in clients.iter().zip(&mut imports) {
        let moved = import.servers.iter().filter_map(|server| server.moved_as.as_deref());
        import.launch_note = translate::keep_launch(&mut our_config, moved, client);
    }
    let earlier_config = Editor::preview(setup.home, setup.settings)?;
    let mut shared_notes = notes::about_confirmations(setup, &earlier_config, &our_config);
    if our_config.is_changed() && !options.is_dry_run {
        our_config.save()?;
    }
    let moved_now: Vec<_> =
        imports.iter().flat_map(|import| &import.servers).filter_map(|it| it.moved_as.clone()).collect();
    let connect_host = |(host, import): (Result<Host, Error>, HostImport)| {
        let host = host?;
        let HostImport { servers, rules: Applied { restricted, gaps }, launch_note } = import;
        let plan = host.plan(setup, &servers, &our_config)?;
        let mut connected = apply(setup, &host, plan, options)?;
        connected.visible_servers =
            our_config.names().filter(|name| host.shows(name)).map(str::to_owned).collect();
        connected.visible_servers.sort();
        connected.visible_servers.dedup();
        for installation in &host.installations {
            connected.notes.extend(rules::gap_warnings(host.client, &installation.gateway.command, &gaps));
        }
        connected.notes.extend(notes::about_older_entries(setup, &host, &servers, &moved_now));
        if let Some(globs) = options.servers {
            connected.notes.extend(notes::about_globs(&host, globs, &our_config));
        }
        connected.notes.append(&mut shared_notes);
        connected.servers = servers;
        connected.notes.extend(launch_note.map(str::to_owned));
        connected.restricted = restricted;
        Ok(connected)
    };
    Ok(hosts.into_iter().zip(imports).map(connect_host).collect())
}

/// What one host brought to our config.
struct HostImport {
    servers: Vec<ServerOutcome>,
    rules: Applied,
    /// What to tell the user about the variables of the moved servers.
    launch_note: Option<&'static str>,
}

/// Imports from every host, and checks that each could then be edited. Returns `None` after marking a host as failed
/// or holding back a server.
fn import_all(
    setup: &Setup,
    hosts: &mut [Result<Host, Error>],
    our_config: &mut Editor,
) -> Option<Vec<HostImport>> {
    let mut servers_by_host = Vec::new();
    for slot in hosts.iter_mut() {
        match slot.as_ref().map_or(Ok(Vec::new()), |host| host.import(setup, our_config)) {
            Ok(servers) => servers_by_host.push(servers),
            Err(error) => {
                *slot = Err(error);
                return None;
            }
        }
    }
    let imports = apply_all_rules(setup, hosts, servers_by_host, our_config)?;
    // These checks wait for all imports, since a later host may add restrictions to an earlier one's server.
    for (slot, HostImport { servers, .. }) in hosts.iter_mut().zip(&imports) {
        let Ok(host) = slot else { continue };
        let error = match host.hold_back_unusable(setup, servers, our_config) {
            Ok(true) => return None,
            Ok(false) => host.plan(setup, servers, our_config).err(),
            Err(error) => Some(error),
        };
        if let Some(error) = error {
            *slot = Err(error);
            return None;
        }
    }
    Some(imports)
}

/// Applies the rules of these hosts and of those that were connected earlier, since a new server may be a copy of
/// one that they restrict. Returns `None` after marking a host as failed.
fn apply_all_rules(
    setup: &Setup,
    hosts: &mut [Result<Host, Error>],
    servers_by_host: Vec<Vec<ServerOutcome>>,
    our_config: &mut Editor,
) -> Option<Vec<HostImport>> {
    let mut imports = Vec::new();
    for (slot, servers) in hosts.iter_mut().zip(servers_by_host) {
        let added: Vec<_> = servers.iter().filter_map(ServerOutcome::added_as).cloned().collect();
        let apply_rules =
            |host: &Host| rules::apply_rules(setup.home, setup.settings, host.client, our_config, &added);
        match slot.as_ref().ok().map(apply_rules).transpose() {
            Ok(rules) => {
                imports.push(HostImport { servers, rules: rules.unwrap_or_default(), launch_note: None })
            }
            Err(cause) => {
                *slot = Err(Code::BadConfig.error(format!("{cause}. Fix it and run this command again.")));
                return None;
            }
        }
    }
    let Some(first) = hosts.iter().position(Result::is_ok) else { return Some(imports) };
    for client in record::connected_hosts(setup.home) {
        // The check of each other host, which follows `connect`, reports the rules that cannot be read.
        if !hosts.iter().flatten().any(|host| host.client == client)
            && let Ok(applied) = rules::apply_rules(setup.home, setup.settings, client, our_config, &[])
        {
            imports[first].rules.restricted.extend(applied.restricted);
        }
    }
    Some(imports)
}

fn apply(setup: &Setup, host: &Host, plan: Plan, options: &ConnectOptions) -> Result<Connected, Error> {
    let Plan { edits, mut record, withheld } = plan;
    let client = host.client;
    let skill_path = profile::of(client)
        .skills
        .map(|skills| skills.path(&setup.user_home).join(PROGRAM_NAME).join("SKILL.md"));
    if let Some(path) = &skill_path {
        record.skill = skill_record(setup, path);
    }
    if !options.is_dry_run && record != host.record {
        record.save(setup.home, client)?;
    }

    let mut connected = Connected::default();
    for edit in edits {
        let mut backup = None;
        if let Some(content) = edit.content.as_ref().filter(|_| !options.is_dry_run) {
            let written =
                edit.file.back_up(setup, client).and_then(|path| edit.file.replace(content).map(|()| path));
            // If no file was changed, the new record describes nothing.
            if written.is_err() && !connected.is_changed() {
                host.record.save(setup.home, client)?;
            }
            backup = written?;
        }
        let (path, changed) = (edit.file.path.clone(), edit.content.is_some());
        connected.files.push(ConnectedFile { path, changed, entry: edit.entry, backup });
    }
    if !withheld.is_empty() {
        connected.notes.push(check::withheld_message(setup, client, &withheld));
    }
    if let Some(path) = skill_path {
        install_skill(setup, &mut connected, path, options);
    }
    Ok(connected)
}

/// Returns the record of the skill, unless the user had the skill before any host was connected.
fn skill_record(setup: &Setup, path: &Path) -> Option<SkillRecord> {
    let mut recorded = record::all(setup.home).filter_map(|(_, record)| record.skill);
    if let Some(skill) = recorded.find(|skill| skill.path == path) {
        return Some(skill);
    }
    let created_folders = record::folders_to_own(setup.home, path);
    path.symlink_metadata().is_err().then(|| SkillRecord { path: path.to_owned(), created_folders })
}

/// Writes the skill. The gateway works without it, so a failure is only a note.
fn install_skill(setup: &Setup, connected: &mut Connected, path: PathBuf, options: &ConnectOptions) {
    let outcome = if options.is_dry_run {
        skill::is_current(&path, options.skill).map(|is_current| !is_current)
    } else {
        skill::write(&path, options.skill)
    };
    match outcome {
        Ok(true) => connected.skill = Some(path),
        Ok(false) => {}
        Err(cause) => connected.notes.push(format!("The skill {} was not written: {cause}.", path.display())),
    }
    if connected.skill.is_some()
        && program::installed_command(PROGRAM_NAME).is_none()
        && let Some(folder) = Path::new(&setup.program.path).parent()
    {
        let note = format!("The skill runs mcp-on-demand by name. Put {} on the PATH.", folder.display());
        connected.notes.push(note);
    }
}
