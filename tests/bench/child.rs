//! The fast server that everyone calls, and the way to call it with nothing in between.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, IoSlice, Write};
use std::os::fd::AsFd;
use std::process::{ChildStdin, ChildStdout, Stdio};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::system::{self, Guard};

pub const ROLE: &str = "__child";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Call {
    Echo(usize),
    /// Of so many megabytes.
    Text(usize),
    Structured(usize),
}

impl Call {
    pub fn tool(self) -> &'static str {
        match self {
            Self::Echo(_) => "echo",
            Self::Text(_) => "text",
            Self::Structured(_) => "structured",
        }
    }

    pub fn arguments(self) -> String {
        let (Self::Echo(n) | Self::Text(n) | Self::Structured(n)) = self;
        format!(r#"{{"n":{n}}}"#)
    }

    pub fn request(self) -> String {
        let params = format!(r#"{{"name":"{}","arguments":{}}}"#, self.tool(), self.arguments());
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
    }

    pub fn result(self) -> String {
        let fill = |megabytes: usize, item: fn(usize) -> String| {
            let mut all = String::new();
            (0..).map(item).find(|item| {
                all += item;
                all.len() >= megabytes * 1_000_000
            });
            all
        };
        let as_text = |text: String| format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#);
        match self {
            Self::Echo(n) => as_text(format!("echo-{n}")),
            Self::Text(size) => as_text(fill(size, |n| {
                format!(
                    r#"2026-01-01T00:00:00Z INFO request {n} took 12 ms, for the \"nightly\" report of a café\n"#
                )
            })),
            Self::Structured(size) => {
                let rows = fill(size, |n| {
                    format!(r#"{{"id":{n},"name":"row {n}","score":0.75,"tags":["a","b"],"done":false}},"#)
                });
                format!(r#"{{"content":[],"structuredContent":{{"rows":[{rows}null]}}}}"#)
            }
        }
    }
}

/// Parses a reply, as its reader would have to, and compares its result byte for byte.
#[track_caller]
pub fn check(reply: &[u8], expected: &str) {
    #[derive(Deserialize)]
    struct Reply<'a> {
        #[serde(borrow)]
        result: &'a RawValue,
    }
    let is_right = serde_json::from_slice::<Reply>(reply).is_ok_and(|reply| reply.result.get() == expected);
    assert!(is_right, "wrong reply: {}", String::from_utf8_lossy(&reply[..reply.len().min(500)]));
}

/// Large results are made once, so that it costs as little as a server can.
pub fn serve() {
    let mut stdout = std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned().unwrap());
    let mut made = HashMap::new();
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        let message: Value = serde_json::from_str(&line).unwrap();
        let (params, small);
        params = &message["params"];
        let n = params["arguments"]["n"].as_u64().unwrap_or(0) as usize;
        let result: &str = match (message["method"].as_str(), params["name"].as_str()) {
            _ if message["id"].is_null() => continue,
            (_, Some("text")) => made.entry(Call::Text(n)).or_insert_with_key(|call| call.result()),
            (_, Some("structured")) => {
                made.entry(Call::Structured(n)).or_insert_with_key(|call| call.result())
            }
            (method, _) => {
                small = match method {
                    Some("tools/call") => Call::Echo(n).result(),
                    Some("initialize") => greeting(&params["protocolVersion"]).to_string(),
                    Some("tools/list") => tools().to_string(),
                    _ => "{}".to_owned(),
                };
                &small
            }
        };
        let head = format!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, message["id"]);
        let mut parts = &mut [&head, result, "}\n"].map(|part| IoSlice::new(part.as_bytes()))[..];
        while !parts.is_empty() {
            let Ok(written) = stdout.write_vectored(parts) else { return };
            IoSlice::advance_slices(&mut parts, written);
        }
    }
}

fn greeting(version: &Value) -> Value {
    json!({"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "fast", "version": "1"}})
}

fn tools() -> Value {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    json!({"tools": (["echo", "text", "structured"].map(|name| json!({"name": name, "inputSchema": schema})))})
}

pub struct Direct {
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    reply: Vec<u8>,
    _child: Guard,
}

impl Direct {
    pub fn start() -> Self {
        let mut child = system::myself(ROLE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        Self {
            stdin,
            stdout: BufReader::with_capacity(1 << 20, stdout),
            reply: Vec::new(),
            _child: Guard(child),
        }
    }

    pub fn call(&mut self, call: Call) -> &[u8] {
        self.stdin.write_all((call.request() + "\n").as_bytes()).unwrap();
        self.reply.clear();
        self.stdout.read_until(b'\n', &mut self.reply).unwrap();
        &self.reply
    }
}
