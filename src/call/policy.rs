//! Applies a server's tool policy to a call, and asks the user for a confirmation. [`decide`] is the only place
//! where a call is judged.

use std::sync::Arc;

use super::context::CallContext;
use super::outcome::CallError;
use super::peer::Confirmation;
use super::request::{CallRequest, RequestContext};
use super::spans;
use crate::api::overview::AnswerBy;
use crate::api::{Code, Error};
use crate::catalog::{Catalog, Tool};
use crate::config::{PolicyDecision, Server};
use crate::protocol::apps;
use crate::telemetry::traces::Span;
use crate::util::json::{self, JsonText};
use crate::util::{blocking, clock, text};

/// How much of a call's arguments a confirmation shows, in all and at least for each one.
const PREVIEW_LENGTH: usize = 2000;
const MIN_VALUE_PREVIEW: usize = 100;

/// What a call that is not denied needs before it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requirement {
    Nothing,
    Confirmation,
}

/// Fails if the tool is denied or held, or if a mistake in the config leaves its policy in doubt. `tool` is `None` for a
/// resource or a prompt. Without a `catalog`, only the rules that go by the tool's name apply.
pub fn decide(
    caller: &RequestContext,
    server: &Server,
    tool: Option<&str>,
    catalog: Option<&Catalog>,
) -> Result<Requirement, Error> {
    server.check_config()?;
    let Some(tool) = tool else { return Ok(Requirement::Nothing) };
    let policy = &server.tool_policy;
    let definition = catalog.and_then(|catalog| catalog.get(tool)).map(|listed| listed.json);
    let requirement = match policy.decide(tool, definition) {
        PolicyDecision::Allow => Requirement::Nothing,
        PolicyDecision::Confirm => Requirement::Confirmation,
        PolicyDecision::Deny if policy.is_denied_to_caller(tool, definition) => {
            return Err(caller.principal.refusal(&format!(
                "call {} of {} ({})",
                text::printable_name(tool),
                text::printable_name(server.unqualified_name()),
                policy.deciding_rule(tool, definition)
            )));
        }
        PolicyDecision::Deny => {
            return Err(Code::Denied.error(format!(
                "The config of {} forbids {} ({}). Use another tool.",
                text::printable_name(server.unqualified_name()),
                text::printable_name(tool),
                policy.deciding_rule(tool, definition)
            )));
        }
    };
    if let Some(catalog) = catalog {
        catalog.check_approved(server, tool)?;
        policy.check_names(tool, catalog.names().chain(catalog.held_names()))?;
    }
    if caller.is_read_only && definition.is_some_and(|json| !Tool { name: tool, json }.is_read_only()) {
        return Err(Code::Denied.error(format!(
            "{} does not mark {} as read-only, so it needs the tool call.",
            text::printable_name(server.unqualified_name()),
            text::printable_name(tool)
        )));
    }
    let shows_apps =
        || caller.host_request.as_ref().is_some_and(|host| apps::is_declared_in(&host.capabilities));
    if definition.is_some_and(apps::is_app_only) && !shows_apps() {
        return Err(Code::Denied.error(format!(
            "{} offers {} only to its own app, in a pass-through host that shows MCP Apps. Use another tool.",
            text::printable_name(server.unqualified_name()),
            text::printable_name(tool)
        )));
    }
    Ok(requirement)
}

/// Whether the config or the caller makes the decision depend on a tool's `readOnlyHint`.
pub fn depends_on_hints(caller: &RequestContext, server: &Server) -> bool {
    server.tool_policy.depends_on_definition() || caller.is_read_only
}

/// Decides as far as that is possible without starting the server.
pub async fn decide_early(
    context: &CallContext,
    server: &Server,
    tool: Option<&str>,
) -> Result<Requirement, Error> {
    if depends_on_hints(&context.caller, server) {
        Box::pin(decide_by_cache(context, server, tool)).await
    } else {
        decide(&context.caller, server, tool, None)
    }
}

async fn decide_by_cache(
    context: &CallContext,
    server: &Server,
    tool: Option<&str>,
) -> Result<Requirement, Error> {
    let shared = &context.deps.shared;
    let cached = shared.catalogs.get(server).await;
    let decision = decide(&context.caller, server, tool, cached.as_deref());
    if decision.is_ok() || decide(&context.caller, server, tool, None).is_err() {
        return decision;
    }
    // The refusal rests on the cached definition, which a running server may have changed.
    Box::pin(shared.refresh_catalog(server)).await;
    // A stopped server may have gone back to the approved definition. If it cannot be asked, the refusal stands.
    if cached.zip(tool).is_some_and(|(cached, tool)| cached.is_held(tool))
        && shared.hubs.running(server).is_none()
    {
        let server = Arc::new(server.clone());
        let _ = Box::pin(context.deps.sessions.probe(&server, &context.launch_context)).await;
    }
    decide(&context.caller, server, tool, shared.catalogs.get(server).await.as_deref())
}

/// Decides early, and asks for a confirmation if one is needed. Returns whether the call is now confirmed.
pub async fn check(
    context: &CallContext,
    server: &Server,
    request: &CallRequest,
    span: &Span,
) -> Result<bool, CallError> {
    let requirement = decide_early(context, server, request.tool()).await?;
    if requirement == Requirement::Confirmation {
        confirm(context, server, request, span).await?;
        return Ok(true);
    }
    Ok(context.caller.is_confirmed)
}

/// Checks a step before its batch begins, so that the steps before it do not run in vain. It fails if the tool is
/// known to be denied, or to need a confirmation that nobody can give.
pub async fn check_ahead(context: &CallContext, server: &Server, tool: &str) -> Result<(), CallError> {
    let requirement = decide_by_cache(context, server, Some(tool)).await?;
    let can_be_confirmed = context.caller.is_confirmed || context.client.peer().supports_forms();
    if requirement == Requirement::Confirmation && !can_be_confirmed {
        return Err(unconfirmed(server, tool, false));
    }
    Ok(())
}

/// Succeeds only if the user says yes. Preset answers do not count, because they are meant for the server.
pub async fn confirm(
    context: &CallContext,
    server: &Server,
    request: &CallRequest,
    span: &Span,
) -> Result<(), CallError> {
    if context.caller.is_confirmed {
        return Ok(());
    }
    let peer = context.client.peer();
    if !peer.supports_forms() {
        return Err(unconfirmed(server, &request.name, false));
    }
    let call = format!(
        "{} of {}",
        text::printable_name(&request.name),
        text::printable_name(server.unqualified_name())
    );
    let arguments = request.arguments.clone();
    let shown = blocking::if_large(arguments.size(), move || preview(&arguments.as_written())).await;
    let message = format!("Call {call}?{shown}");
    // The status page does not get the arguments, which may hold secrets.
    let _listed = context.list_question(server, request, &format!("Call {call}?"), AnswerBy::Client);
    let mut waiting = spans::start_confirmation(context, span);
    let answer = clock::timeout(context.settings.answer_timeout.0, peer.confirm(&message)).await;
    waiting.end();
    match answer {
        Some(Confirmation::Yes) => Ok(()),
        Some(Confirmation::No) => {
            Err(Code::Denied.error(format!("The user declined {call}. It was not called.")).into())
        }
        Some(Confirmation::NoAnswer) | None => Err(unconfirmed(server, &request.name, true)),
    }
}

fn unconfirmed(server: &Server, tool: &str, could_ask: bool) -> CallError {
    CallError::Unconfirmed { server: server.unqualified_name().to_owned(), tool: tool.to_owned(), could_ask }
}

/// Shows each argument on a line. Values are shortened one by one, so that a long one cannot hide another.
fn preview(arguments: &JsonText) -> String {
    let members = json::all_members(arguments.as_str()).unwrap_or_default();
    let length = (PREVIEW_LENGTH / members.len().max(1)).max(MIN_VALUE_PREVIEW);
    let lines = members.iter().map(|(key, value)| {
        format!("\n{}: {}", text::printable_name(key), text::truncate(value.get(), length))
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_argument_hides_no_other_from_the_user() {
        let shown = preview(&JsonText::empty_object().with("body", &"x".repeat(50_000)).with("to", &"all"));
        assert!(shown.ends_with("\nto: \"all\"") && shown.len() < PREVIEW_LENGTH, "{shown}");
    }
}
