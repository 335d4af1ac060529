//! A host that speaks MCP over stdio, one request at a time.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::system::KillOnDrop;

const HANDSHAKE: &str =
    r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;

pub struct Host {
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    line: String,
    last_id: u64,
    process: KillOnDrop,
}

#[derive(Deserialize)]
struct Message<T> {
    id: Option<u64>,
    result: Option<T>,
}

#[derive(Deserialize)]
struct ToolResult {
    content: [TextContent; 1],
    #[serde(default, rename = "isError")]
    is_error: bool,
}

#[derive(Deserialize)]
struct TextContent {
    text: String,
}

impl Host {
    /// Starts a server, makes the handshake and lists the tools.
    pub fn connect(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut host = Self {
            stdin: process.stdin.take().unwrap(),
            stdout: BufReader::new(process.stdout.take().unwrap()),
            line: String::new(),
            last_id: 0,
            process: KillOnDrop(process),
        };
        host.request::<IgnoredAny>("initialize", HANDSHAKE);
        host.stdin.write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n").unwrap();
        host.request::<IgnoredAny>("tools/list", "{}");
        host
    }

    /// Returns the id of the process that this host started.
    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// Calls a tool, and checks that it succeeds with exactly this text.
    pub fn call(&mut self, params: &str, expected: &str) {
        let result: ToolResult = self.request("tools/call", params);
        assert!(!result.is_error && result.content[0].text == expected, "wrong reply: {}", self.line);
    }

    /// Sends a request, and returns the result of its reply. Notifications before the reply are skipped.
    fn request<T: DeserializeOwned>(&mut self, method: &str, params: &str) -> T {
        self.last_id += 1;
        let id = self.last_id;
        let request = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
        self.stdin.write_all((request + "\n").as_bytes()).unwrap();
        loop {
            self.line.clear();
            assert!(self.stdout.read_line(&mut self.line).unwrap() > 0, "the server ended during {method}");
            match serde_json::from_str(&self.line) {
                Ok(Message { id: Some(answered), result: Some(result) }) if answered == id => return result,
                Ok(Message { id: None, result: None }) => {}
                _ => panic!("wrong reply to {method}: {}", self.line),
            }
        }
    }
}
