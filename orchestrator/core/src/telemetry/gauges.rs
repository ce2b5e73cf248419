//! How the install stands: its colonies, and what the day's budget has paid for.

use skep_model::{Result, Status};
use skep_store::budgets;
use skep_telemetry::metrics::{COLONIES, DOLLARS_TODAY, NEEDING_PERSON, TOKENS_TODAY};
use skep_telemetry::{Attributes, Report};

use crate::Skep;

pub(super) fn measure(skep: &Skep, report: &mut Report) -> Result<()> {
    let mut census = skep.store()?.census(&|_| true)?;
    // A chart of these should show 0, and not a gap, before the first colony has one.
    for status in [Status::Queued, Status::Running] {
        census.statuses.entry(status.to_string()).or_default();
    }
    for (status, count) in census.statuses {
        let labels = Attributes::default().text("skep.status", status);
        report.measure(COLONIES, count as f64, labels);
    }

    let today = budgets::spent_today(&skep.folders)?.amount;
    for (gauge, value) in [
        (NEEDING_PERSON, census.needs_person as f64),
        (DOLLARS_TODAY, today.dollars()),
        (TOKENS_TODAY, today.tokens as f64),
    ] {
        report.measure(gauge, value, Attributes::default());
    }
    Ok(())
}
