//! The questions that are asked of the store again and again.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use rusqlite::{Params, Row, params};
use rustix::process::{Signal, pidfd_send_signal};
use schemars::JsonSchema;
use serde::Deserialize;

use super::store::{LIVE, record};
use super::{Record, Stage, Status, Store};
use crate::error::{Context, Result};

/// Whether a colony with this origin and this repository counts.
type Sees<'a> = &'a dyn Fn([Option<&str>; 2]) -> bool;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Show {
    #[default]
    All,
    NeedsPerson,
    Live,
    Ended,
}

pub(crate) struct Filter<'a> {
    pub(crate) show: Show,
    pub(crate) search: &'a str,
    /// Only colonies with a lower number.
    pub(crate) before: Option<u32>,
    pub(crate) sees: Sees<'a>,
}

#[derive(Default)]
pub(crate) struct Census {
    pub(crate) statuses: BTreeMap<String, u64>,
    pub(crate) needs_person: u64,
}

impl Record {
    pub(crate) fn needs_person(&self) -> bool {
        self.status == Status::Waiting || !self.status.is_live() && self.stage.is_some_and(Stage::needs_person)
    }

    /// Returns once the keeper has stopped the colony and is gone itself.
    pub(crate) fn stop(&self) -> Result<()> {
        self.check_not_in_lab()?;
        let Some(keeper) = &self.keeper else { return Ok(()) };
        // This fails only if the keeper has just ended by itself.
        let _ = keeper.process.open().map(|keeper| pidfd_send_signal(keeper, Signal::TERM));
        keeper.process.wait()
    }
}

impl Store {
    /// The colony with this whole id.
    pub(crate) fn get(&self, id: &str) -> Result<Option<Record>> {
        Ok(self.read("id = ?", [id])?.pop())
    }

    pub(crate) fn live(&self) -> Result<Vec<Record>> {
        Ok(self.read(LIVE, [])?.into_iter().filter(|record| record.status.is_live()).collect())
    }

    /// Returns the record once its status is no longer one that `lasts`.
    pub(crate) fn await_change(&self, id: &str, lasts: fn(Status) -> bool) -> Result<Record> {
        loop {
            match self.find(id)? {
                record if lasts(record.status) => std::thread::sleep(Duration::from_millis(100)),
                record => return Ok(record),
            }
        }
    }

    /// The `most` newest colonies that pass, each with its number.
    pub(crate) fn select(&self, filter: &Filter, most: usize) -> Result<Vec<(u64, Record)>> {
        // A row may be live and its colony lost, so SQL only narrows the choice.
        let narrowed = match filter.show {
            Show::All | Show::Ended => "1",
            Show::Live => LIVE,
            Show::NeedsPerson => "status = 'waiting' OR stage NOT IN ('pushed', 'open', 'merged', 'closed')",
        };
        let query = format!(
            "SELECT rowid AS number, * FROM colonies WHERE rowid < ?1 AND ({narrowed})
             AND (?2 = '' OR instr(lower(concat_ws(' ', id, origin, repository, task)), lower(?2))) ORDER BY rowid DESC"
        );
        let mut found = Vec::new();
        self.each(&query, params![filter.before.unwrap_or(u32::MAX), filter.search], |row| {
            if is_seen(row, filter.sees)? {
                let record = record(row)?;
                let passes = match filter.show {
                    Show::All => true,
                    Show::NeedsPerson => record.needs_person(),
                    Show::Live => record.status.is_live(),
                    Show::Ended => !record.status.is_live(),
                };
                found.extend(passes.then_some((row.get("number")?, record)));
            }
            Ok(found.len() < most)
        })?;
        Ok(found)
    }

    pub(crate) fn census(&self, sees: Sees) -> Result<Census> {
        // One row stands for all that show alike; each live one stands for itself.
        let query = format!(
            "SELECT * FROM (SELECT max(rowid) AS one, count(*) AS count FROM colonies
             GROUP BY status, stage, origin, repository, iif({LIVE}, id, '')) CROSS JOIN colonies ON colonies.rowid = one"
        );
        let mut census = Census::default();
        self.each(&query, [], |row| {
            if is_seen(row, sees)? {
                let (record, count) = (record(row)?, row.get::<_, u64>("count")?);
                *census.statuses.entry(record.status.to_string()).or_default() += count;
                census.needs_person += if record.needs_person() { count } else { 0 };
            }
            Ok(true)
        })?;
        Ok(census)
    }

    /// For each colony a text that changes when its status, stage or publication does.
    pub(crate) fn states(&self) -> Result<HashMap<String, String>> {
        let mut states: HashMap<String, String> = HashMap::new();
        self.each("SELECT id, concat(ticket, status, stage, stage_note, publication) FROM colonies", [], |row| {
            states.insert(row.get(0)?, row.get(1)?);
            Ok(true)
        })?;
        // A colony is lost without a write.
        for record in self.read(LIVE, [])?.iter().filter(|record| record.status == Status::Lost) {
            states.insert(record.id.clone(), String::new());
        }
        Ok(states)
    }

    /// The most recently used first.
    pub(crate) fn repositories(&self) -> Result<Vec<String>> {
        let query = "SELECT repository FROM colonies WHERE repository NOT NULL GROUP BY 1 ORDER BY max(rowid) DESC";
        let mut all = Vec::new();
        self.each(query, [], |row| row.get(0).map(|one| all.push(one)).map(|()| true)).map(|()| all)
    }

    /// Goes on for as long as `visit` returns true.
    fn each(
        &self,
        query: &str,
        values: impl Params,
        mut visit: impl FnMut(&Row) -> rusqlite::Result<bool>,
    ) -> Result<()> {
        let all = self.0.prepare(query).and_then(|mut statement| {
            let mut rows = statement.query(values)?;
            while rows.next()?.map_or(Ok(false), &mut visit)? {}
            Ok(())
        });
        all.cannot("read the store")
    }
}

fn is_seen(row: &Row, sees: Sees) -> rusqlite::Result<bool> {
    Ok(sees([row.get_ref("origin")?.as_str().ok(), row.get_ref("repository")?.as_str().ok()]))
}
