//! Linux looks one socket up by its two addresses.

use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::UserId;

// The layouts are `nlmsghdr`, `inet_diag_req_v2` and `inet_diag_msg`; see sock_diag(7).
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const REQUEST_LENGTH: u32 = 72;
const TCP_ESTABLISHED: u8 = 1;
const REPLY_TYPE: usize = 4;
const REPLY_STATE: usize = 17;
const REPLY_UID: usize = 80;
const REPLY_INODE: usize = 84;

pub fn tcp_user(local: SocketAddr, peer: SocketAddr) -> Option<UserId> {
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )
    .ok()?;
    rustix::net::send(&socket, &exact_lookup(peer, local), SendFlags::empty()).ok()?;
    let mut reply = [0_u8; 512];
    // The kernel answers during the send.
    let (length, _) = rustix::net::recv(&socket, &mut reply[..], RecvFlags::DONTWAIT).ok()?;
    let reply = &reply[..length];
    let word = |at: usize| Some(u32::from_ne_bytes(*reply.get(at..)?.first_chunk()?));
    let is_answer = reply.get(REPLY_TYPE..REPLY_TYPE + 2)? == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    // A socket that its process has closed reports uid 0, which must not pass for root.
    let is_live = *reply.get(REPLY_STATE)? == TCP_ESTABLISHED && word(REPLY_INODE)? != 0;
    (is_answer && is_live).then(|| word(REPLY_UID))?
}

fn exact_lookup(source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
    let family = if source.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut message = Vec::new();
    message.extend(REQUEST_LENGTH.to_ne_bytes());
    message.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    message.extend(NLM_F_REQUEST.to_ne_bytes());
    message.extend([0; 8]); // sequence and sender
    message.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    message.extend(u32::MAX.to_ne_bytes()); // any state
    message.extend(source.port().to_be_bytes());
    message.extend(destination.port().to_be_bytes());
    for address in [source.ip(), destination.ip()] {
        match address {
            IpAddr::V4(v4) => message.extend(v4.octets().into_iter().chain([0; 12])),
            IpAddr::V6(v6) => message.extend(v6.octets()),
        }
    }
    message.extend([0; 4]); // any interface
    message.extend([0xff; 8]); // no cookie
    message
}
