//! The store's table of notes.

use rusqlite::{Row, params};

use super::Store;
use super::store::{json, parse};
use crate::error::{Context, Error, Result};
use crate::memory::{Note, Review};

impl Store {
    /// Returns whether the note is new. One that was proposed before keeps its review.
    pub(crate) fn propose(&self, scope: &str, subject: &str, colony: &str, review: Review, text: &str) -> Result<bool> {
        let statement = "INSERT OR IGNORE INTO notes (scope, subject, colony, review, text) VALUES (?, ?, ?, ?, ?)";
        Ok(self.write(statement, params![scope, subject, colony, json(&review), text])? > 0)
    }

    pub(crate) fn review(&self, id: i64, review: Review) -> Result<()> {
        match self.write("UPDATE notes SET review = ? WHERE id = ?", params![json(&review), id])? {
            0 => Err(Error::usage(format_args!("there is no note {id}; `skep memory list --all` shows them"))),
            _ => Ok(()),
        }
    }

    /// The oldest first.
    pub(crate) fn notes(&self, review: Option<Review>) -> Result<Vec<Note>> {
        let note = |row: &Row| {
            let (id, scope, subject, colony, review, text): (_, _, _, _, String, _) = row.try_into()?;
            Ok(Note { id, scope, subject, colony, review: parse(&review)?, text })
        };
        let rows = self.0.prepare("SELECT * FROM notes WHERE review = coalesce(?, review) ORDER BY id");
        rows.and_then(|mut rows| rows.query_map([review.as_ref().map(json)], note)?.collect()).cannot("read the notes")
    }
}
