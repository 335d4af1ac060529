//! Runs a caller's jq filter in a helper process. Inside the daemon, nothing could stop a filter that loops
//! forever, exhausts memory or overflows the stack.

pub mod helper;
mod inputs;
mod protocol;

use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use crate::api::{Code, Error};
use crate::platform::own_process;
use crate::util::clock::{self, show};
use crate::util::json::JsonText;
use crate::util::{subprocess, text};
pub use inputs::{main_json, only_wraps};
pub use protocol::is_empty_or_null;
use protocol::{Input, MEMORY_LIMIT, Mode};

/// Limits how many helper processes run at once.
static HELPER_PERMITS: Semaphore = Semaphore::const_new(4);

/// Fails if the filter does not compile. Checking first avoids running a call whose result cannot be
/// filtered.
pub async fn check(filter: &str, timeout: Duration) -> Result<(), Error> {
    run_with_timeout(timeout, [filter, "", ""], Mode::Check).await.map(drop)
}

pub struct Output {
    /// Each output on its own line, with strings unquoted.
    pub text: String,
    /// Says what the filter ran on, if the result is not JSON.
    pub notice: Option<String>,
}

/// Runs the filter on a tool result.
pub async fn apply(
    filter: &str,
    text: &str,
    structured: Option<&JsonText>,
    timeout: Duration,
) -> Result<Output, Error> {
    let texts = [filter, text, structured.map_or("", JsonText::as_str)];
    let mut text = run_with_timeout(timeout, texts, Mode::ToolResult).await?;
    let caveat = text.pop().and_then(Input::from_marker).and_then(Input::caveat);
    Ok(Output { text, notice: caveat.map(|caveat| format!("The result {caveat}.")) })
}

/// Runs the filter on exactly `input`. The filter must produce one value or none.
pub async fn value(filter: &str, input: &JsonText, timeout: Duration) -> Result<Option<JsonText>, Error> {
    let output = run_with_timeout(timeout, [filter, input.as_str(), ""], Mode::Value).await?;
    let invalid = |what: &str| {
        Code::BadRequest.error(format!("The jq filter {} yields {what}.", text::printable_name(filter)))
    };
    match output.lines().collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [line] => match serde_json::from_str::<&RawValue>(line) {
            Ok(value) => Ok(Some(value.into())),
            Err(_) => Err(invalid("a value that is not valid JSON")),
        },
        _ => Err(invalid("several values; wrap it in [ ] to get a list")),
    }
}

/// Runs the filter on exactly `input`, and returns its values as a list. A single value that is a list is that list.
pub async fn items(filter: &str, input: &JsonText, timeout: Duration) -> Result<JsonText, Error> {
    // The line break ends a comment that the filter may end with.
    let collected =
        format!(r#"[{filter}{}] | if length == 1 and (.[0] | type) == "array" then .[0] end"#, '\n');
    Ok(value(&collected, input, timeout).await?.unwrap_or_else(|| JsonText::array([])))
}

async fn run_with_timeout(timeout: Duration, texts: [&str; 3], mode: Mode) -> Result<String, Error> {
    let busy = || Code::Busy.error("Too many jq filters are running.").temporary();
    let _permit =
        clock::timeout(timeout.saturating_mul(4), HELPER_PERMITS.acquire()).await.ok_or_else(busy)?;
    let header = [mode as u8];
    let helper = subprocess::run(own_process::helper(subprocess::JQ), &header, &texts);
    let output = clock::timeout(timeout, helper).await.ok_or_else(|| {
        Code::Timeout.error(format!(
            "The jq filter ran for over {} (the setting jq_timeout). Simplify it.",
            show(timeout)
        ))
    })?;
    let output = output.map_err(|cause| {
        Code::Unavailable.error(format!("Cannot run the jq filter: {cause}.")).temporary()
    })?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    // A crashed process has a negative exit status on Windows, and no exit status on Unix.
    match output.status.code().filter(|status| *status >= 0) {
        Some(0) => Ok(printed),
        Some(1) => {
            Err(Code::BadRequest.error(format!("The jq filter failed: {}.", text::truncate(&printed, 300))))
        }
        Some(_) => {
            Err(Code::BadRequest.error("The jq filter crashed the interpreter. Write it another way."))
        }
        None => Err(Code::TooLarge.error(format!(
            "The jq filter needs over {MEMORY_LIMIT} of memory, or recurses too deeply. Simplify it."
        ))),
    }
}
