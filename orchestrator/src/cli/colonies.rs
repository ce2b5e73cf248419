//! The commands that look at colonies and end them: `list`, `status`, `logs` and `stop`.

use serde_json::json;

use crate::colony::{Colony, Record, Spec, Status, Store, now, open_question};
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::run::view::{Subject, View};
use crate::{gateway, text};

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

#[derive(clap::Args)]
pub(super) struct Logs {
    #[command(flatten)]
    which: Which,
    /// Go on until the colony ends
    #[arg(long, short)]
    follow: bool,
    /// Print every event: also what the colony reached and what it was refused
    #[arg(long)]
    events: bool,
    /// Print an agent's own stream
    #[arg(long, conflicts_with_all = ["events", "json"])]
    raw: bool,
    #[command(flatten)]
    format: Format,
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

    /// Returns the record once its status is no longer one that `lasts`.
    pub(super) fn await_change(&self, lasts: fn(Status) -> bool) -> Result<Record> {
        self.store.await_change(&self.record.id, lasts)
    }

    pub(super) fn show(&self, subject: Subject, format: Format, follow: bool) -> Result<u8> {
        let view = View { colony: self.colony.clone(), subject, json: format.json, offset: 0 };
        view.follow(|| Ok(!follow || !self.store.find(&self.record.id)?.status.is_live()))
    }

    /// Ends a command with the colony's record as it is now, or else with `message`.
    pub(super) fn report(&self, format: Format, message: impl std::fmt::Display) -> Result<u8> {
        if format.json {
            return text::print(text::json(&self.store.find(&self.record.id)?));
        }
        text::say(message);
        Ok(0)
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
        let status = format!("{}{}", record.status, record.stage.map(|stage| format!(", {stage}")).unwrap_or_default());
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
    let question = open_question(&colony, &record)?;
    let models = Some(gateway::totals(&colony)?).filter(|totals| totals.requests > 0);
    if format.json {
        let mut all = json!(record);
        (all["question"], all["models"]) = (json!(question), json!(models));
        all["digests"] = json!(crate::image::Digests::read(&colony));
        return text::print(text::json(&all));
    }
    let unclean = !record.synced && !record.status.is_live();
    let fields = [
        ("colony", Some(record.id)),
        ("status", Some(format!("{}{}", record.status, if unclean { " (not stopped cleanly)" } else { "" }))),
        ("exit code", record.exit_code.map(|code| code.to_string())),
        ("reason", record.reason),
        ("started", Some(age(record.created))),
        ("agent", record.agent),
        ("task", Some(record.task)),
        ("question", question.map(|question| question.to_string())),
        ("models", models.map(|totals| totals.to_string())),
        ("repository", record.repository),
        ("stage", record.stage.map(|stage| stage.to_string())),
        ("note", record.stage_note),
        ("pull", record.publication.as_ref().and_then(|done| done.pull_request.clone())),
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

pub(super) fn logs(args: Logs) -> Result<u8> {
    let chosen = args.which.find()?;
    let subject = match chosen.spec()?.headless_agent() {
        Some(_) if !args.events && !args.raw => Subject::Conversation,
        _ if args.events || args.format.json => Subject::Events,
        _ => Subject::Output,
    };
    chosen.show(subject, args.format, args.follow)
}

pub(super) fn stop(name: &str, format: Format) -> Result<u8> {
    let chosen = Chosen::named(name)?;
    chosen.record.stop()?;
    chosen.report(format, format_args!("colony {} {}", chosen.record.id, chosen.store.find(name)?.status))
}

fn age(created: i64) -> String {
    format!("{} ago", rough(now() - created))
}

pub(super) fn rough(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86400),
    }
}
