//! Applies layers, one after another, to the tree and the file that is being written.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};

use tar::{Entry, EntryType};

use crate::digest::Hashing;
use crate::erofs::{Writer, too_large};
use crate::manifest::Blob;
use crate::tree::{Attributes, Folder, Kind, MAX_PATH, Node, Refusal, Tree};
use crate::{Error, Result, compression, invalid, shown};

/// The headers of one entry, which are read into memory: its long names and its extended attributes.
pub(crate) const MAX_HEADERS: u64 = 1 << 20;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";

pub(crate) struct Stack {
    tree: Tree,
    writer: Writer,
    max_size: u64,
    /// How much more the layers may unpack to.
    room: u64,
}

/// Fails once more is read than `allowance` holds.
pub(crate) struct Metered<'a, R> {
    pub source: R,
    pub allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.unwrap_or(0));
        left.map(|_| length).ok_or_else(|| io::Error::other("an entry's headers are larger than 1 MiB"))
    }
}

impl<R: io::Seek> io::Seek for Metered<'_, R> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.source.seek(to)
    }
}

/// A download that fails comes as an error of ours, inside that of the reader.
pub(crate) fn unreadable(cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| invalid(format_args!("a layer is damaged: {}", shown(cause.to_string()))))
}

impl Stack {
    pub fn new(file: File, max_size: u64) -> Self {
        Self { tree: Tree::new(), writer: Writer::new(file, max_size), max_size, room: max_size }
    }

    /// After an error, what has been written must not be used: a digest is known only at the layer's end.
    pub fn apply(&mut self, blob: &Blob, source: impl Read) -> Result<()> {
        let (source, room) = (source.take(blob.size), Cell::new(self.room));
        let digest = if blob.member.is_some() {
            let mut tar = Hashing::new(Metered { source: unpack(source)?, allowance: &room });
            self.entries(&mut tar).and_then(|()| tar.finish().map_err(unreadable))
        } else {
            let mut source = Hashing::new(source);
            let applied = self.entries(Metered { source: unpack(&mut source)?, allowance: &room });
            applied.and_then(|()| source.finish().map_err(unreadable))
        };
        self.room = room.get();
        if self.room == 0 { Err(too_large(self.max_size)) } else { blob.digest.check(&digest?) }
    }

    pub fn finish(self) -> Result<()> {
        self.writer.finish(&self.tree)
    }

    fn entries(&mut self, source: impl Read) -> Result<()> {
        self.tree.begin_layer();
        let allowance = Cell::new(MAX_HEADERS);
        for entry in tar::Archive::new(Metered { source, allowance: &allowance }).entries().map_err(unreadable)? {
            let mut entry = entry.map_err(unreadable)?;
            allowance.set(u64::MAX);
            self.entry(&mut entry)?;
            if io::copy(&mut entry.take(MAX_HEADERS), &mut io::sink()).map_err(unreadable)? == MAX_HEADERS {
                return Err(invalid("a layer is damaged: an entry that is no file has content"));
            }
            allowance.set(MAX_HEADERS);
        }
        Ok(())
    }

    fn entry(&mut self, entry: &mut Entry<impl Read>) -> Result<()> {
        let (name, target) =
            (entry.path_bytes().into_owned(), entry.link_name_bytes().unwrap_or_default().into_owned());
        let refuse = |cause: Refusal| invalid(format_args!("a layer's entry \"{}\" {cause}", shown(&name)));
        let (path, header) = (parts(&name).map_err(refuse)?, entry.header());
        if let Some((last, above)) = path.split_last()
            && let Some(hidden) = last.strip_prefix(WHITEOUT)
        {
            self.tree.hide(above, (*last != OPAQUE).then_some(hidden));
            return Ok(());
        }
        // Some tools leave these fields blank.
        let id = |id: io::Result<u64>| u32::try_from(id.unwrap_or(0)).map_err(|_| refuse("has an impossible owner"));
        let attributes = Attributes {
            permissions: (header.mode().unwrap_or(0) & 0o7777) as u16,
            owner: id(header.uid())?,
            group: id(header.gid())?,
            modified: header.mtime().unwrap_or(0),
        };
        let kind = match header.entry_type() {
            EntryType::Directory => Kind::Folder(Folder::default()),
            EntryType::Regular if name.ends_with(b"/") => Kind::Folder(Folder::default()),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let size = entry.size();
                Kind::File { block: self.writer.append(size, entry)?, size }
            }
            EntryType::Symlink if !(1..=MAX_PATH).contains(&target.len()) || target.contains(&0) => {
                return Err(refuse("is a symbolic link with an impossible target"));
            }
            EntryType::Symlink => Kind::Link(target.into()),
            EntryType::Fifo => Kind::Pipe,
            EntryType::Link => return parts(&target).and_then(|target| self.tree.link(&path, &target)).map_err(refuse),
            // A colony's root is mounted without devices, and its /dev is its own.
            EntryType::Char | EntryType::Block | EntryType::XGlobalHeader => return Ok(()),
            _ => return Err(refuse("is of an unknown type")),
        };
        self.tree.add(&path, Node { attributes, kind }).map_err(refuse)
    }
}

fn unpack<'a>(source: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(compression::unpack(source).map_err(unreadable)?.0)
}

fn parts(path: &[u8]) -> Result<Vec<&[u8]>, Refusal> {
    if path.len() > MAX_PATH || path.contains(&0) {
        return Err("has an impossible path");
    }
    let parts: Vec<_> = path.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    if parts.contains(&&b".."[..]) { Err("climbs out with `..`") } else { Ok(parts) }
}
