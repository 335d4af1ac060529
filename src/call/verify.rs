//! The last check before a call is sent. A call may have waited long for its lease, and meanwhile the config and the
//! server's tools may have changed.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::arguments::{self, PreparedArguments};
use super::context::CallContext;
use super::excerpts;
use super::policy::{self, Requirement};
use super::request::{CallRequest, Method};
use crate::api::{Code, Delivery, Error};
use crate::catalog::{Catalog, Tool};
use crate::config::Server;
use crate::protocol::List;
use crate::session::Lease;
use crate::upstream::RequestError;
use crate::util::json::JsonText;
use crate::util::text;

pub enum Verification {
    Passed(VerifiedCall),
    NeedsConfirmation,
    /// The process ended while it was asked for a definition.
    SessionEnded,
}

pub struct VerifiedCall {
    pub arguments: PreparedArguments,
    definition: Definition,
}

enum Definition {
    /// The catalog that holds the tool.
    Tool(Arc<Catalog>),
    /// The prompt, rewritten as a tool's definition.
    Prompt(String),
    None,
}

impl Definition {
    fn as_tool<'a>(&'a self, name: &'a str) -> Option<Tool<'a>> {
        match self {
            Self::Tool(catalog) => catalog.get(name),
            Self::Prompt(json) => Some(Tool { name, json }),
            Self::None => None,
        }
    }
}

impl VerifiedCall {
    /// The definition of the tool or prompt that `request` names.
    pub fn definition<'a>(&'a self, request: &'a CallRequest) -> Option<Tool<'a>> {
        self.definition.as_tool(&request.name)
    }
}

/// Updates `server` to the definition that the config has now.
pub async fn verify(
    context: &CallContext,
    request: &CallRequest,
    server: &mut Arc<Server>,
    lease: &Lease,
    prepared: Option<&PreparedArguments>,
    is_confirmed: bool,
) -> Result<Verification, Error> {
    let mut definition = match request.method {
        Method::CallTool => {
            let session = lease.session();
            if server.holds_changes()
                && session.has_unlisted_change()
                && !Box::pin(session.list_announced_changes()).await
            {
                return match session.stop_reason() {
                    Some(_) => Ok(Verification::SessionEnded),
                    None => Err(change_not_listed(server)),
                };
            }
            if policy::depends_on_hints(&context.caller, server) {
                // A hint that the server has withdrawn, or whose `ttlMs` is over, must not let the call through.
                Box::pin(lease.session().catalog()).await;
            }
            Definition::Tool(lease.session().catalog_with(&request.name).await)
        }
        Method::GetPrompt => match Box::pin(fetch_prompt(server, lease, &request.name)).await? {
            Some(prompt) => Definition::Prompt(prompt),
            None => return Ok(Verification::SessionEnded),
        },
        Method::Other(_) => Definition::None,
    };

    let mut prepared = prepared.cloned();
    let mut conversion_notice = None;
    if let (Some(prepared), Some(tool)) = (&mut prepared, definition.as_tool(&request.name))
        && arguments::may_need_conversion(context, request).await
        && let Some(converted) = Box::pin(arguments::convert_quoted_json(tool, prepared.json.clone())).await
    {
        prepared.json = Arc::new(converted.arguments);
        conversion_notice = Some(converted.notice);
    }

    if let Some(prepared) = &prepared {
        excerpts::refuse(context, &request.options, &prepared.json).await?;
    }

    let mut requirement = apply_current_policy(context, request, server, &definition).await?;
    let arguments = match prepared {
        Some(prepared) => prepared,
        None => {
            let prepared =
                Box::pin(prepare_or_refresh(context, request, server, lease, &mut definition)).await?;
            excerpts::refuse(context, &request.options, &prepared.json).await?;
            // Reading files may have taken long.
            requirement = apply_current_policy(context, request, server, &definition).await?;
            prepared
        }
    };
    if server.tenant.caller.as_deref() != lease.session().caller() {
        return Err(session_changed(server));
    }
    if requirement == Requirement::Confirmation && !is_confirmed {
        return Ok(Verification::NeedsConfirmation);
    }
    context.history.add_notices(conversion_notice);
    Ok(Verification::Passed(VerifiedCall { arguments, definition }))
}

/// The session that a call waited for may by now be another caller's, and hold that caller's secrets.
fn session_changed(server: &Server) -> Error {
    let name = text::printable_name(server.unqualified_name());
    Code::Unavailable
        .error(format!("An edit of {name} changed who shares it while the call waited."))
        .temporary()
}

fn change_not_listed(server: &Server) -> Error {
    let message = format!(
        "{} announced a change of its tools and then did not list them, so the call cannot be checked (onToolChange).",
        text::printable_name(server.unqualified_name())
    );
    Code::Unavailable.error(message).temporary()
}

/// Types the arguments by `definition`. Before a tool's arguments are refused, the tools are listed once more, and the
/// new definition has the last word.
async fn prepare_or_refresh(
    context: &CallContext,
    request: &CallRequest,
    server: &mut Arc<Server>,
    lease: &Lease,
    definition: &mut Definition,
) -> Result<PreparedArguments, Error> {
    let prepared = prepare(context, request, server, definition).await;
    let is_refused = prepared.as_ref().is_err_and(|error| error.code == Code::BadRequest);
    if !is_refused || request.method != Method::CallTool {
        return prepared;
    }
    let current = Definition::Tool(lease.session().refreshed_catalog().await);
    let [before, after] = [&*definition, &current].map(|it| it.as_tool(&request.name).map(|tool| tool.json));
    if before == after {
        return prepared;
    }
    *definition = current;
    apply_current_policy(context, request, server, definition).await?;
    prepare(context, request, server, definition).await
}

async fn prepare(
    context: &CallContext,
    request: &CallRequest,
    server: &Server,
    definition: &Definition,
) -> Result<PreparedArguments, Error> {
    match definition.as_tool(&request.name) {
        Some(tool) => arguments::prepare_with_schema(context, request, server, tool).await,
        None => Ok(PreparedArguments { json: request.arguments.json.clone(), relative_path: None }),
    }
}

/// Fails if the tool is denied now, or if the server does not have it.
async fn apply_current_policy(
    context: &CallContext,
    request: &CallRequest,
    server: &mut Arc<Server>,
    definition: &Definition,
) -> Result<Requirement, Error> {
    *server = context.resolve_again(&request.server).await?;
    let Definition::Tool(catalog) = definition else {
        return policy::decide(&context.caller, server, None, None);
    };
    let requirement = policy::decide(&context.caller, server, request.tool(), Some(catalog))?;
    if catalog.get(&request.name).is_none() {
        // Only the tools that the policy shows may be suggested in its place.
        find_tool(server, &context.deps.shared.catalogs.visible(server, catalog.clone()), &request.name)?;
    }
    Ok(requirement)
}

pub fn find_tool<'a>(server: &Server, catalog: &'a Catalog, name: &str) -> Result<Tool<'a>, Error> {
    catalog.check_approved(server, name)?;
    catalog.get(name).ok_or_else(|| {
        let others = text::suggest_or_list(name, catalog.tools().map(|tool| tool.name));
        Code::UnknownTool.error(format!(
            "{} has no tool {}. {others}",
            text::printable_name(&server.name),
            text::printable_name(name)
        ))
    })
}

/// Returns `None` if the request for the list never reached the server.
async fn fetch_prompt(server: &Server, lease: &Lease, name: &str) -> Result<Option<String>, Error> {
    let prompts = match lease.within_deadlines(lease.session().list(List::Prompts)).await.flatten() {
        Ok(prompts) => prompts,
        Err(RequestError::NotSent) => return Ok(None),
        Err(error) => {
            return Err(lease.explain(error, List::Prompts.method()).await.with_delivery(Delivery::NotSent));
        }
    };
    let Some(prompt) = prompts.get(name) else {
        let others = text::suggest_or_list(name, prompts.keys().map(String::as_str));
        let message = format!(
            "{} has no prompt {}. {others}",
            text::printable_name(&server.name),
            text::printable_name(name)
        );
        return Err(Code::UnknownTool.error(message));
    };
    Ok(Some(prompt_as_tool(prompt)))
}

/// Writes a prompt's arguments as a tool's schema, so that they are checked and shown in the same way.
fn prompt_as_tool(prompt: &JsonText) -> String {
    let prompt: Value = serde_json::from_str(prompt.as_str()).unwrap_or_default();
    let mut properties = Map::new();
    let mut required = Vec::new();
    for argument in prompt["arguments"].as_array().into_iter().flatten() {
        let Some(name) = argument["name"].as_str() else { continue };
        properties.insert(name.to_owned(), json!({"type": "string", "description": argument["description"]}));
        if argument["required"] == true {
            required.push(name);
        }
    }
    json!({"inputSchema": {"properties": properties, "required": required, "additionalProperties": false}})
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompts_arguments_become_a_closed_schema_of_strings() {
        let prompt =
            json!({"arguments": [{"name": "city", "required": true}, {"name": "day"}, {"required": true}]});
        let tool: Value = serde_json::from_str(&prompt_as_tool(&JsonText::of(&prompt))).unwrap();
        let schema = &tool["inputSchema"];
        assert_eq!(schema["required"], json!(["city"]));
        assert_eq!(schema["properties"]["day"]["type"], "string");
        assert_eq!(schema["additionalProperties"], false);
    }
}
