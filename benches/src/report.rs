//! Samples, their statistics, and the table and JSON that show them.

use std::fmt::{self, Display};

use serde::Serialize;

/// The subject that every other is a peer of.
pub(crate) const SKEP: &str = "skep";

/// Which way a measure improves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Better {
    /// As with time and memory.
    Lower,
    /// As with throughput.
    Higher,
}

/// Something that is measured for skep and its peers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Measure {
    /// Scripts depend on this spelling.
    name: &'static str,
    unit: &'static str,
    better: Better,
}

impl Measure {
    pub(crate) const fn lower(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit, better: Better::Lower }
    }

    pub(crate) const fn higher(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit, better: Better::Higher }
    }
}

/// The machine that a report is true of.
#[derive(Debug, Serialize)]
struct Host {
    cpu: String,
    cores: usize,
    kernel: String,
    /// Times from the lab mean something only as ratios.
    lab: bool,
    /// False for a debug build of skep, whose figures are too low.
    optimised: bool,
}

/// All samples of one run. [`Display`] gives the table.
#[derive(Debug)]
pub struct Report {
    host: Host,
    series: Vec<Series>,
    notes: Vec<String>,
}

/// One subject's samples of one measure.
#[derive(Debug)]
struct Series {
    measure: Measure,
    subject: String,
    sorted: Vec<f64>,
}

#[derive(Serialize)]
struct Row<'a> {
    measure: &'a str,
    subject: &'a str,
    median: f64,
    p99: f64,
    unit: &'a str,
    better: Better,
    samples: usize,
    /// The interquartile range, as a fraction of the median.
    spread: f64,
    /// On a peer's row: skep's median divided by the peer's.
    ratio: Option<f64>,
}

impl Report {
    /// An empty report about this machine.
    pub fn of_this_host() -> Self {
        let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let cpu = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let host = Host {
            cpu: cpu.map_or("unknown CPU", |(_, name)| name.trim()).into(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            lab: skep_lab::inside(),
            optimised: !cfg!(debug_assertions),
        };
        Self { host, series: Vec::new(), notes: Vec::new() }
    }

    /// Adds one sample.
    pub(crate) fn record(&mut self, measure: Measure, subject: &str, value: f64) {
        match self.series.iter_mut().find(|series| series.measure == measure && series.subject == subject) {
            Some(series) => series.sorted.insert(series.sorted.partition_point(|&other| other < value), value),
            None => {
                let last = self.series.iter().rposition(|series| series.measure == measure);
                let place = last.map_or(self.series.len(), |last| last + 1);
                self.series.insert(place, Series { measure, subject: subject.into(), sorted: vec![value] });
            }
        }
    }

    /// Adds a line that a reader needs, such as why a peer is missing.
    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Whether nothing was measured.
    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    /// The report as one line of JSON.
    pub fn json(&self) -> String {
        serde_json::json!({ "host": self.host, "results": self.rows(), "notes": self.notes }).to_string()
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let rows = self.series.iter().map(|Series { measure, subject, sorted }| {
            let median = quantile(sorted, 0.5);
            let ours =
                self.series.iter().find(|ours| ours.measure == *measure && ours.subject == SKEP && subject != SKEP);
            let range = quantile(sorted, 0.75) - quantile(sorted, 0.25);
            Row {
                measure: measure.name,
                subject,
                median,
                p99: quantile(sorted, 0.99),
                unit: measure.unit,
                better: measure.better,
                samples: sorted.len(),
                spread: if median == 0.0 { 0.0 } else { range / median.abs() },
                ratio: ours.map(|ours| quantile(&ours.sorted, 0.5) / median).filter(|ratio| ratio.is_finite()),
            }
        });
        rows.collect()
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Host { cpu, cores, kernel, lab, optimised } = &self.host;
        let label = if *lab { "lab (emulated: only the ratios of times mean anything)" } else { "host" };
        let build = if *optimised { "" } else { ", debug build" };
        writeln!(out, "{label}: {cpu}, cores: {cores}, Linux {kernel}{build}\n")?;

        let mut table =
            vec![["measure", "subject", "median", "p99", "unit", "spread", "n", "skep/peer"].map(String::from)];
        for row in self.rows() {
            let better = if row.better == Better::Lower { "lower" } else { "higher" };
            table.push([
                row.measure.into(),
                row.subject.into(),
                figure(row.median),
                figure(row.p99),
                row.unit.into(),
                format!("{:.0}%", row.spread * 100.0),
                row.samples.to_string(),
                row.ratio.map(|ratio| format!("{ratio:.2}× ({better} is better)")).unwrap_or_default(),
            ]);
        }
        let width = |column: usize| table.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
        for cells in &table {
            let padded = cells.iter().enumerate().map(|(column, cell)| match column {
                2 | 3 | 5 | 6 => format!("{cell:>0$}", width(column)),
                _ => format!("{cell:<0$}", width(column)),
            });
            writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))
    }
}

/// Interpolates between the two nearest of the samples, of which there is at least one.
fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let place = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

pub(crate) fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOT: Measure = Measure { name: "cold-boot", unit: "ms", better: Better::Lower };

    fn sample() -> Report {
        let mut report = Report::of_this_host();
        for value in [50.0, 10.0, 40.0, 20.0, 30.0] {
            report.record(BOOT, SKEP, value);
            report.record(Measure { name: "other", ..BOOT }, "alone", 0.0);
            report.record(BOOT, "qemu", value * 4.0);
        }
        report
    }

    #[test]
    fn json_has_each_subjects_statistics_and_skeps_ratio_to_each_peer() {
        let json: serde_json::Value = serde_json::from_str(&sample().json()).unwrap();
        let [skep, qemu, alone] = &json["results"].as_array().unwrap()[..] else { panic!("{json}") };
        assert!(skep["measure"] == "cold-boot" && skep["subject"] == "skep" && skep["unit"] == "ms");
        assert_eq!((skep["median"].as_f64(), skep["p99"].as_f64()), (Some(30.0), Some(49.6)));
        assert_eq!((skep["spread"].as_f64(), qemu["ratio"].as_f64()), (Some(20.0 / 30.0), Some(0.25)));
        assert!(skep["ratio"].is_null() && alone["ratio"].is_null() && alone["spread"] == 0.0);
    }

    #[test]
    fn a_table_from_the_lab_says_so() {
        let mut report = sample();
        report.host.lab = true;
        let table = report.to_string();
        assert!(table.starts_with("lab ") && table.contains("0.25× (lower is better)"), "{table}");
    }
}
