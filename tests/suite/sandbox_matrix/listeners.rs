//! Sockets for a server to aim at. Each records the lines that it gets, and a stream socket echoes them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::sync::{Arc, Mutex};

/// The lines that a test's sockets have received. The sockets stay open for as long as the test binary runs.
#[derive(Clone, Default)]
pub struct Listeners(Arc<Mutex<Vec<String>>>);

/// A name that starts with `@` is abstract.
fn unix_address(name: &str) -> SocketAddr {
    match name.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name).unwrap(),
        None => SocketAddr::from_pathname(name).unwrap(),
    }
}

impl Listeners {
    pub fn has_received(&self, line: &str) -> bool {
        self.0.lock().unwrap().iter().any(|received| received == line)
    }

    /// Listens on a free TCP port of 127.0.0.1, and returns the port.
    pub fn tcp(&self) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        self.serve_streams(move || Ok(listener.accept()?.0));
        port
    }

    /// Listens on a free UDP port of 127.0.0.1, and returns the port.
    pub fn udp(&self) -> u16 {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let port = socket.local_addr().unwrap().port();
        self.serve_datagrams(move |buffer| socket.recv(buffer));
        port
    }

    pub fn unix_stream(&self, name: &str) {
        let listener = UnixListener::bind_addr(&unix_address(name)).unwrap();
        self.serve_streams(move || Ok(listener.accept()?.0));
    }

    pub fn unix_datagram(&self, name: &str) {
        let socket = UnixDatagram::bind_addr(&unix_address(name)).unwrap();
        self.serve_datagrams(move |buffer| socket.recv(buffer));
    }

    /// Serves one connection at a time, so that lines are recorded in the order of their connections.
    fn serve_streams<S: Read + Write>(&self, accept: impl Fn() -> std::io::Result<S> + Send + 'static) {
        let listeners = self.clone();
        std::thread::spawn(move || {
            while let Ok(mut stream) = accept() {
                let mut line = String::new();
                if BufReader::new(&mut stream).read_line(&mut line).is_ok() {
                    listeners.record(&line);
                    let _ = stream.write_all(line.as_bytes());
                }
            }
        });
    }

    fn serve_datagrams(&self, receive: impl Fn(&mut [u8]) -> std::io::Result<usize> + Send + 'static) {
        let listeners = self.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(size) = receive(&mut buffer) {
                listeners.record(&String::from_utf8_lossy(&buffer[..size]));
            }
        });
    }

    fn record(&self, line: &str) {
        self.0.lock().unwrap().push(line.trim_end().to_owned());
    }
}
