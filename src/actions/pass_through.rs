//! The requests of a host that uses one server as if it were connected to it directly. Results are not shaped.

use std::sync::Arc;
use std::time::Instant;

use super::advice::{Audience, Position};
use super::audit::AuditSubject;
use super::context::ActionContext;
use super::find;
use crate::api::{CallOptions, Code, Delivery, Error, Role};
use crate::auth::{self, Permission};
use crate::call::{CallError, CallRequest, Method, listing, pipeline, policy};
use crate::catalog::Catalog;
use crate::config::Server;
use crate::protocol::{List, apps};
use crate::util::json::JsonText;
use crate::util::{blocking, text};

const OPTIONS: CallOptions =
    CallOptions { timeout: None, file_refs: false, file_base: None, allow_excerpt: true, run_id: None };

pub enum PassThroughRequest {
    List(List),
    CallTool {
        name: String,
        arguments: JsonText,
    },
    /// Any other request that the server answers by itself.
    Other {
        method: &'static str,
        params: JsonText,
    },
    /// Waits until the server has a subscription that the host has added to the server's `SubscriptionHub`.
    AwaitSubscription {
        uri: String,
    },
    /// Fails if the host may no longer use a task of `tool`, which it wants to do with `method`.
    CheckTask {
        method: &'static str,
        tool: String,
    },
}

impl PassThroughRequest {
    pub(super) fn subject(&self, server: &str) -> AuditSubject {
        let (action, tool) = match self {
            Self::List(list) => (list.method(), None),
            Self::CallTool { name, .. } => ("call", Some(text::printable_name(name))),
            Self::Other { method, .. } => (*method, None),
            Self::AwaitSubscription { .. } => ("resources/subscribe", None),
            Self::CheckTask { method, tool } => (*method, Some(text::printable_name(tool))),
        };
        AuditSubject { action, server: Some(text::printable_name(server)), tool, is_always_recorded: false }
    }
}

/// An error is recorded, and has its advice.
pub async fn perform(
    context: &ActionContext,
    server: &str,
    request: PassThroughRequest,
) -> Result<JsonText, Error> {
    let began = Instant::now();
    let result = match request {
        PassThroughRequest::CallTool { name, arguments } => {
            call(context, server, Method::CallTool, name, arguments).await
        }
        PassThroughRequest::Other { method, params } => {
            call(context, server, Method::Other(method), method.to_owned(), params).await
        }
        PassThroughRequest::List(kind) => {
            Box::pin(list(context, server, kind)).await.map_err(CallError::from)
        }
        PassThroughRequest::AwaitSubscription { uri } => {
            Box::pin(await_subscription(context, server, &uri)).await.map_err(CallError::from)
        }
        PassThroughRequest::CheckTask { tool, .. } => {
            Box::pin(check_task(context, server, &tool)).await.map_err(CallError::from)
        }
    };
    result.map_err(|error| {
        if context.call.history.recorded_error.get() != Some(error.code()) {
            context.subject.record_error(&context.call, error.code(), began);
        }
        Audience::of(&context.call).explain(error, Position::Alone)
    })
}

/// Returns what a server says of itself, and its tools. Only a server that was never seen is started for this.
pub async fn profile(context: &ActionContext, server: &Arc<Server>) -> Result<Arc<Catalog>, Error> {
    let catalogs = &context.shared().catalogs;
    if catalogs.get(server).await.is_none_or(|catalog| catalog.server_info.capabilities.is_null()) {
        context.probe(server).await?;
    }
    catalogs.get_visible(server).await.ok_or_else(|| {
        Code::Unavailable
            .error(format!("The entry of {} changed meanwhile.", text::printable_name(&server.name)))
            .temporary()
    })
}

async fn call(
    context: &ActionContext,
    server: &str,
    method: Method,
    name: String,
    arguments: JsonText,
) -> Result<JsonText, CallError> {
    let (server, arguments) = (server.to_owned(), arguments.into());
    let request = CallRequest { server, method, name, arguments, options: OPTIONS, pinned: None };
    Ok(pipeline::run(&context.call, &request).await?.json)
}

async fn await_subscription(context: &ActionContext, name: &str, uri: &str) -> Result<JsonText, Error> {
    auth::authorize(context.principal(), Permission::Subscribe)?;
    listing::await_subscription(&context.call, &context.call.resolve(name)?, uri, &OPTIONS).await?;
    Ok(JsonText::empty_object())
}

async fn check_task(context: &ActionContext, name: &str, tool: &str) -> Result<JsonText, Error> {
    let check = async {
        auth::authorize(context.principal(), Permission::CallTools)?;
        policy::decide_early(&context.call, &*context.call.resolve(name)?, Some(tool)).await
    };
    check.await.map_err(|error| error.with_delivery(Delivery::MaybeRan))?;
    Ok(JsonText::empty_object())
}

/// Returns the tools that the policy shows. Only a host that shows apps gets those that are kept from a model.
async fn tools(context: &ActionContext, server: &Server, visible: &Catalog) -> JsonText {
    let for_model = find::whole_list(context, server, visible);
    if !context.call.caller.host_request.as_ref().is_some_and(|host| apps::is_declared_in(&host.capabilities))
    {
        return for_model;
    }
    let all = context.shared().catalogs.get(server).await;
    let Some(all) = all.filter(|all| apps::may_limit_visibility(all.json())) else { return for_model };
    let policy = server.tool_policy.clone();
    blocking::if_large(all.json().len(), move || {
        let allowed = all.tools().filter(|tool| policy.is_visible(tool.name, tool.json));
        JsonText::array(&allowed.map(|tool| JsonText::trusted(tool.json.to_owned())).collect::<Vec<_>>())
    })
    .await
}

/// Asks the server if it is running, and otherwise answers from the cache.
async fn list(context: &ActionContext, name: &str, list: List) -> Result<JsonText, Error> {
    let server = context.call.resolve(name)?;
    let running = context.shared().hubs.of(&server).running(&server);
    if let Some(session) = running.as_ref().filter(|_| list == List::Tools) {
        session.catalog().await;
    }
    let catalog = profile(context, &server).await?;
    let is_offered = !catalog.server_info.capabilities[list.capability()].is_null();
    let items = if list == List::Tools {
        context.mention_changes(&server, &catalog);
        tools(context, &server, &catalog).await
    } else if !is_offered || context.principal().role == Role::Viewer {
        JsonText::array([])
    } else if let Some(cached) = catalog.lists.get(&list).filter(|_| running.is_none()) {
        cached.clone()
    } else {
        JsonText::array(listing::fetch(&context.call, &server, list, &OPTIONS).await?.values())
    };
    Ok(JsonText::empty_object().with_large_json(list.member(), items))
}
