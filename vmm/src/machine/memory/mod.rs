//! Guest RAM: one sparse file in memory, which the share server maps too. In a restored or forked
//! VM, parts of it are covered by private mappings of other files, its [`layers`].
//!
//! An *address* here is a guest-physical one, and an *offset* is a place in a file. The two differ
//! above the hole at 3 GiB, which the file leaves out.
#![allow(unsafe_code)]

mod huge;
mod layers;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use kvm_bindings::{kvm_pre_fault_memory, kvm_userspace_memory_region};
use kvm_ioctls::{VcpuFd, VmFd};
use rustix::fs::{MemfdFlags, SealFlags, SeekFrom, fcntl_add_seals, memfd_create, seek};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous};
use vm_memory::mmap::MmapRegionBuilder;
use vm_memory::{
    Bytes, FileOffset, GuestAddress, GuestMemory, GuestMemoryMmap, GuestMemoryRegion,
    GuestRegionMmap, VolatileMemory, WriteVolatile,
};

pub(super) use self::huge::HugePages;
pub(super) use self::layers::Mapping;
use crate::Error;
use crate::devices::Memory;
use crate::error::Context;

pub(super) const PAGE: u64 = 4096;
pub(super) const HUGE_PAGE: u64 = 2 << 20;
/// RAM stops here, to leave room for the devices and the APICs, and goes on at 4 GiB.
pub(super) const HOLE_START: u64 = 3 << 30;
const HOLE_END: u64 = 4 << 30;
/// Three pages in the hole that KVM needs on Intel, after the page that it uses for an identity map
/// by default.
const TSS_ADDRESS: usize = 0xfffb_d000;
/// The KVM memory slots that are kept for RAM: one below the hole and one above.
pub(super) const RAM_SLOTS: u32 = 2;
const KVM_PRE_FAULT_MEMORY: libc::Ioctl = 0xc040_aed5;

/// The start and length of each stretch of RAM.
fn ranges(size: u64) -> impl Iterator<Item = (u64, u64)> {
    let low = size.min(HOLE_START);
    [(0, low), (HOLE_END, size - low)]
        .into_iter()
        .filter(|&(_, length)| length > 0)
}

/// Where in the file an address of RAM is.
fn offset_of(address: u64) -> u64 {
    if address < HOLE_END {
        address
    } else {
        address - (HOLE_END - HOLE_START)
    }
}

/// An empty file in memory, which can be sealed.
pub(crate) fn new_file() -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    Ok(memfd_create("guest-ram", flags)?.into())
}

/// The guest's memory, and the files behind it.
pub(super) struct Ram {
    pub(super) memory: Memory,
    file: Arc<File>,
    pub(super) layers: Vec<Arc<File>>,
    /// Where [`Ram::map_layer`] has covered `file`, in order.
    private: Vec<Mapping>,
}

impl Ram {
    /// `file` must be empty, and in memory.
    pub(super) fn new(file: File, mib: u32) -> Result<Self, Error> {
        let size = u64::from(mib) << 20;
        file.set_len(size).cannot("size the guest's memory")?;
        // With these seals, neither helper can make the other fault by shrinking the file. One for
        // huge pages takes none, and there a helper can end its own VM that way.
        let _ = fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW);
        let file = Arc::new(file);

        let regions = ranges(size)
            .map(|(start, length)| map_region(&file, start, length as usize))
            .collect::<io::Result<_>>()
            .cannot("map the guest's memory")?;
        let memory = GuestMemoryMmap::from_regions(regions).cannot("map the guest's memory")?;
        Ok(Self {
            memory: Box::leak(Box::new(memory)),
            file,
            layers: Vec::new(),
            private: Vec::new(),
        })
    }

    /// Gives this memory to the VM.
    pub(super) fn attach(&self, vm: &VmFd) -> Result<(), Error> {
        add_slots(vm, self.memory, 0, 0).cannot("give the guest its memory")?;
        vm.set_tss_address(TSS_ADDRESS).cannot("place the TSS")
    }

    /// Copies `length` bytes at `offset` of a file to `address`. It writes them to the RAM's file in
    /// one call, which spares each page a fault and, if it is filled, being cleared first.
    pub(super) fn copy(
        &self,
        address: u64,
        length: u64,
        from: &File,
        offset: u64,
    ) -> io::Result<()> {
        // Only to check that the whole range is RAM.
        self.pointer(address, length)?;
        if offset.saturating_add(length) > from.metadata()?.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if length == 0 {
            return Ok(());
        }

        let skipped = offset % PAGE;
        let start = FileOffset::new(from.try_clone()?, offset - skipped);
        let source = MmapRegionBuilder::<()>::new((skipped + length) as usize)
            .with_file_offset(start)
            .with_mmap_prot(libc::PROT_READ)
            .with_mmap_flags(libc::MAP_PRIVATE | libc::MAP_POPULATE)
            .build()
            .map_err(io::Error::other)?;
        let source = source.get_slice(skipped as usize, length as usize);

        seek(&self.file, SeekFrom::Start(offset_of(address)))?;
        let written = source.and_then(|source| self.file.as_fd().write_all_volatile(&source));
        written.map_err(io::Error::other)
    }

    /// Backs these addresses with huge pages now, whatever the host's policy for shared memory. It
    /// needs Linux 6.1 and free huge pages; without them the addresses get small pages as they are
    /// touched.
    pub(super) fn make_huge(&self, range: Range<u64>) {
        let first = range.start / HUGE_PAGE * HUGE_PAGE;
        for address in (first..range.end).step_by(HUGE_PAGE as usize) {
            let Ok(page) = self.pointer(address, HUGE_PAGE) else {
                return;
            };
            // Only a range with a page in it can be collapsed, so the first call makes one.
            // SAFETY: neither call changes what the memory holds.
            let status = unsafe {
                let _ = madvise(page.cast(), PAGE as usize, Advice::LinuxPopulateWrite);
                libc::madvise(page.cast(), HUGE_PAGE as usize, libc::MADV_COLLAPSE)
            };
            if status != 0 {
                return;
            }
        }
    }

    /// Maps part of a layer copy-on-write, so that VMs from one snapshot share those pages until
    /// they write to them. The share server does not see them. Call it in the order of addresses.
    pub(super) fn map_layer(&mut self, mapping: Mapping) -> io::Result<()> {
        let layer = self.layers.get(mapping.layer);
        let layer = layer.ok_or(io::ErrorKind::NotFound)?;
        self.map(&mapping.addresses, MapFlags::PRIVATE, layer, mapping.offset)?;
        self.private.push(mapping);
        Ok(())
    }

    /// The lowest `bytes` of the addresses that are mapped from layers.
    pub(super) fn start_of_layers(&self, mut bytes: u64) -> Vec<Range<u64>> {
        let mut found = Vec::new();
        for Mapping { addresses, .. } in &self.private {
            let length = bytes.min(addresses.end - addresses.start);
            if length == 0 {
                break;
            }
            found.push(addresses.start..addresses.start + length);
            bytes -= length;
        }
        found
    }

    /// Moves these pages from a layer to the file that the share server maps. Nothing may write to
    /// them meanwhile.
    pub(super) fn share(&self, addresses: Range<u64>) -> io::Result<()> {
        self.write_to_file(addresses.clone())?;
        self.map_file(addresses)
    }

    /// Copies what the guest sees at these addresses to their place in the file.
    fn write_to_file(&self, addresses: Range<u64>) -> io::Result<()> {
        seek(&self.file, SeekFrom::Start(offset_of(addresses.start)))?;
        let length = (addresses.end - addresses.start) as usize;
        self.memory
            .write_all_volatile_to(
                GuestAddress(addresses.start),
                &mut self.file.as_fd(),
                length,
            )
            .map_err(io::Error::other)
    }

    /// Shows the guest its own file at these addresses.
    fn map_file(&self, addresses: Range<u64>) -> io::Result<()> {
        let offset = offset_of(addresses.start);
        self.map(&addresses, MapFlags::SHARED, &self.file, offset)
    }

    fn map(
        &self,
        addresses: &Range<u64>,
        sharing: MapFlags,
        file: &File,
        offset: u64,
    ) -> io::Result<()> {
        let length = addresses.end.saturating_sub(addresses.start);
        let place = self.pointer(addresses.start, length)?.cast();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = sharing | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: this replaces pages of guest memory alone, to which no Rust reference exists.
        unsafe { mmap(place, length as usize, access, flags, file, offset) }?;
        Ok(())
    }

    fn size(&self) -> u64 {
        self.memory.iter().map(GuestMemoryRegion::len).sum()
    }

    /// A RAM for a test.
    #[cfg(test)]
    pub(super) fn of_size(mib: u32) -> Self {
        Self::new(new_file().unwrap(), mib).unwrap()
    }

    /// The guest's address for a pointer of this process, if that points into RAM.
    pub(super) fn address_of(&self, pointer: *const u8) -> Option<u64> {
        for region in self.memory.iter() {
            let Some(offset) = pointer.addr().checked_sub(region.as_ptr().addr()) else {
                continue;
            };
            if (offset as u64) < region.len() {
                return Some(region.start_addr().0 + offset as u64);
            }
        }
        None
    }

    /// This process's pointer to `address`. Fails unless all `length` bytes lie in one stretch of
    /// RAM.
    fn pointer(&self, address: u64, length: u64) -> io::Result<*mut u8> {
        let slice = self
            .memory
            .get_slice(GuestAddress(address), length as usize)
            .map_err(io::Error::other)?;
        Ok(slice.ptr_guard_mut().as_ptr())
    }

    /// The addresses at which the file holds pages.
    pub(super) fn filled(&self) -> io::Result<Vec<Range<u64>>> {
        let mut found = Vec::new();
        for region in self.memory.iter() {
            let first_address = region.start_addr().0;
            let first_offset = offset_of(first_address);
            let end_offset = first_offset + region.len();
            let address_at = |offset: u64| first_address + offset - first_offset;

            let mut offset = first_offset;
            while offset < end_offset {
                let data = match seek(&self.file, SeekFrom::Data(offset)) {
                    Ok(data) if data < end_offset => data,
                    // The rest of this region is a hole.
                    Ok(_) | Err(Errno::NXIO) => break,
                    Err(error) => return Err(error.into()),
                };
                let hole = seek(&self.file, SeekFrom::Hole(data))?.min(end_offset);
                found.push(address_at(data)..address_at(hole));
                offset = hole;
            }
        }
        Ok(found)
    }

    /// The addresses that may hold anything but zeros, in order.
    pub(super) fn backed(&self) -> io::Result<Vec<Range<u64>>> {
        let mut found = self.filled()?;
        found.extend(self.private.iter().map(|mapping| mapping.addresses.clone()));
        found.sort_by_key(|range| range.start);

        // The ranges can overlap, since the file can hold pages where a layer is or was
        // mapped. Trim each to what the earlier ones do not cover.
        let mut covered = 0;
        found.retain_mut(|range| {
            range.start = range.start.max(covered);
            covered = covered.max(range.end);
            range.start < range.end
        });
        Ok(found)
    }
}

/// Maps a stretch of RAM for good. The mapping is aligned to a huge page, or KVM could not pass
/// huge pages on to the guest.
fn map_region(file: &Arc<File>, start: u64, length: usize) -> io::Result<GuestRegionMmap> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::SHARED | MapFlags::NORESERVE;
    let offset = offset_of(start);

    // SAFETY: the file is mapped over a part of the room that is reserved here, and never
    // unmapped.
    let builder = unsafe {
        let room_size = length + HUGE_PAGE as usize;
        let room = mmap_anonymous(
            std::ptr::null_mut(),
            room_size,
            ProtFlags::empty(),
            MapFlags::PRIVATE,
        )?;
        let place = room.byte_add(room.align_offset(HUGE_PAGE as usize));
        mmap(place, length, access, flags | MapFlags::FIXED, file, offset)?;
        MmapRegionBuilder::new(length).with_raw_mmap_pointer(place.cast())
    };

    let mapping = builder
        .with_mmap_prot(access.bits() as i32)
        .with_mmap_flags(flags.bits() as i32)
        .with_file_offset(FileOffset::from_arc(file.clone(), offset))
        .build()
        .map_err(io::Error::other)?;
    GuestRegionMmap::new(mapping, GuestAddress(start))
        .ok_or_else(|| io::ErrorKind::InvalidInput.into())
}

/// Gives each region of `memory` to the VM, in KVM memory slots from `first_slot` on.
pub(super) fn add_slots(
    vm: &VmFd,
    memory: Memory,
    first_slot: u32,
    flags: u32,
) -> Result<(), kvm_ioctls::Error> {
    for (slot, region) in (first_slot..).zip(memory.iter()) {
        let mapping = kvm_userspace_memory_region {
            slot,
            flags,
            guest_phys_addr: region.start_addr().0,
            memory_size: region.len(),
            userspace_addr: region.as_ptr() as u64,
        };
        // SAFETY: the mapping was leaked, so it stays valid, and KVM refuses a slot that overlaps
        // another.
        unsafe { vm.set_user_memory_region(mapping) }?;
    }
    Ok(())
}

/// Has KVM map these addresses now, so that the guest's first touch of each page is no exit. Linux
/// has this since 6.11; without it, the guest takes those exits.
pub(super) fn pre_fault(vcpu: &VcpuFd, range: Range<u64>) {
    let gpa = range.start / PAGE * PAGE;
    let mut request = kvm_pre_fault_memory {
        gpa,
        size: range.end.next_multiple_of(PAGE) - gpa,
        ..Default::default()
    };
    // SAFETY: the pointer is to a live value of the type that the ioctl takes.
    unsafe { libc::ioctl(vcpu.as_raw_fd(), KVM_PRE_FAULT_MEMORY, &raw mut request) };
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::{Ram, ranges};

    #[test]
    fn pages_above_the_hole_are_not_counted_below_it() {
        let ram = Ram::of_size(5 << 10);
        ram.file.write_all_at(&[1], 0).unwrap();
        ram.file.write_all_at(&[1], 4 << 30).unwrap();
        let starts = Vec::from_iter(ram.filled().unwrap().iter().map(|range| range.start));
        assert_eq!(starts, [0, 5 << 30]);
    }

    #[test]
    fn memory_past_3_gib_goes_on_above_the_hole() {
        assert!(ranges(256 << 20).eq([(0, 256 << 20)]));
        assert!(ranges(3 << 30).eq([(0, 3 << 30)]));
        assert!(ranges(5 << 30).eq([(0, 3 << 30), (4 << 30, 2 << 30)]));
    }
}
