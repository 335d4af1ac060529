//! A socket address as a program passed it to `connect`.

use std::ffi::OsStr;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::io::Errno;

use super::call::Call;

pub struct RawAddress(Vec<u8>);

impl RawAddress {
    pub fn of_connect(call: &Call) -> io::Result<Self> {
        let length =
            usize::try_from(call.int(2)).ok().filter(|length| *length <= size_of::<libc::sockaddr_storage>());
        Ok(Self(call.memory(1, length.ok_or(Errno::INVAL)?)?))
    }

    pub fn family(&self) -> Option<i32> {
        Some(u16::from_ne_bytes(self.bytes_at(0)?).into())
    }

    /// Returns the IP address and port. An IPv4 address is returned as such, also if it was mapped into IPv6.
    pub fn internet(&self) -> Option<SocketAddr> {
        let address = match self.family()? {
            libc::AF_INET => IpAddr::from(self.bytes_at::<4>(4)?),
            libc::AF_INET6 => IpAddr::from(self.bytes_at::<16>(8)?).to_canonical(),
            _ => return None,
        };
        Some(SocketAddr::new(address, u16::from_be_bytes(self.bytes_at(2)?)))
    }

    /// Returns the path of a Unix socket. An abstract socket has none.
    pub fn path(&self) -> Option<&Path> {
        let path = self.0.get(2..)?.split(|&byte| byte == 0).next()?;
        (!path.is_empty()).then(|| OsStr::from_bytes(path).as_ref())
    }

    fn bytes_at<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    #[expect(unsafe_code, reason = "the address is passed on as it is, whatever its family")]
    pub fn connect(&self, socket: &OwnedFd) -> io::Result<()> {
        // SAFETY: The call reads only as many bytes as it is told there are.
        match unsafe {
            libc::connect(socket.as_raw_fd(), self.0.as_ptr().cast(), self.0.len() as libc::socklen_t)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
