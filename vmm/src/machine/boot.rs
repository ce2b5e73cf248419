//! PVH boot: the kernel, the initramfs, and the structures that tell the kernel where things are.
//!
//! PVH is an entry point of Linux that needs no firmware and no boot loader. The kernel starts in
//! 32-bit mode, with the address of an `hvm_start_info` in a register.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use kvm_bindings::{kvm_regs, kvm_segment, kvm_sregs};
use kvm_ioctls::VcpuFd;
use linux_loader::configurator::pvh::PvhBootConfigurator;
use linux_loader::configurator::{BootConfigurator, BootParams};
use linux_loader::loader::KernelLoader;
use linux_loader::loader::elf::start_info::{
    hvm_memmap_table_entry, hvm_modlist_entry, hvm_start_info,
};
use linux_loader::loader::elf::{Elf, PvhBootCapability};
use vm_memory::bitmap::BitmapSlice;
use vm_memory::{
    Bytes, GuestAddress, GuestMemory, GuestMemoryRegion, ReadVolatile, VolatileMemoryError,
    VolatileSlice,
};

use super::memory::{HUGE_PAGE, PAGE, Ram};
use super::mptable;
use crate::Error;
use crate::devices::Memory;
use crate::error::Context;

// Where in guest memory the boot structures go.
const START_INFO: u64 = 0x6000;
const MODULE_LIST: u64 = 0x6040;
const MEMORY_MAP: u64 = 0x6100;
const COMMAND_LINE: u64 = 0x7000;
/// RAM between the MP table and here is where a PC has its firmware, and the kernel leaves it
/// alone.
const HIGH_MEMORY: u64 = 1 << 20;

const START_INFO_MAGIC: u32 = 0x336e_c578;
/// The type of a memory-map entry for usable RAM.
const MEMORY_TYPE_RAM: u32 = 1;
/// The largest page array that is prepared for the guest; see [`page_array`]. A larger one is left
/// to the guest, which fills it from all its vCPUs at once.
const MAX_PAGE_ARRAY: u64 = 64 << 20;
/// Where Linux puts what it allocates before it starts a program, apart from the page array.
const EARLY_HEAP: [Range<u64>; 2] = [0..HUGE_PAGE, 8 << 20..12 << 20];

/// `reboot=k` ends the VM through the keyboard controller's reset line. `panic_w` makes the reset
/// after a panic a warm one, which the kernel notes in low memory: that is how [`panicked`] tells
/// the two apart with no extra device. No device needs bounce buffers, which would take 64 MiB from
/// a guest with memory above 4 GiB.
const KERNEL_ARGS: &str = "console=ttyS0 quiet reboot=k,panic_w panic=-1 swiotlb=noforce";
/// Where the kernel notes the kind of reset that it is about to ask for.
const RESET_FLAG: GuestAddress = GuestAddress(0x472);
const WARM_RESET: u16 = 0x1234;

/// Whether the reset that the guest has just asked for follows a kernel panic.
pub(super) fn panicked(memory: Memory) -> bool {
    memory
        .read_obj::<u16>(RESET_FLAG)
        .is_ok_and(|flag| flag == WARM_RESET)
}

/// A kernel that is in memory and ready to be entered.
pub(super) struct Loaded {
    /// The address of its PVH entry point.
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
    let loaded = Elf::load(
        memory,
        None,
        &mut KernelFile { file: kernel, ram },
        Some(GuestAddress(HIGH_MEMORY)),
    )
    .map_err(|cause| Error::Kernel(cause.to_string()))?;
    let PvhBootCapability::PvhEntryPresent(entry) = loaded.pvh_boot_cap else {
        return Err(Error::Kernel("it was built without CONFIG_PVH".to_owned()));
    };

    // Each small page costs an exit when it is first touched, so use huge ones wherever the kernel
    // is sure to write.
    let page_array = page_array(memory);
    for range in EARLY_HEAP {
        ram.make_huge(range);
    }
    ram.make_huge(loaded.kernel_end - 1..loaded.kernel_end);
    ram.make_huge(page_array.start - HUGE_PAGE..memory.last_addr().0);

    // With no initramfs, the kernel mounts the root image itself.
    let root = if initramfs.is_some() {
        ""
    } else {
        " root=/dev/vda ro"
    };
    let command_line = format!("{KERNEL_ARGS}{root}{arguments}\0");
    memory
        .write_slice(command_line.as_bytes(), GuestAddress(COMMAND_LINE))
        .cannot("write the command line")?;
    memory
        .write_slice(&mptable::build(cpus), GuestAddress(mptable::ADDRESS.into()))
        .cannot("write the MP table")?;

    let module = match initramfs {
        Some(file) => Some(load_initramfs(ram, file, loaded.kernel_end)?),
        None => None,
    };
    write_start_info(memory, module)?;

    let mut soon_touched = ram.filled().cannot("find the kernel in memory")?;
    soon_touched.push(page_array);
    Ok(Loaded {
        entry: entry.0,
        soon_touched,
    })
}

/// Where Linux will put its array of `struct page`, which has 64 bytes for each page of RAM. It
/// takes whole huge pages, below the last one.
fn page_array(memory: Memory) -> Range<u64> {
    let ram_size: u64 = memory.iter().map(GuestMemoryRegion::len).sum();
    let size = (ram_size / PAGE * 64).min(MAX_PAGE_ARRAY);
    let end = memory.last_addr().0 / HUGE_PAGE * HUGE_PAGE;
    end - size..end
}

/// Writes the structure that the kernel is entered with, and the memory map and the module list
/// that it points to. The only module is the initramfs.
fn write_start_info(memory: Memory, module: Option<hvm_modlist_entry>) -> Result<(), Error> {
    let map = memory_map(memory);
    let start_info = hvm_start_info {
        magic: START_INFO_MAGIC,
        version: 1,
        nr_modules: module.is_some().into(),
        modlist_paddr: MODULE_LIST,
        cmdline_paddr: COMMAND_LINE,
        memmap_paddr: MEMORY_MAP,
        memmap_entries: map.len() as u32,
        ..Default::default()
    };
    let mut parameters = BootParams::new(&start_info, GuestAddress(START_INFO));
    parameters.set_sections(&map, GuestAddress(MEMORY_MAP));
    PvhBootConfigurator::write_bootparams(&parameters, memory)
        .cannot("write the boot parameters")?;

    if let Some(module) = module {
        memory
            .write_obj(module, GuestAddress(MODULE_LIST))
            .cannot("write the module list")?;
    }
    Ok(())
}

/// The RAM that the kernel may use: all of it, but for the stretch from the MP table to 1 MiB.
fn memory_map(memory: Memory) -> Vec<hvm_memmap_table_entry> {
    let usable = |start, end| hvm_memmap_table_entry {
        addr: start,
        size: end - start,
        type_: MEMORY_TYPE_RAM,
        reserved: 0,
    };
    let mut map = vec![usable(0, mptable::ADDRESS.into())];
    for region in memory.iter() {
        let start = region.start_addr().0.max(HIGH_MEMORY);
        let end = region.last_addr().0 + 1;
        map.push(usable(start, end));
    }
    map
}

/// The kernel's file, as the ELF loader reads it. A read into guest memory goes to huge pages by
/// [`Ram::copy`], which is cheaper than a plain read.
struct KernelFile<'a> {
    file: File,
    ram: &'a Ram,
}

impl KernelFile<'_> {
    /// Copies the file's next `length` bytes to guest memory.
    fn copy_to_ram(&mut self, address: u64, length: u64) -> io::Result<()> {
        let offset = self.file.stream_position()?;
        self.ram.copy(address, length, &self.file, offset)?;
        // This has nothing left to do if the RAM's file gives huge pages by itself.
        self.ram.make_huge(address..address + length);
        self.file.seek_relative(length as i64)
    }
}

impl ReadVolatile for KernelFile<'_> {
    fn read_volatile<B: BitmapSlice>(
        &mut self,
        to: &mut VolatileSlice<B>,
    ) -> Result<usize, VolatileMemoryError> {
        let Some(address) = self.ram.address_of(to.ptr_guard().as_ptr()) else {
            // The loader also reads headers into its own memory.
            return self.file.read_volatile(to);
        };
        self.copy_to_ram(address, to.len() as u64)
            .map_err(VolatileMemoryError::IOError)?;
        Ok(to.len())
    }
}

impl Read for KernelFile<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.file.read(to)
    }
}

impl Seek for KernelFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// Loads the initramfs at the top of the memory below 4 GiB, as a boot loader would.
fn load_initramfs(ram: &Ram, file: File, kernel_end: u64) -> Result<hvm_modlist_entry, Error> {
    let size = file.metadata().cannot("measure the initramfs")?.len();
    let top = ram.memory.iter().next().map_or(0, GuestMemoryRegion::len);
    let paddr = top.saturating_sub(size) / PAGE * PAGE;
    if size > top || paddr < kernel_end {
        let needed = (kernel_end + size).div_ceil(1 << 20);
        return Err(Error::Spec(format!(
            "the kernel and the initramfs alone take {needed} MiB; give the VM more memory"
        )));
    }

    ram.copy(paddr, size, &file, 0)
        .cannot("read the initramfs")?;
    Ok(hvm_modlist_entry {
        paddr,
        size,
        ..Default::default()
    })
}

/// Puts the boot vCPU in the state that the PVH ABI asks for: flat 32-bit protected mode, paging
/// off.
pub(super) fn set_entry_state(vcpu: &VcpuFd, entry: u64) -> Result<(), kvm_ioctls::Error> {
    /// CR0 with protection on, and with the extension-type bit, which is always set.
    const PROTECTED_MODE: u64 = 0x11;
    /// The one bit of the flags register that is always set.
    const RESERVED_FLAG: u64 = 0x2;
    // Segment types.
    const WRITABLE_DATA: u8 = 0x3;
    const READABLE_CODE: u8 = 0xb;
    const BUSY_TASK_STATE: u8 = 0xb;

    // A 32-bit segment that covers all 4 GiB.
    let flat = kvm_segment {
        limit: u32::MAX,
        present: 1,
        s: 1,
        db: 1,
        g: 1,
        ..Default::default()
    };
    let data = kvm_segment {
        selector: 0x10,
        type_: WRITABLE_DATA,
        ..flat
    };
    let code = kvm_segment {
        selector: 0x08,
        type_: READABLE_CODE,
        ..flat
    };
    let task_state = kvm_segment {
        selector: 0x18,
        type_: BUSY_TASK_STATE,
        limit: 0x67,
        present: 1,
        ..Default::default()
    };

    vcpu.set_sregs(&kvm_sregs {
        cs: code,
        ds: data,
        es: data,
        fs: data,
        gs: data,
        ss: data,
        tr: task_state,
        cr0: PROTECTED_MODE,
        cr4: 0,
        ..vcpu.get_sregs()?
    })?;
    vcpu.set_regs(&kvm_regs {
        rip: entry,
        rbx: START_INFO,
        rflags: RESERVED_FLAG,
        ..Default::default()
    })
}
