//! Freezes a running guest's memory for a fork, without copying it.
//!
//! A *layer* is a file that nobody writes any more, and that VMs map copy-on-write. To freeze, the
//! VMM makes the file of its own RAM a layer, and goes on with an empty one. Only the pages that the
//! guest has changed in an older layer are copied.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{PAGE, Ram, offset_of};

/// With this many layers, a freeze copies the newest into its own, so that the stack stops growing.
const MAX_LAYERS: usize = 4;
/// A quarter of the mappings that Linux allows a process by default.
const MAX_MAPPINGS: usize = 16_384;
/// A shorter run of unchanged pages is cheaper to copy once than to map in each VM.
const MIN_UNCHANGED: u64 = 4 * PAGE;

// Bits of an entry of `/proc/self/pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;

/// A stretch of RAM that is mapped from a layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::machine) struct Mapping {
    pub addresses: Range<u64>,
    /// The layer's index.
    pub layer: usize,
    /// Where in the layer it starts.
    pub offset: u64,
}

impl Mapping {
    fn part(&self, addresses: Range<u64>) -> Self {
        Self {
            offset: self.offset + (addresses.start - self.addresses.start),
            addresses,
            layer: self.layer,
        }
    }
}

impl Ram {
    /// Turns this RAM's file into the last of [`Ram::layers`], and goes on with the empty `next`.
    /// Nothing else may use the memory meanwhile.
    ///
    /// Returns the mappings that make up the memory. If they would be too many, it returns `None`
    /// and leaves the RAM as it was.
    pub(in crate::machine) fn freeze(
        &mut self,
        next: File,
        pagemap: &File,
    ) -> io::Result<Option<Vec<Mapping>>> {
        let kept_layers = self.layers.len().min(MAX_LAYERS - 1);
        let mut mappings = Vec::new();
        for mapping in &self.private {
            let mut unchanged = Vec::new();
            if mapping.layer < kept_layers {
                unchanged = self.unchanged_runs(&mapping.addresses, pagemap)?;
            }
            for changed in subtract(vec![mapping.addresses.clone()], &unchanged) {
                self.write_to_file(changed)?;
            }
            mappings.extend(unchanged.into_iter().map(|run| mapping.part(run)));
        }

        let older = Vec::from_iter(mappings.iter().map(|kept| kept.addresses.clone()));
        for addresses in subtract(self.filled()?, &older) {
            mappings.push(Mapping {
                offset: offset_of(addresses.start),
                addresses,
                layer: kept_layers,
            });
        }
        if mappings.len() > MAX_MAPPINGS {
            return Ok(None);
        }
        mappings.sort_by_key(|mapping| mapping.addresses.start);

        next.set_len(self.size())?;
        let frozen = std::mem::replace(&mut self.file, Arc::new(next));
        self.layers.truncate(kept_layers);
        self.layers.push(frozen);
        self.private.clear();
        for (start, length) in super::ranges(self.size()) {
            self.map_file(start..start + length)?;
        }
        for mapping in &mappings {
            self.map_layer(mapping.clone())?;
        }
        Ok(Some(mappings))
    }

    /// The runs of pages among `addresses` that still show their layer.
    fn unchanged_runs(
        &self,
        addresses: &Range<u64>,
        pagemap: &File,
    ) -> io::Result<Vec<Range<u64>>> {
        let length = addresses.end - addresses.start;
        let first_page = self.pointer(addresses.start, length)?.addr() as u64 / PAGE;
        let mut entries = vec![[0; 8]; (length / PAGE) as usize];
        pagemap.read_exact_at(entries.as_flattened_mut(), first_page * 8)?;

        let mut runs: Vec<Range<u64>> = Vec::new();
        for (entry, address) in entries.iter().zip(addresses.clone().step_by(PAGE as usize)) {
            let entry = u64::from_ne_bytes(*entry);
            let is_own_copy = entry & (PRESENT | SWAPPED) != 0 && entry & OF_A_FILE == 0;
            if is_own_copy {
                continue;
            }
            match runs.last_mut() {
                Some(last) if last.end == address => last.end += PAGE,
                _ => runs.push(address..address + PAGE),
            }
        }
        runs.retain(|run| run.end - run.start >= MIN_UNCHANGED);
        Ok(runs)
    }
}

/// The parts of `ranges` that none of `holes` covers. Both are in order, and free of overlaps.
fn subtract(ranges: Vec<Range<u64>>, holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut left = Vec::new();
    for mut range in ranges {
        let first = holes.partition_point(|hole| hole.end <= range.start);
        for hole in holes[first..]
            .iter()
            .take_while(|hole| hole.start < range.end)
        {
            if range.start < hole.start {
                left.push(range.start..hole.start);
            }
            range.start = hole.end;
        }
        if !range.is_empty() {
            left.push(range);
        }
    }
    left
}

#[cfg(test)]
mod tests {
    use vm_memory::{Bytes, GuestAddress};

    use super::*;
    use crate::machine::memory::new_file;

    const PAGES: u64 = 64;

    fn write(ram: &Ram, page: u64, value: u8) {
        let address = GuestAddress(page * PAGE);
        ram.memory.write_obj(value, address).unwrap();
    }

    fn first_bytes(ram: &Ram) -> Vec<u8> {
        let read = |page| ram.memory.read_obj::<u8>(GuestAddress(page * PAGE));
        (0..PAGES).map(|page| read(page).unwrap()).collect()
    }

    fn fork(parent: &mut Ram) -> Ram {
        let pagemap = File::open("/proc/self/pagemap").unwrap();
        let mappings = parent.freeze(new_file().unwrap(), &pagemap).unwrap();
        let mut child = Ram::of_size(64);
        child.layers = parent.layers.clone();
        for mapping in mappings.unwrap() {
            child.map_layer(mapping).unwrap();
        }
        child
    }

    #[test]
    fn each_fork_has_the_memory_of_its_moment_however_many_come_before_and_after() {
        let mut parent = Ram::of_size(64);
        let mut expected = vec![0; PAGES as usize];
        let mut forks = Vec::new();
        for round in 1..=3 * MAX_LAYERS as u8 {
            let first = u64::from(round) * 7 % PAGES;
            for page in (first..PAGES).take(if round == 1 { 40 } else { 9 }) {
                write(&parent, page, round);
                expected[page as usize] = round;
            }
            forks.push((fork(&mut parent), expected.clone()));
            assert!(parent.layers.len() <= MAX_LAYERS);
        }

        assert_eq!(first_bytes(&parent), expected);
        for (child, expected) in forks {
            assert_eq!(first_bytes(&child), expected);
        }
    }

    #[test]
    fn a_forks_writes_reach_neither_its_parent_nor_its_sibling() {
        let mut parent = Ram::of_size(64);
        write(&parent, 0, 1);
        let first = fork(&mut parent);
        let second = fork(&mut parent);
        write(&first, 0, 2);
        write(&first, 1, 2);
        assert_eq!(first_bytes(&parent)[..2], [1, 0]);
        assert_eq!(first_bytes(&second)[..2], [1, 0]);
    }

    #[test]
    fn a_second_freeze_copies_only_the_pages_that_have_changed() {
        let mut parent = Ram::of_size(64);
        for page in 0..PAGES {
            write(&parent, page, 1);
        }
        fork(&mut parent);
        write(&parent, 30, 2);
        fork(&mut parent);

        let in_new_layer = parent.private.iter().filter(|mapping| mapping.layer == 1);
        let starts =
            Vec::from_iter(in_new_layer.map(|new| (new.addresses.start, new.addresses.end)));
        assert_eq!(starts, [(30 * PAGE, 31 * PAGE)]);
    }
}
