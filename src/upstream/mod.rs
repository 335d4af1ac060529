//! The MCP client.
//!
//! rmcp's service numbers, matches and cancels requests, and runs the handlers of a server's own requests. The
//! transports under it are ours, so that arguments and results stay text from end to end.
//!
//! A request goes from `connection` through `rmcp_adapter` to `stdio` or `http`. What the server sends comes
//! back through `decode` and `router`.

mod capabilities;
mod connection;
pub mod decode;
mod error;
mod handshake;
mod http;
mod http_client;
mod listing;
mod negotiation;
pub mod oauth;
mod question;
mod request;
mod rmcp_adapter;
mod roots;
mod router;
mod server_request;
mod state;
mod stdio;
mod task_watch;
mod timer;

pub use capabilities::ClientCapabilities;
pub use connection::{ConnectOptions, Connection, RequestOptions};
pub use error::{DisconnectReason, HttpError, RequestError};
pub use handshake::{Handshake, handshake};
pub use http::HttpTarget;
pub use http_client::{collector_client, download_client};
pub use listing::{Listed, list};
pub use negotiation::{Agreement, Negotiation, Offer};
pub use question::ServerRequestHandler;
pub use request::{NotificationSink, RequestNotification, Requester};
pub use roots::RootsRelay;
pub use task_watch::TaskWatch;
pub use timer::{RequestTimer, Timeout};
