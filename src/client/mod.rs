//! The client of the daemon, for the CLI and the stdio proxy. It connects, starts the daemon if none runs, and
//! sends a request. All of it blocks, because starting an async runtime would slow every command.

mod attempts;
mod autostart;
mod exchange;
mod failure;
mod foreign;
pub mod http;
pub mod node;
mod older_daemon;
mod reconnect;
mod reply;
pub mod shutdown;
mod stream;
mod timeout;
mod trace_parent;

pub use autostart::run_daemon_launcher;
pub use exchange::{Client, version_header};
pub use failure::Failure;
pub use reply::Reply;
pub use stream::{Closer, Stream};
pub use timeout::run_with_timeout;
