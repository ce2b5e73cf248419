//! Keeps a colony from starting, and from being published or removed, while files are copied. It
//! also gives access to the files that only a guest can reach.

use std::fs::File;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use skep_guest::files::Remote;
use skep_model::{Context, Error, Fault, Progress, Result, Status};
use skep_node::call::Call;
use skep_node::{LocalSpec, ShortBoot};
use skep_store::{Colony, Lock, Record, StoredSpec};

use super::Interrupt;
use crate::{Skep, image};

/// A colony that is locked for one copy.
pub(super) struct Access {
    skep: Skep,
    /// The colony either runs, or has ended and its keeper is gone.
    record: Record,
    /// The VM that was started for this copy, if one was needed.
    short_boot: Option<ShortBoot>,
    /// The connection to the guest's files, once it has been asked for.
    connection: Option<UnixStream>,
    _locks: Vec<File>,
}

impl Access {
    /// Takes `locks`. If the colony is starting or finishing, waits until that is over.
    pub(super) fn take(
        skep: &Skep,
        colony: &Colony,
        locks: &[Lock],
        progress: &mut dyn Progress,
    ) -> Result<Self> {
        let store = skep.store()?;
        let id = &colony.id;
        let is_starting = |status| matches!(status, Status::Queued | Status::Starting);
        loop {
            let held = locks
                .iter()
                .map(|lock| colony.lock(*lock, progress))
                .collect::<Result<Vec<_>>>()?;

            let record = store.find(id)?;
            record.check_not_in_lab()?;
            if record.status == Status::Flagged {
                let refusal = "so it never boots again or takes files; what is in /workspace can be copied out";
                return Err(Error::new(
                    Fault::Policy,
                    format_args!("colony {id} defeated a control, {refusal}"),
                ));
            }

            if matches!(record.status, Status::Running | Status::Waiting) || !record.is_at_work() {
                if !record.status.is_live() {
                    colony.check_files_are_here()?;
                }
                return Ok(Self {
                    skep: skep.clone(),
                    record,
                    short_boot: None,
                    connection: None,
                    _locks: held,
                });
            }

            // The keeper may need these locks itself.
            drop(held);
            if is_starting(record.status) {
                progress.say(format_args!(
                    "colony {id} is {}; waiting for it to run",
                    record.status
                ));
                store.await_change(id, is_starting)?;
            } else {
                progress.say(format_args!("colony {id} is finishing; waiting for that"));
                store.await_idle(id)?;
            }
        }
    }

    pub(super) fn is_live(&self) -> bool {
        self.record.status.is_live()
    }

    /// The guest's files: those of the live colony, or else those that a short boot finds. Every
    /// call uses the same connection.
    pub(super) fn guest(
        &mut self,
        spec: &StoredSpec,
        interrupt: &Interrupt,
        progress: &mut dyn Progress,
    ) -> Result<Remote<UnixStream>> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect(spec, progress)?,
        };
        let connection = self.connection.insert(connection);
        interrupt.shut_down_on_signal(duplicate(connection)?);
        Ok(Remote::new(duplicate(connection)?))
    }

    fn connect(&mut self, spec: &StoredSpec, progress: &mut dyn Progress) -> Result<UnixStream> {
        if !self.is_live() {
            image::keep(&spec.settings, &spec.folders, progress)?;
            let local = LocalSpec {
                spec: spec.for_node()?,
                folders: spec.folders.clone(),
            };
            let short_boot = ShortBoot::start(&local, self.record.synced, progress)?;
            return self.short_boot.insert(short_boot).files();
        }
        match self.skep.call_now(&self.record, &Call::Files)? {
            Some(connection) => Ok(connection),
            None => Err(Error::usage(format_args!(
                "colony {} has just ended; copy again",
                spec.id
            ))),
        }
    }

    /// Hangs up, stops the VM of a short boot, and then releases the locks.
    pub(super) fn release(self) -> Result<()> {
        if let Some(connection) = &self.connection {
            // It fails only if the guest has hung up already.
            let _ = connection.shutdown(Shutdown::Both);
        }
        if let Some(short_boot) = self.short_boot {
            short_boot.stop()?;
        }
        Ok(())
    }
}

fn duplicate(connection: &UnixStream) -> Result<UnixStream> {
    connection
        .try_clone()
        .cannot("copy the connection to the guest")
}
