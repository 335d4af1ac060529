//! What the tests share.

mod host;
mod http;
pub mod os;
mod outcome;
mod sandbox;
mod team;
mod terminal;
pub mod web;

use std::time::{Duration, Instant};

pub use host::{ERAS, Host};
pub use http::{agent, post_to, sample};
pub use outcome::{Outcome, Running};
pub use sandbox::{BINARY, SCRIPTED_SERVER, Sandbox};
pub use serde_json::{Value, json};
pub use team::Team;
pub use terminal::Terminal;

/// Generous, because only a failing test ever waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value.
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

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "expected {part:?} in:\n{}", &text[..text.floor_char_boundary(4000)]);
}

/// The first text block of a call's reply.
#[track_caller]
pub fn text_of(reply: &Value) -> &str {
    reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {reply}"))
}

#[track_caller]
pub fn assert_error(reply: &Value, code: &str, part: &str) {
    assert_eq!(reply["code"], code, "{reply}");
    assert_has(reply["error"].as_str().unwrap(), part);
}

pub fn tokens(text: &str) -> usize {
    tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len()
}

/// The id that a shortened result names.
#[track_caller]
pub fn result_id(output: &str) -> &str {
    output.split("mcp-on-demand result ").nth(1).expect("a result id").split(' ').next().unwrap()
}
