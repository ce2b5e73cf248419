//! The byte streams under every connection, to clients and to upstreams.
//!
//! [`Wire`] adds look-ahead, large reads and an idle deadline to any stream.

use std::any::Any;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep, sleep};

/// The size of a read while data is flowing, and so the most that is buffered for one direction of
/// a connection or of an HTTP/2 stream.
pub(crate) const MAX_BUFFER: usize = 128 << 10;
/// The room that is made for each step of look-ahead. A ClientHello with a post-quantum key share
/// fits.
const PEEK_READ: usize = 4 << 10;
/// The idle time is counted in this many ticks of a timer. Traffic then only resets a counter, and
/// never has to touch the timer.
const IDLE_TICKS: u32 = 4;

/// Any byte stream that the proxy can serve or dial.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Any {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + Any> Stream for S {}

/// A stream that can be peeked at, that reads in large pieces while data is flowing, and that fails
/// once it has been idle for too long.
pub(crate) struct Wire {
    stream: Box<dyn Stream>,
    /// Bytes that were read ahead. The buffer is freed whenever the stream pauses.
    ahead: Vec<u8>,
    /// How many bytes of `ahead` have been handed over.
    taken: usize,
    /// Whether reads go through `ahead`, in pieces of [`MAX_BUFFER`].
    in_bulk: bool,
    /// Fires once in each `tick`.
    timer: Pin<Box<Sleep>>,
    tick: Duration,
    /// Ticks since a read or a write last made progress.
    quiet_ticks: u32,
    /// Counts a connection to an upstream until it is closed.
    permit: Option<OwnedSemaphorePermit>,
}

impl Wire {
    pub(crate) fn new(stream: Box<dyn Stream>, idle: Duration) -> Self {
        let tick = idle / IDLE_TICKS;
        Self {
            stream,
            ahead: Vec::new(),
            taken: 0,
            in_bulk: false,
            timer: Box::pin(sleep(tick)),
            tick,
            quiet_ticks: 0,
            permit: None,
        }
    }

    /// Holds `permit` for as long as the wire is open.
    pub(crate) fn hold(&mut self, permit: OwnedSemaphorePermit) {
        self.permit = Some(permit);
    }

    pub(crate) fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    /// What has arrived and is still to be read.
    pub(crate) fn peeked(&self) -> &[u8] {
        &self.ahead[self.taken..]
    }

    /// Waits until [`Self::peeked`] is longer.
    pub(crate) async fn peek_more(&mut self) -> io::Result<()> {
        self.ahead.reserve(PEEK_READ);
        let count = poll_fn(|cx| self.poll_ahead(cx)).await?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    /// Peeks until a whole HTTP head has arrived, and gives its length, or `None` if that is over
    /// `limit`.
    pub(crate) async fn peek_head(&mut self, limit: usize) -> io::Result<Option<usize>> {
        let mut searched = 0;
        loop {
            let bytes = &self.peeked()[..self.peeked().len().min(limit)];
            let end = end_of_head(bytes, searched);
            if end.is_some() || bytes.len() == limit {
                return Ok(end);
            }
            searched = bytes.len();
            self.peek_more().await?;
        }
    }

    /// Drops the first `count` bytes of [`Self::peeked`].
    pub(crate) fn skip(&mut self, count: usize) {
        self.taken += count;
    }

    /// Reads into the spare capacity of the look-ahead.
    fn poll_ahead(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        pin!(self.stream.read_buf(&mut self.ahead)).poll(cx)
    }

    /// Replaces [`Self::peeked`] by what has arrived since, and returns its length.
    pub(crate) fn poll_peek_anew(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.taken = 0;
        self.ahead.clear();
        self.ahead.reserve(MAX_BUFFER);
        let read = self.poll_ahead(cx);
        if read.is_pending() {
            self.drop_peeked();
        }
        self.check_idle(cx, read)
    }

    /// Empties [`Self::peeked`], and frees its buffer.
    pub(crate) fn drop_peeked(&mut self) {
        self.taken = 0;
        self.ahead = Vec::new();
    }

    /// Reads from the look-ahead if it holds anything. Else it reads the stream: directly, or
    /// through the look-ahead while in bulk.
    fn poll_buffered(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.peeked().is_empty() {
            self.taken = 0;
            self.ahead.clear();
            if !self.in_bulk || out.remaining() >= MAX_BUFFER / 2 {
                self.ahead = Vec::new();
                ready!(Pin::new(&mut self.stream).poll_read(cx, out))?;
                // A small buffer that was filled suggests that more is waiting.
                self.in_bulk = out.remaining() == 0 && out.capacity() < MAX_BUFFER / 2;
                return Poll::Ready(Ok(()));
            }
            self.ahead.reserve(MAX_BUFFER);
            if self.poll_ahead(cx)?.is_pending() {
                self.ahead = Vec::new();
                self.in_bulk = false;
                return Poll::Pending;
            }
        }

        let count = self.peeked().len().min(out.remaining());
        out.put_slice(&self.peeked()[..count]);
        self.taken += count;
        Poll::Ready(Ok(()))
    }

    /// Passes on the result of a read or a write, or fails one that has waited for too long.
    pub(crate) fn check_idle<T>(
        &mut self,
        cx: &mut Context<'_>,
        result: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if result.is_ready() {
            self.quiet_ticks = 0;
            return result;
        }
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if self.quiet_ticks >= IDLE_TICKS {
                return Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "the connection was idle for too long",
                )));
            }
            self.quiet_ticks += 1;
            self.timer.as_mut().reset(Instant::now() + self.tick);
        }
    }
}

/// Where the first empty line in `bytes` ends. Line ends before `from` have been looked at already.
pub(crate) fn end_of_head(bytes: &[u8], from: usize) -> Option<usize> {
    memchr::memchr_iter(b'\n', &bytes[from..])
        .map(|at| from + at + 1)
        .find(|&end| bytes[..end].ends_with(b"\n\r\n") || bytes[..end].ends_with(b"\n\n"))
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let result = self.poll_buffered(cx, out);
        self.check_idle(cx, result)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.check_idle(cx, result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.check_idle(cx, result)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
