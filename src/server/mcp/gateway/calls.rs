//! Turns a call of a gateway tool into actions, and their response into the tool's result.

use std::rc::Rc;

use serde_json::Map;
use serde_json::value::RawValue;

use super::definitions::CALL_FIELDS;
use super::{flags, steps};
use crate::actions::ActionRouter;
use crate::api::{Action, Code, Detach, Error, Format, JobCommand, Request, Response};
use crate::call::{ClientPeer, RequestContext};
use crate::protocol::message::Params;
use crate::util::json::{self, FewMembers, JsonText, ObjectError};
use crate::util::text;

/// The name of each argument at the gateway, and of its field in the action API. No other argument gets through, so
/// a model cannot set `save`, `cwd` or `fileRefs`.
const FIELDS: [(&str, &str); 16] = [
    ("server", "mcpName"),
    ("tool", "toolName"),
    ("prompt", "promptName"),
    ("uri", "uri"),
    ("args", "args"),
    ("query", "query"),
    ("limit", "limit"),
    ("id", "id"),
    ("jq", "jq"),
    ("grep", "grep"),
    ("lines", "lines"),
    ("page", "page"),
    ("answers", "answers"),
    ("steps", "steps"),
    ("resume", "resume"),
    ("unfinished", "unfinished"),
];

pub struct ToolCall {
    request: Request,
    /// A second action, whose text is added to that of the first.
    further_request: Option<Request>,
    is_read_only: bool,
    /// The server that the call names.
    pub server: Option<String>,
    /// Whether the call asks for all tools of its server.
    pub lists_tools: bool,
}

/// Whether `name` is one of the gateway's own tools, as opposed to a server's direct tool.
pub fn is_own_tool(name: &str) -> bool {
    matches!(name, "search" | "describe" | "call" | "call_readonly" | "batch" | "read" | "result" | "job")
}

impl ToolCall {
    /// `name` must be one for which [`is_own_tool`] holds.
    pub fn of_own_tool(name: &str, arguments: &JsonText) -> Result<Self, Error> {
        let fields = match serde_json::from_str(arguments.as_str()) {
            Ok(FewMembers(None)) => return Err(Code::TooLarge.error(ObjectError::TooWide.to_string())),
            Ok(FewMembers(Some(members))) => Params::from_members(members),
            Err(_) => Params::of(&JsonText::empty_object()),
        };
        let has = |key| fields.get::<String>(key).is_some_and(|value| !value.trim().is_empty());
        let cancels = fields.get("cancel") == Some(true)
            || fields.get::<String>("cancel").is_some_and(|word| word == "true");
        let (action, command) = match name {
            "search" => (if has("query") { "search" } else { "servers" }, None),
            "describe" => (if has("tool") { "describe" } else { "tools" }, None),
            "call" | "call_readonly" => ("call", None),
            "batch" => ("batch", None),
            "read" if has("uri") => ("read", None),
            "read" if has("prompt") => ("prompt", None),
            "read" => ("resources", None),
            "result" => ("result", None),
            "job" => ("job", Some(if cancels { "cancel" } else { "wait" })),
            _ => {
                return Err(Code::UnknownTool.error(format!("Unknown tool: {}.", text::printable_name(name))));
            }
        };
        let server = fields.get::<String>("server").filter(|_| !matches!(name, "search" | "result" | "job"));
        let further = (action == "resources").then(|| to_request("prompts", None, Params::of(arguments)));
        Ok(Self {
            request: to_request(action, command, fields)?,
            further_request: further.transpose()?,
            is_read_only: name == "call_readonly",
            server,
            lists_tools: action == "tools",
        })
    }

    pub fn of_direct_tool(server: &str, tool: &str, arguments: &JsonText) -> Result<Self, Error> {
        let fields =
            JsonText::empty_object().with("server", &server).with("tool", &tool).with_json("args", arguments);
        let request = to_request("call", None, Params::of(&fields))?;
        Ok(Self {
            request,
            further_request: None,
            is_read_only: false,
            server: Some(server.to_owned()),
            lists_tools: false,
        })
    }

    pub async fn dispatch(
        mut self,
        router: &ActionRouter,
        context: RequestContext,
        peer: &Rc<dyn ClientPeer>,
    ) -> Response {
        let context = RequestContext { is_read_only: self.is_read_only, ..context };
        let wait = router.settings().gateway_wait.0;
        match &mut self.request.action {
            Action::Call(call) => {
                call.options.file_refs = false;
                call.detach = Detach::After(wait);
            }
            Action::Batch(batch) => {
                batch.options.file_refs = false;
                batch.stop_on_error = true;
                batch.detach = Detach::After(wait);
            }
            Action::Prompt(prompt) => prompt.options.file_refs = false,
            Action::Job(JobCommand::Wait { timeout, .. }) => *timeout = Some(wait),
            _ => {}
        }
        let mut response = router.dispatch(self.request, context.clone(), peer.clone()).await;
        if let Some(request) = self.further_request.filter(|_| response.error.is_none()) {
            let further = Box::pin(router.dispatch(request, context, peer.clone())).await;
            let texts: Vec<_> = response.text.into_iter().chain(further.text).collect();
            let notices = [response.notices, further.notices].concat();
            response = Response { error: further.error, notices, ..Response::text(texts.join("\n\n")) };
        }
        response
    }
}

fn to_request(action: &str, command: Option<&str>, mut arguments: Params) -> Result<Request, Error> {
    let mut args_alias = arguments.take("arguments");
    // If a misplaced `dry_run` were ignored, the tool would run for real.
    if let Some(key) =
        arguments.keys().find(|key| action == "call" && !CALL_FIELDS.iter().any(|field| field == key))
    {
        let key = text::printable_name(key);
        return Err(Code::BadRequest
            .error(format!("Unknown field {key}. Nothing ran; put the tool's own arguments in args.")));
    }
    let flags =
        match arguments.take("flags").map(|flags| serde_json::from_str::<Option<String>>(flags.as_str())) {
            Some(Err(_)) => return Err(Code::BadRequest.error("Invalid field flags: expected one string.")),
            Some(Ok(flags)) => flags,
            None => None,
        };
    let mut fields = JsonText::empty_object().with("action", &action).with("command", &command);
    for (argument, field) in FIELDS {
        let value = arguments.take(argument).or_else(|| args_alias.take_if(|_| argument == "args"));
        if let Some(value) = value.and_then(|value| normalize(argument, value)) {
            fields = fields.with_json(field, &value);
        }
    }
    match Request::from_members(json::members(fields.as_str()).unwrap_or_default()) {
        Ok(mut request) => {
            if let Some(flags) = flags {
                flags::apply(&flags, &mut request.action)?;
            }
            Ok(Request { format: Format::Text, ..request })
        }
        Err(Error { mut message, .. }) => {
            for (argument, field) in FIELDS {
                message = message.replace(field, argument);
            }
            Err(Code::BadRequest.error(message.replace("toolCalls", "steps")))
        }
    }
}

/// Models fill in optional arguments with empty strings, put objects and numbers in quotes, and leave ids unquoted.
fn normalize(argument: &str, value: JsonText) -> Option<JsonText> {
    let quoted = Some(value.as_str()).filter(|json| json.starts_with('"'));
    match (argument, quoted.and_then(|json| serde_json::from_str::<String>(json).ok())) {
        (_, Some(text)) if text.is_empty() => None,
        ("args" | "page", Some(text)) => {
            Some(serde_json::from_str::<&RawValue>(&text).map_or(value, JsonText::from))
        }
        ("steps", text) => {
            let unquoted = text.and_then(|text| serde_json::from_str(&text).ok());
            Some(steps::rename_servers(unquoted.unwrap_or(value)))
        }
        ("resume", None) if value.as_str() == "null" => None,
        ("id" | "resume", None) => Some(JsonText::of(&value.as_str())),
        _ => Some(value),
    }
}

/// `named_server` is the server that the request named, if the response has no source of its own.
pub fn to_tool_result(response: Response, named_server: Option<String>) -> JsonText {
    let server = response.source.or(named_server);
    let mut lines = Vec::new();
    let mut meta = Map::new();
    if let Some(server) = server {
        lines.push(format!("[from {}]", text::printable_name(&server)));
        meta.insert("mcp-on-demand/server".to_owned(), server.into());
    }
    lines
        .extend(response.text.filter(|text| !text.is_empty()).or(response.result.map(JsonText::into_string)));
    if let Some(error) = &response.error {
        lines.push(error.message.clone());
        meta.extend(error.tool_result_meta());
    }
    if !response.notices.is_empty() {
        lines.push(format!("Notice: {}", response.notices.join(" ")));
    }
    if let Some(id) = response.job_id {
        meta.insert("mcp-on-demand/jobId".to_owned(), id.into());
    }

    let text = JsonText::empty_object().with("type", &"text").with("text", &lines.join("\n"));
    let mut result = JsonText::empty_object()
        .with_json("content", &JsonText::array([&text].into_iter().chain(&response.media)));
    if response.error.is_some() || response.is_error {
        result = result.with("isError", &true);
    }
    result.with("_meta", &meta)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_models_usual_slips_are_read_as_it_meant_them() {
        let normalized =
            |argument, value: Value| normalize(argument, JsonText::of(&value)).map(JsonText::into_string);
        assert_eq!(normalized("jq", json!("")), None);
        assert_eq!(normalized("args", json!(r#"{"a":1}"#)).unwrap(), r#"{"a":1}"#);
        assert_eq!(normalized("id", json!(17)).unwrap(), r#""17""#);
        assert_eq!(normalized("query", json!("17")).unwrap(), r#""17""#);
    }
}
