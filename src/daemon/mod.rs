//! The daemon from start to end: it takes the lock, binds its sockets, serves, and drains.

mod claim;
mod port;
mod runtime;
mod traces;

use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio_util::task::TaskTracker;

use crate::accommodations::AccommodationsByServer;
use crate::actions::ActionRouter;
use crate::api::{self, Code, Error, Response};
use crate::catalog::{Catalogs, Screen};
use crate::config::{CurrentSettings, Home, Overrides, ServerStore, Settings, SettingsSource, start_checks};
use crate::platform::own_process;
use crate::platform::service;
use crate::platform::signals::Signals;
use crate::process::{Confinement, RunMarker};
use crate::render::store::ResultStore;
use crate::server::{self, AccessRules, ServerState, Tls};
use crate::session::{SessionDeps, SubscriptionHubs};
use crate::telemetry::audit::Audit;
use crate::telemetry::logs::Logs;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::savings::TokenSavings;
use crate::upstream::oauth::Logins;
use crate::util::pending_writes::PendingWrites;
use crate::util::sync::Mutex;
use crate::util::{blocking, clock};
use claim::Claim;

const OPEN_FILES: u64 = 65_536;
/// How long the last replies may take to reach their callers, and the last jobs to reach the disk.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Foreground,
    /// The CLI started the daemon, and reads from its stdout whether the start succeeded.
    Background,
}

pub fn run_in_foreground(flags: &Overrides) -> Result<(), Error> {
    if run(flags, Mode::Foreground)? {
        return Ok(());
    }
    Err(Code::Unavailable.error(
        "The daemon is running already. See `mcp-on-demand status`, or run `mcp-on-demand shutdown` first.",
    ))
}

pub fn run_in_background() {
    own_process::close_inherited_files();
    own_process::leave_session();
    match run(&Overrides::default(), Mode::Background) {
        Ok(_) => report_start(Response::default()),
        Err(error) => report_start(error.into()),
    }
}

/// Tells the CLI that started the daemon how that went. Only the first report reaches it.
fn report_start(report: Response) {
    let mut stdout = std::io::stdout();
    let _ = stdout.write_all(report.encode().as_str().as_bytes()).and_then(|()| stdout.flush());
    let _ = own_process::close_stdout();
}

/// Returns false if another daemon serves this state folder.
fn run(flags: &Overrides, mode: Mode) -> Result<bool, Error> {
    let home = Home::locate()?;
    let settings = Settings::load(&home, flags)?;
    start_checks::check(&home, &settings)?;
    let Some(mut claim) = Claim::take(&home, &settings)? else {
        return Ok(false);
    };
    own_process::set_open_files_limit(OPEN_FILES.max(own_process::open_files_limit()));
    let source = SettingsSource::of_this_process(&home, flags);
    // Staying in the caller's directory would keep its disk from being unmounted for as long as the daemon runs.
    let _ = std::env::set_current_dir("/");

    let runtime = runtime::start().map_err(cannot_start)?;
    let outcome = runtime.block_on(serve(&source, settings, &mut claim, mode));
    // Dropping the runtime would wait for a read from a disk that has gone away.
    std::mem::forget(runtime);
    outcome.map(|()| true)
}

async fn serve(
    source: &SettingsSource,
    settings: Settings,
    claim: &mut Claim,
    mode: Mode,
) -> Result<(), Error> {
    let home = &source.home;
    let Signals { shutdown: mut shutdown_signals, reload: reload_signals } =
        Signals::listen().map_err(cannot_start)?;
    let tls = Tls::load(&settings)?;
    let (tcp, port_notice) = port::bind(home, &settings).await?;
    let address = tcp.local_addr().map_err(cannot_start)?;
    let results = ResultStore::new(home, &settings);
    let kept_binary = own_process::keep_binary(home.daemon_program_copy());
    let services = start_shared_services(home, &settings, mode, address.port())?;
    if let Err(cause) = kept_binary {
        tracing::warn!(%cause, "cannot copy the daemon's binary, so restart the daemon after an upgrade");
    }
    let access = AccessRules::new(
        &services.settings,
        address.port(),
        (!settings.shared).then(|| claim.token()).flatten(),
    );
    let router = Rc::new(ActionRouter::new(source, services.clone(), address));
    let state = ServerState::new(router.clone(), access, mode == Mode::Background);
    claim.write_session_file(address.port());
    let local = claim.listen().inspect_err(|_| claim.remove_session_file())?;

    let connections = TaskTracker::new();
    actix::spawn(server::serve_tcp(state.clone(), tcp, tls, connections.clone()));
    actix::spawn(server::serve_local(state.clone(), local, connections.clone()));
    let sweeper = services.clone();
    let sweep = actix::spawn(blocking::always(move || {
        sweeper.run_marker.stop_strays_of_earlier_daemons();
        results.delete_expired();
    }));
    actix::spawn(log_warnings(router.settings()));
    actix::spawn(reload_at_each(reload_signals, router.clone()));

    if let Some(notice) = &port_notice {
        tracing::warn!("{notice}");
    }
    tracing::info!(
        version = api::version(),
        pid = std::process::id(),
        "listening on {}://{address}",
        router.settings().scheme()
    );
    actix::spawn(runtime::maintain(services.metrics.clone()));
    actix::spawn(service::report_health());
    if mode == Mode::Background {
        let notices = port_notice.into_iter().chain(services.tracer.problems().iter().cloned()).collect();
        report_start(Response { notices, ..Response::default() });
    }

    tokio::select! {
        () = router.shutdown().cancelled() => {}
        _ = shutdown_signals.next() => tracing::info!("signalled to shut down"),
        () = claim.until_lost() => tracing::warn!("the lock or socket was deleted; shutting down"),
    }

    service::report_stopping();
    claim.give_up_socket();
    router.shutdown().cancel();
    tokio::select! {
        () = router.drained() => {}
        () = clock::expiry(Some(router.settings().drain_timeout.0)) => tracing::warn!("calls outlasted drain_timeout"),
        _ = shutdown_signals.next() => {}
    }
    // Whatever is still running when the daemon exits is ended by its shim.
    tokio::select! {
        () = router.stop_sessions() => {}
        () = stop_deadline(home.clone(), router.settings()) => tracing::warn!("some servers did not stop in time"),
    }
    state.closing.cancel();
    connections.close();
    let last_work = async { tokio::join!(connections.wait(), router.drained(), sweep) };
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, last_work).await;
    tokio::join!(save_pending_writes(&services.pending_writes), services.tracer.flush());
    claim.remove_session_file();
    claim.remove_draining_socket();
    tracing::info!("stopped");
    tokio::join!(services.logs.flush(), services.audit.flush());
    Ok(())
}

async fn log_warnings(settings: Arc<Settings>) {
    for warning in blocking::always(move || settings.warnings()).await {
        tracing::warn!("{warning}");
    }
}

async fn reload_at_each(mut signals: impl Stream<Item = ()> + Unpin, router: Rc<ActionRouter>) {
    while signals.next().await.is_some() && !router.shutdown().is_cancelled() {
        router.reload_for_signal().await;
    }
}

/// Makes the last attempt at each write that has failed, and logs what is lost.
async fn save_pending_writes(writes: &PendingWrites) {
    let Ok(failures) = tokio::time::timeout(FLUSH_TIMEOUT, writes.flush()).await else {
        tracing::warn!("some state was not saved in time, and is lost");
        return;
    };
    for (path, cause) in failures {
        tracing::warn!("cannot save {}, so its latest state is lost: {cause}", path.display());
    }
}

/// Waits for as long as the slowest server may take to stop.
async fn stop_deadline(home: Home, settings: Arc<Settings>) {
    let timeout =
        blocking::always(move || settings.longest_shutdown(&home).saturating_sub(settings.drain_timeout.0));
    clock::expiry(Some(timeout.await)).await;
}

fn start_shared_services(
    home: &Home,
    settings: &Settings,
    mode: Mode,
    port: u16,
) -> Result<Arc<SessionDeps>, Error> {
    let metrics = Arc::new(Metrics::new().map_err(cannot_start)?);
    let savings = TokenSavings::start(metrics.clone());
    let pending_writes = PendingWrites::default();
    actix::spawn(pending_writes.clone().retry_forever());
    let audit = Audit::start(home, settings, metrics.clone()).map_err(cannot_start)?;
    let screen = Screen::new(home, audit.clone(), metrics.clone());
    Ok(Arc::new(SessionDeps {
        settings: CurrentSettings::new(settings.clone()),
        servers: Arc::new(Mutex::new(ServerStore::new(home, settings))),
        logs: Logs::start(home, settings, mode == Mode::Foreground).map_err(cannot_start)?,
        tracer: traces::start(settings, metrics.clone()),
        catalogs: Catalogs::new(home, savings.clone(), pending_writes.clone(), screen),
        hubs: SubscriptionHubs::default(),
        port,
        audit,
        confinement: Confinement::new(home, settings, Some(port)),
        accommodations: AccommodationsByServer::default(),
        logins: Logins::new(home, pending_writes.clone()),
        run_marker: RunMarker::new(home),
        metrics,
        savings,
        pending_writes,
    }))
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    Code::Unavailable
        .error(format!("Cannot start the daemon: {cause}. Check the limits on processes and open files."))
}
