//! Starts MCP servers when they are called, supervises them, and stops them when they are idle.
//! This library is the inside of the `mcp-on-demand` binary; its interface is that of the binary.
//!
//! # Code map
//!
//! A module imports only from lines above its own, and a test holds it to that.
//!
//! | Module | Job |
//! | --- | --- |
//! | `text`, `json`, `clock`, `offload`, `sync`, `role`, `testing` | Small tools that know nothing of MCP |
//! | `api`, `secrets` | Wire types and error codes; redaction |
//! | `platform` | All that depends on the operating system |
//! | `config`, `lines`, `demo` | Settings, server definitions, dialects, trust; bounded lines; the built-in server |
//! | `client` | The CLI's connection, and auto-start |
//! | `logs`, `metrics` | What the daemon tells of itself |
//! | `audit`, `tokens` | The audit log; token counts, from a helper process |
//! | `process` | What a server is started with, its stderr and its usage |
//! | `upstream` | The MCP client |
//! | `catalog`, `schema`, `jq` | Cached tool lists and search; typing arguments; filters, in a helper process |
//! | `render` | Lean forms of tools and results, the result store, skills |
//! | `supervisor` | The pure lifecycle, session actors, the supervisor actor |
//! | `dispatch` | One action in, one reply out: rights, policy, jobs, workflows |
//! | `gateway` | The MCP door |
//! | `http`, `bridge` | The HTTP door and the status page; a stdio host's way to that door |
//! | `daemon` | The daemon's life |
//! | `cli`, `fuzzing` | The commands; the parsers, for the fuzz targets |
//!
//! # Invariants
//!
//! 1. A call is sent at most once (`upstream::exchange::Fate`).
//! 2. No process outlives its session, even when the daemon is killed (`platform::tree`).
//! 3. Status is true (`supervisor::run` watches the process, not just its pipes).
//! 4. Every wait has a deadline, and every queue, buffer, log and cache a bound.
//! 5. One bad call, tool, server or config entry harms only itself.
//! 6. JSON passes through unchanged (`json::JsonText`).
//! 7. Secrets reach no listing, error, log, metric or command line of ours (`secrets`).

mod api;
mod audit;
mod bridge;
mod catalog;
mod cli;
mod client;
mod clock;
mod config;
mod daemon;
mod demo;
mod dispatch;
#[cfg(feature = "test-support")]
#[doc(hidden)]
pub mod fuzzing;
mod gateway;
mod http;
mod jq;
mod json;
mod lines;
mod logs;
mod metrics;
mod offload;
mod platform;
mod process;
mod render;
mod role;
mod schema;
mod secrets;
mod supervisor;
mod sync;
mod testing;
mod text;
mod tokens;
mod upstream;

use std::process::ExitCode;

/// Runs the program with this process's arguments.
pub fn run() -> ExitCode {
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|role| role.to_str()) {
        Some(role::SHIM) => platform::tree::run_shim(),
        Some(role::TOKEN_COUNTER) => tokens::helper::run(),
        Some(role::JQ) => jq::helper::run(),
        Some(role::DEMO) => demo::run(),
        Some(role::BACKGROUND_DAEMON) => {
            daemon::run_in_background();
            Ok(())
        }
        _ => return cli::run(),
    };
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
