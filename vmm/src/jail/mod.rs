//! The jail around each helper process: namespaces first, then Landlock, then seccomp.

mod files;
mod namespaces;
mod seccomp;

use std::fmt;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

pub(crate) use seccomp::{Filter, Rule};

use crate::error::Context;
use crate::helper::{Order, Process};
use crate::{Error, Helper, Share};

/// One layer of the jail around the VMM and the share server. A VM does not start without all of them, unless
/// [`crate::VmSpec::danger_without`] names the one to leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Layer {
    /// User, mount, PID, network, IPC and UTS namespaces of its own, with an empty root.
    Namespaces,
    /// No path opens but for the share server's shares, and no TCP port or outside process can be reached where the
    /// kernel's Landlock covers those.
    Landlock,
    /// An allow-list of system calls for each thread; any other call kills the process.
    Seccomp,
}

impl Layer {
    /// Every layer, in the order in which they are applied.
    pub const ALL: &[Self] = &[Self::Namespaces, Self::Landlock, Self::Seccomp];

    /// Checks that this host provides the layer, by starting the current executable as a helper inside it. So that must
    /// call [`crate::run_helper_if_asked`].
    pub fn probe(self) -> Result<(), Error> {
        let mut process = Process::spawn(Helper::Vmm, None, &[self])?;
        process.order(&Order::Probe, Vec::new())?;
        process.wait_until_ready()
    }

    pub(crate) fn fix(self) -> &'static str {
        match self {
            Self::Namespaces => {
                "allow user namespaces (the sysctl user.max_user_namespaces, and on Ubuntu an AppArmor profile such as \
                 skep's packaging/apparmor/skep), and do not run in a chroot"
            }
            Self::Landlock => "use Linux 5.19 or later, with `landlock` in the kernel's lsm= list",
            Self::Seccomp => "use a kernel with CONFIG_SECCOMP_FILTER",
        }
    }

    fn unavailable(self, cause: impl fmt::Display) -> Error {
        Error::Jail { layer: self, reason: cause.to_string() }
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

/// The layers that this helper applies to itself, through [`Jail::unshare`], [`Jail::seal`] and [`Jail::filter`].
pub(crate) struct Jail(Vec<Layer>);

impl Jail {
    pub(crate) fn new(layers: Vec<Layer>) -> Self {
        Self(layers)
    }

    pub(crate) fn has(&self, layer: Layer) -> bool {
        self.0.contains(&layer)
    }

    /// Moves into new namespaces. Only a new process can enter a PID namespace, so this returns twice: with the
    /// successor's id in the process that should now exit, and with `None` in the successor.
    pub(crate) fn unshare(&self) -> Result<Option<Pid>, Error> {
        if !self.has(Layer::Namespaces) {
            return Ok(None);
        }
        namespaces::enter().map_err(|cause| Layer::Namespaces.unavailable(cause))
    }

    /// Gives up every path and every capability. Returns a handle to each share's folder, all that is left.
    pub(crate) fn seal(&self, shares: &[Share]) -> Result<Vec<OwnedFd>, Error> {
        let folders = shares.iter().map(|share| self.open(share)).collect::<Result<Vec<_>, _>>()?;
        if self.has(Layer::Namespaces) {
            namespaces::empty_root().map_err(|cause| Layer::Namespaces.unavailable(cause))?;
        }
        rustix::thread::set_no_new_privs(true).cannot("set no_new_privs")?;
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
            .cannot("drop capabilities")?;
        if self.has(Layer::Landlock) {
            let reachable = folders.iter().zip(shares.iter().map(Share::is_writable));
            files::restrict(reachable).map_err(|cause| Layer::Landlock.unavailable(cause))?;
        }
        Ok(folders)
    }

    /// Compiles an allow-list, for each thread that it is meant for to apply to itself.
    pub(crate) fn filter(&self, rules: &[Rule]) -> Result<Filter, Error> {
        if self.has(Layer::Seccomp) { Filter::allow(rules) } else { Ok(Filter::NONE) }
    }

    fn open(&self, share: &Share) -> Result<OwnedFd, Error> {
        let folder = if self.has(Layer::Namespaces) {
            namespaces::detach(share.path(), share.is_writable())
        } else {
            rustix::fs::open(share.path(), OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
                .map_err(Into::into)
        };
        folder.map_err(|source| Error::File { role: "shared folder", path: share.path().to_owned(), source })
    }
}
