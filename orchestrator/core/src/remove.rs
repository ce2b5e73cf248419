//! Removes colonies on request: one by its id, or all that are old.

use std::collections::BTreeMap;
use std::time::Duration;

use skep_config::Config;
use skep_model::{Fault, Folders, Progress, Result};
use skep_store::activity::Action;
use skep_store::{Colony, Record, Store};

use crate::Skep;
use crate::retention::{self, Removal, Unsaved};

/// A folder cannot be removed if a file appears in it meanwhile. Each try leaves less to remove,
/// and so less time for that.
const ABANDON_TRIES: usize = 100;

/// What to do about a colony that holds work which exists nowhere else.
#[derive(Clone, Copy, PartialEq)]
pub enum UnsavedWork {
    /// Keep the colony.
    Keep,
    /// Remove it all the same.
    Discard,
}

/// Which old colonies to remove.
#[derive(Default)]
pub struct Collection {
    /// How long ago they must have ended, in place of `retention.time`.
    pub age: Option<Duration>,
    /// Only find out what would be removed.
    pub dry_run: bool,
}

/// What a collection removed, or would.
#[derive(Default)]
pub struct Collected {
    /// The ids of the colonies.
    pub removed: Vec<String>,
    /// The old colonies that hold unsaved work, by id.
    pub kept: BTreeMap<String, Unsaved>,
    /// How many unused copies of repositories went from the cache.
    pub git_caches: usize,
    /// How many unused images of the sandbox `native` went.
    pub unpacked_images: usize,
}

impl Skep {
    /// Removes a colony that has ended, with all its files.
    pub fn remove(&self, id: &str, unsaved: UnsavedWork) -> Result<Removal> {
        let store = self.store()?;
        let record = store.find(id)?;
        let removal = match unsaved {
            UnsavedWork::Keep => retention::remove(&record, &self.folders, &store)?,
            UnsavedWork::Discard => {
                retention::discard(&record, &self.folders, &store)?;
                Removal::Removed
            }
        };
        if matches!(removal, Removal::Removed) {
            self.record_for(&record, Action::Remove, "");
        }
        Ok(removal)
    }

    /// Removes a new colony that no keeper has taken, with its row if it has one. Another thread
    /// may still be filling its folder, and fails once that is gone.
    pub fn abandon(&self, colony: &Colony) -> Result<()> {
        for _ in 1..ABANDON_TRIES {
            if colony.remove().is_ok() {
                break;
            }
        }
        colony.remove()?;
        self.store()?.remove(&colony.id)
    }

    /// Removes the old colonies that hold no unsaved work, and what they leave unused in the cache.
    pub fn collect(
        &self,
        collection: &Collection,
        progress: &mut dyn Progress,
    ) -> Result<Collected> {
        let store = self.store()?;
        let dry_run = collection.dry_run;
        let age = match collection.age {
            Some(age) => age,
            None => Config::general(&self.folders)?.retention.time.0,
        };

        let mut collected = Collected::default();
        for record in retention::older_than(age, &store)? {
            let removal = if dry_run {
                Ok(self.rehearse_removal(&record, &store))
            } else {
                retention::remove(&record, &self.folders, &store)
            };
            match removal {
                Ok(Removal::Removed) => collected.removed.push(record.id),
                Ok(Removal::Kept(unsaved)) => {
                    collected.kept.insert(record.id, unsaved);
                }
                // Another command is using this colony, which is no reason to stop.
                Err(error) if error.fault() == Fault::Usage => progress(error.into()),
                Err(error) => return Err(error),
            }
        }

        for orphan in retention::orphans(&self.folders, &store)? {
            if !dry_run {
                orphan.remove()?;
            }
            collected.removed.push(orphan.id);
        }
        if !dry_run && !collected.removed.is_empty() {
            self.record(
                Action::Remove,
                format_args!("old colonies: {}", collected.removed.join(" ")),
            );
        }
        collected.git_caches = prune_git_cache(&self.folders, &store, age, dry_run)?;
        collected.unpacked_images = skep_node::native::prune_images(&self.folders, age, dry_run)?;
        Ok(collected)
    }

    fn rehearse_removal(&self, record: &Record, store: &Store) -> Removal {
        match retention::unsaved_in(record, &self.colony(&record.id), store) {
            Some(unsaved) => Removal::Kept(unsaved),
            None => Removal::Removed,
        }
    }
}

/// Removes the cached copies of repositories that no run has used for `age`, and counts them.
fn prune_git_cache(
    folders: &Folders,
    store: &Store,
    age: Duration,
    dry_run: bool,
) -> Result<usize> {
    let records = store.list()?;
    let sources: Vec<_> = records
        .iter()
        .filter_map(|record| record.repository.as_deref())
        .collect();
    let mut count = 0;
    for entry in skep_git::Unused::find(&folders.cache, age, &sources)? {
        if !dry_run {
            entry.remove()?;
        }
        count += 1;
    }
    Ok(count)
}
