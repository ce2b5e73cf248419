//! Huge pages for a guest that does real work. Each spares 511 exits, and makes every later access
//! cheaper, but an idle guest would hold 2 MiB for each stray page that it touches.
#![allow(unsafe_code)]

use std::fs::File;
use std::sync::Arc;

use rustix::mm::{Advice, madvise};
use vm_memory::{GuestMemory, GuestMemoryRegion};

use super::Ram;
use crate::devices::Memory;

/// More than a start and a small command touch.
const GROWTH_THAT_MEANS_WORK: u64 = 8 << 20;

/// Turns huge pages on once a guest's memory has grown.
pub(in crate::machine) struct HugePages {
    memory: Memory,
    file: Arc<File>,
    /// How many bytes the file must hold first. `None` once they are on.
    threshold: Option<u64>,
}

impl HugePages {
    /// Turns them off, and counts the growth from what `ram` holds now.
    pub(in crate::machine) fn after_growth_of(ram: &Ram) -> Self {
        advise(ram.memory, Advice::LinuxNoHugepage);
        Self {
            memory: ram.memory,
            file: ram.file.clone(),
            threshold: Some(bytes_held(&ram.file) + GROWTH_THAT_MEANS_WORK),
        }
    }

    /// Call this whenever the main thread has woken anyway. A guest at work soon reads a disk.
    pub(in crate::machine) fn check(&mut self) {
        let Some(threshold) = self.threshold else {
            return;
        };
        if bytes_held(&self.file) < threshold {
            return;
        }
        self.threshold = None;
        advise(self.memory, Advice::LinuxHugepage);
    }
}

fn advise(memory: Memory, page_size: Advice) {
    for region in memory.iter() {
        // This fails on a host that has no huge pages, whose guests keep small ones.
        // SAFETY: advice on the size of pages does not change what the memory holds.
        let _ = unsafe { madvise(region.as_ptr().cast(), region.len() as usize, page_size) };
    }
}

fn bytes_held(file: &File) -> u64 {
    rustix::fs::fstat(file).map_or(0, |stat| stat.st_blocks as u64 * 512)
}
