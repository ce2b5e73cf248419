//! A colony that builds on another's branch. skep merges it only once the one below has merged and
//! the work has moved onto that one's base.

use skep_forge::{Pull, PullState};
use skep_model::forges::split_reference;
use skep_model::publishing::Below;
use skep_model::{Fix, Message, Result};
use skep_store::check_write_switch;

use crate::Publisher;

/// What has become of the branch that a colony builds on.
pub(super) enum Footing {
    /// It is as it was.
    Unchanged,
    /// It has gained commits.
    Changed,
    /// Its pull request was closed without a merge.
    Closed,
    /// It was merged into this branch.
    Merged(String),
    /// It has no pull request, and is no longer on the remote.
    Gone,
}

impl Publisher<'_> {
    /// `None` if the colony builds on no other's branch.
    pub(super) fn footing(&self) -> Result<Option<(&Below, Footing)>> {
        let Some(below) = self.spec.publishing.below() else {
            return Ok(None);
        };
        let footing = match self.pull_below(below)? {
            Some(pull) if pull.state == PullState::Merged => Footing::Merged(pull.base),
            Some(pull) if pull.state == PullState::Closed => Footing::Closed,
            _ => match self.destination()?.tip(&below.branch)? {
                Some(tip) if tip == below.commit => Footing::Unchanged,
                Some(_) => Footing::Changed,
                None => Footing::Gone,
            },
        };
        Ok(Some((below, footing)))
    }

    fn pull_below(&self, below: &Below) -> Result<Option<Pull>> {
        let Some(connection) = &self.connection else {
            return Ok(None);
        };
        let Some((_, number)) = below.pull_request.as_deref().and_then(split_reference) else {
            return Ok(None);
        };
        let pull = connection.forge.pull(number)?;
        // The operator may have chosen another target since, where the number is another's.
        Ok((pull.branch == below.branch).then_some(pull))
    }

    /// Why the merge waits for the colony `below`, or needs a person because of it.
    pub(super) fn stack_note(&self, below: &Below, footing: &Footing) -> Message {
        let name = below.pull_request.as_ref().unwrap_or(&below.branch);
        let id = self.spec.id.clone();
        match footing {
            Footing::Unchanged => Message::plain(format_args!(
                "it builds on {name}, which must be merged first"
            )),
            Footing::Changed => Message::with_fix(
                format_args!("it builds on {name}, which has changed since"),
                Fix::Update(id),
            ),
            Footing::Closed => Message::with_fix(
                format_args!("it builds on {name}, which was closed"),
                Fix::LeaveStack(id),
            ),
            Footing::Merged(_) | Footing::Gone => {
                Message::with_fix(format_args!("{name} has ended"), Fix::Update(id))
            }
        }
    }

    /// Deletes the merged branch below, which was kept while pull requests went into it.
    pub(super) fn release_branch_below(&self) -> Result<()> {
        let (Some(below), Some(connection)) = (&self.spec.publishing.after, &self.connection)
        else {
            return Ok(());
        };
        let Some(pull) = self.pull_below(below)? else {
            return Ok(());
        };
        let destination = self.destination()?;
        if pull.state == PullState::Merged
            && destination.tip(&below.branch)?.as_ref() == Some(&pull.head)
            && !connection.forge.has_pulls_into(&below.branch)?
        {
            check_write_switch(&self.spec.folders)?;
            destination.delete(&below.branch, &pull.head)?;
        }
        Ok(())
    }
}
