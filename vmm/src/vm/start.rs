//! From a spec to a running VM: opens all that the helpers need, starts them, and waits until they are jailed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::{MemfdFlags, memfd_create};

use super::Vm;
use crate::channel::Channel;
use crate::error::Context;
use crate::helper::{Order, Process};
use crate::machine::{Blueprint, Parts};
use crate::{Connector, Error, Helper, Listener, Share, VmSpec, kvm};

impl Vm {
    pub(crate) fn start(spec: VmSpec, snapshot: Option<File>) -> Result<Self, Error> {
        spec.check().map_err(Error::Spec)?;
        let restore = snapshot.is_some();
        let origin = snapshot.map_or_else(|| open_file("kernel", &spec.kernel, false), Ok)?;
        let disks = open_disks(&spec)?;
        spec.shares.iter().try_for_each(check_folder)?;
        let kvm = kvm::open()?;

        // The helpers load while the rest is prepared.
        let spawn = |role| Process::spawn(role, spec.helper.as_deref(), &spec.layers);
        let mut vmm = spawn(Helper::Vmm)?;
        let mut share_server = (!spec.shares.is_empty()).then(|| spawn(Helper::ShareServer)).transpose()?;

        let pair = || Channel::pair().cannot("create a socket pair");
        let ((control, far_control), (connector, far_connector)) = (pair()?, pair()?);
        let (mut listeners, mut far_listeners) = (BTreeMap::new(), BTreeMap::new());
        for port in spec.ports {
            let (listener, far_listener) = pair()?;
            listeners.insert(port, Listener(listener));
            far_listeners.insert(port, far_listener);
        }
        let initramfs = spec.initramfs.as_deref().filter(|_| !restore).map(in_memory);
        let parts = Parts {
            origin,
            disks,
            kvm,
            control: far_control,
            connector: far_connector,
            listeners: far_listeners,
            initramfs: initramfs.transpose().cannot("hold the initramfs")?,
            console: spec.console.map(File::from),
            share_server: share_server.as_mut().map(|server| serve(server, spec.shares)).transpose()?,
        };
        let (contents, fds) = parts.pack();
        let VmSpec { cpus, memory_mib, kernel_args, allow_snapshots, .. } = spec;
        vmm.order(&Order::Run(Blueprint { cpus, memory_mib, kernel_args, restore, allow_snapshots, contents }), fds)?;
        share_server.iter().chain([&vmm]).try_for_each(Process::wait_until_ready)?;

        Ok(Self {
            vmm,
            share_server,
            control: control.into(),
            connector: Connector(connector),
            listeners,
            stopped: false.into(),
            end: Default::default(),
        })
    }
}

/// The root image comes first.
fn open_disks(spec: &VmSpec) -> Result<Vec<File>, Error> {
    let root = open_file("root image", &spec.root, false);
    [root].into_iter().chain(spec.disks.iter().map(|disk| open_file("disk", disk, true))).collect()
}

fn open_file(role: &'static str, path: &Path, writable: bool) -> Result<File, Error> {
    let opened = File::options().read(true).write(writable).open(path).and_then(|file| {
        // A folder opens too, and as a root image it would fail only inside the guest.
        if file.metadata()?.is_dir() { Err(rustix::io::Errno::ISDIR.into()) } else { Ok(file) }
    });
    opened.map_err(|source| Error::File { role, path: path.to_owned(), source })
}

/// The share server opens the folder itself, inside its namespaces. This gives the usual failures a typed error.
fn check_folder(share: &Share) -> Result<(), Error> {
    let opened = File::open(share.path().join(".")).map(drop);
    opened.map_err(|source| Error::File { role: "shared folder", path: share.path().to_owned(), source })
}

/// Returns the VMM's end of the vhost-user socket.
fn serve(server: &mut Process, shares: Vec<Share>) -> Result<UnixStream, Error> {
    let (front, back) = UnixStream::pair().cannot("create a socket pair")?;
    server.order(&Order::Serve(shares), vec![back.into()])?;
    Ok(front)
}

fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_in_place_of_the_root_image_is_refused_by_name() {
        let error = open_disks(&VmSpec::new("unused", "/")).unwrap_err().to_string();
        assert!(error.starts_with("cannot open the root image /: Is a directory"), "{error}");
    }
}
