//! What follows once a pull request is open: a base that has moved, review comments and red CI. Each gives the words for
//! the agent's next turn, whose work passes the gates like any other.

use std::fs;

use skep_forge::{CheckState, Comment};
use skep_git::Git;

use super::effects::MARK_START;
use super::{Job, Options, Policy, Say, may, triage};
use crate::agent::prompt;
use crate::colony::{Spec, Store};
use crate::config::Mode;
use crate::error::{Error, Fault, Result};
use crate::text;

/// What fits a prompt beside skep's own words. Further comments wait for the next turn.
const MAX_COMMENTS: usize = 90 << 10;
const MAX_COMMENT: usize = 16 << 10;

/// Moves the colony's work to the base as it is now, and publishes that. If there are conflicts, it publishes nothing and
/// returns what to tell the agent.
pub(crate) fn update(spec: &Spec, store: &Store, say: Say) -> Result<Option<String>> {
    let mut job = Job::open(spec, store)?;
    let (id, colony, old) = (&spec.id, spec.colony(), job.spec.checkout()?.clone());
    let before = store.find(id)?;
    may(&before, false)?;
    let (history, destination) = (job.history()?, job.destination()?);
    let branch = history.pull_request().map(|opened| opened.base).or(old.base_branch());
    let branch = branch.ok_or_else(|| Error::usage(format_args!("colony {id} did not start from a branch")))?;
    let tip = destination.fetch(branch)?;
    let base = match old.base() {
        Some(base) if !destination.reaches(base, &tip)? => base,
        _ => {
            say(format!("{branch} has not moved"));
            return job.publish(Options::default(), say).map(|()| None);
        }
    };
    if !destination.reaches(&tip, base)? {
        return Err(Error::usage(format_args!(
            "{branch} no longer has the colony's base, {base:.12}; start a new colony"
        )));
    }

    let change = super::candidate(&job.spec, say)?.propose()?;
    let source = old.source_at(&Git::from_env(), Some(&tip), &spec.folders.cache)?;
    let folder = colony.folder.join(format!("repo-{tip:.12}"));
    // An update that was killed may have left it.
    let _ = fs::remove_dir_all(&folder);
    let (new, conflicts) = change.derive(&source, &folder, &job.spec.settings.rules)?;
    let conflicts = (!conflicts.is_empty()).then(|| text::listed("these files did not merge", &conflicts));
    if let Some(conflicts) = conflicts.as_ref().filter(|_| job.spec.headless_agent().is_none()) {
        let _ = fs::remove_dir_all(&folder);
        return Err(Error::usage(format_args!("nothing was changed, as colony {id} has no agent and {conflicts}")));
    }
    job.spec.checkout = Some(new);
    // A colony that was resumed meanwhile works on in the old worktree, which must then stay the one that counts.
    let saved = store.atomically(|| before.is_same_run(&store.find(id)?).then(|| job.spec.save()).transpose())?;
    if saved.is_none() {
        let _ = fs::remove_dir_all(&folder);
        return Err(Error::usage(format_args!("colony {id} was resumed meanwhile; update it once it has ended")));
    }
    // The first worktree stays, with whatever git ignores in it.
    if let Some(earlier) = old.worktree().parent().filter(|earlier| *earlier != colony.repository()) {
        let _ = fs::remove_dir_all(earlier);
    }
    say(format!("moved the work to {branch} at {tip:.12}"));
    let Some(conflicts) = conflicts else {
        job.policy = Policy::of(&job.spec)?;
        return job.publish(Options::default(), say).map(|()| None);
    };
    let words = "The base branch has moved, and /workspace now has your change on top of it. Resolve the conflicts so \
                 that both sides keep their meaning, and leave no conflict marker. Where a file has no markers, \
                 `git diff` compares your version with the new base. Below, \"you\" is the base and \"the colony\" is you.";
    prompt::compose_with(words, &[conflicts], Mode::Hardened).map(Some)
}

/// The comments on the pull request that the agent has not had, which `spec` then counts as heard.
pub(crate) fn review(spec: &mut Spec, store: &Store) -> Result<String> {
    let job = Job::open(spec, store)?;
    let (forge, pull) = job.pull_request(&job.history()?)?;
    let comments = forge.comments(pull.number)?.into_iter().chain(forge.reviews(pull.number)?);
    let (mut texts, mut length) = (Vec::new(), 0);
    for Comment { id, author, place, body, .. } in comments {
        if spec.heard.contains(&id) || body.contains(MARK_START) || body.trim().is_empty() || length > MAX_COMMENTS {
            continue;
        }
        let place = place.map(|place| format!(" on {place}")).unwrap_or_default();
        let body = skep_redact::Redactor::new().redact_str(&body);
        texts.push(format!("{author} wrote{place}:\n{}", &body[..body.floor_char_boundary(MAX_COMMENT)]));
        length += texts.last().map_or(0, String::len);
        spec.heard.push(id);
    }
    if texts.is_empty() {
        return Err(Error::usage(format_args!("{} has no comment that the agent has not had", pull.url)));
    }
    let words = "People have reviewed your pull request. Make the changes that their comments show to be needed for your \
                 task, and keep /harness/out/pr.md true.";
    prompt::compose_with(words, &[texts.join("\n\n")], job.policy.mode)
}

/// What is known of the pull request's red CI, without a word of its log. `spec` counts the attempt.
pub(crate) fn fix(spec: &mut Spec, store: &Store, say: Say) -> Result<String> {
    let job = Job::open(spec, store)?;
    let (forge, pull) = job.pull_request(&job.history()?)?;
    let mut red = forge.checks(&pull.head)?;
    red.retain(|check| check.state == CheckState::Failed);
    if red.is_empty() {
        return Err(Error::usage(format_args!("no check of {} has failed", pull.url)));
    }
    job.may_fix(None)?;
    spec.fixed.push(pull.head);
    let summary = triage::summarise(&job, forge, &red).unwrap_or_else(|error| {
        say(format!("the agent gets no summary of the CI's log: {error}"));
        "There is no summary of the log.".to_owned()
    });
    let names: Vec<_> = red.iter().map(|check| text::shortened(&check.name, 80)).collect();
    let words =
        "CI has failed on your pull request. Reproduce the failure, and fix its cause without weakening a test.";
    prompt::compose_with(words, &[format!("{}\n{summary}", text::listed("Failed checks", &names))], Mode::Hardened)
}

impl Job<'_> {
    /// Fails if the attempts are used up, or if `head` has had one.
    pub(super) fn may_fix(&self, head: Option<&str>) -> Result<()> {
        let (id, fixed) = (&self.spec.id, &self.spec.fixed);
        if self.spec.headless_agent().is_none() {
            return Err(Error::usage(format_args!("colony {id} has no agent with a task to fix its CI")));
        }
        if fixed.len() >= self.policy.config.one("fix.attempts")? || fixed.iter().any(|tried| Some(&**tried) == head) {
            let why = format_args!(
                "colony {id} has had its {} attempts; raise `fix.attempts`, or use `skep ask`",
                fixed.len()
            );
            return Err(Error::new(Fault::Policy, why));
        }
        Ok(())
    }
}
