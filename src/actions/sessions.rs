//! The actions that operate sessions: `start`, `restart`, `stop`, `list` and `status`.

use std::path::Path;

use indexmap::IndexSet;

use super::context::{ActionContext, lines_or};
use super::{find, health, session_choice, shaping};
use crate::api::{
    self, Code, DaemonStatus, Error, Format, Response, ServerHealth, SessionDetail, SessionState, Start,
    TokensSaved, data,
};
use crate::auth;
use crate::config::Server;
use crate::render::store::Stored;
use crate::render::table;
use crate::session::{AcquireKind, Status};
use crate::util::text;

/// A notice names at most this many of a server's other sessions.
const MAX_NAMED_SESSIONS: usize = 3;

pub async fn start(context: &ActionContext, start: Start) -> Result<Response, Error> {
    let server = context.call.resolve(&start.server)?;
    server.check_config()?;
    context.mention_config_problems();
    let launch_context = session_choice::launch_context(context, &server).await;
    let lease = context.call.deps.sessions.acquire(&server, &launch_context, AcquireKind::Start).await?;
    if !lease.was_running() {
        context.shared().metrics.forget_latest_failures(&server.name);
    }
    let catalog = context.shared().catalogs.visible(&server, lease.session().catalog().await);
    context.call.history.add_notices(lease.session().take_notice());
    context.mention_changes(&server, &catalog);
    let tool_count = catalog.tools().len();

    if context.format == Format::Json {
        let data = data::Started {
            already_running: lease.was_running(),
            ..started(start.server, tool_count, "started")
        };
        let response = Response::of(&data);
        if !start.show_tools {
            return Ok(response);
        }
        return Ok(response.with_json("tools", &find::whole_list(context, &server, &catalog)));
    }
    let verb = if lease.was_running() { "Already running:" } else { "Started" };
    let mut lines = vec![format!(
        "{verb} {} with {}",
        text::printable_name(&start.server),
        text::count(tool_count, "tool")
    )];
    if start.show_tools {
        lines.push(find::lean_list(context, &server, catalog.clone()).await);
        if let Some(instructions) = &catalog.server_info.instructions {
            let text = text::strip_controls(instructions).into_owned();
            let stored = Stored { server: server.name.clone(), text, structured: None };
            lines.push(format!("Its instructions:\n{}", shaping::fit_budget(context, stored, false).await));
        }
    }
    Ok(Response::text(lines.join("\n")))
}

/// The notice that the server's state was reset is left for its next call, which may be another caller's.
pub async fn restart(context: &ActionContext, name: &str) -> Result<Response, Error> {
    let server = match session_choice::find_chosen(context, name).await? {
        Some(chosen) => session_choice::current_definition(context, &chosen).await?,
        None => context.call.resolve(name)?,
    };
    auth::authorize_operating(context.principal(), &server)?;
    server.check_config()?;
    context.mention_config_problems();
    let launch_context = session_choice::launch_context(context, &server).await;
    let lease = context.call.deps.sessions.acquire(&server, &launch_context, AcquireKind::Restart).await?;
    context.shared().metrics.forget_latest_failures(&server.name);
    mention_other_sessions(context, &server, "were not restarted").await;
    let catalog = context.shared().catalogs.visible(&server, lease.session().catalog().await);
    context.mention_changes(&server, &catalog);
    let tool_count = catalog.tools().len();
    let text = format!("Restarted {} with {}", text::printable_name(name), text::count(tool_count, "tool"));
    Ok(context.respond(&started(name.to_owned(), tool_count, "restarted"), text))
}

pub async fn stop(context: &ActionContext, name: &str) -> Result<Response, Error> {
    let label = text::printable_name(name);
    let chosen = session_choice::find_chosen(context, name).await?;
    // Stopping a chosen session that has no process succeeds too, because that dismisses its fault.
    let is_chosen = chosen.is_some();
    let server = if is_chosen { chosen } else { session_choice::find_to_operate(context, name).await? };
    if let Some(server) = server {
        let had_session = context.call.deps.sessions.stop(&server).await;
        mention_other_sessions(context, &server, "still run").await;
        if had_session || is_chosen {
            return Ok(context.respond_with_message(format!("Session {label} stopped")));
        }
    }
    Err(Code::NoSession
        .error(format!("No active session for {label}. See what runs with: mcp-on-demand list")))
}

pub async fn list(context: &ActionContext) -> Response {
    context.mention_config_problems();
    let sessions = session_list(context).await;
    context.respond(&sessions, lines_or(&sessions.details, "No sessions"))
}

pub async fn status(context: &ActionContext) -> Response {
    context.mention_config_problems();
    let data::SessionList { sessions, details } = session_list(context).await;
    let daemon = &context.daemon;
    let status = DaemonStatus {
        version: api::version().to_owned(),
        pid: std::process::id(),
        port: daemon.address.port(),
        url: format!("{}://{}", context.settings().scheme(), daemon.address),
        uptime: daemon.started.elapsed().as_secs(),
        sessions,
        details,
        tokens_saved: health::tokens_saved(context).await,
    };
    if context.format == Format::Json {
        return Response::of(&status);
    }
    let mut health: Vec<_> =
        health::server_health(context).await.into_iter().map(|(health, _)| health).collect();
    health.retain(|server| !is_unused_elsewhere(server, context.call.caller.cwd.as_deref()));
    let mut sections = vec![status_text(&status)];
    sections.extend(table::health(&health));
    Response::text(sections.join("\n\n"))
}

/// Whether this is an unused server of another project. A mistake in its entry is not worth a line to this caller.
fn is_unused_elsewhere(server: &ServerHealth, cwd: Option<&Path>) -> bool {
    let is_elsewhere =
        server.project.as_ref().is_some_and(|root| !cwd.is_some_and(|cwd| cwd.starts_with(root)));
    is_elsewhere && server.sessions.is_empty() && server.traffic.calls == 0
}

/// Names the same caller's other running sessions of `server`, which `stop NAME` or `restart NAME` may seem to cover.
async fn mention_other_sessions(context: &ActionContext, server: &Server, outcome: &str) {
    // A caller who names a session knows that there are others.
    if context.call.caller.session.is_some() || server.tenant.instance.is_some() {
        return;
    }
    let caller = context.call.caller.tenant().caller;
    let mut others = Vec::new();
    for Status { server: other, detail, .. } in context.sessions().await {
        let is_other = other.name == server.name && other.tenant != server.tenant;
        if is_other && detail.caller == caller && detail.state.is_active() {
            let instance = detail.instance.map(|label| format!("--instance {label}"));
            let project = detail.project.map(|root| format!("in {}", text::printable_name(&root)));
            let words: Vec<_> = instance.into_iter().chain(project).collect();
            others.push(if words.is_empty() {
                "the one without a project".to_owned()
            } else {
                words.join(" ")
            });
        }
    }
    if others.is_empty() {
        return;
    }
    let left_out = others.split_off(others.len().min(MAX_NAMED_SESSIONS)).len();
    others.extend((left_out > 0).then(|| format!("{left_out} more")));
    let name = text::printable_name(server.unqualified_name());
    context.add_notice(format!("Other sessions of {name} {outcome}: {}.", others.join("; ")));
}

/// Returns each name once, though several callers may have a session of that server.
pub fn active_names(statuses: &[Status]) -> Vec<String> {
    let active = statuses.iter().filter(|status| status.detail.state.is_active());
    active.map(|status| status.detail.name.clone()).collect::<IndexSet<_>>().into_iter().collect()
}

async fn session_list(context: &ActionContext) -> data::SessionList {
    let statuses = context.sessions().await;
    let not_stopped = statuses.iter().filter(|status| status.detail.state != SessionState::Stopped);
    let details = not_stopped.map(|status| SessionDetail { stderr: None, ..status.detail.clone() }).collect();
    data::SessionList { sessions: active_names(&statuses), details }
}

fn started(mcp_name: String, tool_count: usize, verb: &str) -> data::Started {
    let message = format!("Session {verb} with {tool_count} tools");
    data::Started { mcp_name, tool_count, message, already_running: false }
}

/// The lines up to the list of names are those of the Node tool, and scripts search them.
fn status_text(status: &DaemonStatus) -> String {
    let DaemonStatus { pid, port, uptime, url, sessions, .. } = status;
    let mut lines = vec![format!(
        "Status: RUNNING\nPID: {pid}\nPort: {port}\nURL: {url}\nUptime: {uptime} seconds\nActive Sessions: {}",
        sessions.len()
    )];
    lines.extend(sessions.iter().map(|name| format!("  - {}", text::printable_name(name))));
    lines.extend(status.details.iter().filter(|detail| !detail.state.is_active()).map(ToString::to_string));
    let TokensSaved { context, text, media, estimated } = status.tokens_saved;
    let caveat = if estimated > 0 { format!(" ({estimated} of these estimated)") } else { String::new() };
    lines.push(format!(
        "Tokens saved: {context} in every prompt; {text} of text and {media} of media in results{caveat}"
    ));
    lines.join("\n")
}
