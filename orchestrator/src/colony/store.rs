//! The store: one SQLite file with a row for each colony.

use std::path::Path;
use std::time::SystemTime;

use rusqlite::types::Type;
use rusqlite::{Connection, Params, Row, ToSql, Transaction, TransactionBehavior, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use skep_redact::Redactor;

use super::migrations::MIGRATIONS;
use super::{Ending, Keeper, Publication, Record, Spec, Stage, Status};
use crate::error::{Context, Error, Result};
use crate::folders::Folders;

pub(super) const LIVE: &str = "status IN ('queued', 'starting', 'running', 'waiting')";
const NEXT_TICKET: &str = "(SELECT coalesce(max(ticket), 0) + 1 FROM colonies)";

pub(crate) struct Store(pub(super) Connection);

impl Store {
    pub(crate) fn open(folders: &Folders) -> Result<Self> {
        crate::database::open(&folders.state.join("store.sqlite"), MIGRATIONS).map(Self)
    }

    /// Adds a colony to the queue. This process answers for it until a keeper takes over.
    pub(crate) fn insert(&self, spec: &Spec) -> Result<()> {
        let repository = spec.checkout.as_ref().map(|checkout| checkout.source());
        let (agent, keeper) = (spec.agent.as_ref().map(|agent| &agent.name), json(&Keeper::this_process(None)?));
        let statement = format!(
            "INSERT INTO colonies (id, created, agent, task, repository, status, synced, keeper, memory, ticket, origin,
             launcher, parent) VALUES (?, ?, ?, ?, ?, 'queued', 1, ?, ?, {NEXT_TICKET}, ?, ?, ?)"
        );
        let values = params![
            spec.id,
            now(),
            agent,
            Redactor::new().redact_str(&spec.task()),
            repository,
            keeper,
            spec.settings.memory.0,
            spec.repository,
            spec.launcher,
            spec.parent
        ];
        self.write(&statement, values).map(drop)
    }

    /// Puts a colony that has ended at the back of the queue. Whatever it does from here on is unpublished.
    pub(crate) fn requeue(&self, spec: &Spec) -> Result<()> {
        let changes = format!(
            ", keeper = ?, memory = ?, ticket = {NEXT_TICKET}, exit_code = NULL, reason = NULL, ended = NULL, \
             publication = NULL, stage = NULL, stage_note = NULL"
        );
        let values = params![json(&Keeper::this_process(None)?), spec.settings.memory.0];
        let moved = self.atomically(|| {
            Ok(!self.find(&spec.id)?.is_at_work() && self.advance(&spec.id, Status::Queued, &changes, values)?)
        })?;
        moved.then_some(()).ok_or_else(|| taken(&spec.id))
    }

    /// Makes this process the colony's keeper, and lets the colony start if it `fits` beside the memory of those that
    /// run or came earlier. Otherwise returns how many those are.
    pub(crate) fn admit(&self, id: &str, socket: &str, fits: impl Fn(&[u64]) -> bool) -> Result<Option<usize>> {
        let keeper = Keeper::this_process(Some(socket))?;
        self.atomically(|| {
            self.write("UPDATE colonies SET keeper = ?1 WHERE id = ?2 AND keeper IS NOT ?1", [&json(&keeper), id])?;
            let (own, mut ahead) = (self.find(id)?.ticket, self.read(LIVE, [])?);
            ahead.retain(|other| other.status.is_live() && (other.status != Status::Queued || other.ticket < own));
            if !fits(&ahead.iter().map(|other| other.memory).collect::<Vec<_>>()) {
                return Ok(Some(ahead.len()));
            }
            self.advance(id, Status::Starting, ", synced = 0", &[])?.then_some(None).ok_or_else(|| taken(id))
        })
    }

    /// For a step between two live statuses.
    pub(crate) fn set_status(&self, id: &str, status: Status) -> Result<()> {
        self.atomically(|| self.advance(id, status, "", &[])).map(drop)
    }

    pub(crate) fn set_ended(&self, id: &str, ending: &Ending, synced: bool) -> Result<()> {
        let reason = ending.reason.as_ref().map(|reason| Redactor::new().redact_str(reason));
        let (changes, values) =
            (", exit_code = ?, reason = ?, synced = ?, ended = ?", params![ending.code, reason, synced, now()]);
        self.atomically(|| self.advance(id, ending.status, changes, values)).map(drop)
    }

    /// Records how far publishing has come, and what has been `published` if that is news. Tells whether the stage is new.
    pub(crate) fn set_stage(
        &self,
        id: &str,
        stage: Stage,
        note: &str,
        published: Option<&Publication>,
    ) -> Result<bool> {
        let statement =
            "UPDATE colonies SET stage = ?, stage_note = ?, publication = coalesce(?, publication) WHERE id = ?";
        let note = (!note.is_empty()).then(|| Redactor::new().redact_str(note));
        self.atomically(|| {
            let record = self.find(id)?;
            let is_same = (record.stage, &record.stage_note) == (Some(stage), &note)
                && published.is_none_or(|new| record.publication.as_ref() == Some(new));
            // A colony that was resumed meanwhile has gone beyond that.
            if record.status.is_live() || is_same {
                return Ok(false);
            }
            self.write(statement, params![stage.to_string(), note, published.map(json), id])?;
            Ok(record.stage != Some(stage))
        })
    }

    /// The colonies whose pull request is open, the oldest first.
    pub(crate) fn with_open_pull_requests(&self) -> Result<Vec<Record>> {
        let mut records = self.read("stage IN ('open', 'open-for-approval', 'escalated')", [])?;
        records.retain(|record| record.publication.as_ref().is_some_and(|done| done.pull_request.is_some()));
        records.reverse();
        Ok(records)
    }

    pub(crate) fn errands_of(&self, id: &str) -> Result<Vec<Record>> {
        self.read("parent = ?", [id])
    }

    /// Keeps anyone from resuming the colony while this process lives, unless it has changed since `record` was read.
    pub(crate) fn claim_for_removal(&self, record: &Record) -> Result<()> {
        let values = params![json(&Keeper::this_process(None)?), record.id, record.ticket];
        let claimed = self.write("UPDATE colonies SET keeper = ? WHERE id = ? AND ticket = ?", values);
        // On a full disk the claim fails, and removing is the cure.
        if matches!(claimed, Ok(0)) { Err(taken(&record.id)) } else { Ok(()) }
    }

    pub(crate) fn remove(&self, id: &str) -> Result<()> {
        self.write("DELETE FROM colonies WHERE id = ?", [id]).map(drop)
    }

    /// Every colony, the newest first.
    pub(crate) fn list(&self) -> Result<Vec<Record>> {
        self.read("1", [])
    }

    /// A colony that is lost, or has not ended, counts from when it began.
    pub(crate) fn ended_before(&self, time: i64) -> Result<Vec<Record>> {
        self.read("coalesce(ended, created) <= ?", [time])
    }

    /// The one colony whose id starts with `prefix`.
    pub(crate) fn find(&self, prefix: &str) -> Result<Record> {
        let prefix = prefix.strip_prefix("skep/").unwrap_or(prefix).to_ascii_lowercase();
        let mut found =
            if prefix.is_empty() { Vec::new() } else { self.read("id >= ?1 AND id < ?1 || 'g'", [&prefix])? };
        match found.len() {
            0 => Err(Error::usage(format_args!("there is no colony {prefix:?}; `skep list` shows them all"))),
            1 => Ok(found.remove(0)),
            count => Err(Error::usage(format_args!("{count} colonies start with {prefix:?}; give more of the id"))),
        }
    }

    /// The newest colony of the repository that `folder` is in. One that runs another's errand does not count.
    pub(crate) fn newest_in(&self, folder: &Path) -> Result<Option<Record>> {
        let holds = |record: &Record| record.repository.as_ref().is_some_and(|top| folder.starts_with(top));
        // Of nested repositories the innermost counts, and `min_by_key` keeps the first of equals.
        let outward = |record: &Record| std::cmp::Reverse(record.repository.as_ref().map(String::len));
        Ok(self.read("parent IS NULL", [])?.into_iter().filter(holds).min_by_key(outward))
    }

    /// Moves a colony to `status` and makes the other `changes`, if the state machine lets it. Returns whether it did.
    fn advance(&self, id: &str, status: Status, changes: &str, values: &[&dyn ToSql]) -> Result<bool> {
        let statement = format!("UPDATE colonies SET status = '{status}'{changes} WHERE id = ?");
        Ok(self.find(id)?.status.may_become(status) && self.write(&statement, &*[values, &[&id]].concat())? > 0)
    }

    pub(crate) fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction =
            Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate).cannot("lock the store")?;
        work().and_then(|result| transaction.commit().map(|()| result).cannot("write to the store"))
    }

    /// Returns how many rows changed.
    pub(super) fn write(&self, statement: &str, values: impl Params) -> Result<usize> {
        self.0.execute(statement, values).cannot("write to the store")
    }

    pub(super) fn read(&self, condition: &str, values: impl Params) -> Result<Vec<Record>> {
        let query = format!("SELECT * FROM colonies WHERE {condition} ORDER BY rowid DESC");
        let rows = self.0.prepare(&query).and_then(|mut rows| rows.query_map(values, record)?.collect());
        rows.cannot("read the store")
    }
}

/// Seconds since the Unix epoch.
pub(crate) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}

fn taken(id: &str) -> Error {
    Error::usage(format_args!("another command has just taken colony {id}; see `skep status {id}`"))
}

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

pub(super) fn parse<T: DeserializeOwned>(json: &str) -> rusqlite::Result<T> {
    serde_json::from_str(json).map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

pub(super) fn record(row: &Row) -> rusqlite::Result<Record> {
    let text = |column| row.get::<_, Option<String>>(column);
    let keeper: Option<Keeper> = text("keeper")?.as_deref().map(parse).transpose()?;
    let status: Status = parse(&json(&text("status")?))?;
    // The row is read under SQLite's lock, so a keeper cannot write its last word between that and this check.
    let at_work = |keeper: &Keeper| keeper.process.open().is_some() || keeper.is_in_running_lab();
    let lost = status.is_live() && !keeper.as_ref().is_some_and(at_work);
    let stage: Option<Stage> = parse(&json(&text("stage")?))?;
    Ok(Record {
        id: row.get("id")?,
        created: row.get("created")?,
        ended: row.get("ended")?,
        agent: row.get("agent")?,
        task: row.get("task")?,
        repository: row.get("repository")?,
        status: stage.and_then(Stage::status).unwrap_or(if lost { Status::Lost } else { status }),
        exit_code: row.get("exit_code")?,
        reason: row.get("reason")?,
        synced: row.get("synced")?,
        publication: text("publication")?.as_deref().map(parse).transpose()?,
        origin: row.get("origin")?,
        launcher: row.get("launcher")?,
        parent: row.get("parent")?,
        stage,
        stage_note: row.get("stage_note")?,
        keeper,
        memory: row.get("memory")?,
        ticket: row.get("ticket")?,
    })
}

#[cfg(test)]
mod tests;
