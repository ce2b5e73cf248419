//! The share server: host folders, served to the guest as one virtio-fs device whose root has a folder for each.
//!
//! A request passes through `backend` (vhost-user and the rings), `protocol` (FUSE), then `reads` or `changes`, which
//! ask `rules` and `quota` and reach the host's files only through `nodes`. The guest is hostile, its kernel included:
//! nothing here counts on a check that Linux's FUSE client would have made.

mod backend;
mod changes;
mod events;
#[cfg(any(test, fuzzing))]
pub(crate) mod hostile;
mod nodes;
mod protocol;
mod quota;
mod reads;
mod rules;
mod spec;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

pub use events::ShareEvent;
pub use spec::Share;
pub(crate) use spec::wire;

use self::{events::Events, nodes::Nodes, quota::Quota, rules::Rules};
use crate::jail::Rule;

/// The system calls that serving needs, each with its reason.
pub(crate) const SYSCALLS: &[Rule] = &[
    Rule::any(libc::SYS_epoll_create1, "one wait for the socket and both rings"),
    Rule::any(libc::SYS_epoll_ctl, "watching a ring's kick"),
    Rule::any(libc::SYS_epoll_pwait, "waiting for a request"),
    Rule::any(libc::SYS_recvmsg, "vhost-user messages and their descriptors"),
    Rule::any(libc::SYS_write, "interrupting the guest through an eventfd"),
    Rule::any(libc::SYS_getrandom, "hash table keys that the guest cannot guess"),
    Rule::any(libc::SYS_openat2, "opening a path beneath a share, through no symlink"),
    Rule::any(libc::SYS_fstat, "attributes, and checking that a path still leads to the same file"),
    Rule::any(libc::SYS_newfstatat, "looking a name up"),
    Rule::any(libc::SYS_fstatfs, "free space"),
    Rule::any(libc::SYS_readlinkat, "reading a symlink, which the guest then follows by itself"),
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

/// Serves `shares`, each with a handle to its folder, to the vhost-user front end on `socket`, until that closes.
pub(crate) fn serve(
    socket: UnixStream,
    shares: Vec<(Share, OwnedFd)>,
    events: impl FnMut(ShareEvent),
) -> io::Result<()> {
    backend::run(socket, Tree::new(shares)?, events)
}

/// All that the guest can see.
struct Tree {
    folders: Vec<Folder>,
    nodes: Nodes,
    events: Events,
}

/// One share, while it is served.
struct Folder {
    share: Share,
    rules: Rules,
    quota: Quota,
}

impl Tree {
    fn new(shares: Vec<(Share, OwnedFd)>) -> io::Result<Self> {
        let (mut folders, mut nodes) = (Vec::new(), Nodes::default());
        for (share, root) in shares {
            nodes.add_share(root, share.exclusive)?;
            folders.push(Folder { rules: Rules::new(&share), quota: Quota::new(share.quota), share });
        }
        Ok(Self { folders, nodes, events: Events::default() })
    }
}
