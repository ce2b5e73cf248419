//! Admits colonies in the order in which they came, by count and by the memory that each was promised.

use std::time::Duration;

use super::Notice;
use super::inbox::Inbox;
use crate::colony::{Spec, Store};
use crate::error::Result;

/// How often a colony in the queue looks again.
const PAUSE: Duration = Duration::from_secs(1);

/// Returns once the colony may start, or with the signal that stopped it first.
pub(super) fn wait(
    spec: &Spec,
    store: &Store,
    socket: &str,
    inbox: &Inbox,
    notify: impl Fn(&Notice),
) -> Result<Option<i32>> {
    let (settings, mut told) = (&spec.settings, false);
    let fits = |ahead: &[u64]| fits(ahead, settings.memory.0, settings.queue_colonies, settings.queue_memory.0);
    while let Some(ahead) = store.admit(&spec.id, socket, fits)? {
        if !std::mem::replace(&mut told, true) {
            notify(&Notice::Queued(ahead));
        }
        if let Some(signal) = inbox.stop_within(PAUSE) {
            return Ok(Some(signal));
        }
    }
    Ok(None)
}

/// `ahead` has the memory of each colony that runs or came earlier. One that is too large for the limit runs alone.
fn fits(ahead: &[u64], memory: u64, most_colonies: usize, most_memory: u64) -> bool {
    ahead.is_empty() || ahead.len() < most_colonies && ahead.iter().sum::<u64>() + memory <= most_memory
}

#[cfg(test)]
mod tests {
    use super::fits;

    #[test]
    fn admission_counts_colonies_and_promised_memory() {
        assert!(fits(&[2, 2], 4, 3, 8) && fits(&[], 9, 3, 8));
        assert!(!fits(&[2, 2], 5, 3, 8) && !fits(&[2, 2], 1, 2, 8));
    }
}
