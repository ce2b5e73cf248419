//! Snapshots: a VM's memory and state, in a file from which any number of VMs can start.
//!
//! [`mod@file`] is the file's layout, [`pages`] the memory, and [`processor`] the state that KVM
//! holds. [`fit`] checks that a snapshot suits the host and the machine that restore it.
//!
//! A restored VM has the same jail and filters as one that booted, and its snapshot is parsed
//! inside the namespaces and Landlock. `allow_snapshots` adds calls only to the main thread's
//! filter.

mod file;
mod fit;
mod pages;
mod processor;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use kvm_ioctls::{VcpuFd, VmFd};
use serde::{Deserialize, Serialize};

pub(crate) use self::file::seal;
pub(super) use self::fit::{Host, Shape};
use self::pages::Extent;
pub(super) use self::processor::RULES;
use self::processor::{Chipset, Processor};
use super::bus::{Bus, Devices};
use super::memory::{Mapping, Ram};
use super::vcpu::Vcpus;
use crate::devices::Vsock;
use crate::error::Context;
use crate::{Error, lock};

/// All of a snapshot but the pages of memory. A change here, or to a device's registers, needs a
/// new [`file::VERSION`].
#[derive(Serialize, Deserialize)]
struct State {
    host: Host,
    shape: Shape,
    processors: Vec<Processor>,
    chipset: Chipset,
    devices: Devices,
    extents: Vec<Extent>,
    pages_checksum: u32,
    /// Only a fork has these, in place of extents. The layers come with the file.
    #[serde(default)]
    mappings: Vec<Mapping>,
}

/// How a snapshot takes the guest's memory.
pub(super) enum Keep<'a> {
    /// As a copy in its file.
    Copy { kernel_only: &'a [Range<u64>] },
    /// As layers, if it can be frozen; the guest then goes on with this empty file.
    Frozen { next_ram: File },
}

/// The parts of a running machine that a snapshot is taken of.
pub(super) struct Recorder {
    pub(super) host: Host,
    pub(super) shape: Shape,
    /// The MSRs that this KVM can save.
    pub(super) msrs: Vec<u32>,
    pub(super) vm: Arc<VmFd>,
    pub(super) ram: Arc<Mutex<Ram>>,
    /// This process's `/proc/self/pagemap`, unless the memory cannot be frozen.
    pub(super) pagemap: Option<File>,
    pub(super) bus: Arc<Bus>,
    pub(super) vsock: Arc<Mutex<Vsock>>,
}

impl Recorder {
    /// Writes a snapshot to `file`. Call it on the main thread, with the vCPUs paused. Returns the
    /// layers that it refers to.
    pub(super) fn record(
        &self,
        vcpus: &Vcpus,
        file: &File,
        keep: Keep,
    ) -> Result<Vec<Arc<File>>, Error> {
        let devices = self.bus.save()?;
        // The vsock thread is the only other one of this process that could still write to guest
        // memory.
        let _vsock_held = lock(&self.vsock);
        let processors = vcpus
            .paused()
            .map(|vcpu| Processor::save(&vcpu, &self.msrs))
            .collect::<Result<_, _>>()
            .cannot("save a vCPU")?;
        let chipset =
            Chipset::save(&self.vm).cannot("save the interrupt controllers and the clock")?;
        let mut state = State {
            host: self.host.clone(),
            shape: self.shape.clone(),
            processors,
            chipset,
            devices,
            extents: Vec::new(),
            pages_checksum: 0,
            mappings: Vec::new(),
        };

        let layers = self
            .save_memory(&mut state, file, keep)
            .cannot("save the guest's memory")?;
        file::write(file, pages::length(&state.extents), &state).cannot("write the snapshot")?;
        Ok(layers)
    }

    fn save_memory(
        &self,
        state: &mut State,
        file: &File,
        keep: Keep,
    ) -> io::Result<Vec<Arc<File>>> {
        let mut ram = lock(&self.ram);
        let kernel_only = match keep {
            Keep::Copy { kernel_only } => kernel_only,
            Keep::Frozen { next_ram } => {
                if let Some(pagemap) = &self.pagemap
                    && let Some(mappings) = ram.freeze(next_ram, pagemap)?
                {
                    state.mappings = mappings;
                    return Ok(ram.layers.clone());
                }
                &[]
            }
        };
        (state.extents, state.pages_checksum) = pages::save(&ram, file, kernel_only)?;
        Ok(Vec::new())
    }
}

/// A snapshot that is whole, and that was taken of a machine of the shape that is being built.
pub(super) struct Snapshot {
    file: Arc<File>,
    state: State,
}

impl Snapshot {
    /// Reads and checks a snapshot's state.
    pub(super) fn open(file: File, shape: &Shape) -> Result<Self, Error> {
        let (state, pages_length): (State, _) = file::read(&file)?;
        state.shape.fits(shape).map_err(Error::Snapshot)?;
        if pages::length(&state.extents) != pages_length
            || state.processors.len() != usize::from(shape.cpus)
        {
            return Err(file::damaged("its parts do not add up"));
        }
        // Reading every page is slow, so it is done only if the file has changed since it was
        // sealed.
        if !file::is_sealed(&file) {
            let checksum = pages::checksum(&file, pages_length).ok();
            if checksum != Some(state.pages_checksum) {
                return Err(file::damaged("its memory does not match its checksum"));
            }
        }
        Ok(Self {
            file: Arc::new(file),
            state,
        })
    }

    /// Returns the addresses that the share server must ask for before it can see them.
    pub(super) fn load_memory(
        &self,
        ram: &mut Ram,
        layers: Vec<File>,
    ) -> Result<Vec<Range<u64>>, Error> {
        if self.state.mappings.is_empty() {
            return pages::load(ram, &self.file, &self.state.extents).map_err(file::damaged);
        }
        ram.layers = layers.into_iter().map(Arc::new).collect();
        for mapping in &self.state.mappings {
            ram.map_layer(mapping.clone()).map_err(file::damaged)?;
        }
        // Only a VM with no share is frozen.
        Ok(Vec::new())
    }

    /// Puts the vCPUs and devices back. The devices come last, as they raise interrupts.
    pub(super) fn resume(
        self,
        host: &Host,
        vm: &VmFd,
        vcpus: &[VcpuFd],
        bus: &Bus,
    ) -> Result<(), Error> {
        let refused = |cause| Error::Snapshot(format!("this host's KVM refuses it ({cause})"));
        self.state.host.fits(host).map_err(Error::Snapshot)?;
        processor::restore_all(&self.state.processors, vcpus).map_err(refused)?;
        self.state
            .chipset
            .restore(vm)
            .map_err(|cause| refused(cause.to_string()))?;
        bus.restore(self.state.devices)
    }
}
