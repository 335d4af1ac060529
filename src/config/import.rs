//! Reads the servers of other clients, to add them to ours. Their files are never written.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::clients::Client;
use super::edit::Editor;
use super::policy::covers;
use super::policy::keys::{self, Restriction};
use super::policy::sandbox;
use super::servers::{self, Place, Unusable, is_our_gateway};
use super::tenant::project_root;
use super::translate::{self, Base, FoundRestriction, Losses, RuleFiles, Subject};
use super::{Settings, dialect, document, merge};
use crate::util::text;

/// What became of one server of the other client.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub name: String,
    /// The keys that lead to the map that holds the entry in the client's file.
    #[serde(skip)]
    pub wrapper: Vec<String>,
    /// The server's name in our file, if it was added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_as: Option<String>,
    /// The server's name in our file, whether it was added, merged or already there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub our_name: Option<String>,
    /// The keys of an entry of ours that this one changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub merged: Vec<String>,
    /// The client's keys, references and rules that have no equivalent in our entry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_carried_over: Vec<String>,
    /// Why our gateway cannot faithfully replace this entry in the client. The text continues a sentence
    /// that begins with the server's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stays_in_host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Outcome {
    fn skip(&mut self, reason: String) {
        self.note = Some(reason.clone());
        self.stays_in_host = Some(reason);
    }
}

pub struct Importer<'a> {
    pub editor: &'a mut Editor,
    pub settings: &'a Settings,
    pub cwd: &'a Path,
}

/// A file that is imported, with the rules that its client keeps elsewhere.
pub(super) struct Source<'a> {
    folder: &'a Path,
    client: Option<Client>,
    /// The root of the project, if this is a project's file.
    project: Option<PathBuf>,
    pub user_rules: RuleFiles,
    pub project_rules: Vec<(PathBuf, RuleFiles)>,
}

/// An entry in our dialect, ready for our file.
pub(super) struct Translated {
    pub entry: Value,
    pub losses: Losses,
    /// The project for which Claude Code keeps the entry.
    pub project: Option<PathBuf>,
}

impl Translated {
    /// Whether the entry is one of the user's own, in use, and fully expressed in our dialect.
    pub fn is_replaceable(&self) -> bool {
        self.project.is_none() && !dialect::is_disabled(&self.entry) && self.losses.needed().is_empty()
    }

    /// Returns the names that the entry may have in our file, in order of preference.
    fn possible_names(&self, name: &str, suffix: &str) -> Vec<String> {
        let project_name = self.project.as_deref().and_then(Path::file_name);
        let mut names = vec![name.to_owned(), format!("{name}-{suffix}")];
        names.extend(project_name.map(|project| format!("{name}-{}", project.to_string_lossy())));
        names
    }
}

impl Importer<'_> {
    /// Adds the servers of one file, or returns `None` if there is no such file. `client` is `None` for a
    /// file that the user named.
    pub fn import(&mut self, path: &Path, client: Option<Client>) -> Result<Option<Vec<Outcome>>, String> {
        self.import_selected(path, client, &|_| true, false)
    }

    /// Imports the servers whose names `select` accepts; the others get no outcome. With `only_faithful`,
    /// an entry that has to stay in the client is not added, although its restrictions still reach an
    /// entry of ours for the same server. A disabled entry then stays, and changes nothing.
    /// After an error, nothing has changed.
    pub fn import_selected(
        &mut self,
        path: &Path,
        client: Option<Client>,
        select: &dyn Fn(&str) -> bool,
        only_faithful: bool,
    ) -> Result<Option<Vec<Outcome>>, String> {
        let Some(mut found) = self.find_servers(path, client)? else { return Ok(None) };
        found.retain(|found| select(&found.name));
        // The user's own servers come before those of projects, and so keep their names.
        found.sort_by_key(|found| found.project.is_some());

        let source = self.read_source(path, client);
        let mut pending = Vec::new();
        for found in found {
            let mut outcome =
                Outcome { name: found.name.clone(), wrapper: found.wrapper.clone(), ..Outcome::default() };
            if let Some(reason) = self.reason_to_skip(&found) {
                outcome.skip(reason);
                pending.push((outcome, None));
            } else {
                let translated = source
                    .translate(found)
                    .map_err(|cause| format!("{}: {cause}", text::printable_name(&outcome.name)))?;
                pending.push((outcome, Some(translated)));
            }
        }
        let suffix = client.map_or("imported".to_owned(), |client| client.to_string());
        let mut outcomes = Vec::new();
        for (mut outcome, translated) in pending {
            if let Some(translated) = translated {
                self.add(&translated, &suffix, only_faithful, &mut outcome);
            }
            outcomes.push(outcome);
        }
        Ok(Some(outcomes))
    }

    /// Returns the entries of a file, or `None` if there is no such file.
    pub(super) fn find_servers(
        &self,
        path: &Path,
        client: Option<Client>,
    ) -> Result<Option<Vec<dialect::Found>>, String> {
        let Some(content) =
            document::read(path, self.settings.max_config_size).map_err(|cause| cause.to_string())?
        else {
            return Ok(None);
        };
        let document = document::parse(path, &content)?;
        let mut found = dialect::find(&document, false)?;
        if found.is_empty() && client.is_none() {
            found = dialect::find(&document, true)?;
            found.retain(|candidate| dialect::is_server(&candidate.entry));
        }
        Ok(Some(found))
    }

    pub(super) fn read_source<'a>(&self, path: &'a Path, client: Option<Client>) -> Source<'a> {
        let (client, project) = if client.is_some() { (client, None) } else { Client::of_file(path) };
        let folder = path.parent().unwrap_or(path);
        let mut source =
            Source { folder, client, project, user_rules: RuleFiles::default(), project_rules: Vec::new() };
        let Some(client) = client else { return source };
        let limit = self.settings.max_config_size;
        source.user_rules = RuleFiles::of_user(client, limit);
        let mut roots = source.user_rules.known_projects();
        roots.push(source.project.clone().unwrap_or_else(|| project_root(self.cwd)));
        roots.sort();
        roots.dedup();
        for root in roots {
            let files = RuleFiles::of_project(client, &root, &source.user_rules, limit);
            source.project_rules.push((root, files));
        }
        source
    }

    fn reason_to_skip(&self, found: &dialect::Found) -> Option<String> {
        if let Some(project) = found.project.as_ref().filter(|project| !self.cwd.starts_with(project)) {
            Some(format!("belongs to {}; import from there to add it", project.display()))
        } else if !dialect::is_server(&found.entry) {
            Some("has neither a command nor a url".to_owned())
        } else if is_our_gateway(&found.entry) || self.is_our_url(&found.entry) {
            Some("is mcp-on-demand itself".to_owned())
        } else {
            None
        }
    }

    /// Adds an entry without replacing any of ours. If a different server has the name, the new one gets
    /// `suffix`, so that importing again changes nothing.
    fn add(&mut self, translated: &Translated, suffix: &str, only_faithful: bool, outcome: &mut Outcome) {
        let Translated { entry, losses, project } = translated;
        let name = outcome.name.clone();
        let problem = self.problem_with(&name, entry);
        outcome.not_carried_over = losses.all();
        outcome.stays_in_host = match (project, &problem) {
            (Some(project), _) => Some(format!("belongs to {}", project.display())),
            (_, Some(Unusable::Invalid(cause))) => Some(format!("cannot be used: {cause}")),
            _ if let Some(file) = &losses.extended_in => {
                Some(format!("is needed by its entry in {}", file.display()))
            }
            _ if losses.needed().is_empty() => None,
            _ => Some(format!("needs what is not carried over: {}", losses.needed().join(", "))),
        };

        if only_faithful && dialect::is_disabled(entry) {
            return outcome.skip("is disabled in this host".to_owned());
        }
        if let Some(our_name) = self.same_server(&name, suffix, translated) {
            return self.merge_into(&our_name, entry, outcome);
        }
        let mut candidates = translated.possible_names(&name, suffix).into_iter();
        let Some(our_name) = candidates.find(|candidate| self.editor.get(candidate).is_none()) else {
            return outcome.skip(format!(
                "differs from both {name} and {name}-{suffix}, which are kept. Drop the one that is out of date \
                 with `mcp-on-demand remove NAME`, and run this command again"
            ));
        };
        if only_faithful && outcome.stays_in_host.is_some() {
            outcome.note = outcome.stays_in_host.clone();
            return;
        }
        self.editor.set(&our_name, entry);
        let only_in = project.as_ref().map(|project| format!("only in {}", project.display()));
        outcome.note = problem.map(|cause| cause.to_string()).or(only_in);
        outcome.added_as = Some(our_name.clone());
        outcome.our_name = Some(our_name);
    }

    /// Returns the name of our entry for the same server, if we have one.
    pub(super) fn same_server(&self, name: &str, suffix: &str, translated: &Translated) -> Option<String> {
        translated.possible_names(name, suffix).into_iter().find(|candidate| {
            self.editor.get(candidate).is_some_and(|ours| merge::is_same_server(ours, &translated.entry))
        })
    }

    /// Merges `theirs` into our entry for the same server.
    fn merge_into(&mut self, our_name: &str, theirs: &Value, outcome: &mut Outcome) {
        let before = self.editor.get(our_name).and_then(Value::as_object).cloned().unwrap_or_default();
        let mut ours = before.clone();
        let conflicts = merge::merge(&mut ours, theirs);
        for (key, value) in ours.iter().filter(|(key, value)| before.get(*key) != Some(value)) {
            self.editor.set_key(our_name, key, value);
            outcome.merged.push(key.clone());
        }
        let problem = self.problem_with(our_name, &Value::Object(ours));
        let is_disabled = problem == Some(Unusable::Disabled);
        let reason_to_stay = match problem {
            Some(Unusable::Invalid(cause)) => {
                Some(format!("has an entry of ours that cannot be used: {cause}"))
            }
            _ if is_disabled && theirs["disabled"] != true => {
                Some("is disabled in your config, or by another host's rule".to_owned())
            }
            _ if conflicts.is_empty() => None,
            _ => Some(format!("differs from our entry in {}", conflicts.join(", "))),
        };
        outcome.stays_in_host = outcome.stays_in_host.take().or(reason_to_stay);
        outcome.not_carried_over.extend(conflicts);
        outcome.our_name = Some(our_name.to_owned());
        outcome.note =
            Some(if is_disabled { "is already there, and disabled" } else { "is already there" }.into());
    }

    fn problem_with(&self, name: &str, entry: &Value) -> Option<Unusable> {
        servers::parse_entry(name, entry, Place::ConfigFolder(self.cwd), &self.settings.supervision).err()
    }

    fn is_our_url(&self, entry: &Value) -> bool {
        let port = self.settings.preferred_port();
        let is_ours = |url: &str| {
            ["127.0.0.1", "localhost", "[::1]"]
                .iter()
                .any(|host| url.contains(&format!("://{host}:{port}/mcp")))
        };
        entry["url"].as_str().is_some_and(is_ours)
    }
}

/// Returns the user's file, if any, in which a rule of `client` keeps it from calling this tool of this server.
pub fn file_that_forbids(
    client: Client,
    server: &str,
    tool: &str,
    settings: &Settings,
) -> Result<Option<PathBuf>, String> {
    let rules = RuleFiles::of_user(client, settings.max_config_size);
    let restrictions = rules.restrictions(Subject { name: server, is_in_project_file: false })?;
    let forbids = |found: &FoundRestriction| {
        let is_listed = keys::strings(&found.value).unwrap_or_default().iter().any(|glob| covers(glob, tool));
        match found.key {
            Restriction::Disabled => true,
            Restriction::DenyTools => is_listed,
            Restriction::AllowTools => !is_listed,
            _ => false,
        }
    };
    Ok(restrictions.found.into_iter().find(forbids).map(|found| found.file))
}

impl Source<'_> {
    /// Fails if a file that may restrict the server cannot be read.
    pub fn translate(&self, found: dialect::Found) -> Result<Translated, String> {
        let dialect::Found { name, project, mut entry, .. } = found;
        let mut losses = translate::translate(&mut entry, self.client, &self.user_rules);
        let own_project = project.as_deref().or(self.project.as_deref());
        let base = match (own_project, self.client) {
            (Some(root), _) => Base::Project(root),
            (None, None | Some(Client::ClaudeDesktop)) => Base::Folder(self.folder),
            (None, Some(_)) => Base::OpenProject,
        };
        if let (None, Some(client)) = (own_project, self.client) {
            let mut projects = self.project_rules.iter();
            losses.extended_in =
                projects.find_map(|(_, files)| files.file_that_extends(client, &name, &self.user_rules));
        }
        translate::anchor_paths(&mut entry, base, self.folder);
        losses.significant.retain(|key| key != sandbox::VSCODE_SWITCH);
        losses.access = translate::carry_over_sandbox(&mut entry);
        if let Value::Object(members) = &mut entry {
            keys::respell(members);
            if let Some(project) = &project {
                members.insert("onlyIn".to_owned(), json!(project));
            }
            let server = Subject { name: &name, is_in_project_file: self.project.is_some() };
            losses.significant.extend(self.add_restrictions(members, server, own_project)?);
        }
        Ok(Translated { entry, losses, project })
    }

    /// Adds the client's rules to the entry, and returns those that are not carried over. A project's
    /// rules about one of the user's servers apply only inside that project.
    fn add_restrictions(
        &self,
        entry: &mut Map<String, Value>,
        server: Subject,
        own_project: Option<&Path>,
    ) -> Result<Vec<String>, String> {
        let mut sources = vec![(None, &self.user_rules)];
        for (root, files) in &self.project_rules {
            match own_project {
                Some(own) if own == root => sources.push((None, files)),
                Some(_) => {}
                None => sources.push((Some(root.to_string_lossy()), files)),
            }
        }
        let mut not_carried_over = Vec::new();
        for (folder, files) in sources {
            let restrictions = files.restrictions(server)?;
            not_carried_over.extend(restrictions.not_carried_over);
            for found in restrictions.found {
                match &folder {
                    Some(folder) => merge::restrict_in_project(entry, folder, found.key, &found.value),
                    None => merge::restrict(entry, found.key, &found.value),
                }
            }
        }
        Ok(not_carried_over)
    }
}
