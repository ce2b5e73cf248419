//! Guest RAM: one sparse memfd, which the share server maps too.

use std::fs::File;
use std::sync::Arc;

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use vm_memory::{FileOffset, GuestAddress, GuestMemory, GuestMemoryMmap, GuestMemoryRegion};

use crate::Error;
use crate::devices::Memory;
use crate::error::Context;

/// RAM stops here, to leave room for the devices and the APICs, and goes on at 4 GiB.
pub(super) const HOLE_START: u64 = 3 << 30;
const HOLE_END: u64 = 4 << 30;
/// Three pages in the hole that KVM needs on Intel, after the page that it uses for an identity map by default.
const TSS_ADDRESS: usize = 0xfffb_d000;

/// The start and length of each stretch of RAM.
fn ranges(size: u64) -> impl Iterator<Item = (u64, u64)> {
    let low = size.min(HOLE_START);
    [(0, low), (HOLE_END, size - low)].into_iter().filter(|&(_, length)| length > 0)
}

#[allow(unsafe_code)]
pub(super) fn attach(vm: &VmFd, mib: u32) -> Result<Memory, Error> {
    let size = u64::from(mib) << 20;
    let memfd = memfd_create("guest-ram", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
    let file = Arc::new(File::from(memfd.cannot("create the guest's memory")?));
    file.set_len(size).cannot("size the guest's memory")?;
    // Neither helper can then make the other fault by shrinking it.
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL).cannot("seal the guest's memory")?;

    let regions = ranges(size).map(|(start, length)| {
        (GuestAddress(start), length as usize, Some(FileOffset::from_arc(file.clone(), start.min(HOLE_START))))
    });
    let memory = GuestMemoryMmap::from_ranges_with_files(regions).cannot("map the guest's memory")?;
    let memory: Memory = Box::leak(Box::new(memory));
    for (slot, region) in (0..).zip(memory.iter()) {
        let slot = kvm_userspace_memory_region {
            slot,
            flags: 0,
            guest_phys_addr: region.start_addr().0,
            memory_size: region.len(),
            userspace_addr: region.as_ptr() as u64,
        };
        // SAFETY: the mapping was leaked, so it stays valid, and the regions do not overlap.
        unsafe { vm.set_user_memory_region(slot) }.cannot("give the guest its memory")?;
    }
    vm.set_tss_address(TSS_ADDRESS).cannot("place the TSS")?;
    Ok(memory)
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
