//! The layout of `git/` in skep's cache, and its pruning. Each entry is a folder that is locked for every use.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Context, Result};
use crate::store::LOCK;
use crate::tree::key;

/// An entry for each URL that was fetched.
const MIRRORS: &str = "mirrors";
/// An entry for each repository and set of masks.
pub(crate) const VIEWS: &str = "views";

/// A run goes on reading a mirror after it has let go of the lock, until its colony is prepared.
const MIN_IDLE: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) fn root(cache: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(cache).cannot("find", cache)?.join("git"))
}

pub(crate) fn mirror_of(root: &Path, url: &str) -> PathBuf {
    root.join(MIRRORS).join(key(&url))
}

/// An entry of the cache that nothing uses, or can begin to use while this is held.
#[derive(Debug)]
pub struct Unused {
    content: Vec<PathBuf>,
    _lock: File,
}

impl Unused {
    /// The entries of `cache` that were last used `idle` ago, and at least a day. The mirrors of `sources`, which are
    /// those [of the colonies](crate::Checkout::source) that exist, are not among them.
    pub fn find(cache: &Path, idle: Duration, sources: &[&str]) -> Result<impl Iterator<Item = Self> + use<>> {
        let root = root(cache)?;
        let wanted: Vec<_> = sources.iter().map(|source| mirror_of(&root, source)).collect();
        let entries = [MIRRORS, VIEWS].map(|kind| paths_in(&root.join(kind))).concat();
        let unwanted = entries.into_iter().filter(move |entry| !wanted.contains(entry));
        Ok(unwanted.filter_map(move |entry| Self::claim(&entry, idle.max(MIN_IDLE))))
    }

    fn claim(entry: &Path, idle: Duration) -> Option<Self> {
        let lock = File::options().write(true).open(entry.join(LOCK)).ok()?;
        lock.try_lock().ok()?;
        let is_idle = lock.metadata().ok()?.modified().ok()?.elapsed().ok()? >= idle;
        // The lock's file stays, or a run that waits for it would get another lock than the next run.
        let content: Vec<_> = paths_in(entry).into_iter().filter(|path| path.is_dir()).collect();
        (is_idle && !content.is_empty()).then_some(Self { content, _lock: lock })
    }

    /// The next run that wants it makes it anew.
    pub fn remove(self) -> Result<()> {
        // Half of a mirror must never stand under the name of a whole one.
        let remove = |folder: &Path| -> io::Result<()> {
            let doomed = tempfile::Builder::new().prefix("removing-").tempdir_in(folder.parent().unwrap_or(folder))?;
            fs::rename(folder, doomed.path())?;
            doomed.close()
        };
        self.content.iter().try_for_each(|folder| remove(folder).cannot("remove", folder))
    }
}

fn paths_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
