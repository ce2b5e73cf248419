//! The commands that take a colony's work somewhere: `diff`, `apply`, `publish` and `export`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use serde_json::json;

use super::colonies::{Chosen, Format, Which};
use crate::colony::Status;
use crate::error::{Error, Result};
use crate::{export, publish, text};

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
    #[command(flatten)]
    format: Format,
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
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Publish {
    /// A colony's id, or the start of it
    colony: String,
    /// The text of the commit and the pull request, from now on [default: as before]
    #[arg(long, short, value_name = "TEXT", value_parser = message)]
    message: Option<String>,
    /// Publish it even though the colony did not stop cleanly
    #[arg(long)]
    unclean: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Export {
    #[command(flatten)]
    which: Which,
    /// The file to write; - is stdout [default: skep-<colony>.tar]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn diff(args: Diff) -> Result<u8> {
    let chosen = args.which.find()?;
    if chosen.record.status == Status::Flagged {
        text::say("this colony defeated a control; treat its work as hostile");
    }
    let candidate = publish::candidate(&chosen.spec()?, &mut text::say)?;
    let mut patch = Vec::new();
    if args.format.json {
        candidate.write_patch(&mut patch)?;
        let (changes, patch) = (strings(candidate.changes()), String::from_utf8_lossy(&patch));
        return text::print(text::json(
            &json!({ "changes": changes, "dropped": strings(candidate.dropped()), "patch": patch }),
        ));
    }
    if candidate.is_empty() {
        text::say(format_args!("colony {} changed no file", chosen.record.id));
        return Ok(0);
    }
    if args.stat {
        return text::print(candidate.stat()?.trim_end());
    }
    if args.name_status {
        return text::print(strings(candidate.changes()).join("\n"));
    }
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
    if candidate.is_empty() && !args.format.json {
        text::say(format_args!("colony {} changed no file", chosen.record.id));
        return Ok(0);
    }
    let applied = candidate.apply(args.to.as_deref())?;
    let folder = applied.folder.display();
    if args.format.json {
        return text::print(text::json(&json!({ "folder": folder.to_string(), "files": applied.files })));
    }
    match applied.files {
        0 => text::say(format_args!("{folder} has these changes already")),
        _ => text::say(text::listed(&format!("applied to {folder}"), candidate.changes())),
    }
    Ok(0)
}

pub(super) fn message(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("a message needs a title") } else { Ok(text.to_owned()) }
}

pub(super) fn publish(args: Publish) -> Result<u8> {
    let chosen = Chosen::named(&args.colony)?;
    if let Some(text) = &args.message {
        // Under the store's lock, nothing resumes or updates the colony meanwhile.
        chosen.store.atomically(|| {
            publish::may(&chosen.store.find(&chosen.record.id)?, args.unclean)?;
            let mut spec = chosen.spec()?;
            spec.set_message(text);
            spec.save()
        })?;
    }
    let spec = chosen.spec()?;
    publish::publish(
        &spec,
        &chosen.store,
        publish::Options { unclean: args.unclean, ..Default::default() },
        &mut text::say,
    )?;
    if args.format.json { chosen.report(args.format, "") } else { Ok(0) }
}

pub(super) fn export(args: Export) -> Result<u8> {
    let chosen = args.which.find()?;
    let (spec, path) = (chosen.spec()?, args.output.unwrap_or_else(|| format!("skep-{}.tar", chosen.record.id).into()));
    let to: Box<dyn Write> = match path == std::path::Path::new("-") {
        true if io::stdout().is_terminal() || args.format.json => {
            return Err(Error::usage("name a file with --output"));
        }
        true => Box::new(io::stdout()),
        false => Box::new(
            File::create(&path)
                .map_err(|cause| Error::usage(format_args!("cannot create {}: {cause}", path.display())))?,
        ),
    };
    let left_out = export::write(&spec, &chosen.record, to)?;
    if args.format.json {
        return text::print(text::json(&json!({ "file": path.to_string_lossy(), "left_out": left_out })));
    }
    if !left_out.is_empty() {
        text::say(text::listed("left out, as they are no text or are named like secrets", &left_out));
    }
    text::say(format_args!("wrote {}", path.display()));
    Ok(0)
}

fn strings(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}
