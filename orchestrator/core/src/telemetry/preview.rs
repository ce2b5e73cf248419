//! What would be sent, made by the code that sends it. It works while a switch is off, so that one
//! can look first.

use serde::Serialize;
use skep_model::{Error, Result};
use skep_redact::Redactor;
use skep_store::{Record, check_write_switch};
use skep_telemetry::metrics::Totals;
use skep_telemetry::{
    Batch, Collector, Folder, InstallId, Kind, Otlp, Outbox, Report, Shown, Switches, TraceId,
    Waiting,
};

use super::colony::{Traced, from_seconds};
use super::{periodic, reporter, run, usage, with_gauges};
use crate::Skep;

/// How one kind of telemetry stands, and its requests.
#[derive(Serialize)]
pub struct Preview {
    /// Which kind.
    pub kind: Kind,
    /// Whether it is on.
    pub on: bool,
    /// Whether a freeze, or `SKEP_NO_WRITE`, holds it back.
    pub held_back: bool,
    /// Why its last tries failed, if they did.
    pub failures: Vec<String>,
    /// What the requests are.
    pub source: Source,
    /// The requests.
    pub requests: Vec<Shown>,
}

/// Where the requests of a [`Preview`] come from.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// They wait to be sent.
    Outbox,
    /// They are what the end of this colony's last run makes.
    Colony(String),
    /// They are what would leave now.
    Present,
}

impl Skep {
    /// What that kind of telemetry sends. For OTLP it is the last run of `colony`; without one,
    /// whatever waits in the outbox, or else the last run of the newest colony that has ended.
    pub fn preview_telemetry(&self, kind: Kind, colony: Option<&str>) -> Result<Preview> {
        let switches = Switches::read(&self.folders)?;
        let on = switches.is_on(kind);
        let mut preview = Preview {
            kind,
            on,
            held_back: on && kind != Kind::Receiver && check_write_switch(&self.folders).is_err(),
            failures: reporter::failures(&Folder::of(&self.folders), kind),
            source: Source::Present,
            requests: Vec::new(),
        };
        match kind {
            Kind::Otlp => self.preview_otlp(switches.otlp, colony, &mut preview)?,
            Kind::Usage => {
                let post = usage::next(self, switches.usage.as_ref())?;
                preview.requests.push(post.shown());
            }
            Kind::Map => {
                let post = periodic::heartbeat(self, switches.map.as_ref())?;
                preview.requests.push(post.shown());
            }
            Kind::Receiver => {}
        }
        Ok(preview)
    }

    fn preview_otlp(
        &self,
        switch: Option<Otlp>,
        colony: Option<&str>,
        preview: &mut Preview,
    ) -> Result<()> {
        let otlp = switch.unwrap_or_else(|| Otlp {
            id: InstallId::unset(),
            since: 0,
            collector: Collector::default(),
        });
        let waiting = Outbox::of(&Folder::of(&self.folders)).waiting();
        let batches = if colony.is_none() && !waiting.is_empty() {
            preview.source = Source::Outbox;
            waiting.iter().filter_map(Waiting::read).collect()
        } else {
            let record = self.colony_to_preview(colony)?;
            if let Some(record) = &record {
                preview.source = Source::Colony(record.id.clone());
            }
            self.batches_of(record, &otlp)?
        };
        for batch in batches {
            if !preview.on || otlp.collector.url(batch.signal()).is_some() {
                let post = otlp.collector.post(&batch, &self.folders)?;
                preview.requests.push(post.shown());
            }
        }
        Ok(())
    }

    fn colony_to_preview(&self, id: Option<&str>) -> Result<Option<Record>> {
        let Some(id) = id else {
            let all = self.store()?.list()?.into_iter();
            let mut ended = all.filter(|record| record.ended.is_some() && record.parent.is_none());
            return Ok(ended.find(|record| self.colony(&record.id).spec_file().exists()));
        };
        let record = self.find(id)?;
        if record.ended.is_none() {
            return Err(Error::usage(format_args!(
                "colony {} is {}, and only a run that has ended is reported; name another",
                record.id, record.status
            )));
        }
        Ok(Some(record))
    }

    fn batches_of(&self, record: Option<Record>, otlp: &Otlp) -> Result<Vec<Batch>> {
        let mut totals = Totals::read(&Folder::of(&self.folders));
        let Some(record) = record else {
            let empty = Report::new(TraceId::of(&otlp.id, ""));
            let report = with_gauges(self, empty, &Redactor::new())?;
            totals.add(&report);
            return Ok(Batch::all_of(&report, &totals, otlp));
        };

        let spec = self.spec_to_read(&record.id)?;
        let earlier = Traced::new(&spec, record.clone(), otlp).reported;
        let is_counted = earlier.run_end >= record.ended.map(from_seconds);
        let mut colony = Traced::afresh(&spec, record, otlp);
        run::add(&mut colony)?;
        colony.add_root();
        // The totals have a run that was reported already, and must not get it twice.
        if is_counted {
            colony.report.forget_measurements();
        }
        let report = with_gauges(self, colony.report, &spec.redactor())?;
        totals.add(&report);
        Ok(Batch::all_of(&report, &totals, otlp))
    }
}
