//! Room on the host's disk that is set aside, so that a colony which fills the disk can still be given a true status.

use std::fs::{self, File};
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::colony::{Ending, Spec, Status};

/// Far more than the store's journal takes for one row. A disk with less than this free counts as full.
const BYTES: u64 = 256 << 10;

pub(super) struct Reserve(PathBuf);

impl Reserve {
    pub(super) fn make(spec: &Spec) -> Self {
        let path = spec.colony().folder.join("reserve");
        // Without it the colony runs all the same.
        let _ = File::create(&path).map(|file| fallocate(file, FallocateFlags::empty(), 0, BYTES));
        Self(path)
    }

    /// Gives the room back, and names a full disk as the cause of a failure.
    pub(super) fn release(self, ending: &mut Ending) {
        let folder = self.0.parent().unwrap_or(&self.0);
        let full = statvfs(folder).is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < BYTES);
        if full && matches!(ending.status, Status::Failed | Status::Error | Status::DiskLimit) {
            let reason =
                format!("the disk that holds {} is full; free some space, as `skep gc` does", folder.display());
            (ending.status, ending.reason) = (Status::DiskFull, Some(reason));
        }
        let _ = fs::remove_file(&self.0);
    }
}
