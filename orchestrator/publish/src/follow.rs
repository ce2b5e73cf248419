//! What can follow once a pull request is open: its base moves, people review it, or its CI fails.
//! Each function here returns the prompt for the agent's next turn, whose work passes the gates
//! like any other.

use skep_forge::{CheckState, Comment, PullState};
use skep_model::agent::prompt;
use skep_model::{Error, Fault, Fix, Mode, Progress, Result, text};
use skep_store::{Store, StoredSpec};

use crate::effects::MARKER_START;
use crate::history::History;
use crate::rebase::{Carry, Move};
use crate::stack::Footing;
use crate::{ChildColonies, Options, Publisher, check_may_take, triage};

/// Once a prompt has more bytes of comments than this, further ones wait for the next turn. It
/// leaves room for skep's own words.
const MAX_COMMENTS_BYTES: usize = 90 << 10;
/// One comment is cut to this many bytes.
const MAX_COMMENT_BYTES: usize = 16 << 10;

/// Moves the colony's work onto the tip of the branch that it builds on, and publishes that. If
/// there are conflicts, it publishes nothing, and returns the prompt that asks the agent to resolve
/// them.
pub fn update(
    spec: &StoredSpec,
    store: &Store,
    children: &dyn ChildColonies,
    progress: &mut dyn Progress,
) -> Result<Option<String>> {
    let options = Options {
        unclean: false,
        children,
    };
    Publisher::open(spec, store)?.update(options, progress)
}

/// The branch that an update moves the work to.
enum NextBase {
    /// The one that its pull request goes into.
    Own(String),
    /// That of the colony below it.
    Below(String),
    /// The one that the colony below it was merged into.
    OffTheStack(String),
    /// The one that the stack started from, without the work of the colony below it.
    Alone(String),
}

impl Publisher<'_> {
    pub(super) fn update(
        &mut self,
        options: Options,
        progress: &mut dyn Progress,
    ) -> Result<Option<String>> {
        let before = self.store.find(&self.spec.id)?;
        check_may_take(&before, options.unclean)?;
        let history = self.history()?;
        if history.pull_request().is_some() && self.connection.is_some() {
            let (_, pull) = self.pull_request(&history)?;
            match pull.state {
                PullState::Open => {}
                PullState::Closed => return Err(self.closed(&pull.url)),
                PullState::Merged => return self.finish_merge(&pull, progress).map(|_| None),
            }
        }

        let next = self.next_base(&history)?;
        let (branch, remote) = match &next {
            NextBase::Below(branch) => (branch, self.destination()?),
            NextBase::Own(branch) | NextBase::OffTheStack(branch) | NextBase::Alone(branch) => {
                (branch, self.target()?)
            }
        };
        let tip = remote.fetch(branch)?;
        // The commit below is not in the history of a base that it was squashed into.
        if !matches!(next, NextBase::OffTheStack(_) | NextBase::Alone(_)) {
            let base = match self.spec.checkout()?.base() {
                Some(base) if !remote.reaches(base, &tip)? => base,
                _ => {
                    progress.say(format_args!("{branch} has not moved"));
                    self.publish(options, progress)?;
                    return Ok(None);
                }
            };
            if !remote.reaches(&tip, base)? {
                return Err(Error::usage(format_args!(
                    "{branch} no longer has the colony's base, {base:.12}; start a new colony"
                )));
            }
        }

        let amend = |spec: &mut StoredSpec| match (&next, &mut spec.publishing.after) {
            (NextBase::Below(_), Some(below)) => below.commit = tip.clone(),
            (NextBase::OffTheStack(branch), _) => spec.publishing.base = Some(branch.clone()),
            (NextBase::Alone(branch), after) => {
                *after = None;
                spec.publishing.base = Some(branch.clone());
            }
            _ => {}
        };
        let to = Move {
            before: &before,
            branch,
            tip: &tip,
            carry: Carry::Work,
        };
        let conflicts = self.move_work(to, amend, progress)?;
        if conflicts.is_none() {
            self.publish(options, progress)?;
        }
        Ok(conflicts)
    }

    fn next_base(&self, history: &History) -> Result<NextBase> {
        Ok(match self.footing()? {
            None => NextBase::Own(self.target_branch(history)?),
            Some((below, Footing::Unchanged | Footing::Changed)) => {
                NextBase::Below(below.branch.clone())
            }
            Some((_, Footing::Merged(into))) => NextBase::OffTheStack(into),
            Some((_, Footing::Closed | Footing::Gone)) => {
                NextBase::Alone(self.own_base(&self.target()?)?)
            }
        })
    }
}

/// The prompt with those comments on the pull request that the agent has not had yet. It adds them
/// to `spec.heard`, which the caller must save.
pub fn review(spec: &mut StoredSpec, store: &Store) -> Result<String> {
    let publisher = Publisher::open(spec, store)?;
    let (forge, pull) = publisher.pull_request(&publisher.history()?)?;
    let comments = forge
        .comments(pull.number)?
        .into_iter()
        .chain(forge.reviews(pull.number)?);

    let mut texts = Vec::new();
    let mut length = 0;
    for comment in comments {
        if length > MAX_COMMENTS_BYTES {
            break;
        }
        let is_skeps_own = comment.body.contains(MARKER_START);
        if spec.heard.contains(&comment.id) || is_skeps_own || comment.body.trim().is_empty() {
            continue;
        }
        let text = quote(&comment);
        length += text.len();
        texts.push(text);
        spec.heard.push(comment.id);
    }
    if texts.is_empty() {
        return Err(Error::usage(format_args!(
            "{} has no comment that the agent has not had",
            pull.url
        )));
    }
    let instructions = "People have reviewed your pull request. Make the changes that their comments show to be needed for your \
                 task, and keep /harness/out/pr.md true.";
    prompt::compose_with(instructions, &[texts.join("\n\n")], publisher.policy.mode)
}

/// A comment as the agent gets it: with its author and place, redacted and cut to size.
fn quote(comment: &Comment) -> String {
    let author = &comment.author;
    let place = match &comment.place {
        Some(place) => format!(" on {place}"),
        None => String::new(),
    };
    let body = skep_redact::Redactor::new().redact_str(&comment.body);
    let end = body.floor_char_boundary(MAX_COMMENT_BYTES);
    format!("{author} wrote{place}:\n{}", &body[..end])
}

/// A failed run of a pull request's CI.
pub struct CiFailure {
    /// The commit that it ran on.
    pub head: String,
    /// Asks the agent to fix it. It has a summary of the logs, and none of their text.
    pub prompt: String,
}

/// Reads the pull request's failed CI. Fails if there is none, or the agent's attempts are used up.
pub fn fix(
    spec: &StoredSpec,
    store: &Store,
    children: &dyn ChildColonies,
    progress: &mut dyn Progress,
) -> Result<CiFailure> {
    let publisher = Publisher::open(spec, store)?;
    let (forge, pull) = publisher.pull_request(&publisher.history()?)?;
    let mut failed = forge.checks(&pull)?;
    failed.retain(|check| check.state == CheckState::Failed);
    if failed.is_empty() {
        return Err(Error::usage(format_args!(
            "no check of {} has failed",
            pull.url
        )));
    }
    publisher.may_fix(None)?;

    let summary = match triage::summarise(&publisher, children, forge, &failed) {
        Ok(summary) => summary,
        Err(error) => {
            progress.say(format_args!(
                "the agent gets no summary of the CI's log: {error}"
            ));
            "There is no summary of the log.".to_owned()
        }
    };
    let names: Vec<_> = failed
        .iter()
        .map(|check| text::shortened(&check.name, 80))
        .collect();
    let instructions = "CI has failed on your pull request. Reproduce the failure, and fix its cause without weakening a test.";
    let report = format!("{}\n{summary}", text::listed("Failed checks", &names));
    Ok(CiFailure {
        head: pull.head,
        prompt: prompt::compose_with(instructions, &[report], Mode::Hardened)?,
    })
}

impl Publisher<'_> {
    /// Fails if the colony has no agent to fix its CI, if its attempts are used up, or if one was
    /// already made for the commit `head`.
    pub(super) fn may_fix(&self, head: Option<&str>) -> Result<()> {
        let id = &self.spec.id;
        let fixed = &self.spec.fixed;
        if self.spec.headless_agent().is_none() {
            return Err(Error::usage(format_args!(
                "colony {id} has no agent with a task to fix its CI"
            )));
        }
        let max_attempts = self.policy.config.fix.attempts;
        let has_tried_head = fixed.iter().any(|tried| Some(tried.as_str()) == head);
        if fixed.len() >= max_attempts || has_tried_head {
            let why = format!("colony {id} has had its {} attempts", fixed.len());
            return Err(Error::new(Fault::Policy, why).with_fix(Fix::RaiseFixAttempts));
        }
        Ok(())
    }
}
