//! What Gitea and Forgejo do in their own way.

use serde::Deserialize;
use serde_json::json;

use crate::api::{Api, escape};
use crate::types::Job;
use crate::wire::{self, Dialect, Identified, Statuses};
use crate::{Actions, Check, Error, ErrorKind, Merge, Mergeable, Pull, Result};

/// A draft becomes ready by a change of its title, so that sends the activity `edited`.
pub(crate) const ACTIONS: Actions = Actions {
    folders: &crate::workflows::FOLDERS,
    ready_activity: "edited",
};
/// Forgejo and older versions of Gitea report a skipped job as a success with this description.
pub(crate) const SKIPPED: &str = "Has been skipped";

/// A pull request is a draft while its title starts with this, in any letter case.
const DRAFT_PREFIX: &str = "WIP: ";
/// The most pages of statuses of one commit, which hold 1,000 statuses or more.
const MAX_STATUS_PAGES: u32 = 100;
/// How many of the latest runs of Actions are searched for a check's log.
const RECENT_RUNS: u32 = 50;

/// The title that makes a pull request a draft.
pub(crate) fn draft_title(title: &str) -> String {
    format!("{DRAFT_PREFIX}{title}")
}

/// Fills in what Gitea says about a pull request in its own way. `label` is that of its head.
pub(crate) fn complete(pull: &mut Pull, label: Option<String>, mergeable: Option<bool>) {
    // Once the branch is deleted, only the label has its name. A pull request pushed by AGit has
    // none.
    if let Some(label) = label
        && !label.is_empty()
    {
        pull.branch = label;
    }
    if let Some(title) = pull.title.strip_prefix(DRAFT_PREFIX) {
        pull.title = title.into();
        pull.draft = true;
    }
    pull.mergeable = match mergeable {
        _ if pull.draft => Mergeable::No("it is a draft".into()),
        Some(true) => Mergeable::Clean,
        Some(false) => {
            Mergeable::No("it conflicts with its base, or the forge is still checking that".into())
        }
        None => Mergeable::Unknown,
    };
}

/// Sets the title without its [`DRAFT_PREFIX`], and checks that the forge took that as ready.
pub(crate) fn mark_ready(api: &Api, pull: &Pull) -> Result<()> {
    // Older versions empty a description that is left out.
    let request = json!({"title": pull.title, "body": pull.body});
    let reply = api.write("PATCH", &format!("/pulls/{}", pull.number), &request)?;
    let edited: wire::Pull = api.parse(reply)?;
    if edited.into_pull(Dialect::Gitea).draft {
        return Err(Error::still_a_draft(pull));
    }
    Ok(())
}

/// Merges `pull` at its present head, in the first way that the repository allows.
pub(crate) fn merge(api: &Api, pull: &Pull, title: &str, body: &str) -> Result<Merge> {
    let repository: wire::Repository = api.get("")?;
    let methods = [
        ("squash", repository.allow_squash_merge),
        ("merge", repository.allow_merge_commit),
        ("rebase", repository.allow_rebase_merge),
        (
            "fast-forward-only",
            repository.allow_fast_forward_only_merge,
        ),
    ];
    let Some((method, _)) = methods.iter().find(|(_, is_on)| *is_on == Some(true)) else {
        return Err(Error::no_merge_method(pull));
    };
    let request = json!({
        "Do": method,
        "head_commit_id": pull.head,
        "MergeTitleField": title,
        "MergeMessageField": body,
        "force_merge": false,
        "delete_branch_after_merge": false,
    });
    api.write("POST", &format!("/pulls/{}/merge", pull.number), &request)?;
    Ok(Merge::Done)
}

#[derive(Deserialize)]
struct Branch {
    enable_status_check: bool,
    status_check_contexts: Option<Vec<String>>,
}

/// The patterns of the checks that must pass before a merge into `branch`.
pub(crate) fn required_checks(api: &Api, branch: &str) -> Result<Vec<String>> {
    let branch: Branch = api.get(&format!("/branches/{}", escape(branch)))?;
    if !branch.enable_status_check {
        return Ok(Vec::new());
    }
    // A job's name ends in its event, which on the branch itself is a push.
    let patterns = branch.status_check_contexts.unwrap_or_default();
    Ok(patterns
        .iter()
        .map(|pattern| pattern.replace("(pull_request)", "(push)"))
        .collect())
}

/// A commit's statuses. This list has no `Link` header, and its count is that of the page, so it is
/// read until a page is empty.
pub(crate) fn checks(api: &Api, commit: &str) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for number in 1..=MAX_STATUS_PAGES {
        let page: Statuses =
            api.get(&format!("/commits/{commit}/status?limit=50&page={number}"))?;
        let statuses = page.statuses.unwrap_or_default();
        if statuses.is_empty() {
            return Ok(checks);
        }
        for status in statuses {
            checks.push(check_of(status, &api.repository));
        }
    }
    let message = format!("{commit} has more than {MAX_STATUS_PAGES} pages of statuses");
    Err(Error::new(ErrorKind::Unavailable, message))
}

/// A status that links to a job of the repository's own Actions belongs to that job's run.
fn check_of(status: wire::Status, repository: &str) -> Check {
    let job = status
        .target_url
        .as_deref()
        .and_then(|url| job_at(url, repository));
    let mut check = Check::from(status);
    check.job = job;
    if let Some(Job::InRun { run, .. }) = job {
        check.run = format!("run {run}");
    }
    check
}

/// Reads a URL that ends in `/OWNER/NAME/actions/runs/RUN/jobs/POSITION`.
fn job_at(url: &str, repository: &str) -> Option<Job> {
    let url = url.to_ascii_lowercase();
    let runs = format!("/{}/actions/runs/", repository.to_ascii_lowercase());
    let (_, rest) = url.split_once(&runs)?;
    let (run, position) = rest.split_once("/jobs/")?;
    Some(Job::InRun {
        run: run.parse().ok()?,
        position: position.parse().ok()?,
    })
}

#[derive(Deserialize)]
struct Runs {
    workflow_runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    id: u64,
    run_number: Option<u64>,
}

#[derive(Deserialize)]
struct Jobs {
    jobs: Vec<Identified>,
}

/// The id of the job at `position` in the run with this number.
pub(crate) fn job_id(api: &Api, number: u64, position: usize) -> Result<Option<u64>> {
    let runs: Runs = api.get(&format!("/actions/runs?limit={RECENT_RUNS}"))?;
    let Some(run) = runs
        .workflow_runs
        .iter()
        .find(|run| run.run_number == Some(number))
    else {
        return Ok(None);
    };
    let path = format!("/actions/runs/{}/jobs", run.id);
    let mut jobs = api.list_in(&path, |page: Jobs| page.jobs)?;
    jobs.sort_by_key(|job| job.id);
    Ok(jobs.get(position).map(|job| job.id))
}
