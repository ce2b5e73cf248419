//! The spans, logs and measurements of a colony's last run.
//!
//! Nothing is timed for telemetry's sake while a colony starts. The times are those at which the
//! keeper's files were written.

use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::json;
use skep_model::{LogEvent, Result, Status};
use skep_store::{EventLog, Timeline};
use skep_telemetry::metrics::{BOOT_DURATION, QUEUE_DURATION, RUN_DURATION};
use skep_telemetry::{Attributes, Severity, SpanId};

use super::colony::{Traced, from_milliseconds, seconds_between};
use super::model_calls;

/// The most events of one run that become log records. A guest can cause any number of refusals.
const MAX_EVENTS: usize = 200;

/// One phase in `boot.json`.
#[derive(Deserialize)]
struct Phase {
    name: String,
    ms: f64,
}

impl Phase {
    fn duration(&self) -> Duration {
        Duration::try_from_secs_f64(self.ms / 1e3).unwrap_or_default()
    }
}

struct Boot {
    start: SystemTime,
    end: SystemTime,
    phases: Vec<Phase>,
}

impl Boot {
    /// The boot of the run that ended at `run_end`. `None` if it never got as far as its command.
    fn of(colony: &Traced, run_end: SystemTime) -> Option<Self> {
        let end = colony.written("boot.json")?.min(run_end);
        if Some(end) <= colony.reported.run_end {
            return None;
        }
        let phases = json!(Timeline::load(&colony.spec.colony()));
        let phases: Vec<Phase> = serde_json::from_value(phases).ok()?;
        // The guest reports its own phases, so their sum may be any number.
        let durations = phases.iter().map(Phase::duration);
        let took = durations.fold(Duration::ZERO, Duration::saturating_add);
        let start = end.checked_sub(took)?;
        (start > SystemTime::UNIX_EPOCH).then_some(Self { start, end, phases })
    }
}

/// Adds the colony's last run to its report.
pub(super) fn add(colony: &mut Traced) -> Result<()> {
    let Some(end) = colony.end() else {
        return Ok(());
    };
    let boot = Boot::of(colony, end);
    let admitted = boot.as_ref().map_or(end, |boot| boot.start);
    // The spec is saved just before a run is queued. If it was saved again since, the wait is lost.
    let queued = colony.written("spec.json").filter(|at| *at <= admitted);
    let start = queued.unwrap_or(admitted);

    let run = add_run(colony, start, end);
    if let Some(boot) = boot {
        if let Some(queued) = queued {
            colony.span(run, "queue", queued, admitted, colony.attributes());
            let waited = seconds_between(queued, admitted);
            let labels = Attributes::default();
            colony.report.measure(QUEUE_DURATION, waited, labels);
        }
        add_boot(colony, run, &boot);
    }
    let since = start.max(colony.reported.run_end.unwrap_or(start));
    model_calls::add(colony, run, since)?;
    add_events(colony, run, since);
    colony.reported.run_end = Some(end);
    Ok(())
}

fn add_run(colony: &mut Traced, start: SystemTime, end: SystemTime) -> SpanId {
    let record = &colony.record;
    // The stage of earlier work may stand in for how the command ended.
    let status = match (record.status, record.exit_code) {
        (Status::Denied | Status::NeedsHuman, Some(0)) => Status::Done,
        (Status::Denied | Status::NeedsHuman, _) => Status::Failed,
        (status, _) => status,
    };
    let has_failed = !matches!(status, Status::Done | Status::Stopped);
    let purpose = colony.spec.purpose.as_deref();
    let purpose = purpose.map(|text| text.rsplit_once(" for ").map_or(text, |(what, _)| what));
    let name = purpose.unwrap_or("run");

    let mut attributes = colony
        .attributes()
        .text("skep.status", status)
        .maybe("error.type", has_failed.then_some(status));
    if let Some(code) = record.exit_code {
        attributes = attributes.count("process.exit.code", code.into());
    }
    let run = colony.span(colony.root(), name, start, end, attributes.clone());
    let severity = if has_failed {
        Severity::Warn
    } else {
        Severity::Info
    };
    colony.log(run, end, severity, "skep.run.ended", attributes);
    let labels = Attributes::default()
        .text("skep.run.kind", name)
        .text("skep.status", status);
    let took = seconds_between(start, end);
    colony.report.measure(RUN_DURATION, took, labels);
    run
}

fn add_boot(colony: &mut Traced, run: SpanId, boot: &Boot) {
    let whole = colony.span(run, "boot", boot.start, boot.end, colony.attributes());
    let mut start = boot.start;
    for phase in &boot.phases {
        let end = start + phase.duration();
        colony.span(whole, &phase.name, start, end, colony.attributes());
        start = end;
    }
    let took = seconds_between(boot.start, boot.end);
    let labels = Attributes::default();
    colony.report.measure(BOOT_DURATION, took, labels);
}

/// Logs what was refused at the colony's boundaries. Paths, and all that its agent said, stay out.
fn add_events(colony: &mut Traced, run: SpanId, since: SystemTime) {
    let mut refusals = 0;
    for line in EventLog::read(&colony.spec.colony(), 0) {
        let time = from_milliseconds(line.time);
        if time < since {
            continue;
        }
        // A run ends at its first defeat, so that needs no limit, and no flood may hide it.
        if let LogEvent::Defeated(_) = line.event {
            let name = "skep.control.defeated";
            colony.log(run, time, Severity::Error, name, colony.attributes());
        }
        if refusals < MAX_EVENTS
            && let Some((name, attributes)) = refusal(&line.event, colony.attributes())
        {
            refusals += 1;
            colony.log(run, time, Severity::Warn, name, attributes);
        }
    }
}

/// The name and the attributes of the event's log record, if it is a refusal.
fn refusal(event: &LogEvent, attributes: Attributes) -> Option<(&'static str, Attributes)> {
    match event {
        LogEvent::Network(event @ skep_proxy::Event::Refused { origin, .. }) => {
            let attributes = attributes
                .maybe("skep.origin", origin.as_ref())
                .maybe("skep.reason", json!(event)["reason"].as_str());
            Some(("skep.network.refused", attributes))
        }
        LogEvent::Share(event) => {
            let attributes = attributes.maybe("skep.reason", json!(event)["kind"].as_str());
            Some(("skep.file.refused", attributes))
        }
        _ => None,
    }
}
