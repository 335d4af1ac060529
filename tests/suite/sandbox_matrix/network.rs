//! What a sandboxed server can reach through sockets.

use std::net::{TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use super::cell::{Cell, UNCONFINED};
use crate::support::*;

/// A request that the daemon answers. The probe adds the last line feed.
pub const HEALTH_REQUEST: &str = "GET /health HTTP/1.1\r\nhost: localhost\r\n\r";

/// The ways to name 127.0.0.1.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "0.0.0.0"];

pub fn check(cell: &Cell) {
    cell.add_server("local", json!({"network": ["localhost"]}));
    tcp_is_allowed_by_host_and_port(cell);
    the_daemons_port_is_never_granted(cell);
    nothing_gets_round_the_allowlist(cell);
    nothing_can_connect_from_outside(cell);
    unix_sockets_need_a_grant_of_their_own(cell);
}

fn tcp_is_allowed_by_host_and_port(cell: &Cell) {
    let [granted, other] = [cell.listeners.tcp(), cell.listeners.tcp()];
    cell.add_server("one-port", json!({"network": [format!("localhost:{granted}")]}));
    cell.add_server("public", json!({"network": ["*"]}));
    for (host, detached) in [("localhost", false), ("127.0.0.1", true)] {
        let args = json!({"address": format!("{host}:{granted}"), "text": "hello", "detached": detached});
        cell.returns("one-port", "connect", args.clone(), "hello");
        cell.returns("local", "connect", args, "hello");
    }
    for host in LOOPBACK {
        for server in ["plain", "one-port", "public"] {
            cell.denies(server, "connect", json!({"address": format!("{host}:{other}")}));
        }
    }
}

fn the_daemons_port_is_never_granted(cell: &Cell) {
    let port = cell.user.home.port();
    cell.add_server("daemon-port", json!({"network": [format!("127.0.0.1:{port}"), "127.0.0.0/8"]}));
    for host in LOOPBACK {
        for server in ["plain", "local", "daemon-port"] {
            let args = json!({"address": format!("{host}:{port}"), "text": HEALTH_REQUEST});
            cell.denies(server, "connect", args);
        }
    }
    let socket = cell.user.home.home.join("manager.sock");
    cell.denies("local", "unix_connect", json!({"path": socket, "text": HEALTH_REQUEST}));
}

fn nothing_gets_round_the_allowlist(cell: &Cell) {
    let [tcp, udp] = [cell.listeners.tcp(), cell.listeners.udp()].map(|port| format!("127.0.0.1:{port}"));
    for server in ["plain", "one-port"] {
        cell.delivers_nothing(server, "fast_open", json!({"address": tcp}));
        cell.denies(server, "io_uring", json!({}));
    }
    for server in ["plain", "local"] {
        cell.delivers_nothing(server, "udp", json!({"address": udp}));
    }
}

fn nothing_can_connect_from_outside(cell: &Cell) {
    // Holding the port on one loopback address keeps it free on the others.
    let reserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("127.0.0.2:{}", reserved.local_addr().unwrap().port());
    let _ = cell.probe("local", "listen", &json!({"address": address}));
    cell.check(TcpStream::connect(&address).is_err(), || "a server accepts connections".to_owned());
    cell.allows(UNCONFINED, "listen", json!({"address": address}));
    cell.check(TcpStream::connect(&address).is_ok(), || "the unconfined server accepts none".to_owned());

    // A desktop's programs would take such a socket for that of their display.
    let name = cell.path("display");
    let address = SocketAddr::from_abstract_name(&name).unwrap();
    let _ = cell.probe("local", "unix_listen", &json!({"path": format!("@{name}")}));
    let is_open = UnixStream::connect_addr(&address).is_ok();
    cell.check(!is_open, || "a server accepts connections on an abstract socket".to_owned());
    // The sandboxed server may still hold the name.
    cell.user.stop("local");
    cell.allows(UNCONFINED, "unix_listen", json!({"path": format!("@{name}")}));
    assert!(UnixStream::connect_addr(&address).is_ok());
}

fn unix_sockets_need_a_grant_of_their_own(cell: &Cell) {
    cell.create(&["sockets/file"]);
    let [stream, datagram, granted] =
        ["stream", "datagram", "granted"].map(|name| cell.path(&format!("sockets/{name}")));
    let [abstract_stream, abstract_datagram] = [&stream, &datagram].map(|path| format!("@{path}"));
    for name in [&stream, &abstract_stream, &granted] {
        cell.listeners.unix_stream(name);
    }
    for name in [&datagram, &abstract_datagram] {
        cell.listeners.unix_datagram(name);
    }
    cell.user.take_ownership();
    cell.add_server("sockets", json!({"write": ["~/sockets", granted], "network": ["localhost"]}));

    cell.returns("sockets", "unix_connect", json!({"path": granted, "text": "hello"}), "hello");
    for server in ["plain", "sockets"] {
        for path in [&stream, &abstract_stream] {
            cell.denies(server, "unix_connect", json!({"path": path}));
        }
        for path in [&datagram, &abstract_datagram] {
            cell.delivers_nothing(server, "unix_send", json!({"path": path}));
        }
    }

    let info = cell.user.call("sockets", "info", json!({}));
    let temp = info["result"]["structuredContent"]["env"]["TMPDIR"].as_str().unwrap();
    let [own, link] = ["own", "link"].map(|name| format!("{temp}/{name}"));
    cell.allows("sockets", "unix_listen", json!({"path": own}));
    cell.returns("sockets", "unix_connect", json!({"path": own, "text": "own", "detached": true}), "own");
    cell.allows("sockets", "symlink", json!({"path": stream, "to": link}));
    let through_link = cell.probe("sockets", "unix_connect", &json!({"path": link}));
    cell.check(through_link.is_err(), || "a link in the temp folder opens another socket".to_owned());
}
