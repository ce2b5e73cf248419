//! The effects of a candidate that has passed its gates. Each looks at what is there first, so none happens twice.

use skep_forge::{Forge, PullState};
use skep_git::{Destination, Pushed, branch_of};
use skep_ledger::{Body, Done, Execution, Permit, sha256};

use super::{Job, Say, Work};
use crate::colony::{Publication, Stage};
use crate::config::Mode;
use crate::error::{Error, Result};

/// How far the forge's clock may be behind this host's.
const CLOCK_SLACK: i64 = 3600;

impl Job<'_> {
    pub(super) fn take_effect(&self, work: &Work, say: Say) -> Result<()> {
        let forge = self.connection.as_ref().map(|connection| &*connection.forge);
        let history = self.history()?;
        if let Some((forge, opened)) = forge.zip(history.pull_request()) {
            match forge.pull(opened.number)?.state {
                PullState::Open => {}
                PullState::Merged if history.has_done(Permit::PullRequest) => {
                    return self.attempt_merge(super::Asker::Person, say).map(drop);
                }
                _ => return Err(self.closed(opened.url)),
            }
        }
        if !work.proposal.changes_nothing() {
            let destination = self.destination()?;
            let mut published = self.push(work, &destination, say)?;
            let mut stage = Stage::Pushed;
            match forge {
                Some(forge) => {
                    published.pull_request =
                        Some(self.open_pull_request(forge, work, &destination, &published, say)?);
                    self.post_review(forge, work)?;
                    stage = self.open_stage()?;
                }
                None => self.policy.forges.site(&self.repository).into_iter().for_each(|site| {
                    say(format!("no pull request was opened, as {}", site.lacks_token()));
                }),
            }
            self.set_stage(stage, "", Some(&published))?;
            if stage == Stage::OpenForApproval {
                say(format!("to have skep merge it: `skep approve {}`", self.spec.id));
            }
        }
        forge.into_iter().try_for_each(|forge| self.file_findings(forge, say))?;
        self.tell_witness()
    }

    pub(super) fn closed(&self, url: &str) -> Error {
        self.stop(Stage::Closed, &format!("{url} is no longer open; reopen it, or start a new colony"))
    }

    pub(super) fn open_stage(&self) -> Result<Stage> {
        let awaits = self.history()?.awaits(&self.policy, &self.approvers);
        Ok(if awaits.contains(&Permit::Merge) { Stage::OpenForApproval } else { Stage::Open })
    }

    fn push(&self, work: &Work, destination: &Destination, say: Say) -> Result<Publication> {
        let (remote, branch) = (destination.url().to_owned(), branch_of(&self.spec.id));
        let tip = destination.tip(&branch)?;
        tip.iter().try_for_each(|tip| self.recover_push(destination, &branch, tip))?;
        let (commit, said) = match self.history()?.pushed().filter(|_| tip.is_some()) {
            Some((_, commit)) => (commit.to_owned(), String::new()),
            None => {
                let commit = self.effect_with(Permit::Commit, |trailers| {
                    let commit = work.change.commit(&work.message, trailers)?;
                    Ok((Done::Committed { commit: commit.id().into() }, commit))
                })?;
                self.effect_with(Permit::Push, |_| {
                    let Pushed { remote, branch, commit, remote_said, .. } =
                        destination.push(&commit, &self.spec.id)?;
                    Ok((Done::Pushed { remote, branch, commit: commit.clone() }, (commit, remote_said)))
                })?
            }
        };
        // A forge's words only invite one to open the pull request.
        let said = if self.connection.is_some() { "" } else { &said };
        say(format!("pushed {branch} ({commit:.12}) to {remote}\n{said}").trim_end().to_owned());
        Ok(Publication { remote, branch, commit, pull_request: None })
    }

    /// Records a push that went through just as its process died.
    fn recover_push(&self, destination: &Destination, branch: &str, tip: &str) -> Result<()> {
        let (history, commit) = (self.history()?, tip.to_owned());
        let done = Done::Pushed { remote: destination.url().into(), branch: branch.into(), commit: commit.clone() };
        let made = history.ever_done().find(|(_, done)| **done == Done::Committed { commit: commit.clone() });
        let Some((made, _)) = made else { return Ok(()) };
        destination.mark_pushed(tip)?;
        let is_recorded = history.ever_done().any(|(_, recorded)| *recorded == done);
        match history.last_grant(Permit::Push).filter(|grant| grant.candidate == made.candidate && !is_recorded) {
            Some(grant) => {
                let execution = Execution { grant: Some(grant.hash.clone()), done };
                self.record(&grant.candidate, Body::Execution(execution)).map(drop)
            }
            None => Ok(()),
        }
    }

    /// Opens the pull request, or gives the open one this candidate's text. Returns its URL.
    fn open_pull_request(
        &self,
        forge: &dyn Forge,
        work: &Work,
        destination: &Destination,
        published: &Publication,
        say: Say,
    ) -> Result<String> {
        let (history, branch) = (self.history()?, &published.branch);
        if destination.tip(branch)?.as_ref() != Some(&published.commit) {
            return Err(self.escalate(&format!("{branch} has moved since skep pushed it, so skep goes no further")));
        }
        let (base, existing) = match history.pull_request() {
            Some(opened) => (opened.base.to_owned(), Some(forge.pull(opened.number)?)),
            None => {
                let base = match self.spec.checkout()?.base_branch() {
                    Some(base) if destination.tip(base)?.is_some() => base.to_owned(),
                    _ => forge.default_branch()?,
                };
                (base.clone(), forge.pull_from(branch, &base)?)
            }
        };
        if let Some(pull) = existing.as_ref().filter(|pull| pull.state != PullState::Open) {
            return Err(self.closed(&pull.url));
        }
        let done = |pull: &skep_forge::Pull| Done::PullRequest {
            number: pull.number,
            url: pull.url.clone(),
            author: pull.author.clone(),
            base: base.clone(),
        };
        if let Some(pull) = existing.as_ref().filter(|_| history.last_grant(Permit::PullRequest).is_none()) {
            self.record(&work.hash, Body::Execution(Execution { grant: None, done: done(pull) }))?;
        }
        if !history.has_done(Permit::PullRequest) {
            let (title, body) = (work.message.title(), work.message.body());
            self.effect(Permit::PullRequest, |_| match &existing {
                Some(pull) if (&*pull.title, pull.body.trim_end()) == (title, body) => Ok(done(pull)),
                Some(pull) => Ok(forge.edit_pull(pull, title, body).map(|()| done(pull))?),
                None => Ok(done(&forge.open_pull(branch, &base, title, body, self.policy.mode == Mode::Hardened)?)),
            })?;
        }
        let url = self.history()?.pull_request().map(|opened| opened.url.to_owned()).unwrap_or_default();
        say(format!("pull request: {url}"));
        Ok(url)
    }

    fn post_review(&self, forge: &dyn Forge, work: &Work) -> Result<()> {
        let history = self.history()?;
        let review = history.gates().iter().find(|verdict| verdict.gate == "review");
        let review = review.filter(|_| !history.done().any(|(_, done)| *done == Done::Commented));
        let Some((review, opened)) = review.zip(history.pull_request()) else { return Ok(()) };
        let mark = mark(&work.hash);
        self.effect(Permit::PullRequest, |_| {
            if !forge.comments(opened.number)?.iter().any(|comment| comment.body.contains(&mark)) {
                let text = review.notes.join("\n\n");
                forge
                    .comment(opened.number, &format!("A model's review, from a colony of its own: {text}\n\n{mark}"))?;
            }
            Ok(Done::Commented)
        })
    }

    /// The findings are those in the ledger, which an approver saw.
    fn file_findings(&self, forge: &dyn Forge, say: Say) -> Result<()> {
        let history = self.history()?;
        let (Some((first, _)), Some((_, proposal))) = (history.proposals().next(), history.proposal()) else {
            return Ok(());
        };
        for finding in &proposal.findings {
            let is_filed = |done: &Done| matches!(done, Done::Filed { title, .. } if *title == finding.title);
            if self.history()?.ever_done().any(|(_, done)| is_filed(done)) {
                continue;
            }
            let (title, mark) =
                (finding.title.clone(), mark(&sha256(format!("{} {}", self.spec.id, finding.title).as_bytes())));
            self.effect(Permit::PullRequest, |_| {
                let filed =
                    forge.issues_since(first.time - CLOCK_SLACK)?.into_iter().find(|issue| issue.body.contains(&mark));
                let body =
                    format!("{}\n\nNoticed by an agent in skep colony {}.\n\n{mark}", finding.body, self.spec.id);
                let url = filed.map_or_else(|| forge.file_issue(&title, &body), Ok)?.url;
                say(format!("filed {url}: {title}"));
                Ok(Done::Filed { title, url })
            })?;
        }
        Ok(())
    }
}

/// How each text that skep posts ends, so that it is known again.
pub(super) const MARK_START: &str = "<!-- skep ";

fn mark(hash: &str) -> String {
    format!("{MARK_START}{hash:.16} -->")
}
