//! `skep activity`: shows who did what.

use skep_core::Skep;
use skep_model::units::TimeSpan;
use skep_model::{Result, text};
use skep_store::activity::{Act, ActFilter};
use skep_store::now;

use super::colonies::{Format, rough_duration};
use crate::output;

/// A detail is cut to this many characters in the table.
const DETAIL_WIDTH: usize = 80;

/// Show who did what, the newest first
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    filter: ActFilter,
    /// Only from this long ago on, such as 7d
    #[arg(long, value_name = "TIME")]
    since: Option<TimeSpan>,
    /// The most lines to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let earliest = args.since.map_or(0, |span| now() - span.0.as_secs() as i64);
    let wanted = |act: &Act| act.time >= earliest && args.filter.admits(act);
    let limit = args.limit as usize;
    let found = Skep::from_env()?.acts(wanted, None, limit + 1)?;
    if found.len() > limit {
        output::say(format_args!(
            "these are the newest {limit}; --limit shows more"
        ));
    }
    let acts: Vec<_> = found.into_iter().take(limit).map(|(_, act)| act).collect();

    if args.format.json {
        return output::print(text::json(&acts));
    }
    if acts.is_empty() {
        output::say("nothing like that has been recorded");
        return Ok(0);
    }
    let headings = ["WHEN", "WHO", "VIA", "ACTION", "COLONY", "DETAIL"];
    output::print(text::table(headings, acts.into_iter().map(row)))
}

fn row(act: Act) -> [String; 6] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    [
        format!("{} ago", rough_duration(now() - act.time)),
        or_dash(act.actor.person),
        act.actor.via,
        act.action.to_string(),
        or_dash(act.colony),
        text::shortened(&act.detail, DETAIL_WIDTH),
    ]
}
