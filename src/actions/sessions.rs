//! The actions that operate sessions: `start`, `restart`, `stop`, `list` and `status`.

use std::sync::Arc;

use indexmap::IndexSet;

use super::context::{ActionContext, lines_or};
use super::{find, overview, shaping};
use crate::api::{
    self, Code, DaemonStatus, Error, Format, Response, SessionDetail, SessionState, Start, TokensSaved, data,
};
use crate::auth;
use crate::config::Server;
use crate::render::store::Stored;
use crate::render::table;
use crate::session::{AcquireKind, Status};
use crate::util::text;

pub async fn start(context: &ActionContext, start: Start) -> Result<Response, Error> {
    let server = context.call.resolve(&start.server)?;
    server.check_config()?;
    context.mention_config_problems();
    let lease =
        context.call.deps.sessions.acquire(&server, &context.call.launch_context, AcquireKind::Start).await?;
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
    let server = context.call.resolve(name)?;
    auth::authorize_operating(context.principal(), &server)?;
    server.check_config()?;
    context.mention_config_problems();
    let lease = context
        .call
        .deps
        .sessions
        .acquire(&server, &context.call.launch_context, AcquireKind::Restart)
        .await?;
    let tool_count =
        context.shared().catalogs.visible(&server, lease.session().catalog().await).tools().len();
    let text = format!("Restarted {} with {}", text::printable_name(name), text::count(tool_count, "tool"));
    Ok(context.respond(&started(name.to_owned(), tool_count, "restarted"), text))
}

pub async fn stop(context: &ActionContext, name: &str) -> Result<Response, Error> {
    let label = text::printable_name(name);
    if let Some(server) = find_to_operate(context, name).await?
        && context.call.deps.sessions.stop(&server).await
    {
        return Ok(context.respond_with_message(format!("Session {label} stopped")));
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
        tokens_saved: context.shared().metrics.tokens_saved(),
    };
    if context.format == Format::Json {
        return Response::of(&status);
    }
    let health: Vec<_> =
        overview::server_health(context).await.into_iter().map(|(health, _)| health).collect();
    let mut sections = vec![status_text(&status)];
    sections.extend(table::health(&health));
    Response::text(sections.join("\n\n"))
}

/// Finds the server whose session `name` means to this caller, even if its entry has been removed from the config.
pub async fn find_to_operate(context: &ActionContext, name: &str) -> Result<Option<Arc<Server>>, Error> {
    let server = match context.call.resolve(name) {
        Ok(server) => Some(server),
        Err(error) if !context.principal().may_use(name) => return Err(error),
        Err(_) => {
            let tenant = context.call.caller.tenant();
            let is_meant = |status: &Status| {
                let callers_session = status.server.clone().for_tenant(&tenant).session_key();
                status.detail.name == name && callers_session == status.server.session_key()
            };
            context.sessions().await.into_iter().rfind(is_meant).map(|status| status.server)
        }
    };
    if let Some(server) = &server {
        auth::authorize_operating(context.principal(), server)?;
    }
    Ok(server)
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
