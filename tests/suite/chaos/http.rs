//! A small HTTP client that keeps its connection. Unlike `ureq`, it reaches the Unix socket and can hang up.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::daemon::Daemon;
use crate::support::{DEADLINE, Value};

/// A connection is dropped long before the daemon would close it, so that no request races with that close.
const MAX_IDLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Transport {
    Tcp,
    Socket,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Connection<'a> {
    daemon: &'a Daemon,
    transport: Transport,
    stream: Option<BufReader<Box<dyn Stream>>>,
    /// The generation of the daemon that the latest request went to.
    pub generation: usize,
    last_used: Instant,
}

#[derive(Debug, Default)]
pub struct Response {
    pub status: u16,
    pub session: Option<String>,
    pub body: String,
}

impl<'a> Connection<'a> {
    pub fn new(daemon: &'a Daemon, transport: Transport) -> Self {
        Self { daemon, transport, stream: None, generation: 0, last_used: Instant::now() }
    }

    /// Whether the test has ended the daemon that the latest request went to.
    pub fn was_daemon_ended(&self) -> bool {
        self.generation != self.daemon.generation()
    }

    /// Returns `None` if the response was lost because the test ended the daemon, and panics on any other loss.
    /// `target` is the method and the path, and `headers` is whole lines.
    pub fn request(&mut self, target: &str, headers: &str, body: &str) -> Option<Response> {
        let response = self.send(target, headers, body).and_then(read_response);
        self.last_used = Instant::now();
        if self.was_daemon_ended() {
            self.stream = None;
        }
        match response {
            Ok(response) => Some(response),
            Err(cause) if self.was_daemon_ended() && cause.kind() != io::ErrorKind::WouldBlock => None,
            Err(cause) => panic!("no response ({cause}) to {target} {body:.300}"),
        }
    }

    /// Posts an action, and returns its reply. See [`Self::request`] for `None`.
    pub fn act(&mut self, action: &Value) -> Option<Value> {
        Some(serde_json::from_str(&self.request("POST /", "", &action.to_string())?.body).unwrap())
    }

    /// Sends a request, and closes the connection after `delay` without reading.
    pub fn hang_up_on(&mut self, target: &str, headers: &str, body: &str, delay: Duration) {
        if self.send(target, headers, body).is_ok() {
            std::thread::sleep(delay);
        }
        self.stream = None;
    }

    fn send(&mut self, target: &str, headers: &str, body: &str) -> io::Result<&mut impl BufRead> {
        if self.stream.is_none() || self.last_used.elapsed() > MAX_IDLE {
            self.stream = Some(BufReader::new(self.connect()?));
        }
        let stream = self.stream.as_mut().unwrap();
        let size = body.len();
        let request =
            format!("{target} HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {size}\r\n\r\n{body}");
        stream.get_mut().write_all(request.as_bytes())?;
        Ok(stream)
    }

    fn connect(&mut self) -> io::Result<Box<dyn Stream>> {
        let address = self.daemon.address();
        self.generation = self.daemon.generation();
        match self.transport {
            Transport::Tcp => {
                let stream = TcpStream::connect(("127.0.0.1", address.port))?;
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(DEADLINE))?;
                Ok(Box::new(stream))
            }
            Transport::Socket => {
                let stream = UnixStream::connect(self.daemon.socket())?;
                stream.set_read_timeout(Some(DEADLINE))?;
                Ok(Box::new(stream))
            }
        }
    }
}

fn read_response(stream: &mut impl BufRead) -> io::Result<Response> {
    let mut line = String::new();
    let status = read_line(stream, &mut line)?.split(' ').nth(1).unwrap().parse().unwrap();
    let (mut size, mut session) = (None, None);
    while let Some((name, value)) = read_line(stream, &mut line)?.split_once(": ") {
        match name {
            "content-length" => size = Some(value.parse().unwrap()),
            "mcp-session-id" => session = Some(value.to_owned()),
            _ => {}
        }
    }
    let body = match size {
        Some(size) => read_bytes(stream, size)?,
        None => read_chunks(stream)?,
    };
    Ok(Response { status, session, body: String::from_utf8(body).unwrap() })
}

fn read_chunks(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut line, mut body) = (String::new(), Vec::new());
    // Heartbeats keep a read from timing out, so a stream needs a deadline of its own.
    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        let size = usize::from_str_radix(read_line(stream, &mut line)?, 16).unwrap();
        body.extend(read_bytes(stream, size)?);
        read_line(stream, &mut line)?;
        if size == 0 {
            return Ok(body);
        }
    }
    Err(io::ErrorKind::WouldBlock.into())
}

fn read_line<'a>(stream: &mut impl BufRead, line: &'a mut String) -> io::Result<&'a str> {
    line.clear();
    stream.read_line(line)?;
    line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof.into())
}

fn read_bytes(stream: &mut impl Read, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}
