//! What GitHub does in its own way.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Api, Call, complaint, escape};
use crate::types::Job;
use crate::wire::{self, Statuses};
use crate::{Check, CheckState, Error, ErrorKind, Mergeable, Pull, Result};

const MARK_READY: &str =
    "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }";

pub(crate) fn mergeable(state: Option<&str>) -> Mergeable {
    Mergeable::No(match state {
        None | Some("unknown") => return Mergeable::Unknown,
        Some("clean" | "has_hooks") => return Mergeable::Clean,
        Some("dirty") => "it conflicts with its base".into(),
        Some("behind") => "it is behind its base".into(),
        Some("blocked") => "the base's protection blocks it".into(),
        Some("unstable") => "a check has not passed".into(),
        Some("draft") => "it is a draft".into(),
        Some(other) => format!("GitHub calls it {other:?}"),
    })
}

/// The query that narrows a list of pull requests to those from `branch` into `base`.
pub(crate) fn between(api: &Api, branch: &str, base: &str) -> String {
    let owner = api.repository.split('/').next().unwrap_or_default();
    format!("&head={}&base={}", escape(&format!("{owner}:{branch}")), escape(base))
}

/// The REST API has no call for this.
pub(crate) fn mark_ready(api: &Api, pull: &Pull) -> Result<()> {
    let url = format!("{}/graphql", api.root.trim_end_matches("/v3"));
    let (body, token) = (json!({"query": MARK_READY, "variables": {"id": pull.node}}), api.token()?);
    let call = Call { method: "POST", url: &url, body: Some(&body), repeatable: false };
    let reply: Value = api.parse(api.call(&call, &token)?)?;
    if reply["data"]["markPullRequestReadyForReview"]["pullRequest"]["isDraft"] == false {
        return Ok(());
    }
    let kind = match reply["errors"][0]["type"].as_str() {
        Some("FORBIDDEN" | "NOT_FOUND" | "INSUFFICIENT_SCOPES") => ErrorKind::Setup,
        Some("RATE_LIMITED") => ErrorKind::Unavailable,
        _ => ErrorKind::Refused,
    };
    Err(Error::new(kind, format!("{} is still a draft ({})", pull.url, complaint(&reply, &token))))
}

#[derive(Deserialize)]
struct Runs {
    check_runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    id: u64,
    name: String,
    status: String,
    conclusion: Option<String>,
    output: Output,
    app: Option<Maker>,
}

#[derive(Deserialize)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

#[derive(Deserialize)]
struct Maker {
    slug: Option<String>,
}

impl From<Run> for Check {
    fn from(Run { id, name, status, conclusion, output, app }: Run) -> Self {
        let state = match conclusion.as_deref() {
            _ if status != "completed" => CheckState::Pending,
            Some("success" | "neutral" | "skipped") => CheckState::Passed,
            _ => CheckState::Failed,
        };
        let said: Vec<_> = [output.title, output.summary, output.text].into_iter().flatten().collect();
        // A job of GitHub Actions has the id of its check run.
        let job = app.and_then(|app| app.slug).filter(|slug| slug == "github-actions").map(|_| Job::Id(id));
        Self { name, state, description: said.join("\n"), job }
    }
}

pub(crate) fn checks(api: &Api, commit: &str) -> Result<Vec<Check>> {
    let statuses = |page: Statuses| page.statuses.unwrap_or_default();
    let statuses: Vec<wire::Status> = api.list_in(&format!("/commits/{commit}/status"), statuses)?;
    let runs = api.list_in(&format!("/commits/{commit}/check-runs?filter=latest"), |page: Runs| page.check_runs)?;
    Ok(statuses.into_iter().map(Check::from).chain(runs.into_iter().map(Check::from)).collect())
}
