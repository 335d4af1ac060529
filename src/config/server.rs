//! The definition of one server, and the names that derive from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::package::Package;
use super::project_rules::ProjectRules;
use super::remote::Remote;
use super::{Home, Sandbox, Scope, Supervision, Tenant, ToolPolicy};
use crate::api::{self, Error};
use crate::platform::{own_process, paths};
use crate::util::json::JsonText;
use crate::util::subprocess;

const PROJECT_HASH_BYTES: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    /// The name in metrics and logs. A project's server has a suffix for that project.
    pub name: String,
    /// The root of the project that defines the server, or that its `onlyIn` names.
    pub project: Option<PathBuf>,
    pub description: Option<String>,
    pub launch: Launch,
    /// A hash of `launch`, which shows that it changed without revealing the secrets in it.
    pub fingerprint: String,
    /// The stored secrets that `launch` names.
    pub secret_names: BTreeSet<String>,
    /// Whether this is a local server whose entry leaves it to the setting `sandbox` whether it has one.
    pub follows_sandbox_setting: bool,
    pub supervision: Supervision,
    pub tool_policy: ToolPolicy,
    /// The further restrictions for callers in single projects.
    pub project_rules: Vec<ProjectRules>,
    /// Glob patterns of the tools that the gateway lists beside its own.
    pub direct_tools: Vec<String>,
    /// Whether the server's known secrets are removed from its results too.
    pub redacts_results: bool,
    pub scope: Scope,
    /// Empty in the config. [`Self::for_tenant`] fills it in for each caller.
    pub tenant: Tenant,
    /// Harmless mistakes in the entry, such as an unknown key.
    pub warnings: Vec<String>,
    /// Set if an edit broke the entry or its file, so that this is only the last good definition.
    pub entry_error: Option<Arc<Error>>,
    /// Set while the settings have a tool rule that cannot be followed.
    pub settings_error: Option<Arc<Error>>,
}

/// How to start or reach a server. Variables stay as written, and are expanded at each start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Launch {
    #[serde(flatten)]
    pub target: Target,
    pub env: BTreeMap<String, String>,
    pub env_file: Option<String>,
    pub inherit_env: Inherit,
    pub cwd: Option<String>,
    /// Where relative paths start: the config folder, or the project's root.
    pub folder: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roots: Option<Roots>,
    /// Whether the server is told that it may ask for a model's reply, which only a host can give.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sampling: bool,
    /// Whether the server is told that its client shows MCP Apps, which only a host can do.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub apps: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as: Option<String>,
    /// This is part of the launch so that an edit of it ends the sessions and catalogs that were made under the old value.
    #[serde(skip_serializing_if = "OnToolChange::is_notify")]
    pub on_tool_change: OnToolChange,
    /// The sandbox that is in force, whether the entry or the setting asks for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
}

impl Launch {
    pub(super) fn fingerprint(&self) -> String {
        hex::encode(Sha256::digest(JsonText::of(self).as_str()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Target {
    Program { command: String, args: Vec<String> },
    Package(Box<Package>),
    Remote(Box<Remote>),
}

impl Default for Target {
    fn default() -> Self {
        Self::Program { command: String::new(), args: Vec::new() }
    }
}

/// What happens to a definition that differs from the approved one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnToolChange {
    #[default]
    Notify,
    Hold,
}

impl OnToolChange {
    fn is_notify(&self) -> bool {
        *self == Self::Notify
    }
}

/// The folders that a server is told it may work in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Roots {
    /// `true` offers the session's directory, and `false` offers no roots.
    Offered(bool),
    Folders(Vec<String>),
}

/// Which of the owner's environment variables a server gets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Inherit {
    /// `true` passes on every variable, and `false` only the usual ones, such as PATH.
    All(bool),
    /// The usual variables, and those that match these globs.
    Names(Vec<String>),
}

impl Default for Inherit {
    fn default() -> Self {
        Self::All(false)
    }
}

impl Server {
    pub fn is_direct_tool(&self, tool: &str) -> bool {
        self.direct_tools.iter().any(|glob| wildmatch::WildMatch::new(glob).matches(tool))
    }

    pub const DEMO: &str = "demo";

    pub fn demo(supervision: Supervision) -> Self {
        let command = own_process::binary().to_string_lossy().into_owned();
        Self {
            name: Self::DEMO.to_owned(),
            description: Some("Built in, for trying things out".to_owned()),
            launch: Launch {
                target: Target::Program { command, args: vec![subprocess::DEMO.to_owned()] },
                ..Launch::default()
            },
            fingerprint: api::version().to_owned(),
            supervision,
            ..Self::default()
        }
    }

    /// Fails while the server's entry, its file or a restricting setting is broken. The mistake may be
    /// in a new restriction, so no call may be sent until it is fixed.
    pub fn check_config(&self) -> Result<(), Error> {
        match self.entry_error.as_ref().or(self.settings_error.as_ref()) {
            Some(error) => Err(Error::clone(error)),
            None => Ok(()),
        }
    }

    pub fn is_demo(&self) -> bool {
        self.fingerprint == api::version()
    }

    /// Whether a new or changed definition is kept from callers until it is approved.
    pub fn holds_changes(&self) -> bool {
        self.launch.on_tool_change == OnToolChange::Hold
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.launch.target, Target::Remote(_))
    }

    /// Whether all callers use one session. A server that takes stored secrets never has such a session, whatever its
    /// scope, so no named caller can reach a process that holds the owner's secrets.
    pub fn has_one_session(&self) -> bool {
        self.scope == Scope::Shared && self.secret_names.is_empty()
    }

    /// Whether this tenant's session may get its caller's secrets. With the scope `shared`, only the owner's may.
    pub fn may_take_secrets(&self) -> bool {
        self.scope != Scope::Shared || self.tenant.caller.is_none()
    }

    /// Returns the same definition for the session that the server's scope gives to `requester`.
    pub fn for_tenant(self: Arc<Self>, requester: &Tenant) -> Arc<Self> {
        let is_per_caller = !self.has_one_session() || requester.instance.is_some();
        let is_per_project = self.scope == Scope::Project;
        let tenant = Tenant {
            caller: requester.caller.clone().filter(|_| is_per_caller),
            directory: requester.directory.clone().filter(|_| is_per_project),
            instance: requester.instance.clone(),
        };
        if tenant == self.tenant { self } else { Arc::new(Self { tenant, ..(*self).clone() }) }
    }

    /// Returns the same definition with the tool limits of one caller, or of none.
    pub fn with_caller_rules(mut self: Arc<Self>, rules: Option<ToolPolicy>) -> Arc<Self> {
        if rules.is_some() || self.tool_policy.has_caller_rules() {
            Arc::make_mut(&mut self).tool_policy.set_caller_rules(rules);
        }
        self
    }

    /// Returns the name that commands take, which has no project suffix.
    pub fn unqualified_name(&self) -> &str {
        match self.name.rsplit_once('@') {
            Some((name, _)) if self.project.is_some() => name,
            _ => &self.name,
        }
    }

    /// Returns the key that tells this tenant's session from all others.
    pub fn session_key(&self) -> String {
        let mut key = self.log_name();
        if key.contains('#') {
            key = key.replace('#', "##");
        }
        if let Some(directory) = &self.tenant.directory {
            key += &project_suffix(directory);
        }
        if let Some(instance) = &self.tenant.instance {
            key.push('#');
            key += instance;
        }
        key
    }

    /// Returns the name of the log and the catalog, which one caller's sessions share.
    pub fn log_name(&self) -> String {
        self.name_for(self.tenant.caller.as_deref())
    }

    /// Whether `log_name` is the [`Self::log_name`] of this server for any caller.
    pub fn has_log_name(&self, log_name: &str) -> bool {
        let suffix = log_name.strip_prefix(&self.name_for(None));
        suffix
            .is_some_and(|suffix| suffix.is_empty() || (suffix.starts_with('~') && !suffix.starts_with("~~")))
    }

    /// Names the login and the project that this tenant is listed definitions for. All instances share them.
    pub fn pin_source(&self) -> String {
        let caller =
            self.tenant.caller.as_deref().filter(|_| self.scope != Scope::Shared).unwrap_or_default();
        caller.to_owned() + &self.tenant.directory.as_deref().map(project_suffix).unwrap_or_default()
    }

    /// Returns the name that the server's login is stored under.
    pub fn login_name(&self) -> String {
        self.name_for(self.tenant.caller.as_deref().filter(|_| self.scope != Scope::Shared))
    }

    /// Whether the entry stands in a project's file, and not in the user's.
    pub fn is_defined_by_project(&self) -> bool {
        self.project.as_ref() == Some(&self.launch.folder)
    }

    /// Returns the folder that holds the private homes of all sessions of this server.
    pub fn private_homes(&self, home: &Home) -> PathBuf {
        // An entry of the user's with `onlyIn` may have the same name as one in that project's own file.
        let origin = if self.is_defined_by_project() { "project" } else { "user" };
        home.private_homes().join(origin).join(paths::safe_file_stem(&self.name))
    }

    /// Returns the `HOME` of this tenant's sandbox.
    pub fn private_home(&self, home: &Home) -> PathBuf {
        let Tenant { caller, directory, instance } = &self.tenant;
        let mut name = match caller {
            Some(caller) => format!("caller-{}", paths::safe_file_stem(caller)),
            None if self.scope == Scope::Shared && instance.is_none() => "shared".to_owned(),
            None => "owner".to_owned(),
        };
        if let Some(directory) = directory {
            name += &project_suffix(directory);
        }
        if let Some(instance) = instance {
            name += &format!("+{}", paths::safe_file_stem(instance));
        }
        self.private_homes(home).join(name)
    }

    /// A separator in the server's own name is doubled, so that it cannot pass for another caller's.
    fn name_for(&self, caller: Option<&str>) -> String {
        let name = self.name.replace('~', "~~");
        match caller {
            Some(caller) => format!("{name}~{caller}"),
            None => name,
        }
    }
}

/// Returns what follows the name of a project's server. The path is hashed, since all users can read metrics.
pub fn project_suffix(root: &Path) -> String {
    format!("@{}", hex::encode(&Sha256::digest(root.as_os_str().as_encoded_bytes())[..PROJECT_HASH_BYTES]))
}

/// Removes what looks like a [`project_suffix`]. This is for a name whose [`Server`] is not at hand, as in a log.
pub fn without_project_suffix(name: &str) -> &str {
    let is_hash = |suffix: &str| hex::decode_to_slice(suffix, &mut [0; PROJECT_HASH_BYTES]).is_ok();
    name.rsplit_once('@').filter(|(_, suffix)| is_hash(suffix)).map_or(name, |(plain, _)| plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session_key(name: &str, scope: Scope, caller: Option<&str>, instance: Option<&str>) -> String {
        let tenant =
            Tenant { caller: caller.map(Into::into), directory: None, instance: instance.map(Into::into) };
        Arc::new(Server { name: name.to_owned(), scope, ..Server::default() })
            .for_tenant(&tenant)
            .session_key()
    }

    #[test]
    fn a_shared_server_has_one_session_unless_an_instance_is_asked_for() {
        assert_eq!(session_key("s", Scope::Shared, Some("first"), None), "s");
        assert_eq!(session_key("s", Scope::Shared, Some("first"), Some("two")), "s~first#two");
        assert_eq!(session_key("s", Scope::Caller, Some("first"), None), "s~first");
    }

    #[test]
    fn a_servers_name_cannot_pass_for_another_session() {
        assert_eq!(session_key("s~first#two", Scope::Caller, None, None), "s~~first##two");
    }

    #[test]
    fn only_a_projects_suffix_is_removed_from_a_name() {
        let qualified = format!("db@prod{}", project_suffix(Path::new("/project")));
        assert_eq!(without_project_suffix(&qualified), "db@prod");
        for name in ["db", "db@prod", "db@cafe"] {
            assert_eq!(without_project_suffix(name), name);
        }
    }
}
