//! The jail's first layer: namespaces, and a root with nothing in it.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs, io};

use rustix::fs::CWD;
use rustix::mount::{MountFlags, MountPropagationFlags, OpenTreeFlags, UnmountFlags};
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::UnshareFlags;

use crate::error::Context;
use crate::{Error, Share};

/// Which of the two processes a call to [`enter`] has returned in.
pub(crate) enum Fork {
    /// The original process, which should now exit.
    Parent { successor: Pid },
    /// The new process, which is the first in its PID namespace and carries on as the helper.
    Successor,
}

/// When a file gives huge pages.
pub(crate) enum Huge {
    WhenAdvised,
    /// A write to the file gets them too.
    UnlessAdvisedAgainst,
}

/// Creates all the namespaces but that of mounts, and a successor to this process inside them.
pub(super) fn enter() -> Result<Fork, Error> {
    // The host's ids must be read first: in a new user namespace they are not mapped yet.
    let user = geteuid().as_raw();
    let group = getegid().as_raw();

    let namespaces =
        UnshareFlags::NEWUSER | UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    // SAFETY: the call is unsafe only if it unshares the descriptor table, and these flags do not.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }.cannot("create them")?;

    // An unprivileged process may map its group only after it has given up `setgroups`.
    fs::write("/proc/self/setgroups", "deny").cannot("deny setgroups")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1")).cannot("map the user")?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1")).cannot("map the group")?;

    // CLONE_PARENT makes the successor the embedder's own child, so no process has to stay in
    // between.
    let flags = libc::CLONE_NEWPID | libc::CLONE_PARENT | libc::SIGCHLD;
    // SAFETY: with no stack and no CLONE_VM this is a fork, and the process has one thread, or the
    // unshare above would have failed.
    let pid = unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) };
    if pid < 0 {
        return Err(io::Error::last_os_error()).cannot("create the PID namespace");
    }
    match Pid::from_raw(pid as i32) {
        Some(successor) => Ok(Fork::Parent { successor }),
        None => Ok(Fork::Successor),
    }
}

/// Takes a private copy of the host's mounts. A helper that waits for its order does this only
/// afterwards, so that it misses no mount and holds on to none.
pub(super) fn copy_mounts() -> Result<(), Error> {
    // SAFETY: the call is unsafe only if it unshares the descriptor table, and this flag does not.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.cannot("copy the mounts")?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).cannot("make the mounts private")
}

/// Makes a file on a tmpfs of its own, with room for `size` bytes. Such a tmpfs gives huge pages,
/// which on most hosts a memfd does not. It is detached with the host's root.
pub(super) fn file_for_huge_pages(size: u64, when: Huge) -> io::Result<File> {
    let when = match when {
        Huge::WhenAdvised => "advise",
        Huge::UnlessAdvisedAgainst => "always",
    };
    let options = CString::new(format!("huge={when},size={size}"))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount("ram", "/proc", "tmpfs", flags, options.as_c_str())?;
    File::create_new("/proc/guest-ram")
}

/// Makes a mount of the share's folder that is attached nowhere, so that `..` leads nowhere from
/// its root. Programs, device nodes and set-id bits do not work on it.
pub(super) fn detached_mount(share: &Share) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let mount = rustix::mount::open_tree(CWD, share.path(), flags)?;

    let mut attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOEXEC,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    if !share.is_writable() {
        attributes.attr_set |= libc::MOUNT_ATTR_RDONLY;
    }
    // SAFETY: the path is a C string, and the size is that of the structure; both outlive the call.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
            &attributes,
            size_of_val(&attributes),
        )
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(mount)
}

/// Swaps the host's file tree for an empty, read-only one.
pub(super) fn empty_root() -> Result<(), Error> {
    // Any folder would do as the mount point; this one is known to exist.
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount("empty", "/proc", "tmpfs", flags, None).cannot("mount an empty root")?;
    rustix::process::chdir("/proc").cannot("enter the empty root")?;
    // With "." for both, the old root ends up mounted on top of the new one, and is then detached.
    rustix::process::pivot_root(".", ".").cannot("pivot to the empty root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).cannot("detach the host's root")
}
