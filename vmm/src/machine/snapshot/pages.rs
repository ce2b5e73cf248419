//! Guest memory in a snapshot: the pages that are not all zero, one after another.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use super::file::PAGES_START;
use crate::machine::memory::{PAGE, Ram};

/// How much is read and written at a time.
const CHUNK: usize = 64 << 10;
/// A shorter run is cheaper to copy than to map.
const MIN_MAPPED: u64 = 8 * PAGE;

/// A run of pages. Its place in the file follows from the lengths of those before it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Extent {
    address: u64,
    length: u64,
    /// The guest never hands these pages to the share server, so they need not be in the memory that it maps.
    kernel_only: bool,
}

impl Extent {
    pub(super) fn is_mapped(&self) -> bool {
        self.kernel_only && self.length >= MIN_MAPPED
    }

    pub(super) fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.length
    }
}

pub(super) fn length(extents: &[Extent]) -> u64 {
    extents.iter().fold(0, |sum, extent| sum.saturating_add(extent.length))
}

/// Returns the extents that it wrote, and their checksum.
pub(super) fn save(ram: &Ram, file: &File, kernel_only: &[Range<u64>]) -> io::Result<(Vec<Extent>, u32)> {
    let (mut extents, mut checksum) = (Vec::<Extent>::new(), crc32fast::Hasher::new());
    let (mut chunk, mut written) = (Vec::with_capacity(CHUNK), 0);
    let mut flush = |chunk: &mut Vec<u8>| {
        checksum.update(chunk);
        file.write_all_at(chunk, PAGES_START + written)?;
        written += chunk.len() as u64;
        chunk.clear();
        io::Result::Ok(())
    };
    let mut page = [0; PAGE as usize];
    for address in ram.backed()?.into_iter().flat_map(|range| range.step_by(PAGE as usize)) {
        ram.memory.read_slice(&mut page, GuestAddress(address)).map_err(io::Error::other)?;
        if page == [0; PAGE as usize] {
            continue;
        }
        let kernel_only = kernel_only.iter().any(|range| range.start <= address && address + PAGE <= range.end);
        match extents.last_mut() {
            Some(last) if (last.address + last.length, last.kernel_only) == (address, kernel_only) => {
                last.length += PAGE;
            }
            _ => extents.push(Extent { address, length: PAGE, kernel_only }),
        }
        chunk.extend_from_slice(&page);
        if chunk.len() == CHUNK {
            flush(&mut chunk)?;
        }
    }
    flush(&mut chunk)?;
    Ok((extents, checksum.finalize()))
}

pub(super) fn load(ram: &mut Ram, file: &File, extents: &[Extent]) -> io::Result<()> {
    let mut offset = PAGES_START;
    for extent @ &Extent { address, length, .. } in extents {
        if extent.is_mapped() {
            ram.map_private(address, length, file, offset)?;
        } else {
            ram.copy(address, length, file, offset)?;
        }
        offset += length;
    }
    Ok(())
}

pub(super) fn checksum(file: &File, length: u64) -> io::Result<u32> {
    let (mut checksum, mut chunk) = (crc32fast::Hasher::new(), vec![0; CHUNK]);
    for done in (0..length).step_by(CHUNK) {
        let part = &mut chunk[..CHUNK.min((length - done) as usize)];
        file.read_exact_at(part, PAGES_START + done)?;
        checksum.update(part);
    }
    Ok(checksum.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HIGH: u64 = 4 << 30;

    fn byte(ram: &Ram, address: u64) -> u8 {
        ram.memory.read_obj(GuestAddress(address)).unwrap()
    }

    fn restored(original: &Ram, kernel_only: Range<u64>) -> (Ram, Ram, Vec<Extent>) {
        let file = tempfile::tempfile().unwrap();
        let (extents, sum) = save(original, &file, &[kernel_only]).unwrap();
        assert_eq!(checksum(&file, length(&extents)).unwrap(), sum);
        let [mut first, mut second] = [(); 2].map(|()| Ram::new(4096).unwrap());
        [&mut first, &mut second].into_iter().for_each(|ram| load(ram, &file, &extents).unwrap());
        (first, second, extents)
    }

    #[test]
    fn memory_comes_back_without_its_zero_pages_and_no_clone_sees_anothers_writes() {
        let original = Ram::new(4096).unwrap();
        for (address, value, pages) in [(0, 1, 20), (20 * PAGE, 0, 3), ((3 << 30) - PAGE, 2, 1), (HIGH, 3, 1)] {
            original.memory.write_slice(&vec![value; pages * PAGE as usize], GuestAddress(address)).unwrap();
        }
        let (first, second, extents) = restored(&original, 100..16 * PAGE + 100);
        let found: Vec<_> = extents.iter().map(|run| (run.address, run.length / PAGE, run.kernel_only)).collect();
        let low = [(0, 1, false), (PAGE, 15, true), (16 * PAGE, 4, false)];
        assert_eq!(found, [&low[..], &[((3 << 30) - PAGE, 1, false), (HIGH, 1, false)]].concat());

        let places = [0, 2 * PAGE, 20 * PAGE, (3 << 30) - 1, HIGH];
        places.into_iter().for_each(|address| first.memory.write_obj(9u8, GuestAddress(address)).unwrap());
        assert_eq!(places.map(|address| byte(&second, address)), [1, 1, 0, 2, 3]);
        let (grandchild, ..) = restored(&first, 0..0);
        assert_eq!([2 * PAGE, 2 * PAGE + 1, HIGH].map(|address| byte(&grandchild, address)), [9, 1, 9]);
    }

    #[test]
    fn an_extent_outside_memory_is_refused() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 20).unwrap();
        for (address, kernel_only) in [(64 << 20, true), ((64 << 20) - PAGE, true), (u64::MAX, false), (1, true)] {
            let extent = Extent { address, length: MIN_MAPPED, kernel_only };
            load(&mut Ram::new(64).unwrap(), &file, &[extent]).unwrap_err();
        }
    }
}
