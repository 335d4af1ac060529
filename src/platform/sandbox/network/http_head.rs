//! Reads the head of an HTTP/1 message.

use std::io;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

pub const MAX_HEADERS: usize = 256;
const MAX_SIZE: usize = 64 << 10;

/// Reads up to the blank line and no further, so that what follows stays in the socket for the tunnel.
pub async fn read(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let mut chunk = [0; 1024];
    while !is_complete(&head) {
        if head.len() >= MAX_SIZE {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the HTTP headers exceed 64 KiB"));
        }
        let available = stream.peek(&mut chunk).await?;
        if available == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut taken = 0;
        while taken < available && !is_complete(&head) {
            head.push(chunk[taken]);
            taken += 1;
        }
        stream.read_exact(&mut chunk[..taken]).await?;
    }
    Ok(head)
}

fn is_complete(head: &[u8]) -> bool {
    head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n")
}
