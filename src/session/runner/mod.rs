//! Runs one process, or one session with a remote server. A runner tells its actor what happens, and decides nothing.

mod common;
mod first_listing;
mod local;
mod offers;
mod remote;
mod sandbox;
mod sync;
mod trial;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use super::deps::SessionDeps;
use super::fault::Fault;
use crate::process::{self, Destination, Resolved};
use crate::upstream::{ClientCapabilities, ConnectOptions, Negotiation};
use common::{Attempt, StartupContext};
pub use common::{Report, Runner, RunnerEvent};
pub use trial::{Trial, TrialFailure};

/// Runs the server until it is lost or told to stop, and has been cleaned up. `process_lock` outlives session
/// actors, so that even a session whose actor was replaced never has two processes.
pub async fn run(runner: Runner, process_lock: Arc<tokio::sync::Mutex<()>>) {
    let _lock = process_lock.lock().await;
    let began = Instant::now();
    let mut start_timeout = std::pin::pin!(runner.start_timeout());
    let negotiation = Arc::new(Negotiation::new(offers::load(&runner.deps.catalogs, &runner.server).await));
    while attempt(&runner, began, &negotiation, start_timeout.as_mut()).await == Attempt::OfferRefused {}
}

/// Runs one process or one connection. All attempts of a start share its `start_timeout`.
async fn attempt(
    runner: &Runner,
    began: Instant,
    negotiation: &Arc<Negotiation>,
    mut start_timeout: Pin<&mut impl Future<Output = Fault>>,
) -> Attempt {
    let SessionDeps { run_marker, confinement, .. } = &*runner.deps;
    let resolved = tokio::select! {
        resolved = process::resolve(&runner.server, &runner.launch_context, run_marker, confinement) => {
            resolved.map_err(Fault::from_resolving)
        }
        fault = &mut start_timeout => Err(fault),
        () = runner.stop.cancelled() => return Attempt::Over,
    };
    let Resolved { destination, directory, roots, secrets, warnings, unset_variable, package: _in_use } =
        match resolved {
            Ok(resolved) => resolved,
            Err(fault) => {
                runner.report(RunnerEvent::Lost(Arc::new(fault)));
                return Attempt::Over;
            }
        };
    let hub = runner.deps.hubs.of(&runner.server);
    let options = ConnectOptions {
        on_notification: Arc::new(move |notification| hub.publish(notification)),
        capabilities: ClientCapabilities {
            directory,
            roots,
            sampling: runner.server.launch.sampling,
            apps: runner.server.launch.apps,
        },
        log: runner.deps.logs.for_server(&runner.server.log_name(), secrets.clone()),
        max_message_size: runner.deps.settings.get().max_message_size,
        accommodations: runner.deps.accommodations_of(&runner.server),
    };
    let negotiation = negotiation.clone();
    let startup = StartupContext {
        negotiation,
        began,
        warnings,
        hints: Vec::new(),
        unset_variable,
        secrets,
        sandbox: None,
    };
    match destination {
        Destination::Program(program) => local::run(runner, *program, options, startup, start_timeout).await,
        // Boxed, or every local session would carry the size of this future.
        Destination::Endpoint(endpoint) => {
            Box::pin(remote::run(runner, *endpoint, options, startup, start_timeout)).await
        }
    }
}
