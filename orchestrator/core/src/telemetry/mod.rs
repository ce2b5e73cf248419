//! Telemetry: its switches, and the hooks at the end of a run and of a job.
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
mod usage;

use skep_model::{Error, Progress, Result};
use skep_redact::Redactor;
use skep_store::activity::Action;
use skep_store::{StoredSpec, now};
use skep_telemetry::metrics::Totals;
use skep_telemetry::{
    Batch, Collector, Destination, Folder, InstallId, Installs, Kind, Otlp, Outbox, Redacted,
    Report, Signal, Switches, Turn, Variables,
};

pub(crate) use self::job::JobWatch;
pub use self::periodic::report_periodically;
pub use self::preview::{Preview, Source};
pub(crate) use self::reporter::run_reporter;
use crate::Skep;

impl Skep {
    /// Turns one kind of telemetry on, or changes its address to `to`. For OTLP this reads the
    /// `OTEL_*` variables, and keeps what they say.
    pub fn turn_telemetry_on(
        &self,
        kind: Kind,
        to: Option<&str>,
        progress: &mut dyn Progress,
    ) -> Result<Switches> {
        let folder = Folder::of(&self.folders);
        folder.create()?;
        let turn = folder.take_turn()?;
        let mut switches = Switches::read(&self.folders)?;
        match (kind, to) {
            (Kind::Otlp, _) => switches.otlp = Some(self.otlp(to, switches.otlp, progress)?),
            (Kind::Usage, Some(to)) => switches.usage = Some(Destination::new(to, switches.usage)?),
            (Kind::Map, Some(to)) => switches.map = Some(Destination::new(to, switches.map)?),
            (Kind::Usage | Kind::Map, None) => {
                return Err(Error::usage(format_args!(
                    "{kind} has no default address; add --to URL, with the address of a `skep serve` that receives it"
                )));
            }
            (Kind::Receiver, None) => {
                switches.receiver.get_or_insert(InstallId::random()?);
            }
            (Kind::Receiver, Some(_)) => {
                return Err(Error::usage(
                    "the receiver listens where `skep serve` does; leave --to out",
                ));
            }
        }
        switches.save(&self.folders, &turn)?;
        reporter::forget_failures(kind, &turn)?;
        drop(turn);

        self.record(Action::Setting, format_args!("telemetry: {kind} is on"));
        // What waited for a wrong address can go now.
        if kind == Kind::Otlp {
            self.send_waiting_telemetry()?;
        }
        Ok(switches)
    }

    fn otlp(
        &self,
        to: Option<&str>,
        earlier: Option<Otlp>,
        progress: &mut dyn Progress,
    ) -> Result<Otlp> {
        let mut variables = Variables::from_env();
        let collector = Collector::new(to, &mut variables, &self.folders)?;
        let unused = variables.unused();
        if !unused.is_empty() {
            progress.say(format_args!("not used: {}", unused.join(", ")));
        }
        if collector.exposes_headers() {
            progress.say("the headers go over plain HTTP, where the network can read them; prefer an https:// address");
        }
        Ok(match earlier {
            Some(earlier) => Otlp {
                collector,
                ..earlier
            },
            None => Otlp {
                id: InstallId::random()?,
                since: now(),
                collector,
            },
        })
    }

    /// Turns one kind off, or else all. Its id is forgotten, and what waits to be sent is dropped.
    pub fn turn_telemetry_off(&self, kind: Option<Kind>) -> Result<()> {
        let folder = Folder::of(&self.folders);
        folder.create()?;
        let turn = folder.take_turn()?;
        // To turn all off needs no reading, so it also mends a damaged file.
        let mut switches = Switches::default();
        if let Some(kind) = kind {
            switches = Switches::read(&self.folders)?;
            switches.turn_off(kind);
        }
        switches.save(&self.folders, &turn)?;

        if switches.otlp.is_none() {
            Outbox::of(&folder).clear(&turn)?;
            Totals::forget(&turn)?;
        }
        if switches.receiver.is_none() {
            Installs::forget_usage(&turn)?;
        }
        for off in Kind::ALL.into_iter().filter(|kind| !switches.is_on(*kind)) {
            reporter::forget_failures(off, &turn)?;
        }
        let name = kind.map_or("all".to_owned(), |kind| kind.to_string());
        self.record(Action::Setting, format_args!("telemetry: {name} is off"));
        Ok(())
    }

    /// Starts the reporter, if anything waits or is due.
    pub(crate) fn send_waiting_telemetry(&self) -> Result<()> {
        reporter::start(&self.folders, &Switches::read(&self.folders)?)
    }
}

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
