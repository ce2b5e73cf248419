//! The [`Forge`] calls on GitHub and on Gitea, which differ little.

use std::cmp::Reverse;

use serde_json::{Value, json};
use skep_proxy::Secret;

use crate::api::{Api, escape, timestamp};
use crate::types::Job;
use crate::wire::{self, CommentKind, Dialect};
use crate::{
    Actions, Check, Comment, ErrorKind, Forge, Issue, Labelling, Merge, Pull, PullState, PushRight,
    Repository, Requests, Result, gitea, github,
};

/// A repository on GitHub, Gitea or Forgejo.
pub(crate) struct Remote {
    api: Api,
    dialect: Dialect,
}

impl Remote {
    pub(crate) fn new(api: Api, dialect: Dialect) -> Self {
        Self { api, dialect }
    }

    /// Whether the pull request's branch is in the repository that skep pushes to.
    fn is_own(&self, pull: &Pull) -> bool {
        match (&self.api.fork, &pull.source) {
            (None, _) => !pull.from_fork,
            (Some(fork), Some(source)) => fork.eq_ignore_ascii_case(source),
            (Some(_), None) => false,
        }
    }

    /// One's own `branch` as `owner:branch`.
    fn qualified(&self, branch: &str) -> Result<String> {
        let source = match &self.api.fork {
            Some(fork) => fork.clone(),
            // It may have moved to another owner.
            None => self.repository()?.name,
        };
        let owner = source.split('/').next().unwrap_or_default();
        Ok(format!("{owner}:{branch}"))
    }

    fn issues(&self, query: &str) -> Result<Vec<wire::Issue>> {
        let mut path = format!("/issues?{query}");
        if self.dialect == Dialect::Gitea {
            path += "&type=issues";
        }
        // GitHub lists pull requests among the issues.
        let mut issues: Vec<wire::Issue> = self.api.list(&path)?;
        issues.retain(|issue| issue.pull_request.is_none());
        Ok(issues)
    }

    fn change(&self, pull: &Pull, changes: &Value) -> Result<()> {
        self.api
            .write("PATCH", &format!("/pulls/{}", pull.number), changes)?;
        Ok(())
    }

    fn commit_checks(&self, commit: &str) -> Result<Vec<Check>> {
        match self.dialect {
            Dialect::GitHub => github::checks(&self.api, &escape(commit)),
            Dialect::Gitea => gitea::checks(&self.api, &escape(commit)),
        }
    }

    fn request_review(&self, pull: &Pull, reviewer: &str) -> Result<()> {
        let request = match reviewer.split_once('/') {
            Some((_, team)) => json!({"team_reviewers": [team]}),
            None => json!({"reviewers": [reviewer]}),
        };
        let path = format!("/pulls/{}/requested_reviewers", pull.number);
        self.api.write("POST", &path, &request)?;
        Ok(())
    }

    /// Returns a line for each label that the pull request then lacks.
    fn add_labels(&self, pull: &Pull, labels: &[String]) -> Result<Vec<String>> {
        let path = format!("/issues/{}/labels", pull.number);
        let reply = self.api.write("POST", &path, &json!({"labels": labels}))?;
        let present: Vec<wire::Label> = self.api.parse(reply)?;
        Ok(labels
            .iter()
            .filter(|name| !present.iter().any(|label| label.is(name)))
            .map(|name| format!("the repository has no label {name}"))
            .collect())
    }

    /// Returns a line for each of `logins` who is then not assigned.
    fn assign(&self, pull: &Pull, logins: &[String]) -> Result<Vec<String>> {
        let path = format!("/issues/{}", pull.number);
        let request = json!({"assignees": logins});
        let reply = match self.dialect {
            Dialect::GitHub => self.api.write("POST", &(path + "/assignees"), &request)?,
            Dialect::Gitea => self.api.write("PATCH", &path, &request)?,
        };
        let issue: wire::Issue = self.api.parse(reply)?;
        let assigned = issue.assignees.unwrap_or_default();
        Ok(logins
            .iter()
            .filter(|login| {
                !assigned
                    .iter()
                    .any(|it| it.login.eq_ignore_ascii_case(login))
            })
            .map(|login| format!("{login} cannot be assigned"))
            .collect())
    }

    /// The pull requests from one's own branches, newest first. `query` narrows the
    /// list on the forge, and `wanted` narrows it here.
    fn own_pulls(&self, query: &str, wanted: impl Fn(&Pull) -> bool) -> Result<Vec<Pull>> {
        let path = format!("/pulls?state=all{query}");
        let mut pulls = self.api.list_in(&path, |page: Vec<Option<wire::Pull>>| {
            page.into_iter()
                .flatten()
                .map(|pull| pull.into_pull(self.dialect))
                .filter(|pull| self.is_own(pull) && wanted(pull))
                .collect()
        })?;
        pulls.sort_by_key(|pull| Reverse(pull.number));
        // A pull request that is opened meanwhile pushes another on to the next page, where it is
        // listed a second time.
        pulls.dedup_by_key(|pull| pull.number);
        Ok(pulls)
    }

    /// On Gitea, the title is also what makes a pull request a draft.
    fn title_to_send(&self, title: &str, draft: bool) -> String {
        if draft && self.dialect == Dialect::Gitea {
            gitea::draft_title(title)
        } else {
            title.into()
        }
    }

    /// Where the log of a check's job is, if the job can be found.
    fn log_url(&self, check: &Check) -> Result<Option<String>> {
        let id = match check.job {
            Some(Job::Id(id)) => Some(id),
            Some(Job::InRun { run, position }) => gitea::job_id(&self.api, run, position)?,
            Some(Job::InProject { .. }) | None => None,
        };
        Ok(id.map(|id| self.api.url(&format!("/actions/jobs/{id}/logs"))))
    }
}

impl Forge for Remote {
    fn git_login(&self, right: PushRight) -> Result<(String, Secret)> {
        // GitHub demands this name with an App's token. With any other token, both forges ignore
        // the name.
        Ok(("x-access-token".into(), self.api.token_with(right)?))
    }

    fn repository(&self) -> Result<Repository> {
        let repository: wire::Repository = self.api.get("")?;
        Ok(repository.into())
    }

    fn issue(&self, number: u64) -> Result<Issue> {
        let issue: wire::Issue = self.api.get(&format!("/issues/{number}"))?;
        Ok(issue.into())
    }

    fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        // A pull request is an issue too.
        self.issue_comments(number)
    }

    fn issue_comments(&self, number: u64) -> Result<Vec<Comment>> {
        let path = format!("/issues/{number}/comments");
        let comments: Vec<wire::Comment> = self.api.list(&path)?;
        Ok(comments
            .into_iter()
            .map(|comment| comment.into_comment(self.dialect, CommentKind::Conversation))
            .collect())
    }

    fn reviews(&self, number: u64) -> Result<Vec<Comment>> {
        let api = &self.api;
        let reviews: Vec<wire::Comment> = api.list(&format!("/pulls/{number}/reviews"))?;
        // GitHub has one list of the comments on lines. Gitea has a list for each review, and says
        // in the review how long it is.
        let mut all_lines: Vec<wire::Comment> = match self.dialect {
            Dialect::GitHub => api.list(&format!("/pulls/{number}/comments"))?,
            Dialect::Gitea => Vec::new(),
        };

        let mut comments = Vec::new();
        for review in reviews {
            if review.state.as_deref() == Some("PENDING") {
                continue;
            }
            let lines: Vec<wire::Comment> = match review.comments_count {
                Some(1..) => {
                    api.list(&format!("/pulls/{number}/reviews/{}/comments", review.id))?
                }
                _ => all_lines
                    .extract_if(.., |line| line.pull_request_review_id == Some(review.id))
                    .collect(),
            };

            let review = review.into_comment(self.dialect, CommentKind::Review);
            if !review.body.trim().is_empty() {
                comments.push(review);
            }
            for line in lines {
                comments.push(line.into_comment(self.dialect, CommentKind::Line));
            }
        }
        Ok(comments)
    }

    fn comment(&self, number: u64, body: &str) -> Result<()> {
        let path = format!("/issues/{number}/comments");
        self.api.write("POST", &path, &json!({"body": body}))?;
        Ok(())
    }

    fn issues_since(&self, unix_time: i64) -> Result<Vec<Issue>> {
        let since = escape(&timestamp(unix_time)?);
        let issues = self.issues(&format!("state=all&since={since}"))?;
        Ok(issues.into_iter().map(Issue::from).collect())
    }

    fn issues_labelled(&self, label: &str) -> Result<Vec<Issue>> {
        // Gitea lists every issue if it has no such label.
        let mut issues = self.issues(&format!("state=open&labels={}", escape(label)))?;
        issues.retain(|issue| issue.labels.iter().flatten().any(|has| has.is(label)));
        Ok(issues.into_iter().map(Issue::from).collect())
    }

    fn labelling(&self, number: u64, label: &str) -> Result<Option<Labelling>> {
        let events: Vec<wire::IssueEvent> = match self.dialect {
            Dialect::GitHub => self.api.list(&format!("/issues/{number}/events"))?,
            Dialect::Gitea => self.api.list(&format!("/issues/{number}/timeline"))?,
        };
        Ok(events
            .into_iter()
            .filter_map(|event| event.into_labelling(label))
            .max_by_key(|labelling| labelling.id))
    }

    fn file_issue(&self, title: &str, body: &str) -> Result<Issue> {
        let request = json!({"title": title, "body": body});
        let reply = self.api.write("POST", "/issues", &request)?;
        let issue: wire::Issue = self.api.parse(reply)?;
        Ok(issue.into())
    }

    fn pull(&self, number: u64) -> Result<Pull> {
        let pull: wire::Pull = self.api.get(&format!("/pulls/{number}"))?;
        Ok(pull.into_pull(self.dialect))
    }

    fn pulls(&self, branch_prefix: &str) -> Result<Vec<Pull>> {
        self.own_pulls("", |pull| pull.branch.starts_with(branch_prefix))
    }

    fn pull_from(&self, branch: &str, base: &str) -> Result<Option<Pull>> {
        let query = match self.dialect {
            Dialect::GitHub => {
                let head = escape(&self.qualified(branch)?);
                format!("&head={head}&base={}", escape(base))
            }
            // Its call for one head and base returns any one of several, so the list is searched.
            Dialect::Gitea => format!("&base_branch={}", escape(base)),
        };
        let pulls = self.own_pulls(&query, |pull| pull.branch == branch && pull.base == base)?;
        let open = pulls.iter().find(|pull| pull.state == PullState::Open);
        let Some(listed) = open.or(pulls.first()) else {
            return Ok(None);
        };
        // A list does not have every field.
        Ok(Some(self.pull(listed.number)?))
    }

    fn has_pulls_into(&self, branch: &str) -> Result<bool> {
        let parameter = match self.dialect {
            Dialect::GitHub => "base",
            Dialect::Gitea => "base_branch",
        };
        let path = format!("/pulls?state=open&{parameter}={}", escape(branch));
        let open: Vec<Option<wire::Pull>> = self.api.list(&path)?;
        Ok(open
            .into_iter()
            .flatten()
            .any(|pull| pull.into_pull(self.dialect).base == branch))
    }

    fn open_pull(
        &self,
        branch: &str,
        base: &str,
        title: &str,
        body: &str,
        draft: bool,
    ) -> Result<Pull> {
        let title = self.title_to_send(title, draft);
        let head = match self.api.fork {
            Some(_) => self.qualified(branch)?,
            None => branch.to_owned(),
        };
        let mut request = json!({"head": head, "base": base, "title": title, "body": body});
        if self.dialect == Dialect::GitHub {
            request["draft"] = draft.into();
            if let Some(fork) = &self.api.fork {
                // This tells the two apart if one organisation owns both.
                request["head_repo"] = fork.as_str().into();
                // Only the fork's owner may grant this, and skep merges no commit of another's.
                request["maintainer_can_modify"] = false.into();
            }
        }
        let reply = self.api.write("POST", "/pulls", &request)?;
        let pull: wire::Pull = self.api.parse(reply)?;
        Ok(pull.into_pull(self.dialect))
    }

    fn edit_pull(&self, pull: &Pull, title: &str, body: &str) -> Result<()> {
        let title = self.title_to_send(title, pull.draft);
        self.change(pull, &json!({"title": title, "body": body}))
    }

    fn retarget(&self, pull: &Pull, base: &str) -> Result<()> {
        // Older versions of Gitea empty a description that is left out.
        self.change(pull, &json!({"base": base, "body": pull.body}))
    }

    fn request(&self, pull: &Pull, requests: &Requests) -> Result<Vec<String>> {
        // One that the forge refuses must not keep it from taking the others.
        let mut outcomes = Vec::new();
        for reviewer in &requests.reviewers {
            let outcome = self.request_review(pull, reviewer).map(|()| Vec::new());
            outcomes.push((format!("{reviewer} was not asked to review"), outcome));
        }
        if !requests.labels.is_empty() {
            let outcome = self.add_labels(pull, &requests.labels);
            outcomes.push(("no label was added".into(), outcome));
        }
        if !requests.assignees.is_empty() {
            let outcome = self.assign(pull, &requests.assignees);
            outcomes.push(("nobody was assigned".into(), outcome));
        }

        let mut unmet = Vec::new();
        for (failure, outcome) in outcomes {
            match outcome {
                Ok(lines) => unmet.extend(lines),
                Err(cause) if cause.kind() == ErrorKind::Unavailable => return Err(cause),
                Err(cause) => unmet.push(format!("{failure}: {cause}")),
            }
        }
        Ok(unmet)
    }

    fn mark_ready(&self, pull: &Pull) -> Result<()> {
        if !pull.draft {
            return Ok(());
        }
        match self.dialect {
            Dialect::GitHub => github::mark_ready(&self.api, pull),
            Dialect::Gitea => gitea::mark_ready(&self.api, pull),
        }
    }

    fn actions(&self) -> Result<Option<Actions>> {
        match self.dialect {
            // GitHub tells only an administrator whether Actions are on.
            Dialect::GitHub => Ok(Some(github::ACTIONS)),
            Dialect::Gitea => {
                let repository: wire::Repository = self.api.get("")?;
                Ok(repository.has_actions.then_some(gitea::ACTIONS))
            }
        }
    }

    fn checks(&self, pull: &Pull) -> Result<Vec<Check>> {
        self.commit_checks(&pull.head)
    }

    fn base_checks(&self, branch: &str, commit: &str) -> Result<Vec<Check>> {
        let mut checks = self.commit_checks(commit)?;
        if checks.is_empty() {
            return Ok(checks);
        }
        let required = match self.dialect {
            Dialect::GitHub => github::required_checks(&self.api, branch)?,
            Dialect::Gitea => gitea::required_checks(&self.api, branch)?,
        };
        if !required.is_empty() {
            checks.retain(|check| {
                required
                    .iter()
                    .any(|pattern| skep_glob::matches(pattern, &check.name))
            });
        }
        Ok(checks)
    }

    fn log(&self, check: &Check) -> Result<String> {
        crate::log::of(&self.api, check, self.log_url(check))
    }

    fn merge(&self, pull: &Pull, title: &str, body: &str) -> Result<Merge> {
        pull.check_has_head()?;
        match self.dialect {
            Dialect::GitHub => github::merge(&self.api, pull, title, body),
            Dialect::Gitea => gitea::merge(&self.api, pull, title, body),
        }
    }

    fn is_queued(&self, pull: &Pull) -> Result<bool> {
        match self.dialect {
            Dialect::GitHub => github::is_queued(&self.api, pull),
            Dialect::Gitea => Ok(false),
        }
    }
}
