//! A file travels in pieces, so that holes and what has not changed can be left out.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::io::Errno;

use super::folder::Folder;
use super::step::invalid;
use super::{Root, TreePath};
use crate::sha256;

/// The size of a piece.
pub(super) const PIECE: u64 = 1 << 20;
/// A run of zeros of this size is written as a hole.
const BLOCK: usize = 4096;
/// A member keeps a piece for this long after a colony last needed it.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// How often it looks for older ones.
const SWEEP_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// The index of the first piece from `index` on that is not all a hole.
pub(super) fn next_with_data(file: &File, index: u64) -> io::Result<Option<u64>> {
    match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(index * PIECE)) {
        Ok(offset) => Ok(Some(offset / PIECE)),
        Err(Errno::NXIO) => Ok(None),
        Err(cause) => Err(cause.into()),
    }
}

/// A piece's bytes, without the zeros at its end.
pub(super) fn read(mut file: &File, index: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(index.saturating_mul(PIECE)))?;
    file.take(PIECE).read_to_end(&mut bytes)?;
    let blocks = bytes.chunks(BLOCK).rposition(|block| !is_zero(block));
    bytes.truncate(blocks.map_or(0, |last| (last + 1) * BLOCK));
    Ok(bytes)
}

/// The same for a file of `root`.
pub(crate) fn read_piece(root: &Root, path: &TreePath, index: u64) -> io::Result<Vec<u8>> {
    if !root.may_have(path) {
        return Err(io::ErrorKind::NotFound.into());
    }
    read(&Folder::open(&root.folder)?.file(path.bytes())?, index)
}

/// Writes a piece into a new file, and leaves its zeros as holes.
pub(super) fn write(file: &File, index: u64, bytes: &[u8]) -> io::Result<()> {
    let blocks: Vec<bool> = bytes.chunks(BLOCK).map(is_zero).collect();
    let mut start = 0;
    for run in blocks.chunk_by(|a, b| a == b) {
        let end = bytes.len().min(start + run.len() * BLOCK);
        if !run[0] {
            file.write_all_at(&bytes[start..end], index * PIECE + start as u64)?;
        }
        start = end;
    }
    Ok(())
}

fn is_zero(block: &[u8]) -> bool {
    *block == [0; BLOCK][..block.len()]
}

/// The pieces that a member has fetched, by their SHA-256.
pub(crate) struct PieceCache(PathBuf);

impl PieceCache {
    pub(crate) fn new(cache: &Path) -> Self {
        Self(cache.join("pieces"))
    }

    fn path(&self, digest: &str) -> io::Result<PathBuf> {
        if digest.len() != 64 || !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(invalid("a digest is malformed"));
        }
        Ok(self.0.join(&digest[..2]).join(&digest[2..]))
    }

    /// Whether the piece is there and whole. It then counts as just used.
    pub(crate) fn has(&self, digest: &str) -> bool {
        let check = || {
            let mut file = File::open(self.path(digest)?)?;
            file.set_modified(SystemTime::now())?;
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Ok::<_, io::Error>(sha256(&bytes) == digest)
        };
        check().unwrap_or(false)
    }

    pub(crate) fn get(&self, digest: &str) -> io::Result<Vec<u8>> {
        fs::read(self.path(digest)?)
    }

    /// Fails unless `bytes` have that digest.
    pub(crate) fn add(&self, digest: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.path(digest)?;
        if sha256(bytes) != digest {
            return Err(invalid("a file changed on the hub while it was fetched"));
        }
        let folder = path.parent().unwrap_or(&self.0);
        skep_store::create_private(folder).map_err(io::Error::other)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(bytes)?;
        draft.persist(path)?;
        Ok(())
    }

    /// Removes the pieces that no colony has needed lately, unless that was done today.
    pub(crate) fn sweep(&self) -> io::Result<()> {
        let marker = self.0.join("swept");
        if age(&marker).is_ok_and(|age| age < SWEEP_PAUSE) {
            return Ok(());
        }
        fs::write(marker, "")?;
        for folder in fs::read_dir(&self.0)? {
            for piece in fs::read_dir(folder?.path()).into_iter().flatten() {
                let path = piece?.path();
                if age(&path)? > KEPT_FOR {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }
}

fn age(path: &Path) -> io::Result<Duration> {
    let modified = fs::metadata(path)?.modified()?;
    Ok(modified.elapsed().unwrap_or_default())
}
