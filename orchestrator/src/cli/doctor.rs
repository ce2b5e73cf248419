//! `skep doctor`: prints the checks of [`skep_core::doctor`].

use skep_core::doctor::{Check, Status, examine, examine_for};
use skep_model::{Folders, Result, Sandbox, text};

use crate::output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Check the host for this sandbox [default: that of the config]
    #[arg(long, value_name = "vm|native|oci|external")]
    sandbox: Option<Sandbox>,
}

/// Exits with 1 if a check fails.
pub(super) fn run(args: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    let report = match args.sandbox {
        Some(sandbox) => examine_for(&folders, sandbox),
        None => examine(&folders),
    };
    if args.json {
        output::print(text::json(&report))?;
    } else {
        let lines: String = report.checks.iter().map(render).collect();
        output::print(lines.trim_end())?;
    }
    Ok(if report.ok { 0 } else { 1 })
}

/// Writes a line for the check, and a second one for its fix if it has one.
fn render(check: &Check) -> String {
    let status = match check.status {
        Status::Ok => "ok",
        Status::Warn => "warn",
        Status::Fail => "FAIL",
    };
    let mut lines = format!("{status:<5} {:<16} {}\n", check.name, check.detail);
    if let Some(fix) = &check.fix {
        lines += &format!("{:23}fix: {fix}\n", "");
    }
    lines
}
