//! The [`Hub`] that uses the store directly. It is part of the keeper's process for a colony on this
//! machine, and of `skep serve` for one on a fleet.

use std::cell::Cell;

use skep_config::Config;
use skep_model::network::Amendments;
use skep_model::{Ending, Fix, JobId, Message, Progress, Result, Spec, Status, text};
use skep_node::{Booted, Hub, LocalSpec, Provisions, Root};
use skep_publish::forge;
use skep_store::activity::Actor;
use skep_store::{Digests, Store, StoredSpec, access, side_work};

use crate::job::Task;
use crate::webhook::{Event, News, Run};
use crate::{Skep, memory, queue, recall, retention, telemetry, webhook};

const SIDE_WORK: &str = "the colony says that it has work only in git, which is not published";

/// Keeps one colony's record, and starts what follows its run.
pub(crate) struct LocalHub {
    skep: Skep,
    store: Store,
    spec: StoredSpec,
    /// Whether a worker has taken over. It then tells the webhook how things ended.
    has_handed_over: Cell<bool>,
}

impl LocalHub {
    pub(crate) fn open(colony: &LocalSpec) -> Result<Self> {
        let skep = Skep::at(colony.folders.clone()).acting_as(Actor::skep());
        Self::of(skep, &colony.id)
    }

    pub(crate) fn of(skep: Skep, id: &str) -> Result<Self> {
        Ok(Self {
            spec: skep.spec(id)?,
            store: skep.store()?,
            skep,
            has_handed_over: Cell::new(false),
        })
    }

    /// Starts the job that publishes the work, if the command succeeded. Its worker gets the
    /// colony's lease, so that the colony counts as at work until it is published.
    fn publish(&self, ending: &Ending, progress: &mut dyn Progress) -> Result<Option<JobId>> {
        let id = &self.spec.id;
        if ending.code != 0 {
            let record = self.store.find(id)?;
            if skep_publish::check_may_take(&record, true).is_ok() {
                progress.advise(
                    "not published, as the command did not succeed",
                    Fix::PublishAnyway(id.clone()),
                );
            }
            return Ok(None);
        }

        let job = self.skep.submit(Task::PublishAfterRun { id: id.clone() })?;
        self.has_handed_over.set(true);
        self.store.pass_lease(id, Some(&job.lease()?))?;
        Ok(Some(job.id()))
    }
}

impl Hub for LocalHub {
    fn confine(&self, spec: &mut Spec) -> Result<()> {
        access::confine(spec, &self.skep.folders)
    }

    fn amendments(&self) -> Result<Amendments> {
        self.spec.colony().amendments_to_enforce(&self.skep.folders)
    }

    fn was_synced(&self) -> Result<bool> {
        Ok(self.store.find(&self.spec.id)?.synced)
    }

    fn admit(&self, socket: &str) -> Result<Option<usize>> {
        queue::admit(&self.spec, &self.store, socket)
    }

    fn share_notes(&self) -> Result<()> {
        memory::share(&self.spec, &self.store)
    }

    fn provide(&self, spec: &LocalSpec, root: &Root) -> Result<Provisions> {
        let forges = &self.spec.settings.forges;
        let publishing = |quick| forge::credentials(forges, &self.skep.folders, quick);
        Provisions::gather(spec, root, &publishing)
    }

    fn set_booted(&self, booted: Booted) -> Result<Option<String>> {
        Digests::record(&self.spec, booted.kernel, booted.image, booted.agent)
    }

    fn set_status(&self, status: Status) -> Result<()> {
        self.store.set_status(&self.spec.id, status)
    }

    fn add_passwords(&self, passwords: Vec<String>) -> Result<()> {
        self.spec.passwords().add(passwords);
        self.spec.save()
    }

    fn on_question(&self) -> Result<()> {
        let spec = self.spec.clone();
        let record = self.store.find(&spec.id)?;
        let news = News {
            event: Event::Question,
            run: Run::GoesOn,
            failure: None,
        };
        std::thread::spawn(move || webhook::notify(&spec, &record, news, &mut log));
        Ok(())
    }

    /// The turn's work is in the colony's folder already.
    fn after_turn(&self, go_on: Box<dyn FnOnce() + Send>) {
        go_on();
    }

    fn recall(&self, words: String, answer: Box<dyn FnOnce(Result<String>) + Send>) {
        let skep = self.skep.clone();
        let spec = self.spec.clone();
        std::thread::spawn(move || answer(recall::answer(&skep, &spec, &words)));
    }

    fn set_ended(&self, ending: &Ending, synced: bool) -> Result<()> {
        self.store.set_ended(&self.spec.id, ending, synced)
    }

    fn wrap_up(&self, ending: &Ending, progress: &mut dyn Progress) -> Result<Option<JobId>> {
        // A child colony's result is its parent's business.
        if self.spec.parent.is_some() {
            return Ok(None);
        }
        if ending.status != Status::Flagged {
            let side_work = side_work::load(&self.spec);
            if !side_work.is_empty() {
                progress.advise(
                    text::listed(SIDE_WORK, &side_work.lines()),
                    Fix::CheckOutSideWork(self.spec.id.clone()),
                );
            }
            memory::collect(&self.spec, &self.store, progress)?;
        }
        crate::summary::write(&self.spec, ending, progress);
        // If this fails, the next keeper tries again.
        let _ = retention::apply(&self.spec, &self.store, progress);
        if !self.spec.publish {
            return Ok(None);
        }
        self.publish(ending, progress)
    }

    fn has_room_for_spare(&self) -> Result<bool> {
        let is_wanted = Config::general(&self.skep.folders)?.queue.spare;
        Ok(is_wanted && queue::has_room_for_another(&self.spec, &self.store)?)
    }

    fn close(&self) {
        telemetry::run_ended(&self.skep, &self.spec);
        if !self.has_handed_over.get() {
            webhook::ended(&self.spec, &self.store, &mut log);
        }
    }
}

/// For what comes when nobody may be listening any more. It goes to `keeper.log`.
fn log(message: Message) {
    tracing::warn!("{message}");
}
