//! A colony's patch, taken apart into the files that it changes.

use crate::candidate::Candidate;
use crate::error::{ErrorKind, Result, garbled};
use crate::tree::{Change, Entry};

/// The start of each file's part. No line of content starts so, since a patch puts a sign before
/// each.
const HEADER: &[u8] = b"diff --git ";

/// One file's part of a patch. All of it is the guest's bytes.
#[derive(Debug)]
#[non_exhaustive]
pub struct FilePatch<'a> {
    /// What happened to the file.
    pub change: &'a Change,
    /// A patch of its own, which `git apply` takes.
    pub patch: &'a [u8],
    /// The file's content before; empty if it is new.
    pub before: Vec<u8>,
    /// Its content after; empty if it is gone.
    pub after: Vec<u8>,
}

impl Candidate {
    /// The patch of the changes to these files and folders. Fails if one of them has none.
    pub fn patch_of(&self, paths: &[String]) -> Result<Vec<u8>> {
        let is_unchanged =
            |path: &&String| !self.changes.iter().any(|change| change.is_within(path));
        if let Some(path) = paths.iter().find(is_unchanged) {
            return Err(ErrorKind::Invalid.because(format!(
                "the colony changes nothing at {path:?}; give a path from the repository's top"
            )));
        }
        let mut patch = Vec::new();
        self.file_patches(|file| {
            if paths.iter().any(|path| file.change.is_within(path)) {
                patch.extend(file.patch);
            }
        })?;
        Ok(patch)
    }

    /// Calls `each` with the parts of what [`write_patch`](Self::write_patch) writes, in order.
    pub fn file_patches(&self, mut each: impl FnMut(FilePatch)) -> Result<()> {
        let mut whole = Vec::new();
        self.write_patch(&mut whole)?;
        let parts = split(&whole);
        if parts.len() != self.changes.len() {
            return Err(garbled("diff-tree"));
        }
        let mut reader = self.store.reader();
        let mut content = |entry: &Option<Entry>| match entry {
            Some(entry) => reader.get(&entry.id),
            None => Ok(Vec::new()),
        };
        for (change, patch) in self.changes.iter().zip(parts) {
            each(FilePatch {
                change,
                patch,
                before: content(&change.old)?,
                after: content(&change.new)?,
            });
        }
        Ok(())
    }
}

/// Splits `patch` into one part for each file. A file that became a symlink, or the reverse, is
/// removed and added under the same header, and those two stay together.
fn split(patch: &[u8]) -> Vec<&[u8]> {
    let mut starts = Vec::new();
    let mut offset = 0;
    let mut last_header: &[u8] = b"";
    for line in patch.split_inclusive(|&byte| byte == b'\n') {
        if line.starts_with(HEADER) && line != last_header {
            starts.push(offset);
            last_header = line;
        }
        offset += line.len();
    }
    starts.push(patch.len());
    starts
        .windows(2)
        .map(|bounds| &patch[bounds[0]..bounds[1]])
        .collect()
}
