//! Accepts the connections that come out of the tunnel, within limits of their own.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use skep_model::{Context, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::files::Files;
use crate::proxy_line;
use crate::tls::Tls;

/// The socket to which ssh forwards. Only the user can enter its folder.
pub(crate) const SOCKET: &str = "tunnel.sock";

/// Further connections wait in the socket's queue.
const MAX_VISITORS: usize = 128;
/// The time allowed for the relay's line and the TLS handshake together.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long a client may take nothing of what is sent to it.
const STALL: Duration = Duration::from_secs(60);
/// What is held for a connection in each direction: one TLS record.
const BUFFER: usize = 16 << 10;
/// With no descriptors left, `accept` fails at once, and without a pause its loop would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A client that has finished its TLS handshake.
pub struct Visitor {
    /// Its bytes in the clear. They end when remote access is turned off, whoever holds this.
    pub stream: DuplexStream,
    /// The name that it asked for.
    pub host: String,
    /// Its address, on the relay's word. That is good for counting, and for nothing that grants.
    pub peer: IpAddr,
    /// It counts against the tunnel's limit until this is dropped.
    pub permit: Arc<OwnedSemaphorePermit>,
}

/// What takes a visitor over. It must not block.
pub(crate) type Welcome = Arc<dyn Fn(Visitor) + Send + Sync>;

pub(crate) fn listen(files: &Files) -> Result<UnixListener> {
    files.remove(SOCKET)?;
    // A socket's path has at most 108 bytes, and the folder's own may be longer.
    let folder = File::open(&files.folder).cannot("open the tunnel's folder")?;
    UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
        .cannot("make the tunnel's socket")
}

/// Each connection is a task in `connections`, so ending those cuts them all.
pub(crate) async fn accept_all(
    listener: UnixListener,
    tls: &Arc<Tls>,
    welcome: &Welcome,
    connections: &mut JoinSet<()>,
) -> Infallible {
    let permits = Arc::new(Semaphore::new(MAX_VISITORS));
    loop {
        let permit = permits.clone().acquire_owned().await;
        let permit = Arc::new(permit.expect("the semaphore is never closed"));
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };

        // The set keeps a task that has ended until it is asked for it.
        while connections.try_join_next().is_some() {}
        let serving = serve_one(stream, permit, tls.clone(), welcome.clone());
        connections.spawn(async {
            if let Err(cause) = serving.await {
                tracing::debug!(%cause, "a tunnelled connection failed");
            }
        });
    }
}

async fn serve_one(
    mut stream: UnixStream,
    permit: Arc<OwnedSemaphorePermit>,
    tls: Arc<Tls>,
    welcome: Welcome,
) -> io::Result<()> {
    let handshake = async {
        let peer = proxy_line::read_client(&mut stream).await?;
        io::Result::Ok((peer, tls.accept(stream).await?))
    };
    let (peer, Some(client)) = timeout(HANDSHAKE_TIME, handshake).await?? else {
        return Ok(());
    };

    // The server gets a pipe and not the socket, which a WebSocket would take out of reach.
    let (ours, theirs) = tokio::io::duplex(BUFFER);
    welcome(Visitor {
        stream: theirs,
        host: tls.host.to_string(),
        peer,
        permit: permit.clone(),
    });
    carry(client, ours).await
}

/// Passes bytes both ways, until the server has said all or the client stalls.
async fn carry(client: impl AsyncRead + AsyncWrite, server: DuplexStream) -> io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);

    let inward = async {
        // However this ends, a reply may still be on its way out.
        let _ = tokio::io::copy(&mut from_client, &mut to_server).await;
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    let outward = async {
        let mut buffer = vec![0; BUFFER];
        loop {
            let length = from_server.read(&mut buffer).await?;
            if length == 0 {
                return timeout(STALL, to_client.shutdown()).await?;
            }
            timeout(STALL, to_client.write_all(&buffer[..length])).await??;
            timeout(STALL, to_client.flush()).await??;
        }
    };
    tokio::select! {
        ended = outward => ended,
        never = inward => never,
    }
}
