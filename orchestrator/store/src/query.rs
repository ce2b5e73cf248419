//! The store's queries for lists, counts and waiting, which front ends repeat often.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::time::Duration;

use rusqlite::{Params, Row, params};
use schemars::JsonSchema;
use serde::Deserialize;
use skep_model::{Result, Stage, Status};

use crate::row::record_from_row;
use crate::store::{LIVE, READING};
use crate::{Holder, Record, Store};

/// How often [`Store::await_change`] reads the store.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Tells whether the caller may see a colony, given the colony's origin and repository.
type Sees<'a> = &'a dyn Fn([Option<&str>; 2]) -> bool;

/// Which colonies a list shows.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Show {
    /// Every colony, whatever its status.
    #[default]
    All,
    /// Those that wait for an answer, an approval or a decision.
    NeedsPerson,
    /// Those that are queued or running.
    Live,
    /// Those whose run is over.
    Ended,
}

impl Show {
    fn includes(self, record: &Record) -> bool {
        match self {
            Self::All => true,
            Self::NeedsPerson => record.needs_person(),
            Self::Live => record.status.is_live(),
            Self::Ended => !record.status.is_live(),
        }
    }

    /// An SQL condition that every included row meets. It only narrows the choice, because a row
    /// may say that a colony is live when the colony is lost.
    fn sql_condition(self) -> &'static str {
        match self {
            Self::All | Self::Ended => "1",
            Self::Live => LIVE,
            Self::NeedsPerson => {
                "status = 'waiting' OR stage NOT IN ('pushed', 'open', 'merged', 'closed')"
            }
        }
    }
}

/// Which colonies [`Store::select`] returns.
pub struct Filter<'a> {
    /// Only colonies in this state.
    pub show: Show,
    /// Only colonies with this text in their id, origin, repository, task or title, in any letter case.
    pub search: &'a str,
    /// Only colonies with a lower number, for paging.
    pub before: Option<u32>,
    /// Only colonies that the caller may see.
    pub sees: Sees<'a>,
}

/// Counts of colonies.
#[derive(Default)]
pub struct Census {
    /// How many colonies have each status.
    pub statuses: BTreeMap<String, u64>,
    /// How many colonies wait for a person.
    pub needs_person: u64,
}

impl Record {
    /// Whether the colony waits for a person: for an answer, or for its publishing to go on.
    pub fn needs_person(&self) -> bool {
        if self.status.is_live() {
            self.status == Status::Waiting
        } else {
            self.stage.is_some_and(Stage::needs_person)
        }
    }
}

impl Store {
    /// The colony with exactly this id. [`Store::find`] also takes a prefix.
    pub fn get(&self, id: &str) -> Result<Option<Record>> {
        Ok(self.read("id = ?", [id])?.pop())
    }

    /// The colonies that are queued or running, the newest first. Lost ones are left out.
    pub fn live(&self) -> Result<Vec<Record>> {
        let mut records = self.read(LIVE, [])?;
        records.retain(|record| record.status.is_live());
        Ok(records)
    }

    /// Those of the [live](Self::live) colonies that take room on this machine.
    pub(super) fn live_here(&self) -> Result<Vec<Record>> {
        let mut records = self.live()?;
        records.retain(|record| !record.is_held_by(Holder::Fleet));
        Ok(records)
    }

    /// The memory of each colony that runs here, or `None` if any waits in the queue.
    pub fn memory_unless_queued(&self) -> Result<Option<Vec<u64>>> {
        let live = self.live_here()?;
        if live.iter().any(|record| record.status == Status::Queued) {
            return Ok(None);
        }
        Ok(Some(live.iter().map(|record| record.memory).collect()))
    }

    /// Waits for as long as `lasts` is true of the colony's status, and then returns its record.
    pub fn await_change(&self, id: &str, lasts: fn(Status) -> bool) -> Result<Record> {
        loop {
            let record = self.find(id)?;
            if !lasts(record.status) {
                return Ok(record);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Waits until no process is responsible for a colony that has ended, and returns its record.
    /// It also returns if the colony is live.
    pub fn await_idle(&self, id: &str) -> Result<Record> {
        loop {
            let record = self.find(id)?;
            if record.status.is_live() || !record.is_at_work() {
                return Ok(record);
            }
            match &record.lease {
                Some(lease) if matches!(lease.holder, Holder::Keeper | Holder::Worker) => {
                    lease.process.wait()?
                }
                _ => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }

    /// Whether the title of the colony's summary has `search`, which is in lower case.
    fn title_has(&self, id: &str, search: &str) -> bool {
        let summary = crate::Summary::load(&crate::Colony::at(self.file.folders(), id));
        summary.is_some_and(|summary| summary.title.to_lowercase().contains(search))
    }

    /// The newest colonies that pass `filter`, up to `most` of them, each with its row's number.
    pub fn select(&self, filter: &Filter, most: usize) -> Result<Vec<(u64, Record)>> {
        let narrowed = filter.show.sql_condition();
        let query = format!(
            "SELECT rowid AS number, concat_ws(' ', id, origin, repository, task) AS words, * FROM colonies
             WHERE rowid < ?1 AND ({narrowed}) ORDER BY rowid DESC"
        );
        // SQLite knows the letter case of ASCII only.
        let search = filter.search.to_lowercase();
        let before = filter.before.unwrap_or(u32::MAX);

        let mut found = Vec::new();
        self.visit_rows(&query, params![before], |row| {
            let is_found = search.is_empty()
                || row
                    .get_ref("words")?
                    .as_str()?
                    .to_lowercase()
                    .contains(&search)
                || self.title_has(row.get_ref("id")?.as_str()?, &search);
            if is_found && is_visible(row, filter.sees)? {
                let record = self.record_from(row)?;
                let number: u64 = row.get("number")?;
                if filter.show.includes(&record) {
                    found.push((number, record));
                }
            }
            if found.len() < most {
                Ok(ControlFlow::Continue(()))
            } else {
                Ok(ControlFlow::Break(()))
            }
        })?;
        Ok(found)
    }

    /// Counts the colonies that the caller may see.
    pub fn census(&self, sees: Sees) -> Result<Census> {
        // Colonies that count alike are grouped, and one row is read for each group. A live colony
        // is a group of its own, because only a look at its keeper tells whether it is lost.
        let query = format!(
            "SELECT * FROM (SELECT max(rowid) AS one, count(*) AS count FROM colonies
             GROUP BY status, stage, origin, repository, iif({LIVE}, id, '')) CROSS JOIN colonies ON colonies.rowid = one"
        );
        let mut census = Census::default();
        self.visit_rows(&query, [], |row| {
            if is_visible(row, sees)? {
                let record = record_from_row(row)?;
                let count: u64 = row.get("count")?;
                let status = record.status.to_string();
                *census.statuses.entry(status).or_default() += count;
                if record.needs_person() {
                    census.needs_person += count;
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(census)
    }

    /// Maps each colony's id to a text that changes whenever its status, stage or publication does.
    pub fn states(&self) -> Result<HashMap<String, String>> {
        let query =
            "SELECT id, concat(ticket, status, stage, stage_note, publication) FROM colonies";
        let mut states: HashMap<String, String> = HashMap::new();
        self.visit_rows(query, [], |row| {
            states.insert(row.get(0)?, row.get(1)?);
            Ok(ControlFlow::Continue(()))
        })?;

        // A colony's row does not change when the colony is lost, so the query cannot show that.
        for record in self.read(LIVE, [])? {
            if record.status == Status::Lost {
                states.insert(record.id, String::new());
            }
        }
        Ok(states)
    }

    /// The repositories that have colonies, the most recently used first.
    pub fn repositories(&self) -> Result<Vec<String>> {
        let query = "SELECT repository FROM colonies WHERE repository NOT NULL GROUP BY 1 ORDER BY max(rowid) DESC";
        let mut repositories = Vec::new();
        self.visit_rows(query, [], |row| {
            repositories.push(row.get(0)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(repositories)
    }

    /// Calls `visit` with each row of the query, until it breaks.
    fn visit_rows(
        &self,
        query: &str,
        values: impl Params + Clone,
        mut visit: impl FnMut(&Row) -> rusqlite::Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut has_begun = false;
        self.file.run(READING, |connection| {
            // `run` calls this again if it had to rebuild the store, and a second pass would visit
            // some rows twice. So this query fails, and the next one uses the new store.
            if has_begun {
                return Err(rusqlite::Error::ToSqlConversionFailure(
                    "it has just been rebuilt; try again".into(),
                ));
            }

            let mut statement = connection.prepare(query)?;
            let mut rows = statement.query(values.clone())?;
            while let Some(row) = rows.next()? {
                has_begun = true;
                if visit(row)?.is_break() {
                    break;
                }
            }
            Ok(())
        })
    }
}

fn is_visible(row: &Row, sees: Sees) -> rusqlite::Result<bool> {
    let origin = row.get_ref("origin")?.as_str().ok();
    let repository = row.get_ref("repository")?.as_str().ok();
    Ok(sees([origin, repository]))
}
