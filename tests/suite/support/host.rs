//! A test MCP host that talks to `mcp-on-demand mcp` over stdio.

use std::cell::Cell;

use super::{Fixture, RunningCommand, Value, json, wait_for};

/// One protocol version from each era: the legacy one, which begins with `initialize`, and the modern one, in
/// which each request stands alone.
pub const ERAS: [&str; 2] = ["2025-11-25", "2026-07-28"];

/// An MCP client that keeps every message it receives.
pub struct Host {
    /// The `mcp-on-demand mcp` process.
    pub proxy: RunningCommand,
    /// The response to the handshake, which is `initialize` or `server/discover`.
    pub handshake: Value,
    version: &'static str,
    capabilities: Value,
    next_id: Cell<u64>,
}

impl Host {
    /// Connects to `server` by pass-through, or to the gateway if `server` is `None`, and does the handshake.
    pub fn connect(
        fixture: &Fixture,
        server: Option<&str>,
        version: &'static str,
        capabilities: Value,
    ) -> Self {
        Self::over(
            fixture.spawn(&["mcp"].into_iter().chain(server).collect::<Vec<_>>()),
            version,
            capabilities,
        )
    }

    /// Does the handshake with a running `mcp` command.
    pub fn over(proxy: RunningCommand, version: &'static str, capabilities: Value) -> Self {
        let mut host = Self { proxy, handshake: Value::Null, version, capabilities, next_id: Cell::new(0) };
        host.handshake = if host.is_modern() {
            host.request("server/discover", json!({}))
        } else {
            let params = json!({"protocolVersion": version, "capabilities": host.capabilities, "clientInfo": {"name": "test", "version": "1"}});
            host.request("initialize", params)
        };
        host
    }

    /// Whether this host speaks the protocol version in which each request stands alone.
    pub fn is_modern(&self) -> bool {
        self.version == ERAS[1]
    }

    /// Sends any JSON-RPC message, adding only its `jsonrpc` field.
    pub fn write(&self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        self.proxy.write(&format!("{message}\n"));
    }

    /// Sends a request without waiting for the response, and returns the request's id.
    pub fn send(&self, method: &str, mut params: Value) -> u64 {
        let id = self.next_id.replace(self.next_id.get() + 1);
        if self.is_modern() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(self.version);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        self.write(json!({"id": id, "method": method, "params": params}));
        id
    }

    /// Returns every complete message that the host has received so far.
    pub fn messages(&self) -> Vec<Value> {
        let text = self.proxy.stdout_so_far();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Returns the notifications and requests received so far that have this method.
    pub fn received(&self, method: &str) -> Vec<Value> {
        self.messages().into_iter().filter(|message| message["method"] == method).collect()
    }

    /// Waits until a message with this method has been received, and returns the latest one.
    #[track_caller]
    pub fn wait_for_message(&self, method: &str) -> Value {
        wait_for(method, || self.received(method).pop())
    }

    /// Waits for the response to the request with this id.
    #[track_caller]
    pub fn response(&self, id: u64) -> Value {
        wait_for("a response", || {
            self.messages().into_iter().find(|message| message["id"] == id && message["method"].is_null())
        })
    }

    /// Sends a request and waits for its response.
    #[track_caller]
    pub fn request(&self, method: &str, params: Value) -> Value {
        self.response(self.send(method, params))
    }

    /// Calls a tool and returns the whole JSON-RPC response.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// Calls a tool that asks one question, and answers in the way of the host's protocol version. Returns
    /// the question and the final response.
    #[track_caller]
    pub fn call_answering(&self, tool: &str, arguments: Value, answer: Value) -> (Value, Value) {
        let mut params = json!({"name": tool, "arguments": arguments});
        let earlier_messages = self.messages().len();
        let id = self.send("tools/call", params.clone());
        if self.is_modern() {
            let result = self.response(id)["result"].clone();
            let questions = result["inputRequests"].as_object().unwrap_or_else(|| panic!("{result}"));
            let (key, question) = questions.iter().next().unwrap();
            params["requestState"] = result["requestState"].clone();
            params["inputResponses"] = json!({key: answer});
            return (question.clone(), self.request("tools/call", params));
        }
        let question = wait_for("a question", || {
            self.messages().into_iter().skip(earlier_messages).find(|message| message["id"].is_string())
        });
        self.write(json!({"id": question["id"], "result": answer}));
        (question, self.response(id))
    }
}
