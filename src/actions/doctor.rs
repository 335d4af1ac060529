//! The daemon's half of `doctor`, which really starts each server.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::advice::{Audience, Position};
use super::context::ActionContext;
use super::{health, pins, reload, secrets};
use crate::api::{Check, Error, Response, SessionState};
use crate::config::Server;
use crate::config::servers::{Entry, Unusable};
use crate::platform::sandbox::Mechanism;
use crate::session::ReadySession;
use crate::util::{clock, text};
use crate::workflow;

const CONCURRENT_STARTS: usize = 4;
const LANDLOCK_LIMITS: &str = "Without user namespaces it can see the names and metadata of other files and the \
                               command lines of other processes, and it cannot listen on a port.";

/// `only` limits the checks to one server.
pub async fn doctor(context: &ActionContext, only: Option<&str>) -> Result<Response, Error> {
    let mut checks = check_config(context);
    checks.extend(reload::check_settings(context).await);
    let entries = context.servers().unwrap_or_default();
    let entries = match only {
        Some(name) => match entries.get(name) {
            Some(entry) => vec![(name.to_owned(), entry.clone())],
            None => vec![(name.to_owned(), Ok(context.call.resolve(name)?))],
        },
        None => entries.into_iter().collect(),
    };
    let checking = stream::iter(entries).map(async |(name, entry)| check_entry(context, &name, entry).await);
    checks.extend(checking.buffered(CONCURRENT_STARTS).concat().await);
    if only.is_none() {
        checks.extend(check_workflows(context).await);
        checks.extend(check_traces(context));
    }
    Ok(Check::report(&checks, context.format))
}

fn check_config(context: &ActionContext) -> Vec<Check> {
    let servers = context.shared().servers.lock();
    let failures = servers.problems().into_iter().map(|problem| Check::fail("config", problem));
    let project_problems = context.call.caller.project_problems();
    failures.chain(project_problems.into_iter().map(|problem| Check::warn("project", problem))).collect()
}

async fn check_workflows(context: &ActionContext) -> Vec<Check> {
    let workflows = context.workflows().await;
    let mut checks: Vec<_> = workflows.problems().map(|problem| Check::fail("workflow", problem)).collect();
    for (name, workflow) in workflows.usable() {
        let subject = format!("workflow {name}");
        checks.push(match workflow::check(&context.call, workflow).await {
            Ok(()) => Check::ok(&subject, text::count(workflow.batch.steps.len(), "step")),
            Err(error) => Check::fail(&subject, error.message),
        });
    }
    checks
}

fn check_traces(context: &ActionContext) -> Vec<Check> {
    let tracer = &context.shared().tracer;
    let mut checks: Vec<_> = tracer.problems().iter().map(|problem| Check::warn("traces", problem)).collect();
    if let Some(failure) = tracer.export_failure() {
        checks.push(Check::warn("traces", failure));
    } else if let Some(collector) = tracer.collector() {
        checks.push(Check::ok("traces", format!("go to {collector}")));
    }
    checks
}

async fn check_entry(context: &ActionContext, name: &str, entry: Entry) -> Vec<Check> {
    let server = match entry {
        Ok(server) => server,
        Err(Unusable::Disabled | Unusable::DisabledIn(_)) => return vec![Check::ok(name, "disabled")],
        Err(Unusable::Invalid(cause)) => return vec![Check::fail(name, format!("{cause}. Fix its entry."))],
    };
    if let Err(error) = server.check_config() {
        return vec![Check::fail(name, error.message)];
    }
    let mut checks = try_starting(context, name, &server).await.unwrap_or_else(|error| {
        vec![Check::fail(name, Audience::of(&context.call).explain(error, Position::Alone).message)]
    });
    // The check that says whether the server started stays first.
    checks.splice(1..1, server.warnings.iter().map(|warning| Check::warn(name, warning)));
    checks.extend(pins::check(context, name, &server).await);
    checks.extend(secrets::check(context, name, &server).await);
    let mut needed = context.shared().logins.accommodations(&server).await;
    needed.extend(context.shared().accommodations_of(&server).needed());
    checks.extend(needed.into_iter().map(|accommodation| Check::needed(name, accommodation)));
    checks
}

/// A server that was running is left alone, and any other is stopped again.
async fn try_starting(
    context: &ActionContext,
    name: &str,
    server: &Arc<Server>,
) -> Result<Vec<Check>, Error> {
    let sessions = &context.call.deps.sessions;
    let status =
        sessions.statuses().await.into_iter().find(|it| it.server.session_key() == server.session_key());
    if status.is_some_and(|it| matches!(it.detail.state, SessionState::Failed | SessionState::Backoff)) {
        sessions.stop(server).await;
    }
    let session = context.probe(server).await?;
    let catalog = session.last_catalog();
    let tokens = context.shared().savings.count(catalog.json().clone()).await;
    let summary = format!(
        "started in {}, protocol {}, {}, {} tokens",
        clock::show(session.start_time.max(Duration::from_millis(1))),
        session.handshake.protocol_version,
        text::count(catalog.tools().len(), "tool"),
        tokens.map_or("uncounted".to_owned(), |tokens| tokens.to_string())
    );
    let mut warnings = [session.warnings.as_slice(), &session.hints].concat();
    warnings.extend(session.connection.stray_output_hint());
    for name in server
        .tool_policy
        .literal_names()
        .filter(|name| catalog.get(name).is_none() && !catalog.is_held(name))
    {
        let suggestion = text::suggestion(&name, catalog.tools().map(|tool| tool.name));
        warnings.push(format!(
            "Its tool policy names {}, which it does not have.{suggestion}",
            text::printable_name(&name)
        ));
    }
    let mut checks = vec![Check::ok(name, summary)];
    checks.extend(check_sandbox(context, name, server, &session));
    checks.extend(warnings.iter().map(|warning| Check::warn(name, warning)));
    let listed = catalog.names().chain(catalog.held_names());
    let refusals =
        catalog.names().filter_map(|tool| server.tool_policy.check_names(tool, listed.clone()).err());
    checks.extend(refusals.map(|error| Check::fail(name, error.message)));
    Ok(checks)
}

/// Says what enforces the sandbox of a server that has started, and what the sandbox grants.
fn check_sandbox(
    context: &ActionContext,
    name: &str,
    server: &Server,
    session: &ReadySession,
) -> Option<Check> {
    let mechanism = session.sandbox.as_ref()?.mechanism()?;
    let grants = health::sandbox_status(server, context.principal().role)?.grants;
    let grants = grants.map(|grants| format!(": {grants}")).unwrap_or_default();
    let summary = format!("sandboxed by {mechanism}{grants}");
    Some(match mechanism {
        Mechanism::Namespaces => Check::ok(name, summary),
        Mechanism::Landlock => Check::warn(name, format!("{summary}\n{LANDLOCK_LIMITS}")),
    })
}
