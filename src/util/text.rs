//! Makes untrusted text safe and short enough for a message or a terminal.

use std::borrow::Cow;
use std::cmp::Reverse;

use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;

/// A name that is less similar than this to what was typed is not suggested.
const MIN_SIMILARITY: f64 = 0.6;

/// Removes terminal escape sequences and control characters, except newlines and tabs.
pub fn strip_controls(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    // The text is stripped in pieces between newlines and tabs, because `strip_str` drops tabs, and an
    // unterminated escape sequence would otherwise swallow the rest of the text.
    let mut clean = String::with_capacity(text.len());
    for piece in text.split_inclusive(['\n', '\t']) {
        let body = piece.trim_end_matches(['\n', '\t']);
        let stripped = strip_ansi_escapes::strip_str(body);
        clean.extend(stripped.chars().filter(|&c| !is_unsafe(c)));
        clean.push_str(&piece[body.len()..]);
    }
    Cow::Owned(clean)
}

/// Converts bytes to a string, replacing invalid UTF-8. Valid input keeps its allocation. The check uses SIMD
/// because the standard library's is slow on text that is not ASCII. Also returns whether anything was replaced.
#[expect(unsafe_code, reason = "simdutf8 only borrows")]
pub fn from_bytes(bytes: Vec<u8>) -> (String, bool) {
    if simdutf8::basic::from_utf8(&bytes).is_err() {
        return (String::from_utf8_lossy(&bytes).into_owned(), true);
    }
    // SAFETY: The bytes were validated just above.
    (unsafe { String::from_utf8_unchecked(bytes) }, false)
}

/// Truncates `text` to at most `max_bytes`, and appends an ellipsis if anything was removed.
pub fn truncate(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("{}…", &text[..text.floor_char_boundary(max_bytes)]))
}

/// Makes an untrusted name safe to print: one line of limited length, without control characters.
pub fn printable_name(name: &str) -> String {
    strip_controls(&truncate(name, 200)).replace(['\n', '\t'], " ")
}

/// The message of the innermost error. The outer errors say only which library was at work.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    printable_name(&error.to_string())
}

/// Quotes a name as one shell word, for the commands that error messages suggest.
pub fn shell_quote(name: &str) -> String {
    let name = printable_name(name);
    let needs_no_quotes = |c: char| c.is_alphanumeric() || "-_./@:".contains(c);
    if !name.is_empty() && name.chars().all(needs_no_quotes) {
        name
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}

/// Makes a file name stem from `name`. A name that is safe on every file system is used unchanged. Any other
/// name is reduced to its safe characters, followed by a hash that keeps it unique.
pub fn file_stem(name: &str) -> String {
    let is_safe = |c: &char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(*c);
    let safe: String = name.to_lowercase().chars().filter(is_safe).take(64).collect();
    if safe == name { safe } else { format!("{safe}.{}", hex::encode(&Sha256::digest(name)[..6])) }
}

/// Normalizes `name` to Unicode NFC. Keyboards produce that form, but macOS may store accents decomposed.
pub fn normalize_unicode(name: &str) -> Cow<'_, str> {
    if name.is_ascii() { name.into() } else { name.nfc().collect::<String>().into() }
}

/// Trims `text`, and replaces each run of white space with one space.
pub fn one_line(text: &str) -> String {
    let mut line = String::new();
    for word in text.split_whitespace() {
        line.extend([if line.is_empty() { "" } else { " " }, word]);
    }
    line
}

/// Splits `text` after its first sentence or paragraph.
pub fn split_first_sentence(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let ends_here = |&(at, c): &(usize, char)| {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        match c {
            '。' => true,
            '.' | '!' | '?' => {
                after.starts_with(char::is_whitespace) && !before.ends_with("e.g") && !before.ends_with("i.e")
            }
            '\n' => after.trim_start_matches([' ', '\t', '\r']).starts_with('\n'),
            _ => false,
        }
    };
    text.split_at(text.char_indices().find(ends_here).map_or(text.len(), |(at, c)| at + c.len_utf8()))
}

/// Returns a string without its quotes, and any other value as JSON.
pub fn of_value(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Formats an amount with its noun: "1 tool", "2 tools".
pub fn count(amount: usize, noun: &str) -> String {
    format!("{amount} {noun}{}", if amount == 1 { "" } else { "s" })
}

/// Returns a sentence that suggests the known names closest to `typed`. If none is close, the sentence lists
/// the first few known names.
pub fn suggest_or_list<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 12;
    let known: Vec<&str> = known.into_iter().collect();
    let names: Vec<_> = known.iter().take(MAX_LISTED).map(|name| printable_name(name)).collect();
    match (suggestion(typed, known.iter().copied()).trim_start(), known.len()) {
        ("", 0) => "There are none.".to_owned(),
        ("", 1..=MAX_LISTED) => format!("Known: {}.", names.join(", ")),
        ("", all) => format!("Known: {} and {} more.", names.join(", "), all - MAX_LISTED),
        (suggestion, _) => suggestion.to_owned(),
    }
}

/// Returns " Did you mean …?" with a leading space, or an empty string if no known name is close to `typed`.
pub fn suggestion<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> String {
    const MAX_SUGGESTED: usize = 3;
    let typed = comparable(typed);
    let rated =
        shortlist(&typed, known).into_iter().map(|name| (similarity(&typed, &comparable(name)), name));
    let mut close: Vec<(f64, &str)> = rated.filter(|(similarity, _)| *similarity >= MIN_SIMILARITY).collect();
    close.sort_by(|a, b| b.0.total_cmp(&a.0));
    let names: Vec<_> = close.iter().take(MAX_SUGGESTED).map(|(_, name)| printable_name(name)).collect();
    if names.is_empty() { String::new() } else { format!(" Did you mean {}?", names.join(" or ")) }
}

/// Returns the part of a name that suggestions go by.
fn comparable(name: &str) -> String {
    const MAX_COMPARED_BYTES: usize = 100;
    name[..name.floor_char_boundary(MAX_COMPARED_BYTES)].to_lowercase()
}

/// Picks the names whose edit distance is worth computing, which takes the product of two lengths. Of many names,
/// those are the ones that contain what was typed, or share the most of its beginning and end.
fn shortlist<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    const MAX_CONSIDERED: usize = 50_000;
    const MAX_RATED: usize = 100;
    let mut names: Vec<_> = known.take(MAX_CONSIDERED).collect();
    if names.len() > MAX_RATED {
        names.sort_by_cached_key(|name| {
            let name = comparable(name);
            let is_same = |(a, b): &(u8, u8)| a == b;
            let prefix = typed.bytes().zip(name.bytes()).take_while(is_same).count();
            let suffix = typed.bytes().rev().zip(name.bytes().rev()).take_while(is_same).count();
            let shared = if name.contains(typed) { typed.len() } else { (prefix + suffix).min(typed.len()) };
            (Reverse(shared), name.len().abs_diff(typed.len()))
        });
        names.truncate(MAX_RATED);
    }
    names
}

/// Rates two names from 0 (unrelated) to 1 (equal). A name that contains what was typed always rates as
/// close.
fn similarity(typed: &str, name: &str) -> f64 {
    let lengths = [typed, name].map(|text| text.chars().count() as f64);
    let may_be_close = lengths[0].min(lengths[1]) >= MIN_SIMILARITY * lengths[0].max(lengths[1]);
    let by_edit_distance =
        if may_be_close { strsim::normalized_damerau_levenshtein(typed, name) } else { 0.0 };
    if typed.len() >= 3 && name.contains(typed) { by_edit_distance.max(0.7) } else { by_edit_distance }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_removed_except_newlines_and_tabs() {
        assert_eq!(strip_controls("\x1b[31mred\x1b[0m\tb\r\n\x07c\u{9b}"), "red\tb\nc");
        assert_eq!(strip_controls("\x1b]0;never ends\nnext"), "\nnext");
    }

    #[test]
    fn shell_words_are_quoted_only_when_needed() {
        assert_eq!(shell_quote("git"), "git");
        assert_eq!(shell_quote("it's $(x)"), r"'it'\''s $(x)'");
    }

    #[test]
    fn truncation_never_splits_a_character() {
        assert_eq!(truncate("aé", 3), "aé");
        assert_eq!(truncate("aé", 2), "a…");
    }

    #[test]
    fn file_stems_are_safe_and_distinct() {
        assert_eq!(file_stem("git-2"), "git-2");
        assert!(file_stem("../Git").starts_with("git."));
        assert_ne!(file_stem("Git"), file_stem("GIT"));
    }

    #[test]
    fn a_sentence_does_not_end_at_an_abbreviation_or_a_single_newline() {
        assert_eq!(split_first_sentence("Reads e.g. a.txt. More"), ("Reads e.g. a.txt.", " More"));
        assert_eq!(split_first_sentence("One\ntwo\n\nthree").0, "One\ntwo\n");
    }

    #[test]
    fn the_closest_of_many_names_is_suggested_first() {
        let known: Vec<_> = (0..5000).map(|index| format!("get_item_{index}")).collect();
        let suggested = suggestion("get_itme_4321", known.iter().map(String::as_str));
        assert!(suggested.starts_with(" Did you mean get_item_4321 or "), "{suggested}");
    }

    #[test]
    fn alternatives_prefer_close_names() {
        let known = ["echo", "take_screenshot"];
        assert_eq!(suggest_or_list("ehco", known), "Did you mean echo?");
        assert_eq!(suggest_or_list("Screenshot", known), "Did you mean take_screenshot?");
        assert_eq!(suggest_or_list("zzz", known), "Known: echo, take_screenshot.");
    }
}
