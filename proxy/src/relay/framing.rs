//! Notices an HTTP/1 request that has both `Content-Length` and `Transfer-Encoding`.
//!
//! hyper drops the length of such a request before the proxy sees it, and frames it anew. That is safe, but only an
//! attempt at smuggling looks so, and it should be refused. This follows the stream just far enough to tell; what
//! reaches an upstream never depends on it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use crate::wire::{Stream, pass_writes_on};

/// The start of a line that is kept: enough for either header's name and a length.
const KEPT_BYTES: usize = 64;

#[derive(Clone, Copy)]
enum Expecting {
    Header { length: Option<u64>, is_chunked: bool },
    ChunkSize,
    Trailer,
}

const NEXT_REQUEST: Expecting = Expecting::Header { length: None, is_chunked: false };

pub(super) struct Watched {
    stream: Box<dyn Stream>,
    two_lengths: Arc<AtomicBool>,
    expecting: Expecting,
    line: Vec<u8>,
    /// Bytes of a body to pass over before the next line.
    body_left: u64,
}

impl Watched {
    pub(super) fn new(stream: Box<dyn Stream>, two_lengths: Arc<AtomicBool>) -> Self {
        Self { stream, two_lengths, expecting: NEXT_REQUEST, line: Vec::with_capacity(KEPT_BYTES), body_left: 0 }
    }

    fn follow(&mut self, mut bytes: &[u8]) {
        loop {
            let passed = usize::try_from(self.body_left).unwrap_or(usize::MAX).min(bytes.len());
            self.body_left -= passed as u64;
            bytes = &bytes[passed..];
            let end = memchr::memchr(b'\n', bytes);
            self.line.extend_from_slice(&bytes[..end.unwrap_or(bytes.len()).min(KEPT_BYTES - self.line.len())]);
            let Some(end) = end else { return };
            bytes = &bytes[end + 1..];
            self.end_line();
            self.line.clear();
        }
    }

    fn end_line(&mut self) {
        let line = self.line.trim_ascii();
        let after =
            |name: &[u8]| line.split_at_checked(name.len()).filter(|(start, _)| start.eq_ignore_ascii_case(name));
        let number = |digits: &[u8], radix| u64::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok();
        self.expecting = match self.expecting {
            Expecting::Header { length, is_chunked: true } if line.is_empty() => {
                self.two_lengths.fetch_or(length.is_some(), Ordering::Relaxed);
                Expecting::ChunkSize
            }
            Expecting::Header { length, .. } if line.is_empty() => {
                self.body_left = length.unwrap_or(0);
                NEXT_REQUEST
            }
            Expecting::Header { length, is_chunked } => Expecting::Header {
                length: after(b"content-length:").map(|(_, digits)| number(digits, 10).unwrap_or(0)).or(length),
                is_chunked: is_chunked || after(b"transfer-encoding:").is_some(),
            },
            Expecting::ChunkSize => match line.split(|&b| b == b';').next().and_then(|digits| number(digits, 16)) {
                Some(0) => Expecting::Trailer,
                size => {
                    self.body_left = size.unwrap_or(0);
                    Expecting::ChunkSize
                }
            },
            Expecting::Trailer if line.is_empty() => NEXT_REQUEST,
            Expecting::Trailer => Expecting::Trailer,
        };
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = out.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, out))?;
        self.follow(&out.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

pass_writes_on!(Watched);
