//! Removes colonies. Nothing here removes unsaved work unless it is told to.

mod unsaved;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use skep_model::{Error, Fix, Folders, Message, Progress, Result, Stage};
use skep_store::{Colony, Jobs, Lock, Record, Store, StoredSpec, now};

pub use self::unsaved::Unsaved;
use crate::recall;

/// The most colonies that a keeper removes as it ends. It is small, as `skep run` waits for that.
const REMOVED_AT_ONCE: usize = 2;
/// The most colonies that a keeper searches for unsaved work, for the same reason.
const EXAMINED_AT_ONCE: usize = 8;
/// How long keepers skip a colony that one of them has kept, unless `retention.time` is shorter.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// How long a start may be under way, with a folder and no row yet.
const START_TIME: Duration = Duration::from_secs(3600);

/// What became of a colony that was to be removed.
pub enum Removal {
    /// Its folder and its row are gone.
    Removed,
    /// It was kept, because it holds this unsaved work.
    Kept(Unsaved),
}

/// Removes a colony, unless it holds unsaved work.
pub(crate) fn remove(record: &Record, folders: &Folders, store: &Store) -> Result<Removal> {
    let colony = Colony::at(folders, &record.id);
    let _locks = lock_for_removal(record, &colony)?;
    if let Some(unsaved) = unsaved_in(record, &colony, store) {
        return Ok(Removal::Kept(unsaved));
    }
    delete(record, folders, store)?;
    Ok(Removal::Removed)
}

/// Removes a colony, whatever it holds.
pub(crate) fn discard(record: &Record, folders: &Folders, store: &Store) -> Result<()> {
    let _locks = lock_for_removal(record, &Colony::at(folders, &record.id))?;
    delete(record, folders, store)
}

/// What would be lost with the colony, if anything. A child colony never has any such work, as it
/// holds only a copy of its parent's.
pub(crate) fn unsaved_in(record: &Record, colony: &Colony, store: &Store) -> Option<Unsaved> {
    if record.parent.is_some() || !colony.folder.exists() {
        return None;
    }
    Unsaved::find(colony, store)
}

/// Takes both of the colony's locks, so that nothing is published or copied while they are held.
/// Fails if another process is at work on the colony.
fn lock_for_removal(record: &Record, colony: &Colony) -> Result<Vec<File>> {
    let id = &record.id;
    record.check_not_in_lab()?;
    if record.is_at_work() {
        return Err(Error::usage(format_args!("colony {id} is still at work"))
            .with_fix(Fix::Stop(id.clone())));
    }
    let mut held = Vec::new();
    for lock in [Lock::Publishing, Lock::Copying] {
        match colony.try_lock(lock) {
            Ok(Some(file)) => held.push(file),
            Ok(None) => {
                return Err(Error::Busy {
                    id: id.clone(),
                    with: lock.to_string(),
                });
            }
            // The folder is gone, or the disk is full. Removing is the cure for both.
            Err(_) => {}
        }
    }
    Ok(held)
}

/// Removes the colony's child colonies, then its folder, and then its row.
fn delete(record: &Record, folders: &Folders, store: &Store) -> Result<()> {
    for child in store.children_of(&record.id)? {
        discard(&child, folders, store)?;
    }
    store.claim_for_removal(record)?;
    let removed = Colony::at(folders, &record.id)
        .remove()
        .and_then(|()| store.remove(&record.id));
    if let Err(error) = removed {
        // This process may live on, and the colony must not count as at work meanwhile.
        let _ = store.pass_lease(&record.id, None);
        return Err(error);
    }
    recall::forget(folders, &record.id);
    // Jobs that stay behind do no harm, and must not keep a full disk from being cleared.
    if let Some(jobs) = Jobs::open_existing(folders) {
        let _ = jobs.remove_of_colony(&record.id);
    }
    Ok(())
}

/// The colonies that ended at least `age` ago. Those with an open pull request are left out, as it
/// may still need them.
pub(crate) fn older_than(age: Duration, store: &Store) -> Result<Vec<Record>> {
    let cutoff = now().saturating_sub(age.as_secs() as i64);
    let mut records = store.ended_before(cutoff)?;
    // What was imported is old from the start, and was brought here to be kept.
    records.retain(|record| {
        !record.is_at_work() && !has_open_pull_request(record) && !record.imported
    });
    Ok(records)
}

fn has_open_pull_request(record: &Record) -> bool {
    matches!(
        record.stage,
        Some(Stage::Open | Stage::OpenForApproval | Stage::Escalated)
    )
}

/// The automatic cleaning that each keeper does last. It removes a few old colonies whose work was
/// pushed or merged, and tells `progress` of those that it keeps because they hold more than that.
pub(crate) fn apply(spec: &StoredSpec, store: &Store, progress: &mut dyn Progress) -> Result<()> {
    let due = due_for_removal(spec.settings.retention.0, &spec.folders, store)?;

    let mut removed = 0;
    for record in due.iter().take(EXAMINED_AT_ONCE) {
        let reason = match remove(record, &spec.folders, store) {
            Ok(Removal::Removed) => None,
            Ok(Removal::Kept(unsaved)) => Some(unsaved.message(Fix::to_string)),
            // One colony that cannot be removed must not hold up those behind it.
            Err(error) => Some(Message::from(error)),
        };
        match reason {
            None => removed += 1,
            Some(reason) => {
                let _ = fs::write(kept_marker(record, &spec.folders), now().to_string());
                progress(Message {
                    text: format!("past `retention.time`, but kept: {}", reason.text),
                    ..reason
                });
            }
        }
        if removed == REMOVED_AT_ONCE {
            break;
        }
    }
    Ok(())
}

/// The colonies that the automatic cleaning should examine. Those that it has never kept come
/// first, and then those that it kept longest ago.
fn due_for_removal(age: Duration, folders: &Folders, store: &Store) -> Result<Vec<Record>> {
    let mut due = older_than(age, store)?;
    due.retain(|record| matches!(record.stage, Some(Stage::Pushed | Stage::Merged)));

    let skip_for = age.min(KEPT_FOR);
    due.retain(|record| {
        let since_kept = time_since_change(&kept_marker(record, folders));
        since_kept.is_none_or(|time| time >= skip_for)
    });
    due.sort_by_cached_key(|record| modified(&kept_marker(record, folders)));
    Ok(due)
}

/// A file whose time says when the cleaning last kept the colony. Without it, the same few colonies
/// would be examined each time, and the others never.
fn kept_marker(record: &Record, folders: &Folders) -> PathBuf {
    Colony::at(folders, &record.id).folder.join("kept")
}

/// The folders that were left by starts that were killed. They have no row, no VM ever ran in them,
/// and they hold no work.
pub(crate) fn orphans(folders: &Folders, store: &Store) -> Result<Vec<Colony>> {
    let records = store.list()?;
    let mut orphans = Vec::new();
    for colony in Colony::all(folders) {
        let has_row = records.iter().any(|record| record.id == colony.id);
        let may_be_starting =
            time_since_change(&colony.folder).is_none_or(|time| time <= START_TIME);
        if !has_row && !may_be_starting && !may_hold_work(&colony, store) {
            orphans.push(colony);
        }
    }
    Ok(orphans)
}

/// Whether a folder without a row may hold work. It can belong to a colony whose store was lost.
fn may_hold_work(colony: &Colony, store: &Store) -> bool {
    let logs = [
        colony.output_log(),
        colony.event_log(),
        colony.console_log(),
    ];
    let has_run = logs.iter().any(|log| log.exists());
    if has_run {
        return true;
    }
    if colony.spec_file().exists() {
        return Unsaved::find(colony, store).is_some();
    }
    has_entries(&colony.out()) || has_entries(&colony.plain_workspace())
}

fn has_entries(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

fn time_since_change(path: &Path) -> Option<Duration> {
    modified(path)?.elapsed().ok()
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}
