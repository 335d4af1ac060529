//! Finds all of a set of secrets in one pass over a text.

use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::contiguous::NFA;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use indexmap::IndexSet;

/// Shorter values are not redacted: that would garble ordinary text, and the garbled places would reveal the
/// value.
pub const MIN_SECRET_LENGTH: usize = 4;
/// A value of this length is unlikely to occur by chance.
const MIN_DISTINCTIVE_LENGTH: usize = 8;
/// A value of at most this many letters, and no other characters, may be an ordinary word.
const MAX_WORD_LENGTH: usize = 10;
/// A longer value is a whole file, whose base64 forms would take much memory.
const MAX_BASE64_SOURCE: usize = 16 * 1024;
/// A cut may go through an escape, and leave up to this many bytes that cannot be decoded.
const MAX_BROKEN_ESCAPE: usize = 24;

/// Which secrets to look for. Each variant takes fewer than the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Selection {
    #[default]
    All,
    NoPlainWords,
    /// Only the secrets that are neither plain words nor short.
    Distinctive,
}

impl Selection {
    fn includes(self, pattern: &str) -> bool {
        match self {
            Self::All => true,
            Self::NoPlainWords => !is_plain_word(pattern),
            Self::Distinctive => !is_plain_word(pattern) && pattern.len() >= MIN_DISTINCTIVE_LENGTH,
        }
    }
}

/// Where a text was cut from a longer one, so that a part of a secret may be left there.
#[derive(Clone, Copy)]
pub enum Cut {
    Nowhere,
    AtStart,
    AtEnd,
}

/// The forms in which secrets may appear, apart from those that escapes make.
#[derive(Clone, Default)]
pub struct Patterns {
    patterns: IndexSet<String>,
    /// Built on first use. `None` if the patterns are too large for an automaton.
    automaton: OnceLock<Option<NFA>>,
}

impl Patterns {
    pub fn add(&mut self, secret: &str) {
        if secret.len() < MIN_SECRET_LENGTH {
            return;
        }
        self.automaton.take();
        // A URL's query has a plus for each space.
        self.patterns.extend([secret.to_owned(), secret.replace(' ', "+")]);
        // Logs are redacted line by line, so each line of a multi-line secret is a secret too.
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_DISTINCTIVE_LENGTH);
        self.patterns.extend(lines.map(str::to_owned));
        if (MIN_DISTINCTIVE_LENGTH..=MAX_BASE64_SOURCE).contains(&secret.len()) {
            self.patterns.extend(base64_forms(secret));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// The total length of the patterns in bytes.
    pub fn size(&self) -> usize {
        self.patterns.iter().map(String::len).sum()
    }

    /// Returns the distinctive secrets of at most `max_bytes`, in lower case.
    pub fn lowercased(&self, max_bytes: usize) -> impl Iterator<Item = String> {
        let is_wanted =
            move |pattern: &&String| pattern.len() <= max_bytes && Selection::Distinctive.includes(pattern);
        self.patterns.iter().filter(is_wanted).map(|pattern| pattern.to_ascii_lowercase())
    }

    pub fn automaton(&self) -> Option<&NFA> {
        self.automaton.get_or_init(|| NFA::builder().prefilter(false).build(&self.patterns).ok()).as_ref()
    }

    /// Returns the spans of `text` that hold a secret, or a part of one at the cut. The spans may overlap.
    pub fn find(&self, text: &[u8], selection: Selection, cut: Cut) -> Vec<Range<usize>> {
        if self.is_empty() || text.len() < MIN_SECRET_LENGTH {
            return Vec::new();
        }
        // Without an automaton, any part of the text may be a secret.
        let mut spans =
            self.find_whole(text, selection).unwrap_or_else(|| std::iter::once(0..text.len()).collect());
        let selected =
            self.patterns.iter().filter(|pattern| selection.includes(pattern)).map(String::as_bytes);
        spans.extend(match cut {
            Cut::Nowhere => None,
            Cut::AtStart => selected.filter_map(|it| end_of_suffix(text, it)).max().map(|end| 0..end),
            Cut::AtEnd => selected.filter_map(|it| start_of_prefix(text, it)).min().map(|at| at..text.len()),
        });
        spans
    }

    /// The automaton is stepped here, because the crate's own searches either miss a secret that overlaps another, or
    /// take time for each secret that ends at the same byte.
    fn find_whole(&self, text: &[u8], selection: Selection) -> Option<Vec<Range<usize>>> {
        let automaton = self.automaton()?;
        let mut state = automaton.start_state(Anchored::No).ok()?;
        let mut spans = Vec::new();
        for (index, &byte) in text.iter().enumerate() {
            state = automaton.next_state(Anchored::No, state, byte);
            if automaton.is_match(state) {
                // A state's first match is its longest, which covers the others.
                let pattern = &self.patterns[automaton.match_pattern(state, 0).as_usize()];
                let span = index + 1 - pattern.len()..index + 1;
                if selection.includes(pattern) && !(is_plain_word(pattern) && touches_a_letter(text, &span)) {
                    push_merged(&mut spans, span);
                }
            }
        }
        Some(spans)
    }
}

/// Appends `span`, and merges it with the spans that it overlaps. None of `spans` may end after it.
pub fn push_merged(spans: &mut Vec<Range<usize>>, mut span: Range<usize>) {
    while let Some(overlapped) = spans.pop_if(|last| last.end > span.start) {
        span.start = span.start.min(overlapped.start);
    }
    spans.push(span);
}

pub fn is_plain_word(value: &str) -> bool {
    value.len() <= MAX_WORD_LENGTH && value.bytes().all(|byte| byte.is_ascii_alphabetic())
}

fn touches_a_letter(text: &[u8], span: &Range<usize>) -> bool {
    text[..span.start].last().is_some_and(u8::is_ascii_alphabetic)
        || text.get(span.end).is_some_and(u8::is_ascii_alphabetic)
}

/// Base64 encodes three bytes at a time, so a secret inside a longer text has three forms. Each form leaves out the
/// characters that also depend on the neighbouring bytes.
fn base64_forms(secret: &str) -> [String; 3] {
    [0, 1, 2].map(|offset: usize| {
        let shifted = [&[0; 2][..offset], secret.as_bytes()].concat();
        BASE64_STANDARD_NO_PAD.encode(&shifted)[(offset * 8).div_ceil(6)..shifted.len() * 8 / 6].to_owned()
    })
}

/// If `text` ends in the first part of `pattern`, returns where that part starts.
fn start_of_prefix(text: &[u8], pattern: &[u8]) -> Option<usize> {
    (text.len().saturating_sub(pattern.len() + MAX_BROKEN_ESCAPE)..text.len()).find(|&start| {
        let common = text[start..].iter().zip(pattern).take_while(|(a, b)| a == b).count();
        common >= MIN_SECRET_LENGTH && start + common + MAX_BROKEN_ESCAPE >= text.len()
    })
}

/// If `text` starts with the last part of `pattern`, returns where that part ends.
fn end_of_suffix(text: &[u8], pattern: &[u8]) -> Option<usize> {
    (0..=text.len().min(pattern.len() + MAX_BROKEN_ESCAPE)).rfind(|&end| {
        let common = text[..end].iter().rev().zip(pattern.iter().rev()).take_while(|(a, b)| a == b).count();
        common >= MIN_SECRET_LENGTH && end - common <= MAX_BROKEN_ESCAPE
    })
}
