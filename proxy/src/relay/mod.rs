//! The side that faces clients: from a connection's first bytes to each request and its response.
//!
//! `accept` finds out what a connection carries. If that is HTTP, a `session` runs a server on it,
//! and each request goes to the embedder's `service` or through an `exchange` with its upstream.
//! The answer comes back through `response`, and through `filter` if the host has a secret.

mod accept;
mod exchange;
mod filter;
mod grpc;
pub(crate) mod headers;
mod http1_server;
mod open_requests;
mod range;
mod response;
mod service;
mod session;
mod websocket;

pub(crate) use accept::{serve, serve_proxy_client, serve_relayed};
pub use service::{Content, Mask, Service, Upstreams};
#[cfg(any(test, fuzzing))]
pub(crate) use {filter::fuzz_body, filter::fuzz_range, websocket::fuzz_frames};

pub(crate) type BodyError = Box<dyn std::error::Error + Send + Sync>;
/// The body of a request or a response, as it arrives in HTTP/1 or in HTTP/2.
pub(crate) type Received = http_body_util::Either<crate::http1::Body, hyper::body::Incoming>;

/// The HTTP/2 flow-control window of a stream from a client, which is near. An upstream is further
/// away, and gets a multiple of this.
pub(crate) const STREAM_WINDOW: u32 = 256 << 10;
/// The same for a whole connection.
pub(crate) const CONNECTION_WINDOW: u32 = 1 << 20;

/// The text of one of hyper's errors, together with its cause, which hyper does not print.
pub(crate) fn describe(error: &hyper::Error) -> String {
    let text = match std::error::Error::source(error) {
        None => error.to_string(),
        // An HTTP/2 error prints the free text of a GOAWAY frame, in which an upstream could repeat
        // a secret. So only its code is given.
        Some(cause) => match cause.downcast_ref().and_then(h2::Error::reason) {
            Some(reason) => format!("{error}: HTTP/2 {reason:?}"),
            None => format!("{error}: {cause}"),
        },
    };
    crate::events::excerpt(&text)
}
