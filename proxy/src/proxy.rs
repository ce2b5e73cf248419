//! The proxy and its builder.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;

use crate::authority::Authority;
use crate::journal::{Journal, Sink};
use crate::live_policy::LivePolicy;
use crate::policy::tunnel_to;
use crate::secrets::Vault;
use crate::upstream::{DialSettings, Dialer, Pool};
use crate::wire::Wire;
use crate::{
    Credential, Error, Event, Host, Limits, Origin, Parent, Policy, Refusal, RootCache, Roots,
    Service, Summary, Verdict, relay,
};

/// Locks `mutex` even if it is poisoned. Every critical section in this crate leaves its data
/// whole, so a panic in one task need not stop the others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One policy, one CA and one set of placeholders. Clones share them.
///
/// Connections must be served on a tokio runtime with I/O and time enabled.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

/// The state that all connections of one proxy share.
pub(crate) struct Shared {
    pub(crate) policy: LivePolicy,
    pub(crate) limits: Limits,
    pub(crate) authority: Authority,
    pub(crate) vault: Vault,
    pub(crate) journal: Journal,
    pub(crate) dialer: Dialer,
    pub(crate) pool: Arc<Pool>,
    /// One permit for each client connection that may be open.
    pub(crate) connections: Arc<Semaphore>,
    pub(crate) service: Option<Arc<dyn Service>>,
}

impl Shared {
    /// The policy's verdict on `origin`. One that the service claims is always intercepted.
    pub(crate) fn decide(&self, origin: &Origin) -> Verdict {
        if self.service_for(origin).is_some() {
            return Verdict::Intercept;
        }
        self.policy.current().decide(origin)
    }

    /// Whether a `tunnel://` rule for `origin` would take effect.
    pub(crate) fn may_tunnel(&self, origin: &Origin) -> bool {
        self.service_for(origin).is_none() && self.policy.current().may_tunnel(origin)
    }

    /// A refusal for what only a tunnel can carry. It names the rule, unless `origin` has to be
    /// decrypted.
    pub(crate) fn needs_tunnel(&self, origin: &Origin, detail: impl Display) -> Refusal {
        if self.may_tunnel(origin) {
            Refusal::NeedsTunnel {
                detail: detail.to_string(),
                allow: tunnel_to(origin),
            }
        } else {
            Refusal::malformed(detail)
        }
    }

    /// The embedder's service, if it claims `origin`.
    pub(crate) fn service_for(&self, origin: &Origin) -> Option<&Arc<dyn Service>> {
        self.service
            .as_ref()
            .filter(|service| service.claims(origin))
    }
}

impl Proxy {
    /// Starts to build a proxy that enforces `policy`.
    pub fn builder(policy: Policy) -> Builder {
        Builder {
            policy,
            credentials: BTreeMap::new(),
            limits: Limits::default(),
            sink: None,
            service: None,
            authority: None,
            dial: DialSettings::default(),
        }
    }

    /// The certificate of the proxy's CA, as PEM. Clients must trust it.
    pub fn ca_pem(&self) -> &str {
        self.0.authority.pem()
    }

    /// The CA's certificate, followed by those of [`Builder::roots`]. A client needs the latter
    /// because it verifies a tunnelled origin by itself.
    pub fn trusted_pem(&self) -> String {
        let mut pem = self.ca_pem().to_owned();
        for roots in self.0.dialer.roots() {
            pem += &roots.to_string();
        }
        pem
    }

    /// The environment for clients: each variable and its placeholder.
    ///
    /// A token's variable is its name. AWS keys have `AWS_ACCESS_KEY_ID` and
    /// `AWS_SECRET_ACCESS_KEY`.
    pub fn placeholders(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.vault.placeholders()
    }

    /// Gives the secret `name` a new value. Its placeholder stays, and the last few values are
    /// still masked.
    pub fn replace_secret(&self, name: &str, credential: Credential) -> Result<(), Error> {
        self.0.vault.replace(name, credential)
    }

    /// Enforces `policy` from the next request on, also on connections that are open. It closes each
    /// tunnel, and each connection with a request under way, that `policy` refuses.
    ///
    /// Ports that were reserved stay so. It fails if `policy` binds other secrets, since clients
    /// have their placeholders already.
    pub fn replace_policy(&self, mut policy: Policy) -> Result<(), Error> {
        let current = self.0.policy.current();
        if policy.bindings != current.bindings {
            return Err(Error::new("a running proxy cannot bind other secrets"));
        }
        policy.reserved_ports.extend(&current.reserved_ports);
        policy.reserved_ports.sort_unstable();
        policy.reserved_ports.dedup();
        self.0.policy.replace(policy);
        Ok(())
    }

    /// Serves one connection that a client opened to `host` and `port`, until it ends.
    ///
    /// The stream may carry TLS, plain HTTP or, where a `tcp://` rule names the destination,
    /// anything. `host` is not trusted. The outcome is told to the client and to the event sink.
    pub async fn serve(
        &self,
        host: &str,
        port: u16,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let wire = Wire::new(Box::new(stream), self.0.limits.idle);
        relay::serve(&self.0, host, port, wire).await;
    }

    /// Serves a client that has this as its HTTP proxy: one `CONNECT`, or plain requests for
    /// absolute URLs.
    pub async fn serve_proxy_client(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let wire = Wire::new(Box::new(stream), self.0.limits.idle);
        relay::serve_proxy_client(&self.0, wire).await;
    }

    /// Serves HTTP/1 requests to `origin` that another proxy has decrypted and passed on. The
    /// connection is closed unless the [`Service`] claims that origin.
    pub async fn serve_relayed(
        &self,
        origin: Origin,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let wire = Wire::new(Box::new(stream), self.0.limits.idle);
        relay::serve_relayed(&self.0, origin, wire).await;
    }

    /// The origins that were reached and refused so far.
    pub fn summary(&self) -> Summary {
        self.0.journal.summary()
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy")
            .field("policy", &self.0.policy.current())
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Proxy`].
#[must_use]
pub struct Builder {
    policy: Policy,
    credentials: BTreeMap<String, Credential>,
    limits: Limits,
    sink: Option<Sink>,
    service: Option<Arc<dyn Service>>,
    authority: Option<Authority>,
    dial: DialSettings,
}

impl Builder {
    /// Gives the value of a secret that the policy binds.
    pub fn secret(mut self, name: &str, credential: Credential) -> Self {
        self.credentials.insert(name.to_owned(), credential);
        self
    }

    /// Trusts `roots` for upstreams, beside the system's.
    pub fn roots(mut self, roots: Roots) -> Self {
        self.dial.roots.push(roots);
        self
    }

    /// Shares the system's roots with the other proxies that are given this `cache`.
    pub fn root_cache(mut self, cache: RootCache) -> Self {
        self.dial.root_cache = cache;
        self
    }

    /// Reads the system's roots from this PEM file instead of from [`crate::SYSTEM_ROOTS`]. It is
    /// for a process that can open no file by the time of its first handshake.
    pub fn system_roots(mut self, file: std::fs::File) -> Self {
        self.dial.system_roots = Some(Arc::new(file));
        self
    }

    /// Reaches upstreams through another proxy.
    pub fn parent(mut self, parent: Parent) -> Self {
        self.dial.parent = Some(parent);
        self
    }

    /// Dials `address` for `host`, with no resolver and no parent proxy. The policy still judges
    /// the address.
    pub fn pin(mut self, host: Host, address: IpAddr) -> Self {
        self.dial.pins.push((host, address));
        self
    }

    /// Resolves names with `resolver` instead of the system's. It may block.
    pub fn resolver(
        mut self,
        resolver: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static,
    ) -> Self {
        self.dial.resolver = Some(Arc::new(resolver));
        self
    }

    /// Calls `sink` with each event that the limits admit. It runs on the runtime, so it should be
    /// quick.
    pub fn events(mut self, sink: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.sink = Some(Box::new(sink));
        self
    }

    /// Has `service` answer for the origins that it claims.
    pub fn service(mut self, service: impl Service + 'static) -> Self {
        self.service = Some(Arc::new(service));
        self
    }

    /// Uses a CA that was made ahead, so that clients can trust it before the policy is known.
    pub fn authority(mut self, authority: Authority) -> Self {
        self.authority = Some(authority);
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Makes the CA and the placeholders. It needs no runtime, and reads no file and no environment
    /// variable.
    pub fn build(self) -> Result<Proxy, Error> {
        let limits = self.limits.clamped();
        Ok(Proxy(Arc::new(Shared {
            authority: self.authority.map_or_else(Authority::new, Ok)?,
            vault: Vault::new(&self.policy.bindings, self.credentials)?,
            journal: Journal::new(self.sink, &limits),
            dialer: Dialer::new(self.dial, 2 * limits.connections),
            pool: Arc::new(Pool::new(limits.connections)),
            connections: Arc::new(Semaphore::new(limits.connections)),
            service: self.service,
            policy: LivePolicy::new(self.policy),
            limits,
        })))
    }
}
