//! Parses the variables that clients allow in a server's definition. A bare `$` is never touched.

#[derive(Debug, PartialEq, Eq)]
pub enum Segment<'a> {
    Text(&'a str),
    /// `written` is the whole reference, which stays in `args` if the variable is not set.
    Variable {
        name: String,
        default: Option<&'a str>,
        written: &'a str,
    },
    /// A stored secret of the session's caller.
    Secret {
        name: &'a str,
        default: Option<&'a str>,
    },
    File(&'a str),
    Command(&'a str),
    Home,
    Workspace,
    WorkspaceName,
}

/// Splits `text` into literal text and references.
pub fn segments(text: &str) -> Vec<Segment<'_>> {
    let mut segments = Vec::new();
    let mut rest = text;
    if rest.strip_prefix('~').is_some_and(|rest| rest.is_empty() || rest.starts_with(std::path::is_separator))
    {
        segments.push(Segment::Home);
        rest = &rest[1..];
    }
    while let Some(open) = rest.find('{') {
        let (before, from_brace) = rest.split_at(open);
        if let Some(before) = before.strip_suffix("$$") {
            segments.extend([Segment::Text(before), Segment::Text("${")]);
            rest = &from_brace[1..];
            continue;
        }
        let start = before.strip_suffix('$').map_or(open, str::len);
        let may_be_ours = start < open || from_brace.starts_with("{env:") || from_brace.starts_with("{file:");
        let Some(close) = may_be_ours.then(|| closing_brace(from_brace)).flatten().map(|close| open + close)
        else {
            // With no closing brace left to find, looking again at each opening one would be quadratic.
            let end = if may_be_ours { rest.len() } else { open + 1 };
            segments.push(Segment::Text(&rest[..end]));
            rest = &rest[end..];
            continue;
        };
        let written = &rest[start..=close];
        segments.extend([
            Segment::Text(&rest[..start]),
            reference(&rest[open + 1..close], written).unwrap_or(Segment::Text(written)),
        ]);
        rest = &rest[close + 1..];
    }
    segments.push(Segment::Text(rest));
    segments
}

/// Expands the references to this user's home. Returns `None` if `text` has any other reference, whose value is known
/// only when a server starts.
pub fn expand_home(text: &str) -> Option<String> {
    let mut expanded = String::new();
    for segment in segments(text) {
        match segment {
            Segment::Text(text) => expanded += text,
            Segment::Home => expanded += std::env::home_dir()?.to_str()?,
            _ => return None,
        }
    }
    Some(expanded)
}

/// Returns the offset of the brace that closes the one that `text` begins with.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    text.bytes().position(|byte| {
        depth = depth + usize::from(byte == b'{') - usize::from(byte == b'}');
        depth == 0
    })
}

/// Parses the text between the braces. Returns `None` for what is not ours, such as a shell's `${1}` or `${name%.txt}`.
fn reference<'a>(inner: &'a str, written: &'a str) -> Option<Segment<'a>> {
    let variable = |inner: &'a str| {
        let (name, default) = split_default(inner);
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name.then(|| Segment::Variable { name: name.to_owned(), default, written })
    };
    match inner.split_once(':').filter(|(_, rest)| !rest.starts_with('-')) {
        Some(("env", rest)) => variable(rest),
        // A shell's `${secret:0:4}` or `${secret:+set}` is not ours.
        Some(("secret", rest)) if rest.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
            let (name, default) = split_default(rest);
            Some(Segment::Secret { name, default })
        }
        Some(("file", path)) => Some(Segment::File(path)),
        Some(("cmd", command)) => Some(Segment::Command(command)),
        // VS Code would prompt. A daemon cannot, so `${input:api-key}` reads API_KEY.
        Some(("input", id)) => {
            Some(Segment::Variable { name: heck::AsShoutySnakeCase(id).to_string(), default: None, written })
        }
        _ => match inner {
            "userHome" => Some(Segment::Home),
            "workspaceFolder" | "workspaceRoot" => Some(Segment::Workspace),
            "workspaceFolderBasename" => Some(Segment::WorkspaceName),
            "pathSeparator" | "/" => Some(Segment::Text(std::path::MAIN_SEPARATOR_STR)),
            name => variable(name),
        },
    }
}

fn split_default(inner: &str) -> (&str, Option<&str>) {
    inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn non_empty_segments(text: &str) -> Vec<Segment<'_>> {
        segments(text).into_iter().filter(|segment| *segment != Segment::Text("")).collect()
    }

    #[test]
    fn a_default_may_hold_another_reference() {
        let variable =
            Segment::Variable { name: "A".to_owned(), default: Some("${B}"), written: "${A:-${B}}" };
        assert_eq!(non_empty_segments("~/${A:-${B}}"), [Segment::Home, Segment::Text("/"), variable]);
    }

    #[test]
    fn what_a_shell_would_expand_stays_text() {
        for text in ["$A", "${1}", "${name%.txt}", "${", "~user", "${secret:0:4}", "${secret:+set}"] {
            assert_eq!(non_empty_segments(text), [Segment::Text(text)]);
        }
    }
}
