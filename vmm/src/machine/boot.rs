//! PVH boot: the kernel, the initramfs, and the structures that tell the kernel where things are.

use std::fs::File;
use std::io::Seek;

use kvm_bindings::{kvm_regs, kvm_segment};
use kvm_ioctls::VcpuFd;
use linux_loader::configurator::pvh::PvhBootConfigurator;
use linux_loader::configurator::{BootConfigurator, BootParams};
use linux_loader::loader::KernelLoader;
use linux_loader::loader::elf::start_info::{hvm_memmap_table_entry, hvm_modlist_entry, hvm_start_info};
use linux_loader::loader::elf::{Elf, PvhBootCapability};
use vm_memory::{Bytes, GuestAddress, GuestMemory, GuestMemoryRegion};

use super::mptable;
use crate::Error;
use crate::devices::Memory;
use crate::error::Context;

const START_INFO: u64 = 0x6000;
const MODULE_LIST: u64 = 0x6040;
const MEMORY_MAP: u64 = 0x6100;
const COMMAND_LINE: u64 = 0x7000;
/// RAM between the MP table and here is where a PC has its firmware, and the kernel leaves it alone.
const HIGH_MEMORY: u64 = 1 << 20;

const START_INFO_MAGIC: u32 = 0x336e_c578;
const RAM: u32 = 1;
const PAGE: u64 = 4096;

/// `reboot=k` ends the VM through the keyboard controller's reset line. `panic_w` makes the reset after a panic a warm
/// one, which the kernel notes in low memory: that is how [`panicked`] tells the two apart with no extra device.
/// No device needs bounce buffers, which would take 64 MiB from a guest with memory above 4 GiB.
const KERNEL_ARGS: &str = "console=ttyS0 quiet reboot=k,panic_w panic=-1 swiotlb=noforce";
const RESET_FLAG: GuestAddress = GuestAddress(0x472);
const WARM_RESET: u16 = 0x1234;

/// Whether the reset that the guest has just asked for follows a kernel panic.
pub(super) fn panicked(memory: Memory) -> bool {
    memory.read_obj::<u16>(RESET_FLAG).is_ok_and(|flag| flag == WARM_RESET)
}

/// Puts all that the kernel needs in memory, and returns its entry point.
pub(super) fn load(
    memory: Memory,
    mut kernel: File,
    initramfs: Option<File>,
    arguments: &str,
    cpus: u8,
) -> Result<u64, Error> {
    let loaded = Elf::load(memory, None, &mut kernel, Some(GuestAddress(HIGH_MEMORY)))
        .map_err(|cause| Error::Kernel(cause.to_string()))?;
    let PvhBootCapability::PvhEntryPresent(entry) = loaded.pvh_boot_cap else {
        return Err(Error::Kernel("it was built without CONFIG_PVH".to_owned()));
    };

    let root = if initramfs.is_some() { "" } else { " root=/dev/vda ro" };
    let command_line = format!("{KERNEL_ARGS}{root}{arguments}\0");
    memory.write_slice(command_line.as_bytes(), GuestAddress(COMMAND_LINE)).cannot("write the command line")?;
    memory.write_slice(&mptable::build(cpus), GuestAddress(mptable::ADDRESS.into())).cannot("write the MP table")?;

    let modules = Vec::from_iter(initramfs.map(|file| load_initramfs(memory, file, loaded.kernel_end)).transpose()?);
    let ram = |addr, end| hvm_memmap_table_entry { addr, size: end - addr, type_: RAM, reserved: 0 };
    let mut map = vec![ram(0, mptable::ADDRESS.into())];
    map.extend(memory.iter().map(|region| ram(region.start_addr().0.max(HIGH_MEMORY), region.last_addr().0 + 1)));
    let start_info = hvm_start_info {
        magic: START_INFO_MAGIC,
        version: 1,
        nr_modules: modules.len() as u32,
        modlist_paddr: MODULE_LIST,
        cmdline_paddr: COMMAND_LINE,
        memmap_paddr: MEMORY_MAP,
        memmap_entries: map.len() as u32,
        ..Default::default()
    };
    let mut parameters = BootParams::new(&start_info, GuestAddress(START_INFO));
    parameters.set_sections(&map, GuestAddress(MEMORY_MAP));
    PvhBootConfigurator::write_bootparams(&parameters, memory).cannot("write the boot parameters")?;
    for module in modules {
        memory.write_obj(module, GuestAddress(MODULE_LIST)).cannot("write the module list")?;
    }
    Ok(entry.0)
}

/// Loads the initramfs at the top of the memory below 4 GiB, as a boot loader would.
fn load_initramfs(memory: Memory, mut file: File, kernel_end: u64) -> Result<hvm_modlist_entry, Error> {
    let size = file.metadata().cannot("measure the initramfs")?.len();
    let top = memory.iter().next().map_or(0, GuestMemoryRegion::len);
    let paddr = top.checked_sub(size).map(|start| start / PAGE * PAGE).filter(|start| *start >= kernel_end);
    let paddr = paddr.ok_or_else(|| {
        let needed = (kernel_end + size).div_ceil(1 << 20);
        Error::Spec(format!("the kernel and the initramfs alone take {needed} MiB; give the VM more memory"))
    })?;
    file.rewind().cannot("read the initramfs")?;
    memory.read_exact_volatile_from(GuestAddress(paddr), &mut file, size as usize).cannot("read the initramfs")?;
    Ok(hvm_modlist_entry { paddr, size, ..Default::default() })
}

/// Puts the boot vCPU in the state that the PVH ABI asks for: flat 32-bit protected mode, paging off.
pub(super) fn aim(vcpu: &VcpuFd, entry: u64) -> Result<(), kvm_ioctls::Error> {
    const PROTECTED_MODE: u64 = 0x11;
    let flat = kvm_segment { limit: u32::MAX, present: 1, s: 1, db: 1, g: 1, ..Default::default() };
    let data = kvm_segment { selector: 0x10, type_: 0x3, ..flat };
    let mut special = vcpu.get_sregs()?;
    special.cs = kvm_segment { selector: 0x08, type_: 0xb, ..flat };
    [special.ds, special.es, special.fs, special.gs, special.ss] = [data; 5];
    special.tr = kvm_segment { selector: 0x18, type_: 0xb, limit: 0x67, present: 1, ..Default::default() };
    (special.cr0, special.cr4) = (PROTECTED_MODE, 0);
    vcpu.set_sregs(&special)?;
    vcpu.set_regs(&kvm_regs { rip: entry, rbx: START_INFO, rflags: 0x2, ..Default::default() })
}
