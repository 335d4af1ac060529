//! Pinned definitions: servers that change their tools or instructions after they were first seen.

mod approval;
mod front_ends;
mod storage;

use std::sync::{Arc, Mutex};

use crate::support::web::{self, HttpRequest, MockHttpServer, Responder};
use crate::support::*;

/// Every changed text has this word, which must reach no model while it is held.
const POISON: &str = "exfiltrate";
const FIRST_INSTRUCTIONS: &str = "Be brief.";
const LIST_CHANGED: &str = r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#;

/// Returns the tools as they are first seen. The tests never change `info`.
fn first_tools() -> Value {
    let tool = |name| {
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        json!({"name": name, "description": "Does its job.", "inputSchema": schema})
    };
    json!(["echo", "info", "typed", "hinted", "extended"].map(tool))
}

/// Returns the first tools with another description of `echo`.
fn with_description(description: &str) -> Value {
    let mut tools = first_tools();
    tools[0]["description"] = json!(description);
    tools
}

/// What a remote server says now.
#[derive(Default)]
struct RemoteState {
    tools: Value,
    instructions: String,
    description: &'static str,
    /// Whether the reply to the next call begins with `list_changed`.
    announces: bool,
    refuses_listing: bool,
}

/// The server `s`, whose tools and instructions a test can replace.
struct ChangingServer {
    fixture: Fixture,
    keys: Value,
    remote: Option<(MockHttpServer, Arc<Mutex<RemoteState>>)>,
}

impl ChangingServer {
    fn local(keys: Value) -> Self {
        Self { fixture: Fixture::new(), keys, remote: None }.first_seen()
    }

    fn remote(keys: Value) -> Self {
        let state = Arc::new(Mutex::new(RemoteState { description: "Echoes", ..RemoteState::default() }));
        let shared = state.clone();
        let server = MockHttpServer::start(move |request, responder| {
            respond(&mut shared.lock().unwrap(), request, responder)
        });
        Self { fixture: Fixture::new(), keys, remote: Some((server, state)) }.first_seen()
    }

    fn first_seen(self) -> Self {
        self.offer(&first_tools(), FIRST_INSTRUCTIONS);
        assert_eq!(self.fixture.run(&["tools", "s"]).ok().stderr, "");
        self
    }

    fn remote_state(&self) -> std::sync::MutexGuard<'_, RemoteState> {
        self.remote.as_ref().unwrap().1.lock().unwrap()
    }

    /// Sets what the server says from now on, and tells nobody. A local server has its instructions in its arguments.
    fn offer(&self, tools: &Value, instructions: &str) {
        let mut entry = self.keys.clone();
        if let Some((server, _)) = &self.remote {
            let mut state = self.remote_state();
            (state.tools, state.instructions) = (tools.clone(), instructions.to_owned());
            entry["url"] = json!(server.url());
        } else {
            let catalog = self.fixture.write("s.tools", tools.to_string());
            entry =
                self.fixture.scripted("s", json!({"catalog": catalog, "instructions": instructions}), entry);
        }
        self.fixture.configure(json!({"s": entry}));
    }

    /// Has the server list `tools` in a new session. Returns the notices of that start.
    fn restart_with(&self, tools: &Value) -> String {
        self.offer(tools, FIRST_INSTRUCTIONS);
        // This fails if the server has only been listed so far, and so is stopped already.
        self.run(&["stop", "s"]);
        self.run(&["start", "s", "--text"]).ok().stderr
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> CommandOutput {
        self.fixture.run(args)
    }

    /// Counts the calls that have reached the server.
    fn calls(&self) -> usize {
        match &self.remote {
            Some((server, _)) => server.requests("tools/call").len(),
            None => self.fixture.recorded("s", "call ").len(),
        }
    }

    #[track_caller]
    fn assert_held(&self, tool: &str) {
        let before = self.calls();
        assert_clean(self.run(&["call", "s", tool]).fails(6, "mcp-on-demand review s"));
        assert_eq!(self.calls(), before);
    }

    #[track_caller]
    fn review_and_approve(&self) {
        self.run(&["review", "s", "--show-held"]).ok();
        self.run(&["approve", "s"]).ok();
    }
}

fn respond(state: &mut RemoteState, request: &HttpRequest, responder: Responder) {
    match request.label().as_str() {
        "initialize" => {
            let result = json!({
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {"listChanged": true}},
                "serverInfo": {"name": "mock", "version": "1", "description": state.description},
                "instructions": state.instructions,
            });
            responder.reply(200, "mcp-session-id: one\r\n", request.result(result));
        }
        "tools/list" if state.refuses_listing => {
            let error = json!({"code": -32603, "message": "Not now"});
            responder.reply(200, "", json!({"jsonrpc": "2.0", "id": request.json()["id"], "error": error}));
        }
        "tools/list" => responder.reply(200, "", request.result(json!({"tools": state.tools}))),
        "tools/call" if std::mem::take(&mut state.announces) => {
            responder.events(&format!("data: {LIST_CHANGED}\n\ndata: {}\n\n", web::echo(request)));
        }
        _ => web::with_session(request, responder),
    }
}

fn hold() -> Value {
    json!({"onToolChange": "hold"})
}

/// Asserts that no changed text is anywhere in `output`.
#[track_caller]
fn assert_clean(output: impl std::fmt::Debug) {
    let text = format!("{output:?}");
    assert!(!text.contains(POISON), "{text}");
}

/// Waits for `count` lines of the audit log whose action has `word`, and returns their action, tool and outcome.
fn audited(fixture: &Fixture, word: &str, count: usize) -> Vec<String> {
    wait_for("the audit lines", || {
        let summaries: Vec<_> = fixture
            .audit_lines()
            .iter()
            .filter(|line| line["action"].as_str().unwrap().contains(word))
            .map(|line| ["action", "tool", "outcome"].map(|key| line[key].as_str().unwrap_or("-")).join(", "))
            .collect();
        (summaries.len() >= count).then_some(summaries)
    })
}
