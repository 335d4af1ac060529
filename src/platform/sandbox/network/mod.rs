//! A sandbox's only way to the network. All of it runs in the shim, outside the sandbox.
//!
//! The resolver answers a granted name with a placeholder address. When the server connects to an address,
//! `Network::admit` judges it, and `Network::carry` has the relay resolve the name, check its addresses and
//! make the real connection.

mod address;
mod http_head;
mod http_proxy;
mod placeholders;
mod policy;
mod relay;
mod reporter;
mod resolver;
mod socks;
mod upstream_proxy;

use std::net::{self, IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{future, io, thread};

use tokio::net::{TcpStream, UdpSocket};
use tokio::runtime::{self, Handle};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::policy::{Destination, Policy};
use self::relay::Relay;
use self::reporter::Reporter;
use self::resolver::Resolver;
use self::upstream_proxy::ProxyVariables;
use super::denial::{Denial, DenialReason};
use super::spec::Spec;
use crate::util::sync::Mutex;

/// The address at which the HTTP proxy answers inside the sandbox.
pub const PROXY_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(placeholders::PROXY), 3128);

/// A connection takes two descriptors, and a process may usually have 1,024. Chromium opens at most 256.
const MAX_CONNECTIONS: usize = 400;
/// `getaddrinfo` blocks, so each lookup that is under way has a thread.
const MAX_LOOKUP_THREADS: usize = 8;
const LOOKUP_THREAD_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Where an admitted connection leads. The route holds one of the sandbox's connections until it is dropped.
#[derive(Debug)]
pub struct Route {
    service: Service,
    /// `None` means that the sandbox had no connection left.
    permit: Option<OwnedSemaphorePermit>,
}

#[derive(Debug)]
enum Service {
    Resolver,
    HttpProxy,
    Relay(Destination),
}

#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    resolver: Resolver,
    relay: Relay,
    connections: Arc<Semaphore>,
    runtime: Mutex<Option<Handle>>,
}

impl Network {
    /// Starts no thread and does no I/O, so the caller may still fork. `report` is called on the network's
    /// thread too, and holds up all traffic while it runs.
    pub fn new(spec: &Spec, report: Arc<dyn Fn(Denial) + Send + Sync>) -> Self {
        let policy = Arc::new(Policy::new(spec.network.clone(), spec.daemon_port));
        let reporter = Reporter(report);
        Self(Arc::new(Shared {
            resolver: Resolver::new(policy.clone(), reporter.clone()),
            relay: Relay { policy, proxies: ProxyVariables(spec.proxy_variables.clone()), reporter },
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            runtime: Mutex::new(None),
        }))
    }

    /// Answers the queries that arrive on a socket from now on, and those that are already waiting.
    pub fn serve_dns(&self, socket: net::UdpSocket) -> io::Result<()> {
        let runtime = self.runtime()?;
        let _context = runtime.enter();
        socket.set_nonblocking(true)?;
        let socket = UdpSocket::from_std(socket)?;
        let shared = self.0.clone();
        runtime.spawn(async move { shared.resolver.serve_udp(socket).await });
        Ok(())
    }

    /// Judges the address that the server connects to, without blocking. Returns `None` after reporting a denial.
    pub fn admit(&self, address: SocketAddr) -> Option<Route> {
        let destination = self.0.resolver.destination_of(address);
        let is_proxy = SocketAddr::new(address.ip().to_canonical(), address.port()) == PROXY_ADDRESS;
        let checked = if is_proxy { Ok(()) } else { self.0.relay.policy.check(&destination) };
        let reason = match (checked, self.take_permit()) {
            (Ok(()), permit @ Some(_)) => {
                let service = if is_proxy { Service::HttpProxy } else { Service::Relay(destination) };
                return Some(Route { service, permit });
            }
            (Ok(()), None) => {
                DenialReason::NotRelayed(format!("the server already has {MAX_CONNECTIONS} connections open"))
            }
            (Err(reason), _) => reason,
        };
        self.0.relay.reporter.connection_refused(&destination, reason);
        None
    }

    /// Returns the route for DNS over TCP.
    pub fn dns_route(&self) -> Route {
        Route { service: Service::Resolver, permit: self.take_permit() }
    }

    /// Takes over the server's connection, and returns at once. The connection is reset if it cannot be carried.
    pub fn carry(&self, stream: net::TcpStream, route: Route) {
        let Route { service, permit } = route;
        let (Some(permit), Ok(runtime), Ok(())) = (permit, self.runtime(), stream.set_nonblocking(true))
        else {
            return relay::reset(stream);
        };
        let shared = self.0.clone();
        runtime.spawn(async move {
            if let Ok(client) = TcpStream::from_std(stream) {
                shared.serve(client, service).await;
            }
            drop(permit);
        });
    }

    fn take_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.0.connections.clone().try_acquire_owned().ok()
    }

    /// Returns the runtime, whose one thread starts on first need and runs until the process ends.
    fn runtime(&self) -> io::Result<Handle> {
        let mut started = self.0.runtime.lock();
        if let Some(handle) = &*started {
            return Ok(handle.clone());
        }
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_LOOKUP_THREADS)
            .thread_keep_alive(LOOKUP_THREAD_KEEP_ALIVE)
            .build()?;
        let handle = runtime.handle().clone();
        thread::Builder::new()
            .name("network".to_owned())
            .spawn(move || runtime.block_on(future::pending::<()>()))?;
        Ok(started.insert(handle).clone())
    }
}

impl Shared {
    async fn serve(&self, client: TcpStream, service: Service) {
        // The sender has already chosen how to batch its writes.
        let _ = client.set_nodelay(true);
        match service {
            Service::Resolver => self.resolver.serve_tcp(client).await,
            Service::HttpProxy => http_proxy::serve(&self.relay, client).await,
            Service::Relay(destination) => match self.relay.connect(&destination).await {
                Ok(upstream) => relay::copy_both_ways(client, upstream).await,
                Err(_) => relay::reset(client),
            },
        }
    }
}
