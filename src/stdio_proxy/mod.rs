//! `mcp-on-demand mcp`: forwards the messages of a stdio host to the daemon's `/mcp` endpoint. An ordinary
//! request goes over the lasting channel if there is one. Any other gets a thread and an HTTP connection of its own.

mod cancel;
mod channel;
mod incoming;
mod output;
mod proxy;
mod request;
mod session;
mod transport;

use std::io::{self, Read};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::api;
use crate::client::Client;
use crate::process::lines::{LineSplitter, Segment};
use crate::protocol::{INVALID_REQUEST, RpcError, message};
use proxy::StdioProxy;
pub use transport::Endpoint;
use transport::Transport;

/// Serves the gateway, or one server as itself. `write` sends one message to the host. Returns at the end of stdin,
/// once the requests in flight are answered or `drain_timeout` has passed.
pub fn run(client: Client, endpoint: &Endpoint, write: fn(&str)) {
    let max_size = client.settings.max_request_size;
    let drain_timeout = client.settings.drain_timeout.0;
    let proxy = StdioProxy::new(Transport::new(client, endpoint), endpoint.server.is_some(), write);
    let (in_flight, all_answered) = mpsc::channel();
    let mut overlong_head = String::new();
    read_stdin(max_size.bytes(), |segment| match segment {
        Segment::Line(line) if line.trim_ascii().is_empty() => {}
        Segment::Line(line) => proxy.receive(line, &in_flight),
        Segment::Overlong { head } => overlong_head = String::from_utf8_lossy(&head).into_owned(),
        Segment::OverlongEnd { tail } => {
            let id = message::id_at_either_end(&overlong_head, &String::from_utf8_lossy(&tail));
            let error = RpcError::new(INVALID_REQUEST, api::request_too_large(max_size).message);
            proxy.respond_with_error(id.as_ref(), error);
        }
    });
    drop(in_flight);
    let drain_began = Instant::now();
    let _ = all_answered.recv_timeout(drain_timeout);
    proxy.output.flush(drain_timeout.saturating_sub(drain_began.elapsed()));
    proxy.end_session();
}

/// Splits stdin into lines until it ends. A host may have left the pipe non-blocking.
fn read_stdin(max_line_size: usize, mut on_segment: impl FnMut(Segment)) {
    let mut splitter = LineSplitter::new(max_line_size);
    let mut chunk = vec![0; 64 * 1024];
    loop {
        match io::stdin().read(&mut chunk) {
            Ok(size @ 1..) => splitter.push(&chunk[..size]).into_iter().for_each(&mut on_segment),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {
                thread::sleep(Duration::from_millis(5));
            }
            _ => break,
        }
    }
    if let Some(segment) = splitter.finish() {
        on_segment(segment);
    }
}
