//! Raw system calls. Nothing here allocates, so all of it may run between a fork and an exec.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::Pid;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Which side of a [`fork`] this process is on.
pub enum Forked {
    /// The parent, with the child's id and a pidfd for it.
    Parent {
        pid: Pid,
        pidfd: OwnedFd,
    },
    Child,
}

/// Forks into the new `namespaces`, which are `CLONE_NEW*` flags, and straight into `cgroup`.
/// Moving the child there later would wait milliseconds for the kernel's other CPUs.
///
/// # Safety
/// If there are other threads, the child may only make system calls.
pub unsafe fn fork(
    namespaces: libc::c_int,
    cgroup: Option<BorrowedFd<'_>>,
) -> Result<Forked, Errno> {
    let mut pidfd: libc::c_int = -1;
    let flags = (namespaces | libc::CLONE_PIDFD) as u64;
    // SAFETY: each call's arguments outlive it, and the caller vouches for the child.
    let result = unsafe {
        match cgroup {
            Some(cgroup) => {
                let arguments = libc::clone_args {
                    flags: flags | CLONE_INTO_CGROUP,
                    pidfd: (&raw mut pidfd) as u64,
                    exit_signal: libc::SIGCHLD as u64,
                    cgroup: cgroup.as_raw_fd() as u64,
                    ..std::mem::zeroed()
                };
                libc::syscall(
                    libc::SYS_clone3,
                    &raw const arguments,
                    size_of_val(&arguments),
                )
            }
            // Container engines refuse `clone3`, whose flags their filters cannot read.
            None => {
                let flags = flags | libc::SIGCHLD as u64;
                libc::syscall(
                    libc::SYS_clone,
                    flags,
                    0_usize,
                    &raw mut pidfd,
                    0_usize,
                    0_usize,
                )
            }
        }
    };
    let Some(pid) = Pid::from_raw(syscall_result(result)? as i32) else {
        return Ok(Forked::Child);
    };
    // SAFETY: in the parent, the call has filled `pidfd` with a new descriptor.
    let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
    Ok(Forked::Parent { pid, pidfd })
}

/// Turns what `libc::syscall` returned into a `Result`.
pub fn syscall_result(result: libc::c_long) -> Result<libc::c_long, Errno> {
    if result == -1 {
        Err(last_error())
    } else {
        Ok(result)
    }
}

/// This thread's `errno`.
pub fn last_error() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
