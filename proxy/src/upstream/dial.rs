//! Opens connections to upstreams. Only an address that the policy has just judged is dialled.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::parent::Hop;
use super::trust::Trust;
use crate::error::Stop;
use crate::events::excerpt;
use crate::proxy::Shared;
use crate::wire::Wire;
use crate::{Failure, Host, Origin, Parent, Reach, Refusal, Roots, Scheme};

/// Lookups at once. Each blocks a thread, and goes on after its client has left.
const MAX_LOOKUPS: usize = 16;
/// Addresses of one name that are tried.
const MAX_ADDRESSES: usize = 8;
/// The wait before the next address is tried as well, from RFC 8305.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);

type Resolver = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Routes {
    pub(crate) roots: Vec<Roots>,
    pub(crate) parent: Option<Parent>,
    pub(crate) pins: Vec<(Host, IpAddr)>,
    pub(crate) resolver: Option<Resolver>,
}

pub(crate) struct Dialer {
    routes: Routes,
    trust: OnceCell<Trust>,
    lookups: Arc<Semaphore>,
    connections: Arc<Semaphore>,
}

pub(crate) struct Dialled {
    pub(crate) wire: Wire,
    /// Counts the connection until it is dropped.
    pub(crate) permit: OwnedSemaphorePermit,
    /// Set where the other end is a parent proxy that takes plain requests.
    pub(super) forwarder: Option<Hop>,
}

/// A TCP connection to `origin`, or a tunnel to it through the parent proxy.
pub(crate) async fn dial(shared: &Shared, origin: &Origin, reach: Reach) -> Result<Dialled, Stop> {
    let dialer = &shared.dialer;
    let permit = dialer.connections.clone().try_acquire_owned().map_err(|_| Refusal::limit("upstream connections"))?;
    let hop = dialer.routes.parent.as_ref().and_then(|parent| parent.hop_to(origin));
    let hop = hop.filter(|_| dialer.pinned(&origin.host).next().is_none());
    let wire = |stream: TcpStream| Wire::new(Box::new(stream), shared.limits.idle);
    let dialling = async {
        // Behind a parent a name is the parent's to resolve, and only a literal address can be judged here.
        let mut addresses = Vec::new();
        if hop.is_none() || origin.host.address().is_some() {
            addresses = judge(shared, origin, reach, dialer.resolve(&origin.host).await?)?;
        }
        let Some(hop) = hop else { return Ok((wire(connect(addresses, origin.port).await?), None)) };
        let reaching_parent = async {
            let plain = wire(connect(dialer.resolve(&hop.origin.host).await?, hop.origin.port).await?);
            if hop.origin.scheme != Scheme::Https {
                return Ok(plain);
            }
            Ok(Wire::new(Box::new(dialer.secure(plain, &hop.origin.host, false).await?), shared.limits.idle))
        };
        let mut wire = reaching_parent.await.map_err(|cause: Failure| Failure::Parent(cause.to_string()))?;
        if origin.scheme == Scheme::Http {
            return Ok((wire, Some(hop)));
        }
        hop.connect(&mut wire, origin).await?;
        Ok::<_, Stop>((wire, None))
    };
    let (wire, forwarder) = timeout(shared.limits.dial, dialling).await.map_err(too_slow)??;
    Ok(Dialled { wire, permit, forwarder })
}

pub(super) fn too_slow(_: tokio::time::error::Elapsed) -> Failure {
    Failure::Connect("no answer in time".into())
}

impl Dialer {
    pub(crate) fn new(routes: Routes, connections: usize) -> Self {
        let [lookups, connections] = [MAX_LOOKUPS, connections].map(|count| Arc::new(Semaphore::new(count)));
        Self { routes, trust: OnceCell::new(), lookups, connections }
    }

    pub(crate) fn roots(&self) -> &[Roots] {
        &self.routes.roots
    }

    pub(super) async fn secure(&self, wire: Wire, host: &Host, offer_http2: bool) -> Result<TlsStream<Wire>, Failure> {
        let load = || async {
            let roots = self.routes.roots.clone();
            spawn_blocking(move || Trust::load(&roots)).await.map_err(|cause| Failure::Connect(cause.to_string()))?
        };
        let trust = self.trust.get_or_try_init(load).await?;
        let name = ServerName::try_from(host.unbracketed()).map_err(|cause| Failure::Connect(cause.to_string()))?;
        let connector = TlsConnector::from(if offer_http2 { &trust.either } else { &trust.http1 }.clone());
        connector.connect(name, wire).await.map_err(|cause| {
            match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(why)) => Failure::Certificate(excerpt(&why.to_string())),
                _ => Failure::Connect(excerpt(&format!("TLS: {cause}"))),
            }
        })
    }

    fn pinned(&self, host: &Host) -> impl Iterator<Item = IpAddr> {
        self.routes.pins.iter().filter(move |(pinned, _)| pinned == host).map(|&(_, address)| address)
    }

    async fn resolve(&self, host: &Host) -> Result<Vec<IpAddr>, Failure> {
        let known: Vec<_> = host.address().into_iter().chain(self.pinned(host)).collect();
        if !known.is_empty() {
            return Ok(known);
        }
        // RFC 6761: these names are this machine, whatever a resolver says.
        if host.is_within("localhost") {
            return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        let (name, resolver) = (host.to_string(), self.routes.resolver.clone());
        let permit = self.lookups.clone().acquire_owned().await;
        let lookup = spawn_blocking(move || {
            let _permit = permit;
            match resolver {
                Some(resolver) => resolver(&name),
                None => Ok((&*name, 0).to_socket_addrs()?.map(|found| found.ip()).collect()),
            }
        });
        lookup.await.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| Failure::Resolve(cause.to_string()))
    }
}

/// Refuses a name as soon as one of its addresses is refused.
fn judge(shared: &Shared, origin: &Origin, reach: Reach, addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Refusal> {
    let addresses: Vec<_> = addresses.iter().map(IpAddr::to_canonical).collect();
    for &address in &addresses {
        let decide = |is_own| shared.policy.decide_address(origin, reach, address, is_own);
        decide(false)?;
        decide(true).or_else(|refusal| if is_own(address) { Err(refusal) } else { Ok(()) })?;
    }
    Ok(addresses)
}

/// Whether `address` is this machine's, asked of the kernel each time as addresses come and go. No packet is sent.
fn is_own(address: IpAddr) -> bool {
    // In doubt it is: only "not available" and "no such family" say otherwise.
    const EAFNOSUPPORT: i32 = 97;
    let binds = |address: IpAddr| match UdpSocket::bind((address, 0)) {
        Ok(_) => true,
        Err(cause) => cause.kind() != io::ErrorKind::AddrNotAvailable && cause.raw_os_error() != Some(EAFNOSUPPORT),
    };
    if !binds(address) {
        return false;
    }
    // With `ip_nonlocal_bind` every address binds, even one that is set aside for documentation. Then an address is
    // this machine's if the route to it starts from it.
    let (nobodys, any): (IpAddr, IpAddr) = match address {
        IpAddr::V4(_) => (Ipv4Addr::new(203, 0, 113, 254).into(), Ipv4Addr::UNSPECIFIED.into()),
        IpAddr::V6(_) => (Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1).into(), Ipv6Addr::UNSPECIFIED.into()),
    };
    let source = || UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((address, 9)).and(socket.local_addr()));
    !binds(nobodys)
        || source().map_or_else(|e| e.kind() != io::ErrorKind::NetworkUnreachable, |from| from.ip() == address)
}

/// Connects to the first address that answers, taking the two families in turn.
async fn connect(addresses: Vec<IpAddr>, port: u16) -> Result<TcpStream, Failure> {
    let first_is_v4 = addresses.first().is_some_and(IpAddr::is_ipv4);
    let (first, second): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|address| address.is_ipv4() == first_is_v4);
    let in_turn: Vec<_> = (0..MAX_ADDRESSES).flat_map(|at| [first.get(at), second.get(at)]).flatten().collect();
    let mut waiting = in_turn.into_iter().take(MAX_ADDRESSES);
    let (mut attempts, mut failure) = (JoinSet::new(), Failure::Resolve("it has no address".into()));
    loop {
        let finished = match waiting.next() {
            Some(&address) => {
                attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
                let Ok(finished) = timeout(NEXT_ADDRESS_AFTER, attempts.join_next()).await else { continue };
                finished
            }
            None => attempts.join_next().await,
        };
        let Some(finished) = finished else { return Err(failure) };
        match finished
            .unwrap_or_else(|cause| Err(cause.into()))
            .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
        {
            Ok(stream) => return Ok(stream),
            Err(cause) => failure = Failure::Connect(cause.to_string()),
        }
    }
}
