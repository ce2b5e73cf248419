//! The store's ledger, and its requests for approval.

use rusqlite::{OptionalExtension, Params, Row, params};
use skep_ledger::{Entry, Permit};

use super::store::{json, parse};
use super::{Store, now};
use crate::error::{Context, Result};

/// A row of the ledger, not yet verified.
pub(crate) struct Stored {
    pub(crate) position: u64,
    pub(crate) colony: String,
    pub(crate) envelope: String,
}

/// A person is asked to approve one candidate.
pub(crate) struct Request {
    /// The SHA-256 of its nonce.
    pub(crate) hash: String,
    pub(crate) colony: String,
    pub(crate) candidate: String,
    pub(crate) permits: Vec<Permit>,
    pub(crate) approver: Option<String>,
    /// The position of the colony's last entry at the time. An approval after that answers this request too.
    pub(crate) after: u64,
    pub(crate) expires: i64,
}

const IS_OPEN: &str = "hash = ?1 AND spent IS NULL AND expires > ?2 AND NOT EXISTS
    (SELECT 1 FROM ledger WHERE colony = requests.colony AND kind = 'approval' AND position > requests.after)";

impl Store {
    pub(crate) fn add_entry(&self, entry: &Entry, envelope: &str) -> Result<()> {
        let row = params![entry.position, entry.colony, entry.kind, envelope];
        self.write("INSERT INTO ledger VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub(crate) fn entries_after(&self, position: u64, limit: usize) -> Result<Vec<Stored>> {
        self.entries("WHERE position > ? ORDER BY position LIMIT ?", params![position.min(i64::MAX as u64), limit])
    }

    pub(crate) fn last_entry(&self) -> Result<Option<Stored>> {
        Ok(self.entries("ORDER BY position DESC LIMIT 1", [])?.pop())
    }

    /// A colony's entries, with the one before and the one after each.
    pub(crate) fn entries_around(&self, colony: &str) -> Result<Vec<Stored>> {
        let near = "SELECT position + column1 FROM ledger, (VALUES (-1), (0), (1)) WHERE colony = ?";
        self.entries(&format!("WHERE position IN ({near}) ORDER BY position"), [colony])
    }

    pub(crate) fn count_entries(&self) -> Result<(u64, u64)> {
        let query = "SELECT count(*), coalesce(max(position), 0) FROM ledger";
        self.0.query_row(query, [], |row| row.try_into()).cannot("read the ledger")
    }

    fn entries(&self, rest: &str, values: impl Params) -> Result<Vec<Stored>> {
        let stored = |row: &Row| Ok(Stored { position: row.get(0)?, colony: row.get(1)?, envelope: row.get(2)? });
        let rows = self.0.prepare(&format!("SELECT position, colony, envelope FROM ledger {rest}"));
        rows.and_then(|mut rows| rows.query_map(values, stored)?.collect()).cannot("read the ledger")
    }

    pub(crate) fn add_request(&self, request: &Request) -> Result<()> {
        let Request { hash, colony, candidate, permits, approver, after, expires } = request;
        let row = params![hash, colony, candidate, json(permits), approver, after, expires];
        self.atomically(|| {
            self.write("DELETE FROM requests WHERE expires <= ?", [now()])?;
            self.write("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", row).map(drop)
        })
    }

    /// `None` if it is unknown, spent, answered or expired.
    pub(crate) fn open_request(&self, hash: &str) -> Result<Option<Request>> {
        let request = |row: &Row| {
            let (hash, colony, candidate, permits, approver, after, expires): (_, _, _, String, _, _, _) =
                row.try_into()?;
            Ok(Request { hash, colony, candidate, permits: parse(&permits)?, approver, after, expires })
        };
        let query = format!("SELECT * FROM requests WHERE {IS_OPEN}");
        self.0.query_row(&query, params![hash, now()], request).optional().cannot("read the store")
    }

    /// Of any number of processes, this is true for one.
    pub(crate) fn spend_request(&self, hash: &str) -> Result<bool> {
        Ok(self.write(&format!("UPDATE requests SET spent = ?2 WHERE {IS_OPEN}"), params![hash, now()])? == 1)
    }
}
