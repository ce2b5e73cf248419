//! A guest without a virtual machine: its init runs on the host's kernel.
//!
//! The embedder gets the same [`Vm`] as for a real one. What differs is below that handle:
//!
//! | in a VM | here |
//! | --- | --- |
//! | the VMM | a helper that becomes the guest's init ([`namespaces`]), or has it started ([`launcher`]) |
//! | vsock | init holds the VMM's ends of the [`Listener`](crate::Listener)s and the [`Connector`](crate::Connector) |
//! | virtio-fs | the same share server, on `/dev/fuse` |
//!
//! Init gets its descriptors by the [`greeting`], and ends the guest when that channel closes.

pub(crate) mod greeting;
pub(crate) mod launcher;
pub(crate) mod namespaces;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

pub use self::launcher::Launcher;
use crate::{Error, Vm};

/// How to start a guest on the host's kernel. **That kernel is then all that contains it.**
#[derive(Debug)]
pub struct NativeSpec {
    /// What starts its init.
    pub starter: Starter,
    /// What init gets beside its sockets, each by a name that init knows.
    pub descriptors: Vec<(String, OwnedFd)>,
    /// The ports that the guest may dial, each of which gets a listener.
    pub ports: Vec<u32>,
    /// Takes what init prints.
    pub console: OwnedFd,
    /// As for [`VmSpec::helper`](crate::VmSpec::helper).
    pub helper: PathBuf,
}

/// What starts the init of a [`NativeSpec`].
#[derive(Debug)]
pub enum Starter {
    /// A helper makes namespaces, and executes it as their first process. It still has the host's
    /// mounts, and must leave them.
    Namespaces {
        /// Init, as a static executable.
        program: &'static [u8],
        /// Its arguments.
        arguments: Vec<OsString>,
    },
    /// Another program does, such as a container engine.
    Launcher(Launcher),
}

impl NativeSpec {
    /// Starts the guest. If its init has mounted FUSE, it gets its shares from [`Vm::share`]. It
    /// cannot be paused, forked or saved as a snapshot.
    pub fn start(self) -> Result<Vm, Error> {
        Vm::start_native(self)
    }
}
