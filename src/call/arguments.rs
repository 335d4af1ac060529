//! Makes a call's arguments ready to send: reads the files that they refer to, and types `key=value` by the schema.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::context::CallContext;
use super::file_refs::{FileRefs, FileSandbox};
use super::request::{CallRequest, Frontend, Method};
use crate::api::{Assigned, Assignment, CallOptions, Code, Error};
use crate::catalog::Tool;
use crate::config::Server;
use crate::process::sandbox::ReadableFiles;
use crate::render::signature;
use crate::schema::{self, Budget, Converted};
use crate::util::json::{self, JsonText};
use crate::util::{blocking, clock, text};

/// A file may be on a network disk that has gone away.
const FILE_READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The usual size of one value in a call's arguments, with its key.
const BYTES_PER_VALUE: usize = 16;

#[derive(Clone)]
pub struct PreparedArguments {
    pub json: Arc<JsonText>,
    /// The first string that starts with `./` or `../`.
    pub relative_path: Option<String>,
}

/// Returns `None` if the arguments need a schema, and so have to wait for [`prepare_with_schema`].
pub(super) async fn prepare(
    context: &CallContext,
    request: &CallRequest,
) -> Result<Option<PreparedArguments>, Error> {
    let json = request.arguments.json.clone();
    match request.method {
        Method::CallTool if request.arguments.assignments.is_empty() => {
            read_files(context, &request.server, json, &request.options).await.map(Some)
        }
        Method::CallTool | Method::GetPrompt => Ok(None),
        Method::Other(_) => Ok(Some(PreparedArguments { json, relative_path: None })),
    }
}

pub(super) async fn prepare_with_schema(
    context: &CallContext,
    request: &CallRequest,
    server: &Server,
    tool: Tool<'_>,
) -> Result<PreparedArguments, Error> {
    // The text of a `key=@file` is assigned last, so that nothing in it is taken for a `file://` reference.
    let assignments = request.arguments.assignments.clone();
    let partition = move || -> (Vec<_>, Vec<_>) {
        let from_files = assignments.iter().filter(|it| matches!(it.value, Assigned::FileText(_)));
        let keys_from_files: HashSet<_> = from_files.map(|it| &it.key).collect();
        assignments.iter().cloned().partition(|it| keys_from_files.contains(&it.key))
    };
    let (from_files, inline) = blocking::if_large(request.arguments.size(), partition).await;
    let json = assign(context, server, tool, request.arguments.json.clone(), inline).await?;
    let prepared = read_files(context, &request.server, json, &request.options).await?;
    Ok(PreparedArguments {
        json: assign(context, server, tool, prepared.json, from_files).await?,
        ..prepared
    })
}

/// Types `assignments` by the tool's schema, and adds them to the object `base`.
async fn assign(
    context: &CallContext,
    server: &Server,
    tool: Tool<'_>,
    base: Arc<JsonText>,
    assignments: Vec<Assignment>,
) -> Result<Arc<JsonText>, Error> {
    if assignments.is_empty() {
        return Ok(base);
    }
    // Each part of a dotted key may have the whole schema read once, and the arguments copied once.
    let cost_of = |assignment: &Assignment| {
        let parts = 1 + memchr::memchr_iter(b'.', assignment.key.as_bytes()).count();
        parts.saturating_mul(tool.json.len() + base.size() + assignment.size())
    };
    let cost = assignments.iter().map(cost_of).fold(0, usize::saturating_add);
    let assign = move |tool: Tool| {
        let definition = tool.definition();
        if definition.is_null() {
            return Err(
                "Its schema is too large to type key=value by. Pass the arguments as one JSON object."
                    .to_owned(),
            );
        }
        schema::assign(&definition["inputSchema"], &base, &assignments, &mut Budget::large())
    };
    match tool.analyze(cost, assign).await {
        Ok(json) => Ok(Arc::new(json)),
        Err(cause) => {
            let message = format!("{} was not called. {cause}", text::printable_name(tool.name));
            Err(Code::BadRequest.error(message).with_hint(usage(context, server, tool).await))
        }
    }
}

/// Whether a model wrote these arguments at the gateway, with a string that may hold JSON. A pass-through host has
/// the schema itself, and the steps of a workflow were written by its author.
pub async fn may_need_conversion(context: &CallContext, request: &CallRequest) -> bool {
    let is_from_gateway = context.caller.frontend == Frontend::Mcp && context.caller.host_request.is_none();
    if !is_from_gateway || request.pinned.is_some() {
        return false;
    }
    let json = request.arguments.json.clone();
    blocking::if_large(json.size(), move || schema::may_hold_quoted_json(json.as_str())).await
}

/// Converts the strings that the tool's schema forbids to the JSON in them.
pub async fn convert_quoted_json(tool: Tool<'_>, json: Arc<JsonText>) -> Option<Converted> {
    // Each value in the arguments may have the whole schema read once.
    let cost = tool.json.len().saturating_mul(json.size().div_ceil(BYTES_PER_VALUE));
    let budget = if cost < blocking::LARGE { Budget::small() } else { Budget::large() };
    let convert =
        move |tool: Tool| schema::convert_quoted_json(&tool.definition()["inputSchema"], &json, budget);
    tool.analyze(cost, convert).await
}

/// Replaces each `file://` string with the text of its file, unless `options` turns that off. If the server named
/// `server` has a sandbox, only the files that it may read are read.
pub async fn read_files(
    context: &CallContext,
    server: &str,
    json: Arc<JsonText>,
    options: &CallOptions,
) -> Result<PreparedArguments, Error> {
    let searched = json.clone();
    let mut file_refs = blocking::if_large(json.size(), move || FileRefs::find(&searched)).await;
    let relative_path = file_refs.relative_path.take();
    if !(options.file_refs && file_refs.has_references()) {
        return Ok(PreparedArguments { json, relative_path });
    }
    if context.caller.principal.guest_name().is_some() && options.file_base.is_none() {
        return Err(Code::Denied.error(
            "The daemon reads file:// strings only for its owner. \
             Send the file's text, or \"fileRefs\":false to send the string as it is.",
        ));
    }
    let base = options.file_base.clone().unwrap_or_else(|| context.launch_context.directory().to_owned());
    let limit = context.settings.max_request_size;
    // The future is boxed, because few calls get here.
    let read = Box::pin(async {
        let sandbox = file_sandbox(context, server).await?;
        blocking::always(move || file_refs.expand(&json, &base, limit, sandbox.as_ref())).await
    });
    let Some(expanded) = clock::timeout(FILE_READ_TIMEOUT, read).await else {
        let timeout = clock::show(FILE_READ_TIMEOUT);
        return Err(Code::FileError
            .error(format!("Failed to read file arguments within {timeout}. Check their disk.")));
    };
    Ok(PreparedArguments { json: Arc::new(expanded?), relative_path })
}

async fn file_sandbox(context: &CallContext, server: &str) -> Result<Option<FileSandbox>, Error> {
    let server = context.resolve(server)?;
    let name = server.unqualified_name().to_owned();
    let spec = context.deps.shared.confinement.sandbox_of(&server, &context.launch_context).await;
    let spec =
        spec.map_err(|cause| Code::BadConfig.error(format!("{} {cause}.", text::printable_name(&name))))?;
    let Some(spec) = spec else { return Ok(None) };
    Ok(Some(FileSandbox { server: name, readable: blocking::always(move || ReadableFiles::of(&spec)).await }))
}

/// Returns the tool's signature if the server blamed the arguments, or if they do not fit the schema.
pub(super) async fn signature_if_misused(
    context: &CallContext,
    server: &Server,
    tool: Tool<'_>,
    arguments: Arc<JsonText>,
    server_blames_arguments: bool,
) -> Option<String> {
    let cost = tool.json.len() + arguments.size();
    let violate_schema = move |tool: Tool| {
        json::parse_tree(arguments.as_str())
            .is_some_and(|value| !schema::satisfies(&tool.definition()["inputSchema"], &value))
    };
    if server_blames_arguments || tool.analyze(cost, violate_schema).await {
        Some(usage(context, server, tool).await)
    } else {
        None
    }
}

/// The signature counts as a definition that was delivered to the model.
async fn usage(context: &CallContext, server: &Server, tool: Tool<'_>) -> String {
    let usage = tool.analyze(tool.json.len() * signature::COST_FACTOR, signature::usage).await;
    context.deps.shared.savings.delivered(&server.name, usage.as_str().into());
    usage
}
