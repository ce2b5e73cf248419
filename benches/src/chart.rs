//! The chart of the headline measures, as SVG.

use std::fmt::{self, Write};

use crate::report::figure;
use crate::saved::{self, Row, Saved, escaped};
use crate::{Error, SKEP};

/// The measures that are drawn, where a report has them, each with its title.
const PANELS: [(&str, &str); 10] = [
    (
        "warm-start",
        "Start of a colony from a spare, to first output",
    ),
    (
        "template-start",
        "Start of a colony with no spare, to first output",
    ),
    ("restore", "Restore of a bare VM, to first output"),
    ("cold-boot", "Cold boot, to first output"),
    ("whole-run", "A whole run of true"),
    ("vmm-private-memory", "Private memory of the VMM"),
    ("egress-https", "A download over HTTPS"),
    ("unpack", "Unpacking files into a share"),
    ("proxy-requests", "Proxy, small requests"),
    ("proxy-download", "Proxy, a large download"),
];

// Sizes in pixels. Panels stand in two columns.
const PANEL_WIDTH: usize = 430;
const LABEL_WIDTH: usize = 130;
const BAR_WIDTH: f64 = 220.0;
const LINE: usize = 20;

/// The bars of one measure.
struct Panel<'a> {
    title: &'a str,
    is_from_lab: bool,
    /// Never empty. skep's row comes first.
    rows: Vec<&'a Row>,
}

/// Draws reports, given as the JSON of one after another. Where two have a measure, the later
/// counts.
pub fn draw(reports: &(impl AsRef<[u8]> + ?Sized)) -> Result<String, Error> {
    let none = "none of the results is one that the chart shows; run the suite `boot` or `proxy`";
    Ok(of(&saved::read(reports.as_ref())?)?.ok_or(none)?)
}

/// The chart, unless the reports have none of its measures.
pub(crate) fn of(reports: &[Saved]) -> Result<Option<String>, fmt::Error> {
    let panels: Vec<_> = PANELS
        .iter()
        .filter_map(|(measure, title)| Panel::of(reports, measure, title))
        .collect();
    if panels.is_empty() {
        return Ok(None);
    }

    let mut body = String::new();
    let mut top = 0;
    for pair in panels.chunks(2) {
        for (column, panel) in pair.iter().enumerate() {
            panel.draw(&mut body, LINE + column * PANEL_WIDTH, top + LINE * 3 / 2)?;
        }
        let most_rows = pair.iter().map(|panel| panel.rows.len()).max().unwrap_or(0);
        top += LINE * (3 + most_rows);
    }

    let width = 2 * PANEL_WIDTH + LINE;
    let height = top + LINE;
    Ok(Some(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" font-family=\"sans-serif\" \
         font-size=\"13\">\n<rect width=\"100%\" height=\"100%\" rx=\"6\" fill=\"#fff\"/>\n{body}</svg>\n"
    )))
}

impl<'a> Panel<'a> {
    /// The panel for `measure`, from the last report that has it.
    fn of(reports: &'a [Saved], measure: &str, title: &'a str) -> Option<Self> {
        let report = reports
            .iter()
            .rfind(|report| report.results.iter().any(|row| row.measure == measure))?;
        let mut rows: Vec<_> = report
            .results
            .iter()
            .filter(|row| row.measure == measure)
            .collect();
        rows.sort_by_key(|row| row.subject != SKEP);
        Some(Self {
            title,
            is_from_lab: report.host.lab,
            rows,
        })
    }

    fn draw(&self, svg: &mut String, left: usize, top: usize) -> fmt::Result {
        let first = self.rows[0];
        let longest = self
            .rows
            .iter()
            .map(|row| row.median)
            .fold(f64::MIN_POSITIVE, f64::max);
        // A time from the lab means something only as a ratio.
        let is_relative = self.is_from_lab && first.unit != "MiB";
        let scale = if is_relative {
            "lab, relative"
        } else {
            &first.unit
        };

        let title = self.title;
        let legend = escaped(&format!("{scale}; {} is better", first.better));
        writeln!(svg, r#"<g transform="translate({left} {top})">"#)?;
        writeln!(
            svg,
            r##"<text font-weight="bold">{title}</text><text y="16" fill="#656d76">{legend}</text>"##
        )?;

        for (index, row) in self.rows.iter().enumerate() {
            let y = LINE * (2 + index);
            let bar_top = y - 12;
            let width = BAR_WIDTH * row.median / longest;
            let colour = if row.subject == SKEP {
                "#d99000"
            } else {
                "#afb8c1"
            };
            let value = if is_relative {
                format!("{:.2}×", row.median / first.median)
            } else {
                figure(row.median)
            };
            let value_left = (LABEL_WIDTH + 6) as f64 + width;

            writeln!(svg, r#"<text y="{y}">{}</text>"#, escaped(&row.subject))?;
            writeln!(
                svg,
                r#"<rect x="{LABEL_WIDTH}" y="{bar_top}" width="{width:.1}" height="14" fill="{colour}"/>"#
            )?;
            writeln!(svg, r#"<text x="{value_left:.1}" y="{y}">{value}</text>"#)?;
        }
        writeln!(svg, "</g>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Measure, Report};

    fn report(lab: bool, peer: &str) -> String {
        let mut report = Report::of_this_host(String::new());
        report.record(Measure::lower("cold-boot", "ms"), peer, 500.0);
        report.record(Measure::lower("cold-boot", "ms"), SKEP, 125.0);
        let mut json: serde_json::Value = serde_json::from_str(&report.json()).unwrap();
        json["host"]["lab"] = lab.into();
        json.to_string()
    }

    #[test]
    fn bars_are_to_scale_and_labelled() {
        let svg = draw(&report(false, "<peer>")).unwrap();
        assert!(svg.contains(r#"width="55.0""#));
        assert!(svg.contains(">500<"));
        assert!(svg.contains("&lt;peer>"));
    }

    #[test]
    fn the_labs_times_are_shown_only_as_ratios() {
        let svg = draw(&report(true, "qemu")).unwrap();
        assert!(svg.contains(">4.00×<"));
        assert!(svg.contains("lab, relative"));
        assert!(!svg.contains(">500<"));
    }

    #[test]
    fn of_two_reports_in_a_file_the_later_counts() {
        let earlier = report(false, "old");
        let later = report(true, "qemu");
        let svg = draw(&format!("\u{feff}{earlier}\r\n{later}\n")).unwrap();
        assert!(!svg.contains(">old<"));
        assert_eq!(svg, draw(&later).unwrap());
    }

    #[test]
    fn empty_or_broken_input_is_an_error() {
        assert!(draw("").is_err());
        assert!(draw("{").is_err());
    }
}
