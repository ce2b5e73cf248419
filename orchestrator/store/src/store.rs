//! The store: one SQLite file with a row for each colony.
//!
//! This file has the life of a colony's row, from the queue to its removal. Sibling modules add the
//! methods for lists, notes and the ledger.

use std::cell::Cell;
use std::cmp::Reverse;
use std::fs;
use std::path::Path;

use rusqlite::{Params, Row, ToSql, params};
use skep_model::{Context, Ending, Error, Fix, Folders, Publication, Result, Stage, Status};
use skep_redact::Redactor;

use crate::connection::StoreFile;
use crate::copies::{Copies, Table};
use crate::row::{json, record_from_row};
use crate::{Colony, Holder, Lease, Process, Record, StoredSpec, now, rebuild};

/// The SQL condition that a row's status is live. Such a colony may still turn out to be lost.
pub(super) const LIVE: &str = "status IN ('queued', 'starting', 'running', 'waiting')";
/// This and `WRITING` complete "cannot …" in an error.
pub(super) const READING: &str = "read the store";
const WRITING: &str = "write to the store";
/// The SQL for the next place in the queue.
const NEXT_TICKET: &str = "(SELECT coalesce(max(ticket), 0) + 1 FROM colonies)";

/// An open store. Any number of processes may have it open at once.
pub struct Store {
    pub(super) file: StoreFile,
    /// Whether the open transaction has added to the ledger. An entry is copied only once it is
    /// committed.
    pub(super) has_new_entries: Cell<bool>,
}

impl Store {
    /// Opens the store, and creates, migrates or rebuilds it as needed.
    pub fn open(folders: &Folders) -> Result<Self> {
        Ok(Self {
            file: StoreFile::open(folders)?,
            has_new_entries: Cell::new(false),
        })
    }

    /// Adds a colony to the queue. This process is responsible for it until a keeper takes over.
    pub fn insert(&self, spec: &StoredSpec) -> Result<()> {
        self.change_row(&spec.id, || self.insert_row(spec))
    }

    /// Adds a colony that has files, but is not to run yet. `synced` says whether the guest that
    /// wrote them confirmed that.
    pub fn insert_stopped(&self, spec: &StoredSpec, synced: bool) -> Result<()> {
        let statement = "UPDATE colonies SET status = 'stopped', keeper = NULL, synced = ?, ended = created WHERE id = ?";
        self.change_row(&spec.id, || {
            self.insert_row(spec)?;
            self.write(statement, params![synced, spec.id])?;
            Ok(())
        })
    }

    /// Adds a colony that has ended on another install, as `record` shows it.
    pub fn insert_imported(&self, spec: &StoredSpec, record: &Record) -> Result<()> {
        let statement = "UPDATE colonies SET keeper = NULL, created = ?, ended = ?, status = ?, exit_code = ?, reason = ?,
            synced = ?, stage = ?, publication = ? WHERE id = ?";
        let values = params![
            record.created,
            record.ended,
            record.status.to_string(),
            record.exit_code,
            record.reason,
            record.synced,
            record.stage.map(|stage| stage.to_string()),
            record.publication.as_ref().map(json),
            spec.id
        ];
        self.change_row(&spec.id, || {
            self.insert_row(spec)?;
            self.write(statement, values)?;
            spec.colony().mark_sandbox(record.sandbox)
        })
    }

    fn insert_row(&self, spec: &StoredSpec) -> Result<()> {
        spec.colony().mark_sandbox(spec.settings.sandbox)?;
        let repository = spec.checkout.as_ref().map(|checkout| checkout.source());
        let agent = spec.agent.as_ref().map(|agent| &agent.name);
        let lease = json(&Lease::of_this_process(Holder::Caller)?);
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
            lease,
            spec.settings.memory.0,
            spec.repository,
            spec.launcher,
            spec.parent
        ];
        self.write(&statement, values)?;
        Ok(())
    }

    /// Puts a colony that has ended at the back of the queue. It keeps its publication and its
    /// stage, and is marked as having [newer work](Record::has_newer_work).
    pub fn requeue(&self, spec: &StoredSpec) -> Result<()> {
        let changes = format!(
            ", keeper = ?, memory = ?, ticket = {NEXT_TICKET}, exit_code = NULL, reason = NULL, ended = NULL"
        );
        let lease = json(&Lease::of_this_process(Holder::Caller)?);
        let values = params![lease, spec.settings.memory.0];

        let is_queued = self.change_row(&spec.id, || {
            let record = self.find(&spec.id)?;
            if record.is_at_work() {
                return Ok(false);
            }
            if record.stage.is_some() {
                fs::write(spec.colony().newer_work_marker(), "").cannot(WRITING)?;
            }
            self.advance(&spec.id, Status::Queued, &changes, values)
        })?;
        if !is_queued {
            return Err(taken_by_another(&spec.id));
        }
        Ok(())
    }

    /// Makes this process the colony's keeper, and lets the colony start if there is room.
    ///
    /// `fits` is given the memory of each colony that is ahead: those that run, and those that were
    /// queued earlier. Returns `None` if the colony may start, and otherwise how many are ahead.
    pub fn admit(
        &self,
        id: &str,
        socket: &str,
        fits: impl Fn(&[u64]) -> bool,
    ) -> Result<Option<usize>> {
        let mut lease = Lease::of_this_process(Holder::Keeper)?;
        lease.socket = Some(socket.to_owned());
        self.change_row(id, || {
            self.write(
                "UPDATE colonies SET keeper = ?1 WHERE id = ?2 AND keeper IS NOT ?1",
                [&json(&lease), id],
            )?;
            let own_ticket = self.find(id)?.ticket;
            let mut ahead = self.live_here()?;
            ahead.retain(|other| other.status != Status::Queued || other.ticket < own_ticket);
            let memory_ahead: Vec<u64> = ahead.iter().map(|other| other.memory).collect();
            if !fits(&memory_ahead) {
                return Ok(Some(ahead.len()));
            }

            if !self.advance(id, Status::Starting, ", synced = 0", &[])? {
                return Err(taken_by_another(id));
            }
            Ok(None)
        })
    }

    /// Gives a colony the lease of a fleet's hub, and moves it to `status` if that may follow. Only
    /// here can a colony that runs go back to the queue.
    pub fn hand_to_fleet(&self, id: &str, lease: &Lease, status: Option<Status>) -> Result<()> {
        self.change_row(id, || {
            let record = self.find(id)?;
            if !record.status.is_live() && !record.is_held_by(Holder::Fleet) {
                return Err(Error::HasEnded(record.id));
            }
            self.write(
                "UPDATE colonies SET keeper = ? WHERE id = ?",
                [&json(lease), id],
            )?;
            match status {
                Some(Status::Starting) => {
                    self.advance(id, Status::Starting, ", synced = 0", &[])?
                }
                Some(Status::Queued) if record.status.is_live() => {
                    self.write("UPDATE colonies SET status = 'queued' WHERE id = ?", [id])? > 0
                }
                Some(status) => self.advance(id, status, "", &[])?,
                None => false,
            };
            Ok(())
        })
    }

    /// Passes this process's lease on the colony to `next`, or gives it up. A live colony without a
    /// lease shows as lost. It does nothing if another process has the lease by now.
    pub fn pass_lease(&self, id: &str, next: Option<&Lease>) -> Result<()> {
        let this_process = Process::of(std::process::id());
        self.change_row(id, || {
            let lease = self.get(id)?.and_then(|record| record.lease);
            if lease.is_some_and(|lease| Some(lease.process) == this_process) {
                self.write(
                    "UPDATE colonies SET keeper = ? WHERE id = ?",
                    params![next.map(json), id],
                )?;
            }
            Ok(())
        })
    }

    /// Moves a colony from one live status to another. A step that the state machine forbids is
    /// ignored.
    pub fn set_status(&self, id: &str, status: Status) -> Result<()> {
        self.change_row(id, || self.advance(id, status, "", &[]))?;
        Ok(())
    }

    /// Records how a live colony ended. `synced` says whether the guest confirmed that it had
    /// written all its files.
    pub fn set_ended(&self, id: &str, ending: &Ending, synced: bool) -> Result<()> {
        let reason = ending
            .message()
            .map(|reason| Redactor::new().redact_str(&reason.to_string()));
        let changes = ", exit_code = ?, reason = ?, synced = ?, ended = ?";
        let values = params![ending.code, reason, synced, now()];
        self.change_row(id, || self.advance(id, ending.status, changes, values))?;
        Ok(())
    }

    /// Records how far publishing has come. If `published` is `None`, the recorded publication
    /// stays.
    pub fn set_stage(
        &self,
        id: &str,
        stage: Stage,
        note: &str,
        published: Option<&Publication>,
    ) -> Result<()> {
        let statement = "UPDATE colonies SET stage = ?, stage_note = ?, publication = coalesce(?, publication) WHERE id = ?";
        let note = if note.is_empty() {
            None
        } else {
            Some(Redactor::new().redact_str(note))
        };

        self.change_row(id, || {
            let record = self.find(id)?;
            // The colony was resumed meanwhile, so the stage belongs to an earlier run.
            if record.status.is_live() {
                return Ok(());
            }

            let is_new_stage = record.stage != Some(stage);
            let is_new_note = record.stage_note != note;
            let is_new_publication =
                published.is_some_and(|new| record.publication.as_ref() != Some(new));
            if is_new_stage || is_new_note || is_new_publication {
                self.write(
                    statement,
                    params![stage.to_string(), note, published.map(json), id],
                )?;
            }
            Ok(())
        })
    }

    /// Notes that the work of the run that `record` shows has been read for publishing, so that its
    /// stage is about that work. If the colony has been resumed since, nothing changes.
    pub fn note_work_is_read(&self, record: &Record) -> Result<()> {
        if !record.has_newer_work {
            return Ok(());
        }
        self.transaction(|| {
            if record.is_same_run(&self.find(&record.id)?) {
                let marker = Colony::at(self.file.folders(), &record.id).newer_work_marker();
                let _ = fs::remove_file(marker);
            }
            Ok(())
        })
    }

    /// Takes back the colony's stage and its publication, as its present work has neither.
    pub fn clear_stage(&self, id: &str) -> Result<()> {
        let statement = "UPDATE colonies SET stage = NULL, stage_note = NULL, publication = NULL WHERE id = ? AND stage NOT NULL";
        self.change_row(id, || self.write(statement, [id]))?;
        Ok(())
    }

    /// The colonies whose pull request is open or may be reopened, the oldest first.
    pub fn with_pull_requests_to_follow(&self) -> Result<Vec<Record>> {
        let stages = "stage IN ('open', 'open-for-approval', 'escalated', 'closed')";
        let mut records = self.read(stages, [])?;
        records.retain(|record| record.pull_request().is_some());
        records.reverse();
        Ok(records)
    }

    /// The child colonies of the colony `id`, the newest first.
    pub fn children_of(&self, id: &str) -> Result<Vec<Record>> {
        self.read("parent = ?", [id])
    }

    /// Takes the colony's lease, so that nobody can resume the colony while it is
    /// being removed. Fails if it has been resumed since `record` was read.
    pub fn claim_for_removal(&self, record: &Record) -> Result<()> {
        let lease = json(&Lease::of_this_process(Holder::Caller)?);
        let claimed = self.write(
            "UPDATE colonies SET keeper = ? WHERE id = ? AND ticket = ?",
            params![lease, record.id, record.ticket],
        );
        match claimed {
            Ok(0) => Err(taken_by_another(&record.id)),
            // The write fails on a full disk. Removing colonies is the cure, so that must go on.
            Ok(_) | Err(_) => Ok(()),
        }
    }

    /// Removes the colony's row. Remove its folder first, or the row comes back from its copy.
    pub fn remove(&self, id: &str) -> Result<()> {
        self.write("DELETE FROM colonies WHERE id = ?", [id])?;
        Ok(())
    }

    /// Every colony, the newest first.
    pub fn list(&self) -> Result<Vec<Record>> {
        self.adopt_strays()?;
        self.read("1", [])
    }

    /// The colonies that ended at or before `time`. For one that is lost or has not ended, the time
    /// of its creation counts.
    pub fn ended_before(&self, time: i64) -> Result<Vec<Record>> {
        self.read("coalesce(ended, created) <= ?", [time])
    }

    /// The one colony whose id starts with `prefix`. The name of its branch, `skep/ID`, works too.
    pub fn find(&self, prefix: &str) -> Result<Record> {
        let prefix = prefix
            .strip_prefix("skep/")
            .unwrap_or(prefix)
            .to_ascii_lowercase();
        // Ids are hex, so all that start with the prefix sort before the prefix followed by `g`.
        let matching = || self.read("?1 != '' AND id >= ?1 AND id < ?1 || 'g'", [&prefix]);
        let mut found = matching()?;
        if found.is_empty() && self.adopt_strays()? {
            found = matching()?;
        }
        match found.len() {
            0 => Err(Error::NoSuchColony(prefix)),
            1 => Ok(found.remove(0)),
            count => Err(Error::usage(format_args!(
                "{count} colonies start with {prefix:?}; give more of the id"
            ))),
        }
    }

    /// The newest colony of the repository that `folder` is in. Child colonies do not count.
    pub fn newest_in(&self, folder: &Path) -> Result<Option<Record>> {
        let mut records = self.read("parent IS NULL", [])?;
        records.retain(|record| {
            record
                .repository
                .as_ref()
                .is_some_and(|top| folder.starts_with(top))
        });

        // Of nested repositories the innermost counts, which has the longest path. Among its
        // colonies `min_by_key` picks the first, which is the newest.
        Ok(records
            .into_iter()
            .min_by_key(|record| Reverse(record.repository.as_ref().map(String::len))))
    }

    /// Moves a colony to `status` if the state machine allows it, and returns whether it did.
    ///
    /// `changes` is SQL with further assignments, each after a comma, and `values` are their
    /// parameters.
    fn advance(
        &self,
        id: &str,
        status: Status,
        changes: &str,
        values: &[&dyn ToSql],
    ) -> Result<bool> {
        let statement = format!("UPDATE colonies SET status = '{status}'{changes} WHERE id = ?");
        if !self.find(id)?.status.may_become(status) {
            return Ok(false);
        }

        let mut values = values.to_vec();
        values.push(&id);
        let changed = self.write(&statement, values.as_slice())?;
        Ok(changed > 0)
    }

    /// Gives a row back to each colony that has lost its own, and returns whether there were any. A
    /// store that was restored from a backup lacks the colonies that came later.
    fn adopt_strays(&self) -> Result<bool> {
        if self.file.is_in_transaction() {
            return Ok(false);
        }
        let folders = self.file.folders();
        let strays = self
            .file
            .run(READING, |connection| rebuild::strays(connection, folders))?;
        if strays.is_empty() {
            return Ok(false);
        }

        // Look again under the lock. A colony that was just being added or removed is then no
        // longer taken for a stray.
        self.transaction(|| {
            self.file.run(WRITING, |connection| {
                let strays = rebuild::strays(connection, folders)?;
                rebuild::adopt(connection, folders, strays)
            })
        })?;
        Ok(true)
    }

    /// Runs `work`, which may change one colony's row, in a transaction. The row's copy is written
    /// under the same lock, so an older copy never replaces a newer one.
    fn change_row<T>(&self, id: &str, work: impl Fn() -> Result<T>) -> Result<T> {
        self.file.retry_after_damage(|| {
            self.transaction(|| {
                let before = self.changed_rows()?;
                let result = work()?;
                if self.changed_rows()? != before {
                    self.copy_row(Table::Colonies, &id)?;
                }
                Ok(result)
            })
        })
    }

    /// How many rows this connection has changed since it was opened.
    fn changed_rows(&self) -> Result<u64> {
        self.file
            .run(READING, |connection| Ok(connection.total_changes()))
    }

    /// Rewrites the copy of the row with this key.
    pub(super) fn copy_row(&self, table: Table, key: &dyn ToSql) -> Result<()> {
        self.file.run(READING, |connection| {
            self.copies().update(connection, table, key);
            Ok(())
        })
    }

    pub(super) fn copies(&self) -> Copies<'_> {
        Copies(self.file.folders())
    }

    /// Runs `work` in a transaction that holds the store's write lock. If `work` fails, its changes
    /// are undone. Transactions do not nest.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = self.file.transaction(work)?;
        if self.has_new_entries.take() {
            self.copy_new_entries()?;
        }
        Ok(result)
    }

    /// Runs one statement, and returns how many rows it changed.
    pub(super) fn write(&self, statement: &str, values: impl Params + Clone) -> Result<usize> {
        self.file.run(WRITING, |connection| {
            connection.execute(statement, values.clone())
        })
    }

    /// The records of the colonies that meet the SQL `condition`, the newest first.
    pub(super) fn read(&self, condition: &str, values: impl Params + Clone) -> Result<Vec<Record>> {
        let query = format!("SELECT * FROM colonies WHERE {condition} ORDER BY rowid DESC");
        self.file.run(READING, |connection| {
            connection
                .prepare(&query)?
                .query_map(values.clone(), |row| self.record_from(row))?
                .collect()
        })
    }

    /// A row's record, with what its colony's folder adds to it.
    pub(super) fn record_from(&self, row: &Row) -> rusqlite::Result<Record> {
        let mut record = record_from_row(row)?;
        let colony = Colony::at(self.file.folders(), &record.id);
        record.has_newer_work = record.stage.is_some() && colony.newer_work_marker().exists();
        record.sandbox = colony.sandbox();
        record.imported = record.lease.is_none() && colony.imported_patch().exists();
        if record.agent.is_some() {
            record.summary = crate::Summary::load(&colony);
        }
        Ok(record)
    }
}

fn taken_by_another(id: &str) -> Error {
    Error::usage(format_args!("another command has just taken colony {id}"))
        .with_fix(Fix::ShowStatus(id.to_owned()))
}

#[cfg(test)]
mod tests;
