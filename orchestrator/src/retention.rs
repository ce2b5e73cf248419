//! Removes colonies. Nothing here removes unpublished work unless it is told to.

use std::fs;
use std::time::Duration;

use crate::colony::{Colony, Record, Spec, Stage, Store, now};
use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::publish;

pub(crate) fn remove(record: &Record, folders: &Folders, store: &Store, force: bool) -> Result<()> {
    let (id, colony) = (&record.id, Colony::at(folders, &record.id));
    record.check_not_in_lab()?;
    if record.is_at_work() {
        return Err(Error::usage(format_args!("colony {id} is still at work; `skep stop {id}` first")));
    }
    if !force && holds_unpublished_work(record, &colony) {
        return Err(Error::usage(format_args!(
            "colony {id} has changes that were not published; see `skep diff {id}`, and use --force to drop them"
        )));
    }
    store.errands_of(id)?.iter().try_for_each(|errand| remove(errand, folders, store, true))?;
    store.claim_for_removal(record)?;
    colony.remove()?;
    store.remove(id)
}

/// The colonies that ended at least `age` ago.
pub(crate) fn older_than(age: Duration, store: &Store) -> Result<Vec<Record>> {
    let mut records = store.ended_before(now().saturating_sub(age.as_secs() as i64))?;
    // An open pull request may still need its colony.
    let is_open =
        |record: &Record| matches!(record.stage, Some(Stage::Open | Stage::OpenForApproval | Stage::Escalated));
    records.retain(|record| !record.is_at_work() && !is_open(record));
    Ok(records)
}

/// What each keeper does last: it removes a few old colonies whose work is in the remote.
pub(crate) fn apply(spec: &Spec, store: &Store) -> Result<()> {
    const AT_ONCE: usize = 2;
    let old = older_than(spec.settings.retention.0, store)?;
    let mut published =
        old.iter().filter(|record| matches!(record.stage, Some(Stage::Pushed | Stage::Merged))).take(AT_ONCE);
    published.try_for_each(|record| remove(record, &spec.folders, store, false))
}

/// A worktree that cannot be read may hold anything.
pub(crate) fn holds_unpublished_work(record: &Record, colony: &Colony) -> bool {
    let has_changes = || Ok::<_, Error>(!publish::candidate(&Spec::load(&colony.spec_file())?, &mut drop)?.is_empty());
    match record.repository {
        _ if record.parent.is_some() => false,
        Some(_) => {
            (record.publication.is_none() || record.stage.is_some_and(Stage::is_before_push))
                && colony.folder.exists()
                && has_changes().unwrap_or(true)
        }
        None => fs::read_dir(colony.plain_workspace()).is_ok_and(|mut entries| entries.next().is_some()),
    }
}

/// Folders of colonies in which no VM ever ran and that have no row: a start was killed. One may be under way for an hour.
pub(crate) fn orphans(folders: &Folders, store: &Store) -> Result<Vec<Colony>> {
    let (records, hour) = (store.list()?, Duration::from_secs(3600));
    let entries = fs::read_dir(folders.state.join("colonies")).into_iter().flatten().flatten();
    let settled = entries.filter(|entry| {
        entry
            .metadata()
            .and_then(|folder| folder.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > hour))
    });
    let colonies = settled.map(|entry| Colony::at(folders, &entry.file_name().to_string_lossy()));
    Ok(colonies
        .filter(|colony| !colony.output_log().exists() && records.iter().all(|row| row.id != colony.id))
        .collect())
}
