//! A native guest's connections to the host. Each is a pair of unix sockets, one end of which
//! crosses a channel as a descriptor, just as between the VMM and its embedder.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, recvmsg, sendmsg,
};

use super::greeting::given;

/// Connects to the host's `port`.
pub fn dial(port: u32, flags: SocketFlags) -> io::Result<OwnedFd> {
    let channel = given(&format!("PORT_{port}"))?;
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(flags.contains(SocketFlags::NONBLOCK))?;
    send(channel, &port.to_string(), Some(theirs.as_fd()))?;
    Ok(ours.into())
}

/// The channel on which the host's connections arrive.
pub fn listen() -> io::Result<OwnedFd> {
    Ok(given("CONNECTOR")?.try_clone()?.into())
}

/// Takes the next connection from that channel. Only agentd listens, so its port is not looked at.
pub fn accept(channel: &OwnedFd) -> io::Result<OwnedFd> {
    let (_port, socket) = receive(channel)?;
    let socket = socket.ok_or(io::ErrorKind::ConnectionAborted)?;
    // The host waits for this byte, which says that something listens.
    rustix::net::send(&socket, &[0], SendFlags::NOSIGNAL)?;
    Ok(socket)
}

/// Sends one message on a channel.
pub(super) fn send(
    channel: impl AsFd,
    text: &str,
    descriptor: Option<BorrowedFd>,
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let message = [IoSlice::new(text.as_bytes())];
    retry_on_intr(|| sendmsg(&channel, &message, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Receives one short message. Its text is empty once the host has closed the channel.
pub(super) fn receive(channel: &OwnedFd) -> io::Result<(String, Option<OwnedFd>)> {
    let mut text = [0; 32];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut message = [IoSliceMut::new(&mut text)];
    let len = recvmsg(channel, &mut message, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;

    let descriptor = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut passed)) => passed.next(),
        _ => None,
    };
    Ok((String::from_utf8_lossy(&text[..len]).into(), descriptor))
}
