//! The table that the `audit` command prints.

use crate::api::audit::AuditLine;
use crate::catalog::pins::invisible;
use crate::util::text;

const COLUMNS: usize = 8;
const HEADER: [&str; COLUMNS] = ["TIME", "CALLER", "ACTION", "SERVER", "TOOL", "OUTCOME", "TOOK", "DETAILS"];
/// The widths with which a table begins if its rows are not known yet.
const USUAL_WIDTHS: [usize; COLUMNS] = [24, 8, 8, 12, 20, 12, 6, 0];
/// A longer cell pushes the rest of its own row aside, and does not widen its column.
const MAX_WIDTH: usize = 32;
/// A longer cell is cut, and ends with an ellipsis.
const MAX_CELL_BYTES: usize = 300;

type Row = [String; COLUMNS];

/// Renders a whole table, with columns that fit its rows. Without lines, the text is empty.
pub fn render(lines: impl Iterator<Item = AuditLine>) -> String {
    let mut rows: Vec<Row> = lines.map(|line| row(&line)).collect();
    if !rows.is_empty() {
        rows.insert(0, HEADER.map(str::to_owned));
    }
    let mut table = AuditTable { widths: [0; COLUMNS] };
    for row in &rows {
        table.widen_for(row);
    }
    rows.iter().map(|row| table.lay_out(row)).collect::<Vec<_>>().join("\n")
}

/// A table that is printed a row at a time. Its columns widen as longer cells arrive.
pub struct AuditTable {
    widths: [usize; COLUMNS],
}

impl Default for AuditTable {
    fn default() -> Self {
        Self { widths: USUAL_WIDTHS }
    }
}

impl AuditTable {
    pub fn header(&self) -> String {
        self.lay_out(&HEADER.map(str::to_owned))
    }

    pub fn next_row(&mut self, line: &AuditLine) -> String {
        let row = row(line);
        self.widen_for(&row);
        self.lay_out(&row)
    }

    fn widen_for(&mut self, row: &Row) {
        for (width, cell) in self.widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, MAX_WIDTH);
        }
    }

    fn lay_out(&self, row: &Row) -> String {
        super::table::lay_out(row, &self.widths)
    }
}

fn row(line: &AuditLine) -> Row {
    [
        line.time.as_str(),
        line.caller.as_deref().unwrap_or("-"),
        &line.action,
        line.server.as_deref().unwrap_or("-"),
        line.tool.as_deref().unwrap_or("-"),
        &line.outcome,
        &super::table::duration(Some(line.duration_ms).filter(|millis| *millis > 0.0)),
        &details(line),
    ]
    .map(printable)
}

/// Lists the fields that most lines lack, and the front end unless it is the usual one.
fn details(line: &AuditLine) -> String {
    let left_out = line.left_out.map(|count| count.to_string());
    let fields = [
        ("door", Some(line.door.as_str()).filter(|door| *door != "api")),
        ("for", line.acting_for.as_deref()),
        ("instance", line.instance.as_deref()),
        ("target", line.target.as_deref()),
        ("leftOut", left_out.as_deref()),
        ("args", line.args.as_ref().map(|args| args.as_str())),
    ];
    let present = fields.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
    present.collect::<Vec<_>>().join(" ")
}

/// Callers choose names and arguments, so a character that could forge or hide a row is written as `<U+000A>`.
fn printable(cell: &str) -> String {
    let revealed = invisible::reveal(&text::truncate(cell, MAX_CELL_BYTES));
    revealed.replace('\n', "<U+000A>").replace('\t', "<U+0009>")
}
