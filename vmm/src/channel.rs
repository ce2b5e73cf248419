//! Messages and descriptors between processes, over a pair of unnamed `SOCK_SEQPACKET` sockets.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest message. An exit report with a console tail of nothing but escaped control codes takes 48 KiB.
pub(crate) const MAX_MESSAGE: usize = 128 << 10;
/// The most descriptors in one message: a spec with every disk and listener that it may have needs 32.
const MAX_DESCRIPTORS: usize = 48;

/// One end of a channel. The other end may be a helper that a guest has taken over, so what arrives is bounded.
#[derive(Debug)]
pub(crate) struct Channel(pub(crate) OwnedFd);

impl Channel {
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(ours), Self(theirs)))
    }

    pub(crate) fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        self.send_with(message, fds, SendFlags::empty())
    }

    /// Fails with `WouldBlock` instead of waiting for a peer that does not read.
    pub(crate) fn try_send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        self.send_with(message, fds, SendFlags::DONTWAIT)
    }

    fn send_with(&self, message: &impl Serialize, fds: &[BorrowedFd], flags: SendFlags) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if bytes.len() > MAX_MESSAGE || !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::ErrorKind::ArgumentListTooLong.into());
        }
        retry_on_intr(|| sendmsg(self, &[IoSlice::new(&bytes)], &mut control, flags | SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Fails with `UnexpectedEof` once the peer has closed its end and every message is read.
    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.receive_into(&mut vec![0; MAX_MESSAGE], RecvFlags::empty())
    }

    /// Fails with `WouldBlock` if no message is waiting.
    pub(crate) fn try_receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.receive_into(&mut vec![0; MAX_MESSAGE], RecvFlags::DONTWAIT)
    }

    /// Receives a number and one descriptor, which is all that the vsock channels carry.
    pub(crate) fn receive_socket(&self, flags: RecvFlags) -> io::Result<(u32, OwnedFd)> {
        let (port, mut fds) = self.receive_into(&mut [0; 16], flags)?;
        // The kernel drops a descriptor that the receiver has no room for.
        Ok((port, fds.pop().ok_or(rustix::io::Errno::MFILE)?))
    }

    fn receive_into<T: DeserializeOwned>(&self, bytes: &mut [u8], flags: RecvFlags) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = flags | RecvFlags::CMSG_CLOEXEC;
        let length = retry_on_intr(|| recvmsg(self, &mut [IoSliceMut::new(bytes)], &mut control, flags))?.bytes;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        Ok((serde_json::from_slice(&bytes[..length]).map_err(io::Error::other)?, fds))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
