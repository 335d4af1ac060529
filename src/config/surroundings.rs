//! What lies around a caller's directory. Finding it out reads the caller's disk, so it is done off the serving
//! thread, at most once for a request, and only for a request that needs it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Settings;
use super::project::Project;
use super::tenant::project_root;
use super::trust::Trust;
use crate::util::{blocking, clock};

/// How much of the surroundings a request needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Survey {
    /// The root of the caller's project, which selects the session of a server whose scope is `project`.
    ProjectRoot,
    /// The root, and the nearest project config, which may explain why a server is missing.
    Full,
}

#[derive(Debug, Default)]
pub struct Surroundings {
    pub project_root: PathBuf,
    /// The servers that the nearest project config defines, if the user does not trust it.
    untrusted_servers: HashSet<String>,
    /// Says why the `untrusted_servers` do not run. `None` if there are none.
    refusal: Option<String>,
    /// One message for each file of the nearest project that could not be read.
    pub(super) broken_files: Vec<String>,
}

impl Surroundings {
    pub(super) fn read(cwd: &Path, survey: Survey, settings: &Settings, trust: &Trust) -> Self {
        let mut surroundings = Self { project_root: project_root(cwd), ..Self::default() };
        if survey == Survey::Full
            && let Some(project) = Project::nearest(cwd, settings)
        {
            if !project.entries.is_empty() && !trust.covers(&project) {
                surroundings.refusal = Some(trust.refusal(&project));
                surroundings.untrusted_servers = project.entries.into_keys().collect();
            }
            surroundings.broken_files = project.problems;
        }
        surroundings
    }

    /// Stands in for the surroundings of a directory whose disk does not answer.
    pub(super) fn unreadable(cwd: &Path) -> Self {
        let timeout = clock::show(blocking::DISK_TIMEOUT);
        let problem = format!("Cannot read {} within {timeout}. Check its disk.", cwd.display());
        Self { project_root: cwd.to_owned(), broken_files: vec![problem], ..Self::default() }
    }

    /// Explains why the caller does not see the servers of the project that they are in.
    pub fn problems(&self) -> Vec<String> {
        self.refusal.iter().chain(&self.broken_files).cloned().collect()
    }

    /// Returns the reason why the server `name` does not run, if an untrusted project defines it.
    pub(super) fn refusal_of(&self, name: &str) -> Option<&str> {
        self.refusal.as_deref().filter(|_| self.untrusted_servers.contains(name))
    }
}
