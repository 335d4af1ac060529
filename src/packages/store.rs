//! The installations in the state folder.
//!
//! A package's files are in a folder with a random name, which counts for nothing until the record `PIN.json`
//! beside it names it. Whatever runs the package holds a shared lock on that record, which keeps the files.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Home;
use crate::config::package::{Package, Pin, Source};
use crate::platform::files;
use crate::util::json::JsonText;
use crate::util::text;

const FORMAT_VERSION: u32 = 1;
const MAX_RECORD_BYTES: u64 = 16 << 20;
const INSTALL_LOCK: &str = "install.lock";

/// How to run what was installed. The installer writes this outside the folder that the package could write.
#[derive(Debug, Serialize, Deserialize)]
pub struct Installation {
    version: u32,
    pub package: Source,
    /// The folder with the package's files.
    pub folder: PathBuf,
    /// The command line of each of the package's programs, by its name.
    pub programs: BTreeMap<String, Vec<String>>,
    /// The folders that go before the server's `PATH`.
    pub path: Vec<PathBuf>,
    /// The file of Node or the folders of Python that the package was installed for.
    pub runtime: Vec<PathBuf>,
    /// The packages whose install scripts did not run.
    pub skipped_scripts: Vec<String>,
}

impl Installation {
    pub(super) fn new(package: &Source, folder: &Path) -> Self {
        Self {
            version: FORMAT_VERSION,
            package: package.clone(),
            folder: folder.to_owned(),
            programs: BTreeMap::new(),
            path: Vec::new(),
            runtime: Vec::new(),
            skipped_scripts: Vec::new(),
        }
    }

    /// Returns the command line of the program `bin`. Without one, the choice is that of npx and uvx: the program
    /// that is named after the package, or the only one. The error is a clause.
    pub fn command_line(&self, bin: Option<&str>) -> Result<&[String], String> {
        let simplify = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
        let own_name = simplify(self.package.bare_name().rsplit('/').next().unwrap_or_default());
        let mut all = self.programs.values();
        let chosen = match bin {
            Some(bin) => self.programs.get(bin),
            None => match self.programs.iter().find(|(name, _)| simplify(name) == own_name) {
                Some((_, named)) => Some(named),
                None => all.next().filter(|first| all.all(|other| other == *first)),
            },
        };
        let names: Vec<_> = self.programs.keys().take(20).map(|name| text::printable_name(name)).collect();
        let (package, names) = (&self.package, names.join(", "));
        chosen.map(Vec::as_slice).ok_or_else(|| match bin {
            _ if self.programs.is_empty() => format!("{package} has no program to run"),
            Some(bin) => format!("{package} has no program {}, only {names}", text::printable_name(bin)),
            None => format!("{package} has several programs; choose one of {names} with --bin"),
        })
    }
}

/// Keeps an installation's files for as long as this value lives.
pub struct InUse {
    _record: File,
}

#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn new(home: &Home) -> Self {
        Self { folder: home.packages() }
    }

    /// Opens the installation that an entry runs. The error continues a sentence that begins with the server's
    /// name, which is `name`.
    pub fn open_for(&self, name: &str, package: &Package) -> Result<(Installation, InUse), String> {
        let name = text::shell_quote(name);
        match package.pin.as_ref().and_then(|pin| self.open(pin)) {
            Some((installation, _)) if installation.package != package.source => Err(format!(
                "named {}, but its pin is for {}; run: mcp-on-demand update {name}",
                package.source, installation.package
            )),
            Some(opened) => Ok(opened),
            None => Err(format!("was not installed on this machine; run: mcp-on-demand install {name}")),
        }
    }

    /// Returns `None` unless the installation is complete, and its runtime is still there.
    pub fn open(&self, pin: &Pin) -> Option<(Installation, InUse)> {
        let record = File::open(self.record_path(pin)).ok()?;
        record.try_lock_shared().ok()?;
        let installation = read_record(&record)?;
        // A state folder that was copied or moved has records that point to the old place.
        let is_whole = installation.folder.parent() == Some(&self.folder)
            && installation.folder.is_dir()
            && installation.runtime.iter().all(|path| path.exists());
        is_whole.then_some((installation, InUse { _record: record }))
    }

    fn record_path(&self, pin: &Pin) -> PathBuf {
        self.folder.join(format!("{pin}.json"))
    }

    pub(super) fn exists(&self) -> bool {
        self.folder.exists()
    }

    /// Opens the file that a command locks while it changes the store.
    pub(super) fn install_lock(&self) -> io::Result<File> {
        files::create_private_dir(&self.folder)?;
        files::private_file_options().write(true).open(self.folder.join(INSTALL_LOCK))
    }

    /// Creates an empty folder, which [`Self::free_all_but`] removes unless a record names it by then.
    pub(super) fn new_folder(&self, prefix: &str) -> io::Result<PathBuf> {
        Ok(tempfile::Builder::new().prefix(&format!("{prefix}-")).tempdir_in(&self.folder)?.keep())
    }

    /// Marks an installation as complete.
    pub(super) fn record(&self, pin: &Pin, installation: &Installation) -> io::Result<()> {
        files::write_atomically(&self.record_path(pin), JsonText::of(installation).as_str().as_bytes())
    }

    /// Removes all but the installations that are wanted or in use, and returns the pins of those that stay only
    /// because they are in use. The caller must hold the install lock.
    pub(super) fn free_all_but(&self, is_wanted: impl Fn(&str) -> bool) -> io::Result<Vec<String>> {
        let paths =
            fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        let mut kept = HashSet::from([OsString::from(INSTALL_LOCK)]);
        let mut in_use = Vec::new();
        for path in &paths {
            let Some(pin) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) else {
                continue;
            };
            let record = File::open(path)?;
            if !is_wanted(pin) {
                if record.try_lock().is_ok() {
                    fs::remove_file(path)?;
                    continue;
                }
                in_use.push(pin.to_owned());
            }
            kept.extend(path.file_name().map(OsString::from));
            kept.extend(read_record(&record).and_then(|it| it.folder.file_name().map(OsString::from)));
        }
        let unwanted = paths.iter().filter(|path| path.file_name().is_some_and(|name| !kept.contains(name)));
        let outcomes: Vec<_> = unwanted.map(|path| remove(path)).collect();
        outcomes.into_iter().collect::<io::Result<()>>()?;
        Ok(in_use)
    }
}

fn read_record(record: &File) -> Option<Installation> {
    let mut bytes = Vec::new();
    record.take(MAX_RECORD_BYTES).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok().filter(|it: &Installation| it.version == FORMAT_VERSION)
}

/// Removes a file or a folder, if it exists. No symbolic link is followed.
fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            // An install script may have left folders that nobody can write.
            reclaim_folders(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn reclaim_folders(root: &Path) {
    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.pop() {
        #[cfg(unix)]
        let _ = fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        pending
            .extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(package: &str, programs: &[(&str, &str)], bin: Option<&str>) -> Result<String, String> {
        let mut installation = Installation::new(&package.parse().unwrap(), Path::new("/"));
        installation.programs =
            programs.iter().map(|(name, file)| (name.to_string(), vec![file.to_string()])).collect();
        installation.command_line(bin).map(<[_]>::concat)
    }

    #[test]
    fn the_program_is_the_one_named_after_the_package_or_the_only_one() {
        let two = [("a", "a.js"), ("my-server", "server.js")];
        assert_eq!(chosen("npm:@scope/my-server", &two, None).unwrap(), "server.js");
        assert_eq!(chosen("pypi:My_Server[cli]", &two, None).unwrap(), "server.js");
        assert_eq!(chosen("npm:my-server", &two, Some("a")).unwrap(), "a.js");
        assert_eq!(chosen("npm:other", &[("a", "same.js"), ("b", "same.js")], None).unwrap(), "same.js");
        assert!(chosen("npm:other", &two, None).unwrap_err().contains("a, my-server with --bin"));
        assert!(chosen("npm:other", &[], None).unwrap_err().contains("no program"));
    }
}
