//! `skep rm`, which removes the colonies that it is given, and `skep gc`, which removes old ones.

use std::time::Duration;

use serde_json::json;
use skep_core::{Collected, Collection, Removal, Skep, UnsavedWork};
use skep_model::units::TimeSpan;
use skep_model::{Error, Fault, Result, text};

use super::colonies::Format;
use crate::{output, wording};

#[derive(clap::Args)]
pub(super) struct Gc {
    /// Take colonies that ended this long ago [default: the setting retention.time]
    #[arg(long, value_name = "TIME")]
    older_than: Option<TimeSpan>,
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
    /// Remove them even if they hold unpublished changes, ignored files or output
    #[arg(long, short)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn remove(args: Rm) -> Result<u8> {
    let skep = Skep::from_env()?;
    let unsaved = if args.force {
        UnsavedWork::Discard
    } else {
        UnsavedWork::Keep
    };
    let mut removed = Vec::new();
    for name in &args.colonies {
        let id = skep.find(name)?.id;
        if let Removal::Kept(unsaved) = skep.remove(&id, unsaved)? {
            let message = unsaved.message(wording::word_fix);
            return Err(Error::from_message(Fault::Usage, message));
        }
        removed.push(id);
    }
    if args.format.json {
        output::print(json!({ "removed": removed }))
    } else {
        Ok(0)
    }
}

pub(super) fn collect(args: Gc) -> Result<u8> {
    let age = if args.all {
        Some(Duration::ZERO)
    } else {
        args.older_than.map(|age| age.0)
    };
    let collection = Collection {
        age,
        dry_run: args.dry_run,
    };
    let Collected {
        removed,
        kept,
        git_caches: caches,
        unpacked_images,
    } = Skep::from_env()?.collect(&collection, &mut output::tell)?;

    if args.format.json {
        return output::print(text::json(&json!({
            "removed": removed,
            "kept": Vec::from_iter(kept.keys()),
            "unsaved": kept,
            "git_caches": caches,
            "unpacked_images": unpacked_images,
            "dry_run": args.dry_run,
        })));
    }

    let verb = if args.dry_run {
        "would remove"
    } else {
        "removed"
    };
    if !removed.is_empty() {
        output::say(text::listed(verb, &removed));
    } else if caches + unpacked_images == 0 {
        output::say("nothing to remove");
    }
    if caches > 0 {
        output::say(format_args!(
            "{verb} unused copies of repositories from the cache: {caches}"
        ));
    }
    if unpacked_images > 0 {
        output::say(format_args!(
            "{verb} unused images from the cache: {unpacked_images}"
        ));
    }
    for unsaved in kept.values() {
        let message = unsaved.message(wording::word_fix);
        output::say(format_args!("kept: {}", wording::of(message)));
    }
    Ok(0)
}
