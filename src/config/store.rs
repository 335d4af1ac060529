//! Resolves a name to a server: that of a trusted project, the user's own, or the demo.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::own_files::OwnFiles;
use super::project::Project;
use super::project_rules::is_inside;
use super::server::project_suffix;
use super::servers::{Entries, Entry, Unusable, as_sentence};
use super::surroundings::{Surroundings, Survey};
use super::{Home, Scope, Server, Settings};
use crate::api::{Code, Error};
use crate::platform::files::WatchedFile;
use crate::util::{blocking, clock, text};

const TRUST_LAPSED: &str = "Its project's config has changed since it was trusted. In the project, review it with \
    `mcp-on-demand trust --dry-run`, and allow it with `mcp-on-demand trust`.";

/// Holds the definitions as they were last read. Only [`Self::refresh`] reads a file, and the daemon uses
/// [`super::reload`] in its place.
pub struct ServerStore {
    pub(super) home: Home,
    pub(super) settings: Arc<Settings>,
    pub(super) own: Arc<OwnFiles>,
    /// Only projects that the user has trusted are kept, so no other costs a call any file look-ups.
    projects: BTreeMap<PathBuf, WatchedProject>,
    /// The sources whose disk did not answer. They may hold a new restriction, so no call relies on their last state.
    unresponsive: HashSet<Source>,
    has_changed: bool,
    version: u64,
}

/// An entry, with the project that it belongs to.
pub struct PlacedEntry {
    /// The [`Server::name`], which a broken entry has too.
    pub id: String,
    pub name: String,
    /// `None` if the server exists everywhere.
    pub project: Option<PathBuf>,
    pub entry: Entry,
}

/// A set of files that are read together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Source {
    OwnFiles,
    Project(PathBuf),
}

pub(super) struct WatchedProject {
    project: Project,
    files: Arc<[WatchedFile]>,
    /// The settings from which the entries took their defaults.
    settings: Arc<Settings>,
}

impl ServerStore {
    pub fn new(home: &Home, settings: &Settings) -> Self {
        let settings = Arc::new(settings.clone());
        Self {
            home: home.clone(),
            own: Arc::new(OwnFiles::unread(home, &settings)),
            settings,
            projects: BTreeMap::new(),
            unresponsive: HashSet::new(),
            has_changed: false,
            version: 0,
        }
    }

    /// Reads, on this thread, the files that matter to a caller in `cwd`.
    pub fn refresh(&mut self, cwd: Option<&Path>) {
        let (own, has_changed) = self.own.read_again(&self.home, &self.settings);
        self.adopt_own_files(own, has_changed);
        for root in self.projects_to_check(cwd) {
            let project = Project::read(&root, &self.settings);
            let files = project.watch();
            self.adopt_project(project, files, self.settings.clone());
        }
    }

    /// Takes the settings of a reload. Every file then counts as changed, until it has been read with them.
    pub fn set_settings(&mut self, settings: Arc<Settings>) {
        self.settings = settings;
    }

    /// Returns the root of each trusted project that a caller has been in.
    pub fn project_roots(&self) -> Vec<PathBuf> {
        self.projects.keys().cloned().collect()
    }

    /// Returns whether any definition may have changed since this method last returned.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Returns a number that changes whenever a look-up may begin to give another answer.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn are_own_files_known_current(&self, needs_trust: bool) -> bool {
        !self.unresponsive.contains(&Source::OwnFiles)
            && self.own.has_settings(&self.settings)
            && self.own.is_current(needs_trust, WatchedFile::is_known_unchanged)
    }

    /// Returns the roots of the trusted projects around `cwd` that are not known to be unchanged.
    pub(super) fn projects_to_check(&self, cwd: Option<&Path>) -> Vec<PathBuf> {
        let is_known_current = |root: &Path| {
            !self.is_project_unresponsive(root)
                && self
                    .files_of_project(root)
                    .is_some_and(|files| files.iter().all(WatchedFile::is_known_unchanged))
        };
        let folders = cwd.into_iter().flat_map(Path::ancestors);
        let trusted = folders.filter(|root| self.own.trust.projects.contains_key(*root));
        trusted.filter(|root| !is_known_current(root)).map(Path::to_owned).collect()
    }

    /// Returns `None` if the project has not been read with the current settings.
    pub(super) fn files_of_project(&self, root: &Path) -> Option<Arc<[WatchedFile]>> {
        let watched = self.projects.get(root)?;
        Arc::ptr_eq(&watched.settings, &self.settings).then(|| watched.files.clone())
    }

    pub(super) fn path_of<'a>(&'a self, source: &'a Source) -> &'a Path {
        match source {
            Source::OwnFiles => &self.own.user_file.path,
            Source::Project(root) => root,
        }
    }

    pub(super) fn adopt_own_files(&mut self, own: OwnFiles, has_changed: bool) {
        self.projects.retain(|root, _| own.trust.projects.contains_key(root));
        self.unresponsive.retain(|source| match source {
            Source::OwnFiles => true,
            Source::Project(root) => own.trust.projects.contains_key(root),
        });
        for entry in self.projects.values_mut().flat_map(|watched| watched.project.entries.values_mut()) {
            own.live_settings.apply_to(entry);
        }
        self.own = Arc::new(own);
        self.has_changed |= has_changed;
        self.version += 1;
    }

    /// Returns the earlier state of the project, for the caller to free.
    pub(super) fn adopt_project(
        &mut self,
        mut project: Project,
        files: Arc<[WatchedFile]>,
        settings: Arc<Settings>,
    ) -> Option<WatchedProject> {
        if !self.own.trust.projects.contains_key(&project.root) {
            return None;
        }
        for entry in project.entries.values_mut() {
            self.own.live_settings.apply_to(entry);
        }
        self.has_changed = true;
        self.version += 1;
        self.projects.insert(project.root.clone(), WatchedProject { project, files, settings })
    }

    pub(super) fn set_responsive(&mut self, source: Source, is_responsive: bool) {
        let is_news =
            if is_responsive { self.unresponsive.remove(&source) } else { self.unresponsive.insert(source) };
        self.version += u64::from(is_news);
    }

    fn is_project_unresponsive(&self, root: &Path) -> bool {
        self.unresponsive.iter().any(|source| matches!(source, Source::Project(other) if other == root))
    }

    /// Fails if a disk with files that matter to a caller in `cwd` did not answer.
    fn check_responsive(&self, cwd: Option<&Path>) -> Result<(), Error> {
        let matters = |source: &&Source| match source {
            Source::OwnFiles => true,
            Source::Project(root) => cwd.is_some_and(|cwd| cwd.starts_with(root)),
        };
        let Some(source) = self.unresponsive.iter().find(matters) else { return Ok(()) };
        Err(Code::BadConfig.error(format!(
            "Cannot read {} within {}. Check its disk; calls go on once it answers.",
            self.path_of(source).display(),
            clock::show(blocking::DISK_TIMEOUT)
        )))
    }

    /// Returns the projects that contain `cwd` and were trusted at some time, the nearest first.
    fn projects_around(&self, cwd: Option<&Path>) -> Vec<&Project> {
        let around = cwd.into_iter().flat_map(Path::ancestors).filter_map(|root| self.projects.get(root));
        around.map(|watched| &watched.project).collect()
    }

    /// Says what a request from `cwd` must know of its surroundings to use the server `name`, or any server.
    pub fn survey_for(&self, name: Option<&str>, cwd: &Path) -> Option<Survey> {
        let is_per_project = match name.map(|name| self.definition(name, Some(cwd))) {
            Some(Ok(Some(server))) => server.scope == Scope::Project,
            Some(Ok(None) | Err(_)) => return Some(Survey::Full),
            None => {
                let of_projects =
                    self.projects_around(Some(cwd)).into_iter().flat_map(|it| it.entries.values());
                let entries = self.own.user_file.entries.values().chain(of_projects);
                entries.flatten().any(|server| server.scope == Scope::Project)
            }
        };
        is_per_project.then_some(Survey::ProjectRoot)
    }

    /// Looks a server up in the files as they were last read. The result may be only a last good definition, so ask
    /// [`Server::check_config`] before a call. `surroundings` serve to explain why a server is missing.
    pub fn get(
        &self,
        name: &str,
        cwd: Option<&Path>,
        surroundings: Option<&Surroundings>,
    ) -> Result<Arc<Server>, Error> {
        self.check_responsive(cwd)?;
        match self.definition(name, cwd)? {
            Some(server) => usable(name, &with_project_rules(server, cwd), &self.own.user_file.path),
            None => Err(self.unknown_server(&text::normalize_unicode(name), cwd, surroundings)),
        }
    }

    /// Looks a server up without the rules of `inProjects`, which concern a caller and not a session.
    /// Returns `None` if no file defines the name.
    fn definition(&self, name: &str, cwd: Option<&Path>) -> Result<Option<Arc<Server>>, Error> {
        let name = &*text::normalize_unicode(name);
        for project in self.projects_around(cwd) {
            let unqualified_name = name.strip_suffix(&project_suffix(&project.root)).unwrap_or(name);
            match project.entries.get(unqualified_name) {
                Some(entry) if self.own.trust.covers(project) => {
                    return usable(name, entry, project.file_of(unqualified_name)).map(Some);
                }
                Some(_) => return Err(Code::Denied.error(self.own.trust.refusal(project))),
                None if !project.problems.is_empty()
                    && self.own.trust.had_server(project, unqualified_name) =>
                {
                    let problems = project.problems.join(" ");
                    return Err(Code::BadConfig.error(format!("{problems} Fix the file.")));
                }
                None => {}
            }
        }
        let file = &self.own.user_file;
        match (self.user_entry(name, cwd), &file.error) {
            (Some(entry @ Ok(_)), _) | (Some(entry), None) => usable(name, entry, &file.path).map(Some),
            (None, _) if name == Server::DEMO && !file.may_define_demo => Ok(Some(self.own.demo.clone())),
            (_, Some(error)) => Err(error.clone()),
            (None, None) => Ok(None),
        }
    }

    /// Finds an entry of the user's that a caller in `cwd` can name, with or without its project's suffix.
    fn user_entry(&self, name: &str, cwd: Option<&Path>) -> Option<&Entry> {
        let entries = &self.own.user_file.entries;
        let by_qualified_name = || {
            let entry = entries.get(name.rsplit_once('@')?.0)?;
            entry.as_ref().is_ok_and(|server| server.name == name).then_some(entry)
        };
        entries.get(name).or_else(by_qualified_name).filter(|entry| is_visible(entry, cwd))
    }

    /// Returns what the store now holds for a server that was looked up earlier, or `None` if its session
    /// has no definition any more.
    pub fn current(&self, server: &Server) -> Option<Arc<Server>> {
        let current =
            self.definition(&server.name, server.project.as_deref()).ok()??.for_tenant(&server.tenant);
        // After a change of scope, the session's callers belong to other sessions.
        (current.tenant == server.tenant).then_some(current)
    }

    /// Returns the usable servers of the user's file, or the demo if it has none, and those of every
    /// trusted project that a caller has been in.
    pub fn all_known_servers(&self) -> Vec<Arc<Server>> {
        let trusted = self
            .projects
            .values()
            .map(|watched| &watched.project)
            .filter(|project| self.own.trust.covers(project));
        let of_projects = trusted.flat_map(|project| project.entries.values().cloned());
        let bound_to_projects = self.own.user_file.entries.values().filter(|entry| !is_visible(entry, None));
        let everywhere = self.defined_or_demo(None).unwrap_or_default().into_values();
        everywhere.chain(bound_to_projects.cloned()).chain(of_projects).flatten().collect()
    }

    /// Returns the user's entries, and those of every project that has been read. `cwd` selects only the rules of
    /// `inProjects`.
    pub fn all_with_projects(&self, cwd: Option<&Path>) -> Vec<PlacedEntry> {
        let mut all = IndexMap::new();
        let mut add = |name: &str, project: Option<&Path>, entry: Entry| {
            let id = name.to_owned() + &project.map(project_suffix).unwrap_or_default();
            let project = project.map(Path::to_owned);
            all.insert(id.clone(), PlacedEntry { id, name: name.to_owned(), project, entry });
        };
        for (name, entry) in self.defined_or_demo(None).unwrap_or_default() {
            add(&name, None, entry.and_then(|server| with_project_rules(server, cwd)));
        }
        for (name, entry) in &self.own.user_file.entries {
            if let Some(root) = entry.as_ref().ok().and_then(|server| server.project.as_deref()) {
                add(name, Some(root), entry.clone());
            }
        }
        for WatchedProject { project, .. } in self.projects.values() {
            let is_trusted = self.own.trust.covers(project);
            for (name, entry) in &project.entries {
                let entry =
                    if is_trusted { entry.clone() } else { Err(Unusable::Invalid(TRUST_LAPSED.to_owned())) };
                add(name, Some(&project.root), entry);
            }
        }
        all.into_values().collect()
    }

    /// Returns the roots of up to `limit` trusted projects, beginning with those that have been read.
    pub fn trusted_roots(&self, limit: usize) -> Vec<PathBuf> {
        let unread = self.own.trust.projects.keys().filter(|root| !self.projects.contains_key(*root));
        self.projects.keys().chain(unread).take(limit).cloned().collect()
    }

    /// Describes the files of trusted projects that cannot be read.
    pub fn project_problems(&self) -> Vec<String> {
        let mut problems: Vec<_> =
            self.projects.values().flat_map(|it| it.project.problems.clone()).collect();
        for source in &self.unresponsive {
            if let Source::Project(root) = source {
                problems.extend(self.check_responsive(Some(root)).err().map(|error| error.message));
            }
        }
        problems
    }

    /// Returns the user names that entries give in `runAs`.
    pub fn run_as_users(&self) -> Vec<String> {
        self.own
            .user_file
            .entries
            .values()
            .flatten()
            .filter_map(|server| server.launch.run_as.clone())
            .collect()
    }

    /// Returns each server that a caller in `cwd` can name, or the demo if there is no other.
    pub fn all(&self, cwd: Option<&Path>) -> Result<Entries, Error> {
        self.check_responsive(cwd)?;
        self.defined_or_demo(cwd)
    }

    fn defined_or_demo(&self, cwd: Option<&Path>) -> Result<Entries, Error> {
        let entries = self.defined(cwd);
        match &self.own.user_file.error {
            _ if !entries.is_empty() => Ok(entries),
            Some(error) => Err(error.clone()),
            None => Ok([(Server::DEMO.to_owned(), Ok(self.own.demo.clone()))].into()),
        }
    }

    fn defined(&self, cwd: Option<&Path>) -> Entries {
        let mut entries = self.own.user_file.entries.clone();
        entries.retain(|_, entry| is_visible(entry, cwd));
        for project in self.projects_around(cwd).into_iter().rev() {
            if self.own.trust.covers(project) {
                entries.extend(project.entries.clone());
            }
        }
        for entry in entries.values_mut() {
            if let Ok(server) = entry {
                *entry = with_project_rules(server.clone(), cwd);
            }
        }
        entries
    }

    /// Describes the broken edits to the user's file and to the settings.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(error) = &self.own.user_file.error {
            problems.push(format!(
                "{error} Until then, calls are refused for each server that the edit may concern."
            ));
        }
        problems.extend(self.check_responsive(None).err().map(|error| error.message));
        problems.extend(self.own.user_file.entry_errors.iter().cloned());
        problems.extend(self.own.live_settings.error.iter().map(|error| error.message.clone()));
        problems
    }

    /// Counts the [`Self::problems`], and the broken entries that have no last good definition.
    pub fn error_count(&self) -> usize {
        let entries = self.own.user_file.entries.values();
        self.problems().len() + entries.filter(|entry| matches!(entry, Err(Unusable::Invalid(_)))).count()
    }

    fn unknown_server(&self, name: &str, cwd: Option<&Path>, surroundings: Option<&Surroundings>) -> Error {
        if let Some(refusal) = surroundings.and_then(|it| it.refusal_of(name)) {
            return Code::Denied.error(refusal.to_owned());
        }
        let entries = self.defined(cwd);
        let known = if entries.is_empty() {
            "Only the built-in demo is available.".to_owned()
        } else {
            text::suggest_or_list(name, entries.keys().map(String::as_str))
        };
        let problems: String = surroundings
            .iter()
            .flat_map(|it| &it.broken_files)
            .map(|problem| format!(" {problem}"))
            .collect();
        Code::UnknownServer.error(format!(
            "Unknown MCP: {}. {known} Servers are defined in {}.{problems}",
            text::printable_name(name),
            self.own.user_file.path.display()
        ))
    }
}

/// Whether an entry of the user's exists for a caller in `cwd`, which depends on its `onlyIn`.
fn is_visible(entry: &Entry, cwd: Option<&Path>) -> bool {
    let project = entry.as_ref().ok().and_then(|server| server.project.as_deref());
    project.is_none_or(|root| is_inside(cwd, root))
}

/// Adds the restrictions that the server's `inProjects` has for a caller in `cwd`.
fn with_project_rules(server: Arc<Server>, cwd: Option<&Path>) -> Entry {
    let mut restricted = server.clone();
    for rules in server.project_rules.iter().filter(|rules| is_inside(cwd, &rules.folder)) {
        if rules.is_disabled {
            return Err(Unusable::DisabledIn(rules.folder.clone()));
        }
        Arc::make_mut(&mut restricted).tool_policy.restrict_by(&rules.tool_policy);
    }
    Ok(restricted)
}

fn usable(name: &str, entry: &Entry, file: &Path) -> Result<Arc<Server>, Error> {
    entry.clone().map_err(|cause| {
        let (name, cause) = (text::printable_name(name), as_sentence(&cause.to_string()));
        Code::BadConfig.error(format!("Cannot use {name}: {cause} See its entry in {}.", file.display()))
    })
}

impl Settings {
    /// Returns how long a shutdown may take with these servers, after which the daemon counts as hung.
    pub fn longest_shutdown(&self, home: &Home) -> Duration {
        let mut store = ServerStore::new(home, self);
        store.refresh(None);
        let servers = store.all_known_servers();
        let stop_timeouts = servers.iter().map(|server| server.supervision.stop_timeout);
        let longest_stop = stop_timeouts.fold(self.supervision.stop_timeout, Duration::max);
        // A stop waits twice: after closing stdin, and after SIGTERM.
        self.drain_timeout.0 + longest_stop * 2 + self.client_timeout.0
    }
}
