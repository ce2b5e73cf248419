//! The commands that look at colonies and end them: `list`, `status`, `logs`, `stop` and `rm`.

use std::fs::File;
use std::io;
use std::time::SystemTime;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, pidfd_send_signal};

use crate::colony::{Colony, Journal, Keeper, Record, Spec, Store};
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::run::Screen;
use crate::{publish, text};

/// How much of a task `skep list` shows.
const TASK_WIDTH: usize = 60;

#[derive(clap::Args)]
pub(super) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(clap::Args)]
pub(super) struct Which {
    /// A colony's id, or the start of it [default: the newest colony of this repository]
    colony: Option<String>,
}

/// A colony that the user has named.
pub(super) struct Chosen {
    pub(super) store: Store,
    pub(super) record: Record,
    pub(super) colony: Colony,
}

impl Chosen {
    pub(super) fn named(name: &str) -> Result<Self> {
        Which { colony: Some(name.to_owned()) }.find()
    }

    pub(super) fn spec(&self) -> Result<Spec> {
        Spec::load(&self.colony.spec_file())
    }
}

impl Which {
    pub(super) fn find(self) -> Result<Chosen> {
        let folders = Folders::from_env()?;
        let store = Store::open(&folders)?;
        let record = match self.colony {
            Some(name) => store.find(&name)?,
            None => store.newest_in(&std::env::current_dir().cannot("find the current folder")?)?.ok_or_else(|| {
                Error::usage("no colony has run on this folder's repository; name one from `skep list`")
            })?,
        };
        Ok(Chosen { colony: Colony::at(&folders, &record.id), store, record })
    }
}

pub(super) fn list(format: Format) -> Result<u8> {
    let records = Store::open(&Folders::from_env()?)?.list()?;
    if format.json {
        return text::print(text::json(&records));
    }
    if records.is_empty() {
        text::say("no colonies yet; `skep run -- CMD` starts one");
        return Ok(0);
    }
    let rows = records.into_iter().map(|record| {
        let repository = record.repository.as_deref().and_then(|name| name.rsplit('/').next()).unwrap_or("-");
        let status = format!("{}{}", record.status, if record.publication.is_some() { ", published" } else { "" });
        [
            record.id.clone(),
            status,
            age(record.created),
            repository.to_owned(),
            text::shortened(&record.task, TASK_WIDTH),
        ]
    });
    text::print(text::table(["COLONY", "STATUS", "STARTED", "REPOSITORY", "TASK"], rows))
}

pub(super) fn status(which: Which, format: Format) -> Result<u8> {
    let Chosen { record, colony, .. } = which.find()?;
    if format.json {
        return text::print(text::json(&record));
    }
    let unclean = !record.synced && !record.status.is_live();
    let fields = [
        ("colony", Some(record.id)),
        ("status", Some(format!("{}{}", record.status, if unclean { " (not stopped cleanly)" } else { "" }))),
        ("exit code", record.exit_code.map(|code| code.to_string())),
        ("reason", record.reason),
        ("started", Some(age(record.created))),
        ("task", Some(record.task)),
        ("repository", record.repository),
        (
            "published",
            record.publication.map(|done| format!("{} ({:.12}) to {}", done.branch, done.commit, done.remote)),
        ),
        ("folder", Some(colony.folder.display().to_string())),
    ];
    let lines = fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name:<11} {}", value?.replace('\n', "\n            "))));
    text::print(lines.collect::<Vec<_>>().join("\n"))
}

pub(super) fn logs(which: Which, events: bool, format: Format) -> Result<u8> {
    let colony = which.find()?.colony;
    if events {
        for line in Journal::read(&colony)? {
            text::print(if format.json { text::json(&line) } else { line.event.to_string() })?;
        }
        return Ok(0);
    }
    let mut log = File::open(colony.output_log()).cannot("open the colony's output log")?;
    text::written(io::copy(&mut log, &mut Screen::new(io::stdout())).map(drop))
}

/// Returns once the keeper has stopped the colony and is gone itself.
pub(super) fn stop(name: &str) -> Result<u8> {
    let Chosen { store, record, .. } = Chosen::named(name)?;
    check_not_in_lab(&record)?;
    if let Some(keeper) = record.keeper.as_ref().and_then(|keeper| keeper.process.open()) {
        // This fails only if the keeper has just ended by itself.
        let _ = pidfd_send_signal(&keeper, Signal::TERM);
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&keeper, PollFlags::IN)], None))
            .cannot("wait for the keeper")?;
    }
    text::say(format_args!("colony {} {}", record.id, store.find(name)?.status));
    Ok(0)
}

pub(super) fn remove(names: &[String], force: bool) -> Result<u8> {
    for name in names {
        let chosen = Chosen::named(name)?;
        let id = &chosen.record.id;
        check_not_in_lab(&chosen.record)?;
        if chosen.record.keeper.as_ref().is_some_and(|keeper| keeper.process.open().is_some()) {
            return Err(Error::usage(format_args!("colony {id} is still at work; `skep stop {id}` first")));
        }
        if !force && holds_unpublished_work(&chosen) {
            return Err(Error::usage(format_args!(
                "colony {id} has changes that were not published; see `skep diff {id}`, and use --force to drop them"
            )));
        }
        chosen.colony.remove()?;
        chosen.store.remove(id)?;
    }
    Ok(0)
}

/// The host of a lab cannot signal a process in it.
fn check_not_in_lab(record: &Record) -> Result<()> {
    if record.status.is_live() && record.keeper.as_ref().is_some_and(Keeper::is_in_running_lab) {
        return Err(Error::usage(format_args!(
            "colony {0} runs in a lab; stop it with `skep lab -- skep stop {0}` if the lab is kept, else with Ctrl-C \
             where it was started",
            record.id
        )));
    }
    Ok(())
}

/// A worktree that cannot be read may hold anything.
fn holds_unpublished_work(chosen: &Chosen) -> bool {
    let has_changes = || Ok::<_, Error>(!publish::candidate(&chosen.spec()?, &mut drop)?.is_empty());
    let Chosen { record, colony, .. } = chosen;
    record.repository.is_some()
        && record.publication.is_none()
        && colony.folder.exists()
        && has_changes().unwrap_or(true)
}

fn age(created: i64) -> String {
    match (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64 - created).max(0) {
        seconds @ ..120 => format!("{seconds}s ago"),
        seconds @ ..7200 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86400),
    }
}
