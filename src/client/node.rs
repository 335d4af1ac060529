//! The daemon of the Node tool that this replaces. The two share a state folder and a port, so
//! they must not run side by side.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use super::http;
use crate::api::{Code, Error, Health};
use crate::config::Home;
use crate::platform::peer;
use crate::platform::processes::Process;

const PATIENCE: Duration = Duration::from_secs(1);

pub struct NodeDaemon {
    pub process: Process,
    port: u16,
}

impl NodeDaemon {
    /// The one that `session.json` names.
    pub fn recorded(home: &Home) -> Option<Self> {
        let session = home.read_session().filter(|session| Process::find(session.pid).is_some())?;
        Self::on_port(session.port)
    }

    /// This user's own, if that is what holds `port`.
    pub fn on_port(port: u16) -> Option<Self> {
        let stream = connect(port)?;
        http::write_request(&stream, "GET /health", "localhost", "", "").ok()?;
        let response = http::read_response(&stream).ok().filter(|it| it.daemon_version.is_none())?;
        let health: Health = serde_json::from_reader(response.body.take(1 << 20)).ok()?;
        let user = peer::tcp_user(stream.local_addr().ok()?, stream.peer_addr().ok()?);
        // A server that has closed its end is no longer attributed; its pid then has to do.
        let process = Process::find(health.pid)?;
        (user.or_else(|| process.user()) == Some(peer::own_user())).then_some(Self { process, port })
    }

    pub fn ask_to_shut_down(&self) {
        if let Some(stream) = connect(self.port) {
            let sent = http::write_request(&stream, "POST /", "localhost", "", r#"{"action":"shutdown"}"#);
            let _ = sent.and_then(|()| http::read_response(&stream));
        }
    }

    pub fn in_the_way(&self) -> Error {
        Code::Unavailable.error(format!(
            "The Node version of mcp-on-demand is running (pid {}, port {}). \
             Stop it first with: mcp-on-demand shutdown",
            self.process.pid, self.port
        ))
    }
}

fn connect(port: u16) -> Option<TcpStream> {
    let address = (port != 0).then_some(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))?;
    let stream = TcpStream::connect_timeout(&address, PATIENCE).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    Some(stream)
}
