//! Answers questions about one colony from its entries in the ledger: what is proposed, what the
//! gates said, what is approved, and what is done.

use skep_ledger::{
    Approval, Approvers, Body, Decision, Done, Entry, Execution, Outcome, Permit, Proposal, Verdict,
};
use skep_store::now;

use crate::Policy;

/// A colony's verified entries. The newest proposal among them is the current candidate.
pub(super) struct History {
    /// The oldest comes first.
    pub(super) entries: Vec<Entry>,
    /// Those about pull requests that have ended, and been followed by another.
    pub(super) earlier: Vec<Entry>,
}

/// A colony's pull request, as the ledger records it.
pub(super) struct Opened<'a> {
    pub(super) number: u64,
    pub(super) url: &'a str,
    /// The target branch.
    pub(super) base: &'a str,
}

impl History {
    /// Sets the entries up to `position` apart, as they are about earlier pull requests.
    pub(super) fn since(mut self, position: u64) -> Self {
        let count = self
            .entries
            .partition_point(|entry| entry.position <= position);
        self.earlier = self.entries.drain(..count).collect();
        self
    }

    /// Every proposal, the oldest first.
    pub(super) fn proposals(&self) -> impl DoubleEndedIterator<Item = (&Entry, &Proposal)> {
        self.entries.iter().filter_map(|entry| match &entry.body {
            Body::Proposal(proposal) => Some((entry, proposal)),
            _ => None,
        })
    }

    /// The proposal of the current candidate.
    pub(super) fn proposal(&self) -> Option<(&Entry, &Proposal)> {
        self.proposals().next_back()
    }

    /// The entries since the current candidate was proposed, the newest first.
    pub(super) fn current(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .rev()
            .take_while(|entry| !matches!(entry.body, Body::Proposal(_)))
    }

    /// What was done for any candidate, the newest first.
    pub(super) fn ever_done(&self) -> impl Iterator<Item = (&Entry, &Done)> {
        self.entries.iter().rev().filter_map(done)
    }

    /// Whether skep has pushed the commit `id`, for any candidate.
    pub(super) fn has_ever_pushed(&self, id: &str) -> bool {
        self.ever_done()
            .any(|(_, done)| matches!(done, Done::Pushed { commit, .. } if commit == id))
    }

    /// What was done for the current candidate, the newest first.
    pub(super) fn done(&self) -> impl Iterator<Item = (&Entry, &Done)> {
        self.current().filter_map(done)
    }

    /// Whether this effect has been carried out for the current candidate.
    pub(super) fn has_done(&self, step: Permit) -> bool {
        self.done().any(|(_, done)| done.step() == Some(step))
    }

    /// Whether a finding with this title has been filed, for any candidate and pull request.
    pub(super) fn has_filed(&self, finding: &str) -> bool {
        self.ever_done()
            .chain(self.earlier.iter().filter_map(done))
            .any(|(_, done)| matches!(done, Done::Filed { title, .. } if title == finding))
    }

    /// The commit that was pushed for the current candidate.
    pub(super) fn pushed(&self) -> Option<(&Entry, &str)> {
        self.done().find_map(|(entry, done)| match done {
            Done::Pushed { commit, .. } => Some((entry, &**commit)),
            _ => None,
        })
    }

    /// The entry that says that the current candidate was last put in the merge queue.
    pub(super) fn queued(&self) -> Option<&Entry> {
        self.done()
            .find(|(_, done)| **done == Done::Queued)
            .map(|(entry, _)| entry)
    }

    /// Whether the pull request's merge is on the record, whoever made it.
    pub(super) fn is_merged(&self) -> bool {
        self.ever_done()
            .any(|(_, done)| done.step() == Some(Permit::Merge))
    }

    /// The colony's pull request, whichever candidate it was opened for.
    pub(super) fn pull_request(&self) -> Option<Opened<'_>> {
        self.ever_done().find_map(|(_, done)| match done {
            Done::PullRequest {
                number, url, base, ..
            } => Some(Opened {
                number: *number,
                url,
                base,
            }),
            _ => None,
        })
    }

    /// The forge account with which skep opened the pull request. `None` if someone else opened it.
    pub(super) fn own_account(&self) -> Option<&str> {
        // Only the first such entry counts. Later ones record edits, which skep also makes to
        // another's pull request.
        for entry in &self.entries {
            if let Body::Execution(Execution { grant, done }) = &entry.body
                && let Done::PullRequest { author, .. } = done
            {
                return if grant.is_some() { Some(author) } else { None };
            }
        }
        None
    }

    /// The newest grant of `permit`, for any candidate.
    pub(super) fn last_grant(&self, permit: Permit) -> Option<&Entry> {
        self.entries
            .iter()
            .rfind(|entry| is_grant_of(entry, permit))
    }

    /// The grants of `permit` at the end of the history, the newest first. No execution follows
    /// them, so each stands for a try that failed.
    pub(super) fn failed_tries(&self, permit: Permit) -> impl Iterator<Item = &Entry> {
        self.current()
            .take_while(move |entry| is_grant_of(entry, permit))
    }

    /// The latest verdicts on the current candidate. It is empty until the gates have run.
    pub(super) fn gates(&self) -> &[Verdict] {
        self.current().find_map(verdicts).unwrap_or_default()
    }

    /// Every verdict that the current candidate has had, the newest first. That includes those from
    /// before another candidate came between.
    pub(super) fn all_verdicts(&self) -> Vec<Verdict> {
        let Some((proposal, _)) = self.proposal() else {
            return Vec::new();
        };
        self.entries
            .iter()
            .rev()
            .filter(|entry| entry.candidate == proposal.candidate)
            .filter_map(verdicts)
            .flatten()
            .cloned()
            .collect()
    }

    /// Whether the gates have said something new since the entry at `position`.
    pub(super) fn has_verdicts_after(&self, position: u64) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.position > position && verdicts(entry).is_some())
    }

    /// The latest verdict of one gate on the current candidate.
    pub(super) fn verdict_of(&self, gate: &str) -> Option<&Verdict> {
        self.gates().iter().find(|verdict| verdict.gate == gate)
    }

    pub(super) fn workflows_verdict(&self) -> Option<&Verdict> {
        self.verdict_of(super::workflows::GATE)
    }

    /// Whether every gate passed, with no warning and no release.
    pub(super) fn is_clean(&self) -> bool {
        self.gates()
            .iter()
            .all(|verdict| verdict.outcome == Outcome::Pass)
    }

    /// The approvals that were given for the current candidate or carried over to it, and have not
    /// expired.
    pub(super) fn approvals(&self) -> Vec<(&Entry, &Approval)> {
        let Some((current, proposal)) = self.proposal() else {
            return Vec::new();
        };
        // A candidate's hash does not cover its findings, so they are compared with those of the
        // proposal that the approver saw.
        let saw_these_findings = |approval: &Approval| {
            self.proposals().any(|(entry, seen)| {
                entry.hash == approval.consent.parent && seen.findings == proposal.findings
            })
        };

        let mut approvals = Vec::new();
        for entry in &self.entries {
            if entry.candidate == current.candidate
                && let Some(original) = self.original_of(entry)
                && let Body::Approval(approval) = &original.body
                && now() < approval.expires
                && saw_these_findings(approval)
            {
                approvals.push((original, approval));
            }
        }
        approvals
    }

    /// The earlier entry that `entry` carries over, or `entry` itself if it is of another kind.
    fn original_of<'a>(&'a self, entry: &'a Entry) -> Option<&'a Entry> {
        match &entry.body {
            Body::Decision(Decision::CarriedOver(hash)) => {
                self.entries.iter().find(|earlier| earlier.hash == *hash)
            }
            _ => Some(entry),
        }
    }

    /// The newest approval of `permit` for the current candidate, by a key that is still allowed.
    pub(super) fn approval(&self, permit: Permit, approvers: &Approvers) -> Option<&Entry> {
        let is_valid = |approval: &Approval| {
            approval.consent.permits.contains(&permit) && approvers.still_allow(approval).is_ok()
        };
        self.approvals()
            .into_iter()
            .rfind(|(_, approval)| is_valid(approval))
            .map(|(entry, _)| entry)
    }

    /// Whether a person has released this hold. A release lifts only what the gates showed when it
    /// was signed.
    pub(super) fn is_released(&self, hold: &Verdict, approvers: &Approvers) -> bool {
        let Some(release) = self.approval(Permit::Release, approvers) else {
            return false;
        };
        let shown = self
            .entries
            .iter()
            .rev()
            .filter(|entry| entry.position < release.position)
            .find_map(verdicts)
            .unwrap_or_default();
        hold.notes.iter().all(|note| {
            shown
                .iter()
                .any(|verdict| verdict.gate == hold.gate && verdict.notes.contains(note))
        })
    }

    /// Whether only a person can allow this for the current candidate.
    pub(super) fn needs_person(
        &self,
        permit: Permit,
        policy: &Policy,
        approvers: &Approvers,
    ) -> bool {
        if policy.needs_person(permit, self.is_clean()) {
            return true;
        }
        // A push also waits if it would start privileged workflows. An approval of the merge allows
        // it too, as that person has reviewed what the workflows would run.
        permit == Permit::Push
            && self
                .workflows_verdict()
                .is_some_and(|verdict| !verdict.workflows.is_empty())
            && self.approval(Permit::Merge, approvers).is_none()
    }

    /// What a person could approve now.
    pub(super) fn awaits(&self, policy: &Policy, approvers: &Approvers) -> Vec<Permit> {
        use Permit::{Commit, Merge, PullRequest, Push, Release};

        let Some((_, proposal)) = self.proposal() else {
            return Vec::new();
        };
        let gates = self.gates();
        let has = |outcome| gates.iter().any(|verdict| verdict.outcome == outcome);
        if gates.is_empty() || has(Outcome::Deny) || has(Outcome::Fail) {
            return Vec::new();
        }
        if has(Outcome::Hold) {
            let all_released = gates
                .iter()
                .filter(|verdict| verdict.outcome == Outcome::Hold)
                .all(|hold| self.is_released(hold, approvers));
            // After a release, the gates must run again before there is more to approve.
            if all_released {
                return Vec::new();
            }
            return vec![Release];
        }

        let effects: &[_] = if proposal.changes_nothing() {
            // There are only findings, which are filed under the grant for a pull request.
            &[PullRequest]
        } else if policy.forges.host_of(&proposal.repository).is_some() {
            &[Commit, Push, PullRequest, Merge]
        } else {
            &[Commit, Push]
        };
        effects
            .iter()
            .copied()
            .filter(|&permit| {
                self.needs_person(permit, policy, approvers)
                    && !self.has_done(permit)
                    && self.approval(permit, approvers).is_none()
            })
            .collect()
    }
}

fn verdicts(entry: &Entry) -> Option<&[Verdict]> {
    if let Body::Decision(Decision::Gates(verdicts)) = &entry.body {
        Some(verdicts)
    } else {
        None
    }
}

fn is_grant_of(entry: &Entry, permit: Permit) -> bool {
    matches!(&entry.body, Body::Decision(Decision::Grant(grant)) if grant.permit == permit)
}

fn done(entry: &Entry) -> Option<(&Entry, &Done)> {
    if let Body::Execution(execution) = &entry.body {
        Some((entry, &execution.done))
    } else {
        None
    }
}
