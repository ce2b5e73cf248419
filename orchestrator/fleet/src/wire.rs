//! TLS between a member and its hub. Each connection is turned into a unix socket, so that the code
//! on either side is the same blocking code as on one machine.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use skep_model::{Context, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// How long a connection may take to open, with its handshake and its first message.
pub(crate) const OPENING: Duration = Duration::from_secs(30);
/// An idle connection is probed after this long, and then as often.
const PROBE_PAUSE: Duration = Duration::from_secs(15);
/// How long the rest of an answer may take, once its sender has stopped reading.
const LINGER: Duration = Duration::from_secs(5);
/// One TLS record.
const BUFFER: usize = 16 << 10;

const SETTING_UP: &str = "use the fleet's certificates";

/// The hub's side. It takes only clients with a certificate from `ca`.
pub(crate) fn acceptor(ca: &[u8], identity: &[u8]) -> Result<TlsAcceptor> {
    let clients = WebPkiClientVerifier::builder_with_provider(roots(ca)?, skep_http::crypto());
    let config = ServerConfig::builder_with_provider(skep_http::crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .cannot(SETTING_UP)?
        .with_client_cert_verifier(clients.build().cannot(SETTING_UP)?)
        .with_single_cert(vec![certificate(identity)?], key(identity)?)
        .cannot(SETTING_UP)?;
    Ok(Arc::new(config).into())
}

/// A member's side.
pub(crate) fn connector(ca: &[u8], identity: &[u8]) -> Result<TlsConnector> {
    let config = ClientConfig::builder_with_provider(skep_http::crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .cannot(SETTING_UP)?
        .with_root_certificates(roots(ca)?)
        .with_client_auth_cert(vec![certificate(identity)?], key(identity)?)
        .cannot(SETTING_UP)?;
    Ok(Arc::new(config).into())
}

fn roots(ca: &[u8]) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate(ca)?).cannot(SETTING_UP)?;
    Ok(Arc::new(roots))
}

pub(crate) fn certificate(pem: &[u8]) -> Result<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem).cannot(SETTING_UP)
}

fn key(pem: &[u8]) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(pem).cannot(SETTING_UP)
}

/// Sends small messages at once, and has the kernel notice a peer that is gone.
pub(crate) fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PROBE_PAUSE)?;
    Ok(sockopt::set_tcp_keepintvl(stream, PROBE_PAUSE)?)
}

/// Returns a socket that leads to `stream`, and a handle that cuts the connection.
pub(crate) fn bridge(
    runtime: &Handle,
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
) -> io::Result<(UnixStream, AbortHandle)> {
    let (near, far) = UnixStream::pair()?;
    let task = runtime.spawn(join(adopt(runtime, far)?, stream));
    Ok((near, task.abort_handle()))
}

/// Carries bytes between two sockets until both directions have ended, with no thread of its own.
pub(crate) fn splice(runtime: &Handle, one: UnixStream, other: UnixStream) -> io::Result<()> {
    runtime.spawn(join(adopt(runtime, one)?, adopt(runtime, other)?));
    Ok(())
}

pub(crate) fn adopt(runtime: &Handle, socket: UnixStream) -> io::Result<tokio::net::UnixStream> {
    let _inside = runtime.enter();
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}

/// Unlike `copy_bidirectional`, this goes on with one direction when the other fails. A command
/// that ends with input unread still has its last output delivered.
pub(crate) async fn join(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let (from_one, to_one) = tokio::io::split(one);
    let (from_other, to_other) = tokio::io::split(other);
    let _ = tokio::try_join!(pass(from_one, to_other), pass(from_other, to_one));
}

async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while let Ok(1..) = from.read_buf(&mut buffer).await {
        let written = async {
            to.write_all(&buffer).await?;
            to.flush().await
        };
        if let Err(error) = written.await {
            // Closing a socket with unread input would reset it, and drop what is on its way out.
            let discard = async { tokio::io::copy(&mut from, &mut tokio::io::sink()).await };
            return match tokio::time::timeout(LINGER, discard).await {
                Ok(_) => Ok(()),
                Err(_) => Err(error),
            };
        }
        buffer.clear();
    }
    let _ = to.shutdown().await;
    Ok(())
}

/// Whether an error is that of a connection that has broken, and not of a file or a message.
pub(crate) fn is_cut(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
    matches!(
        error.kind(),
        BrokenPipe | ConnectionReset | TimedOut | UnexpectedEof | WouldBlock
    )
}
