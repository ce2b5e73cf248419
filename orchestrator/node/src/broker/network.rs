//! Hands each connection from the guest's network shim to the proxy, and keeps its rules current.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use skep_guest::egress::{self, Destination};
use skep_model::network::{Amendments, NetworkPolicy};
use skep_model::{Context, Ending, Error, Result};
use skep_proxy::Proxy;
use skep_vmm::Listener;
use tokio::io::AsyncReadExt;

use super::{Report, Reporter};
use crate::egress::{Values, Withheld};

/// The shim sends its header at once. This is long so that it also holds for a guest that is badly
/// overloaded.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);

/// The colony's proxy, with the policy that the colony was launched with.
#[derive(Clone)]
pub(super) struct Egress {
    pub(super) proxy: Proxy,
    pub(super) launched_with: NetworkPolicy,
}

impl Egress {
    /// Enforces `amendments` from now on, and closes the connections that they refuse.
    pub(super) fn amend(&self, amendments: &Amendments) -> Result<()> {
        let policy = self.launched_with.amended(amendments).proxy_policy()?;
        self.proxy.replace_policy(policy).map_err(Error::failed)
    }
}

/// How a guest's connections say where they are to go.
#[derive(Clone, Copy)]
pub(super) enum Addressing {
    /// The shim puts a header before each.
    ByHeader,
    /// The guest has no shim, and its programs take this for an HTTP proxy.
    AsProxyClient,
}

/// Serves the guest's connections on one thread, and takes refreshed secrets from `supply` on
/// another.
pub(super) fn start(
    proxy: Proxy,
    listener: Listener,
    addressing: Addressing,
    mut supply: UnixStream,
    withheld: Withheld,
    reporter: Reporter,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .cannot("start the proxy")?;
    rustix::io::ioctl_fionbio(&listener, true).cannot("start the proxy")?;

    let refreshed = proxy.clone();
    std::thread::spawn(move || {
        while let Ok(Some(values)) = Values::receive(&mut supply) {
            withheld.refresh(values.named());
            if let Err(error) = values.apply(&refreshed) {
                tracing::warn!("{error}");
            }
        }
    });
    std::thread::spawn(move || runtime.block_on(accept(proxy, listener, addressing, reporter)));
    Ok(())
}

/// Serves each of the guest's connections as a task of its own. Returns once the VM is gone.
async fn accept(
    proxy: Proxy,
    listener: Listener,
    addressing: Addressing,
    reporter: Reporter,
) -> io::Result<()> {
    // A copy of the descriptor tells tokio when the listener is ready; nothing is read through it.
    let readiness =
        tokio::net::UnixDatagram::from_std(listener.as_fd().try_clone_to_owned()?.into())?;
    loop {
        let accepted = readiness
            .async_io(tokio::io::Interest::READABLE, || listener.accept())
            .await;
        match accepted {
            Ok(stream) => {
                tokio::spawn(serve(proxy.clone(), stream, addressing, reporter.clone()));
            }
            // That connection is lost, but later ones may find a descriptor free.
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {}
            Err(error) => return Err(error),
        }
    }
}

/// Serves one connection. The shim writes only valid headers, so an invalid one flags the colony.
async fn serve(
    proxy: Proxy,
    stream: UnixStream,
    addressing: Addressing,
    reporter: Reporter,
) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    let mut stream = tokio::net::UnixStream::from_std(stream)?;
    if let Addressing::AsProxyClient = addressing {
        proxy.serve_proxy_client(stream).await;
        return Ok(());
    }
    let destination = tokio::time::timeout(HEADER_TIMEOUT, read_destination(&mut stream)).await?;
    match destination {
        Ok(Destination { host, port, .. }) => proxy.serve(&host.to_string(), port, stream).await,
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            reporter.send(&Report::Ended(Ending::defeat(format_args!(
                "the guest forged a network header: {error}"
            ))));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Reads the header that names a connection's destination, and no byte beyond it. An invalid header
/// gives [`ErrorKind::InvalidData`].
async fn read_destination(stream: &mut tokio::net::UnixStream) -> io::Result<Destination> {
    let forged = |violation| io::Error::new(ErrorKind::InvalidData, violation);

    // The prefix says how long the whole header is.
    let mut prefix = [0; egress::PREFIX_LEN];
    stream.read_exact(&mut prefix).await?;
    let mut header = prefix.to_vec();
    header.resize(egress::header_len(&prefix).map_err(forged)?, 0);
    stream.read_exact(&mut header[egress::PREFIX_LEN..]).await?;

    match egress::parse(&header).map_err(forged)? {
        Some((destination, _)) => Ok(destination),
        None => Err(ErrorKind::UnexpectedEof.into()),
    }
}
