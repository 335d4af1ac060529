//! Connects a sandboxed program to a Unix socket by its path. Neither a read-only mount nor most versions of
//! Landlock would keep it from a socket that lies in a granted folder.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use super::call::{self, Call};
use crate::platform::accounts::{self, Account};
use crate::platform::sandbox::denial::{Denial, DenialReason};
use crate::platform::sandbox::links::is_inside_any;
use crate::platform::sandbox::linux::channel::SocketPlace;

/// The C library tries these folders' sockets for every lookup of a user or a host, and does well without them.
const UNREPORTED: [&str; 3] = ["/run/nscd", "/run/systemd", "/var/lib/sss"];

pub struct UnixSockets {
    pub places: Vec<SocketPlace>,
    /// The user that the server runs as, if that is not the shim's.
    pub user: Option<Account>,
    pub report: Arc<dyn Fn(Denial) + Send + Sync>,
}

impl UnixSockets {
    /// Connects `socket`. The calling thread becomes the server's user for good, because the other end sees who
    /// connects.
    pub fn connect(&self, call: &Call, socket: &OwnedFd, path: &Path) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = rustix::fs::open(call.proc_path("root"), flags, Mode::empty())?;
        let path = std::fs::read_link(call.proc_path("cwd"))?.join(path);
        if let Some(user) = &self.user {
            user.credentials().assume()?;
        }
        accounts::drop_capabilities()?;

        let file = rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
        let status =
            rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::MNT_ID)?;
        if FileType::from_raw_mode(status.stx_mode.into()) != FileType::Socket {
            return Err(Errno::CONNREFUSED.into());
        }
        let real = std::fs::read_link(call::path_to(&file))?;
        if self.places.iter().any(|place| real.starts_with(&place.path) && status.stx_mnt_id == place.mount) {
            return Ok(rustix::net::connect(socket, &SocketAddrUnix::new(call::path_to(&file))?)?);
        }
        if !is_inside_any(&real, &UNREPORTED) {
            let target = real.to_string_lossy().into_owned();
            (self.report)(Denial { target, port: None, reason: DenialReason::SocketNotGranted });
        }
        Err(Errno::ACCESS.into())
    }
}
