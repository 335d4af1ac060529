//! A response from something other than the daemon, such as the error page of a proxy in front of it.

use std::fmt;
use std::io::Read;

use super::http::Head;
use crate::util::{secrets, text};

/// How much of a body is read. An HTML page may have this much markup before its text.
const MAX_BODY_SIZE: u64 = 8 * 1024;

/// What an error says about such a response. Every field is one short line without control characters.
#[derive(Debug)]
pub struct ForeignReply {
    status: u16,
    /// The `Server` header, in which a proxy names itself.
    server: Option<String>,
    /// The target of a redirect, without its query, which may hold secrets.
    location: Option<String>,
    body: String,
}

impl ForeignReply {
    /// Describes a response. `token` is the bearer token that was sent, which an error page may echo.
    pub fn read(head: &Head, body: impl Read, token: Option<&str>) -> Self {
        let mut bytes = Vec::new();
        // A body that breaks off is described by the part that arrived.
        let _ = body.take(MAX_BODY_SIZE).read_to_end(&mut bytes);
        let location = head.header("location").and_then(|url| url.split(['?', '#']).next());
        Self {
            status: head.status,
            server: head.header("server").map(|name| excerpt(name, token)),
            location: location.map(|url| excerpt(url, token)),
            body: excerpt(&String::from_utf8_lossy(&bytes), token),
        }
    }

    /// Whether this is what a proxy answers when the server behind it is away.
    pub fn is_gateway_error(&self) -> bool {
        matches!(self.status, 502..=504)
    }

    /// Whether the response asks for credentials, which a proxy does before it forwards anything. Status 403 does
    /// not count, because a firewall that filters responses sends it after the daemon has acted.
    pub fn is_auth_challenge(&self) -> bool {
        matches!(self.status, 401 | 407)
    }
}

impl fmt::Display for ForeignReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.server.as_deref().unwrap_or("a proxy or another program");
        write!(f, "{server} answered HTTP {}", self.status)?;
        match &self.location {
            Some(location) => write!(f, " with a redirect to {location}"),
            None if self.body.is_empty() => write!(f, " with no text"),
            None => write!(f, " with `{}`", self.body),
        }
    }
}

/// Returns the start of outside text as one line, without markup, control characters or `token`.
pub fn excerpt(outside: &str, token: Option<&str>) -> String {
    let mut shown = match token {
        Some(token) if !token.is_empty() => outside.replace(token, secrets::MASK),
        _ => outside.to_owned(),
    };
    if shown.trim_start().starts_with('<') {
        shown = without_tags(&shown);
    }
    text::printable_name(&text::one_line(&shown))
}

fn without_tags(html: &str) -> String {
    let texts = html.split('<').filter_map(|piece| piece.split_once('>')).map(|(_tag, text)| text);
    texts.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::http;

    fn describe(response: &str) -> String {
        let response = http::read_response(response.as_bytes()).unwrap();
        ForeignReply::read(&response.head, response.body, Some("hunter2")).to_string()
    }

    #[test]
    fn the_description_says_who_answered_with_what() {
        assert_eq!(
            describe("HTTP/1.1 504 -\r\nServer: nginx\r\n\r\n<html>\r\n<h1>Gateway\nTime-out</h1></html>"),
            "nginx answered HTTP 504 with `Gateway Time-out`"
        );
        assert_eq!(
            describe("HTTP/1.1 200 -\r\n\r\n"),
            "a proxy or another program answered HTTP 200 with no text"
        );
        assert_eq!(
            describe("HTTP/1.1 302 -\r\nserver: sso\r\nlocation: /login?ticket=1\r\n\r\n"),
            "sso answered HTTP 302 with a redirect to /login"
        );
    }

    #[test]
    fn the_description_is_one_short_line_without_escapes_or_the_token() {
        let body = format!("\x1b[2JBearer hunter2\r\n\x07{}", "é".repeat(100_000));
        let description = describe(&format!("HTTP/1.1 502 -\r\n\r\n{body}"));
        assert!(description.contains(&format!("`Bearer {} é", secrets::MASK)), "{description}");
        assert!(description.len() < 300 && !description.contains(char::is_control), "{description}");
    }
}
