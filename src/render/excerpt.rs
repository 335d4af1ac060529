//! Excerpts of a text that is too large to print: its head and tail, a page, or a range of lines.

use std::ops::Range;

use super::note::Source;
use crate::api::units::Size;
use crate::util::text;

/// Returns the head and tail of `text`, which together take half of `budget`. A note between them says how
/// to read the rest.
pub fn head_and_tail(text: &str, budget: usize, source: Source) -> String {
    let head = first_page(text, budget / 3);
    let last_bytes = &text[text.ceil_char_boundary(text.len().saturating_sub(budget / 6))..];
    let tail = match last_bytes.split_once('\n') {
        Some((_partial_line, whole_lines)) if !whole_lines.trim().is_empty() => whole_lines,
        _ => last_bytes,
    };
    let tail_start = text.len() - tail.len();
    let line_at = |offset: usize| memchr::memchr_iter(b'\n', &text.as_bytes()[..offset]).count() + 1;
    let first_omitted = line_at(head.len());
    let last_omitted = line_at(tail_start.saturating_sub(1));
    let omitted = if first_omitted < last_omitted {
        format!("Lines {first_omitted}-{last_omitted} are not shown.")
    } else {
        format!("Line {first_omitted} is not shown in full.")
    };
    let size = Size(text.len() as u64);
    let summary = format!("{omitted} The result has {} ({size}).", text::count(text.lines().count(), "line"));
    let note = source.note(
        &summary,
        "--grep REGEX, --lines A-B, --page N, --jq FILTER or --full",
        "grep, page or jq",
    );
    format!("{}\n{note}\n{tail}", head.strip_suffix('\n').unwrap_or(head))
}

/// Splits `text` into pages of at most `budget` bytes. Concatenating the pages gives exactly `text`.
pub fn pages(mut text: &str, budget: usize) -> Vec<&str> {
    let mut pages = Vec::new();
    while !text.is_empty() {
        let page = first_page(text, budget);
        pages.push(page);
        text = &text[page.len()..];
    }
    pages
}

/// Returns the first page, which ends at a line break unless that would leave it more than half empty.
fn first_page(text: &str, budget: usize) -> &str {
    if text.len() <= budget {
        return text;
    }
    let longest = &text[..text.floor_char_boundary(budget).max(text.ceil_char_boundary(1))];
    longest.rfind('\n').filter(|&end| end >= budget / 2).map_or(longest, |end| &longest[..=end])
}

/// Returns the span of the lines from `first` to `last`, which are counted from 1.
pub fn line_span(text: &str, (first, last): (usize, usize)) -> Range<usize> {
    let end_of_line = |number: usize| match number.checked_sub(1) {
        Some(index) => memchr::memchr_iter(b'\n', text.as_bytes()).nth(index).map_or(text.len(), |at| at + 1),
        None => 0,
    };
    end_of_line(first.saturating_sub(1))..end_of_line(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_note_names_the_lines_between_the_head_and_the_tail() {
        let text: String = (10..100).map(|number| format!("{number}\n")).collect();
        let excerpt = head_and_tail(&text, 30, Source { id: "7", is_for_host: false });
        assert!(excerpt.starts_with("10\n11\n12\n[… Lines 4-89 are not shown."), "{excerpt}");
        assert!(excerpt.contains("mcp-on-demand result 7 ") && excerpt.ends_with("]\n99\n"), "{excerpt}");
        assert!(
            head_and_tail(&"x".repeat(100), 30, Source { id: "7", is_for_host: true })
                .contains("Line 1 is not shown in full.")
        );
    }

    #[test]
    fn pages_end_at_line_breaks_and_never_split_a_character() {
        assert_eq!(pages("one\ntwo\nthree", 6), ["one\n", "two\n", "three"]);
        assert_eq!(pages("a\nlong line", 6), ["a\nlong", " line"]);
        assert_eq!(pages("中文", 1), ["中", "文"]);
    }

    #[test]
    fn a_range_of_lines_keeps_its_line_breaks_and_may_reach_past_the_end() {
        let text = "a\nb\nc\r\nd";
        for (lines, expected) in [((2, 3), "b\nc\r\n"), ((0, 1), "a\n"), ((4, usize::MAX), "d"), ((7, 9), "")]
        {
            assert_eq!(&text[line_span(text, lines)], expected);
        }
    }
}
