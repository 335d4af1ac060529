//! An MCP host on the other end of `mcp-on-demand mcp`, in either era of the protocol.

use std::cell::Cell;

use super::{Running, Sandbox, Value, json, wait_for};

pub const ERAS: [&str; 2] = ["2025-11-25", "2026-07-28"];

pub struct Host {
    pub bridge: Running,
    pub greeting: Value,
    era: &'static str,
    capabilities: Value,
    ids: Cell<u64>,
}

impl Host {
    /// Without a `server` it is at the gateway.
    pub fn connect(sandbox: &Sandbox, server: Option<&str>, era: &'static str, capabilities: Value) -> Self {
        let bridge = sandbox.spawn(&["mcp"].into_iter().chain(server).collect::<Vec<_>>());
        let mut host = Self { bridge, greeting: Value::Null, era, capabilities, ids: Cell::new(0) };
        host.greeting = if host.is_modern() {
            host.request("server/discover", json!({}))
        } else {
            let params = json!({"protocolVersion": era, "capabilities": host.capabilities, "clientInfo": {"name": "test", "version": "1"}});
            host.request("initialize", params)
        };
        host
    }

    pub fn is_modern(&self) -> bool {
        self.era == ERAS[1]
    }

    pub fn write(&self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        self.bridge.write(&format!("{message}\n"));
    }

    /// Returns its id.
    pub fn send(&self, method: &str, mut params: Value) -> u64 {
        let id = self.ids.replace(self.ids.get() + 1);
        if self.is_modern() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(self.era);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        self.write(json!({"id": id, "method": method, "params": params}));
        id
    }

    /// All that it has been sent.
    pub fn messages(&self) -> Vec<Value> {
        let text = self.bridge.stdout_so_far();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn heard(&self, method: &str) -> Vec<Value> {
        self.messages().into_iter().filter(|message| message["method"] == method).collect()
    }

    #[track_caller]
    pub fn hear(&self, method: &str) -> Value {
        wait_for(method, || self.heard(method).pop())
    }

    #[track_caller]
    pub fn response(&self, id: u64) -> Value {
        wait_for("a response", || {
            self.messages().into_iter().find(|it| it["id"] == id && it["method"].is_null())
        })
    }

    #[track_caller]
    pub fn request(&self, method: &str, params: Value) -> Value {
        self.response(self.send(method, params))
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// Calls a tool that asks one question, answers that as its era does, and returns it with the response.
    #[track_caller]
    pub fn call_answering(&self, tool: &str, arguments: Value, answer: Value) -> (Value, Value) {
        let mut params = json!({"name": tool, "arguments": arguments});
        let asked = self.messages().len();
        let id = self.send("tools/call", params.clone());
        if self.is_modern() {
            let result = self.response(id)["result"].clone();
            let (key, question) = result["inputRequests"]
                .as_object()
                .unwrap_or_else(|| panic!("{result}"))
                .iter()
                .next()
                .unwrap();
            (params["requestState"], params["inputResponses"]) =
                (result["requestState"].clone(), json!({key: answer}));
            return (question.clone(), self.request("tools/call", params));
        }
        let question = wait_for("a question", || {
            self.messages().into_iter().skip(asked).find(|it| it["id"].is_string())
        });
        self.write(json!({"id": question["id"], "result": answer}));
        (question, self.response(id))
    }
}
