//! The routes that say who did what, and who spent what.

use schemars::JsonSchema;
use serde::Deserialize;
use skep_core::{Grouping, Spending};
use skep_store::activity::{Act, ActFilter, Action};

use crate::download::Attachment;
use crate::paging::{Page, Paging};
use crate::problem::{Code, Outcome};
use crate::request::Request;

const USUAL_DAYS: u32 = 30;
/// Ten years.
const MOST_DAYS: u32 = 3660;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ActListing {
    /// Only what this person did.
    person: Option<String>,
    action: Option<Action>,
    /// The start of a colony's id.
    colony: Option<String>,
    /// A part of a repository's name.
    repository: Option<String>,
    /// The `next` of the page before.
    after: Option<u32>,
    #[schemars(range(min = 1, max = 200))]
    limit: Option<u32>,
}

pub(super) fn activity(request: &Request, listing: ActListing) -> Outcome<Page<Act>> {
    let ActListing {
        person,
        action,
        colony,
        repository,
        after,
        limit,
    } = listing;
    let limit = Paging { after, limit }.limit()?;
    let filter = ActFilter {
        person,
        action,
        colony,
        repository,
    };
    let caller = &request.caller;
    let is_visible = |act: &Act| match act.colony {
        Some(_) => caller.sees([act.repository.as_deref(), act.source.as_deref()]),
        // Settings, people and tokens are the operator's business.
        None => {
            caller.is_operator()
                || (caller.token.is_none() && caller.is(act.actor.person.as_deref()))
        }
    };
    let wanted = |act: &Act| filter.admits(act) && is_visible(act);
    // One act past the limit shows whether there is a next page.
    let acts = request
        .skep()
        .acts(wanted, after.map(u64::from), limit + 1)?;
    Ok(Page::first(limit, acts))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Period {
    #[serde(default)]
    by: Grouping,
    /// How many days to count, up to and with today in UTC. 30 by default.
    #[schemars(range(min = 1, max = 3660))]
    days: Option<u32>,
}

pub(super) fn spend(request: &Request, Period { by, days }: Period) -> Outcome<Spending> {
    let days = days.unwrap_or(USUAL_DAYS);
    if !(1..=MOST_DAYS).contains(&days) {
        return Err(Code::BadRequest.because(format_args!("`days` is from 1 to {MOST_DAYS}")));
    }
    Ok(request
        .skep()
        .spending(by, days.into(), |names| request.caller.sees(names))?)
}

pub(super) fn spend_as_csv(request: &Request, period: Period) -> Outcome<Attachment> {
    Attachment::of_bytes(request, spend(request, period)?.csv()?.into_bytes())
}
