//! The embedder's commands to a running VMM.

use std::fs::File;
use std::ops::Range;
use std::os::fd::OwnedFd;

use event_manager::{EventOps, EventSet, Events, MutEventSubscriber};
use serde::{Deserialize, Serialize};

use super::counters::Counters;
use super::snapshot::Recorder;
use super::vcpu::Vcpus;
use crate::channel::Channel;
use crate::error::Context;
use crate::helper::{Failure, Reporter};
use crate::{Error, Exit, ExitReason};

/// A command on the control channel. Each is answered with a `Result<_, Failure>` once it is done.
#[derive(Serialize, Deserialize)]
pub(crate) enum Control {
    Pause,
    Resume,
    CountExits,
    /// Into the file that comes with it.
    Snapshot {
        kernel_only: Vec<Range<u64>>,
    },
}

pub(super) struct Controller {
    pub(super) control: Channel,
    pub(super) vcpus: Vcpus,
    pub(super) counters: Counters,
    /// `None` unless the VM allows snapshots.
    pub(super) recorder: Option<Recorder>,
    pub(super) reporter: Reporter,
}

impl Controller {
    fn snapshot(&self, file: Option<OwnedFd>, kernel_only: &[Range<u64>]) -> Result<(), Error> {
        let refusal = || Error::Spec("this VM allows no snapshot; start it with VmSpec::allow_snapshots".to_owned());
        let recorder = self.recorder.as_ref().ok_or_else(refusal)?;
        let file = File::from(file.ok_or("the open-file limit is too low").cannot("receive the snapshot's file")?);
        let was_paused = self.vcpus.is_paused();
        self.vcpus.pause();
        let recorded = recorder.record(&self.vcpus, &file, kernel_only);
        if !was_paused {
            self.vcpus.resume();
        }
        recorded
    }

    fn answer(&self, outcome: Result<impl Serialize, Error>) {
        // If the embedder went away meanwhile, the next event says so.
        let _ = self.control.send(&outcome.map_err(Failure::from), &[]);
    }
}

impl MutEventSubscriber for Controller {
    fn init(&mut self, ops: &mut EventOps) {
        ops.add(Events::new(&self.control.0, EventSet::IN)).expect("a new descriptor joins the event loop");
    }

    fn process(&mut self, _: Events, _: &mut EventOps) {
        match self.control.receive() {
            Ok((Control::Pause, _)) => self.vcpus.pause(),
            Ok((Control::Resume, _)) => self.vcpus.resume(),
            Ok((Control::CountExits, _)) => return self.answer(self.counters.read().cannot("read KVM's statistics")),
            Ok((Control::Snapshot { kernel_only }, mut fds)) => {
                return self.answer(self.snapshot(fds.pop(), &kernel_only));
            }
            // The embedder is gone, and the VM must not outlive it.
            Err(_) => self.reporter.finish(Exit { reason: ExitReason::Stopped, console: String::new() }),
        }
        self.answer(Ok(()));
    }
}
