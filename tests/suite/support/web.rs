//! A web server on loopback that does whatever a test tells it, one request to a connection.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::{Value, json};

#[derive(Clone, Debug)]
pub struct Hit {
    pub method: String,
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Hit {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// The JSON-RPC method, or else the HTTP method and the path.
    pub fn what(&self) -> String {
        let path = self.target.split('?').next().unwrap();
        self.json()["method"].as_str().map_or_else(|| format!("{} {path}", self.method), str::to_owned)
    }

    /// From the query, or from a form.
    pub fn parameter(&self, name: &str) -> String {
        let encoded = self.target.split_once('?').map_or(self.body.as_str(), |(_, query)| query);
        let mut pairs = url::form_urlencoded::parse(encoded.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.header("host"))
    }

    pub fn result(&self, result: impl std::fmt::Display) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.json()["id"])
    }
}

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Out(Box<dyn Stream>);

impl Out {
    pub fn write(&mut self, text: &str) {
        let _ = self.0.write_all(text.as_bytes()).and_then(|()| self.0.flush());
    }

    /// `headers` are whole lines.
    pub fn reply(mut self, status: u16, headers: &str, body: impl ToString) {
        let body = body.to_string();
        let own =
            format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", body.len());
        self.write(&format!("HTTP/1.1 {status} -\r\n{headers}{own}\r\n\r\n{body}"));
    }

    pub fn events(mut self, first: &str) -> Self {
        self.write(&format!(
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n{first}"
        ));
        self
    }

    pub fn wait_for_hang_up(mut self) {
        let _ = self.0.read(&mut [0]);
    }
}

pub struct Web {
    pub address: SocketAddr,
    hits: Arc<Mutex<Vec<Hit>>>,
    is_over: Arc<AtomicBool>,
}

impl Web {
    pub fn start(handle: impl Fn(&Hit, Out) + Send + Sync + 'static) -> Self {
        Self::wrapped(|stream| Box::new(stream), handle)
    }

    pub fn wrapped(
        wrap: impl Fn(TcpStream) -> Box<dyn Stream> + Send + 'static,
        handle: impl Fn(&Hit, Out) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web =
            Self { address: listener.local_addr().unwrap(), hits: Arc::default(), is_over: Arc::default() };
        let (hits, is_over, handle) = (web.hits.clone(), web.is_over.clone(), Arc::new(handle));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !is_over.load(Ordering::SeqCst)) {
                let (mut stream, hits, handle) = (wrap(stream), hits.clone(), handle.clone());
                std::thread::spawn(move || {
                    if let Some(hit) = read(&mut stream) {
                        hits.lock().unwrap().push(hit.clone());
                        handle(&hit, Out(stream));
                    }
                });
            }
        });
        web
    }

    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    /// Those whose [`Hit::what`] starts with `prefix`.
    pub fn hits(&self, prefix: &str) -> Vec<Hit> {
        self.hits.lock().unwrap().iter().filter(|hit| hit.what().starts_with(prefix)).cloned().collect()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn read(stream: &mut impl Read) -> Option<Hit> {
    let mut stream = BufReader::new(stream);
    let head: Vec<_> =
        (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut start = head.first()?.split(' ').map(str::to_owned);
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let body = std::io::read_to_string(stream.take(length)).ok()?;
    Some(Hit { method: start.next()?, target: start.next()?, headers, body })
}

/// A call's arguments as its result, byte for byte.
pub fn echo(hit: &Hit) -> String {
    let message: HashMap<&str, &serde_json::value::RawValue> = serde_json::from_str(&hit.body).unwrap();
    let params: HashMap<&str, &serde_json::value::RawValue> =
        serde_json::from_str(message["params"].get()).unwrap();
    hit.result(format_args!(r#"{{"content":[],"structuredContent":{}}}"#, params["arguments"]))
}

/// What a well-behaved server with the tools `echo` and `odd` replies, if anything.
pub fn usual_reply(hit: &Hit, version: &str) -> Option<String> {
    let capabilities = json!({"tools": {}});
    let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
    match hit.what().as_str() {
        "initialize" => Some(hit.result(json!({"protocolVersion": version, "capabilities": capabilities}))),
        "server/discover" => {
            Some(hit.result(json!({"supportedVersions": [version], "capabilities": capabilities})))
        }
        "tools/list" => Some(hit.result(json!({"tools": [tool("echo"), tool("odd")]}))),
        "tools/call" => Some(echo(hit)),
        _ => None,
    }
}

/// Streamable HTTP as of 2026-07-28.
pub fn modern(hit: &Hit, out: Out) {
    match usual_reply(hit, "2026-07-28").filter(|_| hit.header("mcp-method") == hit.what()) {
        Some(reply) => out.reply(200, "", reply),
        None => out.reply(400, "", ""),
    }
}

/// Streamable HTTP as of 2025-11-25.
pub fn with_session(hit: &Hit, out: Out) {
    match (hit.what().as_str(), usual_reply(hit, "2025-11-25")) {
        ("initialize", Some(reply)) => out.reply(200, "mcp-session-id: one\r\n", reply),
        _ if hit.header("mcp-session-id") != "one" => out.reply(400, "", "No session"),
        (_, Some(reply)) => drop(out.events(&format!("data: {reply}\n\n"))),
        _ => out.reply(if hit.method == "GET" { 405 } else { 202 }, "", ""),
    }
}

/// HTTP+SSE as of 2024-11-05.
pub fn legacy(endpoint: String) -> impl Fn(&Hit, Out) + Send + Sync {
    let stream = Mutex::new(None::<Out>);
    move |hit, out| {
        let mut stream = stream.lock().unwrap();
        match (hit.method.as_str(), hit.target.as_str()) {
            ("GET", "/mcp") => *stream = Some(out.events(&format!("event: endpoint\ndata: {endpoint}\n\n"))),
            (_, "/mcp") => out.reply(405, "", ""),
            _ => {
                out.reply(202, "", "");
                if let Some(reply) = usual_reply(hit, "2024-11-05") {
                    stream.as_mut().unwrap().write(&format!("event: message\ndata: {reply}\n\n"));
                }
            }
        }
    }
}
