//! The one way into the daemon for every front end. It authorizes, records and routes each request.

use std::cell::{OnceCell, RefCell};
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::advice::{Audience, Position};
use super::audit::{ActionObserver, AnonymousAuditLimiter, AuditSubject};
use super::context::{ActionContext, DaemonState};
use super::gateway::{self, KnownServer};
use super::pass_through::{self, PassThroughRequest};
use super::questions::ApiPeer;
use super::routes::{only_waits_for_starts, route};
use super::{calls, overview, reload, sessions};
use crate::api::{Action, Answer, Error, Event, Format, Health, Principal, Request, Response, SessionState};
use crate::auth::{self, Authenticator, CallerNames};
use crate::call::{CallContext, CallDeps, ClientPeer, CurrentClient, Frontend, RequestContext};
use crate::catalog::Catalog;
use crate::config::{CurrentSettings, Settings, SettingsSource, Survey};
use crate::embeddings::Embeddings;
use crate::jobs::{JobManager, OpenCalls};
use crate::platform::peer::UserId;
use crate::process::LaunchContext;
use crate::render::store::ResultStore;
use crate::session::{self, SessionDeps, SubscriptionHub};
use crate::telemetry::metrics::Refusal;
use crate::upstream::RequestNotification;
use crate::util::json::JsonText;
use crate::workflow::WorkflowStore;

/// The actions whose subject does not name every server that they use, and that may have to say why one is missing.
const EXPLAIN_ANY_SERVER: [&str; 5] = ["batch", "run", "servers", "skill", "doctor"];

/// Runs an action, records how it ended, and completes its error.
async fn observe<T>(
    context: &ActionContext,
    action: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let mut observer = ActionObserver::begin(&context.call, &context.subject);
    let result = action.await;
    observer.ending = Some(result.as_ref().map(drop).map_err(|error| error.code));
    result.map_err(|error| Audience::of(&context.call).explain(error, Position::Alone))
}

pub struct ActionRouter {
    daemon: Rc<DaemonState>,
    authenticator: Authenticator,
    anonymous_audit: AnonymousAuditLimiter,
    launch_directory: Arc<Path>,
    scratch_directory: Arc<Path>,
    /// The environment that the owner last called from, for servers that a request without one starts.
    owner_env: RefCell<Option<Arc<JsonText>>>,
}

impl ActionRouter {
    pub fn new(source: &SettingsSource, shared: Arc<SessionDeps>, address: SocketAddr) -> Self {
        let home = &source.home;
        let settings = shared.settings.get();
        let authenticator = Authenticator::new(home, shared.settings.clone());
        let in_progress = TaskTracker::new();
        let results = ResultStore::new(home, &settings);
        let writes = &shared.pending_writes;
        let caller_names = CallerNames::load(home, &settings.callers, writes.clone());
        let daemon = DaemonState {
            home: home.clone(),
            settings_source: source.clone(),
            reloading: Default::default(),
            address,
            started: Instant::now(),
            jobs: Rc::new(JobManager::new(home, &settings, writes.clone(), in_progress.clone())),
            open_calls: Rc::new(OpenCalls::load(home, &settings, results.clone(), writes.clone())),
            questions: Rc::default(),
            caller_names,
            workflows: WorkflowStore::new(home.workflows()),
            runs: crate::workflow::RunStore::new(home, &settings),
            discovery: Default::default(),
            last_results: Default::default(),
            search_indexes: Default::default(),
            embeddings: Embeddings::new(home, &settings),
            in_progress,
            shutdown: CancellationToken::new(),
            deps: Rc::new(CallDeps::start(shared, results)),
        };
        Self {
            daemon: Rc::new(daemon),
            authenticator,
            anonymous_audit: AnonymousAuditLimiter::default(),
            launch_directory: source.launch_directory.as_path().into(),
            scratch_directory: home.scratch().into(),
            owner_env: RefCell::default(),
        }
    }

    /// Serves one action. Dropping the future cancels the action, and its calls at their servers.
    pub async fn dispatch(
        &self,
        request: Request,
        context: RequestContext,
        peer: Rc<dyn ClientPeer>,
    ) -> Response {
        let Request { action, format, answers, .. } = request;
        if self.shutdown().is_cancelled() && !matches!(action, Action::Shutdown) {
            return session::shutting_down().with_advice().into();
        }
        let _in_progress = self.daemon.in_progress.token();
        let context = self.begin(AuditSubject::of(&action), context, peer, format, answers).await;
        let perform = async {
            auth::authorize_action(context.principal(), context.call.caller.acting_for.as_deref(), &action)?;
            match action {
                // `route` holds the state of every action, and a call is quicker without allocating all that.
                Action::Call(call) => calls::call(&context, call).await,
                action if only_waits_for_starts(&action) => {
                    let routed = self.shutdown().run_until_cancelled(Box::pin(route(&context, action))).await;
                    routed.unwrap_or_else(|| Err(session::shutting_down()))
                }
                action => Box::pin(route(&context, action)).await,
            }
        };
        let response = observe(&context, std::pin::pin!(perform)).await.unwrap_or_else(Response::from);
        Response { notices: context.call.history.take_notices(), ..response }
    }

    /// Serves one request of a pass-through host to the server `name`.
    pub async fn pass_through(
        &self,
        name: &str,
        request: PassThroughRequest,
        context: RequestContext,
        peer: Rc<dyn ClientPeer>,
    ) -> Result<JsonText, Error> {
        if self.shutdown().is_cancelled() {
            return Err(session::shutting_down().with_advice());
        }
        let _in_progress = self.daemon.in_progress.token();
        let sink = peer.notification_sink();
        let context = self.begin(request.subject(name), context, peer, Format::Json, Vec::new()).await;
        let result = pass_through::perform(&context, name, request).await;
        // The result must stay the server's own, so the daemon's notices reach the host as log messages.
        for notice in context.call.history.take_notices() {
            let params = JsonText::empty_object().with("level", &"notice").with("logger", &"mcp-on-demand");
            sink(RequestNotification::Log(params.with("data", &notice)));
        }
        result
    }

    /// Returns what the server `name` says of itself, for a pass-through host's handshake.
    pub async fn server_profile(&self, name: &str, context: RequestContext) -> Result<Arc<Catalog>, Error> {
        let _in_progress = self.daemon.in_progress.token();
        let subject = AuditSubject {
            action: "initialize",
            server: Some(crate::util::text::printable_name(name)),
            ..Default::default()
        };
        let peer = self.api_peer(&context.principal, None, false);
        let context = self.begin(subject, context, peer, Format::Json, Vec::new()).await;
        let profile = async { pass_through::profile(&context, &context.call.resolve(name)?).await };
        let until_shutdown = async {
            self.shutdown()
                .run_until_cancelled(profile)
                .await
                .unwrap_or_else(|| Err(session::shutting_down()))
        };
        observe(&context, until_shutdown).await
    }

    /// Returns the servers that the caller may use, with their tools if those are cached.
    pub async fn known_servers(&self, context: RequestContext) -> Vec<KnownServer> {
        gateway::known_servers(&self.begin_lookup(context, None).await).await
    }

    pub async fn servers_with_direct_tools(
        &self,
        context: RequestContext,
        peer: Rc<dyn ClientPeer>,
    ) -> Vec<KnownServer> {
        gateway::servers_with_direct_tools(&self.begin_lookup(context, Some(peer)).await).await
    }

    /// Returns a server's own instructions, which may be empty, or `None` if the server has never been seen.
    /// This follows an action of the same request, which has reloaded the config.
    pub async fn server_instructions(&self, name: &str, context: RequestContext) -> Option<String> {
        let peer = self.api_peer(&context.principal, None, false);
        let context = self.context_for(AuditSubject::default(), context, peer, Format::Text, Vec::new());
        gateway::server_instructions(&context, name).await
    }

    /// Begins a request that only reads what every role may view, and so is not recorded.
    async fn begin_lookup(&self, context: RequestContext, peer: Option<Rc<dyn ClientPeer>>) -> ActionContext {
        let peer = peer.unwrap_or_else(|| self.api_peer(&context.principal, None, false));
        self.begin(AuditSubject::default(), context, peer, Format::Text, Vec::new()).await
    }

    /// Reloads the config, so that an edit takes effect with the next request.
    async fn begin(
        &self,
        subject: AuditSubject,
        mut request: RequestContext,
        peer: Rc<dyn ClientPeer>,
        format: Format,
        answers: Vec<Answer>,
    ) -> ActionContext {
        // A desktop host's environment often lacks variables, so only a shell's is kept for later requests.
        if let Some(env) = request.env.as_ref().filter(|_| request.frontend == Frontend::Api) {
            self.owner_env.replace(Some(env.clone()));
        }
        let deps = &self.daemon.deps;
        deps.reload_config(request.cwd.as_deref()).await;
        if EXPLAIN_ANY_SERVER.contains(&subject.action) {
            Box::pin(deps.survey(&mut request, Survey::Full)).await;
        } else {
            deps.survey_if_needed(&mut request, subject.server.as_deref()).await;
        }
        self.context_for(subject, request, peer, format, answers)
    }

    /// Uses the config as it was last read.
    fn context_for(
        &self,
        subject: AuditSubject,
        request: RequestContext,
        peer: Rc<dyn ClientPeer>,
        format: Format,
        answers: Vec<Answer>,
    ) -> ActionContext {
        let deps = &self.daemon.deps;
        let launch_context = self.launch_context(&request);
        let call = Rc::new(CallContext::new(
            deps.clone(),
            request,
            launch_context,
            CurrentClient::new(peer, answers),
        ));
        ActionContext { daemon: self.daemon.clone(), call, format, subject, result_handle: OnceCell::new() }
    }

    /// A guest's server gets neither the guest's directory nor their environment.
    fn launch_context(&self, request: &RequestContext) -> LaunchContext {
        let scratch = &self.scratch_directory;
        if request.principal.guest_name().is_some() || request.acting_for.is_some() {
            return LaunchContext::for_guest(scratch.clone());
        }
        let env = request.env.clone().or_else(|| self.owner_env.borrow().clone());
        match &request.cwd {
            Some(cwd) => LaunchContext::at(cwd, env),
            None => {
                LaunchContext::with_default_directory(self.launch_directory.clone(), scratch.clone(), env)
            }
        }
    }

    /// Makes the peer for a request of the action API. `events` is the stream of its reply, if that is streamed.
    pub fn api_peer(
        &self,
        principal: &Principal,
        events: Option<mpsc::Sender<Event>>,
        is_interactive: bool,
    ) -> Rc<dyn ClientPeer> {
        let caller = principal.guest_name().map(str::to_owned);
        Rc::new(ApiPeer { caller, events, is_interactive, questions: self.daemon.questions.clone() })
    }

    pub async fn principal_with_token(&self, token: &str) -> Option<Rc<Principal>> {
        let principal = self.authenticator.by_token(token).await?;
        Some(self.daemon.caller_names.distinguish(principal, &self.settings().callers).await)
    }

    pub async fn principal_of_user(&self, user: UserId) -> Option<Rc<Principal>> {
        let server_users = async {
            self.daemon.deps.reload_config(None).await;
            self.daemon.deps.shared.servers.lock().run_as_users()
        };
        let principal = self.authenticator.by_user(user, server_users).await?;
        Some(self.daemon.caller_names.distinguish(principal, &self.settings().callers).await)
    }

    /// Records a request that a front end rejected before it became an action.
    pub fn record_rejection(&self, frontend: Frontend, caller: Option<&Principal>, refusal: Refusal) {
        self.anonymous_audit.record_rejection(&self.daemon.deps.shared, frontend, caller, refusal);
    }

    /// Returns the tools of a server if they are known without asking it.
    pub async fn cached_tools(&self, name: &str, context: &RequestContext) -> Option<Arc<Catalog>> {
        let server = self.daemon.deps.resolve(context, name).ok()?;
        self.daemon.deps.shared.catalogs.get(&server).await
    }

    pub async fn subscription_hub(
        &self,
        name: &str,
        context: &RequestContext,
    ) -> Result<Arc<SubscriptionHub>, Error> {
        auth::authorize(&context.principal, auth::Permission::Subscribe)?;
        let deps = &self.daemon.deps;
        deps.reload_config(context.cwd.as_deref()).await;
        let mut context = context.clone();
        deps.survey_if_needed(&mut context, Some(name)).await;
        Ok(deps.shared.hubs.of(&*deps.resolve(&context, name)?))
    }

    pub fn may_read_log(&self, name: &str, context: &RequestContext) -> bool {
        let server = self.daemon.deps.resolve(context, name);
        server.is_ok_and(|server| auth::authorize_operating(&context.principal, &server).is_ok())
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.daemon.deps.settings()
    }

    pub fn current_settings(&self) -> &CurrentSettings {
        &self.daemon.deps.shared.settings
    }

    /// Reloads the settings for a signal. Nobody gets a reply, so the outcome is only logged.
    pub async fn reload_for_signal(&self) {
        let _ = reload::reload_and_log(&self.daemon, "SIGHUP").await;
    }

    /// Waits for a reload that is under way. The sender of SIGHUP cannot wait for it, and yet may rely on the new
    /// settings for the very next request.
    pub async fn wait_for_reload(&self) {
        if self.daemon.reloading.try_read().is_err() {
            drop(Box::pin(self.daemon.reloading.read()).await);
        }
    }

    pub fn is_tracing(&self) -> bool {
        self.daemon.deps.shared.tracer.is_on()
    }

    /// Once this fires, no action is accepted, and the daemon drains and exits.
    pub fn shutdown(&self) -> &CancellationToken {
        &self.daemon.shutdown
    }

    pub async fn metrics(&self) -> prometheus::Result<String> {
        self.daemon.deps.shared.savings.count_now();
        overview::metrics(&self.daemon).await
    }

    /// Returns `None` if the supervisor has died, after which no server can be started.
    pub async fn health(&self) -> Option<Health> {
        let sessions = &self.daemon.deps.sessions;
        let statuses: Vec<_> =
            sessions.statuses().await.into_iter().filter_map(|it| it.seen_from(None)).collect();
        sessions.is_alive().then(|| Health {
            status: "ok".to_owned(),
            pid: std::process::id(),
            uptime: self.daemon.started.elapsed().as_secs(),
            active_sessions: sessions::active_names(&statuses),
        })
    }

    /// Whether no server runs and no action is under way.
    pub async fn is_idle(&self) -> bool {
        let statuses = self.daemon.deps.sessions.statuses().await;
        statuses
            .iter()
            .all(|status| matches!(status.detail.state, SessionState::Stopped | SessionState::Failed))
            && self.daemon.in_progress.is_empty()
    }

    /// Waits for the actions and jobs under way, and for any OAuth token that is being renewed.
    pub async fn drained(&self) {
        self.daemon.deps.sessions.begin_drain();
        self.daemon.in_progress.close();
        self.daemon.in_progress.wait().await;
        self.daemon.deps.shared.logins.wait_for_renewals().await;
    }

    pub async fn stop_sessions(&self) {
        self.daemon.deps.sessions.close().await;
    }
}
