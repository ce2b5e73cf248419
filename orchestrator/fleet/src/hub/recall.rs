//! Searches earlier conversations for a member's guest.

use std::os::unix::net::UnixStream;

use skep_model::{Context, Result};
use skep_node::keeper::searches::Searches;
use skep_node::link;

use super::tenant::Tenant;

/// Enough for the longest search, with each byte escaped.
const MAX_WORDS: usize = 4 << 10;

impl Tenant {
    pub(super) fn serve_recall(&self, attempt: &str, socket: UnixStream) -> Result<()> {
        let words = link::receive_at_most(&socket, MAX_WORDS).cannot("read a search")?;
        // If the keeper has gone, nobody waits for the answer.
        let answer = move |found: Result<String>| drop(link::send(&socket, &found));
        match self.count_search(attempt) {
            Ok(()) => self.records()?.recall(words, Box::new(answer)),
            Err(refusal) => answer(Err(refusal)),
        }
        Ok(())
    }

    /// The keeper has made the same check, but a member is not trusted with it.
    fn count_search(&self, attempt: &str) -> Result<()> {
        let spec = self.spec()?;
        let line = &mut self.state_of(attempt)?.line;
        line.searches.get_or_insert(Searches::of(&spec)).take()
    }
}
