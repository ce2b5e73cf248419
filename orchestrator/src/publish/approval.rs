//! A named person's approval of one candidate: asked for with a nonce, shown, signed by them, and recorded.

use schemars::JsonSchema;
use serde::Serialize;
use skep_git::Git;
use skep_ledger::{Approvers, Body, Consent, Finding, Permit, Proof, Verdict, sha256};

use super::{Ledger, Options, Policy, Say};
use crate::colony::{Colony, Request, Spec, Store, now};
use crate::error::{Error, Fault, Result};
use crate::folders::Folders;
use crate::text::random_word;

/// What a person is asked to approve.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Preview {
    pub(crate) colony: String,
    pub(crate) candidate: String,
    pub(crate) repository: String,
    pub(crate) title: String,
    pub(crate) body: String,
    pub(crate) patch: String,
    pub(crate) findings: Vec<Finding>,
    pub(crate) gates: Vec<Verdict>,
    pub(crate) permits: Vec<Permit>,
    /// The only person who may answer, if the request names one.
    pub(crate) approver: Option<String>,
    /// When the request lapses, in seconds since the Unix epoch.
    pub(crate) expires: i64,
    /// The hash of the proposal's entry.
    #[serde(skip)]
    parent: String,
    /// The hash of the nonce.
    #[serde(skip)]
    request: String,
}

/// Asks for all that the colony's candidate waits for, and returns the nonce.
pub(crate) fn request(spec: &Spec, store: &Store, approver: Option<&str>) -> Result<String> {
    request_some(spec, store, approver, |_| true)
}

/// The same for only the `wanted` part of that.
pub(crate) fn request_some(
    spec: &Spec,
    store: &Store,
    approver: Option<&str>,
    wanted: impl Fn(&Permit) -> bool,
) -> Result<String> {
    let (id, policy) = (&spec.id, Policy::of(spec)?);
    let history = Ledger::open(&spec.folders, store)?.history(id)?;
    approver.into_iter().try_for_each(Approvers::check_name).map_err(Error::usage)?;
    let awaits = history.awaits(&policy, &Approvers::at(&spec.folders.config));
    let permits: Vec<_> = awaits.iter().copied().filter(wanted).collect();
    let Some(((proposal, _), last)) = history.proposal().zip(history.0.last()).filter(|_| !permits.is_empty()) else {
        return Err(Error::usage(match store.find(id)?.stage {
            _ if awaits == [Permit::Release] => {
                format!("colony {id} is held; `skep approve --release {id}` releases it")
            }
            None => format!("colony {id} has nothing to approve yet; `skep publish {id}` comes first"),
            Some(stage) => format!("colony {id} waits for no such approval; its stage is {stage}"),
        }));
    };
    let nonce = random_word()? + &random_word()?;
    store.add_request(&Request {
        hash: sha256(nonce.as_bytes()),
        colony: id.clone(),
        candidate: proposal.candidate.clone(),
        permits,
        approver: approver.map(str::to_owned),
        after: last.position,
        expires: now() + policy.time("approval.answer-within")?.as_secs() as i64,
    })?;
    Ok(nonce)
}

/// What the request with this nonce asks. It spends nothing.
pub(crate) fn preview(folders: &Folders, store: &Store, nonce: &str) -> Result<Preview> {
    look_up(folders, store, &Ledger::open(folders, store)?, nonce).map(|(preview, _)| preview)
}

fn look_up(folders: &Folders, store: &Store, ledger: &Ledger, nonce: &str) -> Result<(Preview, Spec)> {
    let request = store.open_request(&sha256(nonce.trim().to_ascii_lowercase().as_bytes()))?.ok_or_else(lapsed)?;
    let Request { hash, colony, candidate, permits, approver, expires, .. } = request;
    let history = ledger.history(&colony)?;
    let (entry, proposal) = history.proposal().filter(|(entry, _)| entry.candidate == candidate).ok_or_else(lapsed)?;
    let (spec, mut patch) = (Spec::load(&Colony::at(folders, &colony).spec_file())?, Vec::new());
    spec.checkout()?.write_patch(&Git::from_env(), &proposal.tree, &mut patch)?;
    if sha256(&patch) != proposal.patch {
        return Err(lapsed());
    }
    let skep_ledger::Proposal { repository, title, body, findings, .. } = proposal.clone();
    let (patch, gates, parent) =
        (String::from_utf8_lossy(&patch).into_owned(), history.gates().to_vec(), entry.hash.clone());
    let preview = Preview {
        colony,
        candidate,
        repository,
        title,
        body,
        patch,
        findings,
        gates,
        permits,
        approver,
        expires,
        parent,
        request: hash,
    };
    Ok((preview, spec))
}

impl Preview {
    fn consent(&self, approver: &str) -> Consent {
        let Self { permits, parent, request, .. } = self;
        Consent {
            approver: approver.to_owned(),
            permits: permits.clone(),
            parent: parent.clone(),
            request: request.clone(),
        }
    }
}

/// The bytes for `approver` to sign.
pub(crate) fn consent(preview: &Preview, approver: &str) -> Vec<u8> {
    preview.consent(approver).message(&preview.colony, &preview.candidate)
}

/// Spends the nonce and records the approval, both or neither.
pub(crate) fn grant(folders: &Folders, store: &Store, nonce: &str, approver: &str, proof: Proof) -> Result<()> {
    let ledger = Ledger::open(folders, store)?;
    let (preview, spec) = look_up(folders, store, &ledger, nonce)?;
    let Preview { colony, candidate, request, .. } = &preview;
    let refused = |why: &dyn std::fmt::Display| Error::new(Fault::Policy, format_args!("nothing is approved: {why}"));
    if let Some(asked) = preview.approver.as_ref().filter(|asked| *asked != approver) {
        return Err(refused(&format_args!("this request is for {asked}")));
    }
    let lasts = Policy::of(&spec)?.time("approval.lasts")?;
    let (consent, expires) = (preview.consent(approver), now() + lasts.as_secs() as i64);
    let approval = Approvers::at(&folders.config).accept(colony, candidate, consent, proof, expires);
    let approval = approval.map_err(|cause| refused(&cause))?;
    store.atomically(|| {
        let is_current = ledger.history(colony)?.proposal().is_some_and(|(entry, _)| entry.hash == preview.parent);
        (is_current && store.spend_request(request)?).then_some(()).ok_or_else(lapsed)?;
        ledger.append_in_transaction(colony, candidate, Body::Approval(approval)).map(drop)
    })
}

/// Publishes and merges, as far as is now allowed.
pub(crate) fn proceed(spec: &Spec, store: &Store, say: Say) -> Result<()> {
    let ledger = Ledger::open(&spec.folders, store)?;
    if !ledger.history(&spec.id)?.has_done(Permit::PullRequest) || store.find(&spec.id)?.publication.is_none() {
        super::publish(spec, store, Options::default(), say)?;
    }
    let history = ledger.history(&spec.id)?;
    if history.has_done(Permit::PullRequest)
        && history.approval(Permit::Merge, &Approvers::at(&spec.folders.config)).is_some()
    {
        super::merge(spec, store, super::Asker::Person, say)?;
    }
    Ok(())
}

fn lapsed() -> Error {
    Error::usage(
        "that request is unknown, answered, expired or for an earlier candidate; `skep approve` makes a new one",
    )
}
