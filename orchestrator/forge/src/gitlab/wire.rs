//! The JSON of GitLab's API.

use serde::Deserialize;

use crate::types::Job;
use crate::{Check, CheckState, Comment, Mergeable, Pull, PullState};

/// A merge request is a draft while its title starts with this.
pub(super) const DRAFT_PREFIX: &str = "Draft: ";

#[derive(Deserialize)]
pub(super) struct User {
    pub(super) id: u64,
    pub(super) username: String,
}

pub(super) fn login(user: Option<User>) -> String {
    match user {
        Some(user) => user.username,
        None => "ghost".into(),
    }
}

#[derive(Deserialize)]
pub(super) struct Project {
    pub(super) id: u64,
    pub(super) path_with_namespace: String,
    pub(super) default_branch: Option<String>,
    pub(super) forked_from_project: Option<Box<Project>>,
    pub(super) issues_access_level: Option<String>,
    /// `never`, `always`, `default_on` or `default_off`.
    pub(super) squash_option: Option<String>,
    pub(super) merge_trains_enabled: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Issue {
    iid: u64,
    web_url: String,
    title: String,
    description: Option<String>,
    author: Option<User>,
}

impl From<Issue> for crate::Issue {
    fn from(issue: Issue) -> Self {
        Self {
            number: issue.iid,
            url: issue.web_url,
            title: issue.title,
            body: issue.description.unwrap_or_default(),
            author: login(issue.author),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct LabelEvent {
    pub(super) id: u64,
    pub(super) user: Option<User>,
    pub(super) label: Option<crate::wire::Label>,
    pub(super) action: String,
}

#[derive(Deserialize)]
pub(super) struct Note {
    id: u64,
    body: String,
    author: Option<User>,
    /// GitLab writes these itself, as in "added 1 commit".
    pub(super) system: bool,
    /// Only a project's members see these, and a colony's work may be seen by anyone.
    #[serde(default)]
    pub(super) internal: bool,
    position: Option<Position>,
}

#[derive(Deserialize)]
struct Position {
    new_path: Option<String>,
    new_line: Option<u64>,
    old_line: Option<u64>,
}

impl From<Note> for Comment {
    fn from(note: Note) -> Self {
        let place = note.position.and_then(|position| {
            let path = position.new_path?;
            Some(match position.new_line.or(position.old_line) {
                Some(line) => format!("{path}:{line}"),
                None => path,
            })
        });
        Self {
            id: format!("note-{}", note.id),
            author: login(note.author),
            place,
            body: note.body,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct MergeRequest {
    iid: u64,
    web_url: String,
    title: String,
    description: Option<String>,
    author: Option<User>,
    state: String,
    draft: bool,
    labels: Vec<String>,
    source_branch: String,
    target_branch: String,
    pub(super) source_project_id: Option<u64>,
    target_project_id: u64,
    sha: Option<String>,
    detailed_merge_status: Option<String>,
    merge_commit_sha: Option<String>,
    squash_commit_sha: Option<String>,
    merge_user: Option<User>,
    /// Whether it is set to merge by itself, as on a merge train.
    #[serde(default)]
    pub(super) merge_when_pipeline_succeeds: bool,
    pub(super) head_pipeline: Option<Pipeline>,
}

impl From<MergeRequest> for Pull {
    fn from(request: MergeRequest) -> Self {
        let state = match request.state.as_str() {
            "merged" => PullState::Merged,
            "closed" => PullState::Closed,
            // It is `locked` while it is being merged.
            _ => PullState::Open,
        };
        // A fast-forward makes no commit, so the head is what lands.
        let landed = request
            .merge_commit_sha
            .or(request.squash_commit_sha)
            .or(request.sha.clone());
        let title = request.title;
        Self {
            number: request.iid,
            url: request.web_url,
            title: title.strip_prefix(DRAFT_PREFIX).unwrap_or(&title).into(),
            body: request.description.unwrap_or_default(),
            author: login(request.author),
            branch: request.source_branch,
            from_fork: request.source_project_id != Some(request.target_project_id),
            base: request.target_branch,
            head: request.sha.unwrap_or_default(),
            draft: request.draft,
            labels: request.labels,
            state,
            mergeable: mergeable(request.detailed_merge_status.as_deref()),
            merge_commit: if state == PullState::Merged {
                landed
            } else {
                None
            },
            merged_by: request.merge_user.map(|user| user.username),
            ..Self::default()
        }
    }
}

fn mergeable(status: Option<&str>) -> Mergeable {
    let why = match status {
        None | Some("unchecked" | "checking" | "preparing" | "approvals_syncing") => {
            return Mergeable::Unknown;
        }
        Some("mergeable") => return Mergeable::Clean,
        Some("conflict") => "it conflicts with its base".into(),
        Some("need_rebase") => "it is behind its base".into(),
        Some("draft_status") => "it is a draft".into(),
        Some("not_approved") => "it lacks an approval on GitLab".into(),
        Some("discussions_not_resolved") => "a thread is not resolved".into(),
        Some("ci_must_pass" | "ci_still_running") => "its pipeline has not passed".into(),
        Some(other) => format!("GitLab calls it {other:?}"),
    };
    Mergeable::No(why)
}

#[derive(Deserialize)]
pub(super) struct Pipeline {
    pub(super) id: u64,
    pub(super) project_id: u64,
    pub(super) sha: String,
}

#[derive(Deserialize)]
pub(super) struct Commit {
    pub(super) parent_ids: Vec<String>,
}

/// A job of GitLab's own CI, or a status that another service has reported.
#[derive(Deserialize)]
pub(super) struct Status {
    id: u64,
    name: String,
    status: String,
    description: Option<String>,
    #[serde(default)]
    allow_failure: bool,
    pub(super) pipeline_id: Option<u64>,
}

impl Status {
    pub(super) fn into_check(self, project: u64) -> Check {
        let state = match self.status.as_str() {
            "success" => CheckState::Passed,
            "skipped" => CheckState::Skipped,
            "failed" | "canceled" | "manual" if self.allow_failure => CheckState::Skipped,
            "failed" | "canceled" => CheckState::Failed,
            _ => CheckState::Pending,
        };
        Check {
            name: self.name,
            state,
            description: self.description.unwrap_or_default(),
            run: format!("pipeline {}", self.pipeline_id.unwrap_or(self.id)),
            job: Some(Job::InProject {
                project,
                id: self.id,
            }),
        }
    }
}
