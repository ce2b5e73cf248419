//! The embedder's commands to a running VMM.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use event_manager::{EventOps, EventSet, Events, MutEventSubscriber};
use serde::{Deserialize, Serialize};

use super::counters::Counters;
use super::snapshot::{Keep, Recorder};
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
    /// Write a snapshot to the file that comes with the message.
    Snapshot {
        kernel_only: Vec<Range<u64>>,
    },
    /// Write a snapshot for a fork to the first file that comes with the message, and go on with
    /// the second as the guest's memory. The answer comes with the snapshot's layers.
    Freeze,
}

/// Carries out the embedder's commands, on the main thread.
pub(super) struct Controller {
    pub(super) control: Channel,
    pub(super) vcpus: Arc<Vcpus>,
    pub(super) counters: Counters,
    /// `None` unless the VM allows snapshots.
    pub(super) recorder: Option<Recorder>,
    pub(super) reporter: Reporter,
}

impl Controller {
    fn snapshot(&self, file: Option<OwnedFd>, keep: Keep) -> Result<Vec<Arc<File>>, Error> {
        let Some(recorder) = &self.recorder else {
            return Err(Error::Spec(
                "this VM allows no snapshot; start it with VmSpec::allow_snapshots".to_owned(),
            ));
        };
        let file = received(file)?;
        self.vcpus
            .while_paused(|| recorder.record(&self.vcpus, &file, keep))
    }

    fn freeze(&self, mut files: Vec<OwnedFd>) -> Result<Vec<Arc<File>>, Error> {
        let next_ram = received(files.pop())?;
        self.snapshot(files.pop(), Keep::Frozen { next_ram })
    }

    /// Answers a command that has taken a snapshot.
    fn answer_with_layers(&self, outcome: Result<Vec<Arc<File>>, Error>) {
        match outcome {
            Ok(layers) => {
                let fds = Vec::from_iter(layers.iter().map(AsFd::as_fd));
                let _ = self.control.send(&Ok::<(), Failure>(()), &fds);
            }
            Err(error) => self.answer(Err::<(), _>(error)),
        }
    }

    fn answer(&self, outcome: Result<impl Serialize, Error>) {
        // If the embedder has gone, the next `process` finds the channel closed.
        let _ = self.control.send(&outcome.map_err(Failure::from), &[]);
    }
}

fn received(file: Option<OwnedFd>) -> Result<File, Error> {
    file.map(File::from)
        .ok_or("the open-file limit is too low")
        .cannot("receive the snapshot's file")
}

impl MutEventSubscriber for Controller {
    fn init(&mut self, ops: &mut EventOps) {
        ops.add(Events::new(&self.control.0, EventSet::IN))
            .expect("a new descriptor joins the event loop");
    }

    fn process(&mut self, _: Events, _: &mut EventOps) {
        let Ok((command, mut fds)) = self.control.receive() else {
            // The embedder is gone, and the VM must not outlive it.
            self.reporter
                .finish(Exit::new(ExitReason::Stopped, String::new()));
        };
        match command {
            Control::Pause => {
                self.vcpus.pause();
                self.answer(Ok(()));
            }
            Control::Resume => {
                self.vcpus.resume();
                self.answer(Ok(()));
            }
            Control::CountExits => {
                self.answer(self.counters.read().cannot("read KVM's statistics"))
            }
            Control::Snapshot { kernel_only } => {
                let kernel_only = &kernel_only;
                self.answer_with_layers(self.snapshot(fds.pop(), Keep::Copy { kernel_only }))
            }
            Control::Freeze => self.answer_with_layers(self.freeze(fds)),
        }
    }
}
