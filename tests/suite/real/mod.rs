//! Tests against real MCP servers, SDKs, a browser, Unix users and file systems. They are ignored by default;
//! `tests/real/run` installs what they need and runs them.

mod browser;
mod conformance;
mod conversion;
mod disks;
mod embeddings;
mod hosts;
mod packages;
mod published;
mod same_name;
mod sandboxed;
mod sdks;
mod server_json;
mod servers;
mod tokens;
mod users;

use std::path::PathBuf;

/// Returns the absolute path of something that `tests/real/install` installed.
fn installed(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("REAL_SERVERS").expect("run these tests with tests/real/run")).join(path)
}

/// Returns the command line, interpreter and script, that runs a file of `tests/real/peers`.
fn peer_command(file: &str) -> [String; 2] {
    let interpreter = match file {
        "server-old.py" => installed("python-old/bin/python"),
        _ if file.ends_with(".py") => installed("python-sdk/bin/python"),
        _ => "node".into(),
    };
    [interpreter, installed("peers").join(file)].map(|path| path.display().to_string())
}
