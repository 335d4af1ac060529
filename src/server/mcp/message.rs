//! What passes between the HTTP transport and the MCP endpoint.

use std::collections::HashMap;

use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, stream};
use serde_json::Value;

use crate::call::RequestContext;
use crate::protocol::{INVALID_REQUEST, RpcError, message};
use crate::util::json::JsonText;

/// The result of a JSON-RPC request, or its error.
pub type RpcResult = Result<JsonText, RpcError>;

/// What came with a message, outside its body.
#[derive(Clone)]
pub struct HttpMeta {
    /// The server that a pass-through request names. `None` means the gateway.
    pub server: Option<String>,
    pub session_id: Option<String>,
    /// The other `Mcp-*` headers, by their names in lower case.
    pub headers: HashMap<String, String>,
    /// Identifies the stdio proxy that sent the message, if one did.
    pub proxy_id: Option<u64>,
    pub context: RequestContext,
}

impl HttpMeta {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(&name.to_lowercase()).map(|value| value.trim())
    }
}

pub enum Outgoing {
    /// A notification, or a request to the host.
    Message(JsonText),
    /// The last message. `status` becomes the HTTP status if no other message came before it.
    Response { status: u16, json: JsonText },
}

pub type OutgoingStream = LocalBoxStream<'static, Outgoing>;

pub struct McpResponse {
    /// The id of a session that the message opened. It is empty if the session that the message named is gone.
    pub session_id: Option<String>,
    /// The stream is empty if the message needs no reply.
    pub messages: OutgoingStream,
}

impl From<OutgoingStream> for McpResponse {
    fn from(messages: OutgoingStream) -> Self {
        Self { session_id: None, messages }
    }
}

impl McpResponse {
    pub fn error(status: u16, id: Option<&JsonText>, error: RpcError) -> Self {
        let json = message::response(id.unwrap_or(&JsonText::of(&Value::Null)), &Err(error));
        stream::iter([Outgoing::Response { status, json }]).boxed_local().into()
    }

    pub fn session_not_found(id: Option<&JsonText>) -> Self {
        let error = RpcError::new(INVALID_REQUEST, "Session not found. Send initialize again.");
        Self { session_id: Some(String::new()), ..Self::error(404, id, error) }
    }

    pub fn is_session_gone(&self) -> bool {
        self.session_id.as_deref() == Some("")
    }

    pub fn accepted() -> Self {
        stream::empty().boxed_local().into()
    }
}

/// Makes an id that nobody can guess.
pub fn random_id() -> String {
    let half = || getrandom::u64().unwrap_or_else(|_| fastrand::u64(..));
    format!("{:016x}{:016x}", half(), half())
}
