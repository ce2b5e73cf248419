//! Commits, pushes and opens a pull request for a candidate that has passed its gates.
//!
//! Each step first looks at the ledger and at the remote, so that none happens twice when
//! publishing is repeated.

use skep_forge::{Forge, PullState, PushRight};
use skep_git::{Commit, Destination, Pushed};
use skep_ledger::{Body, Done, Execution, Finding, Permit, sha256};
use skep_model::{Error, Fix, Message, Progress, Publication, Result, Stage};

use crate::{Asker, Publisher, Work};

/// How far the forge's clock may be behind this host's.
const CLOCK_SLACK_SECONDS: i64 = 3600;
const BRINGS_WORKFLOWS: &str =
    "the push brings a change to a workflow, which the credential may not make";

impl Publisher<'_> {
    /// Carries out each effect that is still missing, short of the merge.
    pub(super) fn take_effect(&self, work: &Work, progress: &mut dyn Progress) -> Result<()> {
        let forge = self
            .connection
            .as_ref()
            .map(|connection| &*connection.forge);
        let history = self.history()?;
        if let Some(forge) = forge
            && let Some(opened) = history.pull_request()
        {
            match forge.pull(opened.number)?.state {
                PullState::Open => {}
                // This very candidate is merged, so all that is left is to record that.
                PullState::Merged if history.has_done(Permit::PullRequest) => {
                    self.attempt_merge(Asker::Person, progress)?;
                    return Ok(());
                }
                _ => return Err(self.closed(opened.url)),
            }
        }

        if !work.proposal.changes_nothing() {
            self.publish_change(forge, work, progress)?;
        }
        if let Some(forge) = forge {
            self.file_findings(forge, progress)?;
        }
        self.tell_witness()
    }

    /// Pushes the change, opens its pull request if there is a forge, and records the stage.
    fn publish_change(
        &self,
        forge: Option<&dyn Forge>,
        work: &Work,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        let destination = self.destination()?;
        let mut published = self.push(work, &destination, progress)?;
        let Some(forge) = forge else {
            if let Some(host) = self.policy.forges.host_of(&self.repository) {
                progress.say(format_args!(
                    "no pull request was opened, as {}",
                    host.lacks_token()
                ));
            }
            return self.set_stage(Stage::Pushed, "", Some(&published));
        };

        let url = self.open_pull_request(forge, work, &published, progress)?;
        published.pull_request = Some(url);

        let stage = self.open_stage()?;
        let note = match self.footing()? {
            Some((below, footing)) => self.stack_note(below, &footing).to_string(),
            None => String::new(),
        };
        self.set_stage(stage, &note, Some(&published))?;
        self.make_requests(forge, progress)?;
        self.post_review(forge, work)?;
        if stage == Stage::OpenForApproval {
            progress.advise("to have skep merge it", Fix::Approve(self.approving()));
        }
        Ok(())
    }

    /// Records that the pull request at `url` is no longer open, and returns the error that says
    /// so.
    pub(super) fn closed(&self, url: &str) -> Error {
        self.stop(
            Stage::Closed,
            Message::with_fix(
                format_args!("{url} is no longer open"),
                Fix::Reopen(self.spec.id.clone()),
            ),
        )
    }

    /// The stage of a colony whose pull request is open.
    pub(super) fn open_stage(&self) -> Result<Stage> {
        let awaits = self.history()?.awaits(&self.policy, &self.approvers);
        Ok(if awaits.contains(&Permit::Merge) {
            Stage::OpenForApproval
        } else {
            Stage::Open
        })
    }

    /// Commits and pushes the work, unless the ledger shows this candidate as pushed and the branch
    /// still exists.
    fn push(
        &self,
        work: &Work,
        destination: &Destination,
        progress: &mut dyn Progress,
    ) -> Result<Publication> {
        let remote = destination.url().to_owned();
        let branch = self.spec.branch();
        let tip = destination.tip(&branch)?;
        if let Some(tip) = &tip {
            self.recover_push(destination, &branch, tip)?;
            if destination.last_pushed()?.is_none() {
                let cause = format_args!("{remote} has a branch {branch} already");
                return Err(Error::usage(cause).with_fix(Fix::RenameBranch(self.spec.id.clone())));
            }
        }

        // A forge's output only invites one to open the pull request, so it is not shown.
        let mut remote_output = String::new();
        let commit = match self.history()?.pushed() {
            Some((_, commit)) if tip.is_some() => commit.to_owned(),
            _ => {
                if let Some(tip) = &tip {
                    self.check_still_own(destination, &branch, tip)?;
                }
                let pushed = self.commit_and_push(work, destination)?;
                if self.connection.is_none() {
                    remote_output = pushed.remote_said;
                }
                pushed.commit
            }
        };

        let report = format!("pushed {branch} ({commit:.12}) to {remote}\n{remote_output}");
        progress.say(report.trim_end().to_owned());
        Ok(Publication {
            remote,
            branch,
            commit,
            pull_request: None,
        })
    }

    /// Escalates if someone else has pushed to the branch of the colony's pull request, since the
    /// remote would then refuse every push of skep's.
    fn check_still_own(&self, destination: &Destination, branch: &str, tip: &str) -> Result<()> {
        let history = self.history()?;
        let is_own =
            destination.last_pushed()?.as_deref() == Some(tip) || history.has_ever_pushed(tip);
        if is_own || history.pull_request().is_none() {
            return Ok(());
        }
        Err(self.escalate_with(Message::with_fix(
            format_args!("someone else has pushed to {branch}, so the newer work cannot go there"),
            Fix::EndPullRequest(self.spec.id.clone()),
        )))
    }

    fn commit_and_push(&self, work: &Work, destination: &Destination) -> Result<Pushed> {
        let commit = self.effect_with(Permit::Commit, |trailers| {
            let commit = work.change.commit(&work.message, trailers)?;
            let done = Done::Committed {
                commit: commit.id().into(),
            };
            Ok((done, commit))
        })?;

        self.effect_with(Permit::Push, |_| {
            let pushed = self.push_commit(&commit, destination)?;
            let done = Done::Pushed {
                remote: pushed.remote.clone(),
                branch: pushed.branch.clone(),
                commit: pushed.commit.clone(),
            };
            Ok((done, pushed))
        })
    }

    /// A push that brings the base's changes to a workflow into the branch needs a right of its own
    /// on GitHub. An App's usual token lacks it, as a second guard behind the denied paths.
    fn push_commit(&self, commit: &Commit, destination: &Destination) -> Result<Pushed> {
        let lacks_right = |error: &skep_git::Error| {
            let said = error.to_string();
            said.contains("refusing to allow") && said.contains("workflow")
        };
        let name = self.spec.branch_name();
        let pushed = match destination.push(commit, name) {
            Err(error) if lacks_right(&error) => self
                .destination_with(PushRight::Workflows)
                .map_err(|error| error.map_cause(|cause| format!("{BRINGS_WORKFLOWS}: {cause}")))?
                .push(commit, name),
            outcome => outcome,
        };
        match pushed {
            Err(error) if lacks_right(&error) => Err(Error::usage(format_args!(
                "{BRINGS_WORKFLOWS}; give the token the `workflow` scope, or the permission Workflows (write)"
            ))),
            outcome => Ok(outcome?),
        }
    }

    /// Records a push that went through just as its process died. The sign of one is that the
    /// branch's `tip` is a commit of skep's for which the ledger has no push.
    fn recover_push(&self, destination: &Destination, branch: &str, tip: &str) -> Result<()> {
        let history = self.history()?;
        let committed = Done::Committed {
            commit: tip.to_owned(),
        };
        let Some((commit_entry, _)) = history.ever_done().find(|(_, done)| **done == committed)
        else {
            return Ok(());
        };
        destination.mark_pushed(tip)?;

        let pushed = Done::Pushed {
            remote: destination.url().into(),
            branch: branch.into(),
            commit: tip.to_owned(),
        };
        if history.ever_done().any(|(_, done)| *done == pushed) {
            return Ok(());
        }
        if let Some(grant) = history.last_grant(Permit::Push)
            && grant.candidate == commit_entry.candidate
        {
            let execution = Execution {
                grant: Some(grant.hash.clone()),
                done: pushed,
            };
            self.record(&grant.candidate, Body::Execution(execution))?;
        }
        Ok(())
    }

    /// Posts the review gate's verdict, if there is one, as a comment. It does so once for each
    /// candidate.
    fn post_review(&self, forge: &dyn Forge, work: &Work) -> Result<()> {
        let history = self.history()?;
        if history.done().any(|(_, done)| *done == Done::Commented) {
            return Ok(());
        }
        let Some(review) = history.verdict_of("review") else {
            return Ok(());
        };
        let Some(opened) = history.pull_request() else {
            return Ok(());
        };

        let marker = marker(&work.hash);
        self.effect(Permit::PullRequest, |_| {
            let is_posted = forge
                .comments(opened.number)?
                .iter()
                .any(|comment| comment.body.contains(&marker));
            if !is_posted {
                let text = review.notes.join("\n\n");
                let comment =
                    format!("A model's review, from a colony of its own: {text}\n\n{marker}");
                forge.comment(opened.number, &comment)?;
            }
            Ok(Done::Commented)
        })
    }

    /// Files each finding once as an issue. They are taken from the ledger and not from the
    /// colony's folder, because the ledger's are the ones that an approver saw.
    fn file_findings(&self, forge: &dyn Forge, progress: &mut dyn Progress) -> Result<()> {
        let history = self.history()?;
        let Some((first_proposed, _)) = history.proposals().next() else {
            return Ok(());
        };
        let Some((_, proposal)) = history.proposal() else {
            return Ok(());
        };

        let mut unfiled = proposal.findings.iter().collect::<Vec<_>>();
        unfiled.retain(|finding| !history.has_filed(&finding.title));
        if unfiled.is_empty() {
            return Ok(());
        }
        if !forge.repository()?.has_issues {
            progress.advise(
                format_args!(
                    "{} has issues turned off, so the findings stay in /harness/out/findings",
                    self.repository
                ),
                Fix::CopyOut(self.spec.id.clone()),
            );
            return Ok(());
        }

        let since = first_proposed.time - CLOCK_SLACK_SECONDS;
        for finding in unfiled {
            // Two findings may have the same title.
            if !self.history()?.has_filed(&finding.title) {
                self.file_finding(forge, finding, since, progress)?;
            }
        }
        Ok(())
    }

    /// An earlier process may have filed the issue and died before it recorded that. So this first
    /// looks for it among the forge's issues from the time `since` on.
    fn file_finding(
        &self,
        forge: &dyn Forge,
        finding: &Finding,
        since: i64,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        let title = finding.title.clone();
        let identity = format!("{} {}", self.spec.id, finding.title);
        let marker = marker(&sha256(identity.as_bytes()));
        let body = format!(
            "{}\n\nNoticed by an agent in skep colony {}.\n\n{marker}",
            finding.body, self.spec.id
        );

        self.effect(Permit::PullRequest, |_| {
            let existing = forge
                .issues_since(since)?
                .into_iter()
                .find(|issue| issue.body.contains(&marker));
            let url = match existing {
                Some(issue) => issue.url,
                None => forge.file_issue(&title, &body)?.url,
            };
            progress.say(format_args!("filed {url}: {title}"));
            Ok(Done::Filed { title, url })
        })
    }
}

/// How every [`marker`] starts.
pub(super) const MARKER_START: &str = "<!-- skep ";

/// The HTML comment that ends each comment or issue that skep posts, by which skep finds it again.
fn marker(hash: &str) -> String {
    format!("{MARKER_START}{hash:.16} -->")
}
