//! One client connection whose requests the proxy reads.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderValue;
use http_body_util::Either;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::{OnceCell, OwnedSemaphorePermit};

use super::open_requests::OpenRequests;
use super::service::answer;
use super::{CONNECTION_WINDOW, STREAM_WINDOW, describe, http1_server};
use crate::error::Stop;
use crate::http1::HeadError;
use crate::live_policy::unless;
use crate::proxy::Shared;
use crate::wire::{MAX_BUFFER, Stream};
use crate::{Origin, Policy, Refusal, Scheme};

/// Requests at once on one HTTP/2 connection: the least that RFC 9113 recommends.
const MAX_STREAMS: u32 = 100;
/// Streams that a client may open and reset before the proxy has seen them. More is a flood, and
/// ends the connection.
const MAX_UNSEEN_RESETS: usize = 20;

/// The version of HTTP that a client speaks.
#[derive(Clone, Copy)]
pub(super) enum HttpVersion {
    Http1,
    Http2,
}

/// Where the requests of a connection may go.
pub(super) enum Target {
    /// To this origin alone. `authority` is its `Host` header.
    Fixed {
        origin: Origin,
        authority: HeaderValue,
    },
    /// Nowhere. Each request is answered with this reason, which is already in the journal.
    Stopped { origin: Origin, stop: Stop },
    /// To this origin, once the policy allows it. Its refusal of the connection is already in the
    /// journal.
    Refused { origin: Origin },
    /// Each request names its own origin in an absolute URL, as the client of an HTTP proxy does.
    InEachRequest,
}

impl Target {
    /// The target for a connection to `origin`, which is stopped if there is a reason to.
    pub(super) fn new(origin: Origin, stop: Option<Stop>) -> Self {
        if let Some(stop) = stop {
            return Self::Stopped { origin, stop };
        }
        match origin.authority().try_into() {
            Ok(authority) => Self::Fixed { origin, authority },
            Err(_) => Self::Stopped {
                origin,
                stop: Refusal::BadDestination.into(),
            },
        }
    }

    pub(super) fn origin(&self) -> Option<&Origin> {
        match self {
            Self::Fixed { origin, .. }
            | Self::Stopped { origin, .. }
            | Self::Refused { origin } => Some(origin),
            Self::InEachRequest => None,
        }
    }
}

/// The state that the requests of one connection share.
pub(super) struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) target: Target,
    pub(super) has_had_request: AtomicBool,
    pub(super) open_requests: OpenRequests,
    /// The streams of an HTTP/2 client wait for the first dial, since they can probably share its
    /// connection.
    pub(super) first_dial: OnceCell<()>,
    /// Counts the connection against the limit for as long as anything holds the session.
    _permit: OwnedSemaphorePermit,
}

impl Session {
    /// Runs an HTTP server on `stream` until the connection ends.
    pub(super) async fn serve(
        shared: &Arc<Shared>,
        target: Target,
        permit: OwnedSemaphorePermit,
        stream: Box<dyn Stream>,
        version: HttpVersion,
    ) {
        let session = Arc::new(Self {
            shared: shared.clone(),
            target,
            has_had_request: AtomicBool::new(false),
            open_requests: OpenRequests::default(),
            first_dial: OnceCell::new(),
            _permit: permit,
        });
        let refused = shared.policy.refuses_later(|policy| session.check(policy));
        let served = match version {
            HttpVersion::Http1 => {
                unless(refused, Box::pin(http1_server::serve(&session, stream))).await
            }
            HttpVersion::Http2 => unless(refused, Box::pin(session.serve_http2(stream))).await,
        };

        let refusal = match served {
            Ok(served) => session.refusal_at_end(served),
            Err(refusal) => Some(refusal),
        };
        if let Some(refusal) = refusal {
            shared
                .journal
                .stopped(refusal, session.target.origin(), None);
        }
    }

    /// Returns once the connection has ended. The error is that of a client that broke the protocol.
    async fn serve_http2(self: &Arc<Self>, stream: Box<dyn Stream>) -> Result<(), HeadError> {
        let session = self.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let session = session.clone();
            session.has_had_request.store(true, Ordering::Relaxed);
            async move { Ok::<_, Infallible>(answer(&session, request.map(Either::Right)).await) }
        });
        let header_bytes = self.shared.limits.header_bytes;
        let served = http2::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_UNSEEN_RESETS)
            .max_header_list_size(u32::try_from(header_bytes).unwrap_or(u32::MAX))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(MAX_BUFFER)
            .serve_connection(TokioIo::new(stream), service)
            .await;
        match served {
            Err(error) if is_http2_violation(&error) => Err(HeadError::Malformed(describe(&error))),
            // Any other error comes from a client that left, or from an upstream.
            _ => Ok(()),
        }
    }

    /// Fails if a new `policy` closes the connection: it denies the origin, or refuses a request
    /// that is under way.
    fn check(&self, policy: &Policy) -> Result<(), Refusal> {
        if let Target::Fixed { origin, .. } = &self.target
            && self.shared.service_for(origin).is_none()
        {
            policy.check_not_closed(origin)?;
        }
        self.open_requests.check(policy)
    }

    /// What to record of the way in which the connection ended, if anything.
    fn refusal_at_end(&self, served: Result<(), HeadError>) -> Option<Refusal> {
        let shared = &self.shared;
        match (served, self.unused_tls_origin()) {
            (Ok(()), _) => {}
            (Err(HeadError::TooLarge), _) => return Some(Refusal::limit("header size")),
            (Err(cause), Some(origin)) => {
                let why = format_args!("it is not HTTP ({cause})");
                return Some(shared.needs_tunnel(origin, why));
            }
            (Err(cause), None) => return Some(Refusal::malformed(cause)),
        }

        // Some clients check a pinned certificate only after the handshake, and then leave. If the
        // origin has been reached before, its client has no pin.
        let origin = self.unused_tls_origin()?;
        if shared.journal.has_reached(origin) || !shared.may_tunnel(origin) {
            return None;
        }
        let why = "the client left before its first request, as one does that pins a certificate, \
                   has roots of its own or speaks no HTTP";
        Some(shared.needs_tunnel(origin, why))
    }

    /// The origin, if the client finished TLS with it and then sent no request.
    fn unused_tls_origin(&self) -> Option<&Origin> {
        let Target::Fixed { origin, .. } = &self.target else {
            return None;
        };
        if origin.scheme != Scheme::Https || self.has_had_request.load(Ordering::Relaxed) {
            return None;
        }
        Some(origin)
    }
}

/// Whether the HTTP/2 library itself ended the connection, as it does when a client breaks the
/// protocol.
fn is_http2_violation(error: &hyper::Error) -> bool {
    std::error::Error::source(error)
        .and_then(|cause| cause.downcast_ref::<h2::Error>())
        .is_some_and(h2::Error::is_library)
}
