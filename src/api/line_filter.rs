//! The flags that choose lines of a result. They have the meanings that grep gives them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Code, Error};

// Chooses lines of a result. The range applies first, and then the pattern.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "camelCase")]
pub struct LineFilter {
    /// Print only the lines that match, with their numbers
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub grep: Option<String>,
    /// With --grep, also print N lines after each match
    #[arg(short = 'A', long = "after-context", value_name = "N")]
    pub after: Option<usize>,
    /// With --grep, also print N lines before each match
    #[arg(short = 'B', long = "before-context", value_name = "N")]
    pub before: Option<usize>,
    /// With --grep, also print N lines around each match
    #[arg(short = 'C', long, value_name = "N")]
    pub context: Option<usize>,
    /// With --grep, ignore case
    #[arg(short = 'i', long)]
    pub ignore_case: bool,
    /// Print only the number of lines, or of those that match --grep
    #[arg(short = 'c', long)]
    pub count: bool,
    /// Print only these lines: 40-80, 40- or 40
    #[arg(long, value_name = "A-B")]
    pub lines: Option<LineRange>,
}

impl LineFilter {
    /// Whether the filter leaves a text as it is.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses the flags that mean nothing without a pattern.
    pub fn check(&self) -> Result<(), Error> {
        if self.grep.is_none() && (self.context_lines().is_some() || self.ignore_case) {
            return Err(Code::BadRequest.error("-A, -B, -C and -i need a pattern. Add --grep REGEX."));
        }
        Ok(())
    }

    /// Returns how many lines to show before and after a match, if any context was asked for.
    pub fn context_lines(&self) -> Option<(usize, usize)> {
        let (before, after) = (self.before.or(self.context), self.after.or(self.context));
        (before.is_some() || after.is_some()).then(|| (before.unwrap_or(0), after.unwrap_or(0)))
    }
}

/// The first and the last line of a range, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct LineRange {
    pub first: usize,
    pub last: usize,
}

impl LineRange {
    pub const ALL: Self = Self { first: 1, last: usize::MAX };
}

impl FromStr for LineRange {
    type Err = &'static str;

    fn from_str(range: &str) -> Result<Self, Self::Err> {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last = if last.is_empty() { Ok(usize::MAX) } else { last.parse() };
        match (first.parse(), last) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err("expected 40-80, 40- or 40"),
        }
    }
}

impl TryFrom<String> for LineRange {
    type Error = &'static str;

    fn try_from(range: String) -> Result<Self, Self::Error> {
        range.parse()
    }
}

impl fmt::Display for LineRange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.last {
            usize::MAX => write!(formatter, "{}-", self.first),
            last => write!(formatter, "{}-{last}", self.first),
        }
    }
}

impl From<LineRange> for String {
    fn from(range: LineRange) -> Self {
        range.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_lines_is_closed_open_or_one_line() {
        assert_eq!("40-80".parse(), Ok(LineRange { first: 40, last: 80 }));
        assert_eq!("40-".parse(), Ok(LineRange { first: 40, last: usize::MAX }));
        assert_eq!("40".parse(), Ok(LineRange { first: 40, last: 40 }));
        for invalid in ["", "-", "-5", "80-40", "a-b"] {
            assert!(invalid.parse::<LineRange>().is_err(), "{invalid}");
        }
    }
}
