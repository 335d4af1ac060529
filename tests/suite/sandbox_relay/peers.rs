//! Servers and upstream proxies on loopback. A proxy connects nowhere: it tells the client what it was asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

/// The password of the user `me`, as a URL has it.
pub const PASSWORD_IN_URL: &str = "p%40ssword";
const PASSWORD: &[u8] = b"p@ssword";
const BASIC_CREDENTIALS: &str = "Basic bWU6cEBzc3dvcmQ=";

/// Serves one connection at a time on a free port of 127.0.0.1, and returns the port.
pub fn listen(serve: fn(TcpStream) -> io::Result<()>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // The test sees a failure from the client's side.
            let _ = serve(stream);
        }
    });
    port
}

/// Replies only once the client has closed its direction, and then with all that it sent.
pub fn echo_after_end(mut stream: TcpStream) -> io::Result<()> {
    let received = io::read_to_string(&stream)?;
    stream.write_all(received.as_bytes())
}

pub fn reset_during_reply(mut stream: TcpStream) -> io::Result<()> {
    io::read_to_string(&stream)?;
    stream.write_all(b"the first half")?;
    Ok(rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?)
}

/// The greeting is in the same packet as the proxy's reply, as that of a database may be.
pub fn http_proxy(mut stream: TcpStream) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines();
    let head: Vec<_> = lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    if !head.contains(&format!("Proxy-Authorization: {BASIC_CREDENTIALS}")) {
        return stream.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    }
    stream.write_all(format!("HTTP/1.1 200 OK\r\nVia: test\r\n\r\n{}; ", head[0]).as_bytes())?;
    echo_after_end(stream)
}

pub fn socks_proxy(mut stream: TcpStream) -> io::Result<()> {
    read_bytes::<1>(&stream)?;
    assert!(read_with_length(&stream)?.contains(&2), "the client offers a password");
    stream.write_all(&[5, 2])?;
    read_bytes::<1>(&stream)?;
    if read_with_length(&stream)? != b"me" || read_with_length(&stream)? != PASSWORD {
        return stream.write_all(&[1, 1]);
    }
    stream.write_all(&[1, 0])?;
    let host = match read_bytes(&stream)? {
        [5, 1, 0, 1] => Ipv4Addr::from(read_bytes::<4>(&stream)?).to_string(),
        [5, 1, 0, 3] => String::from_utf8(read_with_length(&stream)?).unwrap(),
        other => panic!("{other:?} is no request for a tunnel"),
    };
    let port = u16::from_be_bytes(read_bytes(&stream)?);
    let reply = [5, 0, 0, 1, 127, 0, 0, 1, 0, 9];
    stream.write_all(&[&reply, format!("SOCKS {host}:{port}; ").as_bytes()].concat())?;
    echo_after_end(stream)
}

fn read_bytes<const N: usize>(mut stream: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn read_with_length(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let [length] = read_bytes(stream)?;
    let mut bytes = vec![0; length.into()];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}
