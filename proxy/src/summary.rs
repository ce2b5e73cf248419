//! The bounded summary of a run.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Origin, Refusal};

/// Origins in each list of a summary. A client can invent names without end.
const SUMMARY_ORIGINS: usize = 256;
/// Origins of each list that a summary prints: what a person reads at the end of a run.
const PRINTED_ORIGINS: usize = 10;

/// How often an origin was reached or refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// Requests and tunnels.
    pub count: u64,
    /// The reason for the first refusal.
    #[serde(flatten)]
    pub refusal: Option<Refusal>,
}

/// The origins that were reached and refused, up to 256 of each. It prints as a few lines for a person.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Origins that a request or a tunnel was passed on to.
    pub reached: BTreeMap<Origin, Tally>,
    /// Origins for which something was refused.
    pub refused: BTreeMap<Origin, Tally>,
    /// Decisions in neither list, because it was full or the destination was malformed.
    pub unlisted: u64,
    /// Events that were left out to keep to the limit.
    pub dropped_events: u64,
}

impl Summary {
    /// Whether nothing was reached or refused.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn count(&mut self, origin: Option<&Origin>, refusal: Option<&Refusal>) {
        let list = if refusal.is_some() { &mut self.refused } else { &mut self.reached };
        if let Some(tally) = origin.and_then(|origin| list.get_mut(origin)) {
            tally.count += 1;
        } else if let Some(origin) = origin.filter(|_| list.len() < SUMMARY_ORIGINS) {
            list.insert(origin.clone(), Tally { count: 1, refusal: refusal.cloned() });
        } else {
            self.unlisted += 1;
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for (verb, list) in [("reached", &self.reached), ("refused", &self.refused)] {
            for (origin, tally) in list.iter().take(PRINTED_ORIGINS) {
                let times = if tally.count > 1 { format!(" ({} times)", tally.count) } else { String::new() };
                let why = tally.refusal.as_ref().map(|refusal| format!(": {refusal}")).unwrap_or_default();
                lines.push(format!("{verb} {origin}{times}{why}"));
            }
            if list.len() > PRINTED_ORIGINS {
                lines.push(format!("{verb} {} more origins", list.len() - PRINTED_ORIGINS));
            }
        }
        if self.unlisted > 0 {
            lines.push(format!("{} more decisions are not listed", self.unlisted));
        }
        f.write_str(&lines.join("\n"))
    }
}
