//! A colony's machine, apart from its shares, its ports and what is on its scratch disk.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_guest::BOOT_PORT;
use skep_model::Spec;
use skep_vmm::{Layer, VmSpec};

use crate::process;

/// All that two colonies must have in common to start from one template.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Machine {
    pub(super) kernel: PathBuf,
    pub(super) image: PathBuf,
    pub(super) cpus: u8,
    /// In bytes, as is `disk`.
    pub(super) memory: u64,
    pub(super) disk: u64,
    pub(super) kernel_args: Vec<String>,
    pub(super) jail_without: Vec<Layer>,
}

impl Machine {
    pub(super) fn new(kernel: PathBuf, image: PathBuf, spec: &Spec) -> Self {
        Self {
            kernel,
            image,
            cpus: spec.cpus,
            memory: spec.memory.0,
            disk: spec.disk.0,
            kernel_args: spec.kernel_args.clone(),
            jail_without: spec.jail_without.clone(),
        }
    }

    /// What a template's VM, a colony's VM and a repair VM have in common.
    pub(super) fn vm_spec(&self) -> VmSpec {
        let spec = VmSpec::new(&self.kernel, &self.image)
            .helper(process::vmm_program())
            .cpus(self.cpus)
            .memory_mib((self.memory >> 20) as u32)
            .kernel_args(self.kernel_args.join(" "))
            .initramfs(skep_guest::initramfs())
            .listen(BOOT_PORT);
        let without = self.jail_without.iter().copied();
        without.fold(spec, VmSpec::danger_without)
    }
}
