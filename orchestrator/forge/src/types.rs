//! What a forge tells, in one form for all. Every text in it is someone else's.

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
    /// Its title, without the `WIP: ` that makes it a draft on Gitea.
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
    /// It sees no obstacle. Gitea speaks only of conflicts here, and applies a branch's protection at the merge.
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
    /// The job, on the forge's own CI, whose log this is.
    pub(crate) job: Option<Job>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Job {
    Id(u64),
    /// Gitea links a status to a job by the run's number and the job's position in it.
    InRun {
        run: u64,
        position: usize,
    },
}

/// How a check went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CheckState {
    /// It has not ended.
    #[default]
    Pending,
    /// It succeeded, was skipped or was neutral.
    Passed,
    /// It ended in any other way.
    Failed,
}
