//! Starts MCP servers when they are called, supervises them, and stops them when they are idle.
//! This library is the inside of the `mcp-on-demand` binary; its interface is that of the binary.
//!
//! # Code map
//!
//! A module imports only from lines above its own, and a test holds it to that.
//!
//! | Module | Job |
//! | --- | --- |
//! | `util` | Small tools that know nothing of MCP |
//! | `accommodations` | The ways in which the daemon bends for servers, and the record of which server needed which |
//! | `protocol`, `platform` | MCP's and JSON-RPC's vocabulary; all that depends on the operating system |
//! | `api` | Requests, responses and errors, shared by the CLI and the daemon |
//! | `config`, `demo` | Settings, server definitions, dialects and trust; the built-in server |
//! | `auth`, `hosts` | Principals' tokens, the table of roles, and quotas; connecting hosts by editing their configs |
//! | `packages` | Servers installed from npm and PyPI, and their lock file |
//! | `telemetry`, `client` | Metrics, the audit log, logs, traces and token savings; the CLI's connection to the daemon |
//! | `process` | What a server is started with, its stderr and its resource usage |
//! | `catalog`, `schema`, `jq` | Cached tool lists and search; typing arguments; filters, in a helper process |
//! | `render`, `upstream` | Compact text for tools and results, and the result store; the MCP client |
//! | `embeddings` | The model for search by meaning: its download, its helper process and its vectors |
//! | `session` | The supervisor, session actors, the pure lifecycle and leases |
//! | `call` | The call pipeline |
//! | `jobs`, `workflow` | Jobs and open calls, which outlive their request; batches and saved workflows |
//! | `actions` | The router, and a file of functions for each group of actions |
//! | `server`, `stdio_proxy` | HTTP: the action API, MCP and the status page; a proxy from stdio to the MCP endpoint |
//! | `daemon` | The daemon from start to end |
//! | `cli`, `fuzzing` | The commands; the parsers, for the fuzz targets |
//!
//! `docs/architecture.md` follows one call through these modules, and names the invariants.

mod accommodations;
mod actions;
mod api;
mod auth;
mod call;
mod catalog;
mod cli;
mod client;
mod config;
mod daemon;
mod demo;
mod embeddings;
#[cfg(feature = "test-support")]
#[doc(hidden)]
pub mod fuzzing;
mod hosts;
mod jobs;
mod jq;
mod packages;
mod platform;
mod process;
mod protocol;
mod render;
mod schema;
mod server;
mod session;
mod stdio_proxy;
mod telemetry;
mod upstream;
mod util;
mod workflow;

use std::process::ExitCode;

use util::subprocess;

/// Runs the program with this process's arguments.
pub fn run() -> ExitCode {
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|role| role.to_str()) {
        Some(subprocess::SHIM) => platform::tree::run_shim(),
        Some(subprocess::TOKEN_COUNTER) => telemetry::savings::helper::run(),
        Some(subprocess::EMBEDDINGS) => embeddings::helper::run(),
        Some(subprocess::JQ) => jq::helper::run(),
        Some(subprocess::GREP) => render::grep::run_helper(),
        Some(subprocess::DEMO) => demo::run(),
        Some(subprocess::DAEMON_LAUNCHER) => client::run_daemon_launcher(),
        Some(subprocess::UPDATE_COPY) => cli::update_copy(),
        Some(subprocess::BACKGROUND_DAEMON) => {
            daemon::run_in_background();
            Ok(())
        }
        _ => return cli::run(),
    };
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
