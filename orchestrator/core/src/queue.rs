//! Admits colonies in the order in which they came, within limits on their number and on the memory
//! that they were promised.

use skep_model::Result;
use skep_model::settings::Settings;
use skep_store::{Store, StoredSpec};

/// Gives this process the colony's lease. Returns `None` once the colony may start, and until then
/// how many others are ahead.
pub(crate) fn admit(spec: &StoredSpec, store: &Store, socket: &str) -> Result<Option<usize>> {
    store.admit(&spec.id, socket, |ahead| fits_within(&spec.settings, ahead))
}

/// Whether no colony waits, and one like this could start at once.
pub(crate) fn has_room_for_another(spec: &StoredSpec, store: &Store) -> Result<bool> {
    let Some(running) = store.memory_unless_queued()? else {
        return Ok(false);
    };
    Ok(fits_within(&spec.settings, &running))
}

fn fits_within(settings: &Settings, ahead: &[u64]) -> bool {
    fits(
        ahead,
        settings.memory.0,
        settings.queue_colonies,
        settings.queue_memory.0,
    )
}

/// Whether a colony with this much `memory` may start. `ahead` has the memory of each colony that
/// runs or came earlier.
fn fits(ahead: &[u64], memory: u64, max_colonies: usize, max_memory: u64) -> bool {
    // A colony that is too large for the limit runs alone.
    if ahead.is_empty() {
        return true;
    }
    ahead.len() < max_colonies && ahead.iter().sum::<u64>() + memory <= max_memory
}

#[cfg(test)]
mod tests {
    use super::fits;

    #[test]
    fn a_colony_within_both_limits_is_admitted() {
        assert!(fits(&[2, 2], 4, 3, 8));
    }

    #[test]
    fn a_colony_that_is_too_large_for_the_limit_runs_alone() {
        assert!(fits(&[], 9, 3, 8));
    }

    #[test]
    fn admission_counts_promised_memory() {
        assert!(!fits(&[2, 2], 5, 3, 8));
    }

    #[test]
    fn admission_counts_colonies() {
        assert!(!fits(&[2, 2], 1, 2, 8));
    }
}
