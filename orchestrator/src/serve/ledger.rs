//! The routes of the gates, the ledger and the no-write switch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_ledger::Entry;

use super::problem::Outcome;
use super::route::{Call, Nothing, Page, Paging};
use crate::colony::now;
use crate::publish::{self, Ledger, Report};

pub(super) fn report(call: &Call, _: Nothing) -> Outcome<Report> {
    Ok(publish::report(&call.spec()?, &call.store()?)?)
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Switch {
    /// It stays true while the server's environment has `SKEP_NO_WRITE`.
    frozen: bool,
}

pub(super) fn freeze(call: &Call, Switch { frozen }: Switch) -> Outcome<Switch> {
    publish::freeze(call.folders(), frozen)?;
    Ok(Switch { frozen: publish::check_write_switch(call.folders()).is_err() })
}

pub(super) fn ledger(call: &Call, paging: Paging) -> Outcome<Page<Entry>> {
    let (store, limit) = (call.store()?, paging.limit()?);
    let entries = Ledger::open(call.folders(), &store)?.page(paging.after.unwrap_or(0).into(), limit + 1)?;
    let mut page = Page::first(limit, entries.into_iter().map(|entry| (entry.position, entry)));
    if call.caller.limits().is_some() {
        let sees = |id: &str| store.get(id).ok().flatten().is_some_and(|record| call.caller.sees_colony(&record));
        page.items.retain(|entry| sees(&entry.colony));
    }
    Ok(page)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Verification {
    ok: bool,
    entries: Option<u64>,
    problem: Option<String>,
    time: i64,
}

pub(super) fn verify(call: &Call, _: Nothing) -> Outcome<Verification> {
    let store = call.store()?;
    let verified = Ledger::open(call.folders(), &store).and_then(|ledger| ledger.verify());
    let problem = verified.as_ref().err().map(|error| match call.caller.limits() {
        // The message may name a colony.
        Some(_) => "the chain is broken; `skep ledger verify` says where".to_owned(),
        None => error.message.clone(),
    });
    Ok(Verification { ok: verified.is_ok(), entries: verified.ok(), problem, time: now() })
}
