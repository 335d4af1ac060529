//! Installed servers: packages from npm and PyPI that are pinned by a lock file and run directly.
//!
//! An entry's `pin` names one record of the lock file, and one installation in the state folder. Both are written
//! before the entry is, so the one atomic edit of the config is what switches versions. The daemon reads only the
//! entry and the installation.
//!
//! | File | Job |
//! | --- | --- |
//! | `installer` | Resolves, installs and switches to a version, one command at a time |
//! | `npm`, `pypi` | The steps of an installation with npm, and with uv |
//! | `step`, `access` | Runs one such step in a sandbox; what a step that downloads may use |
//! | `lock_file` | The exact versions and hashes, beside the config |
//! | `store` | The installations in the state folder, and which of them are in use |
//! | `programs` | Finds a package's programs among its untrusted files |
//! | `conversion` | What an `npx` or `uvx` entry keeps when it is converted |
//! | `server_json`, `secrets` | Makes an entry of the MCP registry's file; keeps the secrets that it asked for |

mod access;
mod conversion;
mod installer;
mod lock_file;
mod npm;
mod programs;
mod pypi;
mod secrets;
pub mod server_json;
mod step;
mod store;

pub use conversion::Conversion;
pub use installer::{InstallOptions, Installer, Switch, free_unused};
pub use lock_file::{LockFile, Locked};
pub use secrets::{TypedSecrets, remove_unused_secrets};
pub use step::Isolation;
pub use store::{InUse, Installation, Store};
