//! The gateway's `instructions`. Many hosts show a model nothing else of a server until it searches for its tools.

use crate::util::text;

const INTRODUCTION: &str = "These tools search and call the user's MCP servers";
/// Codex shows its model only the first line, and at most this much of it.
const FIRST_LINE_BYTES: usize = 250;
/// The size of the first line and the list of servers. Together with the gateway's tools, it stays under 900 tokens.
const LIST_BYTES: usize = 930;
/// A purpose that would have to be shorter than this says nothing, and is left out.
const MIN_PURPOSE_BYTES: usize = 16;

/// Each server is its name and its purpose. Names come first, and the purposes share the room that they leave.
pub fn instructions(servers: &[(&str, String)]) -> String {
    let first_line = first_line(servers);
    if servers.is_empty() {
        return format!(
            "{INTRODUCTION} No server is set up yet; the user adds one with `mcp-on-demand add`."
        );
    }
    let mut names = Vec::new();
    let mut room = LIST_BYTES - first_line.len();
    for (name, _) in servers {
        let name = text::printable_name(name);
        let Some(left) = room.checked_sub(name.len() + ": \n".len()) else { break };
        room = left;
        names.push(name);
    }

    let mut purposes: Vec<_> =
        servers.iter().map(|(_, purpose)| text::one_line(purpose)).take(names.len()).collect();
    let width = fair_width(purposes.iter().map(String::len).collect(), room);
    for purpose in purposes.iter_mut().filter(|purpose| purpose.len() > width) {
        *purpose = match width {
            ..MIN_PURPOSE_BYTES => String::new(),
            _ => format!("{}…", &purpose[..purpose.floor_char_boundary(width - '…'.len_utf8())].trim_end()),
        };
    }

    let mut lines = vec![first_line, "Find a tool with search, then call it. Servers:".to_owned()];
    for (name, purpose) in names.iter().zip(purposes) {
        lines.push(if purpose.is_empty() { name.clone() } else { format!("{name}: {purpose}") });
    }
    if names.len() < servers.len() {
        lines.push(format!("{} more; search without a query lists all.", servers.len() - names.len()));
    }
    lines.join("\n")
}

/// Names as many servers as fit, and counts the others.
fn first_line(servers: &[(&str, String)]) -> String {
    let room_for_count = format!(" and {} more.", servers.len()).len();
    let mut line = INTRODUCTION.to_owned();
    for (index, (name, _)) in servers.iter().enumerate() {
        let separator = if index == 0 { ": " } else { ", " };
        let name = text::printable_name(name);
        if line.len() + separator.len() + name.len() + room_for_count > FIRST_LINE_BYTES {
            return format!("{line} and {} more.", servers.len() - index);
        }
        line = format!("{line}{separator}{name}");
    }
    line + "."
}

/// Returns the greatest width to which texts of these lengths can be cut so that all fit in `room`.
fn fair_width(mut lengths: Vec<usize>, mut room: usize) -> usize {
    lengths.sort_unstable();
    for (index, length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - index);
        if *length > share {
            return share;
        }
        room -= length;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_purposes_leave_their_room_to_long_ones() {
        assert_eq!(fair_width(vec![10, 100, 100], 110), 50);
        assert_eq!(fair_width(vec![10, 20], 30), usize::MAX);
    }

    #[test]
    fn the_first_line_names_the_servers_that_fit_and_counts_the_others() {
        let first_line = |count| {
            let text = instructions(&vec![("tracker", "Issues".to_owned()); count]);
            text.lines().next().unwrap().to_owned()
        };
        assert!(first_line(2).ends_with(": tracker, tracker."));
        let long = first_line(500);
        assert!(long.len() <= FIRST_LINE_BYTES, "{long}");
        assert!(long.ends_with(&format!(" and {} more.", 500 - long.matches("tracker").count())), "{long}");
    }

    #[test]
    fn the_size_is_bounded_and_left_out_servers_are_counted() {
        let names: Vec<_> = (0..500).map(|number| format!("server-{number:03}")).collect();
        for count in [1, 16, 60, 500] {
            let servers: Vec<_> =
                names[..count].iter().map(|name| (name.as_str(), "é line\n".repeat(400))).collect();
            let text = instructions(&servers);
            assert!(text.len() <= LIST_BYTES + 150, "{count}: {}", text.len());
            let listed = text.lines().filter(|line| line.starts_with("server-")).count();
            assert!(listed == count || text.contains(&format!("\n{} more;", count - listed)), "{text}");
        }
    }
}
