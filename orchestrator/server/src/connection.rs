//! Accepts connections, within their limits, and hands their requests to the router.
//!
//! `axum::serve` would not do: it has no setting for the size of a head or the time that it takes.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use skep_model::{Context, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::ServiceExt;

/// Further connections wait in the kernel's queue. Each can occupy a thread, so this bounds the
/// server's memory too.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD: usize = 32 << 10;
/// The time allowed for a request's head, and again for its body. An idle connection is closed
/// after this long too.
pub(super) const READ_TIME: Duration = Duration::from_secs(10);
/// How long a client may take nothing of what is sent to it.
const STALL_MS: u32 = 60_000;
/// With no descriptors left, `accept` fails at once, and without a pause its loop would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The way by which a connection reached the server.
#[derive(Clone)]
pub(super) enum Entrance {
    /// The server's own socket, at this address.
    Direct { local: IpAddr },
    /// A relay, with TLS for this name.
    Tunnel { host: String },
}

/// The connection that a request came on. Every request has it as an extension, and it counts
/// against its entrance's limit until its last clone is dropped.
#[derive(Clone)]
pub(super) struct Connection {
    pub(super) peer: IpAddr,
    pub(super) entrance: Entrance,
    _permit: Arc<OwnedSemaphorePermit>,
}

impl Connection {
    pub(super) fn new(peer: IpAddr, entrance: Entrance, permit: Arc<OwnedSemaphorePermit>) -> Self {
        Self {
            peer,
            entrance,
            _permit: permit,
        }
    }
}

/// Accepts connections for ever. Returns only if it fails.
pub(super) fn serve(listeners: Vec<std::net::TcpListener>, router: Router) -> Result<u8> {
    runtime()?.block_on(accept_all(listeners, router))
}

/// A runtime whose connections share one thread.
pub(super) fn runtime() -> Result<Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .cannot("start the server")
}

async fn accept_all(listeners: Vec<std::net::TcpListener>, router: Router) -> Result<u8> {
    let listeners: io::Result<Vec<_>> = listeners.into_iter().map(register).collect();
    let listeners = listeners.cannot("start the server")?;
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = permits.clone().acquire_owned().await;
        let permit = permit.cannot("count connections")?;
        match accept(&listeners, permit).await {
            Ok((stream, connection)) => {
                tokio::spawn(serve_one(stream, connection, router.clone()));
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

fn register(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// The next connection to any of the `listeners`.
async fn accept(
    listeners: &[TcpListener],
    permit: OwnedSemaphorePermit,
) -> io::Result<(TcpStream, Connection)> {
    let (stream, peer): (TcpStream, SocketAddr) = poll_fn(|context| {
        listeners
            .iter()
            .map(|listener| listener.poll_accept(context))
            .find(Poll::is_ready)
            .unwrap_or(Poll::Pending)
    })
    .await?;
    let local = stream.local_addr()?.ip();
    let connection = Connection::new(peer.ip(), Entrance::Direct { local }, Arc::new(permit));
    Ok((stream, connection))
}

async fn serve_one(stream: TcpStream, connection: Connection, router: Router) {
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL_MS);
    serve_http(stream, connection, router).await;
}

/// Answers the requests on `stream` until it ends.
pub(super) async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: Connection,
    router: Router,
) {
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(connection.clone());
        router.clone().oneshot(request)
    });
    // An error here is a client that went away or does not speak HTTP, or a body that failed.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIME)
        .max_buf_size(MAX_HEAD)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await;
}
