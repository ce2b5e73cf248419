//! The span of a job, with a log record for each entry that the ledger has gained.

use std::time::SystemTime;

use skep_ledger::{Body, Decision, Entry, Outcome};
use skep_model::{Fault, Result};
use skep_publish::{Asker, Ledger};
use skep_store::JobKind;
use skep_telemetry::metrics::JOB_DURATION;
use skep_telemetry::{Attributes, Otlp, Severity, SpanId};

use super::colony::{Traced, from_seconds, seconds_between};
use crate::job::Task;
use crate::{JobOutcome, Skep};

const FAILED: &str = "failed";

/// What is known of a job that is to be reported.
pub(crate) struct JobWatch {
    kind: JobKind,
    colony: Option<String>,
    /// The train tries each pull request once a minute, and most tries change nothing.
    is_routine: bool,
    start: SystemTime,
    outcome: &'static str,
}

impl JobWatch {
    /// Call it just before `task` runs.
    pub(crate) fn begin(task: &Task) -> Self {
        Self {
            kind: task.kind(),
            colony: task.colony().map(str::to_owned),
            is_routine: matches!(
                task,
                Task::Merge {
                    asker: Asker::Train,
                    ..
                }
            ),
            start: SystemTime::now(),
            outcome: FAILED,
        }
    }

    /// Notes how the job ended.
    pub(crate) fn note(&mut self, result: &Result<JobOutcome>) {
        self.outcome = outcome(result);
        if let Ok(JobOutcome::Started(id)) = result {
            self.colony.get_or_insert(id.clone());
        }
    }

    /// Reports the job. A launch that made no colony has no trace to be in.
    pub(crate) fn report(self, skep: &Skep) {
        let end = SystemTime::now();
        let Some(id) = &self.colony else {
            return;
        };
        let reported = super::report(skep, |otlp| {
            let Some(record) = skep.store()?.get(id)? else {
                return Ok(None);
            };
            let spec = skep.spec_to_read(id)?;
            let mut colony = Traced::new(&spec, record, otlp);
            // A ledger that does not verify is for the job itself to report.
            let entries = new_entries(skep, &colony, otlp).unwrap_or_default();
            let is_news = !entries.is_empty()
                || colony.record.stage != colony.reported.stage
                || self.outcome == FAILED;
            if self.is_routine && !is_news {
                return Ok(None);
            }

            let span = self.add_span(&mut colony, end);
            for entry in &entries {
                add_entry(&mut colony, span, entry);
            }
            Ok(Some((colony.finish()?, spec.redactor())))
        });
        super::warn_of(reported);
    }

    fn add_span(&self, colony: &mut Traced, end: SystemTime) -> SpanId {
        let outcome = self.outcome;
        let attributes = colony
            .attributes()
            .text("skep.job.outcome", outcome)
            .maybe("skep.stage", colony.record.stage)
            .maybe("skep.pull_request", colony.record.pull_request())
            .maybe("error.type", (outcome == FAILED).then_some(FAILED));
        colony.reported.stage = colony.record.stage;

        let name = self.kind.to_string();
        let labels = Attributes::default()
            .text("skep.job.kind", &name)
            .text("skep.job.outcome", outcome);
        let took = seconds_between(self.start, end);
        colony.report.measure(JOB_DURATION, took, labels);
        colony.span(colony.root(), &name, self.start, end, attributes)
    }
}

/// An error's own text stays out, as it may quote the work.
fn outcome(result: &Result<JobOutcome>) -> &'static str {
    match result {
        Ok(JobOutcome::NotMerged) => "not-merged",
        Ok(_) => "done",
        Err(error) if error.fault() == Fault::Policy => "held",
        Err(_) => FAILED,
    }
}

/// The colony's entries that are not reported yet, and were made while OTLP was on.
fn new_entries(skep: &Skep, colony: &Traced, otlp: &Otlp) -> Result<Vec<Entry>> {
    let id = &colony.spec.id;
    let store = skep.store()?;
    let rows = store.entries_around(id)?;
    let mut own = rows.iter().filter(|row| row.colony == *id);
    if own.all(|row| row.position <= colony.reported.position) {
        return Ok(Vec::new());
    }
    let mut entries = Ledger::open(&skep.folders, &store)?.of(id)?;
    entries.retain(|entry| entry.position > colony.reported.position && entry.time >= otlp.since);
    Ok(entries)
}

/// Logs what kind of entry it is. Titles, notes and names stay out.
fn add_entry(colony: &mut Traced, span: SpanId, entry: &Entry) {
    colony.reported.position = entry.position;
    let time = from_seconds(entry.time);
    let attributes = colony
        .attributes()
        .count("skep.ledger.position", entry.position);
    match &entry.body {
        Body::Decision(Decision::Gates(verdicts)) => {
            for verdict in verdicts {
                let severity = match verdict.outcome {
                    Outcome::Pass | Outcome::Released => Severity::Info,
                    _ => Severity::Warn,
                };
                let attributes = attributes
                    .clone()
                    .text("skep.gate", &verdict.gate)
                    .text("skep.gate.outcome", verdict.outcome);
                colony.log(span, time, severity, "skep.gate.decided", attributes);
            }
        }
        Body::Approval(_) => colony.log(span, time, Severity::Info, "skep.approved", attributes),
        Body::Execution(execution) => {
            if let Some(step) = execution.done.step() {
                let attributes = attributes.text("skep.step", step);
                colony.log(span, time, Severity::Info, "skep.published", attributes);
            }
        }
        Body::Proposal(_) | Body::Decision(_) => {}
    }
}
