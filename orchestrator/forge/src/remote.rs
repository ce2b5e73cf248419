//! The [`Forge`] calls, which differ little between the two APIs.

use std::cmp::Reverse;
use std::io::Read;

use serde_json::json;
use skep_proxy::Secret;
use time::OffsetDateTime;

use crate::api::{Api, Call, escape};
use crate::types::Job;
use crate::wire::{self, Remark};
use crate::{Check, Comment, Error, ErrorKind, Forge, Issue, Kind, Pull, PullState, Result, gitea, github};

/// The end of a log says why a job failed, and this much of it fits a model's prompt.
const LOG_TAIL: usize = 64 << 10;
/// A log is read no further than this.
const MAX_LOG: u64 = 256 << 20;

pub(crate) struct Remote(pub(crate) Api);

impl Remote {
    /// The pull requests from this repository's own branches, newest first.
    fn own_pulls(&self, query: &str, wanted: impl Fn(&Pull) -> bool) -> Result<Vec<Pull>> {
        let mut pulls = self.0.list_in(&format!("/pulls?state=all{query}"), |page: Vec<Option<wire::Pull>>| {
            let read = page.into_iter().flatten().map(|pull| pull.read(self.0.kind));
            read.filter(|pull| !pull.from_fork && wanted(pull)).collect()
        })?;
        pulls.sort_by_key(|pull| Reverse(pull.number));
        // One that is opened meanwhile moves another on to the next page.
        pulls.dedup_by_key(|pull| pull.number);
        Ok(pulls)
    }

    fn title(&self, title: &str, draft: bool) -> String {
        if self.0.kind == Kind::Gitea { gitea::title(title, draft) } else { title.into() }
    }

    fn job_log(&self, job: Job) -> Result<Option<String>> {
        let id = match job {
            Job::Id(id) => Some(id),
            Job::InRun { run, position } => gitea::job_id(&self.0, run, position)?,
        };
        let Some(url) = id.map(|id| self.0.url(&format!("/actions/jobs/{id}/logs"))) else { return Ok(None) };
        let log = tail(self.0.call(&Call::get(&url), &self.0.token()?)?.reader());
        log.map(Some).map_err(|cause| Error::new(ErrorKind::Unavailable, format!("cannot read {url}: {cause}")))
    }
}

impl Forge for Remote {
    fn git_login(&self) -> Result<(String, Secret)> {
        // GitHub demands this name with an App's token. With any other token, both forges ignore the name.
        Ok(("x-access-token".into(), self.0.token()?))
    }

    fn default_branch(&self) -> Result<String> {
        self.0.get("").map(|repository: wire::Repository| repository.default_branch)
    }

    fn issue(&self, number: u64) -> Result<Issue> {
        self.0.get::<wire::Issue>(&format!("/issues/{number}")).map(Issue::from)
    }

    fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        let comments = self.0.list::<Remark>(&format!("/issues/{number}/comments"))?;
        Ok(comments.into_iter().map(|comment| comment.read(self.0.kind, "comment")).collect())
    }

    fn reviews(&self, number: u64) -> Result<Vec<Comment>> {
        let (kind, mut all) = (self.0.kind, Vec::new());
        let reviews = self.0.list::<Remark>(&format!("/pulls/{number}/reviews"))?;
        let mut lines = match kind {
            Kind::GitHub => self.0.list::<Remark>(&format!("/pulls/{number}/comments"))?,
            Kind::Gitea => Vec::new(),
        };
        for review in reviews.into_iter().filter(|review| review.state.as_deref() != Some("PENDING")) {
            let own: Vec<Remark> = match review.comments_count {
                Some(1..) => self.0.list(&format!("/pulls/{number}/reviews/{}/comments", review.id))?,
                _ => lines.extract_if(.., |line| line.pull_request_review_id == Some(review.id)).collect(),
            };
            all.extend(Some(review.read(kind, "review")).filter(|review| !review.body.trim().is_empty()));
            all.extend(own.into_iter().map(|line| line.read(kind, "line")));
        }
        Ok(all)
    }

    fn comment(&self, number: u64, body: &str) -> Result<()> {
        self.0.write("POST", &format!("/issues/{number}/comments"), &json!({"body": body})).map(drop)
    }

    fn issues_since(&self, unix_time: i64) -> Result<Vec<Issue>> {
        let at = OffsetDateTime::from_unix_timestamp(unix_time.max(1));
        let at = at.map_err(|cause| Error::setup(format!("{unix_time} is no time: {cause}")))?;
        let since = escape(&format!("{}T{:02}:{:02}:{:02}Z", at.date(), at.hour(), at.minute(), at.second()));
        let only = if self.0.kind == Kind::Gitea { "&type=issues" } else { "" };
        let issues = self.0.list::<wire::Issue>(&format!("/issues?state=all&since={since}{only}"))?;
        Ok(issues.into_iter().filter(|issue| issue.pull_request.is_none()).map(Issue::from).collect())
    }

    fn file_issue(&self, title: &str, body: &str) -> Result<Issue> {
        let reply = self.0.write("POST", "/issues", &json!({"title": title, "body": body}))?;
        self.0.parse::<wire::Issue>(reply).map(Issue::from)
    }

    fn pull(&self, number: u64) -> Result<Pull> {
        Ok(self.0.get::<wire::Pull>(&format!("/pulls/{number}"))?.read(self.0.kind))
    }

    fn pulls(&self, branch_prefix: &str) -> Result<Vec<Pull>> {
        self.own_pulls("", |pull| pull.branch.starts_with(branch_prefix))
    }

    fn pull_from(&self, branch: &str, base: &str) -> Result<Option<Pull>> {
        let query = match self.0.kind {
            Kind::GitHub => github::between(&self.0, branch, base),
            // Its call for one head and base returns any one of several, so the list is searched.
            Kind::Gitea => format!("&base_branch={}", escape(base)),
        };
        let pulls = self.own_pulls(&query, |pull| pull.branch == branch && pull.base == base)?;
        let best = pulls.iter().find(|pull| pull.state == PullState::Open).or(pulls.first());
        best.map(|pull| self.pull(pull.number)).transpose()
    }

    fn open_pull(&self, branch: &str, base: &str, title: &str, body: &str, draft: bool) -> Result<Pull> {
        let mut request = json!({"head": branch, "base": base, "title": self.title(title, draft), "body": body});
        if self.0.kind == Kind::GitHub {
            request["draft"] = draft.into();
        }
        Ok(self.0.parse::<wire::Pull>(self.0.write("POST", "/pulls", &request)?)?.read(self.0.kind))
    }

    fn edit_pull(&self, pull: &Pull, title: &str, body: &str) -> Result<()> {
        let request = json!({"title": self.title(title, pull.draft), "body": body});
        self.0.write("PATCH", &format!("/pulls/{}", pull.number), &request).map(drop)
    }

    fn mark_ready(&self, pull: &Pull) -> Result<()> {
        match self.0.kind {
            _ if !pull.draft => Ok(()),
            Kind::GitHub => github::mark_ready(&self.0, pull),
            Kind::Gitea => {
                // Older versions empty a description that is left out.
                let request = json!({"title": pull.title, "body": pull.body});
                let reply = self.0.write("PATCH", &format!("/pulls/{}", pull.number), &request)?;
                if self.0.parse::<wire::Pull>(reply)?.read(Kind::Gitea).draft {
                    let why = format!("{} is still a draft; take the mark off the start of its title", pull.url);
                    return Err(Error::new(ErrorKind::Refused, why));
                }
                Ok(())
            }
        }
    }

    fn checks(&self, commit: &str) -> Result<Vec<Check>> {
        match self.0.kind {
            Kind::GitHub => github::checks(&self.0, &escape(commit)),
            Kind::Gitea => gitea::checks(&self.0, &escape(commit)),
        }
    }

    fn log(&self, check: &Check) -> Result<String> {
        match check.job.map(|job| self.job_log(job)) {
            Some(Ok(Some(log))) => Ok(log),
            Some(Err(cause)) if cause.kind() == ErrorKind::Unavailable => Err(cause),
            // There is none, or it has expired, or the credential may not read it.
            _ => Ok(tail(check.description.as_bytes()).unwrap_or_default()),
        }
    }

    fn merge(&self, pull: &Pull, title: &str, body: &str) -> Result<()> {
        // Both forges take an empty pin for none.
        if pull.head.is_empty() {
            return Err(Error::new(ErrorKind::Refused, format!("{} has no head to pin the merge to", pull.url)));
        }
        let (method, request) = match self.0.kind {
            Kind::GitHub => (
                "PUT",
                json!({"merge_method": "squash", "sha": pull.head, "commit_title": title, "commit_message": body}),
            ),
            Kind::Gitea => (
                "POST",
                json!({
                    "Do": "squash", "head_commit_id": pull.head, "MergeTitleField": title, "MergeMessageField": body,
                    "force_merge": false, "delete_branch_after_merge": false,
                }),
            ),
        };
        self.0.write(method, &format!("/pulls/{}/merge", pull.number), &request).map(drop)
    }
}

fn tail(log: impl Read) -> std::io::Result<String> {
    let (mut log, mut kept) = (log.take(MAX_LOG), Vec::new());
    while log.by_ref().take(LOG_TAIL as u64).read_to_end(&mut kept)? > 0 {
        kept.drain(..kept.len().saturating_sub(LOG_TAIL));
    }
    let text = String::from_utf8_lossy(&kept);
    Ok(text[text.ceil_char_boundary(text.len().saturating_sub(LOG_TAIL))..].into())
}
