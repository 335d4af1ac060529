//! Just enough blocking HTTP/1.1 to ask the daemon one thing. An HTTP library and its runtime
//! would take longer to start than the whole call does.

use std::io::{self, BufRead, BufReader, Read, Write};

use crate::api;

const MAX_HEAD: u64 = 16 * 1024;

pub struct Response<S> {
    pub daemon_version: Option<String>,
    pub is_retiring: bool,
    /// Of `/mcp`.
    pub session: Option<String>,
    pub has_lost_session: bool,
    pub body: BufReader<Body<S>>,
}

/// `headers` are whole lines.
pub fn write_request(
    mut stream: impl Write,
    method_and_path: &str,
    host: &str,
    headers: &str,
    body: &str,
) -> io::Result<()> {
    let request = format!(
        "{method_and_path} HTTP/1.1\r\nhost: {host}\r\n{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).and_then(|()| stream.flush())
}

pub fn read_response<S: Read>(stream: S) -> io::Result<Response<S>> {
    let mut stream = BufReader::new(stream);
    let mut head = Vec::new();
    let mut limited = stream.by_ref().take(MAX_HEAD);
    while !head.ends_with(b"\r\n\r\n") {
        if limited.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut parsed = httparse::Response::new(&mut headers);
    parsed.parse(&head).map_err(io::Error::other)?;
    let header = |name: &str| {
        let header = parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(header.value).ok()
    };
    let length = header("content-length").and_then(|length| length.parse().ok());
    Ok(Response {
        daemon_version: header(api::VERSION_HEADER).map(str::to_owned),
        is_retiring: header(api::RETIRING_HEADER).is_some(),
        session: header(api::SESSION_HEADER).filter(|id| !id.is_empty()).map(str::to_owned),
        has_lost_session: header(api::SESSION_HEADER) == Some(""),
        body: BufReader::new(Body { stream, left: length.unwrap_or(0), has_more_chunks: length.is_none() }),
    })
}

/// A body that is cut short is an error, never an early end.
pub struct Body<S> {
    stream: BufReader<S>,
    /// Of the body, or of the current chunk.
    left: u64,
    has_more_chunks: bool,
}

impl<S: Read> Body<S> {
    fn next_chunk_size(&mut self) -> io::Result<u64> {
        let mut line = Vec::new();
        // The line break that closes the previous chunk comes first.
        while line.is_empty() || line == b"\r\n" {
            line.clear();
            if self.stream.by_ref().take(MAX_HEAD).read_until(b'\n', &mut line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        match httparse::parse_chunk_size(&line) {
            Ok(httparse::Status::Complete((_, size))) => Ok(size),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

impl<S: Read> Read for Body<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && self.has_more_chunks {
            self.left = self.next_chunk_size()?;
            self.has_more_chunks = self.left > 0;
        }
        if self.left == 0 || buffer.is_empty() {
            return Ok(0);
        }
        match self.stream.by_ref().take(self.left).read(buffer)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            read => {
                self.left -= read as u64;
                Ok(read)
            }
        }
    }
}
