//! One try at merging a colony's pull request, for a person or for the train.

use serde::{Deserialize, Serialize};
use skep_forge::{ErrorKind, Forge, Merge, Pull, PullState};
use skep_ledger::{Done, Permit};
use skep_model::{Context, Error, Fault, Fix, Message, Mode, Progress, Result, Stage};
use skep_store::{Record, Store, StoredSpec, now};

use crate::Publisher;
use crate::conditions::{Block, Facts, judge};
use crate::facts::normalised;
use crate::history::History;
use crate::stack::Footing;

/// How often in a row the train tries a failing merge before it slows down. Each try adds a grant
/// to the ledger, and a forge may refuse for days.
const QUICK_TRIES: usize = 3;
/// The time between two tries after those.
const BACK_OFF_SECONDS: i64 = 3600;

const IN_QUEUE: &str = "it is in the forge's merge queue";

/// Who wants a merge.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Asker {
    /// A person, whose try is made at once.
    Person,
    /// A person who knows that the CI which skep waits for will not come.
    PersonWithoutCi,
    /// The merge train, which backs off from a merge that keeps failing.
    Train,
}

/// How a try at merging ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Merging {
    /// The pull request is merged, by this try or before it.
    Done,
    /// A later try may get further.
    Waits,
    /// No later try will, until a person does something.
    Stuck,
    /// Its CI has failed, and `fix.auto` wants the agent to fix that first.
    NeedsFix,
    /// Its branch must first be brought up to date with its base.
    NeedsUpdate,
}

/// The forge's answer when it is asked to merge.
enum Answer {
    /// With the pull request as it is afterwards.
    Merged(Box<Pull>),
    /// It is in the merge queue.
    Queued,
    /// With the forge's reason.
    Refused(String),
}

/// Merges the colony's pull request if every condition holds, and else says what it waits for.
pub fn merge(
    spec: &StoredSpec,
    store: &Store,
    asker: Asker,
    progress: &mut dyn Progress,
) -> Result<Merging> {
    Publisher::open(spec, store)?.attempt_merge(asker, progress)
}

impl Publisher<'_> {
    /// The forge, and the colony's pull request as it is now.
    pub(super) fn pull_request(&self, history: &History) -> Result<(&dyn Forge, Pull)> {
        let id = &self.spec.id;
        let (Some(connection), Some(opened)) = (&self.connection, history.pull_request()) else {
            return Err(
                Error::usage(format_args!("colony {id} has no pull request"))
                    .with_fix(Fix::OpenPullRequest(id.clone())),
            );
        };
        Ok((&*connection.forge, connection.forge.pull(opened.number)?))
    }

    /// The part of [`merge`] that runs under the colony's lock.
    #[tracing::instrument(name = "merge", skip_all)]
    pub(super) fn attempt_merge(
        &self,
        asker: Asker,
        progress: &mut dyn Progress,
    ) -> Result<Merging> {
        let id = &self.spec.id;
        let history = self.history()?;
        let record = self.store.find(id)?;
        let is_left_closed = asker == Asker::Train && record.stage == Some(Stage::Closed);
        if is_left_closed && history.pull_request().is_none() {
            // The colony has started afresh since.
            return Ok(Merging::Stuck);
        }
        let (forge, mut pull) = self.pull_request(&history)?;
        // It leaves the queue as it is merged, so the queue is asked first.
        let is_queued = history.queued().is_some() && forge.is_queued(&pull)?;
        if history.queued().is_some() && !is_queued {
            pull = forge.pull(pull.number)?;
        }
        match pull.state {
            PullState::Merged => return self.finish_merge(&pull, progress),
            PullState::Closed if is_left_closed => return Ok(Merging::Stuck),
            PullState::Closed => return Err(self.closed(&pull.url)),
            PullState::Open => {}
        }
        if !self.has_all_work(&history, &record)? {
            let note = Message::with_fix(
                format_args!("colony {id} has work that is not in its pull request"),
                Fix::Publish(id.clone()),
            );
            if asker != Asker::Train {
                return Err(Error::from_message(Fault::Usage, note));
            }
            // An escalation may say why that work cannot be published.
            if record.stage != Some(Stage::Escalated) {
                self.set_stage(self.open_stage()?, &note.to_string(), None)?;
            }
            return Ok(Merging::Stuck);
        }
        let stack_note = match self.footing()? {
            None => None,
            Some((_, Footing::Merged(_) | Footing::Gone)) => return Ok(Merging::NeedsUpdate),
            Some((below, footing @ Footing::Closed)) => {
                return Err(self.escalate_with(self.stack_note(below, &footing)));
            }
            Some((below, footing)) => Some(self.stack_note(below, &footing)),
        };
        // A person who knows that the queue has dropped it may try again.
        let is_retry = asker != Asker::Train && record.stage == Some(Stage::Escalated);
        if history.queued().is_some() && !is_queued && !is_retry {
            return Err(self.escalate(&format!("the merge queue has dropped {}", pull.url)));
        }

        let is_approved = history.approval(Permit::Merge, &self.approvers).is_some();
        let refusal = self.policy_refusal(&history, is_approved)?;
        let not_merged = if refusal.is_some() {
            Merging::Stuck
        } else {
            Merging::Waits
        };
        let read_facts = |pull: &Pull| -> Result<Facts> {
            let mut facts = self.facts(forge, pull.clone(), &history, is_approved)?;
            facts.goes_without_ci = asker == Asker::PersonWithoutCi;
            Ok(facts)
        };
        let mut facts = read_facts(&pull)?;

        if refusal.is_none() && self.should_mark_ready(&facts, &history) {
            self.effect(Permit::Merge, |_| {
                forge.mark_ready(&pull)?;
                Ok(Done::MarkedReady)
            })?;
            pull = forge.pull(pull.number)?;
            facts = read_facts(&pull)?;
        }

        // An escalation and failed CI come first, as they matter even if the merge is not allowed.
        let (note, attempt) = match (judge(&facts), stack_note.or(refusal)) {
            (Err(Block::Escalate(why)), _) => {
                return Err(self.escalate(&format!("{} is not merged: {why}", pull.url)));
            }
            // An update would take it out of the queue, which tests it on the base by itself.
            _ if is_queued => (Message::plain(IN_QUEUE), Merging::Waits),
            (Err(Block::Red(names)), _) => {
                let note = Message::with_fix(
                    format_args!("its CI is red ({names})"),
                    Fix::FixCi(id.clone()),
                );
                if self.policy.config.fix.auto && self.may_fix(Some(&pull.head)).is_ok() {
                    (note, Merging::NeedsFix)
                } else {
                    (note, not_merged)
                }
            }
            (_, Some(refusal)) => (refusal, not_merged),
            (Err(Block::Behind), None) => {
                (Message::plain("its base has moved"), Merging::NeedsUpdate)
            }
            (Err(Block::Wait(why)), None) => (Message::plain(why), not_merged),
            (Err(Block::NoRun(why)), None) => {
                let note = Message::with_fix(why, Fix::MergeWithoutCi(id.clone()));
                (note, not_merged)
            }
            (Err(Block::Overdue(why)), None) => {
                let text = format!(
                    "{} is not merged: {why}. Start its CI on the forge, as closing and reopening it does",
                    pull.url
                );
                let fix = Fix::MergeWithoutCi(id.clone());
                return Err(self.escalate_with(Message::with_fix(text, fix)));
            }
            (Ok(()), None) if asker == Asker::Train && must_back_off(&history) => {
                progress.advise(
                    format_args!("the forge keeps failing to merge {}", pull.url),
                    Fix::MergeNow(id.clone()),
                );
                return Ok(not_merged);
            }
            (Ok(()), None) => match self.ask_to_merge(forge, &pull)? {
                Answer::Merged(merged) => return self.finish_merge(&merged, progress),
                Answer::Queued => (Message::plain(IN_QUEUE), Merging::Waits),
                Answer::Refused(why) => (Message::plain(why), not_merged),
            },
        };
        progress(Message {
            text: format!("{} is not merged yet: {}", pull.url, note.text),
            fix: note.fix.clone(),
        });
        self.set_stage(self.open_stage()?, &note.to_string(), None)?;
        Ok(attempt)
    }

    /// Whether the pull request has the colony's work as it is now. A run that changed nothing does
    /// not stand in the way.
    fn has_all_work(&self, history: &History, record: &Record) -> Result<bool> {
        if !history.has_done(Permit::PullRequest) || record.stage.is_none() {
            return Ok(false);
        }
        if !record.has_newer_work {
            return Ok(true);
        }
        let work = self.read_ended(true, &mut drop)?;
        let is_same = self.is_proposed(&work, history);
        if is_same {
            self.store.note_work_is_read(&work.run)?;
        }
        Ok(is_same)
    }

    /// Why the operator's config does not allow this merge, if it does not.
    fn policy_refusal(&self, history: &History, is_approved: bool) -> Result<Option<Message>> {
        if let Some(item) = self.policy.denied_by(&self.repository) {
            return Ok(Some(Message::plain(format_args!(
                "`train.deny` has {item}, so skep never merges there"
            ))));
        }
        if !is_approved && self.policy.needs_person(Permit::Merge, history.is_clean()) {
            let fix = Fix::Approve(self.approving());
            return Ok(Some(Message::with_fix("it needs a person's approval", fix)));
        }
        Ok(None)
    }

    /// Whether it is time to turn the draft that skep opened into a ready pull request.
    fn should_mark_ready(&self, facts: &Facts, history: &History) -> bool {
        // skep does this only once. If a person makes it a draft again, it stays one.
        let was_marked_ready = history
            .ever_done()
            .any(|(_, done)| *done == Done::MarkedReady);
        let is_own_draft =
            facts.pull.draft && self.policy.mode == Mode::Hardened && !was_marked_ready;
        // A branch that is behind is updated first. Becoming ready starts CI, which has to run on
        // the head that will be merged.
        is_own_draft && facts.is_up_to_date && !matches!(judge(facts), Err(Block::Escalate(_)))
    }

    fn ask_to_merge(&self, forge: &dyn Forge, pull: &Pull) -> Result<Answer> {
        // A refusal has to leave the closure as an error, or the ledger would record a merge.
        let mut refusal = None;
        let answer = self.effect_with(Permit::Merge, |trailers| {
            let title = format!("{} (#{})", pull.title, pull.number);
            let body = format!("{}\n\n{trailers}", normalised(&pull.body));
            // An earlier version of skep may have published the colony's skip markers, which would
            // now turn off the CI of the target branch.
            let title = self.with_ci_left_on(&title);
            let body = self.with_ci_left_on(&body);
            match forge.merge(pull, &title, body.trim_start()) {
                Ok(Merge::Done) => {}
                Ok(Merge::Queued) => return Ok((Done::Queued, Answer::Queued)),
                Err(error) => {
                    if error.kind() == ErrorKind::Refused {
                        refusal = Some(error.to_string());
                    }
                    return Err(error.into());
                }
            }

            let merged = forge.pull(pull.number)?;
            let commit = match merged.state {
                PullState::Merged => merged.merge_commit.clone(),
                _ => None,
            };
            let commit = commit
                .ok_or("the forge does not show it as merged")
                .cannot("merge")?;
            Ok((Done::Merged { commit }, Answer::Merged(merged.into())))
        });
        match refusal {
            Some(why) => Ok(Answer::Refused(why)),
            None => answer,
        }
    }
}

/// Whether the train has to leave this merge alone for now. See [`QUICK_TRIES`].
fn must_back_off(history: &History) -> bool {
    let tries: Vec<_> = history.failed_tries(Permit::Merge).collect();
    tries.len() >= QUICK_TRIES && now() < tries[0].time + BACK_OFF_SECONDS
}
