//! Starts a local server outside any session, only to list its tools. `update` does so before it switches versions.

use std::sync::Arc;
use std::time::Duration;

use super::first_listing::{self, Waits};
use crate::api::units::Size;
use crate::catalog::Catalog;
use crate::config::Server;
use crate::process::{self, Child, Confinement, Destination, LaunchContext, Resolved, RunMarker};
use crate::session::ready::EXPECTED_TOOL_WAIT;
use crate::telemetry::logs::ServerLog;
use crate::upstream::{self, ClientCapabilities, ConnectOptions, Connection, Negotiation, RequestError};
use crate::util::clock;

/// How long the server gets to register more tools.
const MORE_TOOLS_WAIT: Duration = Duration::from_millis(200);
/// How long to wait for the exit status of a server whose pipes have closed.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Trial {
    pub launch_context: LaunchContext,
    pub run_marker: RunMarker,
    pub confinement: Confinement,
    pub max_message_size: Size,
}

pub struct TrialFailure {
    /// What happened, as the rest of a sentence that begins with the server's name.
    pub cause: String,
    /// The last lines of the server's stderr.
    pub stderr: String,
    may_retry: bool,
}

impl From<String> for TrialFailure {
    fn from(cause: String) -> Self {
        Self { cause, stderr: String::new(), may_retry: false }
    }
}

impl Trial {
    /// Starts `server` as the daemon would, lists its tools, and stops it.
    pub async fn list(&self, server: &Server) -> Result<Catalog, TrialFailure> {
        let negotiation = Negotiation::new(None);
        loop {
            match self.attempt(server, &negotiation).await {
                Err(failure) if failure.may_retry => {}
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, server: &Server, negotiation: &Negotiation) -> Result<Catalog, TrialFailure> {
        let limit = server.supervision.start_timeout;
        let too_slow =
            || format!("was not ready within {} (startTimeout)", clock::show(limit.unwrap_or_default()));
        let resolved = tokio::select! {
            resolved = process::resolve(server, &self.launch_context, &self.run_marker, &self.confinement) => resolved,
            () = clock::expiry(limit) => return Err(too_slow().into()),
        };
        let Resolved { destination, directory, roots, secrets, package: _in_use, .. } =
            resolved.map_err(|error| error.cause)?;
        let Destination::Program(program) = destination else { return Err("is not local".to_owned().into()) };
        let log = ServerLog::discarding(secrets.clone());
        let (mut child, stdin, stdout) =
            Child::spawn(*program, server.supervision.stop_timeout, &self.run_marker, Some(log.clone()))
                .map_err(|cause| format!("could not be run: {cause}"))?;
        let (sampling, apps) = (server.launch.sampling, server.launch.apps);
        let options = ConnectOptions {
            on_notification: Arc::new(drop),
            capabilities: ClientCapabilities { directory, roots, sampling, apps },
            log,
            max_message_size: self.max_message_size,
            accommodations: Default::default(),
        };
        let connection = Connection::over_pipes(stdin, stdout, options);
        let mut outcome = tokio::select! {
            outcome = start_and_list(&mut child, &connection, negotiation) => outcome,
            () = clock::expiry(limit) => Err(too_slow().into()),
        };
        connection.close_input();
        if let Err(failure) = &mut outcome {
            failure.cause = secrets.redact(&failure.cause).into_owned();
            failure.stderr = child.stderr_tail().await;
            failure.may_retry = failure.may_retry && negotiation.retry_after_exit(true, &failure.stderr);
        }
        child.stop().await;
        outcome
    }
}

async fn start_and_list(
    child: &mut Child,
    connection: &Connection,
    negotiation: &Negotiation,
) -> Result<Catalog, TrialFailure> {
    child.tree.start_server().await.map_err(|ending| ending.to_string())?;
    let list = async {
        let handshake = upstream::handshake(connection, negotiation, None).await?;
        let waits = Waits { for_any_tool: EXPECTED_TOOL_WAIT, for_more_tools: MORE_TOOLS_WAIT };
        let listing = first_listing::list_when_ready(connection, &handshake, waits).await?;
        Ok::<_, RequestError>(Catalog::new(handshake.server_info, listing.listed.items))
    };
    let ending = tokio::select! {
        biased;
        listed = list => match listed {
            Ok(catalog) => return Ok(catalog),
            Err(RequestError::NotSent | RequestError::Lost) => clock::timeout(EXIT_STATUS_TIMEOUT, child.tree.ended()).await,
            Err(error) => return Err(error.to_string().into()),
        },
        ending = child.tree.ended() => Some(ending),
    };
    let cause = ending.map_or("closed its pipes".to_owned(), |ending| ending.to_string());
    Err(TrialFailure { may_retry: true, ..cause.into() })
}
