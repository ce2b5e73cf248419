//! `skep verify`.

use serde_json::json;

use super::colonies::Format;
use crate::error::{Error, Fault, Result};
use crate::folders::Folders;
use crate::text;
use crate::verify::{self, Finding, Verdict};

pub(super) fn run(format: Format) -> Result<u8> {
    let mut findings = Vec::new();
    verify::run(&Folders::from_env()?, |finding| {
        if !format.json {
            let _ = text::print(line(&finding));
        }
        findings.push(finding);
    })?;
    let count = |verdict| findings.iter().filter(|finding| finding.verdict == verdict).count();
    let (held, breached, unproven) = (count(Verdict::Held), count(Verdict::Breached), count(Verdict::Unproven));
    if format.json {
        text::print(text::json(
            &json!({ "passed": held == findings.len(), "lab": skep_lab::inside(), "vectors": findings }),
        ))?;
    }
    let summary = format!("{held} held, {breached} breached, {unproven} unproven");
    match (breached, unproven) {
        (0, 0) if format.json => Ok(0),
        (0, 0) => text::print(format_args!("\n{summary}")),
        (0, _) => Err(Error::failed(summary)),
        _ => Err(Error::new(Fault::Policy, summary)),
    }
}

fn line(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        Verdict::Held => "held",
        Verdict::Breached => "BREACHED",
        Verdict::Unproven => "UNPROVEN",
    };
    let detail = finding.detail.as_ref().map(|detail| format!("\n{:10}{detail}", "")).unwrap_or_default();
    format!("{verdict:<10}{:<28}{}: {}{detail}", finding.vector, finding.kind, finding.mechanism)
}
