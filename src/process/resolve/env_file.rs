//! Parses an `envFile`. Values are taken literally. The dotenv crates are not used because they expand `$`
//! from the daemon's own environment, which corrupts passwords.

use std::collections::BTreeMap;

/// Returns the variables, or the number of the first invalid line.
pub fn parse(content: &str) -> Result<BTreeMap<String, String>, usize> {
    let mut variables = BTreeMap::new();
    let mut lines = (1_usize..).zip(content.lines());
    while let Some((number, line)) = lines.next() {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=').ok_or(number)?;
        let mut first_line = value.trim_start().chars();
        let value = match first_line.next() {
            Some(quote @ ('"' | '\'')) => {
                let later_lines = lines.by_ref().flat_map(|(_, line)| "\n".chars().chain(line.chars()));
                read_quoted(quote, first_line.chain(later_lines)).ok_or(number)?
            }
            _ => value.split(" #").next().unwrap_or_default().trim().to_owned(),
        };
        variables.insert(name.trim().to_owned(), value);
    }
    Ok(variables)
}

/// Reads a value up to its closing quote, or returns `None` if there is none. Double quotes support two
/// escapes, `\"` and `\n`.
fn read_quoted(quote: char, rest: impl Iterator<Item = char>) -> Option<String> {
    let mut value = String::new();
    for c in rest {
        if quote == '"' && matches!(c, '"' | 'n') && value.ends_with('\\') {
            value.pop();
            value.push(if c == 'n' { '\n' } else { c });
        } else if c == quote {
            return Some(value);
        } else {
            value.push(c);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_bare_quoted_or_span_lines() {
        let content = "# comment\nexport A=pa$$ # note\nB='x # \\n'\nC=\"one\\\"\\ntwo\nthree\"\nD=";
        let variables = parse(content).unwrap();
        let pairs: Vec<_> = variables.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        assert_eq!(pairs, [("A", "pa$$"), ("B", "x # \\n"), ("C", "one\"\ntwo\nthree"), ("D", "")]);
    }

    #[test]
    fn the_error_is_the_line_where_the_bad_entry_begins() {
        assert_eq!(parse("A=1\n\nB"), Err(3));
        assert_eq!(parse("A=1\nB=\"open\nC=2"), Err(2));
    }
}
