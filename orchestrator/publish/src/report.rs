//! Where a colony's publishing stands, for a person to read.

use schemars::JsonSchema;
use serde::Serialize;
use skep_git::Change;
use skep_ledger::{Entry, Finding, Permit, Verdict};
use skep_model::{Result, Stage};
use skep_store::{Store, StoredSpec};

use crate::{Ledger, Policy};

/// What the ledger says of a colony's newest candidate.
#[derive(Default, Serialize, JsonSchema)]
pub struct Report {
    /// The hash of the newest candidate, once there is one.
    pub candidate: Option<String>,
    /// The first line of its commit, and the title of its pull request.
    pub title: String,
    /// The rest of their text.
    pub body: String,
    /// Where it goes: `host/owner/name`, or else the remote's path.
    pub repository: Option<String>,
    /// What the agent found beside its task, to be filed as issues.
    pub findings: Vec<Finding>,
    /// Each gate's verdict on it.
    pub gates: Vec<Verdict>,
    /// What a person could approve now.
    pub awaits: Vec<Permit>,
    /// The colony's part of the ledger, verified just now.
    pub entries: Vec<Entry>,
}

/// Reads from the ledger where the colony's publishing stands.
pub fn report(spec: &StoredSpec, store: &Store) -> Result<Report> {
    let history = Ledger::open(&spec.folders, store)?
        .history(&spec.id)?
        .since(spec.publishing.since);
    let entries = [&history.earlier[..], &history.entries].concat();
    let Some((entry, proposal)) = history.proposal() else {
        return Ok(Report {
            entries,
            ..Report::default()
        });
    };
    // The work of a colony that was resumed must pass the gates again.
    let record = store.find(&spec.id)?;
    let is_over = matches!(record.stage, None | Some(Stage::Merged | Stage::Closed));
    let awaits = if is_over || record.has_newer_work {
        Vec::new()
    } else {
        let policy = Policy::of(spec)?;
        history.awaits(&policy, &policy.approvers(&spec.folders))
    };
    Ok(Report {
        candidate: Some(entry.candidate.clone()),
        title: proposal.title.clone(),
        body: proposal.body.clone(),
        gates: history.gates().to_vec(),
        awaits,
        repository: Some(proposal.repository.clone()),
        findings: proposal.findings.clone(),
        entries,
    })
}

/// The paths of those of the colony's `changes` that are denied now.
pub fn denied_paths(spec: &StoredSpec, changes: &[Change]) -> Result<Vec<String>> {
    let mut checkout = spec.checkout()?.clone();
    Policy::of(spec)?.deny_in(&mut checkout)?;
    let denied = changes.iter().filter(|change| checkout.denies(change));
    Ok(denied.map(Change::path).collect())
}
