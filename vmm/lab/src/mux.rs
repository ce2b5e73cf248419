//! Carries many sockets over the lab's one serial link. Each has a window of its own, so a stalled reader holds up
//! neither the others nor the watchdog.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use rustix::net::{Shutdown, shutdown};
use serde::{Deserialize, Serialize};

use crate::wire::{CHUNK, Frame, Kind, Sender};

/// Chunks that may be unacknowledged at once: enough to keep the link busy.
const WINDOW: usize = 8;

/// Where a new stream leads on the other side.
#[derive(Serialize, Deserialize)]
pub(crate) enum Target {
    Job,
    /// A TCP port on loopback.
    Port(u16),
}

/// Which end this is. Each numbers its streams from its own value, in steps of two.
pub(crate) enum Side {
    Host,
    Lab,
}

pub(crate) struct Mux {
    pub(crate) link: Sender<File>,
    streams: Mutex<HashMap<u32, Inbox>>,
    next: AtomicU32,
    start_job: fn() -> io::Result<OwnedFd>,
}

struct Inbox {
    data: mpsc::Sender<Vec<u8>>,
    acks: mpsc::Sender<()>,
}

impl Mux {
    pub(crate) fn new(link: File, side: Side, start_job: fn() -> io::Result<OwnedFd>) -> Arc<Self> {
        Arc::new(Self { link: Sender::new(link), streams: Mutex::default(), next: (side as u32).into(), start_job })
    }

    /// Joins `socket` to `target` on the other side.
    pub(crate) fn open(self: &Arc<Self>, socket: OwnedFd, target: Target) {
        let number = self.next.fetch_add(2, Ordering::Relaxed);
        self.carry(number, move |mux| mux.link.send_json(Kind::Open, number, &target).map(|()| socket));
    }

    /// Joins each connection to `listener` to the loopback port `to` on the other side.
    pub(crate) fn forward(self: &Arc<Self>, listener: TcpListener, to: u16) {
        let mux = Arc::clone(self);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let _ = socket.set_nodelay(true);
                mux.open(socket.into(), Target::Port(to));
            }
        });
    }

    /// Acts on a frame from the link, and never blocks. Frames that are not about streams are ignored.
    pub(crate) fn deliver(self: &Arc<Self>, frame: Frame) {
        // A stream may have ended while its frames were on their way.
        match frame.kind {
            Kind::Open => self.carry(frame.number, move |mux| match frame.json()? {
                Target::Job => (mux.start_job)(),
                Target::Port(port) => {
                    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
                    socket.set_nodelay(true).map(|()| socket.into())
                }
            }),
            Kind::Data => drop(self.streams().get(&frame.number).map(|inbox| inbox.data.send(frame.payload))),
            Kind::Ack => drop(self.streams().get(&frame.number).map(|inbox| inbox.acks.send(()))),
            Kind::Reset => drop(self.streams().remove(&frame.number)),
            _ => {}
        }
    }

    fn carry(self: &Arc<Self>, number: u32, connect: impl FnOnce(&Self) -> io::Result<OwnedFd> + Send + 'static) {
        let ((data, incoming), (acks, acked)) = (mpsc::channel(), mpsc::channel());
        self.streams().insert(number, Inbox { data, acks });
        let mux = Arc::clone(self);
        thread::spawn(move || {
            if connect(&mux).and_then(|socket| mux.pump(number, &socket.into(), incoming, acked)).is_err() {
                let _ = mux.link.send(Kind::Reset, number, &[]);
            }
            mux.streams().remove(&number);
        });
    }

    fn pump(
        &self,
        number: u32,
        mut socket: &File,
        incoming: mpsc::Receiver<Vec<u8>>,
        acked: mpsc::Receiver<()>,
    ) -> io::Result<()> {
        thread::scope(|scope| {
            let outgoing = scope.spawn(move || {
                // A socket that fails has ended like any other.
                let read = |chunk: &mut [u8]| { socket }.read(chunk).unwrap_or(0);
                send_windowed(read, |chunk| self.link.send(Kind::Data, number, chunk), &acked)
            });
            for chunk in incoming {
                if chunk.is_empty() {
                    let _ = shutdown(socket, Shutdown::Write);
                    return Ok(());
                }
                // What the socket said before it closed must get across ahead of the reset.
                if let Err(cause) = socket.write_all(&chunk)
                    && outgoing.is_finished()
                {
                    return Err(cause);
                }
                self.link.send(Kind::Ack, number, &[])?;
            }
            let _ = shutdown(socket, Shutdown::Both);
            Ok(())
        })
    }

    fn streams(&self) -> MutexGuard<'_, HashMap<u32, Inbox>> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sends each chunk that `read` gives, up to and including the empty one, never more than a window ahead of `acked`.
pub(crate) fn send_windowed(
    mut read: impl FnMut(&mut [u8]) -> usize,
    send: impl Fn(&[u8]) -> io::Result<()>,
    acked: &mpsc::Receiver<()>,
) {
    let mut chunk = vec![0; CHUNK];
    for sent in 0_usize.. {
        if sent >= WINDOW && acked.recv().is_err() {
            return;
        }
        let length = read(&mut chunk);
        if send(&chunk[..length]).is_err() || length == 0 {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    /// A job that echoes its input.
    fn echo() -> io::Result<OwnedFd> {
        let (near, far) = UnixStream::pair()?;
        thread::spawn(move || io::copy(&mut &far, &mut &far));
        Ok(near.into())
    }

    fn linked() -> Arc<Mux> {
        let (host, lab) = UnixStream::pair().unwrap();
        let [host, _] = [(host, Side::Host), (lab, Side::Lab)].map(|(link, side)| {
            let mux = Mux::new(OwnedFd::from(link.try_clone().unwrap()).into(), side, echo);
            let reader = Arc::clone(&mux);
            thread::spawn(move || std::iter::from_fn(|| Frame::read(&link).ok()).for_each(|f| reader.deliver(f)));
            mux
        });
        host
    }

    fn open(mux: &Arc<Mux>, target: Target) -> UnixStream {
        let (near, far) = UnixStream::pair().unwrap();
        mux.open(far.into(), target);
        near
    }

    #[test]
    fn a_stalled_stream_holds_up_no_other_and_loses_nothing() {
        let mux = linked();
        let bytes: Vec<u8> = (0..8_000_000_u32).map(|n| (n % 251) as u8).collect();
        let streams = [open(&mux, Target::Job), open(&mux, Target::Job)];
        thread::scope(|scope| {
            for mut stream in &streams {
                let bytes = &bytes;
                scope.spawn(move || stream.write_all(bytes).and_then(|()| stream.shutdown(std::net::Shutdown::Write)));
            }
            for mut stream in streams.iter().rev() {
                let mut echoed = Vec::new();
                stream.read_to_end(&mut echoed).unwrap();
                assert!(echoed == bytes);
            }
        });
    }

    #[test]
    fn a_stream_to_a_closed_port_ends() {
        assert_eq!(open(&linked(), Target::Port(0)).read(&mut [0]).unwrap(), 0);
    }
}
