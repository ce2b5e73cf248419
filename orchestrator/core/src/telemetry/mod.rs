//! Telemetry: the hooks at the end of a run and of a job.
//!
//! No process sees a colony's whole life, so its trace is put together afterwards from what is
//! stored: `run` and `job` each add their spans to a trace whose id follows from the colony. A hook
//! only writes to the outbox. The `reporter`, a process of its own, does the sending.

mod colony;
mod gauges;
mod job;
mod model_calls;
mod periodic;
mod preview;
mod reporter;
mod run;
mod switching;
mod usage;

use skep_model::Result;
use skep_redact::Redactor;
use skep_store::StoredSpec;
use skep_telemetry::metrics::Totals;
use skep_telemetry::{
    Batch, Folder, Otlp, Outbox, Redacted, Report, Signal, Switches, Turn, Variables,
};

pub(crate) use self::job::JobWatch;
pub use self::periodic::report_periodically;
pub use self::preview::{Preview, Source};
pub(crate) use self::reporter::run_reporter;
use crate::Skep;

/// Reports a run that has ended. This is the last step of every run.
pub(crate) fn run_ended(skep: &Skep, spec: &StoredSpec) {
    let reported = report(skep, |otlp| {
        // A colony whose start failed may be gone, and one whose member died is queued again.
        let record = skep.store()?.get(&spec.id)?;
        let Some(record) = record.filter(|record| !record.status.is_live()) else {
            return Ok(None);
        };
        let mut colony = colony::Traced::new(spec, record, otlp);
        run::add(&mut colony)?;
        Ok(Some((colony.finish()?, spec.redactor())))
    });
    warn_of(reported);
}

/// Telemetry never fails the work that it is about.
fn warn_of(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("telemetry: {error}");
    }
}

/// Puts the report that `make` returns in the outbox, if OTLP is on, and has all that is due sent.
fn report(
    skep: &Skep,
    make: impl FnOnce(&Otlp) -> Result<Option<(Report, Redactor)>>,
) -> Result<()> {
    let mut switches = Switches::read(&skep.folders)?;
    let mut added = Ok(());
    if switches.otlp.is_some() {
        let folder = Folder::of(&skep.folders);
        folder.create()?;
        let turn = folder.take_turn()?;
        // It may have been turned off while this process waited for its turn.
        switches = Switches::read(&skep.folders)?;
        let variables = Variables::from_env();
        if let Some(otlp) = &switches.otlp
            && !Signal::ALL.iter().all(|signal| variables.forbid(*signal))
        {
            added = make(otlp).and_then(|made| match made {
                Some((report, redactor)) => {
                    let report = with_gauges(skep, report, &redactor)?;
                    add_to_outbox(&report, otlp, &variables, &turn)
                }
                None => Ok(()),
            });
        }
    }
    reporter::start(&skep.folders, &switches)?;
    added
}

/// Completes a report with how the install stands now, and redacts it.
fn with_gauges(skep: &Skep, mut report: Report, redactor: &Redactor) -> Result<Redacted> {
    gauges::measure(skep, &mut report)?;
    Ok(report.redacted(redactor))
}

fn add_to_outbox(report: &Redacted, otlp: &Otlp, variables: &Variables, turn: &Turn) -> Result<()> {
    let mut totals = Totals::read(turn.folder());
    if !variables.forbid(Signal::Metrics) {
        totals.add(report);
        totals.save(turn)?;
    }
    let outbox = Outbox::of(turn.folder());
    for batch in Batch::all_of(report, &totals, otlp) {
        let signal = batch.signal();
        if otlp.collector.url(signal).is_some() && !variables.forbid(signal) {
            outbox.add(&batch, turn)?;
        }
    }
    Ok(())
}
