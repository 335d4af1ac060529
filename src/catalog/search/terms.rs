//! Turns prose and identifiers into search terms.

use std::sync::LazyLock;

use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};

/// A longer word is cut to this length, because comparing two words takes the product of their lengths.
const MAX_WORD_BYTES: usize = 64;

#[rustfmt::skip]
const STOP_WORDS: &[&str] = &[
    "a", "about", "an", "and", "are", "as", "at", "be", "by", "can", "for", "from", "how", "i", "in", "into", "is",
    "it", "its", "me", "my", "of", "on", "or", "our", "please", "that", "the", "these", "this", "those", "to", "we",
    "what", "which", "with", "you", "your",
];

/// Groups of words that tool authors and users use interchangeably.
const SYNONYMS: &[&[&str]] = &[
    &["get", "fetch", "retrieve", "obtain"],
    &["read", "load", "view"],
    &["search", "find", "query", "lookup", "discover"],
    &["create", "make", "generate", "new"],
    &["write", "save", "store"],
    &["delete", "remove", "erase"],
    &["update", "edit", "modify", "change"],
    &["add", "insert", "append"],
    &["run", "execute", "evaluate"],
    &["stop", "kill", "terminate"],
    &["list", "show", "enumerate"],
    &["directory", "folder", "dir"],
    &["image", "picture", "photo", "screenshot"],
    &["url", "link"],
    &["repository", "repo"],
    &["database", "db"],
    &["information", "info", "detail"],
    &["log", "history"],
    &["chart", "graph", "plot"],
];

/// Returns whether `c` is Chinese, Japanese or Korean. These scripts have no spaces between words, or have
/// words that an English stemmer cannot handle.
fn is_cjk(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}')
}

/// Splits `text` into stemmed words, also at the word boundaries inside identifiers. Chinese, Japanese and
/// Korean text becomes overlapping pairs of characters.
pub fn tokenize(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_alphanumeric() || is_cjk(c)).filter(|word| !word.is_empty());
    let runs = text.split(|c| !is_cjk(c)).filter(|run| !run.is_empty());
    words.flat_map(stems_of_word).chain(runs.flat_map(character_pairs))
}

fn stems_of_word(word: &str) -> Vec<String> {
    let parts = word.to_snake_case();
    // A split word is also kept whole, so that "GitHub" matches "github".
    let whole = parts.contains('_').then(|| word.to_lowercase());
    parts.split('_').chain(whole.as_deref()).filter(|part| !STOP_WORDS.contains(part)).map(stem).collect()
}

fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(&word[..word.floor_char_boundary(MAX_WORD_BYTES)]).into_owned()
}

fn character_pairs(run: &str) -> Vec<String> {
    let characters: Vec<char> = run.chars().collect();
    characters.windows(characters.len().min(2)).map(String::from_iter).collect()
}

/// Returns the stemmed synonyms of a stemmed term.
pub fn synonyms(term: &str) -> impl Iterator<Item = &String> {
    static STEMMED: LazyLock<Vec<Vec<String>>> =
        LazyLock::new(|| SYNONYMS.iter().map(|group| group.iter().copied().map(stem).collect()).collect());
    let group = STEMMED.iter().find(|group| group.iter().any(|stem| stem == term));
    group.into_iter().flatten().filter(move |stem| *stem != term)
}

/// Returns the keys under which a term is filed for fuzzy matching: each character of a CJK term, or else the first
/// byte. A typed term can match only the terms that are filed under its own first key.
pub fn fuzzy_keys(term: &str) -> Vec<char> {
    if term.starts_with(is_cjk) {
        term.chars().collect()
    } else {
        term.bytes().take(1).map(char::from).collect()
    }
}

/// Returns whether the user may have meant `known` by `typed`, a term that no tool uses. That is the case if
/// `typed` is a prefix of `known`, is one typo away from it, or is a single CJK character in it.
pub fn is_fuzzy_match(typed: &str, known: &str) -> bool {
    if typed.starts_with(is_cjk) {
        return typed.chars().count() == 1 && known.contains(typed);
    }
    let is_one_typo_away =
        || typed.len() >= 5 && typed.len().abs_diff(known.len()) <= 1 && differ_by_one_edit(typed, known);
    typed.as_bytes().first() == known.as_bytes().first()
        && ((typed.len() >= 3 && known.starts_with(typed)) || is_one_typo_away())
}

/// Whether one inserted, deleted or replaced character, or one swap of neighbours, turns `a` into `b`. Unlike an
/// edit distance this takes linear time, which matters because hundreds of terms are tried.
fn differ_by_one_edit(a: &str, b: &str) -> bool {
    let shared: usize = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum();
    let (a, b) = (&a[shared..], &b[shared..]);
    let (mut a_rest, mut b_rest) = (a.chars(), b.chars());
    let (a_first, b_first) = (a_rest.next(), b_rest.next());
    if a_rest.as_str() == b_rest.as_str() || a_rest.as_str() == b || a == b_rest.as_str() {
        return a != b;
    }
    a_rest.next() == b_first && b_rest.next() == a_first && a_rest.as_str() == b_rest.as_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_prose_and_chinese_become_terms() {
        let tokenize = |text| tokenize(text).collect::<Vec<_>>();
        assert_eq!(tokenize("Lists the open_pages"), ["list", "open", "page"]);
        assert_eq!(tokenize("getHTTPStatus"), ["get", "http", "status", "gethttpstatus"]);
        assert_eq!(tokenize("查询12306车票。书"), ["12306", "查询", "车票", "书"]);
    }

    #[test]
    fn one_edit_means_an_edit_distance_of_one() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut word =
            || (0..random.usize(0..5)).map(|_| ['a', 'b', 'é'][random.usize(..3)]).collect::<String>();
        for _ in 0..5000 {
            let (a, b) = (word(), word());
            assert_eq!(differ_by_one_edit(&a, &b), strsim::osa_distance(&a, &b) == 1, "{a} {b}");
        }
    }

    #[test]
    fn prefixes_and_single_typos_match_unless_they_are_too_short() {
        for (typed, known) in [("nav", "navig"), ("screnshot", "screenshot"), ("票", "车票")] {
            assert!(is_fuzzy_match(typed, known), "{typed}");
            assert!(fuzzy_keys(known).contains(&fuzzy_keys(typed)[0]), "{typed}");
        }
        for (typed, known) in [("na", "navig"), ("fiel", "file"), ("creenshot", "screenshot")] {
            assert!(!is_fuzzy_match(typed, known), "{typed}");
        }
    }
}
