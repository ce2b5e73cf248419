//! The routes that list, show, answer, stop and remove colonies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_core::question::{Delivery, Target};
use skep_core::{JobReport, UnsavedWork, question};
use skep_model::agent::Question;
use skep_model::publishing::Publishing;
use skep_model::reading::Reading;
use skep_model::{Error, SideWork, Stage, text};
use skep_store::{Filter, JobKind, Phase, Record, Show, Timeline};

use crate::extract::{Nothing, VisibleColony};
use crate::paging::{Page, Paging};
use crate::problem::{Code, Outcome};
use crate::request::Request;
use crate::step::{Advice, Step};
use crate::wording;

/// How much of a task a list shows.
const TASK_WIDTH: usize = 300;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Colony")]
pub(super) struct Summary {
    #[serde(flatten)]
    pub(super) record: Record,
    needs_person: bool,
    live: bool,
    /// Who launched it.
    person: Option<String>,
    /// Why it only reads its repository, if it does. It then has no work to publish or apply.
    reading: Option<Reading>,
    /// What its requests that have a price have cost.
    cost_usd: f64,
    /// How many requests have none.
    unpriced: u64,
    tokens: u64,
    /// Its newest job of each kind, if that still runs or has failed.
    jobs: Vec<Job>,
}

/// Adds to each record its jobs, what its colony has spent, and what follows from its status.
pub(super) fn summaries(request: &Request, records: Vec<Record>) -> Outcome<Vec<Summary>> {
    let spent =
        skep_store::budgets::spent(request.folders(), records.iter().map(|record| &*record.id))?;
    let jobs = request.skep().jobs_of_each(&records)?;
    let mut summaries = Vec::new();
    for ((record, spent), jobs) in records.into_iter().zip(spent).zip(jobs) {
        let spec = request.skep().spec_to_read(&record.id).ok();
        summaries.push(Summary {
            needs_person: record.needs_person(),
            live: record.status.is_live(),
            reading: spec.as_ref().and_then(|spec| spec.reading),
            person: spec.and_then(|spec| spec.person),
            cost_usd: spent.amount.dollars(),
            unpriced: spent.unpriced,
            tokens: spent.amount.tokens,
            jobs: jobs.into_iter().map(Job::from).collect(),
            record,
        });
    }
    Ok(summaries)
}

pub(super) fn summary(request: &Request, record: Record) -> Outcome<Summary> {
    Ok(summaries(request, vec![record])?.remove(0))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Listing {
    #[serde(default)]
    show: Show,
    /// A part of the id, the task, the title or the repository, in any letter case.
    #[serde(default)]
    search: String,
    /// The `next` of the page before.
    after: Option<u32>,
    #[schemars(range(min = 1, max = 200))]
    limit: Option<u32>,
}

pub(super) fn list(request: &Request, listing: Listing) -> Outcome<Page<Summary>> {
    let Listing {
        show,
        search,
        after,
        limit,
    } = listing;
    let limit = Paging { after, limit }.limit()?;
    let filter = Filter {
        show,
        search: search.trim(),
        before: after,
        sees: &|names| request.caller.sees(names),
    };

    // One record past the limit shows whether there is a next page.
    let records = request.store()?.select(&filter, limit + 1)?;
    let Page { mut items, next } = Page::first(limit, records);
    for record in &mut items {
        record.task = text::shortened(&record.task, TASK_WIDTH);
    }
    Ok(Page {
        items: summaries(request, items)?,
        next,
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Detail {
    #[serde(flatten)]
    colony: Summary,
    question: Option<Question>,
    /// Whether it has an agent with a task, which speaks in events and takes follow-ups.
    conversation: bool,
    /// Whether its own command has a screen.
    terminal: bool,
    has_repository: bool,
    /// For a colony that was to write a map and has ended, what is wrong with its file.
    map_error: Option<String>,
    /// What it has only in a stash or on another branch, once it has ended. That is not published.
    side_work: Option<SideWork>,
    /// The colony that it began as a copy of.
    forked_from: Option<String>,
    /// The phases of its last start.
    boot: Vec<Phase>,
    models: skep_store::gateway_log::Totals,
    /// How its model was chosen, if that was `auto`.
    routing: Option<skep_model::gateway::Routing>,
    /// Its `stage_note`, with the step that it offers.
    note: Option<Advice>,
    publishing: Publishing,
    /// The ids of the colonies whose pull requests build on its branch.
    stacked: Vec<String>,
}

/// Long work on a colony, such as publishing it.
#[derive(Serialize, JsonSchema)]
struct Job {
    kind: JobKind,
    /// Seconds since the Unix epoch.
    created: i64,
    /// Why it failed. Without it, the job still runs.
    error: Option<String>,
    /// If it failed because publishing waits or was refused, the stage at which that stopped.
    stage: Option<Stage>,
    /// What would get past the error.
    step: Option<Step>,
    /// The last thing that it reported.
    message: Option<String>,
}

impl From<JobReport> for Job {
    fn from(job: JobReport) -> Self {
        let stage = match job.error {
            Some(Error::PublishingStopped { stage, .. }) => Some(stage),
            _ => None,
        };
        Self {
            stage,
            step: Step::of(job.error.as_ref().and_then(Error::fix).as_ref()),
            kind: job.kind,
            created: job.created,
            error: job.error.map(wording::of),
            message: job.last_message.map(wording::of),
        }
    }
}

pub(super) fn show(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Detail> {
    let record = colony.record()?;
    let files = colony.files();
    let spec = colony.spec()?;
    let stacked = request.skep().stacked_on(&record.id)?.into_iter();
    let mut map_error = None;
    if spec.reading == Some(Reading::Map) && !record.status.is_live() {
        map_error = request.skep().check_map_by(&record.id).err();
    }
    Ok(Detail {
        map_error: map_error.map(wording::of),
        question: question::show(&files, &record, &request.caller.viewer())?,
        conversation: spec.headless_agent().is_some(),
        terminal: spec.terminal.is_some(),
        has_repository: spec.checkout.is_some(),
        side_work: request.skep().side_work(&record),
        forked_from: spec.forked_from.clone(),
        note: request.skep().stage_note(&record).map(Advice::from),
        publishing: spec.publishing.clone(),
        stacked: stacked.map(|above| above.id).collect(),
        boot: Timeline::load(&files),
        routing: spec.routing.clone(),
        models: skep_store::gateway_log::totals(&files)?,
        colony: summary(request, record)?,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Words {
    pub(super) text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Answer {
    /// The number of an option, several as `1,3`, or your own words.
    text: Option<String>,
    /// In place of `text`: the numbers of options, from 1.
    #[serde(default)]
    choices: Vec<usize>,
    /// In place of `text`, with or without `choices`: words that pick no option, even if they are a number.
    words: Option<String>,
    /// The question's `id`. Without it, the answer is for the last question that this caller was given.
    question: Option<u64>,
}

pub(super) fn answer(
    request: &Request,
    colony: VisibleColony,
    Answer {
        text,
        choices,
        words,
        question,
    }: Answer,
) -> Outcome<Summary> {
    // An answer may be free text, which could give the agent any task.
    request.caller.check_may_set_to_work(&colony)?;
    let answer = match (text, words.is_some() || !choices.is_empty()) {
        (Some(text), false) => question::Answer::Typed(text),
        (None, true) => question::Answer::Chosen {
            choices,
            words: words.unwrap_or_default(),
        },
        _ => return Err(Code::BadRequest.because("give either `text`, or `choices` and `words`")),
    };
    let target = match question {
        Some(question) => Target::Named(question),
        None => Target::LastShownTo(request.caller.viewer()),
    };
    let refusal = match request.skep().answer(colony.id(), &target, answer)? {
        Delivery::Taken => return summary(request, colony.record()?),
        Delivery::NothingAsked => "this colony waits for no answer; a follow-up goes to `ask`",
        Delivery::Stale { .. } => {
            "that answer was for another question than the open one; read the new question first"
        }
    };
    Err(Code::Conflict.because(refusal))
}

pub(super) fn stop(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Summary> {
    summary(request, request.skep().stop(colony.id())?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Removal {
    /// Removes it even if it holds work that was not published.
    #[serde(default)]
    force: bool,
}

pub(super) fn remove(
    request: &Request,
    colony: VisibleColony,
    Removal { force }: Removal,
) -> Outcome<Nothing> {
    let unsaved = if force {
        UnsavedWork::Discard
    } else {
        UnsavedWork::Keep
    };
    match request.skep().remove(colony.id(), unsaved)? {
        skep_core::Removal::Removed => Ok(Nothing {}),
        skep_core::Removal::Kept(unsaved) => {
            Err(Code::BadRequest.advising(unsaved.message(wording::word_fix)))
        }
    }
}
