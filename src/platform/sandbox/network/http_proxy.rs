//! An HTTP proxy in front of the relay, for clients that cannot use the sandbox's resolver.

use std::time::Duration;

use http::{StatusCode, Uri};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::http_head;
use super::policy::Destination;
use super::relay::{self, ConnectError, Relay};
use crate::platform::sandbox::denial::DenialReason;
use crate::platform::sandbox::host::Host;

const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// The headers that concern only the connection to the proxy, or that the proxy writes anew.
const REPLACED_HEADERS: [&str; 5] =
    ["connection", "host", "keep-alive", "proxy-authorization", "proxy-connection"];

#[derive(Debug, PartialEq)]
struct Request {
    destination: Destination,
    /// The head to send to the destination. `None` means that the client asked for a tunnel.
    forwarded_head: Option<Vec<u8>>,
}

/// Serves one request. Whatever else the client sends goes to the same destination, which has been judged.
pub async fn serve(relay: &Relay, mut client: TcpStream) {
    let request = match timeout(HEAD_TIMEOUT, http_head::read(&mut client)).await {
        Ok(Ok(head)) => parse(&head),
        Ok(Err(_)) | Err(_) => None,
    };
    let Some(Request { destination, forwarded_head }) = request else {
        let why = "The sandbox's proxy takes CONNECT HOST:PORT, and requests for http:// URLs.";
        return refuse(client, StatusCode::BAD_REQUEST, why).await;
    };
    let mut upstream = match relay.connect(&destination).await {
        Ok(upstream) => upstream,
        Err(error) => {
            let (status, why) = explain(&destination, error);
            return refuse(client, status, &why).await;
        }
    };
    let begun = match forwarded_head {
        Some(head) => upstream.write_all(&head).await,
        None => client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await,
    };
    match begun {
        Ok(()) => relay::copy_both_ways(client, upstream).await,
        Err(_) => relay::reset(client),
    }
}

fn parse(head: &[u8]) -> Option<Request> {
    let mut headers = [httparse::EMPTY_HEADER; http_head::MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).ok().filter(httparse::Status::is_complete)?;
    let url: Uri = request.path?.parse().ok()?;
    let host = Host::parse(url.host()?.trim_matches(['[', ']']))?;
    // `Uri` gives no port both where there is none and where it is invalid.
    let has_port = !url.authority()?.as_str().ends_with(url.host()?);
    let (port, forwarded_head) = match (request.method?, url.scheme_str()) {
        ("CONNECT", None) => (url.port_u16()?, None),
        (_, Some("http")) => {
            (if has_port { url.port_u16()? } else { 80 }, Some(forwarded_head(&request, &url)?))
        }
        _ => return None,
    };
    Some(Request { destination: Destination { host, port }, forwarded_head })
}

/// Rewrites a request for the origin server. That server is asked to close the connection after its reply,
/// because the client's next request may be for another host.
fn forwarded_head(request: &httparse::Request<'_, '_>, url: &Uri) -> Option<Vec<u8>> {
    let (method, version) = (request.method?, request.version?);
    let path = url.path();
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let host = url.authority()?.as_str().rsplit('@').next()?;
    let is_upgrade = request.headers.iter().any(|header| header.name.eq_ignore_ascii_case("upgrade"));
    let connection = if is_upgrade { "upgrade, close" } else { "close" };
    let mut head =
        format!("{method} {path}{query} HTTP/1.{version}\r\nHost: {host}\r\nConnection: {connection}\r\n")
            .into_bytes();
    for header in request.headers.iter() {
        if !REPLACED_HEADERS.iter().any(|name| header.name.eq_ignore_ascii_case(name)) {
            head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    head.extend(b"\r\n");
    Some(head)
}

fn explain(destination: &Destination, error: ConnectError) -> (StatusCode, String) {
    let authority = destination.authority();
    let why = match error {
        ConnectError::Denied(DenialReason::NotRelayed(why)) => why,
        ConnectError::Denied(reason) => {
            // Many servers return this page as a result, and then no error explains the denial.
            let grant = destination.denial(reason).grant();
            let remedy =
                grant.map(|grant| format!(" It lacks the network grant {grant}.")).unwrap_or_default();
            return (
                StatusCode::FORBIDDEN,
                format!("The sandbox refused a connection to {authority}.{remedy}"),
            );
        }
        ConnectError::Unreachable(cause) => cause.to_string(),
    };
    (StatusCode::BAD_GATEWAY, format!("The sandbox could not connect to {authority}: {why}."))
}

async fn refuse(mut client: TcpStream, status: StatusCode, why: &str) {
    let length = why.len();
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{why}"
    );
    let send = async {
        client.write_all(reply.as_bytes()).await?;
        client.shutdown().await?;
        // Closing with an unread body would reset the connection before the client has read the reply.
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    };
    let _ = timeout(DRAIN_TIMEOUT, send).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn authority(request_line: &str) -> Option<String> {
        let request = parse(format!("{request_line} HTTP/1.1\r\nHost: other.example\r\n\r\n").as_bytes())?;
        Some(request.destination.authority())
    }

    #[test]
    fn the_destination_is_the_host_in_the_request_line() {
        for (line, expected) in [
            ("CONNECT A.example.:443", "a.example:443"),
            ("CONNECT [::ffff:127.0.0.1]:22", "127.0.0.1:22"),
            ("GET http://a.example", "a.example:80"),
            ("GET http://[::1]/", "[::1]:80"),
            ("GET http://a.example@b.example:81/", "b.example:81"),
        ] {
            assert_eq!(authority(line).as_deref(), Some(expected), "{line}");
        }
    }

    #[test]
    fn a_request_without_a_plain_destination_is_refused() {
        for line in [
            "GET /",
            "GET https://a.example/",
            "GET http://a.example:99999/",
            "CONNECT a.example",
            "CONNECT 2130706433:80",
            "CONNECT evil.example%00.a.example:80",
        ] {
            assert_eq!(authority(line), None, "{line}");
        }
    }

    #[test]
    fn a_forwarded_request_names_its_own_host_and_has_no_proxy_headers() {
        let head = b"POST http://a.example:81?x=1 HTTP/1.1\r\nhost: b.example\r\nProxy-Authorization: x\r\n\
                     Connection: keep-alive\r\nContent-Length: 2\r\n\r\n";
        let forwarded = String::from_utf8(parse(head).unwrap().forwarded_head.unwrap()).unwrap();
        assert_eq!(
            forwarded,
            "POST /?x=1 HTTP/1.1\r\nHost: a.example:81\r\nConnection: close\r\nContent-Length: 2\r\n\r\n"
        );
    }
}
