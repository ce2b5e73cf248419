//! The commands that take a colony's work somewhere: `diff`, `apply` and `publish`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use skep_core::{ApplyRequest, PublishRequest};
use skep_model::publishing::PullOptions;
use skep_model::{Context, Result, text};

use super::colonies::{Chosen, Format, Which};
use crate::foreground::{Foreground, Style};
use crate::output;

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
    /// Show only these files and folders, from the repository's top
    #[arg(last = true, value_name = "PATH", conflicts_with_all = ["stat", "name_status", "json"])]
    paths: Vec<String>,
}

#[derive(clap::Args)]
pub(super) struct Apply {
    #[command(flatten)]
    which: Which,
    /// The checkout to change [default: the one that the colony came from]
    #[arg(long, value_name = "PATH")]
    to: Option<PathBuf>,
    /// Apply nothing unless the work is still the one that `skep diff` named so
    #[arg(long, value_name = "ID", value_parser = skep_publish::shown::parse_tree)]
    tree: Option<String>,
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
    /// Leave out the changes to this file or folder, from now on
    #[arg(long, value_name = "PATH")]
    without: Vec<String>,
    /// Leave nothing out any more
    #[arg(long, conflicts_with = "without")]
    whole: bool,
    #[command(flatten)]
    pull: PullFlags,
    #[command(flatten)]
    format: Format,
}

// The flags for a colony's branch and pull request.
#[derive(clap::Args)]
pub(super) struct PullFlags {
    /// Push the work as skep/NAME [default: skep/<colony>]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Ask this account, or ORG/TEAM, to review the pull request
    #[arg(long, value_name = "LOGIN")]
    reviewer: Vec<String>,
    /// Give the pull request this label
    #[arg(long, value_name = "NAME")]
    label: Vec<String>,
    /// Assign the pull request to this account
    #[arg(long, value_name = "LOGIN")]
    assignee: Vec<String>,
}

impl From<PullFlags> for PullOptions {
    fn from(flags: PullFlags) -> Self {
        Self {
            branch: flags.branch,
            reviewers: flags.reviewer,
            labels: flags.label,
            assignees: flags.assignee,
        }
    }
}

pub(super) fn diff(args: Diff) -> Result<u8> {
    let chosen = args.which.find()?;
    let wants_whole_patch =
        !args.format.json && !args.stat && !args.name_status && args.paths.is_empty();
    if chosen.record.imported && wants_whole_patch {
        return super::export::print_imported_patch(&chosen.colony);
    }
    let candidate = chosen.skep.diff(chosen.id(), &mut output::tell)?;
    let tree = candidate.tree().to_owned();

    let mut patch = Vec::new();
    if args.format.json {
        candidate.write_patch(&mut patch)?;
        return output::print(text::json(&json!({
            "tree": tree,
            "changes": strings(candidate.changes()),
            "dropped": strings(candidate.dropped()),
            "patch": String::from_utf8_lossy(&patch),
        })));
    }
    if candidate.is_empty() {
        output::say(format_args!("colony {} changed no file", chosen.record.id));
        return Ok(0);
    }
    if args.stat {
        return output::print(candidate.stat()?.trim_end());
    }
    if args.name_status {
        return output::print(strings(candidate.changes()).join("\n"));
    }

    if args.paths.is_empty() {
        candidate.write_patch(&mut patch)?;
    } else {
        patch = candidate.patch_of(&args.paths)?;
    }
    // Remove the candidate's temporary files now, as a pager may block the output for a long time.
    drop(candidate);

    // On a terminal, control characters are escaped, so that a person sees what each line really
    // holds. A pipe gets the exact bytes, which `git apply` needs.
    if io::stdout().is_terminal() {
        let code = output::print(String::from_utf8_lossy(&patch).trim_end_matches('\n'))?;
        output::say(format_args!(
            "to apply this and no later change: `skep apply {} --tree {tree}`",
            chosen.record.id
        ));
        return Ok(code);
    }
    output::written(io::stdout().write_all(&patch))
}

pub(super) fn apply(args: Apply) -> Result<u8> {
    let chosen = args.which.find()?;
    let request = ApplyRequest {
        to: args.to,
        tree: args.tree,
        unclean: args.unclean,
    };

    // At first, a signal leaves the checkout untouched. Once files are being written it is held
    // back until the last is in place, and only then ends the process.
    let mut held = Signals::new([0; 0]).cannot("handle signals")?;
    let hold_signals = || {
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            held.add_signal(signal).cannot("handle signals")?;
        }
        Ok(())
    };
    let applied = chosen
        .skep
        .apply_with(chosen.id(), &request, &mut output::tell, hold_signals)?;

    if args.format.json {
        let folder = applied.folder.to_string_lossy();
        output::print(text::json(
            &json!({ "folder": folder, "files": applied.files }),
        ))?;
    } else {
        output::say(applied);
    }
    if let Some(signal) = held.pending().next() {
        signal_hook::low_level::emulate_default_handler(signal).cannot("end by the signal")?;
    }
    Ok(0)
}

/// Parses the value of `--message`.
pub(super) fn message(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("a message needs a title")
    } else {
        Ok(text.to_owned())
    }
}

pub(super) fn publish(args: Publish) -> Result<u8> {
    let chosen = Chosen::named(&args.colony)?;
    let request = PublishRequest {
        message: args.message,
        unclean: args.unclean,
        without: (args.whole || !args.without.is_empty()).then_some(args.without),
        options: args.pull.into(),
    };
    Foreground::new(&chosen.skep, Style::default())?
        .wait_for_job(|| chosen.skep.publish(chosen.id(), request))?;
    chosen.report_if_json(args.format)
}

fn strings(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}
