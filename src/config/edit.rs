//! Changes `mcp-configs.json`, keeping its comments and order.

use std::collections::HashMap;

use indexmap::IndexMap;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use super::dialect::{self, Found};
use super::{Home, Settings, document};
use crate::api::{Code, Error};
use crate::platform::files;

/// The key of a member that holds the new entries while the file is printed.
const PLACEHOLDER: &str = "mcp-on-demand new entries";

/// The syntax tree finds and appends a member by going through its whole map. To keep an import linear, the editor
/// indexes the entries, and appends all new ones at once when it saves.
pub struct Editor {
    home: Home,
    root: CstRootNode,
    /// The keys that lead to the map where new servers go.
    wrapper: &'static [&'static str],
    /// The entries that the file held when it was opened, and those that were set since.
    entries: IndexMap<String, Entry>,
    is_changed: bool,
    /// `None` for a preview, which is never saved.
    lock: Option<std::fs::File>,
}

#[derive(Default)]
struct Entry {
    /// The entry, with other clients' keys translated.
    value: Value,
    /// The members of the syntax tree that have this name. The last is in force. A new entry has none.
    members: Vec<CstObjectProp>,
}

impl Editor {
    /// Locks and reads the file. A broken file is refused, so that it is never replaced.
    pub fn open(home: &Home, settings: &Settings) -> Result<Self, Error> {
        let lock = home.lock_for_editing()?;
        Ok(Self { lock: Some(lock), ..Self::preview(home, settings)? })
    }

    /// Reads the file to show what an edit would do. Nothing is locked or created.
    pub fn preview(home: &Home, settings: &Settings) -> Result<Self, Error> {
        let path = home.servers();
        let broken = |cause: &dyn std::fmt::Display| {
            Code::BadConfig.error(format!("Cannot read {}: {cause}. Fix the file first.", path.display()))
        };
        let content = document::read(&path, settings.max_config_size).map_err(|cause| broken(&cause))?;
        let content = content.unwrap_or_else(|| b"{}\n".to_vec());
        let value = document::parse(&path, &content).map_err(|cause| broken(&cause))?;
        let text = document::text(&content).map(document::braced).map_err(|cause| broken(&cause))?;
        document::check_keys_are_unique(&text).map_err(|cause| broken(&cause))?;
        let root = CstRootNode::parse(&text, &document::json_options()).map_err(|cause| broken(&cause))?;
        let found = dialect::find(&value, true).map_err(|cause| broken(&cause))?;
        Ok(Self {
            home: home.clone(),
            entries: index_entries(&root, found),
            root,
            wrapper: dialect::main_wrapper(&value),
            is_changed: false,
            lock: None,
        })
    }

    /// Returns a server's entry, with other clients' keys translated.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.entries.get(name).map(|entry| &entry.value)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Replaces the entry where it stands, or adds it at the end.
    pub fn set(&mut self, name: &str, value: &Value) {
        let entry = self.entries.entry(name.to_owned()).or_default();
        if let Some(member) = entry.members.last() {
            member.set_value(to_input(value));
        }
        entry.value = value.clone();
        self.is_changed = true;
    }

    /// Works like [`Self::set`], but key by key, so that the comments on the keys that stay are kept. An entry that
    /// has keys in another client's spelling is replaced whole.
    pub fn rewrite(&mut self, name: &str, value: &Value) {
        let in_our_spelling = |entry: &Entry| {
            let object = entry.members.last()?.object_value()?;
            let is_ours = members_by_name(&object).keys().all(|key| entry.value.get(key).is_some());
            is_ours.then(|| (object, entry.value.clone()))
        };
        let Some((object, earlier)) = self.entries.get(name).and_then(in_our_spelling) else {
            return self.set(name, value);
        };
        let gone = members_by_name(&object).into_iter().filter(|(key, _)| value.get(key).is_none());
        for member in gone.flat_map(|(_, members)| members) {
            member.remove();
        }
        for (index, (key, new)) in value.as_object().into_iter().flatten().enumerate() {
            match members_by_name(&object).get(key).and_then(|members| members.last()) {
                Some(_) if earlier[key] == *new => {}
                Some(member) => member.set_value(to_input(new)),
                None if index == 0 => drop(object.insert(0, key, to_input(new))),
                None => drop(object.append(key, to_input(new))),
            }
        }
        self.entries[name].value = value.clone();
        self.is_changed = true;
    }

    /// Sets one key of an existing entry, and keeps the comments in the rest of it.
    pub fn set_key(&mut self, name: &str, key: &str, value: &Value) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if let Some(member) = entry.members.last() {
            let keys = member.object_value_or_set();
            match keys.get(key) {
                Some(property) => property.set_value(to_input(value)),
                None => drop(keys.append(key, to_input(value))),
            }
        }
        if let Value::Object(keys) = &mut entry.value {
            keys.insert(key.to_owned(), value.clone());
        }
        self.is_changed = true;
    }

    /// Adds `item` to the list `key.list` of an existing entry, and keeps every comment. A value of `key` that is
    /// no object is replaced.
    pub fn append_to_list(&mut self, name: &str, key: &str, list: &str, item: &Value) {
        let Some(entry) = self.entries.get_mut(name).filter(|entry| entry.value.is_object()) else { return };
        if let Some(member) = entry.members.last() {
            member
                .object_value_or_set()
                .object_value_or_set(key)
                .array_value_or_set(list)
                .append(to_input(item));
        }
        let mut lists = entry.value[key].as_object().cloned().unwrap_or_default();
        let mut items = lists.get(list).and_then(Value::as_array).cloned().unwrap_or_default();
        items.push(item.clone());
        lists.insert(list.to_owned(), items.into());
        entry.value[key] = lists.into();
        self.is_changed = true;
    }

    /// Whether there is anything to save.
    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    pub fn remove(&mut self, name: &str) {
        let Some(entry) = self.entries.shift_remove(name) else { return };
        for member in entry.members {
            member.remove();
        }
        self.is_changed = true;
    }

    /// Writes the file atomically as UTF-8. If it is a symbolic link, its target is written.
    pub fn save(&self) -> Result<(), Error> {
        debug_assert!(self.lock.is_some(), "a preview is not to be saved");
        files::write_for_user(&self.home.servers(), self.print().as_bytes())
            .map_err(|cause| self.home.write_error(&cause))
    }

    fn print(&self) -> String {
        let map = map_at(&self.root, self.wrapper);
        let mut new_entries = Vec::new();
        let mut members = members_by_name(&map);
        for (name, entry) in self.entries.iter().filter(|(_, entry)| entry.members.is_empty()) {
            // The map may have a member of this name that is no server.
            match members.remove(name).and_then(|mut members| members.pop()) {
                Some(member) => member.set_value(to_input(&entry.value)),
                None => new_entries.push((name.clone(), to_input(&entry.value))),
            }
        }
        if new_entries.is_empty() {
            return self.root.to_string();
        }
        let placeholder = map.append(PLACEHOLDER, CstInputValue::Object(new_entries));
        let text = self.root.to_string().replacen(&placeholder.to_string(), &unwrap_members(&placeholder), 1);
        placeholder.remove();
        text
    }
}

fn index_entries(root: &CstRootNode, found: Vec<Found>) -> IndexMap<String, Entry> {
    let mut maps = HashMap::new();
    let mut entries = IndexMap::<String, Entry>::new();
    for Found { name, wrapper, entry: value, .. } in found {
        let members =
            maps.entry(wrapper).or_insert_with_key(|wrapper| members_by_name(&map_at(root, wrapper)));
        let members = members.remove(&name).unwrap_or_default();
        let entry = entries.entry(name).or_default();
        entry.members.extend(members);
        entry.value = value;
    }
    entries
}

fn map_at(root: &CstRootNode, wrapper: &[impl AsRef<str>]) -> CstObject {
    wrapper.iter().fold(root.object_value_or_set(), |map, key| map.object_value_or_set(key.as_ref()))
}

/// Returns the members of `map`. A repeated name has several.
pub fn members_by_name(map: &CstObject) -> HashMap<String, Vec<CstObjectProp>> {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for member in map.properties() {
        by_name.entry(member.decoded_name().unwrap_or_default()).or_default().push(member);
    }
    by_name
}

/// Returns the text of the members inside `holder`, indented to stand in its place.
fn unwrap_members(holder: &CstObjectProp) -> String {
    let members = holder.object_value_or_set().properties();
    let line_start = |member: &CstObjectProp| format!("\n{}", member.indent_text().unwrap_or_default());
    let inner = members.first().map(line_start).unwrap_or_default();
    let carriage_return = if holder.to_string().contains('\r') { "\r" } else { "" };
    let texts: Vec<_> = members.iter().map(ToString::to_string).collect();
    // No string holds a raw line break, so this changes only indentation.
    texts.join(&format!(",{carriage_return}{inner}")).replace(&inner, &line_start(holder))
}

/// Converts a value to the form in which a syntax tree takes it.
pub fn to_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(boolean) => CstInputValue::Bool(*boolean),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_input).collect()),
        Value::Object(keys) => {
            CstInputValue::Object(keys.iter().map(|(key, value)| (key.clone(), to_input(value))).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn members_that_are_appended_at_once_look_as_if_appended_one_by_one() {
        let members = || {
            ["a", "b"]
                .map(|name| (name.to_owned(), to_input(&json!({"args": ["x\n  y"], "env": {"K": "v"}}))))
        };
        for text in [
            "{\"s\": {}}\n",
            "{\n  \"s\": {}\n}\n",
            "{\n\t\"s\": {\n\t\t\"old\": 1, // note\n\t}\n}\n",
            "{\r\n    \"s\": {\r\n        \"old\": 1\r\n    }\r\n}",
        ] {
            let parse = || CstRootNode::parse(text, &document::json_options()).unwrap();
            let (one_by_one, at_once) = (parse(), parse());
            for (name, value) in members() {
                map_at(&one_by_one, &["s"]).append(&name, value);
            }
            let holder =
                map_at(&at_once, &["s"]).append(PLACEHOLDER, CstInputValue::Object(members().into()));
            let printed = at_once.to_string().replacen(&holder.to_string(), &unwrap_members(&holder), 1);
            assert_eq!(printed, one_by_one.to_string());
        }
    }
}
