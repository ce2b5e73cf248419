//! The batch of counts, and the rule that at most one leaves in a day.

use serde::{Deserialize, Serialize};
use skep_model::Result;
use skep_store::{gateway_log, now};
use skep_telemetry::{Counts, Destination, Failure, Folder, InstallId, Post, Switches, Usage};

use crate::Skep;

const DAY: i64 = 24 * 3600;
/// It outlasts the switch, so that turning that off and on sends no second batch.
const FILE: &str = "usage-1.json";

/// Times are seconds since the Unix epoch.
#[derive(Default, Serialize, Deserialize)]
struct Sent {
    /// When a batch last left, whether or not it arrived.
    tried: i64,
    /// Up to when the receiver has the counts.
    counted_until: i64,
    /// The start of the id that those were sent under. Under a new one, counting starts afresh.
    under: String,
}

/// Enough of an id to tell it from the next, and too little to use it.
fn mark(id: &InstallId) -> String {
    id.as_str()[..8].to_owned()
}

impl Sent {
    fn read(folder: &Folder) -> Self {
        folder.read(FILE).unwrap_or_default()
    }

    /// From when the next batch counts. The first covers one day.
    fn start(&self, to: Option<&Destination>, now: i64) -> i64 {
        match to {
            Some(to) if mark(&to.id) == self.under => self.counted_until,
            _ => now - DAY,
        }
    }
}

pub(super) fn is_due(folder: &Folder, switches: &Switches) -> bool {
    switches.usage.is_some() && now() >= Sent::read(folder).tried + DAY
}

/// The batch as it would leave now.
pub(super) fn next(skep: &Skep, to: Option<&Destination>) -> Result<Post> {
    let now = now();
    let start = Sent::read(&Folder::of(&skep.folders)).start(to, now);
    Ok(Usage::post(to, count(skep, start, now)?))
}

/// Sends the batch, if it is due. `None` if it is not. One that fails is not tried again, and its
/// counts go in the next day's.
pub(super) fn send_if_due(skep: &Skep) -> Result<Option<Result<(), Failure>>> {
    let folder = Folder::of(&skep.folders);
    let turn = folder.take_turn()?;
    let switches = Switches::read(&skep.folders)?;
    let Some(to) = switches.usage.as_ref() else {
        return Ok(None);
    };
    if !is_due(&folder, &switches) {
        return Ok(None);
    }
    let now = now();
    let mut sent = Sent {
        tried: now,
        counted_until: Sent::read(&folder).start(Some(to), now),
        under: mark(&to.id),
    };
    // The try is recorded first, so that not even a crash leads to a second.
    turn.write(FILE, &sent)?;
    drop(turn);

    let outcome = Usage::post(Some(to), count(skep, sent.counted_until, now)?).send();
    if outcome.is_ok() {
        sent.counted_until = now;
        folder.take_turn()?.write(FILE, &sent)?;
    }
    Ok(Some(outcome))
}

/// Counts the colonies whose last run ended after `start` and up to `end`.
fn count(skep: &Skep, start: i64, end: i64) -> Result<Counts> {
    let mut counts = Counts::default();
    for record in skep.store()?.list()? {
        let is_in_period = record.ended.is_some_and(|at| start < at && at <= end);
        if !is_in_period || record.parent.is_some() {
            continue;
        }
        counts.colonies += 1;
        counts.with_agent += u64::from(record.agent.is_some());
        counts.succeeded += u64::from(record.exit_code == Some(0));
        counts.published += u64::from(record.publication.is_some());
        gateway_log::each_record(&skep.colony(&record.id), |call| {
            if call.time as i64 / 1000 > start {
                counts.model_requests += 1;
                counts.tokens = counts.tokens.saturating_add(call.tokens.total());
            }
        })?;
    }
    Ok(counts)
}
