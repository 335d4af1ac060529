//! What a launcher's arguments come to, and the parts of reading them that `npx` and `uvx` share.

use crate::config::package::{Registry, Source};
use crate::util::text;

/// What a launcher was asked to run.
#[derive(Debug, PartialEq, Eq)]
pub struct Invocation {
    pub source: Source,
    /// The packages that are installed beside it.
    pub with: Vec<Source>,
    /// The program, if it is named apart from its package.
    pub bin: Option<String>,
    /// The version of Python, such as `3.12`.
    pub python: Option<String>,
    /// The server's own arguments.
    pub args: Vec<String>,
}

/// Goes through the options that stand before a launcher's first other word.
pub struct Options<'a> {
    words: &'a [String],
    /// The value that the current option has after `=`.
    attached: Option<&'a str>,
}

impl<'a> Options<'a> {
    pub fn new(words: &'a [String]) -> Self {
        Self { words, attached: None }
    }

    /// Returns the name of the next option, or `None` after the last.
    pub fn next_name(&mut self) -> Option<&'a str> {
        let (word, rest) = self.words.split_first().filter(|(word, _)| word.starts_with('-'))?;
        self.words = rest;
        self.attached = word.split_once('=').map(|(_, value)| value);
        word.split('=').next().filter(|name| *name != "--")
    }

    /// Takes the value of the current option, which is `name`.
    pub fn value(&mut self, name: &str) -> Result<&'a str, String> {
        if let Some(value) = self.attached {
            return Ok(value);
        }
        let (value, rest) =
            self.words.split_first().ok_or_else(|| format!("its option {name} has no value"))?;
        self.words = rest;
        Ok(value)
    }

    /// Returns the first word after the options, and the words after that.
    pub fn command(self) -> Result<(&'a str, Vec<String>), String> {
        let (command, args) = self.words.split_first().ok_or("it names no package")?;
        Ok((command, args.to_vec()))
    }
}

pub fn parse_source(registry: Registry, package: &str) -> Result<Source, String> {
    format!("{registry}:{package}").parse().map_err(|_| {
        let what = if package.contains('{') { "a variable" } else { "a path, a URL or a git repository" };
        format!("it names a package by {what}, and only a name in a registry can be pinned")
    })
}

pub fn own_registry(option: &str, settings: &str) -> String {
    format!("its option {option} chooses a registry; move that to your {settings}, which install follows")
}

pub fn unsupported(option: &str) -> String {
    format!("install has nothing like its option {}", text::printable_name(option))
}
