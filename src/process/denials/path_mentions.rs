//! Finds the paths that a failure mentions. Nothing here reads the disk.

use super::failure::Failure;

/// How many paths of one failure are looked up on the disk.
const MAX_MENTIONS: usize = 8;
const MAX_PATH_BYTES: usize = 1024;

/// How programs say that a file is missing, in lower case. Under namespaces, a path that is not granted is missing.
const MISSING: [&str; 10] = [
    "enoent",
    "no such file",
    "does not exist",
    "directory nonexistent",
    "not found",
    "cannot find",
    "cannot access",
    "cannot open",
    "not accessible",
    "not a git repository",
];
const FORBIDDEN: [&str; 4] = ["eacces", "permission denied", "eperm", "operation not permitted"];
const READ_ONLY: [&str; 2] = ["erofs", "read-only file system"];
/// The words of a message, or of a tool's name, that show that a file was to be changed.
const WRITING_WORDS: [&str; 14] = [
    "write", "writing", "create", "mkdir", "touch", "rename", "unlink", "remove", "delete", "move", "edit",
    "save", "append", "commit",
];

#[derive(Debug, PartialEq, Eq)]
pub struct Mention {
    /// The path, which starts with `/` or `~/`. If its end is unclear, the longer reading comes first.
    pub readings: Vec<String>,
    pub source: Source,
    pub is_write: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// An error says that the path is missing.
    Missing,
    /// An error says that access to the path was refused.
    Forbidden,
    /// The path is one of the arguments, and need not have caused the failure.
    Argument,
}

/// Returns the paths in the failure's file errors, and then those in its arguments.
pub fn find(failure: &Failure) -> Vec<Mention> {
    let tool_writes = has_writing_word(&failure.tool);
    let in_errors = failure.text.lines().flat_map(|line| in_error_line(line, tool_writes));
    let in_arguments = failure.arguments.iter().filter_map(|argument| {
        let path = argument.strip_prefix("file://").unwrap_or(argument);
        let is_path = (path.starts_with('/') || path.starts_with("~/")) && !path.contains('\n');
        let mention =
            || Mention { readings: vec![path.to_owned()], source: Source::Argument, is_write: tool_writes };
        (is_path && path.len() <= MAX_PATH_BYTES).then(mention)
    });
    in_errors.chain(in_arguments).take(MAX_MENTIONS).collect()
}

fn in_error_line(line: &str, tool_writes: bool) -> Vec<Mention> {
    if !line.contains('/') {
        return Vec::new();
    }
    let lowercase = line.to_ascii_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
    let source = if says(&FORBIDDEN) || says(&READ_ONLY) {
        Source::Forbidden
    } else if says(&MISSING) {
        Source::Missing
    } else {
        return Vec::new();
    };
    let mut words_beside_paths = line.split_whitespace().filter(|word| !word.contains('/'));
    let is_write = tool_writes || says(&READ_ONLY) || words_beside_paths.any(has_writing_word);
    let paths = line.match_indices('/').filter_map(|(at, _)| path_at(line, at));
    paths.take(MAX_MENTIONS).map(|readings| Mention { readings, source, is_write }).collect()
}

/// Whether a word of `text` is one of [`WRITING_WORDS`]. Both `write_file` and `writeFile` have two words.
fn has_writing_word(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphabetic()).any(|word| {
        let first_word_end = word.bytes().skip(1).position(|it| it.is_ascii_uppercase());
        let first_word = &word[..first_word_end.map_or(word.len(), |end| end + 1)];
        WRITING_WORDS.iter().any(|writing| writing.eq_ignore_ascii_case(first_word))
    })
}

/// Returns the readings of the absolute path that starts at the slash at `start`, if one starts there.
fn path_at(line: &str, start: usize) -> Option<Vec<String>> {
    let before = &line[..start];
    // A shell begins its message with the script's own path, and Node ends one with the importing file.
    if (start == 0 && line.matches(": ").count() > 1) || before.ends_with("imported from ") {
        return None;
    }
    let opener = before.strip_suffix("file://").unwrap_or(before).chars().next_back().unwrap_or(' ');
    let rest = &line[start..line.floor_char_boundary(start + MAX_PATH_BYTES)];
    let mut readings = match opener {
        '\'' | '"' | '`' => vec![rest.split_once(opener)?.0],
        '‘' => vec![rest.split_once('’')?.0],
        // Two slashes follow the colon of a URL.
        ' ' | '\t' | '(' | '[' | '=' | ':' if !rest.starts_with("//") => {
            // Go and shells do not quote a path, but follow it with a colon.
            let up_to_colon = rest.split(": ").next()?;
            let first_word = up_to_colon.split_whitespace().next()?;
            vec![up_to_colon.trim_end(), first_word.trim_end_matches(['.', ',', ';', ':', ')', ']'])]
        }
        _ => return None,
    };
    readings.dedup();
    Some(readings.into_iter().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::json::JsonText;

    #[test]
    fn the_usual_wordings_of_a_file_error_give_its_path() {
        use Source::{Forbidden, Missing};
        let cases = [
            ("ENOENT: no such file or directory, open '/a b/c'", Missing, false),
            ("EROFS: read-only file system, open '/a b/c'", Forbidden, true),
            ("EACCES: permission denied, mkdir '/a b/c'", Forbidden, true),
            ("FileNotFoundError: [Errno 2] No such file or directory: '/a b/c'", Missing, false),
            ("fatal: cannot change to '/a b/c': No such file or directory", Missing, false),
            ("fatal: Unable to create '/a b/c': Permission denied", Forbidden, true),
            ("open /a b/c: operation not permitted", Forbidden, false),
            ("sh: 1: cannot create /a b/c: Directory nonexistent", Missing, true),
            ("mkdir: cannot create directory ‘/a b/c’: Permission denied", Forbidden, true),
            ("ERROR:server:/a b/c: not a git repository", Missing, false),
            ("Path does not exist: /a b/c", Missing, false),
        ];
        for (text, source, is_write) in cases {
            let found = find(&Failure::default().with_text(text));
            let found: Vec<_> =
                found.iter().map(|it| (it.readings[0].as_str(), it.source, it.is_write)).collect();
            assert_eq!(found, [("/a b/c", source, is_write)], "{text}");
        }
    }

    #[test]
    fn a_programs_own_files_a_url_and_a_relative_path_are_not_mentions() {
        let text = "  File \"/app/main.py\", line 3\nnot found: https://a.test/b\nENOENT: open 'a/b'\n\
                    /app/run.sh: line 3: jq: command not found";
        assert_eq!(find(&Failure::default().with_text(text)), []);
    }

    #[test]
    fn the_tools_name_says_whether_an_argument_was_to_be_written() {
        let arguments = JsonText::trusted(r#"{"paths": ["/write/a"], "text": "b"}"#.to_owned());
        let writes = |tool| find(&Failure::default().with_call(tool, &arguments))[0].is_write;
        assert_eq!(
            ["write_file", "saveNote", "read_file", "credits"].map(writes),
            [true, true, false, false]
        );
    }

    #[test]
    fn only_the_first_few_paths_are_taken() {
        let text = "ENOENT /a /b /c\n".repeat(500);
        assert_eq!(find(&Failure::default().with_text(&text)).len(), MAX_MENTIONS);
    }
}
