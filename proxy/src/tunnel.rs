//! Joins two wires, and passes their bytes on unread.

use std::any::Any;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, splice};
use tokio::io::{AsyncWrite, Interest};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::wire::{MAX_BUFFER, Wire};

/// The pipes of all tunnels in this process. Linux limits how many one user has, and the rest of
/// that user's programs need theirs.
static PIPES: Semaphore = Semaphore::const_new(8);
/// A read of this size means that a direction carries enough to be worth a pipe.
const BULK: usize = 32 << 10;

/// Copies both ways until both have ended, passing a half-close on. A direction that is at rest
/// holds no buffer.
pub(crate) async fn join(mut one: Wire, mut other: Wire) {
    let mut up = Direction::default();
    let mut down = Direction::default();
    let both = poll_fn(|cx| {
        let up = up.poll(&mut one, &mut other, cx)?;
        let down = down.poll(&mut other, &mut one, cx)?;
        if up.is_ready() && down.is_ready() {
            Poll::Ready(io::Result::Ok(()))
        } else {
            Poll::Pending
        }
    });
    // Either side sees an error of the other as the end of its connection.
    let _ = both.await;
}

/// One half of a tunnel.
#[derive(Default)]
struct Direction {
    /// Once it has one, its bytes stay in the kernel.
    pipe: Option<Pipe>,
    has_ended: bool,
}

impl Direction {
    /// Passes on all that arrives. At the end of the stream it shuts `to` down.
    fn poll(
        &mut self,
        from: &mut Wire,
        to: &mut Wire,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while !self.has_ended {
            // What was read ahead comes before all that is still in the socket.
            if !from.peeked().is_empty() {
                match ready!(Pin::new(&mut *to).poll_write(cx, from.peeked()))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => from.skip(written),
                }
                continue;
            }

            let read = match &mut self.pipe {
                Some(pipe) => {
                    from.drop_peeked();
                    ready!(pipe.poll_empty(to, cx))?;
                    pipe.poll_fill(from, cx)?
                }
                None => from.poll_peek_anew(cx)?,
            };
            match read {
                Poll::Ready(0) => {
                    ready!(Pin::new(&mut *to).poll_shutdown(cx))?;
                    self.has_ended = true;
                    self.pipe = None;
                }
                Poll::Ready(BULK..) if self.pipe.is_none() => self.pipe = Pipe::between(from, to),
                Poll::Ready(_) => {}
                Poll::Pending => {
                    ready!(Pin::new(&mut *to).poll_flush(cx))?;
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A pipe for `splice`, which hands pages from one socket to another.
struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    /// How many bytes are in it.
    held: usize,
    _permit: SemaphorePermit<'static>,
}

impl Pipe {
    /// `None` unless both wires are sockets, and a pipe can be had.
    fn between(from: &Wire, to: &Wire) -> Option<Self> {
        Socket::of(from).and(Socket::of(to))?;
        let permit = PIPES.try_acquire().ok()?;
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        Some(Self {
            reader,
            writer,
            held: 0,
            _permit: permit,
        })
    }

    /// Call it only when the pipe is empty, so that only the socket can make it wait.
    fn poll_fill(&mut self, from: &mut Wire, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.held = ready!(poll_socket(from, Interest::READABLE, cx, |socket| {
            move_pages(socket, self.writer.as_fd(), 4 * MAX_BUFFER)
        }))?;
        Poll::Ready(Ok(self.held))
    }

    fn poll_empty(&mut self, to: &mut Wire, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.held > 0 {
            self.held -= ready!(poll_socket(to, Interest::WRITABLE, cx, |socket| {
                move_pages(self.reader.as_fd(), socket, self.held)
            }))?;
        }
        Poll::Ready(Ok(()))
    }
}

fn move_pages(from: BorrowedFd, to: BorrowedFd, length: usize) -> io::Result<usize> {
    let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
    Ok(splice(from, None, to, None, length, flags)?)
}

/// Makes `call` on the socket of `wire` once that is ready, within the wire's idle time.
fn poll_socket(
    wire: &mut Wire,
    interest: Interest,
    cx: &mut Context<'_>,
    call: impl Fn(BorrowedFd) -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    let socket = Socket::of(wire).ok_or(io::ErrorKind::Unsupported)?;
    let outcome = loop {
        match socket.poll_call(interest, cx, &call) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => break outcome,
        }
    };
    wire.check_idle(cx, outcome)
}

enum Socket<'a> {
    Tcp(&'a TcpStream),
    Unix(&'a UnixStream),
}

impl<'a> Socket<'a> {
    fn of(wire: &'a Wire) -> Option<Self> {
        let stream: &dyn Any = wire.stream();
        match stream.downcast_ref() {
            Some(tcp) => Some(Self::Tcp(tcp)),
            None => stream.downcast_ref().map(Self::Unix),
        }
    }

    fn poll_call(
        &self,
        interest: Interest,
        cx: &mut Context<'_>,
        call: impl Fn(BorrowedFd) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        ready!(match (self, interest.is_readable()) {
            (Self::Tcp(socket), true) => socket.poll_read_ready(cx),
            (Self::Tcp(socket), false) => socket.poll_write_ready(cx),
            (Self::Unix(socket), true) => socket.poll_read_ready(cx),
            (Self::Unix(socket), false) => socket.poll_write_ready(cx),
        })?;
        Poll::Ready(match self {
            Self::Tcp(socket) => socket.try_io(interest, || call(socket.as_fd())),
            Self::Unix(socket) => socket.try_io(interest, || call(socket.as_fd())),
        })
    }
}
