//! Finds the session that `start`, `stop`, `restart` or `logs` means, and what its next process starts with.

use std::sync::Arc;

use super::context::ActionContext;
use crate::api::{Code, Error};
use crate::auth;
use crate::call::RequestContext;
use crate::config::Server;
use crate::process::LaunchContext;
use crate::session::Status;
use crate::util::json::JsonText;
use crate::util::text;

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

/// Finds the session that the request chose by its id, or returns `None` if it chose none. A session that the caller
/// may not see gets the same error as one that does not exist.
pub async fn find_chosen(context: &ActionContext, name: &str) -> Result<Option<Arc<Server>>, Error> {
    let Some(id) = &context.call.caller.session else { return Ok(None) };
    let is_chosen = |status: &Status| status.detail.name == name && status.server.session_key() == *id;
    let Some(Status { server, .. }) = context.sessions_of_all_projects().await.into_iter().find(is_chosen)
    else {
        let (name, id) = (text::printable_name(name), text::printable_name(id));
        return Err(
            Code::NoSession.error(format!("{name} has no session {id}. The action overview lists the ids."))
        );
    };
    context.call.history.chosen_session.replace(Some(server.clone()));
    auth::authorize_operating(context.principal(), &server)?;
    Ok(Some(server))
}

/// Returns the definition that the config has now for the session of `chosen`.
pub async fn current_definition(context: &ActionContext, chosen: &Server) -> Result<Arc<Server>, Error> {
    context.call.deps.reload_config(chosen.project.as_deref()).await;
    let current = context.shared().servers.lock().current(chosen);
    current.map(|server| context.call.deps.limit_tools(context.principal(), server)).ok_or_else(|| {
        let name = text::printable_name(chosen.unqualified_name());
        Code::BadConfig.error(format!(
            "The config no longer has a usable entry for this session of {name}. \
             Check it with: mcp-on-demand doctor"
        ))
    })
}

/// Returns what `start` or `restart` starts a process with. A request that brings no directory or no environment, as
/// none from the status page does, keeps those of the session's last process.
pub async fn launch_context(context: &ActionContext, server: &Server) -> LaunchContext {
    let (caller, requested) = (&context.call.caller, &context.call.launch_context);
    // A guest's session gets nothing of the owner's, even if the owner restarts it. Nor may a guest get the owner's
    // variables by starting a shared server that the owner once ran.
    let guest = if caller.session.is_some() { server.tenant.caller.clone() } else { caller.tenant().caller };
    if guest.is_some() {
        return LaunchContext::for_guest(context.daemon.home.scratch().into());
    }
    let Some(earlier) = context.call.deps.sessions.last_launch_context(server).await else {
        return requested.clone();
    };
    let keeps_directory = caller.cwd.is_none() && earlier.directory().is_dir();
    let mut launch_context = if keeps_directory { earlier.clone() } else { requested.clone() };
    launch_context.env = environment(caller, requested, earlier);
    launch_context
}

/// If the caller brings no variables, those in `requested` are from the owner's latest command.
fn environment(
    caller: &RequestContext,
    requested: &LaunchContext,
    earlier: LaunchContext,
) -> Vec<Arc<JsonText>> {
    if caller.env.is_some() {
        requested.env.clone()
    } else if requested.env.is_empty() {
        earlier.env
    } else if caller.session.is_some() {
        // That command may have come from another project, with other values for the same names.
        earlier.env_completed_by(requested)
    } else {
        requested.env_completed_by(&earlier)
    }
}
