//! The commands that take a colony's work somewhere: `diff`, `apply` and `publish`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use super::colonies::{Chosen, Which};
use crate::colony::Status;
use crate::error::Result;
use crate::{publish, text};

#[derive(clap::Args)]
pub(super) struct Diff {
    #[command(flatten)]
    which: Which,
    /// Count the changed lines of each file
    #[arg(long, conflicts_with = "name_status")]
    stat: bool,
    /// List the changed files
    #[arg(long)]
    name_status: bool,
}

#[derive(clap::Args)]
pub(super) struct Apply {
    #[command(flatten)]
    which: Which,
    /// The checkout to change [default: the one that the colony came from]
    #[arg(long, value_name = "PATH")]
    to: Option<PathBuf>,
    /// Apply it even though the colony did not stop cleanly
    #[arg(long)]
    unclean: bool,
}

#[derive(clap::Args)]
pub(super) struct Publish {
    /// A colony's id, or the start of it
    colony: String,
    /// Publish it even though the colony did not stop cleanly
    #[arg(long)]
    unclean: bool,
}

pub(super) fn diff(args: Diff) -> Result<u8> {
    let chosen = args.which.find()?;
    if chosen.record.status == Status::Flagged {
        text::say("this colony defeated a control; treat its work as hostile");
    }
    let candidate = publish::candidate(&chosen.spec()?, &mut text::say)?;
    if candidate.is_empty() {
        text::say(format_args!("colony {} changed no file", chosen.record.id));
        return Ok(0);
    }
    if args.stat {
        return text::print(candidate.stat()?.trim_end());
    }
    if args.name_status {
        return text::print(candidate.changes().iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    }
    let mut patch = Vec::new();
    candidate.write_patch(&mut patch)?;
    // A person must see what a line holds, not what it draws; a pipe gets the bytes that `git apply` takes.
    if io::stdout().is_terminal() {
        return text::print(String::from_utf8_lossy(&patch).trim_end_matches('\n'));
    }
    text::written(io::stdout().write_all(&patch))
}

pub(super) fn apply(args: Apply) -> Result<u8> {
    let chosen = args.which.find()?;
    publish::may(&chosen.record, args.unclean)?;
    let candidate = publish::candidate(&chosen.spec()?, &mut text::say)?;
    if candidate.is_empty() {
        text::say(format_args!("colony {} changed no file", chosen.record.id));
        return Ok(0);
    }
    let applied = candidate.apply(args.to.as_deref())?;
    let folder = applied.folder.display();
    match applied.files {
        0 => text::say(format_args!("{folder} has these changes already")),
        _ => text::say(text::listed(&format!("applied to {folder}"), candidate.changes())),
    }
    Ok(0)
}

pub(super) fn publish(args: Publish) -> Result<u8> {
    let chosen = Chosen::named(&args.colony)?;
    publish::publish(&chosen.spec()?, &chosen.store, args.unclean, &mut text::say).map(|()| 0)
}
