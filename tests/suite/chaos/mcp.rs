//! A host's messages on either transport, and the hosts that use HTTP.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::api;
use super::caller::{Call, Caller, Endpoint, Era, Kind, patience};
use super::daemon::server_name;
use super::http::{Connection, Transport};
use super::ledger::Outcome;
use crate::support::*;

const MODERN_META: &str = r#""io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}"#;
pub const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

/// What a host is connected to, and how it speaks.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// The server that is passed through. `None` stands for the gateway.
    pub server: Option<u8>,
    pub era: Era,
}

/// A message from the daemon. The id of a call's request is the call's number, and that of a handshake is negative.
#[derive(Deserialize)]
pub struct Message<'a> {
    pub id: Option<i64>,
    pub method: Option<&'a str>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    pub fn parse(line: &'a str) -> Self {
        serde_json::from_str(line).unwrap_or_else(|cause| panic!("{cause} in the message {line:.300}"))
    }
}

impl Dialect {
    pub fn choose(caller: &mut Caller, endpoint: Endpoint, era: Era) -> Self {
        Self { server: (endpoint == Endpoint::PassThrough).then(|| caller.choose_server()), era }
    }

    pub fn handshake(self, id: i64) -> String {
        let client = json!({"name": "chaos", "version": "1"});
        let (method, params) = match self.era {
            Era::Legacy => (
                "initialize",
                json!({"protocolVersion": self.era.version(), "capabilities": {}, "clientInfo": client})
                    .to_string(),
            ),
            Era::Modern => ("server/discover", format!(r#"{{"_meta":{{{MODERN_META}}}}}"#)),
        };
        format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
    }

    fn tool(self, call: Call) -> &'static str {
        if self.server.is_some() { call.kind.tool() } else { "call" }
    }

    pub fn request(self, call: Call) -> String {
        let (id, name, mut arguments) = (call.number, self.tool(call), call.arguments());
        if self.server.is_none() {
            let (server, tool) = (server_name(call.server.into()), call.kind.tool());
            arguments = format!(r#"{{"server":"{server}","tool":"{tool}","args":{arguments}}}"#);
        }
        let meta = match (self.era, call.kind) {
            (Era::Legacy, Kind::Plain) => "{}".to_owned(),
            (Era::Modern, Kind::Plain) => format!("{{{MODERN_META}}}"),
            (Era::Legacy, _) => format!(r#"{{"progressToken":{id}}}"#),
            (Era::Modern, _) => format!(r#"{{"progressToken":{id},{MODERN_META}}}"#),
        };
        format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{name}","arguments":{arguments},"_meta":{meta}}}}}"#
        )
    }

    /// Reads the response to a call. `line` is the text of `response`.
    pub fn outcome(self, call: Call, response: &Message, line: &str) -> Outcome {
        let result = response.result.unwrap_or_else(|| panic!("{call:?} got no result: {line:.600}")).get();
        if result.contains(r#""isError":true"#) {
            let meta = &serde_json::from_str::<Value>(result).unwrap()["_meta"];
            let code = meta["mcp-on-demand/code"].as_str().unwrap_or_default();
            let delivery = meta["mcp-on-demand/delivery"].as_str().unwrap_or("not_sent");
            return Outcome::of_error(code, delivery, &line);
        }
        if self.server.is_some() {
            call.check_echo(result);
        } else {
            // The gateway replies in text form, which it may shorten.
            assert!(result.contains(&call.tag()), "{call:?} got another call's reply: {result:.300}");
        }
        Outcome::Ok
    }
}

pub fn run_http_hosts(caller: &mut Caller, endpoint: Endpoint, era: Era) {
    let chaos = caller.chaos;
    let mut connection = Connection::new(&chaos.daemon, Transport::Tcp);
    while !chaos.is_phase_over() {
        let dialect = Dialect::choose(caller, endpoint, era);
        let Some(mut host) = HttpHost::connect(&mut connection, dialect) else { continue };
        for _ in 0..fastrand::usize(1..chaos.plan.calls_per_host / 4) {
            let call = caller.any_call(dialect.server);
            caller.note(call, host.call(call));
            if host.has_lost_session || chaos.is_phase_over() {
                break;
            }
        }
        host.end_session();
    }
}

struct HttpHost<'a, 'b> {
    connection: &'a mut Connection<'b>,
    dialect: Dialect,
    path: String,
    /// The header lines of every request.
    headers: String,
    /// The generation of the daemon that made the session.
    generation: usize,
    has_lost_session: bool,
}

impl<'a, 'b> HttpHost<'a, 'b> {
    /// Returns `None` if the daemon was ended during the handshake.
    fn connect(connection: &'a mut Connection<'b>, dialect: Dialect) -> Option<Self> {
        let path = dialect.server.map_or("/mcp".to_owned(), |it| format!("/mcp/{}", server_name(it.into())));
        let mut headers = format!(
            "accept: application/json, text/event-stream\r\nmcp-protocol-version: {}\r\n",
            dialect.era.version()
        );
        if dialect.era == Era::Legacy {
            let response = connection.request(&format!("POST {path}"), &headers, &dialect.handshake(-1))?;
            assert!(response.session.is_some() || connection.was_daemon_ended(), "no session: {response:?}");
            headers += &format!("mcp-session-id: {}\r\n", response.session?);
        }
        let generation = connection.generation;
        Some(Self { connection, dialect, path, headers, generation, has_lost_session: false })
    }

    fn call(&mut self, call: Call) -> Outcome {
        let (target, request) = (format!("POST {}", self.path), self.dialect.request(call));
        let mut headers = self.headers.clone();
        if self.dialect.era == Era::Modern {
            headers += &format!("mcp-method: tools/call\r\nmcp-name: {}\r\n", self.dialect.tool(call));
        }
        if call.kind == Kind::GivenUp {
            self.connection.hang_up_on(&target, &headers, &request, patience());
            return Outcome::HungUp;
        }
        let Some(response) = self.connection.request(&target, &headers, &request) else {
            return Outcome::CutOff;
        };
        match response.status {
            200 => self.read_response(call, &response.body),
            404 if self.dialect.era == Era::Legacy && self.generation != self.connection.generation => {
                self.has_lost_session = true;
                Outcome::NotSent
            }
            503 if self.connection.was_daemon_ended() => {
                api::outcome_of_error(&serde_json::from_str(&response.body).unwrap())
            }
            _ => panic!("{call:?} got {response:?}"),
        }
    }

    /// `body` is either one message, or a stream of events.
    fn read_response(&self, call: Call, body: &str) -> Outcome {
        let lines = body.lines().map(|line| line.strip_prefix("data: ").unwrap_or(line));
        let mut responses = lines
            .filter(|line| line.starts_with('{'))
            .map(|line| (Message::parse(line), line))
            .filter(|(message, _)| message.method.is_none());
        match (responses.next(), responses.next()) {
            (Some((response, line)), None) if response.id == Some(call.number.into()) => {
                self.dialect.outcome(call, &response, line)
            }
            _ => panic!("{call:?} did not get exactly one response: {body:.600}"),
        }
    }

    fn end_session(self) {
        if self.dialect.era == Era::Legacy {
            self.connection.request(&format!("DELETE {}", self.path), &self.headers, "");
        }
    }
}
