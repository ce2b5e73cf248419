//! `skep target`: shows or sets where a fork's pull requests go.

use std::ffi::OsString;

use serde_json::json;
use skep_core::{Skep, Target};
use skep_model::{Error, Result, text};

use super::colonies::Format;
use crate::output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where they are to go from now on; one that is open stays where it is
    target: Option<Target>,
    /// The fork [default: where the current folder's repository pushes to]
    #[arg(long, value_name = "HOST/OWNER/NAME|URL|PATH")]
    repo: Option<OsString>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let skep = Skep::from_env()?;
    let fork = skep.pushed_to(&args.repo.unwrap_or_else(|| ".".into()))?;
    let chosen = match args.target {
        Some(target) => Some(skep.choose_target(&fork, target)?),
        None => skep.target_of(&fork)?,
    };
    if args.format.json {
        return output::print(text::json(&json!({ "fork": fork, "target": chosen })));
    }
    match chosen {
        Some(target) => output::print(target),
        None => Err(Error::usage(format_args!(
            "nothing is chosen for {fork}; if it is a fork, run `skep target parent` or `skep target fork`"
        ))),
    }
}
