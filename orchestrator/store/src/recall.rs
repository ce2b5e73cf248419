//! `recall.sqlite`: a full-text index of conversations, with one row for each colony.
//!
//! All of it is a copy of what the colonies' folders hold, so the file may be deleted at any time.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, Row, Transaction, TransactionBehavior, params};
use skep_model::recall::Query;
use skep_model::{Error, Folders, Result};

use crate::store::READING;
use crate::{Store, create_private, database};

/// With `secure-delete`, the words of a removed colony leave the file at once.
const MIGRATIONS: &[&str] = &["
CREATE TABLE conversations (
    number INTEGER PRIMARY KEY,
    colony TEXT NOT NULL UNIQUE,
    run TEXT NOT NULL,
    origin TEXT,
    repository TEXT,
    exposure TEXT
) STRICT;
CREATE INDEX conversations_by_run ON conversations (colony, run);
CREATE VIRTUAL TABLE texts USING fts5 (text, tokenize = 'porter unicode61 remove_diacritics 2');
INSERT INTO texts (texts, rank) VALUES ('secure-delete', 1)"];

const MATCHES: &str = "
SELECT number, colony, origin, repository, exposure FROM texts CROSS JOIN conversations ON number = texts.rowid
WHERE texts MATCH ? ORDER BY bm25(texts), number DESC";

/// Stands before each match in a text that was [found](RecallIndex::search).
pub const MATCH_START: char = '\u{2}';
/// Stands after it.
pub const MATCH_END: char = '\u{3}';

/// Maps each colony's id to a text that is different after each of its runs.
pub type Runs = HashMap<String, String>;

/// What the index knows of a conversation, beside its text.
pub struct Conversation {
    /// The colony's id.
    pub colony: String,
    /// Its repository's origin as `host/owner/name`, or else its folder.
    pub origin: Option<String>,
    /// The folder or the URL that it was started on.
    pub repository: Option<String>,
    /// Its [`Exposure`](skep_model::recall::Exposure) as JSON, which is the same for many. `None`
    /// if nobody can say what the colony saw.
    pub exposure: Option<String>,
}

/// A conversation that is to go into the index.
pub struct Entry {
    /// Whose it is.
    pub conversation: Conversation,
    /// The colony's value in [`Runs`].
    pub run: String,
    /// It is redacted, and holds neither [`MATCH_START`] nor [`MATCH_END`].
    pub text: String,
}

/// The open index.
pub struct RecallIndex {
    connection: Connection,
    path: PathBuf,
}

impl Store {
    /// The last run of each colony that has an agent. Child colonies are left out.
    pub fn runs_of_agents(&self) -> Result<Runs> {
        let query = "SELECT id, concat(ticket, ' ', ended) FROM colonies WHERE agent NOT NULL AND parent IS NULL";
        self.file.run(READING, |connection| runs(connection, query))
    }
}

impl RecallIndex {
    /// Opens the index, and creates an empty one if there is none.
    pub fn open(folders: &Folders) -> Result<Self> {
        create_private(&folders.state)?;
        let path = path_in(folders);
        match database::connect(&path, MIGRATIONS, |_| Ok(())) {
            Ok(Some(connection)) => Ok(Self { connection, path }),
            Ok(None) => Err(database::too_new(&path)),
            Err(cause) => Err(failure(&path, &cause)),
        }
    }

    /// Whether there is an index. One that was found damaged has been deleted.
    pub fn exists(folders: &Folders) -> bool {
        path_in(folders).exists()
    }

    /// The run of each colony, as it was when its conversation was added.
    pub fn runs(&self) -> Result<Runs> {
        self.run(|connection| runs(connection, "SELECT colony, run FROM conversations"))
    }

    /// Adds the entries, each in the place of any earlier one of its colony.
    pub fn add(&self, entries: &[Entry]) -> Result<()> {
        self.write(|connection| {
            for entry in entries {
                delete(connection, &entry.conversation.colony)?;
                insert(connection, entry)?;
            }
            Ok(())
        })
    }

    /// Removes the conversations of these colonies, if it has them.
    pub fn remove(&self, colonies: &[&str]) -> Result<()> {
        self.write(|connection| {
            colonies
                .iter()
                .try_for_each(|colony| delete(connection, colony))
        })
    }

    /// Offers `accept` each conversation that has all of the query's words, the best match first,
    /// until it has taken `most`. Returns what it made of those, each with the conversation's text,
    /// in which the matches are between [`MATCH_START`] and [`MATCH_END`].
    pub fn search<T>(
        &self,
        query: &Query,
        most: usize,
        mut accept: impl FnMut(&Conversation) -> Result<Option<T>>,
    ) -> Result<Vec<(T, String)>> {
        let expression = expression(query);
        // Without it, a number could pass to another colony between two statements.
        let _snapshot = self.run(|connection| connection.unchecked_transaction())?;
        let mut statement = self.run(|connection| connection.prepare(MATCHES))?;
        let mut rows = self.check(statement.query([&expression]))?;

        let mut found = Vec::new();
        while found.len() < most
            && let Some(row) = self.check(rows.next())?
        {
            if let Some(accepted) = accept(&self.check(conversation(row))?)? {
                found.push((accepted, self.marked(row, &expression)?));
            }
        }
        Ok(found)
    }

    fn marked(&self, found: &Row, expression: &str) -> Result<String> {
        let statement =
            "SELECT highlight(texts, 0, ?, ?) FROM texts WHERE texts MATCH ? AND rowid = ?";
        self.run(|connection| {
            let number: i64 = found.get(0)?;
            let values = params![
                MATCH_START.to_string(),
                MATCH_END.to_string(),
                expression,
                number
            ];
            connection.query_row(statement, values, |row| row.get(0))
        })
    }

    fn write(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<()>) -> Result<()> {
        self.run(|connection| {
            let transaction =
                Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
            work(connection)?;
            transaction.commit()
        })
    }

    fn run<'a, T>(&'a self, work: impl FnOnce(&'a Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.check(work(&self.connection))
    }

    fn check<T>(&self, outcome: rusqlite::Result<T>) -> Result<T> {
        outcome.map_err(|cause| failure(&self.path, &cause))
    }
}

fn path_in(folders: &Folders) -> PathBuf {
    folders.state.join("recall.sqlite")
}

/// The error for `cause`. A damaged file is deleted, so that the next search makes a new one.
fn failure(path: &Path, cause: &rusqlite::Error) -> Error {
    if database::is_damage(cause) {
        let _ = fs::remove_file(path);
    }
    Error::failed(format_args!("cannot use {}: {cause}", path.display()))
}

/// The query in the syntax of FTS5. Between double quotes, nothing else has a meaning there.
fn expression(query: &Query) -> String {
    let quoted = |word: &String| format!("\"{}\"", word.replace('"', "\"\""));
    let strings: Vec<String> = query.words().iter().map(quoted).collect();
    strings.join(" ")
}

fn runs(connection: &Connection, query: &str) -> rusqlite::Result<Runs> {
    connection
        .prepare(query)?
        .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect()
}

/// Reads a row of [`MATCHES`].
fn conversation(row: &Row) -> rusqlite::Result<Conversation> {
    Ok(Conversation {
        colony: row.get(1)?,
        origin: row.get(2)?,
        repository: row.get(3)?,
        exposure: row.get(4)?,
    })
}

fn insert(connection: &Connection, entry: &Entry) -> rusqlite::Result<()> {
    let conversation = &entry.conversation;
    connection.execute(
        "INSERT INTO conversations (colony, run, origin, repository, exposure) VALUES (?, ?, ?, ?, ?)",
        params![
            conversation.colony,
            entry.run,
            conversation.origin,
            conversation.repository,
            conversation.exposure
        ],
    )?;
    connection.execute(
        "INSERT INTO texts (rowid, text) VALUES (?, ?)",
        params![connection.last_insert_rowid(), entry.text],
    )?;
    Ok(())
}

fn delete(connection: &Connection, colony: &str) -> rusqlite::Result<()> {
    let statement = "DELETE FROM conversations WHERE colony = ? RETURNING number";
    let number: Option<i64> = connection
        .query_row(statement, [colony], |row| row.get(0))
        .optional()?;
    if let Some(number) = number {
        connection.execute("DELETE FROM texts WHERE rowid = ?", [number])?;
    }
    Ok(())
}
