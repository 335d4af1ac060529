//! What `connect` and `disconnect` print.

use std::path::Path;

use serde::{Serialize, Serializer};

use crate::api::Error;
use crate::config::client_rules::Restricted;
use crate::config::clients::Client;
use crate::hosts::program::Program;
use crate::hosts::{Connected, Disconnected, ServerOutcome};
use crate::util::text;

/// What became of one host: an outcome, or else an error.
#[derive(Serialize)]
pub struct HostOutcome<T> {
    pub host: String,
    #[serde(flatten)]
    pub outcome: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_message")]
    pub error: Option<Error>,
}

impl<T> HostOutcome<T> {
    pub fn new(host: Client, result: Result<T, Error>) -> Self {
        let error = result.as_ref().err().cloned();
        Self { host: host.to_string(), outcome: result.ok(), error }
    }
}

fn serialize_message<S: Serializer>(error: &Option<Error>, serializer: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(|error| &error.message).serialize(serializer)
}

/// A server whose tools could not be listed.
#[derive(Serialize)]
pub struct FailedServer {
    pub name: String,
    pub error: String,
}

pub fn describe_connect(
    hosts: &[HostOutcome<Connected>],
    program: &Program,
    failed: &[FailedServer],
    is_dry_run: bool,
) -> String {
    let mut lines = Vec::new();
    let mut changed_hosts = Vec::new();
    for HostOutcome { host, outcome, .. } in hosts {
        let Some(connected) = outcome else { continue };
        let is_changed = connected.is_changed();
        let verb = match (is_changed, is_dry_run) {
            (false, _) => "already connected",
            (true, true) => "would be connected",
            (true, false) => "connected",
        };
        let paths: Vec<_> = connected.files.iter().map(|file| file.path.display().to_string()).collect();
        lines.push(format!("{host}: {verb} in {}", paths.join(" and ")));
        lines.extend(describe_host(connected, is_dry_run).iter().map(|line| format!("  {line}")));
        if is_changed {
            changed_hosts.push(host.as_str());
        }
    }
    if !lines.is_empty() {
        lines.extend(program.describe_copy());
    }
    for FailedServer { name, error } in failed {
        let label = text::printable_name(name);
        let cause = text::one_line(error);
        let cause = cause.trim_end_matches('.');
        let subject =
            if cause.starts_with(&format!("{label} ")) { String::new() } else { format!("{label}: ") };
        lines.push(format!(
            "failed: {subject}{cause}. Check it with: mcp-on-demand doctor {}",
            text::shell_quote(name)
        ));
    }
    if is_dry_run && !lines.is_empty() {
        lines.push("This was a dry run, so nothing was changed.".to_owned());
    } else if !changed_hosts.is_empty() {
        lines.push(format!(
            "Restart {} to use the gateway. To undo: mcp-on-demand disconnect {}",
            changed_hosts.join(", "),
            changed_hosts.join(" ")
        ));
    }
    lines.join("\n")
}

fn describe_host(connected: &Connected, is_dry_run: bool) -> Vec<String> {
    let mut lines = Vec::new();
    let moved: Vec<_> = connected.servers.iter().filter_map(describe_move).collect();
    if !moved.is_empty() {
        lines.push(format!("{}: {}", if is_dry_run { "would move" } else { "moved" }, moved.join(", ")));
    }
    for ServerOutcome { name, stays, not_carried_over, merged, .. } in &connected.servers {
        let name = text::printable_name(name);
        if let Some(reason) = stays {
            lines.push(format!("stays: {name} {}", text::one_line(reason)));
        }
        if !merged.is_empty() {
            lines.push(format!(
                "merged into your entry for {name}, which every host uses: {}",
                merged.join(", ")
            ));
        }
        if !not_carried_over.is_empty() {
            lines.push(format!(
                "not carried over for {name}: {}",
                text::one_line(&not_carried_over.join(", "))
            ));
        }
    }
    lines.extend(connected.restricted.iter().map(describe_restricted));
    let backups = connected.files.iter().filter_map(|file| file.backup.as_ref());
    lines.extend(backups.map(|path| format!("backup: {}", path.display())));
    lines.extend(connected.skill.iter().map(|path| format!("skill: {}", path.display())));
    lines.extend(connected.notes.iter().cloned());
    lines
}

pub fn describe_restricted(Restricted { name, keys }: &Restricted) -> String {
    format!("rules added to {}, for every host: {}", text::printable_name(name), keys.join(", "))
}

fn describe_move(server: &ServerOutcome) -> Option<String> {
    let our_name = server.moved_as.as_ref()?;
    let name = text::printable_name(&server.name);
    Some(if *our_name == server.name {
        name
    } else {
        format!("{name} (as {})", text::printable_name(our_name))
    })
}

pub fn describe_disconnect(hosts: &[HostOutcome<Disconnected>], our_config: &Path) -> String {
    if hosts.is_empty() {
        return "No host is connected.".to_owned();
    }
    let mut lines = Vec::new();
    let mut has_restored_servers = false;
    for HostOutcome { host, outcome, .. } in hosts {
        let Some(Disconnected { files, restored, notes, .. }) = outcome else { continue };
        if files.is_empty() {
            lines.push(format!("{host}: not connected, so nothing was changed"));
            continue;
        }
        let paths: Vec<_> = files.iter().map(|path| path.display().to_string()).collect();
        lines.push(format!("{host}: disconnected in {}", paths.join(" and ")));
        if !restored.is_empty() {
            let names: Vec<_> = restored.iter().map(|name| text::printable_name(name)).collect();
            lines.push(format!("  put back: {}", names.join(", ")));
            has_restored_servers = true;
        }
        lines.extend(notes.iter().map(|note| format!("  {note}")));
    }
    if has_restored_servers {
        lines.push(format!(
            "The servers also stay in {}. To drop one there: mcp-on-demand remove NAME",
            our_config.display()
        ));
    }
    lines.join("\n")
}
