//! Decides whether the sandbox kept a program from a path. Everything here blocks on the disk.

use std::path::{Path, PathBuf};

use super::path_mentions::{Mention, Source};
use crate::platform::sandbox::Spec;
use crate::platform::sandbox::links::is_inside_any;

/// The folders that every sandbox can read, or has its own version of. No grant is suggested in them.
const SYSTEM_FOLDERS: [&str; 10] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/nix", "/proc", "/sys", "/dev"];
/// Every sandbox can read a part of this folder, so only an error shows that a file in it was refused.
const SYSTEM_SETTINGS: &str = "/etc";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

/// A path that the sandbox does not let the program use.
#[derive(Debug, PartialEq, Eq)]
pub struct FileDenial {
    /// The path without symbolic links, so that the user sees what a grant would really open.
    pub path: PathBuf,
    pub access: Access,
    pub remedy: Remedy,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Remedy {
    Grant(PathBuf),
    /// Only a grant of the whole home folder, or of a similarly wide one, would open the path.
    TooWide,
    /// No grant opens the path.
    Hidden,
}

/// A sandbox's paths, without symbolic links.
pub struct FileRules {
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    /// The daemon's folders that the program may use, although they are inside a hidden one.
    own: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    private_home: PathBuf,
    real_home: Option<PathBuf>,
}

impl FileRules {
    pub fn new(spec: &Spec, real_home: Option<&Path>) -> Self {
        let all_resolved = |paths: &[PathBuf]| paths.iter().map(|path| resolved(path)).collect::<Vec<_>>();
        let private_home = std::slice::from_ref(&spec.private_home);
        Self {
            readable: all_resolved(&spec.read),
            writable: all_resolved(&spec.write),
            own: all_resolved(&[spec.own_read.as_slice(), &spec.own_write, private_home].concat()),
            hidden: all_resolved(&spec.hidden),
            private_home: spec.private_home.clone(),
            real_home: real_home.map(resolved),
        }
    }

    /// Returns the denial that would explain `mention`, if the path exists outside the sandbox and is not granted.
    pub fn judge(&self, mention: &Mention) -> Option<FileDenial> {
        let mut readings = mention.readings.iter().filter_map(|reading| self.outside_path(reading));
        let existing = readings.clone().find_map(|path| path.canonicalize().ok());
        let denial = match existing {
            Some(path) => {
                let is_refused_write =
                    mention.source == Source::Forbidden && is_inside_any(&path, &self.readable);
                let access = if mention.is_write || is_refused_write { Access::Write } else { Access::Read };
                self.judge_access(&path, &path, access)
            }
            // A file that does not exist yet needs a grant of its folder.
            None if mention.is_write || mention.source == Source::Forbidden => {
                let in_folder =
                    |path: PathBuf| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
                let path = readings.find_map(in_folder)?;
                self.judge_access(&path, path.parent()?, Access::Write)
            }
            None => None,
        };
        // An argument such as `/` or `/users` is more likely a part of a URL than a file.
        let needs_an_error =
            |it: &FileDenial| it.remedy == Remedy::TooWide || it.path.starts_with(SYSTEM_SETTINGS);
        denial.filter(|denial| mention.source != Source::Argument || !needs_an_error(denial))
    }

    /// Returns the path whose `write` grant would open this socket, if one would.
    pub fn socket_to_grant(&self, socket: &Path) -> Option<PathBuf> {
        let path = socket.is_absolute().then(|| resolved(socket))?;
        (is_socket(&path) && !is_inside_any(&path, &self.hidden) && !path.starts_with("/dev")).then_some(path)
    }

    /// Returns the path that the user means. What a program misses in its private home is in the real one.
    fn outside_path(&self, mentioned: &str) -> Option<PathBuf> {
        let path = Path::new(mentioned);
        match path.strip_prefix("~").or_else(|_| path.strip_prefix(&self.private_home)) {
            Ok(rest) if self.private_home.join(rest).exists() => Some(self.private_home.join(rest)),
            Ok(rest) => Some(self.real_home.as_ref()?.join(rest)).filter(|path| path.exists()),
            Err(_) => Some(path.to_owned()),
        }
    }

    fn judge_access(&self, path: &Path, to_grant: &Path, access: Access) -> Option<FileDenial> {
        let is_granted = is_inside_any(path, &self.writable)
            || (access == Access::Read && is_inside_any(path, &self.readable));
        let holds_home = self.real_home.as_ref().is_some_and(|home| home.starts_with(to_grant));
        let remedy = if is_inside_any(path, &self.own) {
            return None;
        } else if is_inside_any(path, &self.hidden) {
            Remedy::Hidden
        } else if is_granted || is_inside_any(path, &SYSTEM_FOLDERS) {
            return None;
        } else if holds_home
            || to_grant.parent().is_none()
            || ["/tmp", SYSTEM_SETTINGS].map(Path::new).contains(&to_grant)
        {
            Remedy::TooWide
        } else {
            Remedy::Grant(to_grant.to_owned())
        };
        Some(FileDenial { path: path.to_owned(), access, remedy })
    }
}

fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// A server names the socket, and must not get a `write` grant of a folder or a file suggested that way.
fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_dir() && !metadata.is_file())
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_an_existing_path_outside_the_grants_gets_a_grant_suggested() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for name in ["notes/a", "out/a", "other/a", "state/token", "state/private/kept"] {
            fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
            fs::write(home.join(name), "").unwrap();
        }
        std::os::unix::fs::symlink(home.join("state/token"), home.join("out/to-token")).unwrap();
        std::os::unix::fs::symlink(home.join("other/a"), home.join("out/to-other")).unwrap();
        let spec = Spec {
            read: vec![home.join("notes")],
            write: vec![home.join("out")],
            hidden: vec![home.join("state")],
            private_home: home.join("state/private"),
            ..Spec::default()
        };
        let rules = FileRules::new(&spec, Some(&home));
        let grant = |access, name| Some((access, Remedy::Grant(home.join(name))));
        let cases = [
            ("other/a", Source::Missing, false, grant(Access::Read, "other/a")),
            ("other/new", Source::Missing, false, None),
            ("other/new", Source::Missing, true, grant(Access::Write, "other")),
            ("nowhere/new", Source::Missing, true, None),
            ("notes/a", Source::Argument, false, None),
            ("notes/a", Source::Forbidden, false, grant(Access::Write, "notes/a")),
            ("out/new", Source::Forbidden, true, None),
            ("out/to-other", Source::Missing, false, grant(Access::Read, "other/a")),
            ("out/to-token", Source::Missing, false, Some((Access::Read, Remedy::Hidden))),
            ("state/private/kept", Source::Argument, true, None),
            ("state/private/other/a", Source::Missing, false, grant(Access::Read, "other/a")),
            ("new", Source::Missing, true, Some((Access::Write, Remedy::TooWide))),
            ("new", Source::Argument, true, None),
            ("/bin/sh", Source::Argument, false, None),
        ];
        for (name, source, is_write, expected) in cases {
            let mention = Mention { readings: vec![home.join(name).display().to_string()], source, is_write };
            assert_eq!(rules.judge(&mention).map(|it| (it.access, it.remedy)), expected, "{name} {source:?}");
        }
        assert_eq!(rules.socket_to_grant(&home.join("other")), None);
    }
}
