//! Copies a colony that has ended, so that the copy can try another way.

mod unfinished;

use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};
use skep_git::Git;
use skep_model::gateway::check_follow_up;
use skep_model::{Context, Error, Fault, Fix, Progress, Result, Status};
use skep_store::activity::Action;
use skep_store::{Colony, Holder, Lock, Record, StoredSpec};

use self::unfinished::Unfinished;
use crate::{Prepared, ResumeRequest, Skep};

/// What is asked of a fork.
#[derive(Default, Serialize, Deserialize)]
pub struct ForkRequest {
    /// `token:NAME`, if an API token asks. The fork counts against that token, whoever launched
    /// the original.
    pub launcher: Option<String>,
    /// How the fork is to run. Without it, the fork is only made.
    pub run: Option<ResumeRequest>,
}

impl ForkRequest {
    pub(crate) fn follow_up(&self) -> Option<&str> {
        self.run.as_ref()?.follow_up.as_deref()
    }
}

/// A fork that has been made.
pub enum Forked {
    /// It has this id, and runs once it is resumed.
    Stopped(String),
    /// It is in the queue.
    Queued(Box<Prepared>),
}

/// A fork that has passed every check, with its empty folder. The original is locked while this
/// lives.
pub struct ForkPlan {
    skep: Skep,
    original: StoredSpec,
    /// Whether the original stopped cleanly.
    synced: bool,
    request: ForkRequest,
    unfinished: Unfinished,
    _locks: [File; 2],
}

impl Skep {
    /// Copies a colony that has ended.
    ///
    /// This is [`Self::plan_fork`] and [`ForkPlan::copy`] in one call.
    pub fn fork(
        &self,
        id: &str,
        request: ForkRequest,
        progress: &mut dyn Progress,
    ) -> Result<Forked> {
        self.plan_fork(id, request, progress)?.copy(progress)
    }

    /// Checks that the colony can be forked, and waits until nothing else changes its files.
    #[tracing::instrument(skip_all, fields(colony = id))]
    pub fn plan_fork(
        &self,
        id: &str,
        request: ForkRequest,
        progress: &mut dyn Progress,
    ) -> Result<ForkPlan> {
        let store = self.store()?;
        let record = store.find(id)?;
        let id = &record.id;
        check_may_fork(&record)?;
        self.colony(&record.id).check_files_are_here()?;
        if let Some(follow_up) = request.follow_up() {
            check_takes_follow_up(&self.spec(id)?, follow_up)?;
        }
        if request.run.is_some() {
            let settings = self.spec(id)?.settings;
            self.check_ready_for(settings.sandbox, &settings.on)?;
        }

        if record.is_held_by(Holder::Worker) && record.is_at_work() {
            progress.say(format_args!(
                "colony {id} is being published; waiting for that"
            ));
        }
        store.await_idle(id)?;
        let colony = self.colony(id);
        let locks = [
            colony.lock(Lock::Publishing, progress)?,
            colony.lock(Lock::Copying, progress)?,
        ];

        // It may have been resumed or updated during those waits.
        let record = store.find(id)?;
        check_may_fork(&record)?;
        Ok(ForkPlan {
            skep: self.clone(),
            original: self.spec(id)?,
            synced: record.synced,
            request,
            unfinished: Unfinished::create(&self.folders)?,
            _locks: locks,
        })
    }
}

fn check_may_fork(record: &Record) -> Result<()> {
    let id = &record.id;
    let status = record.status;
    record.check_not_imported()?;
    if status == Status::Flagged {
        return Err(Error::Flagged(id.clone()));
    }
    if record.parent.is_some() {
        let cause = format_args!("colony {id} is a child colony of another, so it is never forked");
        return Err(Error::new(Fault::Policy, cause));
    }
    if status.is_live() {
        let cause = format_args!("colony {id} is still {status}, and is forked only between turns");
        return Err(Error::usage(cause).with_fix(Fix::WaitOrStop(id.clone())));
    }
    Ok(())
}

fn check_takes_follow_up(spec: &StoredSpec, follow_up: &str) -> Result<()> {
    if spec.headless_agent().is_none() {
        return Err(Error::usage(format_args!(
            "colony {} has no agent with a task; fork it without a text",
            spec.id
        )));
    }
    check_follow_up(&spec.settings.gateway, &spec.settings.rules, follow_up)
}

impl ForkPlan {
    /// The fork's folder. A program that is interrupted before the start [abandons](Skep::abandon)
    /// it. If the program is killed instead, the next [`Skep::tidy`] removes an unfinished copy.
    pub fn colony(&self) -> &Colony {
        self.unfinished.colony()
    }

    /// Copies the files and records the fork. If that fails, nothing is left of it.
    #[tracing::instrument(skip_all, fields(colony = self.colony().id))]
    pub fn copy(mut self, progress: &mut dyn Progress) -> Result<Forked> {
        let forked = self.try_copy(progress);
        if forked.is_err() {
            self.skep.abandon(self.colony())?;
        }
        self.unfinished.finish();
        forked
    }

    fn try_copy(&mut self, progress: &mut dyn Progress) -> Result<Forked> {
        let mut spec = self.spec_of_fork(progress);
        if let Some(checkout) = &self.original.checkout {
            spec.checkout = Some(checkout.fork(&Git::from_env(), &self.colony().repository())?);
        }
        self.copy_files()?;
        spec.save()?;
        self.skep.store()?.insert_stopped(&spec, self.synced)?;
        let copy = self.skep.find(&spec.id)?;
        let detail = format!("a copy of {}", self.original.id);
        self.skep.record_for(&copy, Action::Fork, detail);

        let Some(run) = self.request.run.take() else {
            return Ok(Forked::Stopped(spec.id));
        };
        let prepared = self.skep.reopen(&spec.id, run, progress)?;
        Ok(Forked::Queued(prepared.removed_on_failure().into()))
    }

    /// The original's spec, without what belongs to its pull request or cannot be had twice.
    fn spec_of_fork(&self, progress: &mut dyn Progress) -> StoredSpec {
        let mut spec = self.original.clone();
        spec.id = self.colony().id.clone();
        spec.forked_from = Some(self.original.id.clone());
        spec.launcher = self.request.launcher.clone();
        spec.person = self.skep.actor().person;
        spec.publish = false;
        spec.publishing.options.branch = None;
        spec.publishing.earlier.clear();
        spec.publishing.since = 0;
        spec.heard.clear();
        spec.fixed.clear();

        if !spec.settings.ports.is_empty() {
            spec.settings.ports.clear();
            progress.say("the fork has no forwarded port, as the original keeps its own");
        }
        for mount in spec.settings.mounts.iter().filter(|mount| mount.writable) {
            progress.say(format_args!(
                "{} is mounted, and not copied: both colonies write to it",
                mount.host.display()
            ));
        }
        spec
    }

    /// Copies what the colony has beside its checkout. Only the files named here go, so the records
    /// of what it has spent, published and been granted stay behind.
    fn copy_files(&self) -> Result<()> {
        let original = self.original.colony();
        let folder = &self.colony().folder;
        let paths = [
            original.plain_workspace(),
            original.scratch_disk(),
            original.home(),
            original.out(),
            original.event_log(),
            original.digests(),
            original.exposure_file(),
        ];
        for name in paths.iter().filter_map(|path| path.file_name()) {
            skep_git::copy_untrusted(&original.folder, folder, name.as_bytes())?;
        }

        // What the operator has denied the original stays denied.
        self.colony().save_amendments(original.amendments()?)?;

        // After a crash, a row must not stand for files that never reached the disk.
        File::open(folder)
            .and_then(|folder| Ok(rustix::fs::syncfs(folder)?))
            .cannot(format_args!("write in {}", folder.display()))
    }
}
