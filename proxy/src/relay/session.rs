//! One client connection whose requests the proxy reads.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::HeaderValue;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::{OnceCell, OwnedSemaphorePermit};

use super::framing::Watched;
use super::service::answer;
use super::{CONNECTION_WINDOW, MAX_BUFFER, STREAM_WINDOW, describe};
use crate::error::Stop;
use crate::proxy::Shared;
use crate::wire::Stream;
use crate::{Origin, Refusal};

/// Requests at once on one HTTP/2 connection: the least that RFC 9113 recommends.
const MAX_STREAMS: u32 = 100;
/// Streams that a client may open and reset before the proxy has seen them. More is a flood, and ends the connection.
const MAX_UNSEEN_RESETS: usize = 20;

/// Where the requests of a connection may go.
pub(super) enum Target {
    /// To this origin alone. `authority` is its `Host` header.
    Fixed { origin: Origin, authority: HeaderValue },
    /// Nowhere: each is answered with this reason, which is already on record.
    Stopped { origin: Origin, stop: Stop },
    /// Each names its own in an absolute URL.
    InEachRequest,
}

impl Target {
    pub(super) fn new(origin: Origin, stop: Option<Stop>) -> Self {
        match (stop, origin.authority().try_into()) {
            (None, Ok(authority)) => Self::Fixed { origin, authority },
            (stop, _) => Self::Stopped { origin, stop: stop.unwrap_or(Refusal::BadDestination.into()) },
        }
    }

    pub(super) fn origin(&self) -> Option<&Origin> {
        match self {
            Self::Fixed { origin, .. } | Self::Stopped { origin, .. } => Some(origin),
            Self::InEachRequest => None,
        }
    }
}

pub(super) struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) target: Target,
    /// Set once a request had both `Content-Length` and `Transfer-Encoding`.
    pub(super) two_lengths: Arc<AtomicBool>,
    /// The streams of an HTTP/2 client wait for the first dial, since they can probably share its connection.
    pub(super) first_dial: OnceCell<()>,
    _permit: OwnedSemaphorePermit,
}

impl Session {
    pub(super) async fn serve(
        shared: &Arc<Shared>,
        target: Target,
        permit: OwnedSemaphorePermit,
        stream: Box<dyn Stream>,
        is_http2: bool,
    ) {
        let session = Arc::new(Self {
            shared: shared.clone(),
            target,
            two_lengths: Arc::default(),
            first_dial: OnceCell::new(),
            _permit: permit,
        });
        let serving = session.clone();
        let service = service_fn(move |request| {
            let session = serving.clone();
            async move { Ok::<_, Infallible>(answer(&session, request).await) }
        });
        let header_bytes = shared.limits.header_bytes;
        let served = if is_http2 {
            let connection = http2::Builder::new(TokioExecutor::new())
                .auto_date_header(false)
                .max_concurrent_streams(MAX_STREAMS)
                .max_pending_accept_reset_streams(MAX_UNSEEN_RESETS)
                .max_header_list_size(u32::try_from(header_bytes).unwrap_or(u32::MAX))
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_send_buf_size(MAX_BUFFER)
                .serve_connection(TokioIo::new(stream), service);
            Box::pin(connection).await
        } else {
            let connection = http1::Builder::new()
                .auto_date_header(false)
                .title_case_headers(true)
                .half_close(true)
                .max_header_size(header_bytes)
                .max_buf_size(MAX_BUFFER.max(header_bytes))
                .serve_connection(TokioIo::new(Watched::new(stream, session.two_lengths.clone())), service);
            Box::pin(connection.with_upgrades()).await
        };
        // hyper has answered what it could not parse. Other errors are a client that left, or an upstream's.
        let refusal = match served {
            Err(error) if error.is_parse_too_large() => Refusal::limit("header size"),
            Err(error) if error.is_parse() || is_http2_violation(&error) => Refusal::malformed(describe(&error)),
            _ => return,
        };
        shared.journal.stopped(refusal, session.target.origin(), None);
    }
}

fn is_http2_violation(error: &hyper::Error) -> bool {
    std::error::Error::source(error)
        .and_then(|cause| cause.downcast_ref::<h2::Error>())
        .is_some_and(h2::Error::is_library)
}
