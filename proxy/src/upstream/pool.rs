//! HTTP connections to upstreams, kept for the next request.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{Request, Response, Uri, Version, header};
use http_body_util::{Either, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::timeout;

use super::dial::{Dialled, dial, too_slow};
use super::parent::Hop;
use crate::error::Stop;
use crate::proxy::{Shared, lock};
use crate::relay::{CONNECTION_WINDOW, MAX_BUFFER, STREAM_WINDOW, describe};
use crate::wire::{Records, Stream};
use crate::{Failure, Origin, Reach, Scheme};

/// Connections kept at most: more than a package manager uses at once.
const MAX_KEPT: usize = 128;
/// A connection unused for this long is not used again: load balancers and NAT forget it from a minute on.
const MAX_UNUSED: Duration = Duration::from_secs(50);

pub(crate) type RequestBody = Either<Incoming, Full<Bytes>>;

/// Which connections a request may use.
#[derive(Clone, PartialEq)]
pub(crate) struct Route {
    pub(crate) origin: Origin,
    /// A connection opened under a rule that reaches private addresses must not serve one that does not.
    pub(crate) reach: Reach,
    /// HTTP/2 is offered upstream only for a client that speaks it: nothing else needs translating upwards.
    pub(crate) http2: bool,
}

enum Sender {
    Http1 { sender: http1::SendRequest<RequestBody>, forwarder: Option<Hop> },
    Http2(http2::SendRequest<RequestBody>),
}

struct Kept {
    route: Route,
    sender: Sender,
    since: Instant,
}

pub(crate) struct Pool {
    /// The most recently used are at the back.
    kept: Mutex<VecDeque<Kept>>,
    capacity: usize,
}

impl Pool {
    pub(crate) fn new(connections: usize) -> Self {
        Self { kept: Mutex::default(), capacity: connections.min(MAX_KEPT) }
    }

    pub(crate) fn take(self: &Arc<Self>, route: &Route) -> Option<Lease> {
        let (mut kept, now) = (lock(&self.kept), Instant::now());
        while kept.pop_front_if(|oldest| now - oldest.since > MAX_UNUSED).is_some() {}
        let at = kept.iter().rposition(|one| {
            one.route == *route
                && match &one.sender {
                    Sender::Http1 { sender, .. } => sender.is_ready(),
                    Sender::Http2(sender) => sender.is_ready(),
                }
        })?;
        let Kept { route, sender, .. } = kept.remove(at)?;
        if let Sender::Http2(shared) = &sender {
            kept.push_back(Kept { route: route.clone(), sender: Sender::Http2(shared.clone()), since: now });
        }
        Some(Lease { pool: self.clone(), route, sender, is_reused: true })
    }

    fn keep(&self, route: Route, sender: Sender) {
        let mut kept = lock(&self.kept);
        kept.push_back(Kept { route, sender, since: Instant::now() });
        if kept.len() > self.capacity {
            kept.pop_front();
        }
    }
}

/// The use of a connection for one request.
pub(crate) struct Lease {
    pool: Arc<Pool>,
    route: Route,
    sender: Sender,
    is_reused: bool,
}

impl Lease {
    pub(crate) async fn open(shared: &Shared, route: &Route) -> Result<Self, Stop> {
        let Dialled { wire, permit, forwarder } = dial(shared, &route.origin, route.reach).await?;
        let (stream, is_http2): (Box<dyn Stream>, _) = if route.origin.scheme == Scheme::Https {
            let securing = shared.dialer.secure(wire, &route.origin.host, route.http2);
            let tls = timeout(shared.limits.dial, securing).await.map_err(too_slow)??;
            let is_http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
            (Records::boxed(tls), is_http2)
        } else {
            (Box::new(wire), false)
        };
        // A connection's errors reach the request that is using it.
        let sender = if is_http2 {
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(4 * STREAM_WINDOW)
                .initial_connection_window_size(64 * CONNECTION_WINDOW)
                .max_header_list_size(u32::try_from(shared.limits.header_bytes).unwrap_or(u32::MAX))
                .handshake(TokioIo::new(stream))
                .await
                .map_err(no_answer)?;
            tokio::spawn(async move { (connection.await, drop(permit)) });
            shared.pool.keep(route.clone(), Sender::Http2(sender.clone()));
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::Builder::new()
                .title_case_headers(true)
                .max_header_size(shared.limits.header_bytes)
                .max_buf_size(MAX_BUFFER.max(shared.limits.header_bytes))
                .handshake(TokioIo::new(stream))
                .await
                .map_err(no_answer)?;
            tokio::spawn(async move { (connection.with_upgrades().await, drop(permit)) });
            Sender::Http1 { sender, forwarder }
        };
        Ok(Self { pool: shared.pool.clone(), route: route.clone(), sender, is_reused: false })
    }

    /// Sends a request that has a `Host` header and a target in origin form.
    ///
    /// An upstream may close a kept connection at any moment. The request then goes on a new one, if it had not left yet
    /// or if sending it twice is harmless.
    pub(crate) async fn send(
        &mut self,
        shared: &Shared,
        mut head: Parts,
        mut body: RequestBody,
    ) -> Result<Response<Incoming>, Stop> {
        loop {
            let spare = (self.is_reused && head.method.is_idempotent() && body.is_end_stream()).then(|| head.clone());
            let request = Request::from_parts(self.address(head)?, body);
            let sent = match &mut self.sender {
                Sender::Http1 { sender, .. } => sender.try_send_request(request).await,
                Sender::Http2(sender) => sender.try_send_request(request).await,
            };
            let mut error = match sent {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            (head, body) = match (error.take_message(), spare) {
                (Some(unsent), _) if self.is_reused => unsent.into_parts(),
                (_, Some(head)) if !error.error().is_parse() => (head, Either::Right(Full::default())),
                _ => return Err(no_answer(error.into_error()).into()),
            };
            *self = Box::pin(Self::open(shared, &self.route)).await?;
        }
    }

    /// Gives the connection back, once the response has been read to its end.
    pub(crate) fn release(self) {
        if matches!(&self.sender, Sender::Http1 { sender, .. } if !sender.is_closed()) {
            self.pool.keep(self.route, self.sender);
        }
    }

    /// Spells the target as this connection needs it, even if it was spelled for another before.
    fn address(&self, mut head: Parts) -> Result<Parts, Failure> {
        let origin = &self.route.origin;
        let unspellable = |_| Failure::Connect("its name cannot be put in a request".into());
        let target = |uri: &Uri| uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        let absolute = |uri: &Uri| {
            let builder = Uri::builder().scheme(origin.scheme.as_str()).authority(origin.authority());
            builder.path_and_query(target(uri)).build().map_err(unspellable)
        };
        match &self.sender {
            Sender::Http2(_) => {
                (head.version, head.uri) = (Version::HTTP_2, absolute(&head.uri)?);
                head.headers.remove(header::HOST);
            }
            Sender::Http1 { forwarder: Some(Hop { authorization, .. }), .. } => {
                (head.version, head.uri) = (Version::HTTP_11, absolute(&head.uri)?);
                if let Some(authorization) = authorization {
                    head.headers.insert(header::PROXY_AUTHORIZATION, authorization.clone());
                }
            }
            Sender::Http1 { forwarder: None, .. } => {
                if head.uri.authority().is_some() {
                    head.uri = target(&head.uri).into();
                    head.headers.insert(
                        header::HOST,
                        origin.authority().parse().map_err(http::Error::from).map_err(unspellable)?,
                    );
                }
                head.version = Version::HTTP_11;
            }
        }
        Ok(head)
    }
}

fn no_answer(cause: hyper::Error) -> Failure {
    Failure::Answer(describe(&cause))
}
