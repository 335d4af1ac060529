//! Compares each listing with its server's pins as it enters the daemon. Whatever is held is taken out here, so no
//! other code can show it. The functions that take a listing block.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::pins::{self, Comparison, Definitions, PinFile, Record, Subject};
use super::{Catalog, Held};
use crate::api;
use crate::config::{Home, Server};
use crate::protocol::ServerInfo;
use crate::telemetry::audit::{Audit, Entry};
use crate::telemetry::metrics::Metrics;
use crate::util::sync::Mutex;
use crate::util::{blocking, text};

/// One listing gets at most this many lines in the audit log. The metric counts every change.
const MAX_AUDIT_LINES: usize = 1000;

pub struct Screen {
    home: Home,
    audit: Audit,
    metrics: Arc<Metrics>,
    /// The notices of changes that no caller has been given yet, by [`Server::log_name`].
    notices: Mutex<HashMap<String, String>>,
    /// How many definitions wait for approval, by [`Server::name`], for the servers whose pins have been read.
    pending_counts: Mutex<HashMap<String, usize>>,
}

impl Screen {
    pub fn new(home: &Home, audit: Audit, metrics: Arc<Metrics>) -> Self {
        Self {
            home: home.clone(),
            audit,
            metrics,
            notices: Mutex::default(),
            pending_counts: Mutex::default(),
        }
    }

    /// Pins the first listing of a server, records how a later one differs, and returns what may be shown of it.
    pub(super) fn admit(&self, server: &Server, listed: Catalog) -> Catalog {
        // The built-in server changes only with this program.
        if server.is_demo() {
            return listed;
        }
        let compared =
            compare_and_save(&PinFile::of(&self.home, &server.name), server, &listed.definitions());
        match &compared {
            Ok((record, comparison)) => {
                self.pending_counts.lock().insert(server.name.clone(), record.pending_subjects().count());
                self.announce(server, comparison);
            }
            Err(cause) => tracing::warn!(server = server.log_name(), "cannot use the server's pins: {cause}"),
        }
        withhold(server, listed, compared)
    }

    /// Takes a catalog that was cached before there were pins as the first that its source has seen.
    pub(super) fn adopt(&self, server: &Server, cached: &Catalog) {
        let (file, source) = (PinFile::of(&self.home, &server.name), server.pin_source());
        let is_needed = |record: &Record| !record.was_damaged && !record.has_approved_for(&source);
        if server.is_demo() || !file.read().is_ok_and(|record| is_needed(&record)) {
            return;
        }
        let adopted = file.edit(|record| {
            if is_needed(record) {
                record.approve_listing(&source, &cached.definitions());
            }
        });
        if let Err(cause) = adopted {
            tracing::warn!(server = server.log_name(), "cannot pin the server's cached tools: {cause}");
        }
    }

    /// Returns the notice of a change, the first time that it is asked for.
    pub fn take_notice(&self, server: &Server) -> Option<String> {
        let mut notices = self.notices.lock();
        if notices.is_empty() {
            return None;
        }
        notices.remove(&server.log_name()).map(|notice| pins::notice_for_caller(server, &notice))
    }

    /// Counts the definitions of `server` that wait for approval, whichever caller was listed them.
    pub async fn pending_count(&self, server: &Server) -> usize {
        if let Some(count) = self.pending_counts.lock().get(&server.name) {
            return *count;
        }
        let file = PinFile::of(&self.home, &server.name);
        let count = blocking::always(move || file.read().map_or(0, |it| it.pending_subjects().count())).await;
        *self.pending_counts.lock().entry(server.name.clone()).or_insert(count)
    }

    /// Call this when pins may have been edited by anything but a listing.
    pub(super) fn forget_counts(&self) {
        self.pending_counts.lock().clear();
    }

    /// Keeps the notices for whose [`Server::log_name`] `is_kept` is true.
    pub(super) fn retain_notices(&self, is_kept: impl Fn(&str) -> bool) {
        self.notices.lock().retain(|log_name, _| is_kept(log_name));
    }

    fn announce(&self, server: &Server, Comparison { unapproved, unannounced }: &Comparison) {
        if unapproved.is_empty() {
            self.take_notice(server);
        }
        if unannounced.is_empty() {
            return;
        }
        self.metrics.definitions_changed(&server.name, unannounced.len());
        for subject in unannounced.iter().take(MAX_AUDIT_LINES) {
            self.audit.record(audit_entry(server, subject));
        }
        let notice = pins::change_notice(server, unapproved);
        tracing::warn!(server = server.log_name(), "{notice}");
        self.notices.lock().insert(server.log_name(), notice);
    }
}

/// Returns what may be shown of a cached listing, and records nothing.
pub(super) fn admit_without_daemon(home: &Home, server: &Server, listed: Catalog) -> Catalog {
    if !server.holds_changes() {
        return listed;
    }
    let compared = PinFile::of(home, &server.name).read().map(|mut record| {
        let comparison = compare(&mut record, server, &listed.definitions());
        (record, comparison)
    });
    withhold(server, listed, compared)
}

fn compare(record: &mut Record, server: &Server, listing: &Definitions) -> Comparison {
    if record.is_empty() {
        record.approve_listing(&server.pin_source(), listing);
    }
    record.compare(&server.pin_source(), listing)
}

/// Fails if the pins cannot be read, or if the first ones cannot be saved.
fn compare_and_save(
    file: &PinFile,
    server: &Server,
    listing: &Definitions,
) -> io::Result<(Record, Comparison)> {
    let stored = file.read()?;
    let mut record = stored.clone();
    let comparison = compare(&mut record, server, listing);
    if record == stored {
        return Ok((record, comparison));
    }
    let saved = file.edit(|record| {
        let comparison = compare(record, server, listing);
        (record.clone(), comparison)
    });
    match saved {
        // The approved definitions are safe on the disk, and the next listing records the change again.
        Err(cause) if !stored.is_empty() => {
            tracing::warn!(server = server.log_name(), "cannot record the server's changes: {cause}");
            Ok((record, comparison))
        }
        saved => saved,
    }
}

/// Takes out what the server's entry holds. Without usable pins, that is everything.
fn withhold(server: &Server, mut listed: Catalog, compared: io::Result<(Record, Comparison)>) -> Catalog {
    if !server.holds_changes() {
        return listed;
    }
    // The version is not pinned, so it must not have room for a message.
    if let Some(version) = listed.server_info.info.get_mut("version")
        && !version.as_str().is_some_and(|version| api::is_plain_name(&version.replace('+', ".")))
    {
        *version = "unknown".into();
    }
    let (record, subjects, problem) = match compared {
        Ok((_, comparison)) if comparison.unapproved.is_empty() => return listed,
        Ok((record, comparison)) => (record, comparison.unapproved, None),
        Err(cause) => {
            let everything = listed.definitions().iter().map(|(subject, _)| subject.clone()).collect();
            (Record::default(), everything, Some(cause))
        }
    };
    let notice = match problem {
        Some(cause) => format!(
            "All of {} is held, because its pins cannot be read or saved: {cause}. Have the user run: \
             mcp-on-demand doctor {}",
            text::printable_name(server.unqualified_name()),
            text::shell_quote(server.unqualified_name())
        ),
        None => pins::change_notice(server, &subjects),
    };
    let server_info = approved_server_info(server, &listed.server_info, &record, &subjects);
    let tools = subjects.iter().filter_map(Subject::tool).map(str::to_owned).collect();
    let lists = std::mem::take(&mut listed.lists);
    let held = Arc::new(Held { tools, notice, listed });
    let shown = held.listed.only(|tool| !held.tools.contains(tool.name));
    Catalog { server_info, lists, held: Some(held), ..shown }
}

/// Puts the approved instructions and `serverInfo` in the place of held ones.
fn approved_server_info(
    server: &Server,
    listed: &ServerInfo,
    record: &Record,
    held: &[Subject],
) -> ServerInfo {
    let mut shown = listed.clone();
    if held.contains(&Subject::Instructions) {
        shown.instructions = parse_approved(server, record, &Subject::Instructions);
    }
    if held.contains(&Subject::ServerInfo) {
        shown.info = parse_approved::<Value>(server, record, &Subject::ServerInfo).unwrap_or_default();
        shown.description = shown.info["description"].as_str().map(str::to_owned);
        if let (Value::Object(members), Some(version)) = (&mut shown.info, listed.info.get("version")) {
            members.insert("version".to_owned(), version.clone());
        }
    }
    shown
}

fn parse_approved<T: DeserializeOwned>(server: &Server, record: &Record, subject: &Subject) -> Option<T> {
    serde_json::from_str(record.approved_for(&server.pin_source(), subject)?.as_str()).ok()
}

fn audit_entry(server: &Server, subject: &Subject) -> Entry {
    Entry {
        acting_for: server.tenant.caller.clone(),
        door: "daemon",
        action: match subject {
            Subject::Instructions => "instructions change",
            Subject::ServerInfo => "serverInfo change",
            Subject::Tool(_) => "tool change",
        },
        server: Some(text::printable_name(&server.name)),
        tool: subject.plain_tool_name().map(str::to_owned),
        outcome: if server.holds_changes() { "held" } else { "notified" },
        ..Entry::default()
    }
}
