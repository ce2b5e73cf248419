//! The route that searches earlier conversations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_core::{RecallRequest, Recalled};

use crate::paging::PageSize;
use crate::problem::Outcome;
use crate::request::Request;

const RESULTS: PageSize = PageSize {
    usual: 10,
    most: 50,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Recalling {
    /// A conversation must have them all. Nothing in them is an operator.
    words: String,
    /// A part of a repository's name.
    repository: Option<String>,
    #[schemars(range(min = 1, max = 50))]
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Recollection {
    /// The best match comes first.
    items: Vec<Recalled>,
}

pub(super) fn search(request: &Request, recalling: Recalling) -> Outcome<Recollection> {
    let search = RecallRequest {
        words: &recalling.words,
        repository: recalling.repository.as_deref(),
        limit: RESULTS.limit(recalling.limit)?,
        sees: &|names| request.caller.sees(names),
    };
    let items = request.skep().recall(&search, &mut |_| {})?;
    Ok(Recollection { items })
}
