//! One run of a colony, as whoever started it sees it: from the queue to the keeper's last notice.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use skep_model::{Context, Error, Fault, Place, Progress, Result, Status};
use skep_node::link::{self, Request};
use skep_node::{Notice, Started};
use skep_store::{Holder, Store, StoredSpec};

use crate::Skep;

/// What to do about a run that never got as far as its guest. A command line or a follow-up that
/// was refused for a secret in it must not stay on disk.
pub(crate) enum Undo {
    /// The colony is new and has no work, so it is removed.
    Remove,
    /// The colony was resumed, and gets this earlier spec back.
    Restore(Box<StoredSpec>),
}

/// A colony that is in the queue under this process's lease, and has no keeper yet.
#[must_use = "the colony holds its place in the queue until it is started"]
pub struct Prepared {
    skep: Skep,
    store: Store,
    spec: StoredSpec,
    undo: Undo,
}

impl Prepared {
    pub(crate) fn new(skep: Skep, store: Store, spec: StoredSpec, undo: Undo) -> Self {
        Self {
            skep,
            store,
            spec,
            undo,
        }
    }

    /// The same run, of a colony that is to be removed if its guest never starts.
    pub(crate) fn removed_on_failure(self) -> Self {
        Self {
            undo: Undo::Remove,
            ..self
        }
    }

    /// Hands the colony to a keeper.
    pub fn start(self) -> Result<Run> {
        let started = self
            .upgrade_checkout()
            .and_then(|()| self.spec.for_node())
            .and_then(|spec| self.skep.node_for(&self.spec.settings.on).start(&spec));
        match started {
            Ok(Started { link, attachment }) => Ok(Run {
                colony: self,
                link,
                attachment: Some(attachment),
            }),
            Err(error) => Err(self.give_up(error)),
        }
    }

    fn upgrade_checkout(&self) -> Result<()> {
        if let Some(checkout) = &self.spec.checkout {
            checkout.upgrade(&skep_git::Git::from_env())?;
        }
        Ok(())
    }

    /// Tidies up after `error`. Returns the error to report, which is its own if it fails.
    fn give_up(&self, error: Error) -> Error {
        match self.undo(&error) {
            Ok(()) => error,
            Err(not_undone) => not_undone,
        }
    }

    fn undo(&self, error: &Error) -> Result<()> {
        let colony = self.spec.colony();
        // If no keeper took the lease, the colony must not stay queued while this process lives.
        self.store.pass_lease(&colony.id, None)?;
        let status = self.store.find(&colony.id)?.status;
        match &self.undo {
            Undo::Remove if !colony.output_log().exists() && !status.is_live() => {
                self.store.remove(&colony.id)?;
                colony.remove()
            }
            Undo::Restore(before) if error.fault() == Fault::Usage && status == Status::Error => {
                let mut before = before.clone();
                before.checkout = self.spec.checkout.clone();
                before.publishing = self.spec.publishing.clone();
                before.save()
            }
            _ => Ok(()),
        }
    }
}

/// A colony that has been handed to its keeper. Dropping this leaves the colony running.
pub struct Run {
    colony: Prepared,
    link: UnixStream,
    attachment: Option<UnixStream>,
}

/// Sends a run's keeper requests, from any thread.
pub struct Controller(UnixStream);

impl Controller {
    /// Asks for a stop, a signal or a new terminal size.
    pub fn send(&self, request: Request) {
        // If the keeper is gone, its notices end and say so.
        let _ = link::send(&self.0, &request);
    }
}

impl Run {
    /// The colony's id.
    pub fn id(&self) -> &str {
        &self.colony.spec.id
    }

    /// What the colony runs.
    pub fn spec(&self) -> &StoredSpec {
        &self.colony.spec
    }

    /// Leaves the colony to run by itself, and returns its id once it runs or waits in the queue.
    /// A command's input is closed, and its output goes only to the log.
    pub fn detach(mut self, progress: &mut dyn Progress) -> Result<String> {
        loop {
            match self.next_notice() {
                Notice::Queued(ahead) => {
                    progress.say(self.describe_queue(ahead));
                    break;
                }
                Notice::Running(_) => {
                    self.await_running_status()?;
                    break;
                }
                Notice::Say(message) => progress(message),
                Notice::Ended | Notice::HandedTo(_) => {}
                Notice::Finished(outcome) => {
                    outcome?;
                    return Err(self.never_ran()?);
                }
            }
        }
        Ok(self.id().to_owned())
    }

    /// Waits until the colony has ended and, if that was asked for, its work is published. Returns
    /// the run's exit code. A command's input is closed, and its output goes only to the log.
    pub fn wait(mut self, progress: &mut dyn Progress) -> Result<u8> {
        self.attachment = None;
        let mut publishing = None;
        let code = loop {
            match self.next_notice() {
                Notice::Queued(ahead) => progress.say(self.describe_queue(ahead)),
                Notice::Say(message) => progress(message),
                Notice::HandedTo(job) => publishing = Some(job),
                Notice::Running(_) | Notice::Ended => {}
                Notice::Finished(outcome) => break outcome?,
            }
        };
        if let Some(job) = publishing {
            self.colony.skep.job(job).wait(progress)?;
        }
        Ok(code)
    }

    /// Waits for the keeper's next notice, for a caller that shows more than [`Self::wait`] does.
    /// The last is [`Notice::Finished`], which comes once the keeper has exited.
    pub fn next_notice(&mut self) -> Notice {
        let outcome = match link::receive(&self.link) {
            Ok(Notice::Finished(outcome)) => outcome,
            Ok(notice) => return notice,
            Err(_) => {
                let log = self.spec().colony().keeper_log();
                Err(Error::failed(format_args!(
                    "the colony's keeper died; see {}",
                    log.display()
                )))
            }
        };
        self.await_keeper_exit();
        Notice::Finished(outcome.map_err(|error| self.colony.give_up(error)))
    }

    /// Takes the socket that carries the command's streams, as [frames](skep_node::link). Its
    /// output must then be read, or the command blocks.
    pub fn take_streams(&mut self) -> Option<UnixStream> {
        self.attachment.take()
    }

    /// A handle with which another thread can stop or signal the command.
    pub fn controller(&self) -> Result<Controller> {
        let link = self.link.try_clone().cannot("copy the keeper's socket")?;
        Ok(Controller(link))
    }

    /// Waits until the store shows the colony as started. The keeper sends [`Notice::Running`]
    /// before it records that, so that no output waits for the store.
    pub fn await_running_status(&self) -> Result<()> {
        while self.colony.store.find(self.id())?.status == Status::Starting {
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// What to say of [`Notice::Queued`].
    pub fn describe_queue(&self, ahead: usize) -> String {
        if self.spec().settings.on != Place::Local {
            return "queued until a member has room; see `skep fleet status`".to_owned();
        }
        format!("queued behind {ahead}; `queue.colonies` and `queue.memory` set how many run")
    }

    /// The error for a colony that has ended before its command ran.
    fn never_ran(&self) -> Result<Error> {
        let record = self.colony.store.find(self.id())?;
        if record.status == Status::Stopped {
            return Ok(Error::HasEnded(record.id));
        }
        let reason = record.reason.unwrap_or_else(|| record.status.to_string());
        Ok(Error::failed(format_args!(
            "colony {} did not start: {reason}",
            record.id
        )))
    }

    /// The link closes as the keeper exits, and its lease lapses a moment later.
    fn await_keeper_exit(&self) {
        let _ = io::copy(&mut &self.link, &mut io::sink());
        if let Ok(record) = self.colony.store.find(self.id())
            && !record.status.is_live()
            && let Some(lease) = record.lease
            && lease.holder == Holder::Keeper
        {
            // At worst, the colony counts as at work for that moment.
            let _ = lease.process.wait();
        }
    }
}
