//! The JSON of both APIs, which Gitea modelled on GitHub's. Either may write null for what is empty.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{CheckState, Kind, Mergeable, PullState, gitea, github};

#[derive(Deserialize)]
pub(crate) struct User {
    login: String,
}

/// Both forges show a deleted account as "ghost".
fn login(user: Option<User>) -> String {
    user.map_or_else(|| "ghost".into(), |user| user.login)
}

#[derive(Deserialize)]
pub(crate) struct Repository {
    pub(crate) default_branch: String,
}

#[derive(Deserialize)]
pub(crate) struct Issue {
    number: u64,
    html_url: String,
    title: String,
    body: Option<String>,
    user: Option<User>,
    pub(crate) pull_request: Option<IgnoredAny>,
}

impl From<Issue> for crate::Issue {
    fn from(Issue { number, html_url, title, body, user, .. }: Issue) -> Self {
        Self { number, url: html_url, title, body: body.unwrap_or_default(), author: login(user) }
    }
}

/// A comment, a review, or a review's comment on a line.
#[derive(Deserialize)]
pub(crate) struct Remark {
    pub(crate) id: u64,
    pub(crate) body: Option<String>,
    user: Option<User>,
    pub(crate) state: Option<String>,
    /// Gitea's alone.
    pub(crate) comments_count: Option<u64>,
    pub(crate) pull_request_review_id: Option<u64>,
    path: Option<String>,
    line: Option<u64>,
    original_line: Option<u64>,
    /// A line of the file on Gitea, but of the diff on GitHub.
    position: Option<u64>,
    original_position: Option<u64>,
}

impl Remark {
    pub(crate) fn read(self, kind: Kind, sort: &str) -> crate::Comment {
        let lines = match kind {
            Kind::GitHub => [self.line, self.original_line],
            Kind::Gitea => [self.position, self.original_position],
        };
        let line = lines.into_iter().flatten().find(|line| *line > 0).map(|line| format!(":{line}"));
        crate::Comment {
            id: format!("{sort}-{}", self.id),
            author: login(self.user),
            place: self.path.map(|path| path + &line.unwrap_or_default()),
            body: self.body.unwrap_or_default(),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Pull {
    number: u64,
    node_id: Option<String>,
    html_url: String,
    title: String,
    body: Option<String>,
    user: Option<User>,
    state: String,
    draft: Option<bool>,
    labels: Option<Vec<Label>>,
    head: Branch,
    base: Branch,
    mergeable: Option<bool>,
    mergeable_state: Option<String>,
    merged_at: Option<String>,
    merge_commit_sha: Option<String>,
    merged_by: Option<User>,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

#[derive(Deserialize)]
struct Branch {
    label: Option<String>,
    #[serde(rename = "ref")]
    name: String,
    sha: String,
    repo: Option<Identified>,
}

#[derive(Deserialize, PartialEq)]
pub(crate) struct Identified {
    pub(crate) id: u64,
}

impl Pull {
    pub(crate) fn read(self, kind: Kind) -> crate::Pull {
        let merged = self.merged_at.is_some();
        let mut pull = crate::Pull {
            number: self.number,
            url: self.html_url,
            title: self.title,
            body: self.body.unwrap_or_default(),
            author: login(self.user),
            branch: self.head.name,
            from_fork: self.head.repo.is_none() || self.head.repo != self.base.repo,
            base: self.base.name,
            head: self.head.sha,
            draft: self.draft == Some(true),
            labels: self.labels.into_iter().flatten().map(|label| label.name).collect(),
            state: match self.state.as_str() {
                _ if merged => PullState::Merged,
                "open" => PullState::Open,
                _ => PullState::Closed,
            },
            mergeable: Mergeable::Unknown,
            // Before the merge, GitHub names a trial merge here.
            merge_commit: self.merge_commit_sha.filter(|_| merged),
            merged_by: self.merged_by.map(|user| user.login),
            node: self.node_id.unwrap_or_default(),
        };
        match kind {
            Kind::GitHub => pull.mergeable = github::mergeable(self.mergeable_state.as_deref()),
            Kind::Gitea => gitea::complete(&mut pull, self.head.label, self.mergeable),
        }
        pull
    }
}

/// A page of the latest status of each context.
#[derive(Deserialize)]
pub(crate) struct Statuses {
    pub(crate) statuses: Option<Vec<Status>>,
}

#[derive(Deserialize)]
pub(crate) struct Status {
    context: String,
    #[serde(alias = "status")]
    state: String,
    description: Option<String>,
    pub(crate) target_url: Option<String>,
}

impl From<Status> for crate::Check {
    fn from(status: Status) -> Self {
        let state = match status.state.as_str() {
            "pending" => CheckState::Pending,
            "success" | "skipped" => CheckState::Passed,
            _ => CheckState::Failed,
        };
        Self { name: status.context, state, description: status.description.unwrap_or_default(), job: None }
    }
}
