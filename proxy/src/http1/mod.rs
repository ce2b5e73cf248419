//! HTTP/1 messages, read from and written to a connection (RFC 9112).
//!
//! No byte of a head or of a body's framing is passed on as it came. Each head is parsed, by
//! `httparse`, and written anew; each body is decoded and framed anew. So what an upstream takes
//! for a request is always what the policy has judged.
//!
//! Nothing here has a task of its own: the one that serves a client also reads and writes the
//! connection to its upstream.

mod connection;
mod framing;
mod parse;
mod receive;
mod send;
#[cfg(any(test, fuzzing))]
mod testing;
#[cfg(test)]
mod tests;

use std::io;

use bytes::Bytes;

pub(crate) use self::connection::Connection;
pub(crate) use self::framing::{Framing, keeps_alive};
pub(crate) use self::parse::{parse_request, parse_response};
pub(crate) use self::receive::{Body, Decoder};
pub(crate) use self::send::{Outgoing, SendError};
#[cfg(any(test, fuzzing))]
pub(crate) use self::testing::fuzz_messages;

/// The most headers in a head, and the most trailers.
const MAX_HEADERS: usize = 100;

/// Why no head could be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HeadError {
    #[error("the connection closed before a whole head had come")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the head is too large")]
    TooLarge,
    /// It holds none of the peer's text, which could repeat a secret.
    #[error("{0}")]
    Malformed(String),
}

impl HeadError {
    fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }
}

/// How a peer spelled a head, where that is not as the proxy would. It is among the head's
/// extensions, and without it each word of a name gets a capital.
#[derive(Clone, Default)]
pub(crate) struct Spelling {
    names: Vec<Bytes>,
    reason: Option<Bytes>,
}

/// `name`, with a capital at the start of each word and nowhere else.
fn title_case(name: &[u8]) -> impl Iterator<Item = u8> {
    let mut starts_word = true;
    name.iter().map(move |&byte| {
        if std::mem::replace(&mut starts_word, byte == b'-') {
            byte.to_ascii_uppercase()
        } else {
            byte.to_ascii_lowercase()
        }
    })
}
