//! The key `sandbox` of a server's entry, as it is written. `process::sandbox` expands it at each start.

use std::path::{Component, Path};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::spelling::is_comment;
use crate::config::template::{self, Segment};
use crate::platform::sandbox::HostGrant;
use crate::util::text;

pub const KEY: &str = "sandbox";
/// The key with which VS Code turns its own sandbox on.
pub const VSCODE_SWITCH: &str = "sandboxEnabled";
pub const LISTS: [&str; 3] = ["read", "write", "network"];

/// The members of VS Code's `sandbox`, each with the lists that it may hold.
const VSCODE_MEMBERS: [(&str, &[&str]); 2] = [
    ("filesystem", &["allowWrite", "denyRead", "denyWrite"]),
    ("network", &["allowedDomains", "deniedDomains"]),
];

/// What an entry grants its sandboxed server. Variables in the paths stay as written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Sandbox {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub network: Vec<HostGrant>,
}

/// What an entry says about its sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SandboxChoice {
    /// The entry leaves the choice to the setting `sandbox`.
    Unstated,
    Off,
    On(Sandbox),
}

impl SandboxChoice {
    /// Whether a server's entry has a valid sandbox of its own.
    pub fn is_on_in(entry: &Value) -> bool {
        matches!(Self::read(&entry[KEY]), Ok(Self::On(_)))
    }

    /// Reads the value of an entry's `sandbox`.
    pub fn read(value: &Value) -> Result<Self, String> {
        match value {
            Value::Null => Ok(Self::Unstated),
            Value::Bool(false) => Ok(Self::Off),
            Value::Bool(true) => Ok(Self::On(Sandbox::default())),
            _ if is_foreign(value) => Ok(Self::Unstated),
            Value::Object(members) => Sandbox::read(members).map(Self::On),
            _ => Err(format!("{KEY}: expected true, false, or an object with read, write or network")),
        }
    }
}

impl Sandbox {
    fn read(members: &Map<String, Value>) -> Result<Self, String> {
        if let Some(key) = members.keys().find(|key| !LISTS.contains(&key.as_str()) && !is_comment(key)) {
            return Err(format!(
                "{KEY}: {} is not a key; write read, write or network",
                text::printable_name(key)
            ));
        }
        Ok(Self {
            read: read_list(members, "read", Self::parse_path)?,
            write: read_list(members, "write", Self::parse_path)?,
            network: read_list(members, "network", str::parse)?,
        })
    }

    /// Checks the path of a grant. The error is the rest of a sentence that begins with the path.
    pub fn parse_path(path: &str) -> Result<String, String> {
        if path.trim().is_empty() || path.contains('\0') {
            return Err("is not a path".to_owned());
        }
        let is_computed = |segment: &Segment| {
            matches!(segment, Segment::File(_) | Segment::Command(_) | Segment::Secret { .. })
        };
        if template::segments(path).iter().any(is_computed) {
            return Err("comes from a file, a command or a secret, which may not choose a grant".to_owned());
        }
        Ok(path.to_owned())
    }

    /// Returns the shortest value of the key `sandbox` that has this meaning.
    pub fn to_value(&self) -> Value {
        if *self == Self::default() {
            return true.into();
        }
        let hosts: Vec<_> = self.network.iter().map(ToString::to_string).collect();
        let lists = LISTS.into_iter().zip([&self.read, &self.write, &hosts]);
        lists.filter(|(_, list)| !list.is_empty()).map(|(key, list)| (key, json!(list))).collect()
    }

    /// Returns the grants that both sandboxes make, as far as their text shows it.
    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = Self::default();
        for (one, another) in [(self, other), (other, self)] {
            for path in one.write.iter().filter(|path| another.may_write(path)) {
                if !both.may_write(path) {
                    both.write.push(path.clone());
                }
            }
        }
        for (one, another) in [(self, other), (other, self)] {
            for path in one.read.iter().chain(&one.write).filter(|path| another.may_read(path)) {
                if !both.may_read(path) {
                    both.read.push(path.clone());
                }
            }
        }
        both.network = self.network.iter().filter(|host| other.network.contains(host)).cloned().collect();
        both
    }

    /// Whether the text of this sandbox shows that it grants all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        other.read.iter().all(|path| self.may_read(path))
            && other.write.iter().all(|path| self.may_write(path))
            && other.network.iter().all(|host| self.network.contains(host))
    }

    /// Adds the grants of `other`, unless this sandbox has them all.
    pub fn extend(&mut self, other: Self) {
        if !self.includes(&other) {
            self.read.extend(other.read);
            self.write.extend(other.write);
            self.network.extend(other.network);
        }
    }

    fn may_write(&self, path: &str) -> bool {
        self.write.iter().any(|granted| contains(granted, path))
    }

    fn may_read(&self, path: &str) -> bool {
        self.may_write(path) || self.read.iter().any(|granted| contains(granted, path))
    }
}

/// Whether the text of `path` shows that it is `folder`, or inside it.
fn contains(folder: &str, path: &str) -> bool {
    let is_plain =
        |part: Component| matches!(part, Component::Normal(name) if !name.to_string_lossy().contains('{'));
    Path::new(path).strip_prefix(folder).is_ok_and(|rest| rest.components().all(is_plain))
}

fn read_list<T>(
    members: &Map<String, Value>,
    list: &str,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let malformed = || format!("{KEY}.{list}: expected a list of strings");
    let items = match members.get(list) {
        None | Some(Value::Null) => return Ok(Vec::new()),
        Some(value) => value.as_array().ok_or_else(malformed)?,
    };
    let read_item = |item: &Value| {
        let item = item.as_str().ok_or_else(malformed)?;
        parse(item).map_err(|why| format!("{KEY}.{list}: \"{}\" {why}", text::printable_name(item)))
    };
    items.iter().map(read_item).collect()
}

/// Whether this value of `sandbox` has exactly VS Code's form, or only says `"enabled": false`. Entries that were
/// copied from other clients have always run with such a value ignored.
pub fn is_foreign(value: &Value) -> bool {
    let is_foreign_member = |(key, value): (&String, &Value)| {
        let Some((_, lists)) = VSCODE_MEMBERS.iter().find(|(member, _)| member == key) else {
            return key == "enabled" && *value == false;
        };
        value.as_object().is_some_and(|inner| inner.keys().all(|list| lists.contains(&list.as_str())))
    };
    // Our form has the key `network` too, and an empty object there is a slip for an empty list.
    *value != json!({"network": {}})
        && value
            .as_object()
            .is_some_and(|members| !members.is_empty() && members.iter().all(is_foreign_member))
}

/// Whether `value` has one of our lists of grants.
pub fn has_grants(value: &Value) -> bool {
    LISTS.iter().any(|list| value[list].is_array())
}

/// Whether `value` would turn our sandbox on, if it stood under the right key in the right place.
pub fn asks_for_sandbox(value: &Value) -> bool {
    *value == true || has_grants(value)
}

/// Returns the value that has the restrictions of both. A malformed value wins, so that its entry is refused.
pub fn strictest(earlier: Value, later: Value) -> Value {
    match (SandboxChoice::read(&earlier), SandboxChoice::read(&later)) {
        (Err(_), _) => earlier,
        (_, Err(_)) => later,
        (Ok(SandboxChoice::On(a)), Ok(SandboxChoice::On(b))) if a != b => a.intersection(&b).to_value(),
        (Ok(SandboxChoice::On(_)), _) | (_, Ok(SandboxChoice::Off)) => earlier,
        _ => later,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandbox_that_is_stated_twice_grants_what_both_do() {
        for (a, b, expected) in [
            (json!(true), json!(false), json!(true)),
            (json!(true), json!({"read": ["/a"]}), json!(true)),
            (json!({"read": ["/a"]}), json!({"write": ["/a/b", "/c"]}), json!({"read": ["/a/b"]})),
            (
                json!({"write": ["/a"]}),
                json!({"write": ["/a/b", "/a/../c", "/a/${D}"]}),
                json!({"write": ["/a/b"]}),
            ),
            (
                json!({"network": ["a.test", "b.test"]}),
                json!({"network": ["b.test"]}),
                json!({"network": ["b.test"]}),
            ),
            (json!({"raed": []}), json!(true), json!({"raed": []})),
        ] {
            assert_eq!(strictest(a.clone(), b.clone()), expected);
            assert_eq!(strictest(b, a), expected);
        }
    }

    #[test]
    fn only_the_exact_form_of_another_client_is_ignored() {
        let vscode = json!({"filesystem": {"allowWrite": ["/a"]}, "network": {"allowedDomains": []}});
        assert_eq!(SandboxChoice::read(&vscode), Ok(SandboxChoice::Unstated));
        assert_eq!(SandboxChoice::read(&json!({})), Ok(SandboxChoice::On(Sandbox::default())));
        for value in [
            json!({"filesystem": {"read": ["/a"]}}),
            json!({"filesystem": {"allowWrite": ["/a"]}, "read": ["/b"]}),
            json!({"enabled": true}),
        ] {
            assert!(SandboxChoice::read(&value).is_err(), "{value}");
        }
    }
}
