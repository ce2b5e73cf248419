//! Measures a converted image without unpacking it. It reads only what [`crate::erofs`] writes.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::erofs::{BLOCK, ENTRY_LEN, SUPERBLOCK_AT};
use crate::{Result, unreadable};

// Offsets in the superblock.
const ROOT_INODE_AT: usize = 14;
const INODE_BLOCK_AT: usize = 40;
// Offsets in an inode.
const MODE_AT: usize = 4;
const SIZE_AT: usize = 8;
const DATA_BLOCK_AT: usize = 16;
/// The offset in a folder's entry of where its name starts.
const NAME_AT: usize = 8;
/// An inode's number is its offset in units of this.
const SLOT: u64 = 32;

const KIND_BITS: u64 = 0o170_000;
const FOLDER: u64 = 0o040_000;

/// What an image's files would ask of a file system, beyond their data.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The bytes of the longest path, with a `/` before each name.
    pub longest_path: usize,
    /// The size of each file, once for each of its names but the first.
    pub repeated_bytes: u64,
}

impl Footprint {
    /// Measures the file of an [`Image`](crate::Image), which the cache has checked.
    pub fn of(image: &Path) -> Result<Self> {
        File::open(image)
            .and_then(|file| Self::walk(&file))
            .map_err(unreadable)
    }

    fn walk(image: &File) -> io::Result<Self> {
        let superblock = read(image, SUPERBLOCK_AT, INODE_BLOCK_AT + 4)?;
        let inodes_at = number::<4>(&superblock, INODE_BLOCK_AT) * BLOCK as u64;

        let mut footprint = Self::default();
        let mut seen = HashSet::new();
        // Inodes, each with the length of its path.
        let mut pending = vec![(number::<2>(&superblock, ROOT_INODE_AT), 0)];
        while let Some((id, path_len)) = pending.pop() {
            footprint.longest_path = footprint.longest_path.max(path_len);
            let inode = read(image, inodes_at + id * SLOT, DATA_BLOCK_AT + 4)?;
            let size = number::<8>(&inode, SIZE_AT);
            if !seen.insert(id) {
                footprint.repeated_bytes += size;
            } else if number::<2>(&inode, MODE_AT) & KIND_BITS == FOLDER {
                let data_at = number::<4>(&inode, DATA_BLOCK_AT) * BLOCK as u64;
                for block in read(image, data_at, size as usize)?.chunks(BLOCK) {
                    for (child, name) in entries(block) {
                        pending.push((child, path_len + 1 + name.len()));
                    }
                }
            }
        }
        Ok(footprint)
    }
}

/// The inodes and names in one block of a folder, without `.` and `..`.
fn entries(block: &[u8]) -> Vec<(u64, &[u8])> {
    let name_start = |index: usize| number::<2>(block, index * ENTRY_LEN + NAME_AT) as usize;
    let count = name_start(0) / ENTRY_LEN;
    // Zeros pad a block after its last name.
    let used = block
        .iter()
        .rposition(|byte| *byte != 0)
        .map_or(0, |last| last + 1);

    let mut entries = Vec::new();
    for index in 0..count {
        let end = if index + 1 < count {
            name_start(index + 1)
        } else {
            used
        };
        let name = &block[name_start(index)..end];
        if name != b"." && name != b".." {
            entries.push((number::<8>(block, index * ENTRY_LEN), name));
        }
    }
    entries
}

fn read(image: &File, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    image.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// The little-endian number of `LEN` bytes at `offset`.
fn number<const LEN: usize>(bytes: &[u8], offset: usize) -> u64 {
    let mut wide = [0; 8];
    wide[..LEN].copy_from_slice(&bytes[offset..offset + LEN]);
    u64::from_le_bytes(wide)
}
