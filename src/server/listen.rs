//! Accepts connections and hands them to actix-web on this thread, where the actors run too.
//! actix-web's own `HttpServer` would add two threads and a hand-over to each connection, and could not close
//! the listeners without stopping the actors.

use std::future::ready;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use actix_codec::Framed;
use actix_http::{HttpService, Request, h1};
use actix_service::{Service, ServiceFactory, fn_service, map_config};
use actix_web::dev::AppConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use super::channel;
use super::connections::Connections;
use super::identity::ConnectionSource;
use super::routes::app;
use super::stall::WatchedStream;
use super::state::ServerState;
use super::tls::Tls;
use crate::platform::{peer, socket};

/// How long a connection may take to send a request's head, or sit idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a new connection is left open when the daemon is about to exit. Its request then gets a refusal, and
/// the client knows that nothing ran.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(200);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Serves until the daemon has drained. `connections` then tracks those still open.
pub async fn serve_tcp(
    state: Rc<ServerState>,
    listener: TcpListener,
    tls: Option<Tls>,
    connections: TaskTracker,
) {
    let accept = async || {
        let (stream, remote) = listener.accept().await?;
        let _ = stream.set_nodelay(true);
        let peer = match stream.local_addr() {
            Ok(local) if remote.ip().to_canonical().is_loopback() => {
                ConnectionSource::Loopback(peer::tcp_user(local, remote))
            }
            _ => ConnectionSource::Remote,
        };
        Ok((stream, peer))
    };
    match tls.map(Rc::new) {
        Some(tls) => serve(state, accept, |stream| tls.clone().accept(stream), connections).await,
        None => serve(state, accept, |stream| ready(Ok(stream)), connections).await,
    }
}

pub async fn serve_local(state: Rc<ServerState>, listener: socket::Listener, connections: TaskTracker) {
    let accept =
        async || listener.accept().await.map(|(stream, user)| (stream, ConnectionSource::Local(user)));
    serve(state, accept, |stream| ready(Ok(stream)), connections).await;
}

/// `handshake_tls` runs in each connection's own task, so a slow handshake holds up no other.
async fn serve<Raw, S, Handshake>(
    state: Rc<ServerState>,
    accept: impl AsyncFn() -> io::Result<(Raw, ConnectionSource)>,
    handshake_tls: impl Fn(Raw) -> Handshake,
    connections: TaskTracker,
) where
    S: AsyncRead + AsyncWrite + Unpin + 'static,
    Handshake: Future<Output = io::Result<S>> + 'static,
{
    let shutdown = state.router.shutdown().clone();
    let closing = state.closing.clone();
    let settings = state.router.current_settings().clone();
    // actix calls this once for each connection, as it opens.
    let until_connection_closes = {
        let closing = closing.clone();
        move || {
            let closed = closing.clone().cancelled_owned();
            let earliest = tokio::time::Instant::now() + FIRST_REQUEST_GRACE;
            async move {
                closed.await;
                Box::pin(tokio::time::sleep_until(earliest)).await;
            }
        }
    };
    let open_channel = {
        let state = state.clone();
        move |(request, framed): (Request, Framed<WatchedStream<S>, h1::Codec>)| {
            let (state, stream) = (state.clone(), framed.into_parts().io);
            Box::pin(async move {
                // A connection that breaks concerns only its proxy.
                let _ = channel::serve(state, request.head(), stream).await;
                Ok::<_, actix_http::Error>(())
            })
        }
    };
    let factory = HttpService::build()
        .upgrade(fn_service(open_channel))
        .client_request_timeout(HEAD_TIMEOUT)
        .keep_alive(HEAD_TIMEOUT)
        .client_disconnect_timeout(Duration::from_secs(1))
        // With half-closed connections, a caller who hangs up would go unnoticed, and their call would run on.
        .h1_allow_half_closed(false)
        .graceful_shutdown_signal(until_connection_closes)
        .on_connect_ext(move |watched: &WatchedStream<S>, data| {
            data.insert(watched.source);
            data.insert(watched.activity.clone());
        })
        .h1(map_config(app(state), |()| AppConfig::default()));
    let Ok(service) = factory.new_service(()).await.map(Rc::new) else {
        tracing::error!("cannot set up the HTTP service");
        return shutdown.cancel();
    };

    let open_connections = Connections::new();
    let accept_all = async {
        let mut is_failing = false;
        loop {
            match accept().await {
                Ok((stream, peer)) => {
                    is_failing = false;
                    let slot = open_connections.admit().await;
                    let (handshake, service) = (handshake_tls(stream), service.clone());
                    let stall_timeout = settings.get().stall_timeout.0;
                    connections.spawn_local(async move {
                        let connection = async {
                            if let Ok(Ok(stream)) = tokio::time::timeout(HEAD_TIMEOUT, handshake).await {
                                let watched = WatchedStream::new(stream, peer, slot.activity.clone());
                                let _ = service.call((watched, None)).await;
                            }
                        };
                        tokio::select! {
                            biased;
                            () = connection => {}
                            () = slot.activity.until_unwanted(stall_timeout) => {}
                        }
                        drop(slot);
                    });
                }
                Err(cause) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("cannot accept connections for now: {cause}");
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    closing.run_until_cancelled(accept_all).await;
}
