//! Fixtures, polling and assertions that the tests share. Most tests begin with a [`Fixture`].

mod fixture;
mod host;
pub mod host_files;
mod http;
pub mod os;
mod outcome;
pub mod registry;
mod team;
mod terminal;
pub mod web;

use std::time::{Duration, Instant};

pub use fixture::{BINARY, Fixture, SCRIPTED_SERVER};
pub use host::{ERAS, Host};
pub use http::{agent, metric_value, post_to};
pub use outcome::{CommandOutput, RunningCommand};
pub use serde_json::{Value, json};
pub use team::{Team, token_hash};
pub use terminal::Terminal;

/// The longest that a test waits for anything. Only a failing test waits this long, so it can be generous.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `probe` returns a value. Panics after [`DEADLINE`], naming `what` was awaited.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Polls until `condition` is true. Panics after [`DEADLINE`], naming `what` was awaited.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Asserts that `text` contains `part`.
#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "expected {part:?} in:\n{}", &text[..text.floor_char_boundary(4000)]);
}

/// Returns the text of the first content block in a call's reply.
#[track_caller]
pub fn text_of(reply: &Value) -> &str {
    reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {reply}"))
}

/// Asserts that an API reply is an error with this code, and that its message contains `part`.
#[track_caller]
pub fn assert_error(reply: &Value, code: &str, part: &str) {
    assert_eq!(reply["code"], code, "{reply}");
    assert_contains(reply["error"].as_str().unwrap(), part);
}

/// Returns the daemon's error code in the reply to a host's tool call, or null if it has none.
pub fn tool_error_code(reply: &Value) -> &Value {
    &reply["result"]["_meta"]["mcp-on-demand/code"]
}

/// Extracts the id of a stored result or a job from the reply to a host's tool call.
#[track_caller]
pub fn id_for_host(reply: &Value) -> &str {
    text_of(reply).split("id \"").nth(1).unwrap_or_else(|| panic!("{reply}")).split('"').next().unwrap()
}

/// Counts the model tokens in `text`, in the `o200k_base` encoding.
pub fn count_tokens(text: &str) -> usize {
    tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len()
}

/// Extracts the id of the stored result from output that was shortened.
#[track_caller]
pub fn result_id(output: &str) -> &str {
    output.split("mcp-on-demand result ").nth(1).expect("a result id").split(' ').next().unwrap()
}
