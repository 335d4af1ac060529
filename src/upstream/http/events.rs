//! Server-sent events. Written here because a message must be bounded in size, and must get through
//! with bad UTF-8 in it, so that its call fails or is repaired at once.

use std::collections::VecDeque;
use std::time::Duration;

use reqwest::Response;

use super::HttpError;

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Message(Vec<u8>),
    /// Where a server of the legacy transport takes its messages.
    Endpoint(String),
    /// Past the limit. Nothing after it can be read.
    Overlong,
}

/// What a stream leaves for the one that resumes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bookmark {
    pub last_id: Option<String>,
    pub retry: Option<Duration>,
}

pub struct Events {
    response: Response,
    pub parser: Parser,
}

impl Events {
    pub fn new(response: Response, limit: usize, bookmark: Bookmark) -> Self {
        Self { response, parser: Parser { limit, bookmark, ..Parser::default() } }
    }

    pub async fn next(&mut self) -> Result<Option<Event>, HttpError> {
        while self.parser.ready.is_empty() {
            let Some(chunk) = self.response.chunk().await.map_err(HttpError::of)? else { return Ok(None) };
            self.parser.push(&chunk);
            // A flood must not hold the thread.
            tokio::task::consume_budget().await;
        }
        Ok(self.parser.ready.pop_front())
    }
}

#[derive(Default)]
pub struct Parser {
    pub bookmark: Bookmark,
    limit: usize,
    line: Vec<u8>,
    follows_cr: bool,
    kind: Vec<u8>,
    data: Vec<u8>,
    /// It counts only once its event is whole.
    id: Option<String>,
    ready: VecDeque<Event>,
}

impl Parser {
    fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.follows_cr) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            self.line.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            if self.line.len() + self.data.len() > self.limit.saturating_add(b"data: ".len()) {
                return self.ready.push_back(Event::Overlong);
            }
            let Some(end) = end else { return };
            (self.follows_cr, bytes) = (bytes[end] == b'\r', &bytes[end + 1..]);
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        let mut line = std::mem::take(&mut self.line);
        if line.is_empty() {
            return self.end_event();
        }
        let colon = memchr::memchr(b':', &line).unwrap_or(line.len());
        let start = (colon + 1 + usize::from(line.get(colon + 1) == Some(&b' '))).min(line.len());
        let text = || String::from_utf8_lossy(&line[start..]).into_owned();
        match line[..colon].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line[..colon]) {
            b"data" if self.data.is_empty() => {
                line.drain(..start);
                self.data = line;
            }
            b"data" => self.data.extend(b"\n".iter().chain(&line[start..])),
            b"event" => self.kind = line[start..].to_vec(),
            b"id" => self.id = Some(text()),
            b"retry" => {
                self.bookmark.retry = text().parse().ok().map(Duration::from_millis).or(self.bookmark.retry)
            }
            _ => {}
        }
    }

    fn end_event(&mut self) {
        let (kind, data) = (std::mem::take(&mut self.kind), std::mem::take(&mut self.data));
        if let Some(id) = self.id.take() {
            self.bookmark.last_id = Some(id).filter(|id| !id.is_empty());
        }
        self.ready.extend(match kind.as_slice() {
            _ if data.is_empty() => None,
            b"" | b"message" => Some(Event::Message(data)),
            b"endpoint" => Some(Event::Endpoint(String::from_utf8_lossy(&data).into_owned())),
            _ => None,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_do_not_depend_on_line_ends_or_on_how_the_stream_is_cut() {
        let stream = "\u{feff}event: endpoint\ndata: /post\n\n: hello\nid: 1\nretry: 70\ndata:\n\n\
                      event: ping\ndata: x\n\nid:2\ndata:{\ndata: }\n\nid: 3\ndata: cut short";
        for line_end in ["\n", "\r\n", "\r"] {
            for size in 1..40 {
                let mut parser = Parser { limit: 100, ..Parser::default() };
                stream.replace('\n', line_end).as_bytes().chunks(size).for_each(|chunk| parser.push(chunk));
                assert_eq!(parser.ready, [Event::Endpoint("/post".into()), Event::Message(b"{\n}".to_vec())]);
                let bookmark = Bookmark { last_id: Some("2".into()), retry: Some(Duration::from_millis(70)) };
                assert_eq!(parser.bookmark, bookmark);
            }
        }
    }
}
