//! PVH boot: the kernel, the initramfs, and the structures that tell the kernel where things are.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use kvm_bindings::{kvm_regs, kvm_segment};
use kvm_ioctls::VcpuFd;
use linux_loader::configurator::pvh::PvhBootConfigurator;
use linux_loader::configurator::{BootConfigurator, BootParams};
use linux_loader::loader::KernelLoader;
use linux_loader::loader::elf::start_info::{hvm_memmap_table_entry, hvm_modlist_entry, hvm_start_info};
use linux_loader::loader::elf::{Elf, PvhBootCapability};
use vm_memory::bitmap::BitmapSlice;
use vm_memory::{
    Bytes, GuestAddress, GuestMemory, GuestMemoryRegion, ReadVolatile, VolatileMemoryError, VolatileSlice,
};

use super::memory::{HUGE_PAGE, PAGE, Ram};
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
/// Linux keeps 64 bytes for each page of RAM, in a table of whole huge pages below the last one. A larger table than
/// this is left to the guest, which fills it from all its vCPUs at once.
const MAX_TABLE: u64 = 64 << 20;
/// Where Linux puts what it allocates before it starts a program, apart from the table.
const EARLY_HEAP: [Range<u64>; 2] = [0..HUGE_PAGE, 8 << 20..12 << 20];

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

pub(super) struct Loaded {
    pub(super) entry: u64,
    /// The addresses that the kernel will have touched before it starts a program.
    pub(super) soon_touched: Vec<Range<u64>>,
}

/// Puts all that the kernel needs in memory.
pub(super) fn load(
    ram: &Ram,
    kernel: File,
    initramfs: Option<File>,
    arguments: &str,
    cpus: u8,
) -> Result<Loaded, Error> {
    let memory = ram.memory;
    let loaded = Elf::load(memory, None, &mut Kernel(kernel, ram), Some(GuestAddress(HIGH_MEMORY)))
        .map_err(|cause| Error::Kernel(cause.to_string()))?;
    let PvhBootCapability::PvhEntryPresent(entry) = loaded.pvh_boot_cap else {
        return Err(Error::Kernel("it was built without CONFIG_PVH".to_owned()));
    };

    let table = (memory.iter().map(GuestMemoryRegion::len).sum::<u64>() / 64).min(MAX_TABLE);
    let table_end = memory.last_addr().0 / HUGE_PAGE * HUGE_PAGE;
    let top = table_end - table - HUGE_PAGE..memory.last_addr().0;
    let own_end = loaded.kernel_end - 1..loaded.kernel_end;
    EARLY_HEAP.into_iter().chain([own_end, top]).for_each(|range| ram.make_huge(range));

    let root = if initramfs.is_some() { "" } else { " root=/dev/vda ro" };
    let command_line = format!("{KERNEL_ARGS}{root}{arguments}\0");
    memory.write_slice(command_line.as_bytes(), GuestAddress(COMMAND_LINE)).cannot("write the command line")?;
    memory.write_slice(&mptable::build(cpus), GuestAddress(mptable::ADDRESS.into())).cannot("write the MP table")?;

    let modules = Vec::from_iter(initramfs.map(|file| load_initramfs(ram, file, loaded.kernel_end)).transpose()?);
    let usable = |addr, end| hvm_memmap_table_entry { addr, size: end - addr, type_: RAM, reserved: 0 };
    let mut map = vec![usable(0, mptable::ADDRESS.into())];
    map.extend(memory.iter().map(|region| usable(region.start_addr().0.max(HIGH_MEMORY), region.last_addr().0 + 1)));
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
    let mut soon_touched = ram.filled().cannot("find the kernel in memory")?;
    soon_touched.push(table_end - table..table_end);
    Ok(Loaded { entry: entry.0, soon_touched })
}

/// A kernel's file, whose segments go into memory by [`Ram::copy`].
struct Kernel<'a>(File, &'a Ram);

impl ReadVolatile for Kernel<'_> {
    fn read_volatile<B: BitmapSlice>(&mut self, to: &mut VolatileSlice<B>) -> Result<usize, VolatileMemoryError> {
        let Self(file, ram) = self;
        let Some(address) = ram.address_of(to.ptr_guard().as_ptr()) else { return file.read_volatile(to) };
        ram.make_huge(address..address + to.len() as u64);
        let copied = file.stream_position().and_then(|offset| ram.copy(address, to.len() as u64, file, offset));
        copied
            .and_then(|()| file.seek_relative(to.len() as i64))
            .map(|()| to.len())
            .map_err(VolatileMemoryError::IOError)
    }
}

impl Read for Kernel<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.0.read(to)
    }
}

impl Seek for Kernel<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// Loads the initramfs at the top of the memory below 4 GiB, as a boot loader would.
fn load_initramfs(ram: &Ram, file: File, kernel_end: u64) -> Result<hvm_modlist_entry, Error> {
    let size = file.metadata().cannot("measure the initramfs")?.len();
    let top = ram.memory.iter().next().map_or(0, GuestMemoryRegion::len);
    let paddr = top.checked_sub(size).map(|start| start / PAGE * PAGE).filter(|start| *start >= kernel_end);
    let paddr = paddr.ok_or_else(|| {
        let needed = (kernel_end + size).div_ceil(1 << 20);
        Error::Spec(format!("the kernel and the initramfs alone take {needed} MiB; give the VM more memory"))
    })?;
    ram.copy(paddr, size, &file, 0).cannot("read the initramfs")?;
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
