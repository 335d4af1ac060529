//! The user's trust in projects. A cloned repository must not run commands just because someone changed into it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::project::{Digests, Project};
use super::{Home, document};
use crate::api::units::Size;
use crate::api::{Code, Error};
use crate::platform::files;

const FORMAT_VERSION: u32 = 1;
/// This is enough for tens of thousands of projects.
const MAX_TRUST_SIZE: Size = Size::mebibytes(16);

/// The content of `trust.json`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trust {
    version: u32,
    pub projects: BTreeMap<PathBuf, Trusted>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Trusted {
    files: Digests,
    /// The names are kept so that none resolves to the user's own server when the project's file breaks.
    servers: Vec<String>,
    /// Whether a file stated a sandbox. A sandboxed server that may write in the project could delete that file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_sandbox: bool,
}

impl Default for Trust {
    fn default() -> Self {
        Self { version: FORMAT_VERSION, projects: BTreeMap::new() }
    }
}

impl Trust {
    pub fn load(home: &Home) -> Result<Self, Error> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Code::BadConfig.error(format!(
                "Cannot read {}: {cause}. Delete it, and trust your projects again.",
                home.trust().display()
            ))
        };
        let content = document::read(&home.trust(), MAX_TRUST_SIZE).map_err(|cause| unreadable(&cause))?;
        match content.map(|content| serde_json::from_slice::<Self>(&content)) {
            None => Ok(Self::default()),
            Some(Ok(trust)) if trust.version == FORMAT_VERSION => Ok(trust),
            Some(Ok(_)) => Err(unreadable(&"a newer version wrote it")),
            Some(Err(cause)) => Err(unreadable(&cause)),
        }
    }

    pub fn save(&self, home: &Home) -> Result<(), Error> {
        let content = serde_json::to_vec_pretty(self).map_err(std::io::Error::from);
        content
            .and_then(|content| files::write_atomically(&home.trust(), &content))
            .map_err(|cause| home.write_error(&cause))
    }

    pub fn grant(&mut self, project: Project) {
        let has_sandbox = project.entries.values().flatten().any(|server| server.launch.sandbox.is_some());
        self.projects.insert(
            project.root,
            Trusted { files: project.digests, servers: project.entries.into_keys().collect(), has_sandbox },
        );
    }

    /// Whether every file that defines a server is as it was when the project was trusted.
    pub fn covers(&self, project: &Project) -> bool {
        let trusted = self.projects.get(&project.root);
        trusted.is_some_and(|trusted| {
            project.digests.iter().all(|(file, digest)| trusted.files.get(file) == Some(digest))
                && (!trusted.has_sandbox || project.digests.len() == trusted.files.len())
        })
    }

    /// Explains why the servers of a project that this trust does not cover do not run.
    pub fn refusal(&self, project: &Project) -> String {
        let was_trusted = self.projects.contains_key(&project.root);
        let state = if was_trusted { "has changed since it was trusted" } else { "is not trusted" };
        format!(
            "The config of the project {} {state}, so its servers do not run. Have the user review it with \
             `mcp-on-demand trust --dry-run`, and allow it with `mcp-on-demand trust`.",
            project.root.display()
        )
    }

    /// Whether the project had a server of this name when it was trusted.
    pub fn had_server(&self, project: &Project, name: &str) -> bool {
        self.projects
            .get(&project.root)
            .is_some_and(|trusted| trusted.servers.iter().any(|server| server == name))
    }
}
