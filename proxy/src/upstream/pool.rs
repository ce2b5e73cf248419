//! HTTP connections to upstreams, kept for the next request.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use hyper::client::conn::http2;
use tokio::runtime::{self, Handle};

use super::http1_client::Http1Client;
use super::lease::{Lease, RequestBody};
use crate::proxy::lock;
use crate::{Origin, Reach};

/// The most connections that are kept: more than a package manager uses at once.
const MAX_KEPT: usize = 128;
/// A connection unused for this long is not used again: load balancers and NAT forget it from a
/// minute on.
const MAX_UNUSED: Duration = Duration::from_secs(50);

/// Which connections a request may use.
#[derive(Clone, PartialEq)]
pub(crate) struct Route {
    pub(crate) origin: Origin,
    /// A connection opened under a rule that reaches private addresses must not serve one that does
    /// not.
    pub(crate) reach: Reach,
    /// Whether HTTP/2 is offered upstream. It is only for a client that speaks it, so that HTTP/1
    /// is never translated into HTTP/2.
    pub(crate) http2: bool,
    /// A socket is watched by the runtime that opened it, which on another thread would have to be
    /// woken for each read.
    runtime: runtime::Id,
}

impl Route {
    pub(crate) fn new(origin: &Origin, reach: Reach, http2: bool) -> Self {
        Self {
            origin: origin.clone(),
            reach,
            http2,
            runtime: Handle::current().id(),
        }
    }
}

/// The handle with which requests are sent on a connection.
pub(super) enum Sender {
    Http1(Http1Client),
    Http2(http2::SendRequest<RequestBody>),
}

impl Sender {
    fn is_ready(&self) -> bool {
        match self {
            // Nothing reads it meanwhile, so only its next request finds out.
            Self::Http1(_) => true,
            Self::Http2(sender) => sender.is_ready(),
        }
    }
}

struct KeptConnection {
    route: Route,
    sender: Sender,
    last_used: Instant,
}

/// The connections that a request may reuse.
///
/// An HTTP/1 connection leaves the pool while a request uses it. An HTTP/2 connection stays, since
/// requests share it.
pub(crate) struct Pool {
    /// The most recently used are at the back.
    kept: Mutex<VecDeque<KeptConnection>>,
    capacity: usize,
    /// Whether a task is there to close what goes unused.
    is_swept: AtomicBool,
}

impl Pool {
    pub(crate) fn new(connections: usize) -> Self {
        Self {
            kept: Mutex::default(),
            capacity: connections.min(MAX_KEPT),
            is_swept: AtomicBool::new(false),
        }
    }

    /// Leases the most recently used connection that is ready for a request on `route`.
    pub(crate) fn take(self: &Arc<Self>, route: &Route) -> Option<Lease> {
        let mut kept = lock(&self.kept);
        let now = Instant::now();
        drop_unused(&mut kept, now);

        let at = kept
            .iter()
            .rposition(|connection| connection.route == *route && connection.sender.is_ready())?;
        let KeptConnection { route, sender, .. } = kept.remove(at)?;
        if let Sender::Http2(shared) = &sender {
            kept.push_back(KeptConnection {
                route: route.clone(),
                sender: Sender::Http2(shared.clone()),
                last_used: now,
            });
        }
        Some(Lease::reused(self.clone(), route, sender))
    }

    /// Adds a connection. If the pool is full, the one that has been unused for the longest is
    /// dropped.
    pub(super) fn keep(self: &Arc<Self>, route: Route, sender: Sender) {
        let mut kept = lock(&self.kept);
        kept.push_back(KeptConnection {
            route,
            sender,
            last_used: Instant::now(),
        });
        if kept.len() > self.capacity {
            kept.pop_front();
        }
        if !self.is_swept.swap(true, Ordering::Relaxed) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }
}

fn drop_unused(kept: &mut VecDeque<KeptConnection>, now: Instant) {
    while let Some(oldest) = kept.front()
        && now - oldest.last_used > MAX_UNUSED
    {
        kept.pop_front();
    }
}

/// Closes connections that have gone unused, until there are none.
async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(MAX_UNUSED).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut kept = lock(&pool.kept);
        drop_unused(&mut kept, Instant::now());
        if kept.is_empty() {
            pool.is_swept.store(false, Ordering::Relaxed);
            return;
        }
    }
}
