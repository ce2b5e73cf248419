//! A commit's checks. GitHub lists statuses, check runs and the runs of Actions apart.

use std::collections::HashSet;

use serde::Deserialize;

use crate::api::Api;
use crate::types::Job;
use crate::wire::{Identified, Statuses};
use crate::{Check, CheckState, Result};

#[derive(Deserialize)]
struct CheckRuns {
    check_runs: Vec<CheckRun>,
}

#[derive(Deserialize)]
struct CheckRun {
    #[serde(flatten)]
    progress: Progress,
    output: Output,
    app: Option<ReportingApp>,
    check_suite: Option<Identified>,
}

/// What a check run and a job of Actions have in common. A job has the id of its check run.
#[derive(Deserialize)]
struct Progress {
    id: u64,
    name: String,
    status: String,
    conclusion: Option<String>,
}

#[derive(Deserialize)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

/// The App that made a check run.
#[derive(Deserialize)]
struct ReportingApp {
    slug: Option<String>,
}

#[derive(Deserialize)]
struct WorkflowRuns {
    workflow_runs: Vec<WorkflowRun>,
}

#[derive(Deserialize)]
struct WorkflowRun {
    id: u64,
    workflow_id: u64,
    event: String,
    check_suite_id: Option<u64>,
}

#[derive(Deserialize)]
struct Jobs {
    jobs: Vec<Progress>,
}

impl Progress {
    fn state(&self) -> CheckState {
        if self.status != "completed" {
            return CheckState::Pending;
        }
        match self.conclusion.as_deref() {
            Some("success" | "neutral") => CheckState::Passed,
            Some("skipped") => CheckState::Skipped,
            _ => CheckState::Failed,
        }
    }
}

impl CheckRun {
    /// The suite of a job of Actions. Each run of a workflow has one of its own, whereas any other
    /// App has one for all of a commit's runs.
    fn workflow_suite(&self) -> Option<u64> {
        let suite = self.check_suite.as_ref()?;
        self.is_of_actions().then_some(suite.id)
    }

    fn is_of_actions(&self) -> bool {
        self.app
            .as_ref()
            .is_some_and(|app| app.slug.as_deref() == Some("github-actions"))
    }

    /// A job of Actions, as the list of check runs would have it.
    fn of_job(job: Progress, run: &WorkflowRun) -> Self {
        Self {
            progress: job,
            output: Output {
                title: None,
                summary: None,
                text: None,
            },
            app: Some(ReportingApp {
                slug: Some("github-actions".into()),
            }),
            check_suite: run.check_suite_id.map(|id| Identified { id }),
        }
    }
}

impl From<CheckRun> for Check {
    fn from(check_run: CheckRun) -> Self {
        let id = check_run.progress.id;
        let run = match check_run.workflow_suite() {
            Some(suite) => format!("suite {suite}"),
            None => format!("check {id}"),
        };
        let job = check_run.is_of_actions().then_some(Job::Id(id));
        let Output {
            title,
            summary,
            text,
        } = check_run.output;
        let paragraphs: Vec<_> = [title, summary, text].into_iter().flatten().collect();
        Self {
            state: check_run.progress.state(),
            name: check_run.progress.name,
            description: paragraphs.join("\n"),
            run,
            job,
        }
    }
}

/// A commit's statuses, and then its check runs.
pub(crate) fn checks(api: &Api, commit: &str) -> Result<Vec<Check>> {
    let path = format!("/commits/{commit}/status");
    let statuses = api.list_in(&path, |page: Statuses| page.statuses.unwrap_or_default())?;

    let path = format!("/commits/{commit}/check-runs?filter=latest");
    let runs = match api.list_in(&path, |page: CheckRuns| page.check_runs) {
        // A fine-grained token cannot be given the right to read check runs.
        Err(error) if error.is_denied_or_missing() => jobs_of_actions(api, commit)?,
        listed => listed?,
    };
    let runs = without_superseded(api, commit, runs)?;

    let mut checks: Vec<_> = statuses.into_iter().map(Check::from).collect();
    checks.extend(runs.into_iter().map(Check::from));
    Ok(checks)
}

fn workflow_runs(api: &Api, commit: &str) -> Result<Vec<WorkflowRun>> {
    let path = format!("/actions/runs?head_sha={commit}");
    api.list_in(&path, |page: WorkflowRuns| page.workflow_runs)
}

fn jobs_of_actions(api: &Api, commit: &str) -> Result<Vec<CheckRun>> {
    let mut check_runs = Vec::new();
    for run in workflow_runs(api, commit)? {
        let path = format!("/actions/runs/{}/jobs", run.id);
        let jobs = api.list_in(&path, |page: Jobs| page.jobs)?;
        check_runs.extend(jobs.into_iter().map(|job| CheckRun::of_job(job, &run)));
    }
    Ok(check_runs)
}

/// Leaves out each failure that a newer run has replaced, since GitHub goes on listing both. A job
/// of the same name may also be another workflow's, or run for another event, and then both count.
fn without_superseded(api: &Api, commit: &str, mut runs: Vec<CheckRun>) -> Result<Vec<CheckRun>> {
    let has_successor = |run: &CheckRun| {
        runs.iter().any(|other| {
            other.progress.name == run.progress.name
                && other.progress.id > run.progress.id
                && other.progress.state() != CheckState::Skipped
        })
    };
    let mut replaced = HashSet::new();
    let mut in_doubt = Vec::new();
    for run in &runs {
        if run.progress.state() != CheckState::Failed || !has_successor(run) {
            continue;
        }
        if matches!(
            run.progress.conclusion.as_deref(),
            Some("cancelled" | "stale")
        ) {
            replaced.insert(run.progress.id);
        } else if let Some(suite) = run.workflow_suite() {
            in_doubt.push((run.progress.id, suite));
        }
    }

    if !in_doubt.is_empty() {
        let rerun = suites_that_ran_again(api, commit)?;
        in_doubt.retain(|(_, suite)| rerun.contains(suite));
        replaced.extend(in_doubt.into_iter().map(|(id, _)| id));
    }
    runs.retain(|run| !replaced.contains(&run.progress.id));
    Ok(runs)
}

/// The suites whose workflow has run again for the same event.
fn suites_that_ran_again(api: &Api, commit: &str) -> Result<HashSet<u64>> {
    let runs = match workflow_runs(api, commit) {
        Err(error) if error.is_denied_or_missing() => Vec::new(),
        listed => listed?,
    };
    let ran_again = |run: &&WorkflowRun| {
        runs.iter().any(|later| {
            later.id > run.id && later.workflow_id == run.workflow_id && later.event == run.event
        })
    };
    Ok(runs
        .iter()
        .filter(ran_again)
        .filter_map(|run| run.check_suite_id)
        .collect())
}
