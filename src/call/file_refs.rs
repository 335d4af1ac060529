//! Replaces `file://` strings in arguments with the files' text, leaving every other byte alone.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use crate::api::units::Size;
use crate::api::{Code, Error};
use crate::platform::{files, paths};
use crate::process::sandbox::{OpenError, ReadableFiles};
use crate::util::json::{self, JsonText, Kind, Token};
use crate::util::text;

/// The strings in a call's arguments that refer to files.
#[derive(Debug, Default)]
pub struct FileRefs {
    /// The span of each reference in the arguments' text, and its path.
    references: Vec<(Range<usize>, String)>,
    /// The first string that starts with `./` or `../`.
    pub relative_path: Option<String>,
}

/// The sandbox of the server that the files are for.
pub struct FileSandbox {
    pub server: String,
    pub readable: ReadableFiles,
}

impl FileRefs {
    pub fn find(args: &JsonText) -> Self {
        let mut found = Self::default();
        // Says for each open object or array whether its values are URLs, which are sent as they are.
        let mut holds_urls = vec![false];
        for token in json::tokens(args.as_str()) {
            let is_url = holds_urls.last() == Some(&true);
            match token.kind {
                Kind::Open => holds_urls.push(is_url),
                Kind::Close => drop(holds_urls.pop()),
                Kind::Key => {
                    holds_urls.pop();
                    holds_urls.push(token.unquoted().is_some_and(|key| is_url_key(&key)));
                }
                Kind::String => found.add_string(&token, is_url),
                Kind::Comma | Kind::Colon | Kind::Word => {}
            }
        }
        found
    }

    fn add_string(&mut self, token: &Token, is_url: bool) {
        // Unescaping every long text would be wasted work.
        let could_matter = matches!(token.text.as_bytes().get(1), Some(b'f' | b'.' | b'\\'));
        let Some(string) = could_matter.then(|| token.unquoted()).flatten() else { return };
        if let Some(path) = string.strip_prefix("file://").filter(|_| !is_url) {
            self.references.push((token.span(), path.to_owned()));
        } else if self.relative_path.is_none() && paths::starts_with_dot_segment(&string) {
            self.relative_path = Some(text::printable_name(&string));
        }
    }

    pub fn has_references(&self) -> bool {
        !self.references.is_empty()
    }

    /// Reads the files, which together may hold `limit` bytes. This blocks.
    pub fn expand(
        &self,
        args: &JsonText,
        cwd: &Path,
        limit: Size,
        sandbox: Option<&FileSandbox>,
    ) -> Result<JsonText, Error> {
        let args = args.as_str();
        let mut expanded = String::new();
        let mut copied = 0;
        let mut remaining = limit.0;
        for (span, path) in &self.references {
            let file = open(path, cwd, limit, sandbox)?;
            let content = read_text(file, remaining).map_err(|cause| unreadable(path, cwd, &cause, limit))?;
            remaining -= content.len() as u64;
            expanded.extend([&args[copied..span.start], JsonText::of(&content).as_str()]);
            copied = span.end;
        }
        Ok(JsonText::trusted(expanded + &args[copied..]))
    }
}

fn is_url_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let singular = key.strip_suffix('s').unwrap_or(&key);
    singular.ends_with("url") || singular.ends_with("uri")
}

fn open(path: &str, cwd: &Path, limit: Size, sandbox: Option<&FileSandbox>) -> Result<File, Error> {
    let full_path = cwd.join(&*paths::from_file_reference(path));
    let Some(FileSandbox { server, readable }) = sandbox else {
        return files::open_nonblocking(&full_path).map_err(|cause| unreadable(path, cwd, &cause, limit));
    };
    let refused = |advice: &str| {
        let (path, server) = (text::printable_name(path), text::printable_name(server));
        Code::Denied.error(format!(
            "The file {path} is outside the sandbox of {server}, so it was not sent. {advice}"
        ))
    };
    readable.open(&full_path).map_err(|error| match error {
        OpenError::Io(cause) => unreadable(path, cwd, &cause, limit),
        OpenError::Hidden => refused("No grant opens it."),
        OpenError::NotGranted(real_path) => refused(&format!(
            "To grant it, have the user run: mcp-on-demand allow {} read {}",
            text::shell_quote(server),
            text::shell_quote(&real_path.to_string_lossy())
        )),
    })
}

fn read_text(file: File, limit: u64) -> io::Result<String> {
    let content =
        String::from_utf8(files::read_open_file(file, limit)?).ok().filter(|text| !text.contains('\0'));
    content.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text"))
}

fn unreadable(path: &str, cwd: &Path, cause: &io::Error, limit: Size) -> Error {
    let failed = format!("Failed to read file {}", text::printable_name(path));
    if cause.kind() == io::ErrorKind::FileTooLarge {
        return Code::TooLarge.error(format!(
            "{failed}: the files of one call may hold {limit} (the setting max_request_size)."
        ));
    }
    let place = if Path::new(path).is_relative() {
        format!(", looking from {}", cwd.display())
    } else {
        String::new()
    };
    Code::FileError
        .error(format!("{failed}: {cause}{place}. To send the string as it is, add --no-file-refs."))
}
