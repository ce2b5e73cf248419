//! A stream that carries HTTP/1, with what has been read from it and not yet taken.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::HeadError;
use crate::proxy::lock;
use crate::wire::{MAX_BUFFER, Stream, end_of_head};

/// The room for a read, until one fills half of it. TLS can open a whole record in this much.
const SMALL_READ: usize = 20 << 10;
/// A connection at rest keeps a buffer of up to this size.
const KEPT_BUFFER: usize = 4 << 10;
/// Up to this length, a head is parsed after each read, so that what is not HTTP is told at once.
/// A longer one is parsed when its end has come, so that it costs no more for coming in pieces.
const EAGER_HEAD: usize = 1 << 10;
const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// Clones are the same connection: one can read a body while another writes.
#[derive(Clone)]
pub(crate) struct Connection(Arc<Mutex<State>>);

struct State {
    stream: Box<dyn Stream>,
    buffer: BytesMut,
    /// Whether the last read was large, so that the next should be.
    in_bulk: bool,
    /// Whether `buffer` has grown beyond [`KEPT_BUFFER`].
    is_large: bool,
    /// What is still to be written of [`CONTINUE`], before the next read.
    invitation: Option<&'static [u8]>,
}

impl State {
    /// Reads into the buffer, and returns false at the end of the stream.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        ready!(self.poll_invite(cx))?;
        let read = if self.in_bulk {
            self.buffer.reserve(MAX_BUFFER);
            pin!(self.stream.read_buf(&mut self.buffer)).poll(cx)
        } else {
            self.poll_small_read(cx)
        };
        self.is_large |= self.buffer.capacity() > KEPT_BUFFER;

        let Poll::Ready(count) = read? else {
            if self.is_large && self.buffer.is_empty() {
                self.buffer = BytesMut::new();
                self.is_large = false;
            }
            return Poll::Pending;
        };
        self.in_bulk = count >= SMALL_READ / 2;
        Poll::Ready(Ok(count > 0))
    }

    /// Reads on the stack, so that a small message needs only a small buffer.
    fn poll_small_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut room = [MaybeUninit::uninit(); SMALL_READ];
        let mut room = ReadBuf::uninit(&mut room);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut room))?;
        self.buffer.extend_from_slice(room.filled());
        Poll::Ready(Ok(room.filled().len()))
    }

    fn poll_invite(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(rest) = self.invitation {
            let stream = Pin::new(&mut self.stream);
            if rest.is_empty() {
                ready!(stream.poll_flush(cx))?;
                self.invitation = None;
                break;
            }
            match ready!(stream.poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.invitation = Some(&rest[count..]),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Connection {
    pub(crate) fn new(stream: Box<dyn Stream>) -> Self {
        Self(Arc::new(Mutex::new(State {
            stream,
            buffer: BytesMut::new(),
            in_bulk: false,
            is_large: false,
            invitation: None,
        })))
    }

    /// Reads a head of at most `limit` bytes. `parse` gives it with its length, or `None` if it is
    /// not whole yet.
    pub(crate) async fn read_head<T>(
        &self,
        limit: usize,
        parse: impl Fn(&[u8]) -> Result<Option<(T, usize)>, HeadError>,
    ) -> Result<T, HeadError> {
        let mut searched = 0;
        let mut step = |buffer: &mut BytesMut| {
            // Empty lines may come before a head.
            let blank = buffer.iter().take_while(|byte| b"\r\n".contains(byte));
            buffer.advance(blank.count());

            let bytes = &buffer[..buffer.len().min(limit)];
            if bytes.len() == searched && searched < limit {
                return Ok(None);
            }
            if (searched < EAGER_HEAD || end_of_head(bytes, searched).is_some())
                && let Some((head, length)) = parse(bytes)?
            {
                buffer.advance(length);
                return Ok(Some(head));
            }
            searched = bytes.len();
            if searched == limit {
                return Err(HeadError::TooLarge);
            }
            Ok(None)
        };
        let head = poll_fn(|cx| self.poll_take(cx, &mut step)).await?;
        head.ok_or(HeadError::Closed)
    }

    /// Reads until `take` gets something out of the buffer. `None` if the stream ends first.
    pub(super) fn poll_take<T, E: From<io::Error>>(
        &self,
        cx: &mut Context<'_>,
        mut take: impl FnMut(&mut BytesMut) -> Result<Option<T>, E>,
    ) -> Poll<Result<Option<T>, E>> {
        let mut state = lock(&self.0);
        loop {
            if let Some(taken) = take(&mut state.buffer)? {
                return Poll::Ready(Ok(Some(taken)));
            }
            if !ready!(state.poll_fill(cx))? {
                return Poll::Ready(Ok(None));
            }
        }
    }

    /// Whether the peer has neither sent anything since the last message, nor closed.
    pub(crate) async fn is_quiet(&self) -> bool {
        poll_fn(|cx| {
            let mut room = [0];
            let read = self.poll_bytes(cx, &mut ReadBuf::new(&mut room));
            Poll::Ready(read.is_pending())
        })
        .await
    }

    fn poll_bytes(&self, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let State { stream, buffer, .. } = &mut *lock(&self.0);
        if buffer.is_empty() {
            return Pin::new(stream).poll_read(cx, out);
        }
        out.put_slice(&buffer.split_to(buffer.len().min(out.remaining())));
        Poll::Ready(Ok(()))
    }

    /// Has the client told to send its request's body, as soon as that is wanted.
    pub(crate) fn invite_body(&self) {
        lock(&self.0).invitation = Some(CONTINUE);
    }

    /// Takes back an invitation that is still unsent, so that a response can follow. Returns
    /// whether there was one.
    pub(crate) async fn withdraw_invitation(&self) -> io::Result<bool> {
        poll_fn(|cx| {
            let mut state = lock(&self.0);
            if state.invitation.take_if(|rest| *rest == CONTINUE).is_some() {
                return Poll::Ready(Ok(true));
            }
            state.poll_invite(cx).map_ok(|()| false)
        })
        .await
    }

    /// Writes all of `bytes`, and flushes.
    pub(super) async fn send(&mut self, mut bytes: impl Buf) -> io::Result<()> {
        self.write_all_buf(&mut bytes).await?;
        self.flush().await
    }
}

/// For the bytes that follow an upgrade.
impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_bytes(cx, out)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut lock(&self.0).stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut lock(&self.0).stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).stream).poll_shutdown(cx)
    }
}
