//! Landlock's rules for a layout. They are the whole file sandbox where namespaces are denied, and a second
//! layer inside them.

use std::io;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::FileType;

use super::layout::{self, Access, Layout};
use crate::platform::sandbox::spec::Spec;
use crate::util::text;

/// Before this ABI, Landlock lets a program truncate any of its user's files.
const OLDEST_SUFFICIENT: ABI = ABI::V3;
/// The first ABI that keeps signals and abstract sockets inside the sandbox. The broker does what later ones add.
const SCOPED: ABI = ABI::V6;

/// Returns the ABI to use: the kernel's, up to [`SCOPED`].
#[expect(unsafe_code, reason = "the landlock crate does not tell the kernel's ABI before it restricts")]
pub fn abi(spec: &Spec) -> ABI {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: With this flag and no attributes, the call only returns a number.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_FOR_VERSION) };
    let version = u32::try_from(version).unwrap_or(0).min(spec.landlock_abi_limit.unwrap_or(u32::MAX));
    ABI::from(version.cast_signed()).min(SCOPED)
}

pub fn limits_signals(abi: ABI) -> bool {
    abi >= SCOPED
}

/// Says why Landlock alone cannot enforce `layout`, if it cannot.
pub fn check_sufficient(layout: &Layout, abi: ABI) -> Result<(), String> {
    if abi < OLDEST_SUFFICIENT {
        return Err(format!(
            "the kernel's Landlock ABI is {abi}, but {OLDEST_SUFFICIENT} (Linux 6.2) is needed"
        ));
    }
    for hidden in &layout.hidden {
        // Landlock can only add to what is allowed, so it cannot leave out a part of a folder.
        if let Some(folder) = layout.shown.keys().find(|folder| hidden.starts_with(folder)) {
            let [hidden, folder] = [hidden, folder].map(|path| text::printable_name(&path.to_string_lossy()));
            return Err(format!(
                "Landlock cannot hide {hidden} inside {folder}; a narrower grant would work"
            ));
        }
    }
    Ok(())
}

/// Limits this process to the files of `layout`, its temp folder, harmless devices and `/proc`.
pub fn restrict_all(layout: &Layout, temp: &Path, abi: ABI) -> io::Result<()> {
    let read = AccessFs::from_read(abi);
    let all = AccessFs::from_all(abi);
    let mut rules = Rules::new(all, abi)?;
    for (path, access) in &layout.shown {
        rules.allow(path, if *access == Access::Write { all } else { read })?;
    }
    rules.allow(temp, all)?;
    // Landlock itself withholds the environment and the memory of processes outside the sandbox.
    rules.allow(Path::new("/proc"), read)?;
    for (paths, access) in [(layout::DEVICES, all), (layout::RESOLVER_FILES, read)] {
        for path in paths.iter().filter_map(|path| Path::new(path).canonicalize().ok()) {
            rules.allow(&path, access)?;
        }
    }
    rules.enforce()
}

/// Limits writes inside the namespaces, where a read-only mount alone would leave a named pipe writable. Does
/// nothing on a kernel whose Landlock would forbid moving files between folders.
pub fn restrict_writes(layout: &Layout, temp_folders: &[PathBuf], abi: ABI) -> io::Result<()> {
    if abi < ABI::V2 {
        return Ok(());
    }
    let write = AccessFs::from_write(abi);
    let mut rules = Rules::new(write, abi)?;
    for path in layout.writable().chain(temp_folders) {
        rules.allow(path, write)?;
    }
    // Chromium's own sandbox writes its id maps in /proc. The kernel's settings there are mounted read-only.
    for path in layout::DEVICES.iter().chain(&["/dev/pts", "/proc"]).map(Path::new) {
        if path.exists() {
            rules.allow(path, write)?;
        }
    }
    rules.enforce()
}

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    /// Starts a set of rules that denies the `handled` kinds of access wherever it does not allow them.
    fn new(handled: BitFlags<AccessFs>, abi: ABI) -> io::Result<Self> {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut ruleset = ruleset.handle_access(handled).map_err(io::Error::other)?;
        if abi >= SCOPED {
            ruleset = ruleset.scope(Scope::from_all(abi)).map_err(io::Error::other)?;
        }
        Ok(Self { ruleset: ruleset.create().map_err(io::Error::other)?, abi })
    }

    fn allow(&mut self, path: &Path, mut access: BitFlags<AccessFs>) -> io::Result<()> {
        let file = match layout::open_without_links(path) {
            Ok(file) => file,
            // A path that this user cannot reach needs no rule.
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            Err(cause) => return Err(cause),
        };
        if !FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_dir() {
            access &= AccessFs::from_file(self.abi);
        }
        (&mut self.ruleset).add_rule(PathBeneath::new(file, access)).map_err(io::Error::other)?;
        Ok(())
    }

    fn enforce(self) -> io::Result<()> {
        self.ruleset.restrict_self().map(drop).map_err(io::Error::other)
    }
}
