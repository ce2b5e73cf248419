//! `skep gc` and `skep rm`.

use std::time::Duration;

use serde_json::json;

use super::colonies::{Chosen, Format};
use crate::colony::{Colony, Store};
use crate::config::Config;
use crate::error::Result;
use crate::folders::Folders;
use crate::units::Span;
use crate::{retention, text};

#[derive(clap::Args)]
pub(super) struct Gc {
    /// Take colonies that ended this long ago [default: the setting retention.time]
    #[arg(long, value_name = "TIME")]
    older_than: Option<Span>,
    /// Take colonies of any age
    #[arg(long, conflicts_with = "older_than")]
    all: bool,
    /// Only say what would be removed
    #[arg(long, short = 'n')]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Rm {
    /// Their ids, or the starts of them
    #[arg(required = true)]
    colonies: Vec<String>,
    /// Remove them even if they hold changes that were not published
    #[arg(long, short)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn remove(args: Rm) -> Result<u8> {
    let (folders, mut removed) = (Folders::from_env()?, Vec::new());
    for name in &args.colonies {
        let Chosen { record, store, .. } = Chosen::named(name)?;
        retention::remove(&record, &folders, &store, args.force)?;
        removed.push(record.id);
    }
    if args.format.json { text::print(json!({ "removed": removed })) } else { Ok(0) }
}

pub(super) fn collect(args: Gc) -> Result<u8> {
    let folders = Folders::from_env()?;
    let store = Store::open(&folders)?;
    let age = match args.older_than {
        _ if args.all => Duration::ZERO,
        Some(age) => age.0,
        None => Config::general(&folders)?.one::<Span>("retention.time")?.0,
    };
    let (kept, old): (Vec<_>, Vec<_>) = (retention::older_than(age, &store)?.into_iter())
        .partition(|record| retention::holds_unpublished_work(record, &Colony::at(&folders, &record.id)));
    let orphans = retention::orphans(&folders, &store)?;
    if !args.dry_run {
        old.iter().try_for_each(|record| retention::remove(record, &folders, &store, true))?;
        orphans.iter().try_for_each(Colony::remove)?;
    }
    let caches = prune_git_cache(&folders, &store, age, args.dry_run)?;
    let removed: Vec<_> =
        old.into_iter().map(|record| record.id).chain(orphans.into_iter().map(|one| one.id)).collect();
    let kept: Vec<_> = kept.into_iter().map(|record| record.id).collect();
    if args.format.json {
        return text::print(json!({ "removed": removed, "kept": kept, "git_caches": caches, "dry_run": args.dry_run }));
    }
    let verb = if args.dry_run { "would remove" } else { "removed" };
    if !removed.is_empty() {
        text::say(text::listed(verb, &removed));
    } else if caches == 0 {
        text::say("nothing to remove");
    }
    if caches > 0 {
        text::say(format_args!("{verb} unused copies of repositories from the cache: {caches}"));
    }
    if !kept.is_empty() {
        text::say(text::listed("kept for their unpublished work (`skep rm --force` drops it)", &kept));
    }
    Ok(0)
}

/// Removes the cached copies of repositories that no run has used for `age`, and counts them.
fn prune_git_cache(folders: &Folders, store: &Store, age: Duration, dry_run: bool) -> Result<usize> {
    let records = store.list()?;
    let sources: Vec<_> = records.iter().filter_map(|record| record.repository.as_deref()).collect();
    let mut count = 0;
    for entry in skep_git::Unused::find(&folders.cache, age, &sources)? {
        if !dry_run {
            entry.remove()?;
        }
        count += 1;
    }
    Ok(count)
}
