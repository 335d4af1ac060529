//! Reads the servers that a project's own config files define. They run only while `trust` covers the project.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Map;
use sha2::{Digest, Sha256};

use super::clients::{Client, PROJECT_FILES};
use super::servers::{self, Definition, Entries, Place, Unusable};
use super::translate::{self, FoundRestriction, RuleFiles, Subject};
use super::{Settings, document};
use crate::platform::files::{FileVersion, WatchedFile};
use crate::platform::paths;

/// The SHA-256 of each file, by its path in the project.
pub type Digests = BTreeMap<String, String>;

pub struct Project {
    pub root: PathBuf,
    pub entries: Entries,
    /// The digests of the files that define a server, taken from the same bytes as `entries`.
    pub digests: Digests,
    /// One message for each file that could not be read.
    pub problems: Vec<String>,
    /// The keys and rules of each server that have no equivalent here.
    pub not_carried_over: HashMap<String, Vec<String>>,
    /// The first file that defines each server.
    files: HashMap<String, PathBuf>,
    /// Each file that `entries` depends on. Files that only restrict servers are here, but not in `digests`.
    versions: Vec<(PathBuf, Option<FileVersion>)>,
}

impl Project {
    /// Reads the nearest folder from `cwd` upward that defines servers. The user's home is skipped: files
    /// of these names are other clients' user configs there, which `import` reads.
    pub fn nearest(cwd: &Path, settings: &Settings) -> Option<Self> {
        let home = std::env::home_dir().and_then(|home| paths::canonical(home).ok());
        let folders = cwd.ancestors().filter(|folder| Some(*folder) != home.as_deref());
        folders
            .map(|root| Self::read(root, settings))
            .find(|project| !project.entries.is_empty() || !project.problems.is_empty())
    }

    pub fn read(root: &Path, settings: &Settings) -> Self {
        let mut project = Self {
            root: root.to_owned(),
            entries: Entries::new(),
            digests: Digests::new(),
            problems: Vec::new(),
            not_carried_over: HashMap::new(),
            files: HashMap::new(),
            versions: Vec::new(),
        };
        let place = Place::Project(root);
        let mut definitions = Vec::new();
        // Each file that could not be read, with the reason and any text that it has.
        let mut broken_files = Vec::new();
        // Each server whose rules could not be read, with the reason.
        let mut refused = Vec::new();
        for (file, client) in PROJECT_FILES {
            let path = root.join(file);
            project.versions.push((path.clone(), FileVersion::of(&path)));
            match document::read_to_parse(&path, settings.max_config_size) {
                Ok(None) => {}
                Ok(Some(content)) => match servers::definitions(&path, &content, place) {
                    Ok(found) if found.is_empty() => {}
                    Ok(mut found) => {
                        project.digests.insert(file.to_owned(), hex::encode(Sha256::digest(&content)));
                        for definition in &found {
                            project.files.entry(definition.name.clone()).or_insert_with(|| path.clone());
                        }
                        refused.extend(project.translate(&mut found, client, settings));
                        definitions.extend(found);
                    }
                    Err(cause) => broken_files.push((path, cause, document::text(&content).ok())),
                },
                Err(cause) => broken_files.push((path, cause.to_string(), None)),
            }
        }
        project.entries = servers::build(definitions, place, &settings.supervision);
        for (name, cause) in refused {
            project.entries.insert(name, Err(Unusable::Invalid(cause)));
        }
        for (path, cause, text) in broken_files {
            project.add_broken_file(&path, &cause, text.as_deref());
        }
        project
    }

    /// Gives the entries of one file the meaning that they have in `client`. Returns each server that a
    /// broken file may restrict, with the reason.
    fn translate(
        &mut self,
        definitions: &mut [Definition],
        client: Client,
        settings: &Settings,
    ) -> Vec<(String, String)> {
        let user_files = RuleFiles::of_user(client, settings.max_config_size);
        let project_files = RuleFiles::of_project(client, &self.root, &user_files, settings.max_config_size);
        let mut refused = Vec::new();
        for definition in definitions {
            let mut losses = translate::translate(&mut definition.entry, Some(client), &user_files);
            for files in [&user_files, &project_files] {
                match files.restrictions(Subject { name: &definition.name, is_in_project_file: true }) {
                    Ok(restrictions) => {
                        losses.significant.extend(restrictions.not_carried_over);
                        for FoundRestriction { file, key, value } in restrictions.found {
                            definition.further_rules.push((file, Map::from_iter([(key.to_string(), value)])));
                        }
                    }
                    Err(cause) => refused.push((definition.name.clone(), cause)),
                }
            }
            let of_server = self.not_carried_over.entry(definition.name.clone()).or_default();
            for loss in losses.all() {
                if !of_server.contains(&loss) {
                    of_server.push(loss);
                }
            }
        }
        self.versions.extend(user_files.versions.into_iter().chain(project_files.versions));
        refused
    }

    /// Records a file that cannot be read. A server that it may restrict must not run on the word of
    /// another file alone.
    fn add_broken_file(&mut self, path: &Path, cause: &str, text: Option<&str>) {
        let path = path.display();
        self.problems.push(format!("Cannot read {path}: {cause}."));
        for (name, entry) in &mut self.entries {
            if text.is_none_or(|text| has_key(text, name)) {
                *entry =
                    Err(Unusable::Invalid(format!("{path} may restrict it, and cannot be read: {cause}")));
            }
        }
    }

    pub fn file_of(&self, server: &str) -> &Path {
        self.files.get(server).unwrap_or(&self.root)
    }

    /// Returns the files behind the project's servers, as they were when they were read.
    pub fn watch(&self) -> Arc<[WatchedFile]> {
        self.versions.iter().map(|(path, version)| WatchedFile::at_version(path.clone(), *version)).collect()
    }
}

/// Whether JSON or TOML text that does not parse seems to have `name` as a key.
fn has_key(text: &str, name: &str) -> bool {
    text.match_indices(name).any(|(at, _)| {
        let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        !text[..at].ends_with(is_word) && !text[at + name.len()..].starts_with(is_word)
    })
}
