//! Starts a colony afresh from the present base once its pull request has ended, so that further
//! work gets a pull request of its own.

use std::fs;

use skep_forge::{Pull, PullState};
use skep_ledger::Permit;
use skep_model::publishing::EndedPull;
use skep_model::{Error, Progress, Result, Stage};
use skep_store::{Store, StoredSpec};

use crate::rebase::{Carry, Move};
use crate::{Publisher, Work};

const AFTER_MERGE: &str = "Your pull request was merged, and /workspace now starts from the base as it is today. What you do \
    from here on becomes a new pull request, so write a new /harness/out/pr.md for it.";
const AFTER_CLOSING: &str = "Your pull request was closed, and /workspace now has your change on the base as it is today. It \
    becomes a new pull request, so keep /harness/out/pr.md true.";

/// What the agent must be told of a fresh start.
pub struct Renewed {
    /// Says what has happened to its worktree.
    pub notice: &'static str,
    /// Asks it to resolve conflicts, if there are any.
    pub conflicts: Option<String>,
}

/// Does nothing unless the colony's pull request is merged or closed. It also works during a
/// freeze, as it needs only to read from the forge.
pub fn renew(
    spec: &StoredSpec,
    store: &Store,
    progress: &mut dyn Progress,
) -> Result<Option<Renewed>> {
    let mut publisher = Publisher::lock(spec, store)?;
    let history = publisher.history()?;
    if history.pull_request().is_none() {
        return Ok(None);
    }
    let (_, pull) = publisher.pull_request(&history)?;
    if pull.state == PullState::Open {
        return Ok(None);
    }
    publisher.start_afresh(&pull, progress).map(Some)
}

/// Fetches the tip of the branch that the colony's work was for, and returns that commit.
pub fn present_base(spec: &StoredSpec, store: &Store) -> Result<String> {
    let publisher = Publisher::lock(spec, store)?;
    let target = publisher.target()?;
    Ok(target.fetch(&publisher.own_base(&target)?)?)
}

impl Publisher<'_> {
    /// The colony's pull request, if that has ended and `work` is not what it held.
    pub(super) fn ended_before(&self, work: &Work) -> Result<Option<Pull>> {
        let history = self.history()?;
        let is_published =
            self.is_proposed(work, &history) && history.has_done(Permit::PullRequest);
        if history.pull_request().is_none() || self.connection.is_none() || is_published {
            return Ok(None);
        }
        let (_, pull) = self.pull_request(&history)?;
        Ok((pull.state != PullState::Open).then_some(pull))
    }

    pub(super) fn start_afresh(
        &mut self,
        pull: &Pull,
        progress: &mut dyn Progress,
    ) -> Result<Renewed> {
        let before = self.store.find(&self.spec.id)?;
        crate::check_may_take(&before, true)?;
        let is_merged = pull.state == PullState::Merged;
        let stage = if is_merged {
            Stage::Merged
        } else {
            Stage::Closed
        };
        if is_merged && before.stage != Some(Stage::Merged) {
            match self.finish_merge(pull, progress) {
                // The merge is on the record by then. Only its branch stays.
                Ok(_) | Err(Error::Frozen | Error::PublishingStopped { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.set_stage(stage, "", None)?;

        let target = self.target()?;
        let branch = self.own_base(&target)?;
        let tip = target.fetch(&branch)?;
        let carry = match target.last_pushed()? {
            Some(pushed) if is_merged => Carry::Beyond(pushed),
            _ => Carry::WorkAfresh,
        };
        let since = self.ledger.head()?.head.position;
        let amend = |spec: &mut StoredSpec| {
            let number = spec.publishing.earlier.len() + 1;
            let name = spec.branch_name();
            let stem = name.strip_suffix(&format!("-{number}")).unwrap_or(name);
            spec.publishing.options.branch = Some(format!("{stem}-{}", number + 1));
            spec.publishing.earlier.push(EndedPull {
                url: pull.url.clone(),
                stage,
            });
            spec.publishing.since = since;
            spec.publishing.after = None;
            spec.publishing.base = None;
            spec.heard.clear();
            spec.fixed.clear();
            if is_merged {
                spec.message = None;
                spec.issue = None;
            }
        };
        let to = Move {
            before: &before,
            branch: &branch,
            tip: &tip,
            carry,
        };
        let is_description_published = is_merged
            && !crate::delivered(&self.spec, self.store, &["pr.md".to_owned()])?.is_empty();
        let conflicts = self.move_work(to, amend, progress)?;
        if is_description_published {
            // It would describe the next pull request too. The ledger has its text.
            let _ = fs::remove_file(self.spec.colony().out().join("pr.md"));
        }

        progress.say(format_args!(
            "{} is {stage}, so further work becomes a new pull request",
            pull.url
        ));
        Ok(Renewed {
            notice: if is_merged {
                AFTER_MERGE
            } else {
                AFTER_CLOSING
            },
            conflicts,
        })
    }
}
