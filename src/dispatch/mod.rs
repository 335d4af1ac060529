//! One action in, one reply out. Every door comes through here, so none can skip a timeout, a
//! limit or a metric.

mod arguments;
mod batch;
mod call;
mod callers;
mod consent;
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
mod overview;
mod primitives;
mod references;
mod relay;
mod reply;
mod rights;
mod send;
mod sessions;
mod survey;
mod tally;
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

use crate::api::{Action, Answer, Code, Error, Format, Health, Request, SessionState};
use crate::catalog::search::Index;
use crate::config::{Home, Settings};
use crate::json::JsonText;
use crate::process::Origin;
use crate::render::store::ResultStore;
use crate::supervisor::{self, Hold, Services, Sessions};
pub use context::{Context, Door, Host, Relayed};
use interview::OpenQuestions;
use jobs::Jobs;
pub use relay::Relay;
use reply::Reply;
use survey::Surveys;
use tally::Subject;

pub struct Dispatcher {
    pub settings: Settings,
    services: Arc<Services>,
    sessions: Sessions,
    surveys: Surveys,
    questions: OpenQuestions,
    jobs: Jobs,
    callers: callers::Callers,
    shares: rights::Shares,
    strangers: tally::Strangers,
    workflows: tokio::sync::Mutex<Option<Rc<workflows::Workflows>>>,
    /// How many actions there have been.
    parties: Cell<u64>,
    /// The last few, newest first: callers and projects each see other servers.
    indexes: tokio::sync::Mutex<VecDeque<Arc<Index>>>,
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
    last_links: RefCell<HashMap<String, Hold>>,
    /// The server behind a stored result or a job, for a host to be told.
    source: RefCell<Option<String>>,
    /// The error of the last call, which needs no second line in the audit log.
    last_booked: Cell<Option<Code>>,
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
            callers: Default::default(),
            shares: Default::default(),
            strangers: Default::default(),
            parties: Cell::default(),
            indexes: tokio::sync::Mutex::default(),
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
        let Request { action, format, answers, interactive, .. } = request;
        let permission = context.permits(&action);
        if self.shutdown.is_cancelled() && matches!(action, Action::Shutdown) && permission.is_ok() {
            return Some(Reply::message("Shutting down").finish(format, &[]));
        }
        // A desktop host's environment is a poor one, so only a shell's serves later requests.
        if let Some(env) = context.env.as_ref().filter(|_| context.door == Door::Api) {
            self.owner_env.replace(Some(env.clone()));
        }
        let (subject, afterword) = (Subject::of(&action), RefCell::default());
        let perform = async |task: &Task| {
            task.is_interactive.set(interactive);
            let reply = async { task.perform(permission.map(|()| action)?).await }.await;
            afterword.replace((task.notices.take(), task.source.take().filter(|_| task.is_for_host())));
            reply
        };
        let reply =
            self.as_task(context, subject, format, answers, perform).await?.unwrap_or_else(Reply::from);
        let (notices, source): (Vec<_>, Option<_>) = afterword.take();
        Some(source.iter().fold(reply.finish(format, &notices), |reply, name| reply.with("source", name)))
    }

    async fn as_task<T>(
        self: &Rc<Self>,
        context: Context,
        subject: Subject,
        format: Format,
        answers: Vec<Answer>,
        perform: impl AsyncFnOnce(&Task) -> Result<T, Error>,
    ) -> Option<Result<T, Error>> {
        if self.shutdown.is_cancelled() {
            return Some(Err(supervisor::shutting_down()));
        }
        let (_under_way, began) = (self.actions.token(), Instant::now());
        self.reload(context.cwd.as_deref()).await;
        let origin = self.origin(&context);
        let task = Task::new(self, context, origin, format, answers);
        let outcome = task.context.cancel.run_until_cancelled(perform(&task)).await;
        let outcome = outcome.map(|outcome| outcome.map_err(|error| task.context.discreet(error)));
        task.book(subject, outcome.as_ref().map(|outcome| outcome.as_ref().err()), began.elapsed());
        outcome
    }

    /// A guest's server gets nothing of the guest's: neither directory nor environment.
    fn origin(&self, context: &Context) -> Origin {
        if context.caller.guest().is_some() || context.acting_for.is_some() {
            return Origin { cwd: self.scratch(), env: Vec::new() };
        }
        Origin {
            cwd: context.cwd.clone().unwrap_or_else(|| self.default_directory()),
            env: context.env.clone().or_else(|| self.owner_env.borrow().clone()).into_iter().collect(),
        }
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
        if self.launch_directory.is_dir() { self.launch_directory.clone() } else { self.scratch() }
    }

    fn scratch(&self) -> PathBuf {
        let _ = std::fs::create_dir(self.home.scratch());
        self.home.scratch()
    }

    pub async fn health(&self) -> Health {
        let statuses: Vec<_> =
            self.sessions.statuses().await.into_iter().filter_map(|it| it.seen_from(None)).collect();
        Health {
            status: "ok".to_owned(),
            pid: std::process::id(),
            uptime: self.started.elapsed().as_secs(),
            active_sessions: sessions::active_names(&statuses),
        }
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
        // At the gateway each call has answers of its own, and may go on as a job without its host.
        let shared = context.host.as_ref().filter(|host| host.relay.is_some()).map(|host| host.party);
        let party = shared.unwrap_or_else(|| daemon.parties.replace(daemon.parties.get() + 1));
        let (has_answers, answers) = (!answers.is_empty(), RefCell::new(answers.into()));
        let (is_interactive, notices, last_links, source, last_booked) = Default::default();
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
            last_booked,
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
            Action::Overview { with_tools } => Ok(self.overview(with_tools).await),
            Action::Token(command) => self.token(command),
            Action::Shutdown => {
                tracing::info!(caller = self.context.caller.name, "asked to shut down");
                self.daemon.shutdown.cancel();
                Ok(Reply::message("Shutting down"))
            }
        }
    }

    fn results(&self) -> ResultStore {
        self.daemon.results.of(self.context.caller.guest())
    }

    fn notify(&self, notice: Option<String>) {
        let mut notices = self.notices.borrow_mut();
        let notice = notice.filter(|notice| !notices.contains(notice));
        notices.extend(notice);
    }
}
