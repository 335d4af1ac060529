//! A system call that seccomp has stopped until the broker answers it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use procfs::FromRead;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

pub struct Call {
    listener: Arc<OwnedFd>,
    id: u64,
    /// The calling thread.
    pub thread: u32,
    pub number: i64,
    pub args: [u64; 6],
}

/// How a call that is not refused ends.
pub enum Reply {
    /// The broker has made the call, which returns 0.
    Done,
    /// The kernel makes the call. The caller can change its memory and its descriptors until then, so this reply is
    /// safe only if the decision depended on neither.
    Proceed,
}

impl Call {
    /// Waits for the next call. Returns `None` once no process of the sandbox is left.
    pub fn next(listener: &Arc<OwnedFd>) -> Option<Self> {
        loop {
            let mut waiting = [PollFd::new(listener, PollFlags::IN)];
            if rustix::event::poll(&mut waiting, None).is_ok()
                && !waiting[0].revents().contains(PollFlags::IN)
            {
                return None;
            }
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut notification = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // This fails if the caller was interrupted or killed meanwhile.
            if control(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification).is_ok() {
                let libc::seccomp_notif { id, pid, data, .. } = notification;
                return Some(Self {
                    listener: listener.clone(),
                    id,
                    thread: pid,
                    number: data.nr.into(),
                    args: data.args,
                });
            }
        }
    }

    pub fn answer(&self, reply: io::Result<Reply>) {
        let (error, flags) = match reply {
            Ok(Reply::Done) => (0, 0),
            Ok(Reply::Proceed) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(cause) => (-cause.raw_os_error().unwrap_or(libc::EACCES), 0),
        };
        let mut response = libc::seccomp_notif_resp { id: self.id, val: 0, error, flags };
        // This fails only if the caller no longer waits.
        let _ = control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    /// Returns an argument of the C type `int`, whose higher bits the kernel ignores.
    pub fn int(&self, position: usize) -> i32 {
        self.args[position] as i32
    }

    /// Returns a copy of the caller's descriptor that is given at `position`.
    pub fn descriptor(&self, position: usize) -> io::Result<OwnedFd> {
        let status =
            procfs::process::Status::from_file(self.proc_path("status")).map_err(io::Error::other)?;
        let process =
            rustix::process::pidfd_open(Pid::from_raw(status.tgid).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        self.check_still_waiting()?;
        Ok(rustix::process::pidfd_getfd(process, self.int(position), PidfdGetfdFlags::empty())?)
    }

    /// Copies up to `length` bytes from the address that is given at `position`, as far as they are mapped.
    #[expect(unsafe_code, reason = "rustix has no `process_vm_readv`")]
    pub fn memory(&self, position: usize, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0u8; length];
        let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let theirs = libc::iovec {
            iov_base: std::ptr::without_provenance_mut(self.args[position] as usize),
            iov_len: length,
        };
        // SAFETY: The call writes at most `length` bytes to `bytes`. The other address belongs to the caller.
        let copied = unsafe { libc::process_vm_readv(self.thread.cast_signed(), &ours, 1, &theirs, 1, 0) };
        bytes.truncate(usize::try_from(copied).map_err(|_| io::Error::last_os_error())?);
        self.check_still_waiting()?;
        Ok(bytes)
    }

    /// Copies the path whose address is given at `position`.
    pub fn path(&self, position: usize) -> io::Result<PathBuf> {
        let bytes = self.memory(position, libc::PATH_MAX as usize)?;
        let end = memchr::memchr(0, &bytes).ok_or(Errno::NAMETOOLONG)?;
        Ok(OsStr::from_bytes(&bytes[..end]).into())
    }

    /// Returns the path of an entry in the caller's folder under `/proc`.
    pub fn proc_path(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.thread).into()
    }

    /// Fails if the caller is gone, in which case its id may have come to mean another process.
    fn check_still_waiting(&self) -> io::Result<()> {
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.id })
    }
}

/// Returns the path under `/proc` that names the file behind one of our own descriptors.
pub fn path_to(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

#[expect(unsafe_code, reason = "no maintained crate wraps seccomp's notifications without libseccomp")]
fn control<T>(listener: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
    // SAFETY: Each caller passes the type that its request reads and writes.
    match unsafe { libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
