//! The JSON of GitHub's API, and of Gitea's, which is modelled on it. Either may write null for what is
//! empty.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{CheckState, Labelling, Mergeable, PullState, gitea, github};

/// Which of the two APIs it is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    GitHub,
    Gitea,
}

#[derive(Deserialize)]
pub(crate) struct User {
    pub(crate) login: String,
}

/// Both forges show a deleted account as "ghost".
fn login(user: Option<User>) -> String {
    match user {
        Some(user) => user.login,
        None => "ghost".into(),
    }
}

#[derive(Deserialize)]
pub(crate) struct Repository {
    pub(crate) full_name: String,
    default_branch: String,
    parent: Option<Named>,
    has_issues: bool,
    /// On Gitea, set if issues are kept elsewhere.
    external_tracker: Option<IgnoredAny>,
    pub(crate) allow_squash_merge: Option<bool>,
    #[serde(alias = "allow_merge_commits")]
    pub(crate) allow_merge_commit: Option<bool>,
    #[serde(alias = "allow_rebase")]
    pub(crate) allow_rebase_merge: Option<bool>,
    /// Only Gitea sends this.
    pub(crate) allow_fast_forward_only_merge: Option<bool>,
    /// Only Gitea sends this.
    #[serde(default)]
    pub(crate) has_actions: bool,
}

/// A repository, as another object refers to it.
#[derive(Deserialize)]
struct Named {
    id: u64,
    full_name: String,
}

impl From<Repository> for crate::Repository {
    fn from(repository: Repository) -> Self {
        Self {
            name: repository.full_name,
            default_branch: repository.default_branch,
            parent: repository.parent.map(|parent| parent.full_name),
            has_issues: repository.has_issues && repository.external_tracker.is_none(),
        }
    }
}

/// Something that happened to an issue.
#[derive(Deserialize)]
pub(crate) struct IssueEvent {
    id: u64,
    #[serde(alias = "type")]
    event: String,
    #[serde(alias = "user")]
    actor: Option<User>,
    label: Option<Label>,
    /// Gitea's event for a label has "1" here if it was added.
    body: Option<String>,
}

impl IssueEvent {
    pub(crate) fn into_labelling(self, label: &str) -> Option<Labelling> {
        let is_added =
            self.event == "labeled" || (self.event == "label" && self.body.as_deref() == Some("1"));
        (is_added && self.label?.is(label)).then(|| Labelling {
            id: self.id,
            by: login(self.actor),
        })
    }
}

#[derive(Deserialize)]
pub(crate) struct Issue {
    number: u64,
    html_url: String,
    title: String,
    body: Option<String>,
    user: Option<User>,
    pub(crate) labels: Option<Vec<Label>>,
    pub(crate) assignees: Option<Vec<User>>,
    /// Present if the issue is really a pull request.
    pub(crate) pull_request: Option<IgnoredAny>,
}

impl From<Issue> for crate::Issue {
    fn from(issue: Issue) -> Self {
        Self {
            number: issue.number,
            url: issue.html_url,
            title: issue.title,
            body: issue.body.unwrap_or_default(),
            author: login(issue.user),
        }
    }
}

/// The three things that are read as a [`Comment`].
#[derive(Clone, Copy)]
pub(crate) enum CommentKind {
    /// A comment under an issue or a pull request.
    Conversation,
    /// The body of a review.
    Review,
    /// A review's comment on a line.
    Line,
}

impl CommentKind {
    /// What a comment's id starts with, which makes it unique across the kinds.
    fn id_prefix(self) -> &'static str {
        match self {
            Self::Conversation => "comment",
            Self::Review => "review",
            Self::Line => "line",
        }
    }
}

/// A comment of any [`CommentKind`], each of which has only some of these fields.
#[derive(Deserialize)]
pub(crate) struct Comment {
    pub(crate) id: u64,
    body: Option<String>,
    user: Option<User>,
    /// A review is `PENDING` until it is submitted.
    pub(crate) state: Option<String>,
    /// How many comments on lines a review has. Only Gitea sends this.
    pub(crate) comments_count: Option<u64>,
    pub(crate) pull_request_review_id: Option<u64>,
    path: Option<String>,
    line: Option<u64>,
    original_line: Option<u64>,
    /// A line of the file on Gitea, but of the diff on GitHub.
    position: Option<u64>,
    original_position: Option<u64>,
}

impl Comment {
    pub(crate) fn into_comment(self, forge: Dialect, kind: CommentKind) -> crate::Comment {
        let lines = match forge {
            Dialect::GitHub => [self.line, self.original_line],
            Dialect::Gitea => [self.position, self.original_position],
        };
        let line = lines.into_iter().flatten().find(|line| *line > 0);
        let place = self.path.map(|path| match line {
            Some(line) => format!("{path}:{line}"),
            None => path,
        });
        crate::Comment {
            id: format!("{}-{}", kind.id_prefix(), self.id),
            author: login(self.user),
            place,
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
pub(crate) struct Label {
    name: String,
}

impl Label {
    pub(crate) fn is(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.to_lowercase()
    }
}

#[derive(Deserialize)]
struct Branch {
    label: Option<String>,
    #[serde(rename = "ref")]
    name: String,
    sha: String,
    repo: Option<Named>,
}

/// Any object of which only the id is needed.
#[derive(Deserialize)]
pub(crate) struct Identified {
    pub(crate) id: u64,
}

impl Pull {
    pub(crate) fn into_pull(self, kind: Dialect) -> crate::Pull {
        let state = if self.merged_at.is_some() {
            PullState::Merged
        } else if self.state == "open" {
            PullState::Open
        } else {
            PullState::Closed
        };
        // Before the merge, GitHub names a trial merge here.
        let merge_commit = match state {
            PullState::Merged => self.merge_commit_sha,
            PullState::Open | PullState::Closed => None,
        };
        let labels = self.labels.unwrap_or_default();
        let from_fork = match (&self.head.repo, &self.base.repo) {
            (Some(source), Some(target)) => source.id != target.id,
            _ => true,
        };

        let mut pull = crate::Pull {
            number: self.number,
            url: self.html_url,
            title: self.title,
            body: self.body.unwrap_or_default(),
            author: login(self.user),
            branch: self.head.name,
            from_fork,
            base: self.base.name,
            head: self.head.sha,
            draft: self.draft == Some(true),
            labels: labels.into_iter().map(|label| label.name).collect(),
            state,
            mergeable: Mergeable::Unknown,
            merge_commit,
            merged_by: self.merged_by.map(|user| user.login),
            node: self.node_id.unwrap_or_default(),
            source: self.head.repo.map(|source| source.full_name),
        };
        match kind {
            Dialect::GitHub => pull.mergeable = github::mergeable(self.mergeable_state.as_deref()),
            Dialect::Gitea => gitea::complete(&mut pull, self.head.label, self.mergeable),
        }
        pull
    }
}

/// A page of the latest status of each context.
#[derive(Deserialize)]
pub(crate) struct Statuses {
    pub(crate) statuses: Option<Vec<Status>>,
}

/// A commit status: one result that a CI service has reported.
#[derive(Deserialize)]
pub(crate) struct Status {
    #[serde(default)]
    id: u64,
    context: String,
    #[serde(alias = "status")]
    state: String,
    description: Option<String>,
    pub(crate) target_url: Option<String>,
}

impl From<Status> for crate::Check {
    fn from(status: Status) -> Self {
        let description = status.description.unwrap_or_default();
        let state = match status.state.as_str() {
            "pending" => CheckState::Pending,
            "skipped" => CheckState::Skipped,
            "success" if description == gitea::SKIPPED => CheckState::Skipped,
            "success" => CheckState::Passed,
            _ => CheckState::Failed,
        };
        Self {
            name: status.context,
            state,
            description,
            run: format!("status {}", status.id),
            job: None,
        }
    }
}
