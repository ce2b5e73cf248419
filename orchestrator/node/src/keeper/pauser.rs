//! Pauses and resumes a colony's VM. That waits for the VMM, and so has a thread of its own: a VMM
//! that hangs must not hold up the keeper's deadlines.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use skep_vmm::Vm;

use super::inbox::{Event, Inbox};
use crate::broker::Vcpus;

/// The handle to that thread, which ends when this is dropped.
pub(super) struct Pauser(Sender<Vcpus>);

impl Pauser {
    /// Starts the thread. It posts [`Event::Vcpus`] after each change.
    pub(super) fn start(vm: Arc<Vm>, inbox: &Inbox) -> Self {
        let (sender, requests) = channel();
        let post = inbox.post();
        thread::spawn(move || {
            for wanted in requests {
                let changed = match wanted {
                    Vcpus::Paused => vm.pause(),
                    Vcpus::Running => vm.resume(),
                };
                // It fails if the VMM is gone, which the broker then finds too. It also does for a
                // native guest, which cannot be paused, and whose timeout so runs on.
                if changed.is_ok() {
                    post(Event::Vcpus(wanted));
                }
            }
        });
        Self(sender)
    }

    /// Asks for a change, without waiting for it.
    pub(super) fn set(&self, wanted: Vcpus) {
        // The thread lives as long as this handle.
        let _ = self.0.send(wanted);
    }
}
