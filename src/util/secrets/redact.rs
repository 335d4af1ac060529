//! Replaces known secrets in text and in JSON.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::escapes::Escaping;
use super::patterns::{self, Cut, Patterns, Selection};
use crate::util::json::{self, JsonText, Kind, Token};
use crate::util::sync::Mutex;
use crate::util::{blocking, text};

pub const MASK: &str = "[redacted]";
/// How many recent OAuth tokens are redacted.
const MAX_TOKENS: usize = 4;
/// How many bytes of recently sent cookies are redacted. Common web servers refuse a longer `Cookie` header.
const MAX_COOKIE_BYTES: usize = 16 * 1024;
/// How many layers of JSON escapes are decoded. Servers often put JSON inside a string.
const MAX_ESCAPE_DEPTH: usize = 3;
/// An excerpt reads this many bytes more than it shows, because redacting and stripping make a text shorter.
const EXCERPT_MARGIN: usize = 4096;
/// Roughly how many times longer redacting a text takes than parsing it.
const COST_PER_BYTE: usize = 8;

/// The keys whose values are words of the protocol. A password such as `text` must not garble them.
const WORD_KEYS: [&str; 6] = ["type", "resultType", "role", "level", "mode", "status"];
/// The keys whose values identify something. A password such as `1234` must not garble them.
const ID_KEYS: [&str; 5] = ["uri", "progressToken", "requestId", "taskId", "elicitationId"];
/// The keys whose values may be base64, which has to stay valid.
const BASE64_KEYS: [&str; 2] = ["blob", "data"];

/// A server's secrets. Clones are cheap, and share their OAuth tokens and cookies.
#[derive(Clone, Default)]
pub struct Secrets {
    values: Arc<Patterns>,
    recent: Arc<Mutex<RecentSecrets>>,
    selection: Selection,
}

/// The secrets that change while a session lasts, each list with the latest first.
#[derive(Default)]
struct RecentSecrets {
    tokens: VecDeque<String>,
    cookies: VecDeque<String>,
    /// Built on first use, because a load balancer may set a new cookie with every reply.
    patterns: Option<Arc<Patterns>>,
}

impl RecentSecrets {
    fn patterns(&mut self) -> Arc<Patterns> {
        let build = || {
            let mut patterns = Patterns::default();
            self.tokens.iter().chain(&self.cookies).for_each(|secret| patterns.add(secret));
            Arc::new(patterns)
        };
        self.patterns.get_or_insert_with(build).clone()
    }
}

impl Secrets {
    pub fn add(&mut self, value: &str) {
        Arc::make_mut(&mut self.values).add(value);
    }

    /// Adds an OAuth token, and forgets the oldest one if there are too many.
    pub fn add_token(&self, token: &str) {
        let mut recent = self.recent.lock();
        if !recent.tokens.iter().any(|known| known == token) {
            recent.tokens.push_front(token.to_owned());
            recent.tokens.truncate(MAX_TOKENS);
            recent.patterns = None;
        }
    }

    /// Adds the value of a cookie that is being sent, and forgets those that have not been sent for longest.
    pub(super) fn add_recent_cookie(&self, value: &str) {
        let mut recent = self.recent.lock();
        let position = recent.cookies.iter().position(|known| known == value);
        if let Some(known) = position.and_then(|position| recent.cookies.remove(position)) {
            return recent.cookies.push_front(known);
        }
        recent.cookies.push_front(value.to_owned());
        let mut bytes = 0;
        recent.cookies.retain(|cookie| {
            bytes += cookie.len();
            bytes <= MAX_COOKIE_BYTES
        });
        recent.patterns = None;
    }

    /// Does the work that the first redaction would otherwise do, on another thread if the secrets are large.
    pub async fn prepare(&self) {
        let values = self.values.clone();
        if !values.is_empty() {
            blocking::if_large(values.size() * COST_PER_BYTE, move || values.automaton().is_some()).await;
        }
    }

    /// Returns a copy without the secrets that are plain words. Tool lists are redacted with this copy, so
    /// that a password such as `postgres` does not garble every tool name and enum value that contains it.
    pub fn without_plain_words(&self) -> Self {
        Self { selection: Selection::NoPlainWords, ..self.clone() }
    }

    /// The size to give [`blocking::if_large`] for work that parses and redacts this many bytes.
    pub fn workload(&self, bytes: usize) -> usize {
        if self.is_empty() { bytes } else { bytes.saturating_mul(COST_PER_BYTE) }
    }

    /// Replaces each secret in `text` with [`MASK`].
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redacted(text, self.selection, Cut::Nowhere).map_or(Cow::Borrowed(text), Cow::Owned)
    }

    /// Replaces each secret that a short text has in lower case, as a host name has after a look-up.
    pub fn redact_lowercased(&self, text: String) -> String {
        self.values.lowercased(text.len()).fold(text, |text, secret| text.replace(&secret, MASK))
    }

    /// Redacts outside text, removes its control characters, and only then shortens it to `max_bytes`. The work is
    /// bounded by `max_bytes`, however long the text is.
    pub fn excerpt(&self, text: &str, max_bytes: usize) -> String {
        let read = text.floor_char_boundary(max_bytes.saturating_add(EXCERPT_MARGIN));
        if read < text.len() {
            return self.excerpt_of_cut(&text[..read], max_bytes);
        }
        text::truncate(&self.clean(text, Cut::Nowhere), max_bytes).into_owned()
    }

    /// Works like [`Self::excerpt`] on the first bytes of a text. If `head` has `max_bytes` or more, the text is taken
    /// to go on, and so `head` may end in a part of a secret.
    pub fn excerpt_of_head(&self, head: &[u8], max_bytes: usize) -> String {
        let text = String::from_utf8_lossy(&head[..head.len().min(max_bytes.saturating_add(EXCERPT_MARGIN))]);
        if head.len() < max_bytes {
            self.excerpt(&text, max_bytes)
        } else {
            self.excerpt_of_cut(&text, max_bytes)
        }
    }

    /// Works like [`Self::excerpt_of_head`] on the last bytes of a text, and keeps the end. No ellipsis is added.
    pub fn excerpt_of_tail(&self, tail: &[u8], max_bytes: usize) -> String {
        let cut = if tail.len() < max_bytes { Cut::Nowhere } else { Cut::AtStart };
        let clean = self.clean(&String::from_utf8_lossy(tail), cut);
        clean[clean.ceil_char_boundary(clean.len().saturating_sub(max_bytes))..].to_owned()
    }

    pub fn redact_json(&self, json: JsonText) -> JsonText {
        self.redacted_json(&json).unwrap_or(json)
    }

    /// Returns `json` without its secrets, or `None` if it has none. Only the tokens that hold a secret are rewritten.
    pub fn redacted_json(&self, json: &JsonText) -> Option<JsonText> {
        if self.is_empty() {
            return None;
        }
        let source = json.as_str();
        let mut redacted = String::new();
        let mut copied = 0;
        let mut key = "";
        for token in json::tokens(source).filter(|token| token.kind != Kind::Colon) {
            if let Some(replacement) = self.redacted_token(token, key) {
                redacted.extend([&source[copied..token.start], JsonText::of(&replacement).as_str()]);
                copied = token.span().end;
            }
            key = if token.kind == Kind::Key { token.text.trim_matches('"') } else { "" };
        }
        (copied > 0).then(|| JsonText::trusted(redacted + &source[copied..]))
    }

    /// Returns the string to put in the token's place, if the token holds a secret. `key` is empty unless the token is
    /// the value of a member.
    fn redacted_token(&self, token: Token, key: &str) -> Option<String> {
        let selection = match token.kind {
            Kind::String if steers_protocol(key, token.text) => Selection::Distinctive,
            Kind::String => self.selection,
            // The keys and numbers of a tool's schema are what a call is checked against.
            Kind::Key | Kind::Word if self.selection == Selection::All => Selection::Distinctive,
            _ => return None,
        };
        let text = token.unquoted().unwrap_or(Cow::Borrowed(token.text));
        let redacted = self.redacted(&text, selection, Cut::Nowhere)?;
        if BASE64_KEYS.contains(&key)
            && let Ok(bytes) = BASE64_STANDARD.decode(text.as_bytes())
            && let Some(masked) = self.masked(&bytes, selection, Cut::Nowhere)
        {
            return Some(BASE64_STANDARD.encode(masked));
        }
        Some(redacted)
    }

    fn is_empty(&self) -> bool {
        let recent = self.recent.lock();
        self.values.is_empty() && recent.tokens.is_empty() && recent.cookies.is_empty()
    }

    fn excerpt_of_cut(&self, text: &str, max_bytes: usize) -> String {
        let clean = self.clean(text, Cut::AtEnd);
        format!("{}…", &clean[..clean.floor_char_boundary(max_bytes)])
    }

    fn clean(&self, text: &str, cut: Cut) -> String {
        let redacted = self.redacted(text, self.selection, cut);
        text::strip_controls(redacted.as_deref().unwrap_or(text)).into_owned()
    }

    /// Returns `None` if `text` holds no secret.
    fn redacted(&self, text: &str, selection: Selection, cut: Cut) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        let mask = |text: &str| self.masked(text.as_bytes(), selection, cut).map(|it| text::from_bytes(it).0);
        let masked = mask(text);
        // A colour code inside a secret hides it, until the code is stripped for display.
        let masked_again = match text::strip_controls(masked.as_deref().unwrap_or(text)) {
            Cow::Owned(stripped) => mask(&stripped),
            Cow::Borrowed(_) => None,
        };
        masked_again.or(masked)
    }

    fn masked(&self, text: &[u8], selection: Selection, cut: Cut) -> Option<Vec<u8>> {
        let recent = self.recent.lock().patterns();
        let find = |text: &[u8]| {
            let mut spans = self.values.find(text, selection, cut);
            spans.extend(recent.find(text, selection, cut));
            merged(spans)
        };
        let spans = find_through_escapes(text, &find, MAX_ESCAPE_DEPTH);
        if spans.is_empty() {
            return None;
        }
        let mut masked = Vec::with_capacity(text.len());
        let mut copied = 0;
        for span in spans {
            masked.extend_from_slice(&text[copied..span.start]);
            masked.extend_from_slice(MASK.as_bytes());
            copied = span.end;
        }
        masked.extend_from_slice(&text[copied..]);
        Some(masked)
    }
}

/// Whether the JSON string `value` of the member `key` is an id or a word of the protocol. A tool's own data may use
/// the same keys for free text.
fn steers_protocol(key: &str, value: &str) -> bool {
    let is_word = || value.trim_matches('"').bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    ID_KEYS.contains(&key) || (WORD_KEYS.contains(&key) && is_word())
}

/// Applies `find` to `text` and to its decoded forms, and returns all that it finds as spans of `text`.
fn find_through_escapes(
    text: &[u8],
    find: &impl Fn(&[u8]) -> Vec<Range<usize>>,
    depth: usize,
) -> Vec<Range<usize>> {
    let mut spans = find(text);
    if let Some(decoded) = Escaping::Percent.decode(text) {
        spans.extend(Escaping::Percent.original_spans(text, find(&decoded)));
    }
    if depth > 0
        && let Some(decoded) = Escaping::Json.decode(text)
    {
        spans.extend(Escaping::Json.original_spans(text, find_through_escapes(&decoded, find, depth - 1)));
    }
    merged(spans)
}

/// Puts spans in order, and merges those that overlap.
fn merged(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    spans.sort_by_key(|span| span.end);
    let mut merged = Vec::new();
    for span in spans {
        patterns::push_merged(&mut merged, span);
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(values: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        values.iter().for_each(|value| secrets.add(value));
        secrets
    }

    fn redact_json(secrets: &Secrets, json: &str) -> String {
        secrets.redact_json(JsonText::trusted(json.to_owned())).as_str().replace(MASK, "#")
    }

    #[test]
    fn a_short_secret_leaves_keys_numbers_and_the_protocols_words_alone() {
        let json = r#"{"12345": [12345, "is 12345"], "type":"text", "text":"a text"}"#;
        let expected = r#"{"12345": [12345, "is #"], "type":"text", "text":"a #"}"#;
        assert_eq!(redact_json(&secrets(&["12345", "text"]), json), expected);
    }

    #[test]
    fn a_short_secret_leaves_a_task_alone_but_not_free_text_under_a_key_of_the_protocol() {
        let secrets = secrets(&["1234", "input", "hunter2"]);
        let task = r#"{"taskId":"a1234f","status":"input_required"}"#;
        assert_eq!(redact_json(&secrets, task), task);
        assert_eq!(redact_json(&secrets, r#"{"mode":"login hunter2"}"#), r##"{"mode":"login #"}"##);
    }

    #[test]
    fn a_cookie_that_is_still_sent_outlasts_those_that_keep_changing() {
        let secrets = Secrets::default();
        for number in 0..MAX_COOKIE_BYTES / 100 {
            secrets.add_recent_cookie("lasting-1");
            secrets.add_recent_cookie(&format!("changing-{number:-<200}"));
        }
        let oldest = format!("changing-{:-<200}", 0);
        assert_eq!(secrets.redact(&format!("lasting-1 {oldest}")), format!("{MASK} {oldest}"));
    }

    #[test]
    fn a_distinctive_secret_is_redacted_from_keys_and_numbers_except_in_a_listing() {
        let (secrets, json) = (secrets(&["1234567890"]), r#"{"1234567890":1234567890}"#);
        assert_eq!(redact_json(&secrets, json), r##"{"#":"#"}"##);
        assert_eq!(redact_json(&secrets.without_plain_words(), json), json);
    }

    #[test]
    fn a_blob_stays_valid_base64() {
        let blob = |text: &str| format!(r#"{{"blob":"{}"}}"#, BASE64_STANDARD.encode(text));
        assert_eq!(redact_json(&secrets(&["sk-12345678"]), &blob("K=sk-12345678\n")), blob("K=[redacted]\n"));
    }

    #[test]
    fn only_the_latest_tokens_are_kept_and_every_clone_has_them() {
        let secrets = Secrets::default();
        let clone = secrets.without_plain_words();
        (0..=MAX_TOKENS).for_each(|number| secrets.add_token(&format!("token-{number}")));
        assert_eq!(clone.redact("token-0 token-1"), "token-0 [redacted]");
    }
}
