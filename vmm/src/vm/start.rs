//! From a spec to a running VM: opens all that the helpers need, starts them, and waits until they
//! are jailed.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use rustix::fs::{MemfdFlags, memfd_create};

use super::{Unserved, Vm};
use crate::channel::Channel;
use crate::error::Context;
use crate::helper::{Order, Process};
use crate::machine::{Blueprint, Parts, ShareLinks};
use crate::spec::check_shares;
use crate::{Connector, Error, Helper, Listener, Share, VmSpec, kvm};

/// What a VM starts from.
pub(crate) enum Origin {
    /// The spec's kernel.
    Kernel,
    /// A snapshot. Only that of a fork has layers.
    Snapshot { snapshot: File, layers: Vec<File> },
}

impl Origin {
    pub(super) fn try_clone(&self) -> io::Result<Self> {
        match self {
            Self::Kernel => Ok(Self::Kernel),
            Self::Snapshot { snapshot, layers } => Ok(Self::Snapshot {
                snapshot: snapshot.try_clone()?,
                layers: layers
                    .iter()
                    .map(File::try_clone)
                    .collect::<Result<_, _>>()?,
            }),
        }
    }
}

impl Vm {
    pub(crate) fn start(spec: VmSpec, origin: Origin) -> Result<Self, Error> {
        // What is most often wrong is checked before any process starts.
        spec.check().map_err(Error::Spec)?;
        let restore = matches!(origin, Origin::Snapshot { .. });
        let (origin, layers) = match origin {
            Origin::Snapshot { snapshot, layers } => (snapshot, layers),
            Origin::Kernel => (open_file("kernel", &spec.kernel, Access::Read)?, Vec::new()),
        };
        let disks = open_disks(&spec)?;
        for share in &spec.shares {
            check_folder(share)?;
        }
        let kvm = kvm::open()?;

        // The helpers start now, so that they load while the rest is prepared.
        let program = spec.helper.as_deref();
        let mut vmm = Process::spawn(Helper::Vmm, program, &spec.layers)?;
        let share_server = if spec.shares.is_empty() && !spec.share_later {
            None
        } else {
            Some(Process::spawn(Helper::ShareServer, program, &spec.layers)?)
        };

        // One end of each channel stays here, and the other goes to the VMM.
        let (control, vmm_control) = channel_pair()?;
        let (connector, vmm_connector) = channel_pair()?;
        let mut listeners = BTreeMap::new();
        let mut vmm_listeners = BTreeMap::new();
        for port in spec.ports {
            let (listener, vmm_listener) = channel_pair()?;
            listeners.insert(port, Listener(listener));
            vmm_listeners.insert(port, vmm_listener);
        }

        let initramfs = match &spec.initramfs {
            Some(archive) if !restore => {
                Some(initramfs_file(archive).cannot("hold the initramfs")?)
            }
            _ => None,
        };
        let links = share_server.as_ref().map(|_| ShareLinks::pair());
        let (unserved, vmm_links) = links.transpose().cannot("create a socket pair")?.unzip();
        let parts = Parts {
            origin,
            layers,
            disks,
            kvm,
            control: vmm_control,
            connector: vmm_connector,
            listeners: vmm_listeners,
            initramfs,
            console: spec.console.map(File::from),
            share_server: vmm_links,
        };
        let (contents, fds) = parts.pack();
        let blueprint = Blueprint {
            cpus: spec.cpus,
            memory_mib: spec.memory_mib,
            kernel_args: spec.kernel_args,
            restore,
            allow_snapshots: spec.allow_snapshots,
            contents,
        };
        vmm.order(&Order::Run(blueprint), fds)?;

        let mut vm = Self {
            vmm,
            share_server,
            unserved: unserved.map(Unserved::VhostUser),
            control: Mutex::new(control),
            lifeline: None,
            connector: Connector(connector),
            listeners,
            stopped: AtomicBool::new(false),
            end: Mutex::default(),
        };
        if let Some(server) = &mut vm.share_server {
            server.follow()?;
        }
        if !spec.shares.is_empty() {
            vm.serve(spec.shares)?;
        }
        vm.vmm.wait_until_ready()?;
        Ok(vm)
    }

    /// Gives a VM that was started with [`VmSpec::share_later`] its shares, once. It returns when
    /// the share server is jailed; until then, that reads nothing of the guest's.
    pub fn share(&mut self, shares: impl IntoIterator<Item = Share>) -> Result<(), Error> {
        let shares = Vec::from_iter(shares);
        check_shares(&shares).map_err(Error::Spec)?;
        for share in &shares {
            check_folder(share)?;
        }
        if shares.is_empty() {
            return Err(Error::Spec("give the VM at least one share".to_owned()));
        }
        self.serve(shares)
    }

    fn serve(&mut self, shares: Vec<Share>) -> Result<(), Error> {
        let too_late = || {
            Error::Spec(
                "this VM takes no more shares; start it with VmSpec::share_later and no share"
                    .to_owned(),
            )
        };
        let unserved = self.unserved.take().ok_or_else(too_late)?;
        let server = self.share_server.as_mut().ok_or_else(too_late)?;
        match unserved {
            Unserved::VhostUser(links) => {
                server.order(&Order::Serve(shares), links.into_descriptors().into())?
            }
            Unserved::Fuse(device) => server.order(&Order::ServeDevice(shares), vec![device])?,
        }
        server.wait_until_ready()
    }
}

pub(super) fn channel_pair() -> Result<(Channel, Channel), Error> {
    Channel::pair().cannot("create a socket pair")
}

/// Opens the root image, and then each writable disk.
fn open_disks(spec: &VmSpec) -> Result<Vec<File>, Error> {
    let mut disks = vec![open_file("root image", &spec.root, Access::Read)?];
    for path in &spec.disks {
        disks.push(open_writable_disk(path)?);
    }
    Ok(disks)
}

/// Opens and locks a disk, because two guests that write to one file system destroy it. The lock
/// goes to the VMM with the descriptor, and is released when the VMM ends.
fn open_writable_disk(path: &Path) -> Result<File, Error> {
    let disk = open_file("disk", path, Access::ReadWrite)?;
    match disk.try_lock() {
        Err(TryLockError::WouldBlock) => {
            let source = io::Error::new(
                io::ErrorKind::ResourceBusy,
                "another VM is using it; give each its own copy",
            );
            Err(Error::File {
                role: "disk",
                path: path.to_owned(),
                source,
            })
        }
        // A file system with no locks can still hold a disk.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(disk),
    }
}

#[derive(PartialEq)]
enum Access {
    Read,
    ReadWrite,
}

/// Opens a file that the spec names. `role` says in an error what the file is for.
fn open_file(role: &'static str, path: &Path, access: Access) -> Result<File, Error> {
    let error = |source| Error::File {
        role,
        path: path.to_owned(),
        source,
    };
    let file = File::options()
        .read(true)
        .write(access == Access::ReadWrite)
        .open(path)
        .map_err(error)?;
    // A folder opens too, and as a root image it would fail only inside the guest.
    if file.metadata().map_err(error)?.is_dir() {
        return Err(error(rustix::io::Errno::ISDIR.into()));
    }
    Ok(file)
}

/// Checks that a share's folder opens. The share server opens it again inside its namespaces, but
/// an error from there comes back as plain text and not as [`Error::File`].
fn check_folder(share: &Share) -> Result<(), Error> {
    // The "." makes this fail for anything but a folder.
    File::open(share.path().join(".")).map_err(|source| Error::File {
        role: "shared folder",
        path: share.path().to_owned(),
        source,
    })?;
    Ok(())
}

/// Puts the initramfs in a memfd, so that it can go to the VMM as a descriptor.
pub(super) fn initramfs_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_in_place_of_the_root_image_is_refused_by_name() {
        let error = open_disks(&VmSpec::new("unused", "/"))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("cannot open the root image /: Is a directory"),
            "{error}"
        );
    }

    #[test]
    fn a_disk_that_another_vm_writes_to_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let spec = VmSpec::new("unused", file.path()).disk(file.path());
        let _first = open_disks(&spec).unwrap();
        let error = open_disks(&spec).unwrap_err().to_string();
        assert!(error.contains("another VM is using it"), "{error}");
    }
}
