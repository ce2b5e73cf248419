//! A guest without a virtual machine: its init runs on the host's kernel, in namespaces of its own.
//!
//! The embedder gets the same [`Vm`] as for a real one. What differs is below that handle:
//!
//! | in a VM | here |
//! | --- | --- |
//! | the VMM | a helper that lays out a root ([`stage`]), and then becomes the guest's init |
//! | vsock | init holds the VMM's ends of the [`Listener`](crate::Listener)s and the [`Connector`](crate::Connector) |
//! | virtio-fs | the same share server, on `/dev/fuse` |
//! | the root image | a folder |
//! | the scratch disk | a tmpfs, which the guest fills from one file and saves to another |

pub(crate) mod stage;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use crate::{Error, Vm};

/// How to start a guest on the host's kernel. **That kernel is then all that contains it.**
#[derive(Debug)]
pub struct NativeSpec {
    /// The guest's init, as a static executable.
    pub program: &'static [u8],
    /// The folder with the root image's files. It is never written to.
    pub image: PathBuf,
    /// The most bytes that the guest may keep outside its shares, which are held in memory. Its
    /// `/dev/shm` gets as many again.
    pub scratch_bytes: u64,
    /// What an earlier run saved of those files.
    pub saved: Option<File>,
    /// Where this run saves them at a clean stop.
    pub save_to: File,
    /// The ports that the guest may dial, each of which gets a listener.
    pub ports: Vec<u32>,
    /// Takes what init prints.
    pub console: OwnedFd,
    /// As for [`VmSpec::helper`](crate::VmSpec::helper).
    pub helper: PathBuf,
}

impl NativeSpec {
    /// Starts the guest, which gets its shares from [`Vm::share`]. It has every layer of the jail,
    /// and cannot be paused, forked or saved as a snapshot.
    pub fn start(self) -> Result<Vm, Error> {
        Vm::start_native(self)
    }
}
