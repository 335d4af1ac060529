//! The keys of an entry that runs an installed package. None of them names a path or a registry, so the entry
//! means the same on every machine.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::{Scalar, optional};
use crate::util::text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Package {
    pub source: Source,
    /// The version that runs. `None` until the package has been installed for the first time.
    pub pin: Option<Pin>,
    /// The package's program to run, if not its main one.
    pub bin: Option<String>,
    pub args: Vec<String>,
}

impl Package {
    /// Reads the keys of an entry. Returns `None` if the entry has no `package`.
    pub fn read(entry: &Value) -> Result<Option<Self>, String> {
        let Some(source) = parse_key(entry, "package")? else { return Ok(None) };
        let args: Vec<Scalar> = optional(entry, "args", "a list of strings")?.unwrap_or_default();
        Ok(Some(Self {
            source,
            pin: parse_key(entry, "pin")?,
            bin: optional(entry, "bin", "the name of a program")?,
            args: args.into_iter().map(String::from).collect(),
        }))
    }

    /// Reads the version that `rollback` goes back to.
    pub fn previous_pin(entry: &Value) -> Result<Option<Pin>, String> {
        parse_key(entry, "previousPin")
    }

    /// Whether `entry` runs a package. Another client's entry may have a `package` key that means something else.
    pub fn is_in(entry: &Value) -> bool {
        let names_registry = |source: &str| source.starts_with("npm:") || source.starts_with("pypi:");
        entry["package"].as_str().is_some_and(names_registry)
            && entry["command"].is_null()
            && entry["url"].is_null()
    }
}

fn parse_key<T: FromStr<Err = String>>(entry: &Value, key: &str) -> Result<Option<T>, String> {
    let text: Option<String> = optional(entry, key, "a string")?;
    text.map(|text| text.parse().map_err(|cause| format!("{key}: {cause}"))).transpose()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Registry {
    Npm,
    Pypi,
}

/// A package and the versions of it that may be used, such as `npm:@scope/server@^2` or `pypi:server[cli]==1.0`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Source {
    pub registry: Registry,
    /// The package's name, followed by its extras if it is on PyPI.
    pub name: String,
    /// A version, range or tag for npm, and a version specifier with its operator for PyPI. `None` is the latest.
    pub versions: Option<String>,
}

impl Source {
    /// Returns the same package, limited to `versions`. For PyPI a bare version means that version exactly.
    pub fn at(&self, versions: &str) -> Result<Self, String> {
        let has_operator = self.registry == Registry::Pypi && versions.starts_with(['=', '<', '>', '~', '!']);
        format!("{}:{}{}{versions}", self.registry, self.name, if has_operator { "" } else { "@" }).parse()
    }

    /// Returns the source as an entry keeps it. One exact version is dropped, since the pin holds it and `update`
    /// is meant to move on from it. A range or a tag stays, and bounds `update`.
    pub fn without_exact_version(&self) -> Self {
        let is_exact = |versions: &String| match self.registry {
            Registry::Npm => semver::Version::parse(versions.trim_start_matches(['=', 'v'])).is_ok(),
            Registry::Pypi => versions.starts_with("==") && !versions.contains(['*', ',']),
        };
        Self { versions: self.versions.clone().filter(|versions| !is_exact(versions)), ..self.clone() }
    }

    /// Returns the name without extras.
    pub fn bare_name(&self) -> &str {
        self.name.split('[').next().unwrap_or_default()
    }

    fn npm(text: &str) -> Option<Self> {
        let (name, versions) = match text.rsplit_once('@') {
            Some((name, versions)) if !name.is_empty() => (name, Some(versions)),
            _ => (text, None),
        };
        let is_name = match name.strip_prefix('@') {
            Some(scoped) => {
                scoped.split_once('/').is_some_and(|(scope, name)| is_word(scope) && is_word(name))
            }
            None => is_word(name),
        };
        // npm takes a version that begins with a dot or ends like an archive for a path.
        let is_path =
            |text: &str| text.starts_with('.') || [".tgz", ".tar", ".gz"].iter().any(|it| text.ends_with(it));
        let are_versions = versions.is_none_or(|text| is_made_of(text, ".-+_^~<>=*| ") && !is_path(text));
        let versions = versions.filter(|versions| *versions != "latest").map(str::to_owned);
        (is_name && are_versions).then(|| Self { registry: Registry::Npm, name: name.to_owned(), versions })
    }

    fn pypi(text: &str) -> Option<Self> {
        let (name, versions) = text.split_at(text.find(['=', '<', '>', '~', '!', '@']).unwrap_or(text.len()));
        let versions = match versions.strip_prefix('@') {
            Some("latest") => None,
            Some(version) => Some(format!("=={version}")),
            None => Some(versions.to_owned()).filter(|versions| !versions.is_empty()),
        };
        let is_name = match name.strip_suffix(']').and_then(|name| name.split_once('[')) {
            Some((name, extras)) => is_word(name) && extras.split(',').all(is_word),
            None => is_word(name),
        };
        let are_versions = versions.as_deref().is_none_or(|text| {
            is_made_of(text, ".-+_~<>=!*, ") && text.contains(|it: char| it.is_ascii_digit())
        });
        (is_name && are_versions).then(|| Self { registry: Registry::Pypi, name: name.to_owned(), versions })
    }
}

/// Whether `text` is a major and a minor version, such as `3.12`.
pub fn is_python_version(text: &str) -> bool {
    text.split_once('.')
        .is_some_and(|(major, minor)| major.parse::<u8>().is_ok() && minor.parse::<u8>().is_ok())
}

fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric()) && is_made_of(text, ".-_")
}

/// Whether `text` has from 1 to 200 characters, each a letter, a digit or one of `punctuation`.
fn is_made_of(text: &str, punctuation: &str) -> bool {
    (1..=200).contains(&text.len())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || punctuation.contains(it))
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let source = match text.split_once(':') {
            Some(("npm", package)) => Self::npm(package),
            Some(("pypi", package)) => Self::pypi(package),
            _ => None,
        };
        source.ok_or_else(|| {
            format!(
                "{} is neither npm:PACKAGE[@VERSION] nor pypi:PACKAGE[==VERSION]",
                text::printable_name(text)
            )
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.registry, self.name)?;
        match (&self.versions, self.registry) {
            (Some(versions), Registry::Npm) => write!(f, "@{versions}"),
            (Some(versions), Registry::Pypi) => f.write_str(versions),
            (None, _) => Ok(()),
        }
    }
}

impl TryFrom<String> for Source {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Source> for String {
    fn from(source: Source) -> Self {
        source.to_string()
    }
}

/// Names one record of the lock file: the package's version, and a hash of the whole record. A pin is safe to use
/// as a file name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pin(String);

impl Pin {
    pub fn new(version: &str, hash: &[u8]) -> Self {
        let is_safe = |it: &char| it.is_ascii_alphanumeric() || ".-".contains(*it);
        let version: String = version.chars().filter(is_safe).take(64).collect();
        Self(format!("v{version}-{}", hex::encode(hash)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Pin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if is_word(text) {
            Ok(Self(text.to_owned()))
        } else {
            Err(format!("{} is not a value that install writes; delete the key", text::printable_name(text)))
        }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_keeps_a_range_or_a_tag_but_not_an_exact_version() {
        for (typed, kept) in [
            ("npm:a", "npm:a"),
            ("npm:@s/a@1.2.3", "npm:@s/a"),
            ("npm:@s/a@latest", "npm:@s/a"),
            ("npm:a@^1.2", "npm:a@^1.2"),
            ("npm:a@next", "npm:a@next"),
            ("pypi:a[cli,web]==1.0", "pypi:a[cli,web]"),
            ("pypi:a@1.0", "pypi:a"),
            ("pypi:a==1.*", "pypi:a==1.*"),
            ("pypi:a>=1,<2", "pypi:a>=1,<2"),
        ] {
            assert_eq!(typed.parse::<Source>().unwrap().without_exact_version().to_string(), kept);
        }
    }

    #[test]
    fn a_source_cannot_name_a_path_a_url_or_a_flag() {
        for text in [
            "a",
            "npm:",
            "npm:-g",
            "npm:../a",
            "npm:user/repo",
            "npm:a@",
            "npm:a@..",
            "npm:a@b.tgz",
            "npm:a@file:b",
            "npm:a@https://example.test/a",
            "pypi:-e",
            "pypi:a@",
            "pypi:a @ https://example.test/a.whl",
            "pypi:a==1\n--index-url x",
        ] {
            assert!(text.parse::<Source>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_pin_is_a_file_name_whatever_the_version() {
        let pin = Pin::new("../1!2+x", &[0xab]);
        assert_eq!(pin.as_str().parse(), Ok(pin.clone()));
        assert!("../x".parse::<Pin>().is_err());
    }
}
