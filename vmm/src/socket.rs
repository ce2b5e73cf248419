//! The host's side of vsock.
//!
//! Each connection is an unnamed pair of unix sockets, one end of which crosses to or from the VMM as a descriptor.
//! So there is no socket file to protect or to clean up, and the VMM needs no file system.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::RecvFlags;

use crate::channel::Channel;

/// A guest kernel answers a connection request at once, so this passes only if the guest is paused, hung or hostile.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Accepts the connections that the guest makes to one host port. Convert it to an [`OwnedFd`] and back to hand it to
/// another process; make that descriptor non-blocking to use it with an async runtime.
#[derive(Debug)]
pub struct Listener(pub(crate) Channel);

impl Listener {
    /// Waits for the guest's next connection. Fails with `UnexpectedEof` once the VM is gone.
    pub fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.0.receive_socket(RecvFlags::empty())?.1.into())
    }

    /// Like [`accept`](Self::accept), but fails with `TimedOut` after `timeout`.
    pub fn accept_timeout(&self, timeout: Duration) -> io::Result<UnixStream> {
        let start = Instant::now();
        loop {
            // A time too long for the kernel is no limit.
            let left = || timeout.saturating_sub(start.elapsed()).try_into().ok();
            if retry_on_intr(|| poll(&mut [PollFd::new(self, PollFlags::IN)], left().as_ref()))? == 0 {
                return Err(io::ErrorKind::TimedOut.into());
            }
            match self.0.receive_socket(RecvFlags::DONTWAIT) {
                // Another thread took the connection.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                received => return Ok(received?.1.into()),
            }
        }
    }
}

/// Opens connections to ports in the guest. Convert it to an [`OwnedFd`] and back to hand it to another process.
#[derive(Debug)]
pub struct Connector(pub(crate) Channel);

impl Connector {
    /// Connects to `port` in the guest. Fails with `ConnectionRefused` if nothing listens there, and with `TimedOut`
    /// if the guest gives no answer in 30 seconds.
    pub fn connect(&self, port: u32) -> io::Result<UnixStream> {
        let (mut ours, theirs) = UnixStream::pair()?;
        self.0.send(&port, &[theirs.as_fd()])?;
        drop(theirs);
        // The VMM writes one byte when the guest accepts, and closes its end when the guest refuses.
        ours.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        ours.read_exact(&mut [0]).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::ConnectionRefused,
        })?;
        ours.set_read_timeout(None)?;
        Ok(ours)
    }
}

macro_rules! is_a_descriptor {
    ($($type:ident),*) => {$(
        impl AsFd for $type {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.as_fd()
            }
        }

        impl From<OwnedFd> for $type {
            fn from(fd: OwnedFd) -> Self {
                Self(Channel(fd))
            }
        }

        impl From<$type> for OwnedFd {
            fn from(value: $type) -> Self {
                value.0.0
            }
        }
    )*};
}

is_a_descriptor!(Listener, Connector);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bounded_accept_tells_a_connection_a_silent_guest_and_an_ended_vm_apart() {
        let (ours, vmm) = Channel::pair().unwrap();
        let accept =
            |listener: &Listener, timeout| listener.accept_timeout(timeout).map(drop).map_err(|error| error.kind());
        let listener = Listener(ours);
        assert_eq!(accept(&listener, Duration::from_millis(1)), Err(io::ErrorKind::TimedOut));
        vmm.send(&7, &[UnixStream::pair().unwrap().0.as_fd()]).unwrap();
        assert_eq!(accept(&listener, Duration::ZERO), Ok(()));
        drop(vmm);
        assert_eq!(accept(&listener, Duration::MAX), Err(io::ErrorKind::UnexpectedEof));
    }
}
