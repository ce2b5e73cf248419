//! Forks: copies of a running VM, which share its memory until they write to it.

use std::fs::File;
use std::os::fd::AsFd;

use rustix::fs::{SealFlags, fcntl_add_seals};

use super::Vm;
use super::start::Origin;
use crate::error::Context;
use crate::machine::{self, Control};
use crate::{Error, VmSpec};

impl Vm {
    /// Starts a copy of this VM as [`VmSpec::restore`] would. A VM with no share copies only what
    /// it has changed since its own start or last fork; any other copies all its memory.
    pub fn fork(&self, spec: VmSpec) -> Result<Self, Error> {
        Self::start(spec, self.freeze()?)
    }

    /// Like [`Vm::fork`], with one copy for each of `specs`, all of the same moment.
    pub fn fork_many(&self, specs: impl IntoIterator<Item = VmSpec>) -> Result<Vec<Self>, Error> {
        let origin = self.freeze()?;
        let mut children = Vec::new();
        for spec in specs {
            let copy = origin.try_clone().cannot("copy a descriptor")?;
            children.push(Self::start(spec, copy)?);
        }
        Ok(children)
    }

    /// Saves the VM in files that are held in memory.
    fn freeze(&self) -> Result<Origin, Error> {
        let snapshot = machine::new_file().cannot("hold the snapshot")?;
        let next_ram = machine::new_file().cannot("create the guest's memory")?;
        let files = [snapshot.as_fd(), next_ram.as_fd()];
        let ((), layers) = self.exchange("fork the VM", &Control::Freeze, &files)?;
        let layers = Vec::from_iter(layers.into_iter().map(File::from));
        machine::seal(&snapshot).cannot("write the snapshot")?;

        // No child may change what its parent and its siblings map. The older layers are sealed
        // already, or are open only for reading.
        for file in layers.last().into_iter().chain([&snapshot]) {
            let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW;
            fcntl_add_seals(file, seals).cannot("seal the VM's memory")?;
        }
        Ok(Origin::Snapshot { snapshot, layers })
    }
}
