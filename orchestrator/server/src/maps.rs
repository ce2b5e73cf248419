//! The route that lists architecture maps.

use schemars::JsonSchema;
use serde::Serialize;
use skep_core::MapNote;

use crate::extract::Nothing;
use crate::problem::Outcome;
use crate::request::Request;

#[derive(Serialize, JsonSchema)]
pub(super) struct Maps {
    /// For each repository, the newest that is not rejected.
    items: Vec<MapNote>,
}

pub(super) fn list(request: &Request, _: Nothing) -> Outcome<Maps> {
    let is_visible = |origin: &str| request.caller.sees([Some(origin), None]);
    let items = request.skep().maps(is_visible)?;
    Ok(Maps { items })
}
