//! Guest memory in a snapshot: the pages that are not all zero, one after another.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use super::file::PAGES_START;
use crate::machine::memory::{Mapping, PAGE, Ram};

/// How much is read and written at a time.
const CHUNK: usize = 64 << 10;
/// A run of zeros up to this long is saved, as that is cheaper than another mapping in each clone.
const MAX_GAP: u64 = 4 * PAGE;
/// A restore maps this many extents, and copies any further ones. Their list must fit one message to
/// the share server.
const MAX_MAPPED: usize = 2048;

/// A run of pages. Its place in the file follows from the lengths of those before it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Extent {
    address: u64,
    length: u64,
    /// The guest never hands these pages to the share server, so that is not given them if it
    /// asks.
    kernel_only: bool,
}

impl Extent {
    fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.length)
    }
}

/// How many bytes of the file the extents take.
pub(super) fn length(extents: &[Extent]) -> u64 {
    extents
        .iter()
        .fold(0, |sum, extent| sum.saturating_add(extent.length))
}

/// Writes the pages that are not all zero. Returns their extents and their checksum.
pub(super) fn save(
    ram: &Ram,
    file: &File,
    kernel_only: &[Range<u64>],
) -> io::Result<(Vec<Extent>, u32)> {
    let mut extents = Vec::new();
    let mut writer = PageWriter::new(file);
    let mut page = [0; PAGE as usize];
    for range in ram.backed()? {
        for address in range.step_by(PAGE as usize) {
            ram.memory
                .read_slice(&mut page, GuestAddress(address))
                .map_err(io::Error::other)?;
            if page == [0; PAGE as usize] {
                continue;
            }
            for gap in short_gap(&extents, address).step_by(PAGE as usize) {
                add_page(&mut extents, gap, kernel_only);
                writer.write(&[0; PAGE as usize])?;
            }
            add_page(&mut extents, address, kernel_only);
            writer.write(&page)?;
        }
    }
    let checksum = writer.finish()?;
    Ok((extents, checksum))
}

/// The addresses between the last extent and `address`, if they are few enough to save.
fn short_gap(extents: &[Extent], address: u64) -> Range<u64> {
    match extents.last().map(|last| last.addresses().end) {
        Some(end) if address - end <= MAX_GAP => end..address,
        _ => 0..0,
    }
}

/// Adds the page at `address` to the last extent if it continues that, and else starts a new one.
fn add_page(extents: &mut Vec<Extent>, address: u64, kernel_ranges: &[Range<u64>]) {
    let kernel_only = kernel_ranges
        .iter()
        .any(|range| range.start <= address && address + PAGE <= range.end);
    match extents.last_mut() {
        Some(last) if last.addresses().end == address && last.kernel_only == kernel_only => {
            last.length += PAGE;
        }
        _ => extents.push(Extent {
            address,
            length: PAGE,
            kernel_only,
        }),
    }
}

/// Appends pages to a snapshot a chunk at a time, and keeps their checksum.
struct PageWriter<'a> {
    file: &'a File,
    /// Where in the file `chunk` goes.
    offset: u64,
    chunk: Vec<u8>,
    checksum: crc32fast::Hasher,
}

impl<'a> PageWriter<'a> {
    fn new(file: &'a File) -> Self {
        Self {
            file,
            offset: PAGES_START,
            chunk: Vec::with_capacity(CHUNK),
            checksum: crc32fast::Hasher::new(),
        }
    }

    fn write(&mut self, page: &[u8]) -> io::Result<()> {
        self.chunk.extend_from_slice(page);
        if self.chunk.len() == CHUNK {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.checksum.update(&self.chunk);
        self.file.write_all_at(&self.chunk, self.offset)?;
        self.offset += self.chunk.len() as u64;
        self.chunk.clear();
        Ok(())
    }

    /// Writes the last chunk, and returns the checksum of all the pages.
    fn finish(mut self) -> io::Result<u32> {
        self.flush()?;
        Ok(self.checksum.finalize())
    }
}

/// Maps or copies each extent into `ram`. Returns the addresses that are mapped, and that the share
/// server may come to need.
pub(super) fn load(
    ram: &mut Ram,
    file: &Arc<File>,
    extents: &[Extent],
) -> io::Result<Vec<Range<u64>>> {
    let layer = ram.layers.len();
    ram.layers.push(file.clone());

    let mut hidden = Vec::new();
    let mut offset = PAGES_START;
    for (index, extent) in extents.iter().enumerate() {
        if index < MAX_MAPPED {
            let mapping = Mapping {
                addresses: extent.addresses(),
                layer,
                offset,
            };
            ram.map_layer(mapping)?;
            if !extent.kernel_only {
                hidden.push(extent.addresses());
            }
        } else {
            ram.copy(extent.address, extent.length, file, offset)?;
        }
        offset += extent.length;
    }
    Ok(hidden)
}

/// The checksum of the first `length` bytes of the file's pages.
pub(super) fn checksum(file: &File, length: u64) -> io::Result<u32> {
    let mut checksum = crc32fast::Hasher::new();
    let mut chunk = vec![0; CHUNK];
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
    use crate::machine::memory::HOLE_START;

    const HIGH: u64 = 4 << 30;

    fn byte(ram: &Ram, address: u64) -> u8 {
        ram.memory.read_obj(GuestAddress(address)).unwrap()
    }

    /// A saved memory of 4 GiB.
    struct Saved {
        file: Arc<File>,
        extents: Vec<Extent>,
    }

    impl Saved {
        fn of(ram: &Ram, kernel_only: Range<u64>) -> Self {
            let file = Arc::new(tempfile::tempfile().unwrap());
            let (extents, sum) = save(ram, &file, &[kernel_only]).unwrap();
            assert_eq!(checksum(&file, length(&extents)).unwrap(), sum);
            Self { file, extents }
        }

        fn restore(&self) -> Ram {
            let mut ram = Ram::of_size(4096);
            load(&mut ram, &self.file, &self.extents).unwrap();
            ram
        }
    }

    /// Has 20 pages of ones, of which 15 lie wholly in the kernel's range, 3 pages of zeros, and a
    /// page on each side of the hole.
    fn sample() -> Saved {
        let ram = Ram::of_size(4096);
        let fill = |address, pages: usize, value: u8| {
            let bytes = vec![value; pages * PAGE as usize];
            ram.memory
                .write_slice(&bytes, GuestAddress(address))
                .unwrap();
        };
        fill(0, 20, 1);
        fill(20 * PAGE, 3, 0);
        fill(HOLE_START - PAGE, 1, 2);
        fill(HIGH, 1, 3);
        Saved::of(&ram, 100..16 * PAGE + 100)
    }

    /// An address in each kind of page of the sample: plain, the kernel's, zero, and on each side of the
    /// hole.
    const PLACES: [u64; 5] = [0, 2 * PAGE, 20 * PAGE, HOLE_START - 1, HIGH];

    fn write_nines(ram: &Ram) {
        for address in PLACES {
            ram.memory.write_obj(9u8, GuestAddress(address)).unwrap();
        }
    }

    #[test]
    fn extents_leave_out_zero_pages_and_end_where_the_kernels_whole_pages_do() {
        let found: Vec<_> = sample()
            .extents
            .iter()
            .map(|extent| (extent.address, extent.length / PAGE, extent.kernel_only))
            .collect();
        let expected = [
            (0, 1, false),
            (PAGE, 15, true),
            (16 * PAGE, 4, false),
            (HOLE_START - PAGE, 1, false),
            (HIGH, 1, false),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn memory_comes_back_without_its_zero_pages_and_no_clone_sees_anothers_writes() {
        let saved = sample();
        let first = saved.restore();
        let second = saved.restore();
        write_nines(&first);
        assert_eq!(
            PLACES.map(|address| byte(&second, address)),
            [1, 1, 0, 2, 3]
        );
    }

    #[test]
    fn a_snapshot_of_a_clone_holds_its_mapped_pages_and_its_writes() {
        let clone = sample().restore();
        write_nines(&clone);
        let grandchild = Saved::of(&clone, 0..0).restore();
        assert_eq!(byte(&grandchild, 2 * PAGE), 9);
        assert_eq!(byte(&grandchild, 2 * PAGE + 1), 1);
        assert_eq!(byte(&grandchild, HIGH), 9);
    }

    #[test]
    fn the_share_server_is_offered_no_page_of_the_kernels() {
        let Saved { file, extents } = sample();
        let hidden = load(&mut Ram::of_size(4096), &file, &extents).unwrap();
        assert_eq!(hidden[..2], [0..PAGE, 16 * PAGE..20 * PAGE]);
    }

    #[test]
    fn a_page_that_moves_to_the_share_servers_memory_keeps_the_clones_writes() {
        let clone = sample().restore();
        write_nines(&clone);
        clone.share(0..PAGE).unwrap();
        assert_eq!([byte(&clone, 0), byte(&clone, 1)], [9, 1]);
        assert_eq!(clone.filled().unwrap()[0], 0..PAGE);
    }

    #[test]
    fn memory_in_more_pieces_than_are_mapped_comes_back_whole() {
        let ram = Ram::of_size(4096);
        let places = (0..MAX_MAPPED as u64 + 2).map(|index| index * 2 * MAX_GAP);
        for address in places.clone() {
            ram.memory.write_obj(7u8, GuestAddress(address)).unwrap();
        }
        let clone = Saved::of(&ram, 0..0).restore();
        assert!(places.into_iter().all(|address| byte(&clone, address) == 7));
    }

    #[test]
    fn an_extent_outside_memory_is_refused() {
        let file = Arc::new(tempfile::tempfile().unwrap());
        file.set_len(1 << 20).unwrap();
        for (address, kernel_only) in [
            (64 << 20, true),
            ((64 << 20) - PAGE, true),
            (u64::MAX, false),
            (1, true),
        ] {
            let extent = Extent {
                address,
                length: 8 * PAGE,
                kernel_only,
            };
            load(&mut Ram::of_size(64), &file, &[extent]).unwrap_err();
        }
    }
}
