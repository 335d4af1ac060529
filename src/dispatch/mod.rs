//! One action in, one reply out. Every door comes through here, so none can skip a timeout, a
//! limit or a metric.

mod arguments;
mod batch;
mod call;
mod context;
mod discover;
mod doctor;
mod excerpt;
pub mod file_refs;
mod interview;
mod jobs;
mod lean;
mod login;
mod logs;
mod primitives;
mod references;
mod relay;
mod reply;
mod send;
mod sessions;
mod survey;
mod workflows;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::{Action, Answer, Error, Format, Health, Request, SessionDetail, SessionState};
use crate::catalog::search::Index;
use crate::config::{Home, Server, Settings};
use crate::json::JsonText;
use crate::process::{self, Origin};
use crate::render::store::ResultStore;
use crate::supervisor::{self, Link, Services, Sessions};
pub use context::{Caller, Context, Door, Host, Relayed};
use interview::OpenQuestions;
use jobs::Jobs;
pub use relay::Relay;
use reply::Reply;
use survey::Surveys;

pub struct Dispatcher {
    pub settings: Settings,
    services: Arc<Services>,
    sessions: Sessions,
    surveys: Surveys,
    questions: OpenQuestions,
    jobs: Jobs,
    workflows: tokio::sync::Mutex<Option<Rc<workflows::Workflows>>>,
    /// How many actions there have been.
    parties: Cell<u64>,
    index: tokio::sync::Mutex<Option<Arc<Index>>>,
    results: ResultStore,
    home: Home,
    address: SocketAddr,
    started: Instant,
    launch_directory: PathBuf,
    /// The environment that the owner last called from.
    owner_env: RefCell<Option<Arc<JsonText>>>,
    actions: TaskTracker,
    /// Once this fires no action is accepted, and the daemon drains and exits.
    pub shutdown: CancellationToken,
}

/// One action under way.
struct Task<'a> {
    daemon: &'a Rc<Dispatcher>,
    context: Context,
    format: Format,
    origin: Origin,
    /// Tells this caller's requests from others' at a server.
    party: u64,
    /// Those that no question has used yet.
    answers: RefCell<VecDeque<Answer>>,
    has_answers: bool,
    is_interactive: Cell<bool>,
    notices: RefCell<Vec<String>>,
    /// By session, the process that served this action's last call there.
    last_links: RefCell<HashMap<String, Arc<Link>>>,
    /// The server behind a stored result or a job, for a host to be told.
    source: RefCell<Option<String>>,
}

impl Dispatcher {
    pub fn new(
        home: &Home,
        settings: Settings,
        services: Arc<Services>,
        address: SocketAddr,
        launch_directory: PathBuf,
    ) -> Self {
        Self {
            surveys: Surveys::default(),
            questions: OpenQuestions::default(),
            jobs: Jobs::new(home, &settings),
            workflows: tokio::sync::Mutex::default(),
            parties: Cell::default(),
            index: tokio::sync::Mutex::default(),
            results: ResultStore::new(home, &settings),
            home: home.clone(),
            sessions: Sessions::start(services.clone()),
            settings,
            services,
            address,
            started: Instant::now(),
            launch_directory,
            owner_env: RefCell::default(),
            actions: TaskTracker::new(),
            shutdown: CancellationToken::new(),
        }
    }

    /// `None` if the caller hung up first. Their calls are then cancelled at the server.
    pub async fn dispatch(self: &Rc<Self>, request: Request, context: Context) -> Option<JsonText> {
        let Request { action, format, answers, interactive, caller_env, .. } = request;
        if self.shutdown.is_cancelled() && matches!(action, Action::Shutdown) {
            return Some(Reply::message("Shutting down").finish(format, &[]));
        }
        if let Some(env) = caller_env {
            self.owner_env.replace(Some(Arc::new(env)));
        }
        let perform = async |task: &Task| {
            task.is_interactive.set(interactive);
            let reply =
                task.perform(action).await.unwrap_or_else(Reply::from).finish(format, &task.notices.take());
            Ok(task
                .source
                .take()
                .filter(|_| task.is_for_host())
                .into_iter()
                .fold(reply, |reply, name| reply.with("source", &name)))
        };
        Some(self.as_task(context, format, answers, perform).await?.unwrap_or_else(|error| error.reply()))
    }

    async fn as_task<T>(
        self: &Rc<Self>,
        context: Context,
        format: Format,
        answers: Vec<Answer>,
        perform: impl AsyncFnOnce(&Task) -> Result<T, Error>,
    ) -> Option<Result<T, Error>> {
        if self.shutdown.is_cancelled() {
            return Some(Err(supervisor::shutting_down()));
        }
        let _under_way = self.actions.token();
        self.reload(context.cwd.as_deref()).await;
        let origin = Origin {
            cwd: context.cwd.clone().unwrap_or_else(|| self.default_directory()),
            env: context.env.clone().or_else(|| self.owner_env.borrow().clone()).into_iter().collect(),
        };
        let task = Task::new(self, context, origin, format, answers);
        task.context.cancel.run_until_cancelled(perform(&task)).await
    }

    /// Every action begins with this, so an edit takes effect by the next command.
    async fn reload(&self, cwd: Option<&Path>) {
        let has_changed = self.services.servers.lock().refresh(cwd);
        if has_changed {
            self.sessions.reconcile().await;
        }
    }

    /// The launch directory may be long gone. An empty one then serves, and not its parent, which
    /// would widen the reach of a server that is given `.`.
    fn default_directory(&self) -> PathBuf {
        if self.launch_directory.is_dir() {
            return self.launch_directory.clone();
        }
        let _ = std::fs::create_dir(self.home.scratch());
        self.home.scratch()
    }

    pub async fn health(&self) -> Health {
        Health {
            status: "ok".to_owned(),
            pid: std::process::id(),
            uptime: self.started.elapsed().as_secs(),
            active_sessions: self.session_details(None).await.0,
        }
    }

    /// The names of the active sessions, and the details of all that are not stopped, as far as a
    /// caller in `cwd` sees them.
    async fn session_details(&self, cwd: Option<&Path>) -> (Vec<String>, Vec<SessionDetail>) {
        let statuses =
            self.sessions.statuses().await.into_iter().filter(|it| it.detail.state != SessionState::Stopped);
        let details: Vec<_> = statuses
            .filter_map(|it| Some(SessionDetail { name: it.name_seen_from(cwd)?.to_owned(), ..it.detail }))
            .collect();
        (details.iter().filter(|it| it.state.is_active()).map(|it| it.name.clone()).collect(), details)
    }

    pub async fn metrics(&self) -> prometheus::Result<String> {
        let metrics = &self.services.metrics;
        self.reload(None).await;
        metrics.config_errors(self.services.servers.lock().error_count());
        for status in self.sessions.statuses().await {
            let bytes = match status.shim {
                Some(shim) => process::memory::of_tree(shim).await,
                None => 0,
            };
            metrics.session_memory(&status.detail.name, bytes);
        }
        metrics.render()
    }

    /// No server runs and no action is under way.
    pub async fn is_idle(&self) -> bool {
        let is_down = |state| matches!(state, SessionState::Stopped | SessionState::Failed);
        self.sessions.statuses().await.iter().all(|status| is_down(status.detail.state))
            && self.actions.is_empty()
    }

    /// Waits for the actions under way, and for any token that is being renewed.
    pub async fn drained(&self) {
        self.actions.close();
        self.actions.wait().await;
        self.services.logins.settled().await;
    }

    pub async fn stop_sessions(&self) {
        self.sessions.close().await;
    }
}

impl<'a> Task<'a> {
    fn new(
        daemon: &'a Rc<Dispatcher>,
        context: Context,
        origin: Origin,
        format: Format,
        answers: Vec<Answer>,
    ) -> Self {
        let party = context
            .host
            .as_ref()
            .map_or_else(|| daemon.parties.replace(daemon.parties.get() + 1), |host| host.party);
        let (has_answers, answers) = (!answers.is_empty(), RefCell::new(answers.into()));
        let (is_interactive, notices, last_links, source) = Default::default();
        Self {
            daemon,
            context,
            format,
            origin,
            party,
            answers,
            has_answers,
            is_interactive,
            notices,
            last_links,
            source,
        }
    }

    /// It has no shell, and does show images.
    fn is_for_host(&self) -> bool {
        self.context.door == Door::Mcp
    }

    async fn perform(&self, action: Action) -> Result<Reply, Error> {
        match action {
            Action::Start(start) => self.start(start).await,
            Action::Call(call) => self.call(self.callee(&call.step).await?, call).await,
            Action::Run(Some(call)) => {
                self.call(call::Callee::Workflow(self.workflow(&call.step.tool).await?), call).await
            }
            Action::Run(None) => self.list_workflows().await,
            Action::Job(command) => self.job(command).await,
            Action::Batch(batch) => self.batch(batch).await,
            Action::Resources(listing) => self.resources(listing).await,
            Action::Read(read) => self.read(read).await,
            Action::Prompts(listing) => self.prompts(listing).await,
            Action::Prompt(prompt) => self.prompt(prompt).await,
            Action::Answer { id } => self.answer(&id),
            Action::Login { server, login } => Box::pin(self.login(&server, login)).await,
            Action::Logout { server } => self.logout(&server).await,
            Action::Stop { server } => self.stop(&server).await,
            Action::Restart { server } => self.restart(&server).await,
            Action::Servers => self.servers().await,
            Action::Tools { server } => self.tools(&server).await,
            Action::Describe { server, tool } => self.describe(&server, &tool).await,
            Action::Search(search) => self.search(search).await,
            Action::Result(excerpt) => self.excerpt(excerpt).await,
            Action::Doctor { server } => self.doctor(server.as_deref()).await,
            Action::Skill(skill) => self.skill(skill).await,
            Action::List => Ok(self.list().await),
            Action::Status => Ok(self.status().await),
            Action::Logs(logs) => self.logs(logs).await,
            Action::Shutdown => {
                tracing::info!(caller = <&str>::from(self.context.caller), "asked to shut down");
                self.daemon.shutdown.cancel();
                Ok(Reply::message("Shutting down"))
            }
        }
    }

    fn server(&self, name: &str) -> Result<Arc<Server>, Error> {
        self.daemon.services.servers.lock().get(name, self.context.cwd.as_deref())
    }

    /// The name of the session that `name` means to this caller, even if its entry is gone.
    async fn session_name(&self, name: &str) -> Option<String> {
        if let Ok(server) = self.server(name) {
            return Some(server.name.clone());
        }
        let mut statuses = self.daemon.sessions.statuses().await.into_iter().rev();
        statuses
            .find(|it| it.name_seen_from(self.context.cwd.as_deref()) == Some(name))
            .map(|it| it.detail.name)
    }

    fn notify(&self, notice: Option<String>) {
        let mut notices = self.notices.borrow_mut();
        let notice = notice.filter(|notice| !notices.contains(notice));
        notices.extend(notice);
    }
}
