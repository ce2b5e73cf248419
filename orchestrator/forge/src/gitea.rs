//! What Gitea and Forgejo do in their own way.

use serde::Deserialize;

use crate::api::Api;
use crate::types::Job;
use crate::wire::{Identified, Statuses};
use crate::{Check, Error, ErrorKind, Mergeable, Pull, Result};

/// A pull request is a draft while its title starts with this, in any letter case.
const DRAFT: &str = "WIP: ";
/// 1,000 statuses or more on one commit.
const MAX_STATUS_PAGES: u32 = 100;
/// How many of the latest runs of Actions are searched for a check's log.
const RECENT_RUNS: u32 = 50;

pub(crate) fn title(title: &str, draft: bool) -> String {
    format!("{}{title}", if draft { DRAFT } else { "" })
}

pub(crate) fn complete(pull: &mut Pull, label: Option<String>, mergeable: Option<bool>) {
    // Once the branch is deleted, only the label has its name. A pull request pushed by AGit has none.
    if let Some(label) = label.filter(|label| !label.is_empty()) {
        pull.branch = label;
    }
    if let Some(title) = pull.title.strip_prefix(DRAFT) {
        (pull.title, pull.draft) = (title.into(), true);
    }
    pull.mergeable = match mergeable {
        _ if pull.draft => Mergeable::No("it is a draft".into()),
        Some(true) => Mergeable::Clean,
        Some(false) => Mergeable::No("it conflicts with its base, or the forge is still checking that".into()),
        None => Mergeable::Unknown,
    };
}

/// This list has no `Link`, and its count is that of the page, so it is read until a page is empty.
pub(crate) fn checks(api: &Api, commit: &str) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for page in 1..=MAX_STATUS_PAGES {
        let page: Statuses = api.get(&format!("/commits/{commit}/status?limit=50&page={page}"))?;
        let Some(statuses) = page.statuses.filter(|statuses| !statuses.is_empty()) else { return Ok(checks) };
        checks.extend(statuses.into_iter().map(|status| {
            let job = status.target_url.as_deref().and_then(|url| job_at(url, &api.repository));
            Check { job, ..status.into() }
        }));
    }
    Err(Error::new(ErrorKind::Unavailable, format!("{commit} has more than {MAX_STATUS_PAGES} pages of statuses")))
}

fn job_at(url: &str, repository: &str) -> Option<Job> {
    let url = url.to_ascii_lowercase();
    let (_, rest) = url.split_once(&format!("/{}/actions/runs/", repository.to_ascii_lowercase()))?;
    let (run, position) = rest.split_once("/jobs/")?;
    Some(Job::InRun { run: run.parse().ok()?, position: position.parse().ok()? })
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
    let Some(run) = runs.workflow_runs.iter().find(|run| run.run_number == Some(number)) else { return Ok(None) };
    let mut jobs = api.list_in(&format!("/actions/runs/{}/jobs", run.id), |page: Jobs| page.jobs)?;
    jobs.sort_by_key(|job| job.id);
    Ok(jobs.get(position).map(|job| job.id))
}
