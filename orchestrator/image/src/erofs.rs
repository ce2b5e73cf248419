//! Writes an uncompressed erofs file system in one pass: the superblock's block, each file's data
//! as it comes, then the folders and the links, then the inodes. Equal input gives equal bytes.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use crate::tree::{Folder, Kind, Node, NodeId, ROOT, Tree};
use crate::{Error, Result, too_large, unreadable};

pub(crate) const BLOCK: usize = 4096;
const MAGIC: u32 = 0xe0f5_e1e2;
pub(crate) const SUPERBLOCK_AT: u64 = 1024;
/// An extended inode, whose data is one run of whole blocks.
const INODE_FORMAT: u16 = 1;
const INODE_LEN: usize = 64;
/// The room after an inode for its capabilities: two headers, the name and the longest value take
/// 50 bytes.
const XATTRS_LEN: usize = 64;
const XATTRS_HEADER_LEN: usize = 12;
/// The number that stands for the prefix `security.` of an extended attribute's name.
const SECURITY_PREFIX: u8 = 6;
/// The size of one entry of a folder, without its name.
pub(crate) const ENTRY_LEN: usize = 12;
/// How much of a file's data is copied at a time.
const CHUNK: usize = 256 * BLOCK;

/// An erofs file that is being written.
pub(crate) struct Writer {
    file: File,
    /// The first block that is free.
    next_block: u32,
    max_size: u64,
    buffer: Vec<u8>,
}

/// Inodes are addressed in steps of 32 bytes.
fn inode_number(offset: usize) -> u64 {
    (offset / 32) as u64
}

/// Where the root's inode is. The first slot stays empty, as C libraries skip a name whose inode
/// number is 0.
const ROOT_OFFSET: usize = INODE_LEN;

/// The two ways in which erofs writes a kind of file.
struct FileType {
    /// Its bits in an inode's mode.
    mode: u16,
    /// Its number in a folder's entry.
    code: u8,
}

impl FileType {
    fn of(kind: &Kind) -> Self {
        match kind {
            Kind::File { .. } => Self {
                mode: 0o100_000,
                code: 1,
            },
            Kind::Folder(_) => Self {
                mode: 0o040_000,
                code: 2,
            },
            Kind::Pipe => Self {
                mode: 0o010_000,
                code: 5,
            },
            Kind::Link(_) => Self {
                mode: 0o120_000,
                code: 7,
            },
        }
    }
}

/// Where a node stands in the file system.
#[derive(Clone, Copy, Default)]
struct Place {
    /// Where its inode starts, in bytes from the start of all inodes.
    offset: usize,
    parent: NodeId,
    /// Its count of hard links, which is 0 until the node has been reached.
    links: u32,
}

/// One name in a folder. Entries sort by name, because that field comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry<'a> {
    name: &'a [u8],
    inode: u64,
    file_type: u8,
}

fn unwritable(cause: std::io::Error) -> Error {
    Error::Failed(format!("cannot write it to the cache: {cause}"))
}

impl Writer {
    pub fn new(file: File, max_size: u64) -> Self {
        Self {
            file,
            next_block: 1,
            max_size,
            buffer: vec![0; CHUNK],
        }
    }

    /// Appends `size` bytes of `data`, and returns their first block. A chunk of zeros is left as a
    /// hole, and takes no room on the host.
    pub fn append(&mut self, size: u64, mut data: impl Read) -> Result<u32> {
        let first_block = self.allocate(size)?;
        let start = u64::from(first_block) * BLOCK as u64;
        for done in (0..size).step_by(CHUNK) {
            let length = (size - done).min(CHUNK as u64) as usize;
            let chunk = &mut self.buffer[..length];
            data.read_exact(chunk).map_err(unreadable)?;
            if chunk.iter().any(|byte| *byte != 0) {
                self.file
                    .write_all_at(chunk, start + done)
                    .map_err(unwritable)?;
            }
        }
        Ok(first_block)
    }

    /// Reserves whole blocks for `size` bytes, and returns the first.
    fn allocate(&mut self, size: u64) -> Result<u32> {
        let first = self.next_block;
        let end = u64::from(first) + size.div_ceil(BLOCK as u64);
        if end > self.max_size / BLOCK as u64 {
            return Err(too_large(self.max_size));
        }
        self.next_block = u32::try_from(end).map_err(|_| too_large(self.max_size))?;
        Ok(first)
    }

    /// Writes all of `tree` but its files' data, which has been appended already.
    pub fn finish(mut self, tree: &Tree) -> Result<()> {
        let Layout { order, places } = Layout::of(tree);
        let mut inodes = vec![0; ROOT_OFFSET];
        for &id in &order {
            let node = &tree.nodes[id];
            let data = match &node.kind {
                Kind::File { block, size } => Extent {
                    block: *block,
                    size: *size,
                },
                Kind::Pipe => Extent { block: 0, size: 0 },
                Kind::Link(target) => self.append_bytes(target)?,
                Kind::Folder(folder) => {
                    let entries = folder_entries(tree, &places, id, folder);
                    self.append_bytes(&folder_blocks(entries))?
                }
            };
            inodes.extend(inode(node, places[id], data));
        }
        let inode_block = self.append_bytes(&inodes)?.block;

        let superblock = superblock(order.len(), self.next_block, inode_block);
        self.file
            .write_all_at(&superblock, SUPERBLOCK_AT)
            .map_err(unwritable)?;
        let size = u64::from(self.next_block) * BLOCK as u64;
        self.file.set_len(size).map_err(unwritable)?;
        self.file.sync_all().map_err(unwritable)
    }

    fn append_bytes(&mut self, bytes: &[u8]) -> Result<Extent> {
        let size = bytes.len() as u64;
        let block = self.append(size, bytes)?;
        Ok(Extent { block, size })
    }
}

/// Where an inode's data is.
struct Extent {
    block: u32,
    size: u64,
}

/// Which nodes get an inode, and where.
struct Layout {
    /// The nodes that still have a name, breadth first. A later layer may have replaced or hidden
    /// the others.
    order: Vec<NodeId>,
    /// The place of each node, by its id.
    places: Vec<Place>,
}

impl Layout {
    fn of(tree: &Tree) -> Self {
        let mut order = vec![ROOT];
        let mut places = vec![Place::default(); tree.nodes.len()];
        places[ROOT] = Place {
            offset: ROOT_OFFSET,
            parent: ROOT,
            links: 2,
        };

        // `order` is also the queue of the search.
        let mut visited = 0;
        let mut offset = ROOT_OFFSET + INODE_LEN;
        while let Some(&parent) = order.get(visited) {
            visited += 1;
            let Some(folder) = tree.folder(parent) else {
                continue;
            };
            for (_, child) in folder.children() {
                // A file with several names gets its inode at the first.
                if places[child].links == 0 {
                    places[child] = Place {
                        offset,
                        parent,
                        links: 0,
                    };
                    offset += inode_len(&tree.nodes[child]);
                    order.push(child);
                }

                places[child].links += 1;
                // A folder's `.` and `..` are links too.
                if tree.folder(child).is_some() {
                    places[child].links += 1;
                    places[parent].links += 1;
                }
            }
        }
        Self { order, places }
    }
}

/// The room that the inode of `node` takes, with its extended attributes.
fn inode_len(node: &Node) -> usize {
    if node.attributes.capabilities.is_some() {
        INODE_LEN + XATTRS_LEN
    } else {
        INODE_LEN
    }
}

/// The kernel's `struct erofs_inode_extended`, and its extended attributes.
fn inode(node: &Node, place: Place, data: Extent) -> Vec<u8> {
    let Node { attributes, kind } = node;
    let xattrs = match &attributes.capabilities {
        Some(value) => capability_xattr(value),
        None => Vec::new(),
    };
    // The header counts as one, and so does each four bytes after it.
    let xattr_count = if xattrs.is_empty() {
        0
    } else {
        1 + (xattrs.len() - XATTRS_HEADER_LEN) / 4
    };
    let mode = FileType::of(kind).mode | attributes.permissions;
    // The kernel's `i_ino`, a number that only has to be unique.
    let serial = (place.offset / INODE_LEN) as u32;

    let fields: [&[u8]; _] = [
        &INODE_FORMAT.to_le_bytes(),
        &(xattr_count as u16).to_le_bytes(),
        &mode.to_le_bytes(),
        &[0; 2], // reserved
        &data.size.to_le_bytes(),
        &data.block.to_le_bytes(),
        &serial.to_le_bytes(),
        &attributes.owner.to_le_bytes(),
        &attributes.group.to_le_bytes(),
        &attributes.modified.to_le_bytes(),
        &[0; 4], // nanoseconds
        &place.links.to_le_bytes(),
        &[0; 16], // reserved
        &xattrs,
    ];
    let mut bytes = fields.concat();
    bytes.resize(inode_len(node), 0);
    bytes
}

/// The kernel's `struct erofs_xattr_ibody_header`, and one `struct erofs_xattr_entry` for
/// `security.capability`.
fn capability_xattr(value: &[u8]) -> Vec<u8> {
    let name = b"capability";
    let fields: [&[u8]; _] = [
        &[0; XATTRS_HEADER_LEN],
        &[name.len() as u8, SECURITY_PREFIX],
        &(value.len() as u16).to_le_bytes(),
        name,
        value,
    ];
    let mut bytes = fields.concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// The start of the kernel's `struct erofs_super_block`. The rest is zeros.
fn superblock(inodes: usize, blocks: u32, inode_block: u32) -> Vec<u8> {
    let fields: [&[u8]; _] = [
        &MAGIC.to_le_bytes(),
        // No checksum, and no optional feature.
        &[0; 8],
        &[BLOCK.ilog2() as u8, 0],
        &(inode_number(ROOT_OFFSET) as u16).to_le_bytes(),
        &(inodes as u64).to_le_bytes(),
        // No build time.
        &[0; 12],
        &blocks.to_le_bytes(),
        &inode_block.to_le_bytes(),
    ];
    fields.concat()
}

/// The entries of `folder`, whose id is `id`, with `.` and `..`.
fn folder_entries<'a>(
    tree: &Tree,
    places: &[Place],
    id: NodeId,
    folder: &'a Folder,
) -> Vec<Entry<'a>> {
    let dots = [(&b"."[..], id), (b"..", places[id].parent)];
    folder
        .children()
        .chain(dots)
        .map(|(name, child)| Entry {
            name,
            inode: inode_number(places[child].offset),
            file_type: FileType::of(&tree.nodes[child].kind).code,
        })
        .collect()
}

/// A folder's data. Each block has its entries and then their names. The kernel does a binary
/// search in them, so they are sorted, `.` and `..` too.
fn folder_blocks(mut entries: Vec<Entry>) -> Vec<u8> {
    entries.sort_unstable();
    let mut bytes = Vec::new();
    let mut rest = &entries[..];
    while !rest.is_empty() {
        let (in_block, later) = rest.split_at(count_fitting(rest));
        rest = later;

        // Every block but the last is padded.
        bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
        let mut name_offset = in_block.len() * ENTRY_LEN;
        for entry in in_block {
            bytes.extend(entry.inode.to_le_bytes());
            bytes.extend((name_offset as u16).to_le_bytes());
            bytes.extend([entry.file_type, 0]);
            name_offset += entry.name.len();
        }
        for entry in in_block {
            bytes.extend(entry.name);
        }
    }
    bytes
}

/// How many of the first `entries` fit into one block, with their names.
fn count_fitting(entries: &[Entry]) -> usize {
    let mut used = 0;
    for (index, entry) in entries.iter().enumerate() {
        used += ENTRY_LEN + entry.name.len();
        if used > BLOCK {
            return index;
        }
    }
    entries.len()
}
