//! Publishing: takes the work of a colony that has ended, and turns it into a merged pull request.
//!
//! A `Publisher` reads the work (`work`), records it in the ledger as a candidate (`publisher`),
//! and puts it through the gates (`gates`). It then commits, pushes and opens a pull request
//! (`effects`, `pull_request`), and at last merges (`train`, `facts`, `conditions`). Each effect needs a grant,
//! which may have to rest on a person's signature (`approval`).
//!
//! Each step works out what is left to do from the worktree, the ledger and the remote. So it is
//! safe to run any of them again after a failure.

pub mod acceptance;
pub mod approval;
pub mod audit;
mod checks;
mod children;
mod ci;
mod conditions;
mod delivered;
mod effects;
mod facts;
pub mod follow;
pub mod forge;
mod gates;
mod hidden;
mod history;
mod ledger;
pub mod ledger_repair;
mod merged;
mod pipeline;
mod policy;
mod publisher;
mod pull_request;
mod rebase;
mod renew;
mod report;
mod scan;
pub mod shown;
pub mod signer;
mod stack;
mod stage_note;
pub mod target;
mod train;
mod triage;
mod work;
mod workflows;

use skep_config::Config;
use skep_git::{Candidate, Git, Source};
use skep_ledger::Permit;
use skep_model::{Denial, Error, Fault, Fix, Folders, Progress, Result, Status};
use skep_store::{Record, Store, StoredSpec, check_write_switch};

pub use self::children::{ChildColonies, Review};
pub use self::delivered::delivered;
pub use self::ledger::Ledger;
use self::policy::Policy;
use self::publisher::Publisher;
pub use self::renew::{Renewed, present_base, renew};
pub use self::report::{Report, denied_paths, report};
use self::stack::Footing;
pub use self::stage_note::stage_note;
pub use self::train::{Asker, Merging, merge};
use self::work::Work;

/// How one call of [`publish`] is to go.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Whether a person allows the work to be taken although the guest never confirmed that it had
    /// synced its files.
    pub unclean: bool,
    /// Runs the checks and the review.
    pub children: &'a dyn ChildColonies,
}

/// Reads the colony's worktree, and says what was left out of it.
pub fn candidate(spec: &StoredSpec, progress: &mut dyn Progress) -> Result<Candidate> {
    spec.colony().check_files_are_here()?;
    let candidate = spec.checkout()?.read(&Git::from_env())?;
    if !candidate.dropped().is_empty() {
        progress.say(skep_model::text::listed("left out", candidate.dropped()));
    }
    Ok(candidate)
}

/// Fails unless the colony has ended in a way that lets its work be published or applied. For
/// `unclean`, see [`Options::unclean`].
pub fn check_may_take(record: &Record, unclean: bool) -> Result<()> {
    let id = &record.id;
    let status = record.status;
    // A colony that stopped uncleanly has a stage only if a person has already allowed that.
    let was_allowed = record.stage.is_some() && !record.has_newer_work;
    let is_trusted_to_be_whole = record.synced || unclean || was_allowed;

    if status == Status::Flagged {
        return Err(Error::Flagged(id.clone()));
    }
    if status.is_live() {
        let cause = format_args!("colony {id} is still {status}");
        return Err(Error::new(Fault::Policy, cause).with_fix(Fix::WaitOrStop(id.clone())));
    }
    if record.parent.is_some() {
        let cause =
            format_args!("colony {id} is a child colony of another, so its work is never taken");
        return Err(Error::new(Fault::Policy, cause));
    }
    if !is_trusted_to_be_whole {
        return Err(Error::UncleanStop(id.clone()));
    }
    Ok(())
}

/// Looks, before a colony starts, for anything that would later stop its work from being published.
/// Returns git as it will be set up for the push.
pub fn check_ahead(
    config: Config,
    source: &Source,
    folders: &Folders,
    progress: &mut dyn Progress,
) -> Result<Git> {
    check_write_switch(folders)?;
    let policy = Policy::new(config)?;
    let repository = skep_git::repository_name(&source.destination()).unwrap_or_default();
    // This fails if the repository names a check that is not on the allow-list.
    policy.checks()?;
    let Some(connection) = forge::connect(&policy.forges, &repository, folders)? else {
        if let Some(host) = policy.forges.host_of(&repository) {
            progress.say(format_args!(
                "no pull request will be opened, as {}",
                host.lacks_token()
            ));
        }
        return Ok(Git::from_env());
    };
    // This also shows whether the forge is reachable and takes the token.
    target::check_chosen(
        &*connection.forge,
        &policy.forges,
        &repository,
        &policy.config,
    )?;
    connection.git()
}

/// Publishes a colony's work as far as the gates and the approvals allow, up to an open pull
/// request. Work whose pull request has ended, or that builds on one that was merged, first moves to
/// the present base. If that gives conflicts, nothing is published, and the prompt that asks the
/// agent to resolve them is returned.
#[tracing::instrument(skip_all)]
pub fn publish(
    spec: &StoredSpec,
    store: &Store,
    options: Options,
    progress: &mut dyn Progress,
) -> Result<Option<String>> {
    let mut publisher = Publisher::open(spec, store)?;
    if let Some((below, footing)) = publisher.footing()? {
        match footing {
            Footing::Merged(_) | Footing::Gone => return publisher.update(options, progress),
            Footing::Closed => {
                return Err(publisher.escalate_with(publisher.stack_note(below, &footing)));
            }
            Footing::Unchanged | Footing::Changed => {}
        }
    }

    let mut work = publisher.read_ended(options.unclean, progress)?;
    if let Some(ended) = publisher.ended_before(&work)? {
        if let Some(conflicts) = publisher.start_afresh(&ended, progress)?.conflicts {
            return Ok(Some(conflicts));
        }
        // Its route may be another now.
        drop(publisher);
        publisher = Publisher::open(spec, store)?;
        work = publisher.read_ended(options.unclean, progress)?;
    }
    publisher.publish_work(&work, options, progress)?;
    Ok(None)
}

impl Publisher<'_> {
    fn publish(&self, options: Options, progress: &mut dyn Progress) -> Result<()> {
        let work = self.read_ended(options.unclean, progress)?;
        self.publish_work(&work, options, progress)
    }

    /// Reads the colony's work. Fails unless the colony has ended, and is not resumed during the
    /// read.
    fn read_ended(&self, unclean: bool, progress: &mut dyn Progress) -> Result<Work> {
        let before = self.store.find(&self.spec.id)?;
        check_may_take(&before, unclean)?;
        let work = Work::read(self, before, progress)?;
        if !work.run.is_same_run(&self.store.find(&self.spec.id)?) {
            return Err(Error::usage(
                "the colony was resumed while its work was read; publish it once it has ended",
            ));
        }
        Ok(work)
    }

    fn publish_work(
        &self,
        work: &Work,
        options: Options,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        let history = self.history()?;
        if work.is_empty() {
            // What stopped its earlier work no longer holds.
            if history.last_grant(Permit::Push).is_none() && self.spec.publishing.earlier.is_empty()
            {
                self.store.clear_stage(&self.spec.id)?;
            }
            self.store.note_work_is_read(&work.run)?;
            progress.say("nothing to publish: the colony changed no file");
            return Ok(());
        }
        self.check_target()?;
        self.propose(work)?;
        if history.entries.is_empty() {
            // Any stage is that of an earlier pull request.
            self.store.clear_stage(&self.spec.id)?;
        }
        self.store.note_work_is_read(&work.run)?;
        self.pass_gates(work, options, progress)?;
        self.take_effect(work, progress)?;
        self.mention_left_out(progress);
        Ok(())
    }

    fn mention_left_out(&self, progress: &mut dyn Progress) {
        let paths = self.spec.publishing.without.clone();
        if !paths.is_empty() {
            let id = self.spec.id.clone();
            progress.advise(
                skep_model::text::listed("these changes were not published", &paths),
                Fix::ApplyLeftOut(Denial { id, paths }),
            );
        }
    }
}
