//! Tells whether one name is a misspelling of another.

use crate::util::text;

/// Longer names are compared exactly, since an edit distance takes quadratic time.
const MAX_COMPARED_BYTES: usize = 128;

pub fn is_comment(key: &str) -> bool {
    key.starts_with(['_', '#']) || key.starts_with("//")
}

/// Returns the name in lower case and without separators, so `deny_tools` equals `denyTools`.
pub fn squashed(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Counts the insertions, deletions, substitutions and swaps between two names, if there are at most `limit`.
pub fn distance_within(a: &str, b: &str, limit: usize) -> Option<usize> {
    if a == b {
        return Some(0);
    }
    if a.len().max(b.len()) > MAX_COMPARED_BYTES || a.chars().count().abs_diff(b.chars().count()) > limit {
        return None;
    }
    Some(strsim::osa_distance(a, b)).filter(|distance| *distance <= limit)
}

/// Returns the edit distance from `written` to `key` if it is small enough to be a slip. Case and
/// separators do not count.
pub fn distance_to_key(written: &str, key: &str) -> Option<usize> {
    let key = squashed(key);
    distance_within(&squashed(written), &key, if key.len() < 8 { 1 } else { 2 })
}

/// Rewrites a tool's name or a glob in snake_case, keeping `*` and `?`.
pub fn snake_case(name: &str) -> String {
    let mut result = String::with_capacity(name.len());
    let mut previous = '_';
    for c in text::normalize_unicode(name).chars() {
        if c.is_alphanumeric() || c == '*' || c == '?' {
            if c.is_uppercase() && previous.is_lowercase() {
                result.push('_');
            }
            result.extend(c.to_lowercase());
        } else if !result.is_empty() && !result.ends_with('_') {
            result.push('_');
        }
        previous = c;
    }
    result.truncate(result.trim_end_matches('_').len());
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_key_allows_one_slip_and_a_long_key_two() {
        assert_eq!(distance_to_key("RUN-AS", "runAs"), Some(0));
        assert_eq!(distance_to_key("run", "runAs"), None);
        assert_eq!(distance_to_key("dneyTool", "denyTools"), Some(2));
        assert_eq!(distance_to_key("tools", "denyTools"), None);
    }

    #[test]
    fn every_naming_style_gives_the_same_snake_case() {
        for name in ["deleteAll", "DELETE_ALL", "delete-all", "'delete.all'", "delete__all\u{200b}"] {
            assert_eq!(snake_case(name), "delete_all", "{name}");
        }
        assert_eq!(snake_case("Delete-*"), "delete_*");
    }
}
