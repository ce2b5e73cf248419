//! How the CLI, a keeper and its broker talk: they send frames and file descriptors over unix
//! sockets. A frame is a tag byte, a little-endian `u32` length, and that many bytes.
//!
//! All three are the same executable, started together, so these messages need no version. Those
//! that are also sent during a [call](crate::call) are covered by the call's version.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skep_model::Terminal;

/// The most bytes in a frame. The largest one is the proxy's brief, which holds the command line.
/// Linux passes a program at most 2 MiB, and JSON takes up to four bytes for each.
const MAX_FRAME: usize = 16 << 20;
/// The most file descriptors that one message has room for.
const MAX_DESCRIPTORS: usize = 12;

/// The tag of a frame that holds JSON. All frames do, except those with a tag below.
pub const MESSAGE: u8 = 0;
/// The tag of a frame with raw bytes of the command's standard output.
pub const STDOUT: u8 = 1;
/// The tag of a frame with raw bytes of the command's standard error.
pub const STDERR: u8 = 2;
/// The tag of a frame with raw bytes for the command's standard input. An empty one ends the input.
pub const STDIN: u8 = 3;
/// The tag of the frame with the variables that a spare is claimed with.
pub(crate) const ENVIRONMENT: u8 = 4;
/// The tag of a frame with any other raw bytes.
pub const BYTES: u8 = 5;

/// What the CLI asks of a keeper, and a keeper of its broker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Send the command this signal, give it a moment, and stop the colony.
    Stop(i32),
    /// Send the command this signal.
    Signal(i32),
    /// Give the command's terminal this size.
    Resize(Terminal),
    /// Give the VM no CPU, and hold the colony's time limits.
    Pause,
    /// End such a pause.
    GoOn,
}

/// Takes over a socket that this process got as standard input or output.
///
/// `replace` must put the file that it is given, `/dev/null`, in the place of `standard`. Otherwise
/// dropping the returned socket would not close the connection.
pub fn inherited(
    standard: BorrowedFd,
    replace: fn(std::fs::File) -> rustix::io::Result<()>,
) -> io::Result<UnixStream> {
    let socket = standard.try_clone_to_owned()?;
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    replace(null)?;
    Ok(socket.into())
}

/// Sends `bytes` as one frame with this tag.
pub fn send_frame(mut socket: impl Write, tag: u8, bytes: &[u8]) -> io::Result<()> {
    let length = (bytes.len() as u32).to_le_bytes();
    let frame = [&[tag][..], &length, bytes].concat();
    socket.write_all(&frame)
}

/// Reads the next frame into `bytes`, and returns its tag.
pub fn receive_frame(socket: impl Read, bytes: &mut Vec<u8>) -> io::Result<u8> {
    receive_frame_at_most(socket, bytes, MAX_FRAME)
}

fn receive_frame_at_most(
    mut socket: impl Read,
    bytes: &mut Vec<u8>,
    limit: usize,
) -> io::Result<u8> {
    let mut head = [0; 5];
    socket.read_exact(&mut head)?;
    let [tag, length @ ..] = head;
    let length = u32::from_le_bytes(length) as usize;
    if length > limit {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "a frame is too large",
        ));
    }
    bytes.resize(length, 0);
    socket.read_exact(bytes)?;
    Ok(tag)
}

/// Sends `message` as one frame of JSON.
pub fn send(socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    send_frame(socket, MESSAGE, &serde_json::to_vec(message)?)
}

/// Reads the next frame, and parses it as JSON.
pub fn receive<T: DeserializeOwned>(socket: impl Read) -> io::Result<T> {
    receive_at_most(socket, MAX_FRAME)
}

/// The same for a message that has no need of more than `limit` bytes.
pub fn receive_at_most<T: DeserializeOwned>(socket: impl Read, limit: usize) -> io::Result<T> {
    let mut bytes = Vec::new();
    receive_frame_at_most(socket, &mut bytes, limit)?;
    serde_json::from_slice(&bytes)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Passes `fds` to the other process, and closes them in this one.
pub fn send_descriptors<const N: usize>(socket: &UnixStream, fds: [OwnedFd; N]) -> io::Result<()> {
    let fds = fds.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));

    // A stream socket passes descriptors only together with data, so one byte goes along.
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

/// Receives what [`send_descriptors`] sent. It fails unless exactly `N` arrive.
pub fn receive_descriptors<const N: usize>(socket: &UnixStream) -> io::Result<[OwnedFd; N]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let fds = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(rights)) => rights.collect(),
        _ => Vec::new(),
    };
    fds.try_into()
        .map_err(|_| io::Error::other("some descriptors are missing"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_past_the_limit_is_refused_before_memory_is_spent_on_it() {
        let head = [&[STDOUT][..], &(MAX_FRAME as u32 + 1).to_le_bytes()].concat();
        let mut bytes = Vec::new();
        assert_eq!(
            receive_frame(&head[..], &mut bytes).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
        assert_eq!(bytes.capacity(), 0);
    }
}
