//! The routes that show the gates and the ledger, and that freeze publishing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_ledger::Entry;
use skep_publish::{Ledger, Report};
use skep_store::now;

use crate::extract::{Nothing, VisibleColony};
use crate::paging::{Page, Paging};
use crate::problem::Outcome;
use crate::request::Request;

/// How many entries one request looks at. Each has its signature checked.
const MAX_CHECKED: u64 = 2000;

pub(super) fn report(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Report> {
    Ok(skep_publish::report(&colony.spec()?, &request.store()?)?)
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Switch {
    /// It stays true while the server's environment has `SKEP_NO_WRITE`.
    frozen: bool,
}

pub(super) fn freeze(request: &Request, Switch { frozen }: Switch) -> Outcome<Switch> {
    request.skep().freeze(frozen)?;
    Ok(Switch {
        frozen: skep_store::check_write_switch(request.folders()).is_err(),
    })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Order {
    #[default]
    Oldest,
    Newest,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EntryListing {
    /// Which entries come first.
    #[serde(default)]
    order: Order,
    /// `proposal`, `decision`, `approval` or `execution`.
    kind: Option<String>,
    /// A part of the colony's id, the signer or the summary, in any letter case.
    #[serde(default)]
    search: String,
    /// The `next` of the page before.
    after: Option<u32>,
    #[schemars(range(min = 1, max = 200))]
    limit: Option<u32>,
}

/// A page may be short, or even empty, before the last: one call checks at most [`MAX_CHECKED`] entries.
pub(super) fn ledger(request: &Request, listing: EntryListing) -> Outcome<Page<Entry>> {
    let EntryListing {
        order,
        kind,
        search,
        after,
        limit,
    } = listing;
    let limit = Paging { after, limit }.limit()?;
    let store = request.store()?;
    let ledger = Ledger::open(request.folders(), &store)?;
    let search = search.trim().to_lowercase();
    let is_wanted = |entry: &Entry| {
        let words = format!("{} {} {}", entry.colony, entry.signer, entry.summary);
        let is_visible = !request.caller.has_limits()
            || store
                .get(&entry.colony)
                .is_ok_and(|record| record.is_some_and(|it| request.caller.sees_colony(&it)));
        is_visible
            && kind.as_ref().is_none_or(|kind| kind == entry.kind)
            && words.to_lowercase().contains(&search)
    };

    // The positions that are still to be looked at.
    let end = ledger.head()?.head.position + 1;
    let after = after.map(u64::from);
    let mut rest = match order {
        Order::Oldest => after.unwrap_or(0) + 1..end,
        Order::Newest => 1..after.unwrap_or(end).min(end),
    };
    let mut page = Page {
        items: Vec::new(),
        next: None,
    };
    let mut checked = 0;
    while !rest.is_empty() && page.items.len() < limit && checked < MAX_CHECKED {
        let count = (rest.end - rest.start).min((limit - page.items.len()) as u64);
        let entries = match order {
            Order::Oldest => {
                rest.start += count;
                page.next = Some(rest.start - 1);
                ledger.page(rest.start - count - 1, count as usize)?
            }
            Order::Newest => {
                rest.end -= count;
                page.next = Some(rest.end);
                let entries = ledger.page(rest.end - 1, count as usize)?;
                entries.into_iter().rev().collect()
            }
        };
        page.items.extend(entries.into_iter().filter(is_wanted));
        checked += count;
    }
    if rest.is_empty() {
        page.next = None;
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

pub(super) fn verify(request: &Request, _: Nothing) -> Outcome<Verification> {
    let store = request.store()?;
    let verified = Ledger::open(request.folders(), &store).and_then(|ledger| ledger.verify());
    let problem = match &verified {
        Ok(_) => None,
        // The error's own message may name a colony that is outside the caller's limits.
        Err(_) if request.caller.has_limits() => {
            Some("the chain is broken; `skep ledger verify` says where".to_owned())
        }
        Err(error) => Some(crate::wording::of(error.clone())),
    };
    Ok(Verification {
        ok: verified.is_ok(),
        entries: verified.ok(),
        problem,
        time: now(),
    })
}
