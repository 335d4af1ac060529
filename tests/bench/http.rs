//! A minimal keep-alive HTTP client. The client shares the cores with the daemon, so it must use little CPU.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::child::{self, Call};

pub struct Client {
    stream: TcpStream,
    server: &'static str,
    buffer: Vec<u8>,
}

fn request(server: &str, call: Call) -> String {
    let (tool, args) = (call.tool(), call.arguments());
    request_with_body(&format!(
        r#"{{"action":"call","mcpName":"{server}","toolName":"{tool}","args":{args}}}"#
    ))
}

fn request_with_body(body: &str) -> String {
    format!("POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// Returns the byte range of the response's body, or `None` if the headers are not complete yet.
fn body_span(received: &[u8]) -> Option<std::ops::Range<usize>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = response.parse(received).unwrap() else { return None };
    let length = response.headers.iter().find(|header| header.name == "content-length").unwrap();
    Some(start..start + str::from_utf8(length.value).unwrap().parse::<usize>().unwrap())
}

impl Client {
    pub fn connect(port: u16, server: &'static str) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, server, buffer: vec![0; 4096] }
    }

    pub fn call(&mut self, call: Call) -> &[u8] {
        self.exchange(&request(self.server, call))
    }

    /// Sends any action whose reply is not streamed.
    pub fn post(&mut self, body: &str) -> &[u8] {
        self.exchange(&request_with_body(body))
    }

    fn exchange(&mut self, request: &str) -> &[u8] {
        self.stream.write_all(request.as_bytes()).unwrap();
        let mut received = 0;
        let span = loop {
            let size = self.stream.read(&mut self.buffer[received..]).unwrap();
            assert!(size > 0, "the connection closed");
            received += size;
            if let Some(span) = body_span(&self.buffer[..received]) {
                break span;
            }
        };
        self.buffer.resize(self.buffer.len().max(span.end), 0);
        self.stream.read_exact(&mut self.buffer[received..span.end]).unwrap();
        &self.buffer[span]
    }
}

/// Measures the throughput of `clients` concurrent connections, each of which sends one call at a time.
pub fn calls_per_second(port: u16, clients: usize, period: Duration, call: impl Fn(usize) -> Call) -> f64 {
    let start = Instant::now();
    let client = async |first: usize| {
        let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut received = Vec::with_capacity(4096);
        let mut count = 0;
        while start.elapsed() < period {
            let call = call(first + count * clients);
            stream.write_all(request("s", call).as_bytes()).await.unwrap();
            received.clear();
            let span = loop {
                assert!(stream.read_buf(&mut received).await.unwrap() > 0, "the connection closed");
                if let Some(span) = body_span(&received).filter(|span| span.end <= received.len()) {
                    break span;
                }
            };
            child::assert_result(&received[span], &call.result());
            count += 1;
        }
        count
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let all: futures_util::stream::FuturesUnordered<_> = (0..clients).map(client).collect();
    let counts: Vec<usize> = runtime.block_on(futures_util::StreamExt::collect(all));
    counts.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64()
}
