//! What the pipeline's stages work with: the daemon's services, and the state of one request.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::client::CurrentClient;
use super::history::History;
use super::open_questions::{ListedQuestion, OpenQuestions};
use super::request::{CallRequest, Frontend, RequestContext};
use crate::api::overview::{AnswerBy, OpenQuestion};
use crate::api::{Code, Delivery, Error, Principal, WORKFLOWS};
use crate::auth::CallerQuotas;
use crate::config::{self, Server, Settings, Survey, ToolPolicy, caller_policy};
use crate::process::LaunchContext;
use crate::render::store::ResultStore;
use crate::session::{SessionDeps, Sessions};
use crate::util::{clock, text};

/// A call that is sent this soon after its request arrived does not check the config files a second time.
const CONFIG_FRESHNESS: Duration = Duration::from_millis(1);

/// The services that all calls share.
pub struct CallDeps {
    pub shared: Arc<SessionDeps>,
    pub sessions: Sessions,
    pub quotas: CallerQuotas,
    pub results: ResultStore,
    pub open_questions: OpenQuestions,
    next_requester_id: Cell<u64>,
}

impl CallDeps {
    pub fn start(shared: Arc<SessionDeps>, results: ResultStore) -> Self {
        Self {
            sessions: Sessions::start(shared.clone()),
            quotas: CallerQuotas::new(shared.settings.clone()),
            open_questions: OpenQuestions::default(),
            next_requester_id: Cell::new(0),
            shared,
            results,
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.shared.settings.get()
    }

    /// Reads the config files that have changed, and tells the sessions. Every request begins with this.
    pub async fn reload_config(&self, cwd: Option<&Path>) {
        config::reload(&self.shared.servers, cwd).await;
        let has_changed = self.shared.servers.lock().take_change();
        if has_changed {
            self.shared.free_removed_servers();
            self.sessions.reconcile().await;
        }
    }

    /// Looks around the caller's directory, if the request needs that to use the server `name`, or any server.
    pub async fn survey_if_needed(&self, request: &mut RequestContext, name: Option<&str>) {
        let needed = request.cwd.as_deref().and_then(|cwd| self.shared.servers.lock().survey_for(name, cwd));
        if let Some(survey) = needed {
            Box::pin(self.survey(request, survey)).await;
        }
    }

    pub async fn survey(&self, request: &mut RequestContext, survey: Survey) {
        if let Some(cwd) = &request.cwd {
            request.surroundings = Some(Rc::new(config::survey(&self.shared.servers, cwd, survey).await));
        }
    }

    /// Finds the definition of a server for one caller. The definition names that caller's session, log and login,
    /// so every look-up must come through here.
    pub fn resolve(&self, request: &RequestContext, name: &str) -> Result<Arc<Server>, Error> {
        let principal = &request.principal;
        if !principal.may_use(&text::normalize_unicode(name)) {
            return Err(principal.server_refusal(name));
        }
        let found =
            self.shared.servers.lock().get(name, request.cwd.as_deref(), request.surroundings.as_deref());
        match found {
            Ok(server) => Ok(self.limit_tools(principal, server.for_tenant(&request.tenant()))),
            // The usual message suggests other servers, which this caller may not know of.
            Err(error) if error.code == Code::UnknownServer && !principal.may_use_all_servers() => {
                let name = text::printable_name(name);
                Err(Code::UnknownServer.error(match request.frontend {
                    Frontend::Api => format!("Unknown MCP: {name}. See yours with: mcp-on-demand servers"),
                    Frontend::Mcp => {
                        format!("Unknown MCP: {name}. Call search without a query to list the servers.")
                    }
                }))
            }
            Err(error) => Err(error),
        }
    }

    /// Adds the tool limits of `principal` to the policy of `server`. Lists and calls then obey both.
    pub fn limit_tools(&self, principal: &Principal, server: Arc<Server>) -> Arc<Server> {
        if principal.tool_limits.is_empty() {
            return server;
        }
        let rules = self.caller_rules(principal, server.unqualified_name());
        server.with_caller_rules(Some(rules))
    }

    /// Returns the rules that the tool limits of `principal` make for the server `name`.
    pub fn caller_rules(&self, principal: &Principal, name: &str) -> ToolPolicy {
        caller_policy::rules_for(&principal.tool_limits, name, || self.server_names())
    }

    /// Returns every name that a tool pattern may have as its server.
    pub fn server_names(&self) -> Vec<String> {
        let servers = self.shared.servers.lock().all_known_servers();
        let names = servers.iter().map(|server| server.unqualified_name());
        names.chain([WORKFLOWS]).map(str::to_owned).collect()
    }
}

/// The state of one request, which all the calls of a batch share.
pub struct CallContext {
    pub deps: Rc<CallDeps>,
    /// The settings as they were when the request arrived.
    pub settings: Arc<Settings>,
    pub caller: RequestContext,
    /// The directory and environment of a server that this request starts.
    pub launch_context: LaunchContext,
    pub client: CurrentClient,
    pub history: History,
    /// Tells this request's calls from those of others, when a server asks a question without naming its call.
    pub(super) requester_id: u64,
    /// When the request's arrival reloaded the config. The first call clears it, so that later calls reload.
    config_loaded_at: Cell<Option<Instant>>,
}

impl CallContext {
    /// Call this right after [`CallDeps::reload_config`].
    pub fn new(
        deps: Rc<CallDeps>,
        request: RequestContext,
        launch_context: LaunchContext,
        client: CurrentClient,
    ) -> Self {
        let requester_id = match &request.host_request {
            Some(host) => host.requester_id,
            None => deps.next_requester_id.replace(deps.next_requester_id.get() + 1),
        };
        let config_loaded_at = Cell::new(Some(Instant::now()));
        Self {
            settings: deps.settings(),
            deps,
            caller: request,
            launch_context,
            client,
            history: History::default(),
            requester_id,
            config_loaded_at,
        }
    }

    /// Makes the context of a job that this request starts.
    pub fn for_job(&self, request: RequestContext, client: CurrentClient) -> Self {
        let job = Self::new(self.deps.clone(), request, self.launch_context.clone(), client);
        job.config_loaded_at.set(self.config_loaded_at.get());
        job
    }

    pub fn resolve(&self, name: &str) -> Result<Arc<Server>, Error> {
        self.deps.resolve(&self.caller, name)
    }

    /// Resolves `name` in the config as it is on the disk now.
    pub(super) async fn resolve_again(&self, name: &str) -> Result<Arc<Server>, Error> {
        if self.config_loaded_at.take().is_none_or(|loaded| loaded.elapsed() > CONFIG_FRESHNESS) {
            self.deps.reload_config(self.caller.cwd.as_deref()).await;
        }
        self.resolve(name)
    }

    /// Shows on the status page and in the metrics that `request` waits for an answer. `message` must hold no secret.
    pub(super) fn list_question(
        &self,
        server: &Server,
        request: &CallRequest,
        message: &str,
        answer_by: AnswerBy,
    ) -> ListedQuestion<'_> {
        let asked = &self.caller.principal;
        let question = OpenQuestion {
            asked_at: clock::format_rfc3339(SystemTime::now()),
            caller: asked.unique_name(),
            server: server.name.clone(),
            tool: request.tool().map(text::printable_name),
            message: Some(message.to_owned()),
            answer_by,
        };
        self.deps.open_questions.add(asked, question, &self.deps.shared.metrics)
    }

    /// Runs a jq filter within the caller's quota. Its errors are marked as `NotSent`.
    pub async fn run_filter<T>(&self, filter: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let _permit = self.deps.quotas.acquire_filter_permit(&self.caller.principal).await;
        filter.await.map_err(|error| error.with_delivery(Delivery::NotSent))
    }
}
