//! What a daemon of release 1.0.0 would ignore in the config, and so run a server with fewer limits than it states.

use std::path::PathBuf;
use std::time::SystemTime;

use crate::api::{self, Action};
use crate::client::Client;
use crate::config::servers::{Entry, Unusable};
use crate::config::{Server, ServerStore, Target};
use crate::util::text;

/// The servers that a request may start, list or call.
#[derive(PartialEq, Eq)]
pub enum Servers {
    None,
    Named(Vec<String>),
    All,
}

impl Servers {
    pub fn of(action: &Action) -> Self {
        match action {
            Action::Call(call) | Action::Prompt(call) => Self::named(&call.step.server),
            Action::Batch(batch) => {
                Self::Named(batch.steps.iter().map(|step| step.call.server.clone()).collect())
            }
            Action::Read(read) => Self::named(&read.server),
            Action::Resources(listing) | Action::Prompts(listing) => Self::named(&listing.server),
            Action::Start(start) => Self::named(&start.server),
            Action::Tools { server }
            | Action::Describe { server, .. }
            | Action::Restart { server }
            | Action::Login { server, .. }
            | Action::Doctor { server: Some(server) } => Self::named(server),
            other if other.needs_environment() => Self::All,
            _ => Self::None,
        }
    }

    fn named(server: &str) -> Self {
        Self::Named(vec![server.to_owned()])
    }

    fn includes(&self, server: &str) -> bool {
        match self {
            Self::None => false,
            // A workflow may call any server.
            Self::Named(names) => {
                names.iter().any(|name| name == api::WORKFLOWS || text::normalize_unicode(name) == server)
            }
            Self::All => true,
        }
    }
}

/// Names the first new feature in the entries of `servers`. `started` is the daemon's start, if that is known.
pub fn of_config(client: &Client, servers: &Servers, started: Option<SystemTime>) -> Option<String> {
    let cwd = std::env::current_dir().ok();
    let mut store = ServerStore::new(&client.home, &client.settings);
    store.refresh(cwd.as_deref());
    if !store.problems().is_empty() {
        return Some("a config with a mistake, which may be in a restriction".to_owned());
    }
    let is_newer = |file: PathBuf| {
        file.metadata()
            .and_then(|it| it.modified())
            .is_ok_and(|time| started.is_none_or(|started| time > started))
    };
    let is_edited = is_newer(client.home.servers()) || is_newer(client.home.settings());
    let entries = store.all_with_projects(None);
    let mut used = entries.iter().filter(|it| servers.includes(&it.name) || servers.includes(&it.id));
    used.find_map(|it| of_entry(&it.name, &it.entry, is_edited))
}

/// Names the first new feature of one entry. `is_edited` says whether the entry or the settings may have changed since
/// the daemon started.
pub fn of_entry(name: &str, entry: &Entry, is_edited: bool) -> Option<String> {
    let feature = match entry {
        Ok(server) => of_server(server, is_edited)?,
        Err(Unusable::Disabled) => return None,
        Err(Unusable::DisabledIn(_)) => "the rule that disables it",
        Err(Unusable::Invalid(_)) => "a mistake, which may be in a restriction",
    };
    Some(format!("the server {} ({feature})", text::printable_name(name)))
}

fn of_server(server: &Server, is_edited: bool) -> Option<&'static str> {
    let is_of_project = server.is_defined_by_project();
    let features = [
        (server.launch.sandbox.is_some(), "sandbox"),
        (matches!(server.launch.target, Target::Package(_)), "package"),
        (server.holds_changes(), "onToolChange"),
        (server.redacts_results, "redactResults"),
        (!server.secret_names.is_empty(), "stored secrets"),
        (!server.project_rules.is_empty(), "inProjects"),
        (server.project.is_some() && !is_of_project, "onlyIn"),
        (server.tool_policy.confirms_writes(), "confirmWrites"),
        // That release has tool rules, but reads fewer of the ways to write them, few of other clients' among them, and
        // does not follow an edit of `mutating_tools`. Only the user's rules that it started with are left to it.
        (server.tool_policy.has_rules() && (is_edited || is_of_project), "tool rules"),
    ];
    features.into_iter().find_map(|(is_used, name)| is_used.then_some(name))
}
