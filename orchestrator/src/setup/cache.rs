//! The results of set-up: a folder for each key, with a scratch disk and the worktree's ignored files. Whoever reads
//! one holds a shared lock on its folder, and whoever writes or removes it an exclusive one.

use std::fs::{self, File, FileTimes};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::colony::Spec;
use crate::error::{Context, Result};
use crate::folders::create_private;

const RECORD: &str = "result.json";
const DISK: &str = "scratch.ext4";
const FILES: &str = "files";

/// It is written last. The format's version is part of the key.
#[derive(Serialize, Deserialize)]
struct Record {
    bytes: u64,
}

pub(super) struct Entry {
    folder: PathBuf,
    lock: File,
}

impl Entry {
    /// The entry for `key`, locked: shared if it is complete, else exclusive and empty. `waits` is told of a wait.
    pub(super) fn open(cache: &Path, key: &str, mut waits: impl FnMut()) -> Result<Self> {
        let folder = cache.join("setups").join(key);
        loop {
            create_private(&folder)?;
            match Self::lock(&folder, &mut waits) {
                Ok(Some(entry)) => return Ok(entry),
                Err(cause) if cause.kind() != ErrorKind::NotFound => {
                    return Err(cause).cannot(format_args!("use {}", folder.display()));
                }
                // It was evicted meanwhile.
                _ => {}
            }
        }
    }

    fn lock(folder: &Path, waits: &mut dyn FnMut()) -> io::Result<Option<Self>> {
        let entry = Self { folder: folder.to_owned(), lock: File::open(folder)? };
        if entry.lock.try_lock_shared().is_err() {
            waits();
            entry.lock.lock_shared()?;
        }
        if !entry.is_complete() && entry.lock.unlock().is_ok() && entry.lock.try_lock().is_err() {
            waits();
            entry.lock.lock()?;
        }
        if entry.lock.metadata()?.ino() != fs::metadata(folder)?.ino() {
            return Ok(None);
        }
        if !entry.is_complete() && fs::read_dir(folder)?.next().is_some() {
            return fs::remove_dir_all(folder).map(|()| None);
        }
        Ok(Some(entry))
    }

    pub(super) fn is_complete(&self) -> bool {
        size(&self.folder).is_some()
    }

    /// Keeps what the colony `made` has left, and returns the paths in its worktree that are not kept.
    pub(super) fn fill(&self, made: &Spec) -> Result<Vec<String>> {
        let writing = format!("write in {}", self.folder.display());
        let disk = copy_sparse(&made.colony().scratch_disk(), &self.folder.join(DISK)).cannot(&writing)?;
        let save =
            |checkout: &skep_git::Checkout| checkout.save_ignored(&self.folder.join(FILES), made.settings.disk.0);
        let saved = made.checkout.as_ref().map(save).transpose()?.unwrap_or_default();
        // After a crash, a record must not stand beside files that never reached the disk.
        rustix::fs::syncfs(&self.lock).cannot(&writing)?;
        let record = serde_json::to_vec(&Record { bytes: disk + saved.bytes }).cannot(&writing)?;
        fs::write(self.folder.join(RECORD), record).cannot(&writing)?;
        Ok(saved.left_out)
    }

    pub(super) fn copy_to(&self, spec: &Spec) -> Result<()> {
        // This only orders the entries for eviction.
        let _ = self.lock.set_times(FileTimes::new().set_modified(SystemTime::now()));
        let copied = copy_sparse(&self.folder.join(DISK), &spec.colony().scratch_disk());
        copied
            .cannot(format_args!("copy the result of set-up from {}, which may be removed", self.folder.display()))?;
        if let Some(checkout) = &spec.checkout {
            checkout.restore_ignored(&self.folder.join(FILES))?;
        }
        Ok(())
    }

    /// Removes the entries that have been unused longest, until all take at most `limit` bytes. Those in use stay.
    pub(super) fn make_room(&self, limit: u64) -> io::Result<()> {
        let folders = fs::read_dir(self.folder.with_file_name(""))?.flatten().map(|entry| entry.path());
        let mut entries: Vec<_> =
            folders.filter_map(|it| Some((fs::metadata(&it).ok()?.modified().ok()?, it))).collect();
        entries.sort();
        let mut total = 0;
        for (_, folder) in entries.iter().rev() {
            let size = size(folder);
            total += size.unwrap_or(0);
            let is_unwanted = total > limit || size.is_none();
            if let Some(_turn) = File::open(folder).ok().filter(|turn| is_unwanted && turn.try_lock().is_ok()) {
                // Without its record, what a crash leaves of it counts as incomplete.
                let _ = fs::remove_file(folder.join(RECORD));
                fs::remove_dir_all(folder)?;
            }
        }
        Ok(())
    }
}

fn size(folder: &Path) -> Option<u64> {
    serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok().map(|record: Record| record.bytes)
}

/// Returns how many bytes were no hole. The copy shares its blocks where the file system can.
fn copy_sparse(from: &Path, to: &Path) -> io::Result<u64> {
    let (from, mut to) = (File::open(from)?, File::options().write(true).create_new(true).mode(0o600).open(to)?);
    to.set_len(from.metadata()?.len())?;
    let (mut end, mut copied) = (0, 0);
    loop {
        let start = match rustix::fs::seek(&from, rustix::fs::SeekFrom::Data(end)) {
            Err(rustix::io::Errno::NXIO) => return Ok(copied),
            found => found?,
        };
        end = rustix::fs::seek(&from, rustix::fs::SeekFrom::Hole(start))?;
        (&from).seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        copied += io::copy(&mut (&from).take(end - start), &mut to)?;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn results_that_are_in_use_or_were_used_last_stay_and_unfinished_ones_go() {
        let cache = tempfile::tempdir().unwrap();
        let open = |key: &str| Entry::open(cache.path(), key, || ()).unwrap();
        for (hours, key) in (1..).zip(["new", "fits", "old", "busy", "unfinished"]) {
            let folder = cache.path().join("setups").join(key);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(RECORD), if key == "unfinished" { "{" } else { r#"{"bytes":10}"# }).unwrap();
            File::open(folder).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600 * hours)).unwrap();
        }
        let busy = open("busy");
        assert!(busy.is_complete());
        busy.make_room(25).unwrap();
        let mut left: Vec<_> =
            fs::read_dir(cache.path().join("setups")).unwrap().map(|it| it.unwrap().file_name()).collect();
        left.sort();
        assert_eq!(left, ["busy", "fits", "new"]);
    }
}
