//! The record of what was put in a colony's worktree, by which unchanged files are known without reading them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use rustix::fs::Stat;

use crate::error::{Context, Result};
use crate::text::records;
use crate::tree::{Entry, split_record};

/// A file's metadata. A guest can choose `size` and `modified`; the host's kernel sets `changed` at every write and
/// `inode` tells swapped files apart. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub size: u64,
    pub modified: i128,
    pub changed: i128,
    pub inode: u64,
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let time = |seconds: i64, nanoseconds: u64| i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds);
        Self {
            size: stat.st_size.unsigned_abs(),
            modified: time(stat.st_mtime, stat.st_mtime_nsec),
            changed: time(stat.st_ctime, stat.st_ctime_nsec),
            inode: stat.st_ino,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Tracked {
    pub entry: Entry,
    /// `None` for a submodule, and for a file that was withheld.
    pub stamp: Option<Stamp>,
}

/// The files that the colony started with, those of submodules included.
pub(crate) type Manifest = BTreeMap<Vec<u8>, Tracked>;

pub(crate) fn save(manifest: &Manifest, file: &Path) -> Result<()> {
    let mut bytes = Vec::new();
    for (path, Tracked { entry, stamp }) in manifest {
        let stamp = stamp.map(|s| format!(" {} {} {} {}", s.size, s.modified, s.changed, s.inode)).unwrap_or_default();
        write!(bytes, "{:o} {}{stamp}\t", entry.mode, entry.id).cannot("write", file)?;
        bytes.extend(path.iter().chain(&[0]));
    }
    fs::write(file, bytes).cannot("write", file)
}

/// Also returns when it was saved, by the file system's clock. That clock moves in steps, so a stamp from the same step
/// could be the stamp of a later write too.
pub(crate) fn load(file: &Path) -> Result<(Manifest, i128)> {
    let parse = |record: &[u8]| {
        let (fields, path) = split_record(record)?;
        let stamp = match fields.get(2..)? {
            [size, modified, changed, inode] => Some(Stamp {
                size: size.parse().ok()?,
                modified: modified.parse().ok()?,
                changed: changed.parse().ok()?,
                inode: inode.parse().ok()?,
            }),
            _ => None,
        };
        Some((path.to_vec(), Tracked { entry: Entry::parse(fields[0], fields[1])?, stamp }))
    };
    let bytes = fs::read(file).cannot("read", file)?;
    let manifest = records(&bytes).map(parse).collect::<Option<_>>().ok_or("it is damaged").cannot("read", file)?;
    Ok((manifest, Stamp::of(&rustix::fs::stat(file).cannot("read", file)?).modified))
}
