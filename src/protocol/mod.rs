//! The vocabulary of MCP and JSON-RPC, for both the client and the server side. Nothing here does I/O.

pub mod apps;
mod error;
mod handshake;
pub mod headers;
mod list;
pub mod message;
mod notification;
pub mod task;
pub mod trace_context;

pub use error::{
    HEADER_MISMATCH, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, MISSING_CAPABILITY,
    PARSE_ERROR, RpcError, UNSUPPORTED_VERSION, URL_ELICITATION_REQUIRED,
};
pub use handshake::{MODERN, ProtocolFamily, ServerInfo};
pub use list::{Items, List};
pub use notification::{Level, ServerNotification};

/// A server's request that the user answer a question.
pub const ELICITATION: &str = "elicitation/create";
/// A server's request for a model's reply.
pub const SAMPLING: &str = "sampling/createMessage";
/// A server's request for the folders that it may work in.
pub const ROOTS: &str = "roots/list";
