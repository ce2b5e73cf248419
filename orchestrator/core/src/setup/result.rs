//! The files of a result of set-up: a scratch disk, the worktree's ignored files, and git's config
//! and hooks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use skep_assets::Assets;
use skep_git::Checkout;
use skep_model::{Context, Result};
use skep_store::StoredSpec;

use crate::reuse::{Entry, Provenance, Record};

const DISK: &str = "scratch.ext4";
pub(super) const FILES: &str = "files";
const GIT_SETTINGS: &str = "git";

/// Stores what the set-up colony of `spec` has left after a clean stop. Returns the changed paths
/// in its worktree that are not kept.
pub(super) fn store(
    entry: &Entry,
    spec: &StoredSpec,
    provenance: Provenance,
) -> Result<Vec<String>> {
    let disk_size = spec.settings.disk.0;

    // After a clean stop, the transactions in the disk's journal are no longer needed.
    let journal = match spec.settings.sandbox {
        skep_model::Sandbox::Vm => {
            Assets::new(&spec.folders.cache).scratch_journal_log(disk_size)?
        }
        _ => Vec::new(),
    };
    let disk = spec.colony().scratch_disk();
    let disk_bytes = copy_sparse(&disk, &entry.folder.join(DISK), &journal)
        .cannot(format_args!("write in {}", entry.folder.display()))?;
    let saved = match &spec.checkout {
        Some(checkout) => checkout.save_ignored(&entry.folder.join(FILES), disk_size)?,
        None => Default::default(),
    };
    let git_bytes =
        Checkout::save_git_settings(&spec.colony().out(), &entry.folder.join(GIT_SETTINGS))?;

    entry.complete(&Record::new(
        disk_bytes + saved.bytes + git_bytes,
        provenance,
    ))?;
    Ok(saved.left_out)
}

/// Gives the colony of `spec` a copy of the result.
pub(super) fn copy(entry: &Entry, spec: &StoredSpec) -> Result<()> {
    entry.mark_used();
    let copied = copy_sparse(&entry.folder.join(DISK), &spec.colony().scratch_disk(), &[]);
    copied.cannot(format_args!(
        "copy the result of set-up from {}, which may be removed",
        entry.folder.display()
    ))?;
    if let Some(checkout) = &spec.checkout {
        checkout.restore_ignored(&entry.folder.join(FILES))?;
        checkout.restore_git_settings(&entry.folder.join(GIT_SETTINGS))?;
    }
    Ok(())
}

/// Copies a file without its holes and without the ranges `left_out`, and returns how many bytes
/// that was. The copy shares its blocks where the file system can.
fn copy_sparse(from: &Path, to: &Path, left_out: &[Range<u64>]) -> io::Result<u64> {
    let from = File::open(from)?;
    let to = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(to)?;
    let copied = skep_git::copy_sparse(&from, &to, left_out)?;

    // The guest's mount would wait for this anyway, and a slow disk would then look like a template
    // that hangs.
    to.sync_data()?;
    Ok(copied)
}
