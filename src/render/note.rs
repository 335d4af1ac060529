//! The note that marks a text as only part of a result. This file writes such notes, and finds them again in
//! arguments, so that an excerpt is not passed on as if it were whole.

use memchr::memmem;

use super::store::ID_LENGTH;
use crate::util::json::{self, Kind};

const OPENING: &str = "[… ";
/// Every note has these words. No JSON encoder escapes any of their characters.
const READ_MORE: &str = "To read more: ";
const BEFORE_ID_FOR_CLI: &str = "mcp-on-demand result ";
const BEFORE_ID_FOR_HOST: &str = "call the `result` tool with id \"";
/// No note has more bytes than this on either side of [`READ_MORE`].
const MAX_HALF_NOTE: usize = 512;
/// The head of an excerpt has at least this many bytes, unless `result_budget` is tiny.
const MIN_HEAD_BYTES: usize = 256;
/// How many layers of JSON inside a string are looked through.
const MAX_JSON_LAYERS: usize = 4;
/// How many notes in one call's arguments are examined.
const MAX_NOTES: usize = 64;

/// Where the rest of a result can be read.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The id of the stored result.
    pub id: &'a str,
    /// An MCP host is told of the gateway's tool, and any other caller of the command.
    pub is_for_host: bool,
}

impl Source<'_> {
    /// Writes a note of one line. `summary` is whole sentences, and `cli_flags` and `host_fields` name the ways of
    /// reading on that suit the result.
    pub fn note(self, summary: &str, cli_flags: &str, host_fields: &str) -> String {
        let id = self.id;
        if self.is_for_host {
            format!("{OPENING}{summary} {READ_MORE}{BEFORE_ID_FOR_HOST}{id}\" and {host_fields}]")
        } else {
            format!("{OPENING}{summary} {READ_MORE}{BEFORE_ID_FOR_CLI}{id} with {cli_flags}]")
        }
    }
}

/// A note that was found in an argument.
#[derive(Debug, PartialEq, Eq)]
pub struct FoundNote {
    pub id: String,
    /// Whether the note is on the line where an unedited excerpt has it. Otherwise it may be a quoted example.
    pub is_in_place: bool,
}

/// A quick test that is true for all JSON in which [`find_in_json`] finds something.
pub fn may_be_in(json: &str) -> bool {
    json.contains(READ_MORE)
}

/// Finds the notes in the strings of `json`, and in JSON that those strings hold.
pub fn find_in_json(json: &str) -> Vec<FoundNote> {
    let mut found = Vec::new();
    search_strings(json, MAX_JSON_LAYERS, &mut found);
    found
}

fn search_strings(json: &str, layers_left: usize, found: &mut Vec<FoundNote>) {
    let strings = json::tokens(json).filter(|token| token.kind == Kind::String && may_be_in(token.text));
    for string in strings.filter_map(|token| token.unquoted()) {
        if found.len() >= MAX_NOTES {
            return;
        }
        let places = memmem::find_iter(string.as_bytes(), READ_MORE).take(MAX_NOTES);
        found.extend(places.filter_map(|place| note_at(&string, place)));
        if layers_left > 1 {
            search_strings(&string, layers_left - 1, found);
        }
    }
}

/// Reads the note whose [`READ_MORE`] is at `place`. A note that is quoted within a line of prose does not count.
fn note_at(text: &str, place: usize) -> Option<FoundNote> {
    let earliest = text.floor_char_boundary(place.saturating_sub(MAX_HALF_NOTE));
    let start = earliest + text[earliest..place].rfind(OPENING)?;
    let rest = &text[place..text.floor_char_boundary(place + MAX_HALF_NOTE)];
    let end = place + rest.find(']')? + 1;
    let how_to_read = text[place..end].strip_prefix(READ_MORE)?;
    let from_id = how_to_read
        .strip_prefix(BEFORE_ID_FOR_CLI)
        .or_else(|| how_to_read.strip_prefix(BEFORE_ID_FOR_HOST))?;
    let id = from_id.get(..ID_LENGTH).filter(|id| id.bytes().all(|byte| byte.is_ascii_digit()))?;

    let (before, after) = (&text[..start], &text[end..]);
    let has_own_line = (before.is_empty() || before.ends_with('\n')) && after.starts_with(['\r', '\n']);
    let is_all = before.is_empty() && after.is_empty();
    // A shell turns the line breaks of an unquoted `$(…)` into spaces.
    let is_rejoined = !text.trim_end().contains('\n')
        && after.starts_with(' ')
        && (before.is_empty() || (before.ends_with(' ') && before.len() >= MIN_HEAD_BYTES));
    if !(has_own_line || is_all || is_rejoined) {
        return None;
    }
    let is_in_place = !is_rejoined && is_in_place(before, &text[start + OPENING.len()..place]);
    Some(FoundNote { id: id.to_owned(), is_in_place })
}

/// Whether `before` is as long as the text that precedes a note with this `summary` in an excerpt.
fn is_in_place(before: &str, summary: &str) -> bool {
    let line = memchr::memchr_iter(b'\n', before.as_bytes()).count() + 1;
    let from_number = summary.strip_prefix("Lines ").or_else(|| summary.strip_prefix("Line "));
    match from_number.and_then(|rest| rest.split([' ', '-']).next()?.parse::<usize>().ok()) {
        // The head may end within a line, and the gateway puts a line with the server's name above it.
        Some(first_omitted) => {
            before.len() >= MIN_HEAD_BYTES && line.checked_sub(first_omitted).is_some_and(|extra| extra <= 2)
        }
        None => line == 1 || (line == 2 && before.starts_with("[from ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::json::JsonText;

    fn note(is_for_host: bool) -> String {
        Source { id: "123456789", is_for_host }.note("Lines 3-9 are not shown.", "--full", "page")
    }

    fn places(text: &str) -> Vec<bool> {
        find_in_json(JsonText::of(&[text]).as_str()).iter().map(|note| note.is_in_place).collect()
    }

    #[test]
    fn a_note_is_found_through_layers_of_json_and_is_in_place_only_after_its_head() {
        for is_for_host in [false, true] {
            let excerpt = format!("{0}\n{0}\n{1}\ntail", "é".repeat(100), note(is_for_host));
            assert_eq!(places(&excerpt), [true]);
            let nested = JsonText::of(&[JsonText::of(&[&excerpt]).as_str()]);
            assert_eq!(places(&nested.as_str().replace('…', "\\u2026")), [true]);
            assert_eq!(places(&excerpt.replace('\n', " ")), [false]);
            assert_eq!(places(&format!("An example:\n…\n{}\n…", note(is_for_host))), [false]);
        }
    }

    #[test]
    fn talk_about_a_note_is_not_a_note() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/tools.md")).unwrap();
        assert!(may_be_in(&manual) && !places(&manual).contains(&true));
        for text in [format!("It printed {} and stopped.", note(false)), "[… To read more: ]".to_owned()] {
            assert!(places(&text).is_empty(), "{text}");
        }
    }
}
