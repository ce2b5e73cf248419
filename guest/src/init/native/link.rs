//! A native guest's connections to the host. Each is a pair of unix sockets, one end of which
//! crosses a channel as a descriptor, just as between the VMM and its embedder.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, recvmsg, sendmsg,
};

use super::inherited;

/// Connects to the host's `port`.
pub fn dial(port: u32, flags: SocketFlags) -> io::Result<OwnedFd> {
    let channel = inherited(&format!("PORT_{port}"))?;
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(flags.contains(SocketFlags::NONBLOCK))?;

    let passed = [theirs.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&passed));
    let port = port.to_string();
    let message = [IoSlice::new(port.as_bytes())];
    retry_on_intr(|| sendmsg(channel, &message, &mut control, SendFlags::NOSIGNAL))?;
    Ok(ours.into())
}

/// The channel on which the host's connections arrive.
pub fn listen() -> io::Result<OwnedFd> {
    Ok(inherited("CONNECTOR")?.try_clone()?.into())
}

/// Takes the next connection from that channel. Only agentd listens, so its port is not looked at.
pub fn accept(channel: &OwnedFd) -> io::Result<OwnedFd> {
    let mut port = [0; 16];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut message = [IoSliceMut::new(&mut port)];
    recvmsg(channel, &mut message, &mut control, RecvFlags::CMSG_CLOEXEC)?;

    let socket = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut passed)) => passed.next(),
        _ => None,
    };
    let socket = socket.ok_or(io::ErrorKind::ConnectionAborted)?;
    // The host waits for this byte, which says that something listens.
    rustix::net::send(&socket, &[0], SendFlags::NOSIGNAL)?;
    Ok(socket)
}
