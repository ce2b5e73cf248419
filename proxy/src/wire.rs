//! A byte stream with look-ahead, large reads while data is flowing, and an idle deadline.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use tokio_rustls::TlsStream;

/// rustls asks for 4 KiB at a time. A stream that fills such a read is read in pieces of this size until it pauses.
const BULK_READ: usize = 128 << 10;
/// A TLS record of this size is likely to have another behind it: servers that start with small ones fill a packet.
const BULK_RECORD: usize = 1200;
/// A step of look-ahead: a ClientHello with a post-quantum key share fits.
const PEEK_READ: usize = 4 << 10;
/// The idle time is counted in this many ticks, so that traffic sets a counter and never touches the timer.
const IDLE_TICKS: u32 = 4;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// Implements `AsyncWrite` for a type that changes only how its field `stream` is read.
macro_rules! pass_writes_on {
    ($type:ty) => {
        impl tokio::io::AsyncWrite for $type {
            fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.stream).poll_write(cx, bytes)
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                slices: &[io::IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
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
    };
}
pub(crate) use pass_writes_on;

/// A TLS stream whose reads give all the records that have arrived. One at a time, each would cost a write of its own.
pub(crate) struct Records {
    stream: TlsStream<Wire>,
    /// What went wrong after the bytes that the last read gave.
    failure: Option<io::Error>,
}

impl Records {
    pub(crate) fn boxed(stream: impl Into<TlsStream<Wire>>) -> Box<dyn Stream> {
        Box::new(Self { stream: stream.into(), failure: None })
    }
}

impl AsyncRead for Records {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let mut room = out.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, out))?;
        // A short record is an event or the end of a message, which should not wait for a look at what follows.
        while room - out.remaining() >= BULK_RECORD && out.remaining() > 0 {
            room = out.remaining();
            if let Poll::Ready(Err(failure)) = Pin::new(&mut self.stream).poll_read(cx, out) {
                self.failure = Some(failure);
            }
        }
        Poll::Ready(Ok(()))
    }
}

pass_writes_on!(Records);

/// Copies both ways until both have ended, passing a half-close on. A direction that is at rest holds no buffer.
pub(crate) async fn splice(mut one: Wire, mut other: Wire) {
    let mut ended = [false; 2];
    let both = poll_fn(|cx| {
        let up = one.poll_pump(&mut other, &mut ended[0], cx)?;
        let down = other.poll_pump(&mut one, &mut ended[1], cx)?;
        if up.is_ready() && down.is_ready() { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
    });
    // Either side sees an error of the other as the end of its connection.
    let _ = both.await;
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

    /// Writes all that arrives to `to`, straight from the look-ahead, and then shuts `to` down.
    fn poll_pump(&mut self, to: &mut Self, ended: &mut bool, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut to = Pin::new(to);
        while !*ended {
            if !self.peeked().is_empty() {
                match ready!(to.as_mut().poll_write(cx, self.peeked()))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => self.taken += written,
                }
                continue;
            }
            self.taken = 0;
            self.ahead.clear();
            self.ahead.reserve(BULK_READ);
            let read = self.poll_ahead(cx);
            match self.watch(cx, read)? {
                Poll::Ready(0) => {
                    ready!(to.as_mut().poll_shutdown(cx))?;
                    *ended = true;
                }
                Poll::Ready(_) => {}
                Poll::Pending => {
                    self.ahead = Vec::new();
                    ready!(to.as_mut().poll_flush(cx))?;
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(Ok(()))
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
