//! Bounds what parsing a JSON text can cost. A parsed value takes about a hundred bytes however short its text is,
//! so the number of values matters as much as the size.

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::lexer::{Kind, tokens};

/// The members of an object, with each value left unparsed.
pub type Members<'a> = indexmap::IndexMap<String, &'a RawValue, foldhash::fast::RandomState>;

/// The most members that [`FewMembers`] keeps.
pub const MAX_MEMBERS: usize = 10_000;

/// Room for this many members is made at once, which spares most objects a second allocation.
const USUAL_MEMBERS: usize = 7;

/// The largest JSON text that may be parsed for some purpose.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub bytes: usize,
    /// Every object, array, string, number and literal counts as a value.
    pub values: usize,
}

impl Extent {
    pub fn fits(self, text: &str) -> bool {
        if text.len() > self.bytes {
            return false;
        }
        let mut values = tokens(text).filter(|it| matches!(it.kind, Kind::Open | Kind::String | Kind::Word));
        // Each value takes at least a byte, so a short text needs no count.
        text.len() <= self.values || values.nth(self.values).is_none()
    }
}

impl std::fmt::Display for Extent {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} KiB and {} JSON values", self.bytes / 1024, self.values)
    }
}

/// The members of an object, or `None` if it has more than [`MAX_MEMBERS`].
pub struct FewMembers<'a>(pub Option<Members<'a>>);

impl<'de> Deserialize<'de> for FewMembers<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FewMembersVisitor)
    }
}

struct FewMembersVisitor;

impl<'de> Visitor<'de> for FewMembersVisitor {
    type Value = FewMembers<'de>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Members::with_capacity_and_hasher(USUAL_MEMBERS, Default::default());
        while let Some((key, value)) = map.next_entry()? {
            members.insert(key, value);
            if members.len() > MAX_MEMBERS {
                while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
                return Ok(FewMembers(None));
            }
        }
        Ok(FewMembers(Some(members)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_punctuation_in_strings_are_not_values() {
        let text = r#"{"a":[1,"b,c,[d]"],"e":null}"#;
        assert!(Extent { bytes: text.len(), values: 5 }.fits(text));
        assert!(!Extent { bytes: text.len(), values: 4 }.fits(text));
        assert!(!Extent { bytes: text.len() - 1, values: 5 }.fits(text));
    }

    #[test]
    fn an_object_with_too_many_members_is_valid_but_not_kept() {
        let kept = |count: usize| {
            let members: Vec<_> = (0..count).map(|number| format!(r#""{number}":0"#)).collect();
            let text = format!("{{{}}}", members.join(","));
            serde_json::from_str::<FewMembers>(&text).unwrap().0.map(|members| members.len())
        };
        assert_eq!(kept(MAX_MEMBERS), Some(MAX_MEMBERS));
        assert_eq!(kept(MAX_MEMBERS + 2), None);
    }
}
