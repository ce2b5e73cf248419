//! What follows a merge, whoever made it.

use skep_forge::Pull;
use skep_ledger::{Anchor, Body, Done, Execution, Permit};
use skep_model::{Progress, Result, Stage};
use skep_store::check_write_switch;

use crate::history::History;
use crate::{Merging, Publisher};

impl Publisher<'_> {
    /// Records the merge, tells the witness, and deletes the branch.
    pub(super) fn finish_merge(&self, pull: &Pull, progress: &mut dyn Progress) -> Result<Merging> {
        let history = self.history()?;
        let commit = pull.merge_commit.clone().unwrap_or_default();
        if !history.is_merged()
            && let Some((proposed, _)) = history.proposal()
        {
            let execution = Execution {
                grant: self.grant_for(pull, &commit, &history)?,
                done: Done::Merged {
                    commit: commit.clone(),
                },
            };
            self.record(&proposed.candidate, Body::Execution(execution))?;
        }
        progress.say(format_args!("merged {} as {commit:.12}", pull.url));
        self.tell_witness()?;
        self.delete_branch(pull, &history)?;
        self.set_stage(Stage::Merged, "", None)?;
        Ok(Merging::Done)
    }

    /// The hash of the grant under which skep asked for this merge, if it did.
    fn grant_for(&self, pull: &Pull, commit: &str, history: &History) -> Result<Option<String>> {
        // A merge queue writes the commit's message itself.
        if let Some(Body::Execution(queued)) = history.queued().map(|entry| &entry.body)
            && history.pushed().is_some_and(|(_, head)| head == pull.head)
        {
            return Ok(queued.grant.clone());
        }

        // If the commit's anchor names the last grant, the process that asked for the merge died
        // before it got the answer.
        let target = self.target()?;
        if target.tip(&pull.base)?.is_some() {
            target.fetch(&pull.base)?;
        }
        let anchor = Anchor::in_message(&target.message_of(commit).unwrap_or_default());
        Ok(history
            .last_grant(Permit::Merge)
            .filter(|grant| anchor == Some(self.ledger.anchor(grant.link())))
            .map(|grant| grant.hash.clone()))
    }

    fn delete_branch(&self, pull: &Pull, history: &History) -> Result<()> {
        let branch = self.spec.branch();
        let destination = self.destination()?;
        let Some(tip) = destination.tip(&branch)? else {
            return Ok(());
        };
        if !history.has_ever_pushed(&tip) {
            return Err(self.escalate(&format!(
                "{branch} has commits that skep did not merge, so the branch is kept"
            )));
        }
        // The last colony to move off the branch deletes it.
        let is_built_on = match &self.connection {
            Some(connection) if self.fork.is_none() => connection.forge.has_pulls_into(&branch)?,
            _ => false,
        };
        if tip == pull.head && !is_built_on {
            check_write_switch(&self.spec.folders)?;
            destination.delete(&branch, &tip)?;
        }
        Ok(())
    }
}
