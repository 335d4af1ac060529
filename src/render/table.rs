//! The table of servers that the `status` command prints.

use crate::api::units::Size;
use crate::api::{ServerHealth, SessionState};
use crate::util::text;

const HEADER: [&str; 10] =
    ["SERVER", "STATE", "CALLS/1H", "ERRORS", "P50", "P95", "MEMORY", "RESTARTS", "PROJECT", "LAST ERROR"];
/// This column is left out unless a project's server has a row.
const PROJECT_COLUMN: usize = 8;

/// Renders the table, or returns `None` if it would be empty. Servers with nothing to report are left out,
/// because every line costs the reader tokens.
pub fn health(servers: &[ServerHealth]) -> Option<String> {
    let has_nothing_to_report = |server: &ServerHealth| {
        server.state == SessionState::Stopped
            && server.traffic.calls == 0
            && server.problem.is_none()
            && server.sessions.is_empty()
    };
    let shown: Vec<_> = servers.iter().filter(|server| !has_nothing_to_report(server)).collect();
    let mut rows = vec![HEADER.map(str::to_owned).to_vec()];
    rows.extend(shown.iter().map(|server| row(server).to_vec()));
    if shown.iter().all(|server| server.project.is_none()) {
        for row in &mut rows {
            row.remove(PROJECT_COLUMN);
        }
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    (rows.len() > 1).then(|| rows.iter().map(|row| lay_out(row, &widths)).collect::<Vec<_>>().join("\n"))
}

/// Pads each cell to the width of its column, and joins the cells into one line.
pub(super) fn lay_out(row: &[String], widths: &[usize]) -> String {
    let cells: Vec<_> = row.iter().zip(widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
    cells.join("  ").trim_end().to_owned()
}

/// Formats a duration for a cell of a table.
pub(super) fn duration(millis: Option<f64>) -> String {
    match millis {
        None => "-".to_owned(),
        Some(millis @ ..10.0) => format!("{millis:.1}ms"),
        Some(millis @ ..1000.0) => format!("{millis:.0}ms"),
        Some(millis) => format!("{:.1}s", millis / 1000.0),
    }
}

fn row(server: &ServerHealth) -> [String; HEADER.len()] {
    let last_error = server
        .sessions
        .iter()
        .max_by_key(|session| (session.unresolved_fault.is_some(), &session.detail.last_error_at))
        .and_then(|session| session.detail.last_error.as_ref());
    let is_down =
        server.state != SessionState::Failed && server.sessions.iter().any(|session| session.is_down);
    [
        text::printable_name(&server.name),
        if is_down { "down" } else { server.state.name() }.to_owned(),
        server.traffic.calls.to_string(),
        server.traffic.errors.to_string(),
        duration(server.traffic.p50_ms),
        duration(server.traffic.p95_ms),
        if server.memory_bytes == 0 { "-".to_owned() } else { Size(server.memory_bytes).to_string() },
        server.restarts.to_string(),
        server.project.as_deref().map_or("-".to_owned(), text::printable_name),
        server.problem.as_ref().or(last_error).map(|error| text::printable_name(error)).unwrap_or_default(),
    ]
}
