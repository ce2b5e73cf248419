//! The routes that read a colony's logs. None holds more than a window of one in memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_gateway::{Amount, Budget};

use super::lock;
use super::problem::{Code, Outcome};
use super::route::{Call, Nothing, PageSize};
use crate::colony::{Colony, Cursor, Entry, Line, Window};
use crate::error::Result;
use crate::gateway;

pub(super) const EVENTS: PageSize = PageSize { usual: 200, most: 1000 };
const OUTPUT_BYTES: u64 = 64 << 10;
/// More than a chart has pixels for.
const MAX_POINTS: usize = 500;
/// A guest can invent names without end.
const MAX_ORIGINS: usize = 512;
/// How many colonies' tallies are kept, so that asking again reads only what is new.
const MAX_TALLIES: usize = 32;

#[derive(Serialize, JsonSchema)]
pub(super) struct Event {
    /// The offset in the log after this event.
    pub(super) cursor: u64,
    time_ms: u64,
    /// `agent`, `network`, `share`, `defeated`, `redacted` or `full`.
    kind: String,
    /// As `skep logs --events` shows it.
    text: String,
    data: Value,
}

impl From<(u64, Line)> for Event {
    fn from((cursor, line): (u64, Line)) -> Self {
        let (kind, data) = match json!(line.event) {
            Value::Object(tagged) => tagged.into_iter().next().unwrap_or_default(),
            bare => (bare.as_str().unwrap_or_default().to_owned(), Value::Null),
        };
        Self { cursor, time_ms: line.time, kind, text: line.event.to_string(), data }
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Only {
    Conversation,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventRange {
    /// Reads on from this offset.
    after: Option<u64>,
    /// Reads back from this offset.
    before: Option<u64>,
    only: Option<Only>,
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Events {
    /// The oldest first. There may be none even before the log's end, as one call looks at a bounded part of it.
    pub(super) items: Vec<Event>,
    /// The `before` of the page before; 0 at the beginning.
    start: u64,
    /// The `after` of the next page.
    pub(super) end: u64,
    /// Whether the log goes on after `end` already.
    pub(super) more: bool,
}

fn cursor(after: Option<u64>, before: Option<u64>) -> Outcome<Cursor> {
    match (after, before) {
        (Some(_), Some(_)) => Err(Code::BadRequest.because("give `after` or `before`, not both")),
        (Some(after), None) => Ok(Cursor::After(after)),
        (None, before) => Ok(Cursor::Before(before.unwrap_or(u64::MAX))),
    }
}

pub(super) fn events(call: &Call, range: EventRange) -> Outcome<Events> {
    let limit = EVENTS.limit(range.limit)?;
    Ok(read_events(&call.colony(), cursor(range.after, range.before)?, range.only, limit)?)
}

pub(super) fn read_events(colony: &Colony, cursor: Cursor, only: Option<Only>, limit: usize) -> Result<Events> {
    let Window { content, start, end, more } =
        Window::events(colony, cursor, limit, |entry| only.is_none() || entry.is_conversation())?;
    Ok(Events { items: content.into_iter().map(Event::from).collect(), start, end, more })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OutputRange {
    /// Reads on from this offset.
    after: Option<u64>,
    /// Reads back from this offset.
    before: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Output {
    text: String,
    start: u64,
    end: u64,
    more: bool,
}

pub(super) fn output(call: &Call, range: OutputRange) -> Outcome<Output> {
    let Window { content, start, end, more } =
        Window::text(&call.colony().output_log(), cursor(range.after, range.before)?, OUTPUT_BYTES)?;
    Ok(Output { text: content, start, end, more })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Spend {
    /// Each has the sums up to its time.
    points: Vec<Point>,
    budget: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Point {
    time_ms: u64,
    cost_usd: f64,
    tokens: u64,
}

pub(super) fn spend(call: &Call, _: Nothing) -> Outcome<Spend> {
    let (mut points, mut sum) = (Vec::new(), Amount::default());
    gateway::each_record(&call.colony(), |record| {
        sum = sum + record.charged;
        points.push(Point { time_ms: record.time + record.total_ms, cost_usd: sum.dollars(), tokens: sum.tokens });
    })?;
    let step = points.len().div_ceil(MAX_POINTS).max(1);
    let budget = Some(call.spec()?.settings.gateway.budget).filter(|budget| *budget != Budget::None);
    Ok(Spend {
        points: points.into_iter().rev().step_by(step).rev().collect(),
        budget: budget.map(|most| most.to_string()),
    })
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub(super) struct Network {
    origins: Vec<Visits>,
    /// Decisions with no well-formed origin, past the list's limit, or left out of the log.
    unlisted: u64,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct Visits {
    origin: String,
    reached: u64,
    refused: u64,
    failed: u64,
    /// Why it was first refused.
    reason: Option<String>,
    secrets: Vec<SecretUse>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct SecretUse {
    name: String,
    count: u64,
}

#[derive(Default)]
pub(super) struct Networks(Mutex<HashMap<String, Tally>>);

#[derive(Default)]
struct Tally {
    offset: u64,
    origins: BTreeMap<String, Visits>,
    unlisted: u64,
}

impl Tally {
    fn count(&mut self, event: skep_proxy::Event) {
        use skep_proxy::Event::*;
        let origin = match &event {
            Tunnelled { origin, .. } | Allowed { origin, .. } => Some(origin.to_string()),
            Refused { origin, .. } | Failed { origin, .. } => origin.as_ref().map(ToString::to_string),
            _ => None,
        };
        let Some(origin) = origin.filter(|one| self.origins.len() < MAX_ORIGINS || self.origins.contains_key(one))
        else {
            self.unlisted += if let Dropped { count, .. } = event { count } else { 1 };
            return;
        };
        let visits = self.origins.entry(origin.clone()).or_insert(Visits { origin, ..Visits::default() });
        match event {
            Refused { refusal, .. } => {
                visits.refused += 1;
                visits.reason.get_or_insert_with(|| refusal.to_string());
            }
            Failed { .. } => visits.failed += 1,
            Allowed { secrets, .. } => {
                visits.reached += 1;
                for name in secrets {
                    match visits.secrets.iter_mut().find(|used| used.name == name) {
                        Some(used) => used.count += 1,
                        None => visits.secrets.push(SecretUse { name, count: 1 }),
                    }
                }
            }
            _ => visits.reached += 1,
        }
    }
}

pub(super) fn network(call: &Call, _: Nothing) -> Outcome<Network> {
    let (kept, colony, mut more) = (&call.server.networks.0, call.colony(), true);
    let mut tally = lock(kept).remove(&colony.id).unwrap_or_default();
    while more {
        let window = Window::events(&colony, Cursor::After(tally.offset), usize::MAX, |_| true)?;
        (tally.offset, more) = (window.end, window.more);
        for (_, line) in window.content {
            if let Entry::Network(event) = line.event {
                tally.count(event);
            }
        }
    }
    let network = Network { origins: tally.origins.values().cloned().collect(), unlisted: tally.unlisted };
    let mut kept = lock(kept);
    if kept.len() >= MAX_TALLIES {
        kept.clear();
    }
    kept.insert(colony.id, tally);
    Ok(network)
}
