//! The HTTP server, on TCP and on the local socket: the action API, MCP, health, metrics and the status page.

mod action_route;
mod body;
mod channel;
mod connections;
mod identity;
mod intake;
mod listen;
mod mcp;
mod mcp_route;
mod response;
mod routes;
mod stall;
mod state;
mod stream;
mod tls;
mod ui;

pub use identity::AccessRules;
pub use listen::{serve_local, serve_tcp};
pub use state::ServerState;
pub use tls::Tls;
