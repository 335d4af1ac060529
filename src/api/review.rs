//! The replies to `review` and `approve`.

use std::fmt;

use serde::Serialize;

use crate::util::text;

#[derive(Debug, Serialize)]
pub struct Reviews {
    /// The servers that have something to review.
    pub servers: Vec<ServerReview>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerReview {
    pub mcp_name: String,
    pub is_held: bool,
    /// What is wrong with the server's pins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    pub changes: Vec<DefinitionChange>,
    /// The approved definitions that have invisible characters.
    pub invisible: Vec<InvisibleText>,
}

#[derive(Debug, Serialize)]
pub struct DefinitionChange {
    /// `instructions`, `serverInfo`, or `tool` and its name.
    pub subject: String,
    /// `new` or `changed`.
    pub kind: &'static str,
    /// `None` if the text is held, and the request did not ask for held text.
    pub diff: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct InvisibleText {
    pub subject: String,
    /// The lines that have such characters, with those written out.
    pub lines: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Approval {
    pub message: String,
    pub approved: Vec<String>,
    /// The definitions that still wait for approval.
    pub pending: Vec<String>,
}

impl ServerReview {
    pub fn is_empty(&self) -> bool {
        self.problem.is_none() && self.changes.is_empty() && self.invisible.is_empty()
    }
}

impl fmt::Display for ServerReview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_held { "held" } else { "in use" };
        match self.changes.len() {
            0 => write!(f, "{}: no changes", text::printable_name(&self.mcp_name))?,
            count => write!(
                f,
                "{}: {}, {state}",
                text::printable_name(&self.mcp_name),
                text::count(count, "change")
            )?,
        }
        if let Some(problem) = &self.problem {
            write!(f, "\n{problem}")?;
        }
        for DefinitionChange { subject, kind, diff } in &self.changes {
            write!(f, "\n{kind}: {subject}")?;
            if let Some(diff) = diff {
                write!(f, "\n{diff}")?;
            }
        }
        for InvisibleText { subject, lines } in &self.invisible {
            write!(f, "\napproved, with invisible characters: {subject}\n{}", lines.join("\n"))?;
        }
        let name = text::shell_quote(&self.mcp_name);
        match self.changes.first() {
            None => Ok(()),
            Some(DefinitionChange { diff: Some(_), .. }) => {
                write!(f, "\nTo accept the changes, run: mcp-on-demand approve {name}")
            }
            Some(_) => write!(
                f,
                "\nHeld text is for a person to read. Have the user run in a terminal: mcp-on-demand review {name}"
            ),
        }
    }
}
