//! `skep spend`: shows what colonies have spent on models.

use skep_core::{Grouping, Skep, Sum};
use skep_model::{Result, text};

use super::colonies::Format;
use crate::output;

/// The length of the chart's longest bar.
const BAR_WIDTH: f64 = 24.0;

#[derive(clap::Args)]
pub(super) struct Args {
    /// What to group by
    #[arg(long, default_value = "day")]
    by: Grouping,
    /// How many days to count, up to and with today in UTC
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    days: u64,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let spending = Skep::from_env()?.spending(args.by, args.days, |_| true)?;
    if args.format.json {
        return output::print(text::json(&spending));
    }
    if args.csv {
        return output::print(spending.csv()?.trim_end());
    }
    let days = text::counted(args.days, "day", "days");
    if spending.groups.is_empty() {
        output::say(format_args!("nothing was spent in the last {days}"));
        return Ok(0);
    }

    let dearest = spending.groups.iter().map(|sum| sum.cost_usd);
    let dearest = dearest.fold(f64::MIN_POSITIVE, f64::max);
    let mut rows = Vec::new();
    for sum in &spending.groups {
        let name = sum.name.as_deref().unwrap_or("(not recorded)");
        let bar = "█".repeat((sum.cost_usd / dearest * BAR_WIDTH).ceil() as usize);
        rows.push(row(name, sum, bar));
    }
    rows.push(row(
        &format!("all, in {days}"),
        &spending.total,
        String::new(),
    ));
    let by = args.by.to_string().to_uppercase();
    let headings = [by.as_str(), "REQUESTS", "TOKENS", "COST", ""];
    output::print(text::table(headings, rows.into_iter()))
}

fn row(name: &str, sum: &Sum, bar: String) -> [String; 5] {
    [
        text::escape_controls(name),
        sum.requests.to_string(),
        sum.tokens.to_string(),
        text::cost(sum.cost_usd, sum.unpriced),
        bar,
    ]
}
