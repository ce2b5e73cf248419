//! The jail's first layer: namespaces, and a root with nothing in it.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rustix::fs::CWD;
use rustix::mount::{MountFlags, MountPropagationFlags, OpenTreeFlags, UnmountFlags};
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::UnshareFlags;

use crate::Error;
use crate::error::Context;

/// See [`super::Jail::unshare`].
pub(super) fn enter() -> Result<Option<Pid>, Error> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let namespaces = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS;
    // SAFETY: only unsharing the descriptor table is unsafe, and these flags do not.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }.cannot("create them")?;
    fs::write("/proc/self/setgroups", "deny").cannot("deny setgroups")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1")).cannot("map the user")?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1")).cannot("map the group")?;
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .cannot("make the mounts private")?;

    // CLONE_PARENT makes the successor the embedder's own child, so no process has to stay in between.
    let flags = libc::CLONE_NEWPID | libc::CLONE_PARENT | libc::SIGCHLD;
    // SAFETY: with no stack and no CLONE_VM this is a fork, and the process has one thread, or the unshare above
    // would have failed.
    match unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) } {
        ..0 => Err(io::Error::last_os_error()).cannot("create the PID namespace"),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// A mount of `folder` that is attached nowhere, so that `..` leads nowhere from its root.
pub(super) fn detach(folder: &Path, writable: bool) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let mount = rustix::mount::open_tree(CWD, folder, flags)?;
    let inert = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOEXEC;
    let attr_set = if writable { inert } else { inert | libc::MOUNT_ATTR_RDONLY };
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (at, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: the path is a C string, and `size` is that of the structure; both outlive the call.
    match unsafe { libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), at, &attributes, size) } {
        0 => Ok(mount),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Swaps the host's file tree for an empty, read-only one.
pub(super) fn empty_root() -> Result<(), Error> {
    // Any folder would do as the mount point; this one is known to exist.
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount("empty", "/proc", "tmpfs", flags, None).cannot("mount an empty root")?;
    rustix::process::chdir("/proc").cannot("enter the empty root")?;
    rustix::process::pivot_root(".", ".").cannot("pivot to the empty root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).cannot("detach the host's root")
}
