//! A byte stream with look-ahead, large reads while data is flowing, and an idle deadline.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

/// rustls asks for 4 KiB at a time. A stream that fills such a read is read in pieces of this size until it pauses.
const BULK_READ: usize = 128 << 10;
/// A step of look-ahead: a ClientHello with a post-quantum key share fits.
const PEEK_READ: usize = 4 << 10;
/// The idle time is counted in this many ticks, so that traffic sets a counter and never touches the timer.
const IDLE_TICKS: u32 = 4;
/// The buffer for each direction of a tunnel: one TLS record.
const TUNNEL_BUFFER: usize = 16 << 10;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// Copies both ways until both have ended, passing a half-close on.
pub(crate) async fn splice(mut one: impl Stream, mut other: impl Stream) {
    // Either side sees an error of the other as the end of its connection.
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, TUNNEL_BUFFER, TUNNEL_BUFFER).await;
}

pub(crate) struct Wire {
    stream: Box<dyn Stream>,
    /// Read, and from `taken` on not yet handed over. It is freed whenever the stream pauses.
    ahead: Vec<u8>,
    taken: usize,
    in_bulk: bool,
    timer: Pin<Box<Sleep>>,
    tick: Duration,
    quiet_ticks: u32,
}

impl Wire {
    pub(crate) fn new(stream: Box<dyn Stream>, idle: Duration) -> Self {
        let tick = idle / IDLE_TICKS;
        Self { stream, ahead: Vec::new(), taken: 0, in_bulk: false, timer: Box::pin(sleep(tick)), tick, quiet_ticks: 0 }
    }

    /// What has arrived and is still to be read.
    pub(crate) fn peeked(&self) -> &[u8] {
        &self.ahead[self.taken..]
    }

    /// Waits until [`Self::peeked`] is longer.
    pub(crate) async fn peek_more(&mut self) -> io::Result<()> {
        self.ahead.reserve(PEEK_READ);
        match poll_fn(|cx| self.poll_ahead(cx)).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Peeks until a whole HTTP head has arrived, and gives its length, or `None` if that is over `limit`.
    pub(crate) async fn peek_head(&mut self, limit: usize) -> io::Result<Option<usize>> {
        let mut searched = 0;
        loop {
            let bytes = &self.peeked()[..self.peeked().len().min(limit)];
            let mut line_ends = memchr::memchr_iter(b'\n', &bytes[searched..]).map(|at| searched + at + 1);
            let end = line_ends.find(|&end| bytes[..end].ends_with(b"\n\r\n") || bytes[..end].ends_with(b"\n\n"));
            if end.is_some() || bytes.len() == limit {
                return Ok(end);
            }
            searched = bytes.len();
            self.peek_more().await?;
        }
    }

    pub(crate) fn skip(&mut self, count: usize) {
        self.taken += count;
    }

    fn poll_ahead(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        pin!(self.stream.read_buf(&mut self.ahead)).poll(cx)
    }

    fn poll_buffered(&mut self, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.peeked().is_empty() {
            self.taken = 0;
            self.ahead.clear();
            if !self.in_bulk {
                self.ahead = Vec::new();
                ready!(Pin::new(&mut self.stream).poll_read(cx, out))?;
                self.in_bulk = out.remaining() == 0 && out.capacity() < BULK_READ / 2;
                return Poll::Ready(Ok(()));
            }
            self.ahead.reserve(BULK_READ);
            if self.poll_ahead(cx)?.is_pending() {
                (self.ahead, self.in_bulk) = (Vec::new(), false);
                return Poll::Pending;
            }
        }
        let count = self.peeked().len().min(out.remaining());
        out.put_slice(&self.peeked()[..count]);
        self.taken += count;
        Poll::Ready(Ok(()))
    }

    /// Passes on the result of a read or a write, or fails one that has waited for too long.
    fn watch<T>(&mut self, cx: &mut Context<'_>, result: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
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

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let result = self.poll_buffered(cx, out);
        self.watch(cx, result)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.watch(cx, result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.watch(cx, result)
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
