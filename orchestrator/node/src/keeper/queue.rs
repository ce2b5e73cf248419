//! Waits for the colony's turn. There is no daemon: the queue is the keepers that ask the hub.

use std::time::Duration;

use skep_model::Result;
use skep_store::KeeperPhase;

use super::inbox::Inbox;
use super::phases::Phases;
use crate::Hub;

/// How often a colony in the queue looks again.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Waits for the colony's place in the queue. Returns `None` once it may start, or the signal that
/// stopped it first. `socket` is recorded, so that later commands can call the colony. If the
/// colony has to wait, `on_queued` is told once how many are ahead.
pub(super) fn wait(
    hub: &dyn Hub,
    socket: &str,
    inbox: &Inbox,
    phases: &Phases,
    mut on_queued: impl FnMut(usize),
) -> Result<Option<i32>> {
    let mut notified = false;
    while let Some(ahead) = hub.admit(socket)? {
        if !notified {
            notified = true;
            phases.enter(KeeperPhase::Queue);
            on_queued(ahead);
        }
        if let Some(signal) = inbox.stop_within(POLL_INTERVAL) {
            return Ok(Some(signal));
        }
    }
    Ok(None)
}
