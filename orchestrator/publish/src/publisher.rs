//! The state of one process that publishes one colony: what it records in the ledger, and
//! [`Publisher::effect`], through which it carries out each effect.

use std::fs::File;

use skep_forge::PushRight;
use skep_git::{Destination, Git};
use skep_ledger::{
    Approvers, Body, Decision, Done, Entry, Execution, Grant, Permit, Proposal, Wanted, check_grant,
};
use skep_model::{Approving, Context, Error, Fault, Fix, Message, Publication, Result, Stage};
use skep_store::{Store, StoredSpec, check_write_switch, now};

use crate::forge::Connection;
use crate::history::History;
use crate::target::{self, Route};
use crate::{Ledger, Policy, Work, forge};

/// How long a grant is valid. It is normally used at once, so this only stops a process that was
/// suspended between getting a grant and using it.
const GRANT_SECONDS: i64 = 300;

/// All that is needed to publish one colony. The other files of this crate add its methods.
pub(super) struct Publisher<'a> {
    pub(super) spec: StoredSpec,
    pub(super) store: &'a Store,
    pub(super) ledger: Ledger<'a>,
    pub(super) policy: Policy,
    pub(super) approvers: Approvers,
    /// Where it publishes to: `host/owner/name`, or else the remote's path.
    pub(super) repository: String,
    /// The fork of that repository which it pushes to, if it does.
    pub(super) fork: Option<String>,
    /// The repository's forge. `None` for a plain remote, where skep only pushes.
    pub(super) connection: Option<Connection>,
    /// The same for the fork. An App has a token of its own for each repository.
    fork_connection: Option<Connection>,
    /// A random id of this publisher. Its grants name it, so that no other process can use them.
    run: String,
    /// The lock that keeps other processes from publishing this colony.
    _lock: Option<File>,
}

impl<'a> Publisher<'a> {
    /// Takes the colony's publishing lock, waiting for it if need be, and connects to the forge.
    pub(super) fn open(spec: &StoredSpec, store: &'a Store) -> Result<Self> {
        check_write_switch(&spec.folders)?;
        Self::lock(spec, store)
    }

    /// Like [`Self::open`], also while every external effect is blocked.
    pub(super) fn lock(spec: &StoredSpec, store: &'a Store) -> Result<Self> {
        spec.check_may_have_work()?;
        spec.colony().check_was_contained()?;
        spec.colony().check_files_are_here()?;
        let lock_path = spec.colony().folder.join("publishing");
        let lock = File::create(lock_path).cannot("lock the colony")?;
        lock.lock().cannot("lock the colony")?;

        // The process that held the lock before may have moved the colony to a new base.
        let spec = StoredSpec::load(&spec.colony().spec_file())?;
        let mut publisher = Self::unconnected(spec, store)?;
        publisher.connect()?;
        publisher._lock = Some(lock);
        Ok(publisher)
    }

    /// Opens a publisher that only looks at the work. It waits for no other process, and needs no
    /// token.
    pub(super) fn open_to_read(spec: &StoredSpec, store: &'a Store) -> Result<Self> {
        let spec = StoredSpec::load(&spec.colony().spec_file())?;
        let mut publisher = Self::unconnected(spec, store)?;
        let _ = publisher.connect();
        Ok(publisher)
    }

    fn unconnected(spec: StoredSpec, store: &'a Store) -> Result<Self> {
        let remote = spec.checkout()?.destination(&Git::from_env())?;
        let own = skep_git::repository_name(remote.url()).unwrap_or(remote.url().to_owned());
        let policy = Policy::of(&spec)?;
        let ledger = Ledger::open(&spec.folders, store)?;
        let history = ledger.history(&spec.id)?.since(spec.publishing.since);
        let Route { repository, fork } = Route::of(&own, &policy.config, &history);
        let mut publisher = Self {
            approvers: policy.approvers(&spec.folders),
            policy,
            ledger,
            repository,
            fork,
            connection: None,
            fork_connection: None,
            run: skep_model::text::random_word()?,
            _lock: None,
            spec,
            store,
        };
        publisher.deny_as_policy_says()?;
        Ok(publisher)
    }

    fn connect(&mut self) -> Result<()> {
        let forges = &self.policy.forges;
        let folders = &self.spec.folders;
        let cache = Some(self.spec.colony().forge_cache());
        let fork = self.fork.as_deref();
        self.connection = forge::connect_with(forges, &self.repository, folders, fork, cache)?;
        if let Some(fork) = fork {
            self.fork_connection = forge::connect(forges, fork, folders)?;
        }
        Ok(())
    }

    /// A denial that has been lifted or added since the launch holds for this work too.
    pub(super) fn deny_as_policy_says(&mut self) -> Result<()> {
        if let Some(checkout) = &mut self.spec.checkout {
            self.policy.deny_in(checkout)?;
        }
        Ok(())
    }

    /// The colony's entries about its present pull request, read afresh from the ledger.
    pub(super) fn history(&self) -> Result<History> {
        let history = self.ledger.history(&self.spec.id)?;
        Ok(history.since(self.spec.publishing.since))
    }

    /// The forge's side of the repository that skep pushes to.
    fn own_connection(&self) -> Option<&Connection> {
        self.fork_connection.as_ref().or(self.connection.as_ref())
    }

    /// Fails if a pull request is to be opened from a fork, and it is not settled where to.
    pub(super) fn check_target(&self) -> Result<()> {
        let Some(connection) = self.own_connection() else {
            return Ok(());
        };
        if self.history()?.pull_request().is_some() {
            return Ok(());
        }
        let own = self.fork.as_ref().unwrap_or(&self.repository);
        let Policy { forges, config, .. } = &self.policy;
        target::check_chosen(&*connection.forge, forges, own, config)
    }

    /// The remote to push to, with the forge's credential if there is one.
    pub(super) fn destination(&self) -> Result<Destination> {
        self.destination_with(PushRight::Contents)
    }

    pub(super) fn destination_with(&self, right: PushRight) -> Result<Destination> {
        let git = match self.own_connection() {
            Some(connection) => connection.git_with(right)?,
            None => Git::from_env(),
        };
        Ok(self.spec.checkout()?.destination(&git)?)
    }

    /// The remote that the pull request goes to, and that has its base.
    pub(super) fn target(&self) -> Result<Destination> {
        let Some(fork) = &self.fork else {
            return self.destination();
        };
        let Some(connection) = &self.connection else {
            return self.destination();
        };
        let forges = &self.policy.forges;
        let own = self.spec.checkout()?.destination(&connection.git()?)?;
        Ok(own.beside(forges.path_of(fork), forges.path_of(&self.repository))?)
    }

    /// Appends an entry about `candidate` to the ledger.
    pub(super) fn record(&self, candidate: &str, body: Body) -> Result<Entry> {
        self.ledger.append(&self.spec.id, candidate, body)
    }

    /// Whether `work` is the current candidate. A candidate's hash leaves out the findings, so they
    /// are compared too, unless there is no forge and they were not read.
    pub(super) fn is_proposed(&self, work: &Work, history: &History) -> bool {
        history.proposal().is_some_and(|(entry, proposal)| {
            entry.candidate == work.hash
                && (self.connection.is_none() || proposal.findings == work.proposal.findings)
        })
    }

    /// Makes `work` the current candidate, and carries over the approvals of one that differs only
    /// in its base.
    pub(super) fn propose(&self, work: &Work) -> Result<()> {
        let history = self.history()?;
        let id = &self.spec.id;
        if self.is_proposed(work, &history) {
            return Ok(());
        }
        if history.is_merged() {
            let cause = format_args!("the pull request of colony {id} has just been merged");
            return Err(Error::usage(cause).with_fix(Fix::PublishAgain(id.clone())));
        }

        let mut bodies = vec![Body::Proposal(work.proposal.clone())];
        if let Some((_, previous)) = history.proposal()
            && differs_only_in_base(previous, &work.proposal)
        {
            for (approval, _) in history.approvals() {
                bodies.push(Body::Decision(Decision::CarriedOver(approval.hash.clone())));
            }
        }
        self.store.transaction(|| {
            for body in bodies {
                self.ledger.append_in_transaction(id, &work.hash, body)?;
            }
            Ok(())
        })
    }

    /// Carries out one effect: issues a grant, checks it in the ledger, calls `act`, and records
    /// what `act` says it has done. `act` gets the commit trailers that anchor the ledger.
    pub(super) fn effect(
        &self,
        permit: Permit,
        act: impl FnOnce(&str) -> Result<Done>,
    ) -> Result<()> {
        self.effect_with(permit, |trailers| Ok((act(trailers)?, ())))
    }

    /// Like [`Self::effect`], for an `act` that also returns a value.
    #[tracing::instrument(name = "effect", skip_all, fields(%permit))]
    pub(super) fn effect_with<T>(
        &self,
        permit: Permit,
        act: impl FnOnce(&str) -> Result<(Done, T)>,
    ) -> Result<T> {
        check_write_switch(&self.spec.folders)?;
        // A check or a review may have found that out since the colony was locked.
        self.spec.colony().check_was_contained()?;
        let history = self.history()?;
        let (proposed, _) = history
            .proposal()
            .ok_or("it has no proposal")
            .cannot("publish the colony")?;
        let candidate = &proposed.candidate;
        self.issue_grant(permit, candidate, &history)?;

        // The grant counts as it stands in the store now, not as this process remembers it.
        let entries = self.history()?.entries;
        let wanted = Wanted {
            permit,
            candidate,
            run: &self.run,
            now: now(),
        };
        let grant = check_grant(&entries, wanted).map_err(|why| {
            Error::new(
                Fault::Policy,
                format_args!("the {permit} is refused: {why}"),
            )
        })?;
        check_write_switch(&self.spec.folders)?;

        let trailers = format!(
            "Skep-Candidate: {candidate}\n{}",
            self.ledger.anchor(grant.link())
        );
        let (done, result) = act(&trailers)?;

        let execution = Execution {
            grant: Some(grant.hash.clone()),
            done,
        };
        self.record(candidate, Body::Execution(execution))?;
        Ok(result)
    }

    /// Records a grant in the ledger. Fails if the effect needs an approval that nobody has given.
    fn issue_grant(&self, permit: Permit, candidate: &str, history: &History) -> Result<()> {
        let approval = history.approval(permit, &self.approvers);
        if approval.is_none() && history.needs_person(permit, &self.policy, &self.approvers) {
            return Err(self.stop(Stage::NeedsApproval, self.why_it_waits(permit, history)));
        }

        let issuer = match approval {
            Some(approval) => &*approval.signer,
            None if permit == Permit::Merge => "train",
            None => "policy",
        };
        let grant = Grant {
            permit,
            issuer: issuer.into(),
            approval: approval.map(|approval| approval.hash.clone()),
            run: self.run.clone(),
            expires: now() + GRANT_SECONDS,
        };
        self.record(candidate, Body::Decision(Decision::Grant(grant)))?;
        Ok(())
    }

    /// Tells the user why an effect waits for a person, and how to allow it.
    fn why_it_waits(&self, permit: Permit, history: &History) -> Message {
        let workflows = history
            .workflows_verdict()
            .filter(|verdict| !verdict.workflows.is_empty());
        match workflows {
            Some(verdict) if permit == Permit::Push => {
                let text = format!(
                    "the push waits for a person, as CI would run the colony's scripts, unreviewed, in these workflows:\n  {}",
                    verdict.notes.join("\n  ")
                );
                Message::with_fix(text, Fix::ApproveWorkflows(self.approving()))
            }
            _ => Message::with_fix(
                format_args!("the {permit} waits for a person's approval"),
                Fix::Approve(self.approving()),
            ),
        }
    }

    /// What a fix needs to send a person to this colony's approval.
    pub(super) fn approving(&self) -> Approving {
        Approving {
            id: self.spec.id.clone(),
            must_enrol: self.approvers.is_empty(),
        }
    }

    /// Records how far publishing has come.
    pub(super) fn set_stage(
        &self,
        stage: Stage,
        note: &str,
        published: Option<&Publication>,
    ) -> Result<()> {
        let note = self.spec.passwords().hide(note);
        self.store.set_stage(&self.spec.id, stage, &note, published)
    }

    /// Records why publishing goes no further, and returns the error that says so. A fix that is
    /// used here or in a note of the train belongs in [`stage_note`](crate::stage_note) too.
    pub(super) fn stop(&self, stage: Stage, message: Message) -> Error {
        match self.set_stage(stage, &message.to_string(), None) {
            Ok(()) => Error::PublishingStopped { stage, message },
            Err(error) => error,
        }
    }

    /// Like [`Self::stop`], for when a person must look at the forge, as when it does not hold what
    /// was granted. This also goes into the ledger.
    pub(super) fn escalate(&self, why: &str) -> Error {
        self.escalate_with(Message::with_fix(
            why,
            Fix::LookAtForge(self.spec.id.clone()),
        ))
    }

    /// Like [`Self::escalate`], for a message with a fix of its own.
    pub(super) fn escalate_with(&self, mut why: Message) -> Error {
        why.text = skep_redact::Redactor::new().redact_str(&why.text);
        match self.record_escalation(&why.text) {
            Ok(()) => self.stop(Stage::Escalated, why),
            Err(error) => error,
        }
    }

    /// Adds no entry if the last one says the same, so that retries do not fill the ledger.
    fn record_escalation(&self, why: &str) -> Result<()> {
        let history = self.history()?;
        let body = Body::Decision(Decision::Escalated(why.to_owned()));
        let is_repeat = history.entries.last().is_some_and(|last| last.body == body);
        if !is_repeat && let Some((proposed, _)) = history.proposal() {
            self.record(&proposed.candidate, body)?;
        }
        Ok(())
    }
}

/// Whether an approver of `old` has seen all of `new`: the same patch, text and findings, for the
/// same repository.
fn differs_only_in_base(old: &Proposal, new: &Proposal) -> bool {
    old.patch == new.patch
        && old.repository == new.repository
        && old.title == new.title
        && old.body == new.body
        && old.findings == new.findings
}
