//! The spans, logs and measurements of one piece of work, and the one place where they are redacted.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use skep_model::text;
use skep_redact::Redactor;

use crate::InstallId;
use crate::metrics::{Instrument, Measurement};

/// Each string is cut to this many characters. All are names, and a guest chooses some.
const TEXT_WIDTH: usize = 256;

/// The trace of one colony. Any process can work it out.
#[derive(Clone, Copy)]
pub struct TraceId(pub(crate) [u8; 16]);

/// A span's id, which follows from its trace and a name.
#[derive(Clone, Copy)]
pub struct SpanId(pub(crate) [u8; 8]);

fn digest<const N: usize>(scope: &[u8], name: &str) -> [u8; N] {
    let hash = Sha256::new_with_prefix(scope).chain_update(name).finalize();
    std::array::from_fn(|index| hash[index])
}

impl TraceId {
    /// A colony's id is short, so the install's is mixed in.
    pub fn of(install: &InstallId, colony: &str) -> Self {
        Self(digest(install.as_str().as_bytes(), colony))
    }

    /// The span that `name` stands for in this trace.
    pub fn span(&self, name: impl Display) -> SpanId {
        SpanId(digest(&self.0, &name.to_string()))
    }

    /// As a collector shows it.
    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

#[derive(Clone)]
pub(crate) enum Value {
    Text(String),
    Count(i64),
    Amount(f64),
}

/// Named values. The names are skep's own.
#[derive(Clone, Default)]
pub struct Attributes(pub(crate) BTreeMap<&'static str, Value>);

impl Attributes {
    /// Adds a string.
    #[must_use]
    pub fn text(mut self, name: &'static str, value: impl Display) -> Self {
        self.0.insert(name, Value::Text(value.to_string()));
        self
    }

    /// Adds a string, if there is one.
    #[must_use]
    pub fn maybe(self, name: &'static str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.text(name, value),
            None => self,
        }
    }

    /// Adds a whole number.
    #[must_use]
    pub fn count(mut self, name: &'static str, value: u64) -> Self {
        let value = value.try_into().unwrap_or(i64::MAX);
        self.0.insert(name, Value::Count(value));
        self
    }

    /// Adds a number with a fraction.
    #[must_use]
    pub fn amount(mut self, name: &'static str, value: f64) -> Self {
        self.0.insert(name, Value::Amount(value));
        self
    }

    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.values_mut().filter_map(|value| match value {
            Value::Text(text) => Some(text),
            Value::Count(_) | Value::Amount(_) => None,
        })
    }
}

/// Something that took time.
pub struct Span {
    /// Its id.
    pub id: SpanId,
    /// `None` for the trace's root.
    pub parent: Option<SpanId>,
    /// What it was.
    pub name: String,
    /// Whether it was a request to another service.
    pub is_request: bool,
    /// When it began.
    pub start: SystemTime,
    /// When it ended.
    pub end: SystemTime,
    /// What else is known. With `error.type`, the span counts as failed.
    pub attributes: Attributes,
}

/// How much a log record matters.
#[derive(Clone, Copy)]
pub enum Severity {
    /// All is well.
    Info,
    /// Something was refused, or did not succeed.
    Warn,
    /// The guest defeated a control.
    Error,
}

/// Something that happened.
pub struct Log {
    /// The span in which it did.
    pub span: SpanId,
    /// When.
    pub time: SystemTime,
    /// How much it matters.
    pub severity: Severity,
    /// The event's name, which is also the record's body.
    pub name: &'static str,
    /// What else is known.
    pub attributes: Attributes,
}

/// All that is to be said of one run or job.
pub struct Report {
    /// The trace that it belongs to.
    pub trace: TraceId,
    /// Its spans.
    pub spans: Vec<Span>,
    /// Its log records.
    pub logs: Vec<Log>,
    pub(crate) measurements: Vec<Measurement>,
}

/// A [`Report`] whose every string has passed the redactor. Nothing else can be encoded or counted.
pub struct Redacted(pub(crate) Report);

impl Report {
    /// An empty one.
    pub fn new(trace: TraceId) -> Self {
        Self {
            trace,
            spans: Vec::new(),
            logs: Vec::new(),
            measurements: Vec::new(),
        }
    }

    /// Adds a measurement. Only the strings of `labels` are kept.
    pub fn measure(&mut self, instrument: &'static Instrument, value: f64, labels: Attributes) {
        self.measurements.push(Measurement {
            instrument,
            value,
            labels,
        });
    }

    /// Drops the measurements that it has so far.
    pub fn forget_measurements(&mut self) {
        self.measurements.clear();
    }

    /// Redacts it. Invisible characters go first and the cut comes last, so that the redactor sees
    /// each string as a reader would, and whole.
    pub fn redacted(mut self, redactor: &Redactor) -> Redacted {
        let mut texts = Vec::new();
        for span in &mut self.spans {
            texts.push(&mut span.name);
            texts.extend(span.attributes.texts());
        }
        for log in &mut self.logs {
            texts.extend(log.attributes.texts());
        }
        for measurement in &mut self.measurements {
            texts.extend(measurement.labels.texts());
        }

        // The same few names come again and again, and the end of a run waits for this.
        let mut known = BTreeMap::new();
        for string in texts {
            let clean = known.entry(string.clone()).or_insert_with(|| {
                text::shortened(&redactor.redact_str(&text::visible(string)), TEXT_WIDTH)
            });
            string.clone_from(clean);
        }
        Redacted(self)
    }
}
