//! The commands that look at colonies and end them: `list`, `status`, `logs` and `stop`.
//!
//! [`Chosen`] is also how the other commands find the colony that the user means.

use serde_json::json;
use skep_core::{Activity, GuestProcess, JobReport, KeeperPhase, Look, Skep, question};
use skep_model::{Context, Error, Result, text};
use skep_store::{Colony, Record, Viewer, now};

use super::amend;
use crate::foreground::view;
use crate::foreground::view::{Subject, View};
use crate::{output, wording};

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

/// The colony that a command is about.
pub(super) struct Chosen {
    pub(super) skep: Skep,
    /// The record as it was when the colony was looked up.
    pub(super) record: Record,
    pub(super) colony: Colony,
}

impl Chosen {
    pub(super) fn new(skep: Skep, record: Record) -> Self {
        Self {
            colony: skep.colony(&record.id),
            skep,
            record,
        }
    }

    /// Finds a colony by its id, or the start of it.
    pub(super) fn named(name: &str) -> Result<Self> {
        let skep = Skep::from_env()?;
        let record = skep.find(name)?;
        Ok(Self::new(skep, record))
    }

    /// The colony's whole id.
    pub(super) fn id(&self) -> &str {
        &self.record.id
    }

    /// A view of the colony's `subject` from its beginning, which takes no replies.
    pub(super) fn view(&self, subject: Subject, format: Format) -> View {
        View {
            colony: self.colony.clone(),
            subject,
            json: format.json,
            offset: 0,
            replies: None,
        }
    }

    /// Prints `view`. With `follow`, it goes on printing until the colony ends.
    pub(super) fn show(&self, view: View, follow: bool) -> Result<u8> {
        let store = self.skep.store()?;
        let is_over = || {
            if !follow {
                return Ok(true);
            }
            let record = store.find(self.id())?;
            Ok(!record.status.is_live())
        };
        view.follow(is_over)
    }

    /// Ends a command that has said all, except for the colony's current record with `--json`.
    pub(super) fn report_if_json(&self, format: Format) -> Result<u8> {
        if !format.json {
            return Ok(0);
        }
        self.report(format, "")
    }

    /// Ends a command by printing the colony's current record for `--json`, and otherwise
    /// `message`.
    pub(super) fn report(&self, format: Format, message: impl std::fmt::Display) -> Result<u8> {
        if format.json {
            return output::print(text::json(&self.skep.find(self.id())?));
        }
        output::say(message);
        Ok(0)
    }
}

impl Which {
    /// Finds the colony that was named, or else the newest one of the current repository.
    pub(super) fn find(self) -> Result<Chosen> {
        if let Some(name) = &self.colony {
            return Chosen::named(name);
        }
        let skep = Skep::from_env()?;
        let here = std::env::current_dir().cannot("find the current folder")?;
        let Some(record) = skep.newest_in(&here)? else {
            return Err(Error::usage(
                "no colony has run on this folder's repository; name one from `skep list`",
            ));
        };
        Ok(Chosen::new(skep, record))
    }
}

pub(super) fn list(format: Format) -> Result<u8> {
    let records = Skep::from_env()?.list()?;
    if format.json {
        return output::print(text::json(&records));
    }
    if records.is_empty() {
        output::say("no colonies yet; `skep run -- CMD` starts one");
        return Ok(0);
    }

    let headings = ["COLONY", "STATUS", "STARTED", "REPOSITORY", "TASK"];
    output::print(text::table(headings, records.iter().map(list_row)))
}

fn list_row(record: &Record) -> [String; 5] {
    let repository = record
        .repository
        .as_deref()
        .and_then(|name| name.rsplit('/').next())
        .unwrap_or("-");
    let status = match record.stage {
        Some(stage) => format!("{}, {stage}", record.status),
        None => record.status.to_string(),
    };
    let about = match &record.summary {
        Some(summary) => &summary.title,
        None => &record.task,
    };
    [
        record.id.clone(),
        status,
        age(record.created),
        repository.to_owned(),
        text::shortened(about, TASK_WIDTH),
    ]
}

pub(super) fn status(which: Which, processes: bool, format: Format) -> Result<u8> {
    let Chosen {
        skep,
        record,
        colony,
    } = which.find()?;
    let look = if processes {
        Look::Always
    } else {
        Look::IfStuck
    };
    let activity = skep.activity(&record.id, look)?;
    let jobs = skep.jobs(&record.id)?;
    let refusals = amend::refusals(&skep, &record.id)?;
    let side_work = skep.side_work(&record);
    let question = question::show(&colony, &record, &Viewer::of_this_command())?;
    // A colony whose spec is damaged still has a status.
    let spec = skep.spec_to_read(&record.id).ok();
    let person = spec.as_ref().and_then(|spec| spec.person.clone());
    let forked_from = spec.as_ref().and_then(|spec| spec.forked_from.clone());
    let routing = spec.as_ref().and_then(|spec| spec.routing.clone());
    let publishing = spec.map(|spec| spec.publishing).unwrap_or_default();
    let totals = skep_store::gateway_log::totals(&colony)?;
    let models = if totals.requests > 0 {
        Some(totals)
    } else {
        None
    };

    if format.json {
        let mut report = json!(record);
        report["question"] = json!(question);
        report["forked_from"] = json!(forked_from);
        report["person"] = json!(person);
        report["publishing"] = json!(publishing);
        report["activity"] = json!(activity);
        report["jobs"] = jobs.iter().map(job_json).collect();
        report["refused"] = json!(refusals);
        report["side_work"] = json!(side_work);
        report["models"] = json!(models);
        report["routing"] = json!(routing);
        report["digests"] = json!(skep_store::Digests::read(&colony));
        return output::print(text::json(&report));
    }

    let mut status = record.status.to_string();
    if !record.synced && !record.status.is_live() {
        status += " (not stopped cleanly)";
    }
    if record.imported {
        status += " (imported)";
    }
    let question = question.map(|question| view::with_hint(&question, &colony));
    let publication = record.publication.as_ref();
    let pull_request = publication.and_then(|done| done.pull_request.clone());
    let published =
        publication.map(|done| format!("{} ({:.12}) to {}", done.branch, done.commit, done.remote));

    let earlier = publishing.earlier.iter();
    let earlier = Vec::from_iter(earlier.map(|pull| format!("{} ({})", pull.url, pull.stage)));
    let lines = |items: Vec<String>| (!items.is_empty()).then(|| items.join("\n"));
    let stage = record.stage.map(|stage| {
        if record.has_newer_work {
            format!(
                "{stage}; it has run since, and `skep publish {}` takes that work",
                record.id
            )
        } else {
            stage.to_string()
        }
    });
    let choices = routing.iter().flat_map(|routing| &routing.choices);
    let choices = lines(choices.map(ToString::to_string).collect());
    let summary = record.summary.as_ref();
    let summary = summary.map(|summary| format!("{}\n{}", summary.title, summary.text));
    let note = skep.stage_note(&record).map(wording::of);
    let reason = record.reason_message().map(wording::of);
    let refused = amend::describe(&refusals, &record.id, record.repository.is_some());
    let waits_on = activity.as_ref().map(describe_wait);
    let (processes, console) = match activity {
        Some(activity) => (activity.processes, activity.console),
        None => (None, None),
    };

    output::print(aligned(&[
        ("colony", Some(record.id)),
        ("status", Some(status)),
        ("sandbox", Some(record.sandbox.to_string())),
        ("member", record.member),
        ("waits on", waits_on),
        ("exit code", record.exit_code.map(|code| code.to_string())),
        ("reason", reason),
        ("started", Some(age(record.created))),
        ("by", person),
        ("forked from", forked_from),
        (
            "builds on",
            publishing.below().map(|below| below.colony.clone()),
        ),
        ("agent", record.agent),
        ("task", Some(record.task)),
        ("summary", summary),
        ("question", question),
        ("refused", refused),
        ("routing", choices),
        ("models", models.map(|totals| totals.to_string())),
        ("repository", record.repository),
        ("stage", stage),
        ("note", note),
        ("jobs", describe_jobs(&jobs)),
        ("only in git", side_work.map(|work| work.lines().join("\n"))),
        ("pull", pull_request),
        ("earlier", lines(earlier)),
        ("published", published),
        ("left out", lines(publishing.without)),
        ("folder", Some(colony.folder.display().to_string())),
        ("processes", processes.as_deref().map(process_table)),
        ("console", console.map(describe_console)),
    ]))
}

/// Says what a colony waits on, as in `the command, for 5m; quiet for 40s`.
fn describe_wait(activity: &Activity) -> String {
    let mut line = String::new();
    if let Some(child) = &activity.child {
        line += &format!("its child colony {child}, which waits on ");
    }
    line += match activity.waits_on {
        KeeperPhase::Queue => "its turn in the queue",
        KeeperPhase::DiskCheck => "the check of the scratch disk",
        KeeperPhase::Secrets => "the sources of its secrets",
        KeeperPhase::Template => "the making of a template",
        KeeperPhase::Boot => "the guest's boot",
        KeeperPhase::Command => "the command",
        KeeperPhase::Answer => "a person's answer",
        KeeperPhase::Stop => "the guest's stop",
    };
    if let Some(seconds) = activity.seconds {
        line += &format!(", for {}", rough_duration(seconds));
    }
    if activity.stuck {
        line += &format!("; quiet for {}", rough_duration(activity.quiet_seconds));
    }
    line
}

fn process_table(processes: &[GuestProcess]) -> String {
    let rows = processes.iter().map(|process| {
        [
            process.pid.to_string(),
            process.parent.to_string(),
            process.state.to_string(),
            process.name.clone(),
        ]
    });
    text::table(["PID", "PARENT", "STATE", "NAME"], rows)
}

fn describe_console(end: String) -> String {
    if end.is_empty() {
        return "(empty)".to_owned();
    }
    end
}

/// One line for each job, or `None` if there is none.
fn describe_jobs(jobs: &[JobReport]) -> Option<String> {
    if jobs.is_empty() {
        return None;
    }
    let lines: Vec<_> = jobs
        .iter()
        .map(|job| {
            let heading = format!("{}, started {}", job.kind, age(job.created));
            match (&job.error, &job.last_message) {
                (Some(error), _) => format!("{heading}, failed: {}", wording::of(error.clone())),
                (None, Some(message)) => {
                    format!("{heading}, runs: {}", wording::of(message.clone()))
                }
                (None, None) => format!("{heading}, runs"),
            }
        })
        .collect();
    Some(lines.join("\n"))
}

fn job_json(job: &JobReport) -> serde_json::Value {
    json!({
        "kind": job.kind,
        "created": job.created,
        "error": job.error.clone().map(wording::of),
        "message": job.last_message.clone().map(wording::of),
    })
}

/// Lays out names and values in two columns. A field without a value is left out.
fn aligned(fields: &[(&str, Option<String>)]) -> String {
    let mut lines = Vec::new();
    for (name, value) in fields {
        if let Some(value) = value {
            let indented = value.replace('\n', "\n            ");
            lines.push(format!("{name:<11} {indented}"));
        }
    }
    lines.join("\n")
}

pub(super) fn logs(args: Logs) -> Result<u8> {
    let chosen = args.which.find()?;
    let has_conversation = chosen
        .skep
        .spec_to_read(chosen.id())?
        .headless_agent()
        .is_some();
    let subject = if has_conversation && !args.events && !args.raw {
        Subject::Conversation
    } else if args.events || args.format.json {
        Subject::Events
    } else {
        Subject::Output
    };
    chosen.show(chosen.view(subject, args.format), args.follow)
}

pub(super) fn stop(name: &str, format: Format) -> Result<u8> {
    let chosen = Chosen::named(name)?;
    let status = chosen.skep.stop(chosen.id())?.status;
    chosen.report(format, format_args!("colony {} {status}", chosen.record.id))
}

fn age(created: i64) -> String {
    format!("{} ago", rough_duration(now() - created))
}

/// Writes a length of time in the largest unit of which it has at least two, as in `90s` or `3h`.
pub(super) fn rough_duration(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86400),
    }
}
