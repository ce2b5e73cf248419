//! Writes an uncompressed erofs file system in one pass: the superblock's block, each file's data as it comes, then
//! the folders and the links, then the inodes. Equal input gives equal bytes.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use crate::tree::{Kind, Node, ROOT, Tree};
use crate::{Error, Result, invalid};

const BLOCK: usize = 4096;
const MAGIC: u32 = 0xe0f5_e1e2;
const SUPERBLOCK_AT: u64 = 1024;
/// An extended inode, whose data is one run of whole blocks.
const INODE_FORMAT: u16 = 1;
const INODE_LEN: usize = 64;
const ENTRY_LEN: usize = 12;
const CHUNK: usize = 256 * BLOCK;

pub(crate) struct Writer {
    file: File,
    /// The first block that is free.
    next: u32,
    max_size: u64,
    buffer: Vec<u8>,
}

/// Inodes are addressed in steps of 32 bytes. The first slot stays empty, as C libraries skip a name with number 0.
fn inode_number(position: usize) -> u64 {
    ((position + 1) * INODE_LEN / 32) as u64
}

struct FileType {
    /// Its bits in an inode's mode.
    mode: u16,
    /// Its number in a folder's entry.
    code: u8,
}

impl FileType {
    fn of(kind: &Kind) -> Self {
        match kind {
            Kind::File { .. } => Self { mode: 0o100_000, code: 1 },
            Kind::Folder(_) => Self { mode: 0o040_000, code: 2 },
            Kind::Pipe => Self { mode: 0o010_000, code: 5 },
            Kind::Link(_) => Self { mode: 0o120_000, code: 7 },
        }
    }
}

/// Where a node stands in the file system.
#[derive(Clone, Copy, Default)]
struct Place {
    /// Among the inodes.
    position: usize,
    parent: usize,
    links: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry<'a> {
    name: &'a [u8],
    inode: u64,
    file_type: u8,
}

pub(crate) fn too_large(max_size: u64) -> Error {
    invalid(format_args!("it unpacks to more than {} MiB; if that is right, raise `images.max-size`", max_size >> 20))
}

fn unwritable(cause: std::io::Error) -> Error {
    Error::Failed(format!("cannot write it to the cache: {cause}"))
}

impl Writer {
    pub fn new(file: File, max_size: u64) -> Self {
        Self { file, next: 1, max_size, buffer: vec![0; CHUNK] }
    }

    /// Takes `size` bytes of `data`, and returns their first block. Zeros take no room on the host.
    pub fn append(&mut self, size: u64, mut data: impl Read) -> Result<u32> {
        let (first, end) = (self.next, u64::from(self.next) + size.div_ceil(BLOCK as u64));
        let fitting = u32::try_from(end).ok().filter(|_| end <= self.max_size / BLOCK as u64);
        self.next = fitting.ok_or_else(|| too_large(self.max_size))?;
        for done in (0..size).step_by(CHUNK) {
            let chunk = &mut self.buffer[..(size - done).min(CHUNK as u64) as usize];
            data.read_exact(chunk).map_err(crate::layer::unreadable)?;
            if chunk.iter().any(|byte| *byte != 0) {
                self.file.write_all_at(chunk, u64::from(first) * BLOCK as u64 + done).map_err(unwritable)?;
            }
        }
        Ok(first)
    }

    pub fn finish(mut self, tree: &Tree) -> Result<()> {
        let (order, places) = survey(tree);
        let mut inodes = vec![0; INODE_LEN];
        for &id in &order {
            let (node, place) = (&tree.nodes[id], places[id]);
            let (block, size) = match &node.kind {
                Kind::File { block, size } => (*block, *size),
                Kind::Pipe => (0, 0),
                Kind::Link(target) => self.append_bytes(target)?,
                Kind::Folder(folder) => {
                    let names = folder.children().chain([(&b"."[..], id), (b"..", place.parent)]);
                    let entries = names.map(|(name, id)| Entry {
                        name,
                        inode: inode_number(places[id].position),
                        file_type: FileType::of(&tree.nodes[id].kind).code,
                    });
                    self.append_bytes(&folder_blocks(entries.collect()))?
                }
            };
            inodes.extend(inode(node, place, block, size));
        }
        let (inode_block, _) = self.append_bytes(&inodes)?;
        (self.file.write_all_at(&superblock(order.len(), self.next, inode_block), SUPERBLOCK_AT))
            .and_then(|()| self.file.set_len(u64::from(self.next) * BLOCK as u64))
            .and_then(|()| self.file.sync_all())
            .map_err(unwritable)
    }

    fn append_bytes(&mut self, bytes: &[u8]) -> Result<(u32, u64)> {
        Ok((self.append(bytes.len() as u64, bytes)?, bytes.len() as u64))
    }
}

/// The nodes that still have a name, breadth first; and the place of each, by its id.
fn survey(tree: &Tree) -> (Vec<usize>, Vec<Place>) {
    let (mut order, mut places) = (vec![ROOT], vec![Place::default(); tree.nodes.len()]);
    places[ROOT] = Place { position: 0, parent: ROOT, links: 2 };
    let mut visited = 0;
    while let Some(&parent) = order.get(visited) {
        for (_, child) in tree.folder(parent).iter().flat_map(|folder| folder.children()) {
            if places[child].links == 0 {
                places[child] = Place { position: order.len(), parent, links: 0 };
                order.push(child);
            }
            // A folder's `.` and `..` are links too.
            let is_folder = u32::from(tree.folder(child).is_some());
            places[child].links += 1 + is_folder;
            places[parent].links += is_folder;
        }
        visited += 1;
    }
    (order, places)
}

/// The kernel's `struct erofs_inode_extended`, with no extended attributes.
fn inode(Node { attributes, kind }: &Node, place: Place, block: u32, size: u64) -> Vec<u8> {
    let fields: [&[u8]; _] = [
        &INODE_FORMAT.to_le_bytes(),
        &[0; 2],
        &(FileType::of(kind).mode | attributes.permissions).to_le_bytes(),
        &[0; 2],
        &size.to_le_bytes(),
        &block.to_le_bytes(),
        &(place.position as u32 + 1).to_le_bytes(),
        &attributes.owner.to_le_bytes(),
        &attributes.group.to_le_bytes(),
        &attributes.modified.to_le_bytes(),
        &[0; 4],
        &place.links.to_le_bytes(),
        &[0; 16],
    ];
    fields.concat()
}

/// The start of the kernel's `struct erofs_super_block`. The rest is zeros.
fn superblock(inodes: usize, blocks: u32, inode_block: u32) -> Vec<u8> {
    let fields: [&[u8]; _] = [
        &MAGIC.to_le_bytes(),
        // No checksum, and no optional feature.
        &[0; 8],
        &[BLOCK.ilog2() as u8, 0],
        &(inode_number(0) as u16).to_le_bytes(),
        &(inodes as u64).to_le_bytes(),
        // No time of building.
        &[0; 12],
        &blocks.to_le_bytes(),
        &inode_block.to_le_bytes(),
    ];
    fields.concat()
}

/// Each block has its entries and then their names. The kernel bisects them, so they are sorted, `.` and `..` too.
fn folder_blocks(mut entries: Vec<Entry>) -> Vec<u8> {
    entries.sort_unstable();
    let (mut bytes, mut rest) = (Vec::new(), &entries[..]);
    while !rest.is_empty() {
        let mut used = 0;
        let fitting = rest.iter().take_while(|Entry { name, .. }| {
            used += ENTRY_LEN + name.len();
            used <= BLOCK
        });
        let block;
        (block, rest) = rest.split_at(fitting.count());
        bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
        let mut name_at = block.len() * ENTRY_LEN;
        for Entry { name, inode, file_type } in block {
            bytes.extend([&inode.to_le_bytes()[..], &(name_at as u16).to_le_bytes(), &[*file_type, 0]].concat());
            name_at += name.len();
        }
        bytes.extend(block.iter().flat_map(|entry| entry.name));
    }
    bytes
}
