//! The guest's connections to the host: vsock, or in a native guest what stands in for it.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::checked;
use super::native::{is_native, link};

const ADDRESS_LEN: libc::socklen_t = size_of::<libc::sockaddr_vm>() as _;
const SO_VM_SOCKETS_CONNECT_TIMEOUT: libc::c_int = 6;
/// The kernel's 2 seconds are too few for a host under load, or for a VM that is paused while it
/// dials.
const CONNECT_TIMEOUT: libc::timeval = libc::timeval {
    tv_sec: 60,
    tv_usec: 0,
};
/// Connections that may wait for agentd: a burst of commands.
const BACKLOG: i32 = 256;

fn address(svm_cid: u32, svm_port: u32) -> libc::sockaddr_vm {
    libc::sockaddr_vm {
        svm_family: libc::AF_VSOCK as _,
        svm_reserved1: 0,
        svm_port,
        svm_cid,
        svm_zero: [0; 4],
    }
}

/// Connects to the host. With `NONBLOCK` in `flags` this does not wait, and the socket becomes
/// writable once it is connected.
pub(super) fn dial(port: u32, flags: SocketFlags) -> io::Result<OwnedFd> {
    if is_native() {
        return link::dial(port, flags);
    }
    let socket = new_socket(flags)?;
    let fd = socket.as_raw_fd();

    let timeout = CONNECT_TIMEOUT;
    // SAFETY: the pointer is to a live value of the length given with it.
    checked(unsafe {
        libc::setsockopt(
            fd,
            libc::AF_VSOCK,
            SO_VM_SOCKETS_CONNECT_TIMEOUT,
            (&raw const timeout).cast(),
            size_of::<libc::timeval>() as _,
        )
    })?;

    let host = address(libc::VMADDR_CID_HOST, port);
    // SAFETY: the pointer is to a live address of that length.
    let connected = checked(unsafe { libc::connect(fd, (&raw const host).cast(), ADDRESS_LEN) });
    match connected {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// Listens for the host.
pub fn listen(port: u32) -> io::Result<OwnedFd> {
    if is_native() {
        return link::listen();
    }
    let socket = new_socket(SocketFlags::empty())?;
    let own = address(libc::VMADDR_CID_ANY, port);
    // SAFETY: the pointer is to a live address of that length.
    checked(unsafe { libc::bind(socket.as_raw_fd(), (&raw const own).cast(), ADDRESS_LEN) })?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// Waits for the host's next connection to `listener`.
pub fn accept(listener: &OwnedFd) -> io::Result<OwnedFd> {
    if is_native() {
        return link::accept(listener);
    }
    Ok(rustix::net::accept_with(listener, SocketFlags::CLOEXEC)?)
}

fn new_socket(flags: SocketFlags) -> rustix::io::Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    socket_with(AddressFamily::VSOCK, SocketType::STREAM, flags, None)
}
