//! What the actions work with: the daemon's state, and the request that is being served.

use std::cell::OnceCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::audit::AuditSubject;
use super::discovery::Discovery;
use super::last_results::LastResults;
use super::questions::PendingQuestions;
use super::search_indexes::SearchIndexes;
use crate::api::{Error, Format, Principal, Response, Role, data};
use crate::auth::CallerNames;
use crate::call::{CallContext, CallDeps, Frontend};
use crate::catalog::Catalog;
use crate::config::servers::Entries;
use crate::config::{Home, Server, Settings, SettingsSource};
use crate::embeddings::Embeddings;
use crate::jobs::{JobManager, OpenCalls};
use crate::render::store::ResultStore;
use crate::session::{ReadySession, SessionDeps, Status};
use crate::workflow::{self, RunStore, WorkflowStore, Workflows};

pub struct DaemonState {
    pub deps: Rc<CallDeps>,
    pub home: Home,
    pub settings_source: SettingsSource,
    /// A reload holds this for writing, from before it reads the settings until they are in effect.
    pub reloading: tokio::sync::RwLock<()>,
    pub address: SocketAddr,
    pub started: Instant,
    pub jobs: Rc<JobManager>,
    pub open_calls: Rc<OpenCalls>,
    pub questions: Rc<PendingQuestions>,
    pub caller_names: CallerNames,
    pub workflows: WorkflowStore,
    pub runs: Arc<RunStore>,
    pub discovery: Discovery,
    pub last_results: LastResults,
    pub search_indexes: SearchIndexes,
    pub embeddings: Embeddings,
    /// The requests and jobs under way, which the daemon waits for before it exits.
    pub in_progress: TaskTracker,
    /// Once this fires, no action is accepted, and the daemon drains and exits.
    pub shutdown: CancellationToken,
}

#[derive(Clone)]
pub struct ActionContext {
    pub daemon: Rc<DaemonState>,
    pub call: Rc<CallContext>,
    pub format: Format,
    pub subject: AuditSubject,
    /// The one handle through which this request stores results, so that they do not evict each other.
    pub result_handle: OnceCell<ResultStore>,
}

impl ActionContext {
    pub fn settings(&self) -> &Settings {
        &self.call.settings
    }

    pub fn shared(&self) -> &SessionDeps {
        &self.call.deps.shared
    }

    pub fn principal(&self) -> &Principal {
        &self.call.caller.principal
    }

    /// An MCP host has no shell, so advice for it names the gateway's tools and not commands.
    pub fn is_for_host(&self) -> bool {
        self.call.caller.frontend == Frontend::Mcp
    }

    pub fn add_notice(&self, notice: String) {
        self.call.history.add_notice(notice);
    }

    /// The stored results of this caller.
    pub fn results(&self) -> ResultStore {
        self.result_handle.get_or_init(|| self.call.deps.results.of(self.principal().guest_name())).clone()
    }

    /// The workflows that this caller may run.
    pub async fn workflows(&self) -> Rc<Workflows> {
        let workflows = self.daemon.workflows.visible_to(self.principal(), self.settings()).await;
        if self.principal().tool_limits.is_empty() {
            return workflows;
        }
        Box::pin(workflow::within_tool_limits(&self.call, workflows)).await
    }

    /// The entries of the servers that this caller may use, broken and disabled ones too.
    pub fn servers(&self) -> Result<Entries, Error> {
        let all = self.shared().servers.lock().all(self.call.caller.cwd.as_deref())?;
        let tenant = self.call.caller.tenant();
        let allowed = all.into_iter().filter(|(name, _)| self.principal().may_use(name));
        let for_caller =
            |server: Arc<Server>| self.call.deps.limit_tools(self.principal(), server.for_tenant(&tenant));
        Ok(allowed.map(|(name, entry)| (name, entry.map(for_caller))).collect())
    }

    /// Returns the session of `server`. A server that is stopped runs just long enough to be listed.
    pub async fn probe(&self, server: &Arc<Server>) -> Result<Arc<ReadySession>, Error> {
        self.call.deps.sessions.probe(server, &self.call.launch_context).await
    }

    /// The sessions that this caller may see, each under the name that they know it by.
    pub async fn sessions(&self) -> Vec<Status> {
        let statuses = self.call.deps.sessions.statuses().await.into_iter();
        statuses
            .filter_map(|status| status.seen_from(self.call.caller.cwd.as_deref()))
            .filter(|status| self.may_see(status))
            .collect()
    }

    /// The sessions that this caller may see in any project, each under the name that commands take.
    pub async fn sessions_of_all_projects(&self) -> Vec<Status> {
        let mut statuses = self.call.deps.sessions.statuses().await;
        statuses.retain(|status| status.server.project.is_none() || self.may_see_projects());
        for status in &mut statuses {
            status.detail.name = status.server.unqualified_name().to_owned();
        }
        statuses.retain(|status| self.may_see(status));
        statuses
    }

    /// Projects are the owner's. A list of server names cannot grant one, because any project may use those names.
    pub fn may_see_projects(&self) -> bool {
        self.principal().role >= Role::Admin && self.principal().may_use_all_servers()
    }

    fn may_see(&self, status: &Status) -> bool {
        let principal = self.principal();
        let is_shared = status.server.has_one_session() && status.detail.instance.is_none();
        let is_own = status.detail.caller.as_deref() == principal.guest_name();
        principal.may_use(&status.detail.name) && (is_shared || is_own || principal.role >= Role::Admin)
    }

    /// The mistakes in the config files. Only an admin can fix them, so others are told of none.
    pub fn config_problems(&self) -> Vec<String> {
        if self.principal().role >= Role::Admin {
            self.shared().servers.lock().problems()
        } else {
            Vec::new()
        }
    }

    pub fn mention_config_problems(&self) {
        self.call.history.add_notices(self.config_problems());
    }

    /// Tells the caller of a change that nobody has been told of, or else of what `catalog` lacks because it is held.
    pub fn mention_changes(&self, server: &Server, catalog: &Catalog) {
        let unannounced = self.shared().catalogs.screen.take_notice(server);
        self.call.history.add_notices(unannounced.or_else(|| catalog.held_notice(server)));
    }

    /// Replies with `data` or with `text`, whichever the caller asked for.
    pub fn respond(&self, data: &impl Serialize, text: String) -> Response {
        match self.format {
            Format::Json => Response::of(data),
            Format::Text => Response::text(text),
        }
    }

    pub fn respond_with_message(&self, message: String) -> Response {
        self.respond(&data::Message { message: message.clone() }, message)
    }
}

/// Puts each item on a line, or returns `if_empty`.
pub fn lines_or(items: impl IntoIterator<Item = impl ToString>, if_empty: &str) -> String {
    let lines: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if lines.is_empty() { if_empty.to_owned() } else { lines.join("\n") }
}
