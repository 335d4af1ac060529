//! A mock HTTP server on loopback, and handlers that make it an MCP server. Each connection carries one
//! request.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::{Value, json};

/// An HTTP request that the mock server received.
#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: String,
    /// The path and query.
    pub target: String,
    /// The headers, with their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
    /// The body as it was sent, which need not be text.
    pub bytes: Vec<u8>,
}

impl HttpRequest {
    /// Returns a header's value, or an empty string if the header is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// Parses the body, giving null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// Names the request by its JSON-RPC method, such as `tools/call`. Any other request is named by its HTTP
    /// method and path, such as `GET /mcp`.
    pub fn label(&self) -> String {
        let path = self.target.split('?').next().unwrap();
        self.json()["method"].as_str().map_or_else(|| format!("{} {path}", self.method), str::to_owned)
    }

    /// Returns a parameter of the query, or of the form in the body if the URL has no query.
    pub fn parameter(&self, name: &str) -> String {
        let encoded = self.target.split_once('?').map_or(self.body.as_str(), |(_, query)| query);
        let mut pairs = url::form_urlencoded::parse(encoded.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
    }

    /// Returns the origin that the client addressed, such as `http://127.0.0.1:4000`.
    pub fn origin(&self) -> String {
        format!("http://{}", self.header("host"))
    }

    /// Builds the JSON-RPC response that answers this request with `result`.
    pub fn result(&self, result: impl std::fmt::Display) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.json()["id"])
    }
}

/// A connection, with or without TLS.
pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// The connection on which a handler writes its response. Dropping this closes the connection.
pub struct Responder(Box<dyn Stream>);

impl Responder {
    /// Writes raw text. A failure is ignored, since the client may have disconnected.
    pub fn write(&mut self, text: &str) {
        self.write_bytes(text.as_bytes());
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) {
        let _ = self.0.write_all(bytes).and_then(|()| self.0.flush());
    }

    /// Writes a complete response. Each line of `headers` must end in `\r\n`.
    pub fn reply(mut self, status: u16, headers: &str, body: impl ToString) {
        let body = body.to_string();
        let standard_headers =
            format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", body.len());
        self.write(&format!("HTTP/1.1 {status} -\r\n{headers}{standard_headers}\r\n\r\n{body}"));
    }

    /// Begins an SSE response with the text `first`, and keeps the connection open for more.
    pub fn events(mut self, first: &str) -> Self {
        self.write(&format!(
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n{first}"
        ));
        self
    }

    /// Blocks until the client disconnects.
    pub fn wait_for_hang_up(mut self) {
        let _ = self.0.read(&mut [0]);
    }
}

/// A mock HTTP server that records each request. Dropping this stops it from accepting connections.
pub struct MockHttpServer {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<HttpRequest>>>,
    is_stopped: Arc<AtomicBool>,
}

impl MockHttpServer {
    /// Starts a server on a free port. `handle` runs on a new thread for each request.
    pub fn start(handle: impl Fn(&HttpRequest, Responder) + Send + Sync + 'static) -> Self {
        Self::wrapped(|stream| Box::new(stream), handle)
    }

    /// Starts a server like [`Self::start`], passing each connection through `wrap`, for example to add TLS.
    pub fn wrapped(
        wrap: impl Fn(TcpStream) -> Box<dyn Stream> + Send + 'static,
        handle: impl Fn(&HttpRequest, Responder) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web = Self {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
            is_stopped: Arc::default(),
        };
        let requests = web.requests.clone();
        let is_stopped = web.is_stopped.clone();
        let handle = Arc::new(handle);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !is_stopped.load(Ordering::SeqCst)) {
                let mut stream = wrap(stream);
                let requests = requests.clone();
                let handle = handle.clone();
                std::thread::spawn(move || {
                    if let Some(request) = read_request(&mut stream) {
                        requests.lock().unwrap().push(request.clone());
                        handle(&request, Responder(stream));
                    }
                });
            }
        });
        web
    }

    /// Returns the URL of the server's MCP endpoint.
    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    /// Returns the requests received so far whose [`HttpRequest::label`] starts with `prefix`.
    pub fn requests(&self, prefix: &str) -> Vec<HttpRequest> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.label().starts_with(prefix))
            .cloned()
            .collect()
    }
}

impl Drop for MockHttpServer {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // A connection wakes the accepting thread, which then sees the flag.
        let _ = TcpStream::connect(self.address);
    }
}

/// Reads one request, or returns `None` if the connection ends first.
pub fn read_request(stream: &mut impl Read) -> Option<HttpRequest> {
    let mut stream = BufReader::new(stream);
    let head: Vec<_> =
        (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut request_line = head.first()?.split(' ').map(str::to_owned);
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let mut bytes = Vec::new();
    stream.take(length).read_to_end(&mut bytes).ok()?;
    let body = String::from_utf8_lossy(&bytes).into_owned();
    Some(HttpRequest { method: request_line.next()?, target: request_line.next()?, headers, body, bytes })
}

/// Builds a response whose structured result is the call's arguments, byte for byte.
pub fn echo(request: &HttpRequest) -> String {
    let message: HashMap<&str, &serde_json::value::RawValue> = serde_json::from_str(&request.body).unwrap();
    let params: HashMap<&str, &serde_json::value::RawValue> =
        serde_json::from_str(message["params"].get()).unwrap();
    request.result(format_args!(r#"{{"content":[],"structuredContent":{}}}"#, params["arguments"]))
}

/// Builds the response of a well-behaved server that has the tools `echo` and `odd`. Returns `None` for a
/// notification or an unknown method.
pub fn standard_response(request: &HttpRequest, version: &str) -> Option<String> {
    let capabilities = json!({"tools": {}});
    let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
    match request.label().as_str() {
        "initialize" => {
            Some(request.result(json!({"protocolVersion": version, "capabilities": capabilities})))
        }
        "server/discover" => {
            Some(request.result(json!({"supportedVersions": [version], "capabilities": capabilities})))
        }
        "tools/list" => Some(request.result(json!({"tools": [tool("echo"), tool("odd")]}))),
        "tools/call" => Some(echo(request)),
        _ => None,
    }
}

/// Serves MCP over Streamable HTTP in protocol version 2026-07-28, which has no sessions.
pub fn modern(request: &HttpRequest, responder: Responder) {
    match standard_response(request, "2026-07-28").filter(|_| request.header("mcp-method") == request.label())
    {
        Some(reply) => responder.reply(200, "", reply),
        None => responder.reply(400, "", ""),
    }
}

/// Serves MCP over Streamable HTTP in protocol version 2025-11-25, and requires the session id.
pub fn with_session(request: &HttpRequest, responder: Responder) {
    match (request.label().as_str(), standard_response(request, "2025-11-25")) {
        ("initialize", Some(reply)) => responder.reply(200, "mcp-session-id: one\r\n", reply),
        _ if request.header("mcp-session-id") != "one" => responder.reply(400, "", "No session"),
        (_, Some(reply)) => drop(responder.events(&format!("data: {reply}\n\n"))),
        _ => responder.reply(if request.method == "GET" { 405 } else { 202 }, "", ""),
    }
}

/// Returns a handler for the HTTP+SSE transport of protocol version 2024-11-05. The handler tells the client
/// to post its messages to `endpoint`.
pub fn legacy(endpoint: String) -> impl Fn(&HttpRequest, Responder) + Send + Sync {
    let stream = Mutex::new(None::<Responder>);
    move |request, responder| {
        let mut stream = stream.lock().unwrap();
        match (request.method.as_str(), request.target.as_str()) {
            ("GET", "/mcp") => {
                *stream = Some(responder.events(&format!("event: endpoint\ndata: {endpoint}\n\n")))
            }
            (_, "/mcp") => responder.reply(405, "", ""),
            _ => {
                responder.reply(202, "", "");
                if let Some(reply) = standard_response(request, "2024-11-05") {
                    stream.as_mut().unwrap().write(&format!("event: message\ndata: {reply}\n\n"));
                }
            }
        }
    }
}
