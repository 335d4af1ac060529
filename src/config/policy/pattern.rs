//! A glob over tool names, and what its author may have meant if it matches no tool.

use std::sync::Arc;

use wildmatch::WildMatch;

use super::spelling::{distance_within, snake_case, squashed};

/// Clones are cheap, because a server is cloned with its patterns for each request of a guest.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    text: Arc<str>,
    glob: Arc<WildMatch>,
    /// Looser forms of the pattern, in snake_case.
    loose_forms: Arc<[LooseForm]>,
}

impl Eq for Pattern {}

#[derive(Clone, Debug, PartialEq)]
struct LooseForm {
    text: String,
    glob: WildMatch,
}

impl Pattern {
    /// `server` is the server's name, which other clients put before the names of its tools.
    pub fn new(text: &str, server: &str) -> Self {
        Self {
            text: text.into(),
            glob: WildMatch::new(text).into(),
            loose_forms: loose_forms(text, server).into(),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_literal(&self) -> bool {
        !has_wildcard(&self.text)
    }

    pub fn matches(&self, tool: &str) -> bool {
        self.glob.matches(tool)
    }

    /// Whether the pattern would match `tool`, which is in snake_case, but for its case, separators, a
    /// server prefix or a typo.
    pub fn nearly_matches(&self, tool: &str) -> bool {
        self.loose_forms.iter().any(|form| form.glob.matches(tool) || form.matches_but_for_typos(tool))
    }
}

/// Says what is wrong with a pattern that was written in another syntax than ours, and how to fix it.
pub fn syntax_error(text: &str) -> Option<&'static str> {
    let is_regex = text.contains(['^', '$', '|', '\\', '(', ')', '[', ']'])
        || text.contains(".+")
        || (text.len() > 1 && text.starts_with('/') && text.ends_with('/'));
    if text.trim().is_empty() {
        Some("is empty; remove it, or write \"*\" for every tool")
    } else if text.trim() != text {
        Some("begins or ends with white space; remove that")
    } else if is_negated(text) {
        Some("is negated, which is not supported; put what is forbidden in denyTools, without the !")
    } else if text.contains(['{', '}']) {
        Some("has braces, which are not expanded; write one string for each name")
    } else if is_regex {
        Some(
            "looks like a regular expression; write one string for each name, with only * and ? as wildcards",
        )
    } else if text.contains(',') {
        Some("is a list in one string; write one string for each name")
    } else {
        None
    }
}

pub fn is_negated(text: &str) -> bool {
    text.trim_start().starts_with('!')
}

/// Whether `outer` matches every name that `inner` does. In doubt the answer is no.
pub fn covers(outer: &str, inner: &str) -> bool {
    // Taken as text, a `*` would satisfy a `?`, although it stands for any number of characters.
    outer == inner || (!(outer.contains('?') && inner.contains('*')) && WildMatch::new(outer).matches(inner))
}

fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?'])
}

fn loose_forms(text: &str, server: &str) -> Vec<LooseForm> {
    let server = snake_case(server);
    let mut written = vec![text];
    written.extend(text.split([' ', '\t', '\n', ';']).filter(|part| !part.is_empty()));
    // Claude Code writes `mcp__server__tool`, and `mcp__server` for all of a server's tools.
    if let Some(rest) = text.strip_prefix("mcp__") {
        written.push(rest.split_once("__").map_or("*", |(_, tool)| tool));
    }

    let mut forms = Vec::new();
    for part in written {
        let mut form = snake_case(&part.replace(".*", "*"));
        // `delete_` and `delete_%` are prefixes.
        if part.ends_with(['_', '-', '%']) {
            form.push_str("_*");
        }
        let without_mcp = form.strip_prefix("mcp_").unwrap_or(&form);
        for prefixed in [form.as_str(), without_mcp] {
            let tool = prefixed.strip_prefix(&server).and_then(|rest| rest.strip_prefix('_'));
            forms.extend(tool.map(str::to_owned));
        }
        // A single word such as `delete` was probably meant for every tool that begins with it.
        if form.chars().all(char::is_alphanumeric) && part == text {
            forms.push(format!("{form}_*"));
        }
        // Some servers put their own name before each tool, and the author may have left it out.
        forms.push(format!("{server}_{form}"));
        forms.push(form);
    }
    forms.sort();
    forms.dedup();
    forms.into_iter().map(|text| LooseForm { glob: WildMatch::new(&text), text }).collect()
}

impl LooseForm {
    fn matches_but_for_typos(&self, tool: &str) -> bool {
        if has_wildcard(&self.text) {
            return self.corrected_glob(tool).is_some_and(|glob| glob.matches(tool));
        }
        if self.text.split('_').count() == tool.split('_').count() {
            let mut pairs = self.text.split('_').zip(tool.split('_'));
            return pairs.all(|(written, actual)| written == actual || is_typo(written, actual));
        }
        self.text.len().abs_diff(tool.len()) <= 3 && squashed(&self.text) == squashed(tool)
    }

    /// Returns the glob with a misspelt word replaced by the tool's, if it has such a word.
    fn corrected_glob(&self, tool: &str) -> Option<WildMatch> {
        self.text.split(['_', '*']).find_map(|written| {
            let actual = tool.split('_').find(|actual| is_typo_in_glob(written, actual))?;
            Some(WildMatch::new(&self.text.replacen(written, actual, 1)))
        })
    }
}

/// Whether the word `written` is more likely a slip for `actual` than a word of its own.
fn is_typo(written: &str, actual: &str) -> bool {
    let length = written.len().max(actual.len());
    let digits = |word| str::chars(word).filter(char::is_ascii_digit);
    if length < 3 || !digits(written).eq(digits(actual)) {
        return false;
    }
    // Words that begin differently are often opposites: `get` and `set`, `subscribe` and `unsubscribe`.
    let begins_alike = written.chars().next() == actual.chars().next();
    let limit = if begins_alike && length >= 7 { 2 } else { 1 };
    let is_short_rhyme = !begins_alike && length <= 4 && written.get(1..) == actual.get(1..);
    !is_short_rhyme && distance_within(written, actual, limit).is_some_and(|distance| distance > 0)
}

/// A glob such as `send_*` is often written for tools that the server may never have, so it takes more
/// to call it a typo: `seed_data` and `sends_left` are other tools.
fn is_typo_in_glob(written: &str, actual: &str) -> bool {
    let changed = written.bytes().zip(actual.bytes()).filter(|(a, b)| a != b).count();
    let is_short_neighbour = written.len() == actual.len() && written.len() <= 4 && changed == 1;
    !is_short_neighbour && !actual.starts_with(written) && is_typo(written, actual)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nearly_matches(pattern: &str, tool: &str) -> bool {
        Pattern::new(pattern, "my-git").nearly_matches(&snake_case(tool))
    }

    #[test]
    fn a_slip_still_points_at_the_tool_that_was_meant() {
        #[rustfmt::skip]
        let patterns = [
            "Delete_All", "DELETE_*", "delete-all", "deleteAll", "deleteall", "delete.*", "delete_.*", ".*", ".*all",
            "delete", "delete_", "delete_%", "delete all", "push delete_all", "push;delete_*", "'delete_all'",
            "mcp__my-git__delete_all", "mcp__other__delete_*", "mcp__my-git", "mcp_my_git_delete_all",
            "my-git.delete_all", "my-git:*", "@my-git/delete_all", "my-git__delete_all",
            "delte_all", "delete_al", "dleete_all", "felete_all", "delte_*", "delte*", "*_alll",
        ];
        for pattern in patterns {
            assert!(nearly_matches(pattern, "delete_all"), "{pattern}");
        }
        assert!(nearly_matches("push", "my_git_push"));
        assert!(nearly_matches("delete_*", "deleteAll"));
        assert!(nearly_matches("ecoh", "echo"));
    }

    #[test]
    fn a_rule_for_another_tool_is_not_a_slip() {
        for (pattern, tool) in [
            ("set_config", "get_config"),
            ("put_item", "get_item"),
            ("unsubscribe", "subscribe"),
            ("decrypt_file", "encrypt_file"),
            ("query_v1", "query_v2"),
            ("write_a", "write_b"),
            ("delete_repo", "delete_file"),
            ("search_code", "search_code_history"),
            ("drop", "dropdown_select"),
            ("drop_*", "dropdown_select"),
            ("drop_*", "crop_image"),
            ("send_*", "seed_data"),
            ("delete_*", "deleted_items"),
            ("mcp__my-git__push", "pull"),
        ] {
            assert!(!nearly_matches(pattern, tool), "{pattern} for {tool}");
        }
    }

    #[test]
    fn other_syntaxes_are_told_from_globs() {
        for text in
            ["", " a", "a\n", "!a", "a_{b,c}", "${A}", "^a", "a$", "a|b", r"a\w", "[ab]", "a.+", "/a/", "a,b"]
        {
            assert!(syntax_error(text).is_some(), "{text:?}");
        }
        for text in ["*", "a_?", "admin.*", "Get Weather", "files/read", "c++_build", "削除"] {
            assert_eq!(syntax_error(text), None, "{text:?}");
        }
    }

    #[test]
    fn a_glob_covers_only_what_it_surely_matches() {
        assert!(covers("read_*", "read_a") && covers("read_*", "read_a*") && covers("a?*", "a?*"));
        assert!(!covers("read_a", "read_*") && !covers("a?", "a*"));
    }
}
