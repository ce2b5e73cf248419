//! What a colony's entries say about where its publishing stands.

use skep_ledger::{Approval, Approvers, Body, Decision, Done, Entry, Outcome, Permit, Proposal, Verdict};

use super::Policy;
use crate::colony::now;

/// Verified entries, the oldest first. The newest proposal is the current candidate.
pub(super) struct History(pub(super) Vec<Entry>);

/// The pull request of a colony.
pub(super) struct Opened<'a> {
    pub(super) number: u64,
    pub(super) url: &'a str,
    pub(super) base: &'a str,
}

impl History {
    pub(super) fn proposals(&self) -> impl DoubleEndedIterator<Item = (&Entry, &Proposal)> {
        self.0.iter().filter_map(|entry| if let Body::Proposal(it) = &entry.body { Some((entry, it)) } else { None })
    }

    pub(super) fn proposal(&self) -> Option<(&Entry, &Proposal)> {
        self.proposals().next_back()
    }

    /// The entries since that proposal, the newest first.
    pub(super) fn current(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().rev().take_while(|entry| !matches!(entry.body, Body::Proposal(_)))
    }

    /// What was done for any candidate, the newest first.
    pub(super) fn ever_done(&self) -> impl Iterator<Item = (&Entry, &Done)> {
        self.0.iter().rev().filter_map(done)
    }

    /// What was done for the current one.
    pub(super) fn done(&self) -> impl Iterator<Item = (&Entry, &Done)> {
        self.current().filter_map(done)
    }

    pub(super) fn has_done(&self, step: Permit) -> bool {
        self.done().any(|(_, done)| done.step() == Some(step))
    }

    /// The commit that was pushed for the current candidate.
    pub(super) fn pushed(&self) -> Option<(&Entry, &str)> {
        self.done().find_map(|(entry, done)| match done {
            Done::Pushed { commit, .. } => Some((entry, &**commit)),
            _ => None,
        })
    }

    /// Whether the pull request's merge is on the record, whoever made it.
    pub(super) fn is_merged(&self) -> bool {
        self.ever_done().any(|(_, done)| done.step() == Some(Permit::Merge))
    }

    pub(super) fn pull_request(&self) -> Option<Opened<'_>> {
        self.ever_done().find_map(|(_, done)| match done {
            Done::PullRequest { number, url, base, .. } => Some(Opened { number: *number, url, base }),
            _ => None,
        })
    }

    pub(super) fn last_grant(&self, permit: Permit) -> Option<&Entry> {
        self.0.iter().rfind(|entry| grants(entry, permit))
    }

    /// The grants of `permit` that nothing else has followed, the newest first.
    pub(super) fn failed_tries(&self, permit: Permit) -> impl Iterator<Item = &Entry> {
        self.current().take_while(move |entry| grants(entry, permit))
    }

    pub(super) fn gates(&self) -> &[Verdict] {
        let gates = self.current().find_map(|entry| match &entry.body {
            Body::Decision(Decision::Gates(verdicts)) => Some(&verdicts[..]),
            _ => None,
        });
        gates.unwrap_or_default()
    }

    /// Whether every gate passed, with no warning and no release.
    pub(super) fn is_clean(&self) -> bool {
        self.gates().iter().all(|verdict| verdict.outcome == Outcome::Pass)
    }

    /// The approvals that were given for `candidate` or carried over to it, and have not expired.
    pub(super) fn approvals(&self, candidate: &str) -> Vec<(&Entry, &Approval)> {
        let own = self.0.iter().filter(|entry| entry.candidate == candidate).filter_map(|entry| match &entry.body {
            Body::Decision(Decision::CarriedOver(hash)) => self.0.iter().find(|earlier| earlier.hash == *hash),
            _ => Some(entry),
        });
        let approvals =
            own.filter_map(|entry| if let Body::Approval(it) = &entry.body { Some((entry, it)) } else { None });
        approvals.filter(|(_, approval)| now() < approval.expires).collect()
    }

    /// An approval of `permit` for the current candidate, by a key that is still allowed.
    pub(super) fn approval(&self, permit: Permit, approvers: &Approvers) -> Option<&Entry> {
        let holds = |it: &Approval| it.consent.permits.contains(&permit) && approvers.still_allow(it).is_ok();
        let approvals = self.approvals(&self.proposal()?.0.candidate);
        approvals.into_iter().rfind(|(_, approval)| holds(approval)).map(|(entry, _)| entry)
    }

    /// What a person could approve now.
    pub(super) fn awaits(&self, policy: &Policy, approvers: &Approvers) -> Vec<Permit> {
        use Permit::*;
        let has = |outcome| self.gates().iter().any(|verdict| verdict.outcome == outcome);
        let Some((_, proposal)) = self.proposal() else { return Vec::new() };
        let on_forge = policy.forges.site(&proposal.repository).is_some();
        let permits: &[_] = match () {
            _ if self.gates().is_empty() || has(Outcome::Deny) || has(Outcome::Fail) => &[],
            _ if has(Outcome::Hold) => &[Release],
            _ if proposal.changes_nothing() => &[PullRequest],
            _ if on_forge => &[Commit, Push, PullRequest, Merge],
            _ => &[Commit, Push],
        };
        let open = |&permit: &Permit| !self.has_done(permit) && self.approval(permit, approvers).is_none();
        permits.iter().copied().filter(|&permit| policy.needs_person(permit, self.is_clean())).filter(open).collect()
    }
}

fn grants(entry: &Entry, permit: Permit) -> bool {
    matches!(&entry.body, Body::Decision(Decision::Grant(grant)) if grant.permit == permit)
}

fn done(entry: &Entry) -> Option<(&Entry, &Done)> {
    if let Body::Execution(execution) = &entry.body { Some((entry, &execution.done)) } else { None }
}
