//! Sends one message to the daemon's `/mcp` endpoint, and reads the messages that come back.

use std::io::BufRead;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::cancel::CancelHandle;
use super::incoming::{Incoming, RpcResponse};
use crate::api::{self, SESSION_HEADER};
use crate::client::{self, Client, Failure, Stream};
use crate::platform::{socket, variables};
use crate::util::json::JsonText;

/// The inactivity timeout of the notification stream. It spans several of the daemon's keep-alive comments.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(60);

/// The part of the daemon that a host talks to.
pub struct Endpoint {
    /// The server to pass through. `None` selects the gateway.
    pub server: Option<String>,
    /// Globs of the servers that the gateway shows. An empty list shows all.
    pub selected_servers: Vec<String>,
    pub instance: Option<String>,
}

impl Endpoint {
    fn path(&self) -> String {
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let mut path = "/mcp".to_owned();
        let mut parameters = Vec::new();
        if let Some(name) = &self.server {
            path += &format!("/{}", encode(name));
        } else if !self.selected_servers.is_empty() {
            path += &format!("/{}", api::SELECTED_SERVERS_PATH);
            parameters.push(format!("servers={}", encode(&self.selected_servers.join(","))));
        }
        parameters.extend(self.instance.iter().map(|label| format!("instance={label}")));
        if parameters.is_empty() { path } else { format!("{path}?{}", parameters.join("&")) }
    }
}

pub struct Transport {
    pub client: Client,
    path: String,
    /// The header line that tells the daemon the host's identity, directory and environment.
    host_header: String,
}

/// What is sent to the daemon.
#[derive(Clone, Copy)]
pub enum Outgoing<'a> {
    /// A JSON-RPC message from the host.
    Message(&'a str),
    /// Opens the session's stream of notifications.
    Listen,
    EndSession,
}

/// How an exchange ended, when the daemon was reached and what it sent could be read.
pub enum Outcome {
    /// `new_session` is the id of the session that the request opened, if it opened one.
    Response { response: RpcResponse, new_session: Option<String> },
    /// The daemon does not know the session, so it did nothing with the message.
    SessionLost,
    /// The daemon refused the HTTP request, for instance because of its token.
    Refused(api::Error),
    /// The exchange ended without a response. That is normal unless the message was a request.
    NoResponse,
}

/// Gets each request or notification that the daemon sends before the response. A request comes with its id.
pub type OnMessage<'a> = &'a mut dyn FnMut(&str, Option<JsonText>);

impl Transport {
    pub fn new(client: Client, endpoint: &Endpoint) -> Self {
        let mut host = api::StdioHost { id: fastrand::u64(..), cwd: None, env: None };
        if !client.is_remote() {
            // Desktop hosts start in `/`, which nobody means as a server's directory.
            let cwd = std::env::current_dir().ok().filter(|cwd| cwd.parent().is_some());
            host.cwd = cwd.map(|cwd| cwd.to_string_lossy().into_owned());
            host.env = Some(variables::of_host());
        }
        Self {
            client,
            path: endpoint.path(),
            host_header: format!("{}: {}\r\n", api::StdioHost::HEADER, host.encode()),
        }
    }

    /// Sends `outgoing` once, on a connection of its own.
    pub fn send(
        &self,
        outgoing: Outgoing,
        session: Option<&str>,
        cancel: &CancelHandle,
        on_message: OnMessage,
    ) -> Result<Outcome, Failure> {
        let mut stream = self.client.connect()?;
        if !cancel.attach(stream.closer().ok()) {
            return Ok(Outcome::NoResponse);
        }
        let mut headers = self.host_header.clone();
        if let Some(id) = session {
            headers += &format!("{SESSION_HEADER}: {id}\r\n");
        }
        let (method, body) = match outgoing {
            Outgoing::Message(message) => {
                headers += &client::version_header();
                ("POST", message)
            }
            Outgoing::Listen => {
                stream.set_read_timeout(LISTEN_TIMEOUT);
                ("GET", "")
            }
            Outgoing::EndSession => ("DELETE", ""),
        };
        let http = self.client.send_http(stream, &format!("{method} {}", self.path), &headers, body)?;
        let new_session = match http.head.header(SESSION_HEADER) {
            Some("") => return Ok(Outcome::SessionLost),
            id => id.map(str::to_owned),
        };
        for line in http.body.lines() {
            match Incoming::parse(line.map_err(Failure::while_reading)?) {
                Incoming::KeepAlive => {}
                Incoming::Message { text, request_id } => on_message(&text, request_id),
                Incoming::Response(response) => return Ok(Outcome::Response { response, new_session }),
                Incoming::Refusal(error) => return Ok(Outcome::Refused(error)),
                Incoming::Invalid(line) => return Err(self.client.unexpected_line(&line)),
            }
        }
        Ok(Outcome::NoResponse)
    }

    /// Whether [`Self::open_channel`] is worth trying.
    pub fn may_have_channel(&self) -> bool {
        socket::CAN_CLONE && !self.client.is_remote()
    }

    /// Returns the channel's input and output, or `None` if the daemon offers no channel, as one of another version.
    pub fn open_channel(&self) -> Result<Option<(Stream, Stream)>, Failure> {
        let stream = self.client.connect()?;
        let channel = stream.try_clone().zip(stream.try_clone());
        let target = format!("CONNECT {}{}", api::channel::PATH, self.path);
        let headers = client::version_header() + &self.host_header;
        let response = self.client.send_http(stream, &target, &headers, "")?;
        // Nothing follows the head before the first request, so nothing is lost with the buffer of the response.
        Ok(channel.filter(|_| response.head.status == 200))
    }

    /// Sends something that the host cannot cancel, and of which only the outcome matters.
    pub fn send_quietly(&self, outgoing: Outgoing, session: Option<&str>) -> Result<Outcome, Failure> {
        self.send(outgoing, session, &CancelHandle::default(), &mut |_, _| {})
    }
}
