//! A shared daemon, and callers who reach it by token from homes of their own.

use sha2::{Digest, Sha256};

use super::{Running, Sandbox, Value, agent, json, post_to, wait_until};

/// The name, which is also the token, and the rest of each grant.
const CALLERS: [(&str, &str); 5] = [
    ("admin", "role = 'admin'"),
    ("first", "role = 'caller'"),
    ("second", "role = 'caller'"),
    ("viewer", "role = 'viewer'"),
    ("limited", "role = 'caller'\nservers = ['demo']"),
];

pub struct Team {
    _daemon: Running,
    pub sandbox: Sandbox,
}

impl Team {
    /// With the scripted servers `s`, which each caller has for themselves, and `common`.
    pub fn with(settings: &str) -> Self {
        let (sandbox, script) = (Sandbox::new(), json!({"primitives": true}));
        let common =
            sandbox.scripted("common", script.clone(), json!({"scope": "shared", "maxConcurrency": 4}));
        sandbox.configure(json!({"s": sandbox.scripted("s", script, json!({})), "common": common}));
        Self::around(sandbox, settings)
    }

    pub fn around(sandbox: Sandbox, settings: &str) -> Self {
        let grant = |(name, rest)| {
            format!(
                "[[callers]]\nname = '{name}'\ntoken_sha256 = '{}'\n{rest}\n",
                hex::encode(Sha256::digest(name))
            )
        };
        let waivers = "shared = true\nallow_same_user = true\nallow_writable_config = true";
        sandbox
            .write_state("settings.toml", format!("{waivers}\n{settings}\n{}", CALLERS.map(grant).concat()));
        let daemon = sandbox.spawn(&["manager"]);
        wait_until("the daemon", || sandbox.session().is_some());
        Self { _daemon: daemon, sandbox }
    }

    pub fn member(&self, token: &str) -> Sandbox {
        Sandbox::new().set("MCP_ON_DEMAND_URL", self.sandbox.url()).set("MCP_ON_DEMAND_TOKEN", token)
    }

    pub fn send(&self, token: &str, path: &str, request: &Value) -> (u16, Value) {
        let (url, bearer) = (self.sandbox.url() + path, format!("Bearer {token}"));
        let headers = [("authorization", bearer.as_str()), ("accept", "application/json")];
        let (status, body) = post_to(&agent(), &url, &headers, request.to_string().as_bytes());
        (status, serde_json::from_str(&body).unwrap())
    }

    pub fn post(&self, token: &str, request: Value) -> Value {
        self.send(token, "/", &request).1
    }

    pub fn call(&self, token: &str, server: &str, tool: &str, args: Value) -> Value {
        self.post(token, json!({"action": "call", "mcpName": server, "toolName": tool, "args": args}))
    }

    #[track_caller]
    pub fn pid(&self, token: &str, server: &str) -> u32 {
        let reply = self.call(token, server, "info", json!({}));
        reply["result"]["structuredContent"]["pid"].as_u64().unwrap_or_else(|| panic!("{reply}")) as u32
    }
}
