//! One process's turn at publishing a colony: what it records, and the one way in which it causes an effect.

use std::fs::File;

use skep_git::{Destination, Git};
use skep_ledger::{Approvers, Body, Decision, Done, Entry, Execution, Grant, Permit, Wanted, check_grant};

use super::history::History;
use super::{Ledger, Policy, Work, check_write_switch};
use crate::colony::{Publication, Spec, Stage, Store, now};
use crate::error::{Context, Error, Fault, Result};
use crate::forges::Connection;

/// A grant is used at once. This is for a process that was suspended in between.
const GRANT_SECONDS: i64 = 300;

pub(super) struct Job<'a> {
    pub(super) spec: Spec,
    pub(super) store: &'a Store,
    pub(super) ledger: Ledger<'a>,
    pub(super) policy: Policy,
    pub(super) approvers: Approvers,
    /// Where it publishes to: `host/owner/name`, or else the remote's path.
    pub(super) repository: String,
    pub(super) connection: Option<Connection>,
    run: String,
    _turn: File,
}

impl<'a> Job<'a> {
    /// Waits until no other process publishes this colony.
    pub(super) fn open(spec: &Spec, store: &'a Store) -> Result<Self> {
        check_write_switch(&spec.folders)?;
        let turn = File::create(spec.colony().folder.join("publishing"));
        let turn = turn.and_then(|turn| turn.lock().map(|()| turn)).cannot("lock the colony")?;
        // The one before may have moved it to a new base.
        let spec = Spec::load(&spec.colony().spec_file())?;
        let (policy, remote) = (Policy::of(&spec)?, spec.checkout()?.destination(&Git::from_env())?);
        let repository = skep_git::repository_name(remote.url()).unwrap_or(remote.url().to_owned());
        Ok(Self {
            ledger: Ledger::open(&spec.folders, store)?,
            approvers: Approvers::at(&spec.folders.config),
            connection: policy.forges.connect(&repository, &spec.folders)?,
            run: crate::text::random_word()?,
            _turn: turn,
            spec,
            store,
            policy,
            repository,
        })
    }

    pub(super) fn history(&self) -> Result<History> {
        self.ledger.history(&self.spec.id)
    }

    pub(super) fn destination(&self) -> Result<Destination> {
        let git = self.connection.as_ref().map_or_else(|| Ok(Git::from_env()), Connection::git)?;
        Ok(self.spec.checkout()?.destination(&git)?)
    }

    pub(super) fn record(&self, candidate: &str, body: Body) -> Result<Entry> {
        self.ledger.append(&self.spec.id, candidate, body)
    }

    /// Makes `work` the current candidate, and carries over the approvals of one that differs only in its base.
    pub(super) fn propose(&self, work: &Work) -> Result<()> {
        let (history, id, new) = (self.history()?, &self.spec.id, &work.proposal);
        if history.proposal().is_some_and(|(entry, _)| entry.candidate == work.hash) {
            return Ok(());
        }
        if history.is_merged() {
            return Err(Error::usage(format_args!(
                "the pull request of colony {id} is merged; start a new colony, or take this work with `skep apply {id}`"
            )));
        }
        let same = history.proposal().filter(|(_, old)| {
            (&old.patch, &old.repository, &old.title, &old.body) == (&new.patch, &new.repository, &new.title, &new.body)
                && old.findings == new.findings
        });
        let carried = same.map(|(entry, _)| history.approvals(&entry.candidate)).unwrap_or_default();
        let carried = carried.iter().map(|(entry, _)| Body::Decision(Decision::CarriedOver(entry.hash.clone())));
        self.store.atomically(|| {
            let mut bodies = [Body::Proposal(new.clone())].into_iter().chain(carried);
            bodies.try_for_each(|body| self.ledger.append_in_transaction(id, &work.hash, body).map(drop))
        })
    }

    /// Issues a grant, checks it as it stands in the ledger, causes the effect, and records what `act` says was done.
    /// `act` gets the trailers that anchor the ledger.
    pub(super) fn effect(&self, permit: Permit, act: impl FnOnce(&str) -> Result<Done>) -> Result<()> {
        self.effect_with(permit, |trailers| Ok((act(trailers)?, ())))
    }

    /// The same for an effect that has a result.
    pub(super) fn effect_with<T>(&self, permit: Permit, act: impl FnOnce(&str) -> Result<(Done, T)>) -> Result<T> {
        check_write_switch(&self.spec.folders)?;
        let history = self.history()?;
        let candidate = &history.proposal().ok_or("it has no proposal").cannot("publish the colony")?.0.candidate;
        let (issuer, approval) = match history.approval(permit, &self.approvers) {
            Some(approval) => (&*approval.signer, Some(approval.hash.clone())),
            None if self.policy.needs_person(permit, history.is_clean()) => {
                let note = format!("the {permit} waits for a person's approval: `skep approve {}`", self.spec.id);
                return Err(self.stop(Stage::NeedsApproval, &note));
            }
            None => (if permit == Permit::Merge { "train" } else { "policy" }, None),
        };
        let grant =
            Grant { permit, issuer: issuer.into(), approval, run: self.run.clone(), expires: now() + GRANT_SECONDS };
        self.record(candidate, Body::Decision(Decision::Grant(grant)))?;

        // The grant counts as it stands in the store now, not as this process remembers it.
        let (entries, wanted) = (self.history()?.0, Wanted { permit, candidate, run: &self.run, now: now() });
        let refused = |why| Error::new(Fault::Policy, format_args!("the {permit} is refused: {why}"));
        let grant = check_grant(&entries, wanted).map_err(refused)?;
        check_write_switch(&self.spec.folders)?;
        let (done, result) = act(&format!("Skep-Candidate: {candidate}\n{}", self.ledger.anchor(grant.link())))?;
        self.record(candidate, Body::Execution(Execution { grant: Some(grant.hash.clone()), done }))?;
        Ok(result)
    }

    pub(super) fn set_stage(&self, stage: Stage, note: &str, published: Option<&Publication>) -> Result<()> {
        if self.store.set_stage(&self.spec.id, stage, note, published)? && stage.needs_person() {
            crate::webhook::notify(&self.spec, &self.store.find(&self.spec.id)?);
        }
        Ok(())
    }

    /// Records why publishing goes no further, and gives the error that says so.
    pub(super) fn stop(&self, stage: Stage, note: &str) -> Error {
        self.set_stage(stage, note, None).err().unwrap_or_else(|| Error::new(Fault::Policy, note))
    }

    /// The same for a forge that does not hold what was granted.
    pub(super) fn escalate(&self, why: &str) -> Error {
        let why = skep_redact::Redactor::new().redact_str(why);
        let recorded = self.history().and_then(|history| {
            let body = Body::Decision(Decision::Escalated(why.clone()));
            let is_news = history.0.last().is_none_or(|last| last.body != body);
            history.proposal().filter(|_| is_news).map(|(entry, _)| self.record(&entry.candidate, body)).transpose()
        });
        recorded.err().unwrap_or_else(|| self.stop(Stage::Escalated, &why))
    }
}
