//! `jobs.sqlite`: long work, with its progress and its result.
//!
//! It is a file of its own, so that keepers of skep 0.1 can go on using `store.sqlite` after an
//! upgrade. What a job is to do is not kept, since that may hold a password.

use std::fmt;

use rusqlite::{Connection, Row, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Folders, JobId, Message, Result, text};

use crate::row::{json, parse};
use crate::{Holder, Lease, database, now};

const MIGRATIONS: &[&str] = &["
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, colony TEXT, created INTEGER NOT NULL,
        lease TEXT NOT NULL, is_claimed INTEGER NOT NULL DEFAULT 0, result TEXT
    ) STRICT;
    CREATE INDEX jobs_by_colony ON jobs (colony);
    CREATE TABLE messages (job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE, message TEXT NOT NULL) STRICT;
    CREATE INDEX messages_by_job ON messages (job)",
    "ALTER TABLE jobs ADD COLUMN asker TEXT; ALTER TABLE jobs ADD COLUMN about TEXT"];

/// How many ended jobs of one kind are kept for each colony, and of the launches that made none. It
/// is more than a server runs at once, so no job is dropped before its caller has read the result.
const KEPT: usize = 64;

/// How long a launch that made no colony is kept. No removal of a colony would take it along.
const FAILED_LAUNCH_SECONDS: i64 = 7 * 24 * 3600;

/// These complete "cannot …" in an error.
const READING: &str = "read the jobs";
const WRITING: &str = "record a job";

/// What a job does.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum JobKind {
    /// Prepares a new colony, its set-up included, and starts it.
    Launch,
    /// Starts a colony again.
    Resume,
    /// Copies a colony, and may start the copy.
    Fork,
    /// Brings a colony's work into a checkout.
    Apply,
    /// Takes a colony's work through the gates, to a branch or a pull request.
    Publish,
    /// Moves a colony's work to the tip of its target branch.
    Update,
    /// Gives a colony's agent its failed CI.
    Fix,
    /// Merges a colony's pull request.
    Merge,
}

impl fmt::Display for JobKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::variant(self, f)
    }
}

/// How far a job has come.
#[derive(Clone, Debug)]
pub enum JobState {
    /// Its worker is starting or running.
    Running,
    /// It is done, with this outcome.
    Done(serde_json::Value),
    /// It failed, was cancelled, or lost its worker.
    Failed(Error),
}

/// One row of the table of jobs.
#[derive(Clone, Debug)]
pub struct JobRecord {
    /// Its number. Later jobs have higher ones.
    pub id: JobId,
    /// What it does.
    pub kind: JobKind,
    /// When it was asked for, in seconds since the Unix epoch.
    pub created: i64,
    /// The process that asked for it, and then its worker.
    pub lease: Lease,
    /// How far it has come.
    pub state: JobState,
    /// Who asked for a launch.
    pub asker: Option<String>,
    /// What a launch is for, in a line.
    pub about: Option<String>,
}

/// The open table of jobs. Any number of processes may have it open at once.
pub struct Jobs(Connection);

impl Jobs {
    /// Opens the table, and creates it if need be.
    pub fn open(folders: &Folders) -> Result<Self> {
        let path = folders.state.join("jobs.sqlite");
        let connection = database::open(&path, MIGRATIONS, "the messages of earlier jobs")?;
        connection
            .pragma_update(None, "foreign_keys", true)
            .cannot(READING)?;
        Ok(Self(connection))
    }

    /// Opens the table if a job was ever recorded. It writes nothing, so it works on a full disk. A
    /// table that cannot be opened only gets a warning, so that it keeps nobody from a colony.
    pub fn open_existing(folders: &Folders) -> Option<Self> {
        if !folders.state.join("jobs.sqlite").exists() {
            return None;
        }
        Self::open(folders)
            .inspect_err(|error| tracing::warn!("{error}"))
            .ok()
    }

    /// Records a new job, for which this process is responsible until it names a worker.
    pub fn add(&self, kind: JobKind, colony: Option<&str>) -> Result<JobId> {
        let lease = Lease::of_this_process(Holder::Caller)?;
        let transaction = self.0.unchecked_transaction().cannot(WRITING)?;
        let prune = "DELETE FROM jobs WHERE id IN
            (SELECT id FROM jobs WHERE colony IS ? AND kind = ? AND result NOT NULL ORDER BY id DESC LIMIT -1 OFFSET ?)";
        transaction
            .execute(prune, params![colony, json(&kind), KEPT])
            .cannot(WRITING)?;
        let expire = "DELETE FROM jobs WHERE colony IS NULL AND created < ?";
        transaction
            .execute(expire, [now() - FAILED_LAUNCH_SECONDS])
            .cannot(WRITING)?;
        let insert = "INSERT INTO jobs (kind, colony, created, lease) VALUES (?, ?, ?, ?)";
        transaction
            .execute(insert, params![json(&kind), colony, now(), json(&lease)])
            .cannot(WRITING)?;
        let id = transaction.last_insert_rowid();
        transaction.commit().cannot(WRITING)?;
        Ok(id as JobId)
    }

    /// Names the worker that has been started for a job, unless one has claimed it already.
    pub fn assign(&self, id: JobId, worker: &Lease) -> Result<()> {
        let statement = "UPDATE jobs SET lease = ? WHERE id = ? AND NOT is_claimed";
        self.0
            .execute(statement, params![json(worker), id])
            .cannot(WRITING)?;
        Ok(())
    }

    /// Makes this process the job's worker, and returns whether it did. Only the first to ask gets
    /// the job, and nobody gets one that has been cancelled.
    pub fn claim(&self, id: JobId) -> Result<bool> {
        let lease = Lease::of_this_process(Holder::Worker)?;
        let statement = "UPDATE jobs SET lease = ?, is_claimed = 1 WHERE id = ? AND NOT is_claimed AND result IS NULL";
        let changed = self
            .0
            .execute(statement, params![json(&lease), id])
            .cannot(WRITING)?;
        Ok(changed == 1)
    }

    /// Says whose launch this is and what it is for, as it has no colony to show that yet.
    pub fn describe(&self, id: JobId, asker: &str, about: &str) -> Result<()> {
        let statement = "UPDATE jobs SET asker = ?, about = ? WHERE id = ?";
        self.0
            .execute(statement, params![asker, about, id])
            .cannot(WRITING)?;
        Ok(())
    }

    /// The launches of `asker` that have made no colony, the oldest first.
    pub fn launches_of(&self, asker: &str) -> Result<Vec<JobRecord>> {
        self.select("colony IS NULL AND asker = ?", asker)
    }

    /// Removes one job.
    pub fn remove(&self, id: JobId) -> Result<()> {
        self.0
            .execute("DELETE FROM jobs WHERE id = ?", [id])
            .cannot(WRITING)?;
        Ok(())
    }

    /// Files a launch under the colony that it has made.
    pub fn set_colony(&self, id: JobId, colony: &str) -> Result<()> {
        self.0
            .execute(
                "UPDATE jobs SET colony = ? WHERE id = ?",
                params![colony, id],
            )
            .cannot(WRITING)?;
        Ok(())
    }

    /// Adds to the job's progress.
    pub fn add_message(&self, id: JobId, message: &Message) -> Result<()> {
        self.0
            .execute(
                "INSERT INTO messages VALUES (?, ?)",
                params![id, json(message)],
            )
            .cannot(WRITING)?;
        Ok(())
    }

    /// Records how the job ended, unless that is recorded already.
    pub fn finish(&self, id: JobId, result: &Result<impl Serialize>) -> Result<()> {
        let statement = "UPDATE jobs SET result = ? WHERE id = ? AND result IS NULL";
        self.0
            .execute(statement, params![json(result), id])
            .cannot(WRITING)?;
        Ok(())
    }

    /// The job with this id.
    pub fn get(&self, id: JobId) -> Result<JobRecord> {
        let found = self.select("id = ?", id)?.pop();
        found.ok_or_else(|| Error::usage(format_args!("there is no job {id}")))
    }

    /// A colony's jobs, the oldest first.
    pub fn of_colony(&self, colony: &str) -> Result<Vec<JobRecord>> {
        self.select("colony = ?", colony)
    }

    /// The job's progress, without the first `skipped` messages.
    pub fn messages(&self, id: JobId, skipped: usize) -> Result<Vec<Message>> {
        let query = "SELECT message FROM messages WHERE job = ? ORDER BY rowid LIMIT -1 OFFSET ?";
        let mut statement = self.0.prepare(query).cannot(READING)?;
        let rows = statement
            .query_map(params![id, skipped], |row| parse(&row.get::<_, String>(0)?))
            .cannot(READING)?;
        rows.collect::<rusqlite::Result<_>>().cannot(READING)
    }

    /// Removes all of a colony's jobs.
    pub fn remove_of_colony(&self, colony: &str) -> Result<()> {
        self.0
            .execute("DELETE FROM jobs WHERE colony = ?", [colony])
            .cannot(WRITING)?;
        Ok(())
    }

    fn select(&self, condition: &str, value: impl rusqlite::ToSql) -> Result<Vec<JobRecord>> {
        let query = format!("SELECT * FROM jobs WHERE {condition} ORDER BY id");
        let mut statement = self.0.prepare(&query).cannot(READING)?;
        let rows = statement.query_map([value], job_from_row).cannot(READING)?;
        rows.collect::<rusqlite::Result<_>>().cannot(READING)
    }
}

fn job_from_row(row: &Row) -> rusqlite::Result<JobRecord> {
    let kind: String = row.get("kind")?;
    let lease: Lease = parse(&row.get::<_, String>("lease")?)?;
    let result: Option<String> = row.get("result")?;

    // The row is read under SQLite's lock, so a worker cannot record its result and exit between
    // the read and this look at its lease.
    let state = match result {
        Some(result) => match parse::<Result<serde_json::Value>>(&result)? {
            Ok(outcome) => JobState::Done(outcome),
            Err(error) => JobState::Failed(error),
        },
        None if lease.may_be_held() => JobState::Running,
        None => JobState::Failed(Error::failed(
            "the job's worker was killed; it is safe to try again",
        )),
    };
    Ok(JobRecord {
        id: row.get("id")?,
        kind: parse(&kind)?,
        created: row.get("created")?,
        lease,
        state,
        asker: row.get("asker")?,
        about: row.get("about")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs() -> (tempfile::TempDir, Jobs) {
        let home = tempfile::tempdir().unwrap();
        let folders = Folders {
            config: home.path().into(),
            state: home.path().into(),
            cache: home.path().into(),
        };
        let jobs = Jobs::open(&folders).unwrap();
        (home, jobs)
    }

    #[test]
    fn only_the_first_worker_gets_a_job() {
        let (_home, jobs) = jobs();
        let id = jobs.add(JobKind::Publish, Some("c0")).unwrap();
        assert!(jobs.claim(id).unwrap());
        assert!(!jobs.claim(id).unwrap());
    }

    #[test]
    fn no_worker_gets_a_job_that_was_cancelled() {
        let (_home, jobs) = jobs();
        let id = jobs.add(JobKind::Publish, Some("c0")).unwrap();
        jobs.finish(id, &Err::<(), _>(Error::failed("cancelled")))
            .unwrap();
        assert!(!jobs.claim(id).unwrap());
    }

    #[test]
    fn a_job_whose_worker_is_gone_has_failed() {
        let (_home, jobs) = jobs();
        let id = jobs.add(JobKind::Merge, Some("c0")).unwrap();
        let mut worker = std::process::Command::new("sleep")
            .arg("600")
            .spawn()
            .unwrap();
        jobs.assign(id, &Lease::of(Holder::Worker, worker.id()).unwrap())
            .unwrap();
        assert!(matches!(jobs.get(id).unwrap().state, JobState::Running));

        worker.kill().unwrap();
        worker.wait().unwrap();
        assert!(matches!(jobs.get(id).unwrap().state, JobState::Failed(_)));
    }

    #[test]
    fn a_colony_keeps_only_its_newest_ended_jobs() {
        let (_home, jobs) = jobs();
        let running = jobs.add(JobKind::Publish, Some("c0")).unwrap();
        for _ in 0..KEPT + 5 {
            let id = jobs.add(JobKind::Merge, Some("c0")).unwrap();
            jobs.finish(id, &Ok(())).unwrap();
        }
        let kept = jobs.of_colony("c0").unwrap();
        assert_eq!(kept[0].id, running);
        assert_eq!(kept.len(), KEPT + 2);
    }
}
