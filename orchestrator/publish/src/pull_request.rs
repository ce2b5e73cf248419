//! Opens a candidate's pull request, or brings the open one in line with it.

use skep_forge::{Forge, Pull, PullState, Requests};
use skep_git::Destination;
use skep_ledger::{Body, Done, Execution, Permit};
use skep_model::publishing::PullOptions;
use skep_model::{Error, Mode, Progress, Publication, Result};

use crate::history::History;
use crate::{Publisher, Work};

impl Publisher<'_> {
    /// Opens the pull request, or gives the open one this candidate's text and base. Returns its
    /// URL.
    pub(super) fn open_pull_request(
        &self,
        forge: &dyn Forge,
        work: &Work,
        published: &Publication,
        progress: &mut dyn Progress,
    ) -> Result<String> {
        let history = self.history()?;
        let branch = &published.branch;
        if self.destination()?.tip(branch)?.as_ref() != Some(&published.commit) {
            return Err(self.escalate(&format!(
                "{branch} has moved since skep pushed it, so skep goes no further"
            )));
        }

        let base = self.target_branch(&history)?;
        let existing = match history.pull_request() {
            Some(opened) => Some(forge.pull(opened.number)?),
            // One that has ended may be from an earlier branch of the same name.
            None => forge
                .pull_from(branch, &base)?
                .filter(|pull| pull.state == PullState::Open || pull.head == published.commit),
        };
        if let Some(pull) = &existing {
            if pull.state != PullState::Open {
                return Err(self.closed(&pull.url));
            }
            // skep has never had a grant to open one, so this one is someone else's.
            if history.last_grant(Permit::PullRequest).is_none() {
                let execution = Execution {
                    grant: None,
                    done: pull_request_done(pull, &base),
                };
                self.record(&work.hash, Body::Execution(execution))?;
            }
            if history.pull_request().is_some_and(|was| was.base != base) {
                self.retarget(forge, pull, &base, progress)?;
            }
        }

        if !history.has_done(Permit::PullRequest) {
            let title = work.message.title();
            let body = work.message.body();
            self.effect(Permit::PullRequest, |_| {
                let Some(pull) = &existing else {
                    let as_draft = self.policy.mode == Mode::Hardened;
                    let opened = forge.open_pull(branch, &base, title, body, as_draft)?;
                    return Ok(pull_request_done(&opened, &base));
                };
                if pull.title != title || pull.body.trim_end() != body {
                    forge.edit_pull(pull, title, body)?;
                }
                Ok(pull_request_done(pull, &base))
            })?;
        }

        let url = self
            .history()?
            .pull_request()
            .map(|opened| opened.url.to_owned())
            .unwrap_or_default();
        progress.say(format_args!("pull request: {url}"));
        Ok(url)
    }

    fn retarget(
        &self,
        forge: &dyn Forge,
        pull: &Pull,
        base: &str,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        // A forge may have done this itself, when it deleted the branch below.
        if pull.base != base {
            self.effect(Permit::PullRequest, |_| {
                forge.retarget(pull, base)?;
                Ok(Done::Retargeted { base: base.into() })
            })?;
        }
        progress.say(format_args!("{} now goes into {base}", pull.url));
        self.release_branch_below()
    }

    /// The branch that the pull request is to go into.
    pub(super) fn target_branch(&self, history: &History) -> Result<String> {
        let publishing = &self.spec.publishing;
        if let Some(base) = &publishing.base {
            return Ok(base.clone());
        }
        if let Some(opened) = history.pull_request() {
            return Ok(opened.base.to_owned());
        }
        // A pull request cannot go into a branch of the fork that it comes from. It then shows the
        // work below it too, until that is merged.
        if let Some(below) = publishing.below()
            && self.fork.is_none()
        {
            return Ok(below.branch.clone());
        }
        self.own_base(&self.target()?)
    }

    /// The branch that the colony or its stack started from if `target` has it, and else the
    /// default branch.
    pub(super) fn own_base(&self, target: &Destination) -> Result<String> {
        let started_from = self.spec.checkout()?.base_branch();
        if let Some(branch) = started_from
            && target.tip(branch)?.is_some()
        {
            return Ok(branch.to_owned());
        }
        if let Some(connection) = &self.connection {
            return Ok(connection.forge.repository()?.default_branch);
        }
        let branch = started_from.map(str::to_owned);
        branch.ok_or_else(|| {
            let id = &self.spec.id;
            Error::usage(format_args!("colony {id} did not start from a branch"))
        })
    }

    /// Gives the pull request the reviewers, labels and assignees that it has not been given yet.
    /// One that a person has taken off since is not put back.
    pub(super) fn make_requests(
        &self,
        forge: &dyn Forge,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        let configured = &self.policy.config.publish;
        let mut wanted = self.spec.publishing.options.clone();
        wanted.add(PullOptions {
            branch: None,
            reviewers: configured.reviewers.clone(),
            labels: configured.labels.clone(),
            assignees: configured.assignees.clone(),
        });

        let history = self.history()?;
        let mut new = Requests {
            reviewers: wanted.reviewers,
            labels: wanted.labels,
            assignees: wanted.assignees,
        };
        for (_, done) in history.ever_done() {
            if let Done::Requested {
                reviewers,
                labels,
                assignees,
                unmet,
            } = done
            {
                // One that the forge refused by name is asked for again.
                let is_new = |name: &String, asked: &[String]| {
                    let start = format!("{name} ");
                    !asked.contains(name) || unmet.iter().any(|line| line.starts_with(&start))
                };
                new.reviewers.retain(|name| is_new(name, reviewers));
                new.labels.retain(|name| is_new(name, labels));
                new.assignees.retain(|name| is_new(name, assignees));
            }
        }
        if new == Requests::default() {
            return Ok(());
        }

        let (_, pull) = self.pull_request(&history)?;
        self.effect(Permit::PullRequest, |_| {
            let unmet = forge.request(&pull, &new)?;
            for line in &unmet {
                progress.say(line);
            }
            Ok(Done::Requested {
                reviewers: new.reviewers,
                labels: new.labels,
                assignees: new.assignees,
                unmet,
            })
        })
    }
}

/// What the ledger records of a pull request to the branch `base`.
fn pull_request_done(pull: &Pull, base: &str) -> Done {
    Done::PullRequest {
        number: pull.number,
        url: pull.url.clone(),
        author: pull.author.clone(),
        base: base.to_owned(),
    }
}
