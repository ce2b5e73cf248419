//! `skep doctor`.

use crate::doctor::{Check, Status, examine};
use crate::error::Result;
use crate::folders::Folders;
use crate::text;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Exits 1 if a check fails.
pub(super) fn run(args: Args) -> Result<u8> {
    let found = examine(&Folders::from_env()?);
    text::print(if args.json {
        text::json(&found)
    } else {
        found.checks.iter().map(lines).collect::<String>().trim_end().to_owned()
    })?;
    Ok(u8::from(!found.ok))
}

fn lines(check: &Check) -> String {
    let status = match check.status {
        Status::Ok => "ok",
        Status::Warn => "warn",
        Status::Fail => "FAIL",
    };
    let fix = check.fix.as_ref().map(|fix| format!("{:23}fix: {fix}\n", "")).unwrap_or_default();
    format!("{status:<5} {:<16} {}\n{fix}", check.name, check.detail)
}
