//! One tool call, alone or as a step of a batch.

use std::sync::Arc;

use super::arguments::Arguments;
use super::discover::find_tool;
use super::send::{Conversation, Errand, explain};
use super::{Reply, Task};
use crate::api::{Call, CallOptions, Code, Error, Step};
use crate::catalog::Tool;
use crate::config::Server;
use crate::json::{self, JsonText};
use crate::supervisor::Link;
use crate::upstream::{HEADER_MISMATCH, INVALID_PARAMS, RequestError};
use crate::{offload, text};

/// Of a tool, or of a resource or a prompt, which are shaped alike.
pub struct ToolResult {
    pub json: JsonText,
    pub is_error: bool,
    /// If the error seems to be about the arguments.
    pub signature: Option<String>,
    /// The server made this result without an answer that it had asked for.
    pub unanswered: Option<Error>,
}

impl Task<'_> {
    pub(super) async fn call(&self, call: Call) -> Result<Reply, Error> {
        let Call { server, step, options, shaping } = call;
        let server = self.server(&server)?;
        self.check_filter(&shaping).await?;
        let result = self.run_step(&server, step, &options).await?;
        Ok(self.shaped(&server, result, &shaping).await)
    }

    pub(super) async fn run_step(
        &self,
        server: &Arc<Server>,
        mut step: Step,
        options: &CallOptions,
    ) -> Result<ToolResult, Error> {
        let tool = std::mem::take(&mut step.tool);
        let services = &self.daemon.services;
        let mut record = services.metrics.call_began(&server.name);
        let mut on_listed = || record.tool = &tool;
        if services.catalogs.in_memory(server).is_some_and(|catalog| catalog.get(&tool).is_some()) {
            on_listed();
        }
        let outcome = self.send(server, &tool, step, options, on_listed).await;
        record.outcome = ToolResult::label(&outcome);
        outcome
    }

    async fn send(
        &self,
        server: &Arc<Server>,
        tool: &str,
        mut step: Step,
        options: &CallOptions,
        mut on_listed: impl FnMut(),
    ) -> Result<ToolResult, Error> {
        if !server.tools.permits(tool) {
            let (name, tool) = (text::label(&server.name), text::label(tool));
            return Err(Code::Denied.error(format!(
                "The config of {name} forbids {tool} (allowTools, denyTools). Use another tool."
            )));
        }
        // Without assignments no schema is needed, so a missing file need not start the server.
        let mut ready = None;
        if step.assignments.is_empty() {
            ready = Some(
                self.with_files(std::mem::replace(&mut step.args, JsonText::empty_object()), options).await?,
            );
        }
        self.on_server(server, options, async |link, deadlines| {
            let mut may_be_stale = true;
            loop {
                let catalog = self.daemon.services.catalogs.visible(server, link.catalog_with(tool).await);
                let tool = find_tool(server, &catalog, tool)?;
                on_listed();
                let arguments = match ready.take() {
                    Some(arguments) => arguments,
                    None => {
                        self.with_assignments(&server.name, tool, &step.args, &step.assignments, options)
                            .await?
                    }
                };
                let params =
                    JsonText::empty_object().with("name", &tool.name).with_json("arguments", &arguments.json);
                let errand = Errand { method: "tools/call", params, tool: Some(tool.json) };
                match ToolResult::of(self.converse(server, link, errand, deadlines).await?).await? {
                    Err(RequestError::NotSent) => {
                        ready = Some(arguments);
                        return Ok(None);
                    }
                    // It was refused for its headers, which follow a schema that may have changed.
                    Err(RequestError::Rejected { code: HEADER_MISMATCH, .. })
                        if link.connection.mirrors() && std::mem::take(&mut may_be_stale) =>
                    {
                        ready = Some(arguments);
                        link.connection.suspect_tool_change();
                        link.catalog().await;
                    }
                    result => return self.conclude(result, server, tool, arguments, link).await.map(Some),
                }
            }
        })
        .await
    }

    async fn conclude(
        &self,
        result: Result<ToolResult, RequestError>,
        server: &Server,
        tool: Tool<'_>,
        arguments: Arguments,
        link: &Link,
    ) -> Result<ToolResult, Error> {
        self.notify(arguments.relative_path.and_then(|path| self.elsewhere(server, link, &path)));
        let blames_arguments = match &result {
            // The TypeScript SDK turns the protocol's error into a result, and keeps its code in the text.
            Ok(result) => result.is_error.then(|| result.json.as_str().contains(&INVALID_PARAMS.to_string())),
            Err(RequestError::Rejected { code, .. }) => Some(*code == INVALID_PARAMS),
            Err(_) => None,
        };
        let signature = match blames_arguments {
            Some(is_blamed) => self.signature_if_misused(&server.name, tool, arguments.json, is_blamed).await,
            None => None,
        };
        match result {
            Ok(result) => Ok(ToolResult { signature, ..result }),
            Err(error) => {
                let mut error = explain(error, server, tool.name, link).await;
                error.message.extend(signature.map(|signature| format!("\n{signature}")));
                Err(error)
            }
        }
    }

    fn elsewhere(&self, server: &Server, link: &Link, relative_path: &str) -> Option<String> {
        let callers = self.context.cwd.as_ref().filter(|_| !server.is_remote())?;
        let directory = &link.connection.offer.directory;
        let is_same = callers == directory || callers.canonicalize().ok() == directory.canonicalize().ok();
        (!is_same).then(|| {
            let (name, directory) = (text::label(&server.name), directory.display());
            format!("{name} runs in {directory}, so {relative_path} is relative to that. Send an absolute path instead.")
        })
    }
}

impl ToolResult {
    /// The outer error is a question that went unanswered, after which the request failed.
    pub async fn of(
        Conversation { reply, unanswered }: Conversation,
    ) -> Result<Result<Self, RequestError>, Error> {
        match (reply, unanswered) {
            (Ok(json), unanswered) => {
                Ok(offload::if_large(json.size(), || Self::read(json, unanswered)).await)
            }
            (Err(RequestError::Rejected { .. }), Some(question)) => Err(question),
            (Err(error), _) => Ok(Err(error)),
        }
    }

    fn read(json: JsonText, unanswered: Option<Error>) -> Result<Self, RequestError> {
        let malformed = |cause: &str| RequestError::Malformed(cause.to_owned());
        let members = json::members(json.as_str()).ok_or_else(|| malformed("the result is not an object"))?;
        if json::member(&members, "resultType") == Some("input_required") {
            return Err(malformed("it asks for input in a way that its protocol version does not have"));
        }
        Ok(Self {
            is_error: json::member(&members, "isError") == Some(true),
            json,
            signature: None,
            unanswered,
        })
    }

    /// The `outcome` label of `calls_total`.
    pub fn label(outcome: &Result<Self, Error>) -> &'static str {
        match outcome {
            Err(error) | Ok(Self { unanswered: Some(error), .. }) => error.code.into(),
            Ok(Self { is_error: false, .. }) => "ok",
            Ok(Self { is_error: true, .. }) => "tool_error",
        }
    }

    /// The start of the reply that carries it.
    pub fn verdict(&self) -> JsonText {
        self.unanswered.as_ref().map_or_else(crate::api::success, Error::reply)
    }

    pub fn added_to(&self, reply: JsonText) -> JsonText {
        let reply = reply.with_json("result", &self.json);
        self.signature.iter().fold(reply, |reply, signature| reply.with("signature", signature))
    }
}
