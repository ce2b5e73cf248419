//! What the embedder hands to the VMM: a message that describes the machine, and the descriptors
//! that come with it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};

use crate::channel::Channel;

/// The part of a [`crate::VmSpec`] that the VMM needs and that is no descriptor.
#[derive(Serialize, Deserialize)]
pub(crate) struct Blueprint {
    pub(crate) cpus: u8,
    pub(crate) memory_mib: u32,
    pub(crate) kernel_args: String,
    /// Whether [`Parts::origin`] is a snapshot.
    pub(crate) restore: bool,
    pub(crate) allow_snapshots: bool,
    pub(crate) contents: Contents,
}

/// The descriptors that come with a [`Blueprint`]. They are all that the VMM can reach, since it
/// opens nothing itself.
pub(crate) struct Parts {
    /// The kernel, or the snapshot.
    pub(crate) origin: File,
    /// The memory of the VM that this one is a fork of.
    pub(crate) layers: Vec<File>,
    /// The root image comes first.
    pub(crate) disks: Vec<File>,
    pub(crate) kvm: File,
    /// Carries the embedder's [`super::Control`] commands.
    pub(crate) control: Channel,
    /// Carries the host's vsock connections to the guest.
    pub(crate) connector: Channel,
    /// Each carries the guest's vsock connections to one port of the host.
    pub(crate) listeners: BTreeMap<u32, Channel>,
    pub(crate) initramfs: Option<File>,
    /// Gets a copy of the serial console.
    pub(crate) console: Option<File>,
    pub(crate) share_server: Option<ShareLinks>,
}

/// One end of each link between the VMM and the share server.
#[derive(Debug)]
pub(crate) struct ShareLinks {
    pub(crate) vhost_user: UnixStream,
    /// On this, the server asks for the pages that it cannot see.
    pub(crate) window: Channel,
}

impl ShareLinks {
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        let (vhost_user, far_vhost_user) = UnixStream::pair()?;
        let (window, far_window) = Channel::pair()?;
        let far = Self {
            vhost_user: far_vhost_user,
            window: far_window,
        };
        Ok((Self { vhost_user, window }, far))
    }

    pub(crate) fn into_descriptors(self) -> [OwnedFd; 2] {
        [self.vhost_user.into(), self.window.0]
    }

    /// Takes what [`Self::into_descriptors`] gave.
    pub(crate) fn from_descriptors(fds: &mut impl Iterator<Item = OwnedFd>) -> Option<Self> {
        Some(Self {
            vhost_user: fds.next()?.into(),
            window: Channel(fds.next()?),
        })
    }
}

/// Which [`Parts`] a list of descriptors holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    layers: usize,
    disks: usize,
    ports: Vec<u32>,
    initramfs: bool,
    console: bool,
    pub(super) share_server: bool,
}

impl Parts {
    /// Lines the descriptors up for one message, in the order in which [`Parts::unpack`] takes
    /// them.
    pub(crate) fn pack(self) -> (Contents, Vec<OwnedFd>) {
        let contents = Contents {
            layers: self.layers.len(),
            disks: self.disks.len(),
            ports: self.listeners.keys().copied().collect(),
            initramfs: self.initramfs.is_some(),
            console: self.console.is_some(),
            share_server: self.share_server.is_some(),
        };
        let mut fds = vec![self.origin.into()];
        fds.extend(self.layers.into_iter().map(OwnedFd::from));
        fds.extend(self.disks.into_iter().map(OwnedFd::from));
        fds.extend([self.kvm.into(), self.control.0, self.connector.0]);
        fds.extend(self.listeners.into_values().map(|listener| listener.0));
        fds.extend(self.initramfs.map(OwnedFd::from));
        fds.extend(self.console.map(OwnedFd::from));
        fds.extend(
            self.share_server
                .into_iter()
                .flat_map(ShareLinks::into_descriptors),
        );
        (contents, fds)
    }

    /// Returns `None` if descriptors are missing. The kernel drops those that their receiver has no
    /// room for.
    pub(super) fn unpack(contents: &Contents, fds: Vec<OwnedFd>) -> Option<Self> {
        let mut fds = fds.into_iter();
        Some(Self {
            origin: fds.next()?.into(),
            layers: (0..contents.layers)
                .map(|_| fds.next().map(File::from))
                .collect::<Option<_>>()?,
            disks: (0..contents.disks)
                .map(|_| fds.next().map(File::from))
                .collect::<Option<_>>()?,
            kvm: fds.next()?.into(),
            control: Channel(fds.next()?),
            connector: Channel(fds.next()?),
            listeners: contents
                .ports
                .iter()
                .map(|&port| Some((port, Channel(fds.next()?))))
                .collect::<Option<_>>()?,
            initramfs: if contents.initramfs {
                Some(fds.next()?.into())
            } else {
                None
            },
            console: if contents.console {
                Some(fds.next()?.into())
            } else {
                None
            },
            share_server: if contents.share_server {
                Some(ShareLinks::from_descriptors(&mut fds)?)
            } else {
                None
            },
        })
    }
}
