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
        Self {
            name,
            unit,
            better: Better::Lower,
        }
    }

    pub(crate) const fn higher(name: &'static str, unit: &'static str) -> Self {
        Self {
            name,
            unit,
            better: Better::Higher,
        }
    }
}

/// The machine on which a report was measured.
#[derive(Debug, Serialize)]
struct Host {
    cpu: String,
    cores: usize,
    kernel: String,
    /// Times from the lab mean something only as ratios.
    lab: bool,
    /// False for a debug build of skep, whose figures are too low.
    optimised: bool,
    memory_mib: u64,
    is_virtual: bool,
    /// Its version.
    skep: &'static str,
}

/// All samples of one run. [`Display`] gives the table.
#[derive(Debug)]
pub struct Report {
    host: Host,
    /// What would measure the same again. It has no path.
    command: String,
    /// Those of one measure stand together, in the order in which they were first recorded.
    series: Vec<Series>,
    notes: Vec<String>,
}

/// One subject's samples of one measure.
#[derive(Debug)]
struct Series {
    measure: Measure,
    subject: String,
    /// The samples, from the least on. There is at least one.
    sorted: Vec<f64>,
}

impl Series {
    fn median(&self) -> f64 {
        quantile(&self.sorted, 0.5)
    }

    /// The interquartile range, as a fraction of the median.
    fn spread(&self) -> f64 {
        let median = self.median();
        if median == 0.0 {
            return 0.0;
        }
        let range = quantile(&self.sorted, 0.75) - quantile(&self.sorted, 0.25);
        range / median.abs()
    }
}

/// The statistics of one series, as the table and the JSON show them.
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
    /// An empty report about this machine, of what `command` measures.
    pub fn of_this_host(command: String) -> Self {
        let flags = cpu_fact("flags").unwrap_or_default();
        let host = Host {
            cpu: cpu_fact("model name").unwrap_or_else(|| "unknown CPU".into()),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            lab: skep_lab::inside(),
            optimised: !cfg!(debug_assertions),
            memory_mib: rustix::system::sysinfo().totalram >> 20,
            is_virtual: flags.split(' ').any(|flag| flag == "hypervisor"),
            skep: env!("CARGO_PKG_VERSION"),
        };
        Self {
            host,
            command,
            series: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Adds one sample.
    pub(crate) fn record(&mut self, measure: Measure, subject: &str, value: f64) {
        if let Some(index) = self.index_of(measure, subject) {
            let sorted = &mut self.series[index].sorted;
            let place = sorted.partition_point(|&other| other < value);
            sorted.insert(place, value);
            return;
        }

        let place = match self
            .series
            .iter()
            .rposition(|series| series.measure == measure)
        {
            Some(last_of_measure) => last_of_measure + 1,
            None => self.series.len(),
        };
        let series = Series {
            measure,
            subject: subject.into(),
            sorted: vec![value],
        };
        self.series.insert(place, series);
    }

    /// Records the samples of one measure and subject under another too, as a peer there.
    pub(crate) fn repeat(&mut self, from: (Measure, &str), to: (Measure, &str)) {
        if let Some(index) = self.index_of(from.0, from.1) {
            for value in self.series[index].sorted.clone() {
                self.record(to.0, to.1, value);
            }
        }
    }

    fn index_of(&self, measure: Measure, subject: &str) -> Option<usize> {
        self.series
            .iter()
            .position(|series| series.measure == measure && series.subject == subject)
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
        serde_json::json!({
            "host": self.host,
            "command": self.command,
            "results": self.rows(),
            "notes": self.notes,
        })
        .to_string()
    }

    fn rows(&self) -> Vec<Row<'_>> {
        self.series
            .iter()
            .map(|series| Row {
                measure: series.measure.name,
                subject: &series.subject,
                median: series.median(),
                p99: quantile(&series.sorted, 0.99),
                unit: series.measure.unit,
                better: series.measure.better,
                samples: series.sorted.len(),
                spread: series.spread(),
                ratio: self.ratio_to(series),
            })
            .collect()
    }

    /// skep's median divided by that of `peer`. `None` for skep itself, or if there is no such
    /// number.
    fn ratio_to(&self, peer: &Series) -> Option<f64> {
        if peer.subject == SKEP {
            return None;
        }
        let skep = &self.series[self.index_of(peer.measure, SKEP)?];
        let ratio = skep.median() / peer.median();
        if ratio.is_finite() { Some(ratio) } else { None }
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Host {
            cpu,
            cores,
            kernel,
            lab,
            optimised,
            ..
        } = &self.host;
        let label = if *lab {
            "lab (emulated: only the ratios of times mean anything)"
        } else {
            "host"
        };
        let build = if *optimised { "" } else { ", debug build" };
        writeln!(
            out,
            "{label}: {cpu}, cores: {cores}, Linux {kernel}{build}\n"
        )?;

        let mut table = vec![HEADINGS.map(String::from)];
        table.extend(self.rows().iter().map(Row::cells));
        write_table(out, &table)?;

        for note in &self.notes {
            writeln!(out, "note: {note}")?;
        }
        Ok(())
    }
}

const COLUMNS: usize = 8;
const HEADINGS: [&str; COLUMNS] = [
    "measure",
    "subject",
    "median",
    "p99",
    "unit",
    "spread",
    "n",
    "skep/peer",
];
/// The headings of the columns of numbers.
const RIGHT_ALIGNED: [&str; 4] = ["median", "p99", "spread", "n"];

impl Row<'_> {
    fn cells(&self) -> [String; COLUMNS] {
        let better = match self.better {
            Better::Lower => "lower",
            Better::Higher => "higher",
        };
        let ratio = match self.ratio {
            Some(ratio) => format!("{ratio:.2}× ({better} is better)"),
            None => String::new(),
        };
        [
            self.measure.into(),
            self.subject.into(),
            figure(self.median),
            figure(self.p99),
            self.unit.into(),
            format!("{:.0}%", self.spread * 100.0),
            self.samples.to_string(),
            ratio,
        ]
    }
}

/// Writes `table` with each column as wide as its longest cell.
fn write_table(out: &mut fmt::Formatter, table: &[[String; COLUMNS]]) -> fmt::Result {
    let mut widths = [0; COLUMNS];
    for cells in table {
        for (column, cell) in cells.iter().enumerate() {
            widths[column] = widths[column].max(cell.chars().count());
        }
    }

    for cells in table {
        let mut padded = Vec::new();
        for (column, cell) in cells.iter().enumerate() {
            let width = widths[column];
            if RIGHT_ALIGNED.contains(&HEADINGS[column]) {
                padded.push(format!("{cell:>width$}"));
            } else {
                padded.push(format!("{cell:<width$}"));
            }
        }
        writeln!(out, "{}", padded.join("  ").trim_end())?;
    }
    Ok(())
}

/// The value of a line of `/proc/cpuinfo`.
fn cpu_fact(label: &str) -> Option<String> {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let (_, value) = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix(label)?.split_once(':'))?;
    Some(value.trim().to_owned())
}

/// Interpolates between the two nearest of the samples, of which there is at least one.
fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let place = fraction * (sorted.len() - 1) as f64;
    let below = sorted[place.floor() as usize];
    let above = sorted[place.ceil() as usize];
    below + (above - below) * place.fract()
}

/// Formats `value` with as many decimals, up to two, as give it three digits.
pub(crate) fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        ..10.0 => 2,
        10.0..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOT: Measure = Measure {
        name: "cold-boot",
        unit: "ms",
        better: Better::Lower,
    };

    fn sample() -> Report {
        let mut report = Report::of_this_host(String::new());
        for value in [50.0, 10.0, 40.0, 20.0, 30.0] {
            report.record(BOOT, SKEP, value);
            report.record(
                Measure {
                    name: "other",
                    ..BOOT
                },
                "alone",
                0.0,
            );
            report.record(BOOT, "qemu", value * 4.0);
        }
        report
    }

    /// The JSON rows of [`sample`]: skep's, its peer's, and one of another measure.
    fn sample_rows() -> [serde_json::Value; 3] {
        let mut json: serde_json::Value = serde_json::from_str(&sample().json()).unwrap();
        serde_json::from_value(json["results"].take()).unwrap()
    }

    #[test]
    fn json_has_each_subjects_statistics() {
        let [skep, _, alone] = sample_rows();
        assert_eq!(skep["measure"], "cold-boot");
        assert_eq!(skep["subject"], "skep");
        assert_eq!(skep["unit"], "ms");
        assert_eq!(skep["median"], 30.0);
        assert_eq!(skep["p99"], 49.6);
        assert_eq!(skep["spread"], 20.0 / 30.0);
        assert_eq!(alone["spread"], 0.0);
    }

    #[test]
    fn json_has_skeps_ratio_only_on_a_peers_row() {
        let [skep, qemu, alone] = sample_rows();
        assert_eq!(qemu["ratio"], 0.25);
        assert!(skep["ratio"].is_null());
        assert!(alone["ratio"].is_null());
    }

    #[test]
    fn a_table_from_the_lab_says_so() {
        let mut report = sample();
        report.host.lab = true;
        let table = report.to_string();
        assert!(table.starts_with("lab "), "{table}");
        assert!(table.contains("0.25× (lower is better)"), "{table}");
    }
}
