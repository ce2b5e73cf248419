//! Opens connections to upstreams. Only an address that the policy has just judged is dialled.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use super::own_address::is_own;
use super::parent::Hop;
use super::trust::{Offer, Trust};
use crate::error::Stop;
use crate::events::excerpt;
use crate::proxy::Shared;
use crate::tls::{self, Tls};
use crate::wire::Wire;
use crate::{Failure, Host, Origin, Parent, Policy, Reach, Refusal, RootCache, Roots, Scheme};

/// The most lookups at once. Each blocks a thread, and goes on after its client has left.
const MAX_LOOKUPS: usize = 16;
/// The most addresses of one name that are tried.
const MAX_ADDRESSES: usize = 8;
/// The wait before the next address is tried as well, from RFC 8305.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);

type Resolver = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

/// What a [`Builder`](crate::Builder) was told about reaching upstreams.
#[derive(Default)]
pub(crate) struct DialSettings {
    pub(crate) roots: Vec<Roots>,
    pub(crate) system_roots: Option<Arc<File>>,
    pub(crate) root_cache: RootCache,
    pub(crate) parent: Option<Parent>,
    pub(crate) pins: Vec<(Host, IpAddr)>,
    pub(crate) resolver: Option<Resolver>,
}

/// Resolves names and does TLS handshakes for one proxy, within its limits.
pub(crate) struct Dialer {
    settings: DialSettings,
    /// Loaded at the first handshake.
    trust: OnceCell<Trust>,
    lookups: Arc<Semaphore>,
    connections: Arc<Semaphore>,
}

/// An open connection towards an upstream.
pub(crate) struct Dialled {
    pub(crate) wire: Wire,
    /// Set where the other end is a parent proxy that takes plain requests.
    pub(super) forwarder: Option<Hop>,
    pub(crate) peer: Peer,
}

/// Where an open connection leads, for a later policy to judge.
pub(crate) struct Peer {
    origin: Origin,
    reach: Reach,
    /// `None` if a parent proxy resolved the name.
    address: Option<IpAddr>,
}

impl Peer {
    /// Fails if `policy` denies the origin, or refuses its address.
    pub(crate) fn check(&self, policy: &Policy) -> Result<(), Refusal> {
        policy.check_not_closed(&self.origin)?;
        match self.address {
            Some(address) => judge_address(policy, &self.origin, self.reach, address),
            None => Ok(()),
        }
    }
}

/// What [`open_wire`] connected to.
struct Opened {
    wire: Wire,
    /// The parent, if requests have to be addressed to it, as those of plain HTTP do.
    forwarder: Option<Hop>,
    address: Option<IpAddr>,
}

/// A TCP connection to `origin`, or a tunnel to it through the parent proxy.
pub(crate) async fn dial(shared: &Shared, origin: &Origin, reach: Reach) -> Result<Dialled, Stop> {
    // A request that a new rule has cut off may be on its way to another connection.
    shared.policy.current().check_not_closed(origin)?;

    let dialer = &shared.dialer;
    let permit = dialer
        .connections
        .clone()
        .try_acquire_owned()
        .map_err(|_| Refusal::limit("upstream connections"))?;
    let parent = dialer.parent_for(origin);
    let mut opened = timeout(shared.limits.dial, open_wire(shared, origin, reach, parent))
        .await
        .map_err(too_slow)??;
    opened.wire.hold(permit);
    Ok(Dialled {
        wire: opened.wire,
        forwarder: opened.forwarder,
        peer: Peer {
            origin: origin.clone(),
            reach,
            address: opened.address,
        },
    })
}

/// Connects to `origin`, directly or through `parent`.
async fn open_wire(
    shared: &Shared,
    origin: &Origin,
    reach: Reach,
    parent: Option<Hop>,
) -> Result<Opened, Stop> {
    let Some(parent) = parent else {
        let addresses = resolve_and_judge(shared, origin, reach).await?;
        let stream = connect(addresses, origin.port).await?;
        let peer = stream
            .peer_addr()
            .map_err(|cause| Failure::Connect(cause.to_string()))?;
        return Ok(Opened {
            wire: Wire::new(Box::new(stream), shared.limits.idle),
            forwarder: None,
            address: Some(peer.ip()),
        });
    };

    // A name is the parent's to resolve, so only a literal address can be judged here.
    if origin.host.address().is_some() {
        resolve_and_judge(shared, origin, reach).await?;
    }
    let mut wire = connect_to_parent(shared, &parent.origin)
        .await
        .map_err(|cause| Failure::Parent(cause.to_string()))?;
    let forwarder = if origin.scheme == Scheme::Http {
        Some(parent)
    } else {
        parent.connect(&mut wire, origin).await?;
        None
    };
    Ok(Opened {
        wire,
        forwarder,
        address: origin.host.address(),
    })
}

/// Connects to a parent proxy. The operator chose it, so the policy does not judge its address.
async fn connect_to_parent(shared: &Shared, parent: &Origin) -> Result<Wire, Failure> {
    let dialer = &shared.dialer;
    let addresses = dialer.resolve(&parent.host).await?;
    let stream = connect(addresses, parent.port).await?;
    let plain = Wire::new(Box::new(stream), shared.limits.idle);
    if parent.scheme != Scheme::Https {
        return Ok(plain);
    }
    let tls = dialer.secure(plain, &parent.host, Offer::Http1).await?;
    Ok(Wire::new(Box::new(tls), shared.limits.idle))
}

pub(super) fn too_slow(_: tokio::time::error::Elapsed) -> Failure {
    Failure::Connect("no answer in time".into())
}

impl Dialer {
    pub(crate) fn new(settings: DialSettings, connections: usize) -> Self {
        Self {
            settings,
            trust: OnceCell::new(),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            connections: Arc::new(Semaphore::new(connections)),
        }
    }

    pub(crate) fn roots(&self) -> &[Roots] {
        &self.settings.roots
    }

    /// Does a TLS handshake on `wire`, and verifies that the other end is `host`.
    pub(super) async fn secure(
        &self,
        wire: Wire,
        host: &Host,
        offer: Offer,
    ) -> Result<Tls, Failure> {
        let trust = self.trust.get_or_try_init(|| self.load_trust()).await?;
        let name = ServerName::try_from(host.unbracketed())
            .map_err(|cause| Failure::Connect(cause.to_string()))?;
        tls::connect(wire, trust.config(offer), name)
            .await
            .map_err(handshake_failure)
    }

    async fn load_trust(&self) -> Result<Trust, Failure> {
        let roots = self.settings.roots.clone();
        let system = self.settings.system_roots.clone();
        let cache = self.settings.root_cache.clone();
        spawn_blocking(move || Trust::load(&roots, system.as_deref(), &cache))
            .await
            .map_err(|cause| Failure::Connect(cause.to_string()))?
    }

    /// The parent proxy through which `origin` is reached, if any. A pinned host never has one.
    fn parent_for(&self, origin: &Origin) -> Option<Hop> {
        if self.pinned(&origin.host).next().is_some() {
            return None;
        }
        self.settings.parent.as_ref()?.hop_to(origin)
    }

    /// The addresses that were given for `host` in place of a lookup.
    fn pinned(&self, host: &Host) -> impl Iterator<Item = IpAddr> {
        self.settings
            .pins
            .iter()
            .filter(move |(pinned, _)| pinned == host)
            .map(|&(_, address)| address)
    }

    /// The addresses of `host`. A resolver is asked only for a name that is neither pinned nor
    /// local.
    async fn resolve(&self, host: &Host) -> Result<Vec<IpAddr>, Failure> {
        let known: Vec<_> = host
            .address()
            .into_iter()
            .chain(self.pinned(host))
            .collect();
        if !known.is_empty() {
            return Ok(known);
        }
        // RFC 6761: these names are this machine, whatever a resolver says.
        if host.is_within("localhost") {
            return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }

        let name = host.to_string();
        let resolver = self.settings.resolver.clone();
        let permit = self.lookups.clone().acquire_owned().await;
        let lookup = spawn_blocking(move || {
            let _permit = permit;
            match resolver {
                Some(resolver) => resolver(&name),
                None => system_lookup(&name),
            }
        });
        lookup
            .await
            .unwrap_or_else(|cause| Err(cause.into()))
            .map_err(|cause| Failure::Resolve(cause.to_string()))
    }
}

/// Asks the system's resolver, and blocks until it answers.
fn system_lookup(name: &str) -> io::Result<Vec<IpAddr>> {
    let found = (name, 0).to_socket_addrs()?;
    Ok(found.map(|address| address.ip()).collect())
}

fn handshake_failure(cause: io::Error) -> Failure {
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(why)) => {
            Failure::Certificate(excerpt(&why.to_string()))
        }
        _ => Failure::Connect(excerpt(&format!("TLS: {cause}"))),
    }
}

/// The addresses of `origin`, if the policy allows all of them. One refused address refuses the
/// name.
async fn resolve_and_judge(
    shared: &Shared,
    origin: &Origin,
    reach: Reach,
) -> Result<Vec<IpAddr>, Stop> {
    let resolved = shared.dialer.resolve(&origin.host).await?;
    let addresses: Vec<_> = resolved.iter().map(IpAddr::to_canonical).collect();
    let policy = shared.policy.current();
    for &address in &addresses {
        judge_address(&policy, origin, reach, address)?;
    }
    Ok(addresses)
}

fn judge_address(
    policy: &Policy,
    origin: &Origin,
    reach: Reach,
    address: IpAddr,
) -> Result<(), Refusal> {
    let decide = |is_own| policy.decide_address(origin, reach, address, is_own);
    decide(false)?;
    // Asking whether an address is this machine's takes system calls, so it is done only where the
    // answer matters.
    match decide(true) {
        Err(refusal) if is_own(address) => Err(refusal),
        _ => Ok(()),
    }
}

/// The first [`MAX_ADDRESSES`] of `addresses`, taking IPv4 and IPv6 in turn. The first address
/// stays first.
fn alternate_families(addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let first_is_v4 = addresses.first().is_some_and(IpAddr::is_ipv4);
    let (first_family, other_family): (Vec<_>, Vec<_>) = addresses
        .into_iter()
        .partition(|address| address.is_ipv4() == first_is_v4);
    (0..MAX_ADDRESSES)
        .flat_map(|at| [first_family.get(at), other_family.get(at)])
        .flatten()
        .copied()
        .take(MAX_ADDRESSES)
        .collect()
}

/// Connects to the first address that answers. The next is tried as soon as an attempt fails, or
/// after [`NEXT_ADDRESS_AFTER`], while earlier attempts go on.
async fn connect(addresses: Vec<IpAddr>, port: u16) -> Result<TcpStream, Failure> {
    let mut untried = alternate_families(addresses).into_iter();
    let mut attempts = JoinSet::new();
    let mut last_failure = Failure::Resolve("it has no address".into());
    loop {
        let finished = if let Some(address) = untried.next() {
            attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
            match timeout(NEXT_ADDRESS_AFTER, attempts.join_next()).await {
                Ok(finished) => finished,
                Err(_elapsed) => continue,
            }
        } else {
            attempts.join_next().await
        };
        let Some(finished) = finished else {
            return Err(last_failure);
        };

        let connected = finished.unwrap_or_else(|cause| Err(cause.into()));
        match connected.and_then(without_delay) {
            Ok(stream) => return Ok(stream),
            Err(cause) => last_failure = Failure::Connect(cause.to_string()),
        }
    }
}

fn without_delay(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    Ok(stream)
}
