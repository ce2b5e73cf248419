//! What a forge reports, in one form for all forges. Every text in it was written by someone else,
//! and is not to be trusted.

use crate::{Error, ErrorKind, Result};

/// A repository.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repository {
    /// Its present `owner/name`, which differs from the one that was asked for if it has moved.
    pub name: String,
    /// The branch that a clone starts on.
    pub default_branch: String,
    /// The `owner/name` of the repository that it is a fork of.
    pub parent: Option<String>,
    /// Whether issues can be filed in it.
    pub has_issues: bool,
}

/// What a push may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PushRight {
    /// Anything but workflows, where the credential can be narrowed so.
    Contents,
    /// Workflows too, as a merge of the base does if that has changed one.
    Workflows,
}

/// The event of an issue's getting a label.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labelling {
    /// A later event has a higher one.
    pub id: u64,
    /// The login that did it.
    pub by: String,
}

/// Whom and what a pull request is given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    /// Logins, or teams as `organisation/team`.
    pub reviewers: Vec<String>,
    /// The names of labels.
    pub labels: Vec<String>,
    /// Logins.
    pub assignees: Vec<String>,
}

/// What a forge did when it was asked to merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// It has merged.
    Done,
    /// It has put the pull request in its merge queue, which may yet drop it.
    Queued,
}

/// An issue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Issue {
    /// Its number in the repository.
    pub number: u64,
    /// Its web page.
    pub url: String,
    /// Its title.
    pub title: String,
    /// Its description.
    pub body: String,
    /// The login that opened it.
    pub author: String,
}

/// A comment, a review's body, or a review's comment on a line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Comment {
    /// Unique in the repository, across those three kinds.
    pub id: String,
    /// The login that wrote it.
    pub author: String,
    /// `path:line`, or `path` for a comment on a whole file.
    pub place: Option<String>,
    /// Its text.
    pub body: String,
}

/// A pull request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pull {
    /// Its number in the repository.
    pub number: u64,
    /// Its web page.
    pub url: String,
    /// Its title, without the prefix that makes it a draft on Gitea or GitLab.
    pub title: String,
    /// Its description.
    pub body: String,
    /// The login that opened it.
    pub author: String,
    /// The branch that it comes from.
    pub branch: String,
    /// Whether that branch is in another repository.
    pub from_fork: bool,
    /// The branch that it goes into.
    pub base: String,
    /// The commit that it proposes.
    pub head: String,
    /// Whether it is a draft.
    pub draft: bool,
    /// The names of its labels.
    pub labels: Vec<String>,
    /// Where it stands.
    pub state: PullState,
    /// Whether the forge would merge it.
    pub mergeable: Mergeable,
    /// The commit that merged it.
    pub merge_commit: Option<String>,
    /// The login that merged it.
    pub merged_by: Option<String>,
    /// Its name in GitHub's GraphQL API.
    pub(crate) node: String,
    /// The `owner/name` of the repository that has its branch, unless that was deleted.
    pub(crate) source: Option<String>,
}

impl Pull {
    /// Given an empty head, a forge would merge whatever the branch holds by then.
    pub(crate) fn check_has_head(&self) -> Result<()> {
        if self.head.is_empty() {
            let message = format!("{} has no head to pin the merge to", self.url);
            return Err(Error::new(ErrorKind::Refused, message));
        }
        Ok(())
    }
}

/// Where a pull request stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PullState {
    /// Neither closed nor merged.
    #[default]
    Open,
    /// Closed without a merge.
    Closed,
    /// Merged.
    Merged,
}

/// Whether a forge would merge a pull request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Mergeable {
    /// It has not said, or is still working it out.
    #[default]
    Unknown,
    /// It sees no obstacle. Gitea speaks only of conflicts here, and applies a branch's protection
    /// at the merge.
    Clean,
    /// It would not, for this reason.
    No(String),
}

/// A commit status or a check run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// Its context or name.
    pub name: String,
    /// How it went.
    pub state: CheckState,
    /// What it says of itself.
    pub description: String,
    /// Names the run that it is part of. The jobs of one run of a workflow share it, and a later
    /// run has another.
    pub run: String,
    /// The job, on the forge's own CI, whose log this is.
    pub(crate) job: Option<Job>,
}

/// How to find a job of the forge's own CI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Job {
    /// GitHub gives its id.
    Id(u64),
    /// Gitea links a status to a job by the run's number and the job's position in it.
    InRun { run: u64, position: usize },
    /// On GitLab, it may have run in a fork.
    InProject { project: u64, id: u64 },
}

/// How a check went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CheckState {
    /// It has not ended.
    #[default]
    Pending,
    /// It succeeded or was neutral.
    Passed,
    /// It did not run, and so says nothing about the commit.
    Skipped,
    /// It ended in any other way.
    Failed,
}

/// How a forge's own CI finds and starts workflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Actions {
    /// It reads the first of these folders that a commit has.
    pub folders: &'static [&'static str],
    /// The activity type of the `pull_request` event that it sends when a draft becomes ready.
    pub ready_activity: &'static str,
}
