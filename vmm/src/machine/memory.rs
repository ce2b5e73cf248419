//! Guest RAM: one sparse memfd, which the share server maps too.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use kvm_bindings::{kvm_pre_fault_memory, kvm_userspace_memory_region};
use kvm_ioctls::{VcpuFd, VmFd};
use rustix::fs::{MemfdFlags, SealFlags, SeekFrom, fcntl_add_seals, memfd_create, seek, sendfile};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous};
use vm_memory::mmap::MmapRegionBuilder;
use vm_memory::{FileOffset, GuestAddress, GuestMemory, GuestMemoryMmap, GuestMemoryRegion, GuestRegionMmap};

use crate::Error;
use crate::devices::Memory;
use crate::error::Context;

pub(super) const PAGE: u64 = 4096;
pub(super) const HUGE_PAGE: u64 = 2 << 20;
/// RAM stops here, to leave room for the devices and the APICs, and goes on at 4 GiB.
pub(super) const HOLE_START: u64 = 3 << 30;
const HOLE_END: u64 = 4 << 30;
/// Three pages in the hole that KVM needs on Intel, after the page that it uses for an identity map by default.
const TSS_ADDRESS: usize = 0xfffb_d000;
pub(super) const RAM_SLOTS: u32 = 2;
const KVM_PRE_FAULT_MEMORY: libc::Ioctl = 0xc040_aed5;

/// The start and length of each stretch of RAM.
fn ranges(size: u64) -> impl Iterator<Item = (u64, u64)> {
    let low = size.min(HOLE_START);
    [(0, low), (HOLE_END, size - low)].into_iter().filter(|&(_, length)| length > 0)
}

/// Where in the memfd an address of RAM is.
fn offset_of(address: u64) -> u64 {
    if address < HOLE_END { address } else { address - (HOLE_END - HOLE_START) }
}

pub(super) struct Ram {
    pub(super) memory: Memory,
    file: Arc<File>,
    /// Where a file is mapped over the memfd.
    private: Vec<Range<u64>>,
}

impl Ram {
    pub(super) fn new(mib: u32) -> Result<Self, Error> {
        let size = u64::from(mib) << 20;
        let memfd = memfd_create("guest-ram", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
        let file = Arc::new(File::from(memfd.cannot("create the guest's memory")?));
        file.set_len(size).cannot("size the guest's memory")?;
        // Neither helper can then make the other fault by shrinking it.
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        fcntl_add_seals(&file, seals).cannot("seal the guest's memory")?;
        let regions = ranges(size).map(|(start, length)| map(&file, start, length as usize));
        let regions = regions.collect::<io::Result<_>>().cannot("map the guest's memory")?;
        let memory = GuestMemoryMmap::from_regions(regions).cannot("map the guest's memory")?;
        Ok(Self { memory: Box::leak(Box::new(memory)), file, private: Vec::new() })
    }

    pub(super) fn attach(&self, vm: &VmFd) -> Result<(), Error> {
        add_slots(vm, self.memory, 0, 0).cannot("give the guest its memory")?;
        vm.set_tss_address(TSS_ADDRESS).cannot("place the TSS")
    }

    /// Copies from file to file, which spares each page a fault and being cleared first.
    pub(super) fn copy(&self, address: u64, length: u64, from: &File, mut offset: u64) -> io::Result<()> {
        self.pointer(address, length)?;
        seek(&self.file, SeekFrom::Start(offset_of(address)))?;
        let end = offset.saturating_add(length);
        while let left @ 1.. = end - offset {
            if sendfile(&self.file, from, Some(&mut offset), left as usize)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// Backs these addresses with huge pages now, whatever the host's policy for shared memory. It needs Linux 6.1 and
    /// free huge pages; without them the addresses get small pages as they are touched.
    pub(super) fn make_huge(&self, range: Range<u64>) {
        for address in (range.start / HUGE_PAGE * HUGE_PAGE..range.end).step_by(HUGE_PAGE as usize) {
            let Ok(page) = self.pointer(address, HUGE_PAGE) else { return };
            // SAFETY: neither call changes what the memory holds. Only a range with a page in it can be collapsed.
            let collapsed = unsafe {
                let _ = madvise(page.cast(), PAGE as usize, Advice::LinuxPopulateWrite);
                libc::madvise(page.cast(), HUGE_PAGE as usize, libc::MADV_COLLAPSE)
            };
            if collapsed != 0 {
                return;
            }
        }
    }

    /// Maps pages of a file, which all VMs that do so share until they write to one. The share server sees zeros there.
    pub(super) fn map_private(&mut self, address: u64, length: u64, from: &File, offset: u64) -> io::Result<()> {
        let (place, access) = (self.pointer(address, length)?.cast(), ProtFlags::READ | ProtFlags::WRITE);
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: this replaces pages of guest memory alone, to which no Rust reference exists.
        unsafe { mmap(place, length as usize, access, flags, from, offset) }?;
        self.private.push(address..address + length);
        Ok(())
    }

    pub(super) fn address_of(&self, pointer: *const u8) -> Option<u64> {
        self.memory.iter().find_map(|region| {
            let offset = pointer.addr().checked_sub(region.as_ptr().addr())? as u64;
            (offset < region.len()).then(|| region.start_addr().0 + offset)
        })
    }

    fn pointer(&self, address: u64, length: u64) -> io::Result<*mut u8> {
        let slice = self.memory.get_slice(GuestAddress(address), length as usize).map_err(io::Error::other)?;
        Ok(slice.ptr_guard_mut().as_ptr())
    }

    /// The addresses at which the memfd holds pages.
    pub(super) fn filled(&self) -> io::Result<Vec<Range<u64>>> {
        let mut found = Vec::new();
        for region in self.memory.iter() {
            let (base, first) = (region.start_addr().0, offset_of(region.start_addr().0));
            let (mut next, end) = (first, first + region.len());
            while next < end {
                let start = match seek(&self.file, SeekFrom::Data(next)) {
                    Err(Errno::NXIO) => break,
                    start => start?,
                };
                next = seek(&self.file, SeekFrom::Hole(start))?.min(end);
                found.push(base + start - first..base + next - first);
            }
        }
        Ok(found)
    }

    /// The addresses that may hold anything but zeros, in order.
    pub(super) fn backed(&self) -> io::Result<Vec<Range<u64>>> {
        let mut found = [self.filled()?, self.private.clone()].concat();
        found.sort_by_key(|range| range.start);
        // The share server can make the memfd hold pages that a private mapping hides.
        let mut covered = 0;
        found.retain_mut(|range| {
            range.start = range.start.max(covered);
            covered = covered.max(range.end);
            range.start < range.end
        });
        Ok(found)
    }
}

/// Maps a stretch of RAM for good, at an address at which KVM can pass huge pages on to the guest.
fn map(file: &Arc<File>, start: u64, length: usize) -> io::Result<GuestRegionMmap> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
    // SAFETY: the memfd is mapped over a part of the room that is reserved here, and never unmapped.
    let region = unsafe {
        let room = length + HUGE_PAGE as usize;
        let room = mmap_anonymous(std::ptr::null_mut(), room, ProtFlags::empty(), MapFlags::PRIVATE)?;
        let place = room.byte_add(room.align_offset(HUGE_PAGE as usize));
        mmap(place, length, access, flags | MapFlags::FIXED, file, offset_of(start))?;
        // This counts only on a host whose `shmem_enabled` is `advise`.
        let _ = madvise(place, length, Advice::LinuxHugepage);
        MmapRegionBuilder::new(length).with_raw_mmap_pointer(place.cast())
    };
    let region = (region.with_mmap_prot(access.bits() as i32).with_mmap_flags(flags.bits() as i32))
        .with_file_offset(FileOffset::from_arc(file.clone(), offset_of(start)));
    GuestRegionMmap::new(region.build().map_err(io::Error::other)?, GuestAddress(start))
        .ok_or_else(|| io::ErrorKind::InvalidInput.into())
}

pub(super) fn add_slots(vm: &VmFd, memory: Memory, first_slot: u32, flags: u32) -> Result<(), kvm_ioctls::Error> {
    (first_slot..).zip(memory.iter()).try_for_each(|(slot, region)| {
        let (guest_phys_addr, memory_size) = (region.start_addr().0, region.len());
        let userspace_addr = region.as_ptr() as u64;
        let slot = kvm_userspace_memory_region { slot, flags, guest_phys_addr, memory_size, userspace_addr };
        // SAFETY: the mapping was leaked, so it stays valid, and KVM refuses a slot that overlaps another.
        unsafe { vm.set_user_memory_region(slot) }
    })
}

/// Has KVM map these addresses now, so that the guest's first touch of each page is no exit. Linux has this since 6.11;
/// without it, the guest takes those exits.
pub(super) fn pre_fault(vcpu: &VcpuFd, range: Range<u64>) {
    let gpa = range.start / PAGE * PAGE;
    let mut request = kvm_pre_fault_memory { gpa, size: range.end.next_multiple_of(PAGE) - gpa, ..Default::default() };
    // SAFETY: the pointer is to a live value of the type that the ioctl takes.
    unsafe { libc::ioctl(vcpu.as_raw_fd(), KVM_PRE_FAULT_MEMORY, &raw mut request) };
}

#[cfg(test)]
mod tests {
    use super::ranges;

    #[test]
    fn memory_past_3_gib_goes_on_above_the_hole() {
        assert!(ranges(256 << 20).eq([(0, 256 << 20)]));
        assert!(ranges(3 << 30).eq([(0, 3 << 30)]));
        assert!(ranges(5 << 30).eq([(0, 3 << 30), (4 << 30, 2 << 30)]));
    }
}
