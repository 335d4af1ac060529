//! Binds the TCP port.

use std::io;

use tokio::net::TcpListener;

use crate::api::{Code, Error};
use crate::client::node::NodeDaemon;
use crate::config::{Home, Settings};

/// The listener, and a notice if it is not where scripts expect it.
pub async fn bind(home: &Home, settings: &Settings) -> Result<(TcpListener, Option<String>), Error> {
    if let Some(node) = NodeDaemon::recorded(home) {
        return Err(node.in_the_way());
    }
    let (host, port) = (settings.host, settings.preferred_port());
    let cannot = |cause: io::Error| {
        Code::Unavailable.error(format!(
            "Cannot listen on {host} port {port}: {cause}. \
             Free it, or set MCP_ON_DEMAND_PORT to another (0 picks a free one)."
        ))
    };
    let cause = match TcpListener::bind((host, port)).await {
        Ok(listener) => return Ok((listener, None)),
        // Windows denies the ports that Hyper-V has reserved.
        Err(cause) if matches!(cause.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied) => {
            cause
        }
        Err(cause) => return Err(cannot(cause)),
    };
    if let Some(node) = NodeDaemon::on_port(port) {
        return Err(node.in_the_way());
    }
    if settings.port.is_some() {
        return Err(cannot(cause));
    }
    let listener = TcpListener::bind((host, 0)).await.map_err(cannot)?;
    let notice = format!(
        "Port {port} is taken, so the daemon listens on http://{}.",
        listener.local_addr().map_err(cannot)?
    );
    Ok((listener, Some(notice)))
}
