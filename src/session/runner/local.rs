//! Runs one process, from its spawn until it is reaped.

use std::sync::Arc;
use std::time::Duration;

use super::common::{Attempt, Runner, RunnerEvent, StartupContext};
use super::sandbox;
use crate::api::units::Size;
use crate::platform::tree::{Ending, InputProbe};
use crate::process::denials::{self, DenialExplainer};
use crate::process::{self, Child, Program};
use crate::session::fault::{Fault, FaultKind};
use crate::session::ready::ReadySession;
use crate::session::status::ProcessTree;
use crate::upstream::{ConnectOptions, Connection, DisconnectReason, RequestError};
use crate::util::clock;

/// How long to wait for the exit status. A dying process closes its pipes a moment before that is known.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_millis(500);
/// How long to wait for the end of a dead process's stdout, which a surviving grandchild may hold open.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(250);
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Why a process can serve no longer.
enum End {
    /// The process did not get through the handshake and the first listing.
    NotStarted {
        cause: String,
        has_read_request: bool,
    },
    Fault(Fault),
}

pub async fn run(
    runner: &Runner,
    mut program: Program,
    options: ConnectOptions,
    mut startup: StartupContext,
    start_timeout: impl Future<Output = Fault>,
) -> Attempt {
    startup.hints = program.hints().iter().map(|hint| startup.secrets.redact(hint).into_owned()).collect();
    let stop_timeout = runner.server.supervision.stop_timeout;
    denials::skip_hopeless_retries(&mut program);
    let explainer =
        DenialExplainer::for_program(&program, runner.server.unqualified_name(), startup.secrets.clone());
    let spawned = Child::spawn(program, stop_timeout, &runner.deps.run_marker, Some(options.log.clone()));
    let (mut child, stdin, stdout) = match spawned {
        Ok(spawned) => spawned,
        Err(cause) => {
            runner.report_fault(Fault::start_failed(format!("could not be run: {cause}")), startup);
            return Attempt::Over;
        }
    };
    if let Some(explainer) = explainer {
        sandbox::record_denials(runner, &child.tree.sandbox(), startup.secrets.clone());
        startup.sandbox = Some(Arc::new(explainer.with_reports(child.tree.sandbox())));
    }
    let probe = InputProbe::new(&stdin);
    let connection = Arc::new(Connection::over_pipes(stdin, stdout, options));
    let tree = ProcessTree {
        anchor: child.tree.anchor(),
        cpu: Arc::new(runner.deps.metrics.cpu_meter(&runner.server.name)),
    };

    let serving = serve_until_fault(runner, &mut child, &tree, &connection, probe, &startup, start_timeout);
    let end = runner.stop.run_until_cancelled(serving).await;
    connection.close_input();
    let mut attempt = Attempt::Over;
    if let Some(end) = end {
        let stderr = child.stderr_tail().await;
        startup.hints.extend(connection.stray_output_hint());
        attempt = Box::pin(report_unless_retried(runner, end, stderr, startup)).await;
        connection.close(LAST_OUTPUT_TIMEOUT).await;
    }
    tree.cpu.read(child.stop().await);
    connection.close(LAST_OUTPUT_TIMEOUT).await;
    attempt
}

async fn report_unless_retried(
    runner: &Runner,
    end: End,
    stderr: String,
    startup: StartupContext,
) -> Attempt {
    let fault = match end {
        End::NotStarted { has_read_request, .. }
            if startup.negotiation.retry_after_exit(has_read_request, &stderr) =>
        {
            tracing::info!(server = runner.server.log_name(), "exited during the handshake; trying again");
            return Attempt::OfferRefused;
        }
        End::NotStarted { cause, .. } => Fault::start_failed(cause),
        End::Fault(fault) => fault,
    };
    let mut fault = Fault { stderr, ..fault };
    if let Some(explainer) = &startup.sandbox {
        fault.sandbox_hints = sandbox::explain_fault(runner, explainer, &fault).await;
    }
    runner.report_fault(fault, startup);
    Attempt::Over
}

async fn serve_until_fault(
    runner: &Runner,
    child: &mut Child,
    tree: &ProcessTree,
    connection: &Arc<Connection>,
    probe: InputProbe,
    startup: &StartupContext,
    start_timeout: impl Future<Output = Fault>,
) -> End {
    let memory_limit = runner.server.supervision.memory_limit;
    let started = tokio::select! {
        started = start(runner, child, tree, connection, probe, startup) => started,
        fault = watch_memory(tree, memory_limit) => Err(End::Fault(fault)),
        fault = start_timeout => Err(End::Fault(fault)),
    };
    match started {
        Ok(session) => End::Fault(tokio::select! {
            biased;
            fault = runner.serve(&session) => fault,
            cause = wait_for_end(child, connection) => Fault::new(FaultKind::Crashed, cause),
            fault = watch_memory(tree, memory_limit) => fault,
        }),
        Err(end) => end,
    }
}

async fn start(
    runner: &Runner,
    child: &mut Child,
    tree: &ProcessTree,
    connection: &Arc<Connection>,
    probe: InputProbe,
    startup: &StartupContext,
) -> Result<Arc<ReadySession>, End> {
    let pid = child.tree.start_server().await.map_err(|ending| {
        let is_sandbox_refusal = matches!(ending, Ending::SandboxRefused(_));
        End::Fault(Fault { is_sandbox_refusal, ..Fault::start_failed(ending) })
    })?;
    runner.report(RunnerEvent::Spawned {
        pid,
        tree: tree.clone(),
        sandbox: child.tree.sandbox().mechanism(),
    });
    let mut end = std::pin::pin!(wait_for_end(child, connection));
    // The future outlives the `select`, because dropping it would withdraw the request that is asked about below.
    let mut opening = Box::pin(runner.open_session(connection, startup));
    let cause = tokio::select! {
        biased;
        opened = &mut opening => match opened {
            Ok(session) => return Ok(session),
            Err(RequestError::NotSent | RequestError::Lost) => end.await,
            Err(error) => error.to_string(),
        },
        cause = &mut end => cause,
    };
    Err(End::NotStarted { cause, has_read_request: connection.awaits_reply() && !probe.has_unread_input() })
}

/// Returns a fault once the tree uses more memory than `limit`.
async fn watch_memory(tree: &ProcessTree, limit: Option<Size>) -> Fault {
    let Some(limit) = limit else { return std::future::pending().await };
    loop {
        tokio::time::sleep(MEMORY_CHECK_INTERVAL).await;
        if let Some(used) = process::usage::memory_if_over(tree.anchor, limit.0).await {
            let cause = format!("used {}, over its memoryLimit of {limit}", Size(used));
            return Fault::new(FaultKind::MemoryLimit, cause);
        }
    }
}

/// Waits until the process or its connection ends, and says what happened.
async fn wait_for_end(child: &mut Child, connection: &Connection) -> String {
    let reason = tokio::select! {
        biased;
        reason = connection.disconnected() => reason,
        exit = child.tree.ended() => return exit.to_string(),
    };
    if matches!(reason, DisconnectReason::EndlessLine(_)) {
        return reason.to_string();
    }
    match clock::timeout(EXIT_STATUS_TIMEOUT, child.tree.ended()).await {
        Some(exit) => exit.to_string(),
        None => reason.to_string(),
    }
}
