//! The store: one SQLite file with a row for each colony.

use std::path::Path;
use std::time::{Duration, SystemTime};

use rusqlite::types::Type;
use rusqlite::{Connection, Params, Row, TransactionBehavior, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Keeper, Publication, Record, Spec, Status};
use crate::error::{Context, Error, Result};
use crate::folders::{Folders, create_private};

/// Step `n` takes the store from version `n` to the next. A step that has been released never changes.
const MIGRATIONS: &[&str] = &["CREATE TABLE colonies (
    id TEXT PRIMARY KEY,
    created INTEGER NOT NULL,
    task TEXT NOT NULL,
    repository TEXT,
    status TEXT NOT NULL,
    exit_code INTEGER,
    reason TEXT,
    synced INTEGER NOT NULL DEFAULT 0,
    publication TEXT,
    keeper TEXT
) STRICT"];

/// Each write is one short statement, so this covers a great many keepers that end at once.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Store(Connection);

impl Store {
    pub(crate) fn open(folders: &Folders) -> Result<Self> {
        create_private(&folders.state)?;
        let path = folders.state.join("store.sqlite");
        let opening = format!("open the store {}", path.display());
        let mut connection = Connection::open(&path).cannot(&opening)?;
        connection.busy_timeout(BUSY_TIMEOUT).cannot(&opening)?;
        // No write-ahead log: it needs shared memory, which the lab and its host do not have in common.
        // A row is wiped when it is removed, since a task may have held a secret by mistake.
        let settings = "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON";
        connection.execute_batch(settings).cannot(&opening)?;
        if migrate(&mut connection).cannot(&opening)? > MIGRATIONS.len() {
            return Err(Error::usage(format_args!("{} is from a newer skep; upgrade this one", path.display())));
        }
        Ok(Self(connection))
    }

    /// Adds a colony, for which this process answers until a keeper takes over.
    pub(crate) fn insert(&self, spec: &Spec) -> Result<()> {
        let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        let repository = spec.checkout.as_ref().map(|checkout| checkout.source());
        self.write(
            "INSERT INTO colonies (id, created, task, repository, status, keeper) VALUES (?, ?, ?, ?, 'starting', ?)",
            params![spec.id, created, spec.task(), repository, json(&Keeper::this_process()?)],
        )
    }

    pub(crate) fn take_over(&self, id: &str) -> Result<()> {
        self.write("UPDATE colonies SET keeper = ? WHERE id = ?", params![json(&Keeper::this_process()?), id])
    }

    pub(crate) fn set_running(&self, id: &str) -> Result<()> {
        self.write("UPDATE colonies SET status = 'running' WHERE id = ? AND status = 'starting'", [id])
    }

    pub(crate) fn set_ended(
        &self,
        id: &str,
        status: Status,
        code: u8,
        reason: Option<&str>,
        synced: bool,
    ) -> Result<()> {
        self.write(
            "UPDATE colonies SET status = ?, exit_code = ?, reason = ?, synced = ?
             WHERE id = ? AND status IN ('starting', 'running')",
            params![status.to_string(), code, reason, synced, id],
        )
    }

    pub(crate) fn set_published(&self, id: &str, publication: &Publication) -> Result<()> {
        self.write("UPDATE colonies SET publication = ? WHERE id = ?", params![json(publication), id])
    }

    pub(crate) fn remove(&self, id: &str) -> Result<()> {
        self.write("DELETE FROM colonies WHERE id = ?", [id])
    }

    /// Every colony, the newest first.
    pub(crate) fn list(&self) -> Result<Vec<Record>> {
        self.read("")
    }

    /// The one colony whose id starts with `prefix`.
    pub(crate) fn find(&self, prefix: &str) -> Result<Record> {
        let prefix = prefix.strip_prefix("skep/").unwrap_or(prefix).to_ascii_lowercase();
        let mut found = if prefix.is_empty() { Vec::new() } else { self.read(&prefix)? };
        match found.len() {
            0 => Err(Error::usage(format_args!("there is no colony {prefix:?}; `skep list` shows them all"))),
            1 => Ok(found.remove(0)),
            count => Err(Error::usage(format_args!("{count} colonies start with {prefix:?}; give more of the id"))),
        }
    }

    /// The newest colony of the repository that `folder` is in.
    pub(crate) fn newest_in(&self, folder: &Path) -> Result<Option<Record>> {
        let holds = |record: &Record| record.repository.as_ref().is_some_and(|top| folder.starts_with(top));
        // Of nested repositories the innermost counts, and `min_by_key` keeps the first of equals.
        let outward = |record: &Record| std::cmp::Reverse(record.repository.as_ref().map(String::len));
        Ok(self.list()?.into_iter().filter(holds).min_by_key(outward))
    }

    fn write(&self, statement: &str, values: impl Params) -> Result<()> {
        self.0.execute(statement, values).map(drop).cannot("write to the store")
    }

    fn read(&self, prefix: &str) -> Result<Vec<Record>> {
        let query = "SELECT * FROM colonies WHERE id >= ?1 AND id < ?1 || 'g' ORDER BY rowid DESC";
        let rows = self.0.prepare(query).and_then(|mut rows| rows.query_map([prefix], record)?.collect());
        rows.cannot("read the store")
    }
}

/// Returns the version that the store had.
fn migrate(connection: &mut Connection) -> rusqlite::Result<usize> {
    let version =
        |connection: &Connection| connection.query_row("PRAGMA user_version", [], |row| row.get::<_, usize>(0));
    let found = version(connection)?;
    if found < MIGRATIONS.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have got here first.
        for (done, step) in MIGRATIONS.iter().enumerate().skip(version(&transaction)?) {
            transaction.execute_batch(step)?;
            transaction.pragma_update(None, "user_version", done + 1)?;
        }
        transaction.commit()?;
    }
    Ok(found)
}

fn json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

fn record(row: &Row) -> rusqlite::Result<Record> {
    fn parse<T: DeserializeOwned>(json: &str) -> rusqlite::Result<T> {
        serde_json::from_str(json)
            .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
    }
    let text = |column| row.get::<_, Option<String>>(column);
    let keeper: Option<Keeper> = text("keeper")?.as_deref().map(parse).transpose()?;
    let status: Status = parse(&json(&text("status")?))?;
    // The row is read under SQLite's lock, so a keeper cannot write its last word between that and this check.
    let at_work = |keeper: &Keeper| keeper.process.open().is_some() || keeper.is_in_running_lab();
    let lost = status.is_live() && !keeper.as_ref().is_some_and(at_work);
    Ok(Record {
        id: row.get("id")?,
        created: row.get("created")?,
        task: row.get("task")?,
        repository: row.get("repository")?,
        status: if lost { Status::Lost } else { status },
        exit_code: row.get("exit_code")?,
        reason: row.get("reason")?,
        synced: row.get("synced")?,
        publication: text("publication")?.as_deref().map(parse).transpose()?,
        keeper,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store() -> (Store, Folders, tempfile::TempDir) {
        let home = tempfile::tempdir().unwrap();
        let folders = Folders { config: home.path().into(), state: home.path().into(), cache: home.path().into() };
        (Store::open(&folders).unwrap(), folders, home)
    }

    fn add(store: &Store, id: &str, repository: &str) {
        let statement = "INSERT INTO colonies (id, created, task, repository, status) VALUES (?, 0, '', ?, 'running')";
        store.write(statement, [id, repository]).unwrap();
    }

    #[test]
    fn a_colony_is_found_by_a_unique_prefix_or_its_branch() {
        let (store, _, _home) = store();
        ["ab12", "abff"].iter().for_each(|id| add(&store, id, ""));
        for name in ["abf", "ABFF", "skep/abff"] {
            assert_eq!(store.find(name).unwrap().id, "abff");
        }
        assert!(store.find("ab").unwrap_err().message.contains("2 colonies"));
        for name in ["", "%", "ac", "' OR 1 --"] {
            assert!(store.find(name).unwrap_err().message.contains("no colony"), "{name}");
        }
    }

    #[test]
    fn the_default_colony_is_the_newest_of_the_innermost_repository() {
        let (store, _, _home) = store();
        for (id, repository) in [("01", "/a/b"), ("02", "/a/b"), ("03", "/a"), ("04", "/a/bc")] {
            add(&store, id, repository);
        }
        let newest = |folder| store.newest_in(Path::new(folder)).unwrap().map(|record| record.id);
        assert_eq!([newest("/a/b/c"), newest("/a"), newest("/z")], [Some("02".into()), Some("03".into()), None]);
    }

    #[test]
    fn a_live_colony_without_a_keeper_is_lost_and_an_ending_is_final() {
        let (store, _, _home) = store();
        add(&store, "01", "");
        assert_eq!(store.find("01").unwrap().status, Status::Lost);
        store.take_over("01").unwrap();
        assert_eq!(store.find("01").unwrap().status, Status::Running);
        store.set_ended("01", Status::Flagged, 3, None, false).unwrap();
        store.set_ended("01", Status::Done, 0, None, true).unwrap();
        assert_eq!(store.find("01").unwrap().status, Status::Flagged);
    }

    #[test]
    fn a_store_from_a_newer_skep_is_refused() {
        let (store, folders, _home) = store();
        store.0.pragma_update(None, "user_version", MIGRATIONS.len() + 1).unwrap();
        assert!(Store::open(&folders).err().unwrap().message.contains("newer skep"));
    }
}
