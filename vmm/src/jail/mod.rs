//! The jail around each helper process: namespaces first, then Landlock, then seccomp.

mod files;
mod namespaces;
mod seccomp;
mod witness;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::{fmt, io};

use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

pub use files::landlock_forbids_moves;
pub(crate) use namespaces::{Fork, Huge};
pub(crate) use seccomp::{Filter, Rule};
pub use witness::{SystemCall, Witness};

use crate::error::Context;
use crate::helper::{Order, Process};
use crate::{Error, Helper, Share};

/// One layer of the jail around the VMM and the share server. A VM does not start without all of
/// them, unless [`crate::VmSpec::danger_without`] names the one to leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Layer {
    /// User, mount, PID, network, IPC and UTS namespaces of its own, with an empty root.
    Namespaces,
    /// No path opens but for the share server's shares, and no TCP port or outside process can be
    /// reached where the kernel's Landlock covers those. See [`landlock_forbids_moves`] for the one
    /// exception.
    Landlock,
    /// An allow-list of system calls for each thread; any other call kills the process.
    Seccomp,
}

impl Layer {
    /// Every layer, in the order in which they are applied.
    pub const ALL: &[Self] = &[Self::Namespaces, Self::Landlock, Self::Seccomp];

    /// Checks that this host provides the layer, by starting the current executable as a helper
    /// inside it. That executable must therefore call [`crate::run_helper_if_asked`].
    pub fn probe(self) -> Result<(), Error> {
        let mut process = Process::spawn(Helper::Vmm, None, &[self])?;
        process.order(&Order::Probe, Vec::new())?;
        process.wait_until_ready()
    }

    /// What a user can do about a host that lacks the layer.
    pub(crate) fn fix(self) -> &'static str {
        match self {
            Self::Namespaces => {
                "allow user namespaces (the sysctl user.max_user_namespaces, and on Ubuntu an \
                 AppArmor profile such as skep's packaging/apparmor/skep), and do not run in a \
                 chroot"
            }
            Self::Landlock => "use a kernel with `landlock` in its lsm= list",
            Self::Seccomp => "use a kernel with CONFIG_SECCOMP_FILTER",
        }
    }

    fn unavailable(self, cause: impl fmt::Display) -> Error {
        Error::Jail {
            layer: self,
            reason: cause.to_string(),
        }
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
            Self::Seccomp => "seccomp",
        })
    }
}

/// The layers that this helper applies to itself. It calls [`Jail::unshare`] first, then
/// [`Jail::leave_hosts_mounts`] and [`Jail::seal`], and last applies a [`Jail::filter`] on each thread.
pub(crate) struct Jail(Vec<Layer>);

impl Jail {
    pub(crate) fn new(layers: Vec<Layer>) -> Self {
        Self(layers)
    }

    pub(crate) fn has(&self, layer: Layer) -> bool {
        self.0.contains(&layer)
    }

    /// Moves into new namespaces. Call it only if the jail has that layer.
    ///
    /// Only a new process can enter a PID namespace, so this returns twice, as `fork` does.
    pub(crate) fn unshare(&self) -> Result<Fork, Error> {
        namespaces::enter().map_err(|cause| Layer::Namespaces.unavailable(cause))
    }

    /// Moves into a mount namespace, if the jail has namespaces.
    pub(crate) fn leave_hosts_mounts(&self) -> Result<(), Error> {
        if !self.has(Layer::Namespaces) {
            return Ok(());
        }
        namespaces::copy_mounts().map_err(|cause| Layer::Namespaces.unavailable(cause))
    }

    /// An empty file in memory that can have huge pages, if this jail and host can make one. It
    /// covers `/proc`.
    pub(crate) fn file_for_huge_pages(&self, size: u64, when: Huge) -> Option<File> {
        if !self.has(Layer::Namespaces) {
            return None;
        }
        namespaces::file_for_huge_pages(size, when).ok()
    }

    /// Gives up every path and every capability. Returns a handle to each share's folder, which is
    /// all of the host's files that the process can still reach.
    pub(crate) fn seal(&self, shares: &[Share]) -> Result<Vec<OwnedFd>, Error> {
        let folders = shares
            .iter()
            .map(|share| self.open_folder(share))
            .collect::<Result<Vec<_>, _>>()?;
        if self.has(Layer::Namespaces) {
            namespaces::empty_root().map_err(|cause| Layer::Namespaces.unavailable(cause))?;
        }
        rustix::thread::set_no_new_privs(true).cannot("set no_new_privs")?;
        let no_capabilities = CapabilitySets {
            effective: CapabilitySet::empty(),
            permitted: CapabilitySet::empty(),
            inheritable: CapabilitySet::empty(),
        };
        rustix::thread::set_capabilities(None, no_capabilities).cannot("drop capabilities")?;

        if self.has(Layer::Landlock) {
            self.restrict_files(shares, &folders)?;
        }
        Ok(folders)
    }

    /// Applies Landlock, unless this kernel's version of it would break a writable share.
    fn restrict_files(&self, shares: &[Share], folders: &[OwnedFd]) -> Result<(), Error> {
        if shares.iter().any(Share::is_writable) && landlock_forbids_moves() {
            // The namespaces alone leave the share server no path to anything but its shares. With
            // neither layer, it could reach all that its user can.
            if self.has(Layer::Namespaces) {
                return Ok(());
            }
            let cause = "the namespaces are left out, and only from Linux 5.19 on can it \
                         confine a writable share alone";
            return Err(Layer::Landlock.unavailable(cause));
        }
        files::restrict(shares, folders).map_err(|cause| Layer::Landlock.unavailable(cause))
    }

    /// Compiles an allow-list. It takes effect when a thread applies it to itself.
    pub(crate) fn filter(&self, rules: &[Rule]) -> Result<Filter, Error> {
        if self.has(Layer::Seccomp) {
            Filter::allow(rules)
        } else {
            Ok(Filter::NONE)
        }
    }

    /// Opens a share's folder, as a mount of its own if the jail has namespaces.
    fn open_folder(&self, share: &Share) -> Result<OwnedFd, Error> {
        let folder = if self.has(Layer::Namespaces) {
            namespaces::detached_mount(share)
        } else {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            rustix::fs::open(share.path(), flags, Mode::empty()).map_err(io::Error::from)
        };
        folder.map_err(|source| Error::File {
            role: "shared folder",
            path: share.path().to_owned(),
            source,
        })
    }
}
