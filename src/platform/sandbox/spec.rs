//! Describes a sandbox. The daemon makes the description, and the shim enforces it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::host_grant::HostGrant;

/// The variables that choose a proxy. Each is also read in lower case.
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

/// What a sandboxed program may use, beyond the system's files, its own code and a private temp folder. All
/// paths are absolute, and may lead through symbolic links.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spec {
    /// The files and folders that the user granted for reading.
    pub read: Vec<PathBuf>,
    /// The files and folders that the user granted for reading and writing.
    pub write: Vec<PathBuf>,
    pub network: Vec<HostGrant>,
    /// The program's `HOME`, which lasts from one start to the next. The shim creates it.
    pub private_home: PathBuf,
    /// Folders of ours that the program may read although they are inside a hidden one, such as its package.
    pub own_read: Vec<PathBuf>,
    /// Folders of ours that the program may write although they are inside a hidden one.
    pub own_write: Vec<PathBuf>,
    /// The paths that no grant opens: the state folder, the config folder, the SSH agent and the desktop's
    /// sockets. They need not exist.
    pub hidden: Vec<PathBuf>,
    /// The port that no grant opens on any address of this machine.
    pub daemon_port: Option<u16>,
    /// The variables that name the user's upstream proxy, such as `HTTPS_PROXY` and `NO_PROXY`.
    pub proxy_variables: BTreeMap<String, String>,
    /// Whether the program must not even see that other processes exist, as on a shared daemon.
    pub hides_processes: bool,
    /// The highest Landlock ABI to use, for tests of older kernels.
    pub landlock_abi_limit: Option<u32>,
}

/// What enforces a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mechanism {
    /// User, mount, pid, IPC and network namespaces, with seccomp.
    Namespaces,
    /// Landlock, seccomp and a proxy, where user namespaces are denied.
    Landlock,
}
