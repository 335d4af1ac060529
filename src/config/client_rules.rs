//! Applies a client's rules to the servers that are in our config already.
//!
//! Importing an entry carries over only that entry's rules. Through the gateway a client also reaches the servers that
//! have left its file, those of other clients, and other entries for the same program.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::clients::Client;
use super::copies::Copies;
use super::dialect;
use super::import::{Importer, Source, Translated};
use super::merge;
use super::policy::keys::Restriction;
use super::policy::sandbox::SandboxChoice;
use super::translate::{FoundRestriction, Subject};
use crate::util::text;

/// The rules that apply to this name apply to any server.
const UNNAMED_SERVER: Subject = Subject { name: "0-unnamed", is_in_project_file: false };

/// The index of the client's own servers among the lists that [`Copies`] is given.
const OWN_LIST: usize = 0;

/// For each connected client, our name for each server that has left it, by the client's name for that server.
pub type MovedServers = [(Client, BTreeMap<String, String>)];

#[derive(Default)]
pub struct Applied {
    pub restricted: Vec<Restricted>,
    pub gaps: Vec<Gap>,
}

/// A server of ours that gained restrictions.
#[derive(Serialize)]
pub struct Restricted {
    pub name: String,
    pub keys: Vec<String>,
}

/// A server of ours that is less restricted than the client has it.
#[derive(PartialEq, Eq, Hash)]
pub struct Gap {
    pub our_name: String,
    /// Continues the sentence "The client reaches the server through the gateway,".
    pub difference: String,
}

/// An entry that is in one of the client's files.
struct ClientEntry {
    name: String,
    our_name: Option<String>,
    translated: Translated,
}

struct RuleApplier<'a, 'b> {
    importer: &'a mut Importer<'b>,
    own: OwnServers,
    copies: Copies,
    /// Our names for the servers that have left another client.
    used_elsewhere: HashSet<&'a str>,
    /// The keys that each of our servers gained.
    restricted: IndexMap<String, IndexSet<String>>,
    gaps: IndexSet<Gap>,
}

/// The servers that the client has or had. An entry that was replaced gives a name several counterparts.
#[derive(Default)]
struct OwnServers {
    /// Our names, by the client's name.
    our_names: HashMap<String, Vec<String>>,
    /// The client's names, by our name.
    client_names: IndexMap<String, Vec<String>>,
}

impl OwnServers {
    fn insert(&mut self, client_name: &str, our_name: &str) {
        self.our_names.entry(client_name.to_owned()).or_default().push(our_name.to_owned());
        self.client_names.entry(our_name.to_owned()).or_default().push(client_name.to_owned());
    }

    fn our_names_for(&self, client_name: &str) -> &[String] {
        self.our_names.get(client_name).map_or(&[], Vec::as_slice)
    }

    fn client_names_for(&self, our_name: &str) -> &[String] {
        self.client_names.get(our_name).map_or(&[], Vec::as_slice)
    }
}

/// Restricts our servers as `client` does. `added` names the servers that have just been imported from it. Fails,
/// before changing anything, if a file that may restrict one of our servers cannot be read.
pub fn apply(
    importer: &mut Importer,
    client: Client,
    moved: &MovedServers,
    added: &[String],
) -> Result<Applied, String> {
    let source = importer.read_source(Path::new(""), Some(client));
    let entries = read_entries(importer, client);
    let of_user = entries.iter().filter(|entry| entry.translated.project.is_none());
    let names_in_file: HashSet<_> = of_user.map(|entry| entry.name.as_str()).collect();
    let mut own = OwnServers::default();
    for (name, our_name) in moved.iter().filter(|(host, _)| *host == client).flat_map(|(_, names)| names) {
        own.insert(name, our_name);
    }
    for entry in entries.iter().filter(|entry| entry.translated.is_replaceable()) {
        if let Some(our_name) = &entry.our_name {
            own.insert(&entry.name, our_name);
        }
    }

    let mut named = Vec::new();
    for our_name in importer.editor.names() {
        let own_name = own.client_names_for(our_name).first().map(String::as_str);
        let name = own_name.unwrap_or(our_name);
        let means_another = own_name.is_none() && !own.our_names_for(our_name).is_empty();
        if !names_in_file.contains(name) && !means_another {
            let rules = rules_about(&source, name, own_name.is_some())
                .map_err(|cause| format!("{}: {cause}", text::printable_name(name)))?;
            named.push((our_name.to_owned(), rules));
        }
    }

    let mut applier = RuleApplier::new(importer, client, moved, own);
    for (our_name, rules) in named {
        applier.apply_named_rules(&our_name, rules);
    }
    for entry in &entries {
        applier.apply_entry(entry);
    }
    applier.share_between_copies(added);
    let restricted =
        applier.restricted.into_iter().map(|(name, keys)| Restricted { name, keys: Vec::from_iter(keys) });
    Ok(Applied { restricted: restricted.collect(), gaps: Vec::from_iter(applier.gaps) })
}

/// Leaves out the files and entries that cannot be read, which importing them reports.
fn read_entries(importer: &Importer, client: Client) -> Vec<ClientEntry> {
    let mut entries = Vec::new();
    for path in client.user_files(&std::env::home_dir().unwrap_or_default()) {
        let source = importer.read_source(&path, Some(client));
        for found in importer.find_servers(&path, Some(client)).ok().flatten().unwrap_or_default() {
            let name = found.name.clone();
            if let Ok(translated) = source.translate(found) {
                let our_name = importer.same_server(&name, &client.to_string(), &translated);
                entries.push(ClientEntry { name, our_name, translated });
            }
        }
    }
    entries
}

/// A client's rules about one name, as the keys of an entry.
#[derive(Default)]
struct NamedRules {
    keys: Map<String, Value>,
    not_carried_over: Vec<String>,
}

/// Leaves out the rules about all tools of all servers, which the client applies to the gateway itself.
fn rules_about(source: &Source, name: &str, is_own: bool) -> Result<NamedRules, String> {
    let mut rules = NamedRules::default();
    let projects = source.project_rules.iter().map(|(root, files)| (Some(root.to_string_lossy()), files));
    for (folder, files) in std::iter::once((None, &source.user_rules)).chain(projects) {
        let about_server = files.restrictions(Subject { name, is_in_project_file: false })?;
        let about_any = files.restrictions(UNNAMED_SERVER)?;
        let is_needed = |found: &FoundRestriction| {
            let is_general = about_any.found.iter().any(|it| it.key == found.key && it.value == found.value);
            let is_per_tool =
                found.key == Restriction::DenyTools || (is_own && found.key == Restriction::ConfirmTools);
            !is_general || (is_per_tool && found.value != json!(["*"]))
        };
        for found in about_server.found.into_iter().filter(is_needed) {
            match &folder {
                Some(folder) => merge::restrict_in_project(&mut rules.keys, folder, found.key, &found.value),
                None => merge::restrict(&mut rules.keys, found.key, &found.value),
            }
        }
        let lost = about_server.not_carried_over.into_iter();
        rules.not_carried_over.extend(lost.filter(|label| !about_any.not_carried_over.contains(label)));
    }
    Ok(rules)
}

impl<'a, 'b> RuleApplier<'a, 'b> {
    fn new(importer: &'a mut Importer<'b>, client: Client, moved: &'a MovedServers, own: OwnServers) -> Self {
        let mut lists = vec![own.client_names.keys().map(String::as_str).collect::<Vec<_>>()];
        let mut used_elsewhere = HashSet::new();
        for (host, names) in moved {
            lists.push(names.values().map(String::as_str).collect());
            if *host != client {
                used_elsewhere.extend(names.values().map(String::as_str));
            }
        }
        let copies = Copies::new(importer.editor, &lists);
        Self { importer, own, copies, used_elsewhere, restricted: IndexMap::new(), gaps: IndexSet::new() }
    }

    fn apply_named_rules(&mut self, our_name: &str, rules: NamedRules) {
        let NamedRules { mut keys, not_carried_over } = rules;
        if keys.is_empty() && not_carried_over.is_empty() {
            return;
        }
        // Disabling the server would take it from a host that no longer has an entry of its own.
        let is_left_enabled =
            self.used_elsewhere.contains(our_name) && keys.shift_remove("disabled").is_some();
        let keys = Value::Object(keys);
        self.restrict(our_name, |ours| merge::copy_restrictions(ours, &keys, &|_| true));
        for name in std::iter::once(our_name.to_owned()).chain(self.other_copies(our_name)) {
            self.copy_tool_rules(&keys, &name);
            if is_left_enabled {
                self.note_gap(&name, "although one of its rules disables that server".to_owned());
            }
            self.note_lost_rules(&name, &not_carried_over);
        }
    }

    /// Restricts each of our entries for the program that the client's entry runs.
    fn apply_entry(&mut self, client_entry: &ClientEntry) {
        let ClientEntry { name, our_name, translated } = client_entry;
        let Translated { entry, losses, project } = translated;
        let label = text::printable_name(name);
        let copies = self.entries_for(client_entry);
        for copy in &copies {
            match project {
                Some(project) if Some(copy) != our_name.as_ref() => {
                    let rules = json!({"inProjects": {project.to_string_lossy(): entry}});
                    self.copy_tool_rules(&rules, copy);
                }
                _ => self.copy_tool_rules(entry, copy),
            }
            if dialect::is_disabled(entry) {
                self.note_gap(copy, format!("although its own entry {label} is disabled"));
            }
            if SandboxChoice::is_on_in(entry) && !self.is_sandboxed(copy) {
                self.note_gap(copy, format!("without the sandbox of its own entry {label}"));
            }
            self.note_lost_rules(copy, &losses.significant);
        }
        if let Some(project) = project {
            let overridden = self.own.our_names_for(name).first().cloned();
            if let Some(ours) = overridden.filter(|ours| !copies.contains(ours)) {
                let project = project.display();
                self.note_gap(&ours, format!("even in {project}, where its own entry {label} replaces it"));
            }
        }
    }

    /// Gives the restrictions of the client's servers to their other copies. A new server also gets theirs.
    fn share_between_copies(&mut self, added: &[String]) {
        let added: HashSet<_> = added.iter().collect();
        let our_names: Vec<_> = self.own.client_names.keys().cloned().collect();
        for our_name in our_names {
            for copy in self.other_copies(&our_name) {
                self.copy_tool_rules(&self.our_entry(&our_name), &copy);
                if added.contains(&our_name) {
                    self.copy_tool_rules(&self.our_entry(&copy), &our_name);
                }
            }
        }
    }

    fn is_sandboxed(&self, our_name: &str) -> bool {
        let entry = self.our_entry(our_name);
        SandboxChoice::is_on_in(&entry) || (self.importer.settings.sandbox && entry["sandbox"] != false)
    }

    fn our_entry(&self, name: &str) -> Value {
        self.importer.editor.get(name).cloned().unwrap_or_default()
    }

    /// Returns the names of our entries that run the program of the client's entry, except those that stand for
    /// another of the client's entries.
    fn entries_for(&self, ClientEntry { name, our_name, translated }: &ClientEntry) -> IndexSet<String> {
        let program = merge::program_of(&translated.entry);
        let stands_for_entry = |ours: &&String| {
            program.is_some()
                && self.importer.editor.get(ours).and_then(merge::program_of) == program
                && self.own.client_names_for(ours).iter().all(|other| other == name)
                && our_name.as_ref().is_none_or(|our_name| !self.copies.are_kept_apart(our_name, ours))
        };
        let counterparts =
            our_name.iter().chain(self.own.our_names_for(name)).filter(stands_for_entry).cloned();
        counterparts.chain(self.copies.of(&translated.entry, our_name.as_deref(), Some(OWN_LIST))).collect()
    }

    fn other_copies(&self, our_name: &str) -> Vec<String> {
        let mut copies = self.copies.of(&self.our_entry(our_name), Some(our_name), None);
        copies.retain(|copy| copy != our_name);
        copies
    }

    fn copy_tool_rules(&mut self, from: &Value, our_name: &str) {
        self.restrict(our_name, |ours| merge::copy_restrictions(ours, from, &Restriction::is_about_tools));
    }

    fn restrict(&mut self, our_name: &str, change: impl FnOnce(&mut Map<String, Value>)) {
        let Value::Object(before) = self.our_entry(our_name) else { return };
        let mut after = before.clone();
        change(&mut after);
        for (key, value) in after.iter().filter(|(key, value)| before.get(*key) != Some(value)) {
            self.importer.editor.set_key(our_name, key, value);
            self.restricted.entry(our_name.to_owned()).or_default().insert(key.clone());
        }
    }

    fn note_lost_rules(&mut self, our_name: &str, labels: &[String]) {
        if !labels.is_empty() {
            let labels = text::one_line(&labels.join(", "));
            self.note_gap(our_name, format!("without what is not carried over: {labels}"));
        }
    }

    fn note_gap(&mut self, our_name: &str, difference: String) {
        let gap = Gap { our_name: our_name.to_owned(), difference };
        let is_usable = self.importer.editor.get(our_name).is_some_and(|ours| !dialect::is_disabled(ours));
        if is_usable {
            self.gaps.insert(gap);
        }
    }
}
