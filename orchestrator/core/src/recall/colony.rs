//! Recall for a colony, which finds less than a person does.

use std::collections::HashMap;

use skep_model::agent::prompt;
use skep_model::recall::{Exposure, Query};
use skep_model::{Error, Result, Status};
use skep_store::recall::Conversation;
use skep_store::{Record, Store, StoredSpec, now};

use super::Recalled;
use crate::Skep;

/// How many conversations a colony gets for one search. They go into its agent's context.
const RESULTS: usize = 5;
const SECONDS_IN_DAY: i64 = 24 * 3600;
const NOTHING: &str = "No earlier conversation has all of these words. Try fewer, or others.\n";

/// Lets the colony's next run search if that `is_wanted`, and can be done.
pub(crate) fn allow(spec: &mut StoredSpec, is_wanted: bool) {
    spec.settings.recall = is_wanted && spec.repository.is_some();
}

/// The text that the guest of `reader` gets for `words`.
pub(crate) fn answer(skep: &Skep, reader: &StoredSpec, words: &str) -> Result<String> {
    let query = Query::parse(words)?;
    let found = search(skep, reader, &query).map_err(|error| {
        // The cause may name the host's files.
        tracing::warn!("recall: {error}");
        Error::failed("the search failed on the host; the colony's keeper.log says why")
    })?;
    if found.is_empty() {
        return Ok(NOTHING.to_owned());
    }
    let results: Vec<String> = found.iter().map(render).collect();
    let contained = prompt::contained(&results.join("\n"))?;
    Ok(format!("{}\n", contained.trim_start()))
}

fn search(skep: &Skep, reader: &StoredSpec, query: &Query) -> Result<Vec<Recalled>> {
    let store = skep.store()?;
    let mut verdicts: HashMap<String, bool> = HashMap::new();
    let mut accept = |found: &Conversation| {
        if found.origin.is_none() || found.origin != reader.repository {
            return Ok(None);
        }
        let Some(exposure) = &found.exposure else {
            return Ok(None);
        };
        let is_open = verdicts.entry(exposure.clone()).or_insert_with(|| {
            serde_json::from_str(exposure)
                .is_ok_and(|exposure: Exposure| exposure.is_open_to(&reader.settings))
        });
        if !*is_open {
            return Ok(None);
        }
        record_if_sound(&store, &found.colony)
    };
    skep.search(&store, query, RESULTS, &mut accept, &mut |_| {})
}

/// The record of a colony that has ended with no flag on it, nor on one that checked its work.
fn record_if_sound(store: &Store, id: &str) -> Result<Option<Record>> {
    let is_flagged = |record: &Record| record.status == Status::Flagged;
    let Some(record) = store.get(id)? else {
        return Ok(None);
    };
    if record.status.is_live()
        || is_flagged(&record)
        || store.children_of(id)?.iter().any(is_flagged)
    {
        return Ok(None);
    }
    Ok(Some(record))
}

fn render(found: &Recalled) -> String {
    let days = (now() - found.created) / SECONDS_IN_DAY;
    let mut lines = format!(
        "Colony {} ({}, age in days: {days})\n- Its task: {}\n",
        found.colony, found.status, found.task
    );
    if let Some(summary) = &found.summary {
        lines += &format!("- Its summary: {}. {}\n", summary.title, summary.text);
    }
    for passage in &found.passages {
        lines += &format!("- From the {}: {}\n", passage.speaker, passage.text);
    }
    if let Some(last_words) = &found.last_words {
        lines += &format!("- Its last words: {last_words}\n");
    }
    lines
}
