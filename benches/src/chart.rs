//! The chart of the headline measures, as SVG.

use std::fmt::Write;

use serde::Deserialize;

use crate::report::figure;
use crate::{Error, SKEP};

/// The measures that are drawn, where a report has them.
const PANELS: [(&str, &str); 8] = [
    ("template-start", "Start of a colony, to first output"),
    ("cold-boot", "Cold boot, to first output"),
    ("whole-run", "A whole run of true"),
    ("vmm-memory", "Memory of the VMM"),
    ("vsock-to-guest", "vsock, host to guest"),
    ("unpack", "Unpacking files into a share"),
    ("proxy-requests", "Proxy, small requests"),
    ("proxy-download", "Proxy, a large download"),
];
/// In pixels. Panels stand in two columns.
const PANEL_WIDTH: usize = 430;
const LABEL_WIDTH: usize = 130;
const BAR_WIDTH: f64 = 220.0;
const LINE: usize = 20;

#[derive(Deserialize)]
struct Saved {
    host: Host,
    results: Vec<Row>,
}

#[derive(Deserialize)]
struct Host {
    lab: bool,
}

#[derive(Deserialize)]
struct Row {
    measure: String,
    subject: String,
    median: f64,
    unit: String,
    better: String,
}

/// Draws reports, given as the JSON of one after another. Where two have a measure, the later counts.
pub fn draw(reports: &str) -> Result<String, Error> {
    let reports = serde_json::Deserializer::from_str(reports.trim_start_matches('\u{feff}')).into_iter();
    let reports = reports.collect::<Result<Vec<Saved>, _>>()?;
    let panels = PANELS.iter().filter_map(|(measure, title)| {
        let report = reports.iter().rfind(|report| report.results.iter().any(|row| row.measure == *measure))?;
        let mut rows: Vec<_> = report.results.iter().filter(|row| row.measure == *measure).collect();
        rows.sort_by_key(|row| row.subject != SKEP);
        Some((title, report.host.lab, rows))
    });
    let (panels, mut body, mut top) = (panels.collect::<Vec<_>>(), String::new(), 0);
    if panels.is_empty() {
        return Err("none of the results is one that the chart shows; run the suite `boot` or `proxy`".into());
    }
    for pair in panels.chunks(2) {
        for (column, (title, lab, rows)) in pair.iter().enumerate() {
            let (first, longest) = (rows[0], rows.iter().map(|row| row.median).fold(f64::MIN_POSITIVE, f64::max));
            // A time from the lab means something only as a ratio.
            let relative = *lab && first.unit != "MiB";
            let scale = if relative { "lab, relative" } else { &first.unit };
            writeln!(body, r#"<g transform="translate({} {})">"#, LINE + column * PANEL_WIDTH, top + LINE * 3 / 2)?;
            let legend = escaped(&format!("{scale}; {} is better", first.better));
            writeln!(body, r##"<text font-weight="bold">{title}</text><text y="16" fill="#656d76">{legend}</text>"##)?;
            for (y, row) in (LINE * 2..).step_by(LINE).zip(rows) {
                let width = BAR_WIDTH * row.median / longest;
                let colour = if row.subject == SKEP { "#d99000" } else { "#afb8c1" };
                let value = if relative { format!("{:.2}×", row.median / first.median) } else { figure(row.median) };
                writeln!(body, r#"<text y="{y}">{}</text>"#, escaped(&row.subject))?;
                writeln!(
                    body,
                    r#"<rect x="{LABEL_WIDTH}" y="{}" width="{width:.1}" height="14" fill="{colour}"/>"#,
                    y - 12
                )?;
                writeln!(body, r#"<text x="{:.1}" y="{y}">{value}</text>"#, (LABEL_WIDTH + 6) as f64 + width)?;
            }
            body += "</g>\n";
        }
        top += LINE * (3 + pair.iter().map(|panel| panel.2.len()).max().unwrap_or(0));
    }
    let (width, height) = (2 * PANEL_WIDTH + LINE, top + LINE);
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" font-family=\"sans-serif\" \
         font-size=\"13\">\n<rect width=\"100%\" height=\"100%\" rx=\"6\" fill=\"#fff\"/>\n{body}</svg>\n"
    ))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace(char::is_control, "")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Measure, Report};

    fn report(lab: bool, peer: &str) -> String {
        let mut report = Report::of_this_host();
        report.record(Measure::lower("cold-boot", "ms"), peer, 500.0);
        report.record(Measure::lower("cold-boot", "ms"), SKEP, 125.0);
        let mut json: serde_json::Value = serde_json::from_str(&report.json()).unwrap();
        json["host"]["lab"] = lab.into();
        json.to_string()
    }

    #[test]
    fn bars_are_to_scale_and_the_labs_times_are_shown_only_as_ratios() {
        let native = draw(&report(false, "<peer>")).unwrap();
        assert!(native.contains(r#"width="55.0""#) && native.contains(">500<") && native.contains("&lt;peer>"));
        let lab = draw(&format!("\u{feff}{}\r\n{}\n", report(false, "old"), report(true, "qemu"))).unwrap();
        assert!(
            lab.contains(">4.00×<")
                && lab.contains("lab, relative")
                && !lab.contains(">500<")
                && !lab.contains(">old<")
        );
        assert!(draw("").is_err() && draw("{").is_err());
    }
}
