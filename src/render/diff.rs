//! Shows the lines in which two results differ.
//!
//! A browser numbers the elements of a page afresh when it loads, so two snapshots of nearly the same page may share
//! no line. Such lines are compared without their ids, and the new ids are given as ranges.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::Regex;
use similar::{Algorithm, DiffOp, DiffTag};

use crate::util::json;

const CONTEXT_LINES: usize = 1;
/// After this long, a comparison stays correct but is no longer the shortest.
const TIMEOUT: Duration = Duration::from_millis(500);
/// A text with more lines than this is not compared.
const MAX_LINES: usize = 200_000;
/// Deeper JSON is not indented, because the indentation would be far larger than the JSON.
const MAX_INDENTED_DEPTH: usize = 16;

/// Matches an element id of chrome-devtools-mcp (`uid=2_15`) or of Playwright (`[ref=e15]`). The groups are the
/// id's prefix and its serial number.
static ELEMENT_ID: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(uid=[0-9]+_|ref=(?:[fs][0-9]+)?e)([0-9]{1,9})[ \]]").ok());

/// Returns the changes from `old` to `new`, which are empty if there are none. Returns `None` if the changes would
/// be no shorter than `new`, or if a text has too many lines.
pub fn changes(old: &str, new: &str) -> Option<String> {
    if old == new {
        return Some(String::new());
    }
    let is_json = is_one_line_of_json(old) && is_one_line_of_json(new);
    let laid_out = |text| if is_json { Cow::Owned(json::indent(text)) } else { Cow::Borrowed(text) };
    let (old_text, new_text) = (laid_out(old), laid_out(new));
    let (old_lines, new_lines) = (lines(&old_text)?, lines(&new_text)?);

    let mut changes = hunks(compare(&old_lines, &new_lines), &old_lines, &new_lines, !is_json);
    // Ids tell equal lines apart, so they are ignored only if that saves much.
    if let Some(shorter) = changes_apart_from_ids(&old_lines, &new_lines, !is_json)
        && shorter.len() < changes.len() / 2
    {
        changes = shorter;
    }
    (!changes.is_empty() && changes.len() < new.len()).then_some(changes)
}

fn is_one_line_of_json(text: &str) -> bool {
    text.starts_with(['{', '['])
        && !text.trim_end().contains('\n')
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        && json::depth(text) <= MAX_INDENTED_DEPTH
        && !json::is_too_large_for_tree(text)
}

fn lines(text: &str) -> Option<Vec<&str>> {
    let lines: Vec<_> = text.split_terminator('\n').take(MAX_LINES + 1).collect();
    (lines.len() <= MAX_LINES).then_some(lines)
}

fn compare<T: Eq + std::hash::Hash>(old: &[T], new: &[T]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + TIMEOUT))
}

/// Prints each group of changes under `@@`, which is followed by its first line's number in the new text.
fn hunks(operations: Vec<DiffOp>, old: &[&str], new: &[&str], has_line_numbers: bool) -> String {
    let mut out = String::new();
    for group in similar::group_diff_ops(operations, CONTEXT_LINES) {
        match group.first().filter(|_| has_line_numbers) {
            Some(first) => out += &format!("@@ line {}\n", first.new_range().start + 1),
            None => out += "@@\n",
        }
        for (tag, old_range, new_range) in group.iter().map(DiffOp::as_tag_tuple) {
            let (removed, mark) = if tag == DiffTag::Equal { (&[][..], ' ') } else { (&old[old_range], '+') };
            for line in removed {
                let _ = writeln!(out, "-{line}");
            }
            for line in &new[new_range] {
                let _ = writeln!(out, "{mark}{line}");
            }
        }
    }
    out
}

/// The first element id of a line.
struct ElementId<'a> {
    prefix: &'a str,
    number: u64,
    span: Range<usize>,
}

impl<'a> ElementId<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let groups = ELEMENT_ID.as_ref()?.captures(line)?;
        let (prefix, number) = (groups.get(1)?, groups.get(2)?);
        let span = prefix.start()..number.end();
        Some(Self { prefix: prefix.as_str(), number: number.as_str().parse().ok()?, span })
    }
}

/// A run of ids whose numbers all moved by the same amount. A snapshot may leave out some of the numbers.
struct Renumbering<'a> {
    old: ElementId<'a>,
    new: ElementId<'a>,
    /// How much the last number of the run exceeds the first.
    width: u64,
}

impl Renumbering<'_> {
    /// Returns the run's width with this pair of ids added, or `None` if the pair does not continue the run.
    fn width_with(&self, old: &ElementId, new: &ElementId) -> Option<u64> {
        let distance = |first: &ElementId, next: &ElementId| {
            next.number.checked_sub(first.number).filter(|_| next.prefix == first.prefix)
        };
        distance(&self.old, old)
            .filter(|&width| width > self.width && distance(&self.new, new) == Some(width))
    }

    fn show(&self) -> String {
        let range = |ElementId { prefix, number, .. }: &ElementId| match self.width {
            0 => format!("{prefix}{number}"),
            width => format!("{prefix}{number}..{}", number + width),
        };
        format!("{} -> {}", range(&self.old), range(&self.new))
    }
}

/// Compares the lines without their element ids. Returns `None` if no unchanged line has a new id.
fn changes_apart_from_ids(old: &[&str], new: &[&str], has_line_numbers: bool) -> Option<String> {
    new.iter().find_map(|line| ElementId::of(line))?;
    let operations = compare(&without_ids(old), &without_ids(new));
    let unchanged = operations.iter().filter(|operation| operation.tag() == DiffTag::Equal);
    let mut renumberings = Vec::<Renumbering>::new();
    // A run must not reach across an element that kept its id.
    let mut is_run_open = false;
    for (old_index, new_index) in unchanged.flat_map(|equal| equal.old_range().zip(equal.new_range())) {
        if old[old_index] == new[new_index] {
            is_run_open &= ElementId::of(old[old_index]).is_none();
            continue;
        }
        let (old, new) = (ElementId::of(old[old_index])?, ElementId::of(new[new_index])?);
        if let Some(last) = renumberings.last_mut().filter(|_| is_run_open)
            && let Some(width) = last.width_with(&old, &new)
        {
            last.width = width;
        } else {
            renumberings.push(Renumbering { old, new, width: 0 });
        }
        is_run_open = true;
    }
    if renumberings.is_empty() {
        return None;
    }
    let ranges: Vec<_> = renumberings.iter().map(Renumbering::show).collect();
    let hunks = hunks(operations, old, new, has_line_numbers);
    Some(format!("The unchanged elements have new ids: {}\n{hunks}", ranges.join(", ")))
}

/// Returns the text before each line's id, and the text after it if the line has one.
fn without_ids<'a>(lines: &[&'a str]) -> Vec<(&'a str, Option<&'a str>)> {
    let split = |&line: &&'a str| match ElementId::of(line) {
        Some(id) => (&line[..id.span.start], Some(&line[id.span.end..])),
        None => (line, None),
    };
    lines.iter().map(split).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renumbered_elements_are_given_as_ranges() {
        for (first, second) in [("uid=1_", "uid=2_"), ("ref=e", "ref=f1e")] {
            let snapshot = |prefix: &str, names: &[u32]| -> String {
                let line = |(index, name)| format!("{prefix}{index} link \"number {name}\"\n");
                names.iter().enumerate().map(line).collect()
            };
            let mut names: Vec<_> = (0..40).collect();
            let old = snapshot(first, &names);
            names.insert(10, 99);
            let expected = format!(
                "The unchanged elements have new ids: {first}0..9 -> {second}0..9, {first}10..39 -> {second}11..40\n\
                 @@ line 10\n {second}9 link \"number 9\"\n+{second}10 link \"number 99\"\n {second}11 link \"number 10\"\n"
            );
            assert_eq!(changes(&old, &snapshot(second, &names)), Some(expected));
        }
    }

    #[test]
    fn a_range_of_ids_reaches_across_numbers_that_the_snapshot_leaves_out() {
        let snapshot =
            |load| -> String { (0..30).map(|row| format!("uid={load}_{} link\n", row * 3)).collect() };
        let expected = "The unchanged elements have new ids: uid=1_0..87 -> uid=2_0..87\n";
        assert_eq!(changes(&snapshot(1), &snapshot(2)).as_deref(), Some(expected));
    }

    #[test]
    fn one_line_of_json_is_compared_value_by_value() {
        let json = |value| format!(r#"{{"long":"{}","a":1,"b":{value},"c":3}}"#, "x".repeat(100));
        let changes = changes(&json(2), &json(5)).unwrap();
        let lines: Vec<_> = changes.lines().map(|line| line.replace(' ', "")).collect();
        assert_eq!(lines, ["@@", r#""a":1,"#, r#"-"b":2,"#, r#"+"b":5,"#, r#""c":3"#]);
    }

    #[test]
    fn changes_that_save_nothing_are_not_shown() {
        assert_eq!(changes("a\nb\n", "c\nd\n"), None);
        assert_eq!(changes("a\n", "a\n").as_deref(), Some(""));
    }
}
