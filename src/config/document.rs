//! Parses a config file as people save it: JSON with comments or TOML, in UTF-8 or UTF-16.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::{Map, Value};

use super::duplicates;
use crate::api::units::Size;
use crate::platform::files;
use crate::util::json::JsonText;

/// How many repeated keys are noted, which is more than anyone reads warnings about.
const MAX_REPEATS: usize = 100;
/// A parsed value takes hundreds of bytes, so the size of a file alone does not bound the memory for it.
const MAX_VALUES: usize = 500_000;

pub struct Document {
    pub value: Value,
    /// The path from the top to each key that an object has more than once.
    pub repeated_keys: Vec<Vec<String>>,
}

/// Returns the file's bytes, or `None` if there is no such file.
pub fn read(path: &Path, limit: Size) -> io::Result<Option<Vec<u8>>> {
    match files::read_bounded(path, limit.0) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge => Err(io::Error::new(
            cause.kind(),
            format!("it is larger than {limit} (the setting max_config_size)"),
        )),
        Err(cause) => Err(cause),
    }
}

/// Works like [`read`] for a file that the daemon will parse, and also refuses one whose tree would be too large.
pub fn read_to_parse(path: &Path, limit: Size) -> io::Result<Option<Vec<u8>>> {
    let content = read(path, limit)?;
    // In JSON and in TOML, each value but the first follows one of these. A dot in a TOML key opens a table.
    let separators: &[u8] = if is_toml(path) { b",{[=." } else { b",{[" };
    if content.iter().flatten().filter(|byte| separators.contains(byte)).nth(MAX_VALUES).is_some() {
        let cause = format!("it has more than {MAX_VALUES} values; move what is not config to another file");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(content)
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// Decodes UTF-8, or the encoding that a byte order mark names.
pub fn text(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    match text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => {
            Err(format!("it is not UTF-8 or UTF-16 text at {}; save it as UTF-8", position(&text, at)))
        }
        None => Ok(text.into_owned()),
    }
}

/// Adds the outer braces to a fragment such as `"name": {…}`, which is all that many READMEs show.
pub fn braced(text: String) -> String {
    if text.trim_start().starts_with('"') { format!("{{{}\n}}\n", text.trim_end()) } else { text }
}

pub fn json_options() -> ParseOptions {
    // A missing comma in `args` is more likely a broken quote than two arguments.
    ParseOptions { allow_missing_commas: false, ..ParseOptions::default() }
}

/// Parses TOML if `path` ends in `.toml`, and JSON otherwise. An error gives the line and column, and never
/// the text there, which may be a secret.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Value, String> {
    parse_noting_repeats(path, bytes).map(|document| document.value)
}

pub fn parse_noting_repeats(path: &Path, bytes: &[u8]) -> Result<Document, String> {
    let text = text(bytes)?;
    if is_toml(path) {
        let value = toml::from_str(&text).map_err(|cause| {
            format!("{} at {}", cause.message(), position(&text, cause.span().map_or(0, |span| span.start)))
        })?;
        return Ok(Document { value, repeated_keys: Vec::new() });
    }
    let text = braced(text);
    let mut converter = Converter::default();
    let value = syntax_tree(&text)?.map_or_else(|| Map::new().into(), |top| converter.convert(top));
    Ok(Document { value, repeated_keys: converter.repeated_keys })
}

/// Parses JSON with comments. Text that holds no value gives `None`.
pub fn syntax_tree(text: &str) -> Result<Option<ast::Value<'_>>, String> {
    match jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &json_options()) {
        Ok(parsed) => Ok(parsed.value),
        Err(cause) => {
            let place = position(text, cause.range().start);
            Err(format!("{} at {place}; {}", cause.kind(), likely_fix(cause.kind())))
        }
    }
}

fn likely_fix(kind: &ParseErrorKind) -> &'static str {
    match kind {
        ParseErrorKind::ExpectedComma => "a comma or a closing quote is probably missing",
        ParseErrorKind::ExpectedColonAfterObjectKey => "write a colon after each key",
        ParseErrorKind::UnterminatedObject => "a } is missing",
        ParseErrorKind::UnterminatedArray => "a ] is missing",
        ParseErrorKind::UnterminatedCommentBlock => "a */ is missing",
        ParseErrorKind::MultipleRootJsonValues => "there is probably one } too many before it",
        ParseErrorKind::String(_) => "close each string, and double each backslash in it",
        _ => "look for a missing or extra quote, comma or bracket there",
    }
}

/// Fails if two objects share a key, since an edit could then change the one that is not used.
pub fn check_keys_are_unique(text: &str) -> Result<(), String> {
    let mut unchecked: Vec<_> = syntax_tree(text)?.into_iter().collect();
    while let Some(node) = unchecked.pop() {
        let ast::Value::Object(object) = node else { continue };
        let mut seen = HashSet::new();
        for property in object.properties.into_iter().filter(|property| property.value.as_object().is_some())
        {
            if !seen.insert(property.name.as_str().to_owned()) {
                return Err(format!(
                    "a key is repeated at {}; merge the two",
                    position(text, property.range.start)
                ));
            }
            unchecked.push(property.value);
        }
    }
    Ok(())
}

/// Turns a syntax tree into a value, and merges the members that share a key.
#[derive(Default)]
struct Converter {
    /// The keys that lead to the node that is being converted.
    path: Vec<String>,
    repeated_keys: Vec<Vec<String>>,
}

impl Converter {
    fn convert(&mut self, node: ast::Value) -> Value {
        match node {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::BooleanLit(boolean) => boolean.value.into(),
            ast::Value::StringLit(string) => string.value.into_owned().into(),
            ast::Value::NumberLit(number) => exact_number(number.value),
            ast::Value::Array(array) => array.elements.into_iter().map(|item| self.convert(item)).collect(),
            ast::Value::Object(object) => self.convert_object(object).into(),
        }
    }

    fn convert_object(&mut self, object: ast::Object) -> Map<String, Value> {
        let mut members = Map::new();
        for property in object.properties {
            let key = property.name.into_string();
            self.path.push(key.clone());
            let value = self.convert(property.value);
            self.path.pop();
            duplicates::insert(&mut members, key, value, &mut |keys| {
                if self.repeated_keys.len() < MAX_REPEATS {
                    let keys = keys.iter().map(|&key| key.to_owned());
                    self.repeated_keys.push(self.path.iter().cloned().chain(keys).collect());
                }
            });
        }
        members
    }
}

/// Returns a string if the number would be printed differently: as an argument, `1.10` must not become `1.1`.
fn exact_number(literal: &str) -> Value {
    match serde_json::from_str::<Value>(literal) {
        Ok(number) if JsonText::of(&number).as_str() == literal => number,
        _ => literal.into(),
    }
}

fn position(text: &str, offset: usize) -> String {
    let (line, column) = line_and_column(text, offset);
    format!("line {line} column {column}")
}

/// Converts a byte offset in `text`. Lines and columns count from 1.
pub fn line_and_column(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    (before.matches('\n').count() + 1, column)
}
