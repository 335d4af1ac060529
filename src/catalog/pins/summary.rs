//! Says which definitions have changed, in words that hold none of the server's text but plain names of tools.

use super::definitions::Subject;
use crate::config::{PolicyDecision, Server};
use crate::util::text;

const MAX_NAMED: usize = 5;

/// Names the first few subjects, and counts the others.
pub fn list<'a>(subjects: impl IntoIterator<Item = &'a Subject>) -> String {
    list_naming(subjects, |_| true)
}

/// Tells a caller that these definitions are not approved, and what follows from that.
pub fn change_notice(server: &Server, subjects: &[Subject]) -> String {
    let is_shown = |subject: &Subject| {
        subject.tool().is_none_or(|tool| server.tool_policy.decide(tool, None) != PolicyDecision::Deny)
    };
    let (name, changed) = (text::printable_name(server.unqualified_name()), list_naming(subjects, is_shown));
    let command = format!("mcp-on-demand review {}", text::shell_quote(server.unqualified_name()));
    if server.holds_changes() {
        format!("{name} has changes that are held until approved: {changed}. Have the user run: {command}")
    } else {
        format!("{name} has changed its definitions: {changed}. The user can see how with: {command}")
    }
}

/// Returns `notice`, which was written for all callers, unless it might name a tool that this caller's limits hide.
pub fn notice_for_caller(server: &Server, notice: &str) -> String {
    if !server.tool_policy.has_caller_rules() {
        return notice.to_owned();
    }
    let name = text::printable_name(server.unqualified_name());
    let state = if server.holds_changes() { "held until" } else { "in use before" };
    format!("{name} has changed definitions, which are {state} an admin has approved them.")
}

fn list_naming<'a>(
    subjects: impl IntoIterator<Item = &'a Subject>,
    may_name: impl Fn(&Subject) -> bool,
) -> String {
    let mut named = Vec::new();
    let mut others = 0;
    for subject in subjects {
        if named.len() < MAX_NAMED && may_name(subject) {
            named.push(subject.to_string());
        } else {
            others += 1;
        }
    }
    match (named.join(", "), others) {
        (named, 0) => named,
        (named, _) if named.is_empty() => text::count(others, "tool"),
        (named, _) => format!("{named} and {others} more"),
    }
}
