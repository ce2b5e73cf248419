//! One page of HTML with the host, the figures and the chart. It loads nothing, and has no name or
//! path of the machine.

use std::fmt::{self, Write};

use crate::report::figure;
use crate::saved::{self, Host, Row, Saved, escaped};
use crate::{Error, chart};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>skep bench</title>
<style>
body { font-family: sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0 }
th, td { border-bottom: 1px solid #d0d7de; padding: 0.2em 0.8em; text-align: left }
</style>
<h1>skep bench</h1>
"#;

/// Writes the page for reports, given as the JSON of one after another.
pub fn write(reports: &(impl AsRef<[u8]> + ?Sized)) -> Result<String, Error> {
    let reports = saved::read(reports.as_ref())?;
    let mut page = HEAD.to_owned();
    if let Some(svg) = chart::of(&reports)? {
        page += &svg;
    }
    for report in &reports {
        write_report(&mut page, report)?;
    }
    Ok(page)
}

fn write_report(page: &mut String, report: &Saved) -> fmt::Result {
    writeln!(page, "<h2>{}</h2>", escaped(&report.command))?;
    writeln!(page, "<p>{}</p>", escaped(&describe(&report.host)))?;

    page.push_str("<table>\n<tr>");
    for heading in [
        "measure",
        "subject",
        "median",
        "spread",
        "rounds",
        "skep/peer",
    ] {
        write!(page, "<th>{heading}</th>")?;
    }
    for row in &report.results {
        page.push_str("\n<tr>");
        for cell in cells(row) {
            write!(page, "<td>{}</td>", escaped(&cell))?;
        }
    }
    page.push_str("\n</table>\n");

    for note in &report.notes {
        writeln!(page, "<p>Note: {}</p>", escaped(note))?;
    }
    Ok(())
}

fn describe(host: &Host) -> String {
    let mut facts = vec![host.cpu.clone(), format!("cores: {}", host.cores)];
    facts.extend(host.memory_mib.map(|mib| format!("{mib} MiB of memory")));
    facts.push(format!("Linux {}", host.kernel));
    let machine = match host.is_virtual {
        _ if host.lab => Some("the lab, where only the ratios of times mean anything"),
        Some(true) => Some("a virtual machine"),
        Some(false) => Some("bare metal"),
        None => None,
    };
    facts.extend(machine.map(String::from));
    facts.extend(host.skep.iter().map(|version| format!("skep {version}")));
    if !host.optimised {
        facts.push("a debug build, whose figures are too low".to_owned());
    }
    facts.join("; ")
}

fn cells(row: &Row) -> [String; 6] {
    let ratio = row.ratio.map_or_else(String::new, |ratio| {
        format!("{ratio:.2}× ({} is better)", row.better)
    });
    [
        row.measure.clone(),
        row.subject.clone(),
        format!("{} {}", figure(row.median), row.unit),
        format!("{:.0}%", row.spread * 100.0),
        row.samples.to_string(),
        ratio,
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Measure, Report, SKEP};

    fn page_of(measure: &'static str, note: &str) -> String {
        let mut report = Report::of_this_host("skep bench boot".into());
        report.record(Measure::lower(measure, "ms"), SKEP, 125.0);
        report.record(Measure::lower(measure, "ms"), "qemu", 500.0);
        report.note(note);
        write(&report.json()).unwrap()
    }

    #[test]
    fn the_page_has_the_host_the_figures_and_the_chart() {
        let page = page_of("cold-boot", "");
        let kernel = rustix::system::uname();
        let kernel = kernel.release().to_str().unwrap();
        for part in [kernel, "skep bench boot", "125 ms", "0.25×", "<svg"] {
            assert!(page.contains(part), "{part}");
        }
    }

    #[test]
    fn measures_that_the_chart_lacks_still_get_their_page() {
        let page = page_of("other", "");
        assert!(page.contains("125 ms") && !page.contains("<svg"));
    }

    #[test]
    fn text_from_a_saved_report_stays_text() {
        assert!(!page_of("<script>", "<script>").contains("<script>"));
    }
}
