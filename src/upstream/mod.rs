//! The MCP client. rmcp's service numbers, matches and cancels requests and answers the server's
//! own; the transport under it is ours, so that arguments and results stay text from end to end.

mod bulletin;
mod connection;
pub mod decode;
mod exchange;
mod handshake;
mod http;
mod listing;
pub mod oauth;
mod outbox;
mod questions;
mod reader;
mod router;
mod transport;
mod wire;

pub use bulletin::{Bulletin, Level};
pub use connection::{Behalf, Connection, Deadlines, Terms};
pub use exchange::{Aside, Caller, Hear, RequestError};
pub use handshake::{About, Era, Greeting, handshake};
pub use http::{Access, HttpError, mirror};
pub use listing::{Items, List, list};
pub use questions::{ELICITATION, Offer, ROOTS, Respondent, SAMPLING};
pub use wire::{Breakdown, MODERN};

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const INTERNAL_ERROR: i64 = -32603;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const HEADER_MISMATCH: i64 = -32020;
pub const UNSUPPORTED_VERSION: i64 = -32022;
