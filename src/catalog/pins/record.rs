//! The pins of one server: what is approved, what waits for approval, and what each admin has reviewed. This file
//! does no I/O.
//!
//! A server may list other definitions for each caller and project, which together are a listing's *source*. Each
//! source has one approved version of a definition, and a version that is approved for one is approved for all.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::definitions::{Definitions, Subject, is_same};
use crate::util::json::JsonText;

/// The room for the unapproved definitions of tools that the latest listing lacks, since a server may keep inventing
/// tools. One that is dropped is recorded again when it is next listed.
const MAX_UNLISTED_BYTES: usize = 1 << 20;

/// The source of a listing that the owner, or everyone, gets in any project.
pub const DEFAULT_SOURCE: &str = "";
/// What the source of an installed version's listing begins with. No caller's or project's source has a NUL.
const VERSION_PREFIX: &str = "\0version ";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Whether this record replaced a damaged one, and not everything has been approved again.
    pub was_damaged: bool,
    #[serde(with = "indexmap::map::serde_seq")]
    pins: IndexMap<Subject, Pin>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Pin {
    /// The approved versions, the latest last.
    approved: Vec<Version>,
    /// The versions that were listed last and are not approved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pending: Vec<Version>,
    /// The pending versions as each admin last saw them, by that admin's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    reviewed: BTreeMap<String, Vec<Version>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Version {
    definition: JsonText,
    sources: BTreeSet<String>,
}

/// A definition that waits for approval.
pub struct Change<'a> {
    pub subject: &'a Subject,
    /// The approved definition that it differs from. A new tool has none.
    pub approved: Option<&'a JsonText>,
    pub listed: &'a JsonText,
}

/// How a listing differs from what is approved.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Comparison {
    pub unapproved: Vec<Subject>,
    /// Those of the unapproved definitions that were not pending before.
    pub unannounced: Vec<Subject>,
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.pins.is_empty() && !self.was_damaged
    }

    /// Makes the record that replaces a damaged one. Nothing in it is approved.
    pub fn after_damage() -> Self {
        Self { was_damaged: true, pins: IndexMap::new() }
    }

    pub fn has_approved_for(&self, source: &str) -> bool {
        self.pins.values().flat_map(|pin| &pin.approved).any(|version| version.sources.contains(source))
    }

    /// Approves a whole listing, which replaces whatever was pending for `source`.
    pub fn approve_listing(&mut self, source: &str, listing: &Definitions) {
        for pin in self.pins.values_mut() {
            withdraw(&mut pin.pending, source);
        }
        for (subject, definition) in listing.iter() {
            self.pins.entry(subject.clone()).or_default().approve(source, definition);
        }
        self.tidy();
    }

    /// Returns what is approved for the owner, or else the latest approved version of each definition.
    pub fn usual_listing(&self) -> Definitions {
        let latest = || self.approved().map(|(subject, it)| (subject.clone(), it.clone())).collect();
        self.listing_of(DEFAULT_SOURCE).unwrap_or_else(latest)
    }

    /// Approves the listing of an installed version, beside that of the version which still runs.
    pub fn approve_version(&mut self, version: &str, listing: &Definitions) {
        self.approve_listing(&format!("{VERSION_PREFIX}{version}"), listing);
    }

    /// Makes the listing of the version `incoming` the owner's, and keeps that of `outgoing` approved for a rollback.
    /// If `incoming` has never been listed, nothing new is approved.
    pub fn switch_version(&mut self, outgoing: Option<&str>, incoming: &str) {
        if self.approved().next().is_none() {
            return;
        }
        let leaving = self.usual_listing();
        let arriving =
            self.listing_of(&format!("{VERSION_PREFIX}{incoming}")).unwrap_or_else(|| leaving.clone());
        for pin in self.pins.values_mut() {
            pin.approved.retain_mut(|version| {
                version
                    .sources
                    .retain(|source| source != DEFAULT_SOURCE && !source.starts_with(VERSION_PREFIX));
                !version.sources.is_empty()
            });
        }
        if let Some(outgoing) = outgoing {
            self.approve_version(outgoing, &leaving);
        }
        self.approve_listing(DEFAULT_SOURCE, &arriving);
    }

    fn listing_of(&self, source: &str) -> Option<Definitions> {
        let own = self.pins.iter().filter_map(|(subject, pin)| {
            let version = pin.approved.iter().find(|version| version.sources.contains(source))?;
            Some((subject.clone(), version.definition.clone()))
        });
        self.has_approved_for(source).then(|| own.collect())
    }

    /// Compares a listing with what is approved, and records what differs as pending. A tool that the listing lacks
    /// keeps its pin.
    pub fn compare(&mut self, source: &str, listing: &Definitions) -> Comparison {
        let mut comparison = Comparison::default();
        for (subject, definition) in listing.iter() {
            let pin = self.pins.entry(subject.clone()).or_default();
            if contains(&pin.approved, definition) {
                withdraw(&mut pin.pending, source);
                continue;
            }
            comparison.unapproved.push(subject.clone());
            if !contains(&pin.pending, definition) {
                comparison.unannounced.push(subject.clone());
            }
            assign(&mut pin.pending, source, definition);
        }
        self.drop_excess(listing);
        self.tidy();
        comparison
    }

    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        self.pins.iter().flat_map(|(subject, pin)| {
            pin.pending.iter().map(move |version| Change {
                subject,
                approved: pin.approved_for(|source| version.sources.contains(source)),
                listed: &version.definition,
            })
        })
    }

    pub fn pending_subjects(&self) -> impl Iterator<Item = &Subject> {
        self.pins.iter().filter(|(_, pin)| !pin.pending.is_empty()).map(|(subject, _)| subject)
    }

    /// Returns every approved version of every definition.
    pub fn approved(&self) -> impl Iterator<Item = (&Subject, &JsonText)> {
        self.pins
            .iter()
            .flat_map(|(subject, pin)| pin.approved.iter().map(move |it| (subject, &it.definition)))
    }

    pub fn approved_for(&self, source: &str, subject: &Subject) -> Option<&JsonText> {
        self.pins.get(subject)?.approved_for(|other| other == source)
    }

    /// Notes that `reviewer` has been shown every pending definition.
    pub fn mark_reviewed(&mut self, reviewer: &str) {
        for pin in self.pins.values_mut().filter(|pin| !pin.pending.is_empty()) {
            pin.reviewed.insert(reviewer.to_owned(), pin.pending.clone());
        }
    }

    /// Approves the wanted definitions as `reviewer` saw them, and returns their subjects. One that has changed again
    /// since stays pending.
    pub fn approve_reviewed(&mut self, reviewer: &str, is_wanted: impl Fn(&Subject) -> bool) -> Vec<Subject> {
        let mut approved = Vec::new();
        for (subject, pin) in self.pins.iter_mut().filter(|(subject, _)| is_wanted(subject)) {
            let Some(versions) = pin.reviewed.remove(reviewer) else { continue };
            for version in &versions {
                for source in &version.sources {
                    pin.approve(source, &version.definition);
                }
            }
            approved.push(subject.clone());
        }
        self.tidy();
        approved
    }

    /// Drops the oldest pending definitions that `listing` lacks, if they take too much room.
    fn drop_excess(&mut self, listing: &Definitions) {
        let mut size = 0;
        for (_, pin) in self.pins.iter_mut().rev().filter(|(subject, _)| listing.get(subject).is_none()) {
            size += pin.pending.iter().map(|version| version.definition.size()).sum::<usize>();
            if size > MAX_UNLISTED_BYTES {
                pin.pending.clear();
            }
        }
    }

    /// Forgets the reviews of what is no longer pending, and the pins that hold nothing.
    fn tidy(&mut self) {
        self.pins.retain(|_, pin| {
            if pin.pending.is_empty() {
                pin.reviewed.clear();
            }
            !(pin.approved.is_empty() && pin.pending.is_empty())
        });
        if self.pending_subjects().next().is_none() {
            self.was_damaged = false;
        }
    }
}

impl Pin {
    /// Approves `definition` for `source`, and for the other sources whose pending version it is.
    fn approve(&mut self, source: &str, definition: &JsonText) {
        assign(&mut self.approved, source, definition);
        for version in self.pending.extract_if(.., |version| is_same(&version.definition, definition)) {
            for other in &version.sources {
                assign(&mut self.approved, other, definition);
            }
        }
    }

    /// Returns the version that is approved for one of these sources, or else the latest approved version.
    fn approved_for(&self, is_source: impl Fn(&str) -> bool) -> Option<&JsonText> {
        let own = self.approved.iter().find(|version| version.sources.iter().any(|source| is_source(source)));
        own.or(self.approved.last()).map(|version| &version.definition)
    }
}

fn contains(versions: &[Version], definition: &JsonText) -> bool {
    versions.iter().any(|version| is_same(&version.definition, definition))
}

/// Makes `definition` the one version of `source`.
fn assign(versions: &mut Vec<Version>, source: &str, definition: &JsonText) {
    let has_source = |version: &Version| version.sources.contains(source);
    if versions.iter().any(|version| has_source(version) && is_same(&version.definition, definition)) {
        return;
    }
    withdraw(versions, source);
    match versions.iter_mut().find(|version| is_same(&version.definition, definition)) {
        Some(version) => version.sources.extend([source.to_owned()]),
        None => {
            versions.push(Version { definition: definition.clone(), sources: [source.to_owned()].into() })
        }
    }
}

/// Takes `source` off its version, and drops a version that is left without a source.
fn withdraw(versions: &mut Vec<Version>, source: &str) {
    versions.retain_mut(|version| {
        version.sources.remove(source);
        !version.sources.is_empty()
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::ServerInfo;

    /// Makes a listing with the one tool `t`.
    fn listing(definition: &str) -> Definitions {
        Definitions::new(&ServerInfo::default(), [("t", definition)])
    }

    fn first_seen(source: &str, definition: &str) -> Record {
        let mut record = Record::default();
        record.approve_listing(source, &listing(definition));
        record
    }

    fn is_approved(record: &Record, definition: &str) -> bool {
        record.clone().compare("anyone", &listing(definition)).unapproved.is_empty()
    }

    #[test]
    fn a_change_is_announced_once_and_ends_when_the_server_changes_back() {
        let mut record = first_seen("", "1");
        let announced = ["2", "2", "3"].map(|it| record.compare("", &listing(it)).unannounced.len());
        assert_eq!(announced, [1, 0, 1]);
        record.mark_reviewed("first");
        assert_eq!(record.compare("", &listing("1")), Comparison::default());
        assert_eq!(record, first_seen("", "1"));
    }

    #[test]
    fn each_admin_approves_only_what_they_saw() {
        let mut record = first_seen("", "1");
        record.compare("", &listing("2"));
        record.mark_reviewed("first");
        record.compare("", &listing("3"));
        record.mark_reviewed("second");
        assert_eq!(record.approve_reviewed("third", |_| true), []);
        assert_eq!(record.approve_reviewed("first", |_| true).len(), 1);
        assert_eq!(["1", "2", "3"].map(|it| is_approved(&record, it)), [false, true, false]);
        assert_eq!(record.changes().map(|change| change.listed.as_str()).collect::<Vec<_>>(), ["3"]);
    }

    #[test]
    fn two_sources_keep_their_own_versions_approved() {
        let mut record = first_seen("first", "1");
        assert_eq!(record.compare("second", &listing("2")).unapproved.len(), 1);
        record.compare("first", &listing("1"));
        record.mark_reviewed("admin");
        record.approve_reviewed("admin", |_| true);
        assert!(is_approved(&record, "1") && is_approved(&record, "2"));
    }

    #[test]
    fn a_switch_of_versions_keeps_only_the_previous_one_approved() {
        let mut record = first_seen("", "1");
        let approved = |record: &Record| ["1", "2", "3"].map(|it| is_approved(record, it));
        record.approve_version("v2", &listing("2"));
        assert_eq!((approved(&record), record.usual_listing()), ([true, true, false], listing("1")));
        record.switch_version(Some("v1"), "v2");
        record.approve_version("v3", &listing("3"));
        record.switch_version(Some("v2"), "v3");
        record.switch_version(Some("v3"), "v2");
        assert_eq!((approved(&record), record.usual_listing()), ([false, true, true], listing("2")));
    }

    #[test]
    fn a_switch_to_a_version_that_was_never_listed_approves_nothing() {
        let mut record = first_seen("", "1");
        record.compare("", &listing("2"));
        for (outgoing, incoming) in [("v1", "never listed"), ("never listed", "v1")] {
            record.switch_version(Some(outgoing), incoming);
            assert_eq!(["1", "2"].map(|it| is_approved(&record, it)), [true, false]);
        }
        let mut damaged = Record::after_damage();
        damaged.switch_version(Some("v1"), "never listed");
        assert!(!damaged.is_empty());
    }

    #[test]
    fn invented_tools_do_not_pile_up() {
        let mut record = first_seen("", "1");
        let definition = JsonText::of(&"x".repeat(MAX_UNLISTED_BYTES / 3));
        for name in ["a", "b", "c", "d", "e"] {
            record.compare("", &Definitions::new(&ServerInfo::default(), [(name, definition.as_str())]));
        }
        assert_eq!(record.pending_subjects().filter_map(Subject::tool).collect::<String>(), "cde");
        assert!(is_approved(&record, "1"));
    }
}
