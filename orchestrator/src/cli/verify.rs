//! `skep verify`: prints the verdict on each attack that [`crate::verify`] tries.

use serde_json::json;
use skep_config::Config;
use skep_model::{Error, Fault, Folders, Result, Sandbox, text};

use super::colonies::Format;
use crate::verify::{Finding, Verdict};
use crate::{output, verify};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    format: Format,
    /// Attack colonies in this sandbox [default: that of the config]
    #[arg(long, value_name = "vm|native|oci|external")]
    sandbox: Option<Sandbox>,
}

/// Succeeds only if every boundary that was tried held. A breach and an unproven boundary have different exit
/// codes.
pub(super) fn run(Args { format, sandbox }: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    let sandbox = match sandbox {
        Some(sandbox) => sandbox,
        None => Config::general(&folders)?.sandbox.backend,
    };
    let mut findings = Vec::new();
    verify::run(&folders, sandbox, |finding| {
        if !format.json {
            let _ = output::print(render(&finding));
        }
        findings.push(finding);
    })?;

    let count = |verdict| {
        findings
            .iter()
            .filter(|finding| finding.verdict == verdict)
            .count()
    };
    let held = count(Verdict::Held);
    let breached = count(Verdict::Breached);
    let unproven = count(Verdict::Unproven);
    let skipped = count(Verdict::Skipped);
    let not_promised = count(Verdict::NotPromised);
    if format.json {
        output::print(text::json(&json!({
            "passed": breached + unproven == 0,
            "lab": skep_lab::inside(),
            "sandbox": sandbox,
            "vectors": findings,
        })))?;
    }

    let mut summary = format!("{held} held, {breached} breached, {unproven} unproven");
    if skipped > 0 {
        summary += &format!(", {skipped} skipped");
    }
    if not_promised > 0 {
        summary += &format!(", {not_promised} not promised");
    }
    summary += &format!(", in the sandbox `{sandbox}`");
    if breached > 0 {
        return Err(Error::new(Fault::Policy, summary));
    }
    if unproven > 0 {
        return Err(Error::failed(summary));
    }
    if !format.json {
        output::print(format_args!("\n{summary}"))?;
    }
    Ok(0)
}

/// Writes a line for the verdict, and a second one for its detail if it has any.
fn render(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        Verdict::Held => "held",
        Verdict::Breached => "BREACHED",
        Verdict::Unproven => "UNPROVEN",
        Verdict::Skipped => "skipped",
        Verdict::NotPromised => "open",
    };
    let mut lines = format!(
        "{verdict:<10}{:<28}{}: {}",
        finding.vector, finding.kind, finding.mechanism
    );
    if let Some(detail) = &finding.detail {
        lines += &format!("\n{:10}{detail}", "");
    }
    lines
}
