//! Shows a person how definitions differ. Nothing is cut, and invisible characters are written out.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use super::definitions::{self, Definitions, Subject};
use super::invisible;
use crate::util::json::{self, JsonText};

const CONTEXT_LINES: usize = 3;
/// After this long, the diff of one definition stays correct but is no longer the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// Lists the new, changed and removed definitions, each with its diff. Returns an empty string if there are none.
/// The text is the server's own, so a model must not get it while that server's changes are held.
pub fn diff(old: &Definitions, new: &Definitions) -> String {
    let mut sections = Vec::new();
    for (subject, definition) in new.iter() {
        let earlier = old.get(subject);
        if earlier.is_none_or(|earlier| !definitions::is_same(earlier, definition)) {
            let kind = if earlier.is_some() { "changed" } else { "new" };
            sections.push(format!("{kind}: {}\n{}", heading(subject), of_one(earlier, definition)));
        }
    }
    let removed = old.iter().filter(|(subject, _)| new.get(subject).is_none());
    sections.extend(removed.map(|(subject, _)| format!("removed: {}", heading(subject))));
    sections.join("\n")
}

/// Names a subject for a person, who is shown an unusual name too.
pub fn heading(subject: &Subject) -> String {
    match subject.tool() {
        Some(name) if subject.plain_tool_name().is_none() => {
            format!("tool {}", invisible::reveal(JsonText::of(&name).as_str()))
        }
        _ => subject.to_string(),
    }
}

/// Returns the lines that differ, marked with `-` and `+`, and a few around them.
pub fn of_one(old: Option<&JsonText>, new: &JsonText) -> String {
    let (old, new) = (old.map(layout).unwrap_or_default(), layout(new));
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old.as_str(), new.as_str());
    let mut hunks = Vec::new();
    for group in diff.grouped_ops(CONTEXT_LINES) {
        let mut hunk = String::new();
        for change in group.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let mark = match change.tag() {
                ChangeTag::Equal => "  ",
                ChangeTag::Delete => "- ",
                ChangeTag::Insert => "+ ",
            };
            hunk.extend([mark, change.value()]);
        }
        hunks.push(hunk);
    }
    hunks.join("  …\n").trim_end().to_owned()
}

/// Writes a definition as indented JSON with sorted keys, in which a string goes on below after each `\n`.
pub fn layout(definition: &JsonText) -> String {
    /// The indentation of a string's later lines is capped, so that many short lines cannot multiply the size.
    const MAX_MARGIN: usize = 16;
    let mut text = String::new();
    for line in json::indent(&invisible::reveal(&definitions::canonical(definition))).lines() {
        let margin = (line.len() - line.trim_start().len() + 2).min(MAX_MARGIN);
        let mut is_escaped = false;
        for character in line.chars() {
            text.push(character);
            if is_escaped && character == 'n' {
                text.push('\n');
                text.extend(std::iter::repeat_n(' ', margin));
            }
            is_escaped = character == '\\' && !is_escaped;
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::ServerInfo;

    #[test]
    fn only_what_differs_is_shown() {
        let server = ServerInfo::default();
        let old =
            [("a", r#"{"name":"a","description":"One\nC:\\new"}"#), ("b", r#"{"x":1,"y":2}"#), ("c", "{}")];
        let new = [
            ("a", r#"{"name":"a","description":"One\nTwo\u200b"}"#),
            ("b", r#"{"y":2,"x":1}"#),
            ("d\n", "{}"),
        ];
        let (old, new) = (Definitions::new(&server, old), Definitions::new(&server, new));
        let expected = r#"changed: tool a
  {
    "description": "One\n
-     C:\\new",
+     Two<U+200B>",
    "name": "a"
  }
new: tool "d\n"
+ {}
removed: tool c"#;
        assert_eq!(diff(&old, &new), expected);
        assert_eq!(diff(&new, &new), "");
    }
}
