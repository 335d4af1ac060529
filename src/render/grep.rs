//! Searches a text for a caller's pattern in a helper process. Compiling a pattern can take seconds, and matching
//! one long line can take minutes. Inside the daemon, nothing could interrupt either.

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use tokio::sync::Semaphore;

use crate::api::units::Size;
use crate::api::{Code, Error, LineFilter};
use crate::platform::own_process;
use crate::util::clock::{self, show};
use crate::util::json::JsonText;
use crate::util::{blocking, subprocess, text};

const MAX_PATTERN: Size = Size(64 * 1024);
const MAX_OUTPUT: Size = Size::mebibytes(128);
const MEMORY_LIMIT: Size = Size::mebibytes(1024);
/// How many bytes of a very long line are shown on each side of a match.
const MATCH_CONTEXT_BYTES: usize = 150;
/// A line of at most this many bytes is shown whole.
const MAX_WHOLE_LINE: usize = 4 * MATCH_CONTEXT_BYTES;

/// Limits how many helper processes run at once.
static HELPER_PERMITS: Semaphore = Semaphore::const_new(4);

#[derive(Debug, Default)]
pub struct Matches {
    /// The lines as `grep -n` prints them. This is empty if the filter only counts.
    pub text: String,
    /// How many lines match.
    pub count: usize,
    pub has_cut_lines: bool,
}

/// Searches `text`, which is the filter's range of lines. Dropping the future ends the search.
pub async fn search(filter: &LineFilter, text: &str, timeout: Duration) -> Result<Matches, Error> {
    if filter.grep.as_ref().is_some_and(|pattern| pattern.len() > MAX_PATTERN.bytes()) {
        return Err(Code::TooLarge.error(format!("The --grep pattern is over {MAX_PATTERN}. Shorten it.")));
    }
    let busy = || Code::Busy.error("Too many --grep searches are running.").temporary();
    let _permit =
        clock::timeout(timeout.saturating_mul(4), HELPER_PERMITS.acquire()).await.ok_or_else(busy)?;
    let filter = JsonText::of(filter);
    let texts = [filter.as_str(), text];
    let helper = subprocess::run(own_process::helper(subprocess::GREP), &[], &texts);
    let output = clock::timeout(timeout, helper).await.ok_or_else(|| {
        Code::Timeout.error(format!(
            "The --grep search ran for over {} (the setting grep_timeout). Simplify the pattern, or add --lines.",
            show(timeout)
        ))
    })?;
    let output = output
        .map_err(|cause| Code::Unavailable.error(format!("Cannot run --grep: {cause}.")).temporary())?;
    let (printed, _) = blocking::if_large(output.stdout.len(), || text::from_bytes(output.stdout)).await;
    match output.status.code() {
        Some(0) => Matches::decode(printed)
            .ok_or_else(|| Code::Unavailable.error("The --grep search gave no count.").temporary()),
        Some(1) if !printed.is_empty() => Err(Code::BadRequest.error(printed)),
        _ => Err(Code::TooLarge.error(format!(
            "The --grep search ended early, probably at its limit of {MEMORY_LIMIT} of memory. Add --lines."
        ))),
    }
}

/// Runs as the helper process. Prints the matches and succeeds, or prints a message for the caller and fails.
pub fn run_helper() -> io::Result<()> {
    own_process::set_name(c"mcp-grep");
    crate::platform::accounts::drop_capabilities()?;
    own_process::die_with_parent();
    own_process::limit_memory(MEMORY_LIMIT.0)?;
    let mut input = io::stdin().lock();
    let filter: LineFilter = serde_json::from_str(&subprocess::read_text(&mut input)?)?;
    let text = subprocess::read_text(&mut input)?;

    let outcome = matching_lines(&filter, &text).map(Matches::encode);
    let (Ok(printed) | Err(printed)) = &outcome;
    io::stdout().write_all(printed.as_bytes())?;
    io::stdout().flush()?;
    outcome.map(drop).map_err(io::Error::other)
}

fn compile(filter: &LineFilter) -> Result<Regex, String> {
    let mut builder = RegexBuilder::new(filter.grep.as_deref().unwrap_or_default());
    builder.case_insensitive(filter.ignore_case).build().map_err(|cause| match cause {
        regex::Error::CompiledTooBig(_) => {
            "The --grep pattern is too complex. Use fewer repetitions.".to_owned()
        }
        cause => {
            let cause = cause.to_string();
            let reason = cause.lines().last().unwrap_or_default();
            format!("Invalid --grep ({reason}). Escape special characters with \\.")
        }
    })
}

fn matching_lines(filter: &LineFilter, text: &str) -> Result<Matches, String> {
    let pattern = compile(filter)?;
    let (before, after) = filter.context_lines().unwrap_or_default();
    let first_line = filter.lines.map_or(1, |range| range.first.max(1));
    let mut matches = Matches::default();
    // The latest lines that were not printed, which are the context before the next match.
    let mut unprinted = VecDeque::new();
    let mut last_printed = None;
    let mut after_left = 0;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let (number, line) = (first_line + index, line.trim_end_matches(['\r', '\n']));
        let is_match = pattern.is_match(line);
        matches.count += usize::from(is_match);
        if filter.count {
            continue;
        }
        if is_match {
            let follows_gap = last_printed.is_some_and(|last| last + 1 < number - unprinted.len());
            if follows_gap && filter.context_lines().is_some() {
                matches.text += "--\n";
            }
            for (number, line) in unprinted.drain(..) {
                matches.append_context(number, line);
            }
            matches.append_match(number, line, &pattern);
            (last_printed, after_left) = (Some(number), after);
        } else if after_left > 0 {
            matches.append_context(number, line);
            (last_printed, after_left) = (Some(number), after_left - 1);
        } else {
            unprinted.push_back((number, line));
            if unprinted.len() > before {
                unprinted.pop_front();
            }
        }
        if matches.text.len() > MAX_OUTPUT.bytes() {
            return Err(format!("The lines that match --grep take over {MAX_OUTPUT}. Narrow the pattern."));
        }
    }
    Ok(matches)
}

impl Matches {
    /// Writes the helper's output: the text, and then a line with the other fields.
    fn encode(self) -> String {
        format!("{}{} {}", self.text, self.count, self.has_cut_lines)
    }

    /// Reads the helper's output, and takes over its buffer.
    fn decode(mut printed: String) -> Option<Self> {
        let last_line = printed.split_off(printed.rfind('\n').map_or(0, |end| end + 1));
        let (count, has_cut_lines) = last_line.split_once(' ')?;
        Some(Self { text: printed, count: count.parse().ok()?, has_cut_lines: has_cut_lines.parse().ok()? })
    }

    fn append_context(&mut self, number: usize, line: &str) {
        self.has_cut_lines |= line.len() > MAX_WHOLE_LINE;
        let _ = writeln!(self.text, "{number}-{}", text::truncate(line, MAX_WHOLE_LINE));
    }

    /// For a very long line, appends only the text around each match.
    fn append_match(&mut self, number: usize, line: &str, pattern: &Regex) {
        let context = if line.len() <= MAX_WHOLE_LINE { line.len() } else { MATCH_CONTEXT_BYTES };
        let mut from = 0;
        while let Some(found) = pattern.find_at(line, from) {
            let start = line.floor_char_boundary(found.start().saturating_sub(context)).max(from);
            let end = line.ceil_char_boundary(found.end() + context);
            let ellipsis = |is_cut| if is_cut { "…" } else { "" };
            let (opening, closing) = (ellipsis(start > 0), ellipsis(end < line.len()));
            self.has_cut_lines |= end - start < line.len();
            let _ = writeln!(self.text, "{number}:{opening}{}{closing}", &line[start..end]);
            if end == line.len() {
                return;
            }
            from = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matching_lines_are_numbered_from_the_first_line_given() {
        let filter =
            LineFilter { grep: Some("a$".into()), lines: "2-".parse().ok(), ..LineFilter::default() };
        assert_eq!(matching_lines(&filter, "b\na\r\n").unwrap().text, "3:a\n");
    }
}
