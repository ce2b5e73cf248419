//! Every metric, and their totals.
//!
//! No process lives long enough to keep a cumulative metric, so all add to one file.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use skep_model::Result;

use crate::report::Value;
use crate::{Attributes, Folder, Redacted, Turn};

const FILE: &str = "totals-1.json";
/// The most sets of labels that one metric has. A guest names the model, and could make up any
/// number of them. What does not fit is added up under [`OVERFLOW`].
const MAX_SERIES: usize = 200;
const OVERFLOW: &str = "otel.metric.overflow";

/// From a spare's start to a long day's run.
const WORK_SECONDS: &[f64] = &[
    0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 15., 60., 300., 900., 3600., 14400.,
];
/// These two are what the GenAI conventions advise.
const CALL_SECONDS: &[f64] = &[
    0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92,
];
const CALL_TOKENS: &[f64] = &[
    1., 4., 16., 64., 256., 1024., 4096., 16384., 65536., 262144., 1048576., 4194304., 16777216.,
    67108864.,
];

/// How an instrument's measurements add up.
#[derive(Clone, Copy)]
pub enum Shape {
    /// The last one counts.
    Gauge,
    /// Their sum counts.
    Counter,
    /// They are sorted into buckets with these upper bounds.
    Histogram(&'static [f64]),
}

/// A metric's definition.
pub struct Instrument {
    /// Its name in OTLP.
    pub name: &'static str,
    /// Its unit, in UCUM.
    pub unit: &'static str,
    /// What it measures.
    pub description: &'static str,
    /// How it adds up.
    pub shape: Shape,
}

macro_rules! instruments {
    ($($constant:ident = $name:literal, $unit:literal, $shape:expr, $description:literal;)*) => {
        $(
            #[doc = $description]
            pub const $constant: &Instrument = &Instrument {
                name: $name,
                unit: $unit,
                description: $description,
                shape: $shape,
            };
        )*
        /// Every metric that skep sends.
        pub const ALL: &[&Instrument] = &[$($constant),*];
    };
}

instruments! {
    COLONIES = "skep.colonies", "{colony}", Shape::Gauge, "Colonies in the store.";
    NEEDING_PERSON = "skep.colonies.needing_person", "{colony}", Shape::Gauge, "Colonies that wait for a person.";
    DOLLARS_TODAY = "skep.spent_today.dollars", "{USD}", Shape::Gauge, "Spent on models since midnight UTC.";
    TOKENS_TODAY = "skep.spent_today.tokens", "{token}", Shape::Gauge, "Tokens used since midnight UTC.";
    QUEUE_DURATION = "skep.queue.duration", "s", Shape::Histogram(WORK_SECONDS), "How long a run waited to start.";
    BOOT_DURATION = "skep.boot.duration", "s", Shape::Histogram(WORK_SECONDS), "How long a colony took to start.";
    RUN_DURATION = "skep.run.duration", "s", Shape::Histogram(WORK_SECONDS), "How long a run took.";
    JOB_DURATION = "skep.job.duration", "s", Shape::Histogram(WORK_SECONDS), "How long a job took.";
    MODEL_COST = "skep.model.cost", "{USD}", Shape::Counter, "What the model calls with a known price cost.";
    CALL_DURATION = "gen_ai.client.operation.duration", "s", Shape::Histogram(CALL_SECONDS), "How long a model call took.";
    TOKEN_USAGE = "gen_ai.client.token.usage", "{token}", Shape::Histogram(CALL_TOKENS), "The tokens of a model call.";
}

pub(crate) struct Measurement {
    pub(crate) instrument: &'static Instrument,
    pub(crate) value: f64,
    pub(crate) labels: Attributes,
}

/// What was measured with one set of labels.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Series {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) sum: f64,
    /// A histogram's counts. The last is for what is above every bound.
    pub(crate) buckets: Vec<u64>,
}

/// All that was measured since OTLP was turned on, by the metric's name.
#[derive(Serialize, Deserialize)]
pub struct Totals {
    pub(crate) start: SystemTime,
    pub(crate) series: BTreeMap<String, Vec<Series>>,
}

impl Totals {
    /// The stored totals. If they are lost they start again, which a collector takes as a restart.
    pub fn read(folder: &Folder) -> Self {
        folder.read(FILE).unwrap_or_else(|| Self {
            start: SystemTime::now(),
            series: BTreeMap::new(),
        })
    }

    /// Stores them.
    pub fn save(&self, turn: &Turn) -> Result<()> {
        turn.write(FILE, self)
    }

    /// Removes the stored totals.
    pub fn forget(turn: &Turn) -> Result<()> {
        turn.remove(FILE)
    }

    /// Adds the report's measurements. Its gauges replace all earlier ones.
    pub fn add(&mut self, report: &Redacted) {
        for gauge in ALL.iter().filter(|one| matches!(one.shape, Shape::Gauge)) {
            // A status that no colony has any more must drop to 0, or a chart would keep its count.
            for series in self.series.get_mut(gauge.name).into_iter().flatten() {
                series.sum = 0.0;
            }
        }
        for measurement in &report.0.measurements {
            let series = self.series_for(measurement);
            series.sum += measurement.value;
            if let Shape::Histogram(bounds) = measurement.instrument.shape {
                series.buckets.resize(bounds.len() + 1, 0);
                series.buckets[bounds.partition_point(|bound| *bound < measurement.value)] += 1;
            }
        }
    }

    fn series_for(&mut self, measurement: &Measurement) -> &mut Series {
        let mut labels = BTreeMap::new();
        for (name, value) in &measurement.labels.0 {
            if let Value::Text(text) = value {
                labels.insert((*name).to_owned(), text.clone());
            }
        }
        let name = measurement.instrument.name.to_owned();
        let all = self.series.entry(name).or_default();
        if all.len() >= MAX_SERIES && all.iter().all(|series| series.labels != labels) {
            labels = BTreeMap::from([(OVERFLOW.to_owned(), "true".to_owned())]);
        }

        let known = all.iter().position(|series| series.labels == labels);
        let index = known.unwrap_or_else(|| {
            all.push(Series {
                labels,
                ..Series::default()
            });
            all.len() - 1
        });
        &mut all[index]
    }
}

#[cfg(test)]
mod tests {
    use skep_redact::Redactor;

    use super::*;
    use crate::{InstallId, Report, TraceId};

    fn totals_of(reports: impl IntoIterator<Item = (&'static Instrument, f64, String)>) -> Totals {
        let mut totals = Totals {
            start: SystemTime::now(),
            series: BTreeMap::new(),
        };
        let redactor = Redactor::new();
        for (instrument, value, label) in reports {
            let mut report = Report::new(TraceId::of(&InstallId::unset(), "a1"));
            report.measure(instrument, value, Attributes::default().text("a", label));
            totals.add(&report.redacted(&redactor));
        }
        totals
    }

    #[test]
    fn labels_past_the_limit_are_added_up_in_one_series() {
        let totals = totals_of((0..MAX_SERIES + 5).map(|n| (MODEL_COST, 1.0, n.to_string())));
        let all = &totals.series[MODEL_COST.name];
        assert_eq!(all.len(), MAX_SERIES + 1);
        assert_eq!(all[MAX_SERIES].labels[OVERFLOW], "true");
        assert_eq!(all[MAX_SERIES].sum, 5.0);
    }

    #[test]
    fn a_value_on_a_bound_is_in_that_bounds_bucket() {
        let totals = totals_of([4.0, 5.0].map(|tokens| (TOKEN_USAGE, tokens, String::new())));
        assert_eq!(totals.series[TOKEN_USAGE.name][0].buckets[..3], [0, 1, 1]);
    }

    #[test]
    fn a_gauge_that_is_no_longer_measured_drops_to_zero() {
        let totals = totals_of(["held", "done"].map(|status| (COLONIES, 2.0, status.to_owned())));
        let values = totals.series[COLONIES.name].iter().map(|series| series.sum);
        assert_eq!(Vec::from_iter(values), [0.0, 2.0]);
    }
}
