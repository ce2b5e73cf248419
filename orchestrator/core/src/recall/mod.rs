//! Recall: the search of earlier conversations.
//!
//! No run writes to the index. Each search first brings it up to date with the store, and takes a
//! colony's status from there, so a flag or a removal holds at once.

mod colony;
mod index;
mod transcript;

use schemars::JsonSchema;
use serde::Serialize;
use skep_model::recall::Query;
use skep_model::{Error, Progress, Result, Status, text};
use skep_store::recall::{Conversation, RecallIndex};
use skep_store::{Record, Store, Summary};

pub(crate) use self::colony::{allow, answer};
pub(crate) use self::index::forget;
pub(crate) use self::transcript::conversation;
pub use self::transcript::{Passage, Speaker};
use crate::Skep;

/// The most conversations that one search returns. Each is read whole to find its passages.
const MAX_RESULTS: usize = 50;
/// A result's task is cut to this many characters.
const TASK_WIDTH: usize = 200;

/// A person's search.
pub struct RecallRequest<'a> {
    /// A conversation must have them all.
    pub words: &'a str,
    /// Only colonies with this text in their origin or their folder, in any letter case.
    pub repository: Option<&'a str>,
    /// The most conversations to return.
    pub limit: usize,
    /// Whether the person may see a colony, given its origin and its repository.
    pub sees: &'a dyn Fn([Option<&str>; 2]) -> bool,
}

/// A conversation that was found.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Recalled {
    /// The colony's id.
    pub colony: String,
    /// When it was launched, in seconds since the Unix epoch.
    pub created: i64,
    /// Where it stands now.
    pub status: Status,
    /// Its repository's origin as `host/owner/name`, or else its folder.
    pub origin: Option<String>,
    /// The start of what its agent was first asked.
    pub task: String,
    /// What a model wrote about the conversation. It is searched too.
    pub summary: Option<Summary>,
    /// The parts that match best, in the conversation's order.
    pub passages: Vec<Passage>,
    /// The start of the last thing that its agent said.
    pub last_words: Option<String>,
}

impl Skep {
    /// Searches the conversations of the colonies whose run is over. The best match comes first.
    pub fn recall(
        &self,
        request: &RecallRequest,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Recalled>> {
        let query = Query::parse(request.words)?;
        if !(1..=MAX_RESULTS).contains(&request.limit) {
            return Err(Error::usage(format_args!(
                "the limit is from 1 to {MAX_RESULTS}"
            )));
        }
        let wanted = request.repository.unwrap_or_default().to_lowercase();
        let is_wanted = |name: &&str| name.to_lowercase().contains(&wanted);

        let store = self.store()?;
        let mut accept = |found: &Conversation| {
            let names = [found.origin.as_deref(), found.repository.as_deref()];
            let is_in_repository = wanted.is_empty() || names.iter().flatten().any(is_wanted);
            if !is_in_repository || !(request.sees)(names) {
                return Ok(None);
            }
            store.get(&found.colony)
        };
        self.search(&store, &query, request.limit, &mut accept, progress)
    }

    /// `accept` returns the record of each conversation that is to be a result.
    fn search(
        &self,
        store: &Store,
        query: &Query,
        limit: usize,
        accept: &mut dyn FnMut(&Conversation) -> Result<Option<Record>>,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Recalled>> {
        let mut attempt =
            || index::up_to_date(self, store, progress)?.search(query, limit, &mut *accept);
        let found = match attempt() {
            // It was damaged, and is made anew.
            Err(_) if !RecallIndex::exists(&self.folders) => attempt()?,
            outcome => outcome?,
        };
        let results = found.into_iter().map(|(record, marked)| Recalled {
            colony: record.id,
            created: record.created,
            status: record.status,
            origin: record.origin,
            task: text::shortened(&record.task, TASK_WIDTH),
            summary: record.summary,
            passages: transcript::best_passages(&marked),
            last_words: transcript::last_words(&marked),
        });
        Ok(results.collect())
    }
}

#[cfg(test)]
mod tests;
