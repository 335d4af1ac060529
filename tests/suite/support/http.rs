//! Requests to the daemon's TCP port. They use `ureq`, so that the product's own client is not tested against
//! itself.

use std::io::Write;
use std::net::TcpStream;

use ureq::Agent;

use super::{DEADLINE, Fixture, Value, json, wait_until};

/// Builds an HTTP client. The client drops an idle connection before the daemon does, so that no request
/// races with the daemon's close.
pub fn agent() -> Agent {
    Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .max_idle_age(std::time::Duration::from_secs(5))
        .timeout_global(Some(DEADLINE))
        .build()
        .into()
}

fn status_and_body(response: ureq::http::Response<ureq::Body>) -> (u16, String) {
    let status = response.status().as_u16();
    (status, response.into_body().with_config().limit(u64::MAX).read_to_string().unwrap())
}

/// Posts `body` to `url`, and returns the response's status and body.
pub fn post_to(agent: &Agent, url: &str, headers: &[(&str, &str)], body: &[u8]) -> (u16, String) {
    // This is the content type that `curl -d` sends by default.
    let mut request = agent.post(url).header("content-type", "application/x-www-form-urlencoded");
    for &(name, value) in headers {
        request = request.header(name, value);
    }
    status_and_body(request.send(body).unwrap())
}

/// Finds in a `/metrics` page the first series of `mcp_on_demand_{name}` that has all these labels, and
/// returns its value.
pub fn metric_value(metrics: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let has_labels =
        |line: &&str| labels.iter().all(|(key, value)| line.contains(&format!("{key}=\"{value}\"")));
    let prefix = format!("mcp_on_demand_{name}{{");
    let line = metrics.lines().filter(|line| line.starts_with(&prefix)).find(has_labels)?;
    line.rsplit(' ').next()?.parse().ok()
}

impl Fixture {
    /// Returns the daemon's port, starting the daemon if none is running.
    pub fn port(&self) -> u16 {
        if self.session_file().is_none() {
            self.run(&["start"]).ok();
        }
        self.session_file().unwrap()["port"].as_u64().unwrap() as u16
    }

    /// Returns the daemon's base URL, starting the daemon if none is running.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    /// Sends a GET request to the daemon, and returns the response's status and body.
    pub fn get(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let mut request = self.agent.get(self.url() + path);
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        status_and_body(request.call().unwrap())
    }

    /// Posts any bytes to the action API, and returns the response's status and body.
    pub fn post_raw(&self, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> (u16, String) {
        post_to(&self.agent, &self.url(), headers, body.as_ref())
    }

    /// Posts an action and returns its reply. Asserts status 200, which even a failed action has.
    #[track_caller]
    pub fn post(&self, request: Value) -> Value {
        let (status, body) = self.post_raw(&[], request.to_string());
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Posts an action and leaves the reply unread. Drop the returned connection to disconnect.
    pub fn post_unread(&self, request: &Value) -> TcpStream {
        let body = request.to_string();
        self.send_bytes(&format!(
            "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ))
    }

    /// Opens a connection to the daemon and writes `bytes`, which need not be valid HTTP.
    pub fn send_bytes(&self, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port())).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.write_all(bytes.as_bytes()).unwrap();
        stream
    }

    /// Calls a tool through the action API, and returns the reply.
    #[track_caller]
    pub fn call(&self, server: &str, tool: &str, args: Value) -> Value {
        self.post(json!({"action": "call", "mcpName": server, "toolName": tool, "args": args}))
    }

    /// Asks a scripted server for its pid, which starts the server if it is stopped.
    #[track_caller]
    pub fn pid_of(&self, server: &str) -> u32 {
        let reply = self.call(server, "info", json!({}));
        reply["result"]["structuredContent"]["pid"].as_u64().unwrap_or_else(|| panic!("{reply}")) as u32
    }

    /// Returns the server's session from the reply to `list`, or null if the server is stopped.
    pub fn session_status(&self, server: &str) -> Value {
        let list = self.post(json!({"action": "list"}));
        list["details"]
            .as_array()
            .unwrap()
            .iter()
            .find(|detail| detail["name"] == server)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until `list` shows the server in this state. A server that is not listed counts as `stopped`.
    #[track_caller]
    pub fn wait_for_state(&self, server: &str, state: &str) {
        wait_until(&format!("{server} to be {state}"), || {
            self.session_status(server)["state"].as_str().unwrap_or("stopped") == state
        });
    }

    /// Fetches `/metrics` and returns the value of one series, as [`metric_value`] finds it.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        metric_value(&self.get("/metrics", &[]).1, name, labels)
    }
}
