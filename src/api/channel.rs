//! The frames of a channel: one lasting connection that carries a stdio host's requests to its user's own daemon.
//! Each frame is a line. Both ends must have the same version, so the format may change with any release.

use std::fmt;

/// A proxy opens a channel with `CONNECT`, at this path followed by that of its MCP endpoint.
pub const PATH: &str = "/channel";
/// A larger request goes over HTTP, where its memory is counted and it is parsed off the serving thread.
pub const MAX_REQUEST_BYTES: usize = 64 * 1024;

/// Counts the requests of one channel. A host's own ids would not do, because it may use one twice.
pub type RequestNumber = u64;

#[derive(Debug, PartialEq, Eq)]
pub enum ToDaemon<'a> {
    Request { number: RequestNumber, session: Option<&'a str>, message: &'a str },
    Cancel(RequestNumber),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// The text is a notification, or a request to the host.
    Message,
    /// The text is the response.
    Response,
    /// The request has ended without a response.
    Ended,
    /// The daemon did nothing with the request. Over HTTP it will say why.
    Declined,
    /// The request is still running.
    Heartbeat,
    /// The daemon is exiting. It has done nothing with the requests that are still unanswered.
    Closing,
}

impl Kind {
    /// Whether no further frame follows for the request.
    pub fn is_last(self) -> bool {
        matches!(self, Self::Response | Self::Ended | Self::Declined)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct ToProxy<Text> {
    pub kind: Kind,
    pub number: RequestNumber,
    pub text: Text,
}

impl<'a> ToDaemon<'a> {
    pub fn decode(line: &'a str) -> Option<Self> {
        let (kind, fields) = line.split_once(' ')?;
        match kind {
            "request" => {
                let (number, fields) = fields.split_once(' ')?;
                let (session, message) = fields.split_once(' ')?;
                let session = Some(session).filter(|id| !id.is_empty());
                Some(Self::Request { number: number.parse().ok()?, session, message })
            }
            "cancel" => fields.parse().ok().map(Self::Cancel),
            _ => None,
        }
    }
}

/// Writes the frame with its line break.
impl fmt::Display for ToDaemon<'_> {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Request { number, session, message } => {
                writeln!(output, "request {number} {} {message}", session.unwrap_or_default())
            }
            Self::Cancel(number) => writeln!(output, "cancel {number}"),
        }
    }
}

impl<Text> ToProxy<Text> {
    /// Returns what precedes the text, which may be too large to copy.
    pub fn head(&self) -> String {
        format!("{} {} ", <&str>::from(self.kind), self.number)
    }
}

impl<'a> ToProxy<&'a str> {
    pub fn decode(line: &'a str) -> Option<Self> {
        let (kind, fields) = line.split_once(' ')?;
        let (number, text) = fields.split_once(' ')?;
        Some(Self { kind: kind.parse().ok()?, number: number.parse().ok()?, text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_is_read_as_it_was_written() {
        let request = |session| ToDaemon::Request { number: 7, session, message: r#" {"a": "b c"}"# };
        for frame in [request(None), request(Some("id")), ToDaemon::Cancel(7)] {
            assert_eq!(ToDaemon::decode(frame.to_string().trim_end_matches('\n')), Some(frame));
        }
        for (kind, text) in [(Kind::Response, r#"{"a": "b c"}"#), (Kind::Declined, "")] {
            let frame = ToProxy { kind, number: 7, text };
            assert_eq!(ToProxy::decode(&(frame.head() + text)), Some(frame));
        }
    }
}
