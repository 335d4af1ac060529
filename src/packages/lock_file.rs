//! `mcp-lock.json`, which holds the exact version and the hashes of every package that an installed server needs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::api::units::Size;
use crate::api::{Code, Error};
use crate::config::Home;
use crate::config::package::{Pin, Source};
use crate::platform::files;
use crate::util::json::JsonText;

const FORMAT_VERSION: u64 = 1;
const MAX_SIZE: Size = Size::mebibytes(256);

/// One version of a package with all that it depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Locked {
    /// The package as the server's entry names it.
    pub package: Source,
    pub version: String,
    /// Whether the user allowed install scripts and source builds.
    pub scripts: bool,
    /// The packages that a converted entry installed beside this one, as with `uvx --with`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<Source>,
    #[serde(flatten)]
    pub tree: Tree,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tree {
    /// The `packages` of npm's own lock file, by their path, without the registry's addresses.
    Npm(BTreeMap<String, Value>),
    Pypi {
        /// The oldest version of Python that the requirements cover, such as `3.12`.
        python: String,
        requirements: Vec<Requirement>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirement {
    pub name: String,
    pub version: String,
    /// The systems and versions of Python that need the package, if not all do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marker: Option<String>,
    /// The hash of each of the version's files, for all systems.
    pub hashes: Vec<String>,
}

impl Locked {
    /// Returns the name of this record, which changes with anything in it but the order of its keys.
    pub fn pin(&self) -> Pin {
        let mut record = serde_json::json!(self);
        record.sort_all_objects();
        Pin::new(&self.version, &Sha256::digest(record.to_string())[..10])
    }

    /// Returns the versions of each package in the tree, by its name.
    pub fn versions(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let packages: Vec<(&str, &str)> = match &self.tree {
            Tree::Npm(packages) => packages
                .iter()
                .map(|(path, package)| (npm_name(path), package["version"].as_str().unwrap_or_default()))
                .collect(),
            Tree::Pypi { requirements, .. } => {
                requirements.iter().map(|it| (it.name.as_str(), it.version.as_str())).collect()
            }
        };
        let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, version) in packages {
            versions.entry(name).or_default().insert(version);
        }
        versions
    }

    pub fn python(&self) -> Option<&str> {
        match &self.tree {
            Tree::Npm(_) => None,
            Tree::Pypi { python, .. } => Some(python),
        }
    }
}

/// Returns the name of the package that npm puts at `path`.
pub(super) fn npm_name(path: &str) -> &str {
    path.rsplit_once("node_modules/").map_or(path, |(_, name)| name)
}

#[derive(Serialize, Deserialize)]
struct Content {
    version: u64,
    /// The records by their pin. Each is parsed only when it is needed, so that a broken one spoils no other.
    #[serde(default)]
    pins: BTreeMap<String, Value>,
}

pub struct LockFile {
    path: PathBuf,
    content: Content,
}

impl LockFile {
    /// Reads the file. A missing file is empty, and a broken one is refused so that it is never replaced.
    pub fn read(home: &Home) -> Result<Self, Error> {
        let path = home.package_lock();
        let broken = |cause: &dyn std::fmt::Display| {
            Code::BadConfig.error(format!(
                "Cannot read {}: {cause}. Restore the file, or delete it and run: mcp-on-demand update",
                path.display()
            ))
        };
        let content = match files::read_bounded(&path, MAX_SIZE.0) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|cause| broken(&cause))?,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Content { version: FORMAT_VERSION, pins: BTreeMap::new() }
            }
            Err(cause) => return Err(broken(&cause)),
        };
        if content.version != FORMAT_VERSION {
            return Err(Code::BadConfig.error(format!(
                "{} has format {}, and this release reads format {FORMAT_VERSION}. Upgrade mcp-on-demand.",
                path.display(),
                content.version
            )));
        }
        Ok(Self { path, content })
    }

    /// Returns the record that `pin` names. The error is a clause that says why there is none to trust.
    pub fn get(&self, pin: &Pin) -> Result<Locked, String> {
        let path = self.path.display();
        let record =
            self.content.pins.get(pin.as_str()).ok_or_else(|| format!("{path} lacks its pin {pin}"))?;
        match Locked::deserialize(record) {
            Ok(locked) if locked.pin() == *pin => Ok(locked),
            _ => Err(format!("a version or hash in {path} was changed, and no longer matches its pin {pin}")),
        }
    }

    /// Works like [`Self::get`], and also checks that the record is of the package that the entry names.
    pub fn get_for(&self, pin: &Pin, source: &Source) -> Result<Locked, String> {
        let locked = self.get(pin)?;
        if locked.package != *source {
            return Err(format!("its entry names {source}, but its pin is for {}", locked.package));
        }
        Ok(locked)
    }

    pub(super) fn add(&mut self, locked: &Locked) -> Result<(), Error> {
        let record = serde_json::json!(locked);
        let earlier = self.content.pins.insert(locked.pin().to_string(), record.clone());
        if earlier == Some(record) { Ok(()) } else { self.save() }
    }

    pub(super) fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<(), Error> {
        let count = self.content.pins.len();
        self.content.pins.retain(|pin, _| is_wanted(pin));
        if self.content.pins.len() == count { Ok(()) } else { self.save() }
    }

    fn save(&self) -> Result<(), Error> {
        let text = crate::util::json::indent(JsonText::of(&self.content).as_str()) + "\n";
        files::write_for_user(&self.path, text.as_bytes()).map_err(|cause| {
            Code::FileError
                .error(format!("Cannot write {}: {cause}. Nothing was switched.", self.path.display()))
        })
    }
}
