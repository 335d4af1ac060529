//! The hidden first arguments that make this binary run as a helper process instead of the CLI, and the
//! framing of text that the daemon sends to a helper.

use std::io::{self, Read};
use std::process::{Command, Output, Stdio};

use tokio::io::{AsyncWrite, AsyncWriteExt};

pub const SHIM: &str = "__shim";
pub const TOKEN_COUNTER: &str = "__tokens";
pub const EMBEDDINGS: &str = "__embeddings";
pub const JQ: &str = "__jq";
pub const GREP: &str = "__grep";
pub const DEMO: &str = "__demo";
/// Starts the background daemon and exits, so that the daemon is no descendant of whoever asked for it.
pub const DAEMON_LAUNCHER: &str = "__launch";
/// Runs the daemon the way the CLI starts it: detached, and replaceable by a newer version.
pub const BACKGROUND_DAEMON: &str = "__daemon";
/// Updates the copy of this program that hosts run. That copy passes this to later releases, so it must not change.
pub const UPDATE_COPY: &str = "__update-copy";

/// Starts a helper with pipes for its input and output. Dropping the child kills the helper.
pub fn spawn(helper: Command) -> io::Result<tokio::process::Child> {
    tokio::process::Command::from(helper)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
}

/// Runs a helper with `header` and then `texts` as its input. Dropping the future kills the helper.
pub async fn run(helper: Command, header: &[u8], texts: &[&str]) -> io::Result<Output> {
    let mut helper = spawn(helper)?;
    if let Some(mut input) = helper.stdin.take() {
        input.write_all(header).await?;
        for text in texts {
            write_text(&mut input, text).await?;
        }
    }
    helper.wait_with_output().await
}

/// Writes `text`, preceded by its length in bytes as a big-endian `u64`.
pub async fn write_text(helper: &mut (impl AsyncWrite + Unpin), text: &str) -> io::Result<()> {
    helper.write_u64(text.len() as u64).await?;
    helper.write_all(text.as_bytes()).await
}

/// Reads one text that [`write_text`] wrote.
pub fn read_text(daemon: &mut impl Read) -> io::Result<String> {
    let mut length = [0; 8];
    daemon.read_exact(&mut length)?;
    io::read_to_string(daemon.take(u64::from_be_bytes(length)))
}
