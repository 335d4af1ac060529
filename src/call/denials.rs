//! Adds to a failed call what the server's sandbox refused.

use std::time::Instant;

use super::context::CallContext;
use super::outcome::CallResult;
use super::request::CallRequest;
use crate::api::{Error, Role, SandboxHint};
use crate::config::Server;
use crate::process::denials::{DenialExplainer, Failure};
use crate::session::Lease;
use crate::util::blocking;
use crate::util::json::{self, JsonText};

/// A call to a server that runs in a sandbox.
pub struct SandboxedCall<'a> {
    explainer: &'a DenialExplainer,
    /// `None` if the call waited for the server's start, whose denials then count as the call's too.
    began: Option<Instant>,
    is_shared: bool,
}

impl<'a> SandboxedCall<'a> {
    /// Call this before the request is sent. Returns `None` if the server has no sandbox.
    pub fn begin(server: &Server, lease: &'a Lease) -> Option<Self> {
        Some(Self {
            explainer: lease.session().sandbox.as_deref()?,
            began: lease.was_ready().then(Instant::now),
            is_shared: server.tenant.caller.is_none(),
        })
    }

    /// Explains a result that has `isError`, in a notice. A pass-through host shows its model no notice, so it gets
    /// one more block of text after the server's own.
    pub async fn explain_result(
        &self,
        context: &CallContext,
        request: &CallRequest,
        arguments: &JsonText,
        result: &mut CallResult,
    ) {
        let failure = self.failure(request, arguments).with_result(&result.json);
        let Some(explanation) = self.explain(context, &failure).await else { return };
        if context.caller.host_request.is_none() {
            return context.history.add_notice(explanation);
        }
        let json = std::mem::replace(&mut result.json, JsonText::empty_object());
        let size = json.size();
        result.json =
            blocking::if_large(size, move || with_text_block(&json, &explanation).unwrap_or(json)).await;
    }

    /// Explains a protocol error, a timeout or a crash. The server's own error keeps its code and its data.
    pub async fn explain_error(
        &self,
        context: &CallContext,
        request: &CallRequest,
        arguments: &JsonText,
        error: &mut Error,
    ) {
        let mut failure = self.failure(request, arguments).with_text(&error.message);
        if let Some(evidence) = &mut error.evidence {
            // The hints of a crash are replaced, because the call's arguments say more.
            evidence.sandbox_hints.clear();
            if is_admin(context) || !evidence.is_stderr_shared {
                failure = failure.with_text(&evidence.stderr);
            }
        }
        let Some(explanation) = self.explain(context, &failure).await else { return };
        if let Some(from_server) = &mut error.rpc_error {
            from_server.message += &format!("\n{explanation}");
        }
        error.evidence.get_or_insert_default().hints.push(explanation);
    }

    fn failure(&self, request: &CallRequest, arguments: &JsonText) -> Failure {
        Failure::new(self.began, self.is_shared).with_call(request.tool().unwrap_or_default(), arguments)
    }

    async fn explain(&self, context: &CallContext, failure: &Failure) -> Option<String> {
        SandboxHint::render(&self.explainer.explain(failure).await, is_admin(context))
    }
}

fn is_admin(context: &CallContext) -> bool {
    context.caller.principal.role >= Role::Admin
}

/// Appends a block to the result's `content`, and leaves every other byte as it is. Returns `None` if `content` is
/// not an array.
fn with_text_block(result: &JsonText, text: &str) -> Option<JsonText> {
    let block = JsonText::empty_object().with("type", &"text").with("text", &text);
    let whole = result.as_str();
    let Some(content) = json::members(whole)?.get("content").map(|content| content.get()) else {
        return Some(result.clone().with_json("content", &JsonText::array([&block])));
    };
    let blocks = content.strip_prefix('[')?.strip_suffix(']')?;
    let separator = if blocks.trim().is_empty() { "" } else { "," };
    // `blocks` is a slice of `whole`, so its address gives its position.
    let (before, after) = whole.split_at(blocks.as_ptr().addr() - whole.as_ptr().addr() + blocks.len());
    Some(JsonText::trusted([before, separator, block.as_str(), after].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_appended_and_the_rest_of_the_result_keeps_its_bytes() {
        let appended = |result: &str| {
            let result = with_text_block(&JsonText::trusted(result.to_owned()), "t")?;
            Some(result.as_str().replace(r#"{"type":"text","text":"t"}"#, "BLOCK"))
        };
        assert_eq!(
            appended(r#"{"content": [ 1 ], "n": 1.50}"#).unwrap(),
            r#"{"content": [ 1 ,BLOCK], "n": 1.50}"#
        );
        assert_eq!(appended(r#"{"content":[]}"#).unwrap(), r#"{"content":[BLOCK]}"#);
        assert_eq!(appended(r#"{"isError":true}"#).unwrap(), r#"{"isError":true,"content":[BLOCK]}"#);
        assert_eq!(appended(r#"{"content":"[]"}"#), None);
    }
}
