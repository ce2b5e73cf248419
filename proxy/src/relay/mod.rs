//! The side that faces clients: from a connection's first bytes to each request and its response.

mod accept;
mod exchange;
mod filter;
mod framing;
mod headers;
mod response;
mod service;
mod session;
mod websocket;

pub(crate) use accept::{serve, serve_proxy_client};
pub use service::{Content, Mask, Service, Upstreams};
#[cfg(any(test, fuzzing))]
pub(crate) use {filter::fuzz_body, websocket::fuzz_frames};

type BodyError = Box<dyn std::error::Error + Send + Sync>;

/// The most that is buffered for one direction of an HTTP/1 connection or of an HTTP/2 stream.
pub(crate) const MAX_BUFFER: usize = 128 << 10;
/// HTTP/2 flow control towards a client, which is near. An upstream is further away, and gets multiples of these.
pub(crate) const STREAM_WINDOW: u32 = 256 << 10;
pub(crate) const CONNECTION_WINDOW: u32 = 1 << 20;

/// An error of hyper's with its cause, which hyper does not print.
pub(crate) fn describe(error: &hyper::Error) -> String {
    let cause = std::error::Error::source(error).map(|cause| {
        // An HTTP/2 error prints the free text of a GOAWAY frame, in which an upstream could repeat a secret.
        match cause.downcast_ref().and_then(h2::Error::reason) {
            Some(reason) => format!(": HTTP/2 {reason:?}"),
            None => format!(": {cause}"),
        }
    });
    crate::events::excerpt(&format!("{error}{}", cause.unwrap_or_default()))
}
