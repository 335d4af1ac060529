//! What earlier releases stored and answered. `tests/releases/record.py` recorded it from their binaries.

mod home;
mod interface;
mod older_daemon;
mod site;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::support::*;
use site::Site;

const RECORDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases");
const DAY: Duration = Duration::from_hours(24);

/// The folder with the records of one release.
struct Release(PathBuf);

impl Release {
    fn named(version: &str) -> Self {
        Self(Path::new(RECORDS).join(version))
    }

    fn all() -> Vec<Self> {
        let names = fs::read_dir(RECORDS).unwrap().map(|entry| entry.unwrap().file_name());
        let versions = names.filter_map(|name| semver::Version::parse(name.to_str()?).ok());
        let releases: Vec<_> = versions.map(|version| Self::named(&version.to_string())).collect();
        assert!(!releases.is_empty(), "no release is recorded in {RECORDS}");
        releases
    }

    fn read(&self, record: &str) -> Value {
        serde_json::from_slice(&fs::read(self.0.join(format!("{record}.json"))).unwrap()).unwrap()
    }

    /// Lays out the home that the release wrote, for a user whose binary has since been upgraded.
    fn restore_home(&self) -> OldHome {
        println!("Restoring the home of {}", self.0.display());
        let record = self.read("home");
        let (mut fixture, site) = (Fixture::new(), Site::start());
        install_programs(&mut fixture);
        let placeholders = placeholders(&fixture, &site, &record["hashed"]);
        for (name, file) in members(&record["files"]) {
            match file["text"].as_str() {
                Some(text) => drop(fixture.write(name, fill_in(text, &placeholders))),
                None => fs::create_dir_all(fixture.path(name)).unwrap(),
            }
            let mode = u32::from_str_radix(string(&file["mode"]), 8).unwrap();
            fs::set_permissions(fixture.path(name), PermissionsExt::from_mode(mode)).unwrap();
        }
        OldHome { fixture, site, facts: record["facts"].clone() }
    }
}

struct OldHome {
    fixture: Fixture,
    site: Site,
    /// The tokens and ids that the user has kept.
    facts: Value,
}

fn install_programs(fixture: &mut Fixture) {
    let programs = fixture.path("bin");
    fs::create_dir(&programs).unwrap();
    symlink(BINARY, programs.join("mcp-on-demand")).unwrap();
    symlink(SCRIPTED_SERVER, programs.join("scripted-server")).unwrap();
    symlink(Path::new(RECORDS).join("systemctl"), programs.join("systemctl")).unwrap();
    fixture.env.push(("PATH", format!("{}:/usr/bin:/bin", programs.display())));
}

/// Returns each placeholder of `tests/releases/home.py` with its value.
fn placeholders(fixture: &Fixture, site: &Site, hashed: &Value) -> Vec<(String, String)> {
    let now = SystemTime::now();
    let day_of = |time| humantime::format_rfc3339(time).to_string().split_once('T').unwrap().0.to_owned();
    let values = [
        ("HOME", fixture.root().display().to_string()),
        ("BINARY", BINARY.to_owned()),
        ("SERVER", format!("http://{}", site.server.address)),
        ("ISSUER", format!("http://{}", site.issuer.address)),
        ("YESTERDAY", day_of(now - DAY)),
        ("NEXT_WEEK", day_of(now + DAY * 7)),
        ("NOW", now.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs().to_string()),
    ];
    let mut placeholders = values.map(|(name, value)| (name.to_owned(), value)).to_vec();
    for (name, text) in members(hashed) {
        let hash = hex::encode(Sha256::digest(fill_in(string(text), &placeholders)));
        placeholders.push((format!("SHA256:{name}"), hash));
    }
    placeholders
}

fn fill_in(text: &str, placeholders: &[(String, String)]) -> String {
    placeholders
        .iter()
        .fold(text.to_owned(), |text, (name, value)| text.replace(&format!("{{{{{name}}}}}"), value))
}

#[track_caller]
fn members(object: &Value) -> &serde_json::Map<String, Value> {
    object.as_object().unwrap_or_else(|| panic!("expected an object: {object}"))
}

#[track_caller]
fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("expected a list: {list}"))
}

#[track_caller]
fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string: {value}"))
}
