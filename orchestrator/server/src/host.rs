//! The routes about the install as a whole: its status, metrics and health, and agents' notes.

use std::fmt::Display;

use axum::response::Response;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_config::Config;
use skep_core::doctor;
use skep_core::doctor::Examination;
use skep_model::{Note, Review, Status};
use skep_store::Census;

use crate::extract::{NoteId, Nothing};
use crate::paging::{Page, Paging};
use crate::problem::{Code, Outcome};
use crate::reply::{Reply, described, response};
use crate::request::Request;
use crate::session::Who;
use crate::{MAX_JOBS, MAX_STREAMS, lock, wording};

/// Fails on a host that `skep setup` has not readied, or that has no KVM.
pub(super) fn check_ready(request: &Request) -> Outcome<()> {
    request.skep().check_ready().map_err(|error| {
        Code::Conflict.because(format_args!(
            "this host cannot run colonies: {}",
            wording::of(error)
        ))
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    version: &'static str,
    /// Whether the config is valid, and the host has KVM and a kernel.
    healthy: bool,
    counts: Counts,
    capacity: Capacity,
}

#[derive(Serialize, JsonSchema)]
struct Counts {
    total: u64,
    queued: u64,
    running: u64,
    waiting: u64,
    needs_person: u64,
}

#[derive(Serialize, JsonSchema)]
struct Capacity {
    colonies: u64,
    free: u64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Overview {
    /// Its counts are of the colonies that the caller sees.
    #[serde(flatten)]
    health: Health,
    /// Whether the no-write switch is on.
    frozen: bool,
    caller: Who,
}

pub(super) fn overview(request: &Request, _: Nothing) -> Outcome<Overview> {
    let mut health = health(request)?;
    if request.caller.has_limits() {
        health.counts = Counts::from(
            request
                .store()?
                .census(&|names| request.caller.sees(names))?,
        );
    }
    Ok(Overview {
        health,
        frozen: skep_store::check_write_switch(request.folders()).is_err(),
        caller: Who::from(&request.caller),
    })
}

impl From<Census> for Counts {
    fn from(
        Census {
            statuses,
            needs_person,
        }: Census,
    ) -> Self {
        let count = |status: Status| statuses.get(&status.to_string()).copied().unwrap_or(0);
        Self {
            total: statuses.values().sum(),
            queued: count(Status::Queued),
            running: count(Status::Starting) + count(Status::Running),
            waiting: count(Status::Waiting),
            needs_person,
        }
    }
}

pub(super) fn status(request: &Request, _: Nothing) -> Outcome<Health> {
    // What the local network may know is not for the whole internet.
    if request.is_tunnelled() {
        request.clone().authenticated()?;
    }
    health(request)
}

fn health(request: &Request) -> Outcome<Health> {
    // Anyone may ask for this, so the error's own text is left out: it names the operator's
    // files.
    let census = request.store().and_then(|store| store.census(&|_| true));
    let counts = Counts::from(census.map_err(|_| Code::Failed.because("cannot read the store"))?);

    // A config that cannot be read counts as having room for no colony, which is unhealthy.
    let config = Config::general(request.folders());
    let colonies = config.map_or(0, |config| config.queue.colonies as u64);
    Ok(Health {
        version: env!("CARGO_PKG_VERSION"),
        healthy: colonies > 0 && check_ready(request).is_ok(),
        capacity: Capacity {
            colonies,
            free: colonies.saturating_sub(counts.queued + counts.running + counts.waiting),
        },
        counts,
    })
}

/// A reply in Prometheus's text format.
#[derive(Default)]
pub(super) struct Metrics(String);

impl Metrics {
    /// Adds a metric. Each sample is its labels, braces included, and its value.
    fn add(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.0 += &format!("# HELP skep_{name} {help}\n# TYPE skep_{name} {kind}\n");
        for (labels, value) in samples {
            self.0 += &format!("skep_{name}{labels} {value}\n");
        }
    }

    /// Adds a metric that has one sample and no labels.
    fn add_one(&mut self, name: &str, help: &str, value: impl Display) {
        self.add(name, help, [(String::new(), value)]);
    }
}

impl Reply for Metrics {
    fn describe(_: &mut SchemaGenerator) -> Value {
        described("text/plain", json!({ "type": "string" }))
    }

    fn respond(self) -> Response {
        response("text/plain; version=0.0.4; charset=utf-8", self.0)
    }
}

pub(super) fn metrics(request: &Request, _: Nothing) -> Outcome<Metrics> {
    let server = &request.server;
    let mut metrics = Metrics::default();
    let Census {
        statuses,
        needs_person,
    } = request
        .store()?
        .census(&|names| request.caller.sees(names))?;
    let by_status = |status: &dyn Display| format!("{{status=\"{status}\"}}");
    metrics.add(
        "colonies",
        "Colonies in the store.",
        statuses
            .iter()
            .map(|(status, count)| (by_status(status), count)),
    );
    metrics.add_one(
        "colonies_needing_person",
        "Colonies that wait for a person.",
        needs_person,
    );

    // The day's spending covers all colonies, so a caller with limits is not shown it.
    if !request.caller.has_limits() {
        let today = skep_store::budgets::spent_today(request.folders())?.amount;
        metrics.add_one(
            "spent_today_dollars",
            "Spent on models since midnight UTC.",
            today.dollars(),
        );
        metrics.add_one(
            "spent_today_tokens",
            "Tokens used since midnight UTC.",
            today.tokens,
        );
    }

    let replies = lock(&server.replies).clone();
    metrics.add(
        "http_replies_total",
        "Replies sent.",
        replies
            .iter()
            .map(|(status, count)| (by_status(status), count)),
    );
    metrics.add_one(
        "streams",
        "Open event streams and terminals.",
        MAX_STREAMS - server.streams.available_permits(),
    );
    metrics.add_one(
        "jobs",
        "Launches and publications under way.",
        MAX_JOBS - server.jobs.available_permits(),
    );
    Ok(metrics)
}

pub(super) fn doctor(request: &Request, _: Nothing) -> Outcome<Examination> {
    Ok(doctor::examine(request.folders()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoteListing {
    review: Option<Review>,
    /// The `next` of the page before.
    after: Option<u32>,
    #[schemars(range(min = 1, max = 200))]
    limit: Option<u32>,
}

pub(super) fn notes(request: &Request, listing: NoteListing) -> Outcome<Page<Note>> {
    let NoteListing {
        review,
        after,
        limit,
    } = listing;
    let notes = request.store()?.notes(review)?;
    let visible = notes
        .into_iter()
        .filter(|note| request.caller.sees([Some(&note.subject), None]));
    Paging { after, limit }.of(visible.map(|note| (note.id as u64, note)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reviewing {
    review: Review,
}

pub(super) fn review(
    request: &Request,
    NoteId(id): NoteId,
    Reviewing { review }: Reviewing,
) -> Outcome<Note> {
    let store = request.store()?;
    let note = store
        .notes(None)?
        .into_iter()
        .find(|note| note.id.to_string() == id);
    let Some(note) = note else {
        return Err(Code::NotFound.because("there is no such note; /api/memory lists them"));
    };
    Ok(request.skep().review_note(note.id, review, &mut |_| {})?)
}
