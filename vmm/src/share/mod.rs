//! The share server: host folders, served to the guest as one virtio-fs device whose root has a
//! folder for each.
//!
//! A request passes through these layers:
//!
//! 1. `backend` speaks vhost-user with the VMM, and `ring` takes the request from guest memory,
//!    once `window` has made sure that this process sees it. For a native guest, `device` reads it
//!    from `/dev/fuse`.
//! 2. `protocol` decodes it as FUSE, and calls a method of [`Tree`].
//! 3. Those methods are in `reads`, `listing`, `entries` and `contents`.
//! 4. `slot` checks each name, and `policy` each change, against the share's `rules` and `quota`.
//! 5. The host's files are reached only through `nodes`.
//!
//! The guest is hostile, its kernel included. Nothing here counts on a check that Linux's FUSE
//! client would have made.

mod backend;
mod contents;
mod device;
mod entries;
mod events;
#[cfg(any(test, fuzzing))]
pub(crate) mod hostile;
mod listing;
mod nodes;
mod policy;
mod protocol;
mod quota;
mod reads;
mod ring;
mod rules;
mod slot;
mod spec;
#[cfg(test)]
mod tests;
mod window;
pub(crate) mod wire;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

pub use events::ShareEvent;
pub use spec::Share;

use self::{events::Events, nodes::Nodes, quota::Quota, rules::Rules, window::Window};
use crate::jail::Rule;
use crate::machine::ShareLinks;

/// The system calls that serving needs, each with its reason.
pub(crate) const SYSCALLS: &[Rule] = &[
    Rule::any(
        libc::SYS_epoll_create1,
        "one wait for the socket and both rings",
    ),
    Rule::any(libc::SYS_epoll_ctl, "watching a ring's kick"),
    Rule::any(libc::SYS_epoll_pwait, "waiting for a request"),
    Rule::any(
        libc::SYS_recvmsg,
        "vhost-user messages and their descriptors",
    ),
    Rule::any(libc::SYS_write, "interrupting the guest through an eventfd"),
    Rule::any(
        libc::SYS_openat2,
        "opening a path beneath a share, through no symlink",
    ),
    Rule::any(
        libc::SYS_fstat,
        "attributes, and checking that a path still leads to the same file",
    ),
    Rule::any(libc::SYS_newfstatat, "looking a name up"),
    Rule::any(
        libc::SYS_fstatfs,
        "free space, and the type of a file system",
    ),
    Rule::any(
        libc::SYS_readlinkat,
        "reading a symlink, which the guest then follows by itself",
    ),
    Rule::any(libc::SYS_lseek, "going on with a listing"),
    Rule::any(libc::SYS_getdents64, "listing a folder"),
    Rule::any(libc::SYS_preadv2, "reading a file into guest memory"),
    Rule::any(libc::SYS_pwritev2, "writing a file from guest memory"),
    Rule::any(libc::SYS_ftruncate, "setting a file's size"),
    Rule::any(libc::SYS_fallocate, "reserving space and punching holes"),
    Rule::any(libc::SYS_fsync, "the guest's fsync"),
    Rule::any(libc::SYS_fchmod, "setting permission bits"),
    Rule::any(libc::SYS_utimensat, "setting times"),
    Rule::any(libc::SYS_mkdirat, "making a folder"),
    Rule::any(libc::SYS_mknodat, "making a FIFO or a socket's name"),
    Rule::any(libc::SYS_symlinkat, "making a symlink"),
    Rule::any(libc::SYS_linkat, "making a hard link"),
    Rule::any(libc::SYS_renameat2, "renaming"),
    Rule::any(libc::SYS_unlinkat, "removing a file or folder"),
];

/// What serving on `/dev/fuse` needs beside [`SYSCALLS`].
pub(crate) const DEVICE_SYSCALLS: &[Rule] = &[Rule::any(libc::SYS_read, "taking a request")];

/// Like [`serve`], for the mount that `device` belongs to.
pub(crate) fn serve_device(
    device: OwnedFd,
    shares: Vec<(Share, OwnedFd)>,
    report: impl FnMut(ShareEvent),
) -> io::Result<()> {
    device::run(device.into(), Tree::new(shares)?, report)
}

/// Serves `shares`, each with a handle to its folder, to the vhost-user front end in the
/// `vmm`, until that goes. `report` is called with each event.
pub(crate) fn serve(
    vmm: ShareLinks,
    shares: Vec<(Share, OwnedFd)>,
    report: impl FnMut(ShareEvent),
) -> io::Result<()> {
    let window = match Window::open(vmm.window) {
        Ok(window) => window,
        // The VMM could not start, and reports why itself.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
        Err(error) => return Err(error),
    };
    backend::run(vmm.vhost_user, window, Tree::new(shares)?, report)
}

/// All that the guest can see, and all that the server remembers.
struct Tree {
    /// Elsewhere, a share is named by its index here.
    shares: Vec<ServedShare>,
    nodes: Nodes,
    events: Events,
    /// Whom the guest is shown as the owner of every file.
    owner: Owner,
    /// For each device on which a folder has been listed, whether it is btrfs.
    is_btrfs: BTreeMap<u64, bool>,
}

/// A user and a group of the guest. It chooses them, by a `chown` of the device's top folder, and
/// they mean nothing on the host.
#[derive(Clone, Copy, Default)]
struct Owner {
    uid: u32,
    gid: u32,
}

/// One share, while it is served.
struct ServedShare {
    spec: Share,
    rules: Rules,
    quota: Quota,
}

impl Tree {
    fn new(shares: Vec<(Share, OwnedFd)>) -> io::Result<Self> {
        let mut tree = Self {
            shares: Vec::new(),
            nodes: Nodes::default(),
            events: Events::default(),
            owner: Owner::default(),
            is_btrfs: BTreeMap::new(),
        };
        for (spec, root) in shares {
            tree.nodes.add_share(root, &spec)?;
            tree.shares.push(ServedShare {
                rules: Rules::new(&spec),
                quota: Quota::new(spec.quota),
                spec,
            });
        }
        Ok(tree)
    }
}
