//! The description of a VM, and the checks that need no KVM.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use crate::vm::Origin;
use crate::{Error, Layer, Share, Vm};

/// Each disk takes one of the I/O APIC's 24 interrupt lines.
const MAX_DISKS: usize = 8;
/// Each listener is a descriptor in the VMM's start message.
const MAX_LISTENERS: usize = 16;
/// Linux takes 2,048 bytes of command line, and the VMM's own arguments need up to 700.
const MAX_KERNEL_ARGS: usize = 1300;

/// A VM that has not started yet. It has one vCPU and 256 MiB unless told otherwise.
#[derive(Debug)]
#[must_use]
pub struct VmSpec {
    pub(crate) kernel: PathBuf,
    pub(crate) root: PathBuf,
    pub(crate) cpus: u8,
    pub(crate) memory_mib: u32,
    pub(crate) initramfs: Option<Cow<'static, [u8]>>,
    pub(crate) kernel_args: String,
    pub(crate) disks: Vec<PathBuf>,
    pub(crate) shares: Vec<Share>,
    pub(crate) share_later: bool,
    pub(crate) ports: BTreeSet<u32>,
    pub(crate) console: Option<OwnedFd>,
    pub(crate) helper: Option<PathBuf>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) allow_snapshots: bool,
}

impl VmSpec {
    /// The most vCPUs that a VM can have: as many as fit the MP table's kilobyte.
    pub const MAX_CPUS: u8 = 32;
    /// The least memory that a VM can have. Linux loads at 16 MiB and needs about as much again.
    pub const MIN_MEMORY_MIB: u32 = 64;
    /// The most memory that a VM can have, chosen to fit the 39 address bits of a desktop CPU.
    pub const MAX_MEMORY_MIB: u32 = 500 << 10;

    /// `kernel` is an uncompressed ELF kernel with a PVH entry point. `root` is a disk image, which
    /// the guest sees read-only as `/dev/vda`; many VMs can use one.
    pub fn new(kernel: impl Into<PathBuf>, root: impl Into<PathBuf>) -> Self {
        Self {
            kernel: kernel.into(),
            root: root.into(),
            cpus: 1,
            memory_mib: 256,
            initramfs: None,
            kernel_args: String::new(),
            disks: Vec::new(),
            shares: Vec::new(),
            share_later: false,
            ports: BTreeSet::new(),
            console: None,
            helper: None,
            layers: Layer::ALL.to_vec(),
            allow_snapshots: false,
        }
    }

    /// Sets the number of vCPUs. The guest sees one socket with that many cores.
    pub fn cpus(mut self, count: u8) -> Self {
        self.cpus = count;
        self
    }

    /// Sets the guest's memory. The host backs a page when the guest first touches it.
    pub fn memory_mib(mut self, mib: u32) -> Self {
        self.memory_mib = mib;
        self
    }

    /// Boots from this cpio archive. Without one, the kernel mounts the root image itself.
    pub fn initramfs(mut self, archive: impl Into<Cow<'static, [u8]>>) -> Self {
        self.initramfs = Some(archive.into());
        self
    }

    /// Adds to the end of the kernel's command line, up to 1,300 bytes in all.
    pub fn kernel_args(mut self, args: impl AsRef<str>) -> Self {
        self.kernel_args.push(' ');
        self.kernel_args.push_str(args.as_ref());
        self
    }

    /// Adds a writable raw disk image, up to 8. The guest sees the first as `/dev/vdb`. The VM
    /// locks it, and does not start if another one has.
    pub fn disk(mut self, image: impl Into<PathBuf>) -> Self {
        self.disks.push(image.into());
        self
    }

    /// Adds a share. One virtio-fs device, tagged `skep`, serves them all: its root has a folder
    /// for each.
    pub fn share(mut self, share: Share) -> Self {
        self.shares.push(share);
        self
    }

    /// Gives the VM its virtio-fs device now, and its shares with [`Vm::share`]. So a VM can be
    /// started before it is known what it will work on. A mount in the guest waits until then.
    pub fn share_later(mut self) -> Self {
        self.share_later = true;
        self
    }

    /// Lets the guest connect to this vsock port of the host; see [`Vm::take_listener`]. A VM
    /// listens on up to 16 ports, and the others refuse.
    pub fn listen(mut self, port: u32) -> Self {
        self.ports.insert(port);
        self
    }

    /// Copies the first MiB of the serial console to `sink`, line by line. A sink that blocks
    /// stalls the guest.
    pub fn console(mut self, sink: impl Into<OwnedFd>) -> Self {
        self.console = Some(sink.into());
        self
    }

    /// Runs this program as the helper instead of the current executable: `skep-vmm-helper` of the
    /// same version, or any program that calls [`crate::run_helper_if_asked`] first.
    pub fn helper(mut self, program: impl Into<PathBuf>) -> Self {
        self.helper = Some(program.into());
        self
    }

    /// Allows [`Vm::snapshot`] and [`Vm::fork`], and the system calls that the VMM needs for them.
    pub fn allow_snapshots(mut self) -> Self {
        self.allow_snapshots = true;
        self
    }

    /// Leaves one layer out of the jail, for a host that cannot provide it.
    pub fn danger_without(mut self, layer: Layer) -> Self {
        self.layers.retain(|kept| *kept != layer);
        self
    }

    /// Starts the VM. It returns once the helpers are jailed and the vCPUs run; the guest is still
    /// booting then.
    pub fn start(self) -> Result<Vm, Error> {
        Vm::start(self, Origin::Kernel)
    }

    /// Starts the VM from a file that [`Vm::snapshot`] wrote, in place of the kernel, its arguments
    /// and the initramfs.
    ///
    /// The spec must have the vCPUs, the memory and the root image of that VM, disks of the same
    /// sizes, and shares if and only if it had some; the shares, ports and console may be others.
    /// What the guest had read of a disk must still be on it. The guest's vsock connections are
    /// reset. Its clock and its random generator go on from where they were, so give it the time
    /// and a seed.
    pub fn restore(self, snapshot: impl AsRef<Path>) -> Result<Vm, Error> {
        let path = snapshot.as_ref();
        let snapshot = File::open(path).map_err(|source| Error::File {
            role: "snapshot",
            path: path.to_owned(),
            source,
        })?;
        let layers = Vec::new();
        Vm::start(self, Origin::Snapshot { snapshot, layers })
    }

    /// Checks the spec against the VMM's limits. The error is the text of an [`Error::Spec`].
    pub(crate) fn check(&self) -> Result<(), String> {
        if !(1..=Self::MAX_CPUS).contains(&self.cpus) {
            return Err(format!(
                "a VM cannot have {} vCPUs; give it 1 to {}",
                self.cpus,
                Self::MAX_CPUS
            ));
        }
        if !(Self::MIN_MEMORY_MIB..=Self::MAX_MEMORY_MIB).contains(&self.memory_mib) {
            return Err(format!(
                "a VM cannot have {} MiB of memory; give it {} to {} MiB",
                self.memory_mib,
                Self::MIN_MEMORY_MIB,
                Self::MAX_MEMORY_MIB
            ));
        }
        if self.disks.len() > MAX_DISKS {
            return Err(format!(
                "a VM can have at most {MAX_DISKS} disks beside its root image"
            ));
        }
        if self.ports.len() > MAX_LISTENERS {
            return Err(format!("a VM can listen on at most {MAX_LISTENERS} ports"));
        }
        if self.kernel_args.len() > MAX_KERNEL_ARGS || self.kernel_args.contains('\0') {
            return Err(format!(
                "the kernel arguments must be at most {MAX_KERNEL_ARGS} bytes, with no NUL"
            ));
        }
        check_shares(&self.shares)
    }
}

/// Checks each share's names. The error is the text of an [`Error::Spec`].
pub(crate) fn check_shares(shares: &[Share]) -> Result<(), String> {
    let mut names = BTreeSet::new();
    for share in shares {
        share.validate()?;
        if !names.insert(share.name()) {
            return Err(format!(
                "two shares are named {:?}; give each its own name",
                share.name()
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec() -> VmSpec {
        VmSpec::new("kernel", "root")
    }

    #[test]
    fn a_spec_past_a_limit_is_refused_with_the_limit() {
        let twice = Share::read_only("src", "/");
        let cases = [
            (spec().cpus(0), "1 to 32"),
            (spec().cpus(33), "1 to 32"),
            (spec().memory_mib(63), "64 to 512000 MiB"),
            (spec().memory_mib(512_001), "64 to 512000 MiB"),
            (
                (0..9).fold(spec(), |spec, _| spec.disk("disk")),
                "at most 8 disks",
            ),
            ((0..17).fold(spec(), VmSpec::listen), "at most 16 ports"),
            (spec().kernel_args("x".repeat(1300)), "at most 1300 bytes"),
            (spec().kernel_args("a\0b"), "no NUL"),
            (spec().share(twice.clone()).share(twice), "two shares"),
        ];
        for (spec, expected) in cases {
            let message = spec.check().unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_spec_at_the_limits_is_accepted() {
        assert_eq!(spec().cpus(32).memory_mib(64).check(), Ok(()));
    }
}
