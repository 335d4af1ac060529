//! Undoes `connect` for one host. Our own config is left alone, since other hosts and scripts may use its servers.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::file::{self, HostFile};
use super::installation::Gateway;
use super::record::{self, FileRecord, Record, SkillRecord};
use super::setup::Setup;
use super::skill;
use super::syntax::{Document, Excerpt};
use crate::api::Error;
use crate::config::clients::Client;
use crate::config::{ServerStore, document};
use crate::util::text;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disconnected {
    /// The files that `connect` had changed. Empty if the host was not connected.
    pub files: Vec<PathBuf>,
    /// The names of the entries that are back in the host.
    pub restored: Vec<String>,
    /// The names of the entries that were not put back, because the host now has different ones of those names.
    pub conflicts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

pub fn disconnect(setup: &Setup, host: Client) -> Result<Disconnected, Error> {
    let mut outcome = Disconnected::default();
    if !record::path(setup.home, host).exists() {
        return Ok(outcome);
    }
    let _lock = record::lock(setup.home)?;
    let record = Record::load(setup.home, host)?.unwrap_or_default();
    if let Some(skill) = &record.skill {
        remove_skill(setup, host, skill, &mut outcome);
    }
    for file_record in &record.files {
        let file = HostFile::read(setup, &file_record.path)?;
        if !restore_exactly(setup, &file, file_record, &mut outcome)? {
            restore_entries(setup, host, &record, &file, file_record, &mut outcome)?;
        }
        outcome.files.push(file.path);
    }
    outcome.notes.extend(note_about_sandboxes(setup, host, &outcome.restored));
    // The record goes last. Every step above can be repeated, so a second run completes one that was cut short.
    Record::default().save(setup.home, host)?;
    Ok(outcome)
}

/// Names the servers that have a sandbox here, since the host will start its own entries without one.
fn note_about_sandboxes(setup: &Setup, host: Client, restored: &[String]) -> Option<String> {
    let mut store = ServerStore::new(setup.home, setup.settings);
    store.refresh(None);
    let has_sandbox =
        |name: &str| store.get(name, None, None).is_ok_and(|server| server.launch.sandbox.is_some());
    let sandboxed =
        restored.iter().filter(|name| has_sandbox(name) || has_sandbox(&format!("{name}-{host}")));
    let names: Vec<_> = sandboxed.map(|name| text::printable_name(name)).collect();
    (!names.is_empty()).then(|| {
        format!(
            "These servers have a sandbox here, but the host starts them without one: {}. To keep it, change the \
             host's entry to run `mcp-on-demand mcp NAME`.",
            names.join(", ")
        )
    })
}

/// Restores the backup, or removes a file that `connect` created. Returns `false`, and does nothing, if somebody has
/// changed the file or the backup.
fn restore_exactly(
    setup: &Setup,
    file: &HostFile,
    record: &FileRecord,
    outcome: &mut Disconnected,
) -> Result<bool, Error> {
    if !record.differs_only_by_connect(file) {
        return Ok(false);
    }
    match &record.backup {
        Some(backup) => {
            let content = document::read(backup, setup.settings.max_config_size).ok().flatten();
            let is_intact = |content: &Vec<u8>| record.own_versions.first() == Some(&file::hash(content));
            let Some(content) = content.filter(is_intact) else { return Ok(false) };
            if file.content.as_ref() != Some(&content) {
                file.replace(&content)?;
            }
        }
        None => {
            if file.content.is_some() {
                std::fs::remove_file(&file.path).map_err(|cause| file.write_error(&cause))?;
            }
            file::remove_empty_folders(&record.created_folders);
        }
    }
    outcome.restored.extend(record.moved.iter().map(|moved| moved.name.clone()));
    Ok(true)
}

/// Puts each entry back and removes the gateway's, and keeps everything else as it is now.
fn restore_entries(
    setup: &Setup,
    host: Client,
    record: &Record,
    file: &HostFile,
    file_record: &FileRecord,
    outcome: &mut Disconnected,
) -> Result<(), Error> {
    let gateway = Gateway::find(setup, host, record, file);
    let mut edited = file.document.clone();
    let conflicts_before = outcome.conflicts.len();
    undo_edits(&mut edited, file_record, &gateway, outcome).map_err(|cause| file.edit_error(&cause))?;
    if edited.value() != file.value() {
        file.back_up(setup, host)?;
        file.replace(&file.encode(&edited))?;
    }
    for name in &outcome.conflicts[conflicts_before..] {
        outcome.notes.push(format!(
            "{} now has a different entry named {}, which is kept. The earlier one is in a backup in {}.",
            file.path.display(),
            text::printable_name(name),
            setup.home.backups().display()
        ));
    }
    Ok(())
}

fn undo_edits(
    document: &mut Document,
    record: &FileRecord,
    gateway: &Gateway,
    outcome: &mut Disconnected,
) -> Result<(), String> {
    // The gateway's entry goes after the others are back, since they take their places from it. Only a server that
    // had its name has to wait.
    let has_gateways_name = |moved: &&Excerpt| {
        gateway.existing.is_some() && (&moved.wrapper, &moved.name) == (&gateway.wrapper, &gateway.name)
    };
    let (namesakes, others): (Vec<_>, Vec<_>) = record.moved.iter().partition(has_gateways_name);
    put_back(document, others, outcome)?;
    if let (Some(recorded), Some(current)) = (&record.gateway, &gateway.existing) {
        match &recorded.earlier {
            None => document.remove(&gateway.wrapper, &gateway.name)?,
            Some(earlier) if recorded.written == *current || earlier == current => {
                document.set(&gateway.wrapper, &gateway.name, earlier)?
            }
            Some(_) => outcome.notes.push(format!(
                "The entry {} is kept: it was there before connect, and has been edited since.",
                text::printable_name(&gateway.name)
            )),
        }
    }
    put_back(document, namesakes, outcome)?;
    if let Some(recorded) = record.gateway.as_ref().filter(|recorded| recorded.is_map_new)
        && document.at(&recorded.wrapper).and_then(Value::as_object).is_some_and(|map| map.is_empty())
        && let Some((key, parents)) = recorded.wrapper.split_last()
    {
        document.remove(parents, key)?;
    }
    Ok(())
}

fn put_back(
    document: &mut Document,
    entries: Vec<&Excerpt>,
    outcome: &mut Disconnected,
) -> Result<(), String> {
    let mut missing_by_map = IndexMap::<_, Vec<_>>::new();
    for moved in entries {
        match document.entry(&moved.wrapper, &moved.name) {
            Some(current) if *current != moved.value => {
                outcome.conflicts.push(moved.name.clone());
                continue;
            }
            Some(_) => {}
            None => missing_by_map.entry(&moved.wrapper).or_default().push(moved),
        }
        outcome.restored.push(moved.name.clone());
    }
    missing_by_map.into_iter().try_for_each(|(wrapper, missing)| document.put_back(wrapper, &missing))
}

/// Removes the skill, unless another connected host reads it or somebody edited it.
fn remove_skill(setup: &Setup, host: Client, skill: &SkillRecord, outcome: &mut Disconnected) {
    let other_records = record::all(setup.home).filter(|(other, _)| *other != host);
    let mut other_skills = other_records.filter_map(|(_, record)| record.skill);
    if other_skills.any(|other| other.path == skill.path) {
        return;
    }
    match skill::remove(&skill.path) {
        Ok(()) => file::remove_empty_folders(&skill.created_folders),
        Err(cause) => outcome.notes.push(format!("The skill {} is kept: {cause}.", skill.path.display())),
    }
}
