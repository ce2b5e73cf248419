//! The routes for sessions, which are the colonies that have tasks.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use skep_model::text;
use skep_store::{Colony, Filter, Record, Show};

use super::refusal::{Answer, Refusal};
use super::task::{self, Task};
use super::{Ignored, InPath, follow};
use crate::colonies::{self, Removal};
use crate::extract::VisibleColony;
use crate::paging::{Page, PageSize};
use crate::problem::Code;
use crate::request::Request;

const ID_PREFIX: &str = "hsess";
const PAGE: PageSize = PageSize {
    usual: 20,
    most: 100,
};
/// How many colonies are read from the store at a time, in a search for sessions.
const BATCH: usize = 500;
/// How much of its first task a session's title has.
const TITLE_WIDTH: usize = 120;

pub(super) fn id_of(colony: &Colony) -> String {
    format!("{ID_PREFIX}{}", colony.id)
}

/// The colony with exactly this id, if it is a session and the caller may see it.
pub(super) fn visible(request: &Request, colony: &str) -> Answer<Option<VisibleColony>> {
    match VisibleColony::find(request, colony.to_owned()) {
        Ok(colony) if Task::count(&colony.files()) > 0 => Ok(Some(colony)),
        Err(problem) if problem.error.code != Code::NotFound => Err(problem.into()),
        _ => Ok(None),
    }
}

pub(super) fn find(request: &Request, id: &str) -> Answer<VisibleColony> {
    let colony = id.strip_prefix(ID_PREFIX).unwrap_or_default();
    visible(request, colony)?.ok_or_else(missing)
}

fn missing() -> Refusal {
    let message = "there is no such session; /v1/sessions lists them";
    Refusal::not_found("session_not_found", message)
}

/// The protocol's session object. `last` is the colony's last task.
fn object(request: &Request, record: &Record, last: &Task) -> Answer<Value> {
    let colony = request.skep().colony(&record.id);
    // It may be at work on a follow-up that is no task.
    let ending = if record.status.is_live() {
        None
    } else {
        follow::ending_of(request.skep(), &colony, last)?
    };
    Ok(json!({
        "id": id_of(&colony),
        "object": "session",
        "harness_id": last.harness,
        "title": text::shortened(&record.task, TITLE_WIDTH),
        "status": task::status(ending.as_ref()),
        "created_at": record.created,
        "updated_at": record.ended.unwrap_or(0).max(last.created()).max(record.created),
        "colony": record.id,
    }))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Listing {
    limit: Option<u32>,
    /// The `next_cursor` of the page before. Empty for the first.
    #[serde(default)]
    cursor: String,
    /// Only the sessions of the harness with this id.
    #[serde(default)]
    harness: String,
}

pub(super) fn list(request: &Request, listing: Listing) -> Answer<Value> {
    let limit = PAGE.limit(listing.limit)?;
    let mut filter = Filter {
        show: Show::All,
        search: "",
        before: None,
        sees: &|names| request.caller.sees(names),
    };
    if !listing.cursor.is_empty() {
        let wrong = |_| Refusal::invalid("`cursor` is the `next_cursor` of the page before");
        filter.before = Some(listing.cursor.parse().map_err(wrong)?);
    }

    // One session past the limit shows whether there is a next page.
    let store = request.store()?;
    let mut found = Vec::new();
    while found.len() <= limit {
        let batch = store.select(&filter, BATCH)?;
        let Some((oldest, _)) = batch.last() else {
            break;
        };
        filter.before = Some(*oldest as u32);
        for (number, record) in batch {
            if found.len() <= limit
                && let Some(last) = Task::last(&request.skep().colony(&record.id))?
                && (listing.harness.is_empty() || listing.harness == last.harness)
            {
                found.push((number, object(request, &record, &last)?));
            }
        }
    }
    let Page { items, next } = Page::first(limit, found);
    Ok(json!({ "sessions": items, "next_cursor": next.map(|next| next.to_string()) }))
}

pub(super) fn show(request: &Request, InPath(id): InPath<String>, _: Ignored) -> Answer<Value> {
    read(request, &find(request, &id)?)
}

fn read(request: &Request, colony: &VisibleColony) -> Answer<Value> {
    let last = Task::last(&colony.files())?.ok_or_else(missing)?;
    object(request, &colony.record()?, &last)
}

pub(super) fn turns(request: &Request, InPath(id): InPath<String>, _: Ignored) -> Answer<Value> {
    let colony = find(request, &id)?.files();
    let mut turns = Vec::new();
    while let Some(task) = Task::load(&colony, turns.len() as u32 + 1)? {
        let ending = follow::ending_of(request.skep(), &colony, &task)?;
        turns.push(json!({
            "response_id": task.id(&colony),
            "previous_response_id": task.previous,
            "status": task::status(ending.as_ref()),
            "created_at": task.created(),
        }));
    }
    Ok(json!({ "turns": turns }))
}

pub(super) fn cancel(request: &Request, InPath(id): InPath<String>, _: Ignored) -> Answer<Value> {
    let colony = find(request, &id)?;
    let _turn = request.server.turns.take(colony.id());
    stop(request, &colony)?;
    read(request, &colony)
}

/// Stops the colony if it runs, and waits until it can take its next task. One that has ended is
/// left alone, as a stop would cancel its publishing.
pub(super) fn stop(request: &Request, colony: &VisibleColony) -> Answer<()> {
    if colony.record()?.status.is_live() {
        request.skep().stop(colony.id())?;
        request.store()?.await_idle(colony.id())?;
    }
    Ok(())
}

pub(super) fn delete(
    request: &Request,
    InPath(id): InPath<String>,
    removal: Removal,
) -> Answer<Value> {
    let colony = find(request, &id)?;
    let _turn = request.server.turns.take(colony.id());
    stop(request, &colony)?;
    colonies::remove(request, colony, removal)?;
    Ok(json!({ "id": id, "deleted": true }))
}
