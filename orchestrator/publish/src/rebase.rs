//! Moves a colony's work to another base: it makes a second checkout with the work merged onto that
//! base, and switches to it.

use std::fs;

use skep_git::{Git, OwnGit};
use skep_model::agent::prompt;
use skep_model::{Error, Mode, Progress, Result, text};
use skep_store::{Record, StoredSpec, side_work};

use crate::{Policy, Publisher};

/// The start of the folder's name for each checkout that a move makes.
const MOVED_PREFIX: &str = "repo-";

const RESOLVE: &str = "The base branch has moved, and /workspace now has your change on top of it. Resolve the conflicts so \
    that both sides keep their meaning, and leave no conflict marker. Where a file has no markers, \
    `git diff` compares your version with the new base. Below, \"you\" is the base and \"the colony\" is you.";

/// Where the work is to go.
pub(super) struct Move<'a> {
    /// The colony's record from when it was found to have ended.
    pub(super) before: &'a Record,
    pub(super) branch: &'a str,
    /// The tip of that branch, which is in the colony's store.
    pub(super) tip: &'a str,
    pub(super) carry: Carry,
}

/// What a move takes along.
pub(super) enum Carry {
    /// The work, for the same branch and pull request.
    Work,
    /// The work, for a new branch.
    WorkAfresh,
    /// For a new branch, only what the work has beyond this commit, which was merged.
    Beyond(String),
}

impl Publisher<'_> {
    /// Moves the work, and saves the spec as `amend` leaves it in the same step. If there are
    /// conflicts, it returns the prompt that asks the agent to resolve them.
    pub(super) fn move_work(
        &mut self,
        to: Move,
        amend: impl FnOnce(&mut StoredSpec),
        progress: &mut dyn Progress,
    ) -> Result<Option<String>> {
        let id = self.spec.id.clone();
        let colony = self.spec.colony();
        let git = Git::from_env();
        let old = self.spec.checkout()?.clone();

        let candidate = crate::candidate(&self.spec, progress)?;
        let mut change = candidate.propose()?;
        if let Carry::Beyond(merged) = &to.carry {
            change = change.beyond(merged)?;
        }
        let source = old.source_at(&git, Some(to.tip), &self.spec.folders.cache)?;
        let name = format!("{MOVED_PREFIX}{:.12}", text::random_word()?);
        let folder = colony.folder.join(name);
        remove_leftovers(&self.spec, progress)?;
        let (new, conflicts) = change.derive(&source, &folder, &self.spec.settings.rules)?;
        let conflicts = if conflicts.is_empty() {
            None
        } else {
            Some(text::listed("these files did not merge", &conflicts))
        };
        if let Some(conflicts) = &conflicts
            && self.spec.headless_agent().is_none()
        {
            let _ = fs::remove_dir_all(&folder);
            return Err(Error::usage(format_args!(
                "nothing was changed, as colony {id} has no agent and {conflicts}"
            )));
        }
        if !matches!(to.carry, Carry::Work) {
            new.forget_pushes(&git)?;
        }
        let set_aside = candidate
            .carry_over(&new, &colony.out())
            .inspect_err(|_| drop(fs::remove_dir_all(&folder)))?;
        drop(candidate);

        self.spec.checkout = Some(new);
        amend(&mut self.spec);
        let is_saved = self.store.transaction(|| {
            // A colony that was resumed meanwhile works on in the old worktree, which must then
            // stay the one that counts.
            if !to.before.is_same_run(&self.store.find(&id)?) {
                return Ok(false);
            }
            self.spec.save()?;
            // In here, no resume can have given the new git folder to a guest.
            let new = self.spec.checkout()?;
            new.own_git().take_settings_of(&old.own_git());
            Ok(true)
        })?;
        if !is_saved {
            let _ = fs::remove_dir_all(&folder);
            return Err(Error::usage(format_args!(
                "colony {id} was resumed meanwhile; update it once it has ended"
            )));
        }

        // The old checkout is renamed before it is removed. If skep is killed half-way, what is
        // left is then not mistaken for a worktree, and the next move removes it.
        let replaced = colony.folder.join(format!("{MOVED_PREFIX}replaced"));
        let _ = fs::rename(old.folder(), replaced);
        remove_leftovers(&self.spec, progress)?;
        progress.say(format_args!(
            "moved the work to {} at {:.12}",
            to.branch, to.tip
        ));
        if !set_aside.is_empty() {
            progress.say(text::listed(
                "these have no place on the new base, and are now in /harness/out",
                &set_aside,
            ));
        }
        // The new base may have another `.skep/` config.
        self.policy = Policy::of(&self.spec)?;
        self.deny_as_policy_says()?;
        conflicts
            .map(|conflicts| prompt::compose_with(RESOLVE, &[conflicts], Mode::Hardened))
            .transpose()
    }
}

/// Removes the checkouts that moves have made or replaced, except the current one. If the colony
/// has side work, their git folders move into that one's.
fn remove_leftovers(spec: &StoredSpec, progress: &mut dyn Progress) -> Result<()> {
    let current = spec.checkout()?;
    let Ok(entries) = fs::read_dir(spec.colony().folder) else {
        return Ok(());
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        if !name.to_string_lossy().starts_with(MOVED_PREFIX)
            || current.folder().file_name() == Some(&name)
        {
            continue;
        }
        let earlier = OwnGit::of(&entry.path());
        if earlier.may_have_objects()
            && side_work::listed(&spec.colony()).is_none_or(|listed| !listed.is_empty())
            && let Some(place) = current.own_git().keep(&earlier)?
        {
            progress.say(format_args!(
                "the colony's stashes and branches are now in {place}"
            ));
        }
        let _ = fs::remove_dir_all(entry.path());
    }
    Ok(())
}
