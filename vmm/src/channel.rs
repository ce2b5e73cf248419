//! Messages and descriptors between processes, over a pair of unnamed `SOCK_SEQPACKET` sockets.
//!
//! Each message is one packet, and as a rule one JSON value. Descriptors travel beside it as `SCM_RIGHTS`.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest message. It must hold an exit report, which takes 48 KiB if every byte of the
/// console's tail needs escaping.
pub(crate) const MAX_MESSAGE: usize = 128 << 10;
/// The most descriptors in one message. A spec with the most disks and listeners needs 37.
const MAX_DESCRIPTORS: usize = 48;

/// One end of a channel. The other end may be a helper that a guest has taken over, so the size of
/// what arrives is bounded.
#[derive(Debug)]
pub(crate) struct Channel(pub(crate) OwnedFd);

impl Channel {
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        let (ours, theirs) = socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(ours), Self(theirs)))
    }

    /// Sends one message, and waits if the peer's buffer is full.
    pub(crate) fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        self.send_bytes(&serde_json::to_vec(message)?, fds)
    }

    /// Like [`Self::send`], for a peer that reads no JSON.
    pub(crate) fn send_bytes(&self, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<()> {
        self.send_with(bytes, fds, SendFlags::empty())
    }

    /// Fails with `WouldBlock` instead of waiting for a peer that does not read.
    pub(crate) fn try_send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        self.send_with(&serde_json::to_vec(message)?, fds, SendFlags::DONTWAIT)
    }

    fn send_with(&self, bytes: &[u8], fds: &[BorrowedFd], flags: SendFlags) -> io::Result<()> {
        if bytes.len() > MAX_MESSAGE {
            return Err(io::ErrorKind::ArgumentListTooLong.into());
        }

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            let fits = control.push(SendAncillaryMessage::ScmRights(fds));
            if !fits {
                return Err(io::ErrorKind::ArgumentListTooLong.into());
            }
        }

        let flags = flags | SendFlags::NOSIGNAL;
        retry_on_intr(|| sendmsg(self, &[IoSlice::new(bytes)], &mut control, flags))?;
        Ok(())
    }

    /// Fails with `UnexpectedEof` once the peer has closed its end and every message is read.
    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.receive_any(RecvFlags::empty())
    }

    /// Fails with `WouldBlock` if no message is waiting.
    pub(crate) fn try_receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.receive_any(RecvFlags::DONTWAIT)
    }

    /// Asks for the next message's length first. Clearing room for the largest would take longer
    /// than all else that a short one costs. So only one thread may receive at a time.
    fn receive_any<T: DeserializeOwned>(&self, flags: RecvFlags) -> io::Result<(T, Vec<OwnedFd>)> {
        let peek = flags | RecvFlags::PEEK | RecvFlags::TRUNC;
        let mut no_descriptors = RecvAncillaryBuffer::default();
        let length = retry_on_intr(|| recvmsg(self, &mut [], &mut no_descriptors, peek))?.bytes;
        self.receive_into(&mut vec![0; length.min(MAX_MESSAGE)], flags)
    }

    /// Receives a port number and one socket, which is all that the vsock channels carry.
    pub(crate) fn receive_socket(&self, flags: RecvFlags) -> io::Result<(u32, OwnedFd)> {
        let (port, mut fds) = self.receive_into(&mut [0; 16], flags)?;
        // The kernel drops a descriptor that the receiver has no room for.
        let socket = fds.pop().ok_or(rustix::io::Errno::MFILE)?;
        Ok((port, socket))
    }

    fn receive_into<T: DeserializeOwned>(
        &self,
        bytes: &mut [u8],
        flags: RecvFlags,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        let (packet, fds) = self.receive_packet(bytes, flags)?;
        let message = serde_json::from_slice(packet).map_err(io::Error::other)?;
        Ok((message, fds))
    }

    /// Receives a message that is no JSON. What does not fit `room` is lost.
    pub(crate) fn receive_bytes<'a>(
        &self,
        room: &'a mut [u8],
    ) -> io::Result<(&'a [u8], Vec<OwnedFd>)> {
        self.receive_packet(room, RecvFlags::empty())
    }

    fn receive_packet<'a>(
        &self,
        bytes: &'a mut [u8],
        flags: RecvFlags,
    ) -> io::Result<(&'a [u8], Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = flags | RecvFlags::CMSG_CLOEXEC;
        let received =
            retry_on_intr(|| recvmsg(self, &mut [IoSliceMut::new(bytes)], &mut control, flags))?;
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }

        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        Ok((&bytes[..received.bytes], fds))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
