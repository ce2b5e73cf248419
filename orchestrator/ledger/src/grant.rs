//! Whether a grant allows an effect. Nothing here does I/O.

use crate::{Body, Decision, Entry, Permit};

/// An effect that is about to happen.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// Which.
    pub permit: Permit,
    /// The hash of what it would publish.
    pub candidate: &'a str,
    /// The word of the process that would do it.
    pub run: &'a str,
    /// Seconds since the Unix epoch.
    pub now: i64,
}

/// Why an effect may not happen.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Refusal {
    #[error("there is no grant for it")]
    Missing,
    #[error("its grant is for another candidate")]
    Mismatched,
    #[error("its grant has expired")]
    Expired,
    #[error("its grant was issued to a process that is gone")]
    OtherRun,
    #[error("its grant was issued by the proposer")]
    ByProposer,
    #[error("the {0} must come first")]
    OutOfOrder(Permit),
}

/// Judges the newest grant for the effect among a colony's `entries`, and returns it.
pub fn check_grant<'a>(entries: &'a [Entry], wanted: Wanted) -> Result<&'a Entry, Refusal> {
    let mut grants = entries.iter().filter_map(|entry| match &entry.body {
        Body::Decision(Decision::Grant(grant)) if grant.permit == wanted.permit => Some((entry, grant)),
        _ => None,
    });
    let (entry, grant) = grants.next_back().ok_or(Refusal::Missing)?;
    let bodies = || entries.iter().filter(|entry| entry.candidate == wanted.candidate).map(|entry| &entry.body);
    let proposal = bodies().find_map(|body| if let Body::Proposal(proposal) = body { Some(proposal) } else { None });
    let proposal = proposal.filter(|_| entry.candidate == wanted.candidate).ok_or(Refusal::Mismatched)?;
    if proposal.proposers.iter().any(|proposer| proposer.eq_ignore_ascii_case(&grant.issuer)) {
        return Err(Refusal::ByProposer);
    }
    if grant.run != wanted.run {
        return Err(Refusal::OtherRun);
    }
    if wanted.now >= grant.expires {
        return Err(Refusal::Expired);
    }
    // Findings with no change have no commit before them.
    let is_only_findings = proposal.changes_nothing() && wanted.permit == Permit::PullRequest;
    let is_done = |step| bodies().any(|body| matches!(body, Body::Execution(was) if was.done.step() == Some(step)));
    let mut earlier = [Permit::Commit, Permit::Push, Permit::PullRequest].into_iter().filter(|&at| at < wanted.permit);
    match earlier.find(|&step| !is_done(step) && !is_only_findings) {
        Some(step) => Err(Refusal::OutOfOrder(step)),
        None => Ok(entry),
    }
}
