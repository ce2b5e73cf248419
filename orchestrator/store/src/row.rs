//! Converts between the store's columns and skep's types. A structured value is stored as JSON.

use rusqlite::Row;
use rusqlite::types::Type;
use serde::Serialize;
use serde::de::DeserializeOwned;
use skep_model::{Stage, Status};

use crate::{Lease, Record};

/// The text to store for a structured value.
pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

/// The reverse of [`json`]. Its error counts as damage to the store.
pub(super) fn parse<T: DeserializeOwned>(json: &str) -> rusqlite::Result<T> {
    serde_json::from_str(json)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

/// Reads a row of the table `colonies`.
///
/// The record's status may differ from the stored one. A stage at which publishing has stopped
/// takes the place of how its command ended, and a live colony whose keeper is gone is `lost`.
pub(super) fn record_from_row(row: &Row) -> rusqlite::Result<Record> {
    let lease: Option<Lease> = json_column(row, "keeper")?;
    let stored_status: Status = enum_column(row, "status")?;
    // The row is read under SQLite's lock, so a keeper cannot record its ending and exit between
    // the read and this check.
    let is_lost = stored_status.is_live() && !lease.as_ref().is_some_and(Lease::may_be_held);
    let stage: Option<Stage> = enum_column(row, "stage")?;
    let status = match stage.and_then(Stage::status) {
        _ if is_lost => Status::Lost,
        _ if stored_status.is_live() || stored_status == Status::Flagged => stored_status,
        Some(status) => status,
        None => stored_status,
    };

    Ok(Record {
        id: row.get("id")?,
        created: row.get("created")?,
        ended: row.get("ended")?,
        agent: row.get("agent")?,
        task: row.get("task")?,
        summary: None,
        repository: row.get("repository")?,
        status,
        exit_code: row.get("exit_code")?,
        reason: row.get("reason")?,
        synced: row.get("synced")?,
        publication: json_column(row, "publication")?,
        origin: row.get("origin")?,
        launcher: row.get("launcher")?,
        parent: row.get("parent")?,
        stage,
        stage_note: row.get("stage_note")?,
        has_newer_work: false,
        imported: false,
        sandbox: Default::default(),
        member: lease.as_ref().and_then(|lease| lease.member.clone()),
        lease,
        memory: row.get("memory")?,
        ticket: row.get("ticket")?,
    })
}

/// Reads a column that holds JSON, or NULL.
fn json_column<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<Option<T>> {
    let text: Option<String> = row.get(column)?;
    match text {
        Some(text) => Ok(Some(parse(&text)?)),
        None => Ok(None),
    }
}

/// Reads a column that holds the bare name of an enum's variant. NULL reads as JSON's `null`.
fn enum_column<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    let name: Option<String> = row.get(column)?;
    parse(&json(&name))
}
