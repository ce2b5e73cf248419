//! A colony whose trace is being added to, and the note of what that trace has already.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use skep_model::{Context, Result, Stage, text};
use skep_store::{Record, StoredSpec};
use skep_telemetry::{Attributes, Log, Otlp, Report, Severity, Span, SpanId, TraceId};

/// `traced.json` in a colony's folder: what has been reported of it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Reported {
    /// The note is void for any other trace, as after OTLP was turned off and on.
    trace: String,
    has_root: bool,
    /// When the last run that was reported ended.
    pub(super) run_end: Option<SystemTime>,
    /// The position of its last entry in the ledger.
    pub(super) position: u64,
    pub(super) stage: Option<Stage>,
}

/// A colony, with the report that is being made of it.
pub(super) struct Traced<'a> {
    pub(super) spec: &'a StoredSpec,
    pub(super) record: Record,
    pub(super) report: Report,
    pub(super) reported: Reported,
}

pub(super) fn from_seconds(seconds: i64) -> SystemTime {
    from_milliseconds(u64::try_from(seconds).unwrap_or(0).saturating_mul(1000))
}

pub(super) fn from_milliseconds(milliseconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds)
}

pub(super) fn seconds_between(start: SystemTime, end: SystemTime) -> f64 {
    end.duration_since(start).unwrap_or_default().as_secs_f64()
}

fn note_path(spec: &StoredSpec) -> PathBuf {
    spec.colony().folder.join("traced.json")
}

impl<'a> Traced<'a> {
    /// Goes on from what has been reported.
    pub(super) fn new(spec: &'a StoredSpec, record: Record, otlp: &Otlp) -> Self {
        let mut colony = Self::afresh(spec, record, otlp);
        let note = fs::read(note_path(spec)).unwrap_or_default();
        if let Ok(reported) = serde_json::from_slice::<Reported>(&note)
            && reported.trace == colony.reported.trace
        {
            colony.reported = reported;
        }
        colony
    }

    /// As if nothing had been reported. A child colony is part of its parent's trace.
    pub(super) fn afresh(spec: &'a StoredSpec, record: Record, otlp: &Otlp) -> Self {
        let trace = TraceId::of(&otlp.id, spec.parent.as_ref().unwrap_or(&spec.id));
        Self {
            spec,
            record,
            report: Report::new(trace),
            reported: Reported {
                trace: trace.to_hex(),
                ..Reported::default()
            },
        }
    }

    /// What each span and log record says of the colony.
    pub(super) fn attributes(&self) -> Attributes {
        Attributes::default().text("skep.colony.id", &self.spec.id)
    }

    pub(super) fn root(&self) -> SpanId {
        self.report.trace.span("colony")
    }

    /// When the file `name` in its folder was last written.
    pub(super) fn written(&self, name: &str) -> Option<SystemTime> {
        let path = self.spec.colony().folder.join(name);
        fs::metadata(path).and_then(|file| file.modified()).ok()
    }

    /// When its last run ended. The store has only the second, and the row's copy tells the rest.
    pub(super) fn end(&self) -> Option<SystemTime> {
        let second = from_seconds(self.record.ended?);
        let written = self.written("record.json").unwrap_or(second);
        Some(written.clamp(second, second + Duration::from_secs(1)))
    }

    /// Adds a span, and returns its id.
    pub(super) fn span(
        &mut self,
        parent: SpanId,
        name: &str,
        start: SystemTime,
        end: SystemTime,
        attributes: Attributes,
    ) -> SpanId {
        let number = self.report.spans.len();
        let unique = format_args!("{} {name} {start:?} {number}", self.spec.id);
        let id = self.report.trace.span(unique);
        self.report.spans.push(Span {
            id,
            parent: Some(parent),
            name: name.to_owned(),
            is_request: false,
            start,
            end,
            attributes,
        });
        id
    }

    pub(super) fn log(
        &mut self,
        span: SpanId,
        time: SystemTime,
        severity: Severity,
        name: &'static str,
        attributes: Attributes,
    ) {
        self.report.logs.push(Log {
            span,
            time,
            severity,
            name,
            attributes,
        });
    }

    /// Adds the trace's root, if that is still to be sent. A span cannot be changed once
    /// it is sent, so the root ends with the first run, and later spans reach beyond it.
    pub(super) fn add_root(&mut self) {
        if self.reported.has_root || self.spec.parent.is_some() {
            return;
        }
        let Some(end) = self.end() else {
            return;
        };
        self.reported.has_root = true;

        // The folder is made before set-up runs, and the row only afterwards.
        let created = from_seconds(self.record.created);
        let made = fs::metadata(self.spec.colony().folder).and_then(|folder| folder.created());
        let made = made.ok().filter(|made| *made <= end);
        let attributes = self
            .attributes()
            .maybe("gen_ai.agent.name", self.record.agent.as_ref())
            .maybe("skep.repository", self.record.origin.as_ref());
        self.report.spans.push(Span {
            id: self.root(),
            parent: None,
            name: "colony".to_owned(),
            is_request: false,
            start: made.unwrap_or(created),
            end,
            attributes,
        });
    }

    /// Notes what the report has, and returns it.
    pub(super) fn finish(mut self) -> Result<Report> {
        self.add_root();
        fs::write(note_path(self.spec), text::json(&self.reported))
            .cannot("note what was reported of the colony")?;
        Ok(self.report)
    }
}
