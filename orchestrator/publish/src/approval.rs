//! A named person's approval of one candidate.
//!
//! [`request`] makes a nonce, and [`preview`] shows what that nonce asks for. The person signs
//! [`Preview::message`], [`grant`] records their signature, and [`proceed`] goes on publishing. The
//! work is read again at each step, so that an approval covers only what the person was shown.

use schemars::JsonSchema;
use serde::Serialize;
use skep_ledger::{
    Acceptance, Approvers, Body, Consent, Finding, Permit, Proof, Verdict, Workflow, sha256,
};
use skep_model::text::random_word;
use skep_model::{Error, Fault, Fix, Folders, Progress, Result, Stage};
use skep_store::access::People;
use skep_store::{ApprovalRequest, Colony, Store, StoredSpec, now};

use crate::{ChildColonies, Ledger, Options, Policy, Publisher, Work};

/// The end of the year 9999: the expiry of an acceptance, which holds until it is withdrawn.
const NEVER: i64 = 253_402_300_799;

/// What a person is asked to approve.
#[derive(Serialize, JsonSchema)]
pub struct Preview {
    /// The id of the colony whose work it is.
    pub colony: String,
    /// The hash that names exactly this work.
    pub candidate: String,
    /// Where it goes: `host/owner/name`, or else the remote's path.
    pub repository: String,
    /// The fork of that repository which has the branch, if it is in one.
    pub fork: Option<String>,
    /// The person who launched the colony.
    pub launched_by: Option<String>,
    /// Whether that person may not approve it.
    pub bars_launcher: bool,
    /// The first line of the commit, and the title of the pull request.
    pub title: String,
    /// The rest of their text.
    pub body: String,
    /// The whole change, as a diff.
    pub patch: String,
    /// What the agent found beside its task, to be filed as issues.
    pub findings: Vec<Finding>,
    /// Each gate's verdict on this work.
    pub gates: Vec<Verdict>,
    /// What the approval would allow.
    pub permits: Vec<Permit>,
    /// The workflows that the push waits for, which the person may accept for the repository instead.
    pub workflows: Vec<Workflow>,
    /// The only person who may answer, if the request names one.
    pub approver: Option<String>,
    /// When the request lapses, in seconds since the Unix epoch.
    pub expires: i64,
    /// The hash of the proposal's entry.
    #[serde(skip)]
    parent: String,
    /// The hash of the nonce.
    #[serde(skip)]
    request: String,
}

/// What a person puts their signature to.
#[derive(Clone, Copy, PartialEq)]
pub enum Signing {
    /// All that the request asks, for its candidate.
    Candidate,
    /// The workflows that the push waits for, for the repository.
    Workflows,
}

/// Makes a request for the `wanted` ones among the approvals that the colony's candidate waits for,
/// and returns its nonce. If `approver` is given, nobody else may answer.
pub fn request(
    spec: &StoredSpec,
    store: &Store,
    approver: Option<&str>,
    wanted: impl Fn(&Permit) -> bool,
) -> Result<String> {
    let id = &spec.id;
    let publisher = Publisher::open_to_read(spec, store)?;
    let history = publisher.history()?;
    if let Some(name) = approver {
        Approvers::check_name(name).map_err(Error::usage)?;
    }

    let awaits = history.awaits(&publisher.policy, &publisher.approvers);
    let permits: Vec<_> = awaits.iter().copied().filter(wanted).collect();
    let (proposed, last) = match (history.proposal(), history.entries.last()) {
        (Some((proposed, _)), Some(last)) if !permits.is_empty() => (proposed, last),
        _ => {
            let stage = store.find(id)?.stage;
            return Err(nothing_to_approve(&publisher, &awaits, stage));
        }
    };
    publisher.unchanged_work(&proposed.candidate, &mut drop)?;

    let nonce = random_word()? + &random_word()?;
    store.add_request(&ApprovalRequest {
        hash: sha256(nonce.as_bytes()),
        colony: id.clone(),
        candidate: proposed.candidate.clone(),
        permits,
        approver: approver.map(str::to_owned),
        after: last.position,
        expires: now() + publisher.policy.config.approval.answer_within.0.as_secs() as i64,
    })?;
    Ok(nonce)
}

/// The error for a request that asks for none of what the colony `awaits`.
fn nothing_to_approve(publisher: &Publisher, awaits: &[Permit], stage: Option<Stage>) -> Error {
    let id = &publisher.spec.id;
    if awaits == [Permit::Release] {
        Error::usage(format_args!("colony {id} is held"))
            .with_fix(Fix::Release(publisher.approving()))
    } else if let Some(stage) = stage {
        Error::usage(format_args!(
            "colony {id} waits for no such approval; its stage is {stage}"
        ))
    } else {
        Error::usage(format_args!("colony {id} has nothing to approve yet"))
            .with_fix(Fix::PublishFirst(id.clone()))
    }
}

/// What the request with this nonce asks for. The nonce is not used up.
pub fn preview(folders: &Folders, store: &Store, nonce: &str) -> Result<Preview> {
    let (preview, _job) = look_up(folders, store, nonce)?;
    Ok(preview)
}

/// Finds the open request with this nonce. Fails if the work or its verdicts have changed since the
/// request was made.
fn look_up<'a>(
    folders: &Folders,
    store: &'a Store,
    nonce: &str,
) -> Result<(Preview, Publisher<'a>)> {
    let nonce_hash = sha256(nonce.trim().to_ascii_lowercase().as_bytes());
    let request = store.open_request(&nonce_hash)?.ok_or_else(lapsed)?;
    let spec = StoredSpec::load(&Colony::at(folders, &request.colony).spec_file())?;
    let publisher = Publisher::open_to_read(&spec, store)?;

    let history = publisher.history()?;
    let (proposed, proposal) = history.proposal().ok_or_else(lapsed)?;
    // New verdicts end a request too, as the person may still have a page open with the old ones.
    if proposed.candidate != request.candidate
        || proposed.position > request.after
        || history.has_verdicts_after(request.after)
    {
        return Err(lapsed());
    }

    let mut patch = Vec::new();
    publisher
        .unchanged_work(&request.candidate, &mut drop)?
        .change
        .write_patch(&mut patch)?;
    let workflows = match history.workflows_verdict() {
        Some(verdict) if request.permits.contains(&Permit::Push) => verdict.workflows.clone(),
        _ => Vec::new(),
    };
    let preview = Preview {
        colony: request.colony,
        candidate: request.candidate,
        repository: proposal.repository.clone(),
        fork: proposal.fork.clone(),
        launched_by: publisher.spec.person.clone(),
        bars_launcher: publisher.policy.barred.is_some(),
        title: proposal.title.clone(),
        body: proposal.body.clone(),
        patch: String::from_utf8_lossy(&patch).into_owned(),
        findings: proposal.findings.clone(),
        gates: history.gates().to_vec(),
        permits: request.permits,
        workflows,
        approver: request.approver,
        expires: request.expires,
        parent: proposed.hash.clone(),
        request: request.hash,
    };
    Ok((preview, publisher))
}

impl Publisher<'_> {
    /// Fails if `name` is a person whose role or limits do not cover this work, or who is barred as
    /// its launcher. Any other name needs only its key.
    pub(super) fn check_may_approve(&self, name: &str) -> Result<()> {
        self.check_not_launcher(name)?;
        let names = self.spec.repository_names();
        match People::look_up(&self.spec.folders, name)? {
            Some(person) if !person.may_approve(names.iter().map(String::as_str)) => Err(refused(
                format_args!("{name} may not approve work for this repository"),
            )),
            _ => Ok(()),
        }
    }

    fn check_not_launcher(&self, name: &str) -> Result<()> {
        if self
            .policy
            .barred
            .as_ref()
            .is_some_and(|launcher| launcher.eq_ignore_ascii_case(name))
        {
            return Err(refused(format_args!(
                "{name} launched this colony, and `approval.by-launcher` is off; ask another approver"
            )));
        }
        Ok(())
    }

    /// Reads the colony's work. Fails unless the colony has ended and its work is still
    /// `candidate`.
    fn unchanged_work(&self, candidate: &str, progress: &mut dyn Progress) -> Result<Work> {
        // An unclean stop does not matter here. If the work is byte for byte what was proposed,
        // nothing of it was lost.
        let work = self.read_ended(true, progress)?;
        if work.hash == candidate && self.is_proposed(&work, &self.history()?) {
            return Ok(work);
        }
        Err(changed(&self.spec.id))
    }
}

/// The parts of what a person signs.
struct Statement {
    /// What the ledger files it under: the colony, or the repository's accepted workflows.
    subject: String,
    /// The hash of the candidate, or of the acceptance.
    digest: String,
    consent: Consent,
    accepts: Option<Acceptance>,
}

impl Preview {
    fn statement(&self, approver: &str, signing: Signing) -> Statement {
        let consent = |permits| Consent {
            approver: approver.to_owned(),
            permits,
            parent: self.parent.clone(),
            request: self.request.clone(),
        };
        match signing {
            Signing::Candidate => Statement {
                subject: self.colony.clone(),
                digest: self.candidate.clone(),
                consent: consent(self.permits.clone()),
                accepts: None,
            },
            Signing::Workflows => {
                let acceptance = Acceptance {
                    repository: self.repository.clone(),
                    workflows: self.workflows.clone(),
                };
                Statement {
                    subject: Acceptance::subject(&self.repository),
                    digest: acceptance.digest(),
                    consent: consent(vec![Permit::Push]),
                    accepts: Some(acceptance),
                }
            }
        }
    }

    /// Whether `name` launched the colony, and may therefore not approve it.
    pub fn bars(&self, name: &str) -> bool {
        let launcher = self.launched_by.as_ref();
        self.bars_launcher && launcher.is_some_and(|launcher| launcher.eq_ignore_ascii_case(name))
    }

    /// The bytes for `approver` to sign.
    pub fn message(&self, approver: &str, signing: Signing) -> Vec<u8> {
        let statement = self.statement(approver, signing);
        statement
            .consent
            .message(&statement.subject, &statement.digest)
    }

    /// Fails if there is nothing of that kind to sign.
    pub fn offers(&self, signing: Signing) -> Result<()> {
        if signing == Signing::Workflows && self.workflows.is_empty() {
            return Err(Error::usage(format_args!(
                "colony {} waits for no workflow to be accepted",
                self.colony
            )));
        }
        Ok(())
    }
}

/// Verifies `proof`, which is the signature of `approver`. Then uses up the nonce and records the
/// approval, in one transaction. `sender` is the person who hands the signature in.
pub fn grant(
    folders: &Folders,
    store: &Store,
    nonce: &str,
    approver: &str,
    sender: Option<&str>,
    signing: Signing,
    proof: Proof,
) -> Result<()> {
    let (preview, publisher) = look_up(folders, store, nonce)?;
    preview.offers(signing)?;
    if let Some(asked) = &preview.approver
        && asked != approver
    {
        return Err(refused(format_args!("this request is for {asked}")));
    }
    publisher.check_may_approve(approver)?;
    if let Some(sender) = sender {
        publisher.check_not_launcher(sender)?;
    }
    let expires = match signing {
        Signing::Candidate => now() + publisher.policy.config.approval.lasts.0.as_secs() as i64,
        Signing::Workflows => NEVER,
    };
    let Statement {
        subject,
        digest,
        consent,
        accepts,
    } = preview.statement(approver, signing);
    let mut approval = publisher
        .approvers
        .accept(&subject, &digest, consent, proof, expires)
        .map_err(refused)?;
    approval.accepts = accepts;

    store.transaction(|| {
        // The publisher holds no lock, so another process may have added to the ledger since the look-up.
        let history = publisher.history()?;
        let is_current = history
            .proposal()
            .is_some_and(|(entry, _)| entry.hash == preview.parent);
        if !is_current
            || history.gates() != preview.gates
            || !store.spend_request(&preview.request)?
        {
            return Err(lapsed());
        }
        publisher
            .ledger
            .append_in_transaction(&subject, &digest, Body::Approval(approval))?;
        Ok(())
    })
}

/// Publishes the `candidate` that a person has seen, as far as is now allowed, and returns whether
/// its merge is approved too. Fails if the colony's work has become anything else.
pub fn proceed(
    spec: &StoredSpec,
    store: &Store,
    candidate: &str,
    children: &dyn ChildColonies,
    progress: &mut dyn Progress,
) -> Result<bool> {
    let id = &spec.id;
    let ledger = Ledger::open(&spec.folders, store)?;
    let read_history = || Ok::<_, Error>(ledger.history(id)?.since(spec.publishing.since));
    let record = store.find(id)?;
    let is_published = read_history()?.has_done(Permit::PullRequest)
        && record.pull_request().is_some()
        && !record.has_newer_work;
    if !is_published {
        let publisher = Publisher::open(spec, store)?;
        let work = publisher.unchanged_work(candidate, progress)?;
        publisher.publish_work(
            &work,
            Options {
                unclean: false,
                children,
            },
            progress,
        )?;
    }

    let history = read_history()?;
    let is_current = history
        .proposal()
        .is_some_and(|(entry, _)| entry.candidate == candidate);
    if !is_current {
        return Err(changed(id));
    }
    let approvers = Policy::of(spec)?.approvers(&spec.folders);
    let is_approved = history.approval(Permit::Merge, &approvers).is_some();
    Ok(history.has_done(Permit::PullRequest) && is_approved)
}

fn refused(why: impl std::fmt::Display) -> Error {
    Error::new(Fault::Policy, format_args!("nothing is approved: {why}"))
}

fn changed(id: &str) -> Error {
    Error::new(
        Fault::Policy,
        format_args!(
            "the work of colony {id} has changed since it was proposed, so nothing is published"
        ),
    )
    .with_fix(Fix::PublishChanged(id.to_owned()))
}

fn lapsed() -> Error {
    Error::usage(
        "that request is not open: it was answered or has expired, or the work has changed since",
    )
    .with_fix(Fix::RequestAgain)
}
