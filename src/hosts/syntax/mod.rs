//! Edits a host's config, in JSON with comments or in TOML, and keeps the rest of its text as it is.
//!
//! When an entry is taken out, the comments above it stay, since they may be about more than that entry. When the
//! entry is put back, it returns to its place below them.

mod json;
mod source;
mod toml;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::document;
use source::{Source, UNSUPPORTED_LAYOUT};

/// The text of a config file, and the value that it holds.
#[derive(Clone)]
pub struct Document {
    path: PathBuf,
    text: String,
    value: Value,
}

/// An entry as its file had it, and where it stood.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Excerpt {
    /// The keys that lead to the entry's map.
    pub wrapper: Vec<String>,
    pub name: String,
    pub value: Value,
    #[serde(flatten)]
    source: Source,
}

impl Document {
    pub fn parse(path: &Path, text: String) -> Result<Self, String> {
        let value = document::parse(path, text.as_bytes())?;
        if !value.is_object() {
            return Err("expected an object at the top".to_owned());
        }
        Ok(Self { path: path.to_owned(), text, value })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    /// Returns the value that `keys` lead to.
    pub fn at(&self, keys: &[String]) -> Option<&Value> {
        keys.iter().try_fold(&self.value, |value, key| value.get(key))
    }

    pub fn entry(&self, wrapper: &[String], name: &str) -> Option<&Value> {
        self.at(wrapper)?.get(name)
    }

    /// Makes the member `name` equal to `value`. The members of an object that are already right are not touched.
    pub fn set(&mut self, wrapper: &[String], name: &str, value: &Value) -> Result<(), String> {
        match (self.entry(wrapper, name), value) {
            (Some(old), _) if old == value => Ok(()),
            (Some(Value::Object(old)), Value::Object(members)) => {
                let keys = [wrapper, &[name.to_owned()]].concat();
                let surplus: Vec<_> = old.keys().filter(|key| !members.contains_key(*key)).cloned().collect();
                members.iter().try_for_each(|(key, member)| self.set(&keys, key, member))?;
                surplus.iter().try_for_each(|key| self.remove(&keys, key))
            }
            _ => {
                let set = if self.is_toml() { toml::set } else { json::set };
                self.adopt(set(&self.text, wrapper, name, value)?, wrapper, &[(name, Some(value))])
            }
        }
    }

    /// Copies entries of one map with their comments, so that they can be put back.
    pub fn excerpts(&self, wrapper: &[String], names: &[&str]) -> Result<Vec<Excerpt>, String> {
        let read_sources = if self.is_toml() { toml::sources } else { json::sources };
        let excerpt = |(&name, source): (&&str, Source)| Excerpt {
            wrapper: wrapper.to_vec(),
            name: name.to_owned(),
            value: self.entry(wrapper, name).cloned().unwrap_or_default(),
            source,
        };
        Ok(names.iter().zip(read_sources(&self.text, wrapper, names)?).map(excerpt).collect())
    }

    pub fn remove(&mut self, wrapper: &[String], name: &str) -> Result<(), String> {
        self.remove_all(wrapper, &[name])
    }

    /// Removes members of one map. Every edit parses the whole text, so many members should go in one call.
    pub fn remove_all(&mut self, wrapper: &[String], names: &[&str]) -> Result<(), String> {
        let remove = if self.is_toml() { toml::remove } else { json::remove };
        let members: Vec<_> = names.iter().map(|&name| (name, None)).collect();
        self.adopt(remove(&self.text, wrapper, names)?, wrapper, &members)
    }

    /// Adds entries that were taken out of one map. The map must not have entries of those names.
    pub fn put_back(&mut self, wrapper: &[String], excerpts: &[&Excerpt]) -> Result<(), String> {
        let put_back = if self.is_toml() { toml::put_back } else { json::put_back };
        let sources: Vec<_> = excerpts.iter().map(|it| (it.name.as_str(), &it.source)).collect();
        let members: Vec<_> = excerpts.iter().map(|it| (it.name.as_str(), Some(&it.value))).collect();
        self.adopt(put_back(&self.text, wrapper, &sources)?, wrapper, &members)
    }

    /// Takes over edited text, after checking that the edit gave each of `members` its value, and changed nothing
    /// else. A member without a value must be gone.
    fn adopt(
        &mut self,
        text: String,
        wrapper: &[String],
        members: &[(&str, Option<&Value>)],
    ) -> Result<(), String> {
        let edited = Self::parse(&self.path, text).map_err(|_| UNSUPPORTED_LAYOUT)?;
        let names: HashSet<_> = members.iter().map(|(name, _)| *name).collect();
        let is_as_intended = members.iter().all(|(name, value)| edited.entry(wrapper, name) == *value)
            && without(&edited.value, wrapper, &names) == without(&self.value, wrapper, &names);
        if !is_as_intended {
            return Err(UNSUPPORTED_LAYOUT.to_owned());
        }
        *self = edited;
        Ok(())
    }

    fn is_toml(&self) -> bool {
        document::is_toml(&self.path)
    }
}

/// Returns `value` without some members of one map, and without the maps on the way to them that hold nothing else.
fn without(value: &Value, wrapper: &[String], names: &HashSet<&str>) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let mut members = members.clone();
    match wrapper.split_first() {
        None => members.retain(|key, _| !names.contains(key.as_str())),
        Some((key, deeper)) => {
            let inner = members.shift_remove(key).map(|inner| without(&inner, deeper, names));
            let is_empty =
                |inner: &Value| inner.is_null() || inner.as_object().is_some_and(|map| map.is_empty());
            members.extend(inner.filter(|inner| !is_empty(inner)).map(|inner| (key.clone(), inner)));
        }
    }
    Value::Object(members)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Replaces the entries `a` and `b` of the map `servers` with another, and undoes that. Returns both texts.
    fn round_trip(file: &str, text: &str) -> (String, String) {
        let wrapper = ["servers".to_owned()];
        let mut document = Document::parse(Path::new(file), text.to_owned()).unwrap();
        let excerpts = document.excerpts(&wrapper, &["a", "b"]).unwrap();
        document.set(&wrapper, "new", &json!({"command": "x", "args": ["y"], "env": {"K": "v"}})).unwrap();
        let mut one_by_one = document.clone();
        for excerpt in &excerpts {
            one_by_one.remove(&wrapper, &excerpt.name).unwrap();
        }
        document.remove_all(&wrapper, &["a", "b"]).unwrap();
        assert_eq!(document.text, one_by_one.text);
        let replaced = document.text.clone();
        document.put_back(&wrapper, &Vec::from_iter(&excerpts)).unwrap();
        document.remove(&wrapper, "new").unwrap();
        (replaced, document.text)
    }

    #[test]
    fn json_entries_return_to_their_places_with_their_comments() {
        let text = "{\n\t\"servers\": {\n\t\t// above a\n\t\t\"a\": {\n\t\t\t\"n\": 1.10 // inside\n\t\t}, // after a\n\
                    \t\t\"kept\": {},\n\t\t/* above b */\n\t\t\"b\": {}\n\t}\n}\n";
        for text in [text.to_owned(), text.replace('\n', "\r\n"), text.replace("\"b\": {}", "\"b\": {},")] {
            let (replaced, restored) = round_trip("f.json", &text);
            assert!(replaced.contains("above a") && replaced.contains("above b"), "{replaced}");
            assert_eq!(restored, text);
        }
    }

    #[test]
    fn toml_tables_return_to_their_places_with_their_comments() {
        let text = "# top\n[servers.a] # after a\nn = 1 # inside\n\n[servers.a.env]\nK = 'v'\n\n# above b\n\
                    [servers.b]\nn = 2\n\n# above other\n[other]\nn = 3\n";
        for text in [text.to_owned(), text.replace('\n', "\r\n")] {
            let (replaced, restored) = round_trip("f.toml", &text);
            assert!(replaced.starts_with("# top") && replaced.contains("above b"), "{replaced}");
            assert_eq!(restored, text);
        }
    }

    #[test]
    fn any_choice_of_entries_returns_in_one_edit() {
        let names = ["a", "b", "c", "d", "e"];
        let json = names.map(|name| {
            let comment = if name < "c" { String::new() } else { format!("    // above {name}\n") };
            format!("{comment}    \"{name}\": {{}},\n")
        });
        let toml = names.map(|name| {
            let comment = if name < "c" { String::new() } else { format!("# above {name}\n") };
            format!("\n{comment}[servers.{name}]\nn = 1\n")
        });
        let wrapper = ["servers".to_owned()];
        for (file, text) in [
            ("f.json", format!("{{\n  \"servers\": {{\n{}    \"last\": {{}}\n  }}\n}}\n", json.concat())),
            ("f.toml", format!("[servers.first]\nn = 1\n{}", toml.concat())),
        ] {
            for choice in 1..1 << names.len() {
                let chosen: Vec<_> =
                    (0..names.len()).filter(|bit| choice >> bit & 1 == 1).map(|bit| names[bit]).collect();
                let mut document = Document::parse(Path::new(file), text.clone()).unwrap();
                let excerpts = document.excerpts(&wrapper, &chosen).unwrap();
                document.remove_all(&wrapper, &chosen).unwrap();
                document.put_back(&wrapper, &Vec::from_iter(&excerpts)).unwrap();
                assert_eq!(document.text, text, "{chosen:?}");
            }
        }
    }

    #[test]
    fn compact_layouts_keep_their_values() {
        for (file, text) in [
            ("f.json", r#"{"servers":{"a":{"n":1},"b":{"n":2}}}"#),
            ("f.json", "{servers: {a: {n: 1} /* c */, 'b': {n: 2} // d\n}}"),
            ("f.toml", "servers = { a = { n = 1 }, b = { n = 2 } }"),
            ("f.toml", "[servers]\n# c\na = { n = 1 }\nb.n = 2\n"),
            ("f.toml", "servers.a.n = 1\nservers.b.n = 2\n[other]\n"),
            ("f.toml", "[servers.a]\nn = 1\n[other]\n[servers.b.env]\nK = 'v'\n[servers.a.env]\nK = 'w'\n"),
        ] {
            let parse = |text: &str| document::parse(Path::new(file), text.as_bytes()).unwrap();
            assert_eq!(parse(&round_trip(file, text).1), parse(text), "{text}");
        }
    }
}
