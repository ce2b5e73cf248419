//! The [`Forge`] calls on GitLab, which calls a repository a project, and a pull request a merge
//! request.

mod includes;
mod quick_actions;
mod wire;

use std::sync::OnceLock;

use serde_json::{Value, json};
use skep_proxy::Secret;

pub use self::includes::{PIPELINE_FILE, local_includes};
pub use self::quick_actions::without_quick_actions;
use self::wire::{DRAFT_PREFIX, MergeRequest, Project};
use crate::api::{Api, escape, timestamp};
use crate::types::Job;
use crate::{
    Actions, Check, Comment, Error, ErrorKind, Forge, Issue, Labelling, Merge, Pull, PullState,
    PushRight, Repository, Requests, Result,
};

/// A project on GitLab.
pub(crate) struct GitLab {
    api: Api,
    ids: OnceLock<Ids>,
}

/// Projects are named by their ids, since GitLab takes no write at the old path of one that moved.
#[derive(Clone, Copy)]
struct Ids {
    target: u64,
    /// The project that has the branches: the fork, or else the same one.
    source: u64,
}

impl GitLab {
    pub(crate) fn new(api: Api) -> Self {
        Self {
            api,
            ids: OnceLock::new(),
        }
    }

    fn project(&self, path: &str) -> Result<Project> {
        self.api.get(&format!("/{}", escape(path)))
    }

    fn ids(&self) -> Result<Ids> {
        if let Some(ids) = self.ids.get() {
            return Ok(*ids);
        }
        let target = self.project(&self.api.repository)?.id;
        let source = match &self.api.fork {
            Some(fork) => self.project(fork)?.id,
            None => target,
        };
        Ok(*self.ids.get_or_init(|| Ids { target, source }))
    }

    /// `path` under the project.
    fn path(&self, path: &str) -> Result<String> {
        Ok(format!("/{}{path}", self.ids()?.target))
    }

    fn request_path(&self, number: u64) -> Result<String> {
        self.path(&format!("/merge_requests/{number}"))
    }

    fn merge_request(&self, number: u64) -> Result<MergeRequest> {
        self.api.get(&self.request_path(number)?)
    }

    fn change(&self, pull: &Pull, changes: &Value) -> Result<Pull> {
        let path = self.request_path(pull.number)?;
        let changed: MergeRequest = self.api.parse(self.api.write("PUT", &path, changes)?)?;
        Ok(changed.into())
    }

    /// The merge requests from the source project's branches, newest first.
    fn own_requests(&self, query: &str) -> Result<Vec<Pull>> {
        let source = self.ids()?.source;
        let path = self.path(&format!("/merge_requests?state=all{query}"))?;
        let requests: Vec<MergeRequest> = self.api.list(&path)?;
        Ok(requests
            .into_iter()
            .filter(|request| request.source_project_id == Some(source))
            .map(Pull::from)
            .collect())
    }

    fn issues(&self, query: &str) -> Result<Vec<Issue>> {
        let issues: Vec<wire::Issue> = self.api.list(&self.path(&format!("/issues?{query}"))?)?;
        Ok(issues.into_iter().map(Issue::from).collect())
    }

    /// What people have written under the issue or the merge request at `path`.
    fn notes(&self, path: &str) -> Result<Vec<Comment>> {
        let notes: Vec<wire::Note> = self.api.list(&format!("{path}/notes?sort=asc"))?;
        Ok(notes
            .into_iter()
            .filter(|note| !note.system && !note.internal)
            .map(Comment::from)
            .collect())
    }

    fn statuses(&self, project: u64, commit: &str, query: &str) -> Result<Vec<wire::Status>> {
        let commit = escape(commit);
        self.api.list(&format!(
            "/{project}/repository/commits/{commit}/statuses{query}"
        ))
    }

    /// Whether `pipeline` tests `head`: itself, or merged into its base.
    fn tests(&self, pipeline: &wire::Pipeline, head: &str) -> Result<bool> {
        if pipeline.sha == head {
            return Ok(true);
        }
        let project = pipeline.project_id;
        let path = format!("/{project}/repository/commits/{}", escape(&pipeline.sha));
        let commit: wire::Commit = self.api.get(&path)?;
        Ok(commit.parent_ids.len() == 2 && commit.parent_ids[1] == head)
    }

    /// The ids of the project's members with these names. Any other name is added to `unmet`.
    fn user_ids(&self, names: &[String], unmet: &mut Vec<String>) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        for name in names {
            let path = self.path(&format!("/users?search={}", escape(name)))?;
            let found: Vec<wire::User> = self.api.list(&path)?;
            match found
                .iter()
                .find(|user| user.username.eq_ignore_ascii_case(name))
            {
                Some(user) => ids.push(user.id),
                None => unmet.push(format!("{name} is no member of the project")),
            }
        }
        Ok(ids)
    }
}

fn title_to_send(title: &str, draft: bool) -> String {
    if draft {
        format!("{DRAFT_PREFIX}{title}")
    } else {
        title.into()
    }
}

impl Forge for GitLab {
    fn git_login(&self, _: PushRight) -> Result<(String, Secret)> {
        // GitLab demands this name with an OAuth token, and ignores it with any other.
        Ok(("oauth2".into(), self.api.token()?))
    }

    fn repository(&self) -> Result<Repository> {
        let project = self.project(&self.api.repository)?;
        Ok(Repository {
            name: project.path_with_namespace,
            default_branch: project.default_branch.unwrap_or_else(|| "main".into()),
            parent: project
                .forked_from_project
                .map(|parent| parent.path_with_namespace),
            has_issues: project.issues_access_level.as_deref() != Some("disabled"),
        })
    }

    fn issue(&self, number: u64) -> Result<Issue> {
        let issue: wire::Issue = self.api.get(&self.path(&format!("/issues/{number}"))?)?;
        Ok(issue.into())
    }

    fn issue_comments(&self, number: u64) -> Result<Vec<Comment>> {
        self.notes(&self.path(&format!("/issues/{number}"))?)
    }

    fn issues_since(&self, unix_time: i64) -> Result<Vec<Issue>> {
        let since = escape(&timestamp(unix_time)?);
        self.issues(&format!("state=all&updated_after={since}"))
    }

    fn issues_labelled(&self, label: &str) -> Result<Vec<Issue>> {
        self.issues(&format!("state=opened&labels={}", escape(label)))
    }

    fn labelling(&self, number: u64, label: &str) -> Result<Option<Labelling>> {
        let path = self.path(&format!("/issues/{number}/resource_label_events"))?;
        let events: Vec<wire::LabelEvent> = self.api.list(&path)?;
        Ok(events
            .into_iter()
            .filter(|event| event.action == "add")
            .filter(|event| event.label.as_ref().is_some_and(|added| added.is(label)))
            .max_by_key(|event| event.id)
            .map(|event| Labelling {
                id: event.id,
                by: wire::login(event.user),
            }))
    }

    fn file_issue(&self, title: &str, body: &str) -> Result<Issue> {
        let request = json!({"title": title, "description": without_quick_actions(body)});
        let reply = self.api.write("POST", &self.path("/issues")?, &request)?;
        let issue: wire::Issue = self.api.parse(reply)?;
        Ok(issue.into())
    }

    fn pull(&self, number: u64) -> Result<Pull> {
        Ok(self.merge_request(number)?.into())
    }

    fn pulls(&self, branch_prefix: &str) -> Result<Vec<Pull>> {
        let mut pulls = self.own_requests("")?;
        pulls.retain(|pull| pull.branch.starts_with(branch_prefix));
        Ok(pulls)
    }

    fn pull_from(&self, branch: &str, base: &str) -> Result<Option<Pull>> {
        let branch = escape(branch);
        let base = escape(base);
        let pulls = self.own_requests(&format!("&source_branch={branch}&target_branch={base}"))?;
        let open = pulls.iter().find(|pull| pull.state == PullState::Open);
        open.or(pulls.first())
            .map(|listed| self.pull(listed.number))
            .transpose()
    }

    fn has_pulls_into(&self, branch: &str) -> Result<bool> {
        let query = format!("?state=opened&target_branch={}", escape(branch));
        let open: Vec<MergeRequest> = self.api.list(&(self.path("/merge_requests")? + &query))?;
        Ok(!open.is_empty())
    }

    fn open_pull(
        &self,
        branch: &str,
        base: &str,
        title: &str,
        body: &str,
        draft: bool,
    ) -> Result<Pull> {
        let Ids { target, source } = self.ids()?;
        let request = json!({
            "source_branch": branch,
            "target_branch": base,
            "target_project_id": target,
            "title": title_to_send(title, draft),
            "description": without_quick_actions(body),
        });
        let path = format!("/{source}/merge_requests");
        let opened: MergeRequest = self.api.parse(self.api.write("POST", &path, &request)?)?;
        Ok(opened.into())
    }

    fn edit_pull(&self, pull: &Pull, title: &str, body: &str) -> Result<()> {
        let changes = json!({
            "title": title_to_send(title, pull.draft),
            "description": without_quick_actions(body),
        });
        self.change(pull, &changes)?;
        Ok(())
    }

    fn retarget(&self, pull: &Pull, base: &str) -> Result<()> {
        self.change(pull, &json!({"target_branch": base}))?;
        Ok(())
    }

    fn request(&self, pull: &Pull, requests: &Requests) -> Result<Vec<String>> {
        let mut unmet = Vec::new();
        let mut changes = json!({});
        for (field, names) in [
            ("reviewer_ids", &requests.reviewers),
            ("assignee_ids", &requests.assignees),
        ] {
            let ids = self.user_ids(names, &mut unmet)?;
            if !ids.is_empty() {
                changes[field] = ids.into();
            }
        }
        if !requests.labels.is_empty() {
            changes["add_labels"] = requests.labels.clone().into();
        }
        if changes != json!({}) {
            self.change(pull, &changes)?;
        }
        Ok(unmet)
    }

    fn mark_ready(&self, pull: &Pull) -> Result<()> {
        if pull.draft && self.change(pull, &json!({"title": pull.title}))?.draft {
            return Err(Error::still_a_draft(pull));
        }
        Ok(())
    }

    fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        let mut notes = self.notes(&self.request_path(number)?)?;
        notes.retain(|note| note.place.is_none());
        Ok(notes)
    }

    fn reviews(&self, number: u64) -> Result<Vec<Comment>> {
        let mut notes = self.notes(&self.request_path(number)?)?;
        notes.retain(|note| note.place.is_some());
        Ok(notes)
    }

    fn comment(&self, number: u64, body: &str) -> Result<()> {
        let path = self.request_path(number)? + "/notes";
        let note = json!({"body": without_quick_actions(body)});
        self.api.write("POST", &path, &note)?;
        Ok(())
    }

    fn actions(&self) -> Result<Option<Actions>> {
        Ok(None)
    }

    fn checks(&self, pull: &Pull) -> Result<Vec<Check>> {
        // GitLab goes by one pipeline, which may run in a fork, and on a trial merge.
        let Some(pipeline) = self.merge_request(pull.number)?.head_pipeline else {
            return Ok(Vec::new());
        };
        if !self.tests(&pipeline, &pull.head)? {
            return Ok(Vec::new());
        }
        let project = pipeline.project_id;
        let query = format!("?pipeline_id={}", pipeline.id);
        let statuses = self.statuses(project, &pipeline.sha, &query)?;
        Ok(statuses
            .into_iter()
            .map(|status| status.into_check(project))
            .collect())
    }

    fn base_checks(&self, branch: &str, commit: &str) -> Result<Vec<Check>> {
        // GitLab has no required checks, but it tells which pipelines ran on a schedule.
        let path = self.path(&format!(
            "/pipelines?source=schedule&sha={}",
            escape(commit)
        ))?;
        let scheduled: Vec<wire::Pipeline> = match self.api.list(&path) {
            // CI is turned off for the project.
            Err(error) if error.is_denied_or_missing() => return Ok(Vec::new()),
            listed => listed?,
        };
        let project = self.ids()?.target;
        let statuses = self.statuses(project, commit, &format!("?ref={}", escape(branch)))?;
        Ok(statuses
            .into_iter()
            .filter(|status| !scheduled.iter().any(|it| Some(it.id) == status.pipeline_id))
            .map(|status| status.into_check(project))
            .collect())
    }

    fn log(&self, check: &Check) -> Result<String> {
        let url = match check.job {
            Some(Job::InProject { project, id }) => {
                Some(self.api.url(&format!("/{project}/jobs/{id}/trace")))
            }
            _ => None,
        };
        crate::log::of(&self.api, check, Ok(url))
    }

    fn merge(&self, pull: &Pull, title: &str, body: &str) -> Result<Merge> {
        pull.check_has_head()?;
        let project = self.project(&self.api.repository)?;
        let has_train = project.merge_trains_enabled == Some(true);
        let message = format!("{title}\n\n{body}");
        let request = json!({
            "sha": pull.head,
            "squash": project.squash_option.as_deref() != Some("never"),
            "squash_commit_message": message,
            "merge_commit_message": message,
            "should_remove_source_branch": false,
            // GitLab 17.11 calls this `auto_merge` too, which older ones would ignore.
            "merge_when_pipeline_succeeds": has_train,
        });
        let path = self.request_path(pull.number)? + "/merge";
        let reply: MergeRequest = self.api.parse(self.api.write("PUT", &path, &request)?)?;
        match Pull::from(reply).state {
            PullState::Merged => Ok(Merge::Done),
            PullState::Open if has_train => Ok(Merge::Queued),
            _ => Err(Error::new(
                ErrorKind::Unavailable,
                format!("GitLab does not show {} as merged", pull.url),
            )),
        }
    }

    fn is_queued(&self, pull: &Pull) -> Result<bool> {
        Ok(self
            .merge_request(pull.number)?
            .merge_when_pipeline_succeeds)
    }
}
