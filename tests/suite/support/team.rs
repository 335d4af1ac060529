//! A shared daemon with several callers, each of whom has a token and a separate home directory.

use sha2::{Digest, Sha256};

use super::{Fixture, RunningCommand, Value, agent, json, post_to, wait_until};

/// Each caller's name, which is also their token, and the other lines of their `[[callers]]` entry.
const CALLERS: [(&str, &str); 5] = [
    ("admin", "role = 'admin'"),
    ("first", "role = 'caller'"),
    ("second", "role = 'caller'"),
    ("viewer", "role = 'viewer'"),
    ("limited", "role = 'caller'\nservers = ['demo']"),
];

/// Returns the `token_sha256` of a token.
pub fn token_hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

/// A running shared daemon that knows the [`CALLERS`].
pub struct Team {
    _daemon: RunningCommand,
    /// The fixture that the daemon runs in.
    pub fixture: Fixture,
}

impl Team {
    /// Starts a shared daemon with these extra lines of `settings.toml` and two scripted servers. Each caller
    /// gets a separate process of the server `s`, and all callers share one process of `common`.
    pub fn with(settings: &str) -> Self {
        let fixture = Fixture::new();
        let script = json!({"primitives": true});
        let common =
            fixture.scripted("common", script.clone(), json!({"scope": "shared", "maxConcurrency": 4}));
        fixture.configure(json!({"s": fixture.scripted("s", script, json!({})), "common": common}));
        Self::in_fixture(fixture, settings)
    }

    /// Starts a shared daemon in a fixture that the test has prepared, with these extra lines of
    /// `settings.toml`.
    pub fn in_fixture(fixture: Fixture, settings: &str) -> Self {
        let grant = |(name, rights)| {
            format!("[[callers]]\nname = '{name}'\ntoken_sha256 = '{}'\n{rights}\n", token_hash(name))
        };
        // The test runs as one user, so the two checks that require separate users are turned off.
        let shared_mode = "shared = true\nallow_same_user = true\nallow_writable_config = true";
        fixture.write_state(
            "settings.toml",
            format!("{shared_mode}\n{settings}\n{}", CALLERS.map(grant).concat()),
        );
        let daemon = fixture.spawn(&["manager"]);
        wait_until("the daemon", || fixture.session_file().is_some());
        Self { _daemon: daemon, fixture }
    }

    /// Creates a new fixture whose commands go to the shared daemon with this token.
    pub fn member(&self, token: &str) -> Fixture {
        Fixture::new().set("MCP_ON_DEMAND_URL", self.fixture.url()).set("MCP_ON_DEMAND_TOKEN", token)
    }

    /// Posts JSON to `path` with this token, and returns the response's status and body.
    pub fn send(&self, token: &str, path: &str, request: &Value) -> (u16, Value) {
        let url = self.fixture.url() + path;
        let bearer = format!("Bearer {token}");
        let headers = [("authorization", bearer.as_str()), ("accept", "application/json")];
        let (status, body) = post_to(&agent(), &url, &headers, request.to_string().as_bytes());
        (status, serde_json::from_str(&body).unwrap())
    }

    /// Posts an action with this token, and returns the reply.
    pub fn post(&self, token: &str, request: Value) -> Value {
        self.send(token, "/", &request).1
    }

    /// Calls a tool with this token, and returns the reply.
    pub fn call(&self, token: &str, server: &str, tool: &str, args: Value) -> Value {
        self.post(token, json!({"action": "call", "mcpName": server, "toolName": tool, "args": args}))
    }

    /// Returns the pid of the scripted server's process that serves this token.
    #[track_caller]
    pub fn pid(&self, token: &str, server: &str) -> u32 {
        let reply = self.call(token, server, "info", json!({}));
        reply["result"]["structuredContent"]["pid"].as_u64().unwrap_or_else(|| panic!("{reply}")) as u32
    }
}
