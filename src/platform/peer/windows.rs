//! Windows lists each TCP connection with its process, whose token names the user.

use std::net::{IpAddr, SocketAddr};

use windows_sys::Win32::Foundation::ERROR_INSUFFICIENT_BUFFER;
use windows_sys::Win32::NetworkManagement::IpHelper::{GetExtendedTcpTable, TCP_TABLE_OWNER_PID_CONNECTIONS};

use super::UserId;
use crate::platform::security;

const AF_INET: u32 = 2;
const AF_INET6: u32 = 23;
const ESTABLISHED: u32 = 5;

pub fn tcp_user(local: SocketAddr, peer: SocketAddr) -> Option<UserId> {
    let words = |end: SocketAddr| {
        let port = u32::from(end.port().to_be());
        match end.ip().to_canonical() {
            IpAddr::V4(ip) => vec![u32::from_ne_bytes(ip.octets()), port],
            IpAddr::V6(ip) => {
                ip.octets().as_chunks().0.iter().copied().map(u32::from_ne_bytes).chain([0, port]).collect()
            }
        }
    };
    // A row of `MIB_TCPROW_OWNER_PID` or `MIB_TCP6ROW_OWNER_PID`, up to the pid that ends it.
    let (family, wanted) = match peer.ip().to_canonical() {
        IpAddr::V4(_) => (AF_INET, [vec![ESTABLISHED], words(peer), words(local)].concat()),
        IpAddr::V6(_) => (AF_INET6, [words(peer), words(local), vec![ESTABLISHED]].concat()),
    };
    let table = connections(family)?;
    let (count, rows) = table.split_first()?;
    let row =
        rows.chunks_exact(wanted.len() + 1).take(*count as usize).find(|row| row.starts_with(&wanted))?;
    let pid = *row.last()?;
    security::user_of(pid).filter(|_| super::speaks_for_itself(pid))
}

/// A count, and then the rows.
#[expect(unsafe_code, reason = "the table has no safe wrapper")]
fn connections(family: u32) -> Option<Vec<u32>> {
    let mut size = 16 * 1024;
    for _ in 0..4 {
        // With room for those that open meanwhile.
        let mut table = vec![0_u32; size as usize / 2];
        size = size_of_val(table.as_slice()) as u32;
        // SAFETY: it writes at most `size` bytes to the table, and else the size that it needs.
        match unsafe {
            GetExtendedTcpTable(
                table.as_mut_ptr().cast(),
                &raw mut size,
                0,
                family,
                TCP_TABLE_OWNER_PID_CONNECTIONS,
                0,
            )
        } {
            ERROR_INSUFFICIENT_BUFFER => {}
            outcome => return (outcome == 0).then_some(table),
        }
    }
    None
}
